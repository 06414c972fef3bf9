"""Regions and their contacts, with one node for each set of symmetry mates.

Region (i, g) is node i turned by member g of the point group; where a flat number is needed it is i * order + g.
Without symmetry the order is 1 and every turn is 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frazil.compute.jit import kernel
from frazil.data import Index, Real


@dataclass(frozen=True, eq=False)
class Turns:
    """A point group's rotations, as homogeneous (order, 4, 4) matrices, and its multiplication table."""

    matrices: Real
    product: Index
    inverse: Index

    @classmethod
    def of(cls, rotations: Real) -> Turns:
        order = len(rotations)
        product = ((rotations[:, None] @ rotations).reshape(order, order, 9) @ rotations.reshape(-1, 9).T).argmax(2)
        matrices = np.tile(np.eye(4), (order, 1, 1))
        matrices[:, :3, :3] = rotations
        return cls(matrices, product, product.argmin(axis=1))

    def __len__(self) -> int:
        return len(self.inverse)

    def pairs(self, first: Index, second: Index) -> Index:
        """Pairs of flat region numbers as columns (i, j, g), turned so that the first region is (i, 0)."""
        order = len(self)
        return np.array([first // order, second // order, self.product[self.inverse[first % order], second % order]])

    def turned(self, moments: Real, turns: Index) -> Real:
        if len(self) == 1:
            return moments
        matrices = self.matrices[turns]
        return matrices @ moments @ matrices.transpose(0, 2, 1)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Region (i, turn[i]) lies in segment (segment[i], 0). Its mates lie in that segment's mates."""

    segment: Index
    turn: Index

    @classmethod
    def apart(cls, nodes: int) -> Grouping:
        return cls(np.arange(nodes), np.zeros(nodes, np.int64))

    @property
    def count(self) -> int:
        return int(self.segment.max()) + 1

    def then(self, coarser: Grouping, turns: Turns) -> Grouping:
        return Grouping(coarser.segment[self.segment], turns.product[coarser.turn[self.segment], self.turn])

    def flat(self, turns: Turns) -> Index:
        """The flat number of each region's segment."""
        return (self.segment[:, None] * len(turns) + turns.product[:, turns.inverse[self.turn]].T).ravel()

    def contacts(self, pairs: Index, turns: Turns) -> Index:
        """The contacts between regions, as contacts between their segments."""
        first, second, turn = pairs
        between = turns.product[turns.product[self.turn[first], turn], turns.inverse[self.turn[second]]]
        return np.array([self.segment[first], self.segment[second], between])


@kernel
def _pool(index: Index, sums: Real, peaks: Real, pooled_sums: Real, pooled_peaks: Real) -> None:
    for row, target in enumerate(index):
        if target >= 0:
            for column in range(sums.shape[1]):
                pooled_sums[target, column] += sums[row, column]
            for column in range(peaks.shape[1]):
                pooled_peaks[target, column] = max(pooled_peaks[target, column], peaks[row, column])


@dataclass(frozen=True, eq=False)
class Tally:
    """Rows of statistics that survive merging: columns that add up, and columns that keep their maximum."""

    sums: Real
    peaks: Real

    def pooled(self, index: Index, count: int) -> Tally:
        """Row r goes into row index[r], or nowhere if that is negative."""
        out = Tally(np.zeros((count, self.sums.shape[1])), np.full((count, self.peaks.shape[1]), -10.0))
        sums, peaks = (np.ascontiguousarray(array, float) for array in (self.sums, self.peaks))
        _pool(np.ascontiguousarray(index, np.int64), sums, peaks, out.sums, out.peaks)
        return out


def summed(rows: Real, index: Index, count: int) -> Real:
    return Tally(rows, rows[:, :0]).pooled(index, count).sums


def means_by(rows: Real, index: Index, weights: Real | None = None) -> Real:
    """The weighted mean of the rows for each number in `index`."""
    weights = np.ones(len(rows)) if weights is None else weights
    totals = np.bincount(index, weights)
    return summed(rows * weights[:, None], index, len(totals)) / (totals[:, None] + 1e-300)


def is_internal(pairs: Index) -> Index:
    return (pairs[0] == pairs[1]) & (pairs[2] == 0)


def contact_keys(pairs: Index, nodes: int, turns: Turns) -> Index:
    """A number for each contact, the same whichever way round it is listed."""
    (first, second, turn), order = pairs, len(turns)
    return np.minimum((first * nodes + second) * order + turn, (second * nodes + first) * order + turns.inverse[turn])


def distinct_contacts(pairs: Index, nodes: int, turns: Turns) -> tuple[Index, Index]:
    """Each contact once, in order of key, and where each given one went: -1 for that of a region with itself."""
    outer, index, order = ~is_internal(pairs), np.full(pairs.shape[1], -1), len(turns)
    keys, index[outer] = np.unique(contact_keys(pairs, nodes, turns)[outer], return_inverse=True)
    return np.array([keys // (order * nodes), keys // order % nodes, keys % order]), index


@dataclass(frozen=True, eq=False)
class Graph:
    """Column (i, j, g) of `pairs` says that region (i, 0) touches (j, g); `contacts` has a row for it.

    `moments` is (nodes, 4, 4): the integral of p pᵀ over region (i, 0), for p = (z, y, x, 1) in Å from the centre.
    """

    turns: Turns
    regions: Tally
    moments: Real
    pairs: Index
    contacts: Tally

    def __len__(self) -> int:
        return len(self.moments)

    def contacts_between(self, first: Index, second: Index) -> Index:
        """The contact of each pair of flat regions, or -1 where they do not touch."""
        keys, wanted = (contact_keys(p, len(self), self.turns) for p in (self.pairs, self.turns.pairs(first, second)))
        return np.where(np.isin(wanted, keys), np.searchsorted(keys, wanted), -1)

    def contracted(self, grouping: Grouping) -> Graph:
        count = grouping.count
        flat = self.turns.turned(self.moments, grouping.turn).reshape(-1, 16)
        moments = summed(flat, grouping.segment, count).reshape(-1, 4, 4)
        pairs, index = distinct_contacts(grouping.contacts(self.pairs, self.turns), count, self.turns)
        contacts = self.contacts.pooled(index, pairs.shape[1])
        return Graph(self.turns, self.regions.pooled(grouping.segment, count), moments, pairs, contacts)

    @cached_property
    def boundaries(self) -> Tally:
        """Each node's contacts, pooled."""
        first, second = (self.contacts.pooled(ends, len(self)) for ends in self.pairs[:2])
        return Tally(first.sums + second.sums, np.maximum(first.peaks, second.peaks))

    def joined(self, chosen: Index, most_joins: int | None = None, in_twos: bool = False) -> Grouping:
        """Join along the `chosen` contacts in turn, but never a region with its own mate. Segments are connected."""
        nodes = Grouping.apart(len(self))
        parent, turn, size = nodes.segment, nodes.turn, np.ones(len(self), np.int64)
        limit = len(self) if most_joins is None else most_joins
        _join(self.pairs, chosen, self.turns.product, self.turns.inverse, limit, in_twos, parent, turn, size)
        roots = np.cumsum(parent == np.arange(len(self))) - 1
        return Grouping(roots[parent], turn)

    def within(self, grouping: Grouping) -> Index:
        """Which contacts lie inside a segment."""
        return is_internal(grouping.contacts(self.pairs, self.turns))


@kernel
def _join(
    pairs: Index,
    chosen: Index,
    product: Index,
    inverse: Index,
    most_joins: int,
    in_twos: bool,
    parent: Index,
    turn: Index,
    size: Index,
) -> None:
    """Union-find in which region (i, turn[i]) is joined to (parent[i], 0). Parents end as roots."""
    for contact in chosen:
        if most_joins <= 0:
            break
        a, b, turn_a, turn_b = pairs[0, contact], pairs[1, contact], 0, 0
        while parent[a] != a:
            a, turn_a = parent[a], product[turn[a], turn_a]
        while parent[b] != b:
            b, turn_b = parent[b], product[turn[b], turn_b]
        if a == b or (in_twos and size[a] + size[b] > 2):
            continue
        between = product[product[turn_a, pairs[2, contact]], inverse[turn_b]]
        if size[a] < size[b]:
            a, b, between = b, a, inverse[between]
        parent[b], turn[b] = a, between
        size[a] += size[b]
        most_joins -= 1
    for node in range(len(parent)):
        while parent[parent[node]] != parent[node]:
            turn[node] = product[turn[parent[node]], turn[node]]
            parent[node] = parent[parent[node]]
