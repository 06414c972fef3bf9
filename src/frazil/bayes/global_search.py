"""Starts for the local search, drawn from the posterior over a grid of all poses at low resolution."""

import math
from dataclasses import dataclass

import numpy as np

from frazil.bayes.bank import Bank
from frazil.bayes.model import Model, Problem
from frazil.bayes.search_grid import VARIANTS, orientations, shift_lattice
from frazil.compute.device import to_host
from frazil.compute.dice import Dice
from frazil.compute.jit import portable, singles
from frazil.compute.threads import runs
from frazil.data import Index, Real
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray, pose_array, random_rotations
from frazil.imaging.projection import Projector

DRAWS = 32
# Enough signal to single out a pose among some 10⁵: the expected lead of the true one is half of this, in nats.
_ENOUGH_CHI2 = 50.0
# Where there is less, the local search gathers the last of it more cheaply than a finer grid would.
_ENOUGH_SHARE = 0.75
# The finest detail searched, in cycles across the particle. The cost grows with its fifth power.
_FEWEST_CYCLES, _ENOUGH_CYCLES, _MOST_CYCLES = 5.0, 8.0, 20.0
_STEP_RADIANS_TIMES_CYCLES = 2.0
_SHIFTS_PER_CYCLE = 2.5
_SHIFT_REACH_DEVIATIONS = 3.0
_MOST_SHIFTS = 19
_GRID_ERROR_SHARE = 0.05
_NEGLIGIBLE_NATS = 30.0  # Far smaller chances would be denormal, and slow.


@dataclass(frozen=True)
class SearchPlan:
    """How finely the model lets poses be told apart. `chi2` is the mean signal that does so, up to each shell."""

    last_shell: int
    cycles_per_shell: float
    chi2: Real
    typical_weights: Real

    def step_radians(self, shell: int) -> float:
        return _STEP_RADIANS_TIMES_CYCLES / max(shell * self.cycles_per_shell, _FEWEST_CYCLES)


def plan_search(problem: Problem, model: Model, reference: Projector, rows: Index) -> SearchPlan:
    """Search at the lowest resolution that holds enough signal, or at the model's own if none does."""
    affordable = len(problem.symmetry) ** 0.1
    most_cycles = _MOST_CYCLES * affordable
    plane = problem.spectra.plane.up_to(min(model.last_shell, int(most_cycles / problem.diameter_boxes)))
    weights, rng = model.transfer_power(problem, rows, plane.last_shell), np.random.default_rng(0)
    poses = pose_array(
        random_rotations(64, model.flat, rng), classes=rng.choice(len(reference), 64, p=model.class_shares)
    )
    chi2 = np.cumsum(weights * plane.shell_sums(to_host(reference.slices(poses, plane)).var(axis=0)))
    shell = int(np.searchsorted(chi2, min(_ENOUGH_CHI2, _ENOUGH_SHARE * chi2[-1])))
    shell = max(shell, math.ceil(_ENOUGH_CYCLES * affordable / problem.diameter_boxes))
    return SearchPlan(min(shell, plane.last_shell), problem.diameter_boxes, chi2, weights)


def _tempered_posterior(scores: Real, temperature: float) -> Real:
    """In place, on (images, entries)."""
    scores -= scores.max(axis=1, keepdims=True)
    scores *= np.float32(1 / temperature)
    np.exp(np.maximum(scores, np.float32(-_NEGLIGIBLE_NATS), out=scores), out=scores)
    scores *= 1 / scores.sum(axis=1, keepdims=True)
    return scores


@portable
def _draw(posterior: Real, offsets: Real, drawn: Index, chances: Real) -> None:
    """Systematic sampling of each image's posterior: every heavy entry, and a fair share of the light."""
    for image in singles(len(posterior)):
        row, draw, passed, due = posterior[image], 0, 0.0, offsets[image] / DRAWS
        for entry in range(len(row)):
            passed += row[entry]
            while passed > due and draw < DRAWS:
                drawn[image, draw], chances[image, draw] = entry, row[entry]
                draw, due = draw + 1, due + 1 / DRAWS


