"""Maps for classes, with the paper's prior: each map's own power, times T (equations 11 and 13)."""

from dataclasses import replace

import numpy as np

from frazil.bayes.model import FEWEST_SHELLS, Model, Problem, Step
from frazil.compute.device import put, to_host
from frazil.compute.threads import parallel_map
from frazil.data import Complex, Real
from frazil.imaging.backprojection import Backprojection
from frazil.maps import fourier
from frazil.maps.masks import sphere_mask

_WEIGHT_FLOOR = 0.1
_NOISE_MARGIN = 1.1


def settled_ssnr(power_over_noise: Real, power_factor: float) -> Real:
    """Where repeating equations 9 and 11 ends, so that τ² need not be carried between rounds.

    A shell of SSNR x is damped by x / (1 + x), so x = T P (x / (1 + x))². That has a root above 0, which is then
    at least 1, only if T P is at least 4.
    """
    product = power_factor * power_over_noise
    return np.where(product >= 4, (product - 2 + np.sqrt(np.abs(product * (product - 4)))) / 2, 0)


def _shell_power(values: Real, voxels: Real) -> tuple[Complex, Real]:
    spectrum = fourier.transform(values)
    return spectrum, fourier.cross_power(spectrum, spectrum)[: len(voxels)] / voxels


def _around_their_mean(maps: Real, raw: Real, noise: Real, sizes: Real, mask: Real, voxels: Real) -> tuple[Real, Real]:
    """Each class as the mean of all, plus as much of its difference inside the mask as stands above the noise.

    Classes of one molecule are mostly alike. Left with its own noisy copy of what they share, a small class would
    fit even its own particles worse than a large one does, and die. Returns the maps and each shell's gain.
    """
    shares = (sizes / sizes.sum()).astype(np.float32)
    mean, raw_mean = np.tensordot(put(shares), maps, 1), np.tensordot(put(shares), raw, 1)
    expected = (noise * (1 - 2 * shares[:, None]) + shares**2 @ noise) * float(np.mean(mask**2))

    def shrink(k: int) -> tuple[Real, Real]:
        spectrum, power = _shell_power((raw[k] - raw_mean) * mask, voxels)
        gains = np.clip(1 - _NOISE_MARGIN * expected[k] / (power + 1e-30), 0, 1)
        return mean + fourier.inverse(fourier.filtered(spectrum, gains)), gains

    shrunk, gains = map(np.stack, zip(*parallel_map(shrink, range(len(maps))), strict=True))
    return shrunk, gains


def own_power_maps(problem: Problem, model: Model, step: Step, sums: Backprojection, class_weights: Real) -> Model:
    assert problem.power_factor is not None
    weights, power_factor = sums.shell_weights()[0], problem.power_factor
    shape = (1 if model.flat else sums.grid.size, sums.grid.size, sums.grid.size)
    sphere, everything = put(sphere_mask(shape, problem.diameter_boxes)), np.ones((1, weights.shape[1]))
    voxels = fourier.shell_sizes(shape)[: weights.shape[1]]
    # Whitened noise has power 2, and the weight of one independent voxel is spread over the oversampled ones.
    noise = 2 / (weights * sums.grid.oversampling ** (2 if model.flat else 3) + 1e-30)

    def solve(k: int) -> tuple[Real, Real, Real]:
        raw = sums.solve(k, everything, _WEIGHT_FLOOR * weights[k]) * np.float32(1 + _WEIGHT_FLOOR)
        ssnr = settled_ssnr(_shell_power(raw * sphere, voxels)[1] / noise[k], power_factor)
        ssnr[0] = ssnr[1]
        return sums.solve(k, everything, weights[k] / np.clip(ssnr, 1e-6, 1e3)), raw, ssnr / (1 + ssnr)

    maps, raw, shares = map(np.stack, zip(*parallel_map(solve, range(len(weights))), strict=True))
    last_shell = max(int(np.flatnonzero(np.append(1, shares.max(axis=0)[1:]))[-1]), FEWEST_SHELLS)
    free, gains = sphere, shares
    if problem.shared_frame and not step.final:
        free = put(problem.focus_on(shape))
        maps, gains = _around_their_mean(maps, raw, noise * (weights > 0), class_weights, free, voxels)
        gains *= 1 - class_weights[:, None] / class_weights.sum()
    # A map fits a particle that it was made from better than a fresh one: by its free parameters per particle.
    parameters = float(free.mean()) * np.cumsum(gains * voxels, axis=1) / len(problem.symmetry)
    own_fit = parameters / np.maximum(class_weights, 2)[:, None]
    return replace(model, maps=to_host(maps)[None], last_shell=last_shell, signal_shares=shares, own_fit_nats=own_fit)
