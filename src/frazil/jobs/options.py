"""The options that several jobs share, each with its help."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from cyclopts import Parameter

from frazil.compute.progress import Listener
from frazil.data import InputError, Map, Particles
from frazil.formats.columns import Columns
from frazil.formats.particles import read_columns
from frazil.jobs.resources import Resources

FilePath = Path | str

# The command line can only give a path where Python can also give an object.
_AS_PATH = Parameter(n_tokens=1, accepts_keys=False, metavar="PATH", converter=lambda _, tokens: Path(tokens[0].value))
MapFile = Annotated[FilePath | Map, _AS_PATH]
OptionalMap = Annotated[FilePath | Map | None, _AS_PATH]
JobFolder = Annotated[str | os.PathLike[str], _AS_PATH, Parameter(help="The folder of a finished job.")]
ParticleFile = Annotated[FilePath | Particles, _AS_PATH, Parameter(help="A RELION STAR file or a cryoSPARC .cs file.")]
OnProgress = Annotated[Listener | None, Parameter(parse=False)]
Out = Annotated[
    FilePath | None,
    Parameter(alias="-o", help="The folder for the results. By default a new one, named after the job."),
]
Overwrite = Annotated[bool, Parameter(help="Replace the results that are already in the folder.")]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
Sym = Annotated[str, Parameter(help="The point group, on RELION's axes: Cn, Dn, T, O, or I1 to I4 (I is I2).")]
Diameter = Annotated[float | None, Parameter(help="The particle's diameter in Å. By default it is estimated.")]
Reference = Annotated[
    FilePath | Map | None,
    _AS_PATH,
    Parameter(
        help="A map of the molecule, of any box, voxel size and grey scale, centred and on the symmetry axes. "
        "By default one is found from the particles."
    ),
]
InitialResolution = Annotated[float, Parameter(help="Nothing in the reference that is finer than this, in Å, is used.")]
Classes = Annotated[int, Parameter(name="-k", help="The number of classes.")]
ImageRoot = Annotated[
    FilePath | None, Parameter(help="The folder that the image paths start from, if the data have moved.")
]


class Reading(TypedDict, total=False):
    """What a particle file lacks or has wrong."""

    image_root: ImageRoot
    pixel_size: Annotated[float | None, Parameter(help="The images' pixel size in Å, in place of the file's.")]
    voltage: Annotated[float | None, Parameter(help="In kV, in place of the file's.")]
    spherical_aberration: Annotated[float | None, Parameter(help="In mm, in place of the file's.")]
    amplitude_contrast: Annotated[float | None, Parameter(help="From 0 to 1, in place of the file's.")]
    ctf: Annotated[
        Literal["plain", "phase-flipped", "premultiplied", "none"] | None,
        Parameter(help="What has been done to the images' CTF, if the file does not say. With none, they have no CTF."),
    ]


class Settings(Reading, Resources, total=False):
    """The options that every particle job takes."""


def refuse_unknown(keywords: Iterable[str], known: type) -> None:
    """Python lets any keyword into `**settings`."""
    if unknown := set(keywords) - set(known.__annotations__):
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")


def columns_as_told(path: FilePath, reading: Reading) -> tuple[Columns, Path | None]:
    """A particle file with the options applied, and the folder that its image paths start from."""
    refuse_unknown(reading, Settings)
    given: dict[str, Any] = {name: value for name, value in reading.items() if name in Reading.__annotations__}
    states = (None, "plain", "phase-flipped", "premultiplied", "none")
    require(given.get("ctf") in states, "ctf", given.get("ctf"), "plain, phase-flipped, premultiplied or none")
    limits = {
        "pixel_size": (0.05, 1000),
        "voltage": (1, 5000),
        "spherical_aberration": (-100, 100),
        "amplitude_contrast": (0, 1),
    }
    for name, (least, most) in limits.items():
        value = given.get(name)
        require(value is None or least <= value <= most, name.replace("_", "-"), value, f"from {least} to {most}")
    root = given.pop("image_root", None)
    return read_columns(Path(path), **given), Path(root) if root else None


def check_pixel_size(pixel_size: float | None) -> None:
    require(pixel_size is None or 0 < pixel_size < math.inf, "pixel-size", pixel_size, "positive")


def diameter_in_boxes(diameter: float | None, particles: Particles) -> float | None:
    if diameter is None:
        return None
    least, widest = 8 * particles.pixel_angstroms, particles.box * particles.pixel_angstroms
    require(
        least <= diameter <= widest * 1.001, "diameter", diameter, f"from {least:.0f} Å to the box's {widest:.0f} Å"
    )
    return min(diameter / widest, 1.0)


def require(condition: bool, option: str, value: object, expectation: str) -> None:
    """Write conditions so that NaN fails them."""
    if not condition:
        raise InputError(f"{'-' if len(option) == 1 else '--'}{option} is {value}. It must be {expectation}.")


@contextmanager
def file_errors() -> Iterator[None]:
    """A path that leads nowhere is bad input like any other."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{error.filename or error}: {error.strerror}. Check the path.") from error
