"""The least-squares covariance of the coefficients on a few volumes, of which the first are the nuisances."""

import math

import numpy as np
from scipy import sparse

from frazil.compute.matrices import descending_eigenpairs, semidefinite
from frazil.covariance.band import NUISANCES
from frazil.data import Index, Real

LOTS = 47  # A prime, so that lots do not follow the half sets.
# Nuisances are not regressed on variances below this, which may be chance.
_LEAST_FOLLOWED = 0.5


class Moments:
    """The slides' normal equations for the mean and covariance of the coefficients, with images weighted by C⁻¹.

    The right side is kept apart for each of a few lots of particles, which shows how much of it is chance.
    """

    def __init__(self, prior: Real) -> None:
        size = len(prior)
        self.prior = prior
        self._score_sum, self._information_sum = np.zeros(size), np.zeros(size * size)
        self._transform = np.zeros((size * size, size * size))
        self._targets, self._counts = np.zeros((LOTS, size * size)), np.zeros(LOTS)

    def add(self, lots: Index, scores: Real, information: Real) -> None:
        flat = information.reshape(len(scores), -1)
        members = (np.arange(LOTS)[:, None] == lots).astype(float)
        self._score_sum += scores.sum(axis=0)
        self._information_sum += flat.sum(axis=0)
        self._transform += flat.T @ flat
        self._targets += members @ ((scores[:, :, None] * scores[:, None]).reshape(flat.shape) - flat)
        self._counts += members.sum(axis=1)

    @property
    def arrays(self) -> list[Real]:
        return [self._score_sum, self._information_sum, self._transform, self._targets, self._counts]

    def symmetrise(self, matrices: Real) -> None:
        """Make these the equations for a covariance that none of the orthogonal `matrices` changes.

        Its solution is that for all copies of the images, whose scores are the matrices times those that were added.
        """
        size, flat = len(self.prior), matrices.reshape(len(matrices), -1)
        if len(matrices) == 1:
            return
        pairs = _paired(flat.T @ flat / len(matrices))
        averaging = sparse.csr_array(np.where(np.abs(pairs) > 1e-9, pairs, 0))
        self._score_sum = matrices.mean(axis=0) @ self._score_sum
        self._information_sum, self._targets = averaging @ self._information_sum, self._targets @ averaging
        # What the averaging removes has to be zero. Those equations get the size of the others.
        sizes = np.diag(self.mean_information)
        zeroing = (sparse.eye_array(size * size) - averaging) * (self._counts.sum() * np.kron(sizes, sizes))
        self._transform = _paired(averaging @ (averaging @ _paired(self._transform)).T + zeroing)

    def __add__(self, other: Moments) -> Moments:
        total = Moments(self.prior)
        for both, first, second in zip(total.arrays, self.arrays, other.arrays, strict=True):
            both[:] = first + second
        return total

    @property
    def mean_information(self) -> Real:
        return self._information_sum.reshape(self.prior.shape) / self._counts.sum()

    def solve(self) -> tuple[Real, Real]:
        """The covariance, and each lot's part in its error, (lots, volumes, volumes)."""
        size, total = len(self.prior), self._targets.sum(axis=0)
        deviations = self._targets - np.outer(self._counts / self._counts.sum(), total)
        steps = _solve_scaled(_paired(self._transform), np.vstack([total, deviations]).T).T.reshape(-1, size, size)
        # An error in the mean map is common to all images, and is no variation.
        offset = _solve_scaled(self._information_sum.reshape(size, size), self._score_sum[:, None])
        return self.prior + steps[0] - offset @ offset.T, steps[1:]


def _paired(products: Real) -> Real:
    """From a sum of vec(A) vec(A)ᵀ to that of the Kronecker products A ⊗ A, and back."""
    size = math.isqrt(len(products))
    return products.reshape((size,) * 4).transpose(0, 2, 1, 3).reshape(products.shape)


def _solve_scaled(matrix: Real, targets: Real) -> Real:
    """A slight ridge covers directions that no image sees, as when all have one view."""
    scales = 1 / np.sqrt(np.abs(np.diag(matrix)) + 1e-100)[:, None]
    return scales * np.linalg.solve(scales * matrix * scales.T + 1e-7 * np.eye(len(matrix)), scales * targets)


def principal_axes(covariance: Real) -> tuple[Real, Real]:
    """The variances and directions among the components, whatever the nuisances do."""
    return descending_eigenpairs(covariance[NUISANCES:, NUISANCES:])


def nuisances_alone(covariance: Real) -> Real:
    """The nuisances' covariance, less the part that follows the components."""
    shared, own = covariance[:NUISANCES, NUISANCES:], covariance[NUISANCES:, NUISANCES:]
    followed = shared @ np.linalg.solve(semidefinite(own, _LEAST_FOLLOWED), shared.T)
    return semidefinite(covariance[:NUISANCES, :NUISANCES] - followed)
