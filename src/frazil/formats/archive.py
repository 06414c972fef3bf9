"""Nested values and arrays in one `.npz` file, with no pickles."""

import dataclasses
import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from frazil.data import InputError


def write_archive(path: Path, value: Any) -> None:
    """`value` is made of arrays, JSON's types, tuples and frazil's own dataclasses."""
    arrays: dict[str, Any] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            arrays[name := f"array{len(arrays)}"] = item
            return {"array": name, "scalar": isinstance(item, np.generic)}
        if dataclasses.is_dataclass(item):
            fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
            return {"class": [type(item).__module__, type(item).__name__], "fields": encode(fields)}
        if isinstance(item, dict):
            return {"dict": {key: encode(part) for key, part in item.items()}}
        if isinstance(item, tuple):
            return {"tuple": [encode(part) for part in item]}
        return [encode(part) for part in item] if isinstance(item, list) else item

    layout = json.dumps(encode(value)).encode()
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, layout=np.frombuffer(layout, np.uint8), **arrays)


def read_archive(path: Path) -> Any:
    def decode(item: Any) -> Any:
        if not isinstance(item, dict):
            return [decode(part) for part in item] if isinstance(item, list) else item
        if "array" in item:
            return arrays[item["array"]][()] if item["scalar"] else arrays[item["array"]]
        if "class" in item:
            # Only what is already loaded, so that a file can neither import nor call anything else.
            kind = getattr(sys.modules[item["class"][0]], item["class"][1])
            if not (
                isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind.__module__.startswith("frazil.")
            ):
                raise ValueError(f"{item['class']} is not one of frazil's types")
            return kind(**decode(item["fields"]))
        return (
            tuple(decode(item["tuple"]))
            if "tuple" in item
            else {key: decode(part) for key, part in item["dict"].items()}
        )

    try:
        with np.load(path, allow_pickle=False) as arrays:
            return decode(json.loads(arrays["layout"].tobytes()))
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, AttributeError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it, and the job will redo that part.") from error
