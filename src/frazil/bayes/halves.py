"""Work that is done for each of the two half maps."""

from collections.abc import Callable

from frazil.compute.threads import parallel_map

LARGEST_SIDE_BY_SIDE = 256


def for_both[Result](work: Callable[[int], Result], size: int) -> list[Result]:
    """Large maps take turns, and share out their FFTs and kernels instead. That needs half the temporary memory."""
    return parallel_map(work, range(2)) if size <= LARGEST_SIDE_BY_SIDE else [work(0), work(1)]
