"""`frazil simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter

from frazil.compute.progress import task
from frazil.data import InputError, Map, Real
from frazil.formats.models import is_model, read_atoms
from frazil.formats.mrc import new_stack, read_map, write_map
from frazil.formats.particles import write_new_particles
from frazil.imaging.grid import fast_even_size
from frazil.imaging.simulation import draw_truth, simulate_images
from frazil.jobs.folder import running
from frazil.jobs.map_files import numbered_maps
from frazil.jobs.options import (
    MapFile,
    OnProgress,
    Out,
    Overwrite,
    Seed,
    check_pixel_size,
    require,
)
from frazil.jobs.particle_files import LARGEST_BOX, SMALLEST_BOX
from frazil.jobs.results import Simulation
from frazil.maps.atoms import density_of, natural_centre, reach_angstroms
from frazil.maps.resample import regrid
from frazil.report.figures import view_distribution
from frazil.report.galleries import gallery
from frazil.report.surfaces import surfaces

_MODEL_PIXEL_ANGSTROMS = 2.0
_BOX_DIAMETERS = 1.4


def simulate(
    *structures: MapFile,
    n: Annotated[int, Parameter(name="-n")] = 1000,
    snr: float = 0.05,
    shares: Annotated[list[float] | None, Parameter(consume_multiple=True, negative=())] = None,
    box: int | None = None,
    pixel_size: float | None = None,
    bfactor: float = 100.0,
    shift: float = 3.0,
    defocus: tuple[float, float] = (10_000.0, 25_000.0),
    top_views: float = 0.0,
    noise: Literal["coloured", "white"] = "coloured",
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
) -> Simulation:
    """Make particle images with known parameters from maps or atomic models.

    Parameters
    ----------
    structures
        A map or an atomic model (PDB or mmCIF) for each state.
    n
        The number of particles.
    snr
        The signal's variance over the noise's, across the whole box. inf adds no noise.
    shares
        How common each state is. By default all are equally common.
    box
        The image size in pixels. By default the first map's, or 1.4 times the first model's diameter.
    pixel_size
        In Å. By default the first map's, or 2 for a model.
    bfactor
        The blur given to atomic models, in Å².
    shift
        The standard deviation of the particles' offsets in x and in y, in Å.
    defocus
        The least and the greatest underfocus, in Å.
    top_views
        The share of particles that are seen from about 15° around z. The rest have even views.
    noise
        Coloured noise is four times stronger at low resolution, as ice makes it.
    """
    with running("simulate", locals()) as job:
        if not structures:
            raise InputError("No structure was given. Name at least one map or atomic model.")
        paths = [Path(job.file(structure)) for structure in structures]
        require(n >= 1, "n", n, "at least 1")
        require(snr > 0, "snr", snr, "positive")
        require(0 <= top_views <= 1, "top-views", top_views, "from 0 to 1")
        require(0 <= shift < np.inf, "shift", shift, "0 or more")
        require(0 <= bfactor < np.inf, "bfactor", bfactor, "0 or more")
        require(0 <= defocus[0] <= defocus[1] < np.inf, "defocus", defocus, "two values in Å, the smaller first")
        check_pixel_size(pixel_size)
        odds = np.ones(len(structures)) if shares is None else np.array(shares, float)
        usable = odds.shape == (len(structures),) and (odds >= 0).all() and 0 < odds.sum() < np.inf
        require(bool(usable), "shares", shares, f"{len(structures)} numbers of 0 or more, one for each state")
        names = numbered_maps("state", len(structures))
        maps, pixel = _on_one_grid(paths, box, pixel_size, bfactor)
        job.claim([*names, "particles.mrcs", "particles.star"], paths)

        box = maps.shape[-1]
        truth = draw_truth(n, odds / odds.sum(), shift, defocus, top_views, job.rng)
        with new_stack(job.path("particles.mrcs"), n, box, pixel) as stack, task("Simulating", n) as advance:
            for rows, images in simulate_images(maps, pixel, truth, snr, noise == "coloured", job.rng):
                stack[rows] = images
                advance(len(images))
            pictures = [gallery(stack[:20], pixel, "Particles", "The first images.")]
        for name, values in zip(names, maps, strict=True):
            write_map(job.path(name), Map(values, pixel))
        pictures.append(surfaces({f"State {number}": Map(values, pixel) for number, values in enumerate(maps, 1)}))
        known = {
            "rlnMicrographName": np.array([f"micrograph{number + 1:05d}.mrc" for number in truth.micrographs]),
            "rlnClassNumber": truth.states + 1,
        }
        write_new_particles(job.path("particles.star"), "particles.mrcs", box, pixel, truth.ctf, truth.poses, known)
        pictures.append(view_distribution(truth.poses.rotations, np.eye(3)[None]))
        counts = np.bincount(truth.states, minlength=len(maps)).tolist()
        figures = {"particles": n, "box": box, "pixel_angstroms": pixel, "state_counts": counts}
        return job.finish(f"{n} particles, box {box}, {pixel:.4g} Å per pixel.", figures, pictures)


def _on_one_grid(paths: list[Path], box: int | None, pixel: float | None, bfactor: float) -> tuple[Real, float]:
    """All models move by the same vector, so that the states stay in register."""
    structures = [read_atoms(path) if is_model(path) else read_map(path, pixel) for path in paths]
    centre = next((natural_centre(atoms) for atoms in structures if not isinstance(atoms, Map)), np.zeros(3))
    first = structures[0]
    if isinstance(first, Map):
        pixel = pixel or first.pixel_angstroms
        natural_box = round(max(first.values.shape) * first.pixel_angstroms / pixel)
    else:
        pixel = pixel or _MODEL_PIXEL_ANGSTROMS
        natural_box = max(fast_even_size(2 * _BOX_DIAMETERS * reach_angstroms(first, centre) / pixel + 1), SMALLEST_BOX)
    box = natural_box if box is None else box
    require(SMALLEST_BOX <= box <= LARGEST_BOX, "box", box, f"from {SMALLEST_BOX} to {LARGEST_BOX}")
    maps = []
    for path, given in zip(paths, structures, strict=True):
        if not isinstance(given, Map) and (width := 2 * reach_angstroms(given, centre)) > box * pixel:
            raise InputError(f"{path} needs a box of {width:.0f} Å, and it is {box * pixel:.0f} Å. Raise --box.")
        maps.append(
            regrid(given, box, pixel) if isinstance(given, Map) else density_of(given, centre, box, pixel, bfactor)
        )
        if not maps[-1].any():
            raise InputError(f"{path} is zero everywhere. Check the job that wrote it.")
    return np.stack(maps), pixel
