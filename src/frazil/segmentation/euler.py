"""Exact Euler characteristics of unions of regions, without going back to the voxels."""

import itertools
from dataclasses import dataclass

import numpy as np

from frazil.compute.jit import kernel
from frazil.data import Index, Real


@kernel
def _count(regions: Index, signs: Real, segment_of: Index, out: Real) -> None:
    for row in range(len(regions)):
        segment, column = segment_of[regions[row, 0]], 1
        while column < regions.shape[1] and segment_of[regions[row, column]] == segment:
            column += 1
        if column == regions.shape[1]:
            out[segment] += signs[row]


@dataclass(frozen=True, eq=False)
class EulerTerms:
    """χ is voxels − face pairs + squares + (−cubes), with 6-connectivity. Each such block counts for a segment
    when all of its voxels lie in it, so blocks are summed by the set of regions that they touch."""

    regions: Index
    signs: Real

    @classmethod
    def of(cls, labels: Index) -> EulerTerms:
        """`labels` holds 1 + the region, and 0 for solvent."""
        padded = np.pad(labels, (0, 1)).astype(np.int32)
        voxels, steps = np.flatnonzero(padded), np.array(padded.strides) // padded.itemsize
        corners = np.array(list(itertools.product((0, 1), repeat=3)))
        around = padded.ravel()[voxels[:, None] + corners @ steps]
        whole, rows, signs = np.zeros(labels.max() + 1), [], []
        for extent in corners:
            blocks, sign = around[:, (corners * extent) @ [4, 2, 1]], (-1.0) ** extent.sum()
            low, high = blocks.min(axis=1), blocks.max(axis=1)
            whole += sign * np.bincount(low[low == high], minlength=len(whole))
            rows.append(blocks[(low > 0) & (low < high)])
            signs.append(np.full(len(rows[-1]), sign))
        alone = np.repeat(np.arange(1, len(whole)), 8).reshape(-1, 8)
        return cls._summed(np.concatenate([*rows, alone]) - 1, np.concatenate([*signs, whole[1:]]))

    @classmethod
    def _summed(cls, regions: Index, signs: Real) -> EulerTerms:
        sets = np.sort(regions, axis=1)
        sets[:, 1:] = np.where(sets[:, 1:] == sets[:, :-1], sets[:, :1], sets[:, 1:])
        sets.sort(axis=1)
        hashes = sets.astype(np.uint64) @ np.random.default_rng(0).integers(2**63, size=8, dtype=np.uint64)
        _, firsts, index = np.unique(hashes, return_index=True, return_inverse=True)
        net = np.bincount(index, signs)
        return cls(np.ascontiguousarray(sets[firsts[net != 0], ::-1], np.int32), net[net != 0])

    def merged(self, region_of: Index) -> EulerTerms:
        """The far fewer terms for larger regions."""
        return self._summed(region_of[self.regions], self.signs)

    def characteristics(self, segment_of: Index) -> Real:
        """For each segment, given each region's segment."""
        out = np.zeros(segment_of.max() + 1)
        _count(self.regions, self.signs, segment_of, out)
        return out
