"""Restoring high-resolution contrast (Rosenthal and Henderson 2003)."""

from dataclasses import dataclass

import numpy as np

from frazil.data import Map, Real
from frazil.maps import fourier

# Coarser than this, the amplitudes show the molecule's shape and not the fall-off.
_FIT_FROM_ANGSTROMS = 10.0
# Over a shorter range, one bump in the molecule's own spectrum sets the slope.
_FEWEST_FIT_SHELLS, _FIT_TO_AT_LEAST_ANGSTROMS = 4, 7.5
_EDGE_SHELLS = 2


@dataclass(frozen=True)
class Guinier:
    """The signal's log amplitude per shell. The line is fitted to the `fitted` shells; `bfactor` would flatten it."""

    inverse_angstroms2: Real
    log_amplitudes: Real
    fitted: slice
    bfactor_angstroms2: float | None
    intercept: float | None


def signal_weights(curve: Real) -> Real:
    """The correlation of the full map with the truth, from the FSC of its halves."""
    positive = np.clip(curve, 0, 1)
    return np.sqrt(2 * positive / (1 + positive))


def guinier_fit(masked: Map, curve: Real, last_radius: float) -> Guinier:
    spectrum = fourier.transform(masked.values)
    power = fourier.cross_power(spectrum, spectrum) / fourier.shell_sizes(masked.values.shape)
    log_amplitudes = np.log(np.sqrt(power) * np.maximum(signal_weights(curve), 1e-2) + 1e-30)
    s2 = (np.arange(len(curve)) / masked.box_angstroms) ** 2
    fitted = slice(int(np.ceil(masked.box_angstroms / _FIT_FROM_ANGSTROMS)), min(int(last_radius) + 1, len(curve) - 1))
    if len(s2[fitted]) < _FEWEST_FIT_SHELLS or masked.box_angstroms / last_radius > _FIT_TO_AT_LEAST_ANGSTROMS:
        return Guinier(s2, log_amplitudes, fitted, None, None)
    slope, intercept = np.polyfit(s2[fitted], log_amplitudes[fitted], 1)
    return Guinier(s2, log_amplitudes, fitted, 4 * float(slope), float(intercept))


def sharpen(density: Map, curve: Real, last_radius: float, bfactor_angstroms2: float) -> Real:
    """Weight by the FSC, apply exp(-B s²/4), and cut off at the resolution. A negative B sharpens."""
    shells = np.arange(min(len(curve), int(last_radius) + _EDGE_SHELLS))
    edge = np.cos(np.pi / 2 * np.clip((shells - last_radius) / _EDGE_SHELLS + 0.5, 0, 1)) ** 2
    gains = signal_weights(curve[shells]) * np.exp(-bfactor_angstroms2 * (shells / density.box_angstroms) ** 2 / 4)
    return fourier.refiltered(density.values, gains * edge)
