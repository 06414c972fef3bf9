"""`report.html`."""

import base64
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import jinja2
import numpy as np

from frazil.report.picture import Picture

_UNITS = {"_angstroms": "Å", "_angstroms2": "Å²", "_degrees": "degrees"}


def _packed(array: np.ndarray) -> dict[str, str]:
    """Plotly's form for a typed array, which is short and can hold NaN."""
    code = "u1" if array.dtype == np.uint8 else "f4"
    data = base64.b64encode(array.astype(f"<{code}", copy=False).tobytes()).decode()
    return {"dtype": code, "bdata": data, "shape": ",".join(map(str, array.shape))}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"default": _packed, "separators": (",", ":")}
    own = files("frazil.report")
    parts = {kind: own.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js")}
    return environment.from_string(own.joinpath("page.html").read_text("utf-8"), parts)


def _plotly_script() -> str:
    """The bundle that Plotly's package ships for offline pages. Its Python is not needed, so it is not imported."""
    package = find_spec("plotly")
    assert package is not None and package.origin is not None
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")


def facts_of(figures: Mapping[str, object]) -> dict[str, object]:
    """The single values among a summary's figures, under readable names."""
    facts = {}
    for name, value in figures.items():
        for ending, unit in _UNITS.items():
            name = f"{name.removesuffix(ending)} ({unit})" if name.endswith(ending) else name
        if value is not None and not isinstance(value, dict | list):
            facts[name.replace("_", " ")] = f"{value:.4g}" if isinstance(value, float) else value
    return facts


def write_page(
    path: Path,
    *,
    title: str,
    verdict: str,
    state: Literal["running", "stopped", "finished"] = "finished",
    warnings: Sequence[str] = (),
    pictures: Sequence[Picture] = (),
    suggestions: Sequence[Mapping[str, str]] = (),
    steps: Sequence[Mapping[str, Any]] = (),
    classes: Sequence[Mapping[str, Any]] = (),
    facts: Mapping[str, object] | None = None,
) -> None:
    """A page in the state `running` reloads itself."""
    content = locals()
    plotly = _plotly_script() if any(picture.kind != "gallery" for picture in pictures) else ""
    path.write_text(_template().render(content, plotly=plotly), "utf-8", "replace")
