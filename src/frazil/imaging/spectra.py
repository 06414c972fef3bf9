"""A particle set as Fourier transforms, each held by one rank."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from frazil.compute import device, ranks
from frazil.compute.passes import visit
from frazil.data import Complex, Flags, Index, Real
from frazil.imaging.corrections import Corrections
from frazil.imaging.ctf import has_defocus, refocused
from frazil.imaging.instrument import Instrument
from frazil.imaging.observations import Observations, observe, whitening
from frazil.imaging.plane import Plane
from frazil.imaging.store import Allowance, Pending, Store


@dataclass(frozen=True, eq=False)
class Spectra(ranks.Resident):
    """`store` holds this rank's particles on `plane`, from `first_row` on. All else covers the particles of all ranks.

    `group_power` is each group's sum of |x|², (groups, shells), on the first rank. `signs` are -1 for dark particles.
    """

    plane: Plane
    pixel_angstroms: float
    store: Store
    first_row: int
    group_power: Real
    ctf_terms: Real
    groups: Index
    instruments: list[Instrument]
    instrument_index: Index
    signs: Real
    allowance: Allowance

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def box_angstroms(self) -> float:
        return self.plane.box * self.pixel_angstroms

    def owners(self, rows: Index) -> Index:
        return ranks.owners(rows, len(self))

    def fetch(self, rows: Index, last_shell: int) -> Pending:
        pixels = len(self.plane.up_to(last_shell))
        if (self.owners(rows) == ranks.rank()).all():
            return self.store.fetch(rows - self.first_row, pixels)
        return lambda: (device.put(_from_their_owners(self, rows, pixels)), np.arange(len(rows)))

    def visit[Result](
        self, label: str, batches: Sequence[Any], last_shell: int, work: Callable[[Any, Pending], Result]
    ) -> Iterator[list[Result]]:
        """Go through batches of this rank's `rows`. `work` gives its second argument to `observe`."""
        return visit(
            label, batches, lambda batch: self.fetch(batch.rows, last_shell), work, self.allowance.batches_at_once
        )

    def free_defocus(self, rows: Index) -> Flags:
        """Images that were multiplied by a CTF, or by its sign, have its defocus built in. Some have no CTF."""
        plain = np.array([instrument.ctf_state == "plain" for instrument in self.instruments])
        return plain[self.instrument_index[rows]] & has_defocus(self.ctf_terms[rows])

    def ctf(self, rows: Index, plane: Plane, more_defocus_angstroms: Real | float = 0.0) -> Real:
        kinds = self.instrument_index[rows]
        terms = device.put(refocused(self.ctf_terms[rows], more_defocus_angstroms))
        if (kinds == kinds[0]).all():
            return self.instruments[kinds[0]].transfer(terms, plane)
        ctf = device.empty((len(rows), len(plane)), np.float32)
        for kind in np.unique(kinds):
            members = np.flatnonzero(kinds == kind)
            ctf[members] = self.instruments[kind].transfer(terms[members], plane)
        return ctf

    def observe(
        self,
        rows: Index,
        last_shell: int,
        noise_power: Real,
        scales: Real,
        fetched: Pending | None = None,
        corrections: Corrections | None = None,
    ) -> Observations:
        """Some particles up to a shell, given each group's noise (groups, shells) and scale."""
        plane, groups = self.plane.up_to(last_shell), self.groups[rows]
        ctf = self.ctf(rows, plane, corrections.defocus_angstroms[rows] if corrections else 0)
        stored = (fetched or self.fetch(rows, last_shell))()
        images = observe(*stored, self.signs[rows], plane, ctf, noise_power[groups], scales[groups])
        if corrections and corrections.tilts_mrad.any():
            kinds, places = np.unique(self.instrument_index[rows], return_inverse=True)
            phases = [corrections.tilts_mrad[kind] @ self.instruments[kind].tilt_phases(plane) for kind in kinds]
            images.spectra[:] *= device.put(np.exp(np.multiply(phases, -1j, dtype=np.complex64)))[places]
        return images

    def gains(self, rows: Index, plane: Plane, noise_power: Real, scales: Real) -> Real:
        """The transfer over the CTF, (rows, shells)."""
        groups = self.groups[rows]
        return whitening(noise_power[groups, : plane.last_shell + 1]) * scales[groups, None]

    def transfer_power(self, rows: Index, last_shell: int, noise_power: Real, scales: Real) -> Real:
        """The mean of transfer² in each shell, for which no image has to be read."""
        plane = self.plane.up_to(last_shell)
        powers = self.gains(rows, plane, noise_power, scales) ** 2 * plane.power(self.ctf(rows, plane))
        return powers.mean(axis=0) / plane.shell_sizes


@ranks.on_every_rank
def _from_their_owners(spectra: Spectra, rows: Index, pixels: int) -> Complex:
    """For the few images that the first rank looks at between passes."""
    own = np.flatnonzero(spectra.owners(rows) == ranks.rank())
    values = np.empty((0, pixels), np.complex64)
    if len(own):
        stored, places = spectra.store.fetch(rows[own] - spectra.first_row, pixels)()
        values = device.to_host(stored[places, :pixels])
    everything = np.empty((len(rows), pixels), np.complex64)
    for places, part in ranks.gathered((own, values)):
        everything[places] = part
    return everything
