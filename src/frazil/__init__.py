"""Single-particle cryo-EM: every `frazil` command is a function here, with the same name and options."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from frazil.compute.launch import for_all_ranks

if TYPE_CHECKING:
    from frazil.compute.progress import Progress
    from frazil.covariance.pca import projected_pca
    from frazil.data import InputError, Map, Particles
    from frazil.formats.arrays import particles_from_arrays
    from frazil.formats.mrc import read_map, write_map
    from frazil.formats.particles import read_particles
    from frazil.jobs.abinitio import abinitio
    from frazil.jobs.check_gpu import check_gpu
    from frazil.jobs.classify2d import classify2d
    from frazil.jobs.classify3d import classify3d
    from frazil.jobs.demo import demo
    from frazil.jobs.flip import flip
    from frazil.jobs.info import info
    from frazil.jobs.postprocess import postprocess
    from frazil.jobs.reconstruct import reconstruct
    from frazil.jobs.refine import refine
    from frazil.jobs.results import Result, read_result
    from frazil.jobs.run import run
    from frazil.jobs.segment import segment
    from frazil.jobs.select import select
    from frazil.jobs.simulate import simulate
    from frazil.jobs.train_segmenter import train_segmenter
    from frazil.jobs.variability import variability

__all__ = [
    "InputError",
    "Map",
    "Particles",
    "Progress",
    "Result",
    "abinitio",
    "check_gpu",
    "classify2d",
    "classify3d",
    "demo",
    "flip",
    "info",
    "particles_from_arrays",
    "postprocess",
    "projected_pca",
    "read_map",
    "read_particles",
    "read_result",
    "reconstruct",
    "refine",
    "run",
    "segment",
    "select",
    "simulate",
    "train_segmenter",
    "variability",
    "write_map",
]
__version__ = "0.1.0"

# Any other name is a job, in the module of that name.
_HOMES = {
    "InputError": "data",
    "Map": "data",
    "Particles": "data",
    "Progress": "compute.progress",
    "Result": "jobs.results",
    "particles_from_arrays": "formats.arrays",
    "projected_pca": "covariance.pca",
    "read_map": "formats.mrc",
    "read_particles": "formats.particles",
    "read_result": "jobs.results",
    "write_map": "formats.mrc",
}


def __getattr__(name: str) -> Any:
    """Jobs are imported on first use, because their libraries take a second to load."""
    if name not in __all__:
        raise AttributeError(f"module 'frazil' has no attribute {name!r}")
    if name in _HOMES:
        return getattr(import_module(f"frazil.{_HOMES[name]}"), name)
    return for_all_ranks(getattr(import_module(f"frazil.jobs.{name}"), name))


def __dir__() -> list[str]:
    return __all__
