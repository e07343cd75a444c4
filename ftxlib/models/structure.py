"""The structure of a time step that data reveals: its linear part, resolution and invariants."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

from ftxlib.data.dataset import TrainingData, iterate_chunks
from ftxlib.networks.integrator import SCALED_ORDERS
from ftxlib.networks.spectral import (
    Channels,
    Terms,
    append_source,
    compute_wavenumbers,
    get_extended_shape,
    to_spectra,
)

MAX_POLYNOMIAL_DEGREE = 4
MAX_TERM_COUNT = 16
MAX_GRAM_SIZE = 2**24  # entries of all modes' normal equations, which limits the degree too
# A polynomial of higher degree must lower the validation error by this factor.
MIN_ERROR_REDUCTION = 0.999
# Relative to the strongest mode's power: a mode with less is round-off, and its step is zero.
RIDGE = 1e-11
# The largest change of a conserved spatial mean over a case, in standard deviations of the field.
CONSERVATION_TOLERANCE = 1e-5
# The RMS of the modes that a coarser internal grid omits, in standard deviations of the field.
TRUNCATION_TOLERANCE = 1e-5
# Points for each retained mode. With 2, the products would alias onto the highest ones.
POINTS_PER_MODE = 2.25
MIN_POINT_COUNT = 4
FINE_SCALE_WAVENUMBER = 0.75  # over the Nyquist wavenumber, along any axis
MIN_SOURCE_POWER = 1e-3  # of a mode that indicates a fixed source, as a fraction of the state's

Exponents = tuple[tuple[int, ...], ...]  # of each term, for each scalar
Matrices = Complex[np.ndarray, "*modes terms inputs outputs"]


class Steps(NamedTuple):
    """A batch of time steps. The first channels of `inputs` are the state."""

    inputs: Channels
    terms: Terms
    next_states: Channels


class Moments(NamedTuple):
    """Each mode's means over time steps, from which its least-squares fit and errors follow.

    The regressors are the products of each term with each input, the source being the last input.
    """

    gram: Complex[np.ndarray, "*modes terms inputs terms inputs"]
    cross: Complex[np.ndarray, "*modes terms inputs outputs"]
    power: Float[np.ndarray, "*modes"]  # of the next states

    def select_regressors(self, term_count: int, has_source: bool) -> "Moments":
        index = slice(term_count), slice(None if has_source else -1)
        return Moments(self.gram[..., *index, *index], self.cross[..., *index, :], self.power)


class LinearStep(NamedTuple):
    matrices: Matrices  # from the inputs to the increment of the state
    has_source: bool
    linear_error: float
    persistence_error: float
    fine_scale_std: float  # the RMS of the state's modes above FINE_SCALE_WAVENUMBER
    wavenumber: float  # the RMS wavenumber of the state, over the Nyquist wavenumber
    derivative_scales: tuple[float, ...]  # likewise, for the derivatives of SCALED_ORDERS


def list_exponents(
    value_counts: Sequence[int], max_term_count: int, max_degree: int = MAX_POLYNOMIAL_DEGREE
) -> Exponents:
    """The terms of the highest total degree that has few enough, 1 at least, sorted by degree.

    A scalar with n distinct values determines only the powers below n.
    """
    indices, exponents = range(len(value_counts)), [(0,) * len(value_counts)]
    for degree in range(1, max_degree + 1):
        choices = itertools.combinations_with_replacement(indices, degree)
        candidates = (tuple(choice.count(i) for i in indices) for choice in choices)
        terms = [powers for powers in candidates if np.less(powers, value_counts).all()]
        if degree > 1 and len(exponents) + len(terms) > max_term_count:
            break
        exponents += terms
    return tuple(exponents)


def compute_terms(scalars: Float[Any, "batch scalars"], exponents: Exponents) -> Terms:
    """Products of Chebyshev polynomials in `scalars`, which lie between -1 and 1 in training."""
    xp = scalars.__array_namespace__()
    polynomials = [xp.ones_like(scalars), scalars]
    while len(polynomials) <= np.max(exponents, initial=0):
        polynomials.append(2 * scalars * polynomials[-1] - polynomials[-2])
    indices = np.array(exponents, int), np.arange(scalars.shape[1])
    return xp.stack(polynomials, 1)[:, *indices].prod(-1)


def find_conserved_channels(datasets: Iterable[TrainingData], channel_count: int) -> list[int]:
    """Those of the first channels whose spatial mean is constant in time, in every case."""
    is_conserved = np.ones(channel_count, bool)
    for chunk in itertools.chain(*map(iterate_chunks, datasets)):
        means = chunk[..., :channel_count].mean(tuple(range(2, chunk.ndim - 1)), float)
        is_conserved &= np.ptp(means, axis=1).max(0) < CONSERVATION_TOLERANCE
        if not is_conserved.any():
            break
    return np.flatnonzero(is_conserved).tolist()


def find_sufficient_shape(
    datasets: Iterable[TrainingData], shape: tuple[int, ...], periodic: Sequence[bool]
) -> tuple[int, ...]:
    """The coarsest grid that resolves every frame of every channel. Only periodic axes shrink."""
    sizes = np.where(periodic, np.minimum(MIN_POINT_COUNT, shape), shape)
    for chunk in itertools.chain(*map(iterate_chunks, datasets)):
        for index in np.flatnonzero(sizes < shape):
            power = abs(fft.rfft(np.moveaxis(chunk, index + 2, -1), norm="forward")) ** 2
            power = power.mean(tuple(range(2, chunk.ndim - 2)))
            tails = 2 * np.cumsum(power[..., ::-1], -1)
            mode_count = (tails > TRUNCATION_TOLERANCE**2).sum(-1).max()
            size = fft.next_fast_len(math.ceil(POINTS_PER_MODE * max(mode_count, 1)), real=True)
            sizes[index] = np.clip(size, sizes[index], shape[index])
        if (sizes == shape).all():
            break
    return tuple(sizes.tolist())


def compute_moments(batches: Iterable[Steps], periodic: Sequence[bool]) -> Moments:
    gram = cross = power = np.zeros(())
    step_count = 0
    for inputs, terms, next_states in batches:
        x, y = (to_spectra(values.astype(float), periodic) for values in (inputs, next_states))
        design = np.einsum("bt,ib...->...bti", terms, append_source(x), order="C")
        regressor_shape = design.shape[-2:]
        design = design.reshape(*design.shape[:-2], -1)
        adjoint = design.conj().swapaxes(-1, -2)
        gram = gram + adjoint @ design
        cross = cross + adjoint @ np.moveaxis(y, (0, 1), (-1, -2)).copy()
        power, step_count = power + (abs(y) ** 2).sum((0, 1)), step_count + y.shape[1]
    return Moments(
        gram.reshape(*power.shape, *regressor_shape, *regressor_shape) / step_count,
        cross.reshape(*power.shape, *regressor_shape, -1) / step_count,
        power / step_count,
    )


def select_linear_step(
    training: Moments,
    validation: Moments,
    exponents: Exponents,
    shape: Sequence[int],
    periodic: Sequence[bool],
    allows_source: bool,
) -> LinearStep:
    """Fit polynomials of each degree to `training`, and select one, or none, on `validation`."""
    has_source = allows_source and _has_fixed_pattern(training, validation)
    training, validation = (
        m.select_regressors(len(exponents), has_source) for m in (training, validation)
    )
    wavenumbers, output_count = compute_wavenumbers(shape, periodic), training.cross.shape[-1]
    # By Parseval's identity; the real FFT omits the conjugate of each mode inside its last axis.
    multiplicities = 1 + (wavenumbers[-1] % 1 > 0)
    normalization = math.prod(get_extended_shape(shape, periodic)) ** 2 * output_count

    def measure_error(matrices: Matrices) -> float:
        gram, cross, power = validation
        product = np.einsum("...tiuj,...ujo->...tio", gram, matrices)
        squares = power + (matrices.conj() * (product - 2 * cross)).real.sum((-3, -2, -1))
        return math.sqrt(max((multiplicities * squares).sum(), 0) / normalization)

    persistence = np.zeros_like(training.cross)
    persistence[..., 0, :output_count, :] = np.eye(output_count)
    best = persistence
    for term_count in np.cumsum(np.bincount([sum(powers) for powers in exponents])):
        candidate = np.zeros_like(persistence)
        candidate[..., :term_count, :, :] = _solve_normal_equations(
            training.select_regressors(term_count, has_source=True)
        )
        if measure_error(candidate) < MIN_ERROR_REDUCTION * measure_error(best):
            best = candidate
    power = multiplicities * training.power
    squares = sum(k**2 for k in wavenumbers)

    def compute_derivative_scale(order: int) -> float:
        gains = np.where(squares > 0, squares, 1) ** order * (squares > 0)
        min_scale = min((2 / max(shape)) ** order, 1)
        return max(math.sqrt((power * gains).sum() / (power.sum() or 1)), min_scale)

    is_fine = sum(abs(k) > FINE_SCALE_WAVENUMBER for k in wavenumbers) > 0
    return LinearStep(
        best - persistence,
        has_source,
        measure_error(best),
        measure_error(persistence),
        math.sqrt((power * is_fine).sum() / normalization),
        compute_derivative_scale(1),
        tuple(map(compute_derivative_scale, SCALED_ORDERS)),
    )


def _solve_normal_equations(moments: Moments) -> Matrices:
    gram, cross, power = moments
    size, output_count = math.prod(cross.shape[-3:-1]), cross.shape[-1]
    gram = gram.reshape(*power.shape, size, size)
    ridge = (RIDGE * abs(gram).max() + np.finfo(np.float32).tiny) * np.eye(size)
    matrices = np.linalg.solve(gram + ridge, cross.reshape(*power.shape, size, -1))
    if cross.shape[-2] == output_count:  # an autonomous step, which must not amplify any mode
        radius = abs(np.linalg.eigvals(matrices[..., :output_count, :])).max(-1)
        matrices /= np.maximum(radius, 1)[..., None, None]
    return matrices.reshape(cross.shape)


def _has_fixed_pattern(training: Moments, validation: Moments) -> bool:
    """Whether the mean training state explains most of the power of some mode in validation."""
    source_power = validation.gram[..., 0, -1, 0, -1].real
    fitted, observed = training.cross[..., 0, -1, :], validation.cross[..., 0, -1, :]
    explained = (fitted.conj() * (2 * observed - fitted)).real.sum(-1)
    threshold = np.maximum(validation.power / 2, MIN_SOURCE_POWER * validation.power.sum())
    return bool((explained > source_power * threshold).any())
