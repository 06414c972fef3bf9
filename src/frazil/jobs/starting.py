"""From a job's checked input to the state that its EM starts in."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from frazil.bayes.abinitio import first_maps
from frazil.bayes.em import State
from frazil.bayes.model import Problem
from frazil.bayes.start import blurred_reference, diameter_from_images, reconstruct_from, reference_start
from frazil.data import Index, InputError, Particles, Poses, Real
from frazil.imaging.symmetry import Symmetry
from frazil.jobs.folder import Job
from frazil.jobs.map_files import fitted_map
from frazil.jobs.options import FilePath, require
from frazil.jobs.particle_files import Loaded
from frazil.jobs.rounds import Rounds
from frazil.maps.masks import diameter_boxes

_LEAST_WIDTH_RATIO = 0.5
NO_MATCH = (
    "The images match the reference no better than noise would. "
    "Check the reference, its voxel size and the particles' pixel size."
)

log = logging.getLogger(__name__)


def pose_problem(
    job: Job, loaded: Loaded, halves: Index, symmetry: Symmetry, width: float | None, **more: Any
) -> Problem:
    """Read the images. `width` is the diameter in boxes, if it is known."""
    given, spectra = loaded.usable, loaded.spectra(job)
    width = width or diameter_from_images(spectra)
    if width > loaded.allowance.widest_boxes:
        raise InputError(
            f"The particle is about {width * spectra.box_angstroms:.0f} Å across, and the memory allows for "
            f"{loaded.allowance.widest_boxes * spectra.box_angstroms:.0f} Å. Raise --memory, or give its --diameter."
        )
    grid = f"box {given.box}, {given.pixel_angstroms:.4g} Å per pixel"
    log.info("%d particles, %s, %s, diameter %.0f Å.", len(given), grid, symmetry.name, width * spectra.box_angstroms)
    return Problem(spectra, halves, symmetry, width, **more)


def search_first_maps(
    problem: Problem, classes: int, rng: np.random.Generator, rounds: Rounds
) -> tuple[State, dict[str, Any]]:
    state, starts, confirmed = first_maps(problem, classes, rng, rounds)
    if not confirmed:
        log.warning(
            "No two of %d random starts agreed, so the first map may be wrong. Remove junk with classify2d.", starts
        )
    return state, {"starts": starts, "confirmed": confirmed}


@dataclass(frozen=True)
class BlurredReference:
    """Holds nothing beyond `radius`, in shells. With no `values`, they are still to be found from the particles.

    `width` is the molecule's diameter in boxes.
    """

    radius: float
    values: Real | None = None
    width: float | None = None

    @classmethod
    def load(cls, path: FilePath | None, resolution_angstroms: float, given: Particles) -> BlurredReference:
        box_angstroms = given.box * given.pixel_angstroms
        coarsest = 0.7 * box_angstroms
        require(
            0 < resolution_angstroms <= coarsest,
            "initial-resolution",
            resolution_angstroms,
            f"from 0 to {coarsest:.0f} Å",
        )
        radius = box_angstroms / resolution_angstroms
        if not path:
            return cls(radius)
        values = blurred_reference(fitted_map(path, given.box, given.pixel_angstroms), radius)
        return cls(radius, values, diameter_boxes(values))

    def start(self, problem: Problem, poses: Poses | None, rng: np.random.Generator, rounds: Rounds) -> State | None:
        """None if the images do not match it."""
        values = self.values
        if values is None and poses is not None:
            joined = reconstruct_from(problem, poses, rng, rounds).model.joined
            assert joined is not None
            values = blurred_reference(joined, self.radius)
        elif values is None:
            log.info("There is no reference, so one is searched for. Its hand is arbitrary: see frazil flip.")
            found = search_first_maps(replace(problem, fixed_poses=False), 1, rng, rounds)[0]
            values = blurred_reference(found.model.maps[0, 0], self.radius)
        rounds.history.clear()
        state, width = reference_start(problem, values, self.radius, poses, rng), self.width
        if (
            state
            and width
            and poses is None
            and width < _LEAST_WIDTH_RATIO * (seen := diameter_from_images(problem.spectra))
        ):
            angstroms = problem.spectra.box_angstroms
            raise InputError(
                f"The molecule in the reference is {width * angstroms:.0f} Å across, and the particles are about "
                f"{seen * angstroms:.0f} Å. Correct the voxel size in the reference's header, or leave out --ref."
            )
        return state
