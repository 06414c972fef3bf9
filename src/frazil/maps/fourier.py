"""Transforms of maps, their shells, and filters that depend on the radius alone."""

from functools import lru_cache

import numpy as np
from scipy import fft

from frazil.compute.threads import free_cores
from frazil.data import Complex, Index, Real


def transform(values: Real) -> Complex:
    return fft.rfftn(values, workers=free_cores())


def inverse(spectrum: Complex) -> Real:
    return fft.irfftn(spectrum, (*spectrum.shape[:2], spectrum.shape[1]), workers=free_cores())


@lru_cache(maxsize=2)
def radii(shape: tuple[int, ...]) -> Real:
    """The length of each frequency, in cycles per box, for a spectrum of this shape."""
    z, y = (fft.fftfreq(size, 1 / size).astype(np.float32) for size in shape[:2])
    x = np.arange(shape[2], dtype=np.float32)
    return np.sqrt(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2)


@lru_cache(maxsize=2)
def shells(shape: tuple[int, ...]) -> Index:
    return np.rint(radii(shape)).astype(np.intp)


def shell_sums(values: Real) -> Real:
    """Sums over the whole sphere, for shells 0 to N//2, of something that is given on half of it."""
    index, size = shells(values.shape), values.shape[1]
    total = 2 * np.bincount(index.ravel(), values.ravel())
    for own_mate in [0] if size % 2 else [0, -1]:
        total -= np.bincount(index[..., own_mate].ravel(), values[..., own_mate].ravel(), len(total))
    return total[: size // 2 + 1]


def shell_sizes(shape: tuple[int, ...]) -> Real:
    """How many independent real numbers each shell holds, for a map of this shape."""
    return shell_sums(np.ones((*shape[:2], shape[2] // 2 + 1), np.float32))


def cross_power(first: Complex, second: Complex) -> Real:
    return shell_sums(first.real * second.real + first.imag * second.imag)


def filtered(spectrum: Complex, gains: Real) -> Complex:
    """Apply a gain per shell, interpolated between shells, and 0 from one shell past the last."""
    radius = radii(spectrum.shape)
    fine = np.interp(np.arange(8 * len(gains) + 1) / 8, np.arange(len(gains) + 1), np.append(gains, 0))
    return spectrum * fine.astype(np.float32).take((8 * radius + 0.5).astype(np.int32), mode="clip")


def low_pass(values: Real, last_radius: float, edge_share: float = 0.25) -> Real:
    """Nothing at all is left beyond this radius, in cycles per box. The fade takes the share `edge_share` of it."""
    spectrum = transform(values)
    edge = np.clip((radii(spectrum.shape) / np.float32(last_radius) - 1) / np.float32(edge_share) + 1, 0, 1)
    return inverse(spectrum * (1 + np.cos(np.float32(np.pi) * edge)) / 2)


def refiltered(values: Real, gains: Real) -> Real:
    """`filtered`, from a map to a map."""
    return inverse(filtered(transform(values), gains))
