"""`frazil info`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from frazil.data import InputError, Real
from frazil.formats.models import is_model, read_atoms
from frazil.formats.mrc import read_header, read_stack_header, read_values
from frazil.formats.particle_star import as_particle_star
from frazil.formats.star import read_star
from frazil.jobs.options import FilePath, ImageRoot, file_errors

_IMAGES_SAMPLED = 200


@dataclass(frozen=True)
class Description:
    """What a file holds, by name, and what would stop or harm a job."""

    path: Path
    facts: dict[str, object] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def note(self, name: str, find: Callable[[], object]) -> None:
        """A fact that cannot be found becomes a problem, and the rest are still told."""
        try:
            self.facts[name] = find()
        except InputError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))

    def __str__(self) -> str:
        lines = [f"  {name + ':':<16}{value}" for name, value in self.facts.items()]
        problems = [f"Problem: {problem}" for problem in self.problems] or ["No problems found."]
        return "\n".join([str(self.path), *lines, *problems])


def info(file: FilePath, *, image_root: ImageRoot = None) -> Description:
    """Say what a file holds and what is wrong with it.

    Parameters
    ----------
    file
        A STAR file, an MRC map or stack, or an atomic model.
    """
    found = Description(Path(file))
    with file_errors():
        if found.path.suffix.lower() == ".star":
            _describe_star(found, Path(image_root) if image_root else None)
        elif is_model(found.path):
            positions = read_atoms(found.path).positions_angstroms
            found.facts.update(kind="atomic model", atoms=len(positions))
            found.facts.update(
                extent=_triple(np.ptp(positions, axis=0), " x "), centre=_triple(positions.mean(axis=0), ", ")
            )
        else:
            _describe_mrc(found)
    return found


def _triple(angstroms: Real | tuple[float, ...], between: str) -> str:
    return between.join(f"{value:.5g}" for value in angstroms) + " Å"


def _describe_star(found: Description, image_root: Path | None) -> None:
    blocks = read_star(found.path)
    if blocks and not any("rlnImageName" in table for table in blocks.values()):
        found.facts["kind"] = "STAR file without particles"
        for name, table in blocks.items():
            found.facts[f"data_{name}"] = f"{len(next(iter(table.values()), []))} rows of {', '.join(table)}"
        return
    star = as_particle_star(found.path, blocks)

    def ctf() -> str:
        if (values := star.ctf()) is None:
            raise InputError(f"{found.path} has no rlnDefocusU column, so it cannot be refined. Estimate the CTF.")
        defocus = (values.defocus_u_angstroms + values.defocus_v_angstroms) / 2
        voltages = ", ".join(f"{value:g}" for value in np.unique(values.kilovolts))
        return f"{voltages} kV, defocus {defocus.min():.0f} to {defocus.max():.0f} Å"

    def halves() -> str:
        unassigned, first, second = np.bincount(star.halves() + 1, minlength=3)
        return "none" if unassigned == len(star) else f"{first} and {second} particles"

    def images() -> str:
        stacks = star.stacks(image_root)
        stacks.read(np.arange(len(star))[:: 1 + len(star) // _IMAGES_SAMPLED])
        return f"box {stacks.box}, in {len(stacks.headers)} stack(s)"

    found.facts.update(kind="particle STAR file", particles=len(star))
    found.note("pixel size", lambda: f"{star.pixel_angstroms():.5g} Å")
    found.note("images", images)
    found.note("optics groups", lambda: len(np.unique(star.optics_rows)))
    found.note("image groups", lambda: int(star.groups().max()) + 1)
    found.note("CTF", ctf)
    found.note("poses", lambda: "none" if star.poses() is None else "given")
    found.note("half sets", halves)
    found.facts["columns"] = " ".join(star.table)
    found.problems.extend(star.cautions())


def _describe_mrc(found: Description) -> None:
    header = read_header(found.path)
    count, height, width = header.shape
    if found.path.suffix.lower() == ".mrcs" or count == 1:
        values = read_stack_header(found.path).sections()[:: 1 + count // _IMAGES_SAMPLED].astype(np.float32)
        found.facts.update(kind="MRC image stack", images=count, size=f"{width} x {height}")
        found.facts["pixel size"] = f"{header.voxel_angstroms[0]:.5g} Å in the header; a STAR file's takes precedence"
    else:
        values = read_values(header)
        found.facts.update(kind="MRC map", size=" x ".join(map(str, values.shape[::-1])))
        found.facts.update(
            {"voxel size": _triple(header.voxel_angstroms, " x "), "origin": _triple(header.origin_angstroms, ", ")}
        )
        found.note("grid", lambda: f"cubic voxels of {header.pixel_angstroms():.5g} Å")
    found.facts["stored as"] = header.dtype.name
    if np.isfinite(values).all():
        found.facts["values"] = (
            f"{values.min():.4g} to {values.max():.4g}, mean {values.mean():.4g}, deviation {values.std():.4g}"
        )
    else:
        found.problems.append(f"{found.path} holds NaN or infinite pixels. Extract the particles again.")
