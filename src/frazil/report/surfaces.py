"""Maps made small enough to be contoured in a browser, at any level."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from frazil.data import Index, Map, Real
from frazil.data.regions import bounds
from frazil.maps.resample import regrid
from frazil.report.picture import Picture, as_bytes, css_colours

MOST_MAPS = 12
_SIDE, _SCOUTING_SIDE = 72, 20
_FAINTEST_SHARE = 0.22
# The slider's range, in multiples of the first level's height above the solvent.
_LOWEST, _HIGHEST = 0.3, 3.0
_LEVEL_RMS = 1.3
_MAP_COLOUR = "#9dbfe0"


@dataclass(frozen=True)
class Subunits:
    density: Map
    labels: Index
    level: float


def _close_up(density: Map, subject: Real) -> tuple[Real, float, Real]:
    """The map around the strong part of `subject`, on a cube; its voxel size; and its centre's offset (z, y, x)."""
    pixel = max(subject.shape) * density.pixel_angstroms / _SCOUTING_SIDE
    coarse = regrid(replace(density, values=subject), _SCOUTING_SIDE, pixel)
    places = pixel * (np.argwhere(coarse >= min(_FAINTEST_SHARE * coarse.max(), coarse.max())) - _SCOUTING_SIDE // 2)
    centre = (places.min(axis=0) + places.max(axis=0)) / 2
    widths = np.ptp(places, axis=0) + 3 * pixel
    step = float(widths.max()) / _SIDE
    z, y, x = np.abs(np.arange(_SIDE) - _SIDE // 2) * step <= widths[:, None] / 2
    return regrid(density, _SIDE, step, -centre[::-1]) * (z[:, None, None] & y[:, None] & x), step, centre


def _view(name: str, shown: Map | Subunits) -> dict[str, Any] | None:
    """Parts that share a level. A byte of a part stands for `floor + byte * unit` in the map."""
    density = shown.density if isinstance(shown, Subunits) else shown
    floor = float(np.median(density.values[::4, ::4, ::4]))
    above = replace(density, values=density.values - np.float32(floor))
    subject = (shown.labels > 0).astype(np.float32) if isinstance(shown, Subunits) else above.values
    values, step, centre = _close_up(above, subject)
    if values.max() <= 0:
        return None
    level = (
        shown.level - floor if isinstance(shown, Subunits) else _LEVEL_RMS * np.sqrt(np.mean(values[values != 0] ** 2))
    )
    level = float(np.clip(level, 0.02 * values.max(), 0.9 * values.max()))
    top = min(_HIGHEST * level, float(values.max()))

    def part(label: str, colour: str, own: Real, corner: Index) -> list[dict[str, Any]]:
        if not (dense := own > _LOWEST * level).any():
            return []
        window = bounds(dense)
        first = corner + [side.start for side in window] - 2  # The padding closes the surface.
        corner_angstroms = (centre + step * (first - _SIDE // 2))[::-1].tolist()
        voxels = np.pad(as_bytes(own[window] / top), 2)
        return [{"name": label, "colour": colour, "corner": corner_angstroms, "voxels": voxels}]

    if isinstance(shown, Subunits):
        offsets = (centre[:, None] + step * (np.arange(_SIDE) - _SIDE // 2)) / density.pixel_angstroms
        rows = [np.rint(row + n // 2).astype(int).clip(0, n - 1) for row, n in zip(offsets, subject.shape, strict=True)]
        labels = shown.labels[np.ix_(*rows)].astype(np.int16)
        # Density below the level has no label, and shows when the slider is lowered.
        for _ in range(3):
            labels = np.where(labels, labels, ndimage.maximum_filter(labels, 3))
        parts, windows = [], ndimage.find_objects(labels)
        for number, (window, colour) in enumerate(zip(windows, css_colours(len(windows)), strict=True), 1):
            if window:
                share = ndimage.gaussian_filter((labels[window] == number).astype(np.float32), 0.7, mode="constant")
                corner = np.array([side.start for side in window])
                parts += part(f"Subunit {number}", colour, values[window] * np.minimum(1.4 * share, 1), corner)
    else:
        parts = part(name, _MAP_COLOUR, values, np.zeros(3, int))
    scale = {"floor": floor, "unit": top / 255, "level": 255 * level / top, "lowest": 255 * _LOWEST * level / top}
    return {"name": name, "step": step, "parts": parts, **scale}


def surfaces(shown: Mapping[str, Map | Subunits], title: str = "Map") -> Picture:
    """One viewer, with a button for each of the first few maps."""
    views = [view for name in list(shown)[:MOST_MAPS] if (view := _view(name, shown[name]))]
    caption = "Drag to turn it, and scroll to zoom."
    if any(isinstance(one, Subunits) for one in shown.values()):
        caption += " Click on a subunit's name to hide it."
    return Picture(title, caption, "surfaces", {"views": views})
