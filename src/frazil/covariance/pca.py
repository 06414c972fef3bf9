"""Principal components of vectors that are seen only through linear projections: the slides' general problem."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from frazil.compute.matrices import descending_eigenpairs
from frazil.covariance.solver import Operator, covariance_transform, solve
from frazil.data import InputError, Real

_TOLERANCE, _MOST_STEPS = 1e-10, 2000


@dataclass(frozen=True)
class ProjectedPca:
    """`components` has a row for each of the `eigenvalues`, which descend. Noise makes some of them negative."""

    mean: Real
    covariance: Real
    eigenvalues: Real
    components: Real


def projected_pca(
    observations: ArrayLike, projections: ArrayLike | None = None, *, noise_variance: float = 0.0, ridge: float = 0.0
) -> ProjectedPca:
    """The least-squares mean and covariance of X, from observations[s] = projections[s] @ X[s] + noise.

    Parameters
    ----------
    observations
        (samples, q). NaN marks an entry that is missing.
    projections
        (samples, q, p). By default the identity, so that the observations are X itself with gaps.
    noise_variance
        That of each entry's noise, which is independent of everything else.
    ridge
        The weight of the covariance's squared norm, beside the summed squared misfit.
    """
    values = np.asarray(observations, float)
    if values.ndim != 2 or np.isinf(values).any() or np.isnan(values).all():
        raise InputError("The observations must be a (samples, q) array of finite numbers, with NaN for missing ones.")
    if not (0 <= noise_variance < np.inf and 0 <= ridge < np.inf):
        raise InputError(f"noise_variance is {noise_variance} and ridge is {ridge}. Both must be 0 or more.")
    seen = 1.0 - np.isnan(values)
    values = np.nan_to_num(values)
    if projections is None:
        gram, diagonal = np.diag(seen.sum(axis=0)), seen.T @ seen
        mean = values.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        residuals = seen * (values - mean)
        transform: Operator = diagonal.__mul__
    else:
        matrices = np.asarray(projections, float)
        if matrices.ndim != 3 or matrices.shape[:2] != values.shape or not np.isfinite(matrices).all():
            raise InputError(f"The projections have shape {matrices.shape}. They must be finite, {values.shape} by p.")
        matrices = matrices * seen[:, :, None]
        rows, powers = matrices.reshape(values.size, -1), np.square(matrices).sum(axis=1)
        gram, diagonal = rows.T @ rows, powers.T @ powers
        mean = np.linalg.lstsq(gram, rows.T @ values.ravel())[0]
        residuals = np.einsum("sqp,sq->sp", matrices, values - matrices @ mean)
        transform = covariance_transform(matrices, matrices, np.ones(len(values)))
    scales = np.where(diagonal > 0, diagonal + ridge, 1)
    target = residuals.T @ residuals - noise_variance * gram
    covariance, converged = solve(transform, target, lambda block: block / scales, ridge, _TOLERANCE, _MOST_STEPS)
    if not converged:
        raise InputError("These projections barely determine the covariance. Give more samples, or a larger ridge.")
    eigenvalues, vectors = descending_eigenpairs(covariance)
    return ProjectedPca(mean, (covariance + covariance.T) / 2, eigenvalues, vectors.T)
