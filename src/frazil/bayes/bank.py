"""Every slice of a search grid, compressed so that scoring images against all of them is one matrix product.

Slices split into four parts by parity: real or imaginary, even or odd in ky. The `VARIANTS` of an orientation only
change the parts' signs, so four products of a quarter of the length give four scores. Each part is then cut to its
leading principal components.
"""

import math

import numpy as np

from frazil.compute.device import empty, enlarged, put
from frazil.compute.jit import portable, samples, tasks
from frazil.compute.matrices import descending_eigenpairs
from frazil.compute.threads import parallel_map, runs
from frazil.data import Complex, Index, Real
from frazil.imaging.observations import Observations
from frazil.imaging.plane import Plane
from frazil.imaging.poses import pose_array
from frazil.imaging.projection import Projector

_TILE_COLUMNS = 256
_TILE_ROWS = 192
_SCORES_AT_ONCE = 2**16
_SLICES_FOR_COMPONENTS = 1500
_MOST_COMPONENTS = 160
_LOST_SHARE = 0.03


class _Parity:
    """An orthogonal change of basis, from (n, pixels) complex to (4, n, quadrant) real."""

    def __init__(self, plane: Plane) -> None:
        self.pixels = np.flatnonzero(plane.ky >= 0)
        place = {(x, y): pixel for pixel, (x, y) in enumerate(zip(plane.kx.tolist(), plane.ky.tolist(), strict=True))}
        kx, ky = plane.kx[self.pixels], plane.ky[self.pixels]
        # On kx = 0 the mirror image of a pixel is its own Friedel mate.
        mirrors = np.array([place[x, -y if x else y] for x, y in zip(kx.tolist(), ky.tolist(), strict=True)])
        self._own, self._mirrors = put(self.pixels), put(mirrors)
        self._mirror_signs = put(np.where(kx == 0, -1, 1).astype(np.float32))
        self._norms = put(np.where(mirrors == self.pixels, 0.5, 0.5**0.5).astype(np.float32))

    def paired(self, spectra: Complex) -> Real:
        """(n, pixels) -> (n, 4, quadrant): the real and imaginary part of each pixel, then of its mirror image."""
        own, mirrored = spectra.take(self._own, axis=1), spectra.take(self._mirrors, axis=1)
        return np.stack([own.real, own.imag, mirrored.real, mirrored.imag * self._mirror_signs], axis=1)

    def split(self, spectra: Complex, paired_factors: Real | None = None, chosen: Index | None = None) -> Real:
        """With factors, each spectrum gives a row for each of its `chosen` ones, (n, shifts), multiplied in."""
        if paired_factors is None or chosen is None:
            paired_factors, chosen = self.paired(np.ones_like(spectra[:1])), np.zeros((len(spectra), 1), np.intp)
        parts = empty((4, chosen.size, len(self.pixels)), np.float32)
        _parity_parts(self.paired(spectra) * self._norms, paired_factors, chosen, parts)
        return parts


@portable
def _parity_parts(spectra: Real, factors: Real, chosen: Index, parts: Real) -> None:
    for image in tasks(0, len(chosen)):
        for shift in range(chosen.shape[1]):
            s, f, row = spectra[image], factors[chosen[image, shift]], image * chosen.shape[1] + shift
            for j in samples(s.shape[1]):
                own, mirrored = s[0, j] * f[0, j] - s[1, j] * f[1, j], s[2, j] * f[2, j] - s[3, j] * f[3, j]
                parts[0, row, j], parts[2, row, j] = own + mirrored, own - mirrored
            for j in samples(s.shape[1]):
                own, mirrored = s[0, j] * f[1, j] + s[1, j] * f[0, j], s[2, j] * f[3, j] + s[3, j] * f[2, j]
                parts[1, row, j], parts[3, row, j] = own + mirrored, own - mirrored


@portable
def _best_shifts(products: Real, shift_log_priors: Real, first: int, scores: Real, choices: Index) -> None:
    """Combine the parts (4, images x shifts, tile) into each variant's score, and keep the best over shifts."""
    images, shifts = shift_log_priors.shape
    for image in tasks(0, images):
        for variant in range(scores.shape[1]):
            best, choice = scores[image, variant, first:], choices[image, variant, first:]
            turned, behind = np.float32(1 - 2 * (variant & 1)), np.float32(1 - (variant & 2))
            for shift in range(shifts):
                row, log_prior = image * shifts + shift, shift_log_priors[image, shift]
                a, b, c, d = products[0, row], products[1, row], products[2, row], products[3, row]
                for column in samples(len(a)):
                    score = a[column] + turned * b[column] + behind * (c[column] + turned * d[column]) + log_prior
                    better = shift == 0 or score > best[column]
                    best[column] = score if better else best[column]
                    choice[column] = np.int32(shift) if better else choice[column]


