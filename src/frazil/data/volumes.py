"""Structures: as density on a grid, and as atoms."""

from dataclasses import dataclass

from frazil.data.arrays import Index, Real


@dataclass(frozen=True)
class Map:
    """Density as (z, y, x). `origin_angstroms` is the (x, y, z) position of the first voxel."""

    values: Real
    pixel_angstroms: float
    origin_angstroms: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def __repr__(self) -> str:
        return f"<Map: {' x '.join(map(str, self.values.shape[::-1]))} voxels of {self.pixel_angstroms:.4g} Å>"

    @property
    def box(self) -> int:
        return self.values.shape[-1]

    @property
    def box_angstroms(self) -> float:
        return self.box * self.pixel_angstroms


@dataclass(frozen=True)
class Atoms:
    """Positions as (atoms, xyz), and how strongly each atom scatters: atomic number times occupancy.

    `chains` numbers each atom's chain from 0, where that is known.
    """

    positions_angstroms: Real
    weights: Real
    chains: Index | None = None
