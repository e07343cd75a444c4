"""A Gaussian prediction, with a diffusion model for its standardized residual."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ftxlib import diffusion
from ftxlib._core.types import Mask, Scalar
from ftxlib.diffusion import Denoiser, Noise, Sampler, Schedule
from ftxlib.networks.equivariant import PhaseEquivariantNet
from ftxlib.networks.gated import GatedConstants, GatedConvNet, detach_in_training, to_log_std
from ftxlib.networks.layers import Features
from ftxlib.wavelets.basis import RAW, Coefficients, WaveletBasis

RESIDUAL_SAMPLER = Sampler(steps=4, method="multistep", spacing=1, temperature=1)
SCHEDULE = diffusion.SCHEDULES["cosine"]
# Of the likelihood and denoising terms, so that they hardly compete with the error of the mean.
AUXILIARY_LOSS_WEIGHT = 0.01


class ResidualDistribution(NamedTuple):
    """The coefficients are `mean + std * residual`, and `denoiser` models the residual."""

    mean: Coefficients | float
    std: Coefficients | float
    denoiser: Denoiser

    def combine_losses(
        self, error: Coefficients, rmse: Scalar, denoising_loss: Scalar, weights: Any = 1
    ) -> Scalar:
        """The mean learns from `rmse`, the std from `error`, and the denoiser from its own loss.

        The value is `rmse` alone, since the other terms hardly fall during training. `weights`
        are those of `locate_coefficients`.
        """
        # A Laplace likelihood suits the heavy tails of the errors.
        magnitude = abs(lax.stop_gradient(error))
        negative_log_likelihood = weights * (2**0.5 * magnitude / self.std + jnp.log(self.std))
        auxiliary_loss = AUXILIARY_LOSS_WEIGHT * (negative_log_likelihood.mean() + denoising_loss)
        return rmse + (auxiliary_loss - lax.stop_gradient(auxiliary_loss))

    def compute_loss(
        self, error: Coefficients, rmse: Scalar, key: PRNGKeyArray, weights: Any = 1
    ) -> Scalar:
        """`combine_losses` for the denoiser of a `GaussianPredictor`."""
        residual = lax.stop_gradient(error / self.std)
        denoising_loss = diffusion.denoising_loss(
            self.denoiser,
            residual,
            key,
            schedule=SCHEDULE,
            prediction="v",
            measure=lambda difference: weights * difference,
        )
        return self.combine_losses(error, rmse, denoising_loss, weights)

    def sample(
        self,
        keys: PRNGKeyArray,
        sampler: Sampler,
        shape: tuple[int, ...] | None = None,
        schedule: Schedule = SCHEDULE,
    ) -> Coefficients:
        """One sample for each key. The defaults are those of a `GaussianPredictor`."""
        if sampler.steps == 0:
            return jnp.asarray(self.mean)
        shape = shape or jnp.shape(self.mean)[1:]
        residual = diffusion.sample(self.denoiser, keys, shape, schedule=schedule, sampler=sampler)
        return self.mean + self.std * residual


class GaussianPredictor(nnx.Module):
    """A network for the mean and the log standard deviation, and a small residual denoiser.

    With a `backbone`, the caller computes the mean with that, and `predictor` gives only the rest.
    """

    def __init__(
        self,
        input_count: int,
        output_count: int,
        *,
        periodic: tuple[bool, ...],
        width: int,
        layers: int,
        rng: np.random.Generator,
        constants: GatedConstants,
        is_phase_equivariant: bool = False,
        global_grid_shape: tuple[int, ...] | None = None,
        backbone: Any = None,
    ):
        self.constants, self.backbone = constants, backbone
        shared: dict[str, Any] = {"periodic": periodic, "rng": rng, "constants": constants}
        build_predictor = (
            partial(PhaseEquivariantNet)
            if is_phase_equivariant
            else partial(GatedConvNet, global_grid_shape=global_grid_shape)
        )
        moment_count = 2 if backbone is None else 1
        self.predictor = build_predictor(
            input_count, moment_count * output_count, width=width, layers=layers, **shared
        )
        self.residual_denoiser = GatedConvNet(
            3 * output_count + 1, output_count, width=8, layers=1, **shared
        )

    def __call__(self, features: Features) -> tuple[Coefficients, Coefficients]:
        mean, raw_log_std = jnp.split(self.predictor(features), 2, -1)
        return mean, to_log_std(raw_log_std, self.constants)

    def predict_log_std(self, features: Features) -> Coefficients:
        return to_log_std(self.predictor(features), self.constants)

    def build_distribution(
        self, mean: Coefficients, log_std: Coefficients, std_scale: float = 1, *, is_training: bool
    ) -> ResidualDistribution:
        condition = detach_in_training([jnp.tanh(mean), log_std / 3 + 1], is_training)

        def denoise(noisy: Coefficients, noise: Noise) -> Coefficients:
            level = jnp.broadcast_to(noise.alpha, noisy[..., :1].shape)
            output = self.residual_denoiser(jnp.concatenate([noisy, level, *condition], -1))
            return diffusion.clean_estimate("v", output, noisy, noise)

        return ResidualDistribution(mean, std_scale * jnp.exp(log_std), denoise)


def locate_coefficients(basis: WaveletBasis, mask: Mask) -> Coefficients:
    """1 for each coefficient whose position is inside `mask`, and 0 for the others."""
    return replace(basis, wavelets=(RAW,) * len(basis.shape)).forward(mask.astype(np.float32))


def compute_mean_rmse(error: Float[Array, "batch ..."]) -> Scalar:
    """The mean over the cases of each one's RMS."""
    return jnp.sqrt((error.reshape(len(error), -1) ** 2).mean(1) + 1e-14).mean()
