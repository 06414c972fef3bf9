"""A particle file's two tables, and checked access to their columns."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from frazil.data import Flags, Index, InputError, Real, Table

UNSET = -999
_OPTIONS = {
    "rlnImagePixelSize": "--pixel-size",
    "rlnVoltage": "--voltage",
    "rlnSphericalAberration": "--spherical-aberration",
    "rlnAmplitudeContrast": "--amplitude-contrast",
}


def _number_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def kinds_of(*columns: np.ndarray) -> Index:
    """Number the distinct combinations of values from 0."""
    kinds = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if column.dtype == object:  # Sorting a million texts takes ten times longer than this.
            numbers = {text: number for number, text in enumerate(dict.fromkeys(column))}
            codes = np.fromiter(map(numbers.__getitem__, column), np.int64, len(column))
        else:
            codes = np.unique(column, return_inverse=True)[1]
        kinds = np.unique(kinds * len(column) + codes, return_inverse=True)[1]
    return kinds


@dataclass(frozen=True)
class Columns:
    """A label is looked up in the particles' own rows, then in their optics group."""

    path: Path
    table: Table
    optics: Table
    cautions: list[str] = field(default_factory=list)
    _parsed: dict[str, tuple[np.ndarray, Real]] = field(default_factory=dict, repr=False)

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
        defined, used = self._parse(self.optics, "rlnOpticsGroup"), self._parse(self.table, "rlnOpticsGroup")
        if len(set(defined)) < len(defined):
            raise InputError(f"{self.path}: data_optics has two rows with one rlnOpticsGroup. Renumber one of them.")
        self.require(np.isin(used, defined), "rlnOpticsGroup", "is not in data_optics. Add that group there")
        order = np.argsort(defined)
        return order[np.searchsorted(defined, used, sorter=order)]

    def _parse(self, table: Table, label: str) -> Real:
        if (known := self._parsed.get(label)) and known[0] is table[label]:
            return known[1]
        try:
            values = table[label].astype(float)
        except ValueError:
            values = np.fromiter(map(_number_or_nan, table[label]), float)
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            place = f"{'optics ' if table is self.optics else ''}row {row + 1}"
            raise InputError(f"{self.path}, {place}: {label} is {str(table[label][row])!r}. It must be a number.")
        self._parsed[label] = table[label], values
        return values

    def texts(self, label: str) -> np.ndarray:
        return self.table[label] if label in self.table else self.optics[label][self.optics_rows]

    def numbers(self, label: str, default: float | None = None) -> Real:
        """A value for each particle. Without a default, it must be there and be set."""
        if label not in self:
            if default is None:
                remedy = f"Give the value with {_OPTIONS[label]}" if label in _OPTIONS else "Export the particles again"
                raise InputError(f"{self.path} has no {label} column. {remedy}.")
            return np.full(len(self), float(default))
        values = (
            self._parse(self.table, label) if label in self.table else self._parse(self.optics, label)[self.optics_rows]
        )
        if default is None:
            self.require(values != UNSET, label, "means unset. Fill it in, or remove the row")
            return values
        return np.where(values == UNSET, default, values)

    def require(self, good: Flags, label: str, complaint: str) -> None:
        for row in np.flatnonzero(~good)[:1]:
            raise InputError(f"{self.path}, row {row + 1}: {label} {self.texts(label)[row]} {complaint}.")

    def supply(self, label: str, value: float) -> None:
        """Set a value for every particle, wherever the file keeps it."""
        holders = [table for table in (self.table, self.optics) if label in table] or [self.optics or self.table]
        for table in holders:
            table[label] = np.full(len(next(iter(table.values()))), value)
