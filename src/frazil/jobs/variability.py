"""`frazil variability`."""

import logging
import re
from typing import Any, Unpack

import numpy as np

from frazil.compute.progress import stage
from frazil.covariance.analysis import Variability, analyse
from frazil.covariance.band import mixed
from frazil.covariance.dataset import Dataset
from frazil.covariance.mean import Mean, estimate_mean
from frazil.data import InputError, Map, Particles, Poses, Real, Table
from frazil.formats.mrc import write_map
from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.folder import Job, running
from frazil.jobs.map_files import fitted_mask, numbered_maps
from frazil.jobs.options import (
    Diameter,
    OnProgress,
    OptionalMap,
    Out,
    Overwrite,
    ParticleFile,
    Seed,
    Settings,
    Sym,
    diameter_in_boxes,
    require,
)
from frazil.jobs.particle_files import load_particles, save_particles, split_halves
from frazil.jobs.resources import resource_figures
from frazil.jobs.results import Variation
from frazil.maps.fsc import crossing
from frazil.maps.masks import sphere_mask
from frazil.maps.resample import resize
from frazil.report.figures import map_slices
from frazil.report.picture import Picture
from frazil.report.surfaces import surfaces
from frazil.report.variability import change_slices, coordinate_plots, eigenvalue_histogram, rank_plot

FEWEST_PARTICLES, MOST_COMPONENTS, FRAMES = 200, 30, 11
_SMALLEST_MASK_VOXELS = 100
_FILES = ["mean.mrc", "variance.mrc", "mask.mrc", "coordinates.npy", "uncertainties.npy", "particles.star"]
_MOVIE = "movie.cxc"
_VARYING_FILES = re.compile(rf"(eigen|class|frame)\d{{3}}\.mrc|{re.escape(_MOVIE)}")

log = logging.getLogger(__name__)


def variability(
    particles: ParticleFile,
    *,
    sym: Sym = "C1",
    diameter: Diameter = None,
    mask: OptionalMap = None,
    components: int = 6,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Settings],
) -> Variation:
    """Count the states and find the motions of particles with known poses.

    Parameters
    ----------
    mask
        Look for change in this part of the map only. By default, a sphere of the particle's diameter.
    components
        The most components to report. The data decide how many there are.
    """
    with running("variability", locals()) as job:
        particles, mask = job.file(particles), job.file(mask)
        symmetry = point_group(sym)
        require(1 <= components <= MOST_COMPONENTS, "components", components, f"from 1 to {MOST_COMPONENTS}")
        work = Workload("components", components, len(symmetry), diameter)
        loaded = load_particles(particles, settings, work, FEWEST_PARTICLES, posed=True)
        given = loaded.usable
        assert given.poses is not None
        width = diameter_in_boxes(diameter, given)
        focus = fitted_mask(mask, given.box, given.pixel_angstroms) if mask else None
        if focus is not None and focus.sum() < _SMALLEST_MASK_VOXELS:
            raise InputError(f"{mask} keeps {focus.sum():.0f} voxels. Widen it to {_SMALLEST_MASK_VOXELS} or more.")
        halves = split_halves(loaded, job.rng)
        if (fewest := np.bincount(halves).min()) < FEWEST_PARTICLES // 4:
            raise InputError(f"{particles}: one rlnRandomSubset has only {fewest} rows. Remove it to get a new split.")
        # How many maps there will be is not known yet, so any that could be in the way is claimed.
        in_the_way = [path.name for path in job.folder.glob("*") if _VARYING_FILES.fullmatch(path.name)]
        loaded.claim(job, [*_FILES, *in_the_way], [mask])

        spectra, remember = loaded.spectra(job), job.checkpoints.remember
        data, mean = estimate_mean(spectra, given.poses, halves, given.molecules, symmetry, width, remember)
        if crossing(mean.fsc) < 4:
            log.warning("The half sets hardly agree on the mean, so the poses are in doubt. Refine the particles.")
        region = sphere_mask((given.box,) * 3, data.diameter_boxes) if focus is None else focus
        found = analyse(data, mean, region, components, job.rng, remember)
        if found.validation.rank > components:
            log.warning("More than %d components stand clear of the noise. Raise --components.", components)

        mean_map = resize(mean.values, given.box)
        _save(job, given, data, mean_map, region, found)
        with stage("report"):
            pictures = _pictures(data, mean_map, found)
        return job.finish(_verdict(found), _figures(data, mean, found), pictures)


def _outcome(found: Variability) -> str:
    return "homogeneous" if not found.rank else "states" if len(found.states.shares) > 1 else "continuum"


def _verdict(found: Variability) -> str:
    shares = found.states.shares
    findings = {
        "homogeneous": "no variation stands clear of the noise. As far as these images show, there is one state.",
        "states": f"{len(shares)} states, with {', '.join(f'{share:.0%}' for share in shares)} of the particles.",
        "continuum": "a continuum, or states too close for these images to separate.",
    }
    # C rigid states span C - 1 components at most.
    remainder = " More variation remains within them." if 1 < len(shares) <= found.rank else ""
    return f"Rank {found.rank}: {findings[_outcome(found)]}{remainder}"


