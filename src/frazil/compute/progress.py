"""Long work says how far it is. Whoever started it decides whether and how that is shown."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

type Remember = Callable[[Callable[[], Any]], Any]
"""Does a piece of work, or returns its result from an earlier run that was cut short."""
type Advance = Callable[[int], None]
type Display = Callable[[str, int], AbstractContextManager[Advance]]


class Progress(NamedTuple):
    """`job` has done `done` of the `total` units of its piece of work called `label`."""

    job: str
    label: str
    done: int
    total: int


type Listener = Callable[[Progress], object]


def _no_display(label: str, total: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda done: None)


display: ContextVar[Display] = ContextVar("display", default=_no_display)
stage_seconds: ContextVar[dict[str, float] | None] = ContextVar("stage_seconds", default=None)
_audience: ContextVar[tuple[str, tuple[Listener, ...]]] = ContextVar("audience", default=("", ()))


@contextmanager
def listening(*listeners: Listener, job: str = "") -> Iterator[None]:
    """These hear of every task in the block, as those of the blocks around it still do."""
    with _audience.set((job, (*_audience.get()[1], *listeners))):
        yield


def announce(label: str, done: int, total: int) -> None:
    job, listeners = _audience.get()
    for listener in listeners:
        listener(Progress(job, label, done, total))


@contextmanager
def task(label: str, total: int) -> Iterator[Advance]:
    """A piece of work of `total` units. Call what it yields with the units just done."""
    done = 0
    with display.get()(label, total) as show:

        def advance(units: int) -> None:
            nonlocal done
            done += units
            show(units)
            announce(label, done, total)

        yield advance


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Add the wall time of the block, or of the decorated function, to the running job's account."""
    start = time.perf_counter()
    yield
    if (account := stage_seconds.get()) is not None:
        account[name] = account.get(name, 0.0) + time.perf_counter() - start
