"""`frazil train-segmenter`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Unpack

import numpy as np

from frazil.compute.progress import stage
from frazil.data import InputError
from frazil.formats.collection import Entry, read_collection
from frazil.formats.scorer import write_scorer
from frazil.jobs.folder import running
from frazil.jobs.options import FilePath, OnProgress, Out, Overwrite, Seed, refuse_unknown, require
from frazil.jobs.resources import Processors
from frazil.jobs.results import Result
from frazil.jobs.segment import load_scorer
from frazil.jobs.segment_inputs import checked_level, checked_truth, load_chains, load_density
from frazil.report.segments import method_comparison
from frazil.segmentation.examples import (
    KnownMap,
    MapMaker,
    resolution_at,
    simulated_map,
    symmetry_of,
    varied_map,
)
from frazil.segmentation.lessons import lesson_of
from frazil.segmentation.rehearsal import rehearse
from frazil.segmentation.tracer_training import train_tracer
from frazil.segmentation.training import each_with_rng, train
from frazil.segmentation.truth import subunit_of_atoms
from frazil.segmentation.validation import summarise, trial

SCORER = "scorer.npz"
_MOST_MAPS_PER_MODEL, _MAPS_PER_TEST = 100, 2


def train_segmenter(
    folder: FilePath,
    *,
    exclude: str = "",
    maps_per_model: int = 24,
    held_out: float = 0.2,
    refit: bool = False,
    tracer_from: FilePath | None = None,
    out: Out = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    progress: OnProgress = None,
    **settings: Unpack[Processors],
) -> Result:
    """Train the scorer of `segment` on atomic models, or on maps with models.

    Parameters
    ----------
    folder
        Models of assemblies, as PDB or mmCIF. A model with a map of the same name beside it is used with that map;
        maps are simulated for the others. An `index.csv` may give each name a `sequence_cluster` and a `level`.
    exclude
        Names of models, separated by commas, to leave out together with the rest of their clusters.
    maps_per_model
        How many maps to simulate from each model, spread from 3 to 20 Å. Validation takes at most two.
    held_out
        The share of the clusters to keep for validation.
    refit
        After the validation, fit the networks again with the held-out clusters too.
    tracer_from
        A `scorer.npz` whose tracer is kept, which saves most of the time.
    """
    with running("train-segmenter", locals()) as job:
        limits = f"from 1 to {_MOST_MAPS_PER_MODEL}"
        require(1 <= maps_per_model <= _MOST_MAPS_PER_MODEL, "maps-per-model", maps_per_model, limits)
        require(0 < held_out < 1, "held-out", held_out, "between 0 and 1")
        refuse_unknown(settings, Processors)
        splitting, simulating, learning, validating, refitting, tracing = job.rng.spawn(6)
        taught, unseen = _split(Path(folder), exclude, held_out, splitting)
        with stage("reading"):
            kept = None if tracer_from is None else load_scorer(tracer_from).tracer
            by_model = _map_makers(taught, maps_per_model)
            spares = list(chain(*_map_makers(unseen, maps_per_model))) if refit else []
            tests = list(chain(*_map_makers(unseen, min(maps_per_model, _MAPS_PER_TEST), varied=False)))
        makers = list(chain(*by_model))
        # The tracer takes one small piece from a map, so a model's own map is used many times.
        pieces = [maker for some in by_model for maker in islice(cycle(some), maps_per_model)]
        job.claim([SCORER], [tracer_from, *(path for entry in (*taught, *unseen) for path in (entry.model, entry.map))])
        # Each step has random numbers of its own, so skipping a saved one changes nothing after it.
        remember = job.checkpoints.remember
        with stage("tracer"):
            tracer = kept or train_tracer(pieces, tracing, remember=remember)
        with stage("examples"):
            lessons = remember(
                lambda: _on_each("examples", lambda known, _: lesson_of(known, tracer), makers + spares, simulating)
            )
        scorer = remember(lambda: rehearse(makers, tracer, *train(lessons[: len(makers)], learning), learning))
        with stage("validation"):
            trials = remember(
                lambda: _on_each("validation", lambda known, rng: trial(known, scorer, rng), tests, validating)
            )
        contact, merge = train(lessons, refitting) if refit else (scorer.contact, scorer.merge)
        write_scorer(job.path(SCORER), replace(scorer, contact=contact, merge=merge))
        scores = summarise(trials)
        auc = (
            "undefined, as the candidates are all good or all bad" if scores["auc"] is None else f"{scores['auc']:.3f}"
        )
        verdict = (
            f"On {len(trials)} held-out maps the matching IoU is {scores['iou_full_scorer_evolved']:.3f} "
            f"(Segger's method: {scores['iou_segger']:.3f}) and the AUC is {auc}. The scorer is {job.folder / SCORER}."
        )
        figures = {
            "training_maps": len(makers),
            "held_out_maps": len(trials),
            **scores,
            "training_models": [entry.name for entry in taught],
            "held_out_models": [entry.name for entry in unseen],
        }
        return job.finish(verdict, figures, [method_comparison([one.ious for one in trials])])


def _on_each[Made](
    label: str, work: Callable[[KnownMap, np.random.Generator], Made], makers: list[MapMaker], rng: np.random.Generator
) -> list[Made]:
    return each_with_rng(label, lambda make, rng: work(make(rng), rng), makers, rng)


def _split(folder: Path, exclude: str, held_out: float, rng: np.random.Generator) -> tuple[list[Entry], list[Entry]]:
    entries = read_collection(folder)
    cluster_of = {entry.name: entry.cluster for entry in entries}
    names = [name.strip() for name in exclude.split(",") if name.strip()]
    if unknown := [name for name in names if name not in cluster_of]:
        raise InputError(f"{folder} has no model named {unknown[0]}. Give --exclude file names without their suffix.")
    clusters = sorted(set(cluster_of.values()) - {cluster_of[name] for name in names})
    if len(clusters) < 2:
        raise InputError(
            f"{folder} has PDB or mmCIF models of {len(clusters)} usable cluster(s). "
            "Add models: at least one cluster is needed to train, and another to validate."
        )
    count = int(np.clip(round(held_out * len(clusters)), 1, len(clusters) - 1))
    unseen = set(rng.choice(clusters, count, replace=False))
    kept = [entry for entry in entries if entry.cluster in clusters]
    return [e for e in kept if e.cluster not in unseen], [e for e in kept if e.cluster in unseen]


def _map_makers(entries: list[Entry], maps_per_model: int, varied: bool = True) -> list[list[MapMaker]]:
    """The files are checked now. The maps are made when they are needed, as together they could fill the memory."""
    return [_makers_for(entry, maps_per_model, varied) for entry in entries]


def _makers_for(entry: Entry, count: int, varied: bool) -> list[MapMaker]:
    atoms = load_chains(entry.model)
    if subunit_of_atoms(atoms).max() < 2:
        raise InputError(
            f"{entry.model} has only one subunit. Give its whole assembly, or leave it out with --exclude."
        )
    if (path := entry.map) is not None:
        density = load_density(path)
        level = checked_level(path, density, entry.level)
        checked_truth(entry.model, atoms, density, level)
        return [lambda rng: KnownMap(load_density(path), level, atoms)]
    simulate = partial(varied_map, atoms, symmetry_of(atoms)) if varied else partial(simulated_map, atoms)

    def simulated(number: int, rng: np.random.Generator) -> KnownMap:
        return simulate(resolution_at((number + rng.random()) / count), rng)

    return [partial(simulated, number) for number in range(count)]
