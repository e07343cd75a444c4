"""The scenarios of APEBench (Koehler et al., 2024), from its own package."""

import warnings
from dataclasses import replace
from importlib import import_module
from typing import Annotated, Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float
from pydantic import Field, NonNegativeInt, PositiveInt
from tqdm import TqdmWarning

from ftxlib.settings import settings

CHANNEL_NAMES, AXIS_NAMES = "uvw", "xyz"


@settings
class APEBench:
    """A scenario of APEBench, whose target is one step of the package's spectral solver.

    It needs the extra `apebench`. The benchmark trains on `generate(50, seed=0)`, and tests on
    `generate(30, seed=773)` with `frames=101`. The solver runs in float32, so a chaotic scenario
    has other trajectories on another processor, with the same statistics. The coordinates are
    fractions of the period, and "time" counts the frames.

    Attributes:
        scenario: The package's name, such as "diff_burgers" or "diff_ks".
        axes: Number of spatial axes.
        points: Number of points along each.
        frames: Number of frames, including the initial condition.
        burn_in: Number of discarded steps before them. None keeps the scenario's.
    """

    scenario: str = "diff_burgers"
    axes: Annotated[int, Field(ge=1, le=3)] = 1
    points: PositiveInt = 160
    frames: Annotated[int, Field(ge=2)] = 51
    burn_in: NonNegativeInt | None = None

    @property
    def reproducible_problem(self) -> "APEBench":
        """A version whose first frames are the same on any processor, for recipes' fingerprints."""
        return replace(self, burn_in=0)

    def build_scenario(self, **options: Any) -> Any:
        """Create the package's scenario.

        Args:
            **options: Further fields of the scenario.

        Returns:
            An `apebench.BaseScenario`.

        Raises:
            ImportError: If the package is not installed.
            ValueError: If it has no such scenario.
        """
        try:
            # In a notebook, a dependency warns about a progress bar that is never shown.
            with warnings.catch_warnings(action="ignore", category=TqdmWarning):
                scenarios = import_module("apebench").scenarios.scenario_dict
        except ImportError as error:
            raise ImportError(
                'APEBench needs its package: pip install "ftxlib[apebench]"'
            ) from error
        if self.scenario not in scenarios:
            raise ValueError(f"scenario must be one of {sorted(scenarios)}, got {self.scenario!r}.")
        if self.burn_in is not None:
            options["num_warmup_steps"] = self.burn_in
        return scenarios[self.scenario](
            num_spatial_dims=self.axes,
            num_points=self.points,
            train_temporal_horizon=self.frames - 1,
            **options,
        )

    def generate(self, cases: int, seed: int = 0) -> xr.Dataset:
        """Sample initial conditions and solve for their trajectories.

        Args:
            cases: Number of cases.
            seed: Random seed.

        Returns:
            A Dataset of one output for each channel, named u, v and w, with the dims (sample, time,
            x, ...). The inputs are their first frames. It declares no symmetry.

        Raises:
            ValueError: If `cases` is less than 1.
        """
        if cases < 1:
            raise ValueError(f"cases must be at least 1, got {cases}.")
        with jax.enable_x64(False):
            scenario = self.build_scenario(num_train_samples=cases, train_seed=seed)
            channels = np.moveaxis(np.asarray(scenario.get_train_data()), 2, 0)
        space, x = AXIS_NAMES[: self.axes], np.arange(self.points) / self.points
        return xr.Dataset(
            {
                n: (("sample", "time", *space), u)
                for n, u in zip(CHANNEL_NAMES, channels, strict=False)
            },
            {"time": np.arange(self.frames), **{n: (n, x, {"period": 1.0}) for n in space}},
        )

    def compute_errors(
        self, prediction: xr.Dataset, truth: xr.Dataset
    ) -> Float[np.ndarray, " steps"]:
        """Score a rollout with the package's own metric.

        The benchmark's score is the geometric mean of these errors over 100 steps.

        Args:
            prediction: The trajectories, with their initial conditions.
            truth: The result of `generate`.

        Returns:
            The mean over the cases of the relative L2 error, for each frame after the first. The
            errors of several channels are added.
        """
        rollouts = (
            np.stack([data[name].transpose(*truth[name].dims)[:, 1:] for name in truth], axis=2)
            for data in (prediction, truth)
        )
        scenario = self.build_scenario(report_metrics="mean_nRMSE")
        return np.asarray(scenario.perform_tests_on_rollout(*rollouts)["mean_nRMSE"][0])
