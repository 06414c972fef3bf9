"""The E-step: the one pass over the particles, which sums everything that the M-step needs."""

from dataclasses import dataclass, replace

import numpy as np

from frazil.bayes.alignment import Aligner
from frazil.bayes.local_search import Found
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.bayes.quadrature import quadrature
from frazil.bayes.registration import motion_between, moved
from frazil.compute.progress import stage, task
from frazil.compute.threads import core_count, parallel_map, runs
from frazil.data import Index, Real
from frazil.imaging.backprojection import Backprojection, Insertion
from frazil.imaging.grid import Grid

_MOST_IMAGES_PER_BATCH = 96
_PIXELS_PER_BATCH = 2**19
_BATCHES_PER_CORE = 6


@dataclass(frozen=True)
class Statistics:
    """Posterior-weighted sums over particles. `cross` and `power` are (groups, shells), as in `Comparison`."""

    backprojection: Backprojection
    cross: Real
    power: Real
    class_weights: Real
    class_fit_nats: Real
    squared_shifts: Real

    def add(self, groups: Index, found: Found) -> None:
        poses = found.poses
        weights = poses["weight"].astype(float)
        np.add.at(self.cross, groups[poses["image"]], weights[:, None] * found.cross)
        np.add.at(self.power, groups[poses["image"]], weights[:, None] * found.power)
        fit_nats = found.cross - found.power / 2 - found.own_fit_nats
        np.add.at(self.class_fit_nats, poses["class_index"], weights[:, None] * fit_nats)
        self.squared_shifts[:] += weights @ (poses["shift"] ** 2 + found.variances[:, 3:])


@dataclass(frozen=True)
class _Batch:
    half: int
    rows: Index
    search: bool
    rng: np.random.Generator


def _batches(problem: Problem, step: Step, posteriors: Posteriors, rng: np.random.Generator) -> list[_Batch]:
    """Particles of one half set and one kind of search, in order of view so that their slices share the cache."""
    pixels = len(problem.spectra.plane.up_to(step.last_shell))
    size = min(_MOST_IMAGES_PER_BATCH, _PIXELS_PER_BATCH // pixels)
    x, y, z = posteriors.best["rotation"][step.rows, :, 2].T
    x, y, z = x * np.sign(z), y * np.sign(z), np.abs(z)
    order = np.lexsort((np.arctan2(y, x), np.floor(z * np.sqrt(len(z)) / 4)))
    batches = []
    for half in np.unique(problem.halves).tolist():
        for search in (True, False):
            rows = step.rows[order[(problem.halves[step.rows[order]] == half) & (step.search[order] == search)]]
            batches += [_Batch(half, rows[run], search, rng.spawn(1)[0]) for run in runs(len(rows), size)]
    return batches


def _drift(problem: Problem, model: Model, rows: Index, aligners: list[Aligner]) -> Real:
    if len(aligners) != 2 or problem.fixed_poses:
        return np.zeros(6)
    like = model.observe(problem, rows[:32], model.last_shell)
    return motion_between(aligners[0].reference, aligners[1].reference, like, problem.symmetry)


def expect(problem: Problem, model: Model, step: Step, posteriors: Posteriors, rng: np.random.Generator) -> Statistics:
    """Update the posteriors of the step's particles, and sum their statistics."""
    halves, classes = model.maps.shape[:2]
    model = replace(model, last_shell=min(model.last_shell, step.last_shell))
    batches = _batches(problem, step, posteriors, rng)
    with stage("references"):
        aligners = parallel_map(lambda half: Aligner(problem, model, half, step.rows), range(halves * step.align))
        drift = _drift(problem, model, step.rows, aligners)
    with stage("search banks"):
        for half in sorted({batch.half for batch in batches if batch.search}):
            aligners[half].prepare_search(rng)
    # Unmasked half maps fill the box, so they need the whole of it oversampled.
    oversampling = 2.0 if step.final and halves == 2 else problem.oversampling
    grid = Grid.of(problem.grid_size(step.last_shell), oversampling, model.flat)
    sums = Backprojection(grid, step.last_shell, halves, classes)
    cross, power = np.zeros((2, len(model.scales), model.last_shell + 1))
    statistics = Statistics(
        sums, cross, power, np.zeros(classes), np.zeros((classes, model.last_shell + 1)), np.zeros(2)
    )

    def process(batch: _Batch) -> tuple[Insertion, Found | None]:
        images, known = model.observe(problem, batch.rows, step.last_shell), posteriors.of_batch(batch.rows)
        if not step.align:
            return (batch.half, images, known), None
        aligner = aligners[batch.half]
        found = (aligner.search if batch.search else aligner.refine)(images, known, batch.rng)
        if drift.any():
            found = replace(found, poses=moved(found.poses, drift * (0.5 - batch.half)))
        posteriors.update(batch.rows, found, problem.symmetry)
        points = quadrature(found, 4 if step.final else 2, batch.rng)
        return (batch.half, images, points), found

    with task(step.label, len(step.rows)) as advance:
        for run in runs(len(batches), _BATCHES_PER_CORE * core_count()):
            with stage("alignment"):
                insertions, findings = zip(*parallel_map(process, batches[run]), strict=True)
                for batch, found in zip(batches[run], findings, strict=True):
                    modes = posteriors.of_batch(batch.rows)
                    np.add.at(statistics.class_weights, modes["class_index"], modes["weight"])
                    if found is not None:
                        statistics.add(problem.spectra.groups[batch.rows], found)
            with stage("backprojection"):
                sums.add(insertions)
            advance(sum(len(batch.rows) for batch in batches[run]))
    with stage("symmetry"):
        sums.complete(problem.symmetry)
    return statistics
