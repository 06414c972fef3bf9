"""The whole method, from posed particles to components, coordinates and states."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from frazil.compute.matrices import descending_eigenpairs
from frazil.compute.progress import Remember
from frazil.covariance.band import Band, mixed
from frazil.covariance.candidates import MOST_CANDIDATES, find_candidates
from frazil.covariance.components import Components, refine
from frazil.covariance.coordinates import Measurements, measure
from frazil.covariance.dataset import Dataset
from frazil.covariance.low_resolution import LowResolution
from frazil.covariance.mean import Mean
from frazil.covariance.mixture import States, find_states
from frazil.covariance.multiplets import Basis, kind_sizes
from frazil.covariance.rank import Validation
from frazil.covariance.turning import has_symmetry
from frazil.data import Real
from frazil.maps.fsc import crossing, last_useful_shell
from frazil.maps.resample import resize

SEARCH_CYCLES_PER_DIAMETER, _SEARCHED_SIGNAL = 28, 0.85
_FEWEST_REFINEMENTS, _MOST_REFINEMENTS, _BAND_GROWTH = 2, 4, 1.5


@dataclass(frozen=True)
class Variability:
    """A particle's map is the mean plus its `coordinates` times the `eigenvolumes`.

    The eigenvolumes are orthogonal, and each is the change for one standard deviation. At rank 0 there is one, the
    best candidate. `nuisance_deviations` are of contrast, and per axis of turns (radians) and shifts (boxes).
    """

    rank: int
    eigenvolumes: Real
    resolution_shells: Real
    coordinates: Real
    uncertainties: Real
    states: States
    nuisance_deviations: tuple[float, float, float]
    low_resolution: LowResolution
    validation: Validation
    passes: int

    @property
    def eigenvalues(self) -> Real:
        return np.square(self.eigenvolumes).sum(axis=(1, 2, 3), dtype=float)

    def path(self, frames: int) -> Real:
        """Coordinates along the first component, with the others following, so that a curved motion stays curved."""
        first, reliability = self.coordinates[:, 0], 1 - np.mean(self.uncertainties**2, axis=0)
        steps = np.linspace(np.quantile(first, 0.02), np.quantile(first, 0.98), frames)
        weights = np.stack([np.exp(-0.5 * ((first - step) / (0.3 * first.std() + 1e-12)) ** 2) for step in steps])
        others = weights @ self.coordinates[:, 1:] / (weights.sum(axis=1, keepdims=True) + 1e-30)
        # Noise has shrunk the coordinates, the weak ones most.
        return np.column_stack([steps, others / np.maximum(reliability[1:], 0.2)])


def _search_bands(data: Dataset, mean: Mean, mask: Real) -> tuple[Band, Band]:
    """The search stops where a motion would have shown most of its signal, and well short of a large box's edge."""
    signal = np.cumsum(mean.snr * np.arange(len(mean.snr)))
    enough = int(np.searchsorted(signal, _SEARCHED_SIGNAL * signal[-1]))
    fine = min(max(enough, 10), round(SEARCH_CYCLES_PER_DIAMETER / data.diameter_boxes), mean.last_shell)
    return Band(data, mean, mask, max(round(fine / _BAND_GROWTH), min(fine, 8))), Band(data, mean, mask, fine)


def _widened(band: Band, mask: Real) -> Band:
    return Band(band.data, band.mean, mask, min(math.ceil(_BAND_GROWTH * band.last_shell), band.mean.last_shell))


def _carried_up(band: Band, mask: Real, start: Basis, rank: int, remember: Remember) -> tuple[Band, Components, int]:
    """Refine on all particles, widening the band until it holds the components. Also returns the passes made."""
    band = _widened(band, mask) if rank else band
    components, passes = remember(partial(refine, band, start)), 1
    while rank and passes < _MOST_REFINEMENTS:
        if max(map(last_useful_shell, components.fsc)) >= band.last_shell and band.last_shell < band.mean.last_shell:
            band = _widened(band, mask)
        elif passes >= _FEWEST_REFINEMENTS:
            break
        components, passes = remember(partial(refine, band, components)), passes + 1
    return band, components, passes


def _on_principal_axes(components: Components, measured: Measurements, count: int) -> tuple[Real, Measurements]:
    """Weights that make `count` orthogonal volumes of the components, and positions of unit covariance along those."""
    centre, covariance = measured.spread()
    root = np.linalg.cholesky(covariance)
    flat = components.volumes.reshape(len(root), -1)
    weights = root @ descending_eigenpairs(root.T @ (flat @ flat.T) @ root)[1]
    # An eigenvector has no sign of its own. Positive coordinates are to add density where the change is greatest.
    weights *= [1 if np.max(values) >= -np.min(values) else -1 for values in mixed(weights, flat)]
    return weights[:, :count], measured.transformed(np.linalg.inv(weights)[:count], centre)


def analyse(
    data: Dataset, mean: Mean, mask: Real, most_components: int, rng: np.random.Generator, remember: Remember
) -> Variability:
    # Multiplets fill all that the group turns the mask onto, and an axis of high order has too many kinds of them.
    if sum(kind_sizes(data.symmetry.name)) > MOST_CANDIDATES or not has_symmetry(mask, data.symmetry):
        data = replace(data, expanded=True)
    found = find_candidates(*_search_bands(data, mean, mask), most_components, rng, remember)
    rank = min(found.validation.rank, most_components)
    start = found.validation.leading(max(rank, 1))
    band, components, refinements = _carried_up(found.band, mask, start, rank, remember)
    weights, measured = _on_principal_axes(components, measure(band, components), max(rank, 1))
    order = len(data.symmetry)
    one_copy_each = np.arange(0, len(data), order) + rng.integers(order, size=len(data) // order)
    states = find_states(measured, one_copy_each, rng) if rank else States.single(len(data), 1)
    eigenvolumes = np.stack([resize(values, len(mask)) for values in mixed(weights, components.volumes)])
    # Each eigenvolume is credited with the FSC of the components that it is made of.
    curves = np.square(weights).T @ components.fsc / np.square(weights).sum(axis=0)[:, None]
    return Variability(
        rank,
        eigenvolumes,
        np.array([crossing(curve) for curve in curves]),
        *measured.posterior(),
        states,
        band.nuisance_deviations(components.nuisance_covariance),
        found.low_resolution,
        found.validation,
        passes=mean.passes + found.passes + refinements + 1,
    )
