"""Where a class should be cut in two: across the direction in which its members differ most.

Random seeds find that direction slowly, and a rare state not at all. Here it is the leading principal component
of the members' residuals, found by power iteration with the forward model and judged on members held out.
"""

from dataclasses import dataclass

import numpy as np

from frazil.bayes.alignment import reference_of
from frazil.bayes.em import State
from frazil.compute.device import put, to_host
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map, runs
from frazil.data import Complex, Flags, Index, Real
from frazil.imaging.backprojection import Backprojection
from frazil.imaging.grid import Grid
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray, stepped
from frazil.imaging.projection import Projector

_POWER_ITERATIONS = 10
_BATCH = 512
_PROBE_STEPS = np.diag([0.02, 0.02, 0.02, 0.002, 0.002])
# Errors in the noise model alone give a small excess, however many particles there are.
_LEAST_EXCESS = 0.3
_LEAST_DEVIATIONS = 4.0


@dataclass(frozen=True)
class Splits:
    """`sides` is per particle. `excess` is each class's held-out variance along its direction, in units of noise."""

    sides: Flags
    excess: Real
    significant: Flags


def _dot(first: Complex, second: Complex) -> Real:
    return np.einsum("ij,ij->i", first.view(np.float32), second.view(np.float32))


def _residuals(state: State, reference: Projector, rows: Index, shell: int) -> tuple[Observations, PoseArray]:
    """Centred, of equal power, and free of what a change of contrast or of pose would explain."""
    images, poses = state.model.observe(state.problem, rows, shell), state.posteriors.best[rows]
    poses["image"], poses["weight"] = np.arange(len(rows)), 1
    plane, centred = images.plane, images.plane.shifted(images.spectra, poses["shift"])
    poses["shift"] = 0
    nearby = [poses] + [stepped(poses, np.tile(step, (len(rows), 1))) for step in _PROBE_STEPS[2 * state.model.flat :]]
    slices = [images.transfer * plane.shifted(reference.slices(near, plane), -near["shift"]) for near in nearby]
    nuisances: list[Complex] = []
    residuals = centred - slices[0]
    for direction in slices:
        for earlier in nuisances:
            direction = direction - _dot(direction, earlier)[:, None] * earlier
        nuisances.append(direction / np.sqrt(_dot(direction, direction) + np.float32(1e-20))[:, None])
        residuals -= _dot(residuals, nuisances[-1])[:, None] * nuisances[-1]
    residuals *= np.sqrt(2 * len(plane) / (_dot(residuals, residuals) + np.float32(1e-20)))[:, None]
    return Observations(plane, residuals, images.transfer), poses


def _widest_gap(values: Real) -> float:
    """The cut that leaves the least variance within the two sides."""
    ordered, left = np.sort(values), np.arange(1, len(values))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (left * left[::-1])
    return float(ordered[np.argmax(between)]) if len(between) else np.inf


@stage("splitting")
def find_splits(state: State, rows: Index, cycles: float) -> Splits:
    """Look at detail up to `cycles` across the part of the map in which classes may differ."""
    problem, model = state.problem, state.model
    shell = int(min(cycles / problem.focus_diameter_boxes, model.last_shell))
    reference, batches = reference_of(problem, model, 0, shell), runs(len(rows), _BATCH)
    residuals = parallel_map(lambda batch: _residuals(state, reference, rows[batch], shell), batches)
    classes, count = state.posteriors.best["class_index"][rows], len(reference)
    grid = Grid.of(reference.grid.size, 1.25, model.flat)
    support = put(problem.focus_on((1 if model.flat else grid.size, grid.size, grid.size)))

    def class_means(values: Real, among: Flags) -> Real:
        return np.bincount(classes[among], values[among], count) / np.maximum(
            np.bincount(classes[among], None, count), 1
        )

    def project_on_blend(weights: Real) -> tuple[Real, Real]:
        """Reconstruct the weighted residuals. Returns each residual's product with that map, and the map's power."""
        sums = Backprojection(grid, shell, 1, count)
        weighted = [
            (
                0,
                Observations(
                    images.plane, images.spectra * put(weights[batch, None].astype(np.float32)), images.transfer
                ),
                poses,
            )
            for batch, (images, poses) in zip(batches, residuals, strict=True)
        ]
        sums.add(weighted)
        sums.complete(problem.symmetry)
        floors, everything = sums.shell_weights()[0], np.ones((1, shell + 1))
        blends = Projector(np.stack([sums.solve(k, everything, floors[k]) for k in range(count)]) * support, 1.25)

        def compare(batch: tuple[Observations, PoseArray]) -> Real:
            predicted = batch[0].transfer * blends.slices(batch[1], batch[0].plane)
            return to_host(np.stack([_dot(batch[0].spectra, predicted), _dot(predicted, predicted)]))

        products, powers = np.concatenate(parallel_map(compare, residuals), axis=1).astype(float)
        return products, powers + 1e-30

    training = state.rng.random(len(rows)) < 0.7
    weights, own_share = state.rng.choice([-1.0, 1.0], len(rows)) * training, None
    for _ in range(_POWER_ITERATIONS):
        products, powers = project_on_blend(weights)
        # Random weights show how much of a product is the particle's own noise coming back.
        own_share = class_means(products * weights, training)[classes] if own_share is None else own_share
        products -= own_share * weights
        products -= class_means(products, training)[classes]
        weights = training * products / np.sqrt(class_means(products**2, training) + 1e-30)[classes]

    excess = class_means(products**2, ~training) / (class_means(powers, ~training) + 1e-30) - 1
    chance = np.sqrt(2 / np.maximum(np.bincount(classes[~training], None, count), 1))
    coordinates = products / np.sqrt(powers)
    cuts = np.array([_widest_gap(coordinates[classes == k]) if k in classes else np.inf for k in range(count)])
    return Splits(coordinates > cuts[classes], excess, excess > _LEAST_EXCESS + _LEAST_DEVIATIONS * chance)
