"""From images to `Spectra`: one pass, in which each rank transforms its own."""

import logging
from dataclasses import dataclass

import numpy as np

from frazil.compute import device, ranks
from frazil.compute.passes import visit
from frazil.compute.progress import stage
from frazil.compute.threads import in_background, runs
from frazil.data import Complex, ImageSource, Index, Particles, Real
from frazil.imaging.ctf import ctf_terms
from frazil.imaging.instrument import Instrument
from frazil.imaging.plane import Plane, full_plane
from frazil.imaging.screening import batches_of_one_kind, sources_by_rank
from frazil.imaging.spectra import Spectra
from frazil.imaging.store import Allowance, Pending, Store

_CONTRAST_SHELLS, _FEWEST_FOR_OWN_SIGN, _MOST_FOR_SIGN = 6, 20, 20_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Transformer:
    """Image `row` of the source has the instrument `kinds[row]`."""

    source: ImageSource
    plane: Plane
    instruments: list[Instrument]
    kinds: Index
    ctf_terms: Real

    def __call__(self, rows: Index) -> Pending:
        """The images are read in the background, and transformed by whoever waits for them."""
        kinds = self.kinds[rows]
        members = {kind: np.flatnonzero(kinds == kind) for kind in np.unique(kinds).tolist()}
        read = in_background(lambda: [device.put_aside(self.source.read(rows[some])) for some in members.values()])

        def transform() -> tuple[Complex, Index]:
            parts = [
                self.instruments[kind].transform(images, self.ctf_terms[rows[some]], self.plane)
                for (kind, some), images in zip(members.items(), read(), strict=True)
            ]
            places = np.argsort(np.concatenate(list(members.values())))
            return parts[0] if len(parts) == 1 else np.concatenate(parts), places

        return transform


@ranks.on_every_rank
def _read(
    source: ImageSource,
    grid: tuple[int, float],
    terms: Real,
    groups: Index,
    optics: tuple[list[Instrument], Index, list[int]],
    allowance: Allowance,
) -> Spectra:
    (box, pixel_angstroms), (instruments, kinds, boxes), own = grid, optics, ranks.own_rows(len(groups))
    plane = full_plane(box).up_to(allowance.last_shell)
    transformer = _Transformer(source, plane, instruments, kinds[own], terms[own])
    store = Store(len(own), len(plane), allowance, transformer)

    def keep(rows: Index, pending: Pending) -> tuple[Index, Real]:
        store.put(rows, spectra := pending()[0])
        return groups[own[rows]], plane.power(spectra)

    power, batches = np.zeros((groups.max() + 1, plane.last_shell + 1)), batches_of_one_kind(kinds[own], boxes)
    for results in visit("Reading images", batches, transformer, keep, allowance.batches_at_once):
        for members, sums in results:
            np.add.at(power, members, sums.astype(float))
    ranks.add_up(power)
    first, signs = own[0] if len(own) else 0, np.ones(len(groups))
    return Spectra(plane, pixel_angstroms, store, first, power, terms, groups, instruments, kinds, signs, allowance)


def _contrast(spectra: Spectra, rows: Index) -> float:
    """How far the mean image, blurred and with its phases flipped, stands out of its noise. Negative if it is dark."""
    plane, groups, rows = spectra.plane, spectra.groups.max() + 1, rows[:: 1 + len(rows) // _MOST_FOR_SIGN]
    coarse = plane.up_to(_CONTRAST_SHELLS)
    noise_power, fading = (
        np.full((groups, coarse.last_shell + 1), 2.0),
        np.exp(-2 * (coarse.shells / _CONTRAST_SHELLS) ** 2),
    )
    # The mean with alternating signs holds the same noise and no signal.
    mixes, sums = np.stack([np.ones(len(rows)), np.resize([1, -1], len(rows))]), np.zeros((2, len(coarse)), complex)
    mixes[1, len(rows) // 2 * 2 :] = 0
    for run in runs(len(rows), 2048):
        images = spectra.observe(rows[run], coarse.last_shell, noise_power, np.ones(groups)).on_host()
        sums += mixes[:, run] @ (images.spectra * np.sign(images.transfer))
    mean, noise = coarse.images(sums * fading / len(rows))
    offsets = np.arange(plane.box) - plane.box // 2
    inside = np.hypot(offsets[:, None], offsets) < 0.42 * plane.box
    contrast = (mean - np.median(mean[~inside]))[inside].astype(float)
    # Cubing lets the particle outweigh the wide, faint halo that the CTF puts around it.
    return float(np.sign((contrast**3).sum()) * contrast.std() / (noise[inside].std() + 1e-30))


def _signs(spectra: Spectra) -> Real:
    """-1 for each dark particle. Merged sets can differ, so an optics group that leaves no doubt decides for itself."""
    signs = np.full(len(spectra), -1 if _contrast(spectra, np.arange(len(spectra))) < -1.5 else 1)
    for kind in range(len(spectra.instruments) if len(spectra.instruments) > 1 else 0):
        rows = np.flatnonzero(spectra.instrument_index == kind)
        if len(rows) >= _FEWEST_FOR_OWN_SIGN and abs(contrast := _contrast(spectra, rows)) > 2.5:
            signs[rows] = np.sign(contrast)
    return signs


@ranks.on_every_rank
def _set_signs(spectra: Spectra, signs: Real) -> None:
    spectra.signs[:] = signs


@stage("read")
def read_spectra(particles: Particles, allowance: Allowance) -> Spectra:
    terms = ctf_terms(particles.ctf, len(particles), particles.box * particles.pixel_angstroms)
    used, firsts, kinds = np.unique(particles.optics_index, return_index=True, return_inverse=True)
    optics = [Instrument.of(particles, row) for row in firsts], kinds, [particles.optics[kind].box for kind in used]
    grid = particles.box, particles.pixel_angstroms
    spectra = _read(sources_by_rank(particles), grid, terms, particles.groups, optics, allowance)
    if dark := np.count_nonzero((signs := _signs(spectra)) < 0):
        log.warning("%d particles are dark on a light ground. They were inverted, so that the map is positive.", dark)
        _set_signs(spectra, signs)
    return spectra
