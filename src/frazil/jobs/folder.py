"""A job's folder: claimed before the work, kept safe during it, and filled after it."""

import itertools
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, overload

import numpy as np
from filelock import FileLock, Timeout

import frazil
from frazil.compute.progress import announce, listening, stage, stage_seconds
from frazil.data import InputError, Map, Particles
from frazil.jobs.checkpoints import Checkpoints, publish
from frazil.jobs.live import LivePage, live_page
from frazil.jobs.objects import Objects
from frazil.jobs.options import FilePath, file_errors, require
from frazil.jobs.provenance import as_json, command_line, deciding, describe_input, options_of
from frazil.jobs.resources import using
from frazil.jobs.results import FORMAT_VERSION, REPORT, SUMMARY, read_result, result_in
from frazil.report.page import facts_of, write_page
from frazil.report.picture import Picture

_CHECKPOINTS, _REQUEST, _LOCK = "checkpoints", "request.json", ".lock"
_NUMBERED = "[0-9][0-9][0-9]"
_REPORT_BESIDE_OLD_RESULTS = "running.html"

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
        self.name, self._cleanup, self.objects = name, cleanup, Objects()
        self._settings = deciding({key: self.objects.named(value) for key, value in options.items()} | {"job": name})
        self.folder = Path(options["out"]) if options["out"] else self._numbered_folder()
        self.options = {key: self.objects.named(value, self.folder) for key, value in options.items()}
        self._refuse_to_replace([SUMMARY])
        seed = options.get("seed", 0)
        require(seed >= 0, "seed", seed, "0 or more")
        self.rng = np.random.default_rng(seed)
        self.checkpoints = Checkpoints(self.folder / _CHECKPOINTS, self.rng)
        self.warnings = _Warnings()
        self.page = LivePage(f"frazil {name}", self.warnings.messages)
        self.stage_seconds: dict[str, float] = {}
        self.stacks: list[Path] = []
        self._inputs: list[dict[str, Any]] = []
        self._drafts: dict[str, Path] = {}
        self._claimed = False
        self._started = time.perf_counter()

    def _numbered_folder(self) -> Path:
        """The first that is free, or that holds this same job unfinished."""
        for folder in (Path(f"{self.name}_{number:03d}") for number in itertools.count(1)):
            if not folder.exists() or (_unfinished_request(folder) or {}).get("options") == self._settings:
                break
        return folder

    @overload
    def file(self, given: FilePath | Map | Particles) -> FilePath: ...
    @overload
    def file(self, given: FilePath | Map | None) -> FilePath | None: ...
    def file(self, given: FilePath | Map | Particles | None) -> FilePath | None:
        """An input as a file, whether it was given as one or as an object."""
        return self.objects.stored(given, self.folder) if isinstance(given, Map | Particles) else given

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
        self._begin_or_resume(request, earlier, names)
        self._claimed = True
        self.page.open(self.folder / (_REPORT_BESIDE_OLD_RESULTS if (self.folder / SUMMARY).exists() else REPORT))
        announce("Starting", 0, 1)

    def _begin_or_resume(self, request: dict[str, Any], earlier: dict[str, Any] | None, names: Sequence[str]) -> None:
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

    def finish(self, verdict: str, figures: dict[str, Any], pictures: Sequence[Picture]) -> Any:
        """Write the report and, last, the summary. Returns the kind of `Result` that goes with the job's name."""
        announce("Finishing", 1, 1)
        command = command_line(self.name, self.options)
        with stage("report"):
            write_page(
                self.path(REPORT),
                title=f"frazil {self.name}",
                verdict=verdict,
                warnings=self.warnings.messages,
                pictures=pictures,
                suggestions=figures.get("suggestions", ()),
                steps=figures.get("steps", ()),
                classes=figures.get("class_table", ()),
                facts=facts_of(figures | {"command": command}),
            )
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
        self.page.hand_over(self.folder / REPORT)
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
        if old := result_in(self.folder):
            self.remove(self.folder, [SUMMARY, *(old.summary["files"] if old.summary["job"] == self.name else [])])

    def remove(self, folder: Path, names: Sequence[str]) -> None:
        """Never an input, nor anything outside the job's folder."""
        inputs = {record["path"] for record in self._inputs}
        for path in (folder / name for name in names):
            if path.resolve().is_relative_to(self.folder.resolve()) and str(path.resolve()) not in inputs:
                path.unlink(missing_ok=True)

    def give_up(self, error: BaseException) -> None:
        if not self._claimed:
            self.objects.discard()
        why = "It was interrupted." if isinstance(error, KeyboardInterrupt) else f"It could not go on: {error}"
        with suppress(OSError):
            self.page.stop(why if isinstance(error, InputError) else f"{why.rstrip('.')}. The same command resumes it.")


def _first_difference(earlier: dict[str, Any], now: dict[str, Any]) -> str:
    for option in earlier["options"] | now["options"]:
        if earlier["options"].get(option) != now["options"].get(option):
            return f"its {option.replace('_', '-')} was {earlier['options'].get(option)}"
    changed = [record["path"] for record in now["inputs"] if record not in earlier["inputs"]]
    return f"{changed[0]} has changed since" if changed else "its inputs were others"


@contextmanager
def running(name: str, arguments: dict[str, Any]) -> Iterator[Job]:
    """Call it first in a job's function, with `locals()`."""
    options, callback = options_of(arguments), arguments.get("progress")
    with ExitStack() as cleanup, file_errors():
        job = Job(name, options, cleanup)
        cleanup.enter_context(stage_seconds.set(job.stage_seconds))
        cleanup.enter_context(live_page.set(job.page))
        log.addHandler(job.warnings)
        try:
            listeners = job.page.hear, *([callback] if callback else [])
            with listening(*listeners, job=name), file_errors(), using(arguments.get("settings")):
                yield job
        except BaseException as error:
            job.give_up(error)
            raise
        finally:
            log.removeHandler(job.warnings)
            # With a handler attached, Python's own fallback stayed silent.
            if not log.hasHandlers():
                for message in job.warnings.messages:
                    log.warning("%s", message)
