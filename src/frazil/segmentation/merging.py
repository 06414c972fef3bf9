"""Growing segments by joining the regions that the scorer is surest of, a few at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from frazil.data import Real
from frazil.segmentation.evidence import SAME_SUMMIT, SIZE
from frazil.segmentation.graph import Graph, Grouping

_SEGMENTS_PER_JOIN = 50
"""Among many segments the last joins lie far apart, and need not wait for each other."""

type Judge = Callable[[Graph], Real]
"""The log odds, for each contact, that its two regions belong together."""


def wavering(judge: Judge, deviation: float, rng: np.random.Generator) -> Judge:
    return lambda graph: judge(graph) + deviation * rng.standard_normal(graph.pairs.shape[1])


def scale_space_start(graph: Graph, count: int | None, rng: np.random.Generator) -> Grouping:
    """Segger's grouping at a random one of the coarsest blurs that leave enough segments."""
    shares = graph.contacts.sums[:, SAME_SUMMIT] / graph.contacts.sums[:, SIZE, None]
    surest_first = np.argsort(-shares.sum(axis=1), kind="stable")
    groupings = [graph.joined(surest_first[share[surest_first] > 0.7]) for share in shares.T]
    usable = [Grouping.apart(len(graph)), *(grouping for grouping in groupings if grouping.count >= (count or 2))]
    return usable[max(len(usable) - rng.geometric(0.4), 0)]


def merge_rounds(
    graph: Graph, start: Grouping, judge: Judge, count: int, lowest_log_odds: float = -np.inf, pace: float = 0.25
) -> Iterator[Grouping]:
    """`start`, and what each round makes of it, until `count` nodes are left or no join is likely enough.

    A round joins about the share `pace` of the surplus, in twos, so that a grown region is judged anew.
    """
    grouping, graph = start, graph.contracted(start)
    yield grouping
    while len(graph) > count and (graph.pairs[0] != graph.pairs[1]).any():
        log_odds = np.where(graph.pairs[0] != graph.pairs[1], judge(graph), -np.inf)
        surplus = len(graph) - count
        joins = min(max(int(pace * surplus), count // _SEGMENTS_PER_JOIN, 1), surplus)
        best = np.argsort(-log_odds, kind="stable")[: 2 * joins]
        best = best[log_odds[best] > lowest_log_odds]
        if not len(best):
            return
        step = graph.joined(best, joins, in_twos=True)
        grouping, graph = grouping.then(step, graph.turns), graph.contracted(step)
        yield grouping


def merged(graph: Graph, start: Grouping, judge: Judge, count: int, lowest_log_odds: float = -np.inf) -> Grouping:
    *_, last = merge_rounds(graph, start, judge, count, lowest_log_odds)
    return last
