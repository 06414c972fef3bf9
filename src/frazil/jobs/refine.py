"""`frazil refine`."""

import logging
from typing import Any, Unpack

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.bayes.em import State
from frazil.bayes.refinement import MAX_ROUNDS, VAGUE_WEIGHT, RefinementSchedule
from frazil.bayes.start import reconstruct_from
from frazil.data import InputError, Poses
from frazil.formats.particles import with_corrected_optics
from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.diagnosis import DOUBT, resolution_verdict
from frazil.jobs.folder import running
from frazil.jobs.map_files import fitted_mask
from frazil.jobs.options import (
    Diameter,
    InitialResolution,
    OnProgress,
    OptionalMap,
    Out,
    Overwrite,
    ParticleFile,
    Reference,
    Seed,
    Settings,
    Sym,
    diameter_in_boxes,
)
from frazil.jobs.outputs import MAP_FILES, save_reconstruction
from frazil.jobs.particle_files import load_for_alignment, save_particles, split_halves
from frazil.jobs.results import Refinement
from frazil.jobs.rounds import Rounds
from frazil.jobs.starting import NO_MATCH, BlurredReference, pose_problem
from frazil.maps.fsc import crossing
from frazil.report.figures import resolution_by_round

# What the halves share at the start still lifts their FSC this far out, as a ratio of resolutions.
_REFERENCE_REACH = 1.3

log = logging.getLogger(__name__)


def refine(
    particles: ParticleFile,
    *,
    ref: Reference = None,
    sym: Sym = "C1",
    diameter: Diameter = None,
    mask: OptionalMap = None,
    local: bool = False,
    initial_resolution: InitialResolution = 40.0,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Settings],
) -> Refinement:
    """Refine particles against a reference to a gold-standard map.

    Parameters
    ----------
    mask
        Align on this part of the map only. By default, a sphere of the particle's diameter.
    local
        Start from the poses in the file, and search only near them.
    """
    with running("refine", locals()) as job:
        particles, ref, mask = job.file(particles), job.file(ref), job.file(mask)
        work = Workload("half maps", diameter_angstroms=diameter)
        symmetry, loaded = point_group(sym), load_for_alignment(particles, settings, work, posed=local)
        given = loaded.usable
        if mask and not (ref or local):
            raise InputError(f"{mask} can only be placed on a map in a known frame. Give --ref or --local as well.")
        reference = BlurredReference.load(ref, initial_resolution, given)
        support = fitted_mask(mask, given.box, given.pixel_angstroms, ref) if mask else None
        width, halves = diameter_in_boxes(diameter, given) or reference.width, split_halves(loaded, job.rng)
        loaded.claim(job, [*MAP_FILES, "particles.star"], [ref, mask])

        problem, rounds = pose_problem(job, loaded, halves, symmetry, width, mask=support), Rounds(job.checkpoints)
        if state := reference.start(problem, given.poses if local else None, job.rng, rounds):
            findings = _converge(state, not local, rounds)
        else:
            # With no likelihood to go by, the posterior is the prior. Iterating would only fit the noise.
            log.warning("%s The poses were drawn at random, and the map means nothing.", NO_MATCH)
            random = Poses(Rotation.random(len(given), rng=job.rng).as_matrix(), np.zeros((len(given), 2)))
            state, findings = reconstruct_from(problem, random, job.rng, rounds), {"converged": False, "rounds": []}

        figures, pictures = save_reconstruction(job, state)
        found = {"rlnClassNumber": np.ones_like(halves), "rlnRandomSubset": halves + 1}
        found |= {
            "frazilContrast": state.posteriors.contrast.round(3),
            "frazilOutlierProbability": state.posteriors.outlier_probability.round(4),
        }
        if corrections := state.model.corrections:
            kinds = problem.spectra.instrument_index
            given = with_corrected_optics(given, corrections.defocus_angstroms, corrections.tilts_mrad[kinds])
        save_particles(job, given, found, state.posteriors.best_poses(problem.spectra.box_angstroms))
        verdict = _claim(state, initial_resolution, figures)
        if not findings["rounds"]:
            figures[DOUBT] = "the images do not match the reference"
        else:
            verdict += f" Angles are accurate to about {findings['angle_accuracy_degrees']:.2g}°."
            verdict += _what_else_was_fitted(findings)
            pictures.append(resolution_by_round([entry["resolution_angstroms"] for entry in findings["rounds"]]))
        return job.finish(verdict, figures | findings, pictures)


def _claim(state: State, initial_resolution: float, figures: dict[str, Any]) -> str:
    """The verdict. Where the halves' agreement promises too much, the `figures` get a lower claim and the reason."""
    spectra, resolution = state.problem.spectra, figures["resolution_angstroms"]
    if vague := state.posteriors.best["weight"].mean() < VAGUE_WEIGHT:
        resolution = max(resolution, spectra.box_angstroms / crossing(state.model.signal_shares[0], 0.5))
        figures[DOUBT] = "many particles fit several poses equally well"
        log.warning(
            "Many particles fit several poses about equally well. Unless the molecule has more symmetry than was "
            "given, the map is an average over them, on which the halves agree all the same. So the resolution is "
            "taken at FSC 0.5."
        )
    if resolution > max(initial_resolution / _REFERENCE_REACH, 2.1 * spectra.pixel_angstroms):
        resolution = max(resolution, initial_resolution)
        figures[DOUBT] = "the halves agree little further than their shared reference"
        log.warning("The halves agree little further than the reference that both began with. The map may echo it.")
    figures["resolution_angstroms"] = resolution
    return (
        f"Resolution {resolution:.2f} Å (FSC 0.5)."
        if vague
        else resolution_verdict(resolution, spectra.pixel_angstroms)
    )


def _converge(state: State, global_search: bool, rounds: Rounds) -> dict[str, Any]:
    schedule = RefinementSchedule(state, global_search)
    rounds(state, schedule)
    if not schedule.converged:
        log.warning(
            "The refinement did not converge. After %d rounds the map still gained. Go on with --local.",
            MAX_ROUNDS,
        )
    posteriors, contrast, corrections = state.posteriors, state.model.contrast, state.model.corrections
    return {
        "angle_accuracy_degrees": rounds.history[-1]["angle_accuracy_degrees"],
        "shift_accuracy_angstroms": float(np.median(posteriors.shift_error_boxes))
        * state.problem.spectra.box_angstroms,
        "outlier_share": float(posteriors.outlier_probability.mean()),
        "contrast_deviation": contrast.variance**0.5 / contrast.mean,
        "defocus_change_angstroms": corrections and float(np.sqrt(np.mean(corrections.defocus_angstroms**2))),
        "beam_tilt_change_mrad": corrections and float(np.linalg.norm(corrections.tilts_mrad, axis=1).max()),
        "converged": schedule.converged,
        "rounds": rounds.history,
    }


def _what_else_was_fitted(findings: dict[str, Any]) -> str:
    sentences = {
        " {outlier_share:.0%} of the images do not fit, and were weighed down.": findings["outlier_share"] >= 0.01,
        " The defocus was corrected by {defocus_change_angstroms:.0f} Å rms.": findings["defocus_change_angstroms"],
        " The beam tilt was corrected by up to {beam_tilt_change_mrad:.2f} mrad.": findings["beam_tilt_change_mrad"],
    }
    return "".join(sentence.format(**findings) for sentence, holds in sentences.items() if holds)
