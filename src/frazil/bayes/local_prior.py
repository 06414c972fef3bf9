"""What is known of a map beyond its spectrum: detail varies from place to place, and matter rises from flat solvent.

Each of these proposes a change to a half map, from that half alone. How much of it is taken in each shell is decided
by how well it predicts the other half. Those few numbers are all that the halves share.
"""

import math
from functools import reduce

import numpy as np
from numpy import float32 as f32

from frazil.bayes.halves import for_both
from frazil.compute.device import to_host
from frazil.compute.jit import accumulate, portable, samples, tasks
from frazil.data import Complex, Flags, Real
from frazil.maps import fourier
from frazil.maps.resample import blur

_BAND_RATIO = 1.35
_WINDOW_WAVELENGTHS = 1.0
_CLEAN_FSC = 0.95
_POOLED_SHARE = 0.1  # Of a shell's radius.
_THRESHOLDS = (0.0, 3.0, 8.0)
_RIDGE = 1e-3


def _local_change(spectrum: Complex, curve: Real, sphere: Real) -> Real:
    """What turns a Wiener filter that was made for the mean signal in `sphere` into one for the signal at each place.

    With FSC F, a band whose local power is ρ times its mean holds 1 - F of noise and the rest of signal. So its
    gain should be 1 - (1 - F) / ρ, where it was F.
    """
    shells, change = np.arange(len(curve)), np.zeros_like(sphere)
    first = max(int(np.argmax(np.append(curve, 0) < _CLEAN_FSC)) - 1, 3)
    bands = max(int(np.log(shells[-1] / first) / np.log(_BAND_RATIO) + 0.5), 0)
    centres = np.geomspace(first, shells[-1], bands + 1)
    power = fourier.cross_power(spectrum, spectrum)[: len(curve)]
    for centre, peak in zip(centres[1:], np.eye(bands + 1)[1:], strict=True):
        gains = np.interp(shells, centres, peak)
        share = f32(np.clip(np.average(curve, weights=power * gains**2 + 1e-30), 0.1, 1))
        band = fourier.inverse(fourier.filtered(spectrum, gains))
        local = blur(band * band, _WINDOW_WAVELENGTHS / centre, len(sphere)) + f32(1e-30)
        noise = (1 - share) * np.vdot(local, sphere) / sphere.sum()
        change += band * (np.maximum(1 - noise / local, 0) / share - 1)
    return change


def _flattenings(values: Real, sphere: Real) -> list[Real]:
    """What levels a map off below each of a few thresholds. Its negative part is taken to be noise, and sets them."""
    below = np.minimum(values, 0)
    noise = math.sqrt(float(np.vdot(below, below)) / max(float((sphere * (below < 0)).sum()), 1))
    return [-np.minimum(values, f32(level * noise) * sphere) for level in _THRESHOLDS]


@portable
def _shell_products(spectra: Complex, totals: Real) -> None:
    """Add the products of every two spectra to the upper triangles of `totals` (sections, shells, spectra²)."""
    count, size = spectra.shape[:2]
    for section in tasks(0, size):
        for row in samples(size):
            z, y = min(section, size - section), min(row, size - row)
            for x in range(spectra.shape[3]):
                shell = int(math.sqrt(f32(x * x + y * y + z * z)) + f32(0.5))
                if shell >= totals.shape[1]:
                    break
                for first in range(count - 1):
                    a = spectra[first, section, row, x]
                    for second in range(first, count):
                        b = spectra[second, section, row, x]
                        accumulate(totals[section, shell], first * count + second, a.real * b.real + a.imag * b.imag)


def _strengths(products: Real, weights: Real) -> Real:
    """(changes, shells): the regression of the last spectrum on the others, over each shell and its neighbours."""
    shells = np.arange(len(products))
    pooling = np.exp(-0.5 * (np.subtract.outer(shells, shells) / (1 + _POOLED_SHARE * shells[:, None])) ** 2)
    upper = np.tensordot(pooling * weights, products, 1)
    gram, targets = (upper + np.triu(upper, 1).mT)[:, :-1, :-1], upper[:, :-1, -1:]
    # The ridge keeps changes that are nearly alike, or next to nothing, from being multiplied up.
    ridge = np.eye(gram.shape[1]) * (_RIDGE * np.trace(gram, axis1=1, axis2=2) + 1e-100)[:, None, None]
    return np.linalg.solve(gram + ridge, targets)[:, :, 0].T


def with_local_prior(
    maps: list[Real], raw: list[Complex], curve: Real, shared: Flags, weights: Real, sphere: Real
) -> list[Real]:
    """The two Wiener-filtered halves, improved. `raw` are their transforms without a prior, masked by the `sphere`.

    The maps are joined in the `shared` shells. Those are left as they are, and proposals are made without the join:
    levelling would spread the noise that they have in common over finer shells.
    """

    def propose(half: int) -> tuple[Complex, Real]:
        spectrum = fourier.transform(maps[half] * sphere)
        spectrum += fourier.filtered(raw[half], curve * shared) - fourier.filtered(spectrum, shared)
        local = _local_change(spectrum, curve, sphere)
        changes = map(fourier.transform, [local, *_flattenings(fourier.inverse(spectrum) + local, sphere)])
        spectra = np.stack([*changes, raw[1 - half] - spectrum])
        totals = np.zeros((len(sphere), len(curve), len(spectra) ** 2), f32, like=sphere)
        _shell_products(spectra, totals)
        return spectra[:-1], to_host(totals).sum(axis=0, dtype=float).reshape(-1, len(spectra), len(spectra))

    proposals = for_both(propose, len(sphere))
    strengths = _strengths(proposals[0][1] + proposals[1][1], weights[: len(curve)]) * ~shared

    def improve(half: int) -> Real:
        return maps[half] + fourier.inverse(
            reduce(np.add, map(fourier.filtered, proposals[half][0], strengths, strict=True))
        )

    return for_both(improve, len(sphere))
