"""The pictures of a variability analysis."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from frazil.data import Index, Map, Real
from frazil.report.figures import Picture, new_picture, new_plot

_MOST_POINTS = 5000


def eigenvalue_histogram(eigenvalues: Real, noise_eigenvalues: Real, resolution_angstroms: float) -> Picture:
    figure, axes = new_plot("Eigenvalue (signal-to-noise ratio per image)", "Count")
    edges = np.histogram_bin_edges(np.append(eigenvalues, noise_eigenvalues), 80)
    axes.stairs(np.histogram(eigenvalues, edges)[0], edges, fill=True, label="covariance")
    axes.stairs(np.histogram(noise_eigenvalues, edges)[0], edges, color="black", label="noise: half minus half")
    axes.set_yscale("symlog", linthresh=2)
    axes.set_yticks([0, 1, 10, 100], ["0", "1", "10", "100"])
    axes.legend(frameon=False)
    caption = (
        f"The least-squares covariance to {resolution_angstroms:.0f} Å. Large changes stand to the right of the noise. "
        "Those to the left come from the removal of contrast and pose errors."
    )
    return new_picture(figure, "Eigenvalues at low resolution", caption)


def rank_plot(variances: Real, edges: Real, rank: int) -> Picture:
    figure, axes = new_plot("Candidate", "Signal-to-noise ratio per image")
    places = np.arange(len(variances)) + 1
    axes.bar(places, variances, color=["C0" if place <= rank else "lightgrey" for place in places])
    axes.stairs(edges, np.append(places, len(places) + 1) - 0.5, baseline=None, color="black", label="edge of noise")
    axes.set_xticks(places)
    axes.legend(frameon=False)
    return new_picture(figure, "Rank", "The candidates' variance on particles that had no part in finding them.")


def coordinate_plots(coordinates: Real, uncertainties: Real, classes: Index) -> Picture:
    """A histogram of the first coordinate, and scatter plots of the first three."""
    pairs = list(itertools.combinations(range(min(coordinates.shape[1], 3)), 2))
    rows, columns = (2, 2) if len(pairs) > 1 else (1, 1 + len(pairs))
    figure = Figure((8, 3.6 * rows))
    figure.subplots_adjust(0.09, 0.14 / rows, 0.98, 0.98, 0.25, 0.2)
    first, *others = figure.subplots(rows, columns, squeeze=False).ravel()
    edges = np.histogram_bin_edges(coordinates[:, 0], 60)
    for state in range(classes.max() + 1):
        counts = np.histogram(coordinates[classes == state, 0], edges)[0]
        first.stairs(counts, edges, fill=True, alpha=0.6, color=f"C{state}", label=f"class {state + 1}")
    first.set(xlabel="Coordinate 1", ylabel="Particles")
    first.legend(frameon=False)
    shown = slice(None, None, 1 + len(classes) // _MOST_POINTS)
    for axes, (x, y) in zip(others, pairs, strict=True):
        for state in range(classes.max() + 1):
            points = coordinates[shown][classes[shown] == state]
            axes.plot(points[:, x], points[:, y], ".", markersize=2, color=f"C{state}")
        axes.set(xlabel=f"Coordinate {x + 1}", ylabel=f"Coordinate {y + 1}")
    typical = ", ".join(f"±{value:.2f}" for value in np.median(uncertainties[:, :3], axis=0))
    return new_picture(
        figure, "Coordinates", f"In standard deviations. A particle's uncertainty is typically {typical}."
    )


def change_slices(change: Map, title: str) -> Picture:
    """A difference of maps, cut where it is strongest, which is seldom the centre."""
    values = change.values
    peak = np.unravel_index(np.abs(values).argmax(), values.shape)
    planes = np.hstack([values.take(place, axis) for axis, place in enumerate(peak)])
    figure = Figure((8, 2.7))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(planes, cmap="RdBu_r", origin="lower", vmin=-abs(values[peak]), vmax=abs(values[peak]))
    axes.set_axis_off()
    return new_picture(figure, title, "Slices across z, y and x through the greatest change. Red is more density.")
