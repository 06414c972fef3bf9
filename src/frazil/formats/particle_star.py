"""What the columns of a RELION particle file mean."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.data import Ctf, Flags, Index, InputError, Particles, Poses, Real, Table
from frazil.formats.stacks import Stacks, open_stacks
from frazil.formats.star import read_star, write_star

ANGLES = ("rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi")
_UNSET = -999
_MICROSCOPE = ("rlnVoltage", "rlnSphericalAberration", "rlnAmplitudeContrast")
_ABERRATIONS = ("rlnBeamTiltX", "rlnBeamTiltY", "rlnOddZernike", "rlnEvenZernike", "rlnMagMat00")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParticleStar:
    """A file's two tables. A label is looked up in the particles' own rows, then in their optics group."""

    path: Path
    table: Table
    optics: Table

    def __len__(self) -> int:
        return len(self.table["rlnImageName"])

    def __contains__(self, label: str) -> bool:
        return label in self.table or label in self.optics

    @cached_property
    def optics_rows(self) -> Index:
        """Each particle's row of the optics table."""
        if "rlnOpticsGroup" not in self.table or "rlnOpticsGroup" not in self.optics:
            if any(len(column) != 1 for column in self.optics.values()):
                raise InputError(f"{self.path}: both tables need rlnOpticsGroup to join particles to their optics.")
            return np.zeros(len(self), np.int64)
        defined = self._parse(self.optics, "rlnOpticsGroup")
        used = self._parse(self.table, "rlnOpticsGroup")
        self.require(np.isin(used, defined), "rlnOpticsGroup", "is not in data_optics. Add that group there")
        order = np.argsort(defined)
        return order[np.searchsorted(defined, used, sorter=order)]

    def _parse(self, table: Table, label: str) -> Real:
        def number(text: str) -> float:
            try:
                return float(text)
            except ValueError:
                return np.nan

        values = np.fromiter(map(number, table[label]), float)
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            place = f"{'optics ' if table is self.optics else ''}row {row + 1}"
            raise InputError(f"{self.path}, {place}: {label} is {table[label][row]!r}. It must be a number.")
        return values

    def numbers(self, label: str, default: float | None = None) -> Real:
        """A value for each particle."""
        if label in self.table:
            values = self._parse(self.table, label)
            return values if default is None else np.where(values == _UNSET, default, values)
        if label in self.optics:
            return self._parse(self.optics, label)[self.optics_rows]
        if default is None:
            raise InputError(f"{self.path} has no {label} column. Add it, or export the particles again.")
        return np.full(len(self), float(default))

    def require(self, good: np.ndarray, label: str, complaint: str) -> None:
        for row in np.flatnonzero(~good)[:1]:
            text = self.table[label][row] if label in self.table else self.optics[label][self.optics_rows[row]]
            raise InputError(f"{self.path}, row {row + 1}: {label} {text} {complaint}.")

    def pixel_angstroms(self) -> float:
        if "rlnImagePixelSize" in self or "rlnMagnification" not in self:
            label, sizes = "rlnImagePixelSize", self.numbers("rlnImagePixelSize")
        else:
            label, magnification = "rlnMagnification", self.numbers("rlnMagnification")
            self.require(magnification > 0, label, "must be positive")
            sizes = 1e4 * self.numbers("rlnDetectorPixelSize") / magnification
        self.require(sizes > 0, label, "gives no pixel size. Correct it")
        self.require(np.isclose(sizes, sizes[0], rtol=1e-4), label, "differs from row 1. Extract at one pixel size")
        return float(sizes[0])

    def ctf(self) -> Ctf | None:
        if "rlnDefocusU" not in self:
            return None
        for label in ("rlnCtfDataAreCtfPremultiplied", "rlnCtfDataArePhaseFlipped"):
            self.require(self.numbers(label, 0) == 0, label, "is not supported. Extract the images uncorrected")
        defocus_u, defocus_v = self.numbers("rlnDefocusU"), self.numbers("rlnDefocusV")
        for label, defocus in (("rlnDefocusU", defocus_u), ("rlnDefocusV", defocus_v)):
            self.require(defocus != _UNSET, label, "means unset. Estimate the CTF, or remove the row")
        kilovolts, aberration_mm, contrast = map(self.numbers, _MICROSCOPE)
        self.require((kilovolts > 0) & (kilovolts < 5000), "rlnVoltage", "is out of range. Give it in kV")
        self.require((contrast >= 0) & (contrast <= 1), "rlnAmplitudeContrast", "must be a fraction from 0 to 1")
        return Ctf(
            defocus_u,
            defocus_v,
            self.numbers("rlnDefocusAngle"),
            kilovolts,
            aberration_mm,
            contrast,
            self.numbers("rlnPhaseShift", 0),
            self.numbers("rlnCtfBfactor", 0),
            self.numbers("rlnCtfScalefactor", 1),
        )

    def poses(self) -> Poses | None:
        """None unless every particle has all three angles."""
        if not all(label in self for label in ANGLES):
            return None
        angles = np.stack([self.numbers(label) for label in ANGLES], axis=1)
        if (angles == _UNSET).any():
            return None
        return Poses(Rotation.from_euler("ZYZ", angles, degrees=True).as_matrix(), self.origins_angstroms())

    def origins_angstroms(self) -> Real:
        if "rlnOriginXAngst" in self:
            return np.stack([self.numbers(f"rlnOrigin{axis}Angst", 0) for axis in "XY"], axis=1)
        return np.stack([self.numbers(f"rlnOrigin{axis}", 0) for axis in "XY"], axis=1) * self.pixel_angstroms()

    def halves(self) -> Index:
        subsets = self.numbers("rlnRandomSubset", 0)
        self.require(np.isin(subsets, (0, 1, 2)), "rlnRandomSubset", "must be 1 or 2. Remove the column to split anew")
        return subsets.astype(np.int64) - 1

    def groups(self) -> Index:
        """Named groups, else micrographs, and never across optics groups."""
        labels = [label for label in ("rlnGroupName", "rlnMicrographName", "rlnGroupNumber") if label in self.table]
        names = self.table[labels[0]] if labels else [""] * len(self)
        numbers: dict[tuple[int, str], int] = {}
        keys = zip(self.optics_rows.tolist(), names, strict=True)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    def stacks(self, image_root: Path | None) -> Stacks:
        stacks = open_stacks(self.table["rlnImageName"].tolist(), self.path, image_root)
        complaint = f"is not the stacks' box of {stacks.box}, so the pixel size is in doubt. Correct both"
        self.require(self.numbers("rlnImageSize", stacks.box) == stacks.box, "rlnImageSize", complaint)
        return stacks

    def cautions(self) -> list[str]:
        labels = ", ".join(label for label in _ABERRATIONS if label in self)
        return [f"{self.path}: aberrations ({labels}) are not modelled, which can cost resolution."] if labels else []


