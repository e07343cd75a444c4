"""Selects a backbone for the training data, and fits the spectral one's structure."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ftxlib.data import Layout
from ftxlib.data.dataset import TrainingData, iterate_chunks
from ftxlib.data.layout import FRAME_TIME
from ftxlib.data.validation import iterate_chunk_slices
from ftxlib.models import autoregressive, structure
from ftxlib.models.backbone import (
    MAX_RESOLVED_FINE_SCALE_STD,
    MIN_RESIDUAL_STD,
    SpectralBackbone,
    get_scalars,
)
from ftxlib.networks import spectral
from ftxlib.networks.integrator import LearnedEquation
from ftxlib.networks.spectral import SpectralConstants

BackboneName = Literal["auto", "spectral", "gated"]

MAX_FITTED_VALUE_COUNT = 2**24  # more cases would hardly change the least-squares fit
MIN_FITTED_CASE_COUNT = 8
POINTS_PER_COEFFICIENT, SPLINE_SIZE_RANGE = 7, (12, 32)
HOLDOUT_INTERVAL = 5  # without validation cases, every fifth training case checks the fit
# The smallest unit of the weights, over the persistence error, where the least-squares step is
# biased: aliasing distorts it, and a controller's plans excite modes that the data lacks.
MIN_BIASED_RESIDUAL_FRACTION = 0.1
MAX_LINEAR_ERROR_FRACTION = 0.05  # of the persistence error, for a step that counts as linear
# An equation has few coefficients, so each can be a longer polynomial in the scalar inputs.
MAX_EQUATION_TERM_COUNT, MAX_EQUATION_DEGREE = 28, 6


def select_backbone(
    name: BackboneName,
    layout: Layout,
    training: TrainingData,
    validation: TrainingData | None,
    *,
    is_controlled: bool = False,
) -> tuple[SpectralBackbone, Array] | None:
    """The result of `fit_backbone`, or None for the gated backbone."""
    if name == "spectral" and layout.has_missing_values:
        raise ValueError(
            "backbone='spectral' needs complete data, but this has missing values (NaN). Fill "
            "them, or use backbone='auto', which selects the gated network."
        )
    is_complete_and_periodic = all(layout.periodic[1:]) and not layout.has_missing_values
    if name == "gated" or (name == "auto" and not is_complete_and_periodic):
        return None
    backbone, linear = fit_backbone(layout, training, validation, is_controlled=is_controlled)
    # On other under-resolved data its rollouts are less stable than the gated backbone's.
    is_linear = backbone.linear_error < MAX_LINEAR_ERROR_FRACTION * backbone.persistence_error
    is_suited = backbone.is_resolved or is_linear or backbone.is_phase_equivariant
    return (backbone, linear) if name == "spectral" or is_suited else None


def fit_equation_structure(
    equation: LearnedEquation,
    layout: Layout,
    training: TrainingData,
    validation: TrainingData | None,
) -> SpectralBackbone:
    """The structure of `fit_backbone`, for a network that integrates a learned equation."""
    is_complex = any(variable.is_complex for variable in layout.variables)
    if is_complex or layout.has_missing_values or not all(layout.periodic[1:]):
        raise ValueError(
            "A LearnedEquation needs real fields without missing values, on a domain that is "
            "periodic along every spatial axis. Declare each axis's period, or use backbone='auto'."
        )
    backbone = fit_backbone(layout, training, validation)[0]
    scalars = _collect_scalars(layout, training, backbone.scalar_channels)
    value_counts = list(map(_count_distinct, scalars.T))
    exponents = structure.list_exponents(value_counts, MAX_EQUATION_TERM_COUNT, MAX_EQUATION_DEGREE)
    return replace(backbone, exponents=exponents, equation=equation)


def fit_backbone(
    layout: Layout,
    training: TrainingData,
    validation: TrainingData | None,
    *,
    is_controlled: bool = False,
) -> tuple[SpectralBackbone, Array]:
    """Detect the structure of the time step, and fit its linear part.

    Args:
        layout: The grid and the variables.
        training: The cases to fit.
        validation: Further cases, in which a structure must hold too.
        is_controlled: Whether a step reads only its first frame, whose force may be any. The data
            then says nothing about what is conserved or resolved.

    Returns:
        The backbone, and the initial value of its network's weight `linear`.
    """
    datasets = [training] if validation is None else [training, validation]
    shape, periodic = layout.shape[1:], layout.periodic[1:]
    state_count = autoregressive.count_step_channels(layout)[1]
    field_channels, scalar_channels = _classify_channels(layout, is_controlled)
    scalars = _collect_scalars(layout, training, scalar_channels)
    if not is_controlled:
        shape = structure.find_sufficient_shape(datasets, shape, periodic)
    gram_size = math.prod(shape) * (len(field_channels) + 1) ** 2
    max_term_count = min(structure.MAX_TERM_COUNT, math.isqrt(structure.MAX_GRAM_SIZE // gram_size))
    spline_size = math.ceil(max(shape) / POINTS_PER_COEFFICIENT)
    backbone = SpectralBackbone(
        field_channels=field_channels,
        scalar_channels=scalar_channels,
        scalar_ranges=tuple((float(v.min()), float(v.max())) for v in scalars.T),
        exponents=structure.list_exponents(list(map(_count_distinct, scalars.T)), max_term_count),
        internal_shape=shape,
        is_phase_equivariant=layout.has_phase_symmetry and all(periodic),
        conserved_channels=tuple(
            [] if is_controlled else structure.find_conserved_channels(datasets, state_count)
        ),
        constants=SpectralConstants(spline_size=int(np.clip(spline_size, *SPLINE_SIZE_RANGE))),
    )

    def compute_moments(dataset: TrainingData, indices: np.ndarray) -> structure.Moments:
        count = max(MAX_FITTED_VALUE_COUNT // layout.case_size, MIN_FITTED_CASE_COUNT)
        indices = indices[:: math.ceil(len(indices) / count)]
        chunks = iterate_chunk_slices(len(indices), layout.case_size)
        steps = (
            _convert_steps(backbone, *pair)
            for chunk in chunks
            for pair in _iterate_step_inputs(layout, dataset[indices[chunk]])
        )
        return structure.compute_moments(steps, periodic)

    indices = np.arange(len(training))
    if validation is not None:
        validation_moments = compute_moments(validation, np.arange(len(validation)))
    else:
        validation_moments = compute_moments(training, indices[::HOLDOUT_INTERVAL])
        indices = indices[indices % HOLDOUT_INTERVAL > 0] if len(indices) > 1 else indices
    is_homogeneous = set(layout.dims[1:]) <= set(layout.shifts)
    step = structure.select_linear_step(
        compute_moments(training, indices),
        validation_moments,
        backbone.exponents,
        shape,
        periodic,
        allows_source=not (is_homogeneous or backbone.is_phase_equivariant),
    )
    is_biased = is_controlled or step.fine_scale_std >= MAX_RESOLVED_FINE_SCALE_STD
    min_std = is_biased * MIN_BIASED_RESIDUAL_FRACTION * step.persistence_error
    backbone = replace(
        backbone,
        has_source=step.has_source,
        linear_error=step.linear_error,
        residual_std=max(step.linear_error, min_std, MIN_RESIDUAL_STD),
        persistence_error=step.persistence_error,
        fine_scale_std=step.fine_scale_std,
        wavenumber=step.wavenumber,
        derivative_scales=step.derivative_scales,
    )
    weights = np.einsum("...tio->toi...", step.matrices)
    weights = weights / (backbone.residual_std * backbone.constants.linear_gain)
    return backbone, jnp.asarray(np.stack([weights.real, weights.imag]).astype(np.float32).ravel())


def _classify_channels(layout: Layout, is_controlled: bool) -> tuple[tuple[int, ...], ...]:
    """The indices of a step's fields and of its scalars, without repeats of constant inputs."""
    state_count = autoregressive.count_step_channels(layout)[1]
    channels = list(enumerate(layout.channels))
    fields: list[int] = []
    scalars: list[int] = []
    for frame in [*reversed(range(layout.history)), *[layout.history] * (not is_controlled)]:
        is_latest, is_next = frame == layout.history - 1, frame == layout.history
        for index, variable in channels[state_count * is_next :]:
            step_index = frame * len(channels) + index - state_count * is_next
            if variable.name == FRAME_TIME:
                scalars += [step_index] * (frame > 0)
            elif is_latest or ("time" in variable.dims if is_next else variable.is_time_dependent):
                (fields if variable.dims else scalars).append(step_index)
    return tuple(fields), tuple(scalars)


