"""A finished job, as its caller sees it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from frazil.data import InputError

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
