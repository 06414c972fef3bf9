"""Names for the kinds of array. Shapes are given where an array is used."""

from typing import Any

from numpy.typing import NDArray

type Real = NDArray[Any]
type Complex = NDArray[Any]
type Index = NDArray[Any]
type Flags = NDArray[Any]

type Table = dict[str, NDArray[Any]]
"""Columns of one length, by label. Columns that come from a file are kept as its text."""
