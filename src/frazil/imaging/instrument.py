"""What sets one optics group's images apart from the plain model, and how that is undone or modelled."""

from dataclasses import dataclass

import numpy as np

from frazil.compute.device import to_host
from frazil.data import Complex, CtfState, Particles, Real
from frazil.imaging.aberrations import coma_per_mrad, odd_phase, zernike_phase
from frazil.imaging.ctf import ctf_values
from frazil.imaging.plane import Plane, full_plane

# Cropping after the multiplication leaks about this much noise into the zeros of a premultiplied image.
_PREMULTIPLIED_NOISE_FLOOR = 0.02


@dataclass(frozen=True)
class Instrument:
    """Magnification, another grid and odd aberrations are undone as images are read. The rest is in the transfer.

    The arrays have a value for each pixel of the job's plane, and are None where they would change nothing.
    `radians` is (2, pixels): the frequency (x, y) of the stored image that holds that pixel. `coma` is
    `coma_per_mrad` for frequencies in cycles per box.
    """

    ctf_state: CtfState = "plain"
    radians: Real | None = None
    factors: Complex | None = None
    even_turns: Real | None = None
    coma: float = 0.0

    @classmethod
    def of(cls, particles: Particles, row: int) -> Instrument:
        optics, plane = particles.optics[particles.optics_index[row]], full_plane(particles.box)
        sx, sy = np.stack([plane.kx, plane.ky]).astype(float) / (particles.box * particles.pixel_angstroms)
        radians = 2 * np.pi * optics.pixel_angstroms * np.linalg.solve(optics.magnification, [sx, sy])
        factors = np.ones(len(plane), complex)
        on_grid = optics.box == plane.box and np.allclose(
            radians * (plane.box / (2 * np.pi)), [plane.kx, plane.ky], atol=0.01
        )
        if not on_grid:
            factors *= (np.abs(radians) < np.pi).all(axis=0) * (optics.pixel_angstroms / particles.pixel_angstroms) ** 2
        coma = 0.0
        if particles.ctf is not None:
            microscope = particles.ctf.kilovolts[row], particles.ctf.spherical_aberration_mm[row]
            factors *= np.exp(-1j * odd_phase(optics, *microscope, sx, sy))
            coma = coma_per_mrad(*microscope) / (particles.box * particles.pixel_angstroms) ** 3
        even_turns = (zernike_phase(optics.even_zernike, False, sx, sy) / (-2 * np.pi)).astype(np.float32)
        return cls(
            optics.ctf_state,
            None if on_grid else radians,
            None if (factors == 1).all() else factors.astype(np.complex64),
            even_turns if even_turns.any() and particles.ctf is not None else None,
            coma,
        )

    def tilt_phases(self, plane: Plane) -> Real:
        """The radians that a further mrad of beam tilt along x and along y would add, (2, pixels)."""
        return self.coma * (plane.kx**2 + plane.ky**2) * np.stack([plane.kx, plane.ky], dtype=float)

    def transform(self, images: Real, ctf_terms: Real, plane: Plane) -> Complex:
        """(images, y, x) -> (images, pixels) on the job's plane, and on the images' device."""
        if self.radians is None:
            spectra = plane.transform(images)
        else:
            spectra = np.asarray(self._resampled(to_host(images), plane), like=images)
        if self.factors is not None:
            spectra *= np.asarray(self.factors[: len(plane)], like=spectra)
        if self.ctf_state == "premultiplied":
            spectra /= self._noise_gain(ctf_values(np.asarray(ctf_terms, like=spectra), plane, self.even_turns))
        return spectra

    def _resampled(self, images: Real, plane: Plane) -> Complex:
        import finufft

        assert self.radians is not None
        radians = self.radians[:, : len(plane)]
        # What lies outside the job's box would wrap around into it.
        box, cycles_per_pixel = images.shape[-1], radians[0, (plane.kx == 1) & (plane.ky == 0)][0] / (2 * np.pi)
        if (margin := box // 2 - int(np.ceil(0.51 / cycles_per_pixel))) > 0:
            images = images[:, margin:-margin, margin:-margin]
        x, y = np.clip(radians, -np.pi, np.pi).astype(np.float32)
        return finufft.nufft2d2(y, x, images.astype(np.complex64), isign=-1, eps=1e-4, nthreads=1)

    @staticmethod
    def _noise_gain(ctf: Real) -> Real:
        return np.sqrt(ctf**2 + np.float32(_PREMULTIPLIED_NOISE_FLOOR))

    def transfer(self, ctf_terms: Real, plane: Plane) -> Real:
        """What the specimen's transform is multiplied by in the result of `transform`: (images, pixels)."""
        ctf = ctf_values(ctf_terms, plane, self.even_turns)
        if self.ctf_state == "phase-flipped":
            np.abs(ctf, out=ctf)
        elif self.ctf_state == "premultiplied":
            ctf *= ctf / self._noise_gain(ctf)
        if self.radians is not None and self.factors is not None:
            ctf *= np.asarray(self.factors[: len(plane)] != 0, like=ctf)
        return ctf
