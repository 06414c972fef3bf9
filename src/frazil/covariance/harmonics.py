"""Spherical harmonics on a Fourier shell, and what a central slice does to them.

A real map's transform has an even real part and an odd imaginary part. So each block of the basis holds the real
harmonics of one parity: degrees `top`, `top` - 2 and so on. All harmonics have a mean square of 1.
"""

import numpy as np
from scipy import special

from frazil.data import Complex, Index, Real


def degrees_of(top: int) -> Index:
    """The degrees on the sphere, and equally the orders on a circle."""
    return np.arange(top % 2, top + 1, 2)


def labels(top: int) -> tuple[Index, Index]:
    """The degree l and order m of each harmonic in a block. Negative orders are sines."""
    degrees, orders = np.array([(d, m) for d in degrees_of(top) for m in range(-d, d + 1)]).T
    return degrees, orders


def on_sphere(top: int, directions: Real) -> Real:
    """(..., xyz) of any length -> (..., harmonics)."""
    x, y, z = np.moveaxis(directions, -1, 0)
    degrees, orders = labels(top)
    legendre = special.sph_legendre_p_all(top, top, np.arctan2(np.hypot(x, y), z))[0][degrees, np.abs(orders)]
    waves = np.exp(1j * np.arctan2(y, x)[..., None] * np.arange(top + 1))
    azimuthal = np.concatenate([waves.real, waves.imag[..., :0:-1]], axis=-1)[..., orders]
    return np.moveaxis(legendre, 0, -1) * azimuthal * np.sqrt(np.where(orders, 8, 4) * np.pi)


def on_circle(top: int, radians: Real) -> Real:
    """(angles,) -> (angles, top + 1): the cosines, then the sines."""
    orders = degrees_of(top)
    return _unpacked(np.exp(1j * np.outer(radians, orders)) * np.sqrt(np.where(orders, 2, 1)), top)


def _unpacked(waves: Complex, top: int) -> Real:
    return np.concatenate([waves.real, waves.imag[:, 1 - top % 2 :]], axis=1)


def turned(coefficients: Real, radians: Real, mirrored: Real) -> Real:
    """Circular coefficients (images, top + 1) once angle φ has moved to `radians` + φ, or - φ where `mirrored`."""
    top = coefficients.shape[1] - 1
    orders = degrees_of(top)
    waves = coefficients[:, : len(orders)].astype(complex)
    waves.imag[:, 1 - top % 2 :] = coefficients[:, len(orders) :] * np.where(mirrored, -1, 1)[:, None]
    return _unpacked(waves * np.exp(1j * np.outer(radians, orders)), top)


def slice_matrices(top: int, rotations: Real) -> Real:
    """The slides' P for one block, (views, top + 1, harmonics): from the sphere to each view's great circle."""
    radians = np.arange(top + 1) * np.pi / (top + 1)
    points = np.stack([np.cos(radians), np.sin(radians)], axis=1) @ rotations[:, :, :2].transpose(0, 2, 1)
    return on_circle(top, radians).T @ on_sphere(top, points) / len(radians)
