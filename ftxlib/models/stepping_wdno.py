"""The autoregressive WDNO, which samples one frame at a time."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, PositiveInt

from ftxlib._core.types import Fields, Mask, Scalar, Weights
from ftxlib.data import Layout
from ftxlib.data.dataset import TrainingData, iterate_chunks
from ftxlib.diffusion import Sampler
from ftxlib.diffusion.sampler import fold_in_batch
from ftxlib.models import autoregressive
from ftxlib.models.autoregressive import Frame
from ftxlib.models.backbone import EQUATION_SOAP_DEFAULTS, SOAP_DEFAULTS, SpectralBackbone
from ftxlib.models.backbone_fitting import BackboneName, fit_equation_structure, select_backbone
from ftxlib.models.base import Architecture, ModelSettings
from ftxlib.models.gaps import fill_batch_inputs, find_fixed_mask
from ftxlib.models.registry import register_model
from ftxlib.models.residual_diffusion import (
    RESIDUAL_SAMPLER,
    GaussianPredictor,
    compute_mean_rmse,
    locate_coefficients,
)
from ftxlib.networks.gated import STD_NETWORK_WIDTH, GatedConstants
from ftxlib.networks.integrator import LearnedEquation
from ftxlib.settings import OptionalFlag, omit_if_default, settings
from ftxlib.wavelets.basis import Coefficients, WaveletBasis, check_wavelet_names

TARGET_PEAK = 3.5  # about the largest value that the network should see
DENOISER_BATCH_FRACTION = 0.25  # of the spectral backbone's batch; it needs few cases
SPECTRAL_LOG_STD_BOUNDS = (-14.0, 3.0)  # relative to the error of the least-squares step
# Independent noise at every step accumulates faster than the network's errors do.
STEPPING_SAMPLER = RESIDUAL_SAMPLER.override(Sampler(temperature=0.4))


@settings
class SteppingWDNO(ModelSettings):
    """An autoregressive model: u[n + 1] = u[n] + mean + std * residual, in a wavelet basis.

    A backbone predicts the mean, and a small diffusion model samples the residual. The standard
    deviations come from a rollout without noise. It suits frames that hold the whole state of an
    autonomous system.

    Attributes:
        backbone: "spectral" is a least-squares linear step, corrected by products between learned
            Fourier multipliers. "gated" is a convolutional network on the wavelet coefficients.
            "auto" selects the first for complete data on a periodic domain, if the grid resolves
            it, or it is nearly linear, or it has a phase symmetry. A `LearnedEquation` ignores
            `width` and `layers`.
        wavelet: PyWavelets' name of the wavelet for periodic axes, or "raw" or "fourier".
        bounded_wavelet: The same for the other axes.
        levels: The number of levels of each frame's transform.
        width: The number of hidden channels.
        layers: The number of products, or of gated blocks. The gated backbone's receptive field
            extends (2 layers + 1) 2^levels points to each side.
        far: Whether the gated backbone has a multigrid block, which makes its receptive field
            global like the spectral one's. Incompressible flow needs that.
        unroll: The number of steps of each training window. None selects 3 for the gated
            backbone, and 2 for the spectral one, or 1 if the grid resolves the data.
        loss_cutoff: If set, the spectral backbone's loss discounts errors above this multiple of
            the state's RMS wavenumber. That suits a system that damps short waves.
        largest_spread: The upper bound on the standard deviation of one step's noise, as a
            fraction of the field's. Raise it for a stochastic system.
        sampler: The sampler of each frame. Unset fields keep the default's values.
    """

    backbone: Annotated[BackboneName | LearnedEquation, omit_if_default("auto")] = "auto"
    wavelet: str = "bior2.4"
    bounded_wavelet: str = "haar"
    levels: NonNegativeInt = 1
    width: PositiveInt = 32
    layers: PositiveInt = 3
    far: OptionalFlag = False
    unroll: Annotated[PositiveInt | None, omit_if_default(None)] = None
    loss_cutoff: Annotated[PositiveFloat | None, omit_if_default(None)] = None
    largest_spread: PositiveFloat = 0.005
    sampler: Annotated[Sampler, AfterValidator(STEPPING_SAMPLER.override)] = STEPPING_SAMPLER

    supports_missing_values: ClassVar = True

    def __post_init__(self) -> None:
        check_wavelet_names(self.wavelet, self.bounded_wavelet)

    def build_architecture(self, layout: Layout, dataset: TrainingData) -> "SteppingArchitecture":
        autoregressive.check_autoregressive_layout(layout)
        chunks = (chunk[..., : layout.data_channel_count] for chunk in iterate_chunks(dataset))
        peak = max(float(np.nanmax(abs(chunk), initial=TARGET_PEAK)) for chunk in chunks)
        input_scale = 2.0 ** round(math.log2(peak / TARGET_PEAK))
        return SteppingArchitecture(settings=self, layout=layout, input_scale=input_scale)


@settings
class SteppingArchitecture(Architecture):
    """An autoregressive WDNO for one layout.

    Attributes:
        input_scale: The unit of the network's values, so that rare peaks do not saturate it.
        std_scale: The unit of the predicted standard deviations.
        constants: Of the gated networks.
        spectral: The structure of the spectral backbone, or None for the gated one.
    """

    settings: SteppingWDNO
    input_scale: PositiveFloat
    std_scale: PositiveFloat = 0.1
    constants: GatedConstants = GatedConstants()
    spectral: SpectralBackbone | None = None

    def fit_structure(
        self, dataset: TrainingData, validation: TrainingData | None
    ) -> tuple[Architecture, Weights]:
        s, weights = self.settings, {}
        if isinstance(s.backbone, LearnedEquation):
            spectral = fit_equation_structure(s.backbone, self.layout, dataset, validation)
        elif fit := select_backbone(s.backbone, self.layout, dataset, validation):
            spectral, weights["backbone.linear"] = fit
        elif s.loss_cutoff:
            raise ValueError(
                f"loss_cutoff={s.loss_cutoff} needs the spectral backbone, but backbone="
                f"{s.backbone!r} selects the gated one. Remove it, or pass backbone='spectral'."
            )
        else:
            return self, weights
        constants = replace(self.constants, log_std_bounds=SPECTRAL_LOG_STD_BOUNDS)
        fitted = replace(
            self, spectral=spectral, std_scale=spectral.residual_std, constants=constants
        )
        return fitted, weights

    @property
    def soap_defaults(self) -> dict[str, Any]:
        if not self.spectral:
            return {}
        return EQUATION_SOAP_DEFAULTS if self.spectral.equation else SOAP_DEFAULTS

    @property
    def default_sampler(self) -> Sampler:
        return self.settings.sampler

    @property
    def basis(self) -> WaveletBasis:
        s = self.settings
        wavelets = tuple(s.wavelet if p else s.bounded_wavelet for p in self.layout.periodic[1:])
        return WaveletBasis(shape=self.layout.shape[1:], wavelets=wavelets, levels=s.levels)

    @property
    def is_phase_equivariant(self) -> bool:
        is_periodic = all(self.layout.periodic[1:])
        return self.layout.has_phase_symmetry and is_periodic and not self.settings.far

    @property
    def is_autoregressive(self) -> bool:
        return True

    def check_distribution(self, arrays: Mapping[str, np.ndarray]) -> None:
        if self.spectral:
            self.spectral.check_bandwidth(self.layout, arrays)
            self.spectral.check_scalar_ranges(self.layout, arrays)

    def describe_network(self) -> str:
        if self.spectral:
            return self.spectral.describe_structure(self.layout)
        s = self.settings
        radius = "global" if s.far else f"{(2 * s.layers + 1) << s.levels} points to each side"
        kind = "phase-equivariant" if self.is_phase_equivariant else "gated convolutional"
        return f"{kind}; receptive field: {radius}"

    def build_network(self, rng: np.random.Generator) -> GaussianPredictor:
        s, counts = self.settings, autoregressive.count_step_channels(self.layout)
        input_count, output_count = (self.basis.get_packed_shape(count)[-1] for count in counts)
        options: dict[str, Any] = {
            "width": s.width,
            "layers": s.layers,
            "is_phase_equivariant": self.is_phase_equivariant,
            "global_grid_shape": self.basis.get_packed_shape(1)[:-1] if s.far else None,
        }
        if self.spectral:
            backbone = self.spectral.build_network(
                self.layout, s.width, s.layers, self.input_scale, rng
            )
            options = {"width": STD_NETWORK_WIDTH, "layers": 1, "backbone": backbone}
        return GaussianPredictor(
            input_count,
            output_count,
            periodic=self.layout.periodic[1:],
            rng=rng,
            constants=self.constants,
            **options,
        )

    def compute_loss(self, network: GaussianPredictor, batch: Fields, key: PRNGKeyArray) -> Scalar:
        if self.spectral:
            return self._compute_spectral_loss(self.spectral, network, batch, key)
        window_key, noise_key = jax.random.split(key)
        unroll = self.settings.unroll or autoregressive.UNROLL_STEP_COUNT
        truth = autoregressive.sample_training_windows(self.layout, batch, window_key, unroll)[0]
        values = fill_batch_inputs(self.layout, truth)
        predicted, (means, log_stds) = self._roll_out_mean(network, values)
        state_count = autoregressive.count_step_channels(self.layout)[1]
        outputs = np.s_[:, self.layout.history :, ..., :state_count]
        errors = (truth - predicted)[outputs]
        weights: Any = 1
        if self.layout.has_missing_values:
            # Under a fixed mask the error counts as zero, so that no noise is sampled there.
            is_known = (~jnp.isnan(truth) | find_fixed_mask(self.layout, values))[outputs]
            errors = jnp.where(jnp.isnan(truth[outputs]), 0, errors)
            weights = locate_coefficients(self.basis, is_known[:, 0])
        # Only the first step starts from the truth, so only its error is that of one step.
        distribution = network.build_distribution(
            means[0], log_stds[0], self.std_scale, is_training=True
        )
        first_error = self.basis.forward(errors[:, 0])
        return distribution.compute_loss(first_error, compute_mean_rmse(errors), noise_key, weights)

    def sample_fields(
        self,
        network: GaussianPredictor,
        values: Fields,
        mask: Mask,
        keys: PRNGKeyArray,
        sampler: Sampler,
    ) -> Fields:
        # A noisy state is out of distribution for the network, which would respond with more noise.
        log_stds = self._roll_out_mean(network, values)[1][1]
        max_log_std = math.log(self.settings.largest_spread / self.std_scale)

        def sample_increment(step_inputs: Frame, step_index: Array) -> tuple[Frame, None]:
            mean = self._predict_moments(network, step_inputs)[0]
            log_std = jnp.minimum(log_stds[step_index], max_log_std)
            distribution = network.build_distribution(
                mean, log_std, self.std_scale, is_training=False
            )
            increment = distribution.sample(fold_in_batch(keys, step_index), sampler)
            return self._to_grid(increment), None

        return autoregressive.scan_frames(self.layout, values, sample_increment)[0]

    def _compute_spectral_loss(
        self, spectral: SpectralBackbone, network: Any, batch: Fields, key: PRNGKeyArray
    ) -> Scalar:
        s, layout = self.settings, self.layout
        window_key, noise_key = jax.random.split(key)
        unroll = s.unroll or (1 if spectral.is_exact else 2)
        truth, is_noisy = autoregressive.sample_training_windows(
            layout, batch, window_key, unroll, spectral.noisy_fraction
        )

        def predict_increment(step_inputs: Frame, _: Array) -> tuple[Frame, tuple]:
            increment = spectral.predict_increment(
                layout, network.backbone, step_inputs, is_training=True
            )
            return spectral.conserve_means(increment), (step_inputs, increment)

        predicted, (inputs, increments) = autoregressive.scan_frames(
            layout, truth, predict_increment
        )
        errors = (truth - predicted)[:, layout.history :, ..., : increments.shape[-1]]
        subset = slice(math.ceil(DENOISER_BATCH_FRACTION * len(batch)))
        features, mean, first_error = (
            self.basis.forward(frames[subset])
            for frames in (inputs[0], increments[0], errors[:, 0])
        )
        log_std = network.predict_log_std(jax.lax.stop_gradient(features) / self.input_scale)
        distribution = network.build_distribution(mean, log_std, self.std_scale, is_training=True)
        if s.loss_cutoff:
            errors = spectral.smooth_errors(layout, errors, s.loss_cutoff)
        # The response to the input noise is no error of the network.
        weights = ~is_noisy[subset].reshape(-1, *[1] * (mean.ndim - 1))
        error = spectral.compute_loss(errors)
        return distribution.compute_loss(first_error, error, noise_key, weights)

    def _predict_moments(
        self, network: GaussianPredictor, step_inputs: Frame
    ) -> tuple[Coefficients, Coefficients]:
        features = self.basis.forward(step_inputs) / self.input_scale
        if self.spectral:
            increment = self.spectral.predict_increment(self.layout, network.backbone, step_inputs)
            log_std = network.predict_log_std(features)
            return self.basis.forward(increment), log_std
        mean, log_std = network(features)
        mean = autoregressive.scale_increment(self.layout, step_inputs, mean)
        return self.input_scale * mean, log_std

    def _to_grid(self, coefficients: Coefficients) -> Frame:
        increment = self.basis.inverse(coefficients)
        return self.spectral.conserve_means(increment) if self.spectral else increment

    def _roll_out_mean(self, network: GaussianPredictor, fields: Fields) -> tuple[Fields, tuple]:
        """The rollout without noise, and each step's mean and log standard deviation."""

        def predict_increment(step_inputs: Frame, _: Array) -> tuple[Frame, tuple]:
            moments = self._predict_moments(network, step_inputs)
            return self._to_grid(moments[0]), moments

        return autoregressive.scan_frames(self.layout, fields, predict_increment)


register_model(SteppingWDNO, SteppingArchitecture)