class GlobalSearch:
    """Where too many shifts would be needed, a search at half the resolution first says which are worth trying."""

    def __init__(
        self,
        problem: Problem,
        model: Model,
        reference: Projector,
        plan: SearchPlan,
        shell: int,
        rng: np.random.Generator,
    ) -> None:
        plane = problem.spectra.plane.up_to(shell)
        rotations = orientations(plan.step_radians(shell), problem.symmetry, model.flat, rng)
        self._spacing = 1 / (_SHIFTS_PER_CYCLE * max(shell, 2))
        reach = min(_SHIFT_REACH_DEVIATIONS * model.shift_deviation_boxes, problem.diameter_boxes / 3)
        self._shifts = shift_lattice(self._spacing, reach + self._spacing / 4)
        self._bank = Bank(reference, rotations, self._shifts, plane, plan.typical_weights)
        self.cell_log_priors = np.log(model.class_shares / (self._bank.variants * len(rotations)) + 1e-30)
        self._log_priors = self.cell_log_priors[self._bank.poses["class_index"]].astype(np.float32)
        # A pose between grid points scores less than it should, so the draws are spread wider than the posterior.
        self._temperature = math.hypot(1, _GRID_ERROR_SHARE * plan.chi2[shell])

        self._shift_log_priors = (-((self._shifts / model.shift_deviation_boxes) ** 2).sum(axis=1) / 2).astype(
            np.float32
        )
        coarsen = len(self._shifts) > 1.7 * _MOST_SHIFTS and shell * plan.cycles_per_shell > 1.5 * _FEWEST_CYCLES
        self._coarser = GlobalSearch(problem, model, reference, plan, (shell + 1) // 2, rng) if coarsen else None

    def _shifts_to_try(self, images: Observations, dice: Dice) -> Index:
        """(images, shifts), as rows of the lattice."""
        count = len(images.spectra)
        if self._coarser is None:
            return np.broadcast_to(np.arange(len(self._shifts)), (count, len(self._shifts)))
        hints = self._coarser.draw(images, dice)[0]
        places, place = np.unique(hints["shift"].copy().view(np.int64), return_inverse=True)
        tallies = np.bincount(hints["image"] * len(places) + place.ravel(), hints["weight"], count * len(places))
        gaps = ((places.view(np.float32).reshape(-1, 1, 2) - self._shifts) ** 2).sum(axis=2) / self._spacing**2
        votes = tallies.reshape(count, -1) @ np.exp(-gaps / 3, dtype=float)
        return np.argsort(-votes.round(6), axis=1, kind="stable")[:, :_MOST_SHIFTS]

    def draw(self, images: Observations, dice: Dice) -> tuple[PoseArray, Real]:
        """Distinct starts, weighted by how often each was drawn, and the log prior of the cells each stands for."""
        tried = self._shifts_to_try(images, dice)
        offsets = 0.999 * dice.uniform(f"draws {self._bank.plane.last_shell}", np.arange(len(tried)))
        (drawn, shifts), chances = np.zeros((2, len(tried), DRAWS), np.intp), np.zeros((len(tried), DRAWS))
        for rows in runs(len(tried), self._bank.images_at_once()):
            own = np.ascontiguousarray(tried[rows])
            scores, choices = self._bank.scores(images, rows, own, self._shift_log_priors[own], self._log_priors)
            scores, choices = scores.reshape(len(own), -1), choices.reshape(len(own), -1)
            picks, odds = (np.zeros((len(own), DRAWS), kind, like=scores) for kind in (np.intp, float))
            _draw(_tempered_posterior(scores, self._temperature), offsets[rows], picks, odds)
            drawn[rows], chances[rows] = to_host(picks), to_host(odds)
            shifts[rows] = np.take_along_axis(own, to_host(np.take_along_axis(choices, picks, axis=1)), axis=1)

        firsts = np.flatnonzero(np.diff(drawn, axis=1, prepend=-1))
        variants, entries = np.divmod(drawn.flat[firsts], len(self._bank.poses))
        starts = self._bank.poses[entries]
        starts["rotation"] = starts["rotation"] @ VARIANTS[variants]
        starts["image"], starts["shift"] = firsts // DRAWS, self._shifts[shifts.flat[firsts]]
        starts["weight"] = np.diff(firsts, append=drawn.size) / DRAWS
        return starts, self._log_priors[entries] + np.log(starts["weight"] / chances.flat[firsts])
