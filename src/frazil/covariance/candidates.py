"""Search most of the particles for candidates, and test those on the rest."""

import math
from dataclasses import dataclass

import numpy as np

from frazil.compute.progress import Remember
from frazil.covariance.band import Band
from frazil.covariance.components import PASSES_PER_BAND, first_guess, search
from frazil.covariance.low_resolution import LowResolution, low_resolution_covariance
from frazil.covariance.multiplets import Basis, Multiplets
from frazil.covariance.rank import Validation, validate

# Their moments grow with the fourth power of their number.
MOST_CANDIDATES = 40
_SPARE_COMPONENTS = 2
# To find a component takes far more particles than to confirm it.
_HELD_OUT_ONE_IN = 5
_RANK_PASSES = 2


@dataclass(frozen=True)
class Candidates:
    """`band` is that of the test, whose noise no longer holds the variation that was found."""

    low_resolution: LowResolution
    validation: Validation
    band: Band
    passes: int


def _kinds_to_add(validation: Validation, most_components: int) -> list[int]:
    """A kind of multiplet whose candidates all passed may have more, enough to fill the places after its last one."""
    added: list[int] = []
    multiplets, room = validation.multiplets, MOST_CANDIDATES - len(validation.multiplets)
    for span in multiplets.spans:
        kind, size = multiplets.kinds[span.start], span.stop - span.start
        if span.stop <= min(validation.rank, most_components) and kind not in multiplets.kinds[span.stop :]:
            count = min(math.ceil((most_components + 1 - span.stop) / size), max(room // size, 0))
            added, room = added + [kind] * count, room - count * size
    return added


def find_candidates(
    coarse: Band, fine: Band, most_components: int, rng: np.random.Generator, remember: Remember
) -> Candidates:
    """With symmetry there is a second search if some kind of multiplet has run out of candidates."""
    data, bands = fine.data, [coarse, coarse, fine]
    molecules = np.unique(data.molecules, return_inverse=True)[1]
    held_out = rng.permutation(molecules.max() + 1)[molecules] % _HELD_OUT_ONE_IN == 0
    first = Multiplets.of_every_kind(data.implied.name, most_components + _SPARE_COMPONENTS)
    low_resolution = remember(lambda: low_resolution_covariance(coarse, ~held_out, len(first) // 2))

    def searched(new: Multiplets, earlier: Basis | None) -> Basis:
        start, multiplets = first_guess(coarse, low_resolution.leading, new, rng), new
        if earlier:
            start, multiplets = np.concatenate([coarse.resized(earlier.volumes), start]), earlier.multiplets + new
        # Each candidate more would raise the edge of the noise for all of its kind.
        return search(bands, start, multiplets, data.copies_of(~held_out)).leading(len(first))

    def tested(new: Multiplets, earlier: Basis | None, passes: int) -> Candidates:
        basis = remember(lambda: searched(new, earlier))
        band = fine.with_noise_less(basis)
        validation = remember(lambda: validate(band, basis, data.copies_of(held_out), rng))
        return Candidates(low_resolution, validation, band, passes + PASSES_PER_BAND * len(bands) + _RANK_PASSES)

    found = tested(first, None, passes=1)
    if kinds := _kinds_to_add(found.validation, most_components):
        return tested(Multiplets.of_kinds(first.group, kinds), found.validation, found.passes)
    return found
