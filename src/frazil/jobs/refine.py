"""`frazil refine`."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.bayes.model import Model, Problem
from frazil.bayes.posteriors import Posteriors
from frazil.bayes.refinement import Reconstruction, iterate, reconstruct_from
from frazil.bayes.schedule import MAX_ROUNDS, RefinementSchedule
from frazil.bayes.start import blurred_reference, fit_grey_scale, initial_model
from frazil.data import InputError, Poses
from frazil.formats.particle_star import pose_columns, write_particles
from frazil.imaging.spectra import read_spectra
from frazil.imaging.symmetry import point_group
from frazil.jobs.folder import Job, Result, running
from frazil.jobs.inputs import diameter_in_boxes, files_of, fitted_map, fitted_mask, load_particles, split_halves
from frazil.jobs.options import Diameter, FilePath, ImageRoot, Out, Overwrite, ParticleFile, Seed, Sym, require
from frazil.jobs.outputs import MAP_FILES, resolution_verdict, save_reconstruction
from frazil.maps.fsc import crossing
from frazil.maps.masks import diameter_boxes
from frazil.report.figures import resolution_by_round

FEWEST_PARTICLES = 20
# What the halves share at the start still lifts their FSC this far out, as a ratio of resolutions.
_REFERENCE_REACH = 1.3

log = logging.getLogger(__name__)


def refine(
    particles: ParticleFile,
    *,
    ref: FilePath,
    sym: Sym = "C1",
    diameter: Diameter = None,
    mask: FilePath | None = None,
    local: bool = False,
    initial_resolution: float = 40.0,
    out: Out = None,
    image_root: ImageRoot = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Result:
    """Refine particles against a reference to a gold-standard map.

    Parameters
    ----------
    ref
        A map of the molecule, of any box, voxel size and grey scale, centred and on the symmetry axes.
    mask
        Align on this part of the map only. By default, a sphere of the particle's diameter.
    local
        Start from the poses in the file, and search only near them.
    initial_resolution
        Nothing in the reference that is finer than this, in Å, is used.
    """
    with running("refine", locals()) as job:
        symmetry = point_group(sym)
        given = load_particles(particles, image_root, FEWEST_PARTICLES, posed=local)
        if given.ctf is None:
            raise InputError(f"{particles} has no rlnDefocusU column. Estimate the CTF and export the particles again.")
        box, pixel = given.box, given.pixel_angstroms
        coarsest = 0.7 * box * pixel
        require(
            0 < initial_resolution <= coarsest, "initial-resolution", initial_resolution, f"from 0 to {coarsest:.0f} Å"
        )
        first_radius = box * pixel / initial_resolution
        reference = blurred_reference(fitted_map(ref, box, pixel), first_radius)
        focus = fitted_mask(mask, box, pixel) if mask else None
        width = diameter_boxes(reference) if diameter is None else diameter_in_boxes(diameter, given)
        halves = split_halves(particles, given, job.rng)
        job.claim([*MAP_FILES, "particles.star"], [*files_of(particles, given), ref, mask])
        log.info(
            "%d particles, box %d, %.4g Å per pixel, %s, diameter %.0f Å.",
            len(given),
            box,
            pixel,
            symmetry.name,
            width * box * pixel,
        )

        problem = Problem(read_spectra(given), halves, symmetry, width, focus)
        model, posteriors = initial_model(problem, [reference], first_radius), Posteriors.unknown(len(given))
        if local and given.poses is not None:
            posteriors = Posteriors.at(given.poses, box * pixel)
            spread = max(float(np.sqrt(np.mean(posteriors.best["shift"] ** 2))), model.shift_deviation_boxes)
            model = replace(model, shift_deviation_boxes=spread)
        scaled = fit_grey_scale(problem, model, posteriors, job.rng)
        if scaled is None:
            result, poses, findings = _give_up(job, problem)
        else:
            result, poses, findings = _converge(job, problem, scaled, posteriors, local)

        figures, pictures = save_reconstruction(job, problem, result, poses.rotations)
        found = pose_columns(poses) | {"rlnClassNumber": np.ones_like(halves), "rlnRandomSubset": halves + 1}
        write_particles(job.path("particles.star"), given, found)
        figures |= {"diameter_angstroms": width * box * pixel} | findings
        resolution = figures["resolution_angstroms"]
        if resolution > max(initial_resolution / _REFERENCE_REACH, 2.1 * pixel):
            figures["resolution_angstroms"] = resolution = max(resolution, initial_resolution)
            log.warning(
                "The halves agree little further than the reference that both began with: the map may only echo it."
            )
        verdict = resolution_verdict(resolution, pixel)
        if findings["rounds"]:
            verdict += f" Angles are accurate to about {findings['angle_accuracy_degrees']:.2g}°."
            pictures.append(resolution_by_round([entry["resolution_angstroms"] for entry in findings["rounds"]]))
        return job.finish(verdict, figures, pictures)


def _converge(
    job: Job, problem: Problem, model: Model, posteriors: Posteriors, local: bool
) -> tuple[Reconstruction, Poses, dict[str, Any]]:
    box_angstroms = problem.spectra.box_angstroms
    schedule, rounds = RefinementSchedule(problem, not local, job.rng), []
    for finished in iterate(problem, model, posteriors, schedule, job.rng):
        step = finished.step
        resolution = box_angstroms / crossing(finished.fsc)
        accuracy = float(np.degrees(np.median(posteriors.angle_error_radians[step.rows])))
        log.info("%s: %d particles, %.2f Å, angles within %.2g°.", step.label, len(step.rows), resolution, accuracy)
        rounds.append({"particles": len(step.rows), "searched": step.search.sum(), "resolution_angstroms": resolution})
    if not schedule.converged:
        log.warning("The map was still improving after %d rounds. Refine again from it with --local.", MAX_ROUNDS)
    assert finished.reconstruction is not None
    findings = {
        "angle_accuracy_degrees": accuracy,
        "shift_accuracy_angstroms": float(np.median(posteriors.shift_error_boxes)) * box_angstroms,
        "converged": schedule.converged,
        "rounds": rounds,
    }
    return finished.reconstruction, posteriors.best_poses(box_angstroms), findings


def _give_up(job: Job, problem: Problem) -> tuple[Reconstruction, Poses, dict[str, Any]]:
    """With no likelihood to go by, the posterior is the prior. Iterating would only fit the noise."""
    log.warning(
        "The images match the reference no better than noise would, so their poses are random and the map means "
        "nothing. Check the reference, its voxel size and the particles' pixel size."
    )
    count = len(problem.spectra)
    poses = Poses(Rotation.random(count, rng=job.rng).as_matrix(), np.zeros((count, 2)))
    return reconstruct_from(problem, poses, job.rng), poses, {"converged": False, "rounds": []}
