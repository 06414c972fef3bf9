"""`frazil abinitio`."""

from typing import Unpack

import numpy as np

from frazil.bayes.abinitio import assign_all
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.classes import save_assignments
from frazil.jobs.folder import running
from frazil.jobs.map_files import numbered_maps
from frazil.jobs.options import (
    Classes,
    Diameter,
    OnProgress,
    Out,
    Overwrite,
    ParticleFile,
    Seed,
    Settings,
    Sym,
    diameter_in_boxes,
)
from frazil.jobs.particle_files import load_for_alignment
from frazil.jobs.results import FirstMaps
from frazil.jobs.rounds import Rounds
from frazil.jobs.starting import pose_problem, search_first_maps
from frazil.maps.masks import sphere_mask
from frazil.report.figures import class_sizes_by_round, view_distribution


def abinitio(
    particles: ParticleFile,
    *,
    k: Classes = 1,
    sym: Sym = "C1",
    diameter: Diameter = None,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Settings],
) -> FirstMaps:
    """Find a first map, or several, from the particles alone."""
    with running("abinitio", locals()) as job:
        particles = job.file(particles)
        work = Workload("first maps", k, diameter_angstroms=diameter)
        symmetry, loaded = point_group(sym), load_for_alignment(particles, settings, work)
        given = loaded.usable
        width = diameter_in_boxes(diameter, given)
        loaded.claim(job, ["map.mrc", *numbered_maps("class", k), "particles.star"], [])

        problem, rounds = pose_problem(job, loaded, np.zeros(len(given), int), symmetry, width), Rounds(job.checkpoints)
        state, findings = search_first_maps(problem, k, job.rng, rounds)
        assign_all(state, rounds)

        classes = save_assignments(job, given, state, k)
        classes.maps[:] *= sphere_mask(classes.maps.shape[1:], problem.diameter_boxes)
        best = int(np.argmax([entry["particles"] * entry["quality"] ** 2 for entry in classes.table]))
        write_map(job.path("map.mrc"), Map(classes.maps[best], given.pixel_angstroms))
        poses = state.posteriors.best[state.posteriors.best["class_index"] == best]
        pictures = [*classes.save_maps(job), view_distribution(poses["rotation"], symmetry.rotations)]
        if k > 1:
            pictures.append(class_sizes_by_round([entry["class_shares"] for entry in rounds.history]))
        resolution = classes.table[best]["resolution_angstroms"]
        support = "which a second random start confirmed" if findings["confirmed"] else "which no other start confirmed"
        verdict = (
            f"A first map at about {resolution:.0f} Å from {len(poses)} particles, {support}. Its hand is arbitrary."
        )
        figures = classes.figures | {"resolution_angstroms": resolution, "best_class": best + 1}
        return job.finish(verdict, figures | findings, pictures)
