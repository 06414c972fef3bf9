"""A folder of atomic models, some with maps, to train on."""

import csv
from dataclasses import dataclass
from pathlib import Path

from frazil.data import InputError
from frazil.formats.models import is_model

INDEX = "index.csv"
_MAP_SUFFIXES = (".mrc", ".map", ".mrc.gz", ".map.gz")


@dataclass(frozen=True)
class Entry:
    """Entries of one `cluster` are too alike to test one another."""

    name: str
    model: Path
    map: Path | None
    level: float | None
    cluster: str


def _read_index(path: Path) -> dict[str, dict[str, str]]:
    """Rows by their first column."""
    if not path.exists():
        return {}
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return {next(iter(row.values())): row for row in csv.DictReader(file)}
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not a readable table: {error}. Save it as UTF-8 CSV.") from error


def read_collection(folder: Path) -> list[Entry]:
    index, entries = _read_index(folder / INDEX), []
    for model in sorted(filter(is_model, folder.iterdir())):
        name = Path(model.name.removesuffix(".gz")).stem
        row = index.get(name, {})
        try:
            level = float(row["level"]) if row.get("level") else None
        except ValueError as error:
            raise InputError(f"{folder / INDEX}: the level of {name} is {row['level']!r}. Give a number.") from error
        density = next((path for suffix in _MAP_SUFFIXES if (path := folder / (name + suffix)).exists()), None)
        entries.append(Entry(name, model, density, level, row.get("sequence_cluster") or f"only {name}"))
    return entries
