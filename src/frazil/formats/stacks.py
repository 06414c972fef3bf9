"""From `index@path` names to pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from frazil.data import Index, InputError, Real
from frazil.formats.mrc import MrcHeader, read_stack_header


def _candidates(name: str, metadata: Path, image_root: Path | None) -> list[Path]:
    """Paths start at the project folder: the working folder, the metadata file's, or up to two above that."""
    home = metadata.absolute().parent
    roots = [image_root] if image_root else [Path.cwd(), home, *home.parents[:2]]
    return list(dict.fromkeys((root / name).resolve() for root in roots))


def _find(name: str, metadata: Path, image_root: Path | None, row: int) -> Path:
    tried = _candidates(name, metadata, image_root)
    found = [path for path in tried if path.is_file()]
    if len(found) == 1:
        return found[0]
    problem = "could be any of" if found else "was not found. Tried"
    raise InputError(
        f"{metadata}, row {row + 1}: the stack {name} {problem}: {', '.join(map(str, found or tried))}. "
        "Give the folder that the image paths start from with --image-root."
    )


@dataclass(frozen=True)
class Stacks:
    """Particle `row` is section `sections[row]` of the file `headers[files[row]]`, which the table calls `names`."""

    names: list[str]
    headers: list[MrcHeader]
    files: Index
    sections: Index

    @property
    def box(self) -> int:
        return self.headers[0].shape[-1]

    def read(self, rows: Index) -> Real:
        images = np.empty((len(rows), self.box, self.box), np.float32)
        for file in np.unique(self.files[rows]):
            members = self.files[rows] == file
            images[members] = self.headers[file].sections()[self.sections[rows[members]]]
        for row in rows[~np.isfinite(images).all(axis=(1, 2))][:1]:
            raise InputError(f"There are NaN or infinite pixels in {self.describe(row)}. Remove that row.")
        return images

    def describe(self, row: int) -> str:
        return f"image {self.sections[row] + 1} of {self.headers[self.files[row]].path} (row {row + 1})"

    def names_seen_from(self, metadata: Path, image_names: Sequence[str]) -> list[str]:
        """The table's image names, with a full path wherever the old one would not lead from `metadata` to it."""
        leads_there = [
            [path for path in _candidates(name, metadata, None) if path.is_file()] == [header.path]
            for name, header in zip(self.names, self.headers, strict=True)
        ]
        return [
            name if leads_there[file] else f"{section + 1:06d}@{self.headers[file].path}"
            for name, file, section in zip(image_names, self.files, self.sections, strict=True)
        ]


def open_stacks(image_names: Sequence[str], metadata: Path, image_root: Path | None) -> Stacks:
    """Find every stack and check every image number, without reading a pixel."""
    file_numbers: dict[str, int] = {}
    headers: list[MrcHeader] = []
    files, sections = np.empty((2, len(image_names)), np.int64)
    for row, image_name in enumerate(image_names):
        number, at, name = image_name.partition("@")
        if not at:
            number, name = "1", image_name
        if name not in file_numbers:
            file_numbers[name] = len(headers)
            headers.append(read_stack_header(_find(name, metadata, image_root, row)))
            if headers[-1].shape[-1] != headers[0].shape[-1]:
                raise InputError(
                    f"{metadata}, row {row + 1}: {name} has a box of {headers[-1].shape[-1]} pixels and earlier "
                    f"stacks have {headers[0].shape[-1]}. Extract all particles at one size."
                )
        count = headers[file_numbers[name]].shape[0]
        if not (number.isdecimal() and 1 <= int(number) <= count and (at or count == 1)):
            raise InputError(
                f"{metadata}, row {row + 1}: {image_name} names no image. Write number@stack, where the "
                f"numbers of this stack run from 1 to {count}."
            )
        files[row], sections[row] = file_numbers[name], int(number) - 1
    return Stacks(list(file_numbers), headers, files, sections)
