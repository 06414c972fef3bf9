"""The integral over poses in equation 9, as a few weighted points for each mode."""

import numpy as np

from frazil.bayes.local_search import Found
from frazil.compute.dice import Dice
from frazil.imaging.poses import PoseArray, stepped

_LEAST_WEIGHT = 0.03
_HEAVY_WEIGHT = 0.3
# Rows are points and columns are parameters. Two rows give each parameter its mean and variance; four also keep
# the three angles uncorrelated. Random signs average out the remaining cross terms over the particles.
_SIGN_PATTERNS = np.array([[1, 1, 1, 1, 1], [-1, -1, 1, -1, -1], [1, -1, -1, 1, -1], [-1, 1, -1, -1, 1]])
_DESIGNS = {2: np.outer([1, -1], np.ones(5)), 4: _SIGN_PATTERNS}


def quadrature(found: Found, points: int, dice: Dice) -> PoseArray:
    """A heavy mode gets 2 or 4 points that have its Gaussian's spread, and a light one gets its centre."""
    kept = found.poses["weight"] >= _LEAST_WEIGHT
    modes = found.poses[kept]
    modes["weight"] /= np.bincount(modes["image"], modes["weight"])[modes["image"]]
    heavy = modes["weight"] >= (_HEAVY_WEIGHT if found.spreads.any() else np.inf)
    factors = found.spreads[kept][heavy]
    signs = np.sign(dice.uniform("quadrature", modes["image"][heavy].repeat(5)) - 0.5).reshape(-1, 1, 5)
    steps = _DESIGNS[points] * signs @ factors.transpose(0, 2, 1)
    spread = stepped(modes[heavy].repeat(points), steps.reshape(-1, 5))
    spread["weight"] /= points
    # In order of image, the sums do not depend on where the batches were cut.
    every = np.append(spread, modes[~heavy])
    return every.take(np.argsort(every["image"], kind="stable"))
