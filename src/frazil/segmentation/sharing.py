"""The tracer's weights, shared among the 48 turns and mirrors of its lattice, so that it learns each pattern once.

Each channel stands for a direction, for an axis or for neither, and a turn of the map only permutes the channels.
A matrix is stored as one number for each set of weights that the turns exchange.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from frazil.data import Index, Real
from frazil.segmentation.lattice import LINKS, SCENE_FEATURES, SEEN, TAPS

ANSWER_COUNT = 5
"""The tracer gives so many answers about each of a point's links to its neighbours."""

_TURNS = np.array(
    [
        np.eye(3, dtype=int)[list(axes)] * signs
        for axes in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
)


def _moves(things: Index, signed: bool = True) -> Index:
    """(turns, things): which of these vectors, or axes, each becomes."""
    turned = (things @ _TURNS)[:, :, None]
    return ((turned == things).all(axis=3) | (not signed) & (turned == -things).all(axis=3)).argmax(axis=2)


def _family(vector: tuple[int, int, int], signed: bool) -> Index:
    members = np.unique(vector @ _TURNS, axis=0)
    return _moves(members if signed else members[: len(members) // 2], signed)


def _fixed(count: int) -> Index:
    return np.tile(np.arange(count), (len(_TURNS), 1))


def _beside(first: Index, second: Index) -> Index:
    return np.hstack([first, second + first.shape[1]])


def _for_each(outer: Index, inner: Index) -> Index:
    return (outer[:, :, None] * inner.shape[1] + inner[:, None]).reshape(len(_TURNS), -1)


def _channels(count: int) -> Index:
    """Sets of 48: directions and axes through a cube's faces, corners and edges, and nine with no direction."""
    faces, corners, edges = (1, 0, 0), (1, 1, 1), (1, 1, 0)
    families = [_fixed(2), _family(faces, True), _family(corners, True), _family(faces, False), _family(corners, False)]
    families += [_family(edges, False), _fixed(3), _family(edges, True), _fixed(4)]
    chosen = _fixed(0)
    while chosen.shape[1] + families[0].shape[1] <= count:
        chosen, families = _beside(chosen, families[0]), [*families[1:], families[0]]
    return _beside(chosen, _fixed(count - chosen.shape[1]))


@dataclass(frozen=True, eq=False)
class Sharing:
    """`sources` has each weight's place among those that are stored. `sharers` is (turns, stored weights), with the
    flat place in the matrix that each turn takes it to."""

    sources: Index
    sharers: Index

    @classmethod
    def between(cls, rows: Index, columns: Index) -> Sharing:
        kept, row_of = np.unique(rows.min(axis=0), return_inverse=True)
        firsts = np.array([columns[rows[:, row] == row].min(axis=0) for row in kept])
        row, column = np.nonzero(firsts == np.arange(width := columns.shape[1]))
        places = np.zeros(firsts.shape, np.int32)
        places[row, column] = np.arange(len(row))
        sources = np.take_along_axis(places, firsts, axis=1)[row_of[:, None], columns[rows.argmin(axis=0)]]
        return cls(sources, (rows[:, kept[row]] * width + columns[:, column]).astype(np.int32))

    @property
    def stored_shape(self) -> tuple[int, int]:
        return 1, self.sharers.shape[1]

    def spread(self, stored: Real) -> Real:
        return stored.take(self.sources)

    def stored(self, matrix: Real) -> Real:
        """The means of the entries that share a weight."""
        return matrix.take(self.sharers).mean(axis=0, keepdims=True)


def hub_rounds(rounds: int) -> range:
    """The tracer's first and last quarter run on all points, and these on the hubs."""
    return range(rounds // 4, rounds - rounds // 4)


def feature_moves() -> Index:
    return _beside(_moves(SEEN), _fixed(SCENE_FEATURES - len(SEEN)))


@cache
def tracer_sharing(width: int, rounds: int) -> dict[str, Sharing]:
    """The hubs are twice as wide as the points."""
    between, taps = Sharing.between, _moves(TAPS)
    half, whole, double = (_channels(count) for count in (width // 2, width, 2 * width))
    outputs = _beside(_for_each(_moves(LINKS), _fixed(ANSWER_COUNT)), _fixed(1))

    def one_round(wide: Index, narrow: Index) -> dict[str, Sharing]:
        square = dict.fromkeys(("gate", "update"), between(wide, wide))
        return square | {"sent": between(wide, narrow), "taps": between(_for_each(taps, narrow), wide)}

    fine, coarse = one_round(whole, half), one_round(double, whole)
    sharing = {"input": between(_beside(feature_moves(), _fixed(1)), double), "points": coarse["sent"]}
    sharing |= {"spokes": fine["sent"], "hubs": between(_for_each(taps, half), double)}
    sharing |= {"output_hubs": between(double, _for_each(taps, whole)), "last": between(whole, double)}
    for number in range(rounds):
        parts = coarse if number in hub_rounds(rounds) else fine
        sharing |= {f"{name}{number}": part for name, part in parts.items()}
    return sharing | {"output": between(double, outputs), "output_bias": between(_fixed(1), outputs)}
