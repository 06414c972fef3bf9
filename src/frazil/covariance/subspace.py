"""An image, less the mean, as a mix of slices of a few volumes plus white noise. The nuisances come first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from frazil.compute.device import put
from frazil.compute.lanes import LANES
from frazil.covariance.band import NUISANCES, SHIFTS, Band
from frazil.covariance.dataset import Batch
from frazil.data import Complex, Real
from frazil.imaging.bundles import bundle_slices, bundled

# So wide a prior that nothing along a nuisance is taken for a change of structure.
_FREE_VARIANCE = 1e3


def free_prior(variances: Real) -> Real:
    """The covariance of free nuisances and independent components."""
    return np.diag(np.append(np.full(NUISANCES, _FREE_VARIANCE), variances))


@dataclass(frozen=True)
class Fit:
    """A batch against the volumes B, under a prior covariance Σ, so that an image r has covariance C = I + B Σ Bᵀ.

    `scores` is Bᵀ C⁻¹ r and `information` is Bᵀ C⁻¹ B. `slices` is (images, floats, lanes), and its product with
    `selector` is B's slices and, last, r. All are on the device.
    """

    batch: Batch
    prior: Real
    slices: Real
    selector: Real
    scores: Real
    information: Real

    def _mix(self, weights: Real, width: int) -> Real:
        """Sums of B's slices and r, by `weights` (images, sums, volumes + 1), padded to (images, floats, width)."""
        placed = np.zeros((len(weights), self.slices.shape[2], width), np.float32, like=weights)
        placed[:, :, : weights.shape[1]] = self.selector @ weights.mT
        return self.slices @ placed

    def _residual_weights(self) -> Real:
        return np.concatenate([-self.scores @ self.prior, np.ones_like(self.scores[:, :1])], axis=1)[:, None]

    def residuals(self) -> Complex:
        """C⁻¹ r: what is left of each image after its posterior mean, (images, pixels)."""
        return self._mix(self._residual_weights(), 1).reshape(len(self.scores), -1).view(np.complex64)

    def pseudo_images(self) -> tuple[Real, Real, Real]:
        """For each component, images whose reconstruction is the covariance times that component.

        This is the EM step of probabilistic PCA with the share of the noise taken out, which makes it Fisher
        scoring: weak components then converge in a few steps rather than hundreds.
        """
        size, transfer = len(self.prior), self.batch.images.transfer
        explained = (self.information @ self.prior)[:, NUISANCES:]
        weights = self.scores[:, NUISANCES:, None] * self._residual_weights()
        weights[:, :, :size] += explained - put(np.eye(size)[NUISANCES:])
        weights[:, :, NUISANCES:size] += explained[:, :, NUISANCES:]
        spectra = self._mix(weights, self.slices.shape[2] - LANES)
        return self.batch.rotations, spectra.reshape(*transfer.shape, 2, -1), transfer


class Subspace:
    """The nuisances and some components, ready to be fitted to images."""

    def __init__(self, band: Band, components: Real, prior: Real) -> None:
        self.band, self.components, self.prior = band, components, prior
        self._bundles = [band.nuisance_bundle, *bundled(components, band.data.oversampling)]
        # The nuisances leave one lane of their bundle free. It takes the image, so one product gives all sums.
        lanes = np.r_[:NUISANCES, LANES : LANES + len(components), NUISANCES]
        self._in_lanes = np.eye(LANES * len(self._bundles))[:, lanes]
        self._in_lanes[0, -1] = -band.nuisance_norms[0]  # The image less the mean.

    def __reduce__(self) -> tuple[Any, ...]:
        return Subspace, (self.band, self.components, self.prior)

    def _selector(self, rotations: Real) -> Real:
        """A shift along the view changes nothing. It is taken out, or interpolation errors would stand in for it."""
        selector, norms = np.tile(self._in_lanes, (len(rotations), 1, 1)), self.band.nuisance_norms[SHIFTS]
        views = rotations[:, :, 2]
        selector[:, SHIFTS, SHIFTS] -= (views * norms)[:, :, None] * (views / norms)[:, None]
        return selector

    def fit(self, batch: Batch) -> Fit:
        images, selector, prior = batch.images, put(self._selector(batch.rotations)), put(self.prior)
        slices = bundle_slices(self._bundles, batch.rotations, images.plane, images.transfer)
        slices = slices.reshape(len(slices), -1, slices.shape[3])
        slices[:, :, NUISANCES] = images.spectra.view(np.float32)
        products = selector.mT[:, :-1] @ (slices.mT @ slices).astype(float) @ selector
        weighted = np.linalg.solve(put(np.eye(len(prior))) + products[:, :, :-1] @ prior, products)
        return Fit(batch, prior, slices, selector, weighted[:, :, -1], weighted[:, :, :-1])
