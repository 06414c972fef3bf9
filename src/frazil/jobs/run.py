"""`frazil run`."""

from typing import Annotated, Unpack

from cyclopts import Parameter

from frazil.imaging.symmetry import point_group
from frazil.jobs.budget import Workload
from frazil.jobs.folder import running
from frazil.jobs.options import (
    Diameter,
    OnProgress,
    Out,
    Overwrite,
    ParticleFile,
    Reading,
    Reference,
    Seed,
    Settings,
    Sym,
    diameter_in_boxes,
    require,
)
from frazil.jobs.particle_files import FEWEST_PER_CLASS, MOST_CLASSES, load_particles, split_halves
from frazil.jobs.pipeline import FEWEST_PICKS, Pipeline, reference_resolution_angstroms
from frazil.jobs.results import Run
from frazil.jobs.segment import MOST_SUBUNITS
from frazil.jobs.starting import BlurredReference
from frazil.jobs.steps import Steps, refuse_input_from_steps, step_folders


def run(
    particles: ParticleFile,
    *,
    sym: Sym = "C1",
    ref: Reference = None,
    diameter: Diameter = None,
    k: Annotated[int | None, Parameter(name="-k")] = None,
    subunits: int | None = None,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Settings],
) -> Run:
    """Go from picks to a map, its states and their subunits.

    Parameters
    ----------
    k
        The number of 2D classes. By default it follows from the number of picks.
    subunits
        How many subunits the commonest state has. By default it is estimated.
    """
    with running("run", locals()) as job:
        particles, ref, symmetry = job.file(particles), job.file(ref), point_group(sym)
        require(k is None or 1 <= k <= MOST_CLASSES, "k", k, f"from 1 to {MOST_CLASSES}")
        require(subunits is None or 1 <= subunits <= MOST_SUBUNITS, "subunits", subunits, f"from 1 to {MOST_SUBUNITS}")
        # Whatever a later step would refuse is refused now.
        work = Workload("half maps", diameter_angstroms=diameter)
        loaded = load_particles(particles, settings, work, max(FEWEST_PICKS, FEWEST_PER_CLASS * (k or 0)), posed=False)
        given = loaded.usable
        diameter_in_boxes(diameter, given)
        split_halves(loaded, job.rng)
        BlurredReference.load(ref, reference_resolution_angstroms(given.box * given.pixel_angstroms), given)
        refuse_input_from_steps(job, [particles, ref, *given.images.paths])
        loaded.claim(job, ["map.mrc", *step_folders(job)], [ref])

        steps = Steps(job)
        reading = {name: value for name, value in settings.items() if name in Reading.__annotations__}
        found = Pipeline(steps, symmetry.name, diameter, ref, k, subunits).go(particles, len(given), reading)
        return found.finish(steps)
