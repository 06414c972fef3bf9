"""Where pixels come from."""

from pathlib import Path
from typing import Protocol

from frazil.data.arrays import Index, Real


class ImageSource(Protocol):
    @property
    def paths(self) -> list[Path]:
        """The files that are read."""

    def read(self, rows: Index) -> Real:
        """The images of these particles, which must be of one size, as float32 (rows, y, x)."""

    def take(self, rows: Index) -> "ImageSource": ...

    def names_seen_from(self, metadata: Path) -> list[str]:
        """A name for each image that leads to it from a metadata file at this place."""
