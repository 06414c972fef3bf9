"""Learning the scorer's networks from maps whose subunits are known."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from frazil.compute.progress import stage, task
from frazil.compute.threads import parallel_map
from frazil.data import Real
from frazil.data.scorer import Network
from frazil.segmentation.bonds import BOND, bonded, contact_features, merge_features
from frazil.segmentation.evidence import INSIDE, SIZE
from frazil.segmentation.fitting import Course, Exercise, fit_network, fit_rows
from frazil.segmentation.graph import Graph, Grouping
from frazil.segmentation.lessons import Lesson, togetherness
from frazil.segmentation.merging import merge_rounds
from frazil.segmentation.network import Rows
from frazil.segmentation.pair_features import Setting

_CONTACT_COURSE = Course(width=32, rounds=3, epochs=3, decay=0.3)
_MERGE_COURSE = Course(width=32, rounds=0, epochs=3, decay=0.7, rows_per_step=1500)
"""Less decay, a wider network or messages do no better on held-out assemblies."""
_PAIRS_PER_ROUND, _MOST_MERGED = 30, 1600


def some_of[Item](items: Sequence[Item], most: int, rng: np.random.Generator) -> list[Item]:
    return [items[row] for row in rng.permutation(len(items))[:most]]


def each_with_rng[Item, Result](
    label: str, work: Callable[[Item, np.random.Generator], Result], items: Sequence[Item], rng: np.random.Generator
) -> list[Result]:
    """On all cores, with progress, and with a stream of random numbers for each item."""
    with task(label, len(items)) as advance:

        def one(pair: tuple[Item, np.random.Generator]) -> Result:
            result = work(*pair)
            advance(1)
            return result

        return parallel_map(one, zip(items, rng.spawn(len(items)), strict=True))


def _contact_exercise(lesson: Lesson) -> Exercise:
    """A chain that crosses between two stray parts of cells says nothing about the cells, so it does not count."""
    rows, (together, covered) = contact_features(lesson.evidence), togetherness(lesson.evidence.graph, lesson.overlaps)
    weights = covered * np.sqrt(rows.areas)
    targets = np.column_stack([together, together * lesson.crossings])
    return Exercise(rows, targets.astype(np.float32), (weights / np.sqrt(weights.sum() + 1)).astype(np.float32))


def _merge_exercises(contact: Network, lesson: Lesson, rng: np.random.Generator) -> list[Exercise]:
    """The pairs that come up while regions merge, by their mean bond, with noise."""
    cells, count = bonded(lesson.evidence, contact), lesson.count
    setting = Setting(lesson.evidence.texture, count if lesson.knowledge(rng).subunits else None)
    exercises, grouping = [], Grouping.apart(len(cells))

    def judge(graph: Graph) -> Real:
        sums, smaller = graph.contacts.sums, graph.regions.sums[graph.pairs[:2]].min(axis=0)
        log_odds = 8 * sums[:, BOND] / (sums[:, SIZE] + 30) - 0.3 * np.log(smaller[:, SIZE])
        if len(graph) < max(100, 14 * count) or rng.random() < 0.3:
            features = merge_features(graph, setting).features
            together, covered = togetherness(graph, lesson.overlaps_of(grouping))
            # A wrong join costs in proportion to the smaller region, and slight contacts are never chosen.
            stakes = np.sqrt(np.minimum(smaller[:, INSIDE] * count / graph.regions.sums[:, INSIDE].sum(), 1) / count)
            stakes *= covered * (graph.pairs[0] != graph.pairs[1]) * np.minimum(sums[:, SIZE] / 100, 1)
            rows = rng.permutation(np.flatnonzero(stakes))[:_PAIRS_PER_ROUND]
            weights = stakes[rows] * np.sqrt(stakes.sum()) / (stakes[rows].sum() + 1e-9)
            weights *= min(1, 10 * count / len(graph))
            exercises.append(Exercise(Rows(features[rows].astype(np.float16)), together[rows, None], weights))
        return log_odds + 0.5 * rng.standard_normal(len(log_odds))

    # Going past the true count shows the network whole subunits side by side.
    fewest = max(int(0.7 * count), 1)
    for grouping in merge_rounds(cells, grouping, judge, fewest, pace=0.3):  # noqa: B007, B020 (`judge` reads it)
        pass
    return exercises


def train(lessons: Sequence[Lesson], rng: np.random.Generator) -> tuple[Network, Network]:
    """The contact network, and the merge network that builds on it."""
    with stage("contacts"):
        contact = fit_network(_contact_exercise, lessons, _CONTACT_COURSE, rng)
    with stage("merges"):
        found = each_with_rng("merges", partial(_merge_exercises, contact), some_of(lessons, _MOST_MERGED, rng), rng)
        return contact, fit_rows([exercise for some in found for exercise in some], _MERGE_COURSE, rng)
