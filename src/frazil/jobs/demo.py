"""`frazil demo`."""

import shutil

import numpy as np

from frazil.data import Map
from frazil.formats.mrc import read_map, write_map
from frazil.formats.particles import read_particles
from frazil.imaging.symmetry import point_group
from frazil.jobs.folder import running
from frazil.jobs.options import Out, Overwrite, Seed
from frazil.jobs.postprocess import postprocess
from frazil.jobs.refine import refine
from frazil.jobs.results import Result
from frazil.jobs.simulate import simulate
from frazil.maps.atoms import density_of, natural_centre
from frazil.maps.specimen import helix_bundles
from frazil.report.figures import fsc_plot, gallery, map_slices, view_distribution

_SYMMETRY, _BOX, _PIXEL_ANGSTROMS, _BFACTOR, _PARTICLES, _SNR = "C3", 80, 2.5, 350.0, 2000, 0.04


def demo(*, out: Out = None, seed: Seed = 0, overwrite: Overwrite = False) -> Result:
    """Simulate a made-up specimen, refine it and postprocess it."""
    with running("demo", locals()) as job:
        job.claim(["specimen.mrc", "map.mrc", "simulate", "refine", "postprocess"], [])
        symmetry = point_group(_SYMMETRY)
        atoms = helix_bundles(symmetry, job.rng)
        values = density_of(atoms, natural_centre(atoms), _BOX, _PIXEL_ANGSTROMS, _BFACTOR)
        # The steps are jobs of their own, and need their input under its real name.
        write_map(draft := job.path("specimen.mrc"), Map(values, _PIXEL_ANGSTROMS))
        shutil.copyfile(draft, specimen := job.folder / "specimen.mrc")

        images = simulate(specimen, n=_PARTICLES, snr=_SNR, out=job.folder / "simulate", seed=seed, overwrite=True)
        star = images / "particles.star"
        refined = refine(star, ref=specimen, sym=_SYMMETRY, out=job.folder / "refine", seed=seed, overwrite=True)
        halves = refined / "half1.mrc", refined / "half2.mrc"
        final = postprocess(*halves, against=specimen, out=job.folder / "postprocess", seed=seed, overwrite=True)

        write_map(job.path("map.mrc"), density := read_map(final / "map.mrc"))
        particles = read_particles(refined / "particles.star")
        assert particles.poses is not None
        pictures = [
            gallery(particles.images.read(np.arange(16)), "Particles", f"The first of {_PARTICLES} simulated images."),
            map_slices(density, "Sharpened map"),
            fsc_plot(final.summary["fsc"], density.box_angstroms),
            view_distribution(particles.poses.rotations, symmetry.rotations),
        ]
        figures = {name: final.summary[name] for name in ("resolution_angstroms", "against_resolution_angstroms")}
        return job.finish(final.summary["verdict"], figures, pictures)
