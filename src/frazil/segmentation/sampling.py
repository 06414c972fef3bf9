"""A map's values between its voxels."""

import numpy as np

from frazil.compute.jit import kernel
from frazil.data import Real


@kernel
def _interpolate(values: Real, rotations: Real, centre: Real, offsets: Real, out: Real) -> None:
    depth, height, width = values.shape
    for turn in range(len(rotations)):
        r = rotations[turn]
        for point in range(len(offsets)):
            a, b, c = offsets[point, 0], offsets[point, 1], offsets[point, 2]
            z = min(max(centre[0] + r[0, 0] * a + r[0, 1] * b + r[0, 2] * c, 0.0), depth - 1.001)
            y = min(max(centre[1] + r[1, 0] * a + r[1, 1] * b + r[1, 2] * c, 0.0), height - 1.001)
            x = min(max(centre[2] + r[2, 0] * a + r[2, 1] * b + r[2, 2] * c, 0.0), width - 1.001)
            k, j, i = int(z), int(y), int(x)
            total = 0.0
            for dk in range(2):
                for dj in range(2):
                    low, high = values[k + dk, j + dj, i], values[k + dk, j + dj, i + 1]
                    total += abs(1 - dk - (z - k)) * abs(1 - dj - (y - j)) * (low + (x - i) * (high - low))
            out[turn, point] = total


def turned_values(values: Real, offsets: Real, rotations: Real, centre: Real) -> Real:
    """Trilinear values at turned `offsets` (n, zyx), in voxels, from a centre: (rotations, n). Edges extend."""
    out = np.empty((len(rotations), len(offsets)))
    rotations, centre, offsets = (np.array(array, float, order="C") for array in (rotations, centre, offsets))
    _interpolate(np.ascontiguousarray(values, np.float32), rotations, centre, offsets, out)
    return out


def values_at(values: Real, points: Real) -> Real:
    return turned_values(values, points, np.eye(3)[None], np.zeros(3))[0]
