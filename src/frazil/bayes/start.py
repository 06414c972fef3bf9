"""The first model, from a reference of unknown grey scale."""

from dataclasses import replace

import numpy as np

from frazil.bayes.alignment import Aligner
from frazil.bayes.model import Model, Problem
from frazil.bayes.noise import initial_noise
from frazil.bayes.posteriors import Posteriors
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map
from frazil.data import Index, Real
from frazil.imaging.poses import pose_array

_SHIFT_DEVIATION_DIAMETERS = 0.05
_PARTICLES_FOR_SCALE = 96
_SCALE_LADDER = 0.7 ** np.arange(12)


def initial_model(problem: Problem, maps: Real, last_shell: int) -> Model:
    """Every half set starts from the same `maps`, (classes, z, y, x)."""
    noise = initial_noise(problem.spectra)
    return Model(
        maps=np.stack([maps] * (problem.halves.max() + 1)),
        last_shell=last_shell,
        noise_power=noise,
        scales=np.ones(len(noise)),
        shift_deviation_boxes=_SHIFT_DEVIATION_DIAMETERS * problem.diameter_boxes,
        class_shares=np.full(len(maps), 1 / len(maps)),
    )


@stage("grey scale")
def fit_grey_scale(problem: Problem, model: Model, rng: np.random.Generator) -> tuple[Model, float]:
    """Scale the maps to the greatest marginal likelihood of a few particles. Also returns its mean log."""
    rows: Index = rng.permutation(len(problem.spectra))[:_PARTICLES_FOR_SCALE]
    images = model.observe(problem, rows, model.last_shell)
    none_known = Posteriors.unknown(len(rows)).of_batch(np.arange(len(rows)))
    # The ladder goes down from the scale at which the prediction alone would have all of the images' power.
    unit = replace(model, maps=model.maps / np.abs(model.maps).max())
    slices = Aligner(problem, unit, 0, rows).reference.slices(pose_array(np.eye(3)[None]), images.plane)
    top = np.linalg.norm(images.spectra[:, 1:]) / np.linalg.norm((images.transfer * slices)[:, 1:])
    seed = rng.integers(2**63)

    def trial(scale: float) -> tuple[Model, float]:
        scaled, same_draws = replace(unit, maps=unit.maps * np.float32(top * scale)), np.random.default_rng(seed)
        aligner = Aligner(problem, scaled, 0, rows)
        aligner.prepare_search(same_draws)
        return scaled, float(aligner.search(images, none_known, same_draws).log_evidence().mean())

    trials: list[tuple[Model, float]] = []
    for pair in _SCALE_LADDER.reshape(-1, 2):
        trials += parallel_map(trial, pair)
        if trials[-1][1] < trials[-2][1]:
            break
    return max(trials, key=lambda tried: tried[1])
