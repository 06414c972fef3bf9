"""The EM loop. Jobs differ only in the problem that they pose and the schedule that they give it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from frazil.bayes.expectation import expect
from frazil.bayes.maximisation import maximise
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.data import Real
from frazil.maps.resample import resize


@dataclass
class State:
    """Everything that a round reads or changes."""

    problem: Problem
    model: Model
    posteriors: Posteriors
    rng: np.random.Generator
    previous_maps: Real | None = None

    def model_ahead(self, momentum: float) -> Model:
        """EM crawls while posteriors are broad. Aligning to where the maps are heading shortens that (Nesterov)."""
        maps, previous = self.model.maps, self.previous_maps
        if not momentum or previous is None or previous.shape[:2] != maps.shape[:2]:
            return self.model
        before = [resize(values, maps.shape[-1]) for values in previous.reshape(-1, *previous.shape[2:])]
        return replace(self.model, maps=maps + np.float32(momentum) * (maps - np.reshape(before, maps.shape)))


class Schedule(Protocol):
    def next_step(self, state: State) -> Step | None:
        """What the next round should do, or None to stop. It may first rearrange the state's classes."""


class OneStep:
    def __init__(self, step: Step) -> None:
        self._step: Step | None = step

    def next_step(self, state: State) -> Step | None:
        step, self._step = self._step, None
        return step


type Driver = Callable[[State, Schedule], None]
"""Runs `iterate` to its end. Whoever supplies it owns progress and records."""


def iterate(state: State, schedule: Schedule) -> Iterator[Step]:
    """Advance `state` by rounds of expectation-maximisation (equations 9-12), and yield after each."""
    while (step := schedule.next_step(state)) is not None:
        statistics = expect(state.problem, state.model_ahead(step.momentum), step, state.posteriors, state.rng)
        state.previous_maps, state.model = state.model.maps, maximise(state.problem, state.model, step, statistics)
        del statistics  # Its grids would otherwise live beside the next round's.
        yield step
