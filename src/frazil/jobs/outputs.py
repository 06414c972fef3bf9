"""What `refine` and `reconstruct` both write."""

from typing import Any

import numpy as np

from frazil.bayes.model import Problem
from frazil.bayes.refinement import Reconstruction
from frazil.compute.progress import stage
from frazil.data import Map, Real
from frazil.formats.mrc import write_map
from frazil.jobs.folder import Job
from frazil.maps.fsc import crossing
from frazil.report.figures import Picture, fsc_plot, map_slices, view_distribution

MAP_FILES = ["map.mrc", "half1.mrc", "half2.mrc"]


def resolution_verdict(resolution_angstroms: float, pixel_angstroms: float) -> str:
    at_limit = resolution_angstroms < 2.05 * pixel_angstroms
    return f"Resolution {resolution_angstroms:.2f} Å (FSC 0.143{', the limit of these pixels' if at_limit else ''})."


def save_reconstruction(
    job: Job, problem: Problem, result: Reconstruction, rotations: Real
) -> tuple[dict[str, Any], list[Picture]]:
    """Write the three maps. Returns the figures for the summary and the pictures for the report."""
    spectra = problem.spectra
    maps = [Map(values, spectra.pixel_angstroms) for values in (result.joined, *result.halves)]
    with stage("write"):
        for name, density in zip(MAP_FILES, maps, strict=True):
            write_map(job.path(name), density)
    figures = {
        "resolution_angstroms": spectra.box_angstroms / min(crossing(result.fsc), spectra.plane.box / 2),
        "particles": len(spectra),
        "box": spectra.plane.box,
        "pixel_angstroms": spectra.pixel_angstroms,
        "symmetry": problem.symmetry.name,
        "fsc": {"halves": np.round(result.fsc, 4)},
    }
    with stage("report"):
        pictures = [
            fsc_plot({"halves": result.fsc}, spectra.box_angstroms),
            map_slices(maps[0]),
            view_distribution(rotations, problem.symmetry.rotations),
        ]
    return figures, pictures
