"""The controller's networks: an autoregressive simulator, a policy network and a WDNO."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ftxlib._core import batching
from ftxlib._core.types import Fields, Mask, Scalar, Weights
from ftxlib.data import Layout, Variable
from ftxlib.data.dataset import TrainingData, iterate_chunks
from ftxlib.data.encoding import decode
from ftxlib.data.layout import INTERVAL
from ftxlib.diffusion import Sampler
from ftxlib.diffusion.denoising import LOG_STD_BOUNDS
from ftxlib.models.autoregressive import Frame, check_uniform_times, sample_input_noise
from ftxlib.models.backbone import NOISY_FRACTION, SOAP_DEFAULTS, SpectralBackbone
from ftxlib.models.backbone_fitting import BackboneName, select_backbone
from ftxlib.models.base import Architecture, ModelSettings
from ftxlib.models.residual_diffusion import compute_mean_rmse
from ftxlib.models.wdno import WDNO, March, WDNOArchitecture
from ftxlib.networks.gated import GatedConstants, GatedConvNet
from ftxlib.networks.transport import count_transport_logits, transport_density
from ftxlib.settings import OptionalFlag, omit_if_default, settings
from ftxlib.wavelets.basis import Coefficients, WaveletBasis

Force = Float[Array, "batch intervals *space parts"]
Objective = Callable[[Float[Array, "*grid channels"]], Scalar]

TRANSITIONS_PER_CASE = 8  # that the simulator trains on, for each case in a batch
PLANNING_MASK_FRACTION = 0.75  # of the denoiser's training cases; the others are simulations
ZERO_FORCE_TOLERANCE = 1e-5  # in standard deviations; a smaller force is the round-off of zero
NEGATIVE_DENSITY_TOLERANCE = 1e-3  # in standard deviations; covers a solver's undershoot


@settings
class ControlWDNO(ModelSettings):
    """A model of a forced equation, which simulates it and plans forces.

    The default objective is J = mean((u[-1] - target)^2) + energy * sum(f^2), in physical units.

    Attributes:
        force: The input to plan. It has a value for each "interval" between two frames.
        energy: The weight of the control cost in J. The sum grows with the grid and its units are
            the data's, so choose it for yours.
        simulator: The size of the autoregressive network, which maps a frame to the next.
        backbone: The kind of that network, as in `SteppingWDNO`. With `carried` it is gated.
        planner: The size of the policy network, which maps an initial condition and a target to a
            force.
        diffusion: The WDNO that samples trajectories and forces jointly, or None for none.
        rounds: How often plans are replayed in the solver and added to the training data.
        bounds: The (low, high) that the policy network keeps, for each part of a complex force.
        far: Whether the simulator and the policy network have a global receptive field.
        carried: An output that is a conserved, non-negative density. The simulator transports it.
        planner_share: The policy network's training steps, as a fraction of the simulator's.
    """

    force: str = "f"
    energy: NonNegativeFloat = 2e-5
    simulator: March = March(width=32, layers=3)
    backbone: Annotated[BackboneName, omit_if_default("auto")] = "auto"
    planner: March = March(width=48, layers=4)
    diffusion: WDNO | None = WDNO(levels=2, widths=(32, 48, 64))
    rounds: NonNegativeInt = 2
    bounds: Annotated[tuple[float, float] | None, omit_if_default(None)] = None
    far: OptionalFlag = False
    carried: Annotated[str | None, omit_if_default(None)] = None
    planner_share: Annotated[PositiveFloat, omit_if_default(0.3)] = 0.3

    task_names: ClassVar = ("control",)

    def __post_init__(self) -> None:
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError(f"bounds must be (low, high) with low < high, got {self.bounds}.")
        if self.carried and self.backbone == "spectral":
            raise ValueError("carried= needs the gated backbone. Remove backbone='spectral'.")

    def build_architecture(
        self, layout: Layout, dataset: TrainingData, has_custom_objective: bool = False
    ) -> "ControlArchitecture":
        """Fix the sizes, the scales and where forces may act.

        Args:
            layout: The grid and the variables.
            dataset: The training cases.
            has_custom_objective: Whether the policy network learns an objective, with no target.

        Returns:
            The architecture.
        """
        _check_layout(self, layout)
        is_actuated = np.zeros(layout.shape, bool)[1:]
        force_std = layout.channels[layout.get_channel_slice(self.force).start].std
        for chunk in iterate_chunks(dataset):
            fields = decode(layout, chunk)
            is_actuated |= (abs(fields[self.force][:, :-1]) > ZERO_FORCE_TOLERANCE * force_std).any(
                0
            )
            if self.carried:
                _check_density(layout, self.carried, fields[self.carried])
        if not is_actuated.any():
            raise ValueError(
                f"{self.force!r} is zero in every case. Train on cases that it drives."
            )
        is_actuated = is_actuated.reshape(len(is_actuated), -1)
        wdno = self.diffusion and self.diffusion.build_architecture(layout, dataset)
        return ControlArchitecture(
            settings=self,
            layout=layout,
            coefficient_scales=wdno.coefficient_scales if wdno else (),
            unactuated_intervals=tuple(np.flatnonzero(~is_actuated.any(1)).tolist()),
            unactuated_points=tuple(np.flatnonzero(~is_actuated.any(0)).tolist()),
            has_custom_objective=has_custom_objective,
        )


@settings
class ControlArchitecture(Architecture):
    """A controller for one layout.

    Attributes:
        coefficient_scales: Of the WDNO.
        unactuated_intervals: The intervals in which no training case, and so no plan, has a force.
        unactuated_points: The same for the flat indices of points.
        has_custom_objective: Whether the policy network learned an objective, and takes no target.
        plan_scale: The unit of the policy network's output, in standard deviations of the data's
            forces, which are stronger than optimal ones.
        max_coarse_points: Haar levels reduce each axis to at most this size, so that a few layers
            span the domain.
        descent_steps: The default number of L-BFGS steps, where `control` needs any.
        descent_first_step: The RMS of the first, in standard deviations of the force.
        descent_step_factor: See `descend`.
        descent_memory_size: See `descend`.
        transport_substeps: The largest displacement of the conserved density in one frame, in
            points along each axis.
        transport_logit_scale: The unit of the logits of the transported fractions.
        stay_logit_bias: Added to the logit of not moving, so that training starts near rest.
        density_gain: The networks see the density as log1p(density_gain * density / std) / 2.
        gaussian_log_std_bounds: Of the WDNO.
        constants: Of the gated networks.
        spectral: The structure of a spectral simulator, or None for a gated one.
    """

    settings: ControlWDNO
    coefficient_scales: tuple[float, ...]
    unactuated_intervals: tuple[NonNegativeInt, ...] = ()
    unactuated_points: tuple[NonNegativeInt, ...] = ()
    has_custom_objective: bool = False
    plan_scale: PositiveFloat = 0.3
    max_coarse_points: PositiveInt = 16
    descent_steps: PositiveInt = 20
    descent_first_step: PositiveFloat = 0.01
    descent_step_factor: PositiveFloat = 4.0
    descent_memory_size: PositiveInt = 8
    transport_substeps: PositiveInt = 4
    transport_logit_scale: PositiveFloat = 4.0
    stay_logit_bias: float = 3.0
    density_gain: PositiveFloat = 3.0
    gaussian_log_std_bounds: tuple[float, float] = LOG_STD_BOUNDS
    constants: GatedConstants = GatedConstants()
    spectral: SpectralBackbone | None = None

    def fit_structure(
        self, dataset: TrainingData, validation: TrainingData | None
    ) -> tuple[Architecture, Weights]:
        name = "gated" if self.settings.carried else self.settings.backbone
        if fit := select_backbone(name, self.layout, dataset, validation, is_controlled=True):
            return replace(self, spectral=fit[0]), {"simulator.linear": fit[1]}
        return self, {}

    @property
    def soap_defaults(self) -> dict[str, Any]:
        return SOAP_DEFAULTS if self.spectral else {}

    @cached_property
    def wdno(self) -> WDNOArchitecture:
        if self.settings.diffusion is None:
            raise ValueError("This model was trained with diffusion=None, so it takes no sampler.")
        return WDNOArchitecture(
            settings=replace(self.settings.diffusion, observed=1.0),
            layout=self.layout,
            coefficient_scales=self.coefficient_scales,
            gaussian_log_std_bounds=self.gaussian_log_std_bounds,
            constants=self.constants,
        )

    @property
    def frame_basis(self) -> WaveletBasis:
        shape = self.layout.shape[1:]
        levels = max(math.ceil(math.log2(max(shape) / self.max_coarse_points)), 0)
        return WaveletBasis(shape=shape, wavelets=("haar",) * len(shape), levels=levels)

    @property
    def state_channels(self) -> slice:
        return slice(int(self.layout.get_role_mask("state").sum()))

    @cached_property
    def force_channels(self) -> slice:
        return self.layout.get_channel_slice(self.settings.force)

    @property
    def force_variable(self) -> Variable:
        return self.layout.channels[self.force_channels.start]

    @property
    def force_offset(self) -> Float[np.ndarray, " parts"]:
        """Added to a standardized force, it makes zero mean no force."""
        return np.array(self.force_variable.mean, np.float32) / np.float32(self.force_variable.std)

    @property
    def actuator_mask(self) -> Bool[np.ndarray, "intervals *space"]:
        mask = np.ones((self.layout.shape[0] - 1, math.prod(self.layout.shape[1:])), bool)
        mask[list(self.unactuated_intervals)] = mask[:, list(self.unactuated_points)] = False
        return mask.reshape(-1, *self.layout.shape[1:])

    def resolve_sampler(self, sampler: Sampler | None) -> Sampler | None:
        """Without a sampler the simulator predicts, and with one the WDNO."""
        return sampler and self.wdno.resolve_sampler(sampler)

    def check_inputs(self, arrays: Mapping[str, np.ndarray]) -> None:
        if name := self.settings.carried:
            initial_names = {state: n for n, state in self.layout.initial_conditions.items()}
            _check_density(self.layout, name, arrays[initial_names[name]])

    def check_distribution(self, arrays: Mapping[str, np.ndarray]) -> None:
        if self.spectral:
            self.spectral.check_scalar_ranges(self.layout, arrays)

    def describe_network(self) -> str:
        simulator = self.spectral.describe_structure(self.layout) if self.spectral else "gated"
        return (
            f"simulator: {simulator}; {self.frame_basis.levels} Haar level(s); forces act on "
            f"{self.actuator_mask.mean():.0%} of the intervals and points"
        )

    def build_network(self, rng: np.random.Generator) -> nnx.Dict:
        s, channel_count, state_count = (
            self.settings,
            len(self.layout.channels),
            self.state_channels.stop,
        )
        logit_count = count_transport_logits(len(self.layout.dims) - 1, self.transport_substeps)
        target_count = 0 if self.has_custom_objective else state_count
        force_count = (self.layout.shape[0] - 1) * len(self.force_offset)
        *coarse_shape, subband_count = self.frame_basis.get_packed_shape(1)

        def build_gated_network(size: March, input_count: int, output_count: int) -> GatedConvNet:
            return GatedConvNet(
                subband_count * input_count,
                subband_count * output_count,
                periodic=self.layout.periodic[1:],
                width=size.width,
                layers=size.layers,
                rng=copy.deepcopy(rng),  # so that no network's weights depend on another's size
                constants=self.constants,
                global_grid_shape=tuple(coarse_shape) if s.far else None,
            )

        increment_count = state_count + (logit_count if s.carried else 0)
        size = s.simulator
        networks: dict[str, Any] = {
            "simulator": (
                self.spectral.build_network(
                    self.layout, size.width, size.layers, 1, copy.deepcopy(rng)
                )
                if self.spectral
                else build_gated_network(size, channel_count, increment_count)
            ),
            "planner": build_gated_network(s.planner, channel_count + target_count, force_count),
        }
        if s.diffusion:
            networks["denoiser"] = self.wdno.build_network(rng)
        return nnx.Dict(networks)

    def sample_fields(
        self, network: Any, values: Fields, mask: Mask, keys: PRNGKeyArray, sampler: Sampler | None
    ) -> Fields:
        if sampler is None:
            return self.simulate(network, values)
        return self.wdno.sample_fields(network.denoiser, values, mask, keys, sampler)

    def predict_next_state(self, network: Any, frame: Frame) -> Frame:
        if self.spectral:
            increment = self.spectral.predict_increment(self.layout, network.simulator, frame)
            return frame[..., self.state_channels] + increment
        output = self.frame_basis.inverse(network.simulator(self._encode_frame(frame)))
        next_state = frame[..., self.state_channels] + output[..., self.state_channels]
        if self.settings.carried is None:
            return next_state
        index, offset = self._get_density_channel()
        logits = self.transport_logit_scale * output[..., self.state_channels.stop :]
        density = transport_density(
            frame[..., index] + offset, logits, self.layout.periodic[1:], self.stay_logit_bias
        )
        return next_state.at[..., index].set(density - offset)

    def simulate(self, network: Any, fields: Fields) -> Fields:
        """`fields`, with the states that follow from its first frame and its inputs."""
        states = self.state_channels

        def step(state: Frame, frame: Frame) -> tuple[Frame, Frame]:
            state = self.predict_next_state(network, frame.at[..., states].set(state))
            return state, state

        later = lax.scan(step, fields[:, 0, ..., states], fields[:, :-1].swapaxes(0, 1))[1]
        return fields.at[:, 1:, ..., states].set(later.swapaxes(0, 1))

    def evaluate_policy(self, network: Any, first_frame: Frame, target: Frame) -> Force:
        """The policy network's force. It does not read the force in `first_frame`."""
        features = first_frame.at[..., self.force_channels].set(0)
        if not self.has_custom_objective:
            features = jnp.concatenate([features, target], axis=-1)
        force = self.frame_basis.inverse(network.planner(self._encode_frame(features)))
        force = force.reshape(*force.shape[:-1], self.layout.shape[0] - 1, -1)
        force = self.plan_scale * jnp.moveaxis(force, -2, 1)
        if self.settings.bounds:
            low, high = np.array(self.settings.bounds) / self.force_variable.std
            center, radius = float(high + low) / 2, float(high - low) / 2
            force = center + radius * jnp.tanh((force - center) / radius)
        return self.actuator_mask[..., None] * force - self.force_offset

    def insert_force(self, fields: Fields, force: Force) -> Fields:
        return fields.at[..., self.force_channels].set(jnp.concatenate([force, force[:, -1:]], 1))

    def compute_tracking_cost(
        self, fields: Fields, target: Frame, energy: float
    ) -> Float[Array, " batch"]:
        """The default objective, in physical units. The errors of several outputs are added."""
        states, forces = self.state_channels, self.force_channels
        stds = np.array([variable.std for variable in self.layout.channels], np.float32)
        error = (fields[:, -1, ..., states] - target) * stds[states]
        force = (fields[:, :-1, ..., forces] + self.force_offset) * stds[forces]
        mse = (error**2).sum(-1).reshape(len(error), -1).mean(1)
        return mse + energy * (force**2).reshape(len(force), -1).sum(1)

    def build_planning_mask(self) -> Bool[np.ndarray, "*grid channels"]:
        """The last frame is given, and the force is not."""
        mask = self.layout.build_input_mask()
        mask[-1, ..., self.state_channels], mask[..., self.force_channels] = True, False
        return mask

    def compute_loss(self, network: Any, batch: Fields, key: PRNGKeyArray) -> Scalar:
        """The simulator's one-step RMS error. Large transitions are sampled more often."""
        states = self.state_channels
        increments = jnp.diff(batch[..., states], axis=1).reshape(*batch[:, 1:].shape[:2], -1)
        logits = jnp.log((increments**2).mean(-1) + 1e-12) / 2
        frames = jax.random.categorical(
            key, logits, shape=(TRANSITIONS_PER_CASE, len(batch))
        ).ravel()
        cases = jnp.tile(jnp.arange(len(batch)), TRANSITIONS_PER_CASE)
        inputs = batching.shard_batch(batch[cases, frames])
        if self.spectral:  # nothing else keeps the modes stable that the data lacks
            keys = list(jax.random.split(jax.random.fold_in(key, 1)))
            noise = sample_input_noise(inputs[..., states].shape, keys, NOISY_FRACTION)[0]
            inputs = inputs.at[..., states].add(noise)
        error = self.predict_next_state(network, inputs) - batch[cases, frames + 1][..., states]
        if self.spectral:
            return self.spectral.compute_loss(error)
        if self.settings.carried:  # its peaks would dominate the errors of the velocity
            return jnp.sqrt((error**2).mean(range(1, error.ndim - 1)) + 1e-14).mean()
        return compute_mean_rmse(error)

    def compute_policy_loss(
        self, network: Any, batch: Fields, key: PRNGKeyArray, objective: Objective | None = None
    ) -> Scalar:
        """The plans' cost in the simulator. By default each target is another case's last frame."""
        target = jnp.roll(batch[:, -1, ..., self.state_channels], 1, axis=0)
        force = self.evaluate_policy(network, batch[:, 0], target)
        predicted = self.simulate(network, self.insert_force(batch, force))
        if objective:
            return jax.vmap(objective)(predicted).mean()
        costs = self.compute_tracking_cost(predicted, target, self.settings.energy)
        # Dimensionless, with gradients of constant size while the costs fall by decades.
        return jnp.log(costs.mean() / self.layout.channels[0].std ** 2 + 1e-12)

    def compute_denoiser_loss(self, network: Any, batch: Fields, key: PRNGKeyArray) -> Scalar:
        mask_key, key = jax.random.split(key)
        shape = (len(batch), *[1] * (batch.ndim - 1))
        is_planning = jax.random.bernoulli(mask_key, PLANNING_MASK_FRACTION, shape)
        mask = jnp.where(is_planning, self.build_planning_mask(), self.layout.build_input_mask())
        return self.wdno.compute_loss(network.denoiser, batch, key, mask)

    def _get_density_channel(self) -> tuple[int, float]:
        """Its index, and the offset that makes zero mean no density."""
        index = self.layout.get_channel_slice(self.settings.carried or "").start
        return index, self.layout.channels[index].mean[0] / self.layout.channels[index].std

    def _encode_frame(self, frame: Frame) -> Coefficients:
        if self.settings.carried:  # a density may span decades, and its ratios decide its transport
            index, offset = self._get_density_channel()
            density = jnp.maximum(frame[..., index] + offset, 0)
            frame = frame.at[..., index].set(jnp.log1p(self.density_gain * density) / 2)
        return self.frame_basis.forward(frame)


