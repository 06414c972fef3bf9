"""The candidates for the poses of a batch of images."""

from dataclasses import dataclass

import numpy as np

from frazil.compute.dice import Dice
from frazil.compute.jit import kernel, per_sample, stack_array
from frazil.data import Index, Real
from frazil.imaging.poses import PoseArray
from frazil.imaging.symmetry import Symmetry

MAX_MODES = 6
_PRUNE_NATS = 9.0
_SAME_MODE_CHI2 = 3.0

LAPLACE = np.dtype(
    [
        ("log_prior", float),  # The probability of the cells of rotations that the candidate stands for.
        ("own_share", float),  # How much of the image went into its class's map.
        ("turned", float, 3),  # From the centre of its cell.
        ("log_mass", float),  # Its part of the image's marginal likelihood.
        ("step_chi2", float),  # The squared length of its last step, in standard deviations.
        ("root", float, (5, 5)),  # The lower Cholesky factor of its precision.
        ("comparison", np.intp),  # Its row in the last comparison with the image.
    ]
)


@per_sample
def _relative(first: Real, turn: Real, second: Real, row: int, column: int) -> float:
    """One entry of firstᵀ · turn · second."""
    total = 0.0
    for i in range(3):
        for j in range(3):
            total += first[i, row] * turn[i, j] * second[j, column]
    return total


@per_sample
def _same_mode(a: np.void, b: np.void, root: Real, symmetry: Real) -> bool:
    gap = stack_array((1, 5), np.float64)[0]
    first, second = a["rotation"], b["rotation"]
    for turn in symmetry:
        if _relative(first, turn, second, 2, 2) > 0.9 and _relative(first, turn, second, 0, 0) > 0.8:
            for axis in range(3):
                i, j = (axis + 1) % 3, (axis + 2) % 3
                gap[axis] = (_relative(first, turn, second, j, i) - _relative(first, turn, second, i, j)) / 2
            gap[3], gap[4] = b["shift"][0] - a["shift"][0], b["shift"][1] - a["shift"][1]
            chi2 = 0.0
            for column in range(5):
                whitened = 0.0
                for row in range(column, 5):
                    whitened += gap[row] * root[row, column]
                chi2 += whitened * whitened
            if chi2 < _SAME_MODE_CHI2:
                return True
    return False


@kernel
def _find_twins(poses: PoseArray, laplace: np.ndarray, order: Index, symmetry: Real, owners: Index) -> None:
    """Point each candidate at the first of its image, in `order`, that is the same mode up to symmetry."""
    for place in range(len(order)):
        later = order[place]
        for earlier in order[:place][::-1]:
            a, b = poses[earlier], poses[later]
            if a.image != b.image:
                break
            rivals = owners[earlier] == earlier and a.class_index == b.class_index
            if rivals and _same_mode(a, b, laplace[earlier].root, symmetry):
                owners[later] = earlier


def run_starts(images: Index) -> Index:
    """Where each image's rows begin, in a list sorted by image."""
    return np.flatnonzero(np.append(True, images[1:] != images[:-1]))


@dataclass
class Modes:
    """One candidate to a row. Once thinned they are sorted by image, the best first, and every image has one."""

    poses: PoseArray
    laplace: np.ndarray

    @classmethod
    def start(cls, poses: PoseArray, log_priors: Real, own_shares: Real) -> Modes:
        laplace = np.zeros(len(poses), LAPLACE)
        laplace["log_prior"], laplace["own_share"] = log_priors, own_shares
        return cls(poses.copy(), laplace)

    @property
    def firsts(self) -> Index:
        return run_starts(self.poses["image"])

    def log_evidence(self) -> Real:
        """Each image's marginal likelihood, over that of pure noise."""
        return np.logaddexp.reduceat(self.laplace["log_mass"], self.firsts)

    def thinned(self, most: int, symmetry: Symmetry, dice: Dice, level: int, moved: Index | None = None) -> Modes:
        """Merge the candidates that have met, drop the hopeless, and keep `most` of the rest for each image.

        Keeping the heaviest would turn a flat posterior into a peaked one, and the reference would come back out of
        pure noise. Priority sampling keeps every heavy mode and lets a few of the light ones stand for the others.
        If only some rows have `moved`, the other images stay as they are.
        """
        images, before = self.poses["image"].copy(), self.laplace["log_mass"].copy()
        best = np.full(images.max() + 1, -np.inf)
        np.maximum.at(best, images, before)
        still = (
            np.zeros(len(images), bool) if moved is None else np.bincount(images[moved], None, len(best))[images] == 0
        )
        # A candidate that is still climbing has hope.
        rows = np.flatnonzero(still | (before + self.laplace["step_chi2"] > best[images] - _PRUNE_NATS))

        def ranked(rows: Index, keys: Real) -> Index:
            return rows[np.lexsort((-keys[rows], images[rows]))]

        rows, owners = ranked(rows, before), np.arange(len(images))
        _find_twins(self.poses, self.laplace, rows[~still[rows]], symmetry.rotations, owners)
        shares = np.bincount(owners[rows], np.exp(before[rows] - before[owners[rows]]), len(images))
        masses = before + np.log(np.maximum(shares, 1))

        priorities = masses - np.log(dice.uniform(f"thinning {level}", images)) * ~still
        rows = ranked(np.flatnonzero(shares), priorities)
        ranks, floors = np.arange(len(rows)) - run_starts(images[rows])[images[rows]], np.full(len(best), -np.inf)
        floors[images[rows[ranks == most]]] = priorities[rows[ranks == most]]
        rows = ranked(rows[ranks < most], masses)
        kept = Modes(self.poses.take(rows), self.laplace.take(rows))
        kept.laplace["log_mass"] = np.maximum(masses[rows], floors[images[rows]])
        kept.laplace["log_prior"] += kept.laplace["log_mass"] - before[rows]
        return kept
