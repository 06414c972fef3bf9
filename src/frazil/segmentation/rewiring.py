"""New assemblies from known ones: the same packed domains, with chains cut and linked in other ways.

A hundred models have too few interfaces, and a network would learn them by heart. From these it must learn to look for
the chain itself.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from frazil.data import Atoms, Flags, Real
from frazil.segmentation.symmetry import PlacedGroup
from frazil.segmentation.truth import backbone, is_nucleic, subunit_of_atoms

_ATOMS_PER_RESIDUE, _LINKER_ANGSTROMS_PER_ATOM = 8, 0.37
_CUT_CHANCE, _PLACES_TRIED, _FEWEST_ATOMS_CUT_OFF, _LOST_ATOMS = 0.6, 8, 350, (30, 90)
_TOUCHING_ANGSTROMS, _CLASH_ANGSTROMS = 9.0, 3.5
_LINK_CHANCE, _LONGEST_GAP_ANGSTROMS, _PATHS_TRIED = 0.6, 24.0, 24
_MOST_CLASHING_SHARE = 0.15


def _part(atoms: Atoms, rows: slice | Flags) -> Atoms:
    weights = atoms.weights[rows]
    return Atoms(atoms.positions_angstroms[rows], weights, np.zeros(len(weights), np.int64))


def _assembled(chains: list[Atoms]) -> Atoms:
    numbers = np.repeat(np.arange(len(chains)), [len(chain.weights) for chain in chains])
    positions = np.vstack([chain.positions_angstroms for chain in chains])
    return Atoms(positions, np.concatenate([chain.weights for chain in chains]), numbers)


def _images(positions_angstroms: Real, group: PlacedGroup) -> Real:
    """(turns, points, xyz)."""
    centre = group.centre_angstroms[::-1]
    return (positions_angstroms - centre) @ group.rotations[:, ::-1, ::-1] + centre


def _with_mates(chains: list[Atoms], group: PlacedGroup) -> Atoms:
    images = [(chain, image) for chain in chains for image in _images(chain.positions_angstroms, group)]
    return _assembled([replace(chain, positions_angstroms=image) for chain, image in images])


def _distinct(chains: list[Atoms], group: PlacedGroup) -> list[Atoms]:
    """One chain of each set of mates."""
    centres = np.array([chain.positions_angstroms.mean(axis=0) for chain in chains])
    mates = KDTree(centres).query(_images(centres, group))[1]
    return [chains[row] for row in np.unique(mates.min(axis=0))]


def _cut(chain: Atoms, rng: np.random.Generator) -> list[Atoms]:
    """It may lose a few residues, at a place where little else joins its two parts. So may each part."""
    size = len(chain.weights)
    if size < 3 * _FEWEST_ATOMS_CUT_OFF or rng.random() > _CUT_CHANCE:
        return [chain]
    residues = chain.positions_angstroms[::_ATOMS_PER_RESIDUE]
    low, high = KDTree(residues).query_pairs(_TOUCHING_ANGSTROMS, output_type="ndarray").T
    across = np.cumsum(np.bincount(low, minlength=len(residues)) - np.bincount(high, minlength=len(residues)))
    places = rng.integers(_FEWEST_ATOMS_CUT_OFF, size - _FEWEST_ATOMS_CUT_OFF, _PLACES_TRIED)
    place = places[np.argmin(across[places // _ATOMS_PER_RESIDUE] / np.minimum(places, size - places) ** (2 / 3))]
    half = rng.integers(*_LOST_ATOMS) // 2
    return [*_cut(_part(chain, slice(place - half)), rng), *_cut(_part(chain, slice(place + half, None)), rng)]


def _linker(first: Atoms, goal_angstroms: Real, others: KDTree, rng: np.random.Generator) -> Atoms | None:
    """Copies of the chain's last residues, laid along the clearest of some arcs from its end to the goal."""
    trace = backbone(first)
    start, gap = trace[-1], np.linalg.norm(goal_angstroms - trace[-1])
    bends = rng.normal(0, 3 + 0.3 * gap, (_PATHS_TRIED, 1, 3))

    def arcs(points: int) -> Real:
        along = np.linspace(0, 1, points)[:, None]
        return start + along * (goal_angstroms - start) + 2 * along * (1 - along) * bends

    paths = arcs(24)
    lengths = np.linalg.norm(np.diff(paths, axis=1), axis=2).sum(axis=1)
    clear = others.query(paths, distance_upper_bound=_CLASH_ANGSTROMS)[0] > _CLASH_ANGSTROMS
    from_ends = np.minimum(*(np.linalg.norm(paths - end, axis=2) for end in (start, goal_angstroms)))
    clashing = (~clear & (from_ends > 1.5 * _CLASH_ANGSTROMS)).mean(axis=1)
    if clashing[best := np.argmin(clashing + lengths / 300)] > _MOST_CLASHING_SHARE:
        return None
    count = int(np.clip(lengths[best] / _LINKER_ANGSTROMS_PER_ATOM, 2, len(trace)))
    copied = _part(first, slice(-count, None))
    return replace(copied, positions_angstroms=copied.positions_angstroms - trace[-count:] + arcs(count)[best])


def _linked(chains: list[Atoms], group: PlacedGroup, rng: np.random.Generator) -> list[Atoms]:
    """A protein's end may be linked to a start near it, of another protein or of one of that protein's mates."""
    others = KDTree(_with_mates(chains, group).positions_angstroms)
    done = [chain for chain in chains if is_nucleic(chain)[0]]
    waiting = [chains[row] for row in rng.permutation(len(chains)) if not is_nucleic(chains[row])[0]]
    while len(waiting) > 1:
        first = waiting.pop()
        starts = _images(np.array([chain.positions_angstroms[0] for chain in waiting]), group)
        near = np.argwhere(np.linalg.norm(starts - first.positions_angstroms[-1], axis=2) < _LONGEST_GAP_ANGSTROMS)
        for turn, row in rng.permutation(near)[: 3 * (rng.random() < _LINK_CHANCE)]:
            if linker := _linker(first, starts[turn, row], others, rng):
                second = waiting.pop(row)
                second = replace(second, positions_angstroms=_images(second.positions_angstroms, group)[turn])
                waiting.append(_part(_assembled([first, linker, second]), slice(None)))
                break
        else:
            done.append(first)
    return done + waiting


def rewired(atoms: Atoms, group: PlacedGroup, rng: np.random.Generator) -> tuple[Atoms, PlacedGroup]:
    """Mates are treated alike, so the symmetry holds. `group` has its centre in the atoms' frame."""
    subunit = subunit_of_atoms(atoms)
    chains = [_part(atoms, subunit == number) for number in range(1, subunit.max() + 1)]
    if len(distinct := _distinct(chains, group)) * len(group) != len(chains):
        distinct, group = chains, replace(group, name="C1")
    cut = [part for chain in distinct for part in _cut(chain, rng)]
    linked = _linked(cut, group, rng)
    return _with_mates(linked if len(linked) * len(group) > 1 else cut, group), group
