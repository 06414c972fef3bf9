"""Learned functions, as plain arrays."""

from collections.abc import Iterable
from dataclasses import dataclass

from frazil.data.arrays import Real

SQUARE_WEIGHTS = ("edge", "sum", "difference", "update", "sent", "own", "heard", "felt", "node")
ROW_WEIGHTS = ("edge_bias", "node_bias")
"""The matrices of one round of messages. Their names end in the round's number."""


@dataclass(frozen=True, eq=False)
class Network:
    """Named matrices, and the centre and the scale of each feature that they are given."""

    centres: Real
    scales: Real
    weights: dict[str, Real]


def rounds_in(names: Iterable[str]) -> int:
    return sum(name.startswith("update") for name in names)


def weight_shapes(features: int, outputs: int, width: int, rounds: int) -> dict[str, tuple[int, int]]:
    """A network of no width is linear, and one of no rounds judges each row alone."""
    if not width:
        return {"linear": (features + 1, outputs)}
    shapes = {"input": (features + 1, 2 * width), "edges": (2 * width, width)}
    shapes |= dict.fromkeys(("nodes", "sides") if rounds else (), (2 * width, width))
    for number in range(rounds):
        shapes |= {f"{name}{number}": (width, width) for name in SQUARE_WEIGHTS}
        shapes |= {f"{name}{number}": (1, width) for name in ROW_WEIGHTS}
    return shapes | {"output": (width, outputs), "output_bias": (1, outputs)}


@dataclass(frozen=True)
class Scorer:
    """What `segment` has learned."""

    tracer: Network
    """For neighbouring points of the map, how near in one chain they lie; and which points are nucleic acid."""
    contact: Network
    """Two log odds: that two touching cells lie in one subunit, and that its chain runs from one to the other."""
    merge: Network
    """The log odds that two regions of any size lie in one subunit."""
    fitness: Network
    """A segment's IoU with the subunit that it matches best."""
    paper_fitness: Network
    """The logit of the same, from the paper's features alone."""
