"""A figure as data. The page's script draws it, so a job pays only for writing numbers."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from frazil.data import Real

_GOLDEN_SHARE = 0.381966


@dataclass(frozen=True)
class Picture:
    """Plotly reads markup in its labels, so a user's text goes only in `title` and `caption`."""

    title: str
    caption: str
    kind: Literal["plot", "gallery", "surfaces"]
    data: dict[str, Any]


def plot(
    title: str, caption: str, x: Mapping[str, Any], y: Mapping[str, Any], traces: Sequence[dict], **layout: Any
) -> Picture:
    """The axes, the traces and the rest of the layout are in Plotly's terms."""
    return Picture(title, caption, "plot", {"traces": traces, "layout": {"xaxis": x, "yaxis": y, **layout}})


def axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **more}


def counting_axis(title: str, last: int) -> dict[str, Any]:
    return axis(title, dtick=1 + last // 12, tick0=0)


def palette(count: int) -> Real:
    """RGB rows. Hues step by the golden angle, so that things close in number are far apart in colour."""
    shades = [((0.58 + n * _GOLDEN_SHARE) % 1, 0.7 - 0.15 * (n % 3), 0.95 - 0.12 * (n % 2)) for n in range(count)]
    return np.array([colorsys.hsv_to_rgb(*shade) for shade in shades])


def css_colours(count: int) -> list[str]:
    return ["#" + bytes(round(255 * part) for part in colour).hex() for colour in palette(count)]


def as_bytes(shares: Real) -> Real:
    """0 to 1 as 0 to 255."""
    return (255 * np.clip(shares, 0, 1) + 0.5).astype(np.uint8)
