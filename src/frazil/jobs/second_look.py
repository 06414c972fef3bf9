"""Whether a class of low quality is junk, or real particles in a view that shows little detail."""

from dataclasses import replace
from typing import Any

import numpy as np

from frazil.bayes.em import OneStep
from frazil.bayes.model import Step
from frazil.bayes.quality import GOOD_QUALITY
from frazil.imaging.symmetry import Symmetry
from frazil.jobs.budget import Workload
from frazil.jobs.classes import good_classes
from frazil.jobs.folder import Job
from frazil.jobs.options import FilePath, Reading
from frazil.jobs.particle_files import load_for_alignment
from frazil.jobs.results import Result
from frazil.jobs.rounds import Rounds
from frazil.jobs.starting import BlurredReference, pose_problem

_GOOD_SAMPLE, _SAMPLE_PER_CLASS = 400, 60
_CYCLES_PER_BOX = 16
_USUAL_QUANTILES = 0.2, 0.8
# A blob of ice with the right contrast fits a coarse map too, but has no detail at all.
_LEAST_QUALITY = 0.15


def doubtful_classes(table: list[dict[str, Any]]) -> list[int]:
    return [entry["number"] for entry in table if _LEAST_QUALITY <= entry["quality"] < GOOD_QUALITY]


def classes_that_fit(job: Job, source: Result, reading: Reading, ref: FilePath, symmetry: Symmetry) -> list[int]:
    """Of a job's doubtful classes, those whose typical particle fits the map as the good classes' particles do."""
    table = source.summary["class_table"]
    if not (doubtful := doubtful_classes(table)):
        return []
    loaded = load_for_alignment(source / "particles.star", reading, Workload("first maps"))
    given, numbers = loaded.usable, loaded.usable.table["rlnClassNumber"].astype(int)
    good = np.isin(numbers, good_classes(table))
    groups = [(good, _GOOD_SAMPLE), *((numbers == number, _SAMPLE_PER_CLASS) for number in doubtful)]
    rows = np.sort(np.concatenate([job.rng.permutation(np.flatnonzero(own))[:most] for own, most in groups]))
    cycles = min(_CYCLES_PER_BOX, given.box // 3)
    reference = BlurredReference.load(ref, given.box * given.pixel_angstroms / cycles, given)
    sample = replace(loaded, usable=given.take(rows))
    problem = pose_problem(job, sample, np.zeros(len(rows), int), symmetry, reference.width, power_factor=4)
    rounds, everyone = Rounds(job.checkpoints), np.arange(len(rows))
    if (state := reference.start(problem, None, job.rng, rounds)) is None:
        return []
    rounds(state, OneStep(Step("Matching the map", everyone, everyone >= 0, state.model.last_shell, quiet=True)))
    # Ice holds less of the map than a particle does, and an aggregate more.
    misfit = state.posteriors.misfit
    low, high = np.quantile(misfit[good[rows]], _USUAL_QUANTILES)
    return [number for number in doubtful if low <= np.median(misfit[numbers[rows] == number]) <= high]
