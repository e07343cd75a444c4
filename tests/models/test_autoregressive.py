import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import ftxlib as ftx
from ftxlib import metrics
from ftxlib.data import infer_layout
from ftxlib.models.autoregressive import sample_training_windows, scan_frames

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")


def generate_waves(case_count, seed, point_count=16, frame_count=8):
    """Return complex waves that move a sixteenth of the period per frame."""
    rng, shape = np.random.default_rng(seed), (case_count, 1, 1)
    amplitude = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    t, x = np.arange(frame_count), 16 * np.arange(point_count) / point_count
    u = amplitude * np.exp(1j * np.pi / 8 * (x - t[:, None]))
    coords = {"time": t, "x": ("x", x, {"period": 16})}
    return xr.Dataset({"u": (("sample", "time", "x"), u)}, coords, {"phases": "u", "shifts": "x"})


def test_scan_frames_passes_history_and_next_input():
    dims, values = ("sample", "time", "x"), np.random.default_rng(0).normal(size=(2, 3, 6, 4))
    data = xr.Dataset({"u": (dims, values[0]), "f": (dims, values[1])})
    layout = infer_layout(data, "u0 f", "u", 2)
    fields = jnp.asarray(np.moveaxis(values, 0, -1)).at[:, 2:, :, 0].set(np.nan)

    def compute_increment(step_inputs, _):
        return step_inputs[..., :1] + step_inputs[..., 4:], None

    predicted = scan_frames(layout, fields, compute_increment)[0]
    u, f = values.copy()
    for t in range(2, 6):
        u[:, t] = u[:, t - 1] + u[:, t - 2] + f[:, t]
    np.testing.assert_allclose(predicted[..., 0], u, atol=1e-5, equal_nan=False)


def test_training_windows_are_consecutive_frames_from_every_start_index():
    layout = infer_layout(generate_waves(2, 0))
    frames = jnp.broadcast_to(jnp.arange(8.0)[:, None, None], (300, 8, 1, 1))
    windows = np.asarray(sample_training_windows(layout, frames, jax.random.key(0))[0])[..., 0, 0]
    assert (np.diff(windows[:, 1:]) == 1).all()
    assert 0 < abs(windows[:, 1] - windows[:, 0] - 1).max() < 0.03  # the input noise
    assert set(windows[:, 0].round().tolist()) == {0, 1, 2, 3, 4}


def test_training_windows_oversample_high_peaks():
    layout, frames = infer_layout(generate_waves(2, 0)), jnp.zeros((2000, 4, 1, 1)).at[::2].set(2)
    windows = sample_training_windows(layout, frames, jax.random.key(0))[0]
    assert (windows[:, 1] == 2).mean() == pytest.approx(5 / 6, abs=0.03)


def test_phase_symmetry_gives_equivariant_mean_and_invariant_std():
    settings = ftx.SteppingWDNO(backbone="gated", width=4, layers=2)
    layout = infer_layout(generate_waves(2, 0))
    architecture = settings.build_architecture(layout, np.ones((2, 8, 16, 2)))
    rng, network = np.random.default_rng(0), architecture.build_network(np.random.default_rng(0))
    network = jax.tree.map(lambda weight: jnp.float32(rng.normal(0, 0.3, weight.shape)), network)
    z = np.complex64(rng.normal(size=(1, 8, 2)) + 1j * rng.normal(size=(1, 8, 2)))
    rotation = np.complex64(np.exp(0.7j))
    with jax.default_matmul_precision("highest"):
        means, log_stds = network(np.concatenate([z, rotation * z]).view("f4"))
    means = np.asarray(means).view(np.complex64)
    np.testing.assert_allclose(means[1], rotation * means[0], atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(log_stds[1], log_stds[0], atol=1e-5, equal_nan=False)
    assert abs(means).std() > 0.1
    assert log_stds.std() > 0.1


@pytest.mark.slow
def test_stepping_wdno_learns_dynamics_and_noise(tmp_path):
    data, test_data = generate_waves(512, 0), generate_waves(8, 1, frame_count=12)
    noise = np.random.default_rng(2).normal(0, 0.05, (512, 8, 16))
    for frame in range(1, 8):
        data.u.values[:, frame] = np.roll(data.u.values[:, frame - 1], 1, -1) + noise[:, frame]
    settings = ftx.SteppingWDNO(wavelet="haar", width=8, layers=1, largest_spread=0.2)
    ftx.train(settings, data.assign_attrs(phases=""), steps=800, learning_rate=1e-2).save(tmp_path)
    # The model's own temperature of 0.4 would narrow the ensemble.
    sampler = ftx.Sampler(steps=16, method="multistep", spacing=1, temperature=1)
    u = ftx.load(tmp_path).predict(u0=test_data.u[:, 0], members=16, frames=12, sampler=sampler).u
    assert np.isfinite(u).all()  # the reductions below would skip NaN
    assert metrics.mse(u.mean("member"), test_data.u).mean() < 0.1**2
    assert u[:, :, 1].real.std("member", ddof=1).mean() == pytest.approx(0.05, rel=0.25)
    assert u[:, :, 1].imag.std("member").mean() < 0.02


@pytest.mark.slow
def test_autoregressive_operator_learns_dynamics_and_generalizes_to_finer_grid():
    settings = ftx.FNO(frames="steps", width=8, blocks=1, modes=3)
    model = ftx.train(settings, generate_waves(64, 0), steps=500, learning_rate=1e-2, validation=0)
    test_data = generate_waves(8, 1, point_count=40)
    assert metrics.rel_l2(model.predict(test_data).u, test_data.u).median(skipna=False) < 0.1


@pytest.mark.parametrize("settings", [ftx.SteppingWDNO(), ftx.WNO(frames="steps")])
def test_autoregressive_model_rejects_data_without_initial_condition(settings):
    with pytest.raises(ValueError, match="first frames"):
        ftx.train(settings, ftx.problems.poisson(points=12).generate(4), steps=1)
