"""Reverse-mode differentiation of the few operations that the networks use, so that each is written only once."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

from frazil.compute.device import on_gpu
from frazil.compute.jit import accumulate, portable, samples, task_total, tasks
from frazil.compute.threads import parallel_map, runs
from frazil.data import Index, Real

_AGES = itertools.count()
_NEIGHBOURHOODS_AT_ONCE = 192
"""So many stay in a core's cache."""
_ROWS_AT_ONCE = 8192


class Value:
    """A float32 matrix. It remembers how it was made only if it depends on a `learned` one."""

    def __init__(self, array: Real, *sources: tuple[Value, Callable[[Real], Real]]) -> None:
        self.array, self.age = array, next(_AGES)
        self.sources = [(source, pull_back) for source, pull_back in sources if source.learned]
        self.learned: bool = bool(self.sources)

    def __add__(self, other: Value) -> Value:
        """`other` may be a single row."""
        spread = len(other.array) < len(self.array)
        return Value(
            self.array + other.array,
            (self, lambda slope: slope),
            (other, lambda slope: np.ones_like(slope, shape=(1, len(slope))).dot(slope) if spread else slope),
        )

    def __mul__(self, other: Value) -> Value:
        a, b = self.array, other.array
        return Value(a * b, (self, lambda slope: slope * b), (other, lambda slope: slope * a))

    def __matmul__(self, other: Value) -> Value:
        a, b = self.array, other.array
        out = _product(a.__getitem__, _parts(a, _ROWS_AT_ONCE), b)
        return Value(out, (self, lambda slope: slope.dot(b.T)), (other, a.T.dot))

    def convolved(self, neighbours: Index, taps: Value) -> Value:
        """Each row's neighbours side by side, times `taps`. A neighbour after the last row is 0."""
        array, matrix = self.array, taps.array
        parts = _parts(array, _NEIGHBOURHOODS_AT_ONCE)

        def around(part: slice) -> Real:
            rows = np.empty_like(array, shape=(part.stop - part.start, len(matrix)))
            _take_neighbours(array, neighbours[part], rows)
            return rows

        def back_to_rows(slope: Real) -> Real:
            total = np.zeros_like(array)
            for part in parts:
                _add_to_neighbours(slope[part].dot(matrix.T), neighbours[part], total)
            return total

        def back_to_taps(slope: Real) -> Real:
            return reduce(iadd, (slope[part].T.dot(around(part)) for part in parts)).T

        return Value(_product(around, parts, matrix), (self, back_to_rows), (taps, back_to_taps))

    def in_rows_of(self, columns: int) -> Value:
        return Value(self.array.reshape(-1, columns), (self, lambda slope: slope.reshape(self.array.shape)))

    def rectified(self) -> Value:
        return Value(_rowwise(_gate, self.array, self.array), (self, lambda slope: _rowwise(_gate, slope, self.array)))

    def normalised(self) -> Value:
        """Each row scaled to a mean square of about 1."""
        array = self.array
        return Value(_rowwise(_normalise, array), (self, lambda slope: _rowwise(_normalise_back, array, slope)))


def _parts(array: Real, most_rows: int) -> list[slice]:
    return runs(len(array), len(array) if on_gpu(array) else most_rows)


def _product(rows_at: Callable[[slice], Real], parts: list[slice], matrix: Real) -> Real:
    """On all cores. CuPy's `dot` takes less time to call than its `@`."""
    out = np.empty_like(matrix, order="C", shape=(parts[-1].stop if parts else 0, matrix.shape[1]))
    parallel_map(lambda part: rows_at(part).dot(matrix, out=out[part]), parts)
    return out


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
    return {name: slopes[value] if value in slopes else np.zeros_like(value.array) for name, value in of.items()}


@dataclass(frozen=True, eq=False)
class Incidence:
    """A sparse (edges, nodes) matrix: edge e has `weights[k, e]` at node `ends[k, e]`, for k of 0 and 1."""

    ends: Index
    weights: Real
    nodes: int

    def _gathered(self, rows: Real) -> Real:
        _gather(self.ends, self.weights, rows, out := np.empty_like(rows, shape=(self.ends.shape[1], rows.shape[1])))
        return out

    def _scattered(self, rows: Real) -> Real:
        _scatter(self.ends, self.weights, rows, out := np.zeros_like(rows, shape=(self.nodes, rows.shape[1])))
        return out

    def to_edges(self, nodes: Value) -> Value:
        return Value(self._gathered(nodes.array), (nodes, self._scattered))

    def to_nodes(self, edges: Value) -> Value:
        return Value(self._scattered(edges.array), (edges, self._gathered))


def _rowwise(work: Callable[..., None], *arrays: Real) -> Real:
    work(*arrays, out := np.empty_like(arrays[0]))
    return out


@portable
def _gate(values: Real, gates: Real, out: Real) -> None:
    for row in tasks(0, len(out)):
        for column in samples(out.shape[1]):
            out[row, column] = values[row, column] * np.float32(gates[row, column] > 0)


@portable
def _normalise(values: Real, out: Real) -> None:
    for row in tasks(0, len(out)):
        squares = np.float32(0)
        for column in samples(out.shape[1]):
            squares += values[row, column] * values[row, column]
        scale = math.sqrt(np.float32(out.shape[1]) / (np.float32(1) + task_total(squares)))
        for column in samples(out.shape[1]):
            out[row, column] = scale * values[row, column]


@portable
def _normalise_back(values: Real, slopes: Real, out: Real) -> None:
    for row in tasks(0, len(out)):
        squares = along = np.float32(0)
        for column in samples(out.shape[1]):
            squares += values[row, column] * values[row, column]
            along += values[row, column] * slopes[row, column]
        squares = np.float32(1) + task_total(squares)
        scale, along = math.sqrt(np.float32(out.shape[1]) / squares), task_total(along) / squares
        for column in samples(out.shape[1]):
            out[row, column] = scale * (slopes[row, column] - along * values[row, column])


@portable
def _take_neighbours(rows: Real, neighbours: Index, out: Real) -> None:
    width = rows.shape[1]
    for row in tasks(0, len(out)):
        for tap in range(neighbours.shape[1]):
            target, other = out[row, tap * width :], neighbours[row, tap]
            source, present = rows[min(other, len(rows) - 1)], np.float32(other < len(rows))
            for column in samples(width):
                target[column] = present * source[column]


@portable
def _add_to_neighbours(rows: Real, neighbours: Index, out: Real) -> None:
    width = out.shape[1]
    for row in tasks(0, len(rows)):
        for tap in range(neighbours.shape[1]):
            if neighbours[row, tap] < len(out):
                source, target = rows[row, tap * width :], out[neighbours[row, tap]]
                for column in samples(width):
                    accumulate(target, column, source[column])


@portable
def _gather(ends: Index, weights: Real, rows: Real, out: Real) -> None:
    for edge in tasks(0, len(out)):
        first, second, a, b = rows[ends[0, edge]], rows[ends[1, edge]], weights[0, edge], weights[1, edge]
        for column in samples(out.shape[1]):
            out[edge, column] = a * first[column] + b * second[column]


@portable
def _scatter(ends: Index, weights: Real, rows: Real, out: Real) -> None:
    for edge in tasks(0, len(rows)):
        for end in range(2):
            target, weight = out[ends[end, edge]], weights[end, edge]
            if weight != 0:  # Unused ends all name one node, whose sums a GPU would take in turn.
                for column in samples(rows.shape[1]):
                    accumulate(target, column, weight * rows[edge, column])
