"""Plots of a segmentation's search, and of its training."""

from collections.abc import Mapping, Sequence

import numpy as np

from frazil.data import Real
from frazil.report.picture import Picture, axis, counting_axis, plot


def fitness_by_generation(best_and_mean: Real) -> Picture:
    names = ("best", "mean of the population")
    return plot(
        "Fitness by generation",
        "The search stops when the best fitness stalls.",
        counting_axis("Generation", len(best_and_mean)),
        axis("Fitness (expected IoU)"),
        [{"y": row, "name": name, "mode": "lines+markers"} for row, name in zip(best_and_mean.T, names, strict=True)],
    )


def method_comparison(ious_by_map: Sequence[Mapping[str, float]]) -> Picture:
    box = {"type": "box", "boxmean": True}
    return plot(
        "Held-out maps",
        "Quartiles and means. Segger's method is stopped at its best step.",
        axis("Method"),
        axis("Matching IoU", range=[0, 1.02]),
        [box | {"y": np.array([one[n] for one in ious_by_map]), "name": n.replace("_", " ")} for n in ious_by_map[0]],
        showlegend=False,
    )
