"""`frazil classify3d`."""

from dataclasses import replace
from typing import Literal, Unpack

import numpy as np

from frazil.bayes.refinement import RefinementSchedule
from frazil.data import InputError
from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.classes import classify, save_assignments
from frazil.jobs.folder import running
from frazil.jobs.map_files import fitted_mask, numbered_maps
from frazil.jobs.options import (
    Classes,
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
    require,
)
from frazil.jobs.particle_files import load_for_alignment, random_halves
from frazil.jobs.results import Classes3d
from frazil.jobs.rounds import Rounds
from frazil.jobs.starting import NO_MATCH, BlurredReference, pose_problem

_CONSENSUS_PARTICLES = 9000


def classify3d(
    particles: ParticleFile,
    *,
    k: Classes,
    ref: Reference = None,
    sym: Sym = "C1",
    diameter: Diameter = None,
    mask: OptionalMap = None,
    search: Literal["global", "local", "none"] = "global",
    tau_factor: float = 4.0,
    initial_resolution: InitialResolution = 40.0,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Settings],
) -> Classes3d:
    """Sort particles into 3D classes.

    Parameters
    ----------
    mask
        Let the classes differ only inside this mask.
    search
        Search all poses, search near those in the file, or keep those in the file.
    tau_factor
        The paper's T. Larger values keep finer detail in the classes, and more noise.
    """
    with running("classify3d", locals()) as job:
        particles, ref, mask = job.file(particles), job.file(ref), job.file(mask)
        require(search in ("global", "local", "none"), "search", search, "global, local or none")
        require(1 <= tau_factor <= 1000, "tau-factor", tau_factor, "from 1 to 1000")
        posed = search != "global"
        work = Workload("3D classes", k, diameter_angstroms=diameter)
        symmetry, loaded = point_group(sym), load_for_alignment(particles, settings, work, posed)
        given = loaded.usable
        if mask and not (ref or posed):
            raise InputError(f"{mask} can only be placed on a map in a known frame. Give --ref or --search as well.")
        reference = BlurredReference.load(ref, initial_resolution, given)
        focus = fitted_mask(mask, given.box, given.pixel_angstroms, ref) if mask else None
        width = diameter_in_boxes(diameter, given) or reference.width
        loaded.claim(job, [*numbered_maps("class", k), "particles.star"], [ref, mask])

        halves, rounds = random_halves(given, job.rng), Rounds(job.checkpoints)
        problem = pose_problem(job, loaded, halves, symmetry, width, focus=focus, fixed_poses=search == "none")
        state = reference.start(problem, given.poses if posed else None, job.rng, rounds)
        if state is None:
            raise InputError(f"{particles}: {NO_MATCH}")
        # Differences show only once the particles are aligned, so one consensus map comes first.
        rounds(state, RefinementSchedule(state, not posed, consensus_of=_CONSENSUS_PARTICLES))
        state.problem = replace(problem, halves=np.zeros_like(halves), power_factor=tau_factor, shared_frame=True)
        state.model = replace(state.model, maps=state.model.maps.mean(axis=0, keepdims=True))
        findings, sizes = classify(state, k, not posed, rounds)

        classes = save_assignments(job, given, state, k)
        counts = ", ".join(str(entry["particles"]) for entry in classes.table[: classes.filled])
        verdict = f"{classes.filled} of {k} classes hold particles: {counts}."
        if classes.filled < k:
            verdict += " The rest are empty, because no further difference held up on particles kept aside."
        figures = classes.figures | {
            "resolution_angstroms": min(entry["resolution_angstroms"] for entry in classes.table[: classes.filled])
        }
        return job.finish(verdict, figures | findings, [*classes.save_maps(job), sizes])
