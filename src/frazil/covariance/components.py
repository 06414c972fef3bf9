"""From the low-resolution eigenvolumes to the leading ones at all the resolution that the data hold."""

from dataclasses import dataclass, replace

import numpy as np

from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map
from frazil.covariance.band import NUISANCES, Band, mixed
from frazil.covariance.denoise import denoised, smooth_ssnr
from frazil.covariance.local_changes import LocalChanges
from frazil.covariance.moments import Moments, nuisances_alone, principal_axes
from frazil.covariance.multiplets import Basis, Multiplets
from frazil.covariance.subspace import Subspace, free_prior
from frazil.covariance.sweeps import power_step
from frazil.covariance.turning import symmetrised
from frazil.data import Index, Real
from frazil.maps.fsc import fsc

# A candidate is filtered as if it had this SNR per image at least. Fainter ones could not be found anyway.
_FAINTEST = 0.5
# The share of a candidate's power that is expected to be no local change of the mean.
_NOT_LOCAL = 0.5
_SPARE_SSNR = 0.1
PASSES_PER_BAND = 2


def _next_basis(
    band: Band, products: Real, multiplets: Multiplets, moments: Moments, covariance: Real
) -> tuple[Real, Basis]:
    """The weights that make an orthonormal basis of the `products`, the strongest first, and that basis."""
    variances, axes = principal_axes(covariance)
    weights = np.linalg.pinv(moments.mean_information[NUISANCES:, NUISANCES:]) @ axes
    multiplets = multiplets.along(axes)
    weights = weights @ band.orthonormaliser(mixed(weights, products), multiplets)
    return weights, Basis(mixed(weights, products), np.maximum(variances, 0), multiplets)


@stage("search")
def first_guess(band: Band, leading: Real, multiplets: Multiplets, rng: np.random.Generator) -> Real:
    """Random mixes of the `leading` volumes, each plus a random local change.

    Those grow into whatever is too small to show at low resolution.
    """

    def of_unit_power(volumes: Real) -> Real:
        return mixed(np.diag((np.diag(band.gram(volumes)) + 1e-30) ** -0.5), volumes)

    noise = rng.standard_normal((len(multiplets), *band.mask.shape), np.float32)
    spare = LocalChanges(band).regularised(noise, np.full((len(noise), band.last_shell + 1), _SPARE_SSNR))
    weights = rng.normal(0, len(leading) ** -0.5, (len(leading), len(multiplets)))
    volumes = mixed(weights, of_unit_power(band.resized(leading) * band.mask)) + of_unit_power(spare)
    return symmetrised(volumes, multiplets, band.last_shell, band.data.oversampling)


@stage("search")
def search(bands: list[Band], start: Real, multiplets: Multiplets, copies: Index) -> Basis:
    """Candidates and their variances, after a few passes over some images in each band."""
    basis = Basis(mixed(bands[0].orthonormaliser(start, multiplets), start), np.zeros(len(start)), multiplets)
    for band in bands:
        basis = _searched_in(band.with_noise_less(basis) if basis.variances.any() else band, basis, copies)
    return basis


def _searched_in(band: Band, basis: Basis, copies: Index) -> Basis:
    guide = LocalChanges(band)
    for _ in range(PASSES_PER_BAND):
        guess = band.expected_ssnr(np.maximum(basis.variances, _FAINTEST), len(copies) * len(band.data.implied))
        subspace, ssnr = Subspace(band, band.resized(basis.volumes), free_prior(basis.variances)), _NOT_LOCAL * guess
        products, moments = power_step("Search", subspace, basis.multiplets, copies, ssnr)
        del subspace
        products = guide.regularised(products, ssnr)
        _, basis = _next_basis(band, products, basis.multiplets, moments, moments.solve()[0])
        # All candidates have fitted the noise, and the last has most likely fitted nothing else.
        basis = replace(basis, variances=basis.variances - basis.variances[-1])
    return basis


@dataclass(frozen=True)
class Components(Basis):
    """`volumes` come from all particles, and `by_half` (halves, components, z, y, x) from one half set each.

    `nuisance_covariance` is what is left of contrast and pose once the part that follows the components is theirs.
    """

    by_half: Real
    fsc: Real
    nuisance_covariance: Real


@stage("eigenvolumes")
def refine(band: Band, basis: Basis) -> Components:
    """One pass over all particles, with each component's prior taken from the halves of its own update."""
    guess = band.expected_ssnr(np.maximum(basis.variances, _FAINTEST), len(band.data))
    subspace = Subspace(band, band.resized(basis.volumes), free_prior(basis.variances))
    half_sets = [band.data.copies_of(band.data.halves == half) for half in (0, 1)]
    steps = [power_step("Eigenvolumes", subspace, basis.multiplets, copies, guess) for copies in half_sets]
    moments = steps[0][1] + steps[1][1]
    del subspace
    covariance, _ = moments.solve()
    # Free nuisances hide the part of a component that looks like contrast or like a move of the whole molecule.
    # It shows as their covariance with the component.
    shared = covariance[:NUISANCES, NUISANCES:]
    hidden = mixed(shared @ moments.mean_information[NUISANCES:, NUISANCES:], band.nuisances)

    guide, by_half = LocalChanges(band), np.stack([step[0] + hidden for step in steps], axis=1)
    del steps

    def curve(halves: Real) -> Real:
        return fsc(*(halves * band.mask))[: band.last_shell + 1]

    def regularise(halves: Real) -> Real:
        fits = np.stack([guide.fitted(values) for values in halves])
        ssnr = smooth_ssnr(curve(halves - fits))
        sources = (halves.mean(axis=0), fits.mean(axis=0), 2 * ssnr), *zip(halves, fits, (ssnr, ssnr), strict=True)
        return np.stack([fit * band.mask + denoised(values - fit, own, band.mask) for values, fit, own in sources])

    estimates = np.stack(parallel_map(regularise, by_half))
    weights, basis = _next_basis(band, estimates[:, 0], basis.multiplets, moments, covariance)
    curves = np.stack(parallel_map(lambda column: curve(mixed(column, by_half)), weights.T))
    by_half = mixed(weights, estimates[:, 1:]).swapaxes(0, 1)
    return Components(basis.volumes, basis.variances, basis.multiplets, by_half, curves, nuisances_alone(covariance))
