"""Arrays of poses as the kernels take them, and small steps away from a pose."""

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.data import Index, Real

POSE = np.dtype(
    [
        ("image", np.int32),  # The row of the batch that the pose belongs to.
        ("class_index", np.int32),
        ("rotation", np.float32, (3, 3)),  # Takes the image plane into the map.
        ("shift", np.float32, 2),  # Moving the image by this (x, y), in boxes, centres the particle.
        ("weight", np.float32),
    ]
)
PoseArray = np.ndarray


def pose_array(rotations: Real, shifts_boxes: Real | float = 0.0, classes: Index | int = 0) -> PoseArray:
    """One pose of weight 1 for each image."""
    poses = np.zeros(len(rotations), POSE)
    poses["image"], poses["class_index"], poses["weight"] = np.arange(len(poses)), classes, 1
    poses["rotation"], poses["shift"] = rotations, shifts_boxes
    return poses


def stepped(poses: PoseArray, steps: Real) -> PoseArray:
    """Move by (poses, 5): radians about the image's x, y and z, then the shift in boxes."""
    moved = poses.copy()
    turns = Rotation.from_rotvec(steps[:, :3]).as_matrix()
    rotations = poses["rotation"] @ turns
    # One Newton step towards orthonormality. Rounding would otherwise add up and stretch slices off the grid.
    moved["rotation"] = 1.5 * rotations - 0.5 * rotations @ rotations.transpose(0, 2, 1) @ rotations
    moved["shift"] += steps[:, 3:]
    return moved
