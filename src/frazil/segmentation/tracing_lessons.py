"""Teaching the tracer, on pieces of maps whose chains are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from frazil.compute.threads import parallel_map
from frazil.data import Flags, Index, Real
from frazil.data.scorer import Network
from frazil.segmentation.autodiff import gradients
from frazil.segmentation.body import body_of
from frazil.segmentation.evidence import sharpened
from frazil.segmentation.examples import KnownMap
from frazil.segmentation.fitting import Course, descended, first_weights
from frazil.segmentation.lattice import Lattice, Scene, lattice_on, nearest_rows
from frazil.segmentation.network import inputs, scaled_to
from frazil.segmentation.sharing import feature_moves, tracer_sharing
from frazil.segmentation.symmetry import symmetrised
from frazil.segmentation.tracer import CHAIN_GAPS_ATOMS, traced
from frazil.segmentation.truth import backbone, is_nucleic, nearest_atoms, subunit_of_atoms

_COURSE = Course(width=96, rounds=10, epochs=48, decay=0.1, rows_per_step=12_000, rate=0.008)
_PIECES_PER_STEP, _MOST_VOXELS = 4, 50_000
_BACKBONE_ANGSTROMS = 2.5
_COARSE_CHANCE, _COARSE_PIXELS_ANGSTROMS = 0.08, (2.0, 5.0)
"""A very large molecule gets a coarser working grid, so some lessons have one too."""
_NUCLEIC_FAVOUR = 3
"""Few models have nucleic acid, so their pieces are drawn more often."""
_ANSWER_WEIGHTS, _NUCLEIC_WEIGHT = np.array([3, 1, 1, 1, 2], np.float32), np.float32(6)


@dataclass(frozen=True, eq=False)
class TracingLesson:
    """For each voxel of the scene: its nearest atom, that atom's subunit or 0, whether it is of nucleic acid, and
    the voxel's nearness to a backbone."""

    scene: Scene
    atom: Index
    subunit: Index
    nucleic: Flags
    on_backbone: Real
    distinct_voxels: float
    """In the whole map, not counting symmetry mates."""

    def answers(self, lattice: Lattice) -> tuple[Real, Real]:
        """What the tracer should say at each point, and how much each answer matters: 0 where it is not known."""
        here, there = lattice.points[:, None], np.append(lattice.points, -1)[lattice.linked]
        together, gaps = self.subunit[here] == self.subunit[there], np.abs(self.atom[here] - self.atom[there])
        near = [together & (gaps <= gap) for gap in CHAIN_GAPS_ATOMS]
        along = near[0] * self.on_backbone[here].astype(np.float32) * self.on_backbone[there]
        known = (there >= 0) & (self.subunit[here] > 0) & (self.subunit[there] > 0)
        links, weights = np.stack([along, *near, together], 2), known[:, :, None] * _ANSWER_WEIGHTS
        return (
            np.hstack([links.reshape(len(here), -1), self.nucleic[here]]),
            np.hstack([weights.reshape(len(here), -1), _NUCLEIC_WEIGHT * (self.subunit[here] > 0)]),
        )


def tracing_lesson(known: KnownMap, rng: np.random.Generator) -> TracingLesson:
    coarse = [rng.uniform(*_COARSE_PIXELS_ANGSTROMS)] if rng.random() < _COARSE_CHANCE else []
    body = body_of(known.density, known.level, *coarse)
    body, order = (symmetrised(body, known.group), len(known.group)) if known.group else (body, 1)
    voxels = np.argwhere(body.domain)
    distinct, voxels = len(voxels) / order, voxels[nearest_rows(voxels, _MOST_VOXELS, rng)]
    positions = (body.corner_angstroms + voxels * body.pixel_angstroms)[:, ::-1] + known.density.origin_angstroms
    atom = nearest_atoms(known.atoms, positions)
    subunit = np.append(subunit_of_atoms(known.atoms), 0)[atom]
    nucleic = np.append(is_nucleic(known.atoms), False)[atom]
    apart = KDTree(backbone(known.atoms)).query(positions, distance_upper_bound=3 * _BACKBONE_ANGSTROMS)[0]
    on_backbone = np.exp(-((apart / _BACKBONE_ANGSTROMS) ** 2) / 2).astype(np.float16)
    scene = sharpened(body).scene(voxels)
    return TracingLesson(scene, atom.astype(np.int32), subunit.astype(np.int16), nucleic, on_backbone, distinct)


def train_tracer(lessons: Sequence[TracingLesson], rng: np.random.Generator, course: Course = _COURSE) -> Network:
    """Each step sees new pieces. An epoch is one piece for each lesson."""
    points = course.rows_per_step // _PIECES_PER_STEP
    features = np.vstack([lattice_on(lesson.scene, 0, rng, 30).features for lesson in lessons])
    network, sharing = scaled_to(features[:, feature_moves().min(axis=0)]), tracer_sharing(course.width, course.rounds)
    weights = first_weights({name: shared.sources.shape for name, shared in sharing.items()}, rng)
    for name, shared in sharing.items():
        weights[name].array = shared.spread(weights[name].array[shared.kept])
    chances = np.array([one.distinct_voxels**0.5 * (1 + _NUCLEIC_FAVOUR * one.nucleic.mean()) for one in lessons])

    def slopes_on_a_piece(rng: np.random.Generator) -> dict[str, Real]:
        lesson = lessons[rng.choice(len(lessons), p=chances / chances.sum())]
        lattice = lattice_on(lesson.scene, int(rng.integers(4)), rng, points)
        log_odds = traced(weights, inputs(network, lattice.features), lattice)
        answers, matter = lesson.answers(lattice)
        return gradients(log_odds, (special.expit(log_odds.array) - answers) * matter, weights)

    def slopes(step: int) -> dict[str, Real]:
        pieces = parallel_map(slopes_on_a_piece, rng.spawn(_PIECES_PER_STEP))
        pooled = parallel_map(
            lambda name: sharing[name].pooled(np.sum([piece[name] for piece in pieces], axis=0)), weights
        )
        return dict(zip(weights, pooled, strict=True))

    steps = int(course.epochs * len(lessons) / _PIECES_PER_STEP)
    learned = descended(weights, slopes, steps, course)
    return replace(network, weights={name: learned[name][shared.kept] for name, shared in sharing.items()})
