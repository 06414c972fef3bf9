"""One map as the search sees it: a few hundred pieces, what the user knows, and the scorer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from frazil.data import Index, Real
from frazil.data.scorer import Network
from frazil.segmentation.bonds import merge_features
from frazil.segmentation.consensus import Panel
from frazil.segmentation.euler import EulerTerms
from frazil.segmentation.evidence import INSIDE, SAME_SUMMIT, SIZE, Survey
from frazil.segmentation.graph import Graph, Grouping
from frazil.segmentation.merging import merged, scale_space_start, wavering
from frazil.segmentation.network import predict
from frazil.segmentation.pair_features import Setting
from frazil.segmentation.rna import rna_log_odds

_FEWEST_PIECES, _PIECES_PER_SUBUNIT, _SMALLEST_MEAN_PIECE_ANGSTROMS3 = 60, 12, 6000.0
_PANEL_NOISE = 0.45
_LAST_JOIN_LOG_ODDS = 1.0  # With the bonus below, stopping at even odds leaves too few segments on held-out maps.
_SUMMIT_LOG_ODDS = 2.0
"""For regions that Segger's grouping joins at its two widest blurs. The networks learn from simulated maps, and
coarse experimental ones mislead them more than they mislead a blur."""
_OVERSIZE_LOG_ODDS = 12.0
_MATE_MASS_RATIO = 1.2
_CRUMB_ANGSTROMS3, _CRUMB_SHARE, _CRUMB_LOG_ODDS = 3000.0, 0.3, 3.0
"""A crumb is as small as a short peptide, and small among the regions of its graph."""


@dataclass(frozen=True)
class Knowledge:
    """What the user knows. With masses, `subunits` is their number."""

    subunits: int | None = None
    masses_kilodaltons: tuple[float, ...] = ()

    def allows(self, order: int) -> bool:
        """Whether the subunits can fall into sets of so many mates."""
        if (self.subunits or 0) % order:
            return False
        sets = np.sort(self.masses_kilodaltons).reshape(-1, order)
        return bool((sets[:, -1] <= _MATE_MASS_RATIO * sets[:, 0]).all())


@dataclass(frozen=True, eq=False)
class Problem:
    """`pieces` groups the cells into the nodes of `graph`. Counts and sizes are per set of mates."""

    texture: Real
    knowledge: Knowledge
    merge: Network
    pieces: Grouping
    graph: Graph
    euler_terms: EulerTerms
    panel_size: int = 24

    @property
    def count(self) -> int | None:
        return self.knowledge.subunits and self.knowledge.subunits // len(self.graph.turns)

    @cached_property
    def volume_angstroms3(self) -> float:
        return float(self.graph.regions.sums[:, INSIDE].sum())

    @property
    def setting(self) -> Setting:
        return Setting(self.texture, self.count)

    @cached_property
    def expected_angstroms3(self) -> Real | None:
        """From the masses, largest first."""
        if not self.knowledge.masses_kilodaltons:
            return None
        masses = np.sort(self.knowledge.masses_kilodaltons)[::-1].reshape(-1, len(self.graph.turns)).sum(axis=1)
        return masses * (self.volume_angstroms3 / masses.sum())

    def goal(self, rng: np.random.Generator) -> tuple[int, float]:
        """Where merging stops: at the known count, or else at the log odds below which a join is unlikely."""
        return (self.count, -np.inf) if self.count else (1, rng.normal(_LAST_JOIN_LOG_ODDS, 0.25))

    @cached_property
    def panel(self) -> Panel:
        """Segmentations that are about equally plausible. A third start from a scale-space grouping."""
        rng, graph = np.random.default_rng(0), self.graph
        judge, apart = wavering(self.judge, _PANEL_NOISE, rng), Grouping.apart(len(graph))
        starts = [apart if n % 3 < 2 else scale_space_start(graph, self.count, rng) for n in range(self.panel_size)]
        return Panel([merged(graph, start, judge, *self.goal(rng)) for start in starts], graph)

    def labels(self, grouping: Grouping) -> Index:
        """For each cell, mates included: 1 + the flat number of its segment."""
        return self.pieces.then(grouping, self.graph.turns).flat(self.graph.turns) + 1

    def judge(self, graph: Graph) -> Real:
        (log_odds,) = predict(self.merge, merge_features(graph, self.setting))
        sums = graph.contacts.sums
        same_summit = sums[:, SAME_SUMMIT][:, -2:].mean(axis=1) / sums[:, SIZE]
        log_odds += _SUMMIT_LOG_ODDS * same_summit + rna_log_odds(graph)
        if self.expected_angstroms3 is not None:
            together = graph.regions.sums[graph.pairs[:2], INSIDE].sum(axis=0)
            log_odds -= _OVERSIZE_LOG_ODDS * np.maximum(together / self.expected_angstroms3[0] - 1.1, 0)
        volumes = graph.regions.sums[:, INSIDE] + 1
        smaller = volumes[graph.pairs[:2]].min(axis=0)
        # A crumb on a border is sure of neither side. Left waiting, it would end up as one of the subunits.
        crumb = min(_CRUMB_ANGSTROMS3, _CRUMB_SHARE * volumes.mean())
        log_odds += _CRUMB_LOG_ODDS * np.maximum(np.log(crumb / smaller), 0)
        if self.count is None:
            return np.where(smaller < _CRUMB_ANGSTROMS3, np.logaddexp(log_odds, _LAST_JOIN_LOG_ODDS + 0.7), log_odds)
        return log_odds


def problem_on(surveyed: Survey, cells: Graph, knowledge: Knowledge, merge: Network) -> Problem:
    """With each cell as a piece."""
    terms = EulerTerms.of(surveyed.cells * surveyed.body.inside)
    return Problem(surveyed.texture, knowledge, merge, Grouping.apart(len(cells)), cells, terms)


def reduced(whole: Problem) -> Problem:
    """The surest joins are made once and for all, which bounds the cost of the search."""
    by_volume = min(int(whole.volume_angstroms3 / _SMALLEST_MEAN_PIECE_ANGSTROMS3), 1000)
    count = max(_FEWEST_PIECES, _PIECES_PER_SUBUNIT * (whole.count or 1), by_volume)
    pieces = merged(whole.graph, whole.pieces, whole.judge, count)
    terms = whole.euler_terms.merged(pieces.flat(whole.graph.turns))
    return replace(whole, pieces=pieces, graph=whole.graph.contracted(pieces), euler_terms=terms)
