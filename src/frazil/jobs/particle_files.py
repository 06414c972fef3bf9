"""The one way in which particles enter a job, and the one way in which they leave it."""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from frazil.data import Index, InputError, Particles, Poses, Table
from frazil.formats.particles import has_uids, particles_of, write_particles
from frazil.formats.relion import ANGLES
from frazil.imaging.reading import read_spectra
from frazil.imaging.screening import screen
from frazil.imaging.spectra import Spectra
from frazil.imaging.store import Allowance
from frazil.jobs.budget import Workload, plan_memory
from frazil.jobs.folder import Job
from frazil.jobs.options import FilePath, Reading, columns_as_told, require

SMALLEST_BOX, LARGEST_BOX = 16, 1024
FEWEST_TO_ALIGN, FEWEST_PER_CLASS, MOST_CLASSES = 20, 10, 1000
REJECTED = "rejected.star"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    """The `usable` particles of a file, and those left out with their `reasons`."""

    path: FilePath
    usable: Particles
    rejected: Particles
    reasons: np.ndarray
    allowance: Allowance

    def claim(self, job: Job, names: list[str], other_inputs: list[FilePath | None]) -> None:
        """Claim the folder, and list the rejected images in it."""
        extra = ["particles.cs"] if has_uids(self.usable) and "particles.star" in names else []
        job.stacks = self.usable.images.paths
        job.claim([*names, *extra, REJECTED], [self.path, *other_inputs])
        if len(self.rejected):
            write_particles(job.path(REJECTED), self.rejected, {"frazilRejectionReason": self.reasons})

    def spectra(self, job: Job) -> Spectra:
        """Read the images. A job that resumes goes on with the detail that it began with."""
        last_shell = job.checkpoints.remember(lambda: self.allowance.last_shell, iterations=0)
        if last_shell > self.allowance.last_shell:
            raise InputError(f"The job in {job.folder} began with more memory. Give it that again with --memory.")
        if last_shell < self.allowance.last_shell:
            limit = self.usable.box * self.usable.pixel_angstroms / last_shell
            log.warning("The job began with less memory, so it stops at %.1f Å. For more, use another folder.", limit)
        scratch = self.allowance.scratch or job.folder.absolute()
        return read_spectra(self.usable, replace(self.allowance, last_shell=last_shell, scratch=scratch))


def load_particles(path: FilePath, reading: Reading, work: Workload, fewest: int, posed: bool) -> Loaded:
    columns, image_root = columns_as_told(path, reading)
    if len(columns) < fewest:
        raise InputError(f"{path} lists {len(columns)} particles. This job needs at least {fewest}.")
    particles = particles_of(columns, image_root)
    for box in {optics.box for optics in particles.optics}:
        if not SMALLEST_BOX <= box <= LARGEST_BOX:
            raise InputError(f"{path}: a box is {box} pixels wide. Extract at {SMALLEST_BOX} to {LARGEST_BOX}.")
    if posed and particles.poses is None:
        for label in (label for label in ANGLES if label in columns):
            columns.require(
                columns.numbers(label, np.nan) < np.inf, label, "means unset. Remove the row, or run a global refine"
            )
        raise InputError(f"{path} lacks one of {', '.join(ANGLES)}. Run a global refine first.")
    if posed and particles.poses is not None and (particles.poses.rotations[:, 2, 2] > 1 - 1e-9).all():
        raise InputError(f"{path}: every rlnAngleTilt is 0, as after 2D classification. Run a global refine first.")
    for caution in columns.cautions:
        log.warning("%s", caution)
    if len({(optics.box, round(optics.pixel_angstroms, 4)) for optics in particles.optics}) > 1:
        log.warning("%s has several grids. All go to box %d at %.4g Å.", path, particles.box, particles.pixel_angstroms)

    allowance = plan_memory(particles, work)
    screening = screen(particles, allowance.batches_at_once)
    bad = np.flatnonzero(screening.reasons != "")
    tally = ", ".join(
        f"{count} {reason.replace('_', ' ')}" for reason, count in Counter(screening.reasons[bad]).items()
    )
    if len(screening.usable) < fewest:
        raise InputError(
            f"{path}: only {len(screening.usable)} images are usable ({tally}, from row {bad[0] + 1} on), "
            f"and this job needs {fewest}. Extract the particles again."
        )
    if len(bad):
        log.warning("%d images are left out and listed in %s: %s.", len(bad), REJECTED, tally)
    if screening.normalised:
        log.warning("The images were not normalised. Each was given a flat background of mean 0 and variance 1.")
    return Loaded(path, screening.usable, particles.take(bad), screening.reasons[bad], allowance)


def load_for_alignment(path: FilePath, reading: Reading, work: Workload, posed: bool = False) -> Loaded:
    classes = work.maps
    require(1 <= classes <= MOST_CLASSES, "k", classes, f"from 1 to {MOST_CLASSES}")
    return load_particles(path, reading, work, max(FEWEST_TO_ALIGN, FEWEST_PER_CLASS * classes), posed)


def random_halves(particles: Particles, rng: np.random.Generator, given: Index | None = None) -> Index:
    """0 or 1 for each particle. Copies of a molecule go together, into the half that the first of them was `given`."""
    molecules = np.unique(particles.molecules, return_inverse=True)[1]
    halves = np.full(molecules.max() + 1, -1)
    if given is not None:
        stated = np.flatnonzero(given >= 0)
        known, firsts = np.unique(molecules[stated], return_index=True)
        halves[known] = given[stated[firsts]]
    unassigned = rng.permutation(np.flatnonzero(halves < 0))
    halves[unassigned] = np.arange(len(unassigned)) % 2
    return halves[molecules]


def split_halves(loaded: Loaded, rng: np.random.Generator) -> Index:
    """The file's half sets, completed at random and made to respect duplicates."""
    given = loaded.usable.halves
    halves = random_halves(loaded.usable, rng, given)
    if moved := np.count_nonzero((given >= 0) & (halves != given)):
        log.warning(
            "%d particles have a duplicate in the other half set, which would inflate the FSC. They were moved.", moved
        )
    if halves.min() == halves.max():
        if (given == given[0]).all() and given[0] >= 0:
            raise InputError(
                f"{loaded.path}: rlnRandomSubset is {given[0] + 1} in every row. Remove it to get a new split."
            )
        raise InputError(f"{loaded.path}: the particles are copies of too few molecules to make two halves. Add more.")
    return halves


def save_particles(job: Job, particles: Particles, found: Table, poses: Poses | None = None) -> None:
    """`particles.star`, and `particles.cs` for particles that came from cryoSPARC."""
    if has_uids(particles) and any(optics.ctf_state != "plain" for optics in particles.optics):
        log.warning("particles.cs cannot record --ctf. Give it again with that file, or use particles.star.")
    for name in ("particles.star", "particles.cs")[: 1 + has_uids(particles)]:
        write_particles(job.path(name), particles, found, poses)
