"""Pictures of a segmentation."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from scipy import ndimage

from frazil.data import Index, Real
from frazil.report.figures import Picture, new_picture, new_plot
from frazil.segmentation.body import bounds

_GOLDEN_SHARE = 0.381966
_MOST_NUMBERED = 40


def segment_colours(count: int) -> Real:
    """RGB rows. Hues step by the golden angle, so that segments close in number are far apart in colour."""
    steps = np.arange(count)
    return hsv_to_rgb(
        np.column_stack([(0.58 + steps * _GOLDEN_SHARE) % 1, 0.7 - 0.15 * (steps % 3), 0.95 - 0.12 * (steps % 2)])
    )


def _surface(labels: Index, colours: Real) -> tuple[Real, Index]:
    """Seen down the first axis from its far end, and lit from the upper left: the image, and the label that shows."""
    labels = labels[::-1]
    depth = (labels > 0).argmax(axis=0)
    seen = np.take_along_axis(labels, depth[None], 0)[0]
    up, right = np.gradient(ndimage.gaussian_filter(np.where(seen, depth, depth.max() + 2).astype(float), 0.8))
    light = np.clip((0.4 * up - 0.4 * right + 0.82) / np.sqrt(1 + up**2 + right**2), 0, 1)
    shade = (0.45 + 0.6 * light) * (1 - 0.3 * depth / len(labels))
    return np.where(seen[..., None], colours[seen - 1] * shade[..., None], 1).clip(0, 1), seen


def segment_views(labels: Index, colours: Real) -> Picture:
    labels = labels[bounds(labels > 0, 2)]
    figure, side = Figure((8, 5.4)), max(labels.shape)
    views = [np.moveaxis(labels, axis, 0) for axis in range(3)]
    views[1] = views[1][::-1]  # Swapping two axes alone would show the other hand.
    views += [view[::-1, :, ::-1] for view in views]
    for place, view in enumerate(views):
        axes = figure.add_axes((place % 3 / 3, 0.5 - place // 3 / 2, 1 / 3, 0.5))
        image, seen = _surface(view, colours)
        axes.imshow(image, origin="lower", interpolation="bilinear")
        height, width = seen.shape
        axes.set(xlim=((width - side) / 2, (width + side) / 2), ylim=((height - side) / 2, (height + side) / 2))
        axes.set_axis_off()
        for label in np.unique(seen[seen > 0]) if len(colours) <= _MOST_NUMBERED else ():
            room = ndimage.distance_transform_edt(seen == label)
            if room.max() > 0.025 * side:
                row, column = divmod(int(room.argmax()), width)
                axes.text(column, row, str(label), ha="center", va="center", size=8)
    return new_picture(figure, "Segments", "Seen along z, y and x, and below from the opposite sides.")


def fitness_by_generation(best_and_mean: Real) -> Picture:
    figure, axes = new_plot("Generation", "Fitness")
    axes.plot(best_and_mean, marker=".", label=["best", "mean of the population"])
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False, loc="lower right")
    return new_picture(figure, "Fitness by generation", "The search stops when the best fitness stalls.")


def method_comparison(ious_by_map: Sequence[Mapping[str, float]]) -> Picture:
    figure, axes = new_plot("", "Matching IoU")
    names = list(ious_by_map[0])
    ious = [[one[name] for one in ious_by_map] for name in names]
    axes.boxplot(ious, tick_labels=[name.replace("_", " ") for name in names], showmeans=True)
    axes.set_ylim(0, 1.02)
    return new_picture(figure, "Held-out maps", "Quartiles and means. Segger's method is stopped at its best step.")
