"""`frazil info`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

import numpy as np

from frazil.data import InputError, Real
from frazil.formats import relion
from frazil.formats.models import is_model, read_atoms
from frazil.formats.mrc import read_header, read_stack_header, read_values
from frazil.formats.particles import ctf_if_any, stacks_of
from frazil.formats.star import read_star
from frazil.jobs.options import FilePath, Reading, columns_as_told, file_errors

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


def info(file: FilePath, **reading: Unpack[Reading]) -> Description:
    """Say what a file holds and what is wrong with it.

    Parameters
    ----------
    file
        A STAR or .cs file, an MRC map or stack, a Segger file, or an atomic model.
    """
    found = Description(Path(file))
    with file_errors():
        if found.path.suffix.lower() in (".star", ".cs"):
            _describe_particles(found, reading)
        elif found.path.suffix.lower() == ".seg":
            if not find_spec("h5py"):
                raise InputError(f"{file} is a Segger file, which needs the package h5py. Install that.")
            from frazil.formats.seg import describe_seg

            found.facts.update(describe_seg(found.path))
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


def _describe_particles(found: Description, reading: Reading) -> None:
    try:
        columns, image_root = columns_as_told(found.path, reading)
    except InputError:
        blocks = read_star(found.path) if found.path.suffix.lower() == ".star" else {}
        if not blocks or any("rlnImageName" in table or "rlnTomoName" in table for table in blocks.values()):
            raise
        found.facts["kind"] = "STAR file without particles"
        for name, table in blocks.items():
            found.facts[f"data_{name}"] = f"{len(next(iter(table.values()), []))} rows of {', '.join(table)}"
        return

    def listed(values: Real) -> str:
        distinct = np.unique(np.round(values, 5))
        return (
            ", ".join(f"{value:g}" for value in distinct)
            if len(distinct) < 7
            else f"{distinct[0]:g} to {distinct[-1]:g}"
        )

    def ctf() -> str:
        if (values := ctf_if_any(columns)) is None:
            return "none"
        defocus = (values.defocus_u_angstroms + values.defocus_v_angstroms) / 2
        return f"{listed(values.kilovolts)} kV, defocus {defocus.min():.0f} to {defocus.max():.0f} Å"

    def optics() -> str:
        groups = relion.optics_of(columns, np.zeros(len(columns), int))[0]
        traits = {
            "beam tilt": any(any(group.beam_tilt_mrad) for group in groups),
            "Zernike terms": any(group.odd_zernike or group.even_zernike for group in groups),
            "magnification": any(group.magnification != ((1, 0), (0, 1)) for group in groups),
        } | {group.ctf_state: True for group in groups if group.ctf_state != "plain"}
        return ", ".join([str(len(groups)), *(name for name, present in traits.items() if present)])

    def halves() -> str:
        unassigned, first, second = np.bincount(relion.halves_of(columns) + 1, minlength=3)
        return "none" if unassigned == len(columns) else f"{first} and {second} particles"

    def images() -> str:
        stacks = stacks_of(columns, image_root)
        sample = np.arange(len(columns))[:: 1 + len(columns) // _IMAGES_SAMPLED]
        spreads = {row: np.ptp(stacks.read(np.array([row]))) for row in sample}
        if bad := [row + 1 for row, spread in spreads.items() if not 0 < spread < np.inf]:
            found.problems.append(f"{len(bad)} of {len(sample)} sampled images are blank or NaN, from row {bad[0]} on.")
        return f"box {listed(stacks.boxes)}, in {len(stacks.headers)} stack(s)"

    found.facts.update(
        kind=f"particle {'STAR' if found.path.suffix.lower() == '.star' else 'cryoSPARC'} file", particles=len(columns)
    )
    found.note("pixel size", lambda: f"{listed(relion.pixel_sizes(columns))} Å")
    found.note("images", images)
    found.note("optics groups", optics)
    found.note("CTF", ctf)
    found.note("poses", lambda: "none" if relion.poses_of(columns) is None else "given")
    found.note("half sets", halves)
    found.facts["columns"] = " ".join(columns.table)
    found.problems.extend(columns.cautions)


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
