"""Particles from arrays, checked as those from a file are."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from frazil.data import InputError, Particles
from frazil.data.images import ArrayImages
from frazil.formats import relion
from frazil.formats.columns import Columns
from frazil.formats.particles import NO_CTF, particles_of

_PLACE = Path("particles_from_arrays")


def particles_from_arrays(
    images: ArrayLike,
    pixel_angstroms: float,
    *,
    defocus_angstroms: ArrayLike | None,
    kilovolts: float = 300.0,
    spherical_aberration_mm: float = 2.7,
    amplitude_contrast: float = 0.1,
    angles_degrees: ArrayLike | None = None,
    origins_angstroms: ArrayLike | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
) -> Particles:
    """Particles that any job takes in place of a file.

    Parameters
    ----------
    images
        (n, box, box). They are not copied.
    defocus_angstroms
        The underfocus: (n,), or (n, 3) for U, V and the angle of U in degrees. None if the images have no CTF.
    angles_degrees
        (n, 3): RELION's rot, tilt and psi.
    origins_angstroms
        (n, 2): RELION's x and y.
    columns
        Any other RELION columns by label, such as rlnMicrographName or rlnRandomSubset. They come before the above.
    """
    array = np.asarray(images)
    if array.ndim != 3 or array.shape[1] != array.shape[2] or not array.size or array.dtype.kind not in "fiu":
        raise InputError(f"The images are {array.dtype} {array.shape}. Give real numbers of the shape (n, box, box).")
    count = len(array)

    def shaped(name: str, values: ArrayLike, *width: int) -> np.ndarray:
        if np.shape(values) not in ((), (count, *width)):
            raise InputError(f"{name} has the shape {np.shape(values)}. For these images it must be {(count, *width)}.")
        return np.broadcast_to(values, (count, *width)).T

    source = ArrayImages(array, np.arange(count))
    table = {"rlnImageName": np.array(source.names_seen_from(Path("images")), object)}
    constants = pixel_angstroms, kilovolts, spherical_aberration_mm, amplitude_contrast
    for label, value in zip(("rlnImagePixelSize", *relion.MICROSCOPE), constants, strict=True):
        table[label] = shaped(label, value)
    if defocus_angstroms is None:
        table[NO_CTF] = np.ones(count, int)
    elif np.ndim(defocus_angstroms) == 2:
        table |= zip(relion.DEFOCUS, shaped("defocus_angstroms", defocus_angstroms, 3), strict=True)
    else:
        defocus = shaped("defocus_angstroms", defocus_angstroms)
        table |= zip(relion.DEFOCUS, (defocus, defocus, np.zeros(count)), strict=True)
    if angles_degrees is not None:
        table |= zip(relion.ANGLES, shaped("angles_degrees", angles_degrees, 3), strict=True)
    if origins_angstroms is not None:
        table |= zip(relion.ORIGINS, shaped("origins_angstroms", origins_angstroms, 2), strict=True)
    if columns is not None:
        table |= {label: shaped(label, values) for label, values in columns.items()}
    return particles_of(Columns(_PLACE, table, {}), images=source)
