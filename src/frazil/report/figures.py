"""The pictures. Each function returns one captioned figure."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from frazil.data import Map, Real
from frazil.maps.fsc import GOLD_STANDARD
from frazil.maps.sharpening import Guinier


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png_base64: str


def new_picture(figure: Figure, title: str, caption: str) -> Picture:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    return Picture(title, caption, base64.b64encode(buffer.getvalue()).decode())


def new_plot(xlabel: str, ylabel: str) -> tuple[Figure, Any]:
    figure = Figure((8, 3.6))
    axes = figure.add_axes((0.09, 0.14, 0.88, 0.82), xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def fsc_plot(curves: Mapping[str, Real | Sequence[float]], box_angstroms: float) -> Picture:
    figure, axes = new_plot("Resolution (Å)", "Fourier shell correlation")
    for rank, (label, curve) in enumerate(curves.items()):
        axes.plot(curve, label=label, linewidth=1 if rank else 2.2, zorder=-rank)
    last = max(map(len, curves.values())) - 1
    ticks = np.linspace(0, last, 9)[1:]
    axes.set_xticks(ticks, [f"{box_angstroms / tick:.3g}" for tick in ticks])
    axes.axhline(GOLD_STANDARD, color="grey", linestyle="--", linewidth=0.8)
    axes.set(xlim=(0, last), ylim=(-0.1, 1.03))
    axes.legend(frameon=False, loc="upper right")
    return new_picture(
        figure, "Fourier shell correlation", "The resolution is where the thick curve falls below 0.143."
    )


def _central_slices(values: Real) -> Real:
    z, y, x = (size // 2 for size in values.shape)
    return np.hstack([values[z], values[:, y], values[:, :, x]])


def map_slices(density: Map, title: str = "Map", colours: str = "gray", scale_label: str | None = None) -> Picture:
    """NaN voxels are left blank."""
    figure = Figure((8, 2.75))
    axes = figure.add_axes((0, 0, 0.88 if scale_label else 1, 1))
    image = axes.imshow(_central_slices(density.values), cmap=colours, origin="lower")
    axes.set_axis_off()
    if scale_label:
        figure.colorbar(image, figure.add_axes((0.895, 0.1, 0.02, 0.8)), label=scale_label)
    return new_picture(figure, title, f"Central slices across z, y and x, each {density.box_angstroms:.0f} Å wide.")


def gallery(images: Real, title: str, caption: str, labels: Sequence[str] = (), columns: int = 8) -> Picture:
    rows, box = -(-len(images) // columns), images.shape[-1]
    tiles = np.full((rows * columns, box + 2, box + 2), np.nan)
    tiles[: len(images), 1:-1, 1:-1] = images[:, ::-1]
    figure = Figure((8, 8 * rows / columns))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(np.vstack([np.hstack(list(row)) for row in np.split(tiles, rows)]), cmap="gray")
    for place, label in enumerate(labels):
        row, column = divmod(place, columns)
        axes.text(column * (box + 2) + 2, row * (box + 2) + 2, label, color="yellow", fontsize=7, va="top")
    axes.set_axis_off()
    return new_picture(figure, title, caption)


def view_distribution(rotations: Real, symmetry_rotations: Real) -> Picture:
    figure, axes = new_plot("rot (degrees)", "tilt (degrees)")
    views = rotations[:, :, 2]
    rows = int(np.clip(np.sqrt(len(views) / 20), 4, 36))
    counts = np.zeros((rows, 2 * rows))
    for turn in symmetry_rotations:
        x, y, z = turn @ views.T
        counts += np.histogram2d(z, np.arctan2(y, x), counts.shape, ((-1.001, 1.001), (-np.pi, np.pi)))[0]
    relative = counts / counts.mean()
    top = max(2, relative.max())
    image = axes.imshow(relative, extent=(-180, 180, -1, 1), origin="lower", aspect="auto", vmin=0, vmax=top)
    tilts = np.array([0, 45, 70, 90, 110, 135, 180])
    axes.set_yticks(np.cos(np.radians(tilts)), tilts.astype(str))
    figure.colorbar(image, ax=axes, label="Relative to even views")
    return new_picture(figure, "Distribution of views", "Cells have equal areas on the sphere. Symmetry mates count.")


def resolution_by_round(resolutions_angstroms: Sequence[float]) -> Picture:
    figure, axes = new_plot("Round", "Resolution (Å)")
    axes.plot(np.arange(len(resolutions_angstroms)) + 1, resolutions_angstroms, marker="o")
    axes.set_ylim(bottom=0)
    axes.xaxis.get_major_locator().set_params(integer=True)
    return new_picture(figure, "Progress", "Early rounds use a subset of the particles and a limited band.")


def class_sizes_by_round(shares: Sequence[Sequence[float]]) -> Picture:
    figure, axes = new_plot("Round", "Share of the particles")
    table = np.zeros((max(map(len, shares)), len(shares)))
    for column, own in zip(table.T, shares, strict=True):
        column[: len(own)] = sorted(own, reverse=True)
    axes.stackplot(np.arange(len(shares)) + 1, table, edgecolor="white", linewidth=0.3)
    axes.margins(0)
    axes.xaxis.get_major_locator().set_params(integer=True)
    return new_picture(figure, "Class sizes by round", "In each round the largest class is lowest.")


def guinier_plot(fit: Guinier) -> Picture:
    figure, axes = new_plot("1 / resolution² (1/Å²)", "log amplitude")
    shown = slice(1, fit.fitted.stop + 3)
    axes.plot(fit.inverse_angstroms2[shown], fit.log_amplitudes[shown])
    if fit.bfactor_angstroms2 is not None and fit.intercept is not None:
        s2 = fit.inverse_angstroms2[fit.fitted]
        axes.plot(s2, fit.intercept + fit.bfactor_angstroms2 * s2 / 4, color="black", linestyle="--")
    return new_picture(figure, "Guinier plot", "The masked map's amplitudes, weighted by the FSC, and the fitted line.")
