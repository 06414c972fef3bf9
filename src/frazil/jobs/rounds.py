"""Running the EM loop for a job: a line, a record and a checkpoint for each round."""

import logging
from typing import Any

import numpy as np

from frazil.bayes.em import Schedule, State, iterate
from frazil.bayes.model import Step
from frazil.bayes.quality import resolution_shells
from frazil.jobs.checkpoints import Checkpoints
from frazil.maps.fsc import crossing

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
        model, gold_standard = state.model, state.problem.power_factor is None
        radius = crossing(model.signal_shares[0]) if gold_standard else resolution_shells(model).max()
        entry = {
            "particles": len(step.rows),
            "searched": int(step.search.sum()),
            "resolution_angstroms": state.problem.spectra.box_angstroms / radius,
            "angle_accuracy_degrees": float(np.degrees(np.median(state.posteriors.angle_error_radians[step.rows]))),
            "class_shares": model.class_shares.round(4).tolist(),
        }
        self.history.append(entry)
        if not step.quiet:
            news = f"angles within {entry['angle_accuracy_degrees']:.2g}°"
            news = news if gold_standard else f"{len(model.class_shares)} class(es)"
            log.info("%s: %d particles, %.2f Å, %s.", step.label, len(step.rows), entry["resolution_angstroms"], news)
