"""Maps with known subunits to learn from, simulated across resolutions, sharpening, noise and levels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from frazil.data import Atoms, Map, Real
from frazil.maps import fourier
from frazil.maps.atoms import density_of
from frazil.maps.resample import blur
from frazil.segmentation.body import body_of, gaussian_blur, level_enclosing
from frazil.segmentation.graph import means_by
from frazil.segmentation.rewiring import rewired
from frazil.segmentation.symmetry import PlacedGroup, find_symmetry
from frazil.segmentation.truth import is_nucleic, nearest_atoms, subunit_of_atoms

_ANGSTROMS3_PER_ATOM = 17.0
_FINEST_PIXEL_ANGSTROMS, _LARGEST_BOX = 1.8, 128
_RESOLUTIONS_ANGSTROMS = (3.0, 4.5, 6.0, 8.0, 10.5, 20.0)
"""Each interval gets the same share of the maps."""
_UNEVEN_CHANCE, _UNEVEN_ANGSTROMS = 0.35, 18.0
_MASK_CHANCE, _MASK_ANGSTROMS = 0.2, 4.0
_JITTER_CHANCE, _MOST_JITTER_RESOLUTIONS = 0.35, 0.2
_PART_CHANCE, _MOST_ATOMS_IN_PART = 0.3, 20_000
_NUCLEIC_CHANCE, _FEWEST_NUCLEIC_ATOMS, _STRETCH_ATOMS = 0.45, 700, 800
_REWIRED_CHANCE, _COARSEST_REWIRED_ANGSTROMS = 0.65, 10.5
"""A coarser map does not show a linker, so there only the shapes of real subunits can be learned."""


@dataclass(frozen=True)
class KnownMap:
    """A map, its contour level, a model in the same frame, and its symmetry if that is known."""

    density: Map
    level: float
    atoms: Atoms
    group: PlacedGroup | None = None


type MapMaker = Callable[[np.random.Generator], KnownMap]


def resolution_at(quantile: float) -> float:
    return float(np.interp(quantile, np.linspace(0, 1, len(_RESOLUTIONS_ANGSTROMS)), _RESOLUTIONS_ANGSTROMS))


def _unevenly_blurred(spectrum: Real, reach: Real, width_angstroms: float, rng: np.random.Generator) -> Real:
    """Some parts of a real molecule move, and are weaker and less sharp than the rest."""
    sharp, soft = fourier.inverse(spectrum), fourier.inverse(spectrum * 0.9 * np.exp(-3 * reach**2))
    field = blur(rng.standard_normal((16,) * 3, np.float32), _UNEVEN_ANGSTROMS / width_angstroms, len(sharp))
    return fourier.transform(sharp + (soft - sharp) * np.clip(0.3 + 0.35 * field / field.std(), 0, 1))


def _shaken(atoms: Atoms, deviation_angstroms: float, rng: np.random.Generator) -> Atoms:
    """A real map has false detail inside the molecule, beyond the noise that its solvent shows."""
    return replace(atoms, positions_angstroms=rng.normal(atoms.positions_angstroms, deviation_angstroms))


def simulated_map(
    atoms: Atoms,
    resolution_angstroms: float,
    rng: np.random.Generator,
    group: PlacedGroup | None = None,
    jitter_angstroms: float = 0.0,
) -> KnownMap:
    """In a random orientation, with noise that is about as strong as the signal at the resolution.

    `group` is the atoms' symmetry, with its centre in their frame.
    """
    turn, scale = Rotation.random(rng=rng).as_matrix(), rng.uniform(0.97, 1.03)
    positions = scale * atoms.positions_angstroms @ turn.T
    middle = (positions.min(axis=0) + positions.max(axis=0)) / 2
    atoms = replace(atoms, positions_angstroms=positions - middle)
    width = 2 * (np.abs(positions - middle).max() + 10 + resolution_angstroms / 2)
    pixel = max(resolution_angstroms / rng.uniform(2.5, 4), _FINEST_PIXEL_ANGSTROMS, width / _LARGEST_BOX)
    resolution = max(resolution_angstroms, 1.7 * pixel)
    box = 2 * fft.next_fast_len(int(width / pixel / 2) + 1, real=True)
    shaken = _shaken(atoms, jitter_angstroms, rng) if jitter_angstroms else atoms
    spectrum = fourier.transform(density_of(shaken, np.zeros(3), box, pixel, rng.uniform(0, 8) * resolution**2))
    frequencies = fourier.radii(spectrum.shape) / np.float32(box * pixel)
    reach = frequencies * np.float32(resolution)
    # Maps differ widely in how much of their lowest frequencies they keep.
    spectrum *= 1 + np.float32(rng.uniform(-0.5, 1.5)) * np.exp(-80 * frequencies**2)
    signal = np.sqrt(np.mean(np.abs(spectrum[np.abs(reach - 0.9) < 0.1]) ** 2))
    if rng.random() < _UNEVEN_CHANCE:
        spectrum = _unevenly_blurred(spectrum, reach, box * pixel, rng)
    noise = fourier.transform(rng.standard_normal((box,) * 3, np.float32)) / np.float32(box**1.5)
    spectrum += noise * np.float32(signal * rng.uniform(0.2, 1.2)) * reach ** np.float32(rng.uniform(0.3, 1.5))
    values = fourier.low_pass(fourier.inverse(spectrum), rng.uniform(1.05, 1.25) * box * pixel / resolution)
    voxels = rng.triangular(0.45, 1, 1.7) * len(positions) * _ANGSTROMS3_PER_ATOM / pixel**3
    solvent = values[[0, -1]]
    level = max(level_enclosing(values, voxels), float(solvent.mean() + 2.5 * solvent.std()))
    if rng.random() < _MASK_CHANCE:
        values *= np.clip(8 * gaussian_blur(values >= level, _MASK_ANGSTROMS / pixel), 0, 1)
    corner = -(box // 2) * pixel
    if group is not None:
        turn = turn[::-1, ::-1]
        centre = scale * turn @ group.centre_angstroms - middle[::-1] - corner
        group = replace(group, frame=turn @ group.frame, centre_angstroms=centre)
    return KnownMap(Map(values, pixel, (corner, corner, corner)), level, atoms, group)


def symmetry_of(atoms: Atoms) -> PlacedGroup:
    """As a clean map shows it, with its centre in the atoms' frame. Finding it once spares a search in every map."""
    positions, pixel, subunits = atoms.positions_angstroms, 2.5, subunit_of_atoms(atoms).max()
    middle, box = positions.mean(axis=0), 2 * int(np.abs(positions - positions.mean(axis=0)).max() / pixel + 6)
    values = density_of(atoms, middle, box, pixel, bfactor_angstroms2=200)
    body = body_of(Map(values, pixel), level_enclosing(values, len(positions) * _ANGSTROMS3_PER_ATOM / pixel**3))
    group = find_symmetry(body, None, lambda order: subunits % order == 0)
    return replace(group, centre_angstroms=group.centre_angstroms + middle[::-1] - box // 2 * pixel)


def _some_chains(atoms: Atoms, rng: np.random.Generator) -> Atoms:
    """Two or more subunits around a random one."""
    subunit = subunit_of_atoms(atoms)
    centres, sizes = means_by(atoms.positions_angstroms, subunit)[1:], np.bincount(subunit)[1:]
    nearest = np.argsort(np.linalg.norm(centres - rng.choice(centres), axis=1))
    most = max(int(np.searchsorted(np.cumsum(sizes[nearest]), _MOST_ATOMS_IN_PART)), 2)
    kept = np.isin(subunit - 1, nearest[: rng.integers(2, most + 1, size=2).max()])
    return Atoms(atoms.positions_angstroms[kept], atoms.weights[kept], subunit[kept] - 1)


def _mostly_nucleic(atoms: Atoms, rng: np.random.Generator) -> Atoms:
    """As in a ribosome: all of the nucleic acid, with a lesser mass of short proteins, here cut from those near it."""
    nucleic, positions = is_nucleic(atoms), atoms.positions_angstroms
    stretch = (np.arange(len(nucleic)) + rng.integers(_STRETCH_ATOMS)) // _STRETCH_ATOMS
    near = ~nucleic & (nearest_atoms(replace(atoms, positions_angstroms=positions[nucleic]), positions) < nucleic.sum())
    ranked = np.argsort(-np.bincount(stretch, near) * rng.random(stretch[-1] + 1))
    kept = nucleic | np.isin(stretch, ranked[: 1 + int(rng.random() * nucleic.sum() / _STRETCH_ATOMS)])
    breaks = (np.diff(np.flatnonzero(kept)) > 1) | (np.diff(subunit_of_atoms(atoms)[kept]) != 0)
    part = Atoms(positions[kept], atoms.weights[kept], np.append(0, np.cumsum(breaks)))
    return part if subunit_of_atoms(part).max() > 1 else atoms


def varied_map(atoms: Atoms, group: PlacedGroup, resolution_angstroms: float, rng: np.random.Generator) -> KnownMap:
    """Of the whole assembly, or of a part: new outlines, and equal subunits that no symmetry relates."""
    if rng.random() < _REWIRED_CHANCE and resolution_angstroms < _COARSEST_REWIRED_ANGSTROMS:
        atoms, group = rewired(atoms, group, rng)
    if is_nucleic(atoms).sum() >= _FEWEST_NUCLEIC_ATOMS and rng.random() < _NUCLEIC_CHANCE:
        atoms, group = _mostly_nucleic(atoms, rng), replace(group, name="C1")
    elif rng.random() < _PART_CHANCE:
        atoms, group = _some_chains(atoms, rng), replace(group, name="C1")
    jitter = rng.uniform(0, _MOST_JITTER_RESOLUTIONS) * (rng.random() < _JITTER_CHANCE)
    return simulated_map(atoms, resolution_angstroms, rng, group, jitter * resolution_angstroms)
