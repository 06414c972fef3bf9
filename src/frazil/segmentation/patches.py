"""The density around each contact, in a frame of the contact's own, so that the map's orientation does not matter."""

import itertools

import numpy as np

from frazil.compute.threads import runs
from frazil.data import Real
from frazil.segmentation.sampling import turned_values

_ALONG_ANGSTROMS, _ACROSS_ANGSTROMS = (-8, -4.5, -2, 0, 2, 4.5, 8), (-5, -2.2, 0, 2.2, 5)
_GRID_ANGSTROMS = np.array(list(itertools.product(_ALONG_ANGSTROMS, _ACROSS_ANGSTROMS, _ACROSS_ANGSTROMS)))
_AZIMUTHS = np.arange(16) * np.pi / 4
_RINGS_ANGSTROMS = np.column_stack([np.repeat([-2, 2], 8), 3.5 * np.cos(_AZIMUTHS), 3.5 * np.sin(_AZIMUTHS)])
_CONTACTS_AT_ONCE = 8192

PATCH_FEATURES = len(_GRID_ANGSTROMS) + 3


def unit_vectors(rows: Real) -> Real:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


def _frames(along: Real, across: Real) -> Real:
    return np.stack([along, across, np.cross(along, across)], axis=2)


def _samples(field: Real, pixel_angstroms: float, saddles: Real, along: Real) -> Real:
    """The second axis lies where the density is widest, as in a sheet. It and the third point to the denser side."""
    frames = _frames(along, unit_vectors(np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)])))
    rings = turned_values(field, _RINGS_ANGSTROMS / pixel_angstroms, frames, saddles)
    widest = np.angle(rings @ np.exp(2j * _AZIMUTHS))[:, None] / 2
    frames = _frames(along, np.cos(widest) * frames[:, :, 1] + np.sin(widest) * frames[:, :, 2])
    samples = turned_values(field, _GRID_ANGSTROMS / pixel_angstroms, frames, saddles)
    cubes = samples.reshape(len(samples), len(_ALONG_ANGSTROMS), len(_ACROSS_ANGSTROMS), -1)
    for axis, leaning in enumerate((samples @ np.sign(_GRID_ANGSTROMS[:, 1:])).T, 2):
        cubes[leaning < 0] = np.flip(cubes[leaning < 0], axis)
    return samples


def patches(field: Real, pixel_angstroms: float, starts: Real, saddles: Real, ends: Real) -> Real:
    """(contacts, PATCH_FEATURES) for paths from one cell's core over a saddle to the other's, all given in voxels."""
    out = np.empty((len(saddles), PATCH_FEATURES), np.float16)
    before, after, along = saddles - starts, ends - saddles, unit_vectors(ends - starts)
    out[:, :2] = np.linalg.norm([before, after], axis=2).T * pixel_angstroms
    out[:, 2] = (unit_vectors(before) * unit_vectors(after)).sum(axis=1)
    for run in runs(len(saddles), _CONTACTS_AT_ONCE):
        out[run, 3:] = _samples(field, pixel_angstroms, saddles[run], along[run])
    return out
