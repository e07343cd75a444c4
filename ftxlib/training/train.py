"""`train`: from settings and data to a model."""

import logging
import math
import os
import time
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import PRNGKeyArray

from ftxlib._core.types import Fields, Scalar, Weights
from ftxlib.data import Layout, augment_batch, read
from ftxlib.data.conventions import Names, canonicalize_dim_name
from ftxlib.data.formats.arrays import Axes
from ftxlib.data.periodicity import drop_duplicate_endpoints
from ftxlib.data.splitting import Indices, split_indices
from ftxlib.data.stored_order import restore_stored_order
from ftxlib.models import Architecture, Model, ModelSettings
from ftxlib.models.base import initialize_weights, merge_weights
from ftxlib.models.model import create_model
from ftxlib.models.record import TrainingRecord
from ftxlib.physics import Physics
from ftxlib.settings import to_json
from ftxlib.training.control_task import ControlTask
from ftxlib.training.loop import Progress, RunContext, run_stage
from ftxlib.training.options import Training
from ftxlib.training.physics_task import PhysicsTask
from ftxlib.training.tasks import Roles, Stage, TrainingTask
from ftxlib.training.validation import Validator, parse_validation_data, select_default_fraction

logger = logging.getLogger(__name__)

TASKS: dict[str, type[TrainingTask]] = {
    "supervised": TrainingTask,
    "physics": PhysicsTask,
    "control": ControlTask,
}
TASK_OPTION_HINTS = {
    "physics": "an operator, such as ftx.WNO()",
    "replay": "a model that plans, ftx.ControlWDNO()",
    "objective": "a model that plans, ftx.ControlWDNO()",
}


def train(
    model: ModelSettings,
    data: Any,
    *,
    inputs: Names | None = None,
    outputs: Names | None = None,
    history: int | None = None,
    axes: Axes = None,
    physics: Physics | None = None,
    replay: Callable[..., Any] | None = None,
    objective: Callable[..., Any] | None = None,
    validation: Any = None,
    minutes: float | None = None,
    checkpoints: bool | str | os.PathLike = True,
    checkpoint_seconds: float = 30,
    retrain: bool = False,
    progress: bool = True,
    **options: Any,
) -> Model:
    """Train a new model.

    Args:
        model: The settings, such as `WDNO()`.
        data: A Dataset with a "sample" dim, or anything that `read` takes. NaN marks a missing
            value. The model keeps the order and the direction of its spatial axes.
        inputs: The names of the inputs, in place of the Dataset's attribute. NAME0 is the initial
            condition of the output NAME, or NAME_initial if another variable is called NAME0. The
            default is the initial conditions, per-case scalars, fields without a "sample" dim,
            and forces on intervals. Any other field may leak an output, and requires this argument.
        outputs: The names of the outputs, likewise. The default is every trajectory.
        history: The number of given frames of a trajectory.
        axes: The axes of a plain array, as in `read`.
        physics: An equation whose residual an operator also minimizes. The output may then be
            missing from `data`, or NaN wherever it is unknown.
        replay: For a `ControlWDNO`, a solver that takes the inputs by name, as NumPy arrays, and
            returns the trajectories.
        objective: For a `ControlWDNO`, a JAX function (u, f) of one case, which its policy network
            minimizes in place of tracking targets.
        validation: The fraction of the cases to hold out, or other data. The default is a tenth
            and at most 128 cases, or none with `physics`.
        minutes: A time budget, compilation included, in place of `steps`.
        checkpoints: The directory for checkpoints, True for the cache, or False for none. The same
            call resumes from them, and returns the stored result if the run has finished.
        checkpoint_seconds: The interval between checkpoints.
        retrain: Whether to train again if the same run has finished.
        progress: Whether to show a progress bar.
        **options: The fields of `Training`, such as steps, batch_size, learning_rate and seed.

    Returns:
        The trained model.

    Raises:
        TrainingError: If the loss becomes non-finite.
        TypeError: If the model does not support an option.
        ValueError: If the data does not fit the model, or an option is invalid.
    """
    start_time = time.perf_counter()
    if not isinstance(model, ModelSettings):
        raise TypeError(f"model must be settings such as ftx.WDNO(), got {model!r}.")
    if minutes is not None and ("steps" in options or not 0 < minutes < math.inf):
        raise ValueError(f"Give either steps or a positive number of minutes; got {minutes=}.")
    task = _create_task(model, physics=physics, replay=replay, objective=objective)
    training = resolve_training(model, Training(**options))
    context = RunContext(type(model).__name__, checkpoints, checkpoint_seconds, retrain, progress)

    data = _read_data(data, axes)
    if validation is None:
        validation = select_default_fraction(data) if task.has_default_validation else 0
    case_indices, validation_source = _split_cases(data, validation, axes)
    layout, dataset = task.prepare_data(data, Roles(inputs, outputs, history), case_indices)
    _check_missing_values(model, layout)
    validation_dataset = validation_source and parse_validation_data(layout, *validation_source)

    with jax.enable_x64(False):
        architecture_options = task.get_architecture_options(layout, dataset)
        architecture = model.build_architecture(layout, dataset, **architecture_options)
        _log_unknown_frames(architecture)
        architecture, fitted_weights = architecture.fit_structure(dataset, validation_dataset)
        weights = initialize_weights(architecture, training.seed) | fitted_weights
        validator = (
            Validator(architecture, validation_dataset, weights) if validation_dataset else None
        )
        total, replay_count = Progress(steps=0), 0
        for stage in task.generate_stages(architecture, dataset, weights, training):
            trained_weights, stage_progress = run_stage(
                partial(_compute_stage_loss, architecture, stage, dict(weights)),
                {name: w for name, w in weights.items() if name.startswith(stage.weight_prefix)},
                stage.dataset,
                _resolve_soap_options(architecture, stage),
                context,
                start_time=start_time,
                minutes=minutes and minutes * stage.time_fraction,
                validator=validator if stage.is_primary else None,
                save_final_checkpoint=stage.is_checkpointed_at_end,
            )
            weights.update(trained_weights)
            _accumulate_progress(total, stage_progress, stage.is_primary)
            replay_count += stage.replay_count
            start_time = time.perf_counter()

    training = replace(training, steps=total.steps)
    record = TrainingRecord(
        recipe={"model": to_json(model), "cases": len(dataset), "training": to_json(training)},
        seconds=round(total.seconds, 2),
        compile_seconds=round(total.compile_seconds, 2),
        replays=replay_count,
        losses=total.compute_loss_curve(),
        validation={
            name: tuple((step, errors[index]) for step, errors in total.validation)
            for index, name in enumerate(layout.outputs)
            if total.validation
        },
    )
    return create_model(architecture, weights, record)


