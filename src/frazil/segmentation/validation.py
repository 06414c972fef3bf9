"""A scorer's worth on maps that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from frazil.data import Real
from frazil.data.scorer import Scorer
from frazil.segmentation.bonds import bonded
from frazil.segmentation.evolution import Breeder, Effort, evolve, scale_space_judge
from frazil.segmentation.examples import KnownMap
from frazil.segmentation.fitness import PAPER_FEATURES, fitness, fitness_from
from frazil.segmentation.graph import Grouping
from frazil.segmentation.lessons import lesson_on
from frazil.segmentation.painting import paint
from frazil.segmentation.pipeline import survey_map
from frazil.segmentation.problem import Knowledge, Problem, problem_on, reduced
from frazil.segmentation.rehearsal import candidates
from frazil.segmentation.truth import agreement, true_labels
from frazil.segmentation.watershed import segger_steps

GOOD_IOU = 0.75
"""A candidate with at least this matching IoU is a good one."""
_SEGGER_STEPS = 19


@dataclass(frozen=True, eq=False)
class Trial:
    """One map's matching IoU by each method, and (candidates, 3) of true IoU, fitness and the paper's fitness."""

    ious: dict[str, float]
    candidates: Real


def trial(known: KnownMap, scorer: Scorer, rng: np.random.Generator) -> Trial:
    """Every method is given the level and the true count, except that Segger's is stopped at its best step."""
    density, level = known.density, known.level
    truth = true_labels(known.atoms, density, level)
    knowledge = Knowledge(len(np.setdiff1d(truth, 0)))
    surveyed = survey_map(density, level, None, knowledge, scorer.tracer)
    problem = reduced(problem_on(surveyed, bonded(surveyed, scorer.contact), knowledge, scorer.merge))

    def iou(problem: Problem, grouping: Grouping) -> float:
        labels = paint(surveyed.body, surveyed.painted(problem.labels(grouping)), density, level)
        return agreement(labels, truth).matching_iou

    steps = segger_steps(density.values, level, _SEGGER_STEPS)
    ious = {"segger": max(agreement(labels, truth).matching_iou for labels in steps)}
    # The paper's variant has no learned merging: it starts from the cells, and groups them by scale space.
    cells = problem_on(surveyed, surveyed.graph, knowledge, scorer.merge)
    for name, posed, breeder in (
        ("paper_features", cells, Breeder(cells, rng, scale_space_judge)),
        ("full_scorer", problem, Breeder(problem, rng)),
    ):
        first, *_, last = evolve(breeder, partial(fitness, posed, scorer, paper_only=posed is cells), Effort())
        ious |= {name: iou(posed, first[0].grouping), f"{name}_evolved": iou(posed, last[0].grouping)}
    found = candidates(lesson_on(surveyed, known), problem, None, rng)
    scores = [
        [
            one.matching_iou,
            fitness_from(problem, one.features, scorer.fitness),
            fitness_from(problem, one.features[:, :PAPER_FEATURES], scorer.paper_fitness),
        ]
        for one in found
    ]
    return Trial(ious, np.array(scores))


def summarise(trials: Sequence[Trial]) -> dict[str, float | None]:
    """Mean IoUs, and the area under the ROC curve for telling good candidates from bad, if there are both."""
    from sklearn.metrics import roc_auc_score

    true_ious, *fitnesses = np.concatenate([one.candidates for one in trials]).T
    good = true_ious >= GOOD_IOU
    figures: dict[str, float | None] = {
        name: float(roc_auc_score(good, values)) if 0 < good.sum() < len(good) else None
        for name, values in zip(("auc", "auc_paper_features"), fitnesses, strict=True)
    }
    return figures | {f"iou_{name}": float(np.mean([one.ious[name] for one in trials])) for name in trials[0].ious}
