"""The pieces of the covariance estimator, each against a dense, closed-form or brute-force answer."""

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.transform import Rotation

import frazil
from frazil.compute.matrices import descending_eigenpairs
from frazil.covariance import harmonics
from frazil.covariance.band import nuisance_volumes
from frazil.covariance.coordinates import Measurements
from frazil.covariance.even_views import EvenViews
from frazil.covariance.low_resolution import HarmonicBasis, NormalEquations, hemisphere, least_squares_covariances
from frazil.covariance.mixture import find_states
from frazil.covariance.moments import LOTS, Moments
from frazil.covariance.multiplets import Multiplets, kind_sizes
from frazil.covariance.rank import significant
from frazil.covariance.solver import covariance_transform
from frazil.covariance.turning import has_symmetry, symmetrised
from frazil.imaging.backprojection import Backprojection
from frazil.imaging.bundles import BundleSums, bundle_slices, bundled
from frazil.imaging.grid import Grid
from frazil.imaging.observations import Observations
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import pose_array
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import point_group
from frazil.maps.masks import sphere_mask


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def dense_covariance(residuals, projections, noise_variance):
    """Minimise the summed |r rᵀ - P Σ Pᵀ - noise|² over all entries of Σ at once."""
    design = np.concatenate([np.kron(matrix, matrix) for matrix in projections])
    targets = np.concatenate([(np.outer(r, r) - noise_variance * np.eye(len(r))).ravel() for r in residuals])
    return np.linalg.lstsq(design, targets)[0].reshape(projections[0].shape[1], -1)


def test_projected_pca_is_the_dense_least_squares_solution(rng):
    projections, observations = rng.normal(size=(60, 3, 5)), rng.normal(size=(60, 3))
    observations[::7, 1] = np.nan
    kept = [(y[~np.isnan(y)], p[~np.isnan(y)]) for y, p in zip(observations, projections, strict=True)]
    mean = np.linalg.lstsq(np.concatenate([p for _, p in kept]), np.concatenate([y for y, _ in kept]))[0]
    expected = dense_covariance([y - p @ mean for y, p in kept], [p for _, p in kept], 0.3)
    found = frazil.projected_pca(observations, projections, noise_variance=0.3)
    np.testing.assert_allclose(found.mean, mean, atol=1e-10)
    np.testing.assert_allclose(found.covariance, expected, atol=1e-8)
    np.testing.assert_allclose(found.components.T * found.eigenvalues @ found.components, expected, atol=1e-8)


def test_missing_entries_give_the_available_case_estimates(rng):
    values = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4))
    values[rng.random(values.shape) < 0.4] = np.nan
    centred = values - np.nanmean(values, axis=0)
    expected = np.nanmean(centred[:, :, None] * centred[:, None], axis=0) - 0.1 * np.eye(4)
    np.testing.assert_allclose(frazil.projected_pca(values, noise_variance=0.1).covariance, expected, atol=1e-9)


def test_ridge_shrinks_and_pairs_never_seen_together_get_zero():
    values = np.array([[1, np.nan], [-1, np.nan], [np.nan, 2], [np.nan, -2]])
    np.testing.assert_allclose(frazil.projected_pca(values, ridge=2).covariance, [[0.5, 0], [0, 2]], atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((np.ones(3),), {}),
        ((np.full((3, 2), np.inf),), {}),
        ((np.ones((3, 2)), np.ones((3, 4, 2))), {}),
        ((np.ones((3, 2)),), {"ridge": -1}),
    ],
)
def test_projected_pca_refuses_bad_input(arguments, options):
    with pytest.raises(frazil.InputError):
        frazil.projected_pca(*arguments, **options)


