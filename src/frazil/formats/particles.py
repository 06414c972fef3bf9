"""Particle files, STAR or `.cs`, to and from `Particles`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from frazil.data import Ctf, CtfState, Index, InputError, Particles, Poses, Real, Table
from frazil.data.images import ArrayImages
from frazil.formats import relion
from frazil.formats.columns import Columns, kinds_of
from frazil.formats.cryosparc import UID, read_cs, write_cs
from frazil.formats.stacks import Stacks, open_stacks
from frazil.formats.star import read_star, write_star

_OPTICS_LABELS = (
    *relion.MICROSCOPE,
    *relion.BEAM_TILT,
    *relion.MAGNIFICATION,
    *relion.CTF_FLAGS.values(),
    "rlnMicrographPixelSize",
)
NO_CTF = "frazilNoCtf"


def particle_columns(path: Path, blocks: dict[str, Table]) -> Columns:
    tables = [table for table in blocks.values() if "rlnImageName" in table or "rlnTomoName" in table]
    if len(tables) != 1:
        raise InputError(f"{path} has {len(tables)} tables with rlnImageName. Give a file with one table of particles.")
    if "rlnImageName" not in tables[0]:
        tables[0]["rlnImageName"] = tables[0]["rlnTomoName"]
    others = [
        table
        for name, table in blocks.items()
        if table is not tables[0] and ("optics" in name.lower() or "rlnOpticsGroup" in table)
    ]
    return Columns(path, tables[0], others[0] if others else {})


def read_columns(
    path: Path,
    pixel_size: float | None = None,
    voltage: float | None = None,
    spherical_aberration: float | None = None,
    amplitude_contrast: float | None = None,
    ctf: CtfState | Literal["none"] | None = None,
) -> Columns:
    """The values given here replace the file's, and so reach the output too."""
    columns = read_cs(path) if path.suffix.lower() == ".cs" else particle_columns(path, read_star(path))
    if not len(columns):
        raise InputError(f"{path} lists no particles. Check the job that wrote it.")
    relion.refuse_tomography(columns)
    if pixel_size is not None and "rlnOriginXAngst" in columns and "rlnImagePixelSize" in columns:
        # Origins were measured in pixels, so they change with the calibration.
        ratios = pixel_size / np.where((old := columns.numbers("rlnImagePixelSize", 0)) > 0, old, pixel_size)
        columns.table.update({label: columns.numbers(label, 0) * ratios for label in relion.ORIGINS})
    supplied = zip(
        ("rlnImagePixelSize", *relion.MICROSCOPE),
        (pixel_size, voltage, spherical_aberration, amplitude_contrast),
        strict=True,
    )
    for label, value in supplied:
        if value is not None:
            columns.supply(label, float(value))
    for state, label in (*relion.CTF_FLAGS.items(), ("none", NO_CTF)):
        if ctf is not None and (ctf == state or label in columns):
            columns.supply(label, int(ctf == state))
    return columns


def ctf_if_any(columns: Columns) -> Ctf | None:
    return None if columns.numbers(NO_CTF, 0).all() else relion.ctf_of(columns)


def stacks_of(columns: Columns, image_root: Path | None) -> Stacks:
    stacks = open_stacks(columns.table["rlnImageName"], columns.path, image_root)
    stated = columns.numbers("rlnImageSize", 0)
    complaint = "is not the size of the images in its stack, so the pixel size is in doubt. Correct both"
    columns.require((stated == 0) | (stated == stacks.boxes), "rlnImageSize", complaint)
    return stacks


def particles_of(columns: Columns, image_root: Path | None = None, images: ArrayImages | None = None) -> Particles:
    """Everything but the pixels, checked. The grid is the one that most of the particles have."""
    relion.pixel_sizes(columns)
    ctf, poses, halves = ctf_if_any(columns), relion.poses_of(columns), relion.halves_of(columns)
    stacks = images or stacks_of(columns, image_root)
    optics, index = relion.optics_of(columns, stacks.boxes)
    grids = kinds_of(np.array([own.box for own in optics]), np.round([own.pixel_angstroms for own in optics], 4))
    usual = optics[index[np.argmax(np.bincount(grids[index])[grids[index]])]]
    groups = relion.groups_of(columns, index)
    molecules = relion.molecules_of(columns, stacks.image_numbers(), usual.box * usual.pixel_angstroms)
    table, optics_table = _two_tables(columns, stacks.boxes, index)
    return Particles(
        stacks,
        usual.box,
        usual.pixel_angstroms,
        optics,
        index,
        ctf,
        poses,
        groups,
        halves,
        molecules,
        table,
        optics_table,
    )


def read_particles(path: Path | str, image_root: Path | str | None = None) -> Particles:
    """A STAR or `.cs` file. The images stay on disk."""
    return particles_of(read_columns(Path(path)), Path(image_root) if image_root else None)


