"""Learning the fitness, from trial searches on maps whose subunits are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from frazil.compute.progress import stage
from frazil.data import Real
from frazil.data.scorer import Network, Scorer
from frazil.segmentation.bonds import bonded
from frazil.segmentation.evolution import Breeder, Effort, evolve
from frazil.segmentation.examples import MapMaker
from frazil.segmentation.fitness import PAPER_FEATURES, fitness_from, segment_features, segment_weights
from frazil.segmentation.fitting import Course, Exercise, fit_rows
from frazil.segmentation.graph import Grouping
from frazil.segmentation.lessons import Lesson, lesson_on, surveyed_truly
from frazil.segmentation.network import Rows, inputs, scaled_to
from frazil.segmentation.problem import Problem, problem_on, reduced
from frazil.segmentation.training import each_with_rng, some_of
from frazil.segmentation.truth import iou_table, matching_iou

_PAPER_COURSE = Course(width=16, rounds=0, epochs=6, decay=0.05)
_RIDGE, _CALIBRATION_WEIGHT = 0.7, 0.02
_MOST_MAPS = 200
_SEARCH, _PANEL_SIZE = Effort(population=8, most_generations=3), 10


@dataclass(frozen=True, eq=False)
class Candidate:
    """A segmentation of a lesson: its segments' features, weights and IoUs, and its matching IoU."""

    features: Real
    weights: Real
    ious: Real
    matching_iou: float


def candidates(lesson: Lesson, problem: Problem, rival: Network | None, rng: np.random.Generator) -> list[Candidate]:
    """Everything that a short search comes across. Led by the true IoU it finds good candidates, and led by a
    `rival` fitness it finds the bad ones which that fitness likes."""
    found = []

    def fitness(grouping: Grouping) -> float:
        ious = iou_table(lesson.overlaps_of(problem.pieces.then(grouping, problem.graph.turns)))
        features, own = segment_features(problem, grouping), ious.max(axis=1).reshape(grouping.count, -1).mean(axis=1)
        found.append(Candidate(features, segment_weights(problem, features), own, matching_iou(ious)))
        return fitness_from(problem, features, rival) if rival else found[-1].matching_iou

    for _ in evolve(Breeder(problem, rng), fitness, _SEARCH):
        pass
    return found


def _segments(searches: list[list[Candidate]]) -> list[Real]:
    found = [candidate for search in searches for candidate in search]
    return [np.concatenate([getattr(c, name) for c in found]) for name in ("features", "ious", "weights")]


def fit_fitness(searches: list[list[Candidate]]) -> Network:
    """A linear fitness, fitted above all to the differences between the candidates of one map.

    Fitted to the IoUs alone, it would learn which maps are easy, and that is of no use to a search.
    """
    features, ious, weights = _segments(searches)
    network = scaled_to(features)
    z = np.column_stack([inputs(network, features), ious])
    overall, within = (z.T * (weights / weights.sum())) @ z, np.zeros((z.shape[1],) * 2)
    for search in searches:
        rows = np.array([[*(c.weights @ inputs(network, c.features)), c.weights @ c.ious] for c in search])
        rows -= rows.mean(axis=0)
        within += rows.T @ rows / (len(rows) * len(searches))
    normal = within + _CALIBRATION_WEIGHT * overall + np.diag(_RIDGE * np.diag(within) + 1e-5)
    return replace(network, weights={"linear": np.linalg.solve(normal[:-1, :-1], normal[:-1, -1:]).astype(np.float32)})


@stage("fitness")
def rehearse(
    makers: Sequence[MapMaker], tracer: Network, contact: Network, merge: Network, rng: np.random.Generator
) -> Scorer:
    """The rest of the scorer. The fitness is fitted twice, the second time with the mistakes of the first added."""

    def posed(make: MapMaker, rng: np.random.Generator) -> tuple[Lesson, Problem]:
        surveyed = surveyed_truly(known := make(rng), tracer)
        lesson = lesson_on(surveyed, known)
        whole = problem_on(surveyed, bonded(surveyed, contact), lesson.knowledge(rng), merge)
        return lesson, replace(reduced(whole), panel_size=_PANEL_SIZE)

    def searched(rival: Network | None) -> list[list[Candidate]]:
        return each_with_rng("candidates", lambda pair, rng: candidates(*pair, rival, rng), problems, rng)

    # A linear fitness needs few maps, and they are the costly ones.
    problems = each_with_rng("rehearsals", posed, some_of(makers, _MOST_MAPS, rng), rng)
    first = searched(None)
    searches = [good + bad for good, bad in zip(first, searched(fit_fitness(first)), strict=True)]
    features, ious, weights = _segments(searches)
    paper = fit_rows([Exercise(Rows(features[:, :PAPER_FEATURES]), ious[:, None], weights)], _PAPER_COURSE, rng)
    return Scorer(tracer, contact, merge, fit_fitness(searches), paper)
