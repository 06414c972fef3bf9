"""`frazil segment`."""

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import as_file, files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from frazil.compute.progress import stage
from frazil.data import Index, InputError, Map, Real
from frazil.data.scorer import Scorer
from frazil.formats.chimerax import write_colouring_script
from frazil.formats.mrc import write_map
from frazil.formats.scorer import read_scorer
from frazil.imaging.symmetry import point_group
from frazil.jobs.folder import Job, running
from frazil.jobs.map_files import numbered_maps
from frazil.jobs.options import (
    FilePath,
    MapFile,
    OnProgress,
    Out,
    Overwrite,
    Seed,
    check_pixel_size,
    require,
)
from frazil.jobs.results import Segments
from frazil.jobs.segment_inputs import checked_level, checked_truth, load_chains, load_density
from frazil.report.picture import palette
from frazil.report.segments import fitness_by_generation
from frazil.report.surfaces import Subunits, surfaces
from frazil.segmentation.evidence import Survey
from frazil.segmentation.fitness import FEATURE_COUNTS
from frazil.segmentation.painting import subunit_maps
from frazil.segmentation.pipeline import Segmentation, segment_map, survey_map
from frazil.segmentation.problem import Knowledge
from frazil.segmentation.symmetry import CONVINCING_CORRELATION
from frazil.segmentation.tracer import tracer_shapes
from frazil.segmentation.truth import agreement

MOST_SUBUNITS = 999
_FILES = ["labels.mrc", "segments.seg", "segments.cxc"]
_SUBUNIT_FILE = re.compile(r"subunit[0-9]{3,}\.mrc")
DOUBTFUL_IOU = 0.55

log = logging.getLogger(__name__)


def segment(
    map: MapFile,
    *,
    subunits: int | None = None,
    masses: str | Sequence[float] | None = None,
    level: float | None = None,
    sym: str | None = None,
    truth: FilePath | None = None,
    scorer: FilePath | None = None,
    pixel_size: float | None = None,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
) -> Segments:
    """Split a map into its subunits.

    Parameters
    ----------
    map
        An MRC map, at 3 to 20 Å.
    subunits
        How many subunits there are in all. By default it is estimated.
    masses
        The mass of every subunit in kDa, separated by commas. `14x57` stands for fourteen of 57 kDa.
    level
        The contour level. By default it is estimated.
    sym
        The point group, on any axes: Cn, Dn, T, O or I. By default it is detected; C1 turns that off.
    truth
        An atomic model in the map's frame, to measure the result against. It does not affect the result.
    scorer
        A `scorer.npz` from `train-segmenter`, in place of frazil's own.
    pixel_size
        The calibrated voxel size in Å, in place of the header's.
    """
    with running("segment", locals()) as job:
        map = job.file(map)
        check_pixel_size(pixel_size)
        require(level is None or bool(np.isfinite(level)), "level", level, "a finite number")
        knowledge = _knowledge(subunits, masses)
        symmetry = _symmetry_name(sym, knowledge)
        learned, path = load_scorer(scorer), Path(map)
        with stage("reading"):
            density = load_density(path, pixel_size)
        with stage("level"):
            level = checked_level(path, density, level, sum(knowledge.masses_kilodaltons))
        true_labels = checked_truth(Path(truth), load_chains(Path(truth)), density, level) if truth else None
        # The count may not be known yet, so any subunit's map that is already there is at stake.
        earlier = sorted(file.name for file in job.folder.glob("subunit*") if _SUBUNIT_FILE.fullmatch(file.name))
        job.claim([*_FILES, *earlier], [map, truth, scorer])

        surveyed = survey_map(density, level, symmetry, knowledge, learned.tracer)
        if (cells := len(surveyed.graph) * len(surveyed.group)) < (knowledge.subunits or 0):
            raise InputError(
                f"{path} has only {cells} distinct regions at the level {level:.4g}, too few for "
                f"{knowledge.subunits} subunits. Ask for fewer, or check the level and the voxel size."
            )
        found = segment_map(density, level, surveyed, knowledge, learned, job.rng)
        count = len(found.mate_sets)
        _warn(surveyed, found, knowledge)

        names, colours = numbered_maps("subunit", count), palette(count)
        with stage("write"):
            _save(job, found, names, colours, density, level, path)
        figures = _figures(surveyed, found, names, density, level)
        verdict = f"{count} subunit{'s' * (count > 1)}{'' if knowledge.subunits else ' (estimated)'}"
        verdict += f", symmetry {figures['symmetry']}, at the level {level:.4g}."
        if true_labels is not None:
            figures |= asdict(agreement(found.labels, true_labels))
            figures["true_subunits"] = len(np.setdiff1d(true_labels, 0))
            verdict += (
                " Against the model's {true_subunits}: matching IoU {matching_iou:.3f}, homogeneity {homogeneity:.3f},"
                " proportion {proportion:.2f}, consistency {consistency}."
            ).format(**figures)
        with stage("report"):
            viewer = surfaces({"Subunits": Subunits(density, found.labels, level), "Map": density}, "Subunits")
        return job.finish(verdict, figures, [viewer, fitness_by_generation(found.fitness_by_generation)])


