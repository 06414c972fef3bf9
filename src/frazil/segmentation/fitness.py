"""How good a segmentation looks: the IoU that the scorer expects of each segment."""

import numpy as np

from frazil.data import Real
from frazil.data.forests import Forest, Scorer
from frazil.segmentation.evidence import FIELD_SUMS, INSIDE, SIZE, SURFACE
from frazil.segmentation.forest import predict
from frazil.segmentation.graph import Graph, Grouping, Tally
from frazil.segmentation.pair_features import BOND, CONTACT_FEATURES, MERGE_FEATURES, looseness, shapes
from frazil.segmentation.problem import Problem

PAPER_FEATURES = 5
FEATURE_COUNTS = {"contact": CONTACT_FEATURES, "merge": MERGE_FEATURES, "fitness": 88, "paper_fitness": PAPER_FEATURES}


def _likeness(volume: Real, lengths: Real) -> Real:
    """How far each segment is, in size and proportions, from the one most like it."""
    signature = np.column_stack([np.log(volume + 1), 2 * np.log(lengths)])
    distances = np.abs(signature[:, None] - signature).sum(axis=2)
    return (distances + 9 * np.eye(len(volume))).min(axis=1)


def _strongest(graph: Graph, values: Real) -> Real:
    """The maximum of each column over each node's contacts."""
    ends = np.concatenate(graph.pairs[:2])
    return Tally(np.zeros((len(ends), 0)), np.tile(values, (2, 1))).pooled(ends, len(graph)).peaks


def paper_features(problem: Problem, grouping: Grouping) -> Real:
    """A row for each set of mates: the count found and the volume fraction, each also against what is expected,
    and the Euler characteristic."""
    turns, count = problem.graph.turns, grouping.count
    volume = np.bincount(grouping.segment, problem.graph.regions.sums[:, INSIDE])
    euler = problem.euler_terms.characteristics(grouping.flat(turns)).reshape(count, -1).mean(axis=1)
    counts = np.tile([count * len(turns), count / (problem.count or -count)], (count, 1))
    fractions = volume / (len(turns) * problem.volume_angstroms3)
    return np.column_stack([counts, fractions, problem.setting.in_subunits(volume), euler])


def segment_features(problem: Problem, grouping: Grouping) -> Real:
    """The paper's features, then shape, the evidence along the segment's border, and that within it."""
    pieces, graph, count = problem.graph, problem.graph.contracted(grouping), grouping.count
    own, paper = graph.regions.sums, paper_features(problem, grouping)
    size, volume, euler = own[:, SIZE], own[:, INSIDE], paper[:, -1]
    inner = pieces.contacts.pooled(np.where(pieces.within(grouping), grouping.segment[pieces.pairs[0]], -1), count).sums
    boundaries = graph.boundaries()
    outer, rim = boundaries.sums, boundaries.sums[:, SIZE] + 1e-6
    outer_means, inner_means = outer[:, 1:] / rim[:, None], inner[:, 1:] / (inner[:, :1] + 1e-6)
    all_outer = outer.sum(axis=0)[BOND:] / rim.sum()
    usual = pieces.contacts.sums.sum(axis=0)[1:] / (pieces.contacts.sums[:, SIZE].sum() + 1e-6)
    spreads = shapes(graph.moments)[1]
    lengths = np.sqrt(np.abs(np.linalg.eigvalsh(spreads)))
    area, bond = graph.contacts.sums[:, SIZE], graph.contacts.sums[:, BOND]
    is_mate = graph.pairs[0] == graph.pairs[1]
    joinable = np.where(is_mate, -10, problem.judge(graph))
    scale = np.cbrt(size) ** 2
    columns = [
        paper,
        np.tile([*problem.setting.texture, *all_outer, volume.std() / volume.mean()], (count, 1)),
        *(size, volume / size, volume / volume.max(), euler / (volume + 1), _likeness(volume, lengths)),
        *(*looseness(spreads, size), lengths[:, 0] / lengths[:, 2], lengths[:, 1] / lengths[:, 2]),
        *(rim / scale, (rim + own[:, SURFACE]) / scale, own[:, SURFACE] / rim, rim / (inner[:, SIZE] + rim)),
        own[:, FIELD_SUMS][:, [0, 2, 5]] / size[:, None],
        outer_means - usual,
        outer_means[:, BOND:],
        inner_means[:, 7:] - usual[7:],
        boundaries.peaks[:, [0, -1]],
        *(outer[:, BOND] / size, outer[:, BOND] / scale, outer[:, BOND] / (inner[:, BOND] + outer[:, BOND] + 1e-6)),
        *(outer[:, BOND + 1] / size, outer[:, BOND + 2] / size, (inner[:, SIZE] - inner[:, BOND]) / size),
        _strongest(graph, np.column_stack([joinable, bond / (area + 50)])),
    ]
    return np.column_stack(columns).astype(np.float32)


def fitness_from(problem: Problem, features: Real, forest: Forest) -> float:
    """The expected matching IoU. Without a count, segments weigh by volume, or crumbs would be worth making."""
    ious, fractions = predict(forest, features).clip(0, 1), features[:, 2] + 1e-12
    if problem.count is None:
        return float(np.average(ious, weights=fractions))
    if problem.expected_angstroms3 is not None:
        # Two sets can have no higher IoU than the ratio of their sizes.
        largest = np.argsort(-fractions)[: problem.count]
        ratios = fractions[largest] / fractions.sum() * problem.volume_angstroms3
        ratios /= problem.expected_angstroms3[: len(largest)]
        ious = ious[largest] * np.minimum(ratios, 1 / ratios)
    return float(ious.sum() / max(problem.count, len(features)))


def fitness(problem: Problem, scorer: Scorer, grouping: Grouping, paper_only: bool = False) -> float:
    if paper_only:
        return fitness_from(problem, paper_features(problem, grouping), scorer.paper_fitness)
    return fitness_from(problem, segment_features(problem, grouping), scorer.fitness)
