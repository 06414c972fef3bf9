"""Each particle's defocus and each optics group's beam tilt, by a Gauss-Newton step in a round of refinement.

A particle is held against its own half's map. A correction is made only where the data leave no doubt that there is
something to correct, and then no further than its precision allows.
"""

from dataclasses import dataclass

import numpy as np

from frazil.bayes.model import Model, Problem
from frazil.compute.device import put, to_host
from frazil.data import Flags, Index, Real
from frazil.imaging.corrections import Corrections
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray
from frazil.imaging.projection import Projector
from frazil.imaging.spectra import Spectra

# Coarser maps hardly feel the errors that CTF estimation leaves.
COARSEST_ANGSTROMS = 5.0
_PROBE_ANGSTROMS, _WIDEST_ANGSTROMS = 20.0, 1000.0
_DECISIVE_CHI2 = 25.0
_SCORING_STEPS = 8


@dataclass(frozen=True)
class CtfEvidence:
    """Gradients and curvatures of the log-likelihood.

    `defocus` is (2, particles), by the defocus in Å. `phases` is (instruments, 2, pixels), by each pixel's phase.
    """

    defocus: Real
    phases: Real

    @classmethod
    def none_yet(cls, spectra: Spectra, last_shell: int) -> CtfEvidence:
        return cls(
            np.zeros((2, len(spectra))), np.zeros((len(spectra.instruments), 2, len(spectra.plane.up_to(last_shell))))
        )

    def add(self, rows: Index, defocus: Real, kinds: Index, phases: Real) -> None:
        self.defocus[:, rows] = defocus
        self.phases[kinds] += phases


def measure_ctf(
    problem: Problem,
    model: Model,
    rows: Index,
    images: Observations,
    contrast: Real,
    best: PoseArray,
    reference: Projector,
) -> tuple[Index, Real, Index, Real]:
    """What `CtfEvidence.add` takes. The images' transfer includes their `contrast`."""
    spectra, plane = problem.spectra, images.plane.up_to(model.last_shell)
    slices, transfer = reference.slices(best, plane), images.transfer[:, : len(plane)]
    products = plane.shifted(images.spectra, best["shift"]) * slices.conj()
    defocus = _PROBE_ANGSTROMS + (model.corrections.defocus_angstroms[rows] if model.corrections else 0)
    gains = spectra.gains(rows, plane, model.noise_power, model.scales) * contrast[:, None]
    probed = spectra.ctf(rows, plane, defocus) * put(gains.astype(np.float32))[:, plane.shells]
    power, slope = slices.real**2 + slices.imag**2, (probed - transfer) / np.float32(_PROBE_ANGSTROMS)
    terms = np.stack([(slope * (products.real - transfer * power)).sum(axis=1), (slope * slope * power).sum(axis=1)])
    kinds, places = np.unique(spectra.instrument_index[rows], return_inverse=True)
    members = put(((np.arange(len(kinds))[:, None] == places) * best["weight"]).astype(np.float32))
    phases = np.stack([members @ (transfer * products.imag), members @ (transfer * transfer * power)], axis=1)
    return rows, to_host(terms) * best["weight"] * spectra.free_defocus(rows), kinds, to_host(phases)


def _shrunk(pulls: Real, precisions: Real) -> Real:
    """Posterior means of values measured as pull / precision, under the normal prior that fits them all best."""
    variance = 0.0
    if (pulls**2 - precisions).sum() <= np.sqrt(2 * _DECISIVE_CHI2 * (precisions**2).sum()):
        return np.zeros_like(pulls)
    for _ in range(_SCORING_STEPS):
        scores, information = pulls / (1 + variance * precisions), precisions / (1 + variance * precisions)
        variance = np.clip(variance + (scores**2 - information).sum() / (information**2).sum(), 0, _WIDEST_ANGSTROMS**2)
    return variance * pulls / (1 + variance * precisions)


def _defocus(groups: Index, free: Flags, before: Real, evidence: Real) -> Real:
    """An error that a micrograph's particles share, and then each one's own height in the ice."""
    gradients, precisions = evidence
    pulls = gradients + precisions * before
    shared = _shrunk(np.bincount(groups, pulls), np.bincount(groups, precisions))[groups]
    return (shared * free + _shrunk(pulls - precisions * shared, precisions)).astype(np.float32)


def _tilt(basis: Real, before: Real, evidence: Real) -> Real:
    """`basis` has the phases of a tilt along x and y, and of the shifts that have taken up a part of them."""
    gradient, curvature = basis @ evidence[0], basis * evidence[1] @ basis.T
    taken_up = curvature[:2, 2:] @ np.linalg.pinv(curvature[2:, 2:])
    precision = curvature[:2, :2] - taken_up @ curvature[2:, :2]
    tilt = before + np.linalg.pinv(precision) @ (gradient[:2] - taken_up @ gradient[2:])
    return tilt * (tilt @ precision @ tilt > _DECISIVE_CHI2)


def fit_corrections(problem: Problem, model: Model, evidence: CtfEvidence) -> Corrections:
    """`model` is the one that the evidence was gathered under."""
    spectra, plane = problem.spectra, problem.spectra.plane.up_to(model.last_shell)
    before = model.corrections or Corrections(np.zeros(len(spectra)), np.zeros((len(spectra.instruments), 2)))
    tilts = [
        _tilt(np.vstack([instrument.tilt_phases(plane), plane.kx, plane.ky]), tilt, phases)
        for instrument, tilt, phases in zip(spectra.instruments, before.tilts_mrad, evidence.phases, strict=True)
    ]
    return Corrections(
        _defocus(
            spectra.groups, spectra.free_defocus(np.arange(len(spectra))), before.defocus_angstroms, evidence.defocus
        ),
        np.array(tilts),
    )
