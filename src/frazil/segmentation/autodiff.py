"""Reverse-mode differentiation of the few operations that the networks use, so that each is written only once."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from frazil.compute.jit import kernel
from frazil.compute.threads import runs
from frazil.data import Index, Real

_AGES = itertools.count()
_NEIGHBOURHOODS_AT_ONCE = 192


class Value:
    """A float32 matrix. It remembers how it was made only if it depends on a `learned` one."""

    def __init__(self, array: Real, *sources: tuple["Value", Callable[[Real], Real]]) -> None:
        self.array, self.age = array, next(_AGES)
        self.sources = [(source, pull_back) for source, pull_back in sources if source.learned]
        self.learned: bool = bool(self.sources)

    def __add__(self, other: "Value") -> "Value":
        """`other` may be a single row."""
        spread = len(other.array) < len(self.array)
        return Value(
            self.array + other.array,
            (self, lambda slope: slope),
            (other, lambda slope: np.ones((1, len(slope)), slope.dtype) @ slope if spread else slope),
        )

    def __mul__(self, other: "Value") -> "Value":
        a, b = self.array, other.array
        return Value(a * b, (self, lambda slope: slope * b), (other, lambda slope: slope * a))

    def __matmul__(self, other: "Value") -> "Value":
        a, b = self.array, other.array
        return Value(a @ b, (self, lambda slope: slope @ b.T), (other, lambda slope: a.T @ slope))

    def convolved(self, neighbours: Index, taps: "Value") -> "Value":
        """Each row's neighbours side by side, times `taps`. Neighbours are mutual, in reversed order."""
        array, matrix, count = self.array, taps.array, neighbours.shape[1]

        def back_to_rows(slope: Real) -> Real:
            mirrored = matrix.reshape(count, array.shape[1], -1)[::-1].transpose(0, 2, 1).reshape(-1, array.shape[1])
            return np.vstack([rows @ mirrored for _, rows in _neighbourhoods(slope, neighbours)])

        def back_to_taps(slope: Real) -> Real:
            return sum((slope[run].T @ rows for run, rows in _neighbourhoods(array, neighbours)), 0 * matrix.T).T

        out = np.vstack([rows @ matrix for _, rows in _neighbourhoods(array, neighbours)])
        return Value(out, (self, back_to_rows), (taps, back_to_taps))

    def in_rows_of(self, columns: int) -> "Value":
        return Value(self.array.reshape(-1, columns), (self, lambda slope: slope.reshape(self.array.shape)))

    def rectified(self) -> "Value":
        return Value(_rowwise(_gate, self.array, self.array), (self, lambda slope: _rowwise(_gate, slope, self.array)))

    def normalised(self) -> "Value":
        """Each row scaled to a mean square of about 1."""
        array = self.array
        return Value(_rowwise(_normalise, array), (self, lambda slope: _rowwise(_normalise_back, array, slope)))


def _neighbourhoods(rows: Real, neighbours: Index) -> Iterator[tuple[slice, Real]]:
    """A few rows at a time, which stay in the cache. The row after the last is 0."""
    padded = np.pad(rows, ((0, 1), (0, 0)))
    for run in runs(len(rows), _NEIGHBOURHOODS_AT_ONCE):
        yield run, padded.take(neighbours[run], axis=0).reshape(run.stop - run.start, -1)


def gradients(result: Value, slope: Real, of: dict[str, Value]) -> dict[str, Real]:
    """Given the loss's `slope` against `result`. Values are visited youngest first, so after all of their users."""
    slopes, waiting = {result: slope}, {result}
    while waiting:
        waiting.remove(value := max(waiting, key=lambda value: value.age))
        slope = slopes.pop(value)
        for source, pull_back in value.sources:
            slopes[source] = slopes[source] + pull_back(slope) if source in slopes else pull_back(slope)
            if source.sources:
                waiting.add(source)
    return {name: slopes.get(value, np.zeros_like(value.array)) for name, value in of.items()}


@dataclass(frozen=True, eq=False)
class Incidence:
    """A sparse (edges, nodes) matrix: edge e has `weights[k, e]` at node `ends[k, e]`, for k of 0 and 1."""

    ends: Index
    weights: Real
    nodes: int

    def _gathered(self, rows: Real) -> Real:
        _gather(self.ends, self.weights, rows, out := np.empty((self.ends.shape[1], rows.shape[1]), rows.dtype))
        return out

    def _scattered(self, rows: Real) -> Real:
        _scatter(self.ends, self.weights, rows, out := np.zeros((self.nodes, rows.shape[1]), rows.dtype))
        return out

    def to_edges(self, nodes: Value) -> Value:
        return Value(self._gathered(nodes.array), (nodes, self._scattered))

    def to_nodes(self, edges: Value) -> Value:
        return Value(self._scattered(edges.array), (edges, self._gathered))


def _rowwise(work: Callable[..., None], *arrays: Real) -> Real:
    work(*arrays, out := np.empty_like(arrays[0]))
    return out


@kernel
def _gate(values: Real, gates: Real, out: Real) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = values[row, column] * np.float32(gates[row, column] > 0)


@kernel
def _normalise(values: Real, out: Real) -> None:
    for row in range(len(out)):
        squares = np.float32(1)
        for column in range(out.shape[1]):
            squares += values[row, column] ** 2
        scale = np.sqrt(np.float32(out.shape[1]) / squares)
        for column in range(out.shape[1]):
            out[row, column] = scale * values[row, column]


@kernel
def _normalise_back(values: Real, slopes: Real, out: Real) -> None:
    for row in range(len(out)):
        squares, along = np.float32(1), np.float32(0)
        for column in range(out.shape[1]):
            squares += values[row, column] ** 2
            along += values[row, column] * slopes[row, column]
        scale, along = np.sqrt(np.float32(out.shape[1]) / squares), along / squares
        for column in range(out.shape[1]):
            out[row, column] = scale * (slopes[row, column] - along * values[row, column])


@kernel
def _gather(ends: Index, weights: Real, rows: Real, out: Real) -> None:
    for edge in range(len(out)):
        first, second, a, b = rows[ends[0, edge]], rows[ends[1, edge]], weights[0, edge], weights[1, edge]
        for column in range(out.shape[1]):
            out[edge, column] = a * first[column] + b * second[column]


@kernel
def _scatter(ends: Index, weights: Real, rows: Real, out: Real) -> None:
    for edge in range(len(rows)):
        for end in range(2):
            target, weight = out[ends[end, edge]], weights[end, edge]
            for column in range(rows.shape[1]):
                target[column] += weight * rows[edge, column]
