"""The covariance transform L in the limit of even views and no CTF, where it is sparse.

That limit commutes with rotations. Once Clebsch-Gordan coefficients have coupled the two degrees of Σ to a total
degree J, L mixes only entries of one J and one order M, by a small matrix that does not depend on M.
"""

from functools import cache

import numpy as np
from scipy import sparse, special

from frazil.covariance.harmonics import degrees_of, labels
from frazil.data import Complex, Index, Real


@cache
def _clebsch_gordan(first: int, second: int) -> tuple[Index, Index, Index, Real]:
    """J, m1, m2 and the value of each coefficient of two degrees, found as the eigenvectors of J² for each M."""
    if first < second:
        totals, m2, m1, values = _clebsch_gordan(second, first)
        return totals, m1, m2, values * (-1.0) ** (first + second - totals)
    size = 2 * second + 1
    m1, m2 = np.broadcast_arrays(np.arange(-first - second, first + second + 1)[:, None], np.arange(size) - second)
    m1 = m1 - m2
    exists = np.abs(m1) <= first
    own = first * (first + 1), second * (second + 1)
    ladder = np.sqrt(np.maximum((own[0] - m1 * (m1 - 1)) * (own[1] - m2 * (m2 + 1)), 0)) * exists
    squares, place = np.zeros((len(m1), size, size)), np.arange(size)
    squares[:, place, place] = np.where(exists, sum(own) + 2 * m1 * m2, -1)
    squares[:, place[1:], place[:-1]] = ladder[:, :-1]
    values, vectors = np.linalg.eigh(squares)
    # By Condon and Shortley's convention, the coefficient of the greatest m1 is positive.
    vectors *= np.sign(vectors[np.arange(len(m1)), exists.argmax(axis=1)])[:, None]
    order, pair, column = np.nonzero(exists[:, :, None] & (values[:, None] > -0.5))
    return first - second + column, m1[order, pair], m2[order, pair], vectors[order, pair, column]


@cache
def _to_complex(top: int) -> sparse.csr_array:
    """The unitary matrix from a block's coefficients on real harmonics to those on complex ones."""
    _, orders = labels(top)
    place, sign = np.arange(len(orders)), np.where(orders < 0, (-1.0) ** orders, 1)
    cosines, sines = place - orders + np.abs(orders), place - orders - np.abs(orders)
    values = np.concatenate([sign / np.sqrt(np.where(orders, 2, 1)), -1j * np.sign(orders) * sign / np.sqrt(2)])
    return sparse.csr_array((values, (np.tile(place, 2), np.concatenate([cosines, sines]))))


def _on_both_sides(matrices: tuple[sparse.csr_array, sparse.csr_array], block: Complex) -> Complex:
    return matrices[0] @ (matrices[1] @ block.T).T


class EvenViews:
    """L for the block of Σ between two blocks of harmonics, as the product of sparse factors."""

    def __init__(self, left_top: int, right_top: int) -> None:
        left, right = self._bases = _to_complex(left_top), _to_complex(right_top)
        self._inverse_bases = left.T.conj(), right.T.conj()
        pairs = [(int(first), int(second)) for first in degrees_of(left_top) for second in degrees_of(right_top)]
        reach, width = left_top + right_top, right.shape[0]
        self._shape = reach + 1, len(pairs), 2 * reach + 1
        equator = np.sqrt(4 * np.pi) * special.sph_legendre_p_all(reach, reach, np.pi / 2)[0]
        seen_along_z = np.zeros((reach + 1, len(pairs), 2 * left_top + 1, 2 * right_top + 1))
        entries = []
        for pair, (first, second) in enumerate(pairs):
            totals, m1, m2, values = _clebsch_gordan(first, second)
            seen_along_z[totals, pair, m1, m2] = values * equator[first, m1] * equator[second, m2]
            # Order 0 of degree l stands at l (l + 1) / 2 in its block.
            columns = (first * (first + 1) // 2 + m1) * width + second * (second + 1) // 2 + m2
            entries.append((values, np.ravel_multi_index((totals, pair, m1 + m2 + reach), self._shape), columns))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        self._coupling = sparse.csc_array((values + 0j, (rows, columns)), (np.prod(self._shape), columns.max() + 1))
        flat = seen_along_z.reshape(reach + 1, len(pairs), -1)
        # The mean over all rotations of the view along z keeps its mean over M.
        self.couplings = flat @ flat.transpose(0, 2, 1) / (2 * np.arange(reach + 1) + 1)[:, None, None]

    def inverse_couplings(self, ridge: float) -> Real:
        return np.linalg.inv(self.couplings + max(ridge, 1e-9) * np.eye(self._shape[1]))

    def apply(self, couplings: Real, block: Real) -> Real:
        """L Σ with `self.couplings`, and the solution of the normal equations with `inverse_couplings`."""
        coupled = (self._coupling @ _on_both_sides(self._bases, block).ravel()).reshape(self._shape)
        mixed = (couplings @ coupled.view(float)).view(complex)
        return _on_both_sides(self._inverse_bases, (self._coupling.T @ mixed.ravel()).reshape(block.shape)).real
