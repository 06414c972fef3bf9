"""A set of particle images and what is known about each."""

from dataclasses import dataclass
from typing import Protocol

from frazil.data.arrays import Index, Real, Table


@dataclass(frozen=True)
class Ctf:
    """The microscope's settings, one value per particle. Underfocus is positive."""

    defocus_u_angstroms: Real
    defocus_v_angstroms: Real
    defocus_angle_degrees: Real
    kilovolts: Real
    spherical_aberration_mm: Real
    amplitude_contrast: Real
    phase_shift_degrees: Real
    bfactor_angstroms2: Real
    scale: Real


@dataclass(frozen=True)
class Poses:
    """`rotations` (n, 3, 3) take the image plane into the map. A particle lies at the centre minus its origin."""

    rotations: Real
    origins_angstroms: Real


class ImageSource(Protocol):
    def read(self, rows: Index) -> Real:
        """The images of these particles, as float32 (rows, y, x)."""

    def describe(self, row: int) -> str:
        """Where a particle's image is, for a message."""


@dataclass(frozen=True)
class Particles:
    """`groups` count from 0 and share a noise spectrum and a scale. `halves` are 0, 1, or -1 where none is given.

    `table` and `optics` are the file's own columns, carried along so that they reach the output.
    """

    images: ImageSource
    box: int
    pixel_angstroms: float
    ctf: Ctf | None
    poses: Poses | None
    groups: Index
    halves: Index
    table: Table
    optics: Table

    def __len__(self) -> int:
        return len(self.groups)
