"""The least-squares mean, and with it each group's noise spectrum and scale."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from frazil.compute import ranks
from frazil.compute.device import put, to_host
from frazil.compute.progress import Remember, stage
from frazil.covariance.dataset import Batch, Dataset
from frazil.data import Index, Poses, Real
from frazil.imaging.backprojection import Backprojection, Insertion
from frazil.imaging.grid import Grid
from frazil.imaging.noise import fitted_scales, initial_noise, residual_noise
from frazil.imaging.poses import pose_array
from frazil.imaging.projection import Projector
from frazil.imaging.spectra import Spectra
from frazil.imaging.symmetry import Symmetry
from frazil.maps.fourier import low_pass, refiltered
from frazil.maps.fsc import fsc, last_useful_shell
from frazil.maps.half_maps import WEIGHT_FLOOR, half_ssnr
from frazil.maps.masks import diameter_boxes, solvent_level, sphere_mask
from frazil.maps.resample import resize

_OUTLINE_SHELLS = 12
# Parts that move, or are seldom there, are faint in the mean and reach past its outline.
_MARGIN = 1.1
_CONTRAST_PRECISION = 0.2**-2
# A band that is no wider than twice this costs too little to try a narrower one first.
_NARROWEST_SHELLS = 48
# Past the last useful shell, the FSC takes a little longer to reach zero.
_TAIL = 1.25


@dataclass(frozen=True)
class Mean:
    """Per shell, and for an average whitened image: `snr` is the mean's power, and `transfer_power` the transfer's.

    The shells, and the grid of the `values`, may stop short of the images' where the signal does.
    """

    values: Real
    fsc: Real
    snr: Real
    transfer_power: Real
    passes: int

    @property
    def last_shell(self) -> int:
        """Past this there is no mean to speak of, and so no variation either."""
        return min(max(last_useful_shell(self.fsc) + 1, 6), len(self.snr) - 1)


@ranks.on_every_rank
def _backproject(data: Dataset, last_shell: int, start: Real | None) -> Backprojection:
    plane = data.spectra.plane.up_to(last_shell)
    projector = None if start is None else Projector(put(start[None]), data.oversampling)

    def insertion(half: int, batch: Batch) -> Insertion:
        images, poses = batch.images, pose_array(batch.rotations)
        if projector:
            images.spectra[:] -= images.transfer * projector.slices(poses, plane)
        return half, images, poses

    sums = Backprojection(
        Grid.of(data.voxels_for(last_shell), data.oversampling), plane.last_shell, halves=2, classes=1
    )
    for half in (0, 1):
        copies = data.copies_of(data.halves == half)
        for insertions in data.visit("Mean", copies, plane.last_shell, partial(insertion, half)):
            sums.add(insertions)
    ranks.add_up(sums.sums)
    return sums


def _reconstruct(data: Dataset, last_shell: int, start: Real | None) -> tuple[Real, Real]:
    """The map, under a prior that the FSC of its halves sets, and that FSC.

    Gridding errs by a few percent, which at high SNR would pass for variation. From a `start`, only what that
    leaves of the images is gridded, so the error is squared.
    """
    sums = _backproject(data, last_shell, start)
    sums.complete(data.symmetry)
    weights = sums.shell_weights()[:, 0].mean(axis=0)
    sphere = sphere_mask((sums.grid.size,) * 3, min(_MARGIN * data.diameter_boxes, 1))

    def solve(shares: Real, noise_to_signal: Real) -> Real:
        values = to_host(sums.solve(0, np.outer(shares, np.ones_like(weights)), weights * noise_to_signal))
        if start is not None:
            values += refiltered(start, shares.sum() / (shares.sum() + noise_to_signal))
        return (values - np.float32(solvent_level(values))) * sphere

    curve = fsc(*(solve(shares, np.full_like(weights, WEIGHT_FLOOR)) for shares in np.eye(2)))[: len(weights)]
    return solve(np.ones(2), 1 / half_ssnr(curve)), curve


@ranks.on_every_rank
def _compare(data: Dataset, last_shell: int, values: Real) -> Real:
    """Sums for images x and the map's predictions p, (6, groups, shells).

    They are Re(x̄p), |p|², the same two with p at each image's own contrast, |x|², and the transfer's power.
    """
    projector, plane = Projector(put(values[None]), data.oversampling), data.spectra.plane.up_to(last_shell)

    def compare(batch: Batch) -> tuple[Index, Real]:
        fit = projector.compare(pose_array(batch.rotations), batch.images, plane)
        matched, evidence = (_CONTRAST_PRECISION + term.sum(axis=1, keepdims=True) for term in (fit.cross, fit.power))
        contrast, powers = matched / evidence, map(plane.power, (batch.images.spectra, batch.images.transfer))
        terms = np.stack([fit.cross, fit.power, contrast * fit.cross, contrast**2 * fit.power, *powers], axis=1)
        return data.spectra.groups[data.particles_of(batch.copies)], terms

    sums = np.zeros((len(data.scales), 6, plane.last_shell + 1))
    for results in data.visit("Noise", data.copies_of(data.halves >= 0), plane.last_shell, compare):
        for groups, terms in results:
            np.add.at(sums, groups, terms.astype(float))
    ranks.add_up(sums)
    return sums.transpose(1, 0, 2)


def _end_of_signal(curve: Real) -> int:
    return max(math.ceil(_TAIL * last_useful_shell(curve)), _OUTLINE_SHELLS)


def _first_map(data: Dataset, remember: Remember) -> tuple[Real, Real, int]:
    """The band doubles until it holds the signal. Also returns the FSC, and the passes made."""
    bands = [data.spectra.plane.last_shell]
    while bands[0] >= 2 * _NARROWEST_SHELLS:
        bands.insert(0, bands[0] // 2)
    for band in bands:
        values, curve = remember(partial(_reconstruct, data, band, None))
        if _end_of_signal(curve) <= band:
            break
    return values, curve, bands.index(band) + 1


@stage("mean")
def estimate_mean(
    spectra: Spectra,
    poses: Poses,
    halves: Index,
    molecules: Index,
    symmetry: Symmetry,
    diameter: float | None,
    remember: Remember,
) -> tuple[Dataset, Mean]:
    """A first map, the noise that it leaves, and the map under that noise. `diameter` is in boxes."""
    noise = initial_noise(spectra)
    data = Dataset(spectra, poses, halves, molecules, symmetry, noise, np.ones(len(noise)), diameter or 1.0)
    first, curve, passes = _first_map(data, remember)
    last_shell = min(_end_of_signal(curve), len(curve) - 1)
    first = resize(first, data.voxels_for(last_shell))
    cross, power, own_cross, own_power, seen, transfer_power = remember(lambda: _compare(data, last_shell, first))
    data = replace(
        data,
        noise_power=residual_noise(spectra, np.arange(len(spectra)), noise, seen, own_cross, own_power),
        scales=fitted_scales(data.scales, cross, power),
        diameter_boxes=diameter or float(np.clip(_MARGIN * diameter_boxes(low_pass(first, _OUTLINE_SHELLS)), 0.2, 1)),
    )
    reweighting = (noise / data.noise_power)[:, : last_shell + 1] * data.scales[:, None] ** 2 / len(spectra)
    # The second map's halves share their start, so the first FSC is the one to report.
    values, _ = remember(lambda: _reconstruct(data, last_shell, first))
    snr, transfer_power = ((sums * reweighting).sum(axis=0) for sums in (power, transfer_power))
    return data, Mean(values, curve, snr, transfer_power, passes + 2)
