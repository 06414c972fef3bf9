"""A pass that fits a subspace to the images, and the step that turns it towards the leading eigenvolumes."""

import numpy as np

from frazil.compute import ranks
from frazil.compute.device import to_host
from frazil.compute.threads import parallel_map
from frazil.covariance.dataset import Batch, Dataset
from frazil.covariance.moments import LOTS, Moments
from frazil.covariance.subspace import Subspace
from frazil.data import Index, Real
from frazil.imaging.bundles import BundleSums
from frazil.imaging.symmetry import point_group
from frazil.maps import fourier
from frazil.maps.masks import solvent_level

_NO_SYMMETRY = point_group("C1")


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
