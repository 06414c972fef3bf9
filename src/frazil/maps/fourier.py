"""Transforms of maps, their shells, and filters that depend on the radius alone."""

from functools import lru_cache

import numpy as np
from scipy import fft

from frazil.compute.device import enlarged, to_host
from frazil.compute.threads import runs
from frazil.data import Complex, Index, Real

_VOXELS_PER_SLAB = 2**17
_STEPS_PER_SHELL = 8


def transform(values: Real) -> Complex:
    return fft.rfftn(values)


def inverse(spectrum: Complex) -> Real:
    return fft.irfftn(spectrum, (*spectrum.shape[:2], spectrum.shape[1]))


@lru_cache(maxsize=2)
def radii(shape: tuple[int, ...]) -> Real:
    """The length of each frequency, in cycles per box, for a spectrum of this shape."""
    z, y = (fft.fftfreq(size, 1 / size).astype(np.float32) for size in shape[:2])
    x = np.arange(shape[2], dtype=np.float32)
    return np.sqrt(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2)


@lru_cache(maxsize=2)
def shells(shape: tuple[int, ...]) -> Index:
    return np.rint(radii(shape)).astype(np.int16)


def shell_sums(values: Real) -> Real:
    """Sums over the whole sphere, for shells 0 to N//2, of something that is given on half of it."""
    index, size = np.asarray(shells(values.shape), like=values), values.shape[1]
    # In slabs, because bincount widens both of its arguments to 64 bits.
    slabs = runs(len(values), enlarged(_VOXELS_PER_SLAB) // values[0].size)
    total = 2 * np.stack([np.bincount(index[slab].ravel(), values[slab].ravel(), size) for slab in slabs]).sum(axis=0)
    for own_mate in [0] if size % 2 else [0, -1]:
        total -= np.bincount(index[..., own_mate].ravel(), values[..., own_mate].ravel(), size)
    return to_host(total)[: size // 2 + 1]


def shell_sizes(shape: tuple[int, ...]) -> Real:
    """How many independent real numbers each shell holds, for a map of this shape."""
    return shell_sums(np.ones((*shape[:2], shape[2] // 2 + 1), np.float32))


def cross_power(first: Complex, second: Complex) -> Real:
    return shell_sums(first.real * second.real + first.imag * second.imag)


@lru_cache(maxsize=2)
def _fine_shells(shape: tuple[int, ...]) -> Index:
    return np.rint(_STEPS_PER_SHELL * radii(shape)).astype(np.int16)


def filtered(spectrum: Complex, gains: Real) -> Complex:
    """Apply a gain per shell, interpolated between shells, and 0 from one shell past the last."""
    places = np.arange(_STEPS_PER_SHELL * spectrum.shape[1]) / _STEPS_PER_SHELL
    fine = np.asarray(np.interp(places, np.arange(len(gains) + 1), np.append(gains, 0)), np.float32, like=spectrum)
    return spectrum * fine[_fine_shells(spectrum.shape)]


def low_pass(values: Real, last_radius: float, edge_share: float = 0.25) -> Real:
    """Nothing at all is left beyond this radius, in cycles per box. The fade takes the share `edge_share` of it."""
    spectrum = transform(values)
    edge = np.clip((radii(spectrum.shape) / np.float32(last_radius) - 1) / np.float32(edge_share) + 1, 0, 1)
    return inverse(spectrum * (1 + np.cos(np.float32(np.pi) * edge)) / 2)


def refiltered(values: Real, gains: Real) -> Real:
    """`filtered`, from a map to a map."""
    return inverse(filtered(transform(values), gains))
