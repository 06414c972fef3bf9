"""`frazil select`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Unpack

import numpy as np
from cyclopts import Parameter

from frazil.data import Flags, Index, InputError, Particles
from frazil.formats.columns import kinds_of
from frazil.formats.particles import read_particles
from frazil.imaging.symmetry import point_group
from frazil.jobs.classes import good_classes
from frazil.jobs.folder import running
from frazil.jobs.options import (
    ImageRoot,
    JobFolder,
    OnProgress,
    OptionalMap,
    Out,
    Overwrite,
    Seed,
    Sym,
    refuse_unknown,
    require,
)
from frazil.jobs.particle_files import save_particles
from frazil.jobs.resources import Resources
from frazil.jobs.results import ParticleResult, Result, read_result
from frazil.jobs.second_look import classes_that_fit
from frazil.report.galleries import gallery

ClassNumbers = Annotated[str | Sequence[int] | None, Parameter(n_tokens=1, converter=lambda _, tokens: tokens[0].value)]


def select(
    job: JobFolder,
    *,
    classes: ClassNumbers = None,
    auto: bool = False,
    ref: OptionalMap = None,
    sym: Sym = "C1",
    component: int = 1,
    between: Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True)] = None,
    once: bool = False,
    out: Out = None,
    image_root: ImageRoot = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Resources],
) -> ParticleResult:
    """Keep the particles of some of a job's classes.

    Parameters
    ----------
    classes
        Class numbers and ranges, such as 1,3,7-9.
    auto
        Keep the classes of quality 0.4 or more. This is the default after classify2d and abinitio.
    ref
        With --auto, also keep the classes whose particles fit this map as well as the others do.
    component
        Which coordinate of a variability job --between means, from 1.
    between
        Keep the particles whose coordinate lies between these two values.
    once
        Undo a symmetry expansion: keep one row for each particle that has most of its copies among those chosen.
    """
    with running("select", locals()) as selecting:
        refuse_unknown(settings, Resources)
        source = read_result(job := Path(job))
        if "particles.star" not in source.summary["files"]:
            raise InputError(f"{job} holds no particles.star. Give the folder of a job that sorted particles.")
        given = read_particles(source / "particles.star", image_root)
        numbers, kept = given.table["rlnClassNumber"].astype(int), np.ones(len(given), bool)
        if classes is not None:
            kept &= np.isin(numbers, _parse(classes, max(len(source.summary.get("class_table", [])), numbers.max())))
        if between is not None:
            kept &= _in_range(source, component, between)
        if source.summary["job"] == "classify3d" and not (auto or classes is not None or between):
            raise InputError(
                f"{job} holds 3D states, and a rare one scores low however real it is. Choose with --classes."
            )
        auto, ref, symmetry = auto or (classes is None and between is None), selecting.file(ref), point_group(sym)
        require(auto or not ref, "ref", ref, "left out, unless the choice is --auto")
        offered, kept = kept, kept & np.isin(numbers, _good_classes(source)) if auto else kept
        if not _thinned(kept, given, once).any():
            raise InputError(f"That choice keeps none of the particles of {job}. See {source.report} for its classes.")
        selecting.stacks = given.images.paths
        selecting.claim(["particles.star", "particles.cs"], [source / "particles.star", ref])

        rescued = classes_that_fit(selecting, source, {"image_root": image_root}, ref, symmetry) if ref else []
        kept |= offered & np.isin(numbers, rescued)
        kept = _thinned(kept, given, once)

        save_particles(selecting, given.take(np.flatnonzero(kept)), {})
        chosen = np.unique(numbers[kept]).tolist()
        usual = np.array([optics.box == given.box for optics in given.optics])[given.optics_index]
        examples = {"Kept": np.flatnonzero(kept & usual), "Left out": np.flatnonzero(~kept & usual)}
        pictures = [
            gallery(
                given.images.read(rows[:: -(-len(rows) // 20)]), given.pixel_angstroms, title, "A sample of the images."
            )
            for title, rows in examples.items()
            if len(rows)
        ]
        total = len(set(given.table["rlnImageName"])) if once else len(given)
        verdict = f"Kept {kept.sum()} of {total} particles, from {_listed(chosen)}."
        if ref:
            verdict += f" Of those of low quality, {_listed(rescued)} fitted the map."
        return selecting.finish(
            verdict, {"particles": int(kept.sum()), "selected_classes": chosen, "rescued_classes": rescued}, pictures
        )


def _listed(numbers: list[int]) -> str:
    """As --classes takes them."""
    if not numbers:
        return "no class"
    stretches = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    ranges = [f"{own[0]}-{own[-1]}" if len(own) > 1 else str(own[0]) for own in stretches]
    return f"class{'es' * (len(numbers) > 1)} {', '.join(ranges)}"


def _thinned(kept: Flags, given: Particles, once: bool) -> Flags:
    if not once:
        return kept
    images, rows = kinds_of(given.table["rlnImageName"]), np.flatnonzero(kept)
    agreed = np.bincount(images, kept) > np.bincount(images) / 2
    firsts = rows[np.unique(images[rows], return_index=True)[1]]
    return np.isin(np.arange(len(kept)), firsts) & agreed[images]


def _parse(classes: str | Sequence[int], last: int) -> Index:
    numbers: list[int] = []
    for part in classes.replace(",", " ").split() if isinstance(classes, str) else map(str, classes):
        ends = [int(end) if end.isdecimal() else 0 for end in part.split("-")]
        sensible = len(ends) <= 2 and 1 <= ends[0] <= ends[-1] <= last
        require(sensible, "classes", classes, f"numbers from 1 to {last}, written like 1,3,7-9")
        numbers += range(ends[0], ends[-1] + 1)
    return np.array(numbers, int)


def _good_classes(source: Result) -> list[int]:
    if "class_table" not in source.summary:
        raise InputError(f"The classes of {source.folder} have no quality scores. Name some with --classes.")
    return good_classes(source.summary["class_table"])


def _in_range(source: Result, component: int, between: tuple[float, float]) -> Flags:
    if "coordinates.npy" not in source.summary["files"]:
        raise InputError(f"{source.folder} has no coordinates. --between needs a variability job.")
    coordinates = np.load(source / "coordinates.npy")
    require(1 <= component <= coordinates.shape[1], "component", component, f"from 1 to {coordinates.shape[1]}")
    return (coordinates[:, component - 1] >= min(between)) & (coordinates[:, component - 1] <= max(between))
