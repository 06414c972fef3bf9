"""The M-step: equations 9 to 11, with the signal's prior taken from the FSC of the two halves."""

from dataclasses import replace

import numpy as np

from frazil.bayes.expectation import Statistics
from frazil.bayes.local_prior import filter_locally
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.noise import estimate_noise, estimate_scales
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map
from frazil.data import Real
from frazil.imaging.backprojection import Backprojection
from frazil.maps.fsc import fsc, last_useful_shell
from frazil.maps.masks import sphere_mask

_JOINED_ANGSTROMS = 40.0
_WEIGHT_FLOOR = 0.01
_LEAST_SHIFT_DEVIATION_PIXELS = 0.5
_FEWEST_SHELLS = 3


def unregularised_halves(sums: Backprojection, weights: Real, class_index: int) -> list[Real]:
    """`weights` is `sums.shell_weights()`. A small floor keeps barely measured voxels from exploding."""

    def solve(half: int) -> Real:
        shares = np.zeros(weights[:, class_index].shape)
        shares[half] = 1
        return sums.solve(class_index, shares, _WEIGHT_FLOOR * weights[half, class_index])

    return parallel_map(solve, range(len(weights)))


def half_fsc(problem: Problem, halves: list[Real], last_shell: int) -> Real:
    """Inside the particle's sphere, which is too wide and smooth to add correlation of its own."""
    sphere = sphere_mask(halves[0].shape, problem.diameter_boxes)
    return fsc(halves[0] * sphere, halves[1] * sphere)[: last_shell + 1]


def prior_precisions(curve: Real, half_weights: Real) -> Real:
    """1/τ² up to the last shell with signal. A half map's SSNR is τ² times its weight, and also FSC / (1 - FSC)."""
    last_shell = max(last_useful_shell(curve), _FEWEST_SHELLS)
    trusted = np.clip(curve[: last_shell + 1], 1e-3, 0.999)
    return half_weights[: len(trusted)] * (1 - trusted) / trusted


@stage("reconstruction")
def maximise(problem: Problem, model: Model, step: Step, statistics: Statistics) -> Model:
    sums = statistics.backprojection
    weights = sums.shell_weights()
    halves, classes, shells = weights.shape
    curves = [half_fsc(problem, unregularised_halves(sums, weights, k), step.last_shell) for k in range(classes)]
    precisions = [prior_precisions(curves[k], weights[:, k].mean(axis=0)) for k in range(classes)]
    # Sharing the coarsest detail keeps the halves on one structure. What is shared lifts the FSC a few shells
    # further out, so it has to stay well inside the resolution that is claimed.
    joined = np.arange(shells) + 0.5 <= min(problem.shell_at(_JOINED_ANGSTROMS), min(map(len, precisions)) / 2)

    def solve(place: tuple[int, ...]) -> Real:
        half, k = place
        values = sums.solve(k, joined | (np.arange(halves) == half)[:, None], precisions[k])
        sphere = sphere_mask(values.shape, problem.diameter_boxes)
        return filter_locally(values, curves[k][: len(precisions[k])], sphere)

    maps = np.stack(parallel_map(solve, np.ndindex(halves, classes)))
    model = replace(
        model,
        maps=maps.reshape(halves, classes, *maps.shape[1:]),
        last_shell=max(map(len, precisions)) - 1,
        fsc=np.array(curves),
    )
    if not step.align:
        return model
    shift_deviation = np.sqrt(statistics.squared_shifts.mean() / len(step.rows))
    return replace(
        model,
        noise_power=estimate_noise(problem.spectra, step.rows, model, statistics.cross, statistics.power),
        scales=estimate_scales(model, statistics.cross, statistics.power),
        shift_deviation_boxes=max(float(shift_deviation), _LEAST_SHIFT_DEVIATION_PIXELS / problem.spectra.plane.box),
        class_shares=statistics.class_weights / statistics.class_weights.sum(),
    )
