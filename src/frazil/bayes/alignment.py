"""From a model to the posterior modes of a batch of images: global search where asked, then local."""

import math

import numpy as np

from frazil.bayes.global_search import GlobalSearch, SearchPlan, plan_search
from frazil.bayes.local_search import Modes, PosePrior, climb
from frazil.bayes.model import Model, Problem
from frazil.data import Index, Real
from frazil.imaging.observations import Observations
from frazil.imaging.poses import PoseArray
from frazil.imaging.projection import Projector
from frazil.maps.resample import resize

_CELL_WIDTH_STEPS = 0.5
_SHELL_GROWTH = 1.6


class Aligner:
    """Aligns the particles of one half set.

    The reference is masked, and the likelihood multiplies it with the image. So each trial pose sees the image
    through the mask, placed at that pose's own shift and applied after the CTF has been gathered back in.
    """

    def __init__(self, problem: Problem, model: Model, half: int, rows: Index) -> None:
        self._problem, self._model = problem, model
        size = problem.grid_size(model.last_shell)
        maps = np.stack([resize(values, size) for values in model.maps[half]])
        self.reference = Projector(maps * problem.support(maps.shape[1:]), problem.oversampling)
        self.plan: SearchPlan = plan_search(problem, model, self.reference, rows)
        cell_radians = _CELL_WIDTH_STEPS * self.plan.step_radians(self.plan.last_shell)
        self._prior = PosePrior(cell_radians, model.shift_deviation_boxes, problem.symmetry, model.flat)
        self._search: GlobalSearch | None = None

    def prepare_search(self, rng: np.random.Generator) -> None:
        self._search = GlobalSearch(self._problem, self._model, self.reference, self.plan, self.plan.last_shell, rng)

    def refine(self, images: Observations, known: PoseArray, rng: np.random.Generator) -> Modes:
        """Near the known modes only."""
        log_priors = np.log(self._model.class_shares[known["class_index"]] + 1e-30)
        return self._climb(images, known, log_priors, [self._model.last_shell], rng)

    def search(self, images: Observations, known: PoseArray, rng: np.random.Generator) -> Modes:
        """Over all poses. Known modes compete too, as one cell each."""
        assert self._search is not None, "call prepare_search first"
        starts, log_priors = self._search.draw(images, rng)
        first, last = self.plan.last_shell, self._model.last_shell
        levels = math.ceil(math.log(last / first, _SHELL_GROWTH))
        shells = [first, *np.rint(np.geomspace(first, last, levels + 1)).astype(int).tolist()]
        log_priors = np.append(log_priors, self._search.cell_log_priors[known["class_index"]])
        return self._climb(images, np.append(starts, known), log_priors, shells, rng)

    def _climb(
        self, images: Observations, starts: PoseArray, log_priors: Real, shells: list[int], rng: np.random.Generator
    ) -> Modes:
        return climb(Modes.start(starts, log_priors, shells[-1] + 1), images, self.reference, shells, self._prior, rng)
