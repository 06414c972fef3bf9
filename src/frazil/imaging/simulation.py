"""Made-up micrographs' worth of particles: random poses and optics, exact CTF, coloured noise."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from frazil.compute.threads import core_count, parallel_map, runs
from frazil.data import Complex, Ctf, Index, Poses, Real
from frazil.imaging.ctf import ctf_terms, ctf_values
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import pose_array
from frazil.imaging.projection import Projector

PARTICLES_PER_MICROGRAPH = 100
KILOVOLTS, SPHERICAL_ABERRATION_MM, AMPLITUDE_CONTRAST = 300.0, 2.7, 0.1
_NOISE_KNEE_ANGSTROMS = 20.0
_TOP_VIEW_RADIANS = np.radians(12)
_PIXELS_PER_BATCH = 2**20


@dataclass(frozen=True)
class Truth:
    poses: Poses
    ctf: Ctf
    states: Index
    micrographs: Index


def draw_truth(
    count: int,
    shares: Real,
    shift_angstroms: float,
    defocus_angstroms: tuple[float, float],
    top_share: float,
    rng: np.random.Generator,
) -> Truth:
    """Defocus and astigmatism vary by micrograph. Small sets get small micrographs, so that CTF zeros differ."""
    micrographs = np.arange(count) // min(PARTICLES_PER_MICROGRAPH, -(-count // 10))
    place, astigmatism, angle = rng.random((3, micrographs[-1] + 1))[:, micrographs]
    defocus = defocus_angstroms[0] + place * (defocus_angstroms[1] - defocus_angstroms[0])
    constants = np.outer([KILOVOLTS, SPHERICAL_ABERRATION_MM, AMPLITUDE_CONTRAST, 0, 0, 1], np.ones(count))
    ctf = Ctf(defocus * (1 + 0.03 * astigmatism), defocus * (1 - 0.03 * astigmatism), 180 * angle, *constants)
    rot, psi = rng.uniform(-np.pi, np.pi, (2, count))
    even, near_top = np.arccos(rng.uniform(-1, 1, count)), rng.rayleigh(_TOP_VIEW_RADIANS, count)
    turns = Rotation.from_euler("ZYZ", np.stack([rot, np.where(rng.random(count) < top_share, near_top, even), psi], 1))
    poses = Poses(turns.as_matrix(), rng.normal(0, shift_angstroms, (count, 2)))
    return Truth(poses, ctf, rng.choice(len(shares), count, p=shares), micrographs)


def simulate_images(
    maps: Real, pixel_angstroms: float, truth: Truth, snr: float, coloured: bool, rng: np.random.Generator
) -> Iterator[tuple[slice, Real]]:
    """Runs of images with noise of variance 1. `snr` is the signal's variance over the whole box; inf adds no noise."""
    count, box = len(truth.states), maps.shape[-1]
    plane, projector, box_angstroms = full_plane(box), Projector(maps), box * pixel_angstroms
    poses = pose_array(truth.poses.rotations, truth.poses.origins_angstroms / box_angstroms, truth.states)
    terms = ctf_terms(truth.ctf, count, box_angstroms)

    def clean(rows: slice) -> Real:
        spectra: Complex = plane.shifted(projector.slices(poses[rows], plane), -poses["shift"][rows])
        return plane.images(spectra * ctf_values(terms[rows], plane))

    gain = np.sqrt(snr / clean(slice(None, None, 1 + count // 200)).var()) if np.isfinite(snr) else 1
    frequencies = np.hypot(*np.meshgrid(*[fft.fftfreq(box, pixel_angstroms)] * 2))
    power = 1 + 3 * coloured / (1 + (frequencies * _NOISE_KNEE_ANGSTROMS) ** 2)
    colour = np.sqrt(power / power.mean())[:, : box // 2 + 1].astype(np.float32)

    def noisy(job: tuple[slice, np.random.Generator]) -> Real:
        images = clean(job[0]) * np.float32(gain)
        if np.isfinite(snr):
            images += fft.irfft2(fft.rfft2(job[1].standard_normal(images.shape, np.float32)) * colour, (box, box))
        return images

    batches = runs(count, _PIXELS_PER_BATCH // box**2)
    jobs = list(zip(batches, rng.spawn(len(batches)), strict=True))
    for some in runs(len(jobs), 2 * core_count()):
        yield from zip(batches[some], parallel_map(noisy, jobs[some]), strict=True)
