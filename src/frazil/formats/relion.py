"""What the columns of a RELION particle file mean."""

from collections.abc import Container

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from frazil.data import Ctf, CtfState, Index, InputError, Optics, Poses, Real, Table
from frazil.data.links import linked_sets
from frazil.formats.columns import UNSET, Columns, kinds_of

ANGLES = ("rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi")
ORIGINS = ("rlnOriginXAngst", "rlnOriginYAngst")
DEFOCUS = ("rlnDefocusU", "rlnDefocusV", "rlnDefocusAngle")
MICROSCOPE = ("rlnVoltage", "rlnSphericalAberration", "rlnAmplitudeContrast")
MAGNIFICATION = ("rlnMagMat00", "rlnMagMat01", "rlnMagMat10", "rlnMagMat11")
BEAM_TILT = ("rlnBeamTiltX", "rlnBeamTiltY")
CTF_FLAGS: dict[CtfState, str] = {
    "phase-flipped": "rlnCtfDataArePhaseFlipped",
    "premultiplied": "rlnCtfDataAreCtfPremultiplied",
}
_CTF_DEFAULTS = {"rlnPhaseShift": 0, "rlnCtfBfactor": 0, "rlnCtfScalefactor": 1}
_ZERNIKE = ("rlnOddZernike", "rlnEvenZernike")
_MOST_ZERNIKE_TERMS = 100
# Two picks closer than this are one molecule: the box is at least as wide as the molecule is.
_SAME_PLACE_BOXES = 0.15


def refuse_tomography(columns: Columns) -> None:
    volumes = "rlnCtfImage" in columns and "rlnCoordinateZ" in columns and "rlnDefocusU" not in columns
    if volumes or "rlnTomoName" in columns or (columns.numbers("rlnImageDimensionality", 2) == 3).any():
        raise InputError(
            f"{columns.path} holds tomography data, which frazil does not take. Give single-particle images."
        )


def pixel_sizes(columns: Columns) -> Real:
    if "rlnImagePixelSize" in columns or not ("rlnMagnification" in columns and "rlnDetectorPixelSize" in columns):
        label, sizes = "rlnImagePixelSize", columns.numbers("rlnImagePixelSize")
    else:
        label, magnification = "rlnDetectorPixelSize", columns.numbers("rlnMagnification")
        columns.require(magnification > 0, "rlnMagnification", "must be positive. Give --pixel-size")
        sizes = 1e4 * columns.numbers(label) / magnification
    columns.require((sizes > 0.05) & (sizes < 1000), label, "gives no sensible pixel size in Å. Give --pixel-size")
    return sizes


def ctf_of(columns: Columns) -> Ctf:
    if "rlnDefocusU" not in columns:
        raise InputError(
            f"{columns.path} has no rlnDefocusU column. Estimate the CTF and export the particles again, "
            "or give --ctf none if the images have none."
        )
    defocus = [columns.numbers(label) for label in DEFOCUS]
    kilovolts, aberration_mm, contrast = map(columns.numbers, MICROSCOPE)
    columns.require((kilovolts > 0) & (kilovolts < 5000), "rlnVoltage", "is out of range. Give it in kV")
    columns.require((contrast >= 0) & (contrast <= 1), "rlnAmplitudeContrast", "must be a fraction from 0 to 1")
    rest = [columns.numbers(label, default) for label, default in _CTF_DEFAULTS.items()]
    columns.require(
        (rest[2] != 0) | rest[2].any(), "rlnCtfScalefactor", "in every row leaves no signal. Remove the column"
    )
    return Ctf(defocus[0], defocus[1], defocus[2], kilovolts, aberration_mm, contrast, *rest)


def ctf_columns(ctf: Ctf, present: Container[str] = ()) -> Table:
    """What differs from particle to particle. A term at its default is left out, unless its label is `present`."""
    defocus = ctf.defocus_u_angstroms, ctf.defocus_v_angstroms, ctf.defocus_angle_degrees
    rest = zip(_CTF_DEFAULTS.items(), (ctf.phase_shift_degrees, ctf.bfactor_angstroms2, ctf.scale), strict=True)
    needed = {label: values for (label, default), values in rest if label in present or (values != default).any()}
    return dict(zip(DEFOCUS, defocus, strict=True)) | needed


def magnifications(columns: Columns) -> Real:
    values = [columns.numbers(label, default) for label, default in zip(MAGNIFICATION, (1, 0, 0, 1), strict=True)]
    for label, own, usual in zip(MAGNIFICATION, values, (1, 0, 0, 1), strict=True):
        columns.require(np.abs(own - usual) < 0.3, label, f"should be close to {usual}. Correct it")
    return np.stack(values, axis=1).reshape(-1, 2, 2)


def _zernike_terms(columns: Columns, label: str, row: int) -> tuple[float, ...]:
    text = str(columns.texts(label)[row]) if label in columns else ""
    try:
        terms = tuple(float(term) for term in text.strip("[]").replace(",", " ").split())
    except ValueError:
        terms = (np.nan,)
    if not np.isfinite(terms).all() or len(terms) > _MOST_ZERNIKE_TERMS:
        raise InputError(f"{columns.path}, row {row + 1}: {label} is {text!r}. Write it like [0.1,-2,30].")
    return terms if any(terms) else ()


