"""MRC files: maps and image stacks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile import utils

from frazil.data import InputError, Map, Real


@dataclass(frozen=True)
class MrcHeader:
    """`shape` is as stored: (sections, rows, columns). The triples are (x, y, z)."""

    path: Path
    shape: tuple[int, int, int]
    dtype: np.dtype
    data_offset_bytes: int
    stored_axes: tuple[int, ...]
    voxel_angstroms: tuple[float, ...]
    origin_angstroms: tuple[float, float, float]

    def pixel_angstroms(self, if_unset: float | None = None) -> float:
        pixel = self.voxel_angstroms[0] or if_unset
        if pixel is None or not 0 < pixel < np.inf:
            raise InputError(f"{self.path} has no voxel size in its header. Set it there, or give --pixel-size.")
        if not np.allclose(self.voxel_angstroms, self.voxel_angstroms[0], rtol=1e-3):
            sides = " x ".join(f"{side:.4g}" for side in self.voxel_angstroms)
            raise InputError(f"{self.path} has voxels of {sides} Å. Resample it on cubic voxels.")
        return float(f"{pixel:.7g}")  # The header's float32 cell gives 1.10000001 for 1.1.

    def sections(self) -> Real:
        """The data, mapped from an uncompressed file."""
        return np.memmap(self.path, self.dtype, "r", self.data_offset_bytes, self.shape)


@contextmanager
def _open(path: Path, header_only: bool) -> Iterator[Any]:
    """Permissive, because many programs leave out the stamps. What matters is checked by the callers."""
    try:
        with warnings.catch_warnings(action="ignore"):
            file = mrcfile.open(path, permissive=True, header_only=header_only)
        with file:
            yield file
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a readable MRC file: {error}. Check that it was copied whole.") from error


def read_header(path: Path) -> MrcHeader:
    with _open(path, header_only=True) as file:
        header = file.header
        dtype = utils.data_dtype_from_header(header)
    shape = int(header.nz), int(header.ny), int(header.nx)
    if min(shape) < 1 or dtype.kind == "c":
        raise InputError(f"{path} holds no real-valued images or map (size {shape[::-1]}, mode {header.mode}).")
    axes = [int(header[name]) - 1 for name in ("mapc", "mapr", "maps")]
    if sorted(axes) != [0, 1, 2]:
        axes = [0, 1, 2]
    intervals = [int(header[name]) for name in ("mx", "my", "mz")]
    voxel = tuple(side / n if n > 0 else 0.0 for side, n in zip(header.cella.item(), intervals, strict=True))
    start = np.array([header.nxstart, header.nystart, header.nzstart])[np.argsort(axes)]
    x, y, z = header.origin.item() if any(header.origin.item()) else (start * voxel).tolist()
    return MrcHeader(path, shape, dtype, 1024 + int(header.nsymbt), tuple(axes), voxel, (x, y, z))


def read_stack_header(path: Path) -> MrcHeader:
    """The header of an image stack, checked against the length of the file."""
    header = read_header(path)
    count, height, width = header.shape
    present = (path.stat().st_size - header.data_offset_bytes) // (height * width * header.dtype.itemsize)
    if present < count:
        raise InputError(
            f"{path} is cut short or compressed: it has room for {max(present, 0)} of its {count} images. "
            "Copy or unpack it again."
        )
    if height != width:
        raise InputError(f"{path} holds images of {width} x {height} pixels. Particle images must be square.")
    return header


def read_values(header: MrcHeader) -> Real:
    """The whole file as finite float32 (z, y, x)."""
    with _open(header.path, header_only=False) as file:
        stored = file.data
    if stored is None:
        raise InputError(f"{header.path} is cut short: it holds less than its header promises. Copy it again.")
    order = [2 - header.stored_axes.index(axis) for axis in (2, 1, 0)]
    values = np.array(stored.reshape(header.shape).transpose(order), np.float32, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"{header.path} holds NaN or infinite values. Write it again from its source.")
    return values


def read_map(path: Path, pixel_angstroms_if_unset: float | None = None) -> Map:
    header = read_header(path)
    if min(header.shape) == 1:
        raise InputError(f"{path} is a single image. A 3D map is needed here.")
    return Map(read_values(header), header.pixel_angstroms(pixel_angstroms_if_unset), header.origin_angstroms)


def write_map(path: Path, density: Map) -> None:
    with mrcfile.new(path, density.values.astype(np.float32, copy=False), overwrite=True) as file:
        _label(file, density.pixel_angstroms)
        file.header.origin = density.origin_angstroms


@contextmanager
def new_stack(path: Path, count: int, box: int, pixel_angstroms: float) -> Iterator[Real]:
    """A float32 stack on disk, (count, box, box), to be filled in."""
    with mrcfile.new_mmap(path, (count, box, box), mrc_mode=2, overwrite=True) as file:
        file.set_image_stack()
        _label(file, pixel_angstroms)
        yield file.data


def _label(file: Any, pixel_angstroms: float) -> None:
    file.voxel_size = pixel_angstroms
    file.header.label[0] = b"frazil"  # In place of the time of day, so that equal results are equal files.
