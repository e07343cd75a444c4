"""A few numbers that change when the solver, the network or the sampler does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from ftxlib._book.recipes import Recipe
from ftxlib.data import infer_layout
from ftxlib.data.encoding import encode_dataset
from ftxlib.diffusion import Sampler
from ftxlib.models import Model
from ftxlib.models.base import get_weight_shapes
from ftxlib.models.model import create_model
from ftxlib.models.record import TrainingRecord

TOLERANCE = 1e-4  # of a variable's RMS: above round-off on any device, far below a model's error
MAX_SAMPLER_STEPS = 2
# With random weights an autoregressive rollout diverges, so only its first steps are reproducible.
RANDOM_ROLLOUT_STEPS = 3


def compute_fingerprint(recipe: Recipe, model: Model | None = None) -> tuple[float, ...]:
    """Random projections of two generated cases, and of the model's outputs for them.

    Without a trained `model`, seeded random weights are used.
    """
    problem = getattr(recipe.problem, "reproducible_problem", recipe.problem)
    data = problem.generate(2, recipe.data_seed)
    has_random_weights = model is None
    # Random weights run once, so their time is all compilation.
    compilation = nullcontext() if model else disable_xla_optimizations()
    model = model or _build_random_model(recipe, data)
    with jax.default_matmul_precision("highest"), compilation:
        default: Any = model.architecture.default_sampler
        sampler = default and Sampler(steps=min(default.steps, MAX_SAMPLER_STEPS))
        outputs = model._probe(data, sampler, getattr(recipe.problem, "objective", None))
    first_frames = {"time": slice(model.architecture.layout.history + RANDOM_ROLLOUT_STEPS)}
    if has_random_weights and model.architecture.is_autoregressive:
        outputs = [output.isel(first_frames) for output in outputs]
    fields = [*data.data_vars.values(), *outputs]
    if problem is not recipe.problem:  # its chaos amplifies round-off
        fields = [field.isel(first_frames) for field in fields]
    return tuple(round(value, 7) for field in fields for value in _project_field(field))


def fingerprints_match(stored: Sequence[float], current: Sequence[float]) -> bool:
    return len(stored) == len(current) and np.allclose(stored, current, rtol=0, atol=TOLERANCE)


@contextmanager
def disable_xla_optimizations() -> Iterator[None]:
    previous = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", previous)


def _project_field(field: xr.DataArray) -> list[float]:
    values = np.stack([field.values.real, field.values.imag]).astype(float).ravel()
    rms = float(np.linalg.norm(values) / np.sqrt(field.size)) or 1.0
    # RandomState's stream is frozen across NumPy's releases.
    directions = np.random.RandomState(0).standard_normal((6, values.size))
    return [float(np.log(rms)), *(directions @ values / (rms * np.sqrt(field.size))).tolist()]


def _build_random_model(recipe: Recipe, data: xr.Dataset) -> Model:
    layout = infer_layout(data)
    dataset = encode_dataset(layout, data)
    architecture = recipe.model.build_architecture(layout, dataset).fit_structure(dataset, None)[0]
    rng = np.random.RandomState(0)
    # Not the initial weights, whose zeros would hide most layers.
    weights = {
        name: jnp.asarray(np.float32(rng.standard_normal(shape) / (2 * np.sqrt(shape[0]))))
        for name, shape in sorted(get_weight_shapes(architecture).items())
    }
    return create_model(architecture, weights, TrainingRecord())
