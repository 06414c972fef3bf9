"""The pruned search against a sum over a dense grid of all poses."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import gaussians, specimen
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

from frazil.bayes.alignment import Aligner
from frazil.bayes.expectation import expect
from frazil.bayes.local_search import Found
from frazil.bayes.model import Model, Problem, Step
from frazil.bayes.posteriors import Posteriors
from frazil.bayes.quadrature import quadrature
from frazil.bayes.registration import motion_between
from frazil.compute.dice import Dice
from frazil.imaging.ctf import ctf_terms
from frazil.imaging.instrument import Instrument
from frazil.imaging.noise import fitted_scales, residual_noise
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import POSE, pose_array, stepped
from frazil.imaging.projection import Projector
from frazil.imaging.spectra import Spectra
from frazil.imaging.store import Allowance, Store
from frazil.imaging.symmetry import point_group
from frazil.maps.fourier import low_pass

BOX, PIXEL, SHELL, SHIFT_DEVIATION = 32, 5.0, 5, 0.02
NO_POSES = np.zeros(0, POSE)


def scene(rng, maps, chi2, count, symmetry="C1", shell=SHELL, scales=(1.0,), noise_powers=(2.0,), extra=0):
    """Images drawn from the model itself, with a mean signal of `chi2`."""
    plane, flat = full_plane(BOX), maps.shape[1] == 1
    turns = Rotation.from_euler("z", rng.uniform(0, 7, (count, 1))) if flat else Rotation.random(count, rng=rng)
    poses = pose_array(
        turns.as_matrix(), rng.normal(0, SHIFT_DEVIATION, (count, 2)), rng.integers(len(maps), size=count)
    )
    signal = Projector(maps).slices(poses, plane) * plane.shift_factors(-poses["shift"])
    gain = np.sqrt(chi2 / (np.abs(signal[:, 1:]) ** 2).sum(axis=1).mean())
    groups = np.arange(count) % len(scales)
    noise = (
        rng.standard_normal((*signal.shape, 2)).view(complex)[..., 0]
        * np.sqrt(np.take(noise_powers, groups) / 2)[:, None]
    )
    values = (gain * signal * np.take(scales, groups)[:, None] + noise + extra).astype(np.complex64)
    power = np.eye(len(scales))[:, groups] @ plane.shell_sums(np.abs(values) ** 2)
    (store := Store(count, len(plane), Allowance(), None)).put(np.arange(count), values)
    optics = ctf_terms(None, count, 1), groups, [Instrument()], 0 * groups
    spectra = Spectra(plane, PIXEL, store, 0, power, *optics, np.ones(count), Allowance())
    problem = Problem(spectra, np.zeros(count, int), point_group(symmetry), 0.85)
    noise_power = np.full((len(scales), plane.last_shell + 1), 2.0)
    noise_power[:, 0] = 1e9  # Zero frequency says nothing of the pose.
    shares = np.full(len(maps), 1 / len(maps))
    model = Model(
        np.float32(gain) * maps[None],
        shell,
        noise_power,
        np.ones(len(scales)),
        SHIFT_DEVIATION,
        shares,
        np.ones((len(maps), shell + 1)),
    )
    return problem, model, poses


def search(problem, model, rng):
    rows = np.arange(len(problem.spectra))
    aligner, images = Aligner(problem, model, 0, rows), model.observe(problem, rows, model.last_shell)
    aligner.prepare_search(rng)
    return aligner.search(images, NO_POSES, Dice(int(rng.integers(2**63)), rows)), images, aligner.reference


def exhaustive(images, reference, poses):
    """Log joint probability (images, poses) of equally likely poses, with the shifts integrated out on a fine grid."""
    shifts = np.stack(np.mgrid[-7:8, -7:8], axis=-1).reshape(-1, 2) * SHIFT_DEVIATION / 2
    log_priors = -(shifts**2).sum(axis=1) / (2 * SHIFT_DEVIATION**2)
    log_priors = (log_priors - logsumexp(log_priors)).astype("f4")
    slices, rows = reference.slices(poses, images.plane), []
    for spectrum, transfer in zip(images.spectra, images.transfer, strict=True):
        cross = (transfer * spectrum * images.plane.shift_factors(shifts)).view("f4") @ slices.view("f4").T
        top = cross.max()
        rows.append(
            np.log(np.exp(log_priors) @ np.exp(np.maximum(cross - top, -70)))
            + top
            - np.abs(slices) ** 2 @ transfer**2 / 2
        )
    return np.array(rows) - np.log(len(poses))


def blurred(seed=0, symmetry="C1", shell=SHELL):
    return low_pass(specimen(symmetry, seed, BOX, PIXEL), shell)


@pytest.mark.parametrize(("chi2", "symmetry"), [(5, "C1"), (60, "C1"), (60, "C3")])
def test_search_agrees_with_the_exhaustive_posterior(rng, chi2, symmetry):
    problem, model, _ = scene(rng, blurred(symmetry=symmetry)[None], chi2, 16, symmetry)
    found, images, reference = search(problem, model, rng)
    grid = pose_array(Rotation.random(30_000, rng=rng).as_matrix())
    joint = exhaustive(images, reference, grid)
    errors = found.log_evidence - logsumexp(joint, axis=1)
    # The log of a sampled sum falls short of the log of the sum, here by about half a nat in twenty.
    assert -0.04 * chi2 / 2 - 0.1 < errors.mean() < 0.1
    assert np.abs(errors).max() < 2

    # What the M-step sees: each image's expected prediction has the right overlap with the exhaustive one.
    exact = np.exp(joint - logsumexp(joint, axis=1, keepdims=True)) @ reference.slices(grid, images.plane)
    ours = np.add.reduceat(found.poses["weight"][:, None] * reference.slices(found.poses, images.plane), found.firsts)
    assert np.vdot(exact[:, 1:], ours[:, 1:]).real / np.vdot(exact[:, 1:], exact[:, 1:]).real == pytest.approx(
        1, abs=0.05
    )


def test_in_plane_classes_get_their_exhaustive_weights(rng):
    views = blurred(shell=8)
    problem, model, _ = scene(rng, np.stack([views.sum(axis=axis)[None] for axis in range(3)]), 60, 40, shell=8)
    found, images, reference = search(problem, model, rng)
    turns = Rotation.from_euler("z", np.arange(0, 360, 2.0)[:, None], degrees=True).as_matrix()
    joint = exhaustive(images, reference, pose_array(np.tile(turns, (3, 1, 1)), classes=np.arange(3).repeat(180)))
    exact = np.exp(joint - logsumexp(joint, axis=1, keepdims=True)).reshape(40, 3, -1).sum(axis=2)
    ours = np.zeros((40, 3))
    np.add.at(ours, (found.poses["image"], found.poses["class_index"]), found.poses["weight"])
    assert np.abs(ours - exact).mean() < 0.05
    assert np.abs(found.log_evidence - logsumexp(joint, axis=1)).mean() < 0.5
    assert (found.poses["rotation"][:, 2, 2] == 1).all()


def test_the_quadrature_averages_as_many_random_poses_do(rng):
    plane, projector = full_plane(BOX).up_to(12), Projector(blurred(shell=14)[None])
    mode = pose_array(Rotation.random(1, rng=rng).as_matrix())
    spread = np.diag([0.03, 0.04, 0.03, 0.012, 0.006]) @ (np.eye(5) + rng.normal(0, 0.3, (5, 5)))
    found = Found(mode, np.zeros(1, int), spread[None], *[None] * 4)

    def mean_prediction(poses):
        return (projector.slices(poses, plane) * plane.shift_factors(-poses["shift"])).mean(axis=0, keepdims=True)

    steps = rng.standard_normal((10_000, 5)) @ spread.T
    exact = mean_prediction(stepped(mode.repeat(20_000), np.vstack([steps, -steps])))
    points, shift_covariances = quadrature(found, 4, Dice(0, np.arange(1)))
    plane.blur(ours := mean_prediction(points), shift_covariances)
    assert np.linalg.norm(ours - exact) < 0.15 * np.linalg.norm(mean_prediction(mode) - exact)


def test_the_stated_accuracy_is_the_real_error(rng):
    problem, model, true = scene(rng, blurred(shell=14)[None], 600, 200, shell=14)
    found = search(problem, model, rng)[0]
    errors = problem.symmetry.angles_between(true["rotation"], found.poses["rotation"][found.firsts])
    stated = np.sqrt(found.variances[found.firsts, :3].sum(axis=1))
    assert np.median(errors / stated) == pytest.approx(0.87, abs=0.15)  # The median of a 3D Gaussian's length.


def test_what_lies_outside_the_mask_hardly_moves_the_pose():
    def poses_with_blob(place, brightness):
        blob = brightness * full_plane(BOX).transform(gaussians(np.array([place]), 1.5, BOX)[None])
        problem, model, _ = scene(np.random.default_rng(0), blurred(shell=14)[None], 600, 30, shell=14, extra=blob)
        found = search(replace(problem, diameter_boxes=0.7), model, np.random.default_rng(0))[0]
        return found.poses["rotation"][found.firsts]

    clean = poses_with_blob((0, 0), 0)
    outside, inside = (point_group("C1").angles_between(clean, poses_with_blob(at, 10)) for at in ((14, 14), (4, 4)))
    assert np.median(outside) < 0.15 * np.median(inside)


def test_noise_scale_and_shift_prior_are_recovered(rng):
    problem, model, _ = scene(
        rng, blurred(shell=14)[None], 600, 400, shell=14, scales=(0.8, 1.2), noise_powers=(1.5, 3)
    )
    rows = np.arange(400)
    step = Step("", rows, np.ones(400, bool), 14)
    for _ in range(2):
        sums = expect(problem, model, step, Posteriors.unknown(400), rng)
        noise = residual_noise(problem.spectra, rows, model.noise_power, sums.seen, sums.cross, sums.power)
        model = replace(model, scales=fitted_scales(model.scales, sums.cross, sums.power))
    assert model.scales == pytest.approx([0.8, 1.2], rel=0.03)
    assert noise[:, 3:] == pytest.approx(np.outer([1.5, 3], np.ones(14)), rel=0.08)
    assert np.sqrt(sums.squared_shifts / 400) == pytest.approx(SHIFT_DEVIATION, rel=0.1)


def test_drift_between_the_halves_is_measured(rng):
    centres, turn, shift = rng.uniform(-6, 6, (12, 3)), np.array([0.02, -0.03, 0.04]), np.array([0.3, -0.2, 0.1])
    maps = [
        gaussians(points, 1.5, BOX)[None] for points in (centres, Rotation.from_rotvec(turn).apply(centres) + shift)
    ]
    problem = scene(rng, maps[0], 100, 4)[0]
    motion = motion_between(*map(Projector, maps), full_plane(BOX).up_to(10), np.ones(11), problem.symmetry)
    assert motion[:3] == pytest.approx(turn, abs=0.003)
    assert motion[3:] * BOX == pytest.approx(shift, abs=0.03)
