"""One pool of threads for everything. Results come back in order, so they never depend on the scheduling."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER_NAME = "frazil-worker"


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_cores() -> int:
    """The cores that the calling code may spread over: one inside a task of `parallel_map`, else all."""
    return 1 if threading.current_thread().name.startswith(_WORKER_NAME) else core_count()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(core_count(), _WORKER_NAME)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    items = list(items)
    if len(items) == 1 or free_cores() == 1:
        return [function(item) for item in items]
    return list(_pool(os.getpid()).map(function, items))


def runs(count: int, longest: int) -> list[slice]:
    """`range(count)` cut into the fewest runs of at most `longest`, all of nearly one length."""
    pieces = -(-count // max(longest, 1))
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]
