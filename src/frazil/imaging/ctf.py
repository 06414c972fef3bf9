"""The contrast transfer function, with RELION's signs: positive at low frequency."""

import numpy as np
from numpy import float32 as f32

from frazil.compute.jit import per_sample, portable, samples, tasks
from frazil.data import Ctf, Flags, Real
from frazil.imaging.aberrations import wavelength_angstroms
from frazil.imaging.plane import Plane
from frazil.imaging.waves import sin_turns

_XX, _XY, _YY, _QUARTIC, _CONSTANT, _SCALE, _DECAY, _PER_DEFOCUS = range(8)


def ctf_terms(ctf: Ctf | None, count: int, box_angstroms: float) -> Real:
    """(particles, 8): the phase in turns as a polynomial in cycles per box, the envelope, and the phase's change
    with the defocus. None gives CTF = 1.
    """
    terms = np.zeros((count, 8), np.float32)
    if ctf is None:
        terms[:, _CONSTANT], terms[:, _SCALE] = 0.25, 1
        return terms
    wavelength = wavelength_angstroms(ctf.kilovolts)
    turns_per_defocus = wavelength / (2 * box_angstroms**2)
    mean = turns_per_defocus * (ctf.defocus_u_angstroms + ctf.defocus_v_angstroms) / 2
    deviation = turns_per_defocus * (ctf.defocus_u_angstroms - ctf.defocus_v_angstroms) / 2
    twice_angle = 2 * np.radians(ctf.defocus_angle_degrees)
    terms[:, _XX] = mean + deviation * np.cos(twice_angle)
    terms[:, _XY] = 2 * deviation * np.sin(twice_angle)
    terms[:, _YY] = mean - deviation * np.cos(twice_angle)
    terms[:, _QUARTIC] = -ctf.spherical_aberration_mm * 1e7 * wavelength**3 / (4 * box_angstroms**4)
    terms[:, _CONSTANT] = ctf.phase_shift_degrees / 360 + np.arcsin(ctf.amplitude_contrast) / (2 * np.pi)
    terms[:, _SCALE] = ctf.scale
    terms[:, _DECAY] = ctf.bfactor_angstroms2 / (4 * box_angstroms**2)
    terms[:, _PER_DEFOCUS] = turns_per_defocus
    return terms


def has_defocus(terms: Real) -> Flags:
    return terms[:, _PER_DEFOCUS] != 0


def refocused(terms: Real, angstroms: Real | float) -> Real:
    changed = terms.copy()
    changed[:, [_XX, _YY]] += (terms[:, _PER_DEFOCUS] * angstroms)[:, None]
    return changed


@per_sample
def _oscillation(terms: Real, kx: f32, ky: f32, extra_turns: f32) -> f32:
    k2 = kx * kx + ky * ky
    defocus = terms[_XX] * kx * kx + terms[_XY] * kx * ky + terms[_YY] * ky * ky
    return terms[_SCALE] * sin_turns(defocus + terms[_QUARTIC] * k2 * k2 + terms[_CONSTANT] + extra_turns)


@portable
def _oscillations(terms: Real, kx: Real, ky: Real, extra_turns: Real, values: Real) -> None:
    for image in tasks(0, len(terms)):
        own, row = terms[image], values[image]
        for pixel in samples(len(kx)):
            row[pixel] = _oscillation(own, kx[pixel], ky[pixel], extra_turns[pixel])


def ctf_values(terms: Real, plane: Plane, extra_turns: Real | None = None) -> Real:
    """(images, 8) -> (images, pixels), on the same device. `extra_turns` is added to each pixel's phase."""
    values = np.empty((len(terms), len(plane)), np.float32, like=terms)
    _oscillations(terms, plane.kx, plane.ky, np.zeros_like(plane.kx) if extra_turns is None else extra_turns, values)
    if terms[:, _DECAY].any():
        values *= np.exp(-terms[:, _DECAY, None] * np.asarray(plane.kx**2 + plane.ky**2, like=terms))
    return values
