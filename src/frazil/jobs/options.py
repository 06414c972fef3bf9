"""The options that several jobs share, each with its help."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from frazil.data import InputError

FilePath = Path | str

ParticleFile = Annotated[FilePath, Parameter(help="A RELION particle STAR file.")]
Out = Annotated[
    FilePath | None,
    Parameter(alias="-o", help="The folder for the results. By default a new one, named after the job."),
]
Overwrite = Annotated[bool, Parameter(help="Replace the results that are already in the folder.")]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
Sym = Annotated[str, Parameter(help="The point group, on RELION's axes: Cn, Dn, T, O, or I1 to I4 (I is I2).")]
Diameter = Annotated[float | None, Parameter(help="The particle's diameter in Å. By default it is estimated.")]
Reference = Annotated[
    FilePath | None,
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
