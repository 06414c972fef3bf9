"""First maps from random starts."""

import os
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.bayes.alignment import Aligner
from frazil.bayes.em import Driver, State
from frazil.bayes.model import Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.bayes.start import initial_model
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map, runs
from frazil.data import Index, Real
from frazil.imaging.poses import pose_array
from frazil.imaging.symmetry import point_group
from frazil.maps.axes import in_standard_frame
from frazil.maps.centring import centred
from frazil.maps.fourier import low_pass

E = lambda name, default: float(os.environ.get(name, default))
MOST_STARTS = int(E("STARTS", 6))
_BATCH = int(E("BATCH", 400))
_ROUNDS = int(E("ROUNDS", 30))
_FIRST_CYCLES, _LAST_CYCLES = E("C0", 4), E("C1", 12)
_MOMENTUM = E("MOM", 0.5)
_TEST_PARTICLES = 400
_SAME_FIT_SHARE = 0.02


class RisingSchedule:
    """Incremental EM: a fresh batch every round, so that no particle meets its own noise, and a rising band."""

    def __init__(self, name: str, cycles: Real, batch: int, recentre: bool) -> None:
        self._name, self._cycles, self._batch, self._recentre = name, cycles, batch, recentre
        self._rounds = 0
        self._queue: Index = np.zeros(0, int)

    def next_step(self, state: State) -> Step | None:
        if self._rounds == len(self._cycles):
            return None
        problem = state.problem
        if len(self._queue) < self._batch:
            self._queue = state.rng.permutation(len(problem.spectra))
        rows, self._queue = self._queue[: self._batch], self._queue[self._batch :]
        # Matter is positive. Saying so removes much of what a wrong start puts in the solvent.
        maps = np.maximum(state.model.maps, 0) if E("POS", 1) else state.model.maps
        state.model = replace(state.model, maps=centred(maps) if self._recentre else maps)
        state.posteriors.modes["weight"] = 0
        last_shell = min(int(np.ceil(self._cycles[self._rounds] / problem.diameter_boxes)), problem.nyquist_shell)
        self._rounds += 1
        label = f"{self._name}, round {self._rounds}"
        return Step(label, rows, np.ones(len(rows), bool), last_shell, momentum=_MOMENTUM * (self._rounds > 2), quiet=True)


class OneStep:
    def __init__(self, step: Step) -> None:
        self._step: Step | None = step

    def next_step(self, state: State) -> Step | None:
        step, self._step = self._step, None
        return step


def random_start(problem: Problem, classes: int, flat: bool, rng: np.random.Generator, drive: Driver) -> State:
    """Particles at random poses give the grey scale and the radial profile. Random lumps break their symmetry."""
    count, shell = len(problem.spectra), min(int(np.ceil(_FIRST_CYCLES / problem.diameter_boxes)), problem.nyquist_shell)
    shape = (1 if flat else problem.grid_size(shell), *[problem.grid_size(shell)] * 2)
    state = State(problem, initial_model(problem, [np.zeros(shape, np.float32)], shell), Posteriors.unknown(count), rng)
    rows = rng.permutation(count)[:2000]
    turns = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi, (len(rows), 1))) if flat else Rotation.random(len(rows), rng=rng)
    state.posteriors.modes[rows, 0] = pose_array(turns.as_matrix())
    drive(state, OneStep(Step("Seeding", rows, np.zeros(len(rows), bool), shell, align=False, quiet=True)))
    lumps = np.stack([low_pass(rng.standard_normal(shape, np.float32), 0.75 * shell) for _ in range(classes)])
    model = state.model.of_classes(np.zeros(classes, int))
    state.model = replace(model, maps=np.maximum(model.maps, 0) * (1 + np.float32(E("LUMP", 0.7)) * lumps / lumps.std()), last_shell=shell, own_fit_nats=None)
    state.posteriors = Posteriors.unknown(count)
    return state


@stage("judging starts")
def _log_evidence(state: State, rows: Index, seed: int) -> Real:
    aligner, rng = Aligner(state.problem, state.model, 0, rows), np.random.default_rng(seed)
    aligner.prepare_search(rng)

    def judge(job: tuple[slice, np.random.Generator]) -> Real:
        images = state.model.observe(state.problem, rows[job[0]], state.model.last_shell)
        return aligner.search(images, Posteriors.unknown(0).modes.ravel(), job[1]).log_evidence

    batches = runs(len(rows), 50)
    return np.concatenate(parallel_map(judge, zip(batches, rng.spawn(len(batches)), strict=True)))


def one_start(problem: Problem, classes: int, name: str, rng: np.random.Generator, drive: Driver) -> State:
    """Symmetry is imposed only once a map has been found without it, and turned onto its axes."""
    batch = int(_BATCH * classes**0.75)
    state = random_start(replace(problem, symmetry=point_group("C1")), classes, False, rng, drive)
    drive(state, RisingSchedule(name, np.geomspace(_FIRST_CYCLES, _LAST_CYCLES, _ROUNDS), batch, recentre=True))
    if len(problem.symmetry) > 1:
        with stage("symmetry axes"):
            maps = [in_standard_frame(values, problem.symmetry, state.model.last_shell, rng) for values in state.model.maps[0]]
        state.problem, state.model = problem, replace(state.model, maps=np.stack(maps)[None])
        drive(state, RisingSchedule(f"{name} with symmetry", np.full(6, _LAST_CYCLES), batch, recentre=False))
    return state