@stage("write")
def _save(job: Job, given: Particles, data: Dataset, mean: Real, mask: Real, found: Variability) -> None:
    frames = numbered_maps("frame", FRAMES if _outcome(found) == "continuum" else 0)
    eigen, classes = numbered_maps("eigen", len(found.eigenvolumes)), numbered_maps("class", len(found.states.shares))
    maps = {"mean.mrc": mean, "variance.mrc": np.square(found.eigenvolumes[: found.rank]).sum(axis=0), "mask.mrc": mask}
    for name, values in (maps | dict(zip(eigen, found.eigenvolumes, strict=True))).items():
        write_map(job.path(name), Map(values, given.pixel_angstroms))
    places = [*found.states.centres, *(found.path(FRAMES) if frames else [])]
    for name, place in zip(classes + frames, places, strict=True):
        write_map(job.path(name), Map(mean + mixed(place, found.eigenvolumes), given.pixel_angstroms))
    if frames:
        job.path(_MOVIE).write_text(_movie_script(frames, mean), "utf-8")
    for name, values in (("coordinates.npy", found.coordinates), ("uncertainties.npy", found.uncertainties)):
        np.save(job.path(name), values.astype(np.float32))
    columns = {"rlnClassNumber": found.states.classes + 1, "rlnMaxValueProbDistribution": found.states.probabilities}
    _save_copies(job, given, data, columns)


def _movie_script(frames: list[str], mean: Real) -> str:
    """ChimeraX runs a command file in the file's own folder, so the names need no path."""
    lines = [
        f"open {' '.join(frames)} vseries true",
        f"volume #1 level {0.3 * np.quantile(mean, 0.999):.4g}",
        "vseries play #1 direction oscillate loop true maxFrameRate 10",
    ]
    return "\n".join(lines) + "\n"


def _save_copies(job: Job, given: Particles, data: Dataset, columns: Table) -> None:
    """A row for each symmetry copy, with a particle's copies next to each other."""
    copies = np.arange(len(data))
    rows = data.particles_of(copies)
    turned = Poses(data.rotations_of(copies), data.poses.origins_angstroms[rows]) if len(data.symmetry) > 1 else None
    save_particles(job, given.take(rows), columns | {"rlnRandomSubset": data.halves[rows] + 1}, turned)


def _figures(data: Dataset, mean: Mean, found: Variability) -> dict[str, Any]:
    box_angstroms, states = data.spectra.box_angstroms, found.states
    contrast, radians, boxes = found.nuisance_deviations
    return {
        "rank": found.rank,
        "outcome": _outcome(found),
        "classes": len(states.shares),
        "class_shares": states.shares.tolist(),
        "class_counts": np.bincount(states.classes, minlength=len(states.shares)).tolist(),
        "class_coordinates": states.centres.tolist(),
        "eigenvalues": found.eigenvalues.tolist(),
        "eigenvolume_resolutions_angstroms": (box_angstroms / found.resolution_shells).tolist(),
        "candidate_snr": found.validation.variances.tolist(),
        "noise_edge_snr": found.validation.edges.tolist(),
        "low_resolution_snr": found.low_resolution.eigenvalues.round(4).tolist(),
        "low_resolution_noise_edge_snr": float(np.abs(found.low_resolution.noise_eigenvalues).max()),
        "resolution_angstroms": box_angstroms / crossing(mean.fsc),
        "contrast_deviation": contrast,
        "angle_error_degrees": float(np.degrees(radians) * 3**0.5),
        "shift_error_angstroms": boxes * box_angstroms * 2**0.5,
        "particles": len(data.spectra),
        "box": data.spectra.plane.box,
        "pixel_angstroms": data.spectra.pixel_angstroms,
        "symmetry": data.symmetry.name,
        "diameter_angstroms": data.diameter_boxes * box_angstroms,
        "passes": found.passes,
        **resource_figures(),
    }


def _pictures(data: Dataset, mean: Real, found: Variability) -> list[Picture]:
    pixel, low, states = data.spectra.pixel_angstroms, found.low_resolution, found.states
    shown = {}
    if _outcome(found) == "states":
        shown = {f"State {k + 1}: {share:.0%}": states.centres[k] for k, share in enumerate(states.shares)}
    elif found.rank:
        shown = dict(zip(("One end", "Middle", "Other end"), found.path(3), strict=True))
    maps = {name: Map(mean + mixed(place, found.eigenvolumes), pixel) for name, place in shown.items()}
    pictures = [
        surfaces(maps | {"Mean": Map(mean, pixel)}, "States" if shown else "Mean"),
        *coordinate_plots(found.coordinates, found.uncertainties, states.classes),
        rank_plot(found.validation.variances, found.validation.edges, found.rank),
        eigenvalue_histogram(low.eigenvalues, low.noise_eigenvalues, data.spectra.box_angstroms / low.last_shell),
        map_slices(Map(mean, pixel), "Slices of the mean"),
    ]
    for number, values in enumerate(found.eigenvolumes, 1):
        title = f"Eigenvolume {number}" if found.rank else "The best candidate, which is not significant"
        pictures.append(change_slices(Map(values, pixel), title))
    return pictures
