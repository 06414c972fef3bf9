"""Sine, cosine and exponential from polynomials. The C library's are not vectorised, and are ten times slower."""

import numpy as np
from numpy import float32 as f32

from frazil.compute.jit import nearest_integer, per_sample

# The odd Taylor terms of sin(2πt) up to t¹¹: within 6e-8 over a quarter of a turn.
_S1, _S3, _S5, _S7, _S9, _S11 = (
    f32((-1) ** n * (2 * np.pi) ** (2 * n + 1) / np.prod(np.arange(1, 2 * n + 2))) for n in range(6)
)


@per_sample
def sin_turns(turns: f32) -> f32:
    """sin(2π turns)."""
    within_half = turns - nearest_integer(turns)
    t = max(min(within_half, f32(0.5) - within_half), f32(-0.5) - within_half)
    t2 = t * t
    return t * (_S1 + t2 * (_S3 + t2 * (_S5 + t2 * (_S7 + t2 * (_S9 + t2 * _S11)))))


@per_sample
def decay(exponent: f32) -> f32:
    """exp(-exponent) within 0.001, for an exponent of 0 or more."""
    t = min(exponent, f32(40)) / f32(8)
    root = f32(1) / (f32(1) + t * (f32(1) + t * (f32(0.5) + t * f32(1 / 6))))
    root *= root
    root *= root
    return root * root


@per_sample
def centred(value: np.complex64, kx: f32, ky: f32, shift_x: f32, shift_y: f32) -> tuple[f32, f32]:
    """Real and imaginary part of a Fourier coefficient once its image has moved by a shift, in boxes."""
    turns = kx * shift_x + ky * shift_y
    cos, sin = sin_turns(turns + f32(0.25)), sin_turns(turns)
    return value.real * cos + value.imag * sin, value.imag * cos - value.real * sin
