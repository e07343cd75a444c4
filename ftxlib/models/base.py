"""The interface of every model: its settings, and its architecture for one data layout."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Bool, PRNGKeyArray
from pydantic import PositiveFloat

from ftxlib._core.types import Fields, Mask, Scalar, Weights
from ftxlib.data import Layout
from ftxlib.data.dataset import TrainingData
from ftxlib.diffusion import Sampler
from ftxlib.settings import settings


@settings
class ModelSettings(ABC):
    """The base of the settings that `train` takes. They do not depend on the data.

    Attributes:
        default_optimizer: A class attribute: the optimizer, unless `Training` names one.
        task_names: A class attribute: the training tasks that the model supports, the default
            first.
        supports_missing_values: A class attribute: whether the model trains on data with NaN.
    """

    default_optimizer: ClassVar[Literal["muon", "soap", "adam"]] = "soap"
    task_names: ClassVar[tuple[str, ...]] = ("supervised",)
    supports_missing_values: ClassVar[bool] = False

    @abstractmethod
    def build_architecture(self, layout: Layout, dataset: TrainingData) -> "Architecture":
        """Fix everything that depends on the data, such as sizes and scales.

        Args:
            layout: The grid and the variables.
            dataset: The training cases. Indexing it with a slice gives a standardized array
                (cases, *grid, channels).

        Returns:
            The architecture.
        """


@settings
class Architecture(ABC):
    """The base of all models' computation, on standardized arrays (batch, *grid, channels).

    It holds no weights, and is a static argument under `jax.jit`. Its fields are stored with the
    model, and `Model.summary` shows them. The channels of the outputs come first.

    Attributes:
        settings: The settings that built it.
        layout: The grid and the variables.
        divergence_factor: A predicted frame counts as diverged if its RMS about the training mean
            exceeds this multiple of the largest in the training data. For inputs that are larger
            than any in the training data, the limit grows in proportion.
    """

    settings: ModelSettings
    layout: Layout
    divergence_factor: PositiveFloat = 3.0

    @abstractmethod
    def build_network(self, rng: np.random.Generator) -> nnx.Module:
        """Create the network. Its `nnx.Param` variables are the model's weights.

        Args:
            rng: The source of the initial weights.

        Returns:
            The network.
        """

    @abstractmethod
    def compute_loss(self, network: Any, batch: Fields, key: PRNGKeyArray) -> Scalar:
        """Compute the training loss.

        Args:
            network: The result of `build_network`, with the current weights.
            batch: Cases of shape (batch, *grid, channels). They are complete, unless the settings
                have `supports_missing_values`; then they are NaN where a value is missing.
            key: A random key for this step.

        Returns:
            The loss, a scalar.
        """

    @abstractmethod
    def sample_fields(
        self, network: Any, values: Fields, mask: Mask, keys: PRNGKeyArray, sampler: Any
    ) -> Fields:
        """Predict the entries that are not given. It must be a pure JAX function.

        Args:
            network: The result of `build_network`, with the trained weights.
            values: Shape (batch, *grid, channels), zero where nothing is given.
            mask: The same shape, True where `values` is given.
            keys: One random key for each case.
            sampler: A `Sampler` with every field set, or None for a deterministic prediction.

        Returns:
            All channels, in the shape of `values`.
        """

    def fit_structure(
        self, dataset: TrainingData, validation: TrainingData | None
    ) -> tuple["Architecture", Weights]:
        """Fit what has a closed form, before training.

        Args:
            dataset: The training cases.
            validation: The validation cases, if any, on which to check a structure.

        Returns:
            The architecture with that structure, and the initial weights that it determines.
        """
        return self, {}

    @property
    def soap_defaults(self) -> dict[str, Any]:
        """The `betas` and `preconditioner_interval` that suit the network, if unusual."""
        return {}

    @property
    def default_sampler(self) -> Sampler | None:
        """The sampler of `predict`, or None if the prediction is deterministic."""
        return None

    @property
    def accepts_observations(self) -> bool:
        """Whether `predict` takes known values of the outputs."""
        return False

    @property
    def clamps_known_values(self) -> bool:
        """Whether given values are returned exactly, and not as the network reconstructs them."""
        return True

    @property
    def is_autoregressive(self) -> bool:
        """Whether one network call advances the state by one frame."""
        return False

    @property
    def accepts_frame_times(self) -> bool:
        """Whether `predict` takes times other than those of training."""
        has_fixed_times = self.layout.axes[0].coordinates and not self.is_autoregressive
        return bool(self.layout.interval_range) and not has_fixed_times

    def resolve_sampler(self, sampler: Sampler | None) -> Sampler | None:
        """Complete a caller's sampler with the model's.

        Args:
            sampler: The fields to change, if any.

        Returns:
            The sampler to use, or None for a deterministic prediction.

        Raises:
            ValueError: If the model cannot sample in that way.
        """
        if sampler and not self.default_sampler:
            raise ValueError(
                f"This {type(self.settings).__name__} is deterministic, so it takes no sampler. "
                "For samples, train a WDNO."
            )
        return self.default_sampler and self.default_sampler.override(sampler)

    def resolve_layout(self, sizes: Mapping[str, int]) -> Layout:
        """Choose the grid for inputs of the given sizes.

        Args:
            sizes: The number of points along each dim that the inputs have.

        Returns:
            The layout that the inputs are checked against, by default that of training.
        """
        return self.layout

    def check_inputs(self, arrays: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Raise `ValueError` for input values that the model cannot represent.

        Args:
            arrays: The inputs by name, in physical units.
        """

    def check_distribution(self, arrays: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Raise `ValueError` for inputs unlike the training data. `check=False` skips this.

        Args:
            arrays: The inputs by name, in physical units.
        """

    def build_validation_mask(self) -> Bool[np.ndarray, "*grid channels"]:
        """Mark what is given of a validation case.

        Returns:
            Booleans (*grid, channels), by default True for the inputs.
        """
        return self.layout.build_input_mask()

    def estimate_activation_size(self, layout: Layout) -> int:
        """Estimate the working set of one case, from which the batch size follows.

        Args:
            layout: The result of `resolve_layout`.

        Returns:
            The number of values that the network processes at once.
        """
        if self.is_autoregressive:  # one frame, in more channels than the data has
            return 4 * layout.case_size // layout.shape[0]
        return layout.case_size

    def describe_network(self) -> str:
        """Describe the sizes that follow from the data, for `Model.summary`.

        Returns:
            A few words, or an empty string.
        """
        return ""


class _Template(NamedTuple):
    """A network without its weights. Variables other than `nnx.Param` are constants."""

    graph: nnx.GraphDef
    paths: dict[str, tuple]
    shapes: dict[str, tuple[int, ...]]
    constants: list[Any]


def initialize_weights(architecture: Architecture, seed: int) -> Weights:
    """The initial weights, by their dotted path in the network."""
    parameters = nnx.state(architecture.build_network(np.random.default_rng(seed)), nnx.Param)
    return {_join_path(path): leaf.get_value() for path, leaf in nnx.to_flat_state(parameters)}


def get_weight_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    return _build_template(architecture).shapes


def merge_weights(architecture: Architecture, weights: Weights) -> Any:
    """The architecture's network with these weights, which may be tracers."""
    template = _build_template(architecture)
    state = nnx.from_flat_state({path: weights[name] for name, path in template.paths.items()})
    return nnx.merge(template.graph, state, *template.constants, copy=True)


@lru_cache(32)
def _build_template(architecture: Architecture) -> _Template:
    with jax.core.eval_context():  # the cache must hold no tracers
        network = architecture.build_network(np.random.default_rng(0))
        graph, parameters, *constants = nnx.split(network, nnx.Param, ...)
    leaves = list(nnx.to_flat_state(parameters))
    paths = {_join_path(path): path for path, _ in leaves}
    shapes = {_join_path(path): leaf.shape for path, leaf in leaves}
    return _Template(graph, paths, shapes, constants)


def _join_path(path: tuple) -> str:
    return ".".join(map(str, path))