def resolve_training(model: ModelSettings, training: Training) -> Training:
    """`training`, with the model's default optimizer unless it names one."""
    return replace(training, optimizer=training.optimizer or model.default_optimizer)


def _resolve_soap_options(architecture: Architecture, stage: Stage) -> Training:
    options = stage.options
    defaults = (
        architecture.soap_defaults if stage.is_primary and options.optimizer == "soap" else {}
    )
    return replace(options, **{name: getattr(options, name) or v for name, v in defaults.items()})


def _create_task(model: ModelSettings, **options: Any) -> TrainingTask:
    """The first of the model's tasks that takes all the options that are set."""
    options = {name: value for name, value in options.items() if value is not None}
    task_types = [TASKS[name] for name in model.task_names]
    for task_type in task_types:
        if options.keys() <= {field.name for field in fields(task_type)}:
            return task_type(**options)
    supported = {field.name for task_type in task_types for field in fields(task_type)}
    name = min(options.keys() - supported)
    raise TypeError(f"{name}= needs {TASK_OPTION_HINTS[name]}; got {type(model).__name__}.")


def _check_missing_values(model: ModelSettings, layout: Layout) -> None:
    names = [v.name for v in layout.variables if v.fixed_mask or v.gaps != "none"]
    if names and not model.supports_missing_values:
        raise ValueError(
            f"A {type(model).__name__} needs complete data, but {names} have missing values (NaN). "
            "Fill them, or train a WDNO, a SteppingWDNO, a WNO or an FNO."
        )


def _log_unknown_frames(architecture: Architecture) -> None:
    for variable in architecture.layout.variables:
        if variable.unknown_frames and not architecture.is_autoregressive:
            logger.warning(
                "No training case has the frames %s of %r, so they are predicted as NaN. An "
                "autoregressive model, or ftx.windows, predicts any number of frames.",
                list(variable.unknown_frames),
                variable.name,
            )


def _read_data(source: Any, axes: Axes) -> xr.Dataset:
    """The data with the dims "sample" and "time", and with its own order of the other axes."""
    if isinstance(source, xr.Dataset) and not axes and "sample" in source.dims:
        has_time_alias = any(canonicalize_dim_name(str(dim)) == "time" for dim in source.dims)
        if "time" in source.dims or not has_time_alias:
            return drop_duplicate_endpoints(source)
    data = read(source, axes=axes, load=False)  # an array or a mapped file is not copied
    for note in data.attrs.get("notes", "").splitlines():
        if not note.startswith("Reversed "):  # that is undone below
            logger.warning(note)
    return restore_stored_order(data)


def _split_cases(
    data: xr.Dataset, validation: Any, axes: Axes
) -> tuple[Indices, tuple[xr.Dataset, Indices | None] | None]:
    """The indices of the training cases, and the validation data with its indices."""
    all_indices = np.arange(data.sizes.get("sample", 0))
    if not isinstance(validation, int | float):
        return all_indices, (_read_data(validation, axes), None)
    if not validation:
        return all_indices, None
    training_indices, validation_indices = split_indices(data, validation)
    if not len(training_indices):
        raise ValueError(f"validation={validation} leaves no case to train on. Use less.")
    return training_indices, (data, validation_indices)


def _compute_stage_loss(
    architecture: Architecture,
    stage: Stage,
    frozen_weights: Weights,
    weights: Weights,
    batch: Fields,
    key: PRNGKeyArray,
) -> Scalar:
    symmetry_key, key = jax.random.split(key)
    if stage.options.augment:
        batch = augment_batch(architecture.layout, batch, symmetry_key)
    return stage.loss_fn(merge_weights(architecture, frozen_weights | weights), batch, key)


def _accumulate_progress(total: Progress, stage: Progress, is_primary: bool) -> None:
    if is_primary:
        total.validation += [(total.steps + step, errors) for step, errors in stage.validation]
        total.losses += stage.losses
        total.steps = total.completed_steps
    total.seconds += stage.seconds
    total.compile_seconds += stage.compile_seconds
