"""A trained model: its predictions as a JAX function and as labeled data, saving and loading."""

import html
import logging
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike
from pydantic import PositiveInt

from ftxlib._core import memory
from ftxlib._core.types import Weights
from ftxlib.data import Layout
from ftxlib.data.encoding import broadcast_to_grid, encode
from ftxlib.data.layout import FRAME_TIME
from ftxlib.data.missing_values import build_required_mask
from ftxlib.diffusion import Sampler
from ftxlib.models import pipeline, registry
from ftxlib.models.base import Architecture, get_weight_shapes
from ftxlib.models.gaps import split_mask
from ftxlib.models.inference import derive_key, generate
from ftxlib.models.labeling import to_dataset
from ftxlib.models.record import TrainingRecord
from ftxlib.models.request import Signature, check_axis_order, check_finer_grid, parse_request
from ftxlib.models.serialization import read_model, report_invalid_config, write_model
from ftxlib.models.summary import build_summary
from ftxlib.settings import settings, to_complete_json, to_json

logger = logging.getLogger(__name__)


@settings
class PredictionOptions:
    """Validates the arguments that `predict`, `apply` and `refine` share."""

    members: PositiveInt | None = None
    frames: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    sampler: Sampler | None = None


@partial(
    jax.tree_util.register_dataclass, data_fields=["weights"], meta_fields=["architecture", "run"]
)
@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A trained model, as `train` and `load` return it: a pytree whose leaves are its weights.

    Attributes:
        architecture: The settings, the data layout, and everything else that is not trained.
        weights: The float32 arrays, by their dotted path in the network.
        run: The record of the training: its recipe, time, and loss and validation curves.
    """

    architecture: Architecture
    weights: Weights
    run: TrainingRecord

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(cls, ["weights"], ["architecture", "run"])

    @property
    def parameters(self) -> int:
        """The number of trained parameters."""
        return sum(weight.size for weight in self.weights.values())

    @property
    def kind(self) -> str:
        """The name of the settings class, such as "WDNO"."""
        return type(self.architecture.settings).__name__

    def __repr__(self) -> str:
        layout = self.architecture.layout
        grid = " x ".join(f"{axis.size} {axis.name}" for axis in layout.axes)
        return (
            f"<{self.kind}: {', '.join(layout.inputs)} -> {', '.join(layout.outputs)} on {grid}, "
            f"{self.parameters:,} parameters>"
        )

    def summary(self) -> dict[str, str]:
        """Describe the inputs and outputs, every stored setting, the training and its errors.

        Returns:
            Rows of text by their heading. A notebook shows them as a table.
        """
        size = {"model": f"{self.kind}, {self.parameters:,} parameters"}
        return size | build_summary(self.architecture, self.run)

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (cell("th", key) + cell("td", html.escape(t)) for key, t in self.summary().items())
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"

    def apply(
        self,
        inputs: Mapping[str, ArrayLike],
        key: PRNGKeyArray | None = None,
        *,
        frames: int | None = None,
        sampler: Sampler | None = None,
    ) -> dict[str, Array]:
        """Predict as a pure JAX function, which works under `jit`, `vmap` and `grad`.

        With `key=jax.random.key(seed)` it agrees with `predict(seed=seed, check=False)`. It checks
        shapes, but not values or coordinates. It computes in float32 unless `jax_enable_x64` is
        on, which limits a variable with a large offset.

        Args:
            inputs: Arrays by name, in physical units, of shape (*batch, *dims). Their batch axes
                broadcast against each other. A model trained with `observed` also takes its
                outputs, with NaN where they are unknown. Missing values and "frame_time" are as
                in `predict`.
            key: The random key of a generative model, by default `jax.random.key(0)`. Each case
                in the batch gets independent noise from it.
            frames: The length of an autoregressive rollout, the given frames included.
            sampler: The fields of the model's sampler to change.

        Returns:
            The outputs by name, in physical units, of shape (*batch, *grid).

        Raises:
            TypeError: If an input is missing or unknown.
            ValueError: If a shape does not fit the model's grid.
        """
        frames = PredictionOptions(frames=frames, sampler=sampler).frames
        signature = self._get_signature("apply")
        if not isinstance(inputs, Mapping) or any(hasattr(a, "dims") for a in inputs.values()):
            raise TypeError(f"Call {signature.usage} with plain arrays. `predict` takes xarray's.")
        signature.check_names(inputs)
        arrays = {name: jnp.asarray(array) for name, array in inputs.items()}
        layout = signature.select_layout(
            signature.layout.infer_sizes(arrays), frames, FRAME_TIME in arrays
        )
        if layout.shape[layout.has_time :] != signature.layout.shape[layout.has_time :]:
            check_axis_order(signature.layout, {name: a.shape for name, a in arrays.items()})
        sampler = self.architecture.resolve_sampler(sampler)
        key = jax.random.key(0) if key is None else key
        return _apply(self.architecture, layout, sampler, bool(frames), self.weights, arrays, key)

    def predict(
        self,
        data: xr.Dataset | None = None,
        /,
        *,
        seed: ArrayLike = 0,
        members: int | None = None,
        frames: int | None = None,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
        check: bool = True,
        **inputs: ArrayLike,
    ) -> xr.Dataset:
        """Predict the outputs, as labeled data.

        Args:
            data: A Dataset with the inputs. An initial condition NAME0 may be left out, and is
                then the first frames of NAME.
            seed: One integer, or one for each case. The noise of a sample depends on neither
                `batch_size` nor the number of members.
            members: The size of an ensemble, which adds the dim "member" after "sample".
            frames: The length of an autoregressive rollout, the given frames included.
            sampler: The fields of the model's sampler to change.
            batch_size: The largest number of samples on a device at a time. It only limits memory.
            check: Whether to raise for a non-finite or diverged sample. If False, the result has
                the boolean coordinate "diverged".
            **inputs: Arrays or DataArrays by name, in physical units, with an optional leading
                axis of cases. They override those in `data`. A WNO or an FNO also takes a finer
                grid of the same domain. A model trained with `observed` also takes its outputs,
                with NaN where they are unknown. An input may be NaN under its fixed mask, and
                elsewhere if it had gaps in training. A model that takes uneven intervals as an
                input gets the times from `frame_time`, of shape ([cases,] frames), or from `data`.

        Returns:
            The outputs, with the dims (sample, member, *grid), of which the first two are
            optional, and with NaN under a fixed mask. They have double precision if their given
            values do, or if their mean exceeds 100 standard deviations.

        Raises:
            PredictionError: If a frame is not finite, or its RMS exceeds the limit that
                `Architecture.divergence_factor` describes.
            TypeError: If an input is missing or unknown.
            ValueError: If an input does not fit the model's grid, is not finite, or contradicts
                another.
        """
        options = PredictionOptions(
            members=members, frames=frames, batch_size=batch_size, sampler=sampler
        )
        architecture, signature = self.architecture, self._get_signature("predict")
        sampler = architecture.resolve_sampler(sampler)
        if members and not sampler:
            raise ValueError(
                f"This {self.kind} is deterministic without a sampler, so members={members} would "
                "be identical. Use a WDNO, or give a ControlWDNO a sampler=."
            )
        hint = "Ask for fewer cases, members or frames at a time."
        rollout_bytes = 4 * math.prod(architecture.layout.shape[1:]) * (options.frames or 0)
        memory.check_available_memory(rollout_bytes, f"A rollout of {frames} frames", hint)

        request = parse_request(signature, data, inputs, options.frames)
        check_finer_grid(architecture.layout, request, inputs)
        architecture.check_inputs(request.arrays)
        if check:
            architecture.check_distribution(request.arrays)
        layout, counts = request.layout, (request.case_count, options.members or 1)
        memory.check_available_memory(
            4 * counts[1] * layout.case_size * (counts[0] + 6),
            f"A prediction of shape {(*counts, *layout.shape)}",
            hint,
        )
        activation_size = architecture.estimate_activation_size(layout)
        if frames:  # the network sees one window at a time
            window_size = layout.case_size // layout.shape[0] * architecture.layout.shape[0]
            activation_size = min(activation_size, window_size)
        job = pipeline.Job(
            layout,
            request.load_fields,
            pipeline.derive_seeds(seed, *counts),
            pipeline.select_batch_size(math.prod(counts), activation_size, options.batch_size),
        )
        outputs, is_diverged = pipeline.predict_outputs(
            architecture, self.weights, job, sampler, is_rollout=bool(frames), check=check
        )
        return to_dataset(request, outputs, None if check else is_diverged, bool(members))

    def refine(self, *args: Any, **kwargs: Any) -> xr.Dataset:
        """Upsample a prediction. Only a model trained from `SuperResolution` implements it.

        Args:
            *args: See `SuperResolutionModel.refine`.
            **kwargs: Likewise.

        Returns:
            The outputs on a finer grid.
        """
        raise TypeError(f"This {self.kind} cannot refine. Train an ftx.SuperResolution().")

    def control(self, *args: Any, **kwargs: Any) -> xr.Dataset:
        """Plan a force. Only a model trained from `ControlWDNO` implements it.

        Args:
            *args: See `ControlModel.control`.
            **kwargs: Likewise.

        Returns:
            The inputs, with the planned force.
        """
        raise TypeError(f"This {self.kind} only predicts. To plan, train an ftx.ControlWDNO().")

    def save(self, folder: str | os.PathLike) -> None:
        """Write `config.json` and `model.safetensors`, atomically replacing any model there.

        Args:
            folder: The directory, which is created if needed.

        Raises:
            FileExistsError: If it holds another program's `config.json` or `model.safetensors`.
            TimeoutError: If a process that died while saving left its lock file there.
            ValueError: If a user-defined settings class has the name of another registered kind.
        """
        registry.check_name_is_available(type(self.architecture.settings))
        config = {
            "model": self.kind,
            "architecture": to_complete_json(self.architecture),
            "run": to_json(self.run),
        }
        write_model(Path(folder).expanduser(), config, jax.device_get(self.weights))
        if not registry.find_registration(self.kind):
            logger.warning("To load %s, first call ftx.register_model for %s.", folder, self.kind)

    def _get_signature(self, method: str) -> Signature:
        architecture = self.architecture
        return Signature(
            method,
            architecture.layout,
            architecture.resolve_layout,
            architecture.accepts_observations,
            architecture.accepts_frame_times,
            accepts_any_orientation=True,
        )

    def _probe(
        self, data: xr.Dataset, sampler: Sampler | None, objective: Callable | None
    ) -> list[xr.DataArray]:
        """Run each of the model's networks once on complete cases, for a recipe's fingerprint."""
        return list(self.predict(data, sampler=sampler, check=False).data_vars.values())


def create_model(architecture: Architecture, weights: Weights, run: TrainingRecord) -> Model:
    """An instance of the `Model` class that is registered for the architecture's settings."""
    registration = registry.find_inherited_registration(type(architecture.settings))
    return ((registration and registration.model_type) or Model)(architecture, weights, run)


