"""`frazil reconstruct`."""

import logging
from typing import Unpack

from frazil.bayes.start import reconstruct_from
from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.diagnosis import resolution_verdict
from frazil.jobs.folder import running
from frazil.jobs.options import (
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
from frazil.jobs.outputs import MAP_FILES, save_reconstruction
from frazil.jobs.particle_files import load_particles, split_halves
from frazil.jobs.results import Reconstruction
from frazil.jobs.rounds import Rounds
from frazil.jobs.starting import pose_problem

log = logging.getLogger(__name__)


def reconstruct(
    particles: ParticleFile,
    *,
    sym: Sym = "C1",
    diameter: Diameter = None,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Settings],
) -> Reconstruction:
    """Make a map and its halves from particles with known poses."""
    with running("reconstruct", locals()) as job:
        particles = job.file(particles)
        symmetry = point_group(sym)
        work = Workload("half maps", diameter_angstroms=diameter)
        loaded = load_particles(particles, settings, work, fewest=2, posed=True)
        given = loaded.usable
        assert given.poses is not None
        width, halves = diameter_in_boxes(diameter, given), split_halves(loaded, job.rng)
        loaded.claim(job, MAP_FILES, [])
        if (given.halves < 0).any():
            log.warning(
                "%s does not give every particle a half set. If its poses were refined against one map, "
                "the halves made here are not independent and their FSC is too high.",
                particles,
            )
        problem = pose_problem(job, loaded, halves, symmetry, width)
        figures, pictures = save_reconstruction(
            job, reconstruct_from(problem, given.poses, job.rng, Rounds(job.checkpoints))
        )
        return job.finish(resolution_verdict(figures["resolution_angstroms"], given.pixel_angstroms), figures, pictures)
