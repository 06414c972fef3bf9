"""The way from picks to subunits: which step comes next, and why."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from frazil.bayes.quality import GOOD_QUALITY
from frazil.data import InputError
from frazil.formats.columns import kinds_of
from frazil.imaging.symmetry import point_group
from frazil.jobs.abinitio import abinitio
from frazil.jobs.classes import good_classes
from frazil.jobs.classify2d import classify2d
from frazil.jobs.diagnosis import DOUBT
from frazil.jobs.findings import Findings, Structure
from frazil.jobs.options import FilePath
from frazil.jobs.postprocess import postprocess
from frazil.jobs.refine import refine
from frazil.jobs.results import Classes2d
from frazil.jobs.second_look import doubtful_classes
from frazil.jobs.segment import DOUBTFUL_IOU, segment
from frazil.jobs.select import select
from frazil.jobs.steps import Steps
from frazil.jobs.variability import FEWEST_PARTICLES, variability

FEWEST_PICKS = 100
_PICKS_PER_CLASS, _MOST_CLASSES = 75, 100
_LEAST_SHARE_KEPT = 0.5
_REFERENCE_ANGSTROMS = 40.0
_FEWEST_IN_STATE, _FEWEST_UNITS_IN_STATE = 100, 300
_SYMMETRIC_SHARE, _SAME_PARTICLES_SHARE = 0.75, 0.8
_COARSEST_SEGMENTED_ANGSTROMS, _VAGUE_SHARE = 20.0, 0.3


def reference_resolution_angstroms(box_angstroms: float) -> float:
    return min(_REFERENCE_ANGSTROMS, box_angstroms / 2)


@dataclass
class Pipeline:
    """The user's knowledge, and the steps that it goes into."""

    steps: Steps
    sym: str
    diameter: float | None = None
    ref: FilePath | None = None
    k: int | None = None
    subunits: int | None = None

    def __post_init__(self) -> None:
        self.found = Findings(self.sym)

    def go(self, picks: FilePath, count: int, reading: dict[str, Any]) -> Findings:
        """Only the first step needs `reading`: the files that it writes carry those values."""
        found = self.found
        found.classes = classes = self._classify(picks, count, reading)
        particles = self._select(classes)
        ref = self._first_map(particles)
        particles = self._look_again(classes, ref) or particles
        if found.chosen and found.chosen.summary["particles"] < _LEAST_SHARE_KEPT * count:
            self.steps.warn(
                "Most picks were left out. Look at the 2D classes, and choose again if good ones are in red."
            )
        reason = "Two half sets are refined apart, so that their agreement measures the resolution."
        found.whole = whole = self._refine(particles, ref, self.sym, reason)
        if DOUBT in whole.refined.summary:
            reason = f"It needs sound poses, and the refinement found that {whole.refined.summary[DOUBT]}."
            self.steps.leave_out("Variability", reason)
        else:
            try:
                self._vary(whole)
            except InputError as error:  # The map that has been found is still worth its report.
                self.steps.warn(f"The search for states was cut short. {error}")
        for place, structure in enumerate(found.states or [whole]):
            self._segment(structure, None if place else self.subunits)
        return found

    def _show(self) -> None:
        self.steps.job.page.show("Between steps.", self.found.pictures)

    def _classify(self, picks: FilePath, count: int, reading: dict[str, Any]) -> Classes2d:
        k = self.k or int(np.clip(min(0.6 * math.sqrt(count), count / _PICKS_PER_CLASS), 2, _MOST_CLASSES))
        why = "as asked" if self.k else "enough for junk to gather in some, and few enough for each to show detail"
        return self.steps.take(
            classify2d,
            picks,
            k=k,
            diameter=self.diameter,
            **reading,
            title="2D classes",
            reason=f"The {count} picks go into {k} classes, {why}.",
            hint="A larger -k sets rare views and junk further apart.",
        )

    def _select(self, classes: Classes2d) -> Path:
        self._show()
        table, count = classes.summary["class_table"], classes.summary["particles"]
        kept = sum(table[number - 1]["particles"] for number in good_classes(table))
        if kept < FEWEST_PICKS:
            self.steps.leave_out("Selection", f"Only {kept} picks are in classes that look good, so all go on.")
            return classes / "particles.star"
        self.found.chosen = chosen = self.steps.take(
            select,
            classes.folder,
            auto=True,
            title="Selection",
            reason=f"Only copies of one molecule share fine detail. A class with less than {GOOD_QUALITY:.0%} of the "
            f"better classes' detail is taken for junk. Such classes hold {count - kept} picks.",
            hint="To choose for yourself, click on the 2D classes above, or put --classes in place of --auto.",
        )
        return chosen / "particles.star"

    def _look_again(self, classes: Classes2d, ref: FilePath) -> Path | None:
        if not (self.found.chosen and doubtful_classes(classes.summary["class_table"])):
            return None
        self.found.chosen = chosen = self.steps.take(
            select,
            classes.folder,
            auto=True,
            ref=ref,
            sym=self.sym,
            tag="_again",
            title="A second look at what was left out",
            reason="Some views show little detail. A doubtful class comes back if its particles fit the map.",
            hint="Without --ref, the choice goes by quality alone.",
        )
        return chosen / "particles.star"

    def _first_map(self, particles: Path) -> FilePath:
        if self.ref:
            self.steps.leave_out("The search for a first map", "A reference was given.")
            return self.ref
        self.found.first = first = self.steps.take(
            abinitio,
            particles,
            sym=self.sym,
            diameter=self.diameter,
            title="A first map",
            reason="No reference was given. Random starts are made until two of them agree.",
            hint="Another --seed makes other starts. With -k 2 or more, the spare classes catch junk.",
        )
        self._show()
        return first / "map.mrc"

    def _refine(self, particles: Path, ref: FilePath, sym: str, reason: str, state: int = 0) -> Structure:
        assert self.found.classes is not None
        grid = self.found.classes.summary
        blur = reference_resolution_angstroms(grid["box"] * grid["pixel_angstroms"])
        tag, whose = (f"_state{state}", f" of state {state}") if state else ("", "")
        refined = self.steps.take(
            refine,
            particles,
            ref=ref,
            sym=sym,
            diameter=self.diameter,
            local=bool(state),
            initial_resolution=blur,
            tag=tag,
            title=f"Refinement{whose}",
            reason=f"{reason} Both halves start from one reference, so it is low-passed to {blur:.0f} Å.",
            hint="--mask aligns on one part of the map. --sym C1 tests a symmetry.",
        )
        final = self.steps.take(
            postprocess,
            *refined.halves,
            tag=tag,
            title=f"Postprocessing{whose}",
            reason="A soft mask takes the solvent's noise out of the FSC, and what the mask itself adds is taken off.",
            hint="--mask and --bfactor replace the automatic ones. --against compares the map with a model.",
        )
        return Structure(state, refined, final)

    def _vary(self, whole: Structure) -> None:
        self._show()
        if (count := whole.refined.summary["particles"]) < FEWEST_PARTICLES:
            self.steps.leave_out("Variability", f"It needs {FEWEST_PARTICLES} particles, and there are {count}.")
            return
        self.found.variation = variation = self.steps.take(
            variability,
            whole.refined / "particles.star",
            sym=self.sym,
            diameter=self.diameter,
            title="Variability",
            reason="The covariance of the posed particles shows whether there is one state, several, or a motion.",
            hint="--mask looks for change in one part only, and finds fainter change there.",
        )
        if variation.outcome != "states":
            why = "There is one state." if variation.outcome == "homogeneous" else "No gap divides the particles."
            self.steps.leave_out("The refinement of states", why)
            return
        for state, symmetric, share in self._states_worth_refining():
            frame = "The particles keep their half sets, and are searched near their poses."
            if len(point_group(self.sym)) > 1:
                frame += " The state has the symmetry." if symmetric else " The state breaks the symmetry."
            members = self.steps.take(
                select,
                variation.folder,
                classes=[state],
                once=symmetric and len(point_group(self.sym)) > 1,
                tag=f"_state{state}",
                title=f"The particles of state {state}",
                reason=f"The state holds {share:.0%} of the particles, which is enough to refine.",
                hint="--between keeps a range of a coordinate.",
            )
            ref, sym = variation / f"class{state:03d}.mrc", self.sym if symmetric else "C1"
            structure = self._refine(members / "particles.star", ref, sym, frame, state)
            self.found.states.append(replace(structure, share=share))
            self._show()

    def _states_worth_refining(self) -> Iterator[tuple[int, bool, float]]:
        """Each with whether it has the symmetry, and its share of the particles.

        All of a particle's copies fall in a state that has the symmetry. Any other comes in several turned versions.
        """
        assert self.found.variation is not None
        table, order = self.found.variation.particles.table, len(point_group(self.sym))
        particles, numbers = kinds_of(table["rlnImageName"]), table["rlnClassNumber"].astype(int)
        rows, seen = np.bincount(particles), dict[int, np.ndarray]()
        for state in range(1, self.found.variation.summary["classes"] + 1):
            shares = np.bincount(particles, numbers == state) / rows
            present = shares > 0
            symmetric = shares @ shares >= _SYMMETRIC_SHARE * shares.sum()
            count = np.count_nonzero(shares > 0.5 if symmetric else present)
            twins = [
                n for n, own in seen.items() if (own & present).sum() > _SAME_PARTICLES_SHARE * (own | present).sum()
            ]
            title = f"The refinement of state {state}"
            if twins and not symmetric:
                self.steps.leave_out(title, f"It is state {twins[0]}, turned by the symmetry.")
                continue
            seen[state] = present
            if count < _FEWEST_IN_STATE or shares.sum() * order < _FEWEST_UNITS_IN_STATE:
                self.found.small_states += 1
                self.steps.leave_out(
                    title,
                    f"It has {count} particles. A state needs {_FEWEST_IN_STATE}, "
                    f"and {_FEWEST_UNITS_IN_STATE} when symmetry copies are counted.",
                )
            else:
                yield state, bool(symmetric), count / len(shares)

    def _segment(self, structure: Structure, subunits: int | None) -> None:
        tag, whose = (f"_state{structure.state}", f" of state {structure.state}") if structure.state else ("", "")
        if structure.resolution_angstroms > _COARSEST_SEGMENTED_ANGSTROMS:
            why = f"Subunits show only in a map of {_COARSEST_SEGMENTED_ANGSTROMS:.0f} Å or finer."
            self.steps.leave_out(f"Segmentation{whose}", why)
            return
        structure.counted = "by the user" if subunits else "by estimate"
        broken = structure.refined.summary["symmetry"] != self.sym
        count = "The number of subunits was given." if subunits else "The number of subunits is estimated."
        hint = "--subunits or --masses tell it what you know. --level sets the contour."
        split = partial(self.steps.take, segment, structure.final / "map.mrc", sym="C1" if broken else None, hint=hint)
        try:
            structure.segments = found = split(
                subunits=subunits,
                tag=tag,
                title=f"Segmentation{whose}",
                reason=count if broken else f"{count} The symmetry is read from the map, in case it has more.",
            )
            group, estimate = point_group(found.summary["symmetry"]), found.summary["subunits"]
            vague = sum(entry["expected_iou"] < DOUBTFUL_IOU for entry in found.summary["segments"])
            if not subunits and 1 < len(group) < estimate and vague >= _VAGUE_SHARE * estimate:
                self.steps.set_aside_last()
                structure.counted = "by symmetry"
                structure.segments = split(
                    subunits=len(group),
                    tag=f"{tag}_again",
                    title=f"Segmentation{whose} by the symmetry",
                    reason=f"{vague} of those {estimate} parts have no clear borders, so the parts may be domains. "
                    f"{group.name} needs {len(group)} subunits, and the map proves no more.",
                )
        except InputError as error:
            self.steps.warn(f"The map could not be segmented. {error}")
        self._show()
