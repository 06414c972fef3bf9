"""One pool of threads for all computing. Results come back in order, so they never depend on the scheduling."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from frazil.compute.machine import core_limit

_WORKER_NAME = "frazil-worker"
_default_count = cache(core_limit)
_chosen_count: int | None = None


def core_count() -> int:
    """The threads that this process computes with."""
    return _chosen_count or _default_count()


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Frazil's own threads each call BLAS and the FFT. Only the FFT gets more, and only while the pool is idle."""
    global _chosen_count
    from scipy import fft
    from threadpoolctl import threadpool_limits

    before, _chosen_count = _chosen_count, count or _chosen_count
    try:
        with threadpool_limits(1), fft.set_workers(core_count()):
            yield
    finally:
        _chosen_count = before


def free_cores() -> int:
    """The cores that the calling code may spread over: one inside a task of `parallel_map`, else all."""
    return 1 if threading.current_thread().name.startswith(_WORKER_NAME) else core_count()


@cache
def _pool(process: int, name: str, size: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(size, name)


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    items = list(items)
    if len(items) == 1 or free_cores() == 1:
        return [function(item) for item in items]
    return list(_pool(os.getpid(), _WORKER_NAME, core_count()).map(function, items))


def in_background[Result](read: Callable[[], Result]) -> Callable[[], Result]:
    """Start something that mostly waits for a disk. What is returned waits for its result."""
    return _pool(os.getpid(), "frazil-reader", 2 + core_count() // 4).submit(read).result


def runs(count: int, longest: int) -> list[slice]:
    """`range(count)` cut into the fewest runs of at most `longest`, all of nearly one length."""
    pieces = -(-count // max(longest, 1))
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]
