"""Beam tilt and Zernike terms, as phases in radians at frequencies (sx, sy) in 1/Å."""

import itertools
import math

import numpy as np

from frazil.data import Optics, Real


def wavelength_angstroms(kilovolts: Real | float) -> Real:
    volts = np.multiply(kilovolts, 1e3)
    return 12.2643247 / np.sqrt(volts * (1 + 0.978466e-6 * volts))


def zernike_phase(coefficients: tuple[float, ...], odd: bool, sx: Real, sy: Real) -> Real:
    """Unnormalised terms of one parity, by rising order n and then by rising m."""
    radius, angle, phase = np.hypot(sx, sy), np.arctan2(sy, sx), np.zeros(sx.shape)
    orders = ((n, m) for n in itertools.count(odd, 2) for m in range(-n, n + 1, 2))
    for coefficient, (n, m) in zip(coefficients, orders, strict=False):
        spare = (n - abs(m)) // 2
        radial = sum(
            (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, spare - k) * radius ** (n - 2 * k)
            for k in range(spare + 1)
        )
        phase += coefficient * radial * (np.cos(m * angle) if m >= 0 else np.sin(-m * angle))
    return phase


def coma_per_mrad(kilovolts: float, spherical_aberration_mm: float) -> float:
    """A beam tilt t gives the phase of this times s² (s · t)."""
    return float(-2 * np.pi * spherical_aberration_mm * 1e4 * wavelength_angstroms(kilovolts) ** 2)


def odd_phase(optics: Optics, kilovolts: float, spherical_aberration_mm: float, sx: Real, sy: Real) -> Real:
    """An observed transform carries exp(i times this)."""
    along_tilt = sx * optics.beam_tilt_mrad[0] + sy * optics.beam_tilt_mrad[1]
    coma = coma_per_mrad(kilovolts, spherical_aberration_mm) * (sx**2 + sy**2) * along_tilt
    return coma + zernike_phase(optics.odd_zernike, True, sx, sy)
