"""STAR syntax, in RELION's dialect: a row is a line, and a value may hold any character but white space.

Values stay text, so columns that frazil does not use come out exactly as they went in. The general
libraries do not serve: gemmi refuses unquoted non-ASCII paths, and starfile rewrites numbers and apostrophes.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from frazil.data import InputError, Table

# A quote opens only at the start of a value and closes only at its end, so O'Neil is one plain value.
_VALUE = re.compile(r"""\#.*|"(.*?)"(?=\s|$)|'(.*?)'(?=\s|$)|(\S+)""")
_NEEDS_QUOTES = re.compile(r"""\s|^$|^[#_"']|^data_|^loop_""")


def read_star(path: Path) -> dict[str, Table]:
    """The tables by block name, without `data_`. A block of label-value pairs is a table of one row."""
    blocks: dict[str, tuple[list[str], list[str]]] = {}
    labels: list[str] = []
    rows: list[str] = []  # One flat list: a million small ones would keep the garbage collector busy.
    looping = False
    for number, line in enumerate(path.read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
        values = line.split()
        # Nearly every line is a plain row.
        if rows and looping and len(values) == len(labels) > 2 and not ('"' in line or "'" in line or "#" in line):
            rows += values
            continue
        if not (values := [match[match.lastindex] for match in _VALUE.finditer(line) if match.lastindex]):
            continue
        start = line.lstrip()
        if start.startswith("data_") and len(values) == 1:
            name = values[0].removeprefix("data_")
            if name in blocks:
                raise InputError(f"{path}, line {number}: a second block is named data_{name}. Merge the two.")
            labels, rows = blocks[name] = [], []
            looping = False
        elif not blocks:
            raise InputError(f"{path}, line {number}: expected a data_ block. Is this a STAR file?")
        elif start.startswith("loop_"):
            looping = True
        elif start.startswith("_"):
            if values[0][1:] in labels:
                raise InputError(f"{path}, line {number}: the label {values[0]} is repeated. Remove one column.")
            if looping and rows:
                raise InputError(f"{path}, line {number}: the label {values[0]} follows rows. Start a data_ block.")
            labels.append(values[0][1:])
            if not looping:
                rows.append(" ".join(values[1:]))
        elif len(values) == len(labels):
            rows += values
        else:
            raise InputError(
                f"{path}, line {number}: {len(values)} values under {len(labels)} labels. "
                "The file is cut short, or a value with spaces lacks its quotes."
            )
    return {
        name: dict(
            zip(
                labels,
                np.fromiter(rows, object, len(rows)).reshape(len(rows) // max(len(labels), 1), len(labels)).T,
                strict=True,
            )
        )
        for name, (labels, rows) in blocks.items()
    }


def _as_text(column: Any) -> list[str]:
    values = np.atleast_1d(column)
    if values.dtype.kind == "f":
        return [f"{value:.6f}" for value in values.tolist()]
    texts = [str(value) for value in values.tolist()]
    return [(f"'{text}'" if '"' in text else f'"{text}"') if _NEEDS_QUOTES.search(text) else text for text in texts]


def write_star(path: Path, blocks: Mapping[str, Mapping[str, Any]]) -> None:
    """A block of arrays becomes a loop, and a block of single values becomes label-value pairs."""
    with path.open("w", encoding="utf-8", errors="surrogateescape") as file:
        for name, block in blocks.items():
            file.write(f"\n# version 30001\n\ndata_{name}\n\n")
            if any(np.ndim(column) for column in block.values()):
                file.write("loop_\n")
                file.writelines(f"_{label} #{number}\n" for number, label in enumerate(block, 1))
                file.writelines(" ".join(row) + "\n" for row in zip(*map(_as_text, block.values()), strict=True))
            else:
                file.writelines(f"_{label} {_as_text(value)[0]}\n" for label, value in block.items())
