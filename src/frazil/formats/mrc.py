"""MRC files: maps and image stacks."""

import gzip
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import mrcfile
import numpy as np
from mrcfile.dtypes import HEADER_DTYPE

from frazil.data import InputError, Map, Real

LONGEST_SIDE, MOST_VOXELS = 16384, 1024**3
_LONGEST_EXTENDED_HEADER_BYTES = 2**30
_MODES = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2"}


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
    oblique: bool

    def pixel_angstroms(self, if_unset: float | None = None) -> float:
        pixel = self.voxel_angstroms[0] or if_unset
        if pixel is None or not 0 < pixel < np.inf:
            raise InputError(f"{self.path} has no voxel size in its header. Set it there, or give --pixel-size.")
        if not np.allclose(self.voxel_angstroms, self.voxel_angstroms[0], rtol=1e-3):
            sides = " x ".join(f"{side:.4g}" for side in self.voxel_angstroms)
            raise InputError(f"{self.path} has voxels of {sides} Å. Resample it on cubic voxels.")
        if self.oblique:
            raise InputError(f"{self.path} has a crystal's oblique cell. Resample it on cubic voxels.")
        return float(f"{pixel:.7g}")  # The header's float32 cell gives 1.10000001 for 1.1.

    def sections(self) -> Real:
        """The data, mapped from an uncompressed file."""
        return np.memmap(self.path, self.dtype, "r", self.data_offset_bytes, self.shape)


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_bytes(path: Path, start: int, count: int) -> bytes:
    try:
        with _open(path) as file:
            file.seek(start)
            data = file.read(count)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} cannot be unpacked: {error}. Copy it again.") from error
    if len(data) < count:
        raise InputError(f"{path} is cut short, or is not an MRC file. Copy it again.")
    return data


def read_header(path: Path) -> MrcHeader:
    """The stamps are often missing or wrong, so the byte order is the one in which the header makes sense."""
    raw = _read_bytes(path, 0, HEADER_DTYPE.itemsize)
    readings = [np.frombuffer(raw, HEADER_DTYPE.newbyteorder(order)).view(np.recarray)[0] for order in "<>"]
    sensible = [header for header in readings if header.mode in _MODES and min(header.nx, header.ny, header.nz) > 0]
    if not sensible:
        raise InputError(f"{path} is not an MRC file of real values (mode 0, 1, 2, 6 or 12). Convert it to mode 2.")
    header = min(sensible, key=lambda header: max(header.nx, header.ny, header.nz))
    shape = int(header.nz), int(header.ny), int(header.nx)
    if max(shape[1:]) > LONGEST_SIDE or not 0 <= header.nsymbt <= _LONGEST_EXTENDED_HEADER_BYTES:
        raise InputError(
            f"{path} claims {shape[2]} x {shape[1]} x {shape[0]} values after {header.nsymbt} extra header bytes. "
            f"The limit is {LONGEST_SIDE} on a side. If the header is damaged, write the file again."
        )
    # Older programs stored mode 0 unsigned, which the maximum in the header gives away.
    code = "u1" if header.mode == 0 and header.dmax > 127 else _MODES[int(header.mode)]
    dtype = np.dtype(code).newbyteorder(header.dtype["mode"].byteorder)
    axes = [int(header[name]) - 1 for name in ("mapc", "mapr", "maps")]
    if sorted(axes) != [0, 1, 2]:
        axes = [0, 1, 2]
    intervals = [int(header[name]) for name in ("mx", "my", "mz")]
    voxel = tuple(side / n if n > 0 else 0.0 for side, n in zip(header.cella.item(), intervals, strict=True))
    start = np.array([header.nxstart, header.nystart, header.nzstart])[np.argsort(axes)]
    x, y, z = np.nan_to_num(header.origin.item() if any(header.origin.item()) else start * voxel).tolist()
    oblique = any(angle != 0 and abs(angle - 90) > 0.01 for angle in header.cellb.item())
    return MrcHeader(path, shape, dtype, len(raw) + int(header.nsymbt), tuple(axes), voxel, (x, y, z), oblique)


def read_stack_header(path: Path) -> MrcHeader:
    """The header of an image stack, checked against the length of the file."""
    header = read_header(path)
    count, height, width = header.shape
    present = (path.stat().st_size - header.data_offset_bytes) // (height * width * header.dtype.itemsize)
    if path.suffix.lower() == ".gz":
        raise InputError(f"{path} is a compressed stack, which cannot be read image by image. Unpack it.")
    if present < count:
        raise InputError(f"{path} is cut short: it holds {max(present, 0)} of its {count} images. Copy it again.")
    if height != width:
        raise InputError(f"{path} holds images of {width} x {height} pixels. Particle images must be square.")
    return header


def read_values(header: MrcHeader) -> Real:
    """The whole file as finite float32 (z, y, x)."""
    count = math.prod(header.shape)
    if count > MOST_VOXELS:
        raise InputError(
            f"{header.path} claims {count} voxels. The limit is 1024³: crop or bin the map, or mend its header."
        )
    # Deflate packs at most 1032 bytes into one.
    room = header.path.stat().st_size * (1032 if header.path.suffix.lower() == ".gz" else 1)
    if count * header.dtype.itemsize > room:
        raise InputError(f"{header.path} is cut short: it holds less than its header promises. Copy it again.")
    stored = np.frombuffer(
        _read_bytes(header.path, header.data_offset_bytes, count * header.dtype.itemsize), header.dtype
    )
    order = [2 - header.stored_axes.index(axis) for axis in (2, 1, 0)]
    values = np.array(stored.reshape(header.shape).transpose(order), np.float32, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"{header.path} holds NaN or infinite values. Write it again from its source.")
    return values


def read_map(path: Path | str, pixel_angstroms_if_unset: float | None = None) -> Map:
    header = read_header(Path(path))
    if min(header.shape) == 1:
        raise InputError(f"{path} is a single image. A 3D map is needed here.")
    return Map(read_values(header), header.pixel_angstroms(pixel_angstroms_if_unset), header.origin_angstroms)


def write_map(path: Path | str, density: Map) -> None:
    with mrcfile.new(path, density.values.astype(np.float32, copy=False), overwrite=True) as file:
        _label(file, density.pixel_angstroms)
        file.header.origin = density.origin_angstroms


@contextmanager
def new_stack(path: Path, count: int, box: int, pixel_angstroms: float) -> Iterator[Real]:
    """A float32 stack on disk, (count, box, box), to be filled in."""
    with mrcfile.new_mmap(path, (count, box, box), mrc_mode=2, overwrite=True) as file:
        if hasattr(os, "posix_fallocate"):  # A mapped file that meets a full disk kills the process.
            with path.open("r+b") as handle:
                os.posix_fallocate(handle.fileno(), 0, path.stat().st_size)
        file.set_image_stack()
        _label(file, pixel_angstroms)
        yield file.data


def _label(file: Any, pixel_angstroms: float) -> None:
    file.voxel_size = pixel_angstroms
    file.header.label[0] = b"frazil"  # In place of the time of day, so that equal results are equal files.