def optics_of(columns: Columns, boxes: Index) -> tuple[list[Optics], Index]:
    """The distinct settings, and each particle's. Older files keep in every row what newer ones keep in a table."""
    pixels, matrices = pixel_sizes(columns), magnifications(columns)
    tilts = np.stack([columns.numbers(label, 0) for label in BEAM_TILT], axis=1)
    flags = {state: columns.numbers(label, 0) != 0 for state, label in CTF_FLAGS.items()}
    by_row = (
        "rlnImagePixelSize",
        "rlnMagnification",
        "rlnDetectorPixelSize",
        *MICROSCOPE,
        *MAGNIFICATION,
        *BEAM_TILT,
        *_ZERNIKE,
        *CTF_FLAGS.values(),
    )
    index = kinds_of(columns.optics_rows, boxes, *(columns.table[label] for label in by_row if label in columns.table))

    def settings(row: int) -> Optics:
        (a, b), (c, d) = matrices[row].tolist()
        state: CtfState = (
            "premultiplied"
            if flags["premultiplied"][row]
            else "phase-flipped"
            if flags["phase-flipped"][row]
            else "plain"
        )
        odd, even = (_zernike_terms(columns, label, row) for label in _ZERNIKE)
        return Optics(
            int(boxes[row]), float(pixels[row]), state, ((a, b), (c, d)), (tilts[row, 0], tilts[row, 1]), odd, even
        )

    return [settings(row) for row in np.unique(index, return_index=True)[1]], index


def origins_angstroms(columns: Columns) -> Real:
    if "rlnOriginXAngst" in columns:
        return np.stack([columns.numbers(label, 0) for label in ORIGINS], axis=1)
    return np.stack([columns.numbers(f"rlnOrigin{axis}", 0) * pixel_sizes(columns) for axis in "XY"], axis=1)


def _euler_matrices(degrees: Real) -> Real:
    """Rz(rot) Ry(tilt) Rz(psi), by way of its quaternion. SciPy's `from_euler` takes five times longer."""
    rot, tilt, psi = np.radians(degrees).T / 2
    across, along = np.sin(tilt), np.cos(tilt)
    parts = across * np.sin(psi - rot), across * np.cos(psi - rot), along * np.sin(psi + rot), along * np.cos(psi + rot)
    return Rotation.from_quat(np.stack(parts, axis=1)).as_matrix()


def poses_of(columns: Columns) -> Poses | None:
    """None unless every particle has all three angles. Origins are as they are once magnification is undone."""
    angles = np.stack([columns.numbers(label, UNSET) for label in ANGLES], axis=1)
    if (angles == UNSET).any():
        return None
    origins = origins_angstroms(columns)
    if any(label in columns for label in MAGNIFICATION):
        origins = np.linalg.solve(magnifications(columns).transpose(0, 2, 1), origins[..., None])[..., 0]
    return Poses(_euler_matrices(angles), origins)


def pose_columns(poses: Poses, magnification: Real | None = None) -> Table:
    angles = Rotation.from_matrix(poses.rotations).as_euler("ZYZ", degrees=True, suppress_warnings=True)
    # Looking down z, only the sum of rot and psi counts. RELION's 2D classes keep it in psi.
    down_z = angles[:, 1] < 1e-4
    angles[down_z] = np.outer((angles[down_z, 0] + angles[down_z, 2] + 180) % 360 - 180, [0, 0, 1]) + 0.0
    origins = poses.origins_angstroms
    x, y = (origins if magnification is None else (origins[:, None] @ magnification)[:, 0]).T
    return dict(zip((*ANGLES, *ORIGINS), (*angles.T, x, y), strict=True))


def halves_of(columns: Columns) -> Index:
    subsets = columns.numbers("rlnRandomSubset", 0)
    columns.require(np.isin(subsets, (0, 1, 2)), "rlnRandomSubset", "must be 1 or 2. Remove the column to split anew")
    return subsets.astype(np.int64) - 1


def groups_of(columns: Columns, optics_index: Index) -> Index:
    """Named groups, else micrographs, and never across optics."""
    labels = [label for label in ("rlnGroupName", "rlnMicrographName", "rlnGroupNumber") if label in columns.table]
    return kinds_of(optics_index, *(columns.table[label] for label in labels[:1]))


def molecules_of(columns: Columns, image_numbers: Index, box_angstroms: float) -> Index:
    """Rows are copies if they name one image, or one place on a micrograph once their origins are applied."""
    pairs = None
    if all(label in columns.table for label in ("rlnMicrographName", "rlnCoordinateX", "rlnCoordinateY")):
        places = np.stack([columns.numbers(f"rlnCoordinate{axis}", UNSET) for axis in "XY"], axis=1)
        # Without the micrographs' pixel size, coordinates are taken to be in the particles' pixels.
        known = [label for label in ("rlnMicrographPixelSize", "rlnMicrographOriginalPixelSize") if label in columns]
        sizes = columns.numbers(known[0], 0) if known else np.zeros(len(columns))
        centres = places * np.where(sizes > 0, sizes, pixel_sizes(columns))[:, None] - origins_angstroms(columns)
        # Converters fill unknown coordinates with a constant.
        placed = np.flatnonzero((places > 0).any(axis=1) & (np.ptp(places, axis=0).any()))
        reach = _SAME_PLACE_BOXES * box_angstroms
        # One pick stands for all in its small cell, so that a thousand copies do not make a million pairs.
        points = np.column_stack([centres[placed], 4 * reach * kinds_of(columns.table["rlnMicrographName"])[placed]])
        cells = np.floor(points * (8 / reach)).astype(np.int64)
        _, firsts, cell = np.unique(cells.view("V24").ravel(), return_index=True, return_inverse=True)
        near = firsts[KDTree(points[firsts], balanced_tree=False).query_pairs(reach, output_type="ndarray")]
        pairs = placed[np.concatenate([near, np.column_stack([np.arange(len(placed)), firsts[cell]])])]
    return linked_sets([image_numbers], pairs)
