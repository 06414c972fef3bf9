"""A job's map files: references and masks brought to its grid, and the names of its own."""

import logging
from pathlib import Path

import numpy as np

from frazil.data import InputError, Map, Real
from frazil.formats.mrc import read_header, read_map
from frazil.jobs.options import FilePath
from frazil.maps.resample import regrid

log = logging.getLogger(__name__)


def read_structured_map(path: Path, pixel_angstroms_if_unset: float | None) -> Map:
    density = read_map(path, pixel_angstroms_if_unset)
    if np.ptp(density.values) == 0:
        raise InputError(f"{path} has one value everywhere. Check the job that wrote it.")
    return density


def fitted_map(path: FilePath, box: int, pixel_angstroms: float) -> Real:
    """A map on the job's grid, centre on centre. One that has no voxel size is taken to have the job's."""
    given = read_structured_map(Path(path), pixel_angstroms)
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


def _centre_angstroms(path: FilePath, pixel_angstroms_if_unset: float) -> Real:
    """Where the map's centre voxel lies, (x, y, z)."""
    header = read_header(Path(path))
    sizes = np.array(header.shape[::-1])[np.argsort(header.stored_axes)]
    return header.origin_angstroms + sizes // 2 * header.pixel_angstroms(pixel_angstroms_if_unset)


def fitted_mask(path: FilePath, box: int, pixel_angstroms: float, made_for: FilePath | None = None) -> Real:
    """From 0 to 1 on the job's grid.

    A mask that was cut out of a larger box has an origin in its header. It goes where that puts it on the map that it
    was `made_for`, provided that this is inside the box. Any other goes centre on centre.
    """
    given = read_map(Path(path), pixel_angstroms_if_unset=pixel_angstroms)
    values, low, high = given.values, float(given.values.min()), float(given.values.max())
    two_level = high > low and np.mean((values == low) | (values == high)) > 0.5
    if not two_level and (high <= 0 or low < -0.1 * high):
        raise InputError(f"{path} runs from {low:.3g} to {high:.3g} like a map. A mask is flat, and runs from 0 to 1.")
    floor = low if two_level and np.mean(values == low) > 0.05 else 0
    scaled = Map((values - floor) / (high - floor), given.pixel_angstroms)
    mask = np.clip(regrid(scaled, box, pixel_angstroms), 0, 1)
    if any(given.origin_angstroms) and values.shape != (box,) * 3:
        frame = _centre_angstroms(made_for, pixel_angstroms) if made_for else box // 2 * pixel_angstroms
        placed = np.clip(regrid(scaled, box, pixel_angstroms, _centre_angstroms(path, pixel_angstroms) - frame), 0, 1)
        mask = placed if (placed > 0.5).sum() > 0.9 * (mask > 0.5).sum() else mask
    if mask.max() < 0.5:
        raise InputError(f"{path} keeps nothing inside the box. Check the voxel size in its header.")
    return mask


def numbered_maps(stem: str, count: int) -> list[str]:
    return [f"{stem}{number:03d}.mrc" for number in range(1, count + 1)]
