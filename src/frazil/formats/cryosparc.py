"""cryoSPARC's `.cs` files, to and from RELION's columns."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.data import InputError, Poses, Table
from frazil.formats.columns import Columns
from frazil.formats.relion import (
    BEAM_TILT,
    MAGNIFICATION,
    magnifications,
    origins_angstroms,
    pixel_sizes,
    pose_columns,
    poses_of,
)

UID = "cryosparcUid"
_DEGREES = 180 / np.pi
# Field, label, and the factor from the one to the other.
_PLAIN_FIELDS = [
    ("blob/psize_A", "rlnImagePixelSize", 1),
    ("ctf/accel_kv", "rlnVoltage", 1),
    ("ctf/cs_mm", "rlnSphericalAberration", 1),
    ("ctf/amp_contrast", "rlnAmplitudeContrast", 1),
    ("ctf/df1_A", "rlnDefocusU", 1),
    ("ctf/df2_A", "rlnDefocusV", 1),
    ("ctf/df_angle_rad", "rlnDefocusAngle", _DEGREES),
    ("ctf/phase_shift_rad", "rlnPhaseShift", _DEGREES),
    ("ctf/bfactor", "rlnCtfBfactor", 1),
    ("ctf/scale", "rlnCtfScalefactor", 1),
    ("location/micrograph_psize_A", "rlnMicrographPixelSize", 1),
]
_COUNTED_FROM_ZERO = [
    ("ctf/exp_group_id", "rlnOpticsGroup"),
    ("alignments3D/split", "rlnRandomSubset"),
    ("alignments2D/class", "rlnClassNumber"),
    ("alignments3D/class", "rlnClassNumber"),
]
_LONGEST_HEADER_BYTES = 2**22


def _load(path: Path) -> np.ndarray:
    """Mapped, so that a header that promises too much costs no memory. Pickles are never loaded."""
    try:
        rows = np.lib.format.open_memmap(path, "r", max_header_size=_LONGEST_HEADER_BYTES)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is not a whole .cs file in NumPy format ({error}). Export the particles from cryoSPARC again."
        ) from error
    if rows.ndim != 1 or "uid" not in (rows.dtype.names or ()):
        raise InputError(f"{path} has no uid field, so it is not a cryoSPARC table. Give a job's particles.cs.")
    return rows


def _fields(path: Path) -> Table:
    """The file's fields, and those of any passthrough file beside it that has all of its particles."""
    rows = _load(path)
    fields = {name: rows[name] for name in rows.dtype.names or ()}
    sources = dict.fromkeys(fields, path)
    for other in sorted(path.parent.glob("*passthrough*.cs")):
        if other.samefile(path) or not np.isin(rows["uid"], (extra := _load(other))["uid"]).all():
            continue
        order = np.argsort(extra["uid"])
        matched = order[np.searchsorted(extra["uid"], rows["uid"], sorter=order)]
        for name in extra.dtype.names or ():
            values = extra[name][matched]
            if sources.setdefault(name, other) == other:
                fields[name] = values
            elif sources[name] != path and name.startswith(("blob/", "ctf/")) and (fields[name] != values).any():
                raise InputError(f"{sources[name]} and {other} disagree on {name}. Move the wrong one elsewhere.")
    return fields


def _text(column: np.ndarray) -> np.ndarray:
    return np.array(
        [value.decode("utf-8", "surrogateescape").lstrip(">") for value in column.astype(bytes).tolist()], object
    )


def _alignments(fields: Table) -> Table:
    """The fields of the 3D alignment, else of each particle's likeliest ab initio class, else of the 2D one."""
    classes = [name.split("/")[0] for name in fields if name.startswith("alignments_class_") and name.endswith("/pose")]
    prefixes = (
        ["alignments3D"] if "alignments3D/pose" in fields else sorted(classes, key=lambda name: (len(name), name))
    )
    prefixes = prefixes or (["alignments2D"] if "alignments2D/pose" in fields else [])
    if not prefixes:
        return {}
    everyone = np.arange(len(fields["uid"]))
    best = np.argmax([fields.get(f"{prefix}/class_posterior", everyone * 0) for prefix in prefixes], axis=0)

    def field(name: str) -> np.ndarray:
        return np.array([fields[f"{prefix}/{name}"] for prefix in prefixes], float)[best, everyone]

    unit = field("psize_A") if f"{prefixes[0]}/psize_A" in fields else np.zeros(len(best))
    origins = field("shift") * np.where(unit > 0, unit, fields.get("blob/psize_A", 0))[:, None]
    if (turns := field("pose")).ndim == 1:
        return {"rlnAnglePsi": np.degrees(turns), "rlnOriginXAngst": origins[:, 0], "rlnOriginYAngst": origins[:, 1]}
    found = pose_columns(Poses(Rotation.from_rotvec(np.nan_to_num(turns)).as_matrix(), origins))
    found["rlnAngleRot"] = np.where(np.isfinite(turns).all(axis=1), found["rlnAngleRot"], np.nan)
    return found | ({"rlnClassNumber": best + 1} if prefixes[0] in classes else {})


