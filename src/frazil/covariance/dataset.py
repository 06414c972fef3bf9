"""Posed particles, and the one way in which every pass goes through them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from frazil.compute.progress import task
from frazil.compute.threads import parallel_map, runs
from frazil.data import Flags, Index, Poses, Real
from frazil.imaging.grid import fast_even_size, oversampling_for
from frazil.imaging.observations import Observations
from frazil.imaging.spectra import Spectra
from frazil.imaging.symmetry import Symmetry

Result = TypeVar("Result")

_PIXELS_PER_BATCH = 2**15
_MOST_PER_BATCH = 256
# Not tied to the number of cores, so that every sum has the same order on any machine.
_BATCHES_AT_ONCE = 16
_VIEW_BANDS = 48


@dataclass(frozen=True)
class Batch:
    """Whitened, centred images."""

    copies: Index
    images: Observations
    rotations: Real


@dataclass(frozen=True)
class Dataset:
    """Symmetry is expanded: copy c is particle c // order, turned by the group's rotation c % order.

    Particles with one number in `molecules` share their noise. `noise_power` is (groups, shells), and
    `scales` is (groups,).
    """

    spectra: Spectra
    poses: Poses
    halves: Index
    molecules: Index
    symmetry: Symmetry
    noise_power: Real
    scales: Real
    diameter_boxes: float

    def __len__(self) -> int:
        return len(self.halves) * len(self.symmetry)

    @property
    def oversampling(self) -> float:
        return oversampling_for(self.diameter_boxes)

    def voxels_for(self, last_shell: int) -> int:
        """A grid size with a little room past a shell."""
        return min(self.spectra.plane.box, fast_even_size(2 * last_shell + 4))

    def particles_of(self, copies: Index) -> Index:
        return copies // len(self.symmetry)

    def rotations_of(self, copies: Index) -> Real:
        return self.symmetry.rotations[copies % len(self.symmetry)] @ self.poses.rotations[self.particles_of(copies)]

    @cached_property
    def _by_view(self) -> Index:
        """In this order, one slice finds in the cache what the last one read."""
        x, y, z = np.einsum("sij,nj->ins", self.symmetry.rotations, self.poses.rotations[:, :, 2]).reshape(3, -1)
        bands = (np.arccos(np.minimum(np.abs(z), 1)) * _VIEW_BANDS / np.pi).astype(int)
        return np.lexsort((np.arctan2(y * np.sign(z), x * np.sign(z)), bands))

    def copies_of(self, chosen: Flags) -> Index:
        """All copies of the chosen particles, in order of view."""
        return self._by_view[chosen[self.particles_of(self._by_view)]]

    def batch(self, copies: Index, last_shell: int) -> Batch:
        rows = self.particles_of(copies)
        seen = self.spectra.observe(rows, last_shell, self.noise_power, self.scales)
        shifts_boxes = self.poses.origins_angstroms[rows] / self.spectra.box_angstroms
        centred = seen.spectra * seen.plane.shift_factors(shifts_boxes)
        # Normalisation has set each image's mean, so zero frequency says nothing about the molecule.
        centred[:, 0] = seen.transfer[:, 0] = 0
        images = Observations(seen.plane, centred, seen.transfer)
        return Batch(copies, images, self.rotations_of(copies).astype(np.float32))

    def visit(
        self, label: str, copies: Index, last_shell: int, work: Callable[[Batch], Result]
    ) -> Iterator[list[Result]]:
        """The results of `work`, in order, a few batches at a time."""
        pixels = len(self.spectra.plane.up_to(last_shell))
        batches = runs(len(copies), min(max(_PIXELS_PER_BATCH // pixels, 16), _MOST_PER_BATCH))
        with task(label, len(copies)) as advance:
            for some in runs(len(batches), _BATCHES_AT_ONCE):
                yield parallel_map(lambda run: work(self.batch(copies[run], last_shell)), batches[some])
                advance(batches[some][-1].stop - batches[some][0].start)
