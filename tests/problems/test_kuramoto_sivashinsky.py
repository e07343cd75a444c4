import numpy as np
import pytest
from scipy.integrate import solve_ivp

import ftxlib as ftx


def test_ks_matches_stiff_ode_solver():
    problem = ftx.problems.ks()
    data, u0 = problem.generate(2, seed=5), problem.initial_states(2, seed=5)[1]
    assert dict(data.u.sizes) == {"sample": 2, "time": 32, "x": 64}
    k = 2 * np.pi * np.fft.rfftfreq(256, 32 * np.pi / 256)

    def compute_time_derivative(_, u):
        return np.fft.irfft((k**2 - k**4) * np.fft.rfft(u) - 0.5j * k * np.fft.rfft(u**2))

    times = np.linspace(0, 16, 32)
    expected = solve_ivp(compute_time_derivative, (0, 16), u0, "LSODA", times, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(data.u[1], expected.y.T[:, ::4], atol=1e-4, equal_nan=False)


def test_ks_initial_states_have_sixteen_modes_of_equal_variance():
    u = ftx.problems.ks(burn_in=0).initial_states(4000)
    np.testing.assert_allclose((u**2).mean(-1), 1)
    power = (abs(np.fft.rfft(u, norm="forward")) ** 2).mean(0)
    np.testing.assert_allclose(power[1:17], 1 / 32, rtol=0.06)
    assert power[0] + power[17:].sum() < 1e-20


def test_observed_ks_observes_last_frame_with_requested_noise():
    data = ftx.problems.observed_ks(system=ftx.problems.ks(burn_in=0), noise=0.3).generate(16)
    mask = data.seen.values
    assert (mask.sum(), mask[-1].sum()) == (8 * 16, 16)
    assert not data.readings.values[:, mask == 0].any()
    assert (data.readings - data.u).values[:, mask == 1].std() == pytest.approx(0.3, rel=0.05)


@pytest.mark.slow
def test_refiner_cases_solve_equation_with_their_own_length_and_time_step():
    data = ftx.problems.ks_refiner(frames=3, points=128).generate(3, seed=1)
    assert (abs(data.domain_length / 64 - 1) < 0.1).all()
    assert (abs(data.time_step / 0.8 - 1) < 0.1).all()
    assert data.u.std() == pytest.approx(1.3, abs=0.2)  # on the attractor
    case = data.isel(sample=2)
    system = ftx.problems.ks(length=float(case.domain_length), points=128, dt=0.01)
    expected = system.solve(case.u0.values[None], float(case.time_step) * np.arange(3))[0]
    np.testing.assert_allclose(case.u, expected, atol=2e-5, equal_nan=False)