def _optics_table(numbers: Index, boxes: Index, pixels: np.ndarray) -> Table:
    """The columns that RELION needs of every optics group, the microscope's aside."""
    return {
        "rlnOpticsGroup": numbers,
        "rlnOpticsGroupName": np.array([f"opticsGroup{number}" for number in numbers]),
        "rlnImagePixelSize": pixels,
        "rlnImageSize": boxes,
        "rlnImageDimensionality": np.full(len(numbers), 2),
    }


def _two_tables(columns: Columns, boxes: Index, optics_index: Index) -> tuple[Table, Table]:
    """The layout of RELION 3.1 and later, whatever the file had."""
    table, optics, rows = dict(columns.table), dict(columns.optics), columns.optics_rows
    if not optics:
        rows = kinds_of(optics_index, table.get("rlnOpticsGroup", optics_index))
        firsts = np.unique(rows, return_index=True)[1]
        optics = {label: table[label][firsts] for label in _OPTICS_LABELS if label in table}
        if "rlnOpticsGroup" in table and len(set(table["rlnOpticsGroup"][firsts])) == len(firsts):
            optics["rlnOpticsGroup"] = table["rlnOpticsGroup"][firsts]
        else:
            optics["rlnOpticsGroup"], table["rlnOpticsGroup"] = np.arange(len(firsts)) + 1, rows + 1
    count = len(next(iter(optics.values())))
    examples = np.zeros(count, int)
    examples[rows] = np.arange(len(rows))
    numbers = optics.get("rlnOpticsGroup", table.get("rlnOpticsGroup", np.ones(1, int))[:1])
    table.setdefault("rlnOpticsGroup", numbers[rows])
    return table, _optics_table(numbers, boxes[examples], relion.pixel_sizes(columns)[examples]) | optics


def has_uids(particles: Particles) -> bool:
    return UID in particles.table


def write_particles(path: Path, particles: Particles, found: Table, poses: Poses | None = None) -> None:
    """The input's rows and columns, with what was found added or replaced. A `.cs` path gets cryoSPARC's format."""
    table = particles.table | (relion.pose_columns(poses, particles.magnifications()) if poses else {}) | found
    table["rlnImageName"] = np.array(particles.images.names_seen_from(path), object)
    pixels, boxes = np.array([(own.pixel_angstroms, own.box) for own in particles.optics])[particles.optics_index].T
    for label in ("rlnOriginX", "rlnOriginY"):
        if label in table and poses:
            table[label] = table[f"{label}Angst"] / pixels
        elif label in table and f"{label}Angst" not in table:
            table[f"{label}Angst"] = Columns(path, table, {}).numbers(label, 0) * pixels
    if path.suffix == ".cs":
        write_cs(path, Columns(path, table, particles.optics_table), boxes)
    else:
        write_star(path, {"optics": particles.optics_table, "particles": table})


def with_corrected_optics(particles: Particles, defocus_angstroms: Real, tilts_mrad: Real) -> Particles:
    """The same particles for `write_particles`, with these amounts added to each one's defocus and beam tilt (x, y)."""
    table, optics = dict(particles.table), dict(particles.optics_table)
    columns = Columns(Path(), particles.table, particles.optics_table)
    for label in relion.DEFOCUS[:2] if defocus_angstroms.any() else ():
        table[label] = columns.numbers(label) + defocus_angstroms
    for label, changes in zip(relion.BEAM_TILT, tilts_mrad.T, strict=True) if tilts_mrad.any() else ():
        tilts = columns.numbers(label, 0) + changes
        if label in table:
            table[label] = tilts
        if optics:
            groups, count = columns.optics_rows, len(next(iter(optics.values())))
            members, before = np.bincount(groups, minlength=count), optics.get(label, np.zeros(count)).astype(float)
            optics[label] = np.where(members, np.bincount(groups, tilts, count) / np.maximum(members, 1), before)
    return replace(particles, table=table, optics_table=optics)


def write_new_particles(
    path: Path, stack_name: str, box: int, pixel_angstroms: float, ctf: Ctf, poses: Poses, more: Table
) -> None:
    """Particles from one microscope that fill one stack, in order."""
    count = len(poses.rotations)
    microscope = ctf.kilovolts[:1], ctf.spherical_aberration_mm[:1], ctf.amplitude_contrast[:1]
    optics = _optics_table(np.array([1]), np.array([box]), np.array([pixel_angstroms]))
    table = {
        "rlnImageName": np.array([f"{number:06d}@{stack_name}" for number in range(1, count + 1)]),
        "rlnOpticsGroup": np.ones(count, int),
        **relion.ctf_columns(ctf),
    }
    optics |= zip(relion.MICROSCOPE, microscope, strict=True)
    write_star(path, {"optics": optics, "particles": table | relion.pose_columns(poses) | more})
