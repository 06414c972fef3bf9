"""How good a segmentation looks: the IoU that the scorer expects of each segment."""

import numpy as np

from frazil.data import Real
from frazil.data.scorer import Network, Scorer
from frazil.segmentation.evidence import FIELD_SUMS, INSIDE, SIZE, SURFACE
from frazil.segmentation.graph import Graph, Grouping, Tally
from frazil.segmentation.network import predict
from frazil.segmentation.pair_features import BOND, BRIDGES, CONTACT_FEATURES, MERGE_FEATURES, looseness, shapes
from frazil.segmentation.problem import Problem

PAPER_FEATURES, _PANEL_IOU = 5, 6
FEATURE_COUNTS = {"contact": CONTACT_FEATURES, "merge": MERGE_FEATURES, "fitness": 99, "paper_fitness": PAPER_FEATURES}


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
    """The paper's features, then agreement with the panel, shape, and the evidence on and within the border."""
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
    scale, in_panel = np.cbrt(size) ** 2, problem.panel.ious(grouping)
    costs = [SIZE, INSIDE, *range(BRIDGES.start, BRIDGES.stop), BOND, BOND + 2]
    usual_costs = 2 * problem.panel.cut[costs] * (size / size.sum())[:, None]
    columns = [
        paper,
        np.abs(np.log(paper[:, 3] + 0.01)) if problem.count else np.zeros(count),
        *(in_panel.mean(axis=1), (in_panel**3).mean(axis=1)),
        np.log((outer[:, costs] + 30) / (usual_costs + 30)),
        np.tile([*problem.setting.texture, *all_outer, volume.std() / volume.mean()], (count, 1)),
        *(size, volume / size, volume / volume.max(), euler / (volume + 1), _likeness(volume, lengths)),
        *(*looseness(spreads, size), lengths[:, 0] / lengths[:, 2], lengths[:, 1] / lengths[:, 2]),
        *(rim / scale, (rim + own[:, SURFACE]) / scale, own[:, SURFACE] / rim, rim / (inner[:, SIZE] + rim)),
        own[:, FIELD_SUMS][:, [0, 2, 5]] / size[:, None],
        outer_means - usual,
        outer_means[:, BOND:],
        inner_means[:, BOND:] - usual[BOND:],
        boundaries.peaks[:, [0, -1]],
        *(outer[:, BOND] / size, outer[:, BOND] / scale, outer[:, BOND] / (inner[:, BOND] + outer[:, BOND] + 1e-6)),
        *(outer[:, BOND + 1] / size, outer[:, BOND + 2] / size, (inner[:, SIZE] - inner[:, BOND]) / size),
        _strongest(graph, np.column_stack([joinable, bond / (area + 50)])),
    ]
    return np.column_stack(columns).astype(np.float32)


def segment_weights(problem: Problem, features: Real) -> Real:
    """Without a count, segments weigh by volume, or crumbs would be worth making."""
    if problem.count is None:
        return features[:, 2] / features[:, 2].sum()
    return np.full(len(features), 1 / max(problem.count, len(features)))


def fitness_from(problem: Problem, features: Real, network: Network) -> float:
    """The mean of the IoU that the network expects and the IoU with the panel. Either alone chooses worse."""
    ious, fractions = predict(network, features), features[:, 2] + 1e-12
    if features.shape[1] > PAPER_FEATURES:
        ious = (ious + features[:, _PANEL_IOU]) / 2
    if problem.expected_angstroms3 is not None:
        # Two sets can have no higher IoU than the ratio of their sizes.
        largest = np.argsort(-fractions)[: problem.count]
        ratios = fractions[largest] / fractions.sum() * problem.volume_angstroms3
        ratios /= problem.expected_angstroms3[: len(largest)]
        ious[largest] -= 1 - np.minimum(ratios, 1 / ratios)
    return float(ious @ segment_weights(problem, features))


def fitness(problem: Problem, scorer: Scorer, grouping: Grouping, paper_only: bool = False) -> float:
    if paper_only:
        return fitness_from(problem, paper_features(problem, grouping), scorer.paper_fitness)
    return fitness_from(problem, segment_features(problem, grouping), scorer.fitness)
