"""The wavelet and Fourier neural operators."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ftxlib._core.types import Fields, Mask, Scalar
from ftxlib.data import Axis, Layout
from ftxlib.data.dataset import TrainingData
from ftxlib.data.encoding import forward_fill_history
from ftxlib.models import autoregressive
from ftxlib.models.base import Architecture, ModelSettings
from ftxlib.models.gaps import fill_batch_inputs
from ftxlib.models.losses import compute_data_loss
from ftxlib.models.registry import register_model
from ftxlib.networks.kernels import FourierKernel, KernelAxis, WaveletKernel
from ftxlib.networks.operator import NeuralOperator
from ftxlib.settings import omit_if_default, settings
from ftxlib.wavelets.dwt import get_filter_bank
from ftxlib.wavelets.matrices import DUAL_TREE

Features = Float[Array, "batch *grid features"]


@settings
class Operator(ModelSettings):
    """The settings that all neural operators share; see `WNO`."""

    width: PositiveInt = 32
    blocks: PositiveInt = 4
    frames: Literal["channels", "axis", "steps"] = "channels"

    task_names: ClassVar = ("supervised", "physics")
    supports_missing_values: ClassVar = True

    @abstractmethod
    def build_kernel(self, axes: list[KernelAxis], rng: np.random.Generator) -> Callable:
        """Create the integral kernel of one block. Override it for an operator in another basis.

        Args:
            axes: The number of `points` of each axis, and whether it is `periodic`.
            rng: The source of the initial weights.

        Returns:
            An `nnx.Module` that maps (channels, batch, *grid) to the same shape.
        """

    def build_architecture(
        self, layout: Layout, dataset: TrainingData, dirichlet_axes: tuple[str, ...] | None = None
    ) -> "OperatorArchitecture":
        """Fix the sizes.

        Args:
            layout: The grid and the variables.
            dataset: The training cases.
            dirichlet_axes: For physics-informed training, the axes with zero boundary values.

        Returns:
            The architecture.
        """
        if self.frames == "steps":
            if dirichlet_axes is not None:
                raise ValueError(
                    "physics= needs whole trajectories, got frames='steps'. Use frames='axis' or "
                    "'channels'."
                )
            autoregressive.check_autoregressive_layout(layout)
        return OperatorArchitecture(
            settings=self, layout=layout, dirichlet_axes=dirichlet_axes or ()
        )


@settings
class WNO(Operator):
    """A wavelet neural operator. Each block is v -> gelu(K v + W v + v), with K in a wavelet basis.

    It is deterministic, and takes inputs on finer grids than its training grid.

    Attributes:
        width: The number of hidden channels.
        blocks: The number of blocks.
        frames: How time is represented: as "channels" if there is another axis, as an "axis" of the
            kernel, or autoregressively, in "steps" from each frame to the next.
        wavelet: One of PyWavelets' names, or "dual-tree" for two axes.
        levels: The number of levels. By default each axis is halved twice or more, to at most 16
            positions (8 if there are several axes).
        kernel: "shared" is a convolution over the coarsest level. "position" is the papers' matrix
            for each coefficient.
        taps: The odd kernel size of that convolution, by default 5 (3 if there are several axes).
        min_basis_norm: The shared kernel omits boundary basis functions whose norm on the grid is
            under this fraction of the largest.
    """

    wavelet: str = "bior6.8"
    levels: PositiveInt | None = None
    kernel: Literal["shared", "position"] = "shared"
    taps: PositiveInt | None = None
    min_basis_norm: Annotated[float, Field(ge=0, lt=1), omit_if_default(0.02)] = 0.02

    def __post_init__(self) -> None:
        if self.wavelet != DUAL_TREE:
            get_filter_bank(self.wavelet)  # raises for an unknown name
        if self.taps and self.taps % 2 == 0:
            raise ValueError(f"taps must be odd, so that the kernel has a center; got {self.taps}.")

    def build_kernel(self, axes: list[KernelAxis], rng: np.random.Generator) -> WaveletKernel:
        if self.wavelet == DUAL_TREE and len(axes) != 2:
            raise ValueError(
                f"wavelet='dual-tree' needs two axes, and the operator has {len(axes)}. Use "
                "another wavelet, or frames='axis' to count time as one."
            )
        coarse_size, default_taps = (16, 5) if len(axes) == 1 else (8, 3)
        levels = [self.levels or max(math.ceil(math.log2(a.points / coarse_size)), 2) for a in axes]
        taps = (self.taps or default_taps) if self.kernel == "shared" else None
        return WaveletKernel(self.width, axes, self.wavelet, levels, taps, rng, self.min_basis_norm)


@settings
class FNO(Operator):
    """A Fourier neural operator, which differs from the `WNO` only in its kernel.

    Attributes:
        width: The number of hidden channels.
        blocks: The number of blocks.
        frames: How time is represented, as in `WNO`.
        modes: The kernel acts on the mode numbers below this, by default 16 (8 if there are several
            axes), as far as the grid has them.
        padding: The zero padding of a non-periodic axis, as a fraction of its length.
    """

    modes: PositiveInt | None = None
    padding: Annotated[NonNegativeFloat, omit_if_default(0.125)] = 0.125

    def build_kernel(self, axes: list[KernelAxis], rng: np.random.Generator) -> FourierKernel:
        modes = self.modes or (16 if len(axes) == 1 else 8)
        return FourierKernel(self.width, axes, modes, rng, self.padding)


@settings
class OperatorArchitecture(Architecture):
    """With time as an axis, a state is its last given frame plus sqrt(t / T) times the network.

    Attributes:
        dirichlet_axes: The axes at whose ends the outputs are zero by construction.
        boundary_feature_decay: A non-periodic axis s in [0, 1] has the position features
            exp(-decay s) and exp(-decay (1 - s)), for boundary layers.
    """

    settings: Operator
    dirichlet_axes: tuple[str, ...] = ()
    boundary_feature_decay: PositiveFloat = 16.0

    @property
    def is_autoregressive(self) -> bool:
        return self.settings.frames == "steps"

    @property
    def excludes_time_axis(self) -> bool:
        """Whether the kernel acts on space alone."""
        return self.settings.frames != "axis" and self.layout.has_time and len(self.layout.dims) > 1

    @property
    def kernel_axes(self) -> tuple[Axis, ...]:
        return self.layout.axes[self.excludes_time_axis :]

    def resolve_layout(self, sizes: Mapping[str, int]) -> Layout:
        layout = self.layout
        # A fixed mask and uneven coordinates are known on the training grid only.
        fixed_dims = {
            dim
            for v in layout.variables
            if v.feature and (v.feature != "mask" or layout.get_variable(v.source).fixed_mask)
            for dim in v.dims
        }
        if any(variable.unknown_frames for variable in layout.variables):
            fixed_dims.add("time")
        axes = [
            axis if axis.name in fixed_dims else axis.refine_to(sizes.get(axis.name, axis.size))
            for axis in self.kernel_axes
        ]
        return replace(layout, axes=(*layout.axes[: self.excludes_time_axis], *axes))

    def describe_network(self) -> str:
        kernel = self._build_kernel(np.random.default_rng(0))
        return kernel.describe() if hasattr(kernel, "describe") else ""

    def build_network(self, rng: np.random.Generator) -> NeuralOperator:
        layout = self.layout
        frame_count, history = (
            (layout.shape[0], layout.history) if self.excludes_time_axis else (1, 1)
        )
        input_count = sum(
            history if v.role == "state" else frame_count if v.is_time_dependent else 1
            for v in layout.channels
            if v.role != "output"
        )
        output_count = frame_count * int((~layout.get_role_mask("input")).sum())
        if self.is_autoregressive:
            input_count, output_count = autoregressive.count_step_channels(layout)
        input_count += sum(self._encode_positions(a, a.size).shape[1] for a in self.kernel_axes)
        kernels = [self._build_kernel(rng) for _ in range(self.settings.blocks)]
        return NeuralOperator(input_count, output_count, self.settings.width, kernels, rng)

    def compute_loss(self, network: NeuralOperator, batch: Fields, key: PRNGKeyArray) -> Scalar:
        if self.is_autoregressive:
            batch = autoregressive.sample_training_windows(self.layout, batch, key)[0]
        predicted = self._predict(network, fill_batch_inputs(self.layout, batch))
        return compute_data_loss(self.layout, predicted, batch).mean()

    def sample_fields(
        self, network: NeuralOperator, values: Fields, mask: Mask, keys: PRNGKeyArray, sampler: None
    ) -> Fields:
        return self._predict(network, values)

    def _build_kernel(self, rng: np.random.Generator) -> Any:
        axes = [KernelAxis(axis.size, axis.period is not None) for axis in self.kernel_axes]
        return self.settings.build_kernel(axes, rng)

    def _predict(self, network: NeuralOperator, values: Fields) -> Fields:
        """`values` with its outputs predicted. Only the entries of the inputs are read."""
        layout, history = self.layout, self.layout.history
        if self.is_autoregressive:

            def predict_increment(step_inputs: autoregressive.Frame, _: Array) -> tuple:
                rate = network(self._append_positions([step_inputs], step_inputs.shape[1:-1]))
                return autoregressive.scale_increment(layout, step_inputs, rate), None

            return autoregressive.scan_frames(layout, values, predict_increment)[0]

        output = network(self._build_features(values))
        if self.excludes_time_axis:
            output = jnp.moveaxis(output.reshape(*output.shape[:-1], values.shape[1], -1), -2, 1)
        fields, outputs = [], iter(jnp.unstack(output, axis=-1))
        offsets = [mean / v.std for v in layout.variables for mean in v.mean]
        channels = zip(layout.channels, offsets, jnp.unstack(values, axis=-1), strict=True)
        for variable, offset, given in channels:
            field = given if variable.role == "input" else next(outputs)
            if variable.role == "state" and not self.excludes_time_axis:
                lead_times = np.maximum(
                    np.arange(values.shape[1], dtype=np.float32) - history + 1, 0
                )
                time_ramp = np.sqrt(lead_times / lead_times[-1]).reshape(
                    -1, *[1] * (field.ndim - 2)
                )
                field = forward_fill_history(layout, given) + time_ramp * field
            if variable.role != "input" and self.dirichlet_axes:
                field = (field + offset) * self._build_envelope(values.shape[1:-1]) - offset
            if variable.role == "state":
                field = jnp.concatenate([given[:, :history], field[:, history:]], axis=1)
            fields.append(field)
        return jnp.stack(fields, axis=-1)

    def _build_features(self, values: Fields) -> Features:
        layout, has_time_as_channels = self.layout, self.excludes_time_axis
        features: list[Any] = []
        for variable, field in zip(layout.channels, jnp.unstack(values, axis=-1), strict=True):
            if variable.role == "output":
                continue
            if variable.role == "state" and has_time_as_channels:
                field = field[:, : layout.history]
            elif variable.role == "state":
                field = forward_fill_history(layout, field)
            elif layout.has_time and not variable.is_time_dependent:
                field = field[:, :1]
            features.append(
                jnp.moveaxis(field, 1, -1) if has_time_as_channels else field[..., None]
            )
        return self._append_positions(features, values.shape[1 + has_time_as_channels : -1])

    def _append_positions(self, features: list[Any], grid_shape: tuple[int, ...]) -> Features:
        for index, (axis, size) in enumerate(zip(self.kernel_axes, grid_shape, strict=True)):
            other_axes = [other for other in range(len(grid_shape)) if other != index]
            features.append(np.expand_dims(self._encode_positions(axis, size), other_axes))
        shape = (len(features[0]), *grid_shape)
        return jnp.concatenate([jnp.broadcast_to(f, (*shape, f.shape[-1])) for f in features], -1)

    def _encode_positions(self, axis: Axis, size: int) -> Float[np.ndarray, "size features"]:
        """An axis with translation symmetry has no position features."""
        if axis.name in self.layout.shifts:
            return np.zeros((size, 0), np.float32)
        if axis.period:
            angle = 2 * np.pi * np.arange(size) / size
            return np.stack([np.cos(angle), np.sin(angle)], -1, dtype=np.float32)
        s, decay = np.linspace(0, 1, size), self.boundary_feature_decay
        features = [2 * s - 1, np.exp(-decay * s), np.exp(decay * (s - 1))]
        return np.stack(features, -1, dtype=np.float32)

    def _build_envelope(self, grid_shape: tuple[int, ...]) -> Float[np.ndarray, "*grid"]:
        """A factor that is zero on Dirichlet boundaries.

        It is a parabola for a steady problem, whose residual differentiates it. Otherwise it is 1
        in the interior, since the first frames may have thin boundary layers.
        """
        envelope = np.ones((), np.float32)
        for dim, size in zip(self.layout.dims, grid_shape, strict=True):
            s = np.linspace(-1, 1, size, dtype=np.float32)
            profile = 1 - s**2 if dim in self.dirichlet_axes else np.ones_like(s)
            envelope = np.multiply.outer(
                envelope, np.sign(profile) if self.layout.has_time else profile
            )
        return envelope


register_model(WNO, OperatorArchitecture)
register_model(FNO, OperatorArchitecture)
