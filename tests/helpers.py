"""Known answers, and readers that share no code with frazil."""

import re
import shlex
import sys
from functools import cache
from pathlib import Path

import mrcfile
import numpy as np
import starfile
from scipy.spatial.transform import Rotation

from frazil.imaging.symmetry import point_group
from frazil.maps.atoms import density_of
from frazil.maps.specimen import helix_bundles

COMMAND = Path(sys.executable).with_name("frazil")
BOX, PIXEL = 40, 4.0
ANGLES = ["rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi"]
ORIGINS = ["rlnOriginXAngst", "rlnOriginYAngst"]


@cache
def specimen(symmetry="C1", seed=0, box=BOX, pixel=PIXEL):
    atoms = helix_bundles(point_group(symmetry), np.random.default_rng(seed))
    return density_of(atoms, np.zeros(3), box, pixel, 200)


def gaussians(centres, deviation, box):
    """A sum of unit-mass Gaussians, in as many dimensions as the (x, y[, z]) centres have."""
    dimensions = centres.shape[1]
    grid = np.stack(np.meshgrid(*[np.arange(box) - box // 2] * dimensions, indexing="ij")[::-1], axis=-1)
    squares = ((grid[..., None, :] - centres) ** 2).sum(axis=-1)
    return (np.exp(-squares / (2 * deviation**2)).sum(axis=-1) / (2 * np.pi * deviation**2) ** (dimensions / 2)).astype(
        "f4"
    )


def rows_of(path):
    return starfile.read(path, always_dict=True)["particles"]


def rewrite(source, target, change):
    """Copy a particle file with `change(particles, optics)` applied. The copy names its images in full."""
    blocks = starfile.read(source)
    blocks["particles"]["rlnImageName"] = blocks["particles"]["rlnImageName"].str.replace("@", f"@{source.parent}/")
    changed = change(blocks["particles"], blocks["optics"])
    starfile.write(blocks if changed is None else blocks | {"particles": changed}, target)
    return target


def rotations_of(rows):
    return Rotation.from_euler("ZYZ", rows[ANGLES].to_numpy(copy=True), degrees=True)


def pose_errors_degrees(found, true, symmetry="C1"):
    found, true = rotations_of(rows_of(found)), rotations_of(rows_of(true))
    mates = Rotation.from_matrix(point_group(symmetry).rotations)
    return np.degrees(np.min([(true.inv() * mate * found).magnitude() for mate in mates], axis=0))


def correlation(first, second):
    first, second = (part if isinstance(part, np.ndarray) else mrcfile.read(part) for part in (first, second))
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def tutorial_blocks(language):
    text = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def tutorial_commands():
    return [shlex.split(line) for block in tutorial_blocks("sh") for line in block.splitlines()]
