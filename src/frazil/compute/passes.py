"""The one way through many images: a group of batches is worked on while the next is being read."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from frazil.compute.progress import task
from frazil.compute.threads import parallel_map

# While a multiple of this many batches is worked on at once, sums are rounded alike on any number of threads.
BATCHES_PER_SUM = 12


def _cut(items: Sequence[Any], length: int) -> list[list[Any]]:
    return [list(items[start : start + length]) for start in range(0, len(items), length)]


def visit[Pending, Result](
    label: str,
    batches: Sequence[Any],
    start_reading: Callable[[Any], Pending],
    work: Callable[[Any, Pending], Result],
    at_once: int,
) -> Iterator[list[Result]]:
    """The results of `work`, in the order of the batches, a few at a time. A batch's length counts as progress."""
    groups = _cut(batches, at_once)
    coming = [start_reading(batch) for batch in groups[0]] if groups else []
    with task(label, sum(map(len, batches))) as advance:
        for group, later in zip(groups, [*groups[1:], []], strict=False):
            arrived, coming = coming, [start_reading(batch) for batch in later]
            yield from _cut(parallel_map(lambda pair: work(*pair), zip(group, arrived, strict=True)), BATCHES_PER_SUM)
            advance(sum(map(len, group)))
