"""Maps for two independent half sets, with the signal's prior taken from their FSC."""

from dataclasses import replace

import numpy as np

from frazil.bayes.halves import for_both
from frazil.bayes.local_prior import with_local_prior
from frazil.bayes.model import FEWEST_SHELLS, Model, Problem, Step
from frazil.compute.device import put, to_host
from frazil.imaging.backprojection import Backprojection
from frazil.maps import fourier
from frazil.maps.fsc import last_useful_shell, spectral_correlation
from frazil.maps.half_maps import WEIGHT_FLOOR, half_ssnr
from frazil.maps.masks import sphere_mask

_JOINED_ANGSTROMS = 40.0


def gold_standard_maps(problem: Problem, model: Model, step: Step, sums: Backprojection) -> Model:
    """After a final step, `maps` are the halves unjoined, unmasked and unregularised, and `joined` has them all."""
    weights, size = sums.shell_weights()[:, 0], sums.grid.size
    own = np.eye(2, dtype=bool)[:, :, None].repeat(weights.shape[1], axis=2)
    raw = for_both(lambda half: sums.solve(0, own[half], WEIGHT_FLOOR * weights[half]), size)
    # The particle's sphere is too wide and smooth to add correlation of its own.
    sphere = put(sphere_mask(raw[0].shape, problem.diameter_boxes))
    spectra = for_both(lambda half: fourier.transform(raw[half] * sphere), size)
    curve = spectral_correlation(*spectra)[: step.last_shell + 1]
    # A half map's SSNR is τ² times its weight.
    trusted = np.clip(curve[: max(last_useful_shell(curve), FEWEST_SHELLS) + 1], 1e-3, 0.999)
    precisions = weights.mean(axis=0)[: len(trusted)] / half_ssnr(trusted)
    model = replace(model, last_shell=len(trusted) - 1, signal_shares=curve[None])
    if step.final:
        joined = sums.solve(0, np.ones(weights.shape), precisions)
        return replace(model, maps=to_host(np.stack(raw))[:, None], joined=to_host(joined))
    raw.clear()

    # Sharing the coarsest detail keeps the halves on one structure. What is shared lifts the FSC a few shells
    # further out, so it has to stay well inside the resolution that is claimed.
    shared = np.arange(weights.shape[1]) + 0.5 <= min(problem.shell_at(_JOINED_ANGSTROMS), len(trusted) / 2)
    maps = for_both(lambda half: sums.solve(0, own[half] | shared, precisions), size)
    maps = with_local_prior(maps, spectra, trusted, shared[: len(trusted)], weights.mean(axis=0), sphere)
    return replace(model, maps=to_host(np.stack(maps))[:, None])
