"""One map as the search sees it: a few hundred pieces, what the user knows, and the scorer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frazil.data import Index, Real
from frazil.data.scorer import Network
from frazil.segmentation.consensus import Panel
from frazil.segmentation.euler import EulerTerms
from frazil.segmentation.evidence import INSIDE, Survey
from frazil.segmentation.graph import Graph, Grouping
from frazil.segmentation.merging import merged, wavering
from frazil.segmentation.network import predict
from frazil.segmentation.pair_features import Setting, bonded, pair_features

_FEWEST_PIECES, _PIECES_PER_SUBUNIT, _SMALLEST_MEAN_PIECE_ANGSTROMS3 = 100, 14, 4000.0
_PANEL_NOISE = 0.45
_LAST_JOIN_LOG_ODDS = -0.7  # Stopping at even odds leaves 60% too many segments on held-out maps.
_OVERSIZE_LOG_ODDS = 12.0
_MATE_MASS_RATIO = 1.2
_CRUMB_ANGSTROMS3 = 3000.0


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
    """`pieces` groups the survey's cells into the nodes of `graph`. Counts and sizes are per set of mates."""

    survey: Survey
    knowledge: Knowledge
    merge: Network
    pieces: Grouping
    graph: Graph
    panel_size: int = 24

    @property
    def count(self) -> int | None:
        return self.knowledge.subunits and self.knowledge.subunits // len(self.graph.turns)

    @cached_property
    def volume_angstroms3(self) -> float:
        return float(self.graph.regions.sums[:, INSIDE].sum())

    @cached_property
    def setting(self) -> Setting:
        return setting_of(self.survey, self.knowledge)

    @cached_property
    def expected_angstroms3(self) -> Real | None:
        """From the masses, largest first."""
        if not self.knowledge.masses_kilodaltons:
            return None
        masses = np.sort(self.knowledge.masses_kilodaltons)[::-1].reshape(-1, len(self.graph.turns)).sum(axis=1)
        return masses * (self.volume_angstroms3 / masses.sum())

    @cached_property
    def euler_terms(self) -> EulerTerms:
        return EulerTerms.of(self.labels(Grouping.apart(len(self.graph))) * self.survey.body.inside)

    def goal(self, rng: np.random.Generator) -> tuple[int, float]:
        """Where merging stops: at the known count, or else at the log odds below which a join is unlikely."""
        return (self.count, -np.inf) if self.count else (1, rng.normal(_LAST_JOIN_LOG_ODDS, 0.4))

    @cached_property
    def panel(self) -> Panel:
        """Segmentations that the merge network finds about equally plausible."""
        rng, apart = np.random.default_rng(0), Grouping.apart(len(self.graph))
        judge = wavering(self.judge, _PANEL_NOISE, rng)
        return Panel([merged(self.graph, apart, judge, *self.goal(rng)) for _ in range(self.panel_size)], self.graph)

    def labels(self, grouping: Grouping) -> Index:
        """On the working grid: 1 + the flat number of the segment."""
        turns = self.graph.turns
        return np.append(0, self.pieces.then(grouping, turns).flat(turns) + 1).astype(np.int32)[self.survey.cells]

    def judge(self, graph: Graph) -> Real:
        log_odds = predict(self.merge, pair_features(graph, self.setting))
        if self.expected_angstroms3 is not None:
            together = graph.regions.sums[graph.pairs[:2], INSIDE].sum(axis=0)
            log_odds -= _OVERSIZE_LOG_ODDS * np.maximum(together / self.expected_angstroms3[0] - 1.1, 0)
        if self.count is None:
            # Nothing as small as a short peptide may be left over to count as a subunit.
            smaller = graph.regions.sums[graph.pairs[:2], INSIDE].min(axis=0)
            log_odds = np.where(smaller < _CRUMB_ANGSTROMS3, np.logaddexp(log_odds, 0.5), log_odds)
        return log_odds


def setting_of(survey: Survey, knowledge: Knowledge) -> Setting:
    volume = survey.graph.regions.sums[:, INSIDE].sum() * len(survey.group)
    return Setting(survey.texture, knowledge.subunits and volume / knowledge.subunits)


def problem_of(survey: Survey, knowledge: Knowledge, contact: Network, merge: Network) -> Problem:
    """The surest joins are made once and for all, which bounds the cost of the search."""
    cells = bonded(survey.graph, Setting(survey.texture), contact)
    whole = Problem(survey, knowledge, merge, Grouping.apart(len(cells)), cells)
    by_volume = min(int(whole.volume_angstroms3 / _SMALLEST_MEAN_PIECE_ANGSTROMS3), 1000)
    count = max(_FEWEST_PIECES, _PIECES_PER_SUBUNIT * (whole.count or 1), by_volume)
    pieces = merged(cells, whole.pieces, whole.judge, count)
    return Problem(survey, knowledge, merge, pieces, cells.contracted(pieces))
