"""Maps and particles in memory, as a job's input.

They are written to the job's folder under a checksum of their content. So the job has the same checks, record and
resuming as any other, its command repeats it, and its particle file has a stack to point to.
"""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from frazil.compute.threads import runs
from frazil.data import InputError, Map, Particles
from frazil.data.images import ArrayImages
from frazil.formats.mrc import new_stack, write_map
from frazil.formats.particles import write_particles
from frazil.formats.relion import ctf_columns
from frazil.jobs.checkpoints import publish

_FOLDER = "inputs"
_PIXELS_PER_COPY = 2**22


def _with_fields_as_columns(particles: Particles) -> Particles:
    """The caller may have replaced the CTF or the half sets, and the table would not know."""
    found = ctf_columns(particles.ctf, particles.table) if particles.ctf else {}
    if (particles.halves >= 0).any() or "rlnRandomSubset" in particles.table:
        found["rlnRandomSubset"] = particles.halves + 1
    return replace(particles, table=particles.table | found)


def _batches(particles: Particles) -> list[np.ndarray]:
    return [np.arange(run.start, run.stop) for run in runs(len(particles), _PIXELS_PER_COPY // particles.box**2)]


def _file_name(given: Map | Particles) -> str:
    digest = hashlib.sha256()
    if isinstance(given, Map):
        if np.ndim(given.values) != 3:
            raise InputError(f"A Map's values have the shape {np.shape(given.values)}. They must be (z, y, x).")
        digest.update(repr((given.values.shape, given.pixel_angstroms, given.origin_angstroms)).encode())
        digest.update(np.ascontiguousarray(given.values, np.float32).data)
        return f"map-{digest.hexdigest()[:12]}.mrc"
    poses = vars(given.poses) if given.poses else {}
    for table in (_with_fields_as_columns(given).table, given.optics_table, poses):
        for label, column in table.items():
            digest.update(ascii((label, np.asarray(column).tolist())).encode())
    digest.update(ascii(given.images.paths).encode())
    for rows in _batches(given) if isinstance(given.images, ArrayImages) else []:
        digest.update(np.ascontiguousarray(given.images.read(rows)).data)
    return f"particles-{digest.hexdigest()[:12]}.star"


class Objects:
    """Those among one job's options."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[Map | Particles, Path]] = {}
        self._written: list[Path] = []

    def named(self, value: Any, folder: Path = Path()) -> Any:
        """An option with paths in place of its objects."""
        if isinstance(value, tuple):
            return tuple(self.named(part, folder) for part in value)
        if isinstance(value, np.ndarray) and value.ndim > 1:
            raise InputError("An array has no pixel size. Wrap it with frazil.Map or frazil.particles_from_arrays.")
        if not isinstance(value, Map | Particles):
            return value
        if id(value) not in self._names:
            self._names[id(value)] = value, Path(_FOLDER, _file_name(value))
        return folder / self._names[id(value)][1]

    def stored(self, given: Map | Particles, folder: Path) -> Path:
        path = self.named(given, folder)
        if path.exists():
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._written.append(path)
        # The stack's name follows the stem, so the draft differs in its suffix alone.
        draft = path.with_suffix(".draft")
        if isinstance(given, Map):
            write_map(draft, given)
        else:
            if isinstance(given.images, ArrayImages):
                self._written.append(path.with_suffix(".mrcs"))
                with new_stack(self._written[-1], len(given), given.box, given.pixel_angstroms) as stack:
                    for rows in _batches(given):
                        stack[rows] = given.images.read(rows)
            write_particles(draft, _with_fields_as_columns(given), {}, given.poses)
        publish(draft, path)
        return path

    def discard(self) -> None:
        """After a refusal, which should leave nothing behind."""
        for path in self._written:
            path.unlink(missing_ok=True)
        for folder in self._written[0].parents[:2] if self._written else ():
            with suppress(OSError):
                folder.rmdir()
