"""The spectral backbone. Untrained, it is its least-squares step, which linear equations test."""

from dataclasses import replace

import hypothesis
import jax
import numpy as np
import pytest
import xarray as xr
from hypothesis import strategies as st

import ftxlib as ftx
from ftxlib import metrics
from ftxlib.data import infer_layout
from ftxlib.data.encoding import encode_dataset
from ftxlib.models import structure
from ftxlib.models.backbone_fitting import fit_backbone
from ftxlib.networks.spectral import resample_channels
from tests.models.tiny_models import build_untrained_model

SETTINGS = ftx.SteppingWDNO(backbone="spectral", width=4, layers=2, sampler=ftx.Sampler(steps=0))
FRAMES = np.arange(6)


def build_dataset(u, periodic=True, **variables):
    space = "xyz"[: u.ndim - 2]
    attributes = {"period": 2 * np.pi} if periodic else {}
    coords = {
        name: (name, 2 * np.pi * np.arange(size) / size, attributes)
        for name, size in zip(space, u.shape[2:], strict=True)
    }
    return xr.Dataset({"u": (("sample", "time", *space), u), **variables}, coords)


def solve_advection_diffusion(seed, shape=(32,), *, diffusivity=0.02, decay=0, times=FRAMES):
    """Exact solutions from 20 random states of the modes up to 3, with the velocity 0.3."""
    axes = range(-len(shape), 0)
    wavenumbers = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij")
    spectra = np.fft.fftn(np.random.default_rng(seed).normal(size=(20, 1, *shape)), axes=axes)
    spectra *= np.max(np.abs(wavenumbers), 0) <= 3
    diffusivity = np.reshape(diffusivity, (-1, 1, *[1] * len(shape)))
    symbol = sum(-0.3j * k - diffusivity * k**2 for k in wavenumbers) - decay
    times = np.reshape(times, (-1, len(FRAMES), *[1] * len(shape)))
    return np.fft.ifftn(spectra * np.exp(symbol * times), axes=axes).real


def fit_structure(data, validation=None):
    layout = infer_layout(data)
    validation = None if validation is None else encode_dataset(layout, validation)
    return fit_backbone(layout, encode_dataset(layout, data), validation)[0]


def measure_untrained_error(data, test_data, settings=SETTINGS):
    prediction = build_untrained_model(settings, data).predict(test_data)
    return metrics.rel_l2(prediction.u, test_data.u).max(skipna=False)


def randomize_weights(model):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda w: w + np.float32(rng.normal(0, 0.05, w.shape)), model)


@pytest.mark.parametrize("shape", [(32,), (15, 24), (8, 7, 12)])
def test_least_squares_step_solves_linear_equation(shape):
    data, test_data = (build_dataset(solve_advection_diffusion(s, shape)) for s in (0, 1))
    assert measure_untrained_error(data, test_data) < 1e-5


def test_least_squares_step_solves_heat_equation_between_insulated_ends():
    modes = np.arange(8)[:, None, None]
    basis = np.cos(np.pi * modes * (np.arange(8) + 0.5) / 8) * np.exp(
        -0.01 * modes**2 * FRAMES[:, None]
    )
    data, test_data = (
        build_dataset(np.tensordot(np.random.default_rng(s).normal(size=(20, 8)), basis, 1), False)
        for s in (0, 1)
    )
    assert measure_untrained_error(data, test_data) < 1e-5


def test_least_squares_step_interpolates_parameter():
    def generate_data(seed, low, high):
        values = np.random.default_rng(seed).uniform(low, high, 20)
        u = solve_advection_diffusion(seed, diffusivity=values)
        return build_dataset(u, diffusivity=("sample", values))

    assert (
        measure_untrained_error(generate_data(0, 0.01, 0.06), generate_data(1, 0.02, 0.05)) < 1e-4
    )


def test_least_squares_step_depends_on_interval():
    def generate_data(seed):
        times = np.random.default_rng(seed).uniform(0.7, 1.3, (20, len(FRAMES))).cumsum(1)
        data = build_dataset(solve_advection_diffusion(seed, times=times))
        return data.assign_coords(frame_time=(("sample", "time"), times))

    assert measure_untrained_error(generate_data(0), generate_data(1)) < 1e-4


