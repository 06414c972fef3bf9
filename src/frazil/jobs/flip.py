"""`frazil flip`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from frazil.data import InputError, Poses
from frazil.formats.mrc import read_map, write_map
from frazil.formats.particles import read_particles
from frazil.imaging.symmetry import point_group
from frazil.jobs.diagnosis import DOUBT
from frazil.jobs.folder import running
from frazil.jobs.options import ImageRoot, JobFolder, OnProgress, Out, Overwrite
from frazil.jobs.particle_files import save_particles
from frazil.jobs.results import Result, read_result
from frazil.maps.resample import mirror
from frazil.report.figures import fsc_plot, map_slices, view_distribution
from frazil.report.surfaces import surfaces

_KEPT_FIGURES = (DOUBT, "resolution_angstroms", "particles", "box", "pixel_angstroms", "symmetry", "fsc", "class_table")
_MIRROR_Z = np.diag([1.0, 1.0, -1.0])


def flip(
    job: JobFolder,
    *,
    out: Out = None,
    image_root: ImageRoot = None,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
) -> Result:
    """Write a job's maps and poses in the other hand."""
    with running("flip", locals()) as flipping:
        source = read_result(job)
        names = [Path(name).name for name in source.summary["files"] if name.endswith(".mrc")]
        if not names:
            raise InputError(f"{source.folder} holds no maps. Give the folder of a job that made one.")
        maps = [read_map(source / name) for name in names]
        star = ["particles.star"] if "particles.star" in source.summary["files"] else []
        particles = read_particles(source / star[0], image_root) if star else None
        flipping.stacks = particles.images.paths if particles else []
        flipping.claim([*names, *star, "particles.cs"], [source / name for name in names + star])

        # Mirroring z would move the axes of T, I3 and I4. Inverting through the centre moves none.
        turns = point_group(source.summary.get("symmetry", "C1")).rotations
        keeps_axes = np.isclose((_MIRROR_Z @ turns @ _MIRROR_Z)[:, None], turns).all(axis=(2, 3)).any(axis=1).all()
        axes, reflection = ((0,), _MIRROR_Z) if keeps_axes else ((0, 1, 2), -np.eye(3))
        maps = [replace(density, values=mirror(density.values, axes)) for density in maps]
        for name, density in zip(names, maps, strict=True):
            write_map(flipping.path(name), density)
        figures = {name: source.summary[name] for name in _KEPT_FIGURES if name in source.summary}
        pictures = [surfaces({"Map": maps[0]}), map_slices(maps[0])]
        if "fsc" in figures:
            pictures.append(fsc_plot(figures["fsc"], maps[0].box_angstroms))
        if particles is not None and particles.poses is not None:
            # A projection does not change when the direction of view is reversed as well.
            poses = Poses(reflection @ particles.poses.rotations @ _MIRROR_Z, particles.poses.origins_angstroms)
            save_particles(flipping, particles, {}, poses)
            pictures.append(view_distribution(poses.rotations, turns))
        how = "mirrored in z" if keeps_axes else "inverted through the centre"
        return flipping.finish(f"The other hand of {source.folder}, {how}.", figures, pictures)
