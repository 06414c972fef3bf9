"""Keeping the two half sets in one frame.

Left alone, the halves of a small particle turn a few degrees apart in the first rounds, and the shared low
frequencies pull them back only slowly. Six numbers for the whole set cannot make their noise agree.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.compute.device import put
from frazil.data import Real
from frazil.imaging.observations import Observations
from frazil.imaging.plane import Plane
from frazil.imaging.poses import PoseArray, pose_array, stepped
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import Symmetry

_SLICES = 48
_STEPS = 3
_LONGEST_STEP = 0.05


def _to_pose_steps(poses: PoseArray) -> Real:
    """(poses, 5, 6): from a turn and a shift in the map's frame to the parameters of `stepped`."""
    matrices = np.zeros((len(poses), 5, 6))
    matrices[:, :3, :3] = poses["rotation"].transpose(0, 2, 1)
    matrices[:, 3:, 3:] = matrices[:, :2, :3]
    return matrices


def moved(poses: PoseArray, motion: Real) -> PoseArray:
    return stepped(poses, _to_pose_steps(poses) @ motion)


def motion_between(first: Projector, second: Projector, plane: Plane, transfer_power: Real, symmetry: Symmetry) -> Real:
    """The rigid motion, within what the symmetry allows, that takes poses for the first map to poses for the second.

    Slices of the first map are aligned to the second as if they were images with this mean transfer² in each shell.
    """
    motion, free = np.zeros(6), np.kron(np.eye(2), symmetry.rotations.mean(axis=0))
    if np.allclose(free, 0):
        return motion
    poses = pose_array(Rotation.random(_SLICES, rng=np.random.default_rng(0)).as_matrix())
    transfer = put(np.tile(np.sqrt(transfer_power[plane.shells]).astype(np.float32), (_SLICES, 1)))
    images = Observations(plane, transfer * first.slices(poses, plane), transfer)
    chain = _to_pose_steps(poses) @ free
    for _ in range(_STEPS):
        fit = second.compare(moved(poses, motion), images, plane)
        curvature = (chain.transpose(0, 2, 1) @ fit.curvature @ chain).sum(axis=0)
        step = np.linalg.lstsq(curvature, np.einsum("pij,pi->j", chain, fit.gradient), rcond=1e-6)[0]
        motion += step * _LONGEST_STEP / max(np.linalg.norm(step), _LONGEST_STEP)
    return motion