def _collect_scalars(layout: Layout, cases: TrainingData, channels: tuple[int, ...]) -> np.ndarray:
    """The scalar inputs of every step, of shape (steps, scalars)."""
    if not channels:
        return np.zeros((1, 0))
    first_point = np.s_[:, :, *[slice(1)] * (len(layout.dims) - 1)]
    points = np.concatenate([chunk[first_point].copy() for chunk in iterate_chunks(cases)])
    steps = _iterate_step_inputs(layout, points)
    return np.concatenate([get_scalars(inputs, channels) for inputs, _ in steps])


def _count_distinct(values: np.ndarray) -> int:
    """Values that differ by less than a hundredth of the range do not determine a polynomial."""
    return len(np.unique(np.round(100 * (values - values.min()) / (np.ptp(values) or 1))))


def _iterate_step_inputs(layout: Layout, cases: TrainingData) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of the inputs of each step, as in `scan_frames`, and of the states that follow."""
    history, state_count = layout.history, autoregressive.count_step_channels(layout)[1]
    for chunk in iterate_chunks(cases):
        starts = np.arange(chunk.shape[1] - history)
        for part in iterate_chunk_slices(len(starts), chunk[:, 0].size):
            *past, following = (
                chunk[:, starts[part] + offset].reshape(-1, *chunk.shape[2:])
                for offset in range(history + 1)
            )
            next_states, next_inputs = np.split(following, [state_count], axis=-1)
            yield np.concatenate([*past, next_inputs], -1), next_states


def _convert_steps(
    backbone: SpectralBackbone, step_inputs: np.ndarray, next_states: np.ndarray
) -> structure.Steps:
    fields, terms = backbone.split_inputs(step_inputs)
    fields, next_states = (
        spectral.resample_channels(values.astype(float), backbone.internal_shape)
        for values in (fields, backbone.to_channels(next_states))
    )
    terms = np.broadcast_to(terms, (fields.shape[1], terms.shape[1]))
    return structure.Steps(fields, terms, next_states)
