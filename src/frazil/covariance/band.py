"""A range of frequencies, and the nuisances in it: the mean itself (contrast) and its derivatives (errors in the pose).

Volumes are scaled to a power of 1 in an average whitened image, so a variance is a signal-to-noise ratio per image.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, linalg

from frazil.compute.threads import parallel_map
from frazil.covariance.dataset import Dataset
from frazil.covariance.mean import Mean
from frazil.covariance.multiplets import Basis, Multiplets
from frazil.data import Real
from frazil.imaging.bundles import Bundle
from frazil.maps import fourier
from frazil.maps.resample import linear_resize, resize

NUISANCES = 7
SHIFTS = slice(4, NUISANCES)
# A spectrum per micrograph describes the noise to a few percent, however many particles there are.
NOISE_MODEL_ERROR = 0.05
# Taking more out of the noise would magnify the errors in what is taken.
_MOST_VARIATION_SHARE = 0.5


def nuisance_volumes(values: Real) -> Real:
    """A map, its derivatives by turns about x, y and z (radians), and by shifts along them (boxes)."""
    size, spectrum = len(values), fourier.transform(values)
    slopes = 2j * np.pi * fft.fftfreq(size, 1 / size) * (2 * np.arange(size) != size)
    along = slopes[: size // 2 + 1], slopes[:, None], slopes[:, None, None]
    dx, dy, dz = (fourier.inverse(spectrum * slope.astype(np.complex64)) for slope in along)
    x = (np.arange(size, dtype=np.float32) - size // 2) / size
    y, z = x[:, None], x[:, None, None]
    return np.stack([values, y * dz - z * dy, z * dx - x * dz, x * dy - y * dx, dx, dy, dz])


def nuisance_matrices(turns: Real) -> Real:
    """`Multiplets.matrices` for those of a symmetric map. Each three derivatives turn as a vector does."""
    return linalg.block_diag(np.ones((len(turns), 1, 1)), turns, turns)


def mixed(weights: Real, volumes: Real) -> Real:
    """A new volume for each column of `weights`."""
    return np.tensordot(weights.T.astype(np.float32), volumes, 1)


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
        self._shells = shells.repeat(2)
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
        spectra = parallel_map(lambda values: fourier.transform(values)[self._inside] * self._amplitudes, volumes)
        return np.stack(spectra).view(np.float32)

    @cached_property
    def _nuisance_axes(self) -> Real:
        return np.linalg.qr(self._as_seen(self.nuisances).T)[0]

    def nuisance_deviations(self, covariance: Real) -> tuple[float, float, float]:
        """Of the contrast, and of the turn about one axis (radians) and the shift along one (boxes)."""
        variances = np.maximum(np.diag(covariance)[:NUISANCES], 0) / self.nuisance_norms**2
        return math.sqrt(variances[0]), math.sqrt(variances[1:4].mean()), math.sqrt(variances[SHIFTS].mean())

    def resized(self, volumes: Real) -> Real:
        return np.stack([resize(values, self.size) for values in volumes])

    def _beside_nuisances(self, volumes: Real) -> Real:
        seen = self._as_seen(volumes)
        return (seen - seen @ self._nuisance_axes @ self._nuisance_axes.T).astype(float)

    def with_noise_less(self, basis: Basis) -> Band:
        """The noise was measured on all that the mean leaves. Strong variation in it would hide weak variation."""
        data, mean = self.data, self.mean
        power = np.bincount(self._shells, basis.variances @ self._beside_nuisances(self.resized(basis.volumes)) ** 2)
        shares = np.minimum(power / (2 * data.spectra.plane.shell_sizes[: len(power)]), _MOST_VARIATION_SHARE)
        if shares.max() < NOISE_MODEL_ERROR:
            return self
        kept = 1 - np.pad(shares, (0, data.noise_power.shape[1] - len(shares)))
        gains = 1 / kept[: len(mean.snr)]
        mean = replace(mean, snr=mean.snr * gains, transfer_power=mean.transfer_power * gains)
        return Band(replace(data, noise_power=data.noise_power * kept), mean, self.mask, self.last_shell)

    def gram(self, volumes: Real) -> Real:
        """The volumes' products in the images' metric, less all that the nuisances can mimic."""
        beside = self._beside_nuisances(volumes)
        return beside @ beside.T

    def orthonormaliser(self, volumes: Real, multiplets: Multiplets) -> Real:
        """The weights with which `mixed` does Gram-Schmidt. The result has the same multiplets."""
        gram = multiplets.averaged(self.gram(volumes))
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