def read_cs(path: Path) -> Columns:
    fields = _fields(path)
    if "blob/path" not in fields or "blob/idx" not in fields:
        raise InputError(f"{path} names no images (blob/path). Put the job's passthrough file beside it.")
    names = [
        f"{index + 1:06d}@{stack}"
        for index, stack in zip(fields["blob/idx"].tolist(), _text(fields["blob/path"]), strict=True)
    ]
    table: Table = {"rlnImageName": np.array(names, object), UID: np.array(fields["uid"])}
    # By way of text, so that float32's 1.1 stays 1.1.
    table |= {
        label: fields[name].astype(str).astype(float) * factor
        for name, label, factor in _PLAIN_FIELDS
        if name in fields
    }
    table |= {label: fields[name].astype(np.int64) + 1 for name, label in _COUNTED_FROM_ZERO if name in fields}
    table |= _alignments(fields) if len(names) else {}
    if "rlnRandomSubset" in table and len(set(table["rlnRandomSubset"])) < 2:
        del table["rlnRandomSubset"]  # Jobs that use no halves write 0 throughout.
    if "rlnCtfScalefactor" in table and not table["rlnCtfScalefactor"].any():
        del table["rlnCtfScalefactor"]
    if "location/micrograph_path" in fields:
        table["rlnMicrographName"] = _text(fields["location/micrograph_path"])
    if all(f"location/{name}" in fields for name in ("micrograph_shape", "center_x_frac", "center_y_frac")):
        height, width = fields["location/micrograph_shape"].T
        table["rlnCoordinateX"] = width * fields["location/center_x_frac"].astype(float)
        table["rlnCoordinateY"] = height * fields["location/center_y_frac"].astype(float)
    if np.any(fields.get("ctf/tilt_A", 0)) and "ctf/cs_mm" in fields:
        sines = fields["ctf/tilt_A"] / np.maximum(1e7 * fields["ctf/cs_mm"].astype(float), 1)[:, None]
        table |= zip(BEAM_TILT, 1e3 * np.arcsin(np.clip(sines, -1, 1)).T, strict=True)
    if np.any(fields.get("ctf/anisomag", 0)):
        table |= zip(MAGNIFICATION, (fields["ctf/anisomag"] + np.eye(2).ravel()).T, strict=True)
    columns = Columns(path, table, {})
    if unused := [name for name in ("ctf/shift_A", "ctf/trefoil_A", "ctf/tetra_A") if np.any(fields.get(name, 0))]:
        columns.cautions.append(f"{path}: {', '.join(unused)} are not modelled, which can cost resolution below 3 Å.")
    return columns


def write_cs(path: Path, columns: Columns, boxes: np.ndarray) -> None:
    """The rows with their `uid`, by which cryoSPARC joins them to what it already has."""
    numbers, _, stacks = np.array([str(name).partition("@") for name in columns.table["rlnImageName"]]).T
    pixels = pixel_sizes(columns).astype("f4")
    fields = {
        "uid": np.array([int(uid) for uid in columns.table[UID]], "u8"),
        "blob/path": np.char.encode(stacks, "utf-8", "surrogateescape"),
        "blob/idx": numbers.astype("u4") - 1,
        "blob/shape": np.stack([boxes, boxes], axis=1).astype("u4"),
    }
    fields |= {
        name: (columns.numbers(label, 0) / factor).astype("f4")
        for name, label, factor in _PLAIN_FIELDS
        if label in columns
    }
    fields["blob/psize_A"] = pixels
    poses = poses_of(columns)
    flat = poses is None or (poses.rotations[:, 2, 2] == 1).all()
    prefix = "alignments2D" if flat else "alignments3D"
    for name, label in _COUNTED_FROM_ZERO:
        if label in columns and name.startswith(("ctf", prefix)):
            fields[name] = np.maximum(columns.numbers(label, 1) - 1, 0).astype("u4")
    if "rlnAnglePsi" in columns:
        turns = (
            np.radians(columns.numbers("rlnAnglePsi", 0))
            if poses is None or flat
            else Rotation.from_matrix(poses.rotations).as_rotvec()
        )
        shifts = origins_angstroms(columns) / pixels[:, None]
        fields |= {
            f"{prefix}/pose": turns.astype("f4"),
            f"{prefix}/shift": shifts.astype("f4"),
            f"{prefix}/psize_A": pixels,
        }
    if any(label in columns for label in BEAM_TILT):
        tilts = np.stack([columns.numbers(label, 0) for label in BEAM_TILT], axis=1)
        fields["ctf/tilt_A"] = (np.sin(tilts / 1e3) * 1e7 * columns.numbers("rlnSphericalAberration")[:, None]).astype(
            "f4"
        )
    if any(label in columns for label in MAGNIFICATION):
        fields["ctf/anisomag"] = (magnifications(columns) - np.eye(2)).reshape(-1, 4).astype("f4")
    rows = np.empty(len(columns), [(name, values.dtype, values.shape[1:]) for name, values in fields.items()])
    for name, values in fields.items():
        rows[name] = values
    with path.open("wb") as file:
        np.save(file, rows, allow_pickle=False)
