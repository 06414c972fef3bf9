"""What the steps of a run have found, told as one result."""

import shutil
from dataclasses import dataclass, field
from typing import Any, Literal

from frazil.data import Map
from frazil.imaging.symmetry import point_group
from frazil.jobs.classes import good_classes
from frazil.jobs.diagnosis import DOUBT
from frazil.jobs.provenance import command_line
from frazil.jobs.results import (
    Classes2d,
    FirstMaps,
    ParticleResult,
    Postprocessed,
    Refinement,
    Run,
    Segments,
    Variation,
)
from frazil.jobs.second_look import doubtful_classes
from frazil.jobs.steps import Steps
from frazil.report.figures import fsc_plot, view_distribution
from frazil.report.galleries import class_gallery
from frazil.report.picture import Picture
from frazil.report.surfaces import Subunits, surfaces


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclass
class Structure:
    """A refined map. `state` counts from 1, and is 0 for that of all the particles."""

    state: int
    refined: Refinement
    final: Postprocessed
    segments: Segments | None = None
    counted: Literal["by the user", "by estimate", "by symmetry"] = "by estimate"
    share: float = 1.0

    @property
    def resolution_angstroms(self) -> float:
        return self.final.summary["resolution_angstroms"]

    def views(self) -> dict[str, Map | Subunits]:
        name, density = f"State {self.state}" if self.state else "Map", self.final.map
        if self.segments is None:
            return {name: density}
        subunits = Subunits(density, self.segments.labels, self.segments.summary["level"])
        return {f"{name}: subunits" if self.state else "Subunits": subunits, name: density}

    def figures(self) -> dict[str, Any]:
        return {
            "resolution_angstroms": self.resolution_angstroms,
            "particles": self.refined.summary["particles"],
            "symmetry": self.refined.summary["symmetry"],
            "subunits": self.segments and self.segments.summary["subunits"],
        }


@dataclass
class Findings:
    sym: str
    classes: Classes2d | None = None
    chosen: ParticleResult | None = None
    first: FirstMaps | None = None
    whole: Structure | None = None
    variation: Variation | None = None
    states: list[Structure] = field(default_factory=list)
    small_states: int = 0

    def pictures(self) -> list[Picture]:
        """Of as much as has been found."""
        pictures, views = [], dict[str, Map | Subunits]()
        if self.whole:
            for structure in (*self.states, self.whole):
                views |= structure.views()
            curves = {"all particles": self.whole.final.fsc} | {
                f"state {one.state}": one.final.fsc for one in self.states
            }
            poses = self.whole.refined.particles.poses
            assert poses is not None
            pictures += [
                surfaces(views, "Structure"),
                fsc_plot(curves, self.whole.final.summary["box"] * self.whole.final.summary["pixel_angstroms"]),
                view_distribution(poses.rotations, point_group(self.sym).rotations),
            ]
        elif self.first:
            pictures.append(surfaces({"Map": self.first.map}, "First map"))
        if self.classes:
            table, pixel = self.classes.summary["class_table"], self.classes.summary["pixel_angstroms"]
            good = self.chosen.summary["selected_classes"] if self.chosen else good_classes(table)
            pictures.append(class_gallery(self.classes.averages, pixel, table, good, self.classes.folder))
        return pictures

    def _doubt(self) -> str | None:
        assert self.whole is not None
        unconfirmed = self.first and not self.first.summary["confirmed"]
        doubt = "no two random starts agreed on it" if unconfirmed else None
        # A symmetry that was not imposed is reason enough for a particle to fit several poses.
        return doubt if self._more_symmetry() else self.whole.refined.summary.get(DOUBT, doubt)

    def _verdict(self) -> str:
        assert self.whole is not None and self.classes is not None
        used = f"{self.whole.refined.summary['particles']} of {self.classes.summary['particles']} picks"
        symmetry = "no symmetry" if self.sym == "C1" else f"{self.sym} symmetry"
        sentences = [f"Do not trust this map: {self._doubt()}."] if self._doubt() else []
        sentences.append(f"A map at {self.whole.resolution_angstroms:.1f} Å from {used}, with {symmetry} imposed.")
        if self.variation and self.variation.outcome == "states":
            some = f", of which {self.small_states} had too few particles to refine" if self.small_states else ""
            sentences.append(f"It is a mixture of {len(self.states) + self.small_states} states{some}.")
        elif self.variation:
            moving = self.variation.outcome == "continuum"
            sentences.append("It varies, but not in separate states." if moving else "It shows one state.")
        for one in self.states:
            parts = f" and splits into {_counted(one.segments.summary['subunits'], 'subunit')}" if one.segments else ""
            sentences.append(f"State {one.state} ({one.share:.0%}) reaches {one.resolution_angstroms:.1f} Å{parts}.")
        if self.whole.segments:
            sentences.append(f"It splits into {_counted(self.whole.segments.summary['subunits'], 'subunit')}.")
        segmented = [one for one in (self.whole, *self.states) if one.segments]
        if any(one.counted == "by symmetry" for one in segmented):
            sentences.append("The count follows the symmetry, and there may be more.")
        elif any(one.counted == "by estimate" for one in segmented):
            sentences.append("The count of subunits is an estimate.")
        return " ".join(sentences)

    def _more_symmetry(self) -> str | None:
        """The smallest of the groups that the segmented maps show, if it is larger than the one that was imposed."""
        shown = [one.segments.summary["symmetry"] for one in (self.whole, *self.states) if one and one.segments]
        least = min(shown, key=lambda name: len(point_group(name)), default="C1")
        return least if len(point_group(least)) > len(point_group(self.sym)) else None

    def _suggestions(self, steps: Steps) -> list[dict[str, str]]:
        assert self.whole is not None
        suggestions, job = [], steps.job
        if (group := self._more_symmetry()) and job.name == "run":
            # The reference would not lie on the new group's axes.
            again = job.options | {"sym": group, "ref": None, "out": None, "overwrite": False}
            text = f"The map shows {group} symmetry. If the molecule has it, imposing it gives a finer map:"
            suggestions.append({"text": text, "command": command_line("run", again)})
        if self.classes and self.chosen:
            table = self.classes.summary["class_table"]
            if others := sorted(set(doubtful_classes(table)) - set(self.chosen.summary["selected_classes"])):
                count = sum(table[number - 1]["particles"] for number in others)
                text = (
                    f"{count} picks that were left out show some detail, but do not fit the map. "
                    "They may hold a rare state or another molecule. To look at them apart:"
                )
                apart = command_line("select", {"job": self.classes.folder, "classes": others})
                suggestions.append({"text": text, "command": apart})
        if self.first and not self._doubt():
            text = "Images cannot tell a map from its mirror image. If the hand is wrong, this gives the other:"
            flip = command_line("flip", {"job": self.whole.final.folder})
            suggestions.append({"text": text, "command": flip})
        return suggestions

    def finish(self, steps: Steps, preface: str = "") -> Run:
        assert self.whole is not None
        shutil.copyfile(self.whole.final / "map.mrc", steps.job.path("map.mrc"))
        figures = self.whole.figures() | {
            "subunits": (self.states or [self.whole])[0].figures()["subunits"],
            "suggested_symmetry": self._more_symmetry(),
            DOUBT: self._doubt(),
            "rank": self.variation and self.variation.rank,
            "states": [{"state": one.state, "share": one.share} | one.figures() for one in self.states],
            "suggestions": self._suggestions(steps),
            "steps": steps.records,
        }
        steps.remove_strays()
        return steps.job.finish(preface + self._verdict(), figures, self.pictures())
