"""The Kuramoto-Sivashinsky equation: forecasting, and state estimation from noisy sensors."""

from typing import Annotated, Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ftxlib.problems.base import (
    SubsampledPeriodicProblem,
    build_periodic_dataset,
    sample_uniform_parameters,
)
from ftxlib.settings import settings
from ftxlib.solvers import Equation, Grid, derivatives, equations, quadratic, solve, states
from ftxlib.solvers.batching import solve_in_chunks

# Of PDE-Refiner's initial conditions, and of the solver in its burn-in.
SINE_COUNT, BURN_IN_SUBSTEP_COUNT = 10, 4


@settings
class KuramotoSivashinsky(SubsampledPeriodicProblem):
    """The Kuramoto-Sivashinsky equation on the periodic domain [0, length), on its attractor.

        u_t + u u_x + u_xx + u_xxxx = 0

    Each case begins as a Fourier series with the mode numbers 1, ..., `modes` and normal
    coefficients of equal variance, scaled to an RMS of 1. The state that it reaches after `burn_in`
    is the initial condition. The solver is pseudospectral, in float64.

    Attributes:
        length: Period of the domain (length).
        points: Number of points of the solver's grid.
        stride: Every `stride`-th point is stored. Must divide `points`.
        end_time: Time of the last frame, measured from the end of the burn-in (time).
        frames: Number of stored frames, including the initial condition.
        modes: Highest mode number of the state before the burn-in.
        burn_in: Duration of the discarded transient (time).
        dt: Maximum time step of the solver (time).
    """

    length: PositiveFloat = 32 * np.pi
    points: PositiveInt = 256
    stride: PositiveInt = 4
    end_time: PositiveFloat = 16.0
    frames: Annotated[int, Field(ge=2)] = 32
    modes: PositiveInt = 16
    burn_in: NonNegativeFloat = 40.0
    dt: PositiveFloat = 0.05

    @property
    def equation(self) -> Equation:
        """The governing equation, for `ftxlib.solve`."""
        return equations.kuramoto_sivashinsky()

    def solve(self, u0: np.ndarray, times: np.ndarray) -> Float[np.ndarray, "cases frames points"]:
        """Solve from any initial conditions on the solver's grid, in float64.

        In float32, the chaotic dynamics would amplify round-off differences between processors.

        Args:
            u0: States at `times[0]`, of shape (cases, points).
            times: Increasing output times (time), of shape (frames,).

        Returns:
            The trajectories, of shape (cases, frames, points). They are not subsampled.

        Raises:
            ValueError: If `u0` does not match `grid`, or `times` is not increasing.
            SolverError: If a solution diverges or is under-resolved.
        """
        with jax.enable_x64(True):
            return np.asarray(solve(self.equation, self.grid, np.float64(u0), times, dt=self.dt))

    def initial_states(self, cases: int, seed: int = 0) -> Float[np.ndarray, "cases points"]:
        """Sample states after the burn-in, on the solver's grid.

        Args:
            cases: Number of cases.
            seed: Random seed.

        Returns:
            An array of shape (cases, points).

        Raises:
            ValueError: If `cases` is less than 1.
            SolverError: If a solution diverges or is under-resolved.
        """
        u = states.fourier_series(self.grid, cases, seed, modes=self.modes, decay=0)
        u /= u.std(-1, keepdims=True)
        return self.solve(u, np.array([0, self.burn_in]))[:, -1] if self.burn_in else u

    def generate(self, cases: int, seed: int = 0) -> xr.Dataset:
        """Sample initial conditions and solve for their trajectories.

        Args:
            cases: Number of cases.
            seed: Random seed.

        Returns:
            A Dataset of the input `u0` (sample, x) and the output `u` (sample, time, x), with
            `points // stride` points along x.

        Raises:
            ValueError: If `cases` is less than 1.
            SolverError: If a solution diverges or is under-resolved.
        """
        return self._solve_and_subsample(self.solve, self.initial_states(cases, seed))


