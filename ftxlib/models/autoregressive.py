"""Autoregressive rollout, frame by frame, and its training on short unrolled windows."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ftxlib._core import batching
from ftxlib._core.types import Fields
from ftxlib.data import Layout
from ftxlib.data.layout import FRAME_TIME
from ftxlib.models.gaps import clear_fixed_mask

Frame = Float[Array, "batch *space channels"]
IncrementFn = Callable[[Frame, Int[Array, ""]], tuple[Frame, Any]]

UNROLL_STEP_COUNT = 3  # in training, so that the network sees its own errors
MAX_INPUT_NOISE_STD = 0.005  # in training; a step that has seen no noise may amplify it


def check_autoregressive_layout(layout: Layout) -> None:
    if len(layout.dims) == 1 or not layout.has_only_state_outputs:
        raise ValueError(
            "An autoregressive model needs outputs over time and space, each with its first frames "
            f"among the inputs. This data maps {list(layout.inputs)} to {list(layout.outputs)} "
            f"over {layout.dims}. Use ftx.WDNO() or ftx.WNO()."
        )


def check_uniform_times(layout: Layout, kind: str) -> None:
    if layout.interval_range:
        shortest, longest = layout.interval_range
        raise ValueError(
            f"A {kind} learns one time step, but the intervals of 'time' range from {shortest:g} "
            f"to {longest:g}. Select or interpolate evenly spaced frames."
        )


def count_step_channels(layout: Layout) -> tuple[int, int]:
    """The numbers of channels that one step reads and predicts."""
    input_count = int(layout.get_role_mask("input").sum())
    return layout.history * len(layout.channels) + input_count, len(layout.channels) - input_count


def sample_training_windows(
    layout: Layout,
    fields: Fields,
    key: PRNGKeyArray,
    step_count: int = UNROLL_STEP_COUNT,
    noisy_fraction: float = 1.0,
) -> tuple[Fields, Bool[Array, " batch"]]:
    """Sample as many short windows as there are cases, and mark those that get input noise.

    Early frames are oversampled, since their errors persist longer. So are frames with high peaks,
    which are rare and hard. A window needs values in each given frame, and in some later one.
    """
    time_key, *noise_keys = jax.random.split(key, 3)
    length = min(layout.history + step_count, fields.shape[1])
    state_count, start_count = count_step_channels(layout)[1], fields.shape[1] - length + 1
    power = fields[:, :start_count, ..., :state_count] ** 2
    peaks = jnp.nan_to_num(power).reshape(len(fields), start_count, -1).max(-1)
    weights = ((1 + peaks) * np.diff(np.arange(start_count + 1) ** (2 / 3))).ravel()
    if layout.has_missing_values:
        has_values = ~jnp.isnan(fields[..., :state_count]).all(range(2, fields.ndim - 1))
        has_values = has_values[:, np.arange(start_count)[:, None] + np.arange(length)]
        given, later = jnp.split(has_values, [layout.history], axis=2)
        # Not zero, since a batch may have no such window.
        weights = jnp.where((given.all((2, 3)) & later.any((2, 3))).ravel(), weights, 1e-20)
    indices = jax.random.choice(time_key, len(weights), (len(fields),), p=weights / weights.sum())
    case_indices, starts = indices[:, None] // start_count, indices[:, None] % start_count
    windows = batching.shard_batch(fields[case_indices, starts + np.arange(length)])

    history = np.s_[:, : layout.history, ..., :state_count]
    noise, is_noisy = sample_input_noise(windows[history].shape, noise_keys, noisy_fraction)
    return windows.at[history].add(noise), is_noisy


def sample_input_noise(
    shape: tuple[int, ...], keys: Sequence[PRNGKeyArray], noisy_fraction: float
) -> tuple[Array, Bool[Array, " batch"]]:
    """White noise of a random level for a fraction of the cases, from two keys, and those cases."""
    uniform = jax.random.uniform(keys[0], (shape[0], *[1] * (len(shape) - 1)))
    stds = MAX_INPUT_NOISE_STD * jnp.maximum(1 - (1 - uniform) / noisy_fraction, 0) ** 4
    return stds * jax.random.normal(keys[1], shape), stds.ravel() > 0


def clear_interval(layout: Layout, frame: Frame) -> Frame:
    """Hide the interval before the first given frame, on which no later frame depends."""
    if not layout.interval_range:
        return frame
    return frame.at[..., layout.get_channel_slice(FRAME_TIME)].set(0)


def scale_increment(layout: Layout, step_inputs: Frame, increment: Array) -> Array:
    """Multiply by the step's interval over the mean one, so that the network predicts a rate."""
    if not layout.interval_range:
        return increment
    index = layout.get_channel_slice(FRAME_TIME).start - len(layout.channels)
    ratio = 1 + step_inputs[..., index].reshape(len(step_inputs), -1)[:, 0]
    return ratio.reshape(-1, *[1] * (increment.ndim - 1)) * increment


def scan_frames(layout: Layout, fields: Fields, increment_fn: IncrementFn) -> tuple[Fields, Any]:
    """`fields` with its states predicted, and the stacked auxiliary results of `increment_fn`.

    `increment_fn` takes the last `history` frames and the next frame's inputs as channels, and the
    index of the step.
    """
    history, state_count = layout.history, count_step_channels(layout)[1]

    def step(past_frames: list[Frame], step_data: tuple[Frame, Array]) -> tuple[list[Frame], Any]:
        inputs, step_index = step_data
        step_inputs = [clear_interval(layout, past_frames[0]), *past_frames[1:], inputs]
        increment, auxiliary = increment_fn(jnp.concatenate(step_inputs, -1), step_index)
        frame = jnp.concatenate([past_frames[-1][..., :state_count] + increment, inputs], -1)
        frame = clear_fixed_mask(layout, frame)
        return [*past_frames[1:], frame], (frame, auxiliary)

    inputs = fields[:, history:, ..., state_count:].swapaxes(0, 1)
    first_frames = list(jnp.unstack(fields[:, :history], axis=1))
    frames, auxiliaries = lax.scan(step, first_frames, (inputs, jnp.arange(len(inputs))))[1]
    return jnp.concatenate([fields[:, :history], frames.swapaxes(0, 1)], 1), auxiliaries
