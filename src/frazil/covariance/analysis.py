"""The whole method, from posed particles to components, coordinates and states."""

import math
from dataclasses import dataclass

import numpy as np

from frazil.compute.progress import Remember
from frazil.covariance.band import Band, mixed
from frazil.covariance.components import Components, refine, search
from frazil.covariance.coordinates import Measurements, measure
from frazil.covariance.dataset import Dataset
from frazil.covariance.low_resolution import LowResolution, low_resolution_covariance
from frazil.covariance.mean import Mean
from frazil.covariance.mixture import States, find_states
from frazil.covariance.rank import Validation, validate
from frazil.covariance.solver import descending_eigenpairs
from frazil.data import Real
from frazil.maps.fsc import crossing, last_useful_shell
from frazil.maps.resample import resize

_SPARE_COMPONENTS = 2
# To find a component takes far more particles than to confirm it.
_HELD_OUT_ONE_IN = 5
_COARSE_PASSES, _FINE_PASSES = 4, 2
_SEARCH_CYCLES_PER_DIAMETER, _SEARCHED_SIGNAL = 28, 0.85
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


def _search_shell(data: Dataset, mean: Mean) -> int:
    """The search stops where a motion would have shown most of its signal, and well short of a large box's edge."""
    signal = np.cumsum(mean.snr * np.arange(len(mean.snr)))
    enough = int(np.searchsorted(signal, _SEARCHED_SIGNAL * signal[-1]))
    return min(max(enough, 10), round(_SEARCH_CYCLES_PER_DIAMETER / data.diameter_boxes), mean.last_shell)


def _widened(band: Band, mask: Real) -> Band:
    return Band(band.data, band.mean, mask, min(math.ceil(_BAND_GROWTH * band.last_shell), band.mean.last_shell))


def _carried_up(
    band: Band, mask: Real, validation: Validation, rank: int, remember: Remember
) -> tuple[Components, int]:
    """Refine on all particles, widening the band until it holds the components. Also returns the passes made."""

    def refined(band: Band, volumes: Real, variances: Real) -> Components:
        arrays = remember(lambda: vars(refine(band, volumes, variances)) | {"band": None})
        return Components(**arrays | {"band": band})

    count = max(rank, 1)
    band = _widened(band, mask) if rank else band
    components, passes = refined(band, validation.volumes[:count], np.maximum(validation.variances[:count], 0)), 1
    while rank and passes < _MOST_REFINEMENTS:
        if max(map(last_useful_shell, components.fsc)) >= band.last_shell and band.last_shell < band.mean.last_shell:
            band = _widened(band, mask)
        elif passes >= _FEWEST_REFINEMENTS:
            break
        components, passes = refined(band, components.volumes, components.variances), passes + 1
    return components, passes


def _on_principal_axes(components: Components, measured: Measurements) -> tuple[Real, Measurements]:
    """The weights that make orthogonal volumes of the components, and positions of unit covariance along those."""
    centre, covariance = measured.spread()
    root = np.linalg.cholesky(covariance)
    flat = components.volumes.reshape(len(root), -1)
    weights = root @ descending_eigenpairs(root.T @ (flat @ flat.T) @ root)[1]
    # An eigenvector has no sign of its own. Positive coordinates are to add density where the change is greatest.
    weights *= [1 if np.max(values) >= -np.min(values) else -1 for values in mixed(weights, flat)]
    return weights, measured.transformed(np.linalg.inv(weights), centre)


def analyse(
    data: Dataset, mean: Mean, mask: Real, most_components: int, rng: np.random.Generator, remember: Remember
) -> Variability:
    fine = Band(data, mean, mask, _search_shell(data, mean))
    coarse = Band(data, mean, mask, max(round(fine.last_shell / _BAND_GROWTH), min(fine.last_shell, 8)))
    count = most_components + _SPARE_COMPONENTS
    molecules = np.unique(data.molecules, return_inverse=True)[1]
    held_out = rng.permutation(molecules.max() + 1)[molecules] % _HELD_OUT_ONE_IN == 0
    low_resolution = remember(lambda: low_resolution_covariance(coarse, ~held_out, count // 2))
    bands = [coarse] * _COARSE_PASSES + [fine] * _FINE_PASSES
    candidates, variances = remember(
        lambda: search(bands, low_resolution.leading, count, data.copies_of(~held_out), rng)
    )
    validation = remember(lambda: validate(fine, candidates, variances, data.copies_of(held_out), rng))
    rank = min(validation.rank, most_components)

    components, refinements = _carried_up(fine, mask, validation, rank, remember)
    weights, measured = _on_principal_axes(components, measure(components))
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
        components.band.nuisance_deviations(components.nuisance_covariance),
        low_resolution,
        validation,
        # Mean, least squares, search, rank, eigenvolumes, coordinates.
        passes=3 + 1 + len(bands) + 2 + refinements + 1,
    )
