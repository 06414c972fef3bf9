"""What is remembered of each particle from one round to the next."""

from dataclasses import dataclass

import numpy as np

from frazil.bayes.local_search import Found
from frazil.bayes.modes import MAX_MODES
from frazil.data import Index, Poses, Real
from frazil.imaging.poses import POSE, PoseArray, pose_array
from frazil.imaging.symmetry import Symmetry


@dataclass(frozen=True)
class Posteriors:
    """`modes` is (particles, MAX_MODES), the best first. Unused places have weight 0.

    The rest describe the best mode: its standard deviations; `misfit`, by how many standard deviations the image
    holds less of the prediction than it should; and how far it is from the previous best. Only a refinement
    estimates the last two.
    """

    modes: PoseArray
    angle_error_radians: Real
    shift_error_boxes: Real
    misfit: Real
    turned_radians: Real
    contrast: Real
    outlier_probability: Real

    @classmethod
    def unknown(cls, count: int) -> Posteriors:
        posteriors = cls(np.zeros((count, MAX_MODES), POSE), *np.zeros((6, count)))
        posteriors.contrast[:] = 1
        return posteriors

    @classmethod
    def at(cls, poses: Poses, box_angstroms: float) -> Posteriors:
        posteriors = cls.unknown(len(poses.rotations))
        posteriors.modes[:, 0] = pose_array(poses.rotations, poses.origins_angstroms / box_angstroms)
        return posteriors

    def take(self, rows: Index) -> Posteriors:
        return Posteriors(*(column[rows] for column in vars(self).values()))

    def put(self, rows: Index, some: Posteriors) -> None:
        for name, column in vars(self).items():
            column[rows] = getattr(some, name)

    @property
    def best(self) -> PoseArray:
        return self.modes[:, 0]

    def best_poses(self, box_angstroms: float) -> Poses:
        return Poses(self.best["rotation"].astype(float), self.best["shift"].astype(float) * box_angstroms)

    def of_batch(self, rows: Index) -> PoseArray:
        modes = self.modes[rows]
        modes["image"] = np.arange(len(rows))[:, None]
        return modes[modes["weight"] > 0]

    def renumber(self, numbers: Index) -> None:
        """Give class k the number `numbers[k]`, and forget the modes of classes that get -1."""
        self.modes["class_index"] = numbers[self.modes["class_index"]]
        self.modes[self.modes["class_index"] < 0] = np.zeros((), POSE)
        self.modes[:] = np.take_along_axis(self.modes, np.argsort(self.modes["weight"] == 0, axis=1, kind="stable"), 1)

    def keep_best_only(self, rows: Index) -> None:
        self.modes["weight"][rows] = (self.modes["weight"][rows] > 0) & (np.arange(MAX_MODES) == 0)

    def update(self, rows: Index, found: Found, symmetry: Symmetry) -> None:
        firsts, before = found.firsts, self.best[rows]
        self.modes[rows] = np.zeros((), POSE)
        images = found.poses["image"]
        self.modes[rows[images], np.arange(len(images)) - firsts[images]] = found.poses
        variances = found.variances[firsts]
        self.angle_error_radians[rows] = np.sqrt(variances[:, :3].sum(axis=1))
        self.shift_error_boxes[rows] = np.sqrt(variances[:, 3:].sum(axis=1))
        cross, power = found.cross[firsts].sum(axis=1), found.power[firsts].sum(axis=1)
        self.misfit[rows] = (power - cross) / np.sqrt(power + 1e-9)
        self.turned_radians[rows] = symmetry.angles_between(before["rotation"], self.best["rotation"][rows])
