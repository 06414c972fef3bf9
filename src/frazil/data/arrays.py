"""Names for the kinds of array. Shapes are given where an array is used."""

from typing import Any

from numpy.typing import NDArray

Real = NDArray[Any]
Complex = NDArray[Any]
Index = NDArray[Any]
Flags = NDArray[Any]

Table = dict[str, NDArray[Any]]
"""Columns of one length, by label. Columns that come from a file are kept as its text."""
