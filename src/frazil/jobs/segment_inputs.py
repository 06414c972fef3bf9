"""Reading and checking what `segment` and `train-segmenter` are given."""

from pathlib import Path

import numpy as np

from frazil.data import Atoms, Index, InputError, Map
from frazil.formats.models import read_atoms
from frazil.formats.mrc import read_header
from frazil.jobs.map_files import read_structured_map
from frazil.segmentation.level import estimate_level
from frazil.segmentation.truth import REACH_ANGSTROMS, SMALLEST_CHAIN_ATOMS, subunit_of_atoms, true_labels

SMALLEST_SIDE, LONGEST_SIDE, MOST_VOXELS = 8, 2048, 640**3
"""Filters are square matrices as long as a side."""
SMALLEST_MOLECULE_ANGSTROMS3 = 2000.0
_FEWEST_VOXELS_ABOVE, _LARGEST_SHARE_ABOVE = 30, 0.6
_LEAST_SHARE_MODELLED = 0.2


def load_density(path: Path, pixel_size: float | None = None) -> Map:
    shape = read_header(path).shape
    if min(shape) < SMALLEST_SIDE or max(shape) > LONGEST_SIDE or np.prod(shape, dtype=float) > MOST_VOXELS:
        raise InputError(
            f"{path} is {' x '.join(map(str, shape[::-1]))} voxels. Give a 3D map of {SMALLEST_SIDE} to "
            f"{LONGEST_SIDE} a side, cropped or binned to at most 640³ in all."
        )
    density = read_structured_map(path, pixel_size)
    return Map(density.values, pixel_size or density.pixel_angstroms, density.origin_angstroms)


def checked_level(path: Path, density: Map, level: float | None, kilodaltons: float | None = None) -> float:
    """The given level, or else an estimate."""
    values = density.values
    level = estimate_level(density, kilodaltons) if level is None else level
    voxels = int(np.count_nonzero(values >= level))
    angstroms3 = voxels * density.pixel_angstroms**3
    too_few = voxels < _FEWEST_VOXELS_ABOVE or angstroms3 < SMALLEST_MOLECULE_ANGSTROMS3
    if too_few or voxels > _LARGEST_SHARE_ABOVE * values.size:
        raise InputError(
            f"{path}: the level {level:.4g} encloses {voxels / values.size:.0%} of the box ({angstroms3:.0f} Å³), "
            f"which is not a molecule. The map runs from {values.min():.4g} to {values.max():.4g}. "
            f"Give a {'lower' if too_few else 'higher'} level, and check the voxel size."
        )
    return level


def load_chains(path: Path) -> Atoms:
    atoms = read_atoms(path)
    if not subunit_of_atoms(atoms).any():
        raise InputError(f"{path} has no chain of {SMALLEST_CHAIN_ATOMS} atoms or more. Give a full atomic model.")
    return atoms


def checked_truth(path: Path, atoms: Atoms, density: Map, level: float) -> Index:
    truth = true_labels(atoms, density, level)
    share = np.count_nonzero(truth) / np.count_nonzero(density.values >= level)
    if share < _LEAST_SHARE_MODELLED:
        raise InputError(
            f"{path} lies within {REACH_ANGSTROMS:.0f} Å of only {share:.0%} of the map's density. "
            "Fit it into the map, and save it in the map's frame."
        )
    return truth
