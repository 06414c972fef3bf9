"""From a map to its segments."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from frazil.compute.progress import stage, task
from frazil.data import Index, Map, Real
from frazil.data.scorer import Network, Scorer
from frazil.segmentation.body import body_of
from frazil.segmentation.bonds import bonded
from frazil.segmentation.evidence import Survey, survey
from frazil.segmentation.evolution import Breeder, Effort, evolve
from frazil.segmentation.fitness import expected_ious, fitness, segment_features
from frazil.segmentation.graph import Grouping
from frazil.segmentation.painting import nearest_at, paint
from frazil.segmentation.problem import Knowledge, problem_on, reduced
from frazil.segmentation.symmetry import STRICT_TOLERANCE, find_symmetry, symmetrised

_MOST_LOOKS, _TRACED_VOXELS = 4, 400_000
"""The tracer's errors differ from one lattice to the next, so it looks at several if the map is small."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """`labels` is on the map's grid: 0 is solvent, larger segments come first, and mates are neighbours in number."""

    labels: Index
    pieces: Index
    """For each labelled voxel, the piece that it lay in during the search."""
    mate_sets: Index
    """For each segment, a number that it shares with its symmetry mates."""
    expected_ious: Real
    fitness_by_generation: Real
    """(generations, 2): the best and the mean."""


def survey_map(density: Map, level: float, symmetry: str | None, knowledge: Knowledge, tracer: Network) -> Survey:
    """With no `symmetry`, it is detected."""
    with stage("resampling"):
        body = body_of(density, level)
    with stage("symmetry"):
        # Even a rough symmetry helps. Only a count can vouch for it, though: a coarse ring would pass for two.
        group = find_symmetry(body, symmetry, knowledge.allows, 1.0 if knowledge.subunits else STRICT_TOLERANCE)
        body = symmetrised(body, group)
    with stage("survey"):
        return survey(body, group, tracer, int(np.clip(_TRACED_VOXELS // body.domain.sum(), 1, _MOST_LOOKS)))


def segment_map(
    density: Map, level: float, surveyed: Survey, knowledge: Knowledge, scorer: Scorer, rng: np.random.Generator
) -> Segmentation:
    effort, history = Effort(), []
    with stage("contacts"):
        cells = bonded(surveyed, scorer.contact)
    with stage("search"), task("Searching", effort.most_generations + 1) as advance:
        problem = reduced(problem_on(surveyed, cells, knowledge, scorer.merge))
        for population in evolve(Breeder(problem, rng), partial(fitness, problem, scorer), effort):
            history.append((population[0].fitness, np.mean([individual.fitness for individual in population])))
            advance(1)
    best, order = population[0].grouping, len(surveyed.group)
    with stage("borders"):
        labels = paint(surveyed.body, surveyed.painted(problem.labels(best)), density, level)
        piece_of = problem.labels(Grouping.apart(len(problem.graph)))
        labelled = labels > 0
        pieces = nearest_at(surveyed.body, surveyed.painted(piece_of), density, labelled)
    unranked = labels[labelled]
    sizes = np.bincount(unranked, minlength=best.count * order + 1)[1:].reshape(-1, order)
    ranked = np.arange(sizes.size).reshape(-1, order)[np.argsort(-sizes.sum(axis=1), kind="stable")].ravel()
    ranked = ranked[sizes.ravel()[ranked] > 0]
    numbers = np.zeros(sizes.size + 1, np.int32)
    numbers[ranked + 1] = np.arange(len(ranked)) + 1
    labels[labelled] = numbers[unranked]
    ious = expected_ious(scorer.fitness, segment_features(problem, best)).clip(0, 1)[ranked // order]
    mate_sets = np.cumsum(np.diff(ranked // order, prepend=-1) != 0)
    return Segmentation(labels, pieces, mate_sets, ious, np.array(history))
