"""Which components are real: those that particles which had no part in finding them confirm."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.compute.matrices import descending_eigenpairs, semidefinite
from frazil.compute.progress import stage
from frazil.covariance.band import NOISE_MODEL_ERROR, NUISANCES, Band, mixed
from frazil.covariance.dataset import Dataset
from frazil.covariance.moments import LOTS, nuisances_alone
from frazil.covariance.multiplets import Basis, Multiplets
from frazil.covariance.subspace import Subspace, free_prior
from frazil.covariance.sweeps import sweep
from frazil.data import Flags, Index, Poses, Real
from frazil.maps import fourier

_DECOYS = 4
_DRAWS, _DEVIATIONS = 200, 4.0


@dataclass(frozen=True)
class Validation(Basis):
    """`variances` are the candidates' on the held-out particles, as SNR per image.

    `edges` is what noise alone could reach in each place. Those that pass come first, and the stronger first.
    """

    edges: Real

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


def _means_of_greatest(values: Real) -> Real:
    """Down each column: the greatest value, the mean of the two greatest, and so on."""
    return np.sort(values, axis=0)[::-1].cumsum(axis=0) / np.arange(1, len(values) + 1)[:, None]


def significant(variances: Real, multiplets: Multiplets, draws: Real, level: float) -> tuple[Flags, Real]:
    """Which of some descending variances stand clear of the noise, and each one's edge.

    `draws` are covariances of noise alone, less its mean `level`. Each kind of multiplet has its own bulk. A change
    in single subunits is shared out among all kinds, so the best that are left of each are also tested together.
    """

    def edge(peaks: Real) -> Real:
        return level + peaks.mean(axis=-1) + _DEVIATIONS * peaks.std(axis=-1)

    spans, kinds = multiplets.spans, multiplets.kinds
    peaks = np.empty((len(kinds), len(draws)))
    for span in spans:
        rest = span.start + np.flatnonzero(kinds[span.start :] == kinds[span.start])
        peaks[span] = np.linalg.eigvalsh(draws[:, rest[:, None], rest])[:, -1]
    passed, edges = np.zeros(len(kinds), bool), edge(peaks)
    while heads := {kinds[span.start]: span for span in reversed(spans) if not passed[span.start]}:
        best, pooled = sorted(heads.values(), key=lambda span: span.start), np.r_[*heads.values()]
        clear = [span for span in best if variances[span.start] > edges[span.start]]
        if not clear:
            pooled_edges = edge(_means_of_greatest(peaks[pooled]))
            exceeded = pooled_edges[_means_of_greatest(variances[pooled, None])[:, 0] > pooled_edges]
            if not len(exceeded):
                break
            clear, edges[best[0]] = best, exceeded[0]
        passed[clear[0]] = True
    return passed, edges


@stage("rank")
def validate(band: Band, candidates: Basis, held_out: Index, rng: np.random.Generator) -> Validation:
    """Estimate the covariance among the candidates anew, on images whose noise they cannot have fitted."""
    count = len(candidates.volumes)
    own = slice(NUISANCES, NUISANCES + count)
    # Only the decoys' own variances are wanted, and for those it does not matter how they turn.
    multiplets = candidates.multiplets + Multiplets.of_kinds(candidates.multiplets.group, [0] * _DECOYS)
    tried = np.concatenate([candidates.volumes, _decoys(band, candidates.volumes, rng)])
    tried = mixed(band.orthonormaliser(tried, multiplets), tried)
    subspace = Subspace(band, tried, free_prior(np.append(candidates.variances, np.zeros(_DECOYS))))

    def estimate(data: Dataset) -> tuple[Real, Real]:
        return sweep("Rank", data, held_out, subspace, multiplets, False)[0].solve()

    covariance, errors = estimate(band.data)
    # The nuisances cover pose errors to first order only. What they miss grows when the errors are made larger,
    # whereas a real change of structure fades.
    _, radians, boxes = band.nuisance_deviations(nuisances_alone(covariance[: own.stop, : own.stop]))
    growth = semidefinite((estimate(_shaken(band.data, radians, boxes, rng))[0] - covariance)[own, own])
    variances, axes = descending_eigenpairs(candidates.multiplets.averaged(covariance[own, own] - growth))
    # Each draw is the difference of two random halves of the lots: a covariance with the noise and no signal.
    draws = np.tensordot(rng.choice([-1.0, 1.0], (_DRAWS, LOTS)), axes.T @ errors[:, own, own] @ axes, 1)
    level = max(np.diag(covariance)[own.stop :].mean(), 0) + NOISE_MODEL_ERROR
    passed, edges = significant(variances, candidates.multiplets.along(axes), draws, level)
    order = np.argsort(~passed, kind="stable")
    axes = axes[:, order]
    return Validation(mixed(axes, tried[:count]), variances[order], candidates.multiplets.along(axes), edges[order])
