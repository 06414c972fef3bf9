"""Learned functions, as plain arrays."""

from dataclasses import dataclass

from frazil.data.arrays import Real


@dataclass(frozen=True, eq=False)
class Network:
    """x -> [max(z @ hidden, 0), z] @ output, where z is asinh((x - centres) / scales), clipped, followed by a 1.

    With no hidden units it is linear in z.
    """

    centres: Real
    scales: Real
    hidden: Real
    output: Real


@dataclass(frozen=True)
class Scorer:
    """What `segment` has learned."""

    contact: Network
    """The log odds that two touching cells lie in one subunit."""
    merge: Network
    """The same for two regions of any size."""
    fitness: Network
    """A segment's IoU with the subunit that it matches best."""
    paper_fitness: Network
    """The same, from the paper's features alone."""
