"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight array's gradient covariances."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from ftxlib._core.types import Weights

DEFAULT_BETAS = (0.9, 0.99)
DEFAULT_PRECONDITIONER_INTERVAL = 20
EPSILON = 1e-12  # added to the denominator of Adam's update
INITIAL_BASIS_UPDATES = 3  # the first steps all update the eigenbases, which start as identities
MAX_PRECONDITIONER_DIM = 1024  # a longer axis is not preconditioned
EIGENVALUE_SHIFT = 1e-7  # relative to the trace; keeps the QR input of full rank


class ArrayState(NamedTuple):
    """Optimizer state of one array. The moments are in the eigenbasis; dicts are keyed by axis."""

    first_moment: Array
    second_moment: Array
    covariances: dict[int, Array]
    eigenbases: dict[int, Array]


def soap(
    learning_rate: optax.ScalarOrSchedule,
    betas: tuple[float, float] = DEFAULT_BETAS,
    preconditioner_interval: int = DEFAULT_PRECONDITIONER_INTERVAL,
) -> optax.GradientTransformation:
    """Build the SOAP optimizer for a flat dict of weights. `Training` describes the arguments."""
    update_moments = jax.vmap(partial(_update_moments, betas))

    def init(weights: Weights) -> tuple[Array, list[ArrayState]]:
        states = [jax.vmap(_init_state)(stack) for stack in _stack_by_shape(weights)]
        return jnp.zeros((), jnp.int32), states

    def update(gradients: Weights, optimizer_state: tuple, _: Any = None) -> tuple[Weights, tuple]:
        step = optimizer_state[0] + 1
        states = list(map(update_moments, optimizer_state[1], _stack_by_shape(gradients)))
        is_due = (step % preconditioner_interval == 0) | (step <= INITIAL_BASIS_UPDATES)
        states = lax.cond(is_due, _update_all_eigenbases, lambda unchanged: unchanged, states)
        bias_correction = jnp.sqrt(1 - betas[1] ** step) / (1 - betas[0] ** step)
        updates: Weights = {}
        for names, state in zip(_group_names_by_shape(gradients), states, strict=True):
            stack = bias_correction * state.first_moment / (jnp.sqrt(state.second_moment) + EPSILON)
            stack = jax.vmap(partial(_rotate_axes, inverse=True))(stack, state.eigenbases)
            updates |= dict(zip(names, stack, strict=True))
        return updates, (step, states)

    scaling = optax.scale_by_learning_rate(learning_rate)
    return optax.chain(optax.GradientTransformation(init, update), scaling)  # type: ignore[arg-type]


def _group_names_by_shape(weights: Weights) -> list[list[str]]:
    groups: dict[tuple[int, ...], list[str]] = {}
    for name in sorted(weights):
        groups.setdefault(weights[name].shape, []).append(name)
    return list(groups.values())


def _stack_by_shape(weights: Weights) -> list[Array]:
    """Stack arrays of equal shape: one vectorized update for all compiles much faster."""
    return [
        jnp.stack([weights[name] for name in names]) for names in _group_names_by_shape(weights)
    ]


def _init_state(array: Array) -> ArrayState:
    sizes = {
        axis: size
        for axis, size in enumerate(array.shape)
        if 1 < size <= MAX_PRECONDITIONER_DIM and array.ndim > 1
    }
    covariances = {axis: jnp.zeros((size, size)) for axis, size in sizes.items()}
    eigenbases = {axis: jnp.eye(size) for axis, size in sizes.items()}
    return ArrayState(0 * array, 0 * array, covariances, eigenbases)


def _rotate_axes(array: Array, bases: dict[int, Array], inverse: bool = False) -> Array:
    for axis, basis in bases.items():
        array = jnp.moveaxis(jnp.tensordot(array, basis, (axis, int(inverse))), -1, axis)
    return array


def _update_moments(betas: tuple[float, float], state: ArrayState, gradient: Array) -> ArrayState:
    def compute_covariance(axis: int) -> Array:
        rows = jnp.moveaxis(gradient, axis, 0).reshape(gradient.shape[axis], -1)
        return rows @ rows.T

    (beta1, beta2), rotated = betas, _rotate_axes(gradient, state.eigenbases)
    return ArrayState(
        beta1 * state.first_moment + (1 - beta1) * rotated,
        beta2 * state.second_moment + (1 - beta2) * rotated**2,
        {
            axis: beta2 * covariance + (1 - beta2) * compute_covariance(axis)
            for axis, covariance in state.covariances.items()
        },
        state.eigenbases,
    )


def _update_all_eigenbases(states: list[ArrayState]) -> list[ArrayState]:
    # Not vmap: on a CPU a batched QR blocks on the thread pool that it runs in, so one on each core
    # deadlocks.
    return [lax.map(_update_eigenbases, state) for state in states]


def _update_eigenbases(state: ArrayState) -> ArrayState:
    """Take one step of subspace iteration, and transform the moments to the new bases."""
    eigenbases, rotations = {}, {}
    for axis, basis in state.eigenbases.items():
        covariance = state.covariances[axis]
        image = covariance / (jnp.trace(covariance) + 1e-30) @ basis + EIGENVALUE_SHIFT * basis
        eigenbases[axis] = jnp.linalg.qr(image[:, jnp.argsort(-(basis * image).sum(0))])[0]
        rotations[axis] = basis.T @ eigenbases[axis]
    squared_rotations = {axis: rotation**2 for axis, rotation in rotations.items()}
    second_moment = _rotate_axes(state.second_moment, squared_rotations)
    first_moment = _rotate_axes(state.first_moment, rotations)
    return ArrayState(first_moment, second_moment, state.covariances, eigenbases)