def as_particle_star(path: Path, blocks: dict[str, Table]) -> ParticleStar:
    tables = [table for table in blocks.values() if "rlnImageName" in table]
    if len(tables) != 1:
        raise InputError(f"{path} has {len(tables)} tables with rlnImageName. A particle file has exactly one.")
    star = ParticleStar(path, tables[0], blocks.get("optics", {}))
    if not len(star):
        raise InputError(f"{path} lists no particles. Check the job that wrote it.")
    return star


def read_particles(path: Path, image_root: Path | None = None) -> Particles:
    """Everything but the pixels, checked."""
    star = as_particle_star(path, read_star(path))
    pixel, ctf, poses, halves = star.pixel_angstroms(), star.ctf(), star.poses(), star.halves()
    stacks = star.stacks(image_root)
    for caution in star.cautions():
        log.warning("%s", caution)
    table, optics = dict(star.table), dict(star.optics)
    if not optics:
        # Before RELION 3.1 the optics stand in every row. Each distinct setting becomes a group.
        present = [label for label in _MICROSCOPE if label in star]
        settings = np.stack([np.zeros(len(star)), *map(star.numbers, present)], axis=1)
        _, first, group = np.unique(settings, axis=0, return_index=True, return_inverse=True)
        optics = {label: table[label][first] for label in present}
        table["rlnOpticsGroup"] = group + 1
    table.setdefault("rlnOpticsGroup", optics.get("rlnOpticsGroup", np.array([1]))[:1].repeat(len(star)))
    optics = (
        optics_table(int(np.max([len(column) for column in optics.values()], initial=1)), stacks.box, pixel) | optics
    )
    return Particles(stacks, stacks.box, pixel, ctf, poses, star.groups(), halves, table, optics)


def optics_table(groups: int, box: int, pixel_angstroms: float) -> Table:
    """The columns that RELION needs of every optics group, the microscope's aside."""
    numbers = np.arange(1, groups + 1)
    return {
        "rlnOpticsGroup": numbers,
        "rlnOpticsGroupName": np.array([f"opticsGroup{number}" for number in numbers]),
        "rlnImagePixelSize": np.full(groups, pixel_angstroms),
        "rlnImageSize": np.full(groups, box),
        "rlnImageDimensionality": np.full(groups, 2),
    }


def pose_columns(poses: Poses) -> Table:
    turns = Rotation.from_matrix(poses.rotations)
    angles = turns.as_euler("ZYZ", degrees=True, suppress_warnings=True)
    # Looking down z, only the sum of rot and psi counts. RELION's 2D classes keep it in psi.
    down_z = angles[:, 1] < 1e-4
    angles[down_z] = np.outer((angles[down_z, 0] + angles[down_z, 2] + 180) % 360 - 180, [0, 0, 1]) + 0.0
    x, y = poses.origins_angstroms.T
    return dict(zip(ANGLES, angles.T, strict=True)) | {"rlnOriginXAngst": x, "rlnOriginYAngst": y}


def write_particles(path: Path, particles: Particles, found: Table, kept: Flags | None = None) -> None:
    """The input's rows, or those `kept`, and its columns, with the `found` columns added or replaced."""
    table = particles.table | found
    if isinstance(particles.images, Stacks):
        table["rlnImageName"] = np.array(particles.images.names_seen_from(path, table["rlnImageName"].tolist()))
    for label in ("rlnOriginX", "rlnOriginY"):
        if label in table and f"{label}Angst" in found:
            table[label] = found[f"{label}Angst"] / particles.pixel_angstroms
    if kept is not None:
        table = {label: column[kept] for label, column in table.items()}
    write_star(path, {"optics": particles.optics, "particles": table})


def write_new_particles(
    path: Path, stack_name: str, box: int, pixel_angstroms: float, ctf: Ctf, poses: Poses, more: Table
) -> None:
    """Particles from one microscope that fill one stack, in order."""
    count = len(poses.rotations)
    microscope = ctf.kilovolts[:1], ctf.spherical_aberration_mm[:1], ctf.amplitude_contrast[:1]
    optics = optics_table(1, box, pixel_angstroms) | dict(zip(_MICROSCOPE, microscope, strict=True))
    table = {
        "rlnImageName": np.array([f"{number:06d}@{stack_name}" for number in range(1, count + 1)]),
        "rlnOpticsGroup": np.ones(count, int),
        "rlnDefocusU": ctf.defocus_u_angstroms,
        "rlnDefocusV": ctf.defocus_v_angstroms,
        "rlnDefocusAngle": ctf.defocus_angle_degrees,
    }
    write_star(path, {"optics": optics, "particles": table | pose_columns(poses) | more})
