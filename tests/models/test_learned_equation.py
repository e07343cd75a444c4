"""The backbone that integrates a learned equation, against closed-form solutions."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import ftxlib as ftx
from ftxlib import metrics
from ftxlib.networks import integrator
from ftxlib.networks.spectral import compute_wavenumbers
from tests.models.test_backbone import build_dataset, randomize_weights, solve_advection_diffusion
from tests.models.tiny_models import build_untrained_model

SETTINGS = ftx.SteppingWDNO(
    backbone=ftx.LearnedEquation(products=2, substeps=2), sampler=ftx.Sampler(steps=0)
)
POINT_COUNT, VISCOSITY = 64, 0.1


def build_network(equation, shape, parts):
    """A network for one field on a period of 2 pi, whose derivatives are in physical units."""
    scales = tuple((2 / shape[0]) ** order for order in integrator.SCALED_ORDERS)
    network = integrator.IntegratorNetwork(
        equation,
        shape,
        input_count=1,
        output_count=1,
        term_count=1,
        derivative_scales=scales,
        input_scale=1,
        has_source=False,
        has_potential=len(shape) > 1,
        constants=integrator.IntegratorConstants(weight_gain=1),
        rng=np.random.default_rng(0),
    )
    network.coefficients[...] = jnp.float32([np.concatenate([np.ravel(part) for part in parts])])
    return network


def advance_state(network, u, is_training=False):
    return u + network(u[None, None], np.ones((1, 1), np.float32), is_training=is_training)[0, 0]


def build_burgers_network():
    parts = [0, 0, VISCOSITY, 0, 0], [1, 1], [0, 0], [0, -0.5]
    return build_network(ftx.LearnedEquation(products=1), (POINT_COUNT,), parts)


def test_burgers_coefficients_give_cole_hopf_solution():
    x = 2 * np.pi * np.arange(POINT_COUNT) / POINT_COUNT

    def compute_solution(time):
        amplitude = 0.8 * np.exp(-VISCOSITY * time)
        return np.float32(2 * VISCOSITY * amplitude * np.sin(x) / (1 + amplitude * np.cos(x)))

    u = advance_state(build_burgers_network(), compute_solution(0))
    np.testing.assert_allclose(u, compute_solution(1), atol=5e-6, equal_nan=False)


def test_cubic_coefficients_give_solution_of_reaction():
    """u' = u - u^3"""
    parts = [1, 0, 0, 0, 0], [1, 1, 1], [0, 0, 0], [-1, 0]
    network = build_network(ftx.LearnedEquation(products=1, degree=3), (8,), parts)
    u = advance_state(network, np.full(8, 0.5, np.float32))
    np.testing.assert_allclose(u, (1 + 3 * np.exp(-2)) ** -0.5, atol=1e-5, equal_nan=False)


def test_potentials_give_vorticity_equation():
    """A short step of w' = -(u w)_x - (v w)_y, with u = -psi_y, v = psi_x, w = laplacian(psi)."""
    x, y = 2 * np.pi * np.mgrid[:16, :16] / 16
    w, duration = np.float32(np.sin(x) + np.sin(2 * y)), 1e-3
    factors = [[[0, 0, 1], [0, -1, 0]], [[1, 0, 0], [1, 0, 0]]]
    parts = np.zeros(15), factors, np.zeros(4), [[0, -duration, 0], [0, 0, -duration]]
    network = build_network(ftx.LearnedEquation(products=2, substeps=1), (16, 16), parts)
    u, v = np.cos(2 * y) / 2, -np.cos(x)
    expected = -u * np.cos(x) - 2 * v * np.cos(2 * y)
    np.testing.assert_allclose((advance_state(network, w) - w) / duration, expected, atol=5e-3)


@pytest.mark.parametrize("filter_index", [0, 1])
def test_filter_removes_mode_from_products(filter_index):
    """u' = u * 1, except for the mode that one of the filters removes."""
    equation = ftx.LearnedEquation(products=1, has_filters=True)
    network = build_network(equation, (8,), (np.zeros(5), [1, 0], [0, 1], [1, 0]))
    network.filters[...] = jnp.zeros((2, 5)).at[filter_index, 2].set(1).ravel()
    kept, removed = np.cos(2 * np.pi * np.outer([1, 2], np.arange(8)) / 8, dtype=np.float32)
    u = advance_state(network, kept + removed)
    np.testing.assert_allclose(u, np.e * kept + removed, atol=1e-4, equal_nan=False)


def test_values_are_clipped_only_in_training():
    """u' = u * 1"""
    parts = np.zeros(5), [1, 0], [0, 1], [1, 0]
    network = build_network(ftx.LearnedEquation(products=1), (8,), parts)
    u = np.full(8, 100, np.float32)
    np.testing.assert_allclose(advance_state(network, u), 100 * np.e, rtol=1e-4, equal_nan=False)
    np.testing.assert_allclose(advance_state(network, u, is_training=True), 132, rtol=1e-4)


def test_gradient_is_clipped_only_in_training():
    network, u = build_burgers_network(), jnp.zeros(POINT_COUNT)

    def compute_gradient(is_training):
        return jax.grad(lambda u: 1e12 * advance_state(network, u + 0.5, is_training)[0])(u)

    exact = 1e12 * jax.jacfwd(lambda u: advance_state(network, u + 0.5)[0])(u)
    np.testing.assert_allclose(compute_gradient(False), exact, atol=1e7, equal_nan=False)
    assert abs(compute_gradient(True) - exact).max() > 1e9


@hypothesis.given(st.integers(-3, 3), st.integers(0, 3))
def test_derivative_basis_lists_each_derivative_once(m, n):
    wavenumbers = [4 * k for k in compute_wavenumbers((8, 8), (True, True))]
    basis = integrator.build_derivative_basis(wavenumbers, [1, 2, 4])
    expected = [1, 0.5j * m, 0.5j * n, -m * m / 4, -m * n / 4, -n * n / 4]
    np.testing.assert_allclose(basis[:, m, n], expected)


def test_any_weights_commute_with_shifts_and_survive_saving(tmp_path):
    data = build_dataset(solve_advection_diffusion(0, (7, 8)))
    model = randomize_weights(build_untrained_model(SETTINGS, data))
    model.save(tmp_path)
    loaded_model, u0 = ftx.load(tmp_path), data.u.values[:2, 0]
    u = model.predict(u0=u0, frames=2, check=False).u.values
    shifted = loaded_model.predict(u0=np.roll(u0, 3, -1), frames=2, check=False).u
    np.testing.assert_allclose(shifted, np.roll(u, 3, -1), atol=1e-4, equal_nan=False)
    assert loaded_model.architecture == model.architecture
    assert "learned equation, integrated in 2 substeps" in model.summary()["network"]


def test_unsupported_data_is_rejected():
    u = solve_advection_diffusion(0)
    has_gap = np.where(np.arange(6)[:, None] == 2, np.nan, u)
    for data in (build_dataset(u, periodic=False), build_dataset(1j * u), build_dataset(has_gap)):
        with pytest.raises(ValueError, match="LearnedEquation needs real fields"):
            build_untrained_model(SETTINGS, data)


@pytest.mark.slow
def test_training_learns_burgers_equation():
    problem = ftx.problems.burgers(viscosity=0.05, points=64, stride=1, frames=16, modes=2)
    data, test_data = problem.generate(16, 0), problem.generate(8, 1)
    model = ftx.train(SETTINGS, data, steps=1500, decay=4, validation=0)
    assert metrics.rel_l2(model.predict(test_data).u, test_data.u).max(skipna=False) < 1e-3
