"""Maps for classes, with the paper's prior: each map's own power, times T (equations 11 and 13)."""

from dataclasses import replace

import numpy as np

from frazil.bayes.model import FEWEST_SHELLS, Model, Problem, Step
from frazil.compute.threads import parallel_map
from frazil.data import Real
from frazil.imaging.backprojection import Backprojection
from frazil.maps import fourier
from frazil.maps.masks import sphere_mask

_WEIGHT_FLOOR = 0.1


def settled_ssnr(power_over_noise: Real, power_factor: float) -> Real:
    """Where repeating equations 9 and 11 ends, so that τ² need not be carried between rounds.

    A shell of SSNR x is damped by x / (1 + x), so x = T P (x / (1 + x))². That has a root above 0, which is then
    at least 1, only if T P is at least 4.
    """
    product = power_factor * power_over_noise
    return np.where(product >= 4, (product - 2 + np.sqrt(np.abs(product * (product - 4)))) / 2, 0)


def own_power_maps(problem: Problem, model: Model, step: Step, sums: Backprojection, class_weights: Real) -> Model:
    """With a mask, classes differ only inside it. Outside they share their mean, which keeps the poses steady."""
    assert problem.power_factor is not None
    weights, power_factor = sums.shell_weights()[0], problem.power_factor
    shape = (1 if model.flat else sums.grid.size, sums.grid.size, sums.grid.size)
    sphere, everything = sphere_mask(shape, problem.diameter_boxes), np.ones((1, weights.shape[1]))
    voxels = fourier.shell_sizes(shape)[: weights.shape[1]]
    # Whitened noise has power 2, and the weight of one independent voxel is spread over the oversampled ones.
    inverse_noise = weights * sums.grid.oversampling ** (2 if model.flat else 3) / 2

    def solve(k: int) -> tuple[Real, Real]:
        spectrum = fourier.transform(sums.solve(k, everything, _WEIGHT_FLOOR * weights[k]) * sphere)
        power = fourier.cross_power(spectrum, spectrum)[: len(voxels)] / voxels * (1 + _WEIGHT_FLOOR) ** 2
        ssnr = settled_ssnr(power * inverse_noise[k], power_factor)
        ssnr[0] = ssnr[1]
        return sums.solve(k, everything, weights[k] / np.clip(ssnr, 1e-6, 1e3)), ssnr / (1 + ssnr)

    maps, shares = map(np.stack, zip(*parallel_map(solve, range(len(weights))), strict=True))
    last_shell = max(int(np.flatnonzero(np.append(1, shares.max(axis=0)[1:]))[-1]), FEWEST_SHELLS)
    free = sphere
    if problem.focus is not None and not step.final:
        free, mean = problem.focus_on(shape), np.average(maps, axis=0, weights=class_weights).astype(np.float32)
        maps = mean + free * (maps - mean)
    # A map fits a particle that it was made from better than a fresh one: by its free parameters per particle.
    parameters = free.mean() * np.cumsum(shares * voxels, axis=1) / len(problem.symmetry)
    own_fit = parameters / np.maximum(class_weights, 2)[:, None]
    return replace(model, maps=maps[None], last_shell=last_shell, signal_shares=shares, own_fit_nats=own_fit)
