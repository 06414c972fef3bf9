"""A finished job, as its caller sees it. Maps and particles are read from the job's folder when they are asked for."""

import html
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from frazil.data import Index, InputError, Map, Particles, Real
from frazil.formats.mrc import read_header, read_map, read_values
from frazil.formats.particles import read_particles

FORMAT_VERSION = 1
SUMMARY, REPORT = "summary.json", "report.html"


@dataclass(frozen=True, repr=False)
class Result:
    """A finished job. `summary` is its `summary.json`, and `result / "map.mrc"` is the path of one of its files."""

    folder: Path
    summary: dict[str, Any] = field(repr=False)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def verdict(self) -> str:
        return self.summary["verdict"]

    @property
    def warnings(self) -> list[str]:
        return self.summary["warnings"]

    @property
    def resolution_angstroms(self) -> float | None:
        return self.summary.get("resolution_angstroms")

    @property
    def report(self) -> Path:
        return self / REPORT

    def _maps(self, stem: str) -> list[Map]:
        names = [name for name in self.summary["files"] if name.startswith(stem) and name.endswith(".mrc")]
        return [read_map(self / name) for name in names]

    def __str__(self) -> str:
        shown = {"Map": "map.mrc", "Classes": "classes.mrcs", "Particles": "particles.star", "Report": REPORT}
        places = [f"{label}: {self / name}" for label, name in shown.items() if name in self.summary["files"]]
        advice = [f"{entry['text']} {entry['command']}" for entry in self.summary.get("suggestions", [])]
        return "\n".join([self.verdict, *advice, *places])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in {self.folder}: {self.verdict}>"

    def _repr_html_(self) -> str:
        """A notebook shows the whole report, in a frame that keeps its script away from the notebook's."""
        page = html.escape(self.report.read_text("utf-8"))
        style = "width: 100%; height: 48rem; border: 0"
        return f'<iframe sandbox="allow-scripts allow-downloads" style="{style}" srcdoc="{page}"></iframe>'


class MapResult(Result):
    @property
    def map(self) -> Map:
        return read_map(self / "map.mrc")


class ParticleResult(Result):
    @property
    def particles(self) -> Particles:
        return read_particles(self / "particles.star")


class Reconstruction(MapResult):
    @property
    def halves(self) -> tuple[Path, Path]:
        """As paths, so that `postprocess` finds beside them what this job made of their FSC."""
        return self / "half1.mrc", self / "half2.mrc"

    @property
    def fsc(self) -> Real:
        """A value for each shell."""
        return np.array(self.summary["fsc"]["halves"])


class Refinement(Reconstruction, ParticleResult):
    pass


class Postprocessed(MapResult):
    @property
    def mask(self) -> Map:
        return read_map(self / "mask.mrc")

    @property
    def local_resolution(self) -> Map:
        """In Å."""
        return read_map(self / "local_resolution.mrc")

    @property
    def fsc(self) -> Real:
        """A value for each shell, corrected for the mask."""
        return np.array(self.summary["fsc"]["corrected"])


class Sorting(ParticleResult):
    @property
    def class_numbers(self) -> Index:
        """From 1, for each of the `particles`."""
        return self.particles.table["rlnClassNumber"].astype(int)


class Classes2d(Sorting):
    @property
    def averages(self) -> Real:
        """(classes, y, x)."""
        return read_values(read_header(self / "classes.mrcs"))


class Classes3d(Sorting):
    @property
    def maps(self) -> list[Map]:
        """One for each class."""
        return self._maps("class")


class FirstMaps(Classes3d, MapResult):
    pass


class Variation(Classes3d):
    @property
    def rank(self) -> int:
        return self.summary["rank"]

    @property
    def outcome(self) -> Literal["homogeneous", "states", "continuum"]:
        return self.summary["outcome"]

    @property
    def mean(self) -> Map:
        return read_map(self / "mean.mrc")

    @property
    def eigenvolumes(self) -> list[Map]:
        return self._maps("eigen")

    @property
    def coordinates(self) -> Real:
        """(particles, eigenvolumes), in standard deviations."""
        return np.load(self / "coordinates.npy")


class Segments(Result):
    @property
    def labels(self) -> Index:
        """On the input's grid. 0 is solvent."""
        return read_map(self / "labels.mrc").values.astype(int)

    @property
    def subunits(self) -> list[Map]:
        return self._maps("subunit")


class Simulation(Sorting):
    @property
    def maps(self) -> list[Map]:
        """One for each state."""
        return self._maps("state")


class Run(MapResult):
    @property
    def steps(self) -> dict[str, Result]:
        """By the name of the folder without its number, such as "refine" or "segment_state2"."""
        folders = [step["folder"] for step in self.summary["steps"] if step["folder"]]
        return {folder.partition("_")[2]: read_result(self / folder) for folder in folders}


_KINDS: dict[str, type[Result]] = {
    "abinitio": FirstMaps,
    "classify2d": Classes2d,
    "classify3d": Classes3d,
    "demo": Run,
    "postprocess": Postprocessed,
    "reconstruct": Reconstruction,
    "refine": Refinement,
    "run": Run,
    "segment": Segments,
    "select": ParticleResult,
    "simulate": Simulation,
    "variability": Variation,
}


def read_result(folder: str | os.PathLike[str]) -> Result:
    """The result of a finished job, of the type that its function returned."""
    folder = Path(folder)
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} has no {SUMMARY}. Give the folder of a finished frazil job.")
    try:
        summary = json.loads((folder / SUMMARY).read_text("utf-8"))
        version, job = summary["format_version"], summary["job"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / SUMMARY} was not written by frazil, or is damaged. Run that job again.") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer frazil. Upgrade to open it.")
    return _KINDS.get(job, Result)(folder, summary)


def result_in(folder: Path) -> Result | None:
    with suppress(InputError):
        return read_result(folder)
    return None
