"""From `index@path` names to pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from frazil.data import Index, InputError, Real
from frazil.formats.columns import kinds_of
from frazil.formats.mrc import MrcHeader, read_stack_header


def _resolved(path: Path) -> Path:
    return path.resolve() if path.exists() else path


def _places(name: str, metadata: Path, image_root: Path | None, from_here: bool = True) -> Iterator[list[Path]]:
    """Lists of places for a stack, the most literal first.

    A path starts at the project folder: the working folder, the metadata file's, or one of the two above that.
    Data that have moved keep the end of their path, so its leading folders are then dropped one by one.
    """
    home, parts = metadata.absolute().parent, PurePosixPath(name.replace("\\", "/")).parts
    roots = [image_root] if image_root else [*[Path.cwd()] * from_here, home, *home.parents[:2]]
    if not (image_root and name.startswith("/")):
        yield list(dict.fromkeys(_resolved(root.joinpath(*parts)) for root in roots))
    for start in range(1, len(parts)):
        yield [_resolved((image_root or home).joinpath(*parts[start:]))]


def _find(name: str, metadata: Path, image_root: Path | None, row: int) -> tuple[Path, bool]:
    """The stack, and whether its whole path led to it."""
    tried: list[Path] = []
    found: list[Path] = []
    for places in _places(name, metadata, image_root):
        if len(found := [path for path in places if path.is_file()]) == 1:
            return found[0], not tried and not (image_root and name.startswith("/"))
        tried += places
        if found:
            break
    problem = "could be any of" if found else "was not found. Tried"
    raise InputError(
        f"{metadata}, row {row + 1}: the stack {name} {problem}: {', '.join(map(str, found or dict.fromkeys(tried)))}. "
        "Give the folder that the image paths start from with --image-root."
    )


@dataclass(frozen=True)
class Stacks:
    """An `ImageSource`. Particle `row`, called `image_names[row]`, is a section of the file `headers[files[row]]`."""

    stack_names: list[str]
    headers: list[MrcHeader]
    image_names: Index
    files: Index
    sections: Index

    @property
    def paths(self) -> list[Path]:
        return [header.path for header in self.headers]

    @property
    def boxes(self) -> Index:
        return np.array([header.shape[-1] for header in self.headers])[self.files]

    def image_numbers(self) -> Index:
        """Equal for rows that name the same image, however they spell its path."""
        numbers: dict[Path, int] = {}
        files = np.array([numbers.setdefault(path, len(numbers)) for path in self.paths])
        return files[self.files] << 32 | self.sections

    def read(self, rows: Index) -> Real:
        images = np.empty((len(rows), *self.headers[self.files[rows[0]]].shape[1:]), np.float32)
        for file in np.unique(self.files[rows]):
            members = self.files[rows] == file
            images[members] = self.headers[file].sections()[self.sections[rows[members]]]
        return images

    def take(self, rows: Index) -> Stacks:
        return replace(self, image_names=self.image_names[rows], files=self.files[rows], sections=self.sections[rows])

    def names_seen_from(self, metadata: Path) -> list[str]:
        """The names as they were, but with a full path wherever the old one would no longer lead to the stack.

        The working folder does not count, since the next job may be started in another.
        """
        leads_there = [
            [place for place in next(_places(name, metadata, None, from_here=False)) if place.is_file()] == [path]
            for name, path in zip(self.stack_names, self.paths, strict=True)
        ]
        return [
            name if leads_there[file] else f"{section + 1:06d}@{self.headers[file].path}"
            for name, file, section in zip(self.image_names, self.files.tolist(), self.sections.tolist(), strict=True)
        ]


def open_stacks(image_names: np.ndarray, metadata: Path, image_root: Path | None) -> Stacks:
    """Find every stack and check every image number, without reading a pixel."""
    numbers, separators, names = np.strings.partition(image_names.astype(str), "@")
    # A name with no number is a file of one image.
    alone = separators == ""
    names, numbers = np.where(alone, numbers, names), np.where(alone, "1", numbers)
    files = kinds_of(names.astype(object))
    headers: list[MrcHeader] = []
    claimed: dict[Path, tuple[str, bool]] = {}
    for row in (firsts := np.unique(files, return_index=True)[1]).tolist():
        path, literal = _find(name := str(names[row]), metadata, image_root, row)
        rival, rival_literal = claimed.setdefault(path, (name, literal))
        if rival != name and not (literal and rival_literal):
            raise InputError(
                f"{metadata}, row {row + 1}: both {rival} and {name} could be {path}. "
                "Give the folder that the image paths start from with --image-root."
            )
        try:
            headers.append(read_stack_header(path))
        except InputError as error:
            raise InputError(f"{metadata}, row {row + 1}: {error}") from error
    counts = np.array([header.shape[0] for header in headers])[files]
    numbers[~np.strings.isdecimal(numbers) | (np.strings.str_len(numbers) > 18)] = "0"
    sections = numbers.astype(np.int64) - 1
    for row in np.flatnonzero((sections < 0) | (sections >= counts) | alone & (counts > 1))[:1]:
        raise InputError(
            f"{metadata}, row {row + 1}: {image_names[row]} names no image. Write number@stack, where the "
            f"numbers of this stack run from 1 to {counts[row]}."
        )
    return Stacks(names[firsts].tolist(), headers, image_names, files, sections)
