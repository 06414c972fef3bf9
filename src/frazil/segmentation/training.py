"""Learning the scorer from maps whose subunits are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from frazil.compute.progress import stage, task
from frazil.compute.threads import Item, Result, parallel_map
from frazil.data import Real
from frazil.data.scorer import Network, Scorer
from frazil.segmentation.evidence import SIZE, Survey
from frazil.segmentation.evolution import Breeder, Effort, evolve
from frazil.segmentation.examples import KnownMap
from frazil.segmentation.fitness import PAPER_FEATURES, fitness_from, segment_features, segment_weights
from frazil.segmentation.graph import Graph, Grouping, summed
from frazil.segmentation.merging import merge_rounds
from frazil.segmentation.network import fit_network, inputs, predict, scaled_to
from frazil.segmentation.pair_features import BOND, Setting, bonded, pair_features
from frazil.segmentation.pipeline import survey_map
from frazil.segmentation.problem import Knowledge, Problem, problem_of, setting_of
from frazil.segmentation.truth import iou_table, matching_iou, overlap_table, subunit_at, true_labels

_CONTACTS_PER_MAP, _PAIRS_PER_ROUND = 800, 24
_CONTACT_DECAY, _MERGE_DECAY, _FITNESS_RIDGE, _CALIBRATION_WEIGHT = 1e-4, 2e-3, 3e-3, 0.02
_TRAINING_PANEL, _MOST_SEARCHED_EXAMPLES = 10, 200
_COUNT_KNOWN_CHANCE, _SYMMETRY_USED_CHANCE = 0.75, 0.8
_CANDIDATE_SEARCH = Effort(population=8, most_generations=2)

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


def _merge_samples(
    contact: Network, merge: Network | None, example: Example, rng: np.random.Generator
) -> list[Samples]:
    """The pairs that come up while regions merge: by the last network's choice, or at first by their mean bond."""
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

    # Going past the true count shows the network whole subunits side by side.
    count = max(int(0.7 * example.overlaps.shape[1] / len(cells.turns)), 1)
    for grouping in merge_rounds(cells, grouping, judge, count):  # noqa: B007, B020 (`judge` reads it)
        pass
    return samples


@dataclass(frozen=True, eq=False)
class Candidate:
    """A segmentation of an example: its segments' features, weights and IoUs, and its matching IoU."""

    features: Real
    weights: Real
    ious: Real
    matching_iou: float


def candidates(example: Example, problem: Problem, rival: Network | None, rng: np.random.Generator) -> list[Candidate]:
    """Everything that a short search comes across. Led by the true IoU it finds good candidates, and led by a
    `rival` fitness it finds the bad ones which that fitness likes."""
    found = []

    def fitness(grouping: Grouping) -> float:
        ious, features = example.ious(problem, grouping), segment_features(problem, grouping)
        own = ious.max(axis=1).reshape(grouping.count, -1).mean(axis=1)
        found.append(Candidate(features, segment_weights(problem, features), own, matching_iou(ious)))
        return fitness_from(problem, features, rival) if rival else found[-1].matching_iou

    for _ in evolve(Breeder(problem, rng), fitness, _CANDIDATE_SEARCH):
        pass
    return found


def _segment_samples(searches: list[list[Candidate]]) -> Samples:
    found = [candidate for search in searches for candidate in search]
    features, ious, weights = (
        np.concatenate([getattr(c, name) for c in found]) for name in ("features", "ious", "weights")
    )
    return features, ious, weights


def fit_fitness(searches: list[list[Candidate]], ridge: float = _FITNESS_RIDGE) -> Network:
    """A linear fitness, fitted above all to the differences between the candidates of one map.

    Fitted to the IoUs alone, it would learn which maps are easy, and that is of no use to a search.
    """
    features, ious, weights = _segment_samples(searches)
    network = scaled_to(features)
    z = inputs(network, features).astype(float)
    weighted = z.T * (_CALIBRATION_WEIGHT * weights / weights.sum())
    normal, moments = weighted @ z + np.diag([ridge] * features.shape[1] + [0.0]), weighted @ ious
    for search in searches:
        rows = np.array([[*(c.weights @ inputs(network, c.features)), c.weights @ c.ious] for c in search])
        rows = (rows - rows.mean(axis=0)) / np.sqrt(len(rows) * len(searches))
        normal += rows[:, :-1].T @ rows[:, :-1]
        moments += rows[:, :-1].T @ rows[:, -1]
    return replace(network, output=np.linalg.solve(normal, moments).astype(np.float32))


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
    """Merging and fitness are each fitted twice, the second time with the mistakes of the first added."""

    def gathered(label: str, sample: Callable[[Example, np.random.Generator], list[Samples]]) -> list[Samples]:
        with stage(label):
            return [samples for some in each_with_rng(label, sample, examples, rng) for samples in some]

    def fitted(samples: list[Samples], decay: float) -> Network:
        features, targets, weights = map(np.concatenate, zip(*samples, strict=True))
        with stage("fitting"):
            return fit_network(features, targets, weights, decay, int(rng.integers(2**31)))

    def searched(rival: Network | None) -> list[list[Candidate]]:
        with stage("candidates"):
            return each_with_rng("candidates", lambda e, rng: candidates(e, problems[e], rival, rng), some, rng)

    contact = fitted(gathered("contacts", _contact_samples), _CONTACT_DECAY)
    pairs = gathered("merges", partial(_merge_samples, contact, None))
    pairs += gathered("merges", partial(_merge_samples, contact, fitted(pairs, _MERGE_DECAY)))
    merge = fitted(pairs, _MERGE_DECAY)
    # A linear fitness needs few examples, and they are the costly ones.
    some = [examples[row] for row in rng.permutation(len(examples))[:_MOST_SEARCHED_EXAMPLES]]
    problems = {
        example: replace(problem_of(example.survey, example.knowledge, contact, merge), panel_size=_TRAINING_PANEL)
        for example in some
    }
    first = searched(None)
    searches = [good + bad for good, bad in zip(first, searched(fit_fitness(first)), strict=True)]
    features, ious, weights = _segment_samples(searches)
    paper_fitness = fitted([(features[:, :PAPER_FEATURES], ious, weights)], _CONTACT_DECAY)
    return Scorer(contact, merge, fit_fitness(searches), paper_fitness)
