"""Benchmark problems: an input distribution and a reference solver, which generate a Dataset.

A problem is an immutable settings object whose fields are keyword arguments. An unknown or invalid
argument raises `ValueError`. Except in `weather`, the equations are nondimensional, and the units
"length" and "time" in the docstrings are those of the coordinates x and t.
"""

from ftxlib.problems.apebench import APEBench as apebench
from ftxlib.problems.base import Problem
from ftxlib.problems.burgers import Burgers as burgers
from ftxlib.problems.burgers import BurgersEndPoint as burgers_end_point
from ftxlib.problems.burgers import BurgersFronts as burgers_fronts
from ftxlib.problems.burgers import WalledBurgers as walled_burgers
from ftxlib.problems.forced_burgers import ForcedBurgers as forced_burgers
from ftxlib.problems.kuramoto_sivashinsky import KuramotoSivashinsky as ks
from ftxlib.problems.kuramoto_sivashinsky import ObservedKuramotoSivashinsky as observed_ks
from ftxlib.problems.kuramoto_sivashinsky import RefinerKuramotoSivashinsky as ks_refiner
from ftxlib.problems.poisson import Poisson as poisson
from ftxlib.problems.reaction_diffusion import AllenCahn as allen_cahn
from ftxlib.problems.reaction_diffusion import Nagumo as nagumo
from ftxlib.problems.shock_tube import ShockTube as shock_tube
from ftxlib.problems.shock_tube import SodTubes as sod_tubes
from ftxlib.problems.smoke import Smoke as smoke
from ftxlib.problems.spirals import Spirals as spirals
from ftxlib.problems.vortices import Vortices as vortices
from ftxlib.problems.waves import Advection as advection
from ftxlib.problems.waves import KdV as kdv
from ftxlib.problems.waves import RogueWaves as rogue_waves
from ftxlib.problems.waves import Solitons as nls
from ftxlib.problems.weather import Weather as weather

__all__ = [
    "Problem",
    "advection",
    "allen_cahn",
    "apebench",
    "burgers",
    "burgers_end_point",
    "burgers_fronts",
    "forced_burgers",
    "kdv",
    "ks",
    "ks_refiner",
    "nagumo",
    "nls",
    "observed_ks",
    "poisson",
    "rogue_waves",
    "shock_tube",
    "smoke",
    "sod_tubes",
    "spirals",
    "vortices",
    "walled_burgers",
    "weather",
]
