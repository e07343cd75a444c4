"""A time step built from products between learned Fourier multipliers.

A pseudospectral solver alternates multipliers with pointwise products, so this network can
represent one closely. Arrays have their channels first, since the FFT is fastest on the last axes.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Complex, Float
from pydantic import Field, PositiveFloat
from scipy.interpolate import BSpline

from ftxlib.networks.layers import build_parameter
from ftxlib.settings import settings

Channels = Float[Any, "channels batch *space"]  # a NumPy or a JAX array
Spectra = Complex[Any, "channels batch *modes"]
Terms = Float[Any, "batch terms"]  # polynomials in the scalar inputs; the first is 1

SPLINE_DEGREE = 3
INITIAL_OUTPUT_GAIN = 0.1  # of each layer's residual update
INITIAL_BANDWIDTH_OCTAVES = 2.5  # the range of the initial filters' widths


@settings
class SpectralConstants:
    """Constants that affect the outputs of the spectral network. They are stored with each model.

    Attributes:
        spline_size: The number of coefficients of each spline in the wavenumber.
        term_gain: The factor on a polynomial in the scalar inputs, for each degree.
        soft_clip_limit: The magnitude at which a product saturates.
        weight_gain: The unit of the stored weights, which multiplies the learning rate.
        linear_gain: The same for the linear step's weights, in units of that step's error.
    """

    spline_size: int = Field(24, gt=SPLINE_DEGREE)
    term_gain: PositiveFloat = 0.4
    soft_clip_limit: PositiveFloat = 16.0
    weight_gain: PositiveFloat = 4.0
    linear_gain: PositiveFloat = 2.0


def get_extended_shape(shape: Sequence[int], periodic: Sequence[bool]) -> tuple[int, ...]:
    return tuple(n if p else 2 * n for n, p in zip(shape, periodic, strict=True))


def to_spectra(values: Channels, periodic: Sequence[bool]) -> Spectra:
    """The real FFT over space, after an even extension of each bounded axis."""
    xp = values.__array_namespace__()
    for axis, is_periodic in enumerate(periodic, 2):
        if not is_periodic:
            values = xp.concatenate([values, xp.flip(values, axis)], axis)
    return xp.fft.rfftn(values, axes=range(2, values.ndim))


def to_values(spectra: Spectra, shape: Sequence[int], periodic: Sequence[bool]) -> Channels:
    """The inverse of `to_spectra`."""
    values = jnp.fft.irfftn(spectra, get_extended_shape(shape, periodic), range(2, spectra.ndim))
    return values[:, :, *map(slice, shape)]


def resample_channels(values: Channels, shape: Sequence[int]) -> Channels:
    """Fourier interpolation to `shape`, without the coarser grid's Nyquist mode."""
    xp = values.__array_namespace__()
    for axis, size in enumerate(shape, 2):
        if size != values.shape[axis]:
            modes = slice((min(size, values.shape[axis]) + 1) // 2)
            spectra = xp.fft.rfft(values, axis=axis, norm="forward")[*[slice(None)] * axis, modes]
            values = xp.fft.irfft(spectra, size, axis, norm="forward")
    return values


def compute_wavenumbers(shape: Sequence[int], periodic: Sequence[bool]) -> list[np.ndarray]:
    """The wavenumbers of `to_spectra` along each axis, over the Nyquist wavenumber."""
    *sizes, last_size = get_extended_shape(shape, periodic)
    frequencies = [*map(np.fft.fftfreq, sizes), np.fft.rfftfreq(last_size)]
    return [2 * values for values in np.meshgrid(*frequencies, indexing="ij", sparse=True)]


def append_source(spectra: Spectra) -> Spectra:
    """Append a channel of ones, whose multiplier is a fixed field of zero mean."""
    xp = spectra.__array_namespace__()
    source = np.full(spectra.shape[2:], math.sqrt(math.prod(spectra.shape[2:])), np.float32)
    source.flat[0] = 0
    return xp.concatenate([spectra, xp.broadcast_to(source, spectra[:1].shape)])


def multiply_by_i(values: Any) -> Any:
    """For complex fields, whose real and imaginary parts are the two halves of the batch."""
    xp = values.__array_namespace__()
    real, imag = xp.split(values, 2, axis=1)
    return xp.concatenate([-imag, real], axis=1)


def build_spline_basis(magnitudes: np.ndarray, size: int) -> Float[np.ndarray, "size ..."]:
    """B-splines in the square root of `magnitudes`, from 0 to 1, so that low modes have more."""
    knots = np.pad(np.linspace(0, 1, size + 1 - SPLINE_DEGREE), SPLINE_DEGREE, mode="edge")
    basis = BSpline.design_matrix(np.sqrt(magnitudes).ravel(), knots, SPLINE_DEGREE).toarray()
    return basis.T.reshape(size, *magnitudes.shape).astype(np.float32)


class Multipliers(nnx.Module):
    """Fourier multipliers that are splines in the wavenumber, one for each entry of `gains`.

    With several axes, each is a product of one spline for each axis and one in the wavenumber's
    magnitude. The splines' coefficients are polynomials in the scalar inputs. The initial
    multipliers are Gaussians that pass `wavenumber`, or their first two derivatives, times `gains`.
    """

    def __init__(
        self,
        gains: np.ndarray,
        term_count: int,
        axis_count: int,
        wavenumber: float,
        constants: SpectralConstants,
        rng: np.random.Generator,
    ):
        self.weight_gain = constants.weight_gain
        widths = wavenumber * 2 ** rng.uniform(0, INITIAL_BANDWIDTH_OCTAVES, (len(gains), 1))
        scaled = np.linspace(0, 1, constants.spline_size) ** 2 / widths
        orders, derivative_axes = np.divmod(np.arange(len(gains))[:, None], axis_count)

        def build_coefficients(values: np.ndarray) -> nnx.Param:
            coefficients = np.zeros((term_count, *values.shape))
            coefficients[0] = values / self.weight_gain
            return build_parameter(coefficients)

        factors = [
            (2j * scaled) ** (orders % 3 * (derivative_axes == axis)) * np.exp(-(scaled**2) / 2)
            for axis in range(axis_count)
        ]
        factors[0] *= gains[:, None]
        self.axial = nnx.List(build_coefficients(np.hstack([f.real, f.imag])) for f in factors)
        self.radial = build_coefficients(np.ones_like(scaled)) if axis_count > 1 else None

    def __call__(self, rows: slice, wavenumbers: list[np.ndarray], terms: Terms) -> Spectra:
        def evaluate_spline(coefficients: Array, magnitudes: np.ndarray) -> Array:
            by_case = jnp.einsum("bt,tck->cbk", terms[:, : len(coefficients)], coefficients)
            basis = self.weight_gain * build_spline_basis(magnitudes, by_case.shape[-1])
            return jnp.tensordot(by_case, basis, 1)

        factors = []
        for coefficients, k in zip(self.axial, wavenumbers, strict=True):
            even, odd = (evaluate_spline(c, abs(k)) for c in jnp.split(coefficients[:, rows], 2, 2))
            factors.append(lax.complex(even, np.sign(k).astype(np.float32) * odd))
        if self.radial is not None:
            magnitudes = np.sqrt(sum(k**2 for k in wavenumbers) / len(wavenumbers))
            factors.append(evaluate_spline(self.radial[:, rows], magnitudes))
        return math.prod(factors[1:], start=factors[0])


class SpectralNetwork(nnx.Module):
    """Predicts the increment of the state: a matrix for each mode, plus a nonlinear correction.

    The weights of all layers share arrays, so that SOAP also preconditions across the layers.

    Args:
        linear_shape: (terms, outputs, inputs, *modes). With `has_source`, the last input is
            `append_source`'s.
        position_count: The number of further channels, which only the correction reads.
        term_count: The number of terms that the splines' coefficients depend on.
        periodic: One flag for each spatial axis.
        width: The number of hidden channels.
        layers: The number of products.
        wavenumber: The state's RMS wavenumber over the Nyquist one, for the initial multipliers.
        input_scale: The unit of the correction's inputs.
        residual_std: The unit of the correction.
        has_source: Whether the linear step adds a fixed field.
        is_phase_equivariant: Whether the fields are complex, as in `multiply_by_i`. The products
            are then cubic.
        constants: See `SpectralConstants`.
        rng: The source of the initial weights.
    """

    def __init__(
        self,
        linear_shape: tuple[int, ...],
        *,
        position_count: int,
        term_count: int,
        periodic: tuple[bool, ...],
        width: int,
        layers: int,
        wavenumber: float,
        input_scale: float,
        residual_std: float,
        has_source: bool,
        is_phase_equivariant: bool,
        constants: SpectralConstants,
        rng: np.random.Generator,
    ):
        self.linear_shape, self.periodic, self.constants = linear_shape, periodic, constants
        self.input_scale, self.residual_std = input_scale, residual_std
        self.has_source, self.is_phase_equivariant = has_source, is_phase_equivariant
        output_count, input_count = linear_shape[1:3]
        feature_count = input_count - has_source + output_count * (1 + is_phase_equivariant)
        feature_count += position_count

        def build_weights(values: np.ndarray) -> nnx.Param:
            return build_parameter(values / constants.weight_gain)

        # Flat, since SOAP would precondition along each axis, at a cost that gains nothing.
        self.linear = build_parameter(np.zeros(2 * math.prod(linear_shape)))
        self.lifting = build_weights(rng.normal(0, feature_count**-0.5, (width, feature_count)))
        gains = np.repeat([1] * layers + [0], width)  # the untrained network is the linear step
        self.multipliers = Multipliers(gains, term_count, len(periodic), wavenumber, constants, rng)
        factors = rng.normal(0, width**-0.5, (2 * layers * width, width))
        self.factors = build_weights(np.pad(factors, [(0, 0), (0, 1)]))  # the last column is a bias
        std = INITIAL_OUTPUT_GAIN * width**-0.5
        self.outputs = build_weights(rng.normal(0, std, (width, layers * width)))
        self.projection = build_weights(rng.choice([-1.0, 1.0], (output_count, width)))

    def __call__(self, inputs: Channels, positions: Channels, terms: Terms) -> Channels:
        shape, periodic, gain = inputs.shape[2:], self.periodic, self.constants.weight_gain
        width, wavenumbers = len(self.outputs), compute_wavenumbers(shape, periodic)
        layer_count = self.outputs.shape[1] // width

        def apply_multipliers(index: int, spectra: Spectra) -> Spectra:
            rows = slice(index * width, (index + 1) * width)
            return self.multipliers(rows, wavenumbers, terms) * spectra

        spectra = to_spectra(inputs, periodic)
        linear = self._apply_linear_step(spectra, terms)
        features = [spectra, spectra[: len(linear)] + linear]
        if self.is_phase_equivariant:
            features.append(multiply_by_i(features[-1]))
        if len(positions):
            features.append(to_spectra(positions, periodic))
        lifted = _mix_channels(gain / self.input_scale * self.lifting, jnp.concatenate(features))
        hidden = to_values(apply_multipliers(0, lifted), shape, periodic)
        all_factors = jnp.split(gain * self.factors, layer_count)
        all_outputs = jnp.split(gain * self.outputs, layer_count, axis=1)
        for index, (factors, output) in enumerate(zip(all_factors, all_outputs, strict=True), 1):
            product = self._multiply_mixtures(factors, hidden)
            if index < layer_count:  # the head's multipliers follow the last product
                filtered = apply_multipliers(index, to_spectra(product, periodic))
                product = to_values(filtered, shape, periodic)
            hidden += _mix_channels(output, product)
        filtered = apply_multipliers(layer_count, to_spectra(hidden, periodic))
        correction = _mix_channels(gain * self.residual_std * self.projection, filtered)
        return to_values(linear + correction, shape, periodic)

    def _apply_linear_step(self, spectra: Spectra, terms: Terms) -> Spectra:
        weights = self.constants.linear_gain * self.residual_std * self.linear
        parts = jnp.einsum("bt,ptoi...->poib...", terms, weights.reshape(2, *self.linear_shape))
        inputs = append_source(spectra) if self.has_source else spectra
        return (lax.complex(*parts) * inputs).sum(1)

    def _multiply_mixtures(self, factors: Array, hidden: Channels) -> Channels:
        limit, weights = self.constants.soft_clip_limit, factors[:, :-1]
        bias = factors[:, -1].reshape(-1, *[1] * (hidden.ndim - 1))
        if not self.is_phase_equivariant:
            first, second = jnp.split(_mix_channels(weights, hidden) + bias, 2)
            product = first * second
            return product * lax.rsqrt(1 + (product / limit) ** 2)
        mixtures = _mix_channels(weights, hidden)
        value_power, gate_power = jnp.split(sum(jnp.split(mixtures**2, 2, axis=1)), 2)
        gate = gate_power + bias[len(hidden) :]
        gate *= lax.rsqrt(1 + value_power * (gate / limit) ** 2)
        return mixtures[: len(hidden)] * jnp.concatenate([gate, gate], axis=1)


def _mix_channels(matrix: Float[Array, "outputs channels"], values: Array) -> Array:
    if jnp.iscomplexobj(values):  # a complex matrix product is slow on a CPU, and one side is small
        return (matrix.reshape(*matrix.shape, *[1] * (values.ndim - 1)) * values).sum(1)
    return (matrix @ values.reshape(len(values), -1)).reshape(len(matrix), *values.shape[1:])