def load(folder: str | os.PathLike) -> Model:
    """Open a model that `Model.save` wrote, with this or an earlier release.

    Args:
        folder: The directory that holds `config.json` and `model.safetensors`.

    Returns:
        The model.

    Raises:
        FileNotFoundError: If a file is missing.
        ValueError: If a file is corrupt or was edited, its format is newer than this release, or
            the kind of model is not registered.
    """
    config, weights = read_model(directory := Path(folder).expanduser())
    if not (registration := registry.find_registration(config["model"])):
        raise ValueError(
            f"{folder} holds a {config['model']}, which is not a registered kind. If that class is "
            "your own, define it and call ftx.register_model for it. Otherwise upgrade ftxlib."
        )
    with report_invalid_config(directory):
        fields, run = config["architecture"], TrainingRecord(**config["run"])
        fields["settings"] = registration.settings_type(**fields["settings"])
        architecture = registration.architecture_type(**fields)
    if {name: weight.shape for name, weight in weights.items()} != get_weight_shapes(architecture):
        raise ValueError(
            f"The weights in {folder} do not fit its config.json. Restore the original."
        )
    return create_model(architecture, jax.device_put(weights), run)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _apply(
    architecture: Architecture,
    layout: Layout,
    sampler: Sampler | None,
    is_rollout: bool,
    weights: Weights,
    inputs: dict[str, Array],
    key: PRNGKeyArray,
) -> dict[str, Array]:
    batch_shapes, case_shapes = {}, {}
    for name, array in inputs.items():
        case_shapes[name] = shape = tuple(axis.size for axis in layout.get_axes(name))
        batch_shapes[name] = array.shape[: max(array.ndim - len(shape), 0)]
        if array.shape != (*batch_shapes[name], *shape):
            raise ValueError(
                f"{name!r} must have the shape (*batch, {', '.join(map(str, shape))}) for the dims "
                f"{layout.get_dims(name)}, got {array.shape}."
            )
    batch_shape = np.broadcast_shapes(*batch_shapes.values())
    arrays = {
        name: jnp.broadcast_to(inputs[name], (*batch_shape, *shape)).reshape(-1, *shape)
        for name, shape in case_shapes.items()
    }
    given = broadcast_to_grid(layout, arrays, jnp)
    values, mask = split_mask(encode(layout, given, jnp), build_required_mask(layout))
    keys = jax.vmap(partial(derive_key, key))(jnp.arange(len(values), dtype=jnp.uint32))
    fields = generate(architecture, sampler, is_rollout, weights, values, mask, keys)
    outputs = pipeline.decode_outputs(architecture, fields, given, jnp)
    return {name: array.reshape(*batch_shape, *layout.shape) for name, array in outputs.items()}
