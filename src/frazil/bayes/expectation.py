"""The E-step: the one pass over the particles, which sums everything that the M-step needs."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from frazil.bayes.alignment import Aligner
from frazil.bayes.contrast import OUTLINE_CYCLES
from frazil.bayes.ctf_refinement import CtfEvidence, measure_ctf
from frazil.bayes.local_search import Found
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.bayes.quadrature import quadrature
from frazil.bayes.registration import motion_between, moved
from frazil.compute import device, ranks
from frazil.compute.dice import Dice
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map, runs
from frazil.data import Flags, Index, Real
from frazil.imaging.backprojection import Backprojection, Insertion
from frazil.imaging.observations import Observations
from frazil.imaging.store import Pending

_MOST_IMAGES_PER_BATCH = 96


@dataclass
class _Terms:
    """What one batch adds to the statistics, beside its images. `seen`, `cross` and `power` are (images, shells)."""

    groups: Index
    seen: Real
    cross: Real
    power: Real
    found: Found
    contrast: Real | float = 0.0
    ctf: tuple[Index, Real, Index, Real] | None = None


@dataclass(frozen=True)
class Statistics:
    """Posterior-weighted sums. `seen`, `cross` and `power` are |x|², Re(x̄p) and |p|², as (groups, shells)."""

    backprojection: Backprojection
    ctf: CtfEvidence | None
    seen: Real
    cross: Real
    power: Real
    class_weights: Real
    class_fit_nats: Real
    squared_shifts: Real
    contrast: Real

    @classmethod
    def empty(cls, problem: Problem, model: Model, step: Step) -> Statistics:
        (halves, classes), shells = model.maps.shape[:2], model.last_shell + 1
        sums = Backprojection(problem.grid_for(step, model.flat), step.last_shell, halves, classes)
        seen, cross, power = np.zeros((3, len(model.scales), shells))
        ctf = CtfEvidence.none_yet(problem.spectra, model.last_shell) if step.fit_ctf else None
        return cls(sums, ctf, seen, cross, power, *map(np.zeros, (classes, (classes, shells), 2, 6)))

    def add(self, terms: _Terms) -> None:
        groups, found, poses = terms.groups, terms.found, terms.found.poses
        weights = poses["weight"].astype(float)
        fit_nats = found.cross - found.power / 2 - found.own_fit_nats
        np.add.at(self.seen, groups, terms.seen.astype(float))
        np.add.at(self.cross, groups, terms.cross)
        np.add.at(self.power, groups, terms.power)
        np.add.at(self.class_fit_nats, poses["class_index"], weights[:, None] * fit_nats)
        self.squared_shifts[:] += weights @ (poses["shift"] ** 2 + found.variances[:, 3:])
        self.contrast[:] += terms.contrast
        if self.ctf and terms.ctf:
            self.ctf.add(*terms.ctf)

    def add_up_ranks(self) -> None:
        backprojection, ctf, *others = vars(self).values()
        ranks.add_up(backprojection.sums, *others, *(vars(ctf).values() if ctf else ()))


@dataclass(frozen=True)
class _Batch:
    """`places` are among the rank's posteriors, and `rows` among all particles."""

    half: int
    search: bool
    places: Index
    rows: Index

    def __len__(self) -> int:
        return len(self.rows)


def _batches(problem: Problem, last_shell: int, rows: Index, search: Flags, own: Posteriors) -> list[_Batch]:
    """Particles of one half set and one kind of search, in order of view so that their slices share the cache."""
    spectra = problem.spectra
    size = spectra.allowance.batch_pixels // len(spectra.plane.up_to(last_shell))
    x, y, z = own.best["rotation"][:, :, 2].T
    x, y, z = x * np.sign(z), y * np.sign(z), np.abs(z)
    order = np.lexsort((np.arctan2(y, x), np.floor(z * np.sqrt(len(z)) / 4)))
    batches = []
    for half, searched in itertools.product((0, 1), (True, False)):
        places = order[(problem.halves[rows[order]] == half) & (search[order] == searched)]
        for run in runs(len(places), min(size, device.enlarged(_MOST_IMAGES_PER_BATCH))):
            batches.append(_Batch(half, searched, places[run], rows[places[run]]))
    return batches


