"""Posed particles, and the one way in which every pass goes through them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frazil.compute import device, ranks
from frazil.compute.threads import runs
from frazil.data import Flags, Index, Poses, Real
from frazil.imaging.grid import oversampling_for, size_holding
from frazil.imaging.observations import Observations
from frazil.imaging.spectra import Spectra
from frazil.imaging.store import Pending
from frazil.imaging.symmetry import Symmetry, point_group

# A batch is as large as this many images would be, for the slices of all the volumes that are fitted.
_SLICES_PER_IMAGE = 16
_MOST_PER_BATCH = 256
# Views go round the sphere in bands, about this many neighbours wide. Each band brings the whole volume into the cache.
_VIEWS_ACROSS_BAND = 8
NO_SYMMETRY = point_group("C1")


@dataclass(frozen=True)
class _Copies:
    copies: Index
    rows: Index

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Batch:
    """Whitened, centred images."""

    copies: Index
    images: Observations
    rotations: Real


@dataclass(frozen=True)
class Dataset:
    """Copy c is particle c // order, turned by the group's rotation c % order.

    A particle's first copy stands for them all, unless they are `expanded`. Particles with one number in `molecules`
    share their noise. `noise_power` is (groups, shells), and `scales` is (groups,).
    """

    spectra: Spectra
    poses: Poses
    halves: Index
    molecules: Index
    symmetry: Symmetry
    noise_power: Real
    scales: Real
    diameter_boxes: float
    expanded: bool = False

    def __len__(self) -> int:
        return len(self.halves) * len(self.symmetry)

    @property
    def implied(self) -> Symmetry:
        """The turns from a copy that is visited to those that it stands for."""
        return NO_SYMMETRY if self.expanded else self.symmetry

    @property
    def oversampling(self) -> float:
        return oversampling_for(self.diameter_boxes)

    def voxels_for(self, last_shell: int) -> int:
        return size_holding(last_shell, self.spectra.plane.box)

    def particles_of(self, copies: Index) -> Index:
        return copies // len(self.symmetry)

    def rotations_of(self, copies: Index) -> Real:
        return self.symmetry.rotations[copies % len(self.symmetry)] @ self.poses.rotations[self.particles_of(copies)]

    @cached_property
    def _by_view(self) -> Index:
        """In this order, one slice finds in the cache what the last one read."""
        turns = self.symmetry.rotations[:: len(self.implied)]
        x, y, z = np.einsum("sij,nj->ins", turns, self.poses.rotations[:, :, 2]).reshape(3, -1)
        band_radians = _VIEWS_ACROSS_BAND * np.sqrt(2 * np.pi / len(z))
        bands = (np.arccos(np.minimum(np.abs(z), 1)) / band_radians).astype(int)
        return np.lexsort((np.arctan2(y * np.sign(z), x * np.sign(z)), bands)) * len(self.implied)

    def copies_of(self, chosen: Flags) -> Index:
        """The copies of the chosen particles that a pass has to visit, in order of view."""
        return self._by_view[chosen[self.particles_of(self._by_view)]]

    def visit[Result](
        self, label: str, copies: Index, last_shell: int, work: Callable[[Batch], Result]
    ) -> Iterator[list[Result]]:
        """Within `on_every_rank`: the results of `work` on this rank's share, in order, a few batches at a time."""
        spectra, plane = self.spectra, self.spectra.plane.up_to(last_shell)
        own = copies[spectra.owners(self.particles_of(copies)) == ranks.rank()]
        pixels = spectra.allowance.batch_pixels // _SLICES_PER_IMAGE
        size = min(max(pixels // len(plane), 4), device.enlarged(_MOST_PER_BATCH))

        def process(some: _Copies, fetched: Pending) -> Result:
            seen = spectra.observe(some.rows, last_shell, self.noise_power, self.scales, fetched)
            centred = plane.shifted(seen.spectra, self.poses.origins_angstroms[some.rows] / spectra.box_angstroms)
            # Normalisation has set each image's mean, so zero frequency says nothing about the molecule.
            centred[:, 0] = seen.transfer[:, 0] = 0
            rotations = self.rotations_of(some.copies).astype(np.float32)
            return work(Batch(some.copies, Observations(plane, centred, seen.transfer), rotations))

        batches = [_Copies(own[run], self.particles_of(own[run])) for run in runs(len(own), size)]
        return spectra.visit(label, batches, last_shell, process)
