"""Plain typed values that the other packages pass around."""

from frazil.compute.errors import InputError
from frazil.data.arrays import Complex, Flags, Index, Real, Table
from frazil.data.images import ImageSource
from frazil.data.particles import Ctf, CtfState, Optics, Particles, Poses
from frazil.data.volumes import Atoms, Map

__all__ = [
    "Atoms",
    "Complex",
    "Ctf",
    "CtfState",
    "Flags",
    "ImageSource",
    "Index",
    "InputError",
    "Map",
    "Optics",
    "Particles",
    "Poses",
    "Real",
    "Table",
]
