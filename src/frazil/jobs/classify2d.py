"""`frazil classify2d`."""

from typing import Unpack

import numpy as np

from frazil.bayes.quality import GOOD_QUALITY
from frazil.bayes.start import random_start
from frazil.formats.mrc import new_stack
from frazil.imaging.symmetry import point_group
from frazil.jobs.classes import classify, save_assignments
from frazil.jobs.folder import running
from frazil.jobs.options import Classes, Diameter, Out, Overwrite, ParticleFile, Seed, Settings, diameter_in_boxes
from frazil.jobs.particle_files import load_for_alignment
from frazil.jobs.results import Result
from frazil.jobs.rounds import Rounds
from frazil.jobs.starting import pose_problem
from frazil.maps.masks import sphere_mask
from frazil.report.figures import gallery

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
    **settings: Unpack[Settings],
) -> Result:
    """Sort particles into 2D class averages, with no reference."""
    with running("classify2d", locals()) as job:
        loaded = load_for_alignment(particles, settings, classes=k)
        given = loaded.usable
        width = diameter_in_boxes(diameter, given)
        loaded.claim(job, ["classes.mrcs", "particles.star"], [])

        one_set, rounds = np.zeros(len(given), int), Rounds(job.checkpoints)
        problem = pose_problem(job, given, one_set, point_group("C1"), width, power_factor=_POWER_FACTOR)
        state = random_start(problem, min(k, max(k // _CLASSES_PER_SEED, 4)), True, job.rng, rounds)
        findings, sizes = classify(state, k, True, rounds)

        classes = save_assignments(job, given, state, k)
        averages = (classes.maps * sphere_mask(classes.maps.shape[1:], problem.diameter_boxes))[:, 0]
        with new_stack(job.path("classes.mrcs"), k, given.box, given.pixel_angstroms) as stack:
            stack[:] = averages
        shown, table = averages[: classes.filled], classes.table[: classes.filled]
        labels = ["{number}: {particles}\nq {quality:.2f}".format(**entry) for entry in table]
        caption = "Class number, particles and quality. Each class has its own grey scale."
        picture = gallery(
            shown / (np.abs(shown).max(axis=(1, 2), keepdims=True) + 1e-30), "Class averages", caption, labels
        )
        good = [entry["particles"] for entry in table if entry["quality"] >= GOOD_QUALITY]
        verdict = (
            f"{classes.filled} of {k} classes hold particles. {len(good)} look good, with {sum(good)} of {len(given)}."
        )
        return job.finish(verdict, classes.figures | findings, [picture, sizes])
