"""A particle set, read once and held as Fourier transforms."""

import logging
from dataclasses import dataclass

import numpy as np

from frazil.compute.progress import stage, task
from frazil.compute.threads import core_count, parallel_map, runs
from frazil.data import Complex, Index, InputError, Particles, Real
from frazil.imaging.ctf import ctf_terms, ctf_values
from frazil.imaging.observations import Observations, observe
from frazil.imaging.plane import Plane, full_plane

_PIXELS_PER_READ = 2**19
_CONTRAST_SHELLS = 6

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spectra:
    """`values` is (particles, pixels) on `plane`, and `power` is its mean square, (particles, shells)."""

    plane: Plane
    pixel_angstroms: float
    values: Complex
    power: Real
    ctf_terms: Real
    groups: Index

    def __len__(self) -> int:
        return len(self.values)

    @property
    def box_angstroms(self) -> float:
        return self.plane.box * self.pixel_angstroms

    def observe(self, rows: Index, last_shell: int, noise_power: Real, scales: Real) -> Observations:
        """Some particles up to a shell, given each group's noise (groups, shells) and scale."""
        plane, groups = self.plane.up_to(last_shell), self.groups[rows]
        ctf = ctf_values(self.ctf_terms[rows], plane)
        return observe(self.values, rows, plane, ctf, noise_power[groups], scales[groups])


def are_dark(spectra: Complex, plane: Plane) -> bool:
    """Whether the middle of the mean image, blurred, lies clearly below its rim."""
    coarse = plane.up_to(min(_CONTRAST_SHELLS, plane.last_shell))
    blurred = spectra[:, : len(coarse)] * np.exp(-2 * (coarse.shells / _CONTRAST_SHELLS) ** 2).astype(np.float32)
    # The mean with alternating signs holds the same noise and no signal.
    signs = np.resize([1, -1], len(spectra) // 2 * 2)
    mean, noise = coarse.images(np.stack([blurred.mean(axis=0), signs @ blurred[: len(signs)] / len(spectra)]))
    offsets = np.arange(plane.box) - plane.box // 2
    inside = np.hypot(offsets[:, None], offsets) < 0.42 * plane.box
    contrast = (mean - np.median(mean[~inside]))[inside].astype(float)
    # Cubing lets the particle outweigh the wide, faint halo that the CTF puts around it.
    return bool((contrast**3).sum() < 0 and contrast.std() > 1.5 * noise[inside].std())


@stage("read")
def read_spectra(particles: Particles) -> Spectra:
    plane = full_plane(particles.box)
    values = np.empty((len(particles), len(plane)), np.complex64)
    power = np.empty((len(particles), plane.last_shell + 1), np.float32)

    def read(rows: slice) -> None:
        images = particles.images.read(np.arange(rows.start, rows.stop))
        values[rows] = spectra = plane.transform(images)
        power[rows] = plane.shell_sums(spectra.real**2 + spectra.imag**2) / plane.shell_sizes

    batches = runs(len(particles), _PIXELS_PER_READ // particles.box**2)
    with task("Reading images", len(particles)) as advance:
        for some in runs(len(batches), 8 * core_count()):
            parallel_map(read, batches[some])
            advance(batches[some][-1].stop - batches[some][0].start)
    if not power[:, 1:].any():
        raise InputError(f"Every image is blank, from {particles.images.describe(0)} on. Extract the particles again.")
    if are_dark(values, plane):
        log.warning("The particles are dark on a light ground. They were inverted, so that the map is positive.")
        np.negative(values, out=values)
    terms = ctf_terms(particles.ctf, len(particles), particles.box * particles.pixel_angstroms)
    return Spectra(plane, particles.pixel_angstroms, values, power, terms, particles.groups)
