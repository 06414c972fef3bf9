"""The posterior over poses (equation 12) as a few Gaussian modes, found by Gauss-Newton steps.

A candidate stands for a Gaussian cell of rotations around its start. The cells of a search grid add up to a flat
prior, so the candidates' Laplace integrals add up to the marginal likelihood, whether the posterior is much
narrower than a cell or much wider.
"""

import math
from dataclasses import dataclass

import numpy as np

from frazil.bayes.modes import MAX_MODES, Modes
from frazil.compute.dice import Dice
from frazil.compute.jit import kernel, per_sample, stack_array
from frazil.data import Flags, Index, Real
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray, take_step
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import Symmetry

_UNSETTLED_CHI2 = 16.0
_EXTRA_STEPS = 3
_FROZEN = 1e12


@dataclass(frozen=True)
class PosePrior:
    """`free` says which of the five parameters of `stepped` may move."""

    cell_radians: float
    shift_deviation_boxes: float
    symmetry: Symmetry
    free: Flags

    @property
    def precisions(self) -> Real:
        return np.where(self.free, np.repeat([self.cell_radians, self.shift_deviation_boxes], [3, 2]) ** -2, _FROZEN)


@dataclass(frozen=True)
class Found:
    """Weighted modes. `spreads` (modes, 5, 5) take standard normal vectors to steps with each mode's covariance.

    `cross` and `power` are per shell, as in `Comparison`. So is `own_fit_nats`, which the weights do not count.
    """

    poses: PoseArray
    firsts: Index
    spreads: Real
    cross: Real
    power: Real
    own_fit_nats: Real
    log_evidence: Real

    @property
    def variances(self) -> Real:
        return (self.spreads**2).sum(axis=2)

    def mean(self, values: Real) -> Real:
        """(modes, n) -> (images, n), under each image's posterior."""
        return np.add.reduceat(self.poses["weight"][:, None].astype(float) * values, self.firsts)


@per_sample
def _solve(root: Real, vector: Real) -> float:
    """In place, `root` goes from a matrix A to its Cholesky factor and `vector` from b to A⁻¹b. Returns bᵀA⁻¹b."""
    chi2 = 0.0
    for row in range(5):
        for column in range(row + 1):
            for k in range(column):
                root[row, column] -= root[row, k] * root[column, k]
            if column < row:
                root[row, column] /= root[column, column]
                root[column, row] = 0
                vector[row] -= root[row, column] * vector[column]
        root[row, row] = math.sqrt(max(root[row, row], 1e-12))
        vector[row] /= root[row, row]
        chi2 += vector[row] ** 2
    for row in range(4, -1, -1):
        for later in range(row + 1, 5):
            vector[row] -= root[later, row] * vector[later]
        vector[row] /= root[row, row]
    return chi2


@kernel
def _newton(
    poses: PoseArray, laplace: np.ndarray, rows: Index, fit: tuple[Real, Real, Real, Real], prior: Real, free: Flags
) -> None:
    """One Gauss-Newton step for each of `rows`, and the Laplace integral at the point that it predicts."""
    log_likelihoods, powers, gradients, curvatures = fit
    step = stack_array((1, 5), np.float64)[0]
    for number in range(len(rows)):
        pose, mode = poses[rows[number]], laplace[rows[number]]
        log_mass = mode.log_prior + log_likelihoods[number]
        for row in range(5):
            offset = free[row] * (mode.turned[row] if row < 3 else pose.shift[row - 3])
            step[row] = free[row] * gradients[number, row] - prior[row] * offset
            log_mass -= prior[row] * offset**2 / 2
            for column in range(5):
                mode.root[row, column] = curvatures[number, row, column] + prior[row] * (row == column)
        change = mode.step_chi2 = _solve(mode.root, step)
        narrowing = 1.0
        for row in range(5):
            change -= prior[row] * step[row] ** 2
            narrowing *= mode.root[row, row] / math.sqrt(prior[row])
        # The linear model fails once a step changes the prediction by as much as its own size.
        taken = math.sqrt(min(1.0, (powers[number] + 1e-9) / (abs(change) + 1e-9)))
        mode.log_mass = log_mass + mode.step_chi2 * taken * (1 - taken / 2) - math.log(narrowing)
        for row in range(5):
            step[row] *= taken * free[row]
        for row in range(3):
            mode.turned[row] += step[row]
        take_step(pose, step)


def climb(
    modes: Modes,
    images: Observations,
    reference: Projector,
    own_fit_nats: Real,
    shells: list[int],
    prior: PosePrior,
    dice: Dice,
) -> Found:
    """Take a step at each of the rising `shells`, thinning on the way, and weigh what is left.

    Every image of the batch needs at least one start. A pose that was already good gets a single step. That is
    also the fairer estimate: the map holds the particle's own noise at its old pose, where the noise has no
    gradient, and further steps would pull it back there.
    """
    shell_terms: list[Real] = []

    def step(rows: Index, shell: int) -> None:
        poses, laplace = modes.poses.take(rows), modes.laplace
        fit = reference.compare(poses, images, images.plane.up_to(shell))
        fair = fit.log_likelihood - laplace["own_share"][rows] * own_fit_nats[poses["class_index"], shell]
        terms = fair, fit.power.sum(axis=1, dtype=float), fit.gradient, fit.curvature
        _newton(modes.poses, laplace, rows, terms, prior.precisions, prior.free)
        if shell == shells[-1]:
            laplace["comparison"][rows] = sum(map(len, shell_terms)) + np.arange(len(rows))
            shell_terms.append(np.stack([fit.cross, fit.power], axis=1))

    for level, shell in enumerate(shells):
        step(np.arange(len(modes.poses)), shell)
        modes = modes.thinned(MAX_MODES * 2 ** (len(shells) - 1 - level), prior.symmetry, dice, level)
    for extra in range(_EXTRA_STEPS):
        if len(unsettled := np.flatnonzero(modes.laplace["step_chi2"] > _UNSETTLED_CHI2)):
            step(unsettled, shells[-1])
            modes = modes.thinned(MAX_MODES, prior.symmetry, dice, len(shells) + extra, unsettled)

    poses, laplace, evidence = modes.poses, modes.laplace, modes.log_evidence()
    poses["weight"] = np.exp(laplace["log_mass"] - evidence[poses["image"]])
    cross, power = np.concatenate(shell_terms)[laplace["comparison"]].transpose(1, 0, 2)
    own = laplace["own_share"][:, None] * np.diff(own_fit_nats[:, : shells[-1] + 1], prepend=0)[poses["class_index"]]
    spreads = np.linalg.inv(laplace["root"]).transpose(0, 2, 1) * prior.free[:, None]
    return Found(poses, modes.firsts, spreads, cross, power, own, evidence)
