"""What the tracer learns from: pieces of maps whose chains are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from frazil.compute import device
from frazil.data import Flags, Index, Real
from frazil.segmentation.body import body_of
from frazil.segmentation.evidence import sharpened
from frazil.segmentation.examples import KnownMap
from frazil.segmentation.lattice import Lattice, Scene
from frazil.segmentation.symmetry import symmetrised
from frazil.segmentation.tracer import CHAIN_GAPS_ATOMS
from frazil.segmentation.truth import backbone, is_nucleic, nearest_atoms, subunit_of_atoms

_BACKBONE_ANGSTROMS = 2.5
_COARSE_CHANCE, _COARSE_PIXELS_ANGSTROMS = 0.08, (2.0, 5.0)
"""A very large molecule gets a coarser working grid, so some lessons have one too."""
_NUCLEIC_FAVOUR = 3
"""Few models have nucleic acid, so their pieces are drawn more often."""
_ANSWER_WEIGHTS, _NUCLEIC_WEIGHT = (3, 1, 1, 1, 2), 6


@dataclass(frozen=True, eq=False)
class TracingLesson:
    """For each voxel of the scene: its nearest atom, that atom's subunit or 0, whether it is of nucleic acid, and
    the voxel's nearness to a backbone. `worth` is in proportion to how often the lesson should be drawn."""

    scene: Scene
    atom: Index
    subunit: Index
    nucleic: Flags
    on_backbone: Real
    worth: float

    @property
    def _truths(self) -> tuple[Index, Index, Flags, Real]:
        return self.atom, self.subunit, self.nucleic, self.on_backbone

    def on_device(self) -> TracingLesson:
        scene = Scene(*map(device.put, vars(self.scene).values()))
        atom, subunit, nucleic, on_backbone = map(device.put, self._truths)
        return TracingLesson(scene, atom, subunit, nucleic, on_backbone, self.worth)

    @classmethod
    def stacked(cls, lessons: Sequence[TracingLesson]) -> TracingLesson:
        atom, subunit, nucleic, on_backbone = map(np.concatenate, zip(*(one._truths for one in lessons), strict=True))
        return cls(Scene.stacked([one.scene for one in lessons]), atom, subunit, nucleic, on_backbone, 0)

    def answers(self, lattice: Lattice) -> tuple[Real, Real]:
        """What the tracer should say at each point, and how much each answer matters: 0 where it is not known."""
        atom, subunit, nucleic, on_backbone = (truth[lattice.points] for truth in self._truths)
        linked, count = lattice.linked, len(atom)
        there = np.minimum(linked, count - 1)
        together, gaps = subunit[:, None] == subunit[there], np.abs(atom[:, None] - atom[there])
        near = [together & (gaps <= gap) for gap in CHAIN_GAPS_ATOMS]
        along = near[0] * on_backbone[:, None].astype(np.float32) * on_backbone[there]
        known = (linked < count) & (subunit[:, None] > 0) & (subunit[there] > 0)
        answers, matter = np.empty_like(along, shape=(2, count, linked.shape[1] * len(_ANSWER_WEIGHTS) + 1))
        for number, (answer, weight) in enumerate(zip([along, *near, together], _ANSWER_WEIGHTS, strict=True)):
            columns = slice(number, -1, len(_ANSWER_WEIGHTS))
            answers[:, columns], matter[:, columns] = answer, known * np.float32(weight)
        answers[:, -1], matter[:, -1] = nucleic, (subunit > 0) * np.float32(_NUCLEIC_WEIGHT)
        return answers, matter


def _in_a_cube(voxels: Index, side_voxels: int, rng: np.random.Generator) -> Index:
    """Around a random one, but moved inwards where it would stick out."""
    low = np.minimum(rng.choice(voxels) - side_voxels // 2, voxels.max(axis=0) + 1 - side_voxels)
    low = np.maximum(low, voxels.min(axis=0))
    return voxels[((voxels >= low) & (voxels < low + side_voxels)).all(axis=1)]


def tracing_lesson(known: KnownMap, side_voxels: int, rng: np.random.Generator) -> TracingLesson:
    coarse = [rng.uniform(*_COARSE_PIXELS_ANGSTROMS)] if rng.random() < _COARSE_CHANCE else []
    body = body_of(known.density, known.level, *coarse)
    body, order = (symmetrised(body, known.group), len(known.group)) if known.group else (body, 1)
    voxels = _in_a_cube(np.argwhere(body.domain), side_voxels, rng)
    positions = (body.corner_angstroms + voxels * body.pixel_angstroms)[:, ::-1] + known.density.origin_angstroms
    atom = nearest_atoms(known.atoms, positions)
    subunit = np.append(subunit_of_atoms(known.atoms), 0)[atom]
    nucleic = np.append(is_nucleic(known.atoms), False)[atom]
    apart = KDTree(backbone(known.atoms)).query(positions, distance_upper_bound=3 * _BACKBONE_ANGSTROMS)[0]
    on_backbone = np.exp(-((apart / _BACKBONE_ANGSTROMS) ** 2) / 2).astype(np.float16)
    worth = np.sqrt(body.domain.sum() / order) * (1 + _NUCLEIC_FAVOUR * nucleic.mean())
    scene = sharpened(body).scene(voxels, side_voxels)
    return TracingLesson(scene, atom.astype(np.int32), subunit.astype(np.int16), nucleic, on_backbone, float(worth))
