"""Rows of images."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frazil.data import Real
from frazil.maps.resample import resize
from frazil.report.picture import Picture, as_bytes

_MOST_PIXELS = 96


def gallery(images: Real, pixel_angstroms: float, title: str, caption: str, **more: Any) -> Picture:
    """Each image has its own grey scale."""
    box = images.shape[-1]
    small = np.concatenate([resize(image[None], min(box, _MOST_PIXELS)) for image in images])
    low, high = small.min(axis=(1, 2), keepdims=True), small.max(axis=(1, 2), keepdims=True)
    data = {"images": as_bytes((small[:, ::-1] - low) / (high - low + 1e-30)), **more}
    return Picture(title, f"{caption} Each is {box * pixel_angstroms:.0f} Å wide.", "gallery", data)


def class_gallery(
    averages: Real, pixel_angstroms: float, table: Sequence[Mapping[str, Any]], good: Sequence[int], job: Path
) -> Picture:
    """The classes that hold particles, to be clicked on. `good` are the numbers of those that look so."""
    filled = [entry | {"good": entry["number"] in good} for entry in map(dict, table) if entry["particles"]]
    return gallery(
        averages[[entry["number"] - 1 for entry in filled]],
        pixel_angstroms,
        "2D classes",
        "Click on classes to choose them. The automatic choice leaves out those in red.",
        classes=filled,
        command=shlex.join(["frazil", "select", str(job.resolve()), "--classes"]),
    )
