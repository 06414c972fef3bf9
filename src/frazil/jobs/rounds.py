"""Running the EM loop for a job: a line, a record and a checkpoint for each round."""

import logging
from functools import partial
from typing import Any

import numpy as np

from frazil.bayes.em import Schedule, State, iterate
from frazil.bayes.model import Model, Step
from frazil.bayes.quality import resolution_shells
from frazil.data import Map
from frazil.jobs.checkpoints import Checkpoints
from frazil.jobs.live import live_page
from frazil.maps.fsc import crossing
from frazil.report.figures import fsc_plot, resolution_by_round
from frazil.report.galleries import gallery
from frazil.report.picture import Picture
from frazil.report.surfaces import surfaces

log = logging.getLogger(__name__)


class Rounds:
    """A `Driver`. `history` has an entry for each round since it was last cleared."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self.history: list[dict[str, Any]] = []

    def __call__(self, state: State, schedule: Schedule) -> None:
        path, saved = self._checkpoints.begin()
        done, finished = 0, False
        if saved:
            state.model, state.posteriors, state.previous_maps = saved["state"]
            vars(schedule).update(saved["schedule"])
            self.history[:], done, finished = saved["history"], saved["rounds"], saved["finished"]

        def save(finished: bool) -> None:
            parts = state.model, state.posteriors, state.previous_maps
            snapshot = {
                "state": parts,
                "schedule": vars(schedule),
                "history": self.history,
                "rounds": done,
                "finished": finished,
            }
            self._checkpoints.save(path, snapshot, done, only_if_cheap=not finished)

        if not finished:
            for step in iterate(state, schedule):
                self._record(state, step)
                done += 1
                if not step.final:
                    save(finished=False)
            save(finished=True)

    def _record(self, state: State, step: Step) -> None:
        model, gold_standard = state.model, state.problem.gold_standard
        radius = crossing(model.signal_shares[0]) if gold_standard else resolution_shells(model).max()
        entry = {
            "particles": len(step.rows),
            "searched": int(step.search.sum()),
            "resolution_angstroms": state.problem.spectra.box_angstroms / radius,
            "angle_accuracy_degrees": float(np.degrees(np.median(state.posteriors.angle_error_radians[step.rows]))),
            "class_shares": model.class_shares.round(4).tolist(),
        }
        self.history.append(entry)
        news = f"angles within {entry['angle_accuracy_degrees']:.2g}°"
        news = news if gold_standard else f"{len(model.class_shares)} class(es)"
        news = f"{step.label}: {len(step.rows)} particles, {entry['resolution_angstroms']:.2f} Å, {news}."
        if not step.quiet:
            log.info("%s", news)
        if page := live_page.get(None):
            page.show(news, partial(_pictures_so_far, model, state.problem.spectra.box_angstroms, list(self.history)))


def _pictures_so_far(model: Model, box_angstroms: float, history: list[dict[str, Any]]) -> list[Picture]:
    maps, pixel = model.maps.mean(axis=0), box_angstroms / model.maps.shape[-1]
    pictures = [resolution_by_round([entry["resolution_angstroms"] for entry in history])]
    if model.flat:
        return [gallery(maps[:, 0], pixel, "2D classes so far", "They are numbered when the job ends."), *pictures]
    if len(model.maps) == 2:
        pictures.append(fsc_plot({"halves": model.signal_shares[0]}, box_angstroms))
    return [surfaces({f"Class {k}": Map(values, pixel) for k, values in enumerate(maps, 1)}, "So far"), *pictures]
