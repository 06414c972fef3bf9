"""The integral over poses in equation 9: a few weighted points for each mode's angles, and a blur for the shift."""

import numpy as np

from frazil.bayes.local_search import Found
from frazil.compute.dice import Dice
from frazil.data import Real
from frazil.imaging.poses import PoseArray, stepped

_LEAST_WEIGHT = 0.03
_HEAVY_WEIGHT = 0.3
# Rows are points and columns are angles. Two rows give each angle its mean and variance, and random signs average out
# the cross terms over the particles. Four rows, the corners of a tetrahedron, have none.
_DESIGNS = {2: np.outer([1, -1], np.ones(3)), 4: np.array([[1, 1, 1], [-1, -1, 1], [1, -1, -1], [-1, 1, -1]])}


def quadrature(found: Found, points: int, dice: Dice) -> tuple[PoseArray, Real]:
    """A heavy mode gets 2 or 4 points that have its Gaussian's spread of angles, and a light one gets its centre.

    The shift goes with the angles as far as they predict it. The covariance of the rest is returned, (images, 2, 2).
    """
    # In a lower triangular factor the last two columns move only the shift. A fixed parameter has no variance.
    factors = np.linalg.cholesky(found.spreads @ found.spreads.mT + 1e-20 * np.eye(5))
    leftover = found.mean((factors[:, 3:, 3:] @ factors[:, 3:, 3:].mT).reshape(-1, 4)).reshape(-1, 2, 2)

    kept = found.poses["weight"] >= _LEAST_WEIGHT
    modes = found.poses[kept]
    modes["weight"] /= np.bincount(modes["image"], modes["weight"])[modes["image"]]
    heavy = modes["weight"] >= (_HEAVY_WEIGHT if found.spreads.any() else np.inf)
    signs = np.sign(dice.uniform("quadrature", modes["image"][heavy].repeat(3)) - 0.5).reshape(-1, 1, 3)
    steps = _DESIGNS[points] * signs @ factors[kept][heavy, :, :3].mT
    spread = stepped(modes[heavy].repeat(points), steps.reshape(-1, 5))
    spread["weight"] /= points
    # In order of image, the sums do not depend on where the batches were cut.
    every = np.append(spread, modes[~heavy])
    return every.take(np.argsort(every["image"], kind="stable")), leftover
