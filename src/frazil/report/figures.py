"""The plots and slices that several jobs show. Each function returns one captioned figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from frazil.data import Map, Real
from frazil.maps.directional import CONE_DEGREES, DirectionalFsc
from frazil.maps.fsc import GOLD_STANDARD
from frazil.maps.sharpening import Guinier
from frazil.report.picture import Picture, axis, counting_axis, css_colours, plot

GREYS = [[0, "black"], [1, "white"]]
_MOST_SLICE_PIXELS = 256
_TILTS_DEGREES = np.array([0, 45, 70, 90, 110, 135, 180])


def fsc_plot(curves: Mapping[str, Real | Sequence[float]], box_angstroms: float) -> Picture:
    last = max(map(len, curves.values())) - 1
    ticks = np.linspace(0, last, 9)[1:]
    labels = [f"{box_angstroms / tick:.3g}" for tick in ticks]
    traces = [
        {
            "y": np.asarray(curve),
            "name": label,
            "mode": "lines",
            "line": {"width": 1.2 if rank else 3},
            "customdata": box_angstroms / np.maximum(np.arange(len(curve)), 1),
            "hovertemplate": "%{y:.3f} at %{customdata:.2f} Å",
        }
        for rank, (label, curve) in enumerate(curves.items())
    ]
    threshold = {"type": "line", "x0": 0, "x1": last, "y0": GOLD_STANDARD, "y1": GOLD_STANDARD}
    return plot(
        "Fourier shell correlation",
        f"How well the half maps agree. The dashed line is at {GOLD_STANDARD}.",
        axis("Resolution (Å)", range=[0, 1.03 * last], tickvals=ticks.tolist(), ticktext=labels),
        axis("Correlation", range=[-0.1, 1.03]),
        traces,
        shapes=[threshold | {"line": {"color": "grey", "dash": "dash", "width": 1}}],
    )


def _colour_bar(label: str) -> dict[str, Any]:
    return {"title": {"text": label, "side": "right"}, "thickness": 12, "outlinewidth": 0}


def slices_through(density: Map, voxel: Sequence[int], title: str, caption: str, label: str, **style: Any) -> Picture:
    """Three planes side by side. NaN voxels are left blank."""
    step = -(-density.box // _MOST_SLICE_PIXELS)
    planes = np.hstack([density.values.take(place, across)[::step, ::step] for across, place in enumerate(voxel)])
    size = step * density.pixel_angstroms
    trace = {"type": "heatmap", "z": planes, "dx": size, "dy": size, "colorbar": _colour_bar(label)}
    bare = {"showgrid": False, "constrain": "domain", "showline": False, "automargin": False}
    x, y = axis("Distance (Å)", **bare), axis("Distance (Å)", scaleanchor="x", **bare)
    return plot(title, caption, x, y, [trace | {"hovertemplate": "%{z:.3g}<extra></extra>"} | style], height=220)


def map_slices(density: Map, title: str = "Slices", colours: Any = GREYS, label: str = "Map value") -> Picture:
    centre = [size // 2 for size in density.values.shape]
    return slices_through(density, centre, title, "Central slices across z, y and x.", label, colorscale=colours)


def _sphere_plot(title: str, caption: str, cells: Real, rot_degrees: float, label: str, **style: Any) -> Picture:
    """`cells` are even in the cosine of the tilt from -1 to 1, and in rot from minus to plus `rot_degrees`."""
    edges = {"x": np.linspace(-rot_degrees, rot_degrees, cells.shape[1] + 1), "y": np.linspace(-1, 1, len(cells) + 1)}
    trace = {"type": "heatmap", "z": cells, "colorscale": "Viridis", "colorbar": _colour_bar(label), **edges}
    tilts = {"tickvals": np.cos(np.radians(_TILTS_DEGREES)).tolist(), "ticktext": _TILTS_DEGREES.tolist()}
    x, y = axis("rot (degrees)", dtick=rot_degrees / 3), axis("tilt (degrees)", **tilts)
    return plot(title, caption, x, y, [trace | {"hovertemplate": "%{z:.3g}<extra></extra>"} | style])


def view_distribution(rotations: Real, symmetry_rotations: Real) -> Picture:
    views = rotations[:, :, 2]
    rows = int(np.clip(np.sqrt(len(views) / 20), 4, 36))
    counts = np.zeros((rows, 2 * rows))
    for turn in symmetry_rotations:
        x, y, z = turn @ views.T
        counts += np.histogram2d(z, np.arctan2(y, x), counts.shape, ((-1.001, 1.001), (-np.pi, np.pi)))[0]
    relative, caption = counts / counts.mean(), "Cells have equal areas on the sphere. Symmetry mates count."
    top = max(2, float(relative.max()))
    return _sphere_plot("Distribution of views", caption, relative, 180, "Times the even share", zmin=0, zmax=top)


def resolution_by_direction(found: DirectionalFsc, box_angstroms: float) -> Picture:
    angstroms = box_angstroms / found.radii
    caption = (
        f"The FSC in cones of {CONE_DEGREES}°. A direction is resolved by the views at right angles to it, "
        "so a coarse patch means that those are rare."
    )
    scale = {"zmin": float(angstroms.min()), "zmax": float(max(angstroms.max(), 1.5 * angstroms.min()))}
    return _sphere_plot("Resolution by direction", caption, angstroms, 90, "Resolution (Å)", **scale)


def resolution_by_round(resolutions_angstroms: Sequence[float]) -> Picture:
    return plot(
        "Resolution by round",
        "Early rounds use a subset of the particles and a limited band.",
        counting_axis("Round", len(resolutions_angstroms)),
        axis("Resolution (Å)", rangemode="tozero"),
        [{"y": np.array(resolutions_angstroms), "x0": 1, "mode": "lines+markers"}],
    )


def class_sizes_by_round(shares: Sequence[Sequence[float]]) -> Picture:
    table = np.zeros((max(map(len, shares)), len(shares)))
    for column, own in zip(table.T, shares, strict=True):
        column[: len(own)] = sorted(own, reverse=True)
    band = {"x0": 1, "stackgroup": "all", "mode": "lines", "line": {"width": 0.5, "color": "white"}, "name": ""}
    return plot(
        "Class sizes by round",
        "In each round the largest class is lowest.",
        counting_axis("Round", len(shares)),
        axis("Particles (%)", range=[0, 100]),
        [band | {"y": 100 * row, "fillcolor": fill} for row, fill in zip(table, css_colours(len(table)), strict=True)],
        showlegend=False,
    )


def guinier_plot(fit: Guinier) -> Picture:
    shown = slice(1, fit.fitted.stop + 3)
    traces = [{"x": fit.inverse_angstroms2[shown], "y": fit.log_amplitudes[shown], "mode": "lines", "name": "map"}]
    if fit.bfactor_angstroms2 is not None and fit.intercept is not None:
        s2 = fit.inverse_angstroms2[fit.fitted]
        traces.append({"x": s2, "y": fit.intercept + fit.bfactor_angstroms2 * s2 / 4, "mode": "lines", "name": "fit"})
    caption = "The masked map's amplitudes, weighted by the FSC. The slope of the fit gives the B-factor."
    return plot("Guinier plot", caption, axis("1 / resolution² (1/Å²)"), axis("ln amplitude"), traces)
