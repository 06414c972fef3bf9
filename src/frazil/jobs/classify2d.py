"""`frazil classify2d`."""

from typing import Unpack

import numpy as np

from frazil.bayes.start import random_start
from frazil.formats.mrc import new_stack
from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.classes import classify, good_classes, save_assignments
from frazil.jobs.folder import running
from frazil.jobs.options import (
    Classes,
    Diameter,
    OnProgress,
    Out,
    Overwrite,
    ParticleFile,
    Seed,
    Settings,
    diameter_in_boxes,
)
from frazil.jobs.particle_files import load_for_alignment
from frazil.jobs.results import Classes2d
from frazil.jobs.rounds import Rounds
from frazil.jobs.starting import pose_problem
from frazil.maps.masks import sphere_mask
from frazil.report.galleries import class_gallery

_POWER_FACTOR = 3.0
_CLASSES_PER_SEED = 5


def classify2d(
    particles: ParticleFile,
    *,
    k: Classes,
    diameter: Diameter = None,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Settings],
) -> Classes2d:
    """Sort particles into 2D class averages, with no reference."""
    with running("classify2d", locals()) as job:
        particles = job.file(particles)
        work = Workload("2D classes", k, diameter_angstroms=diameter)
        loaded = load_for_alignment(particles, settings, work)
        given = loaded.usable
        width = diameter_in_boxes(diameter, given)
        loaded.claim(job, ["classes.mrcs", "particles.star"], [])

        one_set, rounds = np.zeros(len(given), int), Rounds(job.checkpoints)
        problem = pose_problem(job, loaded, one_set, point_group("C1"), width, power_factor=_POWER_FACTOR)
        state = random_start(problem, min(k, max(k // _CLASSES_PER_SEED, 4)), True, job.rng, rounds)
        findings, sizes = classify(state, k, True, rounds)

        classes = save_assignments(job, given, state, k)
        averages = (classes.maps * sphere_mask(classes.maps.shape[1:], problem.diameter_boxes))[:, 0]
        with new_stack(job.path("classes.mrcs"), k, given.box, given.pixel_angstroms) as stack:
            stack[:] = averages
        numbers = good_classes(classes.table)
        picture = class_gallery(averages, given.pixel_angstroms, classes.table, numbers, job.folder)
        good = [classes.table[number - 1]["particles"] for number in numbers]
        verdict = (
            f"{classes.filled} of {k} classes hold particles. {len(good)} look good, with {sum(good)} of {len(given)}."
        )
        return job.finish(verdict, classes.figures | findings, [picture, sizes])