def test_least_squares_step_reads_history_and_inputs():
    """u[n + 1] = 0.5 u[n] - 0.4 shift(u[n - 1]) + f[n + 1] + 2 g[n] + 0.3 c"""
    u, f, g = np.random.default_rng(0).normal(size=(3, 40, 6, 8))
    c = np.random.default_rng(1).normal(size=(40, 8))
    for n in range(1, 5):
        u[:, n + 1] = 0.5 * u[:, n] - 0.4 * np.roll(u[:, n - 1], 1, -1)
        u[:, n + 1] += f[:, n + 1] + 2 * g[:, n] + 0.3 * c
    data = build_dataset(
        u,
        f=(("sample", "time", "x"), f),
        g=(("sample", "interval", "x"), g[:, :-1]),
        c=(("sample", "x"), c),
    )
    data = xr.concat([data, -data], "sample")  # zero means, since the step has no constant term
    layout = infer_layout(data, "u0 f g c", "u", 2)
    backbone = fit_backbone(layout, encode_dataset(layout, data), None)[0]
    assert backbone.linear_error < 1e-5
    expected = np.sqrt(np.mean(np.diff(data.u[::5, 1:], axis=1) ** 2)) / layout.variables[0].std
    assert backbone.persistence_error == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("value_count", "expected_degree"), [(1, 0), (2, 1), (3, 2), (20, 4)])
def test_distinct_parameter_values_limit_polynomial_degree(value_count, expected_degree):
    values = np.linspace(0.01, 0.06, value_count)[np.arange(20) % value_count]
    data = build_dataset(solve_advection_diffusion(0), diffusivity=("sample", values))
    assert max(map(sum, fit_structure(data).exponents)) == expected_degree


def test_fixed_source_is_detected_and_fitted():
    def generate_data(seed):
        u = solve_advection_diffusion(seed, decay=0.3)
        return build_dataset(u + np.sin(2 * np.pi * np.arange(32) / 16))

    assert measure_untrained_error(generate_data(0), generate_data(1)) < 0.02
    assert fit_structure(generate_data(0)).has_source
    assert not fit_structure(build_dataset(solve_advection_diffusion(0))).has_source


def test_structure_must_hold_on_validation_cases():
    data = build_dataset(solve_advection_diffusion(0))
    backbone = fit_structure(data, build_dataset(solve_advection_diffusion(1)))
    assert (backbone.conserved_channels, backbone.internal_shape) == ((0,), (9,))
    assert backbone.linear_error < 1e-5 * backbone.persistence_error

    decaying = build_dataset(solve_advection_diffusion(1, decay=1e-4))
    assert fit_structure(data, decaying).conserved_channels == ()
    noisy = data + np.random.default_rng(0).normal(0, 1e-3, data.u.shape)
    assert fit_structure(data, noisy).internal_shape == (32,)
    reflected = fit_structure(data, build_dataset(solve_advection_diffusion(1)[..., ::-1]))
    assert reflected.linear_error == reflected.persistence_error


def test_summary_shows_structure():
    model = build_untrained_model(SETTINGS, build_dataset(solve_advection_diffusion(0)))
    for text in ("internal grid: 9 (resolved)", "least-squares step", "conserved mean: u"):
        assert text in str(model.summary())


def test_predict_rejects_modes_that_training_data_lacks():
    data = build_dataset(solve_advection_diffusion(0, (15, 24)))
    model = build_untrained_model(SETTINGS, data)
    u0 = data.u[0, 0] + 0.1 * np.cos(4 * data.y)
    with pytest.raises(ValueError, match=r"'u0' has an RMS .* modes from 4 on along 'y'"):
        model.predict(u0=u0)
    assert np.isfinite(model.predict(u0=u0, check=False).u).all()


def test_predict_rejects_parameter_far_outside_training_range():
    values = np.linspace(0.01, 0.05, 20)
    u = solve_advection_diffusion(0, diffusivity=values)
    model = build_untrained_model(SETTINGS, build_dataset(u, diffusivity=("sample", values)))
    assert np.isfinite(model.predict(u0=u[0, 0], diffusivity=0.055).u).all()
    with pytest.raises(ValueError, match=r"'diffusivity' is 0.07, but it ranged from 0.01 to 0.05"):
        model.predict(u0=u[0, 0], diffusivity=0.07)


def test_any_weights_commute_with_shifts_and_conserve_mean(tmp_path):
    data = ftx.problems.burgers(viscosity=0.05, points=32, stride=1, frames=4, modes=2).generate(8)
    model = randomize_weights(build_untrained_model(SETTINGS, data))
    model.save(tmp_path)
    u0 = data.u0.values + 0.1
    u, shifted = (ftx.load(tmp_path).predict(u0=v).u.values for v in (u0, np.roll(u0, 3, -1)))
    np.testing.assert_allclose(shifted, np.roll(u, 3, -1), atol=1e-4, equal_nan=False)
    sample = model.predict(u0=u0, sampler=ftx.Sampler(steps=1)).u.values
    np.testing.assert_allclose(sample.mean(-1), 0.1, atol=1e-5, equal_nan=False)
    assert abs(sample - u).max() > 1e-4


