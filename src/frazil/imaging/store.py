"""The transforms of one rank's images. Pixels are sorted by radius, so a low resolution is the start of each row.

The longest start that fits is kept in the device's memory, and a longer one in a scratch file. What goes beyond both
is made again from the stacks.
"""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from frazil.compute import device
from frazil.compute.ranks import rank_count
from frazil.compute.threads import in_background
from frazil.data import Complex, Index

_SHARE_OF_FREE_DISK = 0.5

log = logging.getLogger(__name__)

type Pending = Callable[[], tuple[Complex, Index]]
"""Waits for an array on the device, and the rows of it that begin with the pixels that were asked for."""


@dataclass(frozen=True)
class Allowance:
    """What a rank may spend on images. `scratch` is the folder for what does not fit in `cache_bytes`.

    The rest of its memory holds the grids up to `last_shell`, for a particle up to `widest_boxes` across.
    """

    cache_bytes: int = 2**30
    batch_pixels: int = 2**19
    batches_at_once: int = 12
    scratch: Path | None = None
    last_shell: int = 2**31
    widest_boxes: float = 1.0


class Store:
    """`remake` starts to read rows from the stacks."""

    def __init__(self, count: int, pixels: int, allowance: Allowance, remake: Callable[[Index], Pending]) -> None:
        column_bytes = 8 * max(count, 1)
        self.near_pixels, self.filed_pixels = min(allowance.cache_bytes // column_bytes, pixels), 0
        self._near, self._remake = device.empty((count, self.near_pixels), np.complex64), remake
        if self.near_pixels < pixels:
            # The file has no name, so it goes when the process does, however that ends.
            self._file = tempfile.TemporaryFile(dir=allowance.scratch)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            free_bytes = shutil.disk_usage(allowance.scratch or tempfile.gettempdir()).free
            fitting = min(int(_SHARE_OF_FREE_DISK * free_bytes / rank_count()) // column_bytes, pixels)
            self.filed_pixels = fitting if fitting > self.near_pixels else 0

    def put(self, rows: Index, spectra: Complex) -> None:
        self._near[rows] = spectra[:, : self.near_pixels]
        if not (pixels := self.filed_pixels):
            return
        try:
            for row, spectrum in zip(rows.tolist(), device.to_host(spectra)[:, :pixels], strict=True):
                if os.pwrite(self._file.fileno(), spectrum.data, row * spectrum.nbytes) != spectrum.nbytes:
                    raise OSError("it is full")
        except OSError as error:  # A quota does not show in the free space.
            self.filed_pixels = 0
            self._file.truncate(0)
            log.info("The scratch disk cannot be used (%s), so the stacks will be read again instead.", error)

    def _read(self, rows: Index, pixels: int) -> tuple[Complex, Index]:
        spectra = np.empty((len(rows), pixels), np.complex64)
        for row, spectrum in zip(rows.tolist(), spectra.view(np.uint8), strict=True):
            if os.preadv(self._file.fileno(), [spectrum.data], 8 * row * self.filed_pixels) != spectrum.nbytes:
                raise OSError("the scratch file of image transforms was cut short")
        return device.put_aside(spectra), np.arange(len(rows))

    def fetch(self, rows: Index, pixels: int) -> Pending:
        if pixels <= self.near_pixels:
            return lambda: (self._near, rows)
        if pixels <= self.filed_pixels:
            return in_background(lambda: self._read(rows, pixels))
        return self._remake(rows)
