"""NaN in the data: a fixed mask, scattered gaps, and the tails of shorter runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import ftxlib as ftx
from ftxlib.data import augment_batch, infer_layout
from ftxlib.data.encoding import encode_dataset
from ftxlib.data.missing_values import build_fixed_mask
from ftxlib.models import gaps
from ftxlib.models.autoregressive import sample_training_windows
from ftxlib.models.base import merge_weights
from ftxlib.training.validation import Validator, parse_validation_data
from tests.models.tiny_models import build_untrained_model

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

X = np.arange(8) * np.pi / 4
IS_OBSTACLE = np.isin(np.arange(8), [2, 3, 7])
TINY_FNO = ftx.FNO(width=4, blocks=1)
KINDS = {
    "fno": TINY_FNO,
    "wno-axis": ftx.WNO(width=4, blocks=1, frames="axis", wavelet="haar", levels=1),
    "fno-steps": ftx.FNO(width=4, blocks=1, frames="steps"),
    "wdno": ftx.WDNO(widths=(4,), observed=0.2, sampler=ftx.Sampler(steps=2)),
    "recurrent-wdno": ftx.WDNO.marching(4, 1, widths=(4,), sampler=ftx.Sampler(steps=2)),
    "stepping-wdno": ftx.SteppingWDNO(width=4, layers=1, sampler=ftx.Sampler(steps=2)),
}


def generate_waves(obstacle=False, gap_fraction=0.0, frame_counts=(5,) * 6):
    rng, times = np.random.default_rng(0), np.arange(5) / 4
    u = 3 + np.sin(X - times[:, None] + rng.uniform(0, 6, (len(frame_counts), 1, 1)))
    u[..., IS_OBSTACLE & obstacle] = u[rng.random(u.shape) < gap_fraction] = np.nan
    u[np.arange(5) >= np.array(frame_counts)[:, None]] = np.nan
    coords = {"time": times, "x": ("x", X, {"period": 2 * np.pi})}
    return xr.Dataset({"u": (("sample", "time", "x"), u)}, coords, {"shifts": "x", "mirrors": "x"})


def generate_incomplete_waves():
    return generate_waves(obstacle=True, gap_fraction=0.2, frame_counts=(5, 5, 3, 5, 2, 5))


def test_infer_layout_skips_missing_values_in_any_dim_order():
    data = generate_incomplete_waves()
    for source in (data, data.transpose("x", "time", "sample")):
        layout = infer_layout(source)
        u = layout.variables[0]
        assert (*u.mean, u.std) == pytest.approx((np.nanmean(data.u), np.nanstd(data.u)))
        rms = ((data.u - data.u.mean()) ** 2).mean("x") ** 0.5 / data.u.std()
        assert u.max_rms == pytest.approx(np.nanmax(rms), abs=1e-3)
        np.testing.assert_array_equal(build_fixed_mask(layout, u)[0], IS_OBSTACLE)
        assert u.max_gap_fraction == pytest.approx(
            data.u[:, 0, ~IS_OBSTACLE].isnull().mean("x").values.max()
        )


def test_infer_layout_finds_gap_in_held_out_case():
    data = generate_waves()
    data.u[5, 0, 1] = np.nan
    layout = infer_layout(data, case_indices=np.arange(5))
    assert (layout.variables[0].max_gap_fraction, layout.has_fixed_mask) == (1 / 8, False)


@pytest.mark.parametrize(
    ("transform_fn", "message"),
    [
        (lambda d: d.where(d.time != 0.5, np.inf), "inf at sample 0, time 2, x 0"),
        (lambda d: d * np.nan, "NaN in every training case"),
        (lambda d: d.where(d.time == 0), "nothing to learn"),
        (lambda d: d.where((d.sample != 4) | (d.time > 0)), r"first 1 frame\(s\) at sample 4"),
        (lambda d: d.assign(c=d.sample.where(d.sample != 2)), "'c' is entirely NaN at sample 2"),
    ],
)
def test_infer_layout_rejects_unusable_values(transform_fn, message):
    data = transform_fn(generate_waves())
    with pytest.raises(ValueError, match=message):
        infer_layout(data, ["u0", *(name for name in data if name != "u")])


@pytest.mark.parametrize("is_periodic", [False, True])
def test_interpolate_gaps_matches_numpy_along_one_axis(is_periodic):
    rng, indices = np.random.default_rng(0), np.arange(12)
    values, mask = rng.normal(size=(20, 12)), rng.random((20, 12)) < 0.4
    mask[indices, indices] = mask[12:, 3] = True
    filled = jax.jit(gaps.interpolate_gaps, static_argnums=2)(
        (values * mask)[..., None], mask[..., None], (is_periodic,)
    )
    period = 12 if is_periodic else None
    expected = [
        np.interp(indices, indices[m], v[m], period=period)
        for v, m in zip(values, mask, strict=True)
    ]
    np.testing.assert_allclose(filled[..., 0], expected, atol=1e-6, equal_nan=False)


def test_fill_gaps_is_far_closer_to_smooth_field_than_linear_interpolation():
    rng, x = np.random.default_rng(0), np.arange(32) * np.pi / 16
    u, mask = np.sin(3 * x + rng.uniform(0, 6, (8, 1, 1)))[..., None], np.arange(32) % 8 > 1
    mask = np.broadcast_to(mask[:, None], u.shape)
    filled = jax.jit(gaps.fill_gaps, static_argnums=0)(
        infer_layout(generate_waves()), u * mask, mask
    )
    np.testing.assert_array_equal(np.asarray(filled)[mask], np.float32(u[mask]))
    assert abs(filled - u).max() < 0.03  # linear interpolation errs by 0.32


def test_fill_batch_inputs_marks_masks_and_reads_no_later_frame():
    data = generate_incomplete_waves()
    layout = infer_layout(data)
    fill_fn = jax.jit(gaps.fill_batch_inputs, static_argnums=0)
    batch = encode_dataset(layout, data)
    filled = np.asarray(fill_fn(layout, batch))
    np.testing.assert_array_equal(
        filled[:, 0, :, 1], np.where(IS_OBSTACLE, -1, data.u[:, 0].isnull())
    )
    batch[:, 1:, :, 0] += 1
    np.testing.assert_array_equal(fill_fn(layout, batch)[:, 0], filled[:, 0])
    assert np.isfinite(filled).all()


def test_augment_batch_moves_fixed_mask_with_fields():
    data = generate_waves(obstacle=True)
    layout = infer_layout(data)
    batch = augment_batch(layout, encode_dataset(layout, data), jax.random.key(0))
    np.testing.assert_array_equal(gaps.find_fixed_mask(layout, batch), np.isnan(batch))
    assert (np.isnan(batch[..., 0]) != IS_OBSTACLE).any()


def test_training_windows_start_before_last_frame_of_run():
    layout = infer_layout(generate_waves(frame_counts=(5, 3)))
    frames = np.where(np.arange(12) < 6, np.arange(12.0), np.nan)
    fields = np.broadcast_to(frames[:, None, None], (200, 12, 1, 1))
    sample_windows = jax.jit(sample_training_windows, static_argnums=0)
    windows = sample_windows(layout, fields, jax.random.key(0))[0]
    assert set(np.round(windows[:, 0]).ravel().tolist()) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    "kind", [k if k == "fno" else pytest.param(k, marks=pytest.mark.slow) for k in KINDS]
)
def test_model_has_finite_gradients_and_predicts_nan_only_under_fixed_mask(kind):
    data = generate_incomplete_waves()
    model = build_untrained_model(KINDS[kind], data)
    architecture = model.architecture
    batch = jnp.asarray(encode_dataset(architecture.layout, data))

    def compute_loss(weights):
        return architecture.compute_loss(
            merge_weights(architecture, weights), batch, jax.random.key(0)
        )

    loss, gradients = jax.jit(jax.value_and_grad(compute_loss))(model.weights)
    assert loss > 0
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    u = model.predict(u0=data.u[:, 0], frames=7).u
    np.testing.assert_array_equal(u.isnull(), np.broadcast_to(IS_OBSTACLE, u.shape))


def test_apply_is_differentiable_with_missing_values():
    data = generate_incomplete_waves()
    model, u0 = build_untrained_model(KINDS["fno-steps"], data), np.float32(data.u[:, 0])
    np.testing.assert_allclose(model.apply({"u0": u0})["u"], model.predict(data).u, atol=1e-5)
    gradient = jax.jit(jax.grad(lambda x: jnp.nansum(model.apply({"u0": x})["u"][:, -1])))(u0)
    assert np.isfinite(gradient).all()
    np.testing.assert_array_equal(gradient == 0, np.isnan(u0))


def test_fixed_mask_is_stored_and_hides_given_values(tmp_path):
    data = generate_waves(obstacle=True)
    build_untrained_model(TINY_FNO, data).save(tmp_path)
    model = ftx.load(tmp_path)
    assert model.summary()["missing values"] == "u: a fixed mask over 3 of 8 points"
    assert list(model.architecture.layout.inputs) == ["u0"]
    u = model.predict(data).u
    np.testing.assert_array_equal(np.isfinite(u), data.u.notnull())
    np.testing.assert_array_equal(model.predict(data.fillna(-9999)).u, u)
    with pytest.raises(ValueError, match=r"nan at sample 0, x 1.*without gaps"):
        model.predict(data.where(data.x != X[1]))
    with pytest.raises(ValueError, match="16 points along 'x'"):
        model.predict(u0=np.arange(16))


def test_predict_rejects_more_gaps_than_in_training():
    data = generate_waves()
    data.u[0, 0, 0] = np.nan
    with pytest.raises(ValueError, match=r"lacks 50.0% .* no training case lacked over 12.5%"):
        build_untrained_model(TINY_FNO, data).predict(data.where(~xr.Variable("x", IS_OBSTACLE)))


def test_predict_returns_nan_in_frames_that_no_training_case_has():
    data = generate_waves(frame_counts=(4, 3))
    model = build_untrained_model(TINY_FNO, data)
    assert model.predict(data).u.isnull().any(("sample", "x")).values.tolist() == [0, 0, 0, 0, 1]
    with pytest.raises(ValueError, match="no training case had frame 4"):
        model.predict(data, frames=9)


def test_validation_error_skips_missing_values():
    data = generate_incomplete_waves()
    model = build_untrained_model(TINY_FNO, data)
    dataset = parse_validation_data(model.architecture.layout, data, None)
    errors = Validator(model.architecture, dataset, model.weights).compute_errors(model.weights)
    expected = ((model.predict(data).u - data.u)[:, 1:] ** 2).mean() ** 0.5 / data.u.std()
    assert errors == pytest.approx([float(expected)], rel=1e-3)


@pytest.mark.parametrize("settings", [ftx.SuperResolution(), ftx.ControlWDNO()])
def test_train_rejects_missing_values_for_other_kinds(settings):
    with pytest.raises(ValueError, match=rf"{type(settings).__name__} needs complete data.*'u'"):
        ftx.train(settings, generate_waves(obstacle=True))


@pytest.mark.slow
def test_gaps_in_a_fifth_of_burgers_values_at_most_double_the_error():
    problem = ftx.problems.burgers(viscosity=0.03, points=64, stride=2, frames=8, modes=4)
    data, test_data = (problem.generate(n, seed).drop_vars("u0") for n, seed in [(128, 0), (32, 2)])
    rng = np.random.default_rng(0)

    def remove_values(data):
        return data.assign(u=data.u.where(rng.random(data.u.shape) >= 0.2))

    def compute_error(model, inputs):
        return float(
            ftx.metrics.rel_l2(model.predict(inputs).u[:, 1:], test_data.u[:, 1:]).mean(
                skipna=False
            )
        )

    settings = ftx.FNO(width=16, blocks=2, modes=8)
    options = {"steps": 600, "optimizer": "adam", "learning_rate": 1e-2, "validation": 0}
    complete_error = compute_error(ftx.train(settings, data, **options), test_data)
    model = ftx.train(settings, remove_values(data), **options)
    assert complete_error < 0.05
    assert compute_error(model, test_data) < 2 * complete_error
    assert compute_error(model, remove_values(test_data)) < 2 * complete_error