def test_block_solution_is_the_dense_one_with_uneven_views_and_gains(rng):
    basis = HarmonicBasis([1, 1, 2], [1, 2, 3], hemisphere(40))
    views = rng.choice(40, 150, p=rng.dirichlet(np.full(40, 3)))
    gains, coefficients = rng.normal(1, 0.5, (150, 3)), rng.normal(0, 2, (150, 9))
    equations = NormalEquations(basis)
    equations.add(views, coefficients, gains)
    projections = [
        linalg.block_diag(*(gain * block[view] for gain, block in zip(own, basis.projections, strict=True)))
        for view, own in zip(views, gains, strict=True)
    ]
    found = least_squares_covariances([equations], ridge=0, tolerance=1e-6)[0]
    np.testing.assert_allclose(found, dense_covariance(coefficients, projections, 1), atol=2e-3)


@pytest.mark.parametrize("tops", [(0, 3), (4, 4), (5, 2), (3, 7)])
def test_sparse_limit_is_the_integral_over_all_views(tops, rng):
    cosines, weights = np.polynomial.legendre.leggauss(12)
    azimuths, tilts = np.meshgrid(np.arange(24) * np.pi / 12, np.arccos(cosines))
    views = Rotation.from_euler("ZY", np.stack([azimuths.ravel(), tilts.ravel()], axis=1)).as_matrix()
    left, right = (harmonics.slice_matrices(top, views) for top in tops)
    block, limit = rng.normal(size=(left.shape[2], right.shape[2])), EvenViews(*tops)
    integral = covariance_transform(left, right, weights.repeat(24) / 48)(block)
    np.testing.assert_allclose(limit.apply(limit.couplings, block), integral, atol=1e-10)
    np.testing.assert_allclose(limit.apply(limit.inverse_couplings(0), integral), block, atol=1e-6)


def test_ring_coefficients_of_a_slice_are_the_projection_of_the_harmonics(rng):
    plane, basis = full_plane(32), HarmonicBasis([7, 7], [3, 4], hemisphere(20))
    odd, even = rng.normal(size=10), rng.normal(size=15)
    # Each view is turned in its plane, and every other one is seen from behind.
    turns = Rotation.from_euler("YZ", np.stack([np.arange(20) % 2 * np.pi, rng.uniform(0, 7, 20)], axis=1))
    rotations = basis.views @ turns.as_matrix()
    points = np.stack([plane.kx, plane.ky], axis=1) @ rotations[:, :, :2].transpose(0, 2, 1)
    spectra = harmonics.on_sphere(4, points) @ even + 1j * harmonics.on_sphere(3, points) @ odd
    views, found = basis.ring_coefficients(spectra, plane, rotations)
    expected = np.hstack([basis.projections[0] @ odd, basis.projections[1] @ even]) * np.sqrt(plane.shell_sizes[7])
    assert views.tolist() == list(range(20))
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def test_bundles_project_and_backproject_as_single_maps_do(rng):
    plane, maps = full_plane(16), rng.standard_normal((10, 16, 16, 16), np.float32)
    rotations = Rotation.random(9, rng=rng).as_matrix().astype(np.float32)
    transfer = rng.standard_normal((9, len(plane)), np.float32)
    slices = bundle_slices(bundled(maps, 2.0), rotations, plane, transfer)
    sums = BundleSums(Grid.of(16), plane, 10)
    sums.add([(rotations, slices, transfer)])
    for lane in (0, 7, 9):
        expected = Projector(maps).slices(pose_array(rotations, classes=lane), plane) * transfer
        np.testing.assert_allclose(slices[:, :, 0, lane] + 1j * slices[:, :, 1, lane], expected, atol=1e-3)
        single = Backprojection(Grid.of(16), plane.last_shell, 1, 1)
        single.add([(0, Observations(plane, expected, transfer), pose_array(rotations))])
        np.testing.assert_allclose(sums.of_stack(lane).sums[..., :3], single.sums[..., :3], atol=5e-3)


