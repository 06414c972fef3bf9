"""Ordinary jobs in numbered folders inside another job's."""

import inspect
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import frazil
from frazil.data import InputError
from frazil.jobs.folder import Job
from frazil.jobs.options import FilePath
from frazil.jobs.provenance import command_line, deciding, options_of, unchanged
from frazil.jobs.resources import Resources
from frazil.jobs.results import REPORT, Result, result_in

_STEP_FOLDER = re.compile(r"[0-9]{2,}_[a-z0-9_]+")

log = logging.getLogger(__name__)


def step_folders(job: Job) -> list[str]:
    """Those that are there already. How many there will be is not known before the work."""
    return sorted(path.name for path in job.folder.glob("*") if _STEP_FOLDER.fullmatch(path.name))


def refuse_input_from_steps(job: Job, inputs: Sequence[FilePath | None]) -> None:
    at_stake = {(job.folder / name).resolve() for name in step_folders(job)}
    for path in filter(None, inputs):
        if Path(path).resolve().parent in at_stake:
            raise InputError(f"A step could replace the input {path}. Choose another folder with -o.")


def _is_current(result: Result, options: dict[str, Any]) -> bool:
    summary = result.summary
    return (
        (summary["frazil_version"], deciding(summary["options"])) == (frazil.__version__, deciding(options))
        and all((result / name).exists() for name in summary["files"])
        and all(map(unchanged, summary["inputs"]))
    )


def _first_sentence(text: str) -> str:
    return re.sub(r"[0-9]+", "", text.partition(". ")[0].rstrip("."))


class Steps:
    """A step that has finished before, with the same options and input, is not done again."""

    def __init__(self, job: Job, first_number: int = 1) -> None:
        self.job, self._number = job, first_number
        self.records = job.page.steps
        self._standing: list[Result] = []
        self._own_problems = list(job.warnings.messages)
        log.info("To follow the run, open %s in a browser.", job.page.path)

    def take[Kind: Result](
        self,
        function: Callable[..., Kind],
        *inputs: Any,
        title: str,
        reason: str,
        hint: str,
        tag: str = "",
        **options: Any,
    ) -> Kind:
        """`tag` ends the folder's name. `hint` says which settings are worth changing."""
        job, name, signature = self.job, function.__name__, inspect.signature(function)
        folder = job.folder / f"{self._number:02d}_{name}{tag}"
        self._number += 1
        if "seed" in signature.parameters:
            options["seed"] = job.options["seed"]
        if "settings" in signature.parameters:
            options |= {key: value for key, value in job.options.items() if key in Resources.__annotations__}
        call = signature.bind(*inputs, **options)
        call.apply_defaults()
        wanted = options_of(call.arguments)
        record: dict[str, Any] = {"title": title, "folder": folder.name, "reason": reason, "verdict": "", "hint": hint}
        # With no -o the command makes a new folder, and leaves this run as it is.
        record["command"] = command_line(name, wanted)
        self.records.append(record)
        # From here on, the run counts as having work to lose if it is started with other options.
        job.checkpoints.remember(lambda: folder.name)

        log.info("\n%s: %s. %s", folder.name, title, reason)
        if not ((result := result_in(folder)) and _is_current(result, wanted)):
            job.page.show(f"Step {self._number - 1}: {title}.")
            job.page.write()
            try:
                result = function(*inputs, **options, out=folder, overwrite=folder.exists())
            except InputError as error:
                record["verdict"] = f"It was refused. {error}"
                record["folder"] = folder.name if (folder / REPORT).exists() else None
                raise
        log.info("%s", result.verdict)
        record["verdict"] = result.verdict
        self._standing.append(result)
        self._list_problems()
        return cast(Kind, result)

    def set_aside_last(self) -> None:
        """The next step replaces it, so its problems are not the run's."""
        self._standing.pop()

    def warn(self, problem: str) -> None:
        log.warning("%s", problem)
        self._own_problems.append(problem)

    def _list_problems(self) -> None:
        """Most steps find the same problems again. The last word on the main map stands, and a state adds only news."""
        kinds = {_first_sentence(text): text for text in self._own_problems}
        for result in self._standing:
            found = {_first_sentence(text): f"{text} ({result.folder.name})" for text in result.warnings}
            kinds |= found | (kinds if "_state" in result.folder.name else {})
        self.job.warnings.messages[:] = kinds.values()

    def leave_out(self, title: str, reason: str) -> None:
        log.info("\n%s is left out. %s", title, reason)
        self.records.append({"title": title, "folder": None, "reason": reason, "verdict": "", "command": None})

    def remove_strays(self) -> None:
        """The steps of a run that this one replaces would pass for this one's."""
        for name in set(step_folders(self.job)) - {record["folder"] for record in self.records}:
            if stray := result_in(folder := self.job.folder / name):
                self.job.remove(folder, [*stray.summary["files"], ".lock"])
                with suppress(OSError):
                    folder.rmdir()
