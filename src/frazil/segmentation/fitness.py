"""How good a segmentation looks: the IoU that the scorer expects of each segment."""

import numpy as np
from scipy import special

from frazil.data import Real
from frazil.data.scorer import Network, Scorer
from frazil.segmentation.bonds import CONTACT_FEATURES, MERGE_FEATURES, log_bonds
from frazil.segmentation.evidence import INSIDE, SIZE
from frazil.segmentation.graph import Graph, Grouping, Tally
from frazil.segmentation.lattice import SCENE_FEATURES
from frazil.segmentation.network import Rows, predict
from frazil.segmentation.problem import Problem
from frazil.segmentation.shapes import Shapes

PAPER_FEATURES, _PANEL_IOU = 5, 5
FEATURE_COUNTS = {
    "tracer": SCENE_FEATURES,
    "contact": CONTACT_FEATURES,
    "merge": MERGE_FEATURES,
    "fitness": 57,
    "paper_fitness": PAPER_FEATURES,
}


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
    shares = np.bincount(grouping.segment, problem.graph.regions.sums[:, INSIDE]) / problem.volume_angstroms3
    euler = problem.euler_terms.characteristics(grouping.flat(turns)).reshape(count, -1).mean(axis=1)
    counts = np.tile([count * len(turns), count / (problem.count or -count)], (count, 1))
    return np.column_stack([counts, shares / len(turns), shares * (problem.count or 0), euler]).astype(np.float32)


def segment_features(problem: Problem, grouping: Grouping) -> Real:
    """The paper's features, then agreement with the panel, size, shape, and the evidence on the border."""
    graph, count, paper = problem.graph.contracted(grouping), grouping.count, paper_features(problem, grouping)
    size, volume = graph.regions.sums[:, [SIZE, INSIDE]].T
    outer, in_panel, shapes = graph.boundaries.sums, problem.panel.ious(grouping), Shapes.of(graph.moments)
    usual = 2 * problem.panel.cut * (size / size.sum())[:, None]
    log_share = np.log(paper[:, 3] + 0.02) if problem.count else np.zeros(count)
    lengths, loose = np.sqrt(np.abs(np.linalg.eigvalsh(shapes.spreads.T))), shapes.log_looseness().T
    joinable = problem.judge(graph)
    is_mate = graph.pairs[0] == graph.pairs[1]
    columns = [
        *(paper, in_panel.mean(axis=1), (in_panel**3).mean(axis=1), log_share, np.abs(log_share), log_share**2),
        *(np.minimum(_likeness(volume, lengths), 1), loose, np.log(lengths[:, :2] / lengths[:, 2:])),
        special.expit(_strongest(graph, np.column_stack([np.where(is_mate, -10, joinable), joinable]))),
        graph.boundaries.peaks[:, [0, -2, -1]].clip(-3),
        (log_bonds(outer) - log_bonds(usual)).T,
        np.log((outer[:, [SIZE, INSIDE]] + 30) / (usual[:, [SIZE, INSIDE]] + 30)),
        outer / np.cbrt(size[:, None]) ** 2,
    ]
    return np.column_stack(columns).astype(np.float32)


def segment_weights(problem: Problem, features: Real) -> Real:
    """Without a count, segments weigh by volume, or crumbs would be worth making."""
    if problem.count is None:
        return features[:, 2] / features[:, 2].sum()
    return np.full(len(features), 1 / max(problem.count, len(features)))


def expected_ious(network: Network, features: Real) -> Real:
    (outputs,) = predict(network, Rows(features))
    return outputs if features.shape[1] > PAPER_FEATURES else special.expit(outputs)


def fitness_from(problem: Problem, features: Real, network: Network) -> float:
    """The mean of the IoU that the network expects and the IoU with the panel, which keeps a search from straying."""
    ious, fractions = expected_ious(network, features), features[:, 2] + 1e-12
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
