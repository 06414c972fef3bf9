"""First maps from random starts, repeated until two of them agree."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.bayes.alignment import Aligner
from frazil.bayes.em import Driver, State
from frazil.bayes.model import Problem, Step
from frazil.bayes.start import SEED_CYCLES, random_start
from frazil.compute.dice import Dice
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map, runs
from frazil.data import Index, Real
from frazil.imaging.poses import POSE
from frazil.imaging.symmetry import point_group
from frazil.maps.axes import in_standard_frame
from frazil.maps.centring import centred

# While poses are vague, the maps hold little of the signal's power, and the paper's T would cut off the very shells
# that could sharpen them. Fresh batches keep the extra noise from being fitted. The result is filtered with T = 4.
_SEARCH_POWER_FACTOR, _FINAL_POWER_FACTOR = 25.0, 4.0
# Each start's (particles per batch, rounds, finest detail in cycles across the particle). Later ones try harder.
_EFFORTS = [(300, 20, 12), (300, 20, 12), (700, 25, 15), (700, 25, 15), (1500, 30, 18), (1500, 30, 18)]
_SYMMETRIC_ROUNDS = 6
FINEST_CYCLES = 18
_POLISH_BATCH, _POLISH_CYCLES = 1500, (15, FINEST_CYCLES)
_MOMENTUM = 0.5
_TEST_PARTICLES = 500
_SAME_TURN_RADIANS = np.radians(12)
_RESOLVED_RADIANS = np.radians(4.5)
_AGREEING_SHARE = 0.4
_SAME_EVIDENCE_SHARE = 0.1

log = logging.getLogger(__name__)


class RisingSchedule:
    """Incremental EM: a fresh batch every round, so that no particle meets its own noise, and a rising band."""

    def __init__(self, name: str, cycles: Real, batch: int, final: bool = False) -> None:
        self._name, self._cycles, self._batch, self._final = name, cycles, batch, final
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
        maps = np.maximum(state.model.maps, 0)
        state.model = replace(state.model, maps=centred(maps) if len(problem.symmetry) == 1 else maps)
        state.posteriors.modes["weight"] = 0
        last_shell = problem.shell_of_cycles(self._cycles[self._rounds])
        self._rounds += 1
        label, momentum = f"{self._name}, round {self._rounds}", _MOMENTUM * (self._rounds > 2)
        return Step(label, rows, np.ones(len(rows), bool), last_shell, final=self._final, momentum=momentum, quiet=True)


@dataclass(frozen=True)
class _Start:
    """A finished start, and what it makes of the test particles."""

    state: State
    log_evidence: float
    rotations: Real
    angle_error_radians: float


@stage("judging starts")
def _judged(state: State, rows: Index) -> _Start:
    aligner = Aligner(state.problem, state.model, 0, rows)
    aligner.prepare_search(state.rng)
    seed = int(state.rng.integers(2**63))

    def judge(run: slice) -> tuple[Real, Real, Real]:
        images = state.model.observe(state.problem, rows[run], state.model.last_shell)
        found = aligner.search(images, np.zeros(0, POSE), Dice(seed, rows[run]))
        return found.log_evidence, found.poses["rotation"][found.firsts], found.variances[found.firsts, :3].sum(axis=1)

    results = parallel_map(judge, runs(len(rows), 64))
    evidence, rotations, variances = map(np.concatenate, zip(*results, strict=True))
    return _Start(state, float(evidence.mean()), rotations, float(np.sqrt(np.median(variances))))


def pose_agreement(first: Real, second: Real) -> float:
    """The share of particles whose two poses differ by the same turn as some other particles' do, in either hand.

    Two right answers differ by one turn of the whole map, or by a few if it has symmetry, known or not.
    """
    # The share of all rotations that lie within an angle of a given one.
    by_chance = len(first) * (_SAME_TURN_RADIANS - np.sin(_SAME_TURN_RADIANS)) / np.pi
    shares = []
    for hand in (np.eye(3), np.diag([1, 1, -1])):
        turns = Rotation.from_matrix(first @ (hand @ second @ hand).transpose(0, 2, 1)).as_quat()
        neighbours = (np.abs(turns @ turns.T) > np.cos(_SAME_TURN_RADIANS / 2)).sum(axis=1) - 1
        shares.append(float(np.mean(neighbours > 1 + 3 * by_chance)))
    return max(shares)


def _one_start(problem: Problem, classes: int, number: int, rng: np.random.Generator, drive: Driver) -> State:
    """Symmetry is imposed only once a map has been found without it, and turned onto its axes."""
    (batch, rounds, cycles), name = _EFFORTS[number], f"Start {number + 1}"
    batch = int(batch * classes**0.75)
    state = random_start(replace(problem, symmetry=point_group("C1")), classes, False, rng, drive)
    drive(state, RisingSchedule(name, np.geomspace(SEED_CYCLES, cycles, rounds), batch))
    if len(problem.symmetry) > 1:
        with stage("symmetry axes"):
            shell = min(state.model.last_shell, problem.shell_of_cycles(12))
            maps = [in_standard_frame(values, problem.symmetry, shell, rng) for values in state.model.maps[0]]
        state.problem, state.model = problem, replace(state.model, maps=np.stack(maps)[None])
        drive(state, RisingSchedule(f"{name} with symmetry", np.full(_SYMMETRIC_ROUNDS, cycles), batch))
    return state


def first_maps(problem: Problem, classes: int, rng: np.random.Generator, drive: Driver) -> tuple[State, int, bool]:
    """The best start, polished; how many were made; and whether another one confirmed it."""
    problem = replace(
        problem, halves=np.zeros_like(problem.halves), power_factor=_SEARCH_POWER_FACTOR, mask=None, focus=None
    )
    rows, starts = rng.permutation(len(problem.spectra))[:_TEST_PARTICLES], []
    for number in range(len(_EFFORTS)):
        starts.append(_judged(_one_start(problem, classes, number, rng, drive), rows))
        log.info("Start %d fits a particle %.1f nats better than noise does.", number + 1, starts[-1].log_evidence)
        best, *others = sorted(starts, key=lambda start: -start.log_evidence)
        # Two maps that are both still blobs agree too.
        confirmed = best.angle_error_radians < _RESOLVED_RADIANS and any(
            other.log_evidence > (1 - _SAME_EVIDENCE_SHARE) * best.log_evidence
            and pose_agreement(best.rotations, other.rotations) > _AGREEING_SHARE
            for other in others
        )
        if confirmed:
            break
    drive(best.state, RisingSchedule("Polishing", np.array(_POLISH_CYCLES), _POLISH_BATCH * classes))
    return best.state, len(starts), confirmed


def assign_all(state: State, drive: Driver) -> None:
    """One last round, which gives every particle a class and a pose."""
    state.problem = replace(state.problem, power_factor=_FINAL_POWER_FACTOR)
    drive(state, RisingSchedule("All particles", np.array(_POLISH_CYCLES[-1:]), len(state.problem.spectra), final=True))
