"""From a model to the posterior modes of a batch of images: global search where asked, then local."""

import math

import numpy as np

from frazil.bayes.global_search import GlobalSearch, SearchPlan, plan_search
from frazil.bayes.local_search import Found, PosePrior, climb
from frazil.bayes.model import Model, Problem
from frazil.bayes.modes import Modes, run_starts
from frazil.compute.device import put
from frazil.compute.dice import Dice
from frazil.data import Index, Real
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray
from frazil.imaging.projection import Projector
from frazil.maps.resample import resize

_CELL_WIDTH_STEPS = 0.5
_SHELL_GROWTH = 1.6


def reference_of(problem: Problem, model: Model, half: int, last_shell: int) -> Projector:
    maps = np.stack([resize(values, problem.grid_size(last_shell)) for values in put(model.maps[half])])
    return Projector(maps * put(problem.support_on(maps.shape[1:])), problem.oversampling)


class Aligner:
    """Aligns the particles of one half set.

    The reference is masked, and the likelihood multiplies it with the image. So each trial pose sees the image
    through the mask, placed at that pose's own shift and applied after the CTF has been gathered back in.
    """

    def __init__(self, problem: Problem, model: Model, half: int, rows: Index) -> None:
        self._problem, self._model = problem, model
        self.reference = reference_of(problem, model, half, model.last_shell)
        self.plan: SearchPlan = plan_search(problem, model, self.reference, rows)
        cell_radians = _CELL_WIDTH_STEPS * self.plan.step_radians(self.plan.last_shell)
        free = np.array([not model.flat, not model.flat, True, True, True]) & (not problem.fixed_poses)
        self._prior = PosePrior(cell_radians, model.shift_deviation_boxes, problem.symmetry, free)
        self._search: GlobalSearch | None = None

    def prepare_search(self, rng: np.random.Generator) -> None:
        self._search = GlobalSearch(self._problem, self._model, self.reference, self.plan, self.plan.last_shell, rng)

    def refine(self, images: Observations, known: PoseArray, dice: Dice) -> Found:
        """Near the known modes only."""
        starts, last = self._in_every_class(known), self._model.last_shell
        log_priors = np.log(self._model.class_shares[starts["class_index"]] + 1e-30)
        return self._climb(images, self._modes(starts, log_priors, known), [last], dice)

    def search(self, images: Observations, known: PoseArray, dice: Dice) -> Found:
        """Over all poses. Known modes compete too, as one cell each."""
        assert self._search is not None, "call prepare_search first"
        drawn, log_priors = self._search.draw(images, dice)
        starts = np.append(drawn, self._in_every_class(known))
        log_priors = np.append(log_priors, self._search.cell_log_priors[starts["class_index"][len(drawn) :]])
        first, last = self.plan.last_shell, self._model.last_shell
        levels = math.ceil(math.log(last / first, _SHELL_GROWTH))
        shells = [first, *np.rint(np.geomspace(first, last, levels + 1)).astype(int).tolist()]
        return self._climb(images, self._modes(starts, log_priors, known), shells, dice)

    def _climb(self, images: Observations, modes: Modes, shells: list[int], dice: Dice) -> Found:
        own_fit = self._model.own_fit_nats
        if own_fit is None:
            own_fit = np.zeros((len(self.reference), shells[-1] + 1))
        return climb(modes, images, self.reference, own_fit, shells, self._prior, dice)

    def _in_every_class(self, known: PoseArray) -> PoseArray:
        """Where classes share a frame, an image's best pose is also a start in the classes where it has none."""
        if not (self._problem.shared_frame and len(known)):
            return known
        best = known[run_starts(known["image"])]
        lacking = np.ones((len(best), len(self.reference)), bool)
        lacking[np.searchsorted(best["image"], known["image"]), known["class_index"]] = False
        sources, classes = np.nonzero(lacking)
        copies = best[sources]
        copies["class_index"] = classes
        return np.append(known, copies)

    def _modes(self, starts: PoseArray, log_priors: Real, known: PoseArray) -> Modes:
        """The known modes say how much of each image is in each map."""
        shares = np.zeros((starts["image"].max() + 1, len(self.reference)), np.float32)
        np.maximum.at(shares, (known["image"], known["class_index"]), known["weight"])
        return Modes.start(starts, log_priors, shares[starts["image"], starts["class_index"]])
