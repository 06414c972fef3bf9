"""A point group, applied to the sums of a backprojection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy import float32 as f32

from frazil.compute.device import in_parts
from frazil.compute.jit import blocks, per_sample, portable, stack_array, tasks
from frazil.data import Index, Real
from frazil.imaging.symmetry import point_group
from frazil.imaging.trilinear import BLOCK, Axes, Triple, gather_cells, in_plane, locate, scaled_axes


@per_sample
def _mate(terms: Index, x: int, y: int, z: int) -> int:
    """The flat index of a voxel's mate, or -1 if that is in the half which is not stored."""
    stored = terms[0] * x + terms[1] * y + terms[2] * z >= 0
    return terms[3] * x + terms[4] * y + terms[5] * z + terms[6] if stored else -1


@per_sample
def _voxels_along(row: Triple) -> int:
    """A coordinate that a turn only swaps or negates stays on the lattice, and needs no interpolation."""
    return 1 if abs(row[0]) + abs(row[1]) + abs(row[2]) == 1 else 2


@per_sample
def _add_turned(
    source: Real, shape: tuple[int, ...], turn: Axes, xs: Index, count: int, y: f32, z: f32, sums: Real
) -> None:
    """Add the source's values at the turned places of some voxels of a line to `sums` (3, voxels)."""
    cells, signs = stack_array((1, BLOCK), np.int32)[0], stack_array((1, BLOCK), f32)[0]
    voxels, shares = stack_array((4, BLOCK), f32), stack_array((6, BLOCK), f32)
    for j in range(count):
        px, py, pz = in_plane(turn, f32(xs[j]), y)
        px, py, pz = px + turn[0][2] * z, py + turn[1][2] * z, pz + turn[2][2] * z
        cells[j], fx, fy, fz, signs[j] = locate(px, py, pz, shape)
        shares[0, j], shares[2, j], shares[4, j] = f32(1) - fx, f32(1) - fy, f32(1) - fz
        shares[1, j], shares[3, j], shares[5, j] = fx, fy, fz
    for dz in range(_voxels_along(turn[2])):
        for dy in range(_voxels_along(turn[1])):
            for dx in range(_voxels_along(turn[0])):
                gather_cells(source[4 * ((dz * shape[1] + dy) * shape[2] + dx) :], cells, count, 4, voxels)
                for j in range(count):
                    share = shares[dx, j] * shares[2 + dy, j] * shares[4 + dz, j]
                    sums[0, j] += share * voxels[0, j]
                    sums[1, j] += share * voxels[1, j] * signs[j]
                    sums[2, j] += share * voxels[2, j]


@portable
def _sum_over_turns(
    source: Real, shape: tuple[int, ...], turns: Real, mates: Index, radius: float, first: int, stop: int, target: Real
) -> None:
    """Sum the source at the turned places of the last voxel of each set of mates, and write that to them all."""
    middle, xs, sums = (shape[1] - 1) // 2, stack_array((1, BLOCK), np.int32)[0], stack_array((3, BLOCK), f32)
    for line in tasks(first, stop):
        z, y = line // shape[1] - middle, line % shape[1] - middle
        room = radius * radius - y * y - z * z
        length = int(math.sqrt(room)) + 1 if room > 0 else 0
        for start in blocks(0, length, BLOCK):
            count = 0
            for x in range(start, min(start + BLOCK, length)):
                xs[count], sums[0, count], sums[1, count], sums[2, count] = x, 0, 0, 0
                count += 1
                for mate in range(1, len(mates)):
                    if _mate(mates[mate], x, y, z) > line * shape[2] + x:
                        count -= 1
                        break
            for turn in range(len(turns)):
                _add_turned(source, shape, scaled_axes(turns[turn], f32(1)), xs, count, f32(y), f32(z), sums)
            for mate in range(len(mates)):
                for j in range(count):
                    at = 4 * _mate(mates[mate], xs[j], y, z)
                    if at >= 0:
                        target[at], target[at + 1] = sums[0, j], f32(mates[mate, 7]) * sums[1, j]
                        target[at + 2] = sums[2, j]


@dataclass(frozen=True)
class Symmetriser:
    """The group as its `exact` turns, which map the lattice onto itself, and one turn from each of their `cosets`.

    The exact turns are summed first. They also say which voxels end up equal, so only one of those is computed:
    the 60 turns of an icosahedron take 1.4 interpolations for each voxel.
    """

    exact: Real
    cosets: Real

    @staticmethod
    @cache
    def of(group: str) -> Symmetriser:
        turns = point_group(group).rotations
        exact = np.rint(turns[np.isclose(turns, np.rint(turns)).all(axis=(1, 2))])
        cosets = turns[:1]
        for turn in turns:
            if not np.isclose(exact[:, None] @ cosets, turn).all(axis=(2, 3)).any():
                cosets = np.concatenate([cosets, turn[None]])
        return Symmetriser(exact, cosets)

    @property
    def interpolations(self) -> tuple[float, float, float]:
        """How often a sample has been interpolated along z, y and x on average, its insertion included."""
        blurred = ~np.isclose(self.cosets, np.rint(self.cosets)).all(axis=2)
        x, y, z = 1 + (np.abs(self.exact) @ blurred.mean(axis=0)).mean(axis=0)
        return z, y, x

    def _mates(self, shape: tuple[int, ...]) -> Index:
        """For each exact turn and its Friedel mate: the terms of x, those of the flat index, and the sign."""
        signs, steps = np.repeat([1, -1], len(self.exact)), np.array([1, shape[2], shape[1] * shape[2]])
        turns = np.tile(self.exact, (2, 1, 1)) * signs[:, None, None]
        centre = np.full(len(turns), (shape[1] - 1) // 2 * steps[1:].sum())
        return np.column_stack([turns[:, 0], steps @ turns, centre, signs]).astype(np.intp)

    def apply(self, grids: Sequence[Real], radius_voxels: float = math.inf) -> None:
        """In place and out to a radius, on (z, y, x, 4) each. Their planes at x = 0 must be complete."""
        shape = grids[0].shape[:3]
        radius = min(radius_voxels, shape[2] - 1.01)  # The outermost voxels would be turned off the grid.
        mates, spare = self._mates(shape), np.empty(grids[0].size * (len(self.cosets) > 1), f32, like=grids[0])
        for sums in (grid.reshape(-1) for grid in grids):
            for source, turns in ((sums, self.exact), (spare, self.cosets)):
                if len(turns) > 1:
                    if source is spare:
                        spare[:] = sums
                    work = partial(_sum_over_turns, source, shape, turns.round(12).astype(f32), mates, radius)
                    in_parts(shape[0] * shape[1], lambda first, stop: work(first, stop, sums))  # noqa: B023
