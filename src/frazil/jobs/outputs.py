"""What the EM jobs write: the figures of their problem, and half maps."""

from typing import Any

import numpy as np

from frazil.bayes.em import State
from frazil.bayes.model import Problem
from frazil.compute.progress import stage
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.jobs.diagnosis import check_nyquist, check_views
from frazil.jobs.folder import Job
from frazil.jobs.resources import resource_figures
from frazil.maps.fsc import crossing
from frazil.maps.masks import sphere_mask
from frazil.report.figures import fsc_plot, map_slices, view_distribution
from frazil.report.picture import Picture
from frazil.report.surfaces import surfaces

MAP_FILES = ["map.mrc", "half1.mrc", "half2.mrc"]


def problem_figures(problem: Problem) -> dict[str, Any]:
    spectra = problem.spectra
    return {
        "particles": len(spectra),
        "box": spectra.plane.box,
        "pixel_angstroms": spectra.pixel_angstroms,
        "symmetry": problem.symmetry.name,
        "diameter_angstroms": problem.diameter_boxes * spectra.box_angstroms,
        **resource_figures(),
    }


def save_reconstruction(job: Job, state: State) -> tuple[dict[str, Any], list[Picture]]:
    """Write the three maps. Returns the figures for the summary and the pictures for the report."""
    problem, model, spectra = state.problem, state.model, state.problem.spectra
    assert model.joined is not None
    curve, rotations = model.signal_shares[0], state.posteriors.best["rotation"]
    maps = [Map(values, spectra.pixel_angstroms) for values in (model.joined, *model.maps[:, 0])]
    with stage("write"):
        for name, density in zip(MAP_FILES, maps, strict=True):
            write_map(job.path(name), density)
    figures = {
        "resolution_angstroms": spectra.box_angstroms / min(crossing(curve), spectra.plane.box / 2),
        **problem_figures(problem),
        "fsc": {"halves": np.round(curve, 4)},
    }
    check_nyquist(figures["resolution_angstroms"], spectra.pixel_angstroms)
    with stage("directional FSC"):
        sphere = sphere_mask(model.joined.shape, problem.diameter_boxes)
        directions, by_direction = check_views(maps[1], maps[2], sphere, crossing(curve))
    with stage("report"):
        pictures = [
            surfaces({"Map": maps[0]}),
            fsc_plot({"halves": curve}, spectra.box_angstroms),
            view_distribution(rotations, problem.symmetry.rotations),
            *by_direction,
            map_slices(maps[0]),
        ]
    return figures | directions, pictures
