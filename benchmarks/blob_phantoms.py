"""Molecules made of Gaussian blobs, with discrete states or a motion, and particles simulated from them."""

from pathlib import Path

import numpy as np

import frazil
from frazil.data import Map
from frazil.formats.mrc import write_map

BOX_ANGSTROMS = 256.0


def blobs(centres_angstroms: np.ndarray, width_angstroms: float, box: int) -> np.ndarray:
    axis = (np.arange(box) - box // 2) * BOX_ANGSTROMS / box
    x, y, z = np.exp(-0.5 * ((axis - centres_angstroms.T[:, :, None]) / width_angstroms) ** 2)
    return np.einsum("bz,by,bx->zyx", z, y, x, optimize=True)


def _ball(count: int, radius_angstroms: float, rng: np.random.Generator) -> np.ndarray:
    points = rng.normal(size=(count, 3))
    return points * (radius_angstroms * rng.random(count) ** (1 / 3) / np.linalg.norm(points, axis=1))[:, None]


def states(count: int, box: int) -> list[np.ndarray]:
    """A bare core, and the core with a domain bound at one of several sites. Each domain is a little smaller."""
    rng, width = np.random.default_rng(0), BOX_ANGSTROMS / box
    core = blobs(_ball(4 * box, 60, rng), width, box)
    sites = rng.normal(size=(count - 1, 3))
    sites *= 68 / np.linalg.norm(sites, axis=1, keepdims=True)
    sizes = np.linspace(0.6, 0.4, len(sites)) * box
    domains = [blobs(site + _ball(int(size), 20, rng), width, box) for site, size in zip(sites, sizes, strict=True)]
    return [core, *(core + domain for domain in domains)]


def motion(steps: int, box: int) -> list[np.ndarray]:
    """A domain that swings 6° to either side, about the core's centre."""
    domain = np.array([68, 0, 0]) + _ball(box, 20, np.random.default_rng(1))
    turns = [(np.cos(angle), np.sin(angle)) for angle in np.radians(np.linspace(-6, 6, steps))]
    places = [domain @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) for cos, sin in turns]
    return [states(1, box)[0] + blobs(place, BOX_ANGSTROMS / box, box) for place in places]


def particles(maps: list[np.ndarray], count: int, snr: float, folder: Path) -> Path:
    """A STAR file with the true poses and classes. Each particle has a CTF, and the noise is coloured."""
    paths = [folder / f"phantom{number:03d}.mrc" for number in range(len(maps))]
    for path, values in zip(paths, maps, strict=True):
        write_map(path, Map(values, BOX_ANGSTROMS / len(values)))
    return frazil.simulate(*paths, n=count, snr=snr, out=folder / "particles", overwrite=True) / "particles.star"
