"""The EM loop, and the maps that a finished one hands over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from frazil.bayes.expectation import Statistics, expect
from frazil.bayes.maximisation import half_fsc, maximise, prior_precisions, unregularised_halves
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.bayes.start import initial_model
from frazil.compute.progress import stage
from frazil.data import Poses, Real
from frazil.maps.resample import resize


class Schedule(Protocol):
    def next_step(self, model: Model, posteriors: Posteriors) -> Step: ...


@dataclass(frozen=True)
class Reconstruction:
    """`halves` are unjoined, unmasked and unregularised. `joined` is equation 9 on all particles."""

    halves: list[Real]
    joined: Real
    fsc: Real


@dataclass(frozen=True)
class Round:
    step: Step
    model: Model
    reconstruction: Reconstruction | None = None

    @property
    def fsc(self) -> Real:
        if self.reconstruction is not None:
            return self.reconstruction.fsc
        assert self.model.fsc is not None
        return self.model.fsc[0]


@stage("reconstruction")
def _finish(problem: Problem, step: Step, statistics: Statistics) -> Reconstruction:
    sums = statistics.backprojection
    weights = sums.shell_weights()
    halves = unregularised_halves(sums, weights, 0)
    curve = half_fsc(problem, halves, step.last_shell)
    joined = sums.solve(0, np.ones(weights[:, 0].shape), prior_precisions(curve, weights[:, 0].mean(axis=0)))
    return Reconstruction(halves, joined, curve)


def _extrapolated(model: Model, previous: Model, momentum: float) -> Model:
    """EM crawls while posteriors are broad. Aligning to where the maps are heading shortens that (Nesterov)."""
    if not momentum:
        return model
    before = [resize(values, model.maps.shape[-1]) for values in previous.maps.reshape(-1, *previous.maps.shape[2:])]
    return replace(model, maps=model.maps + np.float32(momentum) * (model.maps - np.reshape(before, model.maps.shape)))


def iterate(
    problem: Problem, model: Model, posteriors: Posteriors, schedule: Schedule, rng: np.random.Generator
) -> Iterator[Round]:
    """Yield after each round of expectation-maximisation (equations 9-12). `posteriors` is updated in place."""
    previous = model
    while not (step := schedule.next_step(model, posteriors)).final:
        ahead, previous = _extrapolated(model, previous, step.momentum), model
        model = maximise(problem, model, step, expect(problem, ahead, step, posteriors, rng))
        yield Round(step, model)
    yield Round(step, model, _finish(problem, step, expect(problem, model, step, posteriors, rng)))


def reconstruct_from(problem: Problem, poses: Poses, rng: np.random.Generator) -> Reconstruction:
    """The loop's last round alone, on poses that are taken as they are."""
    count, size = len(problem.spectra), problem.grid_size(1)
    step = Step(
        "Reconstructing", np.arange(count), np.zeros(count, bool), problem.nyquist_shell, align=False, final=True
    )
    model = initial_model(problem, [np.zeros((size,) * 3, np.float32)], 1)
    posteriors = Posteriors.at(poses, problem.spectra.box_angstroms)
    return _finish(problem, step, expect(problem, model, step, posteriors, rng))