def test_any_weights_commute_with_phase_rotation():
    u = solve_advection_diffusion(0, (8,)) + 1j * solve_advection_diffusion(1, (8,))
    u *= np.exp(1j * abs(u) ** 2 * FRAMES[:, None])
    untrained = build_untrained_model(SETTINGS, build_dataset(u).assign_attrs(phases="u"))
    model, rotation = randomize_weights(untrained), np.exp(0.7j)
    original, rotated = (
        model.predict(u0=f * u[:, 0], frames=3, check=False).u for f in (1, rotation)
    )
    np.testing.assert_allclose(rotated, rotation * original, atol=1e-4, equal_nan=False)
    assert abs(original - untrained.predict(u0=u[:, 0], frames=3).u).max() > 0.01


def test_auto_selects_backbone_from_data():
    def is_spectral(data):
        return bool(
            build_untrained_model(replace(SETTINGS, backbone="auto"), data).architecture.spectral
        )

    smooth, noise = solve_advection_diffusion(0), np.random.default_rng(0).normal(size=(20, 6, 32))
    assert is_spectral(build_dataset(smooth**2))
    assert not is_spectral(build_dataset(smooth, periodic=False))
    assert not is_spectral(build_dataset(np.sign(smooth)))
    assert is_spectral(build_dataset(np.stack([np.roll(noise[:, 0], n, -1) for n in FRAMES], 1)))
    assert is_spectral(build_dataset(np.exp(1j * noise)).assign_attrs(phases="u"))
    smooth[:, 2, 5] = np.nan
    assert not is_spectral(build_dataset(smooth))
    with pytest.raises(ValueError, match="needs complete data"):
        build_untrained_model(SETTINGS, build_dataset(smooth))


def test_loss_cutoff_needs_spectral_backbone():
    data = build_dataset(solve_advection_diffusion(0), periodic=False)
    with pytest.raises(ValueError, match=r"loss_cutoff=2.0 needs the spectral backbone"):
        build_untrained_model(ftx.SteppingWDNO(loss_cutoff=2.0), data)


def test_error_filter_halves_power_at_cutoff():
    data = build_dataset(solve_advection_diffusion(0))
    backbone = replace(fit_structure(data), internal_shape=(16,), wavenumber=0.25)  # mode 2
    errors = np.cos(4 * data.x.values).reshape(1, 1, -1, 1)
    smoothed = backbone.smooth_errors(infer_layout(data), errors, cutoff=2)
    np.testing.assert_allclose(smoothed.ravel(), errors.ravel() / 2**0.5, atol=1e-6)


@hypothesis.given(st.integers(7, 40), st.integers(7, 40), st.integers(0, 3))
def test_resampling_evaluates_same_wave_on_new_grid(size, new_size, mode):
    old, new = (np.cos(2 * np.pi * mode * np.arange(n) / n + 1) for n in (size, new_size))
    np.testing.assert_allclose(
        resample_channels(old[None, None], [new_size])[0, 0], new, atol=1e-12
    )


@hypothesis.given(st.floats(-1, 1), st.floats(-1, 1))
def test_terms_are_products_of_chebyshev_polynomials(a, b):
    exponents = structure.list_exponents([9, 3], max_term_count=16)
    expected = [np.cos(i * np.arccos(a)) * np.cos(j * np.arccos(b)) for i, j in exponents]
    assert set(exponents) == {(i, j) for i in range(5) for j in range(3) if i + j <= 4}
    terms = structure.compute_terms(np.array([[a, b]]), exponents)[0]
    np.testing.assert_allclose(terms, expected, atol=1e-7)


@pytest.mark.slow
def test_training_learns_nonlinear_step():
    problem = ftx.problems.burgers(viscosity=0.05, points=64, stride=1, frames=16, modes=2)
    data, test_data = problem.generate(64, 0), problem.generate(8, 1)
    settings = replace(SETTINGS, width=8)
    model = ftx.train(settings, data, steps=600, validation=0)
    error = metrics.rel_l2(model.predict(test_data).u, test_data.u).max(skipna=False)
    assert error < measure_untrained_error(data, test_data, settings) / 20
