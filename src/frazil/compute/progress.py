"""Long work says how far it is. Whoever started it decides whether and how that is shown."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

Remember = Callable[[Callable[[], Any]], Any]
"""Does a piece of work, or returns its result from an earlier run that was cut short."""
Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]


def _no_display(label: str, total: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda done: None)


display: ContextVar[Display] = ContextVar("display", default=_no_display)
stage_seconds: ContextVar[dict[str, float] | None] = ContextVar("stage_seconds", default=None)


def task(label: str, total: int) -> AbstractContextManager[Advance]:
    """A piece of work of `total` units. Call what it yields with the units just done."""
    return display.get()(label, total)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Add the wall time of the block, or of the decorated function, to the running job's account."""
    start = time.perf_counter()
    yield
    if (account := stage_seconds.get()) is not None:
        account[name] = account.get(name, 0.0) + time.perf_counter() - start
