"""Reading and checking what the particle jobs are given."""

import logging
from pathlib import Path

import numpy as np

from frazil.data import Index, InputError, Map, Particles, Real
from frazil.formats.mrc import read_map
from frazil.formats.particle_star import ANGLES, read_particles
from frazil.formats.stacks import Stacks
from frazil.jobs.options import FilePath, require
from frazil.maps.resample import regrid

SMALLEST_BOX, LARGEST_BOX = 16, 1024
FEWEST_TO_ALIGN, FEWEST_PER_CLASS, MOST_CLASSES = 20, 10, 1000

log = logging.getLogger(__name__)


def load_particles(path: FilePath, image_root: FilePath | None, fewest: int, posed: bool) -> Particles:
    particles = read_particles(Path(path), Path(image_root) if image_root else None)
    if len(particles) < fewest:
        raise InputError(f"{path} lists {len(particles)} particles. This job needs at least {fewest}.")
    if not SMALLEST_BOX <= particles.box <= LARGEST_BOX:
        raise InputError(f"{path}: the box is {particles.box} pixels. Extract at {SMALLEST_BOX} to {LARGEST_BOX}.")
    if posed and particles.poses is None:
        raise InputError(f"{path} does not give every particle {', '.join(ANGLES)}. Run a global refine first.")
    return particles


def load_for_alignment(path: FilePath, image_root: FilePath | None, posed: bool = False, classes: int = 1) -> Particles:
    require(1 <= classes <= MOST_CLASSES, "k", classes, f"from 1 to {MOST_CLASSES}")
    particles = load_particles(path, image_root, max(FEWEST_TO_ALIGN, FEWEST_PER_CLASS * classes), posed)
    if particles.ctf is None:
        raise InputError(f"{path} has no rlnDefocusU column. Estimate the CTF and export the particles again.")
    return particles


def files_of(path: FilePath, particles: Particles) -> list[FilePath]:
    stacks = particles.images.headers if isinstance(particles.images, Stacks) else []
    return [path, *(header.path for header in stacks)]


def split_halves(path: FilePath, particles: Particles, rng: np.random.Generator) -> Index:
    """The given half sets, with the particles that have none dealt out evenly at random."""
    halves = particles.halves.copy()
    unassigned = rng.permutation(np.flatnonzero(halves < 0))
    halves[unassigned] = np.arange(len(unassigned)) % 2
    if halves.min() == halves.max():
        raise InputError(f"{path}: rlnRandomSubset is {halves[0] + 1} in every row. Remove it to get a new split.")
    return halves


def fitted_map(path: FilePath, box: int, pixel_angstroms: float) -> Real:
    """A map on the job's grid, centre on centre. One that has no voxel size is taken to have the job's."""
    given = read_map(Path(path), pixel_angstroms_if_unset=pixel_angstroms)
    if np.ptp(given.values) == 0:
        raise InputError(f"{path} has one value everywhere. Check the job that wrote it.")
    if given.values.shape != (box,) * 3 or not np.isclose(given.pixel_angstroms, pixel_angstroms, rtol=1e-3):
        shape = " x ".join(map(str, given.values.shape[::-1]))
        log.info(
            "%s: %s voxels of %.4g Å, resampled to %d of %.4g Å.",
            path,
            shape,
            given.pixel_angstroms,
            box,
            pixel_angstroms,
        )
    # The padding is zero, so the solvent has to be.
    faces = np.concatenate([given.values.take([0, -1], axis).ravel() for axis in range(3)])
    return regrid(Map(given.values - np.median(faces), given.pixel_angstroms), box, pixel_angstroms)


def fitted_mask(path: FilePath, box: int, pixel_angstroms: float) -> Real:
    given = read_map(Path(path), pixel_angstroms_if_unset=pixel_angstroms)
    low, high = float(given.values.min()), float(given.values.max())
    if high <= 0 or low < -0.1 * high:
        raise InputError(f"{path} runs from {low:.3g} to {high:.3g}, so it is not a mask. A mask runs from 0 to 1.")
    mask = np.clip(regrid(Map(given.values / high, given.pixel_angstroms), box, pixel_angstroms), 0, 1)
    if mask.max() < 0.5:
        raise InputError(f"{path} keeps nothing inside the box. Check the voxel size in its header.")
    return mask


def diameter_in_boxes(diameter: float | None, particles: Particles) -> float | None:
    if diameter is None:
        return None
    pixel = particles.pixel_angstroms
    widest = particles.box * pixel
    require(
        8 * pixel <= diameter <= widest * 1.001,
        "diameter",
        diameter,
        f"from {8 * pixel:.0f} Å to the box's {widest:.0f} Å",
    )
    return min(diameter / widest, 1.0)
