"""The covariance inside the span of a few volumes, and the step that turns them towards its leading eigenvolumes.

An image, less the mean, is modelled as a mix of slices of the volumes plus white noise. The first seven volumes are
nuisances: the mean itself (contrast), and its derivatives by rotation and by shift (errors in the pose).
Volumes are scaled to a power of 1 in an average whitened image, so a variance is a signal-to-noise ratio per image.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, linalg

from frazil.compute import ranks
from frazil.compute.device import put, to_host
from frazil.compute.lanes import LANES
from frazil.compute.threads import parallel_map
from frazil.covariance.dataset import Batch, Dataset
from frazil.covariance.mean import Mean
from frazil.covariance.solver import descending_eigenpairs, semidefinite
from frazil.data import Complex, Index, Real
from frazil.imaging.bundles import Bundle, BundleSums, bundle_slices, bundled
from frazil.imaging.symmetry import point_group
from frazil.maps import fourier
from frazil.maps.masks import solvent_level
from frazil.maps.resample import linear_resize, resize

NUISANCES = 7
LOTS = 47  # A prime, so that lots do not follow the half sets.
_SHIFTS = slice(4, NUISANCES)
# So wide a prior that nothing along a nuisance is taken for a change of structure.
_FREE_VARIANCE = 1e3
# Nuisances are not regressed on variances below this, which may be chance.
_LEAST_FOLLOWED = 0.5
_NO_SYMMETRY = point_group("C1")


def nuisance_volumes(values: Real) -> Real:
    """A map, its derivatives by turns about x, y and z (radians), and by shifts along them (boxes)."""
    size, spectrum = len(values), fourier.transform(values)
    slopes = 2j * np.pi * fft.fftfreq(size, 1 / size) * (2 * np.arange(size) != size)
    along = slopes[: size // 2 + 1], slopes[:, None], slopes[:, None, None]
    dx, dy, dz = (fourier.inverse(spectrum * slope.astype(np.complex64)) for slope in along)
    x = (np.arange(size, dtype=np.float32) - size // 2) / size
    y, z = x[:, None], x[:, None, None]
    return np.stack([values, y * dz - z * dy, z * dx - x * dz, x * dy - y * dx, dx, dy, dz])


def mixed(weights: Real, volumes: Real) -> Real:
    """A new volume for each column of `weights`."""
    return np.tensordot(weights.T.astype(np.float32), volumes, 1)


def free_prior(variances: Real) -> Real:
    """The covariance of free nuisances and independent components."""
    return np.diag(np.append(np.full(NUISANCES, _FREE_VARIANCE), variances))


class Band:
    """The frequencies up to a shell: their grid, the nuisances and the mask on it, and the images' metric."""

    def __init__(self, data: Dataset, mean: Mean, mask: Real, last_shell: int) -> None:
        self.data, self.mean, self.last_shell = data, mean, last_shell
        self.size = data.voxels_for(last_shell)
        self.mask = linear_resize(mask, self.size)
        shells = fourier.shells((self.size, self.size, self.size // 2 + 1))
        self._inside = shells <= last_shell
        multiplicity = np.where(np.arange(shells.shape[2]), 2.0, 1.0) * np.ones(shells.shape)
        shells, multiplicity = shells[self._inside], multiplicity[self._inside]
        per_voxel = mean.transfer_power[shells] / np.bincount(shells, multiplicity)[shells]
        self._amplitudes = np.sqrt(multiplicity * per_voxel).astype(np.float32)
        nuisances = nuisance_volumes(resize(mean.values, self.size))
        self.nuisance_norms = np.maximum(np.linalg.norm(self._as_seen(nuisances), axis=1), np.float32(1e-12))
        self.nuisances = nuisances / self.nuisance_norms[:, None, None, None]

    def __getstate__(self) -> dict[str, Any]:
        """Other ranks make their own bundle, which is fifty times the size of its maps."""
        return {name: value for name, value in vars(self).items() if name not in ("nuisance_bundle", "_nuisance_axes")}

    @cached_property
    def nuisance_bundle(self) -> Bundle:
        return Bundle(self.nuisances, self.data.oversampling)

    def _as_seen(self, volumes: Real) -> Real:
        """Vectors whose dot products are those of the volumes' whitened images, on average over even views."""
        return np.stack([(fourier.transform(v)[self._inside] * self._amplitudes).view(np.float32) for v in volumes])

    @cached_property
    def _nuisance_axes(self) -> Real:
        return np.linalg.qr(self._as_seen(self.nuisances).T)[0]

    def nuisance_deviations(self, covariance: Real) -> tuple[float, float, float]:
        """Of the contrast, and of the turn about one axis (radians) and the shift along one (boxes)."""
        variances = np.maximum(np.diag(covariance)[:NUISANCES], 0) / self.nuisance_norms**2
        return math.sqrt(variances[0]), math.sqrt(variances[1:4].mean()), math.sqrt(variances[_SHIFTS].mean())

    def resized(self, volumes: Real) -> Real:
        return np.stack([resize(values, self.size) for values in volumes])

    def gram(self, volumes: Real) -> Real:
        """The volumes' products in the images' metric, less all that the nuisances can mimic."""
        seen = self._as_seen(volumes)
        beside = (seen - seen @ self._nuisance_axes @ self._nuisance_axes.T).astype(float)
        return beside @ beside.T

    def orthonormaliser(self, volumes: Real) -> Real:
        """The weights with which `mixed` does Gram-Schmidt."""
        gram = self.gram(volumes)
        lower = np.linalg.cholesky(gram + np.diag(1e-6 * np.diag(gram) + 1e-30))
        return linalg.solve_triangular(lower, np.eye(len(gram)), lower=True).T

    def expected_ssnr(self, variances: Real, copies: int) -> Real:
        """A guess, (components, shells), at the SSNR of components that are estimated from so many images.

        Differences between maps are taken to have the mean's spectrum, tilted towards fine detail as a motion's is.
        """
        shells = np.maximum(np.arange(self.last_shell + 1), 1)
        spectrum = self.mean.snr[shells] * shells + 1e-30
        unknowns = (4 * np.pi * shells**2 + 1) * self.mask.mean()
        known_share = variances / (1 + variances)
        return np.maximum(np.outer(copies * variances * known_share, spectrum / spectrum.sum() / unknowns), 1e-3)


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

    def __reduce__(self) -> tuple[Any, ...]:
        return Subspace, (self.band, self.components, self.prior)

    def _selector(self, rotations: Real) -> Real:
        """A shift along the view changes nothing. It is taken out, or interpolation errors would stand in for it."""
        selector, norms = np.tile(self._in_lanes, (len(rotations), 1, 1)), self.band.nuisance_norms[_SHIFTS]
        views = rotations[:, :, 2]
        selector[:, _SHIFTS, _SHIFTS] -= (views * norms)[:, :, None] * (views / norms)[:, None]
        return selector

    def fit(self, batch: Batch) -> Fit:
        images, selector, prior = batch.images, put(self._selector(batch.rotations)), put(self.prior)
        slices = bundle_slices(self._bundles, batch.rotations, images.plane, images.transfer)
        slices = slices.reshape(len(slices), -1, slices.shape[3])
        np.subtract(
            images.spectra.view(np.float32), self.band.nuisance_norms[0] * slices[:, :, 0], slices[:, :, NUISANCES]
        )
        products = selector.mT[:, :-1] @ (slices.mT @ slices).astype(float) @ selector
        weighted = np.linalg.solve(put(np.eye(len(prior))) + products[:, :, :-1] @ prior, products)
        return Fit(batch, prior, slices, selector, weighted[:, :, -1], weighted[:, :, :-1])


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

    def __add__(self, other: "Moments") -> "Moments":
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
        transform = self._transform.reshape((size,) * 4).transpose(0, 2, 1, 3).reshape(size * size, -1)
        deviations = self._targets - np.outer(self._counts / self._counts.sum(), total)
        steps = _solve_scaled(transform, np.vstack([total, deviations]).T).T.reshape(-1, size, size)
        # An error in the mean map is common to all images, and is no variation.
        offset = _solve_scaled(self._information_sum.reshape(size, size), self._score_sum[:, None])
        return self.prior + steps[0] - offset @ offset.T, steps[1:]


def _solve_scaled(matrix: Real, targets: Real) -> Real:
    """A slight ridge covers directions that no image sees, as when all have one view."""
    scales = 1 / np.sqrt(np.abs(np.diag(matrix)) + 1e-100)[:, None]
    return scales * np.linalg.solve(scales * matrix * scales.T + 1e-7 * np.eye(len(matrix)), scales * targets)


@ranks.on_every_rank
def sweep(label: str, data: Dataset, copies: Index, subspace: Subspace, insert: bool) -> tuple[Moments, BundleSums]:
    """The moments of some images and, if they are to be inserted, the sums of their pseudo-images."""
    band, moments = subspace.band, Moments(subspace.prior)
    plane = data.spectra.plane.up_to(band.last_shell)
    sums = BundleSums(band.nuisance_bundle.grid, plane, len(subspace.components) * insert)

    def work(batch: Batch) -> tuple[tuple[Index, Real, Real], list[tuple[Real, Real, Real]]]:
        fit = subspace.fit(batch)
        # All copies of a molecule share its noise, so they share a lot.
        terms = data.molecules[data.particles_of(batch.copies)] % LOTS, to_host(fit.scores), to_host(fit.information)
        return terms, [fit.pseudo_images()] if insert else []

    for results in data.visit(label, copies, band.last_shell, work):
        moments.add(*map(np.concatenate, zip(*(terms for terms, _ in results), strict=True)))
        if insert:
            sums.add([insertions[0] for _, insertions in results])
        del results
    ranks.add_up(*moments.arrays, *sums.arrays * insert)
    return moments, sums


def power_step(label: str, subspace: Subspace, copies: Index, ssnr: Real) -> tuple[Real, Moments]:
    """The covariance of some images times each component, and their moments.

    `ssnr`, (components, shells), says how far to damp the directions that few images see. A shell as a whole is
    left unfiltered.
    """
    moments, sums = sweep(label, subspace.band.data, copies, subspace, True)

    def solve(component: int) -> Real:
        single = sums.of_stack(component)
        single.complete(_NO_SYMMETRY)
        weights = single.shell_weights()[0]
        damping = 1 / np.maximum(ssnr[component], 1)
        values = to_host(single.solve(0, np.ones_like(weights), weights[0] * damping))
        return fourier.refiltered(values - np.float32(solvent_level(values)), 1 + damping)

    return np.stack(parallel_map(solve, range(len(ssnr)))), moments


def principal_axes(covariance: Real) -> tuple[Real, Real]:
    """The variances and directions among the components, whatever the nuisances do."""
    return descending_eigenpairs(covariance[NUISANCES:, NUISANCES:])


def nuisances_alone(covariance: Real) -> Real:
    """The nuisances' covariance, less the part that follows the components."""
    shared, own = covariance[:NUISANCES, NUISANCES:], covariance[NUISANCES:, NUISANCES:]
    followed = shared @ np.linalg.solve(semidefinite(own, _LEAST_FOLLOWED), shared.T)
    return semidefinite(covariance[:NUISANCES, :NUISANCES] - followed)
