"""The schedule for 2D and 3D classes: split, settle, and go on until nothing moves."""

from dataclasses import replace

import numpy as np

from frazil.bayes.em import State
from frazil.bayes.model import Step
from frazil.bayes.quality import class_quality
from frazil.bayes.splitting import find_splits
from frazil.data import Flags, Index
from frazil.maps.centring import centred

MAX_ROUNDS = 100
_PARTICLES_PER_CLASS = {True: 150, False: 3000}  # By whether the classes are 2D.
_FEWEST_IN_SUBSET, _FEWEST_FOR_2D = 5000, 2000
_FEWEST_MEMBERS = 8
_STARVED_SHARE = 0.2  # Of the mean size, for 2D classes. A rare 3D state is worth its class.
_ROUNDS_TO_SETTLE = 3
_SPARE_SPLITTINGS = 3
_CYCLES_TRIED = (10.0, 5.0, 20.0)
_SPARE_SHELLS = 3
_SEARCHED_SHARE = 0.25
_MOVES_BETWEEN_SEARCHES = 0.12
_MISFIT_DEVIATIONS = 3.0
_MOVES_WHEN_CONVERGED = 0.005
# Once 2D classes have been found on a subset, their borders only drift along the continuum of views.
_MOVES_WHEN_2D_COMPLETED = 0.02


def keep_classes(state: State, kept: Index) -> None:
    """Renumber the classes in this order. One that is listed twice is copied, and its members stay with the first."""
    # In a shared frame a pose outlives its class, and a local search could not find it again.
    numbers = np.full(len(state.model.class_shares), 0 if state.problem.shared_frame else -1)
    numbers[kept[::-1]] = np.arange(len(kept))[::-1]
    state.model, state.previous_maps = state.model.of_classes(kept), None
    state.posteriors.renumber(numbers)


