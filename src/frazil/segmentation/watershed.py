"""Watershed basins, and their grouping through scale space (Pintilie et al. 2010)."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import ndimage

from frazil.compute.jit import kernel
from frazil.data import Flags, Index, Real


@kernel
def _climb(values: Real, starts: Index, summit_of: Index, path: Index) -> None:
    """Fill in `summit_of` along each path. A path ends early where it meets an older one."""
    depth, height, width = values.shape
    for here in starts:
        length = 0
        while summit_of[here] < 0:
            z, y, x = here // (height * width), here // width % height, here % width
            highest, uphill = values[z, y, x], here
            for k in range(max(z - 1, 0), min(z + 2, depth)):
                for j in range(max(y - 1, 0), min(y + 2, height)):
                    for i in range(max(x - 1, 0), min(x + 2, width)):
                        if values[k, j, i] > highest:
                            highest, uphill = values[k, j, i], (k * height + j) * width + i
            if uphill == here:
                summit_of[here] = here
            else:
                path[length] = here
                length, here = length + 1, uphill
        for step in range(length):
            summit_of[path[step]] = summit_of[here]


def summits(values: Real, starts: Index) -> Index:
    """Where steepest ascent over 26 neighbours ends, from each start. Both are flat indices."""
    summit_of = np.full(values.size, -1, np.int64)
    _climb(np.ascontiguousarray(values, np.float32), starts, summit_of, np.empty(values.size, np.int64))
    return summit_of[starts]


def basins(values: Real, mask: Flags) -> tuple[Index, Index]:
    """The basin of each voxel of the mask, in order, and the flat index of each basin's peak."""
    peaks, basin_of = np.unique(summits(values, np.flatnonzero(mask)), return_inverse=True)
    return basin_of, peaks


def scale_space_groups(peaks: Index, blurred_maps: Iterable[Real]) -> Iterator[Index]:
    """The group of each peak after each blur. Groups join when their points climb to one summit."""
    group_of = np.arange(len(peaks))
    for blurred in blurred_maps:
        reached, joined, arrivals = np.unique(summits(blurred, peaks), return_inverse=True, return_counts=True)
        alone = arrivals[joined] == 1
        reached[joined[alone]] = peaks[alone]
        peaks, group_of = reached, joined[group_of]
        yield group_of


def segger_steps(values: Real, level: float, steps: int) -> Iterator[Index]:
    """The baseline: labels from the plain watershed, and after each step of one voxel's blur."""
    above = values >= level
    basin_of, peaks = basins(values, above)
    blurs = (ndimage.gaussian_filter(values, step) for step in range(steps + 1))
    for group_of in scale_space_groups(peaks, blurs):
        labels = np.zeros(values.shape, np.int32)
        labels[above] = group_of[basin_of] + 1
        yield labels
        if group_of.max() == 0:
            return
