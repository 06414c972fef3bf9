"""One look at every image before the work: which are unusable, which are copies, and whether they are normalised."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from frazil.compute import device, ranks
from frazil.compute.jit import kernel
from frazil.compute.passes import visit
from frazil.compute.progress import stage
from frazil.compute.threads import in_background, runs
from frazil.data import ImageSource, Index, Particles, Real
from frazil.data.links import linked_sets

_PIXELS_PER_READ = 2**19
_RIM_BOXES = 0.42
_WILD_FACTOR = 5.0
_FEWEST_FOR_OWN_LEVEL = 8
_MEAN, _SLOPE_X, _SLOPE_Y, _RIM_DEVIATION, _DEVIATION, _FINGERPRINT = range(6)


def batches_of_one_kind(kinds: Index, boxes: Sequence[int]) -> list[Index]:
    """Rows to read together. Images of kind k are `boxes[k]` wide."""
    members = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    most_pixels = device.enlarged(_PIXELS_PER_READ)
    return [rows[run] for rows in members for run in runs(len(rows), most_pixels // boxes[kinds[rows[0]]] ** 2)]


def sources_by_rank(particles: Particles) -> Any:
    owners = ranks.owners(np.arange(len(particles)), len(particles))
    return ranks.PerRank(particles.images.take(np.flatnonzero(owners == rank)) for rank in range(ranks.rank_count()))


@cache
def _ramps(box: int) -> tuple[Real, Real]:
    """The images 1, x and y, flattened, and the rim as 0 or 1. On the rim they are orthonormal under the mean."""
    y, x = np.indices((box, box)).reshape(2, -1) - (box - 1) / 2
    rim = np.hypot(x, y) > _RIM_BOXES * box
    return np.stack([np.ones(box * box), x / x[rim].std(), y / y[rim].std()]).astype(np.float32), rim.astype(np.float32)


@kernel
def _measure(images: Real, ramps: Real, rim: Real, rim_size: float, figures: Real) -> None:
    for number in range(len(images)):
        image, first = images[number], images[number, 0]
        total = square = on_rim = along_x = along_y = rim_square = 0.0
        for pixel in range(len(image)):
            value = np.float64(image[pixel] - first)  # A large offset would swamp the variance.
            outer = value * rim[pixel]
            total, square, on_rim, rim_square = (
                total + value,
                square + value * value,
                on_rim + outer,
                rim_square + outer * outer,
            )
            along_x, along_y = along_x + outer * ramps[1, pixel], along_y + outer * ramps[2, pixel]
        mean, x, y, own = on_rim / rim_size, along_x / rim_size, along_y / rim_size, figures[number]
        own[_MEAN], own[_SLOPE_X], own[_SLOPE_Y] = mean + first, x, y
        own[_RIM_DEVIATION] = np.sqrt(max(rim_square / rim_size - mean * mean - x * x - y * y, 0.0))
        own[_DEVIATION] = np.sqrt(abs(square / len(image) - (total / len(image)) ** 2))
        own[_FINGERPRINT] = square + total + along_x


@dataclass(frozen=True)
class Normalised:
    """An `ImageSource` that gives each image a flat background of mean 0 and variance 1."""

    source: ImageSource
    figures: Real

    @property
    def paths(self) -> list[Path]:
        return self.source.paths

    def read(self, rows: Index) -> Real:
        images, figures = self.source.read(rows), self.figures[rows].astype(np.float32)
        images -= (figures[:, :3] @ _ramps(images.shape[-1])[0]).reshape(images.shape)
        return images / figures[:, _RIM_DEVIATION, None, None]

    def take(self, rows: Index) -> Normalised:
        return Normalised(self.source.take(rows), self.figures[rows])

    def names_seen_from(self, metadata: Path) -> list[str]:
        return self.source.names_seen_from(metadata)


@dataclass(frozen=True)
class Screening:
    """`reasons` has one for each of the input's rows, and is empty where the image is fine."""

    usable: Particles
    reasons: np.ndarray
    normalised: bool


def _wildly_scaled(levels: Real, groups: Index) -> Index:
    """Against the image's own group where that is large enough, since merged data sets can differ in scale."""
    order, sizes = np.lexsort((levels, groups)), np.bincount(groups)
    medians = levels[order][np.minimum(np.cumsum(sizes) - (sizes + 1) // 2, len(levels) - 1)]
    gaps = np.abs(levels - np.where(sizes >= _FEWEST_FOR_OWN_LEVEL, medians, np.median(levels))[groups])
    return np.flatnonzero(gaps > max(np.log(_WILD_FACTOR), 8 * np.median(gaps)))


def _need_normalising(figures: Real) -> bool:
    """Images with less noise than signal, or with a masked rim, have nothing to be normalised by."""
    rim = figures[:, _RIM_DEVIATION]
    ramps = (figures[:, [_SLOPE_X, _SLOPE_Y]] ** 2).sum(axis=1)  # Over the rim. The whole image holds less of them.
    if np.median((rim**2 + ramps) / figures[:, _DEVIATION] ** 2) < 0.5 or not rim.all():
        return False
    levels = np.log(rim)
    uneven = np.quantile(np.abs(levels - np.median(levels)), 0.9) > 0.25
    offset = np.quantile(np.linalg.norm(figures[:, :3], axis=1) / rim, 0.9) > 0.5
    return bool(uneven or offset or abs(np.median(levels)) > np.log(3))


@ranks.on_every_rank
def _measure_all(source: ImageSource, boxes: Index, batches_at_once: int) -> Real:
    def start_reading(rows: Index) -> Callable[[], Real]:
        return in_background(lambda: source.read(rows))

    def measure(rows: Index, wait: Callable[[], Real]) -> None:
        images, some = wait(), np.empty((len(rows), 6))
        ramps, rim = _ramps(images.shape[-1])
        _measure(images.reshape(len(rows), -1), ramps, rim, float(rim.sum()), some)
        figures[rows] = some

    widths, kinds = np.unique(boxes[ranks.own_rows(len(boxes))], return_inverse=True)
    figures, batches = np.empty((len(kinds), 6)), batches_of_one_kind(kinds, widths.tolist())
    list(visit("Checking images", batches, start_reading, measure, batches_at_once))
    return np.concatenate(ranks.gathered(figures) or [figures])


@stage("screening")
def screen(particles: Particles, batches_at_once: int) -> Screening:
    boxes = np.array([optics.box for optics in particles.optics])[particles.optics_index]
    figures = _measure_all(sources_by_rank(particles), boxes, batches_at_once)
    reasons = np.full(len(particles), "", object)
    reasons[figures[:, _DEVIATION] == 0] = "blank"
    reasons[~np.isfinite(figures).all(axis=1)] = "NaN_or_infinite_pixels"
    if len(sound := np.flatnonzero(reasons == "")):
        reasons[sound[_wildly_scaled(np.log(figures[sound, _DEVIATION]), particles.groups[sound])]] = "wildly_scaled"
    rows = np.flatnonzero(reasons == "")
    if not len(rows):
        return Screening(particles.take(rows), reasons, False)
    usable, figures = particles.take(rows), figures[rows]
    usable = replace(usable, molecules=linked_sets([usable.molecules, figures[:, _FINGERPRINT]]))
    if normalised := _need_normalising(figures):
        usable = replace(usable, images=Normalised(usable.images, figures))
    return Screening(usable, reasons, normalised)
