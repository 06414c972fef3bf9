"""A job's folder: claimed before the work, kept safe during it, and filled after it."""

import itertools
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

import frazil
from frazil.compute.progress import stage, stage_seconds
from frazil.data import InputError
from frazil.jobs.checkpoints import Checkpoints, publish
from frazil.jobs.options import FilePath, file_errors, require
from frazil.jobs.provenance import as_json, command_line, describe_input
from frazil.jobs.resources import Resources, using
from frazil.jobs.results import FORMAT_VERSION, REPORT, SUMMARY, Result, read_result
from frazil.report.figures import Picture
from frazil.report.page import write_page

_CHECKPOINTS, _REQUEST, _LOCK = "checkpoints", "request.json", ".lock"
_NUMBERED = "[0-9][0-9][0-9]"
_NO_EFFECT_ON_RESULT = ("out", "overwrite", *Resources.__annotations__)

log = logging.getLogger("frazil")


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _unfinished_request(folder: Path) -> dict[str, Any] | None:
    path = folder / _CHECKPOINTS / _REQUEST
    return json.loads(path.read_text("utf-8")) if path.is_file() else None


class Job:
    """`options` are the job function's arguments. `out`, `overwrite` and `seed` among them are used here.

    Until `finish`, results are hidden drafts, so a job that dies leaves what was in the folder as it was.
    """

    def __init__(self, name: str, options: dict[str, Any], cleanup: ExitStack) -> None:
        self.name, self.options, self._cleanup = name, options, cleanup
        settings = {option: value for option, value in options.items() if option not in _NO_EFFECT_ON_RESULT}
        self._settings = json.loads(as_json(settings | {"job": name}))
        self.folder = Path(options["out"]) if options["out"] else self._numbered_folder()
        self._refuse_to_replace([SUMMARY])
        seed = options.get("seed", 0)
        require(seed >= 0, "seed", seed, "0 or more")
        self.rng = np.random.default_rng(seed)
        self.checkpoints = Checkpoints(self.folder / _CHECKPOINTS, self.rng)
        self.warnings = _Warnings()
        self.stage_seconds: dict[str, float] = {}
        self.stacks: list[Path] = []
        self._inputs: list[dict[str, Any]] = []
        self._drafts: dict[str, Path] = {}
        self._started = time.perf_counter()

    def _numbered_folder(self) -> Path:
        """The first that is free, or that holds this same job unfinished."""
        for folder in (Path(f"{self.name}_{number:03d}") for number in itertools.count(1)):
            if not folder.exists() or (_unfinished_request(folder) or {}).get("options") == self._settings:
                break
        return folder

    def _refuse_to_replace(self, names: Sequence[str]) -> None:
        for name in names:
            if (self.folder / name).exists() and not self.options["overwrite"]:
                raise InputError(f"{self.folder / name} exists. Choose another folder with -o, or give --overwrite.")

    def _refuse_to_replace_input(self, name: str) -> None:
        path = str((self.folder / name).resolve())
        if any(path == record["path"] for record in self._inputs):
            raise InputError(f"The results would replace the input {path}. Choose another folder with -o.")

    def claim(self, names: Sequence[str], inputs: Sequence[FilePath | None]) -> None:
        """Make sure, before the long work, that the folder is this job's alone and that these files lose nothing."""
        self._inputs = [describe_input(Path(path), by_content=True) for path in inputs if path]
        self._inputs += [describe_input(path, by_content=False) for path in self.stacks]
        for name in names:
            self._refuse_to_replace_input(name)
        request = {"format_version": FORMAT_VERSION, "options": self._settings, "inputs": self._inputs}
        if (earlier := _unfinished_request(self.folder)) is None:
            self._refuse_to_replace([SUMMARY, REPORT, f"{_CHECKPOINTS}/001.npz", *names])
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is not a folder. Choose another with -o.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._cleanup.enter_context(FileLock(self.folder / _LOCK, timeout=0))
        except Timeout as error:
            raise InputError(
                f"Another job is running in {self.folder}. Wait for it, or choose another with -o."
            ) from error
        self._refuse_to_replace([SUMMARY])
        saved = list((self.folder / _CHECKPOINTS).glob(f"{_NUMBERED}.npz"))
        if earlier == request:
            log.info("Going on with the unfinished job in %s.", self.folder)
            return
        if earlier and saved and not self.options["overwrite"]:
            raise InputError(
                f"{self.folder} holds an unfinished job, but {_first_difference(earlier, request)}. "
                "Put that back to resume it, start afresh with --overwrite, or choose another folder with -o."
            )
        if earlier:
            self._refuse_to_replace(names)
        for path in saved:
            path.unlink()
        (self.folder / _CHECKPOINTS).mkdir(exist_ok=True)
        (draft := self.folder / _CHECKPOINTS / "request.draft").write_text(as_json(request), "utf-8")
        publish(draft, draft.with_name(_REQUEST))

    def path(self, name: str) -> Path:
        """Where to write a result. It gets its name when the job finishes."""
        self._refuse_to_replace_input(name)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        draft = self._drafts[name] = (self.folder / name).with_name(f".draft-{Path(name).name}")
        draft.unlink(missing_ok=True)
        return draft

    def finish(self, verdict: str, figures: dict[str, Any], pictures: Sequence[Picture]) -> Result:
        """Write the report and, last, the summary. Single values among the `figures` also go in the report."""
        command = command_line(self.name, self.options)
        facts = {
            name.replace("_", " "): f"{value:.4g}" if isinstance(value, float) else value
            for name, value in (figures | {"command": command}).items()
            if value is not None and not isinstance(value, dict | list)
        }
        with stage("report"):
            content = {"verdict": verdict, "warnings": self.warnings.messages, "pictures": pictures, "facts": facts}
            write_page(self.path(REPORT), title=f"frazil {self.name}", classes=figures.get("class_table"), **content)
        summary = {
            "format_version": FORMAT_VERSION,
            "frazil_version": frazil.__version__,
            "job": self.name,
            "command": command,
            "options": self.options,
            "seed": self.options.get("seed"),
            "verdict": verdict,
            "warnings": self.warnings.messages,
            "files": [*self._drafts, SUMMARY],
            "seconds": round(time.perf_counter() - self._started, 3),
            "stage_seconds": {name: round(seconds, 3) for name, seconds in self.stage_seconds.items()},
            "resumed_from_iteration": self.checkpoints.resumed_iterations,
            **figures,
            "inputs": self._inputs,
        }
        self.path(SUMMARY).write_text(as_json(summary), "utf-8")
        self._remove_old_results()
        for name, draft in self._drafts.items():
            publish(draft, self.folder / name)
        for pattern in (_REQUEST, f"{_NUMBERED}.npz", f"{_NUMBERED}.draft"):
            for path in (self.folder / _CHECKPOINTS).glob(pattern):
                path.unlink()
        with suppress(OSError):
            (self.folder / _CHECKPOINTS).rmdir()
        return read_result(self.folder)

    def _remove_old_results(self) -> None:
        """A class map of the job that is being replaced would pass for one of this job's."""
        with suppress(InputError):
            inputs = {record["path"] for record in self._inputs}
            old = read_result(self.folder).summary
            for name in [SUMMARY, *(old["files"] if old["job"] == self.name else [])]:
                path = self.folder / name
                if path.resolve().is_relative_to(self.folder.resolve()) and str(path.resolve()) not in inputs:
                    path.unlink(missing_ok=True)


def _first_difference(earlier: dict[str, Any], now: dict[str, Any]) -> str:
    for option in earlier["options"] | now["options"]:
        if earlier["options"].get(option) != now["options"].get(option):
            return f"its {option.replace('_', '-')} was {earlier['options'].get(option)}"
    changed = [record["path"] for record in now["inputs"] if record not in earlier["inputs"]]
    return f"{changed[0]} has changed since" if changed else "its inputs were others"


@contextmanager
def running(name: str, options: dict[str, Any]) -> Iterator[Job]:
    """Call it first in a job's function, with `locals()`."""
    options = {key: value for key, value in options.items() if key != "settings"} | options.get("settings", {})
    with ExitStack() as cleanup, file_errors():
        job = Job(name, options, cleanup)
        account = stage_seconds.set(job.stage_seconds)
        log.addHandler(job.warnings)
        try:
            with using(options):
                yield job
        finally:
            log.removeHandler(job.warnings)
            stage_seconds.reset(account)
            # With a handler attached, Python's own fallback stayed silent.
            if not log.hasHandlers():
                for message in job.warnings.messages:
                    log.warning("%s", message)
