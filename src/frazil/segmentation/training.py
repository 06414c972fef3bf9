"""Learning the scorer from maps whose subunits are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from frazil.compute.progress import stage, task
from frazil.compute.threads import Item, Result, parallel_map
from frazil.data import Real
from frazil.data.forests import Forest, Scorer
from frazil.segmentation.evidence import SIZE, Survey
from frazil.segmentation.evolution import Breeder, Effort, evolve
from frazil.segmentation.examples import KnownMap
from frazil.segmentation.fitness import PAPER_FEATURES, fitness_from, segment_features
from frazil.segmentation.forest import fit_forest, predict
from frazil.segmentation.graph import Graph, Grouping, summed
from frazil.segmentation.merging import merge_rounds
from frazil.segmentation.pair_features import BOND, Setting, bonded, pair_features
from frazil.segmentation.pipeline import survey_map
from frazil.segmentation.problem import Knowledge, Problem, problem_of, setting_of
from frazil.segmentation.truth import iou_table, matching_iou, overlap_table, subunit_at, true_labels

_CONTACTS_PER_MAP, _PAIRS_PER_ROUND, _SEGMENTS_PER_CANDIDATE = 400, 24, 6
_COUNT_KNOWN_CHANCE, _SYMMETRY_USED_CHANCE = 0.75, 0.8
_CANDIDATE_SEARCH = Effort(population=6, most_generations=4)

Samples = tuple[Real, Real, Real]
"""Features, targets and weights."""


@dataclass(frozen=True, eq=False)
class Example:
    """`overlaps` counts voxels as (cell, true subunit)."""

    survey: Survey
    overlaps: Real
    knowledge: Knowledge

    def overlaps_of(self, grouping: Grouping) -> Real:
        """The same for the segments of a grouping of the cells."""
        turns = self.survey.graph.turns
        return summed(self.overlaps, grouping.flat(turns), grouping.count * len(turns))

    def ious(self, problem: Problem, grouping: Grouping) -> Real:
        return iou_table(self.overlaps_of(problem.pieces.then(grouping, problem.graph.turns)))


def example_on(surveyed: Survey, known: KnownMap, knowledge: Knowledge) -> Example:
    body = surveyed.body
    truth = subunit_at(
        known.atoms, known.density, body.corner_angstroms + np.argwhere(body.inside) * body.pixel_angstroms
    )
    overlaps = overlap_table(surveyed.cells[body.inside] - 1, truth, len(surveyed.graph) * len(surveyed.group))
    return Example(surveyed, overlaps, knowledge)


def example_of(known: KnownMap, rng: np.random.Generator) -> Example:
    """Some examples hide their count or their symmetry, as users' maps will."""
    full = Knowledge(len(np.setdiff1d(true_labels(known.atoms, known.density, known.level), 0)))
    surveyed = survey_map(known.density, known.level, None if rng.random() < _SYMMETRY_USED_CHANCE else "C1", full)
    return example_on(surveyed, known, full if rng.random() < _COUNT_KNOWN_CHANCE else Knowledge())


def _together(graph: Graph, overlaps: Real) -> tuple[Real, Real]:
    """For each contact: whether its regions lie mostly in one subunit, and whether the model covers both."""
    order, (first, second, turn) = len(graph.turns), graph.pairs
    owner, covered = overlaps.argmax(axis=1), overlaps.sum(axis=1) > 0
    return owner[first * order] == owner[second * order + turn], covered[first * order] & covered[second * order + turn]


def _contact_samples(example: Example, rng: np.random.Generator) -> list[Samples]:
    graph = example.survey.graph
    together, covered = _together(graph, example.overlaps)
    rows = rng.permutation(np.flatnonzero(covered))[:_CONTACTS_PER_MAP]
    features = pair_features(graph, Setting(example.survey.texture))
    return [(features[rows], together[rows], np.sqrt(graph.contacts.sums[rows, SIZE]))]


