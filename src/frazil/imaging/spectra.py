"""A particle set, read once and held as Fourier transforms."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from frazil.compute.progress import stage
from frazil.data import Index, Particles, Real
from frazil.imaging.ctf import ctf_terms
from frazil.imaging.instrument import Instrument
from frazil.imaging.observations import Observations, observe
from frazil.imaging.plane import Plane, full_plane
from frazil.imaging.screening import for_each_batch
from frazil.imaging.store import Store, new_store

_CONTRAST_SHELLS, _FEWEST_FOR_OWN_SIGN = 6, 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spectra:
    """`store` holds (particles, pixels) on `plane`, and `power` is their mean square, (particles, shells).

    `signs` are -1 for dark particles.
    """

    plane: Plane
    pixel_angstroms: float
    store: Store
    power: Real
    ctf_terms: Real
    groups: Index
    instruments: list[Instrument]
    instrument_index: Index
    signs: Real | None = None

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def box_angstroms(self) -> float:
        return self.plane.box * self.pixel_angstroms

    def observe(self, rows: Index, last_shell: int, noise_power: Real, scales: Real) -> Observations:
        """Some particles up to a shell, given each group's noise (groups, shells) and scale."""
        plane, groups = self.plane.up_to(last_shell), self.groups[rows]
        kinds, ctf = self.instrument_index[rows], np.empty((len(rows), len(plane)), np.float32)
        if (kinds == kinds[0]).all():
            ctf = self.instruments[kinds[0]].transfer(self.ctf_terms[rows], plane)
        else:
            for kind in np.unique(kinds):
                ctf[kinds == kind] = self.instruments[kind].transfer(self.ctf_terms[rows[kinds == kind]], plane)
        signs = np.ones(len(rows)) if self.signs is None else self.signs[rows]
        return observe(*self.store.get(rows, len(plane)), signs, plane, ctf, noise_power[groups], scales[groups])


def _contrast(spectra: Spectra, rows: Index) -> float:
    """How far the mean image, blurred and with its phases flipped, stands out of its noise. Negative if it is dark."""
    plane, groups, rows = spectra.plane, spectra.groups.max() + 1, rows[:: 1 + len(rows) // 20_000]
    last_shell = min(_CONTRAST_SHELLS, plane.last_shell)
    images = spectra.observe(rows, last_shell, np.full((groups, last_shell + 1), 2.0), np.ones(groups))
    coarse = images.plane
    blurred = images.spectra * np.sign(images.transfer) * np.exp(-2 * (coarse.shells / _CONTRAST_SHELLS) ** 2)
    # The mean with alternating signs holds the same noise and no signal.
    signs = np.resize([1, -1], len(rows) // 2 * 2)
    mean, noise = coarse.images(np.stack([blurred.mean(axis=0), signs @ blurred[: len(signs)] / len(rows)]))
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


@stage("read")
def read_spectra(particles: Particles, scratch: Path | None = None) -> Spectra:
    plane = full_plane(particles.box)
    store = new_store(len(particles), len(plane), scratch)
    power = np.empty((len(particles), plane.last_shell + 1), np.float32)
    terms = ctf_terms(particles.ctf, len(particles), particles.box * particles.pixel_angstroms)
    _, firsts, index = np.unique(particles.optics_index, return_index=True, return_inverse=True)
    instruments = [Instrument.of(particles, row) for row in firsts]

    def read(rows: Index, images: Real) -> None:
        store.put(rows, spectra := instruments[index[rows[0]]].transform(images, terms[rows], plane))
        power[rows] = plane.shell_sums(spectra.real**2 + spectra.imag**2) / plane.shell_sizes

    for_each_batch("Reading images", particles, index, read)
    result = Spectra(plane, particles.pixel_angstroms, store, power, terms, particles.groups, instruments, index)
    signs = _signs(result)
    if dark := np.count_nonzero(signs < 0):
        log.warning("%d particles are dark on a light ground. They were inverted, so that the map is positive.", dark)
    return replace(result, signs=signs)