def test_nuisance_volumes_are_the_derivatives_of_a_moving_blob():
    points = np.moveaxis(np.mgrid[-16:16, -16:16, -16:16][::-1], 0, -1) / 32
    centre, step = np.array([0.1, -0.05, 0.15]), 1e-4

    def blob(where):
        return np.exp(-np.square(where - centre).sum(axis=-1) / (2 * 0.06**2))

    turned = [points @ Rotation.from_rotvec(step * axis).as_matrix().T for axis in np.eye(3)]
    expected = [(blob(moved) - blob(points)) / step for moved in turned + [points + step * axis for axis in np.eye(3)]]
    np.testing.assert_allclose(nuisance_volumes(blob(points).astype(np.float32))[1:], expected, atol=0.02)


@pytest.mark.parametrize("prior", [np.zeros((2, 2)), np.diag([5.0, 0.1])])
def test_moments_find_the_covariance_whatever_the_weights_and_the_mean(prior, rng):
    count, truth = 40_000, np.array([[2.0, 0.6], [0.6, 0.5]])
    slices = rng.normal(size=(count, 3, 2))
    images = slices @ rng.multivariate_normal([0.5, -0.3], truth, count)[:, :, None] + rng.normal(size=(count, 3, 1))
    weighted = slices.transpose(0, 2, 1) @ np.linalg.inv(np.eye(3) + slices @ prior @ slices.transpose(0, 2, 1))
    moments = Moments(prior)
    moments.add(np.arange(count) % LOTS, (weighted @ images)[:, :, 0], weighted @ slices)
    covariance, errors = moments.solve()
    deviations = np.sqrt(np.square(errors).sum(axis=0))
    assert (np.abs(covariance - truth) < 4 * deviations).all()
    assert deviations.max() < 0.05


def states_of(positions, noise_variance, rng):
    positions = positions - positions.mean(axis=0)
    positions = positions @ np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(positions.T)))).T
    variances = noise_variance * rng.uniform(0.4, 1.6, positions.shape)
    noisy = positions + rng.normal(0, np.sqrt(variances))
    errors = variances[:, :, None] * np.eye(positions.shape[1])
    return find_states(Measurements(noisy, errors), np.arange(len(noisy)), rng)


def test_mixture_recovers_shares_and_honest_probabilities_through_noise(rng):
    truth = rng.choice(3, 8000, p=[0.6, 0.33, 0.07])
    states = states_of(np.eye(3)[truth, :2], 0.5, rng)
    np.testing.assert_allclose(states.shares, [0.6, 0.33, 0.07], atol=0.02)
    assert 0.85 < np.mean(states.classes == truth) == pytest.approx(states.probabilities.mean(), abs=0.015)


def test_a_haze_of_outliers_does_not_join_the_states(rng):
    positions = np.eye(3)[rng.integers(3, size=6000), :2]
    positions[:450] = rng.normal(0.3, 0.8, (450, 2))
    assert len(states_of(positions, 0.1, rng).shares) == 3


def test_three_states_in_a_row_are_counted(rng):
    assert len(states_of(rng.integers(3, size=(5000, 1)), 0.05, rng).shares) == 3


@pytest.mark.parametrize("noise_variance", [0.02, 0.3, 1.5])
@pytest.mark.parametrize("shape", ["even", "normal", "arc"])
def test_a_continuum_is_not_cut_into_states(shape, noise_variance, rng):
    along = rng.normal(size=(6000, 1)) if shape == "normal" else rng.uniform(-1, 1, (6000, 1))
    positions = np.hstack([np.sin(along), np.cos(along)]) if shape == "arc" else along
    assert len(states_of(positions, noise_variance, rng).shares) == 1