def _check_layout(controller: ControlWDNO, layout: Layout) -> None:
    space = layout.dims[1:]
    if layout.history > 1 or not space or not layout.has_only_state_outputs:
        raise ValueError(
            "Control needs trajectories over time and space that each follow from their first "
            f"frame. This data maps {list(layout.inputs)} to {layout.outputs}."
        )
    check_uniform_times(layout, "ControlWDNO")
    if layout.inputs.get(controller.force) != (INTERVAL, *space):
        raise ValueError(
            f"The force {controller.force!r} must be an input with the dims {(INTERVAL, *space)}: "
            f"one value between each two frames. The inputs are {layout.inputs}; name them "
            "with inputs=, and the force with ControlWDNO(force=)."
        )
    real_names = [v.name for v in layout.variables if v.role == "state" and not v.is_complex]
    if controller.carried and controller.carried not in real_names:
        raise ValueError(
            f"carried must be one of the real outputs {real_names}, got {controller.carried!r}."
        )


def _check_density(layout: Layout, name: str, density: np.ndarray) -> None:
    std = layout.channels[layout.get_channel_slice(name).start].std
    if (minimum := density.min()) < -NEGATIVE_DENSITY_TOLERANCE * std:
        raise ValueError(
            f"carried={name!r} must be a non-negative density, but its minimum is {minimum:.3g}. "
            "Add an offset to it, or train without carried=."
        )
