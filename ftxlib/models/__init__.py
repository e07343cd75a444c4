"""Models. Importing a kind's module registers it."""

from ftxlib.models.base import Architecture, ModelSettings
from ftxlib.models.control import ControlWDNO
from ftxlib.models.model import Model, load
from ftxlib.models.operator import FNO, WNO
from ftxlib.models.pipeline import PredictionError
from ftxlib.models.refinement import SuperResolution
from ftxlib.models.registry import register_model
from ftxlib.models.stepping_wdno import SteppingWDNO
from ftxlib.models.wdno import WDNO, March
from ftxlib.networks.integrator import LearnedEquation

__all__ = [
    "FNO",
    "WDNO",
    "WNO",
    "Architecture",
    "ControlWDNO",
    "LearnedEquation",
    "March",
    "Model",
    "ModelSettings",
    "PredictionError",
    "SteppingWDNO",
    "SuperResolution",
    "load",
    "register_model",
]