@pytest.mark.parametrize(
    ("group", "sizes"),
    [
        ("C1", [1]),
        ("C4", [1, 1, 2]),
        ("D7", [1, 1, 2, 2, 2]),
        ("T", [1, 2, 3]),
        ("O", [1, 1, 2, 3, 3]),
        ("I", [1, 3, 3, 4, 5]),
    ],
)
def test_kinds_are_the_real_irreducible_representations(group, sizes, rng):
    turns, matrices = point_group(group).rotations, Multiplets.of_every_kind(group, 1).matrices
    assert kind_sizes(group) == sizes
    np.testing.assert_allclose(matrices[:, 0, 0], 1)
    for first, second in rng.integers(len(turns), size=(10, 2)):
        product = np.abs(turns - turns[first] @ turns[second]).sum(axis=(1, 2)).argmin()
        np.testing.assert_allclose(matrices[first] @ matrices[second], matrices[product], atol=1e-9)


def blobs_at(centres, size):
    points = np.moveaxis(np.mgrid[:size, :size, :size][::-1], 0, -1) - size // 2
    return np.exp(-np.square(points - centres[..., None, None, None, :]).sum(axis=-1) / (2 * 1.5**2)).astype(np.float32)


@pytest.mark.parametrize(("group", "size"), [("C3", 25), ("D7", 24), ("O", 24), ("I", 24), ("I3", 24)])
def test_symmetrised_blobs_are_the_weighted_sums_of_turned_blobs(group, size, rng):
    multiplets, turns = Multiplets.of_every_kind(group, 4), point_group(group).rotations
    centres = 6 * Rotation.random(len(multiplets), rng=rng).apply([1, 0, 0])
    expected = np.einsum("sjk,sjzyx->kzyx", multiplets.matrices, blobs_at(centres @ turns, size)) / len(turns)
    found = symmetrised(blobs_at(centres, size), multiplets, size // 2, 3.3)
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("group", ["C2", "D7", "I"])
def test_only_a_mask_that_covers_all_subunits_has_the_symmetry(group):
    symmetry = point_group(group)
    subunits = blobs_at(symmetry.rotations @ [9.0, 4, 7], 40) ** 0.5
    assert has_symmetry(np.minimum(2 * subunits.max(axis=0), 1), symmetry)
    assert has_symmetry(sphere_mask((40, 40, 40), 1.0), symmetry)
    assert not has_symmetry(subunits[0], symmetry)
    assert not has_symmetry(subunits[1:].max(axis=0), symmetry)


@pytest.mark.parametrize("group", ["C3", "D3", "I"])
def test_symmetrised_moments_are_those_of_all_copies(group, rng):
    multiplets = Multiplets.of_every_kind(group, 6)
    size, lots = len(multiplets), np.arange(100) % LOTS
    slices, scores = rng.normal(size=(100, size, 20)), rng.normal(1, 6, (100, size))
    once, expanded = Moments(np.eye(size)), Moments(np.eye(size))
    once.add(lots, scores, slices @ slices.mT)
    once.symmetrise(multiplets.matrices)
    for matrix in multiplets.matrices:
        expanded.add(lots, scores @ matrix.T, matrix @ slices @ slices.mT @ matrix.T)
    for found, expected in zip(once.solve(), expanded.solve(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_faint_change_in_every_kind_is_confirmed_but_noise_beside_a_strong_one_is_not(rng):
    multiplets = Multiplets.of_every_kind("I", 1)

    def noise():
        """It has a deviation of 0.1 for a single volume, and 0.025 in the mean of all sixteen."""
        entries = rng.normal(0, 0.1, (16, 16))
        return multiplets.averaged(entries + entries.T) / 2

    def passing(covariance):
        variances, axes = descending_eigenpairs(covariance)
        return significant(variances, multiplets.along(axes), axes.T @ draws @ axes, 0)[0].sum()

    draws, strong = np.array([noise() for _ in range(200)]), np.diag(5.0 * (multiplets.kinds == 0))
    assert [passing(strong + noise()) for _ in range(50)] == [1] * 50
    # Alone, even the multiplet of five would need 0.18.
    assert passing(np.diag(0.14 + 1e-3 * multiplets.kinds)) >= 5
