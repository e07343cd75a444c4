"""A time step that integrates a learned equation: products between polynomial Fourier multipliers.

Arrays have their channels first, as in `spectral`. Time is in units of the frame interval.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Complex, Float
from pydantic import Field, PositiveFloat, PositiveInt

from ftxlib.networks import spectral
from ftxlib.networks.layers import build_parameter
from ftxlib.networks.spectral import Channels, Spectra, Terms
from ftxlib.settings import settings
from ftxlib.solvers.integrators import make_etdrk4_step

Basis = Complex[np.ndarray, "functions *modes"]

# The highest derivative in the linear part, and of a product. Products are integrated explicitly,
# so higher derivatives of them would be stiff.
LINEAR_ORDER, PRODUCT_ORDER = 4, 1
SCALED_ORDERS = (-1, *range(1, LINEAR_ORDER + 1))  # -1 is the inverse Laplacian's gradient
MAX_STATE_GRADIENT = 1e6  # far above that of any stable step
INITIAL_DIFFUSION = 0.01  # the decay rate at the state's RMS wavenumber
INITIAL_MINOR_GAIN = 0.3  # of the weights of potentials, and of factors after the second


@settings
class LearnedEquation:
    """A backbone for `SteppingWDNO` that learns a partial differential equation and integrates it.

    The equation has a linear part of up to fourth order for each field, products of the fields,
    and the first derivatives of those products. It needs real, complete data on a periodic domain.
    Where the data obeys such an equation, it is far more accurate than the other backbones.

    Attributes:
        products: The number of products.
        degree: The number of factors in each: 2 for advection, 3 for a cubic reaction.
        substeps: The number of ETDRK4 steps between two frames. Each must be short enough for an
            explicit step of the nonlinear terms, and the training time is proportional to it.
        has_filters: Whether to learn a filter before and after the products, for data whose solver
            removed modes that matter. Gains that the data hardly constrains can destabilize it.
    """

    products: PositiveInt = 4
    degree: Annotated[int, Field(ge=2)] = 2
    substeps: PositiveInt = 8
    has_filters: bool = False


@settings
class IntegratorConstants:
    """Constants that affect the outputs of the integrator. They are stored with each model.

    Attributes:
        source_point_count: The points along each axis that represent a fixed source.
        max_growth_rate: The upper bound on the real part of the linear symbol, for long waves.
        max_magnitude: The magnitude at which training clips fields, so that no step overflows.
        weight_gain: The unit of the stored weights, which multiplies the learning rate.
    """

    source_point_count: PositiveInt = 17
    max_growth_rate: PositiveFloat = 4.0
    max_magnitude: PositiveFloat = 32.0
    weight_gain: PositiveFloat = 4.0


def build_derivative_basis(wavenumbers: Sequence[np.ndarray], scales: Sequence[float]) -> Basis:
    """The symbols of all derivatives, sorted by their order, each over that order's scale."""
    ones = np.ones(np.broadcast_shapes(*(k.shape for k in wavenumbers)))
    symbols = [
        math.prod((1j * k for k in factors), start=ones / scale)
        for order, scale in enumerate(scales)
        for factors in itertools.combinations_with_replacement(wavenumbers, order)
    ]
    return np.array(symbols, np.complex64)


def build_potential_basis(wavenumbers: Sequence[np.ndarray]) -> Basis:
    """The symbols of the inverse Laplacian's gradient, which gives a velocity from a vorticity."""
    squares = sum(k**2 for k in wavenumbers)
    symbols = [1j * k / np.where(squares > 0, squares, 1) for k in wavenumbers]
    return np.array(symbols, np.complex64)


