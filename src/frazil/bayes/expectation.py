"""The E-step: the one pass over the particles, which sums everything that the M-step needs."""

import os
from dataclasses import dataclass

import numpy as np

from frazil.bayes.alignment import Aligner
from frazil.bayes.local_search import Modes
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.compute.progress import stage, task
from frazil.compute.threads import core_count, parallel_map, runs
from frazil.data import Index, Real
from frazil.imaging.backprojection import Backprojection
from frazil.imaging.grid import Grid
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray, stepped

_MOST_IMAGES_PER_BATCH = 96
_PIXELS_PER_BATCH = 2**19
_BATCHES_PER_CORE = 6
_LEAST_WEIGHT_INSERTED = 0.03


@dataclass(frozen=True)
class Statistics:
    """Posterior-weighted sums over particles. `cross` and `power` are (groups, shells), as in `Comparison`."""

    backprojection: Backprojection
    cross: Real
    power: Real
    class_weights: Real
    squared_shifts: Real

    def add(self, groups: Index, found: Modes, covariances: Real) -> None:
        poses = found.poses
        weights = poses["weight"].astype(float)
        np.add.at(self.cross, groups[poses["image"]], weights[:, None] * found.cross)
        np.add.at(self.power, groups[poses["image"]], weights[:, None] * found.power)
        np.add.at(self.class_weights, poses["class_index"], weights)
        self.squared_shifts[:] += weights @ (poses["shift"] ** 2 + covariances[:, [3, 4], [3, 4]])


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


def quadrature(modes: PoseArray, covariances: Real, rng: np.random.Generator) -> PoseArray:
    """Weighted poses that stand for the integral over each image's posterior."""
    images, weights = modes["image"], modes["weight"]
    kept = weights >= _LEAST_WEIGHT_INSERTED
    modes, covariances = modes[kept], covariances[kept]
    modes["weight"] /= np.bincount(images[kept], weights[kept])[modes["image"]]
    P = int(os.environ.get("PTS", 0))
    if P == 0:
        return modes
    counts = np.ceil(modes["weight"] * P - 0.01).astype(int)
    owners = np.arange(len(modes)).repeat(counts)
    normal = rng.standard_normal((len(owners), 5))
    if P > 1:
        firsts = np.cumsum(counts) - counts
        normal -= (np.add.reduceat(normal, firsts) / counts[:, None])[owners]
        normal *= np.sqrt(5 * counts[:, None] * (counts[:, None] > 1) / (np.add.reduceat(normal**2, firsts).sum(axis=1, keepdims=True) + 1e-9))[owners]
    points = stepped(modes[owners], float(os.environ.get("WID", 1)) * (np.linalg.cholesky(covariances)[owners] @ normal[..., None])[..., 0])
    points["weight"] /= counts[owners]
    return points


def expect(problem: Problem, model: Model, step: Step, posteriors: Posteriors, rng: np.random.Generator) -> Statistics:
    """Update the posteriors of the step's particles, and sum their statistics."""
    halves, classes = model.maps.shape[:2]
    batches = _batches(problem, step, posteriors, rng)
    with stage("references"):
        aligners = parallel_map(lambda half: Aligner(problem, model, half, step.rows), range(halves * step.align))
    with stage("search banks"):
        for half in sorted({batch.half for batch in batches if batch.search}):
            aligners[half].prepare_search(rng)
    grid = Grid.of(problem.grid_size(step.last_shell), 2.0 if step.final else problem.oversampling, model.flat)
    cross, power = np.zeros((2, len(model.scales), model.last_shell + 1))
    statistics = Statistics(
        Backprojection(grid, step.last_shell, halves, classes), cross, power, np.zeros(classes), np.zeros(2)
    )

    def process(batch: _Batch) -> tuple[tuple[int, Observations, PoseArray], tuple[Index, Modes, Real] | None]:
        images, known = model.observe(problem, batch.rows, step.last_shell), posteriors.of_batch(batch.rows)
        if not step.align:
            return (batch.half, images, known), None
        aligner = aligners[batch.half]
        found = aligner.search(images, known, batch.rng) if batch.search else aligner.refine(images, known)
        covariances = np.linalg.inv(found.precisions)
        posteriors.update(batch.rows, found, covariances, problem.symmetry)
        points = quadrature(found.poses, covariances, batch.rng)
        return (batch.half, images, points), (problem.spectra.groups[batch.rows], found, covariances)

    with task(step.label, len(step.rows)) as advance:
        for run in runs(len(batches), _BATCHES_PER_CORE * core_count()):
            with stage("alignment"):
                insertions, findings = zip(*parallel_map(process, batches[run]), strict=True)
                for finding in filter(None, findings):
                    statistics.add(*finding)
            with stage("backprojection"):
                statistics.backprojection.add(insertions)
            advance(sum(len(batch.rows) for batch in batches[run]))
    with stage("symmetry"):
        statistics.backprojection.complete(problem.symmetry)
    if os.environ.get("DBG") and step.align:
        a = aligners[0]
        print("   search shell", a.plan.last_shell, "chi2 %.1f" % a.plan.chi2[a.plan.last_shell], a._search and (len(a._search._bank.poses) * 4, len(a._search._shifts), a._search._bank._image_basis.shape, a._search._coarser is not None))
    return statistics
