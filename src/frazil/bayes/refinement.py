"""Which particles each round of a refinement uses, how far they are searched, and when to stop."""

import numpy as np

from frazil.bayes.ctf_refinement import COARSEST_ANGSTROMS
from frazil.bayes.em import State
from frazil.bayes.model import Model, Step
from frazil.bayes.posteriors import Posteriors
from frazil.data import Flags, Index
from frazil.maps.fsc import crossing, last_useful_shell

MAX_ROUNDS = 60
_FIRST_SUBSET = 1000
_SUBSET_GROWTH = 3
_GAIN_TO_STAY_IN_SUBSET = 0.08
_GAIN_TO_GO_ON = 0.004
_SPARE_SHELLS = 8
_MOST_MOMENTUM = 0.8
_PROBE_SHARE, _FEWEST_PROBES = 0.04, 100
_JUMP_RADIANS = np.radians(10)
_JUMPS_TO_SEARCH_ALL = 0.04
_SURE_WEIGHT, VAGUE_WEIGHT = 0.9, 0.75
_MISFIT_DEVIATIONS = 2.0


def _corrected(model: Model) -> bool:
    return model.corrections is not None and model.corrections.any()


class RefinementSchedule:
    """Incremental EM: the subset grows whenever its map stops improving fast, and the band follows the FSC."""

    def __init__(self, state: State, global_search: bool, consensus_of: int | None = None) -> None:
        """A consensus uses at most that many particles, and stops before the final round."""
        self._global_search, self._final_round = global_search, consensus_of is None
        halves = state.problem.halves
        # Alternating between the halves gives every subset its share of both.
        order = state.rng.permutation(len(halves))
        places = np.empty(len(order))
        for half in (0, 1):
            members = halves[order] == half
            places[members] = np.linspace(0, 1, members.sum())
        self._order = order[np.argsort(places, kind="stable")][:consensus_of]
        self._size = self._fit(_FIRST_SUBSET)
        self._rounds, self._finished = 0, False
        self._probes: Index = np.zeros(0, int)
        self._qualities: list[float] = []
        self._quality_when_searched = np.zeros(len(order))
        self._rounds_at_size, self._ctf_round, self._quality_when_ctf_fitted = 0, -1, 0.0
        self.converged = False

    def _fit(self, size: int) -> int:
        return len(self._order) if 1.5 * size > len(self._order) else size

    def next_step(self, state: State) -> Step | None:
        model, posteriors = state.model, state.posteriors
        if self._rounds and not self._finished:
            curve = model.signal_shares[0]
            self._qualities.append(float(np.clip(curve[: last_useful_shell(curve) + 1], 0, 1).sum()))
            # Corrections show in the map one round after they are found.
            untried = self._ctf_round == self._rounds and _corrected(model)
            self._finished = self._advance(posteriors) and not untried
        elif self._finished:
            return None
        if (final := self._finished) and not self._final_round:
            return None
        self._rounds += 1
        rows = self._order[: self._size]
        search = self._to_search(rows, state)
        last_shell = state.problem.nyquist_shell
        if not final:
            leaping = self._rounds_at_size == 0 or self._gain() > _GAIN_TO_STAY_IN_SUBSET
            last_shell = min(last_shell, model.last_shell + max(_SPARE_SHELLS, model.last_shell // 3 * leaping))
        doubt = 1 - float(posteriors.best["weight"][rows].mean())
        momentum = min(_MOST_MOMENTUM, 3 * doubt) if self._rounds_at_size >= 2 else 0.0
        label = "Final round" if final else f"Round {self._rounds}"
        return Step(label, rows, search, last_shell, final=final, momentum=momentum, fit_ctf=self._to_fit_ctf(state))

    def _to_fit_ctf(self, state: State) -> bool:
        """While there are corrections, and otherwise each time that the map has become much sharper.

        Never twice running: the map would hold each particle's own noise under its old CTF, and pull it back there.
        """
        model, whole = state.model, self._final_round and self._size == len(self._order)
        sharp = crossing(model.signal_shares[0]) > state.problem.shell_at(COARSEST_ANGSTROMS)
        if self._finished or not (whole and sharp and self._qualities) or self._ctf_round == self._rounds - 1:
            return False
        if not _corrected(model) and self._qualities[-1] < 1.1 * self._quality_when_ctf_fitted:
            return False
        self._ctf_round, self._quality_when_ctf_fitted = self._rounds, self._qualities[-1]
        return True

    def _gain(self, rounds: int = 1) -> float:
        """Per round, of the best of the last few over the best before them."""
        before, since = self._qualities[:-rounds], self._qualities[-rounds:]
        return (max(since) / max(before) - 1) / rounds if before else np.inf

    def _jump_share(self, posteriors: Posteriors) -> float:
        """Of the particles that were searched only as a check, the share that found a better pose elsewhere."""
        far = np.maximum(_JUMP_RADIANS, 4 * posteriors.angle_error_radians[self._probes])
        return float(np.mean(posteriors.turned_radians[self._probes] > far)) if len(self._probes) else 0.0

    def _advance(self, posteriors: Posteriors) -> bool:
        """Grow the subset if it is time. True when the next round should be the last."""
        self._rounds_at_size += 1
        if self._size < len(self._order):
            if self._gain() < _GAIN_TO_STAY_IN_SUBSET:
                self._size, self._rounds_at_size = self._fit(self._size * _SUBSET_GROWTH), 0
            return False
        # While many poses are in doubt, the FSC is noisy and can pause before it climbs again.
        sureness = posteriors.best["weight"][self._order].mean()
        patience = 1 if sureness > _SURE_WEIGHT else 3 if sureness > VAGUE_WEIGHT else 8
        self.converged = self._rounds_at_size > patience and self._gain(patience) < _GAIN_TO_GO_ON
        return self.converged or len(self._qualities) >= MAX_ROUNDS

    def _to_search(self, rows: Index, state: State) -> Flags:
        posteriors = state.posteriors
        if not self._global_search:
            return np.zeros(len(rows), bool)
        weights, misfit = posteriors.best["weight"][rows], posteriors.misfit[rows]
        seen = weights > 0
        if not seen.any():
            return ~seen
        quality = self._qualities[-1]
        # A map that still mixes two hands or two ways up changes without its FSC showing it.
        stale = (quality > 1.02 * self._quality_when_searched[rows]) | (weights[seen].mean() < VAGUE_WEIGHT)
        doubtful = (weights < _SURE_WEIGHT) | (misfit > np.median(misfit[seen]) + _MISFIT_DEVIATIONS)
        search = ~seen | stale & (doubtful | (self._jump_share(posteriors) > _JUMPS_TO_SEARCH_ALL))
        spare = state.rng.permutation(np.flatnonzero(~doubtful & stale))
        probes = spare[: 0 if self._finished else max(_FEWEST_PROBES, int(_PROBE_SHARE * len(rows)))]
        search[probes] = True
        self._probes = rows[probes]
        self._quality_when_searched[rows[search]] = quality
        return search
