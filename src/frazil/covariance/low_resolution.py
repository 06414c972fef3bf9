"""Singer and Katsevich's least-squares covariance, in their basis of shells times spherical harmonics.

A slice takes each shell to one ring of the image, on which the CTF and the noise are all but constant. So the normal
equations fall apart into one system for each pair of blocks, whatever the CTFs and the views.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import fft, linalg
from scipy.spatial.transform import Rotation

from frazil.compute import ranks
from frazil.compute.device import to_host
from frazil.compute.matrices import descending_eigenpairs
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map
from frazil.covariance import harmonics
from frazil.covariance.band import Band
from frazil.covariance.dataset import Batch, Dataset
from frazil.covariance.even_views import EvenViews
from frazil.covariance.solver import backproject, covariance_transform, solve
from frazil.covariance.subspace import Subspace, free_prior
from frazil.data import Complex, Flags, Index, Real
from frazil.imaging.plane import Plane, full_plane
from frazil.maps import fourier

_HIGHEST_DEGREE, _MOST_SHELLS = 12, 8
_VIEWS = 300
_RIDGE, _TOLERANCE, _MOST_STEPS = 0.05, 0.03, 12


def hemisphere(count: int) -> Real:
    """Rotations whose viewing directions spiral evenly over the upper half of the sphere."""
    steps = np.arange(count)
    angles = np.stack([steps * np.pi * (3 - np.sqrt(5)), np.arccos((steps + 0.5) / count)], axis=1)
    return Rotation.from_euler("ZY", angles).as_matrix()


def _spans(sizes: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0))))


@cache
def _ring_axes(box: int, shell: int, top: int) -> Real:
    """The orthonormal vectors, (a shell's pixels, top + 1), that are nearest to its circular harmonics."""
    plane = full_plane(box)
    angles = np.arctan2(plane.ky, plane.kx)[plane.shells == shell]
    return linalg.polar(harmonics.on_circle(top, angles))[0]


class HarmonicBasis:
    """Block b holds the harmonics of `tops[b]` on `shells[b]`. Images are filed under the nearest of the `views`."""

    def __init__(self, shells: list[int], tops: list[int], views: Real) -> None:
        self.shells, self.tops, self.views = shells, tops, views
        self.projections = [harmonics.slice_matrices(top, views).astype(np.float32) for top in tops]
        self.in_image = _spans([matrices.shape[1] for matrices in self.projections])
        self.in_volume = _spans([matrices.shape[2] for matrices in self.projections])

    @classmethod
    def for_particle(cls, plane: Plane, diameter_boxes: float) -> HarmonicBasis:
        """On shell s a particle has degrees up to π s times its diameter, and little power in the last fifth."""
        shells: list[int] = []
        tops: list[int] = []
        for shell in range(1, min(_MOST_SHELLS, plane.last_shell) + 1):
            needed = round(0.8 * np.pi * shell * diameter_boxes)
            if needed <= _HIGHEST_DEGREE + 1:
                top = min(needed + 1, _HIGHEST_DEGREE, int(plane.shell_sizes[shell]) - 1)
                shells, tops = [*shells, shell, shell], [*tops, top - 1, top]
        return cls(shells, tops, hemisphere(_VIEWS))

    def ring_coefficients(self, spectra: Complex, plane: Plane, rotations: Real) -> tuple[Index, Real]:
        """Each image's view, and its circular harmonics in that view's frame. White noise stays white.

        `rotations` may be (copies, images, 3, 3). All images' first copies then come first.
        """
        rotations = rotations.reshape(-1, 3, 3)
        cosines = rotations[:, :, 2] @ self.views[:, :, 2].T
        views = np.abs(cosines).argmax(axis=1)
        mirrored = cosines[np.arange(len(views)), views] < 0
        x, y, _ = np.einsum("nij,ni->jn", self.views[views], rotations[:, :, 0])
        blocks = []
        for shell, top in zip(self.shells, self.tops, strict=True):
            ring = slice(*plane.shell_edges[shell : shell + 2])
            part = spectra[:, ring].imag if top % 2 else spectra[:, ring].real
            each_copy = np.tile(part @ _ring_axes(plane.box, shell, top), (len(views) // len(spectra), 1))
            blocks.append(harmonics.turned(each_copy, np.arctan2(y, x), mirrored))
        return views, np.concatenate(blocks, axis=1)

    def volumes(self, coefficients: Real, size: int) -> Real:
        """(volumes, harmonics) -> (volumes, z, y, x)."""
        spectra = np.zeros((len(coefficients), size, size, size // 2 + 1), np.complex64)
        for shell, top, span in zip(self.shells, self.tops, self.in_volume, strict=True):
            z, y, x = np.nonzero(fourier.shells(spectra.shape[1:]) == shell)
            directions = (np.stack([x, y, z], axis=1) + size // 2) % size - size // 2
            spectra[:, z, y, x] += 1j ** (top % 2) * coefficients[:, span] @ harmonics.on_sphere(top, directions).T
        return np.stack([fft.fftshift(fourier.inverse(spectrum)) for spectrum in spectra])


class NormalEquations:
    """Sums over images, by view, for coefficients = gain of the block x P x volume + noise of variance 1."""

    def __init__(self, basis: HarmonicBasis) -> None:
        self.basis = basis
        self.weights = np.zeros((len(basis.views), len(basis.tops), len(basis.tops)), np.float32)
        self.scatter = np.zeros((len(basis.views), basis.in_image[-1].stop, basis.in_image[-1].stop), np.float32)

    def add(self, views: Index, coefficients: Real, gains: Real) -> None:
        """`gains` is (images, blocks)."""
        each = gains.repeat(np.add(self.basis.tops, 1), axis=1)
        for view in np.unique(views):
            own = views == view
            weighted, powers = each[own] * coefficients[own], gains[own] ** 2
            self.scatter[view] += weighted.T @ weighted - np.diag(np.square(each[own]).sum(axis=0))
            self.weights[view] += powers.T @ powers


def least_squares_covariances(equations: list[NormalEquations], ridge: float, tolerance: float) -> Real:
    """Σ for each set of equations. `ridge` is relative to a block's summed weight.

    The limit of even views, which can be inverted exactly, preconditions the operator of the actual ones.
    """
    basis = equations[0].basis
    covariances = np.zeros((len(equations), basis.in_volume[-1].stop, basis.in_volume[-1].stop))

    def solve_block(pair: tuple[int, int]) -> None:
        a, b = pair
        limit = EvenViews(basis.tops[a], basis.tops[b])
        preconditioner = partial(limit.apply, limit.inverse_couplings(ridge))
        for covariance, sums in zip(covariances, equations, strict=True):
            total = sums.weights[:, a, b].sum() + np.float32(1e-20)
            seen = np.flatnonzero(sums.weights.any(axis=(1, 2)))
            left, right = basis.projections[a][seen], basis.projections[b][seen]
            transform = covariance_transform(left, right, sums.weights[seen, a, b] / total)
            target = backproject(left, sums.scatter[seen, basis.in_image[a], basis.in_image[b]], right) / total
            block, _ = solve(transform, target, preconditioner, ridge, tolerance, _MOST_STEPS)
            covariance[basis.in_volume[a], basis.in_volume[b]] = block
            covariance[basis.in_volume[b], basis.in_volume[a]] = block.T

    parallel_map(solve_block, itertools.combinations_with_replacement(range(len(basis.tops)), 2))
    return covariances


@dataclass(frozen=True)
class LowResolution:
    """Eigenvalues, as SNR per image, of the covariance and of its error, which the halves' difference shows.

    `leading` holds the first eigenvolumes.
    """

    last_shell: int
    eigenvalues: Real
    noise_eigenvalues: Real
    leading: Real


@ranks.on_every_rank
def _sum_equations(
    data: Dataset, nuisances: Subspace, basis: HarmonicBasis, typical_gains: Real, copies: Index
) -> NormalEquations:
    band, sums = nuisances.band, NormalEquations(basis)
    plane = data.spectra.plane.up_to(basis.shells[-1])

    def work(batch: Batch) -> tuple[Index, Real, Real]:
        residuals = to_host(nuisances.fit(batch).residuals()[:, : len(plane)])
        gains = (plane.shell_sums(batch.images.transfer[:, : len(plane)]) / np.sqrt(plane.shell_sizes))[:, basis.shells]
        views, coefficients = basis.ring_coefficients(
            residuals, plane, data.implied.rotations[:, None] @ batch.rotations
        )
        return views, coefficients, np.tile(gains / typical_gains, (len(data.implied), 1))

    for results in data.visit("Covariance", copies, band.last_shell, work):
        sums.add(*map(np.concatenate, zip(*results, strict=True)))
    ranks.add_up(sums.weights, sums.scatter)
    return sums


@stage("least squares")
def low_resolution_covariance(band: Band, chosen: Flags, count: int) -> LowResolution:
    """One pass over the chosen particles. The nuisances are fitted on all of `band`, and removed from each image."""
    data = replace(band.data, expanded=False)
    basis = HarmonicBasis.for_particle(data.spectra.plane.up_to(band.last_shell), data.diameter_boxes)
    nuisances = Subspace(band, band.nuisances[:0], free_prior(np.zeros(0)))
    typical_gains = np.sqrt(band.mean.transfer_power[basis.shells]) + 1e-30
    half_sets = [data.copies_of(chosen & (data.halves == half)) for half in (0, 1)]
    equations = [_sum_equations(data, nuisances, basis, typical_gains, copies) for copies in half_sets]
    first, second = least_squares_covariances(equations, _RIDGE, _TOLERANCE)
    units = np.repeat(typical_gains, [span.stop - span.start for span in basis.in_volume])
    eigenvalues, vectors = descending_eigenpairs((first + second) / 2)
    noise = descending_eigenpairs((first - second) / 2)[0]
    return LowResolution(basis.shells[-1], eigenvalues, noise, basis.volumes(vectors.T[:count] / units, band.size))
