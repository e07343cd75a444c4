"""Training options, and the optimizer and learning-rate schedule that they define."""

from functools import partial
from typing import Annotated, Literal

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ftxlib.settings import omit_if_default, settings
from ftxlib.training.soap import DEFAULT_BETAS, DEFAULT_PRECONDITIONER_INTERVAL, soap

Count = Int[Array, ""] | int
Optimizer = Literal["muon", "soap", "adam"]
DecayRate = Annotated[float, Field(ge=0, lt=1)]

ADAM_BETA2 = 0.99  # decay rate of the second moment, for optimizer="adam"
MUON_UPDATE_RMS = 0.2  # typical of Adam's updates, so that one learning rate suits both


@settings
class Training:
    """Hyperparameters of a training run.

    The learning rate has a linear warm-up and a polynomial decay. At step `n`, counted from 0, it
    is::

        learning_rate * min((n + 1) / warmup, 1) * (1 - n / steps) ** decay

    with `warmup = warmup_fraction * steps + warmup_steps`. The decay also applies during the
    warm-up, so the peak is below `learning_rate`, and far below it in a run of a few dozen steps.

    Attributes:
        steps: Number of optimizer steps.
        batch_size: Number of cases in each step, sampled uniformly with replacement.
        learning_rate: Scale of the learning-rate schedule.
        decay: Exponent of the polynomial decay to zero; 1 is linear.
        warmup_fraction: Part of the warm-up length that grows with the run, as a fraction of
            `steps`.
        warmup_steps: Constant part of the warm-up length, in steps. With `warmup_fraction` also 0
            there is no warm-up.
        max_gradient_norm: Threshold for gradient clipping, on the L2 norm over all weights.
        optimizer: "muon" orthogonalizes the updates of matrices and uses Adam for other arrays.
            "soap" is Adam in the eigenbasis of each weight array's gradient covariances. "adam"
            is Adam with `b2=0.99`. None selects the model's default: Muon for `ftx.WDNO`, SOAP
            for all other models.
        betas: SOAP's decay rates of the first moment, and of the second moment and the
            covariances. None selects (0.985, 0.975) for the spectral backbone, else (0.9, 0.99).
        preconditioner_interval: Number of steps between SOAP's updates of its eigenbases. None
            selects 5 for the spectral backbone and a learned equation, else 20.
        augment: Whether to transform each batch by random symmetries that the data declares
            (data augmentation).
        seed: Random seed for the initial weights, the batches and the noise.
    """

    steps: PositiveInt = 12_000
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 3e-3
    decay: Annotated[PositiveFloat, omit_if_default(1)] = 1.0
    warmup_fraction: Annotated[NonNegativeFloat, omit_if_default(0.03)] = 0.03
    warmup_steps: Annotated[NonNegativeInt, omit_if_default(20)] = 20
    max_gradient_norm: Annotated[PositiveFloat, omit_if_default(1)] = 1.0
    optimizer: Optimizer | None = None
    betas: Annotated[tuple[DecayRate, DecayRate] | None, omit_if_default(None)] = None
    preconditioner_interval: Annotated[PositiveInt | None, omit_if_default(None)] = None
    augment: bool = True
    seed: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.optimizer not in (None, "soap") and (self.betas or self.preconditioner_interval):
            raise ValueError(
                "betas and preconditioner_interval are options of optimizer='soap', got "
                f"optimizer={self.optimizer!r}. Remove them, or use SOAP."
            )

    def compute_learning_rate(self, step: Count, step_count: Count) -> Float[Array, ""]:
        """Evaluate the learning-rate schedule.

        Args:
            step: Index of the step, from 0.
            step_count: Length of the run in steps, used in place of `steps`.

        Returns:
            The learning rate, which is 0 from `step_count` on.
        """
        warmup_length = self.warmup_fraction * step_count + self.warmup_steps
        # jnp.divide gives inf for a length of 0, where Python's division raises.
        warmup_factor = jnp.minimum(jnp.divide(step + 1, warmup_length), 1)
        remaining_fraction = jnp.maximum(1 - step / step_count, 0)
        return self.learning_rate * warmup_factor * remaining_fraction**self.decay

    def build_optimizer(self, step_count: Count) -> optax.GradientTransformation:
        """Build the Optax optimizer, with gradient clipping and the learning-rate schedule.

        Args:
            step_count: Length of the run in steps, used in place of `steps`. It may be traced, so
                that a time budget can set it after compilation.

        Returns:
            The gradient transformation.

        Raises:
            ValueError: If `optimizer` is None, since the default depends on the model.
        """
        schedule = partial(self.compute_learning_rate, step_count=step_count)
        if self.optimizer == "adam":
            optimizer = optax.adam(schedule, b2=ADAM_BETA2)
        elif self.optimizer == "soap":
            interval = self.preconditioner_interval or DEFAULT_PRECONDITIONER_INTERVAL
            optimizer = soap(schedule, self.betas or DEFAULT_BETAS, interval)
        elif self.optimizer == "muon":
            optimizer = optax.contrib.muon(schedule, consistent_rms=MUON_UPDATE_RMS)
        else:
            raise ValueError(
                "optimizer must be 'muon', 'soap' or 'adam' to build an optimizer, got None. "
                "Only ftx.train can select the model's default."
            )
        return optax.chain(optax.clip_by_global_norm(self.max_gradient_norm), optimizer)
