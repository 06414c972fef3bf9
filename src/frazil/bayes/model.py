"""What is given, what is estimated, and what one round of EM is asked to do."""

from dataclasses import dataclass

import numpy as np

from frazil.data import Flags, Index, Real
from frazil.imaging.grid import fast_even_size
from frazil.imaging.observations import Observations
from frazil.imaging.spectra import Spectra
from frazil.imaging.symmetry import Symmetry
from frazil.maps.masks import sphere_mask
from frazil.maps.resample import resize

_SMALLEST_GRID = 32


@dataclass(frozen=True)
class Problem:
    """The data and the user's knowledge. `halves` says which of the model's independent sets each particle feeds."""

    spectra: Spectra
    halves: Index
    symmetry: Symmetry
    diameter_boxes: float
    mask: Real | None = None

    @property
    def nyquist_shell(self) -> int:
        return self.spectra.plane.last_shell

    def shell_at(self, resolution_angstroms: float) -> float:
        return self.spectra.box_angstroms / resolution_angstroms

    def grid_size(self, last_shell: int) -> int:
        """The fewest voxels that hold a shell, with room for the blur that masking causes."""
        return min(fast_even_size(max(2 * last_shell + 4, _SMALLEST_GRID)), self.spectra.plane.box)

    @property
    def oversampling(self) -> float:
        """Interpolation needs a grid twice as wide as the particle, whatever the box."""
        return max(2 * self.diameter_boxes, 1.25)

    def support(self, shape: tuple[int, ...]) -> Real:
        """Where references may have density."""
        if self.mask is None:
            return sphere_mask(shape, self.diameter_boxes)
        return np.clip(resize(self.mask, shape[-1]) * np.float32(shape[-1] / len(self.mask)) ** 3, 0, 1)


@dataclass(frozen=True)
class Model:
    """The paper's Θ.

    `maps` is (halves, classes, z, y, x), or (halves, classes, 1, y, x) for 2D classes, and holds nothing past
    `last_shell`. `noise_power` is (groups, shells) and `scales` is (groups,). `fsc` is (classes, shells).
    """

    maps: Real
    last_shell: int
    noise_power: Real
    scales: Real
    shift_deviation_boxes: float
    class_shares: Real
    fsc: Real | None = None

    @property
    def flat(self) -> bool:
        return self.maps.shape[2] == 1

    def observe(self, problem: Problem, rows: Index, last_shell: int) -> Observations:
        return problem.spectra.observe(rows, last_shell, self.noise_power, self.scales)


@dataclass(frozen=True)
class Step:
    """One round: the particles in `rows` are aligned, globally where `search` says so, and inserted to `last_shell`.

    Without `align`, they keep their poses. `momentum` is the share of the maps' last change that is added again.
    """

    label: str
    rows: Index
    search: Flags
    last_shell: int
    align: bool = True
    final: bool = False
    momentum: float = 0.0
