"""What a refinement has found to be wrong in the particle file's optics."""

from dataclasses import dataclass

from frazil.data import Real


@dataclass(frozen=True)
class Corrections:
    """To be added to the file's values: a defocus for each particle, and a beam tilt (x, y) for each instrument."""

    defocus_angstroms: Real
    tilts_mrad: Real

    def any(self) -> bool:
        return bool(self.defocus_angstroms.any() or self.tilts_mrad.any())
