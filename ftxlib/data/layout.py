"""The schema of a model's data: its grid, and its variables as channels of one array."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import xarray as xr
from jaxtyping import Bool
from pydantic import PositiveFloat

from ftxlib.data.conventions import has_dates, to_elapsed_hours
from ftxlib.settings import settings

Role = Literal["input", "output", "state"]
Feature = Literal["mask", "position", "spacing", "interval"]

INTERVAL = "interval"  # replaces "time" in an input that is constant between two frames
TIME_DIMS = ("time", INTERVAL)
FRAME_TIME = "frame_time"  # the times (sample, time), where they differ between cases
TRAINING_GRID = "the model was trained"
SPACING_TOLERANCE = 1e-2  # relative variation of the spacing up to which an axis is uniform
# `Variable.max_rms` where no solutions were measured: far above what standardized data reaches.
UNMEASURED_MAX_RMS = 100.0


@settings
class Axis:
    """One axis of a grid. `period` is None unless the axis is periodic."""

    name: str
    size: int
    coordinates: tuple[float, ...] | None = None
    period: float | None = None

    @property
    def is_uniform(self) -> bool:
        return self.coordinates is None or has_uniform_spacing(np.array(self.coordinates))

    def check_field(self, field: xr.DataArray, origin: str = TRAINING_GRID) -> None:
        """Raise `ValueError` if `field` lies on another grid. `origin` completes the message."""
        coordinates = get_coordinates(field, self.name)
        self.check_points(field.name, field.sizes[self.name], coordinates, origin)

    def check_points(
        self, name: Any, size: int, coordinates: np.ndarray | None, origin: str = TRAINING_GRID
    ) -> None:
        if size != self.size:
            hint = "Select those frames" if self.name in ("time", INTERVAL) else "Use ftx.resample"
            raise ValueError(
                f"{name!r} has {size} points along {self.name!r}, but "
                f"{origin} on {self.size}. {hint}, or train on its grid."
            )
        if self.coordinates is None or coordinates is None:
            return
        expected = np.array(self.coordinates)
        spacing = np.ptp(expected) / self.size
        if has_dates(coordinates):  # as `windows` converts them
            coordinates = expected[0] + to_elapsed_hours(coordinates)
        if not np.allclose(coordinates, expected, rtol=1e-6, atol=1e-3 * spacing):
            raise ValueError(
                f"{self.name!r} runs {self._format_span(coordinates)} in {name!r}, but {origin} on "
                f"other points, {self._format_span(expected)}. Use that grid, or train on this one."
            )

    def _format_span(self, points: np.ndarray) -> str:
        step = (points[-1] - points[0]) / max(len(points) - 1, 1)
        length = abs(step) * (len(points) - (self.period is None))
        return f"from {points[0]:g} to {points[-1]:g} (spacing {step:g}, length {length:g})"

    def refine_to(self, size: int) -> "Axis":
        """The same span with more points. A smaller size returns this axis, which rejects it."""
        return self if size <= self.size or self.size == 1 else self.resize_to(size)

    def extend_to(self, size: int) -> "Axis":
        """The first `size` points, continuing at the same spacing past the last."""
        if self.coordinates is None:
            return replace(self, size=size)
        if size > self.size and not self.is_uniform:
            raise ValueError(
                f"The model's {self.name!r} is unevenly spaced, so it cannot be extended from "
                f"{self.size} to {size} points. Give an autoregressive model the times, as "
                f"{FRAME_TIME}=, or train on evenly spaced frames."
            )
        points = np.array(self.coordinates)
        extension = points[-1] + np.diff(points).mean() * np.arange(1, size - self.size + 1)
        return replace(self, size=size, coordinates=(*points[:size], *extension), period=None)

    def resize_to(self, size: int) -> "Axis":
        if self.coordinates is None:
            return replace(self, size=size)
        old = np.array(self.coordinates)
        if self.period:
            new = old[0] + np.sign(old[1] - old[0]) * self.period * np.arange(size) / size
        else:
            new = np.interp(np.linspace(0, 1, size), np.linspace(0, 1, self.size), old)
        return replace(self, size=size, coordinates=new.tolist())


@settings
class Variable:
    """One channel, or two (real and imaginary part) if it is complex.

    Attributes:
        name: Its name in a Dataset.
        role: An "input" is given and an "output" is predicted. A "state" is predicted from its
            first `Layout.history` frames, which are the input `initial_name`.
        dims: Its dims, without "sample".
        mean: One entry for each channel.
        std: The standard deviation.
        max_rms: The largest RMS of one standardized frame in the training data.
        odd_in: The axes whose reflection changes its sign.
        is_constant: Whether all its training values were equal. Such an output is that constant.
        initial_name: The name of a state's initial condition; if empty, NAME0.
        gaps: What is missing outside the fixed mask: whole "frames", or also single "points".
        max_gap_fraction: The largest fraction of its given values that a case lacked there.
        fixed_mask: The points that are missing in every training case and frame, as the starts and
            stops of ranges of flat indices.
        unknown_frames: The frames of an output that are missing in every training case.
        feature: What it holds, if it is an input that the layout derives and no caller gives.
        source: The variable or the axis that this feature describes.
    """

    name: str
    role: Role
    dims: tuple[str, ...]
    mean: tuple[float, ...]
    std: PositiveFloat
    max_rms: float = UNMEASURED_MAX_RMS
    odd_in: tuple[str, ...] = ()
    is_constant: bool = False
    initial_name: str = ""
    gaps: Literal["none", "frames", "points"] = "none"
    max_gap_fraction: float = 0.0
    fixed_mask: tuple[int, ...] = ()
    unknown_frames: tuple[int, ...] = ()
    feature: Feature | None = None
    source: str = ""

    @property
    def has_input_gaps(self) -> bool:
        """Whether a network may read a gap. An autoregressive one trains from every frame."""
        return self.max_gap_fraction > 0 or (self.role == "state" and self.gaps == "points")

    @property
    def is_time_dependent(self) -> bool:
        return bool(set(TIME_DIMS) & set(self.dims))

    @property
    def is_complex(self) -> bool:
        return len(self.mean) == 2


@settings
class GapSmoothing:
    """Heavy-ball descent that turns a linear interpolation of gaps into one of higher order.

    Attributes:
        order: Of the finite differences whose squares it minimizes.
        steps: The number of iterations. It is small, so that a wide gap cannot overshoot.
        momentum: The fraction of each update that the next one keeps.
        step_size: In units of the inverse of the largest eigenvalue.
    """

    order: int = 3
    steps: int = 16
    momentum: float = 0.7
    step_size: float = 1.9


@settings
class Layout:
    """How variables lie in one array (sample, *grid, channels). Outputs come first, features last.

    Attributes:
        axes: The grid. Time, if there is any, comes first.
        variables: In the order of their channels.
        shifts: The axes of translation symmetry.
        mirrors: The axes of reflection symmetry.
        history: The number of given frames of each state.
        phases: The complex variables whose joint phase rotation is a symmetry.
        interval_range: The shortest and the longest interval between frames, if they are uneven.
        gap_smoothing: How gaps are filled for the network.
    """

    axes: tuple[Axis, ...]
    variables: tuple[Variable, ...]
    shifts: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()
    history: int = 1
    phases: tuple[str, ...] = ()
    interval_range: tuple[float, float] | None = None
    gap_smoothing: GapSmoothing = GapSmoothing()

    @cached_property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def case_size(self) -> int:
        """The number of values in one encoded case."""
        return int(np.prod(self.shape)) * len(self.channels)

    @property
    def has_time(self) -> bool:
        return self.dims[0] == "time"

    @property
    def has_phase_symmetry(self) -> bool:
        """Whether every variable is complex, and their joint phase rotation is a symmetry."""
        return len(self.phases) == len(self.variables)

    @property
    def has_fixed_mask(self) -> bool:
        return any(variable.fixed_mask for variable in self.variables)

    @property
    def has_missing_values(self) -> bool:
        return self.has_fixed_mask or any(variable.gaps != "none" for variable in self.variables)

    @property
    def intervals(self) -> Axis:
        """The midpoints between the frames."""
        times = self.axes[0].coordinates
        midpoints = times and np.convolve(times, [0.5, 0.5], "valid").tolist()
        return Axis(name=INTERVAL, size=self.shape[0] - 1, coordinates=midpoints)

    @property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(axis.period is not None for axis in self.axes)

    @cached_property
    def channels(self) -> list[Variable]:
        """The variable that each channel belongs to."""
        return [variable for variable in self.variables for _ in variable.mean]

    @cached_property
    def data_variables(self) -> tuple[Variable, ...]:
        """The variables other than features."""
        return tuple(variable for variable in self.variables if not variable.feature)

    @property
    def data_channel_count(self) -> int:
        return sum(len(variable.mean) for variable in self.data_variables)

    @cached_property
    def inputs(self) -> dict[str, tuple[str, ...]]:
        """The dims of each input, without "sample"."""
        exogenous = {v.name: v.dims for v in self.data_variables if v.role == "input"}
        return dict.fromkeys(self.initial_conditions, self.dims[self.history == 1 :]) | exogenous

    @cached_property
    def initial_conditions(self) -> dict[str, str]:
        """Maps each input that holds first frames to the name of its state."""
        states = (variable for variable in self.variables if variable.role == "state")
        return {state.initial_name or f"{state.name}0": state.name for state in states}

    @cached_property
    def outputs(self) -> dict[str, tuple[str, ...]]:
        """The dims of each output, without "sample"."""
        return {v.name: v.dims for v in self.variables if v.role != "input"}

    @property
    def has_only_state_outputs(self) -> bool:
        return len(self.outputs) == len(self.initial_conditions)

    def get_variable(self, name: str) -> Variable:
        return next(variable for variable in self.variables if variable.name == name)

    def get_dims(self, name: str) -> tuple[str, ...]:
        """The dims of an input or an output."""
        return self.inputs[name] if name in self.inputs else self.get_variable(name).dims

    def get_axes(self, name: str) -> list[Axis]:
        """The axes that the values of an input or an output must lie on."""
        dims, axes = self.get_dims(name), list(self.axes)
        if INTERVAL in dims:
            axes[0] = Axis(name=INTERVAL, size=self.shape[0] - 1)
        elif name in self.initial_conditions and self.history > 1:
            axes[0] = axes[0].extend_to(self.history)
        return [axis for axis in axes if axis.name in dims]

    def get_channel_slice(self, name: str) -> slice:
        names = [variable.name for variable in self.channels]
        return slice(names.index(name), names.index(name) + names.count(name))

    def get_role_mask(self, role: Role) -> Bool[np.ndarray, " channels"]:
        return np.array([variable.role == role for variable in self.channels])

    def build_input_mask(self) -> Bool[np.ndarray, "*grid channels"]:
        """The entries that the inputs determine."""
        mask = np.tile(self.get_role_mask("input"), (*self.shape, 1))
        mask[: self.history] |= self.get_role_mask("state")
        return mask

    def infer_sizes(self, arrays: Mapping[str, Any]) -> dict[str, int]:
        """The sizes that values of inputs and outputs have along each dim."""
        sizes: dict[str, int] = {}
        for name, array in arrays.items():
            dims = array.dims if isinstance(array, xr.DataArray) else self.get_dims(name)
            sizes |= dict(zip(map(str, dims[::-1]), np.shape(array)[::-1], strict=False))
        return sizes


def has_uniform_spacing(points: np.ndarray) -> bool:
    """Whether all steps along the last axis are equal, up to round-off. NaN is skipped."""
    steps = np.diff(points)
    points, steps = points[~np.isnan(points)], steps[~np.isnan(steps)]
    if steps.size < 2:
        return True
    is_float32 = (points.astype(np.float32) == points).all() and (points % 1).any()
    round_off = 2 * np.spacing(np.float32(abs(points).max())) if is_float32 else 0
    return bool(np.ptp(steps) <= SPACING_TOLERANCE * abs(steps.mean()) + round_off)


def get_coordinates(array: Any, dim: str) -> np.ndarray | None:
    """None for a plain array, or for a DataArray without that coordinate."""
    return array[dim].values if dim in getattr(array, "coords", ()) else None