def _merge_samples(contact: Forest, merge: Forest | None, example: Example, rng: np.random.Generator) -> list[Samples]:
    """The pairs that come up while regions merge: by the last forest's choice, or at first by their mean bond."""
    setting = setting_of(example.survey, example.knowledge)
    cells = bonded(example.survey.graph, setting, contact)
    samples, grouping = [], Grouping.apart(len(cells))

    def judge(graph: Graph) -> Real:
        features, sums = pair_features(graph, setting), graph.contacts.sums
        together, covered = _together(graph, example.overlaps_of(grouping))
        rows = rng.permutation(np.flatnonzero(covered & (graph.pairs[0] != graph.pairs[1])))[:_PAIRS_PER_ROUND]
        smaller = graph.regions.sums[graph.pairs[:2, rows], SIZE].min(axis=0)
        samples.append((features[rows], together[rows], np.cbrt(smaller)))
        log_odds = predict(merge, features) if merge else 8 * sums[:, BOND] / (sums[:, SIZE] + 20) + 2 * together
        return log_odds + 0.5 * rng.standard_normal(len(log_odds))

    # Going past the true count shows the forest whole subunits side by side.
    count = max(int(0.7 * example.overlaps.shape[1] / len(cells.turns)), 1)
    for grouping in merge_rounds(cells, grouping, judge, count):  # noqa: B007, B020 (`judge` reads it)
        pass
    return samples


@dataclass(frozen=True, eq=False)
class Candidate:
    """A segmentation of an example: its segments' features and IoUs, and its matching IoU."""

    features: Real
    ious: Real
    matching_iou: float


def candidates(example: Example, problem: Problem, rival: Forest | None, rng: np.random.Generator) -> list[Candidate]:
    """Everything that a short search comes across. Led by the true IoU it finds good candidates, and led by a
    `rival` fitness it finds the bad ones which that fitness likes."""
    found = []

    def fitness(grouping: Grouping) -> float:
        ious, features = example.ious(problem, grouping), segment_features(problem, grouping)
        found.append(Candidate(features, ious.max(axis=1).reshape(grouping.count, -1).mean(axis=1), matching_iou(ious)))
        return fitness_from(problem, features, rival) if rival else found[-1].matching_iou

    for _ in evolve(Breeder(problem, rng), fitness, _CANDIDATE_SEARCH):
        pass
    return found


def _fitness_samples(
    problems: dict[Example, Problem], rival: Forest | None, example: Example, rng: np.random.Generator
) -> list[Samples]:
    found, samples = candidates(example, problems[example], rival, rng), []
    for candidate in found:
        rows = rng.permutation(len(candidate.ious))[:_SEGMENTS_PER_CANDIDATE]
        samples.append((candidate.features[rows], candidate.ious[rows], np.full(len(rows), len(rows) ** -0.5)))
    return samples


def each_with_rng(
    label: str, work: Callable[[Item, np.random.Generator], Result], items: Sequence[Item], rng: np.random.Generator
) -> list[Result]:
    """On all cores, with progress, and with a stream of random numbers for each item."""
    with task(label, len(items)) as advance:

        def one(pair: tuple[Item, np.random.Generator]) -> Result:
            result = work(*pair)
            advance(1)
            return result

        return parallel_map(one, zip(items, rng.spawn(len(items)), strict=True))


def train(examples: Sequence[Example], rng: np.random.Generator) -> Scorer:
    """The merge and fitness forests are each fitted twice, the second time with the mistakes of the first added."""
    trees = int(np.clip(len(examples), 30, 160))

    def gathered(label: str, sample: Callable[[Example, np.random.Generator], list[Samples]]) -> list[Samples]:
        with stage(label):
            return [samples for some in each_with_rng(label, sample, examples, rng) for samples in some]

    def fitted(samples: list[Samples], trees: int, columns: int | None = None) -> Forest:
        features, targets, weights = map(np.concatenate, zip(*samples, strict=True))
        with stage("fitting"):
            return fit_forest(features[:, :columns], targets, weights, trees, int(rng.integers(2**31)))

    contact = fitted(gathered("contacts", _contact_samples), trees)
    pairs = gathered("merges", partial(_merge_samples, contact, None))
    pairs += gathered("merges", partial(_merge_samples, contact, fitted(pairs, trees // 3)))
    merge = fitted(pairs, trees)
    problems = {example: problem_of(example.survey, example.knowledge, contact, merge) for example in examples}
    segments = gathered("candidates", partial(_fitness_samples, problems, None))
    segments += gathered("candidates", partial(_fitness_samples, problems, fitted(segments, trees // 2)))
    return Scorer(contact, merge, fitted(segments, 2 * trees), fitted(segments, trees // 2, PAPER_FEATURES))
