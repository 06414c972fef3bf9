"""Learned functions, as plain arrays."""

from dataclasses import dataclass

from frazil.data.arrays import Index, Real


@dataclass(frozen=True, eq=False)
class Forest:
    """A sum of complete binary trees of one depth, a row each. Node n has the children 2n + 1 and 2n + 2.

    A sample goes to the second child where its value of `features[tree, n]` exceeds `thresholds[tree, n]`.
    """

    features: Index
    thresholds: Real
    leaves: Real


@dataclass(frozen=True)
class Scorer:
    """What `segment` has learned."""

    contact: Forest
    """The log odds that two touching cells lie in one subunit."""
    merge: Forest
    """The same for two regions of any size."""
    fitness: Forest
    """A segment's IoU with the subunit that it matches best."""
    paper_fitness: Forest
    """The same, from the paper's features alone."""
