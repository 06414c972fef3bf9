"""Where pixels come from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from frazil.data.arrays import Index, Real


class ImageSource(Protocol):
    @property
    def paths(self) -> list[Path]:
        """The files that are read."""

    def read(self, rows: Index) -> Real:
        """The images of these particles, which must be of one size, as float32 (rows, y, x)."""

    def take(self, rows: Index) -> ImageSource: ...

    def names_seen_from(self, metadata: Path) -> list[str]:
        """A name for each image that leads to it from a metadata file at this place."""


@dataclass(frozen=True)
class ArrayImages:
    """An `ImageSource` in memory. Particle `row` is `array[sections[row]]`."""

    array: Real
    sections: Index

    @property
    def paths(self) -> list[Path]:
        return []

    @property
    def boxes(self) -> Index:
        return np.full(len(self.sections), self.array.shape[-1])

    def image_numbers(self) -> Index:
        return self.sections

    def read(self, rows: Index) -> Real:
        return self.array[self.sections[rows]].astype(np.float32, copy=False)

    def take(self, rows: Index) -> ArrayImages:
        return ArrayImages(self.array, self.sections[rows])

    def names_seen_from(self, metadata: Path) -> list[str]:
        """They lead to the images once these have been written, in order, beside the file and under its name."""
        return [f"{row:06d}@{metadata.stem}.mrcs" for row in range(1, len(self.sections) + 1)]
