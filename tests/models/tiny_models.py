"""Models that need no training: the stored fixtures, and models with their initial weights."""

from pathlib import Path

import numpy as np

import ftxlib as ftx
from ftxlib.data import infer_layout
from ftxlib.data.encoding import encode_dataset
from ftxlib.models.base import initialize_weights
from ftxlib.models.model import create_model
from ftxlib.models.record import TrainingRecord

# Each subdirectory holds a model trained on 9 frames of 16 points, with a period of 2 pi.
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_v1"


def load_fixture_model(name):
    return ftx.load(FIXTURE_DIRECTORY / name)


def load_fixture_arrays(name):
    """Return the inputs and the expected outputs of two cases, by name."""
    with np.load(FIXTURE_DIRECTORY / name / "expected.npz") as arrays:
        return dict(arrays)


def build_untrained_model(settings, data, **architecture_options):
    layout = infer_layout(data)
    fields = encode_dataset(layout, data)
    architecture = settings.build_architecture(layout, fields, **architecture_options)
    architecture, fitted_weights = architecture.fit_structure(fields, None)
    weights = initialize_weights(architecture, 0) | fitted_weights
    return create_model(architecture, weights, TrainingRecord())
