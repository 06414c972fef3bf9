"""The first model, from a reference of unknown grey scale."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.bayes.alignment import Aligner
from frazil.bayes.model import Model, Problem
from frazil.bayes.noise import initial_noise
from frazil.bayes.posteriors import Posteriors
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map
from frazil.data import Index, Real
from frazil.imaging.poses import pose_array
from frazil.maps.fourier import low_pass
from frazil.maps.masks import solvent_level
from frazil.maps.resample import resize

_SHIFT_DEVIATION_DIAMETERS = 0.05
_SAMPLE_SIZES = (64, 512, 4096)
_SCALE_LADDER = 0.7 ** np.arange(12)
# Pure noise reaches this log Bayes factor less than once in ten thousand tries, whatever the sample size.
_DECISIVE_NATS = 12.0


def blurred_reference(values: Real, last_radius: float) -> Real:
    """Low-passed, with solvent at 0 and the molecule positive, on the input's grid."""
    blurred = low_pass(values / np.abs(values).max(), last_radius, edge_share=0.1)
    blurred -= solvent_level(blurred)
    return blurred if (blurred**3).sum() >= 0 else -blurred


def initial_model(problem: Problem, maps: list[Real], last_radius: float) -> Model:
    """Every half set starts from the same maps, one for each class."""
    noise, last_shell = initial_noise(problem.spectra), min(math.ceil(last_radius), problem.nyquist_shell)
    classes = [resize(values, problem.grid_size(last_shell)) for values in maps]
    return Model(
        maps=np.stack([classes] * (problem.halves.max() + 1)),
        last_shell=last_shell,
        noise_power=noise,
        scales=np.ones(len(noise)),
        shift_deviation_boxes=_SHIFT_DEVIATION_DIAMETERS * problem.diameter_boxes,
        class_shares=np.full(len(maps), 1 / len(maps)),
        signal_shares=np.ones((len(maps), last_shell + 1)),
    )


def _best_scale(problem: Problem, model: Model, rows: Index, posteriors: Posteriors, seed: int) -> tuple[Model, float]:
    images, known = model.observe(problem, rows, model.last_shell), posteriors.of_batch(rows)
    # The ladder goes down from the scale at which the prediction alone would have all of the images' power.
    turns = Rotation.random(len(rows), rng=np.random.default_rng(seed)).as_matrix()
    slices = Aligner(problem, model, 0, rows).reference.slices(pose_array(turns), images.plane)
    top = np.linalg.norm(images.spectra[:, 1:]) / np.linalg.norm((images.transfer * slices)[:, 1:])

    def trial(scale: float) -> tuple[Model, float]:
        scaled, same_draws = replace(model, maps=model.maps * np.float32(top * scale)), np.random.default_rng(seed)
        aligner = Aligner(problem, scaled, 0, rows)
        if not len(known):
            aligner.prepare_search(same_draws)
        found = (aligner.refine if len(known) else aligner.search)(images, known, same_draws)
        return scaled, float(found.log_evidence.sum())

    trials: list[tuple[Model, float]] = []
    for pair in _SCALE_LADDER.reshape(-1, 2):
        trials += parallel_map(trial, pair)
        if trials[-1][1] < trials[-2][1]:
            break
    return max(trials, key=lambda tried: tried[1])


@stage("grey scale")
def fit_grey_scale(problem: Problem, model: Model, posteriors: Posteriors, rng: np.random.Generator) -> Model | None:
    """The model with its maps scaled to the greatest marginal likelihood. None if noise explains the images as well."""
    order = rng.permutation(len(problem.spectra))
    for size in _SAMPLE_SIZES:
        scaled, log_bayes_factor = _best_scale(problem, model, order[:size], posteriors, int(rng.integers(2**63)))
        if log_bayes_factor > _DECISIVE_NATS:
            return scaled
        if size >= len(order):
            break
    return None
