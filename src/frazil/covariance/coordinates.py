"""Where each particle lies along the components, and how well its image says so."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import linalg

from frazil.compute import ranks
from frazil.compute.device import put, to_host
from frazil.compute.matrices import semidefinite
from frazil.compute.progress import stage
from frazil.covariance.band import NUISANCES, Band
from frazil.covariance.components import Components
from frazil.covariance.dataset import Batch
from frazil.covariance.subspace import Subspace
from frazil.data import Index, Real

_LEAST_VARIANCE = 1e-2


@dataclass(frozen=True)
class Measurements:
    """Unbiased `positions` (copies, components), and the covariance of each one's `errors`."""

    positions: Real
    errors: Real

    def transformed(self, matrix: Real, origin: Real) -> Measurements:
        return Measurements((self.positions - origin) @ matrix.T, matrix @ self.errors @ matrix.T)

    def spread(self) -> tuple[Real, Real]:
        """The mean and covariance of the true positions. Images that say little count little."""
        sizes = np.trace(self.errors, axis1=1, axis2=2)
        weights = (np.median(sizes) / np.maximum(sizes, np.median(sizes))) ** 2
        centre = np.average(self.positions, axis=0, weights=weights)
        scatter = np.atleast_2d(np.cov(self.positions.T, aweights=weights))
        return centre, semidefinite(scatter - np.average(self.errors, axis=0, weights=weights), _LEAST_VARIANCE)

    def posterior(self) -> tuple[Real, Real]:
        """Each copy's mean and standard deviations under a standard normal prior."""
        gains = np.linalg.inv(self.errors + np.eye(self.positions.shape[1]))
        return (gains @ self.positions[:, :, None])[:, :, 0], np.sqrt(np.einsum("nij,nji->ni", gains, self.errors))


@ranks.on_every_rank
def _measure(subspace: Subspace, copies: Index) -> list[list[tuple[Index, Real, Real]]]:
    def work(batch: Batch) -> tuple[Index, Real, Real]:
        fit = subspace.fit(batch)
        information = fit.information[:, NUISANCES:, NUISANCES:]
        error = np.linalg.inv(information + put(1e-6 * np.eye(information.shape[1])))
        return batch.copies, to_host(error @ fit.scores[:, NUISANCES:, None])[:, :, 0], to_host(error)

    band = subspace.band
    return ranks.gathered(list(chain.from_iterable(band.data.visit("Coordinates", copies, band.last_shell, work))))


@stage("coordinates")
def measure(band: Band, components: Components) -> Measurements:
    """One pass. Each half set is measured on the other's volumes, or its own noise would seem to be signal."""
    count, matrices = len(components.volumes), components.multiplets.matrices
    prior = linalg.block_diag(components.nuisance_covariance, np.zeros((count, count)))
    positions, errors = np.empty((len(band.data), count)), np.empty((len(band.data), count, count))
    for half in (0, 1):
        by_rank = _measure(
            Subspace(band, components.by_half[1 - half], prior), band.data.copies_of(band.data.halves == half)
        )
        for rows, position, error in chain.from_iterable(by_rank):
            copies = rows + np.arange(len(matrices))[:, None]
            positions[copies], errors[copies] = position @ matrices.mT, matrices[:, None] @ error @ matrices[:, None].mT
    return Measurements(positions, errors)