def _drift(problem: Problem, model: Model, rows: Index, aligners: list[Aligner]) -> Real:
    if len(aligners) != 2 or problem.fixed_poses:
        return np.zeros(6)
    plane, weights = (
        problem.spectra.plane.up_to(model.last_shell),
        model.transfer_power(problem, rows, model.last_shell),
    )
    return motion_between(aligners[0].reference, aligners[1].reference, plane, weights, problem.symmetry)


@ranks.on_every_rank
def _sum_statistics(
    problem: Problem, model: Model, step: Step, own: Any, seed: int
) -> tuple[Statistics, list[Posteriors]]:
    """`own` holds the posteriors of this rank's particles among the step's. Their new values are returned."""
    spectra, mine = problem.spectra, problem.spectra.owners(step.rows) == ranks.rank()
    batches = _batches(problem, step.last_shell, step.rows[mine], step.search[mine], own)
    with stage("references"):
        aligners = parallel_map(
            lambda half: Aligner(problem, model, half, step.rows), range(len(model.maps) * step.align)
        )
        drift = _drift(problem, model, step.rows, aligners)
    with stage("search banks"):
        for half in sorted({batch.half for batch in batches if batch.search}):
            aligners[half].prepare_search(np.random.default_rng([seed, half]))
    statistics = Statistics.empty(problem, model, step)

    def weigh(batch: _Batch, images: Observations, terms: _Terms) -> tuple[Real, Real]:
        """Give the images their contrasts. Returns the probabilities of their being particles, and the prior's sums."""
        outline = problem.shell_of_cycles(OUTLINE_CYCLES)
        contrast, belonging, sums = model.contrast.judge(terms.cross, terms.power, outline)
        own.contrast[batch.places], own.outlier_probability[batch.places] = contrast, 1 - belonging
        images.transfer[:] *= device.put(contrast[:, None].astype(np.float32))
        return belonging, sums

    def process(batch: _Batch, fetched: Pending) -> tuple[Insertion, _Terms | None]:
        images, known = model.observe(problem, batch.rows, step.last_shell, fetched), own.of_batch(batch.places)
        if not step.align:
            return (batch.half, images, known), None
        aligner, dice = aligners[batch.half], Dice(seed, batch.rows)
        found = (aligner.search if batch.search else aligner.refine)(images, known, dice)
        seen = images.plane.up_to(model.last_shell).power(images.spectra)
        terms = _Terms(spectra.groups[batch.rows], seen, found.mean(found.cross), found.mean(found.power), found)
        belonging = np.ones(len(batch))
        if problem.gold_standard:
            belonging, terms.contrast = weigh(batch, images, terms)
        if step.fit_ctf:
            best = found.poses[found.firsts]
            best["weight"] *= belonging
            terms.ctf = measure_ctf(
                problem, model, batch.rows, images, own.contrast[batch.places], best, aligner.reference
            )
        if drift.any():
            found = replace(found, poses=moved(found.poses, drift * (0.5 - batch.half)))
        own.update(batch.places, found, problem.symmetry)
        # Two points are all that the one angle of a 2D class needs.
        points, shift_covariances = quadrature(found, 4 if step.final and not model.flat else 2, dice)
        images.plane.blur(images.spectra, shift_covariances)
        points["weight"] *= belonging[points["image"]]
        return (batch.half, images, points), terms

    with stage("particles"):
        for results in spectra.visit(step.label, batches, step.last_shell, process):
            for _, terms in results:
                if terms:
                    statistics.add(terms)
            with stage("backprojection"):
                statistics.backprojection.add([insertion for insertion, _ in results])
            del results
    np.add.at(statistics.class_weights, own.modes["class_index"], own.modes["weight"].astype(float))
    with stage("ranks"):
        statistics.add_up_ranks()
        return statistics, ranks.gathered(own)


def expect(problem: Problem, model: Model, step: Step, posteriors: Posteriors, rng: np.random.Generator) -> Statistics:
    """Update the posteriors of the step's particles, and sum their statistics."""
    model, owners = replace(model, last_shell=min(model.last_shell, step.last_shell)), problem.spectra.owners(step.rows)
    shares = [step.rows[owners == rank] for rank in range(ranks.rank_count())]
    before = ranks.PerRank(map(posteriors.take, shares))
    statistics, after = _sum_statistics(problem, model, step, before, int(rng.integers(2**63)))
    for rows, some in zip(shares, after, strict=True):
        posteriors.put(rows, some)
    with stage("symmetry"):
        statistics.backprojection.complete(problem.symmetry)
    return statistics
