"""A job's report while the job runs."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Literal

from frazil.compute.progress import Progress, stage
from frazil.report.page import write_page
from frazil.report.picture import Picture

SECONDS_BETWEEN_PAGES = 8.0
_TIME_SHARE = 0.02


class LivePage:
    """Pictures are made only when a page is due, so a short job makes none. Nothing is written until it is opened."""

    def __init__(self, title: str, warnings: list[str]) -> None:
        self._title, self._warnings = title, warnings
        self.path: Path | None = None
        self.steps: list[dict[str, Any]] = []
        self._news, self._doing, self._due = "Started.", "", 0.0
        self._pictures: Callable[[], Sequence[Picture]] = list

    def open(self, path: Path) -> None:
        self.path = path
        self.write()

    def show(self, news: str, pictures: Callable[[], Sequence[Picture]] | None = None) -> None:
        self._news, self._doing = news, ""
        if pictures:
            self._pictures = cache(pictures)
        self._write_if_due()

    def hear(self, progress: Progress) -> None:
        if progress.total > 1:
            self._doing = f" Now: {progress.label.lower()}, {progress.done / progress.total:.0%} done."
        self._write_if_due()

    def _write_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.write()

    def hand_over(self, report: Path) -> None:
        """The finished report is about to take this name."""
        if self.path and self.path != report:
            self.path.unlink(missing_ok=True)
        self.path = None

    def stop(self, why: str) -> None:
        self._news, self._doing = why, ""
        self.write("stopped")

    @stage("report")
    def write(self, state: Literal["running", "stopped"] = "running") -> None:
        if self.path is None:
            return
        started = time.monotonic()
        write_page(
            draft := self.path.with_name(".draft-live.html"),
            title=self._title,
            verdict=self._news + self._doing,
            state=state,
            warnings=self._warnings,
            pictures=self._pictures(),
            steps=self.steps,
            facts={"last written": time.strftime("%Y-%m-%d %H:%M:%S %Z")},
        )
        draft.replace(self.path)
        self._due = started + max(SECONDS_BETWEEN_PAGES, (time.monotonic() - started) / _TIME_SHARE)


live_page: ContextVar[LivePage] = ContextVar("live_page")
"""That of the innermost running job."""