class ClassificationSchedule:
    """Classes grow from what the state has to `classes`, on a subset. The other particles join at the end.

    3D classes are split only where held-out particles confirm a difference, so some may stay empty.
    """

    def __init__(self, state: State, classes: int, global_search: bool) -> None:
        count = len(state.problem.spectra)
        size = max(_PARTICLES_PER_CLASS[state.model.flat] * classes, _FEWEST_IN_SUBSET)
        self._classes, self._global_search = classes, global_search
        # Particles that have been aligned already come first.
        order = np.lexsort((state.rng.random(count), state.posteriors.best["weight"] == 0))
        self._order, self._size = order, count if 1.5 * size > count else size
        self._rows = self._subset(state)
        self._splittings_left = (
            int(np.ceil(np.log2(classes))) + _SPARE_SPLITTINGS + classes // 2 * (not state.model.flat)
        )
        # Random 2D classes need a round more to find their particles, and a consensus map one less.
        self._rounds, self._settled_rounds, self._finished = 0, -1 if state.model.flat else 1, False
        self._assigned, self._changed = np.full(count, -1), np.ones(count, bool)
        self._moves: list[float] = []
        self._next_in_turn = self._reached_shell = 0
        self.converged = False

    def _subset(self, state: State) -> Index:
        """A few 2D classes need few particles, and so does their next split."""
        size = max(2 * _PARTICLES_PER_CLASS[True] * len(state.model.class_shares), _FEWEST_FOR_2D)
        growing = state.model.flat and len(state.model.class_shares) < self._classes and 1.2 * size < self._size
        return np.sort(self._order[: size if growing else self._size])

    def next_step(self, state: State) -> Step | None:
        if self._finished:
            return None
        self._rounds += 1
        label, count = f"Round {self._rounds}", len(state.problem.spectra)
        self._note_moves(state)
        if self._splittings_left and self._settled_rounds >= _ROUNDS_TO_SETTLE:
            self._splittings_left -= 1
            if self._split(state):
                self._settled_rounds, self._moves = 0, []
                rows = self._rows[state.posteriors.best["weight"][self._rows] > 0]
                return Step(label, rows, np.zeros(len(rows), bool), self._last_shell(state), align=False)
            self._splittings_left = 0
        self.converged = not self._splittings_left and self._at_rest(state)
        if self.converged and len(self._rows) < count:
            self._rows, self._moves, self.converged = np.arange(count), [], False
        self._finished = self.converged or self._rounds >= MAX_ROUNDS
        if self._finished:
            self._rows, label = np.arange(count), "Final round"
        elif state.model.flat and self._splittings_left:
            state.model = replace(state.model, maps=centred(state.model.maps))
        if self._splittings_left and not self._finished and len(wider := self._subset(state)) > len(self._rows):
            self._rows = wider
        self._settled_rounds += 1
        return Step(label, self._rows, self._to_search(state), self._last_shell(state), final=self._finished)

    def _last_shell(self, state: State) -> int:
        """Look far past the classes' detail only while that may grow: after new classes or particles, or a gain."""
        reached = state.model.last_shell
        growing = len(self._moves) < 2 or reached > self._reached_shell or self._finished
        spare, self._reached_shell = max(2 * _SPARE_SHELLS, reached // 2) if growing else _SPARE_SHELLS, reached
        return min(reached + spare, state.problem.nyquist_shell)

    def _note_moves(self, state: State) -> None:
        best = state.posteriors.best
        assigned = np.where(best["weight"] > 0, best["class_index"], -1)
        known = self._assigned >= 0
        self._assigned, self._changed = assigned, known & (assigned != self._assigned)
        if self._settled_rounds > 0 and self._rounds > 1:
            self._moves.append(float(self._changed[self._rows].sum() / max(known[self._rows].sum(), 1)))

    def _at_rest(self, state: State) -> bool:
        """Hardly a particle changes class, or as many keep changing as before, as those between classes will."""
        moves = self._moves
        stalled = len(moves) > 4 and np.mean(moves[-2:]) > 0.9 * np.mean(moves[-4:-2])
        few = _MOVES_WHEN_2D_COMPLETED if state.model.flat and len(self._rows) > self._size else _MOVES_WHEN_CONVERGED
        return bool(len(moves) > 1 and (moves[-1] < few or stalled))

    def _to_search(self, state: State) -> Flags:
        """2D classes are not in one frame, so only a global search finds a particle a class that it had no mode in."""
        if not self._global_search:
            return np.zeros(len(self._rows), bool)
        if state.model.flat:
            return self._due_for_search() | self._changed[self._rows] | (self._assigned[self._rows] < 0)
        misfit, unseen = state.posteriors.misfit[self._rows], state.posteriors.best["weight"][self._rows] == 0
        if self._finished or unseen.all():
            return unseen
        just_split = self._settled_rounds == 2 and not self._splittings_left
        # A small class may be another molecule, whose poses were all wrong against the consensus.
        rare = state.model.class_shares[self._assigned[self._rows]] < _SEARCHED_SHARE
        return unseen | just_split | rare | (misfit > np.quantile(misfit[~unseen], 1 - _SEARCHED_SHARE))

    def _due_for_search(self) -> Flags:
        """Particles take turns, at the pace at which the classes change. After a split it is everyone's turn."""
        share = self._moves[-1] / _MOVES_BETWEEN_SEARCHES if self._moves and self._settled_rounds > 1 else 1
        queue = np.roll(self._order[: len(self._rows)], -self._next_in_turn)
        due = queue[: int(share * len(queue))]
        self._next_in_turn = (self._next_in_turn + len(due)) % len(queue)
        return np.isin(self._rows, due)

    def _split(self, state: State) -> bool:
        """Free the classes that have starved, and fill free places by cutting the least uniform classes in two."""
        members = np.bincount(self._assigned[self._rows], minlength=len(state.model.class_shares))
        starved = max(_FEWEST_MEMBERS, _STARVED_SHARE * len(self._rows) / self._classes * state.model.flat)
        alive = np.flatnonzero(members >= min(starved, int(members.max())))
        if len(alive) == self._classes:
            return False
        for cycles in _CYCLES_TRIED:
            splits = find_splits(state, self._rows, cycles)
            wanted = (splits.significant | state.model.flat) & (members >= 2.5 * starved)
            if wanted.any():
                break
        gains = np.where(wanted, members * np.maximum(splits.excess, 0.1), 0)
        if state.model.flat:  # Junk needs only enough classes to keep it out of the others.
            gains *= np.maximum(class_quality(state.model), 0.5)
        parents = np.argsort(-gains)[: min(wanted.sum(), self._classes - len(alive))]
        parents = parents[gains[parents] >= 0.3 * gains.max()]
        if not len(parents):
            return self._set_misfits_apart(state, alive)
        before = self._assigned[self._rows]
        state.posteriors.keep_best_only(self._rows)
        keep_classes(state, np.append(alive, parents))
        for child, parent in enumerate(parents, len(alive)):
            state.posteriors.modes["class_index"][self._rows[(before == parent) & splits.sides], 0] = child
        return True

    def _set_misfits_apart(self, state: State, alive: Index) -> bool:
        """Particles of another molecule are misaligned, and share no direction. They show as a tail of poor fits."""
        misfit = state.posteriors.misfit[self._rows]
        # The better half is taken to be sound, and gives the spread that contrast alone causes.
        best, middle = np.quantile(misfit, [0.1, 0.4])
        reach = _MISFIT_DEVIATIONS * (middle - best)
        poor, lucky = misfit > middle + reach + 1, misfit < middle - reach - 1
        if state.model.flat or poor.sum() < max(3 * _FEWEST_MEMBERS, 0.02 * len(misfit), 4 * lucky.sum()):
            return False
        state.posteriors.keep_best_only(self._rows)
        keep_classes(state, np.append(alive, alive[0]))
        state.posteriors.modes["class_index"][self._rows[poor], 0] = len(alive)
        return True
