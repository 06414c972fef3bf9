"""Progress on standard error: bars on a terminal, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from frazil.compute.progress import Advance, display

SECONDS_BETWEEN_LINES = 15.0


@contextmanager
def _bar(label: str, total: int) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bars:
        bar = bars.add_task(label, total=total)
        yield lambda done: bars.advance(bar, done)


@contextmanager
def _lines(label: str, total: int) -> Iterator[Advance]:
    started = said = time.monotonic()
    finished = 0

    def advance(done: int) -> None:
        nonlocal said, finished
        finished, now = finished + done, time.monotonic()
        if now - said >= SECONDS_BETWEEN_LINES and 0 < finished < total:
            left, said = timedelta(seconds=round((now - started) * (total / finished - 1))), now
            print(f"{label}: {finished / total:.0%}, {left} remaining", file=sys.stderr, flush=True)

    yield advance


class _Messages(logging.Handler):
    """The steps of a run read the same images, so a warning is given only once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            print(message, file=sys.stderr, flush=True)
        elif message not in self._warned:
            self._warned.add(message)
            print(f"Warning: {message}", file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    log, handler = logging.getLogger("frazil"), _Messages()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with display.set(_bar if sys.stderr.isatty() else _lines):
            yield
    finally:
        log.removeHandler(handler)