class IntegratorNetwork(nnx.Module):
    """Predicts the increment of the state u by ETDRK4 steps of a learned equation.

    That is du/dt = L u + sum_w C_w (prod_j (A_jw v + b_jw)) + source, where v holds the state and
    the other inputs. L, A and C are Fourier multipliers, and L acts on each channel separately.
    Their coefficients are polynomials in the scalar inputs.

    Args:
        equation: Its size, and the number of steps.
        shape: The periodic grid.
        input_count: The number of input channels, of which the state's come first.
        output_count: The number of channels of the state.
        term_count: The number of polynomials in the scalar inputs.
        derivative_scales: The unit of the derivatives of each of `SCALED_ORDERS`, with the Nyquist
            wavenumber as 1.
        input_scale: The unit of the factors' inputs.
        has_source: Whether the equation has a fixed field as a term.
        has_potential: Whether the factors include `build_potential_basis`.
        constants: See `IntegratorConstants`.
        rng: The source of the initial weights.
    """

    def __init__(
        self,
        equation: LearnedEquation,
        shape: tuple[int, ...],
        *,
        input_count: int,
        output_count: int,
        term_count: int,
        derivative_scales: tuple[float, ...],
        input_scale: float,
        has_source: bool,
        has_potential: bool,
        constants: IntegratorConstants,
        rng: np.random.Generator,
    ):
        self.shape, self.derivative_scales, self.constants = shape, derivative_scales, constants
        self.input_scale, self.has_potential = input_scale, has_potential
        self.substeps, width, factor_count = equation.substeps, equation.products, equation.degree
        linear_basis, factor_basis, output_basis = self._build_bases()
        # Only second derivatives along one axis have symbols that are real and nowhere positive.
        is_diffusion = [
            (s.imag == 0).all() and s.real.max() == 0 > s.real.min() for s in linear_basis
        ]
        linear = np.tile(INITIAL_DIFFUSION * np.array(is_diffusion), (output_count, 1))
        size = (factor_count, width, input_count, len(factor_basis))
        factors = rng.normal(0, input_count**-0.5, size)
        factors[..., 1:] *= INITIAL_MINOR_GAIN
        factors[2:] *= INITIAL_MINOR_GAIN  # with their bias, the products start as quadratic
        biases = np.repeat(np.arange(factor_count)[:, None] >= 2, width, 1)
        parts = linear, factors, biases, np.zeros((output_count, width, len(output_basis)))
        self.part_shapes = tuple(part.shape for part in parts)
        # One matrix, so that SOAP preconditions all the equation's coefficients jointly.
        coefficients = np.concatenate([np.ravel(part / constants.weight_gain) for part in parts])
        self.coefficients = build_parameter(np.pad([coefficients], [(0, term_count - 1), (0, 0)]))
        filter_size = 2 * sum(size // 2 + 1 for size in shape)
        self.filters = build_parameter(np.zeros(filter_size)) if equation.has_filters else None
        source_size = output_count * constants.source_point_count ** len(shape)
        self.source = build_parameter(np.zeros(source_size)) if has_source else None

    def __call__(self, inputs: Channels, terms: Terms, *, is_training: bool) -> Channels:
        """With `is_training`, values and gradients are bounded, for unstable equations."""
        constants, periodic = self.constants, (True,) * len(self.shape)
        linear, factors, biases, outputs = self._split_coefficients(terms)
        linear_basis, factor_basis, output_basis = self._build_bases()
        input_filter = output_filter = jnp.ones(())
        if self.filters is not None:
            gains = jnp.split(1 - constants.weight_gain * self.filters, 2)
            input_filter, output_filter = map(self._compute_filter, gains)
        input_multipliers = (input_filter / self.input_scale * factor_basis)[:, None]
        # Split outside the loop, where the gradient of each slice would be padded with zeros.
        output_multipliers = jnp.unstack(
            output_filter * _evaluate_multipliers(outputs, output_basis), axis=1
        )
        initial, others = jnp.split(spectral.to_spectra(inputs, periodic), [linear.shape[1]])
        source = self._compute_source_spectra()
        # A prediction is not clipped, so that its divergence is detected.
        max_magnitude = constants.max_magnitude if is_training else math.inf

        def compute_nonlinear_terms(state: Spectra, _: float) -> Spectra:
            state = _clip_gradient(state) if is_training else state
            spectra = jnp.concatenate([state, others])[:, None] * input_multipliers
            fields = jnp.fft.irfftn(spectra, self.shape, range(-len(periodic), 0))
            products = _multiply_mixtures(factors, biases, fields, max_magnitude)
            products = jnp.unstack(spectral.to_spectra(products, periodic))
            return sum(map(jnp.multiply, output_multipliers, products), start=source)

        symbol = _evaluate_multipliers(linear, linear_basis)
        excess_growth = jnp.maximum(symbol.real - self._compute_growth_limit(), 0)
        symbol -= lax.stop_gradient(excess_growth) if is_training else excess_growth
        take_step = make_etdrk4_step(symbol, jnp.float32(1 / self.substeps))
        final = lax.fori_loop(
            0, self.substeps, lambda _, state: take_step(state, compute_nonlinear_terms)[0], initial
        )
        limit = max_magnitude * self.input_scale
        return jnp.clip(spectral.to_values(final - initial, self.shape, periodic), -limit, limit)

    def _split_coefficients(self, terms: Terms) -> list[Array]:
        """Each case's coefficients of the linear part, factors, biases and outputs."""
        coefficients = self.constants.weight_gain * terms @ self.coefficients
        offsets = np.cumsum([math.prod(shape) for shape in self.part_shapes[:-1]])
        parts = zip(jnp.split(coefficients, offsets, 1), self.part_shapes, strict=True)
        return [part.reshape(len(terms), *shape) for part, shape in parts]

    def _compute_filter(self, gains: Array) -> Array:
        """A gain for each mode along each axis, since the data's solver may have dealiased."""
        wavenumbers = spectral.compute_wavenumbers(self.shape, (True,) * len(self.shape))
        offsets = np.cumsum([0, *(size // 2 + 1 for size in self.shape[:-1])])
        first, *rest = (
            gains[offset + np.rint(abs(k) * size / 2).astype(int)]
            for k, size, offset in zip(wavenumbers, self.shape, offsets, strict=True)
        )
        return math.prod(rest, start=first)

    def _compute_growth_limit(self) -> np.ndarray:
        """The bound on each mode's growth rate. It is near zero where the data has little power."""
        wavenumbers = spectral.compute_wavenumbers(self.shape, (True,) * len(self.shape))
        squares = sum(k**2 for k in wavenumbers) / self.derivative_scales[1] ** 2
        return np.asarray(self.constants.max_growth_rate / (1 + squares**2), np.float32)

    def _build_bases(self) -> tuple[Basis, Basis, Basis]:
        """Of the linear part, of the factors, and of the multipliers outside the products."""
        k = spectral.compute_wavenumbers(self.shape, (True,) * len(self.shape))
        potential_scale, *scales = self.derivative_scales
        linear, factor, output = (
            build_derivative_basis(k, [1, *scales[:order]])
            for order in (LINEAR_ORDER, 0, PRODUCT_ORDER)
        )
        if self.has_potential:
            factor = np.concatenate([factor, build_potential_basis(k) / potential_scale])
        return linear, factor, output

    def _compute_source_spectra(self) -> Spectra | float:
        if self.source is None:
            return 0.0
        values = self.source.reshape(-1, 1, *[self.constants.source_point_count] * len(self.shape))
        values = spectral.resample_channels(values, self.shape)
        return spectral.to_spectra(values, (True,) * len(self.shape))


@jax.checkpoint  # storing the factors of every stage takes longer than recomputing them
def _multiply_mixtures(
    weights: Float[Array, "batch factors products inputs functions"],
    biases: Float[Array, "batch factors products"],
    fields: Float[Array, "inputs functions batch *space"],
    limit: float,
) -> Channels:
    values = jnp.clip(fields, -limit, limit).reshape(*fields.shape[:3], -1)
    values = jnp.einsum("bfwin,inbx->fwbx", weights, values)
    first, *rest = jnp.unstack(values + jnp.moveaxis(biases, 0, -1)[..., None])
    return math.prod(rest, start=first).reshape(-1, *fields.shape[2:])


@jax.custom_gradient
def _clip_gradient(state: Spectra) -> tuple[Spectra, Callable]:
    """The identity. Training passes through unstable equations, whose gradients would overflow."""
    return state, lambda g: g / jnp.maximum(abs(g).max() / MAX_STATE_GRADIENT, 1)


def _evaluate_multipliers(coefficients: Array, basis: Basis) -> Spectra:
    """From (batch, *channels, functions) to (*channels, batch, *modes)."""
    coefficients = jnp.moveaxis(coefficients, 0, -2)
    return lax.complex(*(jnp.tensordot(coefficients, b, 1) for b in (basis.real, basis.imag)))