def _principal_axes(rows: Real) -> tuple[Real, Real]:
    """Energies and directions, the strongest first. Long rows are shortened by one round of subspace iteration."""
    if rows.shape[1] <= _MOST_COMPONENTS:
        return descending_eigenpairs(rows.T @ rows)
    basis = np.linalg.qr(rows.T @ (rows @ rows[:_MOST_COMPONENTS].T))[0]
    energies, turn = _principal_axes(rows @ basis)
    return energies, basis @ turn


def _leading_components(parts: Real) -> Real:
    """(4, slices, quadrant) -> (4, quadrant, rank)."""
    energies, axes = map(np.stack, zip(*parallel_map(_principal_axes, parts), strict=True))
    total = float(np.vdot(parts, parts))
    # The strongest component is mostly the rotational average, which tells no orientation from another.
    too_few = total - np.cumsum(energies.sum(axis=0)) > _LOST_SHARE * (total - energies.max())
    return axes[:, :, : 1 + int(too_few.sum())]


class Bank:
    """Entry e is class `e // len(rotations)` at `rotations[e % len(rotations)]`.

    `typical_weights` is the mean of transfer² in each shell. It says which components matter.
    """

    def __init__(
        self, reference: Projector, rotations: Real, shifts: Real, plane: Plane, typical_weights: Real
    ) -> None:
        self.plane, self._parity = plane, _Parity(plane)
        self.variants = 2 if reference.grid.flat else 4
        self._shift_factors = self._parity.paired(put(plane.shift_factors(shifts)))
        classes = np.arange(len(reference)).repeat(len(rotations))
        self.poses = pose_array(np.tile(rotations, (len(reference), 1, 1)), classes=classes)
        gains = put(np.sqrt(typical_weights[plane.shells[self._parity.pixels]] + 1e-30).astype(np.float32))

        sample = np.random.default_rng(0).permutation(self.poses)[:_SLICES_FOR_COMPONENTS]
        parts = self._parity.split(reference.slices(sample, plane)) * gains
        leading = _leading_components(parts)
        self._image_basis, slice_basis = leading / gains[:, None], leading * gains[:, None]

        def compress(tile: slice) -> tuple[Real, Real]:
            slices = reference.slices(self.poses[tile], plane)
            components = (self._parity.split(slices) @ slice_basis).transpose(0, 2, 1)
            return components.copy(), plane.power(slices)

        self._tiles = runs(len(self.poses), enlarged(_TILE_COLUMNS))
        self._components, powers = zip(*parallel_map(compress, self._tiles), strict=True)
        self._shell_powers = put(np.concatenate(powers).T)

    @property
    def rank(self) -> int:
        return self._image_basis.shape[2]

    def images_at_once(self) -> int:
        return enlarged(max(_SCORES_AT_ONCE // len(self.poses), 16))

    def scores(
        self, images: Observations, rows: slice, chosen: Index, shift_log_priors: Real, log_priors: Real
    ) -> tuple[Real, Index]:
        """Log-likelihood plus log prior at the best shift, and which shift that is: both (images, variants, entries).

        Each image is tried at its `chosen` shifts, (images, shifts). `log_priors` are the entries'.
        """
        pixels, shifts = len(self.plane), chosen.shape[1]
        transfer = images.transfer[rows, :pixels]
        weighted = transfer * images.spectra[rows, :pixels]
        scores = empty((len(transfer), self.variants, len(self.poses)), np.float32)
        choices = empty(scores.shape, np.int32)
        tile_rows = max(enlarged(_TILE_ROWS), shifts)
        buffer = empty((4 * min(tile_rows, chosen.size) * enlarged(_TILE_COLUMNS),), np.float32)
        for some in runs(len(transfer), tile_rows // shifts):
            features = self._parity.split(weighted[some], self._shift_factors, chosen[some]) @ self._image_basis
            for tile, components in zip(self._tiles, self._components, strict=True):
                shape = (4, features.shape[1], components.shape[2])
                products = np.matmul(features, components, out=buffer[: math.prod(shape)].reshape(shape))
                _best_shifts(products, shift_log_priors[some], tile.start, scores[some], choices[some])
        # Astigmatism is averaged out of the prediction's power here. The local search puts it back.
        weights = self.plane.power(images.transfer[rows]) / self.plane.shell_sizes.astype(np.float32)
        scores += (put(log_priors) - put(weights / 2) @ self._shell_powers)[:, None]
        return scores, choices
