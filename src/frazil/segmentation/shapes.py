"""Regions as ellipsoids. The regions run along the last axis, as NumPy is fast only if its inner loops are long."""

from dataclasses import dataclass

import numpy as np

from frazil.data import Index, Real

_POWERS_OF_VOLUME = np.array([[2 / 3], [1]], np.float32)


@dataclass(frozen=True, eq=False)
class Shapes:
    """`centres` are (3, n). `spreads` are (3, 3, n) covariances, which count the spread within a voxel too."""

    angstroms3: Real
    centres: Real
    spreads: Real

    @classmethod
    def of(cls, moments: Real) -> Shapes:
        angstroms3 = moments[:, 3, 3]
        means = moments.T.copy() / angstroms3
        centres = means[3, :3]
        spreads = means[:3, :3] - centres[:, None] * centres + np.eye(3)[:, :, None] / 3
        return cls(*(array.astype(np.float32) for array in (angstroms3, centres, spreads)))

    def take(self, rows: Index) -> Shapes:
        return Shapes(*(array.take(rows, axis=-1) for array in vars(self).values()))

    def turned(self, members: Real, turns: Index) -> Shapes:
        """Each by its own among a group's (order, 3, 3) members."""
        rotations = members.transpose(1, 2, 0).astype(np.float32).take(turns, axis=2)
        spreads = np.einsum("ikn,lkn->iln", np.einsum("ijn,jkn->ikn", rotations, self.spreads), rotations)
        return Shapes(self.angstroms3, np.einsum("ijn,jn->in", rotations, self.centres), spreads)

    def joined(self, other: Shapes) -> Shapes:
        both, step = self.angstroms3 + other.angstroms3, other.centres - self.centres
        own, theirs = self.angstroms3 / both, other.angstroms3 / both
        spreads = own * (self.spreads + step[:, None] * (theirs * step)) + theirs * other.spreads
        return Shapes(both, self.centres + theirs * step, spreads)

    def spread_along(self, steps: Real) -> Real:
        """The variance of the product with each of (3, n) steps."""
        return (np.einsum("ijn,jn->in", self.spreads, steps) * steps).sum(axis=0)

    def log_looseness(self) -> Real:
        """(2, n): the squared radius of gyration, and the volume of the ellipsoid, against the true volume."""
        (a, b, c), (_, d, e), (_, _, f) = self.spreads
        determinants = a * (d * f - e * e) - b * (b * f - c * e) + c * (b * e - c * d)
        return np.log([a + d + f, np.sqrt(np.abs(determinants))]) - np.log(self.angstroms3) * _POWERS_OF_VOLUME
