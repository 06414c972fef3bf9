"""Soft masks, and the extent of a particle."""

import numpy as np

from frazil.data import Real


def distances(shape: tuple[int, ...]) -> Real:
    """From the centre, in voxels."""
    z, y, x = (np.arange(size, dtype=np.float32) - size // 2 for size in shape)
    return np.sqrt(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2)


def soft_edge(outside: Real, width: float) -> Real:
    """1 where `outside` is at most 0, and a raised cosine down to 0 at `width`."""
    return (1 + np.cos(np.float32(np.pi) * np.clip(outside / np.float32(width), 0, 1))) / 2


def sphere_mask(shape: tuple[int, ...], diameter_boxes: float) -> Real:
    """The edge lies outside the diameter where the box leaves room for it."""
    size = shape[-1]
    width = max(0.05 * diameter_boxes * size, 2.0)
    return soft_edge(distances(shape) - np.float32(min(diameter_boxes * size / 2, (size - width) / 2)), width)


def solvent_level(values: Real) -> float:
    """The median of the map's outermost spherical layer."""
    radius, size = distances(values.shape), values.shape[-1]
    return float(np.median(values[(radius > size / 2 - 1.5) & (radius < size / 2)]))


def diameter_boxes(blurred: Real) -> float:
    """The width of the centred sphere that holds a smooth map's density, with a margin for its faint parts."""
    above = np.maximum(blurred - solvent_level(blurred), 0)
    typical = (above**3).sum() / (above**2).sum()
    reach = np.quantile(distances(blurred.shape)[above > 0.25 * typical], 0.999)
    return min(2.15 * float(reach) / blurred.shape[-1], 1.0)
