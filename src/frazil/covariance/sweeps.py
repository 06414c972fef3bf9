"""A pass that fits a subspace to the images, and the step that turns it towards the leading eigenvolumes."""

import numpy as np
from scipy import linalg

from frazil.compute import ranks
from frazil.compute.device import to_host
from frazil.compute.threads import parallel_map
from frazil.covariance.band import Band, nuisance_matrices
from frazil.covariance.dataset import NO_SYMMETRY, Batch, Dataset
from frazil.covariance.moments import LOTS, Moments
from frazil.covariance.multiplets import Multiplets
from frazil.covariance.subspace import Subspace
from frazil.covariance.turning import symmetrised
from frazil.data import Index, Real
from frazil.imaging.backprojection import WEIGHT, Backprojection
from frazil.imaging.bundles import BundleSums
from frazil.imaging.symmetry import Symmetry
from frazil.maps import fourier
from frazil.maps.masks import solvent_level


@ranks.on_every_rank
def sweep(
    label: str, data: Dataset, copies: Index, subspace: Subspace, multiplets: Multiplets, insert: bool
) -> tuple[Moments, BundleSums]:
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
    if not ranks.rank():
        moments.symmetrise(linalg.block_diag(nuisance_matrices(data.implied.rotations), multiplets.matrices))
    return moments, sums


def _reconstructed(band: Band, sums: BundleSums, ssnr: Real) -> Real:
    """Each stack over the mean weights of all copies. No turn changes those, so the turns can be averaged later."""
    symmetry = band.data.implied

    def completed(stack: int, group: Symmetry) -> Backprojection:
        single = sums.of_stack(stack)
        single.complete(group)
        return single

    every_copy = completed(0, symmetry)
    weights = every_copy.sums[..., WEIGHT].copy()
    if len(symmetry) > 1:
        # The turns leave the outermost voxels as they were.
        weights = np.where(weights == completed(0, NO_SYMMETRY).sums[..., WEIGHT], weights, weights / len(symmetry))
        every_copy.sums[..., WEIGHT] = weights
    shell_weights = every_copy.shell_weights()[0]
    del every_copy

    def solve(stack: int) -> Real:
        single = completed(stack, NO_SYMMETRY)
        single.sums[..., WEIGHT] = weights
        damping = 1 / np.maximum(ssnr[stack], 1)
        values = to_host(single.solve(0, np.ones_like(shell_weights), shell_weights[0] * damping))
        return fourier.refiltered(values - np.float32(solvent_level(values)), 1 + damping)

    return np.stack(parallel_map(solve, range(len(ssnr))))


def power_step(
    label: str, subspace: Subspace, multiplets: Multiplets, copies: Index, ssnr: Real
) -> tuple[Real, Moments]:
    """The covariance of some images times each component, and their moments.

    `ssnr`, (components, shells), says how far to damp the directions that few images see. A shell as a whole is
    left unfiltered.
    """
    band = subspace.band
    moments, sums = sweep(label, band.data, copies, subspace, multiplets, True)
    products = _reconstructed(band, sums, ssnr)
    del sums
    return symmetrised(products, multiplets, band.last_shell, band.data.oversampling), moments
