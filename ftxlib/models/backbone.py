"""The spectral backbone of a learned time step: a fitted linear step and a network's correction."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ftxlib._core.types import Fields, Scalar
from ftxlib.data import Layout
from ftxlib.data.validation import iterate_chunk_slices
from ftxlib.models import autoregressive, structure
from ftxlib.models.autoregressive import Frame
from ftxlib.networks import spectral
from ftxlib.networks.integrator import IntegratorConstants, IntegratorNetwork, LearnedEquation
from ftxlib.networks.spectral import Channels, SpectralConstants, SpectralNetwork, Terms
from ftxlib.networks.unet import build_position_features, find_nonperiodic_axes
from ftxlib.settings import settings

MIN_RESIDUAL_STD = 1e-7  # the round-off of a standardized field
MAX_MULTIPLIER_DEGREE = 2  # of the splines' coefficients, as polynomials in the scalars
MAX_UNSEEN_STD = 2 * autoregressive.MAX_INPUT_NOISE_STD  # of an input, in modes that training lacks
MAX_EXTRAPOLATION = 0.25  # of a scalar input, as a fraction of its training range
MAX_RESOLVED_FINE_SCALE_STD = 1e-3
RESOLVED_LOSS_EXPONENT = 0.25  # so that small states, and inputs without noise, count in the loss
# Its errors are far below the input noise, so most training inputs get none.
NOISY_FRACTION = 0.25
# A long memory for the momentum, and a short one for the curvature.
SOAP_DEFAULTS = {"betas": (0.985, 0.975), "preconditioner_interval": 5}
EQUATION_SOAP_DEFAULTS = SOAP_DEFAULTS | {"betas": (0.9, 0.99)}


@settings
class SpectralBackbone:
    """The structure that `fit_backbone` found. Channels index the inputs of one step.

    Attributes:
        field_channels: The inputs that are read as fields. The latest state comes first.
        scalar_channels: The inputs on which the multipliers depend: parameters and intervals.
        scalar_ranges: Their lowest and highest standardized values in training.
        exponents: Of each term of the polynomials in those scalars.
        internal_shape: The grid on which the network runs. Finer modes are predicted as zero.
        is_phase_equivariant: Whether the step commutes with a rotation of the complex phase.
        conserved_channels: The channels of the state whose spatial mean each step preserves.
        has_source: Whether the linear step adds a fixed field.
        linear_error: The RMS error of the least-squares step on validation cases.
        persistence_error: The same for a step that changes nothing.
        residual_std: The unit of the network's output: `linear_error`, with a lower bound.
        fine_scale_std: The RMS of the state in the top quarter of the internal grid's wavenumbers.
        wavenumber: The state's RMS wavenumber over the Nyquist one, for the initial weights.
        constants: Of the network.
        derivative_scales: The RMS of the state's derivatives over its own; see `IntegratorNetwork`.
        equation: If set, the network is an `IntegratorNetwork`, and has no least-squares step.
        integrator_constants: Of that network.
    """

    field_channels: tuple[NonNegativeInt, ...]
    scalar_channels: tuple[NonNegativeInt, ...]
    scalar_ranges: tuple[tuple[float, float], ...]
    exponents: tuple[tuple[NonNegativeInt, ...], ...]
    internal_shape: tuple[PositiveInt, ...]
    is_phase_equivariant: bool
    conserved_channels: tuple[NonNegativeInt, ...]
    has_source: bool = False
    linear_error: NonNegativeFloat = 1.0
    persistence_error: NonNegativeFloat = 1.0
    residual_std: PositiveFloat = 1.0
    fine_scale_std: NonNegativeFloat = 0.0
    wavenumber: PositiveFloat = 0.1
    constants: SpectralConstants = SpectralConstants()
    derivative_scales: tuple[PositiveFloat, ...] = ()
    equation: LearnedEquation | None = None
    integrator_constants: IntegratorConstants = IntegratorConstants()

    @property
    def is_resolved(self) -> bool:
        """Whether a frame holds the whole state. If not, no step can be exact."""
        return self.fine_scale_std < MAX_RESOLVED_FINE_SCALE_STD

    @property
    def is_exact(self) -> bool:
        """Whether the step can be so accurate that single steps and a robust loss suit it."""
        return self.is_resolved or bool(self.equation)

    @property
    def noisy_fraction(self) -> float:
        """The fraction of the training inputs that get noise, which would bias an equation."""
        return 0.0 if self.equation else NOISY_FRACTION

    def build_network(
        self, layout: Layout, width: int, layers: int, input_scale: float, rng: np.random.Generator
    ) -> SpectralNetwork | IntegratorNetwork:
        periodic = layout.periodic[1:]
        state_count = autoregressive.count_step_channels(layout)[1]
        if self.equation:
            return IntegratorNetwork(
                self.equation,
                self.internal_shape,
                input_count=len(self.field_channels),
                output_count=state_count,
                term_count=len(self.exponents),
                derivative_scales=self.derivative_scales,
                input_scale=input_scale,
                has_source=self.has_source,
                # A vorticity has several axes, and a conserved mean.
                has_potential=len(periodic) > 1 and bool(self.conserved_channels),
                constants=self.integrator_constants,
                rng=rng,
            )
        wavenumbers = spectral.compute_wavenumbers(self.internal_shape, periodic)
        return SpectralNetwork(
            (
                len(self.exponents),
                state_count // (1 + self.is_phase_equivariant),
                len(self.field_channels) + self.has_source,
                *np.broadcast_shapes(*(k.shape for k in wavenumbers)),
            ),
            position_count=len(self._build_positions(layout, 1)),
            term_count=sum(sum(powers) <= MAX_MULTIPLIER_DEGREE for powers in self.exponents),
            periodic=periodic,
            width=width,
            layers=layers,
            wavenumber=self.wavenumber,
            input_scale=input_scale,
            residual_std=self.residual_std,
            has_source=self.has_source,
            is_phase_equivariant=self.is_phase_equivariant,
            constants=self.constants,
            rng=rng,
        )

    def predict_increment(
        self,
        layout: Layout,
        network: SpectralNetwork | IntegratorNetwork,
        step_inputs: Frame,
        *,
        is_training: bool = False,
    ) -> Frame:
        fields, terms = self.split_inputs(step_inputs)
        inputs = spectral.resample_channels(fields, self.internal_shape)
        if isinstance(network, IntegratorNetwork):
            increment = network(inputs, terms, is_training=is_training)
        else:
            increment = network(inputs, self._build_positions(layout, inputs.shape[1]), terms)
        if inputs.shape != fields.shape:
            next_state = inputs[: len(increment)] + increment
            next_state = spectral.resample_channels(next_state, fields.shape[2:])
            increment = next_state - fields[: len(increment)]
        if self.is_phase_equivariant:
            parts = jnp.stack(jnp.split(increment, 2, axis=1), 1)
            increment = parts.reshape(-1, *parts.shape[2:])
        return jnp.moveaxis(increment, 0, -1)

    def conserve_means(self, increment: Frame) -> Frame:
        is_conserved = np.isin(np.arange(increment.shape[-1]), self.conserved_channels)
        mean = increment.mean(range(1, increment.ndim - 1), keepdims=True)
        return increment - is_conserved * mean

    def compute_loss(self, errors: Float[Array, "batch ..."]) -> Scalar:
        """A power mean of the cases' RMS errors, with the gradient of its logarithm.

        That gradient keeps its size while the errors fall by decades.
        """
        exponent = RESOLVED_LOSS_EXPONENT if self.is_exact else 1
        squares = (errors**2).reshape(len(errors), -1).mean(1) + MIN_RESIDUAL_STD**2
        log_error = jnp.log((squares ** (exponent / 2)).mean()) / exponent
        return lax.stop_gradient(jnp.exp(log_error)) + (log_error - lax.stop_gradient(log_error))

    def smooth_errors(self, layout: Layout, errors: Fields, cutoff: float) -> Fields:
        """A Butterworth low-pass filter at `cutoff` times the state's RMS wavenumber."""
        shape, periodic = errors.shape[2:-1], layout.periodic[1:]
        ratios = np.divide(shape, self.internal_shape) / (cutoff * self.wavenumber)
        wavenumbers = spectral.compute_wavenumbers(shape, periodic)
        squares = sum((ratio * k) ** 2 for ratio, k in zip(ratios, wavenumbers, strict=True))
        channels = jnp.moveaxis(errors, -1, 2).reshape(len(errors), -1, *shape)
        spectra = spectral.to_spectra(channels, periodic) * np.float32((1 + squares**2) ** -0.5)
        return spectral.to_values(spectra, shape, periodic)

    def split_inputs(self, step_inputs: Float[Any, "batch *space _"]) -> tuple[Channels, Terms]:
        """The fields of a step, and the polynomials in its scalars."""
        fields = self.to_channels(step_inputs[..., np.array(self.field_channels)])
        xp = fields.__array_namespace__()
        if self.is_phase_equivariant:  # a real-linear map of (z, iz) is a complex-linear map of z
            fields = xp.concatenate([fields, spectral.multiply_by_i(fields)])
        if not self.scalar_channels:
            return fields, np.ones((1, 1), np.float32)
        low, high = np.array(self.scalar_ranges, np.float32).T
        scalars = get_scalars(step_inputs, self.scalar_channels)
        scalars = (2 * scalars - low - high) / np.where(high > low, high - low, 1)
        gains = np.float32(self.constants.term_gain ** np.sum(self.exponents, 1))
        return fields, gains * structure.compute_terms(scalars, self.exponents)

    def to_channels(self, frames: Float[Any, "batch *space _"]) -> Channels:
        xp = frames.__array_namespace__()
        if self.is_phase_equivariant:
            frames = xp.concatenate([frames[..., ::2], frames[..., 1::2]])
        return xp.moveaxis(frames, -1, 0)

    def check_bandwidth(self, layout: Layout, arrays: Mapping[str, np.ndarray]) -> None:
        """Raise if an input has short waves that no training case had, and that a step drops."""
        for name, axis_index in itertools.product(layout.inputs, range(len(self.internal_shape))):
            axis, size, dims = (
                layout.axes[axis_index + 1],
                self.internal_shape[axis_index],
                layout.get_dims(name),
            )
            if size == axis.size or axis.name not in dims:
                continue
            mode_count = int(size / structure.POINTS_PER_MODE)
            is_unseen = abs(np.fft.fftfreq(axis.size, 1 / axis.size)).round() >= mode_count
            std = layout.get_variable(layout.initial_conditions.get(name, name)).std
            values = np.moveaxis(arrays[name], dims.index(axis.name) - len(dims), -1)
            lines = values.reshape(-1, axis.size)
            for chunk in iterate_chunk_slices(len(lines), axis.size):
                unseen = np.fft.fft(lines[chunk], norm="forward")[:, is_unseen]
                if (rms := np.linalg.norm(unseen, axis=1).max() / std) > MAX_UNSEEN_STD:
                    raise ValueError(
                        f"{name!r} has an RMS of {rms:.2g} standard deviations in the Fourier "
                        f"modes from {mode_count} on along {axis.name!r}, which are zero in all "
                        "training data, so the model cannot predict them. Train on such inputs, or "
                        "filter these. With check=False, the prediction omits those modes."
                    )

    def check_scalar_ranges(self, layout: Layout, arrays: Mapping[str, np.ndarray]) -> None:
        """Raise if a parameter is so far outside its training range that the polynomials fail."""
        for index, (low, high) in zip(self.scalar_channels, self.scalar_ranges, strict=True):
            if index // len(layout.channels) != layout.history - 1:  # an interval of another frame
                continue
            variable = layout.channels[index % len(layout.channels)]
            if variable.feature or variable.is_complex or low == high:
                continue
            low, high = variable.mean[0] + variable.std * np.array([low, high])
            values = np.ravel(arrays[variable.name])
            distances = np.maximum(low - values, values - high) / (high - low)
            if distances.max() > MAX_EXTRAPOLATION:
                raise ValueError(
                    f"{variable.name!r} is {values[distances.argmax()]:g}, but it ranged from "
                    f"{low:g} to {high:g} in training, and the model's polynomials in it do not "
                    "extrapolate. Train on a wider range, or pass check=False."
                )

    def describe_structure(self, layout: Layout) -> str:
        names = dict.fromkeys(layout.channels[index].name for index in self.conserved_channels)
        degree = max(map(sum, self.exponents))
        source = " with a fixed source" * self.has_source
        step = (
            f"learned equation{source}, integrated in {self.equation.substeps} substeps"
            if self.equation
            else f"least-squares step{source}: error {self.linear_error:.2g} std, against "
            f"{self.persistence_error:.2g} for persistence"
        )
        parts = [
            f"{'phase-equivariant ' * self.is_phase_equivariant}spectral",
            "receptive field: global",
            f"internal grid: {' x '.join(map(str, self.internal_shape))}"
            f" ({'resolved' if self.is_resolved else 'under-resolved'})",
            step,
            *[f"polynomials of degree {degree} in the scalar inputs"] * (degree > 0),
            f"conserved mean: {', '.join(names) or 'none'}",
        ]
        return "; ".join(parts)

    def _build_positions(self, layout: Layout, batch_size: int) -> Channels:
        shape = (batch_size, *self.internal_shape)
        features = [
            jnp.broadcast_to(feature, shape)
            for axis in find_nonperiodic_axes(layout.periodic[1:])
            for feature in jnp.unstack(build_position_features(self.internal_shape, axis), axis=-1)
        ]
        return jnp.array(features).reshape(len(features), *shape)


def get_scalars(step_inputs: Any, channels: tuple[int, ...]) -> Float[Any, "batch scalars"]:
    return step_inputs[:, *[0] * (step_inputs.ndim - 2)][:, np.array(channels)]
