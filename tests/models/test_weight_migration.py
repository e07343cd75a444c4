import json
import re
from pathlib import Path

import numpy as np
import pytest
from flax import nnx
from safetensors import safe_open

from ftxlib.models.weight_migration import migrate_weight_name
from ftxlib.networks import UNet
from ftxlib.networks.equivariant import PhaseEquivariantNet
from ftxlib.networks.gated import ConvRNN, GatedConstants, GatedConvNet
from ftxlib.networks.kernels import FourierKernel, KernelAxis, WaveletKernel
from ftxlib.networks.operator import NeuralOperator

CHECKPOINT_DIRECTORY = Path(__file__).parents[2] / "book" / "checkpoints"
# The attributes under which a model holds its networks
MODEL_PREFIX = re.compile(
    r"^((predictor|residual_denoiser|mean_network|std_network|simulator|planner|denoiser)\.)*"
)


@pytest.fixture(scope="module")
def names_by_checkpoint():
    """The weight names of the shipped checkpoints that have format version 1."""
    names = {}
    for path in CHECKPOINT_DIRECTORY.glob("*/model.safetensors"):
        if json.loads(path.with_name("config.json").read_bytes())["ftxlib_format"] != 1:
            continue
        with safe_open(path, "np") as file:
            names[path.parent.name] = sorted(file.keys())
    assert names
    return names


def normalize_name(name):
    """Remove the model's prefix, the list indices and the multigrid depth from `name`."""
    return re.sub(r"\d+\.|coarser_level\.", "", MODEL_PREFIX.sub("", name))


def test_migrate_weight_name_is_injective_and_preserves_order(names_by_checkpoint):
    for checkpoint, names in names_by_checkpoint.items():
        migrated_names = [migrate_weight_name(name) for name in names]
        assert migrated_names == sorted(set(migrated_names)), checkpoint


def test_migrate_weight_name_returns_attribute_paths_of_networks(names_by_checkpoint):
    rng, axes = np.random.default_rng(0), [KernelAxis(8, True)]
    options = {"width": 2, "layers": 1, "rng": rng, "constants": GatedConstants()}
    kernels = [WaveletKernel(2, axes, "haar", [1], 3, rng, 0), FourierKernel(2, axes, 2, rng, 0)]
    networks = [
        UNet(1, 1, periodic=(False,), widths=(2, 2), group_norm=True, rng=rng),
        GatedConvNet(1, 1, periodic=(False,), global_grid_shape=(8,), **options),
        ConvRNN(1, 1, periodic=(True,), **options),
        PhaseEquivariantNet(2, 4, periodic=(True,), **options),
        NeuralOperator(1, 1, 2, kernels, rng),
    ]
    expected_names = {
        normalize_name(".".join(map(str, path)))
        for network in networks
        for path, _ in nnx.to_flat_state(nnx.state(network))
    }
    for checkpoint, names in names_by_checkpoint.items():
        migrated_names = {normalize_name(migrate_weight_name(name)) for name in names}
        assert migrated_names <= expected_names, checkpoint


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("guess.layers.0.gain.bias", "predictor.layers.0.modulus_gain.bias"),
        ("refiner.head.taps.kernel", "residual_denoiser.head.taps.kernel"),
        ("planner.cycle.deeper.map", "planner.global_block.coarser_level.position_embedding"),
        ("denoiser.spread.start.taps.bias", "denoiser.std_network.stem.taps.bias"),
        ("maps.1.kernel", "maps.1.kernel"),
        ("kernels.10.convolution.taps.kernel", "kernels.10.convolution.taps.kernel"),
    ],
)
def test_migrate_weight_name_converts_version_1_names(name, expected):
    assert migrate_weight_name(name) == expected


@pytest.mark.parametrize(
    "name", ["kernels.0.matrices", "kernels.0.gain", "kernels.1.taps", "kernels.2.up.taps.kernel"]
)
def test_migrate_weight_name_preserves_attributes_of_user_kernels(name):
    assert migrate_weight_name(name) == name
