"""The pictures of a variability analysis."""

import itertools
from typing import Any

import numpy as np

from frazil.data import Index, Map, Real
from frazil.report.figures import slices_through
from frazil.report.picture import Picture, axis, counting_axis, plot

_MOST_POINTS = 5000
_BLUE_TO_RED = [[0, "#2166ac"], [0.5, "#f7f7f7"], [1, "#b2182b"]]
_SNR = "Signal-to-noise ratio per image"


def _histogram(values: Real, edges: Real, name: str) -> dict[str, Any]:
    counts = np.histogram(values, edges)[0]
    return {"type": "bar", "x": (edges[1:] + edges[:-1]) / 2, "y": counts, "name": name, "opacity": 0.7}


def eigenvalue_histogram(eigenvalues: Real, noise_eigenvalues: Real, resolution_angstroms: float) -> Picture:
    edges = np.histogram_bin_edges(np.append(eigenvalues, noise_eigenvalues), 80)
    traces = [_histogram(eigenvalues, edges, "covariance"), _histogram(noise_eigenvalues, edges, "half minus half")]
    caption = (
        f"The least-squares covariance to {resolution_angstroms:.0f} Å. Large changes stand to the right of the noise. "
        "Those to the left come from the removal of contrast and pose errors."
    )
    top = float(np.log10(1.2 * max(trace["y"].max() for trace in traces)))
    x, y = axis(f"Eigenvalue ({_SNR.lower()})"), axis("Count", type="log", dtick=1, range=[-0.4, top])
    return plot("Eigenvalues at low resolution", caption, x, y, traces, barmode="overlay", bargap=0)


def rank_plot(variances: Real, edges: Real, rank: int) -> Picture:
    colours = ["#2f7ec7" if place < rank else "lightgrey" for place in range(len(variances))]
    traces: list[dict[str, Any]] = [
        {"type": "bar", "x0": 1, "y": variances, "marker": {"color": colours}, "name": "variance"},
        {"x0": 1, "y": edges, "mode": "lines", "line": {"color": "black", "shape": "hvh"}, "name": "edge of noise"},
    ]
    caption = "The candidates' variance on particles that had no part in finding them."
    return plot("Rank", caption, counting_axis("Candidate", len(variances)), axis(_SNR), traces)


def coordinate_plots(coordinates: Real, uncertainties: Real, classes: Index) -> list[Picture]:
    """A histogram of the first coordinate, and scatter plots of the first three."""
    members = {f"state {state + 1}": coordinates[classes == state] for state in range(classes.max() + 1)}
    axes = [axis(f"Coordinate {number} (standard deviations)") for number in (1, 2, 3)]
    errors, edges = np.median(uncertainties, axis=0), np.histogram_bin_edges(coordinates[:, 0], 60)
    bars = [_histogram(own[:, 0], edges, name) for name, own in members.items()]
    caption = f"Where the particles lie on the first component, each typically within ±{errors[0]:.2f}."
    pictures = [plot("Coordinate 1", caption, axes[0], axis("Particles"), bars, barmode="overlay", bargap=0)]
    step = 1 + len(classes) // _MOST_POINTS
    for x, y in itertools.combinations(range(min(coordinates.shape[1], 3)), 2):
        dots = [
            {"x": own[::step, x], "y": own[::step, y], "name": name, "mode": "markers", "marker": {"size": 3}}
            for name, own in members.items()
        ]
        caption = f"A particle's uncertainty is typically ±{errors[x]:.2f} and ±{errors[y]:.2f}."
        pictures.append(plot(f"Coordinates {x + 1} and {y + 1}", caption, axes[x], axes[y], dots))
    return pictures


def change_slices(change: Map, title: str) -> Picture:
    """A difference of maps, cut where it is strongest, which is seldom the centre."""
    peak = [int(place) for place in np.unravel_index(np.abs(change.values).argmax(), change.values.shape)]
    caption = "Slices across z, y and x through the greatest change. Red is more density."
    return slices_through(change, peak, title, caption, "Change in map value", colorscale=_BLUE_TO_RED, zmid=0)
