"""`frazil reconstruct`."""

import logging
import math
from typing import Unpack

from frazil.bayes.model import Problem
from frazil.bayes.start import reconstruct_from
from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.folder import running
from frazil.jobs.options import (
    OnProgress,
    Out,
    Overwrite,
    ParticleFile,
    Seed,
    Settings,
    Sym,
)
from frazil.jobs.outputs import MAP_FILES, resolution_verdict, save_reconstruction
from frazil.jobs.particle_files import load_particles, split_halves
from frazil.jobs.results import Reconstruction
from frazil.jobs.rounds import Rounds

log = logging.getLogger(__name__)


def reconstruct(
    particles: ParticleFile,
    *,
    sym: Sym = "C1",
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
        work = Workload("half maps", diameter_angstroms=math.inf)
        loaded = load_particles(particles, settings, work, fewest=2, posed=True)
        given = loaded.usable
        assert given.poses is not None
        halves = split_halves(loaded, job.rng)
        loaded.claim(job, MAP_FILES, [])
        if (given.halves < 0).any():
            log.warning(
                "%s does not give every particle a half set. If its poses were refined against one map, "
                "the halves made here are not independent and their FSC is too high.",
                particles,
            )
        problem = Problem(loaded.spectra(job), halves, symmetry, diameter_boxes=1.0)
        figures, pictures = save_reconstruction(
            job, reconstruct_from(problem, given.poses, job.rng, Rounds(job.checkpoints))
        )
        return job.finish(resolution_verdict(figures["resolution_angstroms"], given.pixel_angstroms), figures, pictures)
