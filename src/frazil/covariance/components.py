"""From the low-resolution eigenvolumes to the leading ones at all the resolution that the data hold."""

from dataclasses import dataclass

import numpy as np

from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map
from frazil.covariance.band import NUISANCES, Band, mixed
from frazil.covariance.denoise import denoised, half_ssnr
from frazil.covariance.local_changes import LocalChanges
from frazil.covariance.moments import Moments, nuisances_alone, principal_axes
from frazil.covariance.subspace import Subspace, free_prior
from frazil.covariance.sweeps import power_step
from frazil.data import Index, Real
from frazil.maps.fsc import fsc

# A candidate is filtered as if it had this SNR per image at least. Fainter ones could not be found anyway.
_FAINTEST = 0.5
# The share of a candidate's power that is expected to be no local change of the mean.
_NOT_LOCAL = 0.5
_SPARE_SSNR = 0.1


def _next_basis(band: Band, products: Real, moments: Moments, covariance: Real) -> tuple[Real, Real]:
    """The weights that make an orthonormal basis of the `products`, the strongest first, and its variances."""
    variances, axes = principal_axes(covariance)
    weights = np.linalg.pinv(moments.mean_information[NUISANCES:, NUISANCES:]) @ axes
    return weights @ band.orthonormaliser(mixed(weights, products)), np.maximum(variances, 0)


@stage("search")
def search(bands: list[Band], start: Real, count: int, copies: Index, rng: np.random.Generator) -> tuple[Real, Real]:
    """Candidates and their variances, after a pass over some images in each band.

    Random local changes make up the `count`. They grow into whatever is too small to show at low resolution.
    """
    band, guides = bands[0], {band: LocalChanges(band) for band in set(bands)}
    noise = rng.standard_normal((count - len(start), *band.mask.shape), np.float32)
    spare = [guides[band].regularised(values, np.full(band.last_shell + 1, _SPARE_SSNR)) for values in noise]
    volumes = np.concatenate([band.resized(start) * band.mask, spare])
    volumes, variances = mixed(band.orthonormaliser(volumes), volumes), np.zeros(count)
    for band in bands:
        ssnr = _NOT_LOCAL * band.expected_ssnr(np.maximum(variances, _FAINTEST), len(copies))
        products, moments = power_step(
            "Search", Subspace(band, band.resized(volumes), free_prior(variances)), copies, ssnr
        )
        products = np.stack(list(map(guides[band].regularised, products, ssnr)))
        weights, variances = _next_basis(band, products, moments, moments.solve()[0])
        # All candidates have fitted the noise, and the last has most likely fitted nothing else.
        volumes, variances = mixed(weights, products), variances - variances[-1]
    return volumes, variances


@dataclass(frozen=True)
class Components:
    """`volumes` come from all particles, and `by_half` (halves, components, z, y, x) from one half set each.

    `nuisance_covariance` is what is left of contrast and pose once the part that follows the components is theirs.
    """

    band: Band
    volumes: Real
    by_half: Real
    variances: Real
    fsc: Real
    nuisance_covariance: Real


@stage("eigenvolumes")
def refine(band: Band, volumes: Real, variances: Real) -> Components:
    """One pass over all particles, with each component's prior taken from the halves of its own update."""
    guess = band.expected_ssnr(np.maximum(variances, _FAINTEST), len(band.data))
    subspace = Subspace(band, band.resized(volumes), free_prior(variances))
    half_sets = [band.data.copies_of(band.data.halves == half) for half in (0, 1)]
    products, by_half = zip(*(power_step("Eigenvolumes", subspace, copies, guess) for copies in half_sets), strict=True)
    moments = by_half[0] + by_half[1]
    del subspace
    covariance, _ = moments.solve()
    # Free nuisances hide the part of a component that looks like contrast or like a move of the whole molecule.
    # It shows as their covariance with the component.
    shared = covariance[:NUISANCES, NUISANCES:]
    hidden = mixed(shared @ moments.mean_information[NUISANCES:, NUISANCES:], band.nuisances)

    guide = LocalChanges(band)

    def regularise(k: int) -> tuple[Real, Real]:
        halves = np.stack([half[k] + hidden[k] for half in products])
        fits = np.stack([guide.fitted(values) for values in halves])
        ssnr = half_ssnr(fsc(*((halves - fits) * band.mask))[: band.last_shell + 1])
        sources = (halves.mean(axis=0), fits.mean(axis=0), 2 * ssnr), *zip(halves, fits, (ssnr, ssnr), strict=True)
        estimates = [fit * band.mask + denoised(values - fit, own, band.mask) for values, fit, own in sources]
        return np.stack(estimates), fsc(*(halves * band.mask))[: band.last_shell + 1]

    estimates, curves = map(np.stack, zip(*parallel_map(regularise, range(len(volumes))), strict=True))
    weights, variances = _next_basis(band, estimates[:, 0], moments, covariance)
    estimates = mixed(weights, estimates)
    return Components(
        band, estimates[:, 0], estimates[:, 1:].swapaxes(0, 1), variances, curves, nuisances_alone(covariance)
    )
