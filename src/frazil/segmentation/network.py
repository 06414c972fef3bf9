"""A network that judges rows of features. Rows that are the contacts of a graph can also pass messages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from frazil.compute.jit import portable, samples, tasks
from frazil.data import Index, Real
from frazil.data.scorer import ROW_WEIGHTS, SQUARE_WEIGHTS, Network, rounds_in
from frazil.segmentation.autodiff import Incidence, Value

WIDEST_INPUT = 3.5


@dataclass(frozen=True, eq=False)
class Rows:
    """For contacts, `ends` is (2, rows) with the smaller region first, and `areas` weigh their messages."""

    features: Real
    ends: Index = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    areas: Real = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def side_by_side(cls, parts: Sequence[Rows]) -> Rows:
        starts = np.cumsum([0, *(part.ends.max(initial=0) + 1 for part in parts)])
        ends = np.hstack([part.ends + start for part, start in zip(parts, starts, strict=False)])
        return cls(np.vstack([part.features for part in parts]), ends, np.hstack([part.areas for part in parts]))

    def with_features(self, *blocks: Real) -> Rows:
        return replace(self, features=stacked(self.features.T, *blocks).T)


def stacked(*blocks: Real) -> Real:
    """(features, n) from blocks of (n,) or (some, n). That way round it is several times as fast to fill."""
    return np.concatenate([block if block.ndim == 2 else block[None] for block in blocks], dtype=np.float32)


@portable
def _scale(features: Real, centres: Real, scales: Real, z: Real) -> None:
    for row in tasks(0, len(z)):
        for column in samples(len(centres)):
            scaled = (features[row, column] - centres[column]) / scales[column]
            z[row, column] = scaled / math.sqrt(np.float32(1) + scaled * scaled / np.float32(WIDEST_INPUT**2))
        z[row, len(centres)] = 1


def inputs(network: Network, features: Real) -> Real:
    """Long tails are drawn in, so that a map unlike any seen before gets a moderate answer."""
    z = np.empty_like(features, np.float32, "C", shape=(len(features), features.shape[1] + 1))
    _scale(features.astype(np.float32, "C", copy=False), network.centres, network.scales, z)
    return z


def scaled_to(features: Real) -> Network:
    """A network with no weights yet, whose inputs are scaled to these rows."""
    some = features[:: 1 + len(features) // 50_000].astype(np.float32)
    low, middle, high = np.quantile(some, [0.16, 0.5, 0.84], axis=0)
    centres, scales = np.array([middle, (high - low) / 2 + 0.3 * some.std(axis=0) + 1e-3], np.float32)
    return Network(centres, scales, {})


def _after_messages(weights: dict[str, Value], rows: Rows, seen: Value) -> Value:
    """In each round a contact learns from its two regions, and a region from its contacts and from what those let
    through of its neighbours."""
    ends, signs = np.ascontiguousarray(rows.ends, np.int64), np.array([[1], [-1]], np.float32)
    rims = np.bincount(ends.ravel(), np.tile(rows.areas, 2))
    shares, ones = (rows.areas / rims[ends]).astype(np.float32), np.ones(ends.shape, np.float32)
    both, across, mean, sided = (Incidence(ends, w, len(rims)) for w in (ones, signs * ones, shares, signs * shares))
    nodes = mean.to_nodes(seen) @ weights["nodes"] + sided.to_nodes(seen) @ weights["sides"]
    edges = seen @ weights["edges"]
    for number in range(rounds_in(weights)):
        w = {name: weights[f"{name}{number}"] for name in (*SQUARE_WEIGHTS, *ROW_WEIGHTS)}
        own = nodes.normalised()
        sums, gaps = both.to_edges(own @ w["sum"] + w["edge_bias"]), across.to_edges(own @ w["difference"])
        gates = (edges.normalised() @ w["edge"] + sums + gaps * gaps).rectified()
        edges = edges + gates @ w["update"]
        heard = mean.to_nodes(gates * both.to_edges(own @ w["sent"]))
        news = own @ w["own"] + heard @ w["heard"] + mean.to_nodes(gates) @ w["felt"] + w["node_bias"]
        nodes = nodes + news.rectified() @ w["node"]
    return edges


def forward(weights: dict[str, Value], rows: Rows) -> Value:
    """(rows, outputs), from features that are already scaled."""
    if "linear" in weights:
        return Value(rows.features) @ weights["linear"]
    seen = (Value(rows.features) @ weights["input"]).rectified()
    if "nodes" not in weights:
        return seen @ (weights["edges"] @ weights["output"]) + weights["output_bias"]
    return _after_messages(weights, rows, seen) @ weights["output"] + weights["output_bias"]


def predict(network: Network, rows: Rows) -> Real:
    """(outputs, rows)."""
    weights = {name: Value(array) for name, array in network.weights.items()}
    return forward(weights, replace(rows, features=inputs(network, rows.features))).array.T.astype(float)
