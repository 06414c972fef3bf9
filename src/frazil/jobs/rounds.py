"""Running the EM loop for a job: a line and a record for each round."""

import logging
from typing import Any

import numpy as np

from frazil.bayes.em import Schedule, State, iterate
from frazil.bayes.quality import resolution_shells
from frazil.maps.fsc import crossing

log = logging.getLogger(__name__)


class Rounds:
    """A `Driver`. `history` has an entry for each round since it was last cleared."""

    def __init__(self) -> None:
        self.history: list[dict[str, Any]] = []

    def __call__(self, state: State, schedule: Schedule) -> None:
        for step in iterate(state, schedule):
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
                log.info(
                    "%s: %d particles, %.2f Å, %s.", step.label, len(step.rows), entry["resolution_angstroms"], news
                )
