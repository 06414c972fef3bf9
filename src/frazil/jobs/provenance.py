"""What a job was asked to do, and with what."""

import hashlib
import inspect
import json
import os
import shlex
from pathlib import Path
from typing import Any

import numpy as np

import frazil
from frazil.jobs.resources import Resources

_LARGEST_HASHED_BYTES = 2**28
_NO_EFFECT_ON_RESULT = ("out", "overwrite", *Resources.__annotations__)


def as_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else os.fspath(item)

    return json.dumps(value, indent=1, default=plain)


def options_of(arguments: dict[str, Any]) -> dict[str, Any]:
    """A job function's arguments as one flat set of options."""
    options = {name: value for name, value in arguments.items() if name not in ("settings", "progress")}
    return options | arguments.get("settings", {})


def deciding(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the result depends on, as they read once saved."""
    return json.loads(as_json({name: value for name, value in options.items() if name not in _NO_EFFECT_ON_RESULT}))


def describe_input(path: Path, by_content: bool) -> dict[str, Any]:
    """Enough to notice a change. Image stacks are too large to hash, and go by their time of change."""
    status = path.stat()
    record: dict[str, Any] = {"path": str(path.resolve()), "bytes": status.st_size}
    if not (by_content and status.st_size <= _LARGEST_HASHED_BYTES):
        return record | {"modified_ns": status.st_mtime_ns}
    with path.open("rb") as file:
        return record | {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def unchanged(record: dict[str, Any]) -> bool:
    """Whether an input is still as it was described."""
    path = Path(record["path"])
    return path.is_file() and describe_input(path, by_content="sha256" in record) == record


def _listed(default: Any) -> Any:
    return list(default) if isinstance(default, tuple) else default


def command_line(name: str, options: dict[str, Any]) -> str:
    """The shell command that does what the job's function was asked to."""
    parameters = inspect.signature(getattr(frazil, name.replace("-", "_"))).parameters
    words, flags = ["frazil", name], []
    for option, value in json.loads(as_json(options)).items():
        parameter, values = parameters.get(option), list(map(str, value if isinstance(value, list) else [value]))
        if parameter and parameter.kind is not parameter.KEYWORD_ONLY:
            words += values
        elif value is not None and value is not False and value != _listed(parameter and parameter.default):
            flag = ("-" if len(option) == 1 else "--") + option.replace("_", "-")
            flags += [flag] if value is True else [flag, ",".join(values)] if option == "classes" else [flag, *values]
    return shlex.join(words + flags)
