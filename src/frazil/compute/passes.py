"""The one way through many images: a group of batches is worked on while the next is being read."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from frazil.compute.progress import task
from frazil.compute.threads import parallel_map, runs

Pending = TypeVar("Pending")
Result = TypeVar("Result")


def visit(
    label: str,
    batches: Sequence[Any],
    start_reading: Callable[[Any], Pending],
    work: Callable[[Any, Pending], Result],
    at_once: int,
) -> Iterator[list[Result]]:
    """The results of `work`, in the order of the batches, `at_once` at a time. A batch's length counts as progress."""
    groups = [batches[run] for run in runs(len(batches), at_once)]
    coming = [start_reading(batch) for batch in groups[0]] if groups else []
    with task(label, sum(map(len, batches))) as advance:
        for group, later in zip(groups, [*groups[1:], []], strict=False):
            arrived, coming = coming, [start_reading(batch) for batch in later]
            yield parallel_map(lambda pair: work(*pair), zip(group, arrived, strict=True))
            advance(sum(map(len, group)))
