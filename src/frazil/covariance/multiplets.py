"""Sets of volumes that a point group's turns only mix among themselves.

The covariance of symmetric particles is unchanged by the turns, so its eigenvolumes come in such multiplets, each of
one irreducible representation: its kind. An image's coefficients on them at one pose give those at every symmetry
copy of the pose. So a particle is fitted once, and counts as all of its copies.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import linalg

from frazil.data import Index, Real
from frazil.imaging.symmetry import point_group


@cache
def irreducible_matrices(group: str) -> list[Real]:
    """(turns, size, size) for each kind, the smallest first. Kind 0 is that of symmetric volumes.

    Any matrix whose entry for turns a and b depends on a⁻¹b alone has multiplets for its eigenspaces.
    """
    turns = point_group(group).rotations
    quotients = np.array([((turn.T @ turns).reshape(-1, 9) @ turns.reshape(-1, 9).T).argmax(axis=1) for turn in turns])
    generic = np.random.default_rng(0).normal(size=len(turns))[quotients]
    values, vectors = np.linalg.eigh(generic + generic.T)
    by_character = {}
    for space in np.split(vectors, np.flatnonzero(np.diff(values) > 1e-9) + 1, axis=1):
        matrices = space.T @ space[quotients]
        by_character[len(space.T), *-np.trace(matrices, axis1=1, axis2=2).round(5)] = matrices
    return [by_character[key] for key in sorted(by_character)]


def kind_sizes(group: str) -> list[int]:
    """The volumes in a multiplet of each kind."""
    return [matrices.shape[1] for matrices in irreducible_matrices(group)]


@dataclass(frozen=True)
class Multiplets:
    """How volumes v turn: v(S x) = `matrices[S]` v(x). Each has one of the `kinds`, and a multiplet's are adjacent."""

    group: str
    kinds: Index
    matrices: Real

    @classmethod
    def of_kinds(cls, group: str, kinds: list[int]) -> Multiplets:
        blocks = [irreducible_matrices(group)[kind] for kind in kinds]
        return cls(group, np.repeat(kinds, np.take(kind_sizes(group), kinds)), linalg.block_diag(*blocks))

    @classmethod
    def of_every_kind(cls, group: str, count: int) -> Multiplets:
        """One of each kind, and then more in turn as long as there are at most `count` volumes."""
        sizes = kind_sizes(group)
        kinds = list(range(len(sizes)))
        for kind in kinds * count:
            if np.take(sizes, [*kinds, kind]).sum() <= count:
                kinds.append(kind)
        return cls.of_kinds(group, kinds)

    def __len__(self) -> int:
        return len(self.kinds)

    def __add__(self, other: Multiplets) -> Multiplets:
        kinds = np.append(self.kinds, other.kinds)
        return Multiplets(self.group, kinds, linalg.block_diag(self.matrices, other.matrices))

    @property
    def spans(self) -> list[slice]:
        """The volumes of each multiplet."""
        edges, sizes = [0], kind_sizes(self.group)
        while edges[-1] < len(self):
            edges.append(edges[-1] + sizes[self.kinds[edges[-1]]])
        return list(itertools.starmap(slice, itertools.pairwise(edges)))

    def along(self, axes: Real) -> Multiplets:
        """Those of new volumes, each mixed by a column of `axes`: eigenvectors of a matrix that is `averaged`."""
        return Multiplets(self.group, self.kinds[np.abs(axes).argmax(axis=0)], axes.T @ self.matrices @ axes)

    def averaged(self, products: Real) -> Real:
        """The mean over all turns of a matrix of products between the volumes."""
        return (self.matrices @ products @ self.matrices.mT).mean(axis=0)


@dataclass(frozen=True)
class Basis:
    """Volumes in whole multiplets, and the variance along each."""

    volumes: Real
    variances: Real
    multiplets: Multiplets

    def leading(self, count: int) -> Basis:
        """The first `count` volumes, and the rest of the last one's multiplet."""
        stop = next(span.stop for span in self.multiplets.spans if span.stop >= count)
        multiplets = self.multiplets.along(np.eye(len(self.multiplets), stop))
        return Basis(self.volumes[:stop], np.maximum(self.variances[:stop], 0), multiplets)
