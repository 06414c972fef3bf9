"""Where EM starts: from a reference of unknown grey scale, from poses, or from nothing."""

import math
from dataclasses import replace

import numpy as np

from frazil.bayes.alignment import Aligner, reference_of
from frazil.bayes.em import Driver, OneStep, State
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.compute.dice import Dice
from frazil.compute.progress import stage
from frazil.compute.threads import parallel_map
from frazil.data import Index, Poses, Real
from frazil.imaging.noise import initial_noise
from frazil.imaging.poses import pose_array, random_rotations
from frazil.imaging.spectra import Spectra
from frazil.maps.fourier import low_pass
from frazil.maps.masks import distances, solvent_level
from frazil.maps.resample import resize

SEED_CYCLES = 4.0
_SEED_PARTICLES, _LUMPINESS = 2000, 0.7
_PROFILE_SHELLS, _PROFILE_MARGIN = 12, 1.35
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


def initial_model(problem: Problem, values: Real, last_radius: float) -> Model:
    """Every half set starts from the same map."""
    noise, last_shell = initial_noise(problem.spectra), min(math.ceil(last_radius), problem.nyquist_shell)
    return Model(
        maps=np.stack([resize(values, problem.grid_size(last_shell))[None]] * (problem.halves.max() + 1)),
        last_shell=last_shell,
        noise_power=noise,
        scales=np.ones(len(noise)),
        shift_deviation_boxes=_SHIFT_DEVIATION_DIAMETERS * problem.diameter_boxes,
        class_shares=np.ones(1),
        signal_shares=np.ones((1, last_shell + 1)),
    )


def _best_scale(problem: Problem, model: Model, rows: Index, posteriors: Posteriors, seed: int) -> tuple[Model, float]:
    images, known = model.observe(problem, rows, model.last_shell), posteriors.of_batch(rows)
    # The ladder goes down from the scale at which the prediction alone would have all of the images' power.
    turns = random_rotations(len(rows), False, np.random.default_rng(seed))
    slices = reference_of(problem, model, 0, model.last_shell).slices(pose_array(turns), images.plane)
    seen, predicted = (images.plane.power(part)[:, 1:].sum() for part in (images.spectra, images.transfer * slices))
    top = math.sqrt(seen / predicted)

    def trial(scale: float) -> tuple[Model, float]:
        scaled = replace(model, maps=model.maps * np.float32(top * scale))
        aligner = Aligner(problem, scaled, 0, rows)
        if not len(known):
            aligner.prepare_search(np.random.default_rng(seed))
        found = (aligner.refine if len(known) else aligner.search)(images, known, Dice(seed, rows))
        return scaled, float(found.log_evidence.sum())

    trials: list[tuple[Model, float]] = []
    for pair in _SCALE_LADDER.reshape(-1, 2):
        trials += parallel_map(trial, pair)
        if trials[-1][1] < trials[-2][1]:
            break
    return max(trials, key=lambda tried: tried[1])


@stage("grey scale")
def reference_start(
    problem: Problem, reference: Real, last_radius: float, poses: Poses | None, rng: np.random.Generator
) -> State | None:
    """The reference, scaled to the greatest marginal likelihood. None if noise explains the images as well."""
    model, posteriors = initial_model(problem, reference, last_radius), Posteriors.unknown(len(problem.spectra))
    if poses is not None:
        posteriors = Posteriors.at(poses, problem.spectra.box_angstroms)
        spread = float(np.sqrt(np.mean(posteriors.best["shift"] ** 2)))
        model = replace(model, shift_deviation_boxes=max(spread, model.shift_deviation_boxes))
    order = rng.permutation(len(problem.spectra))
    for size in _SAMPLE_SIZES:
        scaled, log_bayes_factor = _best_scale(problem, model, order[:size], posteriors, int(rng.integers(2**63)))
        if log_bayes_factor > _DECISIVE_NATS:
            return State(problem, scaled, posteriors, rng)
        if size >= len(order):
            break
    return None


def _blank_state(problem: Problem, flat: bool, posteriors: Posteriors, rng: np.random.Generator) -> State:
    size = problem.grid_size(1)
    blank = np.zeros((1 if flat else size, size, size), np.float32)
    return State(problem, initial_model(problem, blank, 1), posteriors, rng)


def reconstruct_from(problem: Problem, poses: Poses, rng: np.random.Generator, drive: Driver) -> State:
    """The loop's last round alone, on poses that are taken as they are."""
    rows = np.arange(len(problem.spectra))
    state = _blank_state(problem, False, Posteriors.at(poses, problem.spectra.box_angstroms), rng)
    drive(
        state,
        OneStep(Step("Reconstructing", rows, rows < 0, problem.nyquist_shell, align=False, final=True, quiet=True)),
    )
    return state


def random_start(problem: Problem, classes: int, flat: bool, rng: np.random.Generator, drive: Driver) -> State:
    """Particles at random poses give the grey scale and the radial profile. Random lumps break their symmetry."""
    count, shell = len(problem.spectra), problem.shell_of_cycles(SEED_CYCLES)
    state, rows = _blank_state(problem, flat, Posteriors.unknown(count), rng), rng.permutation(count)[:_SEED_PARTICLES]
    state.posteriors.modes[rows, 0] = pose_array(random_rotations(len(rows), flat, rng))
    drive(state, OneStep(Step("Seeding", rows, rows < 0, shell, align=False, quiet=True)))
    model = state.model.of_classes(np.zeros(classes, int))
    lumps = np.stack([low_pass(noise, 0.75 * shell) for noise in rng.standard_normal(model.maps.shape[1:], np.float32)])
    maps = np.maximum(model.maps, 0) * (1 + _LUMPINESS * lumps / lumps.std())
    return State(
        problem, replace(model, maps=maps, last_shell=shell, own_fit_nats=None), Posteriors.unknown(count), rng
    )


def diameter_from_images(spectra: Spectra) -> float:
    """In boxes, from the CTF-corrected mean image. It errs on the wide side, since views and offsets are averaged."""
    rows, noise = np.arange(len(spectra))[:: 1 + len(spectra) // 5000], initial_noise(spectra)
    images = spectra.observe(rows, min(_PROFILE_SHELLS, spectra.plane.last_shell), noise, np.ones(len(noise))).on_host()
    weights = (images.transfer**2).sum(axis=0)
    mean = (images.transfer * images.spectra).sum(axis=0) / (weights + 1e-4 * weights.mean())
    image = images.plane.images(mean[None] * np.exp(-2 * (images.plane.shells / _PROFILE_SHELLS) ** 2))
    rings = np.rint(distances(image.shape)).astype(int).ravel()
    profile = (np.bincount(rings, image.ravel()) / np.maximum(np.bincount(rings), 1))[: spectra.plane.box // 2 + 1]
    peak = int(np.argmax(profile))
    profile -= profile[peak:].min()
    edge = peak + np.argmax(profile[peak:] <= 0.1 * profile[peak])
    return float(np.clip(_PROFILE_MARGIN * 2 * edge / spectra.plane.box, 0.3, 0.95))
