"""A set of particle images and what is known about each."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from frazil.data.arrays import Index, Real, Table
from frazil.data.images import ImageSource

CtfState = Literal["plain", "phase-flipped", "premultiplied"]
"""What was done to the images: nothing, multiplication by the CTF's sign, or by the CTF itself."""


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
class Optics:
    """What a set of images has in common. An image's frequency k holds the specimen's at `magnification` @ k.

    The Zernike terms are RELION's, in radians.
    """

    box: int
    pixel_angstroms: float
    ctf_state: CtfState = "plain"
    magnification: tuple[tuple[float, float], tuple[float, float]] = ((1.0, 0.0), (0.0, 1.0))
    beam_tilt_mrad: tuple[float, float] = (0.0, 0.0)
    odd_zernike: tuple[float, ...] = ()
    even_zernike: tuple[float, ...] = ()


@dataclass(frozen=True)
class Poses:
    """`rotations` (n, 3, 3) take the image plane into the map. A particle lies at the centre minus its origin."""

    rotations: Real
    origins_angstroms: Real


def _take[PerParticle: (Ctf, Poses)](values: PerParticle | None, rows: Index) -> PerParticle | None:
    return values and replace(values, **{name: column[rows] for name, column in vars(values).items()})


@dataclass(frozen=True)
class Particles:
    """`box` and `pixel_angstroms` are the grid that all images are brought to.

    A particle has `optics[optics_index]`. `groups` count from 0, and share a noise spectrum and a scale. `halves`
    are 0, 1, or -1 where none is given. Particles with the same number in `molecules` are copies of one another.
    `table` and `optics_table` are the file's own columns, carried along so that they reach the output.
    """

    images: ImageSource
    box: int
    pixel_angstroms: float
    optics: list[Optics]
    optics_index: Index
    ctf: Ctf | None
    poses: Poses | None
    groups: Index
    halves: Index
    molecules: Index
    table: Table
    optics_table: Table

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        posed = "with" if self.poses else "without"
        return f"<Particles: {len(self)} of box {self.box} at {self.pixel_angstroms:.4g} Å per pixel, {posed} poses>"

    def take(self, rows: Index) -> Particles:
        """By their numbers, or by a flag for each."""
        return replace(
            self,
            images=self.images.take(rows),
            optics_index=self.optics_index[rows],
            ctf=_take(self.ctf, rows),
            poses=_take(self.poses, rows),
            groups=np.unique(self.groups[rows], return_inverse=True)[1],
            halves=self.halves[rows],
            molecules=self.molecules[rows],
            table={label: column[rows] for label, column in self.table.items()},
        )

    def magnifications(self) -> Real:
        """(particles, 2, 2)."""
        return np.array([optics.magnification for optics in self.optics])[self.optics_index]
