"""What can be wrong with a pair of half maps. Each warning opens with a fixed sentence that names the problem."""

import logging
from pathlib import Path
from typing import Any

from frazil.data import Map, Real
from frazil.jobs.options import FilePath
from frazil.jobs.results import result_in
from frazil.maps.directional import directional_fsc
from frazil.maps.fsc import MaskedFsc, crossing
from frazil.report.figures import resolution_by_direction
from frazil.report.picture import Picture

DOUBT = "doubt"
"""In a refinement's summary: why its halves agree further than its map is right."""
_UNEVEN_RATIO = 1.4
_FEWEST_SHELLS_FOR_DIRECTIONS = 8
_MOST_CORRELATION_FROM_MASK = 0.1

log = logging.getLogger(__name__)


def _at_nyquist(resolution_angstroms: float, pixel_angstroms: float) -> bool:
    return resolution_angstroms < 2.05 * pixel_angstroms


def resolution_verdict(resolution_angstroms: float, pixel_angstroms: float) -> str:
    at_limit = _at_nyquist(resolution_angstroms, pixel_angstroms)
    return f"Resolution {resolution_angstroms:.2f} Å (FSC 0.143{', the limit of these pixels' if at_limit else ''})."


def check_nyquist(resolution_angstroms: float, pixel_angstroms: float) -> None:
    if _at_nyquist(resolution_angstroms, pixel_angstroms):
        log.warning(
            "The resolution is at the limit of the pixels (Nyquist). The images may hold detail finer than %.2f Å: "
            "extract them again with smaller pixels.",
            2 * pixel_angstroms,
        )


def check_views(first: Map, second: Map, mask: Real, radius: float) -> tuple[dict[str, Any], list[Picture]]:
    """Figures for the summary and pictures for the report, if the FSC's `radius` is enough to tell directions apart."""
    if radius < _FEWEST_SHELLS_FOR_DIRECTIONS:
        return {}, []
    found = directional_fsc(first.values * mask, second.values * mask)
    best, worst = first.box_angstroms / found.best_radius, first.box_angstroms / found.worst_radius
    if worst > _UNEVEN_RATIO * best:
        log.warning(
            "The resolution depends on the direction, which usually means preferred views. It is %.1f Å at best but "
            "%.1f Å at worst, and the map is smeared that way. Pick more of the rare views, or tilt the specimen.",
            best,
            worst,
        )
    figures = {"best_direction_angstroms": best, "worst_direction_angstroms": worst}
    return figures, [resolution_by_direction(found, first.box_angstroms)]


def check_mask(curves: MaskedFsc) -> None:
    """Past the shell where the phases were randomised, only the mask can make the halves agree."""
    beyond = curves.randomised[max(int(crossing(curves.corrected)), curves.randomised_from_shell + 2) :]
    if len(beyond) and beyond[:3].mean() > _MOST_CORRELATION_FROM_MASK:
        log.warning(
            "The mask is too tight or too sharp. It adds a correlation of %.2f at the resolution. "
            "The FSC is corrected for that, but a wider, softer mask is safer.",
            beyond[:3].mean(),
        )


def doubt_about(half: FilePath) -> tuple[str, float] | None:
    """If the frazil job that wrote this half map did not trust its FSC: why, and the radius in shells that it did."""
    path = Path(half).resolve()
    source = result_in(path.parent)
    if source is None or path.name not in source.summary["files"] or DOUBT not in source.summary:
        return None
    figures = source.summary
    return figures[DOUBT], figures["box"] * figures["pixel_angstroms"] / figures["resolution_angstroms"]
