"""Arrays of poses as the kernels take them, and small steps away from a pose."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.compute.jit import kernel, per_sample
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
type PoseArray = np.ndarray
type PoseColumns = tuple[Index, Index, Real, Real, Real]


def columns(poses: PoseArray) -> PoseColumns:
    """Each field as an array of its own, since a GPU's arrays have no fields."""
    image, class_index, rotation, shift, weight = (poses[name].copy() for name in POSE.names or ())
    return image, class_index, rotation, shift, weight


def pose_array(rotations: Real, shifts_boxes: Real | float = 0.0, classes: Index | int = 0) -> PoseArray:
    """One pose of weight 1 for each image."""
    poses = np.zeros(len(rotations), POSE)
    poses["image"], poses["class_index"], poses["weight"] = np.arange(len(poses)), classes, 1
    poses["rotation"], poses["shift"] = rotations, shifts_boxes
    return poses


def random_rotations(count: int, in_plane_only: bool, rng: np.random.Generator) -> Real:
    if in_plane_only:
        return Rotation.from_euler("z", rng.uniform(0, 2 * np.pi, (count, 1))).as_matrix()
    return Rotation.random(count, rng=rng).as_matrix()


@per_sample
def take_step(pose: np.void, step: Real) -> None:
    """Move one pose, in place, by radians about the image's x, y and z, and then a shift in boxes."""
    x, y, z = step[0], step[1], step[2]
    angle = math.sqrt(x * x + y * y + z * z) + 1e-30
    x, y, z, cos, sin = x / angle, y / angle, z / angle, math.cos(angle), math.sin(angle)
    rotation = pose["rotation"]
    for row in range(3):
        a, b, c = rotation[row, 0], rotation[row, 1], rotation[row, 2]
        along = (a * x + b * y + c * z) * (1 - cos)
        # Rounding would otherwise add up, and stretch slices off the grid.
        norm = 1 / math.sqrt(a * a + b * b + c * c)
        rotation[row, 0] = norm * (a * cos + (b * z - c * y) * sin + along * x)
        rotation[row, 1] = norm * (b * cos + (c * x - a * z) * sin + along * y)
        rotation[row, 2] = norm * (c * cos + (a * y - b * x) * sin + along * z)
    pose["shift"][0] += step[3]
    pose["shift"][1] += step[4]


@kernel
def _take_steps(poses: PoseArray, steps: Real) -> None:
    for number in range(len(poses)):
        take_step(poses[number], steps[number])


def stepped(poses: PoseArray, steps: Real) -> PoseArray:
    """Copies, moved by (poses, 5) as in `take_step`."""
    moved = poses.copy()
    _take_steps(moved, np.ascontiguousarray(steps, float))
    return moved
