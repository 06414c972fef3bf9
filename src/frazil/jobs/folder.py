"""A job's folder: claimed before the work, and filled after it."""

import itertools
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import frazil
from frazil.compute.progress import stage, stage_seconds
from frazil.data import InputError
from frazil.jobs.options import FilePath, file_errors, require
from frazil.report.figures import Picture
from frazil.report.page import write_page

FORMAT_VERSION = 1
SUMMARY, REPORT = "summary.json", "report.html"


@dataclass(frozen=True)
class Result:
    """A finished job. `summary` is its `summary.json`, and `result / "map.mrc"` is the path of one of its files."""

    folder: Path
    summary: dict[str, Any] = field(repr=False)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def resolution_angstroms(self) -> float | None:
        return self.summary.get("resolution_angstroms")

    @property
    def report(self) -> Path:
        return self / REPORT

    def __str__(self) -> str:
        shown = {"Map": "map.mrc", "Classes": "classes.mrcs", "Particles": "particles.star", "Report": REPORT}
        places = [f"{label}: {self / name}" for label, name in shown.items() if name in self.summary["files"]]
        return "\n".join([self.summary["verdict"], *places])


def read_result(folder: Path) -> Result:
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} has no {SUMMARY}. Give the folder of a finished frazil job.")
    try:
        summary = json.loads((folder / SUMMARY).read_text("utf-8"))
        version = summary["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / SUMMARY} was not written by frazil, or is damaged. Run that job again.") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer frazil. Upgrade to open it.")
    return Result(folder, summary)


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class Job:
    """`options` are the job function's arguments. `out`, `overwrite` and `seed` among them are used here."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        fresh = (Path(f"{name}_{number:03d}") for number in itertools.count(1))
        self.folder = Path(options["out"] or next(path for path in fresh if not path.exists()))
        seed = options.get("seed", 0)
        require(seed >= 0, "seed", seed, "0 or more")
        self.rng = np.random.default_rng(seed)
        self.warnings = _Warnings()
        self.stage_seconds: dict[str, float] = {}
        self._files: list[str] = []
        self._started = time.perf_counter()

    def claim(self, names: Sequence[str], inputs: Sequence[FilePath | None]) -> None:
        """Make sure, before the long work, that these files can be written and that nothing is lost by it."""
        self._files = [*names, REPORT, SUMMARY]
        taken = [self.folder / name for name in reversed(self._files) if (self.folder / name).exists()]
        for path, source in itertools.product(taken, filter(None, inputs)):
            if path.samefile(source):
                raise InputError(f"The results would replace the input {source}. Choose another folder with -o.")
        if taken and not self.options["overwrite"]:
            raise InputError(f"{taken[0]} exists. Choose another folder with -o, or replace it with --overwrite.")
        nearest = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"{nearest} is not a folder that you can write in. Choose another with -o.")

    def path(self, name: str) -> Path:
        """Where to write a claimed file. From now until `finish`, the folder does not count as a finished job."""
        assert name in self._files, f"{name} was not claimed"
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / SUMMARY).unlink(missing_ok=True)
        (self.folder / name).unlink(missing_ok=True)  # It could be a link to someone else's file.
        return self.folder / name

    def finish(self, verdict: str, figures: dict[str, Any], pictures: Sequence[Picture]) -> Result:
        """Write the report and, last, the summary. Single values among the `figures` also go in the report."""
        facts = {
            name.replace("_", " "): f"{value:.4g}" if isinstance(value, float) else value
            for name, value in (figures | {f"--{k.replace('_', '-')}": v for k, v in self.options.items()}).items()
            if value is not None and not isinstance(value, dict | list)
        }
        with stage("report"):
            write_page(
                self.path(REPORT),
                title=f"frazil {self.name}",
                verdict=verdict,
                warnings=self.warnings.messages,
                pictures=pictures,
                classes=figures.get("class_table"),
                facts=facts,
            )
        summary = {
            "format_version": FORMAT_VERSION,
            "frazil_version": frazil.__version__,
            "job": self.name,
            "options": self.options,
            "verdict": verdict,
            "warnings": self.warnings.messages,
            "files": self._files,
            "seconds": round(time.perf_counter() - self._started, 3),
            "stage_seconds": {name: round(seconds, 3) for name, seconds in self.stage_seconds.items()},
            **figures,
        }
        self.path(SUMMARY).write_text(json.dumps(summary, indent=1, default=_plain), "utf-8")
        return read_result(self.folder)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)


@contextmanager
def running(name: str, options: dict[str, Any]) -> Iterator[Job]:
    """Call it first in a job's function, with `locals()`."""
    job, log = Job(name, dict(options)), logging.getLogger("frazil")
    account = stage_seconds.set(job.stage_seconds)
    log.addHandler(job.warnings)
    try:
        # Frazil's own threads each call BLAS.
        with threadpool_limits(1, "blas"), file_errors():
            yield job
    finally:
        log.removeHandler(job.warnings)
        stage_seconds.reset(account)
        # With a handler attached, Python's own fallback stayed silent.
        if not log.hasHandlers():
            for message in job.warnings.messages:
                log.warning("%s", message)