def load_scorer(path: FilePath | None = None) -> Scorer:
    with as_file(files("frazil.segmentation").joinpath("scorer.npz")) as own:
        return read_scorer(Path(path or own), FEATURE_COUNTS, tracer_shapes)


def _knowledge(subunits: int | None, masses: str | Sequence[float] | None) -> Knowledge:
    require(subunits is None or 1 <= subunits <= MOST_SUBUNITS, "subunits", subunits, f"from 1 to {MOST_SUBUNITS}")
    if masses is None:
        return Knowledge(subunits)
    expectation = f"up to {MOST_SUBUNITS} positive masses in kDa, such as 50,50,12.5 or 2x50,12.5"
    listed = masses if isinstance(masses, str) else ",".join(str(mass) for mass in masses)
    kilodaltons: list[float] = []
    for item in listed.split(","):
        match = re.fullmatch(r"\s*(?:([1-9][0-9]{0,2})x)?([0-9]{1,6}\.?[0-9]*)\s*", item)
        require(match is not None and float(match[2]) > 0, "masses", masses, expectation)
        assert match is not None
        kilodaltons += [float(match[2])] * int(match[1] or 1)
        require(len(kilodaltons) <= MOST_SUBUNITS, "masses", masses, expectation)
    count = len(kilodaltons)
    require(subunits in (None, count), "subunits", subunits, f"{count}, the number of --masses, or left out")
    return Knowledge(count, tuple(kilodaltons))


def _symmetry_name(sym: str | None, knowledge: Knowledge) -> str | None:
    if sym is None:
        return None
    group = point_group(sym)
    remedy = f"a group that the subunits fit: {group.name} needs them in equal sets of {len(group)}"
    require(knowledge.allows(len(group)), "sym", sym, remedy)
    return group.name


def _warn(surveyed: Survey, found: Segmentation, knowledge: Knowledge) -> None:
    group, count = surveyed.group, len(found.mate_sets)
    if group.correlation < CONVINCING_CORRELATION:
        log.warning("The map fits %s poorly (correlation %.2f). Try without --sym.", group.family, group.correlation)
    if knowledge.subunits and count > knowledge.subunits:
        log.warning("The density falls into %d separate parts, and each is a segment. Try a lower --level.", count)
    if knowledge.subunits and count < knowledge.subunits:
        log.warning("Only %d of the %d subunits asked for have any density.", count, knowledge.subunits)
    if found.expected_ious.mean() < DOUBTFUL_IOU:
        log.warning("The map shows few borders between subunits. Treat the segments as a guess.")


def _save(
    job: Job, found: Segmentation, names: list[str], colours: Real, density: Map, level: float, source: Path
) -> None:
    write_map(job.path("labels.mrc"), Map(found.labels, density.pixel_angstroms, density.origin_angstroms))
    if find_spec("h5py"):
        from frazil.formats.seg import write_seg

        write_seg(job.path("segments.seg"), found.labels, found.pieces, colours, density, level, source)
    else:
        log.info("segments.seg is not written, because it needs the package h5py.")
    write_colouring_script(job.path("segments.cxc"), names, colours, level)
    for name, subunit in zip(names, subunit_maps(found.labels, density, level), strict=True):
        write_map(job.path(name), subunit)


def _figures(surveyed: Survey, found: Segmentation, names: list[str], density: Map, level: float) -> dict[str, Any]:
    group = surveyed.group
    voxels: Index = np.bincount(found.labels[found.labels > 0])[1:]
    rows = zip(names, voxels * density.pixel_angstroms**3, found.mate_sets, found.expected_ious, strict=True)
    figures = {
        "subunits": len(names),
        "level": level,
        "symmetry": group.family,
        "fitness": float(found.fitness_by_generation[-1, 0]),
        "generations": len(found.fitness_by_generation) - 1,
        "fitness_by_generation": found.fitness_by_generation[:, 0].round(4).tolist(),
        "segments": [
            {"label": label, "file": name, "volume_angstroms3": round(volume), "mate_set": mates, "expected_iou": iou}
            for label, (name, volume, mates, iou) in enumerate(rows, 1)
        ],
    }
    if len(group) > 1:
        figures["symmetry_correlation"] = group.correlation
        figures["symmetry_axis"] = group.frame[::-1, 2].tolist()
        figures["symmetry_centre_angstroms"] = (group.centre_angstroms[::-1] + density.origin_angstroms).tolist()
    return figures