@settings
class RefinerKuramotoSivashinsky:
    """The Kuramoto-Sivashinsky benchmark of PDE-Refiner (Lippe et al., 2023).

        u_t + u u_x + u_xx + u_xxxx = 0

    Each case has its own period and its own time between frames, and both are inputs. So the
    coordinate x is a fraction of the period, and "time" counts the frames. A case begins as a sum
    of ten sines with the mode number 1 or 2, amplitudes in [-0.5, 0.5] and random phases. The
    solver is pseudospectral, in float64.

    Attributes:
        length: Mean period of the domain (length).
        time_step: Mean time between frames (time).
        variation: Both are uniformly distributed within this fraction of their means.
        points: Number of grid points.
        frames: Number of stored frames. The benchmark trains on 36, and tests on 200.
        burn_in: Number of discarded frames before them.
        substeps: Number of the solver's steps between two stored frames.
    """

    length: PositiveFloat = 64.0
    time_step: PositiveFloat = 0.8
    variation: Annotated[float, Field(ge=0, lt=1)] = 0.1
    points: PositiveInt = 256
    frames: Annotated[int, Field(ge=2)] = 36
    burn_in: Annotated[int, Field(ge=2)] = 90
    substeps: PositiveInt = 16

    def solve(
        self, u0: np.ndarray, domain_length: np.ndarray, time_step: np.ndarray
    ) -> Float[np.ndarray, "cases frames points"]:
        """Solve from any initial conditions, in float64.

        Args:
            u0: Initial conditions, of shape (cases, points).
            domain_length: Period of each case (length), of shape (cases,).
            time_step: Time between each case's frames (time), of shape (cases,).

        Returns:
            The trajectories, of shape (cases, frames, points).

        Raises:
            ValueError: If the shapes do not match.
            SolverError: If a solution diverges or is under-resolved.
        """
        return self._integrate(u0, domain_length, time_step, np.arange(self.frames), self.substeps)

    def generate(self, cases: int, seed: int = 0) -> xr.Dataset:
        """Sample initial conditions and parameters, and solve for the trajectories.

        Args:
            cases: Number of cases.
            seed: Random seed.

        Returns:
            A Dataset of the inputs `u0` (sample, x), `domain_length` and `time_step` (sample), and
            the output `u` (sample, time, x).

        Raises:
            ValueError: If `cases` is less than 1.
            SolverError: If a solution diverges or is under-resolved.
        """
        grid = Grid(self.points, 1.0)
        uniform = sample_uniform_parameters(cases, seed, 0, 1, 2 + 3 * SINE_COUNT)
        factors = 1 + self.variation * (2 * uniform[:2] - 1)
        # Rounded first, so that the stored inputs are exactly those that the solver used.
        parameters = (factors * [[self.length], [self.time_step]]).astype(np.float32)
        amplitudes, modes, phases = uniform[2:].reshape(3, SINE_COUNT, cases, 1)
        angles = 2 * np.pi * (np.floor(1 + 2 * modes) * grid.x + phases)

        def solve_chunk(u: np.ndarray, length: np.ndarray, step: np.ndarray) -> np.ndarray:
            u = self._integrate(u, length, step, [0, self.burn_in - 1], BURN_IN_SUBSTEP_COUNT)[
                :, -1
            ]
            # One more frame of short steps removes the long ones' error from the damped modes.
            u = self._integrate(u, length, step, np.arange(self.frames + 1), self.substeps)
            return u[:, 1:].astype(np.float32)

        u = solve_in_chunks(solve_chunk, ((amplitudes - 0.5) * np.sin(angles)).sum(0), *parameters)
        data = build_periodic_dataset(u, grid, np.arange(self.frames))
        data = data.assign(
            domain_length=("sample", parameters[0]), time_step=("sample", parameters[1])
        )
        return data.assign_attrs(inputs="u0 domain_length time_step")

    def _integrate(
        self, u0: np.ndarray, length: np.ndarray, step: np.ndarray, frames: Any, substeps: int
    ) -> np.ndarray:
        parameters = {"length": np.float64(length), "step": np.float64(step)}
        arguments = Grid(self.points, 1.0), np.float64(u0), np.float64(frames)
        with jax.enable_x64(True):
            u = solve(_build_scaled_equation, *arguments, dt=1 / substeps, parameters=parameters)
            return np.asarray(u)


def _build_scaled_equation(length: Any, step: Any) -> Equation:
    """The equation in units of the period and of the time between frames."""
    linear = derivatives({2: -step / length**2, 4: -step / length**4})
    return Equation("kuramoto-sivashinsky", linear, quadratic(-0.5 * step / length))


@settings
class ObservedKuramotoSivashinsky:
    """Estimation of Kuramoto-Sivashinsky trajectories from sparse, noisy observations.

        readings = seen * (u + noise * epsilon)

    The trajectories u are those of `system`, and epsilon is independent standard normal noise. The
    observation mask `seen` is 1 at the observed points and frames, and 0 elsewhere.

    Attributes:
        system: The `ks` problem that generates the trajectories.
        spacing: Distance between sensors (stored points). The first sensor is at x = 0.
        interval: Time between observations (frames), counted back from the last frame, which is
            always observed.
        noise: Standard deviation of the observation error (units of u).
    """

    system: KuramotoSivashinsky = KuramotoSivashinsky()
    spacing: PositiveInt = 4
    interval: PositiveInt = 4
    noise: NonNegativeFloat = 0.2

    def generate(self, cases: int, seed: int = 0) -> xr.Dataset:
        """Sample trajectories of `system` and observe them.

        Args:
            cases: Number of cases.
            seed: Random seed.

        Returns:
            A Dataset of the inputs `readings` (sample, time, x) and `seen` (time, x), and the
            output `u` (sample, time, x).

        Raises:
            ValueError: If `cases` is less than 1.
            SolverError: If a solution diverges or is under-resolved.
        """
        return self.observe(self.system.generate(cases, seed).u, seed)

    def observe(self, u: xr.DataArray, seed: int = 0) -> xr.Dataset:
        """Simulate observations of any trajectories.

        Args:
            u: Trajectories with the dimensions (sample, time, x), in that order.
            seed: Random seed of the observation errors.

        Returns:
            A Dataset of `u`, its `readings` (sample, time, x), and the mask `seen` (time, x).
        """
        mask = np.zeros(u.shape[1:], np.float32)
        mask[:: -self.interval, :: self.spacing] = 1
        errors = np.random.default_rng([seed, 1]).standard_normal(u.shape, np.float32)
        readings = u.copy(data=mask * (u.values + self.noise * errors))
        return xr.Dataset(
            {"u": u, "readings": readings, "seen": (u.dims[1:], mask)},
            attrs={"inputs": "readings seen", "outputs": "u", "shifts": "x", "mirrors": "x"},
        )
