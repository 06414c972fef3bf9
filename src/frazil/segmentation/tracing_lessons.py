"""Teaching the tracer, on pieces of maps whose chains are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from frazil.compute.threads import parallel_map
from frazil.data import Index, Real
from frazil.data.scorer import Network, tracer_shapes
from frazil.segmentation.autodiff import gradients
from frazil.segmentation.body import body_of
from frazil.segmentation.evidence import sharpened
from frazil.segmentation.examples import KnownMap
from frazil.segmentation.fitting import Course, descended, first_weights
from frazil.segmentation.lattice import SCENE_FEATURES, Lattice, Scene, lattice_on, nearest_rows
from frazil.segmentation.network import inputs, scaled_to
from frazil.segmentation.symmetry import symmetrised
from frazil.segmentation.tracer import CHAIN_GAPS_ATOMS, traced
from frazil.segmentation.truth import backbone, nearest_atoms, subunit_of_atoms

_COURSE = Course(width=64, rounds=8, epochs=16, decay=0.1, rows_per_step=8000, rate=0.006)
_PIECES_PER_STEP, _MOST_VOXELS = 2, 50_000
_BACKBONE_ANGSTROMS = 2.5
_COARSE_CHANCE, _COARSE_PIXELS_ANGSTROMS = 0.08, (2.0, 5.0)
"""A very large molecule gets a coarser working grid, so some lessons have one too."""
_ANSWER_WEIGHTS = np.array([3, 1, 1, 1, 2], np.float32)


@dataclass(frozen=True, eq=False)
class TracingLesson:
    """For each voxel of the scene: its nearest atom, that atom's subunit or 0, and its nearness to a backbone."""

    scene: Scene
    atom: Index
    subunit: Index
    on_backbone: Real
    distinct_voxels: float
    """In the whole map, not counting symmetry mates."""

    def answers(self, lattice: Lattice) -> tuple[Real, Real]:
        """(points, links, answers), and whether each link's answers are known."""
        here, there = lattice.points[:, None], np.append(lattice.points, -1)[lattice.linked]
        together, gaps = self.subunit[here] == self.subunit[there], np.abs(self.atom[here] - self.atom[there])
        near = [together & (gaps <= gap) for gap in CHAIN_GAPS_ATOMS]
        along = near[0] * self.on_backbone[here].astype(np.float32) * self.on_backbone[there]
        known = (there >= 0) & (self.subunit[here] > 0) & (self.subunit[there] > 0)
        return np.stack([along, *near, together], 2), known


def tracing_lesson(known: KnownMap, rng: np.random.Generator) -> TracingLesson:
    coarse = [rng.uniform(*_COARSE_PIXELS_ANGSTROMS)] if rng.random() < _COARSE_CHANCE else []
    body = body_of(known.density, known.level, *coarse)
    body, order = (symmetrised(body, known.group), len(known.group)) if known.group else (body, 1)
    voxels = np.argwhere(body.domain)
    distinct, voxels = len(voxels) / order, voxels[nearest_rows(voxels, _MOST_VOXELS, rng)]
    positions = (body.corner_angstroms + voxels * body.pixel_angstroms)[:, ::-1] + known.density.origin_angstroms
    atom = nearest_atoms(known.atoms, positions)
    subunit = np.append(subunit_of_atoms(known.atoms), 0)[atom]
    apart = KDTree(backbone(known.atoms)).query(positions, distance_upper_bound=3 * _BACKBONE_ANGSTROMS)[0]
    on_backbone = np.exp(-((apart / _BACKBONE_ANGSTROMS) ** 2) / 2).astype(np.float16)
    scene = sharpened(body).scene(voxels)
    return TracingLesson(scene, atom.astype(np.int32), subunit.astype(np.int16), on_backbone, distinct)


def train_tracer(lessons: Sequence[TracingLesson], rng: np.random.Generator, course: Course = _COURSE) -> Network:
    """Each step sees new pieces, mirrored and turned. An epoch is one piece for each lesson."""
    points = course.rows_per_step // _PIECES_PER_STEP
    network = scaled_to(np.vstack([lattice_on(lesson.scene, 0, rng, 30).features for lesson in lessons]))
    shapes = tracer_shapes(SCENE_FEATURES, course.width, course.rounds)
    weights, chances = first_weights(shapes, rng), np.sqrt([lesson.distinct_voxels for lesson in lessons])

    def slopes_on_a_piece(rng: np.random.Generator) -> dict[str, Real]:
        lesson = lessons[rng.choice(len(lessons), p=chances / chances.sum())]
        lattice = lattice_on(lesson.scene, int(rng.integers(4)), rng, points)
        log_odds = traced(weights, inputs(network, lattice.features), lattice.neighbours)
        answers, known = lesson.answers(lattice)
        errors = (special.expit(log_odds.array).reshape(answers.shape) - answers) * known[:, :, None] * _ANSWER_WEIGHTS
        return gradients(log_odds, errors.reshape(log_odds.array.shape), weights)

    def slopes(step: int) -> dict[str, Real]:
        pieces = parallel_map(slopes_on_a_piece, rng.spawn(_PIECES_PER_STEP))
        return {name: np.sum([piece[name] for piece in pieces], axis=0) for name in weights}

    steps = int(course.epochs * len(lessons) / _PIECES_PER_STEP)
    return replace(network, weights=descended(weights, slopes, steps, course))
