"""Which components are real: those that particles which had no part in finding them confirm."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.compute.progress import stage
from frazil.covariance.band import NUISANCES, Band, mixed
from frazil.covariance.dataset import Dataset
from frazil.covariance.moments import LOTS, nuisances_alone
from frazil.covariance.solver import descending_eigenpairs, semidefinite
from frazil.covariance.subspace import Subspace, free_prior
from frazil.covariance.sweeps import sweep
from frazil.data import Index, Poses, Real
from frazil.maps import fourier

_DECOYS = 4
_DRAWS, _DEVIATIONS = 200, 4.0
# A spectrum per micrograph describes the noise to a few percent, however many particles there are.
_NOISE_MODEL_ERROR = 0.05


@dataclass(frozen=True)
class Validation:
    """`variances` are the candidates' on the held-out particles, descending, as SNR per image.

    `edges` is what noise alone could reach in each place. `volumes` are in the same order.
    """

    variances: Real
    edges: Real
    volumes: Real

    @property
    def rank(self) -> int:
        return int(np.argmin(np.append(self.variances > self.edges, False)))


def _decoys(band: Band, like: Real, rng: np.random.Generator) -> Real:
    """Random volumes in the mask with the spectra of given ones. Any variance along them is misjudged noise."""

    def scrambled(values: Real) -> Real:
        white = fourier.transform(rng.standard_normal(values.shape, np.float32))
        spectrum = fourier.transform(values)
        gains = np.sqrt(fourier.cross_power(spectrum, spectrum) / fourier.cross_power(white, white))
        return fourier.inverse(fourier.filtered(white, gains)) * band.mask

    return np.stack([scrambled(like[place % len(like)]) for place in range(_DECOYS)])


def _shaken(data: Dataset, radians: float, boxes: float, rng: np.random.Generator) -> Dataset:
    """The same images with further errors in their poses, of these deviations per axis."""
    count = len(data.halves)
    turns = Rotation.from_rotvec(rng.normal(0, radians, (count, 3))).as_matrix()
    moves = rng.normal(0, boxes * data.spectra.box_angstroms, (count, 2))
    return replace(data, poses=Poses(data.poses.rotations @ turns, data.poses.origins_angstroms + moves))


@stage("rank")
def validate(band: Band, candidates: Real, variances: Real, held_out: Index, rng: np.random.Generator) -> Validation:
    """Estimate the covariance among the candidates anew, on images whose noise they cannot have fitted."""
    count = len(variances)
    own = slice(NUISANCES, NUISANCES + count)
    tried = np.concatenate([candidates, _decoys(band, candidates, rng)])
    tried = mixed(band.orthonormaliser(tried), tried)
    subspace = Subspace(band, tried, free_prior(np.append(variances, np.zeros(_DECOYS))))

    def estimate(data: Dataset) -> tuple[Real, Real]:
        return sweep("Rank", data, held_out, subspace, False)[0].solve()

    covariance, errors = estimate(band.data)
    # The nuisances cover pose errors to first order only. What they miss grows when the errors are made larger,
    # whereas a real change of structure fades.
    _, radians, boxes = band.nuisance_deviations(nuisances_alone(covariance[: own.stop, : own.stop]))
    growth = semidefinite((estimate(_shaken(band.data, radians, boxes, rng))[0] - covariance)[own, own])
    confirmed, axes = descending_eigenpairs(covariance[own, own] - growth)
    # Each draw is the difference of two random halves of the lots: a covariance with the noise and no signal.
    draws = np.tensordot(rng.choice([-1.0, 1.0], (_DRAWS, LOTS)), axes.T @ errors[:, own, own] @ axes, 1)
    peaks = np.array([np.linalg.eigvalsh(draws[:, place:, place:])[:, -1] for place in range(count)])
    level = max(np.diag(covariance)[own.stop :].mean(), 0) + _NOISE_MODEL_ERROR
    edges = level + peaks.mean(axis=1) + _DEVIATIONS * peaks.std(axis=1)
    return Validation(confirmed, edges, mixed(axes, tried[:count]))
