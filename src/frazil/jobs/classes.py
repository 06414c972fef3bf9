"""What the jobs that make classes have in common: converging, ranking and saving."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from frazil.bayes.classification import MAX_ROUNDS, ClassificationSchedule, keep_classes
from frazil.bayes.em import State
from frazil.bayes.quality import GOOD_QUALITY, class_quality, resolution_shells
from frazil.compute.progress import stage
from frazil.data import Map, Particles, Real
from frazil.formats.mrc import write_map
from frazil.jobs.folder import Job
from frazil.jobs.map_files import numbered_maps
from frazil.jobs.outputs import problem_figures
from frazil.jobs.particle_files import save_particles
from frazil.jobs.rounds import Rounds
from frazil.maps.resample import resize
from frazil.report.figures import class_sizes_by_round, map_slices
from frazil.report.picture import Picture
from frazil.report.surfaces import surfaces

log = logging.getLogger(__name__)


def classify(state: State, count: int, global_search: bool, rounds: Rounds) -> tuple[dict[str, Any], Picture]:
    rounds.history.clear()
    schedule = ClassificationSchedule(state, count, global_search)
    rounds(state, schedule)
    if not schedule.converged:
        log.warning("The classes did not converge. Particles were still changing class after %d rounds.", MAX_ROUNDS)
    sizes = class_sizes_by_round([entry["class_shares"] for entry in rounds.history])
    return {"converged": schedule.converged, "rounds": rounds.history}, sizes


def good_classes(table: list[dict[str, Any]]) -> list[int]:
    return [entry["number"] for entry in table if entry["quality"] >= GOOD_QUALITY]


@dataclass(frozen=True)
class Classes:
    """A table row and a map on the particles' grid for every class asked for, the largest first. Empty maps are 0."""

    table: list[dict[str, Any]]
    maps: Real
    figures: dict[str, Any]

    @property
    def filled(self) -> int:
        return sum(entry["particles"] > 0 for entry in self.table)

    def label(self, index: int) -> str:
        return "{number}: {particles} particles, {resolution_angstroms:.1f} Å, quality {quality:.2f}".format(
            **self.table[index]
        )

    def save_maps(self, job: Job) -> list[Picture]:
        densities = [Map(values, self.figures["pixel_angstroms"]) for values in self.maps]
        for name, density in zip(numbered_maps("class", len(densities)), densities, strict=True):
            write_map(job.path(name), density)
        viewer = surfaces({f"Class {index + 1}": densities[index] for index in range(self.filled)}, "Classes")
        return [viewer, *(map_slices(densities[index], f"Class {self.label(index)}") for index in range(self.filled))]


@stage("write")
def save_assignments(job: Job, given: Particles, state: State, count: int) -> Classes:
    """Number the classes by size, and write `particles.star`."""
    assigned = np.bincount(state.posteriors.best["class_index"], minlength=len(state.model.class_shares))
    order = np.argsort(-assigned, kind="stable")
    keep_classes(state, order)
    model, spectra = state.model, state.problem.spectra
    poses = None if state.problem.fixed_poses else state.posteriors.best_poses(spectra.box_angstroms)
    save_particles(job, given, {"rlnClassNumber": state.posteriors.best["class_index"] + 1}, poses)

    table = [
        {"number": k + 1, "particles": 0, "weight": 0.0, "resolution_angstroms": None, "quality": 0.0}
        for k in range(count)
    ]
    maps = np.zeros((count, 1 if model.flat else given.box, given.box, given.box), np.float32)
    radii, qualities = np.minimum(resolution_shells(model), given.box / 2), class_quality(model)
    for k, members in enumerate(assigned[order].tolist()):
        table[k] |= {"particles": members, "weight": float(model.class_shares[k] * len(given))}
        if members:
            table[k] |= {"resolution_angstroms": spectra.box_angstroms / radii[k], "quality": float(qualities[k])}
            maps[k] = resize(model.maps[0, k], given.box)
    return Classes(table, maps, problem_figures(state.problem) | {"class_table": table})
