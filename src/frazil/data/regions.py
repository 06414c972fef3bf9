"""Where chosen voxels lie."""

import numpy as np

from frazil.data.arrays import Flags, Index, Real

type Box = tuple[slice, ...]


def padded(box: Box, padding: int, shape: tuple[int, ...]) -> Box:
    return tuple(slice(max(s.start - padding, 0), min(s.stop + padding, n)) for s, n in zip(box, shape, strict=True))


def bounds(mask: Flags, padding: int = 0) -> Box:
    """The box around a 3D mask that is not empty."""
    rows = mask.any(axis=2)
    used = map(np.flatnonzero, (rows.any(axis=1), rows.any(axis=0), mask.any(axis=(0, 1))))
    return padded(tuple(slice(int(places[0]), int(places[-1]) + 1) for places in used), padding, mask.shape)


def highest_rows(values: Real, index: Index, count: int) -> Index:
    """For each number below `count`, its row of `index` with the highest value: the last such, or 0 if it has none."""
    highest, rows = np.full(count, -np.inf, values.dtype), np.zeros(count, np.int64)
    np.maximum.at(highest, index, values)
    winners = np.flatnonzero(values == highest[index])
    np.maximum.at(rows, index[winners], winners)
    return rows
