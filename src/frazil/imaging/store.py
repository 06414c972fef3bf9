"""Rows of Fourier coefficients: in memory while they are few, and in a scratch file beyond that."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Protocol

import numpy as np

from frazil.data import Complex, Index, InputError

MOST_BYTES_IN_MEMORY = 2**30


class Store(Protocol):
    def put(self, rows: Index, spectra: Complex) -> None: ...

    def get(self, rows: Index, pixels: int) -> tuple[Complex, Index]:
        """An array, and the rows of it that begin with the first `pixels` of these rows."""


class InMemory:
    def __init__(self, values: Complex) -> None:
        self._values = values

    def put(self, rows: Index, spectra: Complex) -> None:
        self._values[rows] = spectra

    def get(self, rows: Index, pixels: int) -> tuple[Complex, Index]:
        return self._values, rows


class OnDisk:
    """The system caches what it has room for. A low resolution reads only the start of each row.

    The file has no name, so it goes when the process does, however that ends.
    """

    def __init__(self, pixels: int, folder: Path | None) -> None:
        self._row_bytes, self._turn = 8 * pixels, threading.Lock()
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, rows: Index, spectra: Complex) -> None:
        with self._turn:
            for row, spectrum in zip(rows.tolist(), np.ascontiguousarray(spectra, np.complex64), strict=True):
                self._file.seek(row * self._row_bytes)
                self._file.write(spectrum.data)
            self._file.flush()

    def get(self, rows: Index, pixels: int) -> tuple[Complex, Index]:
        spectra = np.empty((len(rows), pixels), np.complex64)
        for row, spectrum in zip(rows.tolist(), spectra.view(np.uint8), strict=True):
            if os.preadv(self._file.fileno(), [spectrum.data], row * self._row_bytes) != spectrum.nbytes:
                raise OSError("the scratch file of image transforms was cut short")
        return spectra, np.arange(len(rows))


def new_store(count: int, pixels: int, scratch: Path | None) -> Store:
    """`scratch` is the folder for the file, if one is needed."""
    if (needed := 8 * count * pixels) <= MOST_BYTES_IN_MEMORY:
        return InMemory(np.empty((count, pixels), np.complex64))
    if needed > (free := shutil.disk_usage(scratch or tempfile.gettempdir()).free):
        raise InputError(
            f"These particles need {needed / 2**30:.1f} GiB of scratch space, and {scratch} has {free / 2**30:.1f}. "
            "Choose a folder on a larger disk with -o."
        )
    return OnDisk(pixels, scratch)
