"""What is given, what is estimated, and what one round of EM is asked to do."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from frazil.bayes.contrast import ContrastPrior
from frazil.data import Flags, Index, Real
from frazil.imaging.corrections import Corrections
from frazil.imaging.grid import Grid, oversampling_for, size_holding
from frazil.imaging.observations import Observations
from frazil.imaging.spectra import Spectra
from frazil.imaging.store import Pending
from frazil.imaging.symmetry import Symmetry
from frazil.maps.masks import sphere_mask
from frazil.maps.resample import resize

FEWEST_SHELLS = 3
_SMALLEST_GRID = 32


@dataclass(frozen=True)
class Problem:
    """The data and the user's knowledge. `halves` says which of the model's independent sets each particle feeds.

    Two sets take their prior from their FSC. One set takes it from each map's own power times `power_factor`, the
    paper's T. References are empty outside `mask`, and classes with a `shared_frame` are states of one molecule, which
    differ only inside `focus`.
    """

    spectra: Spectra
    halves: Index
    symmetry: Symmetry
    diameter_boxes: float
    mask: Real | None = None
    focus: Real | None = None
    power_factor: float | None = None
    shared_frame: bool = False
    fixed_poses: bool = False

    @property
    def gold_standard(self) -> bool:
        return self.power_factor is None

    @property
    def nyquist_shell(self) -> int:
        return self.spectra.plane.last_shell

    def shell_at(self, resolution_angstroms: float) -> float:
        return self.spectra.box_angstroms / resolution_angstroms

    def shell_of_cycles(self, cycles: float) -> int:
        """The shell whose waves fit this many times across the particle."""
        return min(math.ceil(cycles / self.diameter_boxes), self.nyquist_shell)

    def grid_size(self, last_shell: int) -> int:
        return size_holding(last_shell, self.spectra.plane.box, _SMALLEST_GRID)

    @property
    def oversampling(self) -> float:
        return oversampling_for(self.diameter_boxes)

    def grid_for(self, step: Step, flat: bool) -> Grid:
        oversampling = oversampling_for(self.diameter_boxes, unmasked=step.final and self.gold_standard)
        return Grid.of(self.grid_size(step.last_shell), oversampling, flat)

    def _mask_on(self, mask: Real | None, shape: tuple[int, ...]) -> Real:
        if mask is None:
            return sphere_mask(shape, self.diameter_boxes)
        return np.clip(resize(mask, shape[-1]) * np.float32(shape[-1] / len(mask)) ** 3, 0, 1)

    def support_on(self, shape: tuple[int, ...]) -> Real:
        return self._mask_on(self.mask, shape)

    def focus_on(self, shape: tuple[int, ...]) -> Real:
        return self._mask_on(self.focus, shape)

    @property
    def focus_diameter_boxes(self) -> float:
        """That of a sphere of the same volume."""
        return self.diameter_boxes if self.focus is None else float(6 / np.pi * self.focus.mean()) ** (1 / 3)


@dataclass(frozen=True)
class Model:
    """The paper's Θ.

    `maps` is (halves, classes, z, y, x), or (halves, classes, 1, y, x) for 2D classes, and holds nothing past
    `last_shell`. `noise_power` is (groups, shells) and `scales` is (groups,). `signal_shares` (classes, shells) is
    SSNR / (1 + SSNR), which for two halves is their FSC. `own_fit_nats` (classes, shells) is how much better, up
    to each shell, a class fits a particle for having been made from it. `fit_nats` is the mean
    log-likelihood, without that, which each shell gave the class's particles in the last round.
    """

    maps: Real
    last_shell: int
    noise_power: Real
    scales: Real
    shift_deviation_boxes: float
    class_shares: Real
    signal_shares: Real
    own_fit_nats: Real | None = None
    fit_nats: Real | None = None
    joined: Real | None = None
    contrast: ContrastPrior = field(default_factory=ContrastPrior)
    corrections: Corrections | None = None

    def of_classes(self, classes: Index) -> Model:
        shares = self.class_shares[classes] + 1e-12
        return replace(
            self,
            maps=self.maps[:, classes],
            class_shares=shares / shares.sum(),
            signal_shares=self.signal_shares[classes],
            fit_nats=None if self.fit_nats is None else self.fit_nats[classes],
            own_fit_nats=None if self.own_fit_nats is None else self.own_fit_nats[classes],
        )

    @property
    def flat(self) -> bool:
        return self.maps.shape[2] == 1

    def observe(self, problem: Problem, rows: Index, last_shell: int, fetched: Pending | None = None) -> Observations:
        return problem.spectra.observe(rows, last_shell, self.noise_power, self.scales, fetched, self.corrections)

    def transfer_power(self, problem: Problem, rows: Index, last_shell: int) -> Real:
        """In each shell, for a typical one of these particles."""
        return problem.spectra.transfer_power(rows[:: 1 + len(rows) // 64], last_shell, self.noise_power, self.scales)


@dataclass(frozen=True)
class Step:
    """One round: the particles in `rows` are aligned, globally where `search` says so, and inserted to `last_shell`.

    Without `align`, they keep their poses. `momentum` is the share of the maps' last change that is added again.
    A `quiet` round is one of many small ones, and is not worth a line of its own. With `fit_ctf`, the
    defocus and the beam tilt are refined.
    """

    label: str
    rows: Index
    search: Flags
    last_shell: int
    align: bool = True
    final: bool = False
    momentum: float = 0.0
    quiet: bool = False
    fit_ctf: bool = False
