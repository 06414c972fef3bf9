"""The memory that a particle job will need, and what is then left for its images.

The constants are the arrays that are alive at the worst moment. `benchmarks/memory.py` holds them against real runs.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import Literal

from frazil.bayes.abinitio import FINEST_CYCLES
from frazil.bayes.halves import LARGEST_SIDE_BY_SIDE
from frazil.compute import device, machine
from frazil.compute.lanes import LANES
from frazil.compute.passes import BATCHES_PER_SUM
from frazil.data import InputError, Particles
from frazil.imaging.grid import Grid, oversampling_for, size_holding
from frazil.imaging.store import Allowance
from frazil.jobs.resources import Room, room

_MIB = 2**20
# Kernels and libraries that are loaded later, and what the allocator holds back.
_LATER_BYTES = 200 * _MIB
_BANK_BYTES, _THREAD_BYTES = 12 * _MIB, 16 * _MIB
_PARTICLE_BYTES, _COPY_BYTES = 1500, 1000
_BATCH_PIXELS, _BATCHES_PER_THREAD = (2**19, 2**18, 2**17), (6, 4, 2, 1)
_WAITING_BYTES_PER_PIXEL, _WORKING_BYTES_PER_PIXEL = 32, 24
_INSTRUMENT_BYTES_PER_PIXEL = 40
_MOST_GPU_BATCHES = 8
_NARROWEST_DIAMETER_BOXES = 0.3
# Classes and components seldom go further, so they may be cut short, down to this, where Nyquist does not fit.
_COARSEST_CUT_ANGSTROMS = 8.0
# These know the particle's diameter before they make a grid, so they can begin without room for one that fills the box.
_ESTIMATING_FIRST = ("half maps", "2D classes", "3D classes")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workload:
    """`maps` counts classes or components. Without a diameter, the job will estimate one."""

    kind: Literal["half maps", "2D classes", "3D classes", "first maps", "components"]
    maps: int = 1
    symmetry_order: int = 1
    diameter_angstroms: float | None = None


@dataclass(frozen=True)
class _Demand:
    work: Workload
    count: int
    instruments: int
    box: int
    diameter_boxes: float
    threads: int
    last_shell: int
    batch_pixels: int = _BATCH_PIXELS[-1]
    batches_per_thread: int = 1

    def _grid_bytes(self) -> float:
        kind, maps, flat = self.work.kind, self.work.maps, self.work.kind == "2D classes"
        size, oversampling = size_holding(self.last_shell, self.box), oversampling_for(self.diameter_boxes)
        voxels, at_once = math.prod(Grid.of(size, oversampling, flat).shape), min(self.threads, max(maps, 2))
        real, whole = (4 * width ** (2 if flat else 3) for width in (size, self.box))
        if kind == "half maps":
            at_once = at_once if size <= LARGEST_SIDE_BY_SIDE else 1
            final = math.prod(Grid.of(size, oversampling_for(self.diameter_boxes, unmasked=True)).shape)
            return 32 * final + (23 + 12 * at_once) * real
        if kind == "components":
            mean = 56 * math.prod(Grid.of(self.box, oversampling).shape) + 8 * whole
            passes = [self._pass_bytes(count, shell, at_once) for count, shell in self._passes()]
            return max(mean, *passes) + (maps + 6) * whole
        return maps * (24 * voxels + 8 * real + 2 * whole + _BANK_BYTES * (not flat)) + at_once * (
            18 * voxels + 4 * real
        )

    def _passes(self) -> list[tuple[int, int]]:
        """The volumes and the last shell of a pass for components. Symmetry widens the search, but only the search."""
        from frazil.covariance.analysis import MOST_CANDIDATES, SEARCH_CYCLES_PER_DIAMETER

        searched = min(math.ceil(SEARCH_CYCLES_PER_DIAMETER / self.diameter_boxes), self.last_shell)
        return [(self.work.maps, self.last_shell)] + [(MOST_CANDIDATES, searched)] * (self.work.symmetry_order > 1)

    def _pass_bytes(self, volumes: int, last_shell: int, at_once: int) -> float:
        size = size_holding(last_shell, self.box)
        voxels = math.prod(Grid.of(size, oversampling_for(self.diameter_boxes)).shape)
        bundles = 1 + math.ceil((volumes + 2) / LANES) + math.ceil((volumes + 6) / LANES)
        return (64 * bundles + 64 + 34 * at_once) * voxels + (8 * volumes + 40) * 4 * size**3

    def narrower(self) -> list[_Demand]:
        """Down to where the grids stop shrinking."""
        return [replace(self, diameter_boxes=percent / 100) for percent in range(99, 61, -1)]

    @property
    def batches_at_once(self) -> int:
        if device.gpu:
            return min(self.threads, _MOST_GPU_BATCHES)
        count = self.threads * self.batches_per_thread
        return count + -count % BATCHES_PER_SUM * (self.batches_per_thread == _BATCHES_PER_THREAD[0])

    @property
    def bytes(self) -> int:
        pixels = max(device.enlarged(self.batch_pixels), self.box**2 // 2)
        batches = pixels * (_WAITING_BYTES_PER_PIXEL * self.batches_at_once + _WORKING_BYTES_PER_PIXEL * self.threads)
        rows = self.count * (_COPY_BYTES * self.work.symmetry_order if self.work.kind == "components" else 0)
        fixed = _LATER_BYTES + _THREAD_BYTES * self.threads + _PARTICLE_BYTES * self.count
        fixed += _INSTRUMENT_BYTES_PER_PIXEL * self.instruments * self.box**2 // 2
        return int(self._grid_bytes() + batches + rows + fixed)


def _size(count_bytes: float) -> str:
    return (
        f"{math.ceil(count_bytes / _MIB / 50) * 50}M" if count_bytes < 2**31 else f"{math.ceil(count_bytes / 2**30)}G"
    )


def _refusal(demand: _Demand, spare_bytes: int, in_use: int, given: Room, pixel_angstroms: float) -> InputError:
    def first_that_fits(changes: dict[str, _Demand]) -> list[str]:
        return [name for name, changed in changes.items() if changed.bytes <= spare_bytes][:1]

    on_gpu = given.gpu_bytes is not None and given.gpu_bytes <= spare_bytes
    work, box_angstroms = demand.work, demand.box * pixel_angstroms
    option = "--components" if work.kind == "components" else "-k"
    remedies = [
        "--device cpu" if on_gpu else f"--memory {_size(1.03 * (demand.bytes + in_use))}, on a machine that has it"
    ]
    remedies += first_that_fits(
        {f"--threads {n}": replace(demand, threads=n) for n in range(demand.threads - 1, 0, -1)}
    )
    remedies += first_that_fits(
        {f"{option} {k}": replace(demand, work=replace(work, maps=k)) for k in range(work.maps - 1, 1, -1)}
    )
    if work.diameter_angstroms is None:
        remedies += first_that_fits(
            {f"--diameter {int(less.diameter_boxes * box_angstroms)} or less": less for less in demand.narrower()}
        )
    boxes = range(demand.box // 16 * 16, 31, -16)
    remedies += first_that_fits(
        {
            f"particles downsampled to box {b}": replace(demand, box=b, last_shell=min(b // 2, demand.last_shell))
            for b in boxes
        }
    )
    need, has = (demand.bytes, given.gpu_bytes or 0) if on_gpu else (demand.bytes + in_use, given.memory_bytes)
    return InputError(
        f"This job needs {need / 2**30:.2f} GiB of {'GPU ' * on_gpu}memory, and may use {has / 2**30:.2f}. "
        f"It would fit with {', or with '.join(remedies)}."
    )


def plan_memory(particles: Particles, work: Workload) -> Allowance:
    """The finest detail, the largest batches and the largest cache that fit, in that order. Or the refusal."""
    given, box, in_use = room.get(), particles.box, machine.bytes_in_use()
    box_angstroms = box * particles.pixel_angstroms
    known = work.diameter_angstroms and min(1.0, max(0.05, work.diameter_angstroms / box_angstroms))
    wanted = least = box // 2
    if work.kind == "first maps":
        wanted = least = min(math.ceil(FINEST_CYCLES / (known or _NARROWEST_DIAMETER_BOXES)), wanted)
    elif work.kind != "half maps":
        least = min(math.ceil(box_angstroms / _COARSEST_CUT_ANGSTROMS), wanted)
    spare_bytes = min(given.memory_bytes - in_use, given.gpu_bytes or given.memory_bytes)
    demand = _Demand(work, len(particles), len(particles.optics), box, known or 1.0, given.threads, least)
    if work.kind == "first maps" and not known:
        # A fine grid goes with a narrow particle, which needs the least oversampling.
        demand = replace(demand, diameter_boxes=_NARROWEST_DIAMETER_BOXES)
    widest = 1.0
    if demand.bytes > spare_bytes and not known and work.kind in _ESTIMATING_FIRST:
        demand = next((less for less in demand.narrower() if less.bytes <= spare_bytes), demand)
        widest = demand.diameter_boxes
    if demand.bytes > spare_bytes:
        raise _refusal(demand, spare_bytes, in_use, given, particles.pixel_angstroms)

    finer = (replace(demand, last_shell=shell) for shell in range(wanted, least - 1, -1))
    demand = next(tried for tried in finer if tried.bytes <= spare_bytes)
    # Larger batches gain less than a cache does, so they get at most half of what is left.
    larger = (
        replace(demand, batch_pixels=pixels, batches_per_thread=count)
        for pixels in _BATCH_PIXELS
        for count in _BATCHES_PER_THREAD
    )
    demand = next(tried for tried in larger if tried.bytes <= (demand.bytes + spare_bytes) / 2)
    if demand.last_shell < wanted:
        whole = _size(1.03 * (replace(demand, last_shell=wanted).bytes + in_use))
        limit = box_angstroms / demand.last_shell
        log.warning("The %s stop at %.1f Å, to fit in memory. All detail needs --memory %s.", work.kind, limit, whole)
    cache_bytes = (given.gpu_bytes or spare_bytes) - demand.bytes
    batch_pixels = device.enlarged(demand.batch_pixels)
    return Allowance(cache_bytes, batch_pixels, demand.batches_at_once, given.scratch, demand.last_shell, widest)
