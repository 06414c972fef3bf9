"""The machinery of segmentation against brute force and closed forms."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

from frazil.data import Map
from frazil.imaging.symmetry import point_group
from frazil.jobs.segment import load_scorer
from frazil.maps.fourier import low_pass
from frazil.segmentation.body import body_of, contoured, gaussian_blur, level_enclosing
from frazil.segmentation.bonds import bonded
from frazil.segmentation.euler import EulerTerms
from frazil.segmentation.evidence import INSIDE, NUCLEIC, SIZE
from frazil.segmentation.evolution import Breeder, Effort, evolve, scale_space_judge
from frazil.segmentation.graph import Graph, Grouping, Tally, Turns
from frazil.segmentation.level import estimate_level
from frazil.segmentation.merging import merge_rounds, merged
from frazil.segmentation.pipeline import survey_map
from frazil.segmentation.problem import Knowledge, problem_on
from frazil.segmentation.sampling import turned_values
from frazil.segmentation.shapes import Shapes
from frazil.segmentation.symmetry import find_symmetry
from frazil.segmentation.truth import agreement
from frazil.segmentation.watershed import segger_steps, summits
from frazil.segmentation.whitening import whitened

CENTRE_VOXELS = np.array([27.3, 29.6, 28.2])


def blobs(points, shape, deviation):
    grids = [np.exp(-((np.arange(n) - points[:, [axis]]) ** 2) / (2 * deviation**2)) for axis, n in enumerate(shape)]
    return np.einsum("nz,ny,nx->zyx", *grids, optimize=True).astype(np.float32)


def symmetric_map(name, seed=0):
    """A shell of blobs with the symmetry on oblique axes, off centre. Also its level and its rotations."""
    rng = np.random.default_rng(seed)
    frame = Rotation.random(rng=rng).as_matrix()
    rotations = frame @ point_group(name).rotations @ frame.T
    points = rng.normal(size=(max(300 // len(rotations), 8), 3))
    points *= rng.uniform(10, 19, (len(points), 1)) / np.linalg.norm(points, axis=1, keepdims=True)
    values = blobs((points @ rotations).reshape(-1, 3) + CENTRE_VOXELS, (56, 58, 60), 1.5)
    values += rng.normal(0, 0.03, values.shape).astype(np.float32)
    return Map(values, 2.0), level_enclosing(values, 14000), rotations


def test_ascent_ends_where_brute_force_does():
    values = np.random.default_rng(0).random((5, 6, 7), np.float32)

    def climb(here):
        around = itertools.product(
            *(range(max(i - 1, 0), min(i + 2, n)) for i, n in zip(here, values.shape, strict=True))
        )
        best = max(around, key=values.__getitem__)
        return here if best == here else climb(best)

    expected = [np.ravel_multi_index(climb(start), values.shape) for start in np.ndindex(values.shape)]
    assert summits(values, np.arange(values.size)).tolist() == expected


def test_two_gaussians_join_once_their_blur_reaches_half_their_distance():
    values = blobs(np.array([[20, 20, 25.0], [20, 20, 35]]), (41, 41, 61), 2.0)
    counts = [labels.max() for labels in segger_steps(values, 0.1, 9)]
    assert counts == [2, 2, 2, 2, 2, 1]  # sqrt(2² + 5²) is the first deviation above 5.


def test_the_blur_agrees_with_scipy():
    values = np.random.default_rng(0).random((9, 14, 11), np.float32)
    np.testing.assert_allclose(
        gaussian_blur(values, 1.7), ndimage.gaussian_filter(values, 1.7, mode="constant"), atol=1e-3
    )


def test_whitening_undoes_much_of_a_b_factor():
    sharp = low_pass(blobs(np.random.default_rng(0).uniform(16, 32, (400, 3)), (48, 48, 48), 0.5), 17)
    body = contoured(sharp, 2.0, np.zeros(3), 3000)
    soft = replace(body, values=ndimage.gaussian_filter(body.values, 0.8))

    def mismatch(first, second):
        return 1 - np.corrcoef(first[body.domain], second[body.domain])[0, 1]

    assert mismatch(whitened(body), whitened(soft)) < 0.7 * mismatch(body.values, soft.values)


def test_the_links_through_a_contact_grow_with_its_area(surveyed):
    """A unit of wall has one link through it for every 2.5 to 4 Å², by its direction, and the walls are stepped."""
    areas, links = surveyed.graph.contacts.sums[:, SIZE], surveyed.links[:, 0]
    assert np.corrcoef(areas, links)[0, 1] > 0.95
    assert 2.5 < areas.sum() / links.sum() < 6


def test_turned_values_agree_with_scipy():
    rng = np.random.default_rng(1)
    values, points, centre = rng.random((9, 10, 11)), rng.uniform(3, 6, (20, 3)), np.array([4.2, 4.5, 5.0])
    turn = Rotation.random(rng=rng)
    expected = ndimage.map_coordinates(values, (turn.apply(points - centre) + centre).T, order=1)
    np.testing.assert_allclose(
        turned_values(values, points - centre, turn.as_matrix()[None], centre)[0], expected, atol=1e-6
    )


def test_euler_characteristics_of_a_ball_a_ring_and_a_shell():
    z, y, x = np.indices((21, 21, 21)) - 10
    radius, octant = np.sqrt(x**2 + y**2 + z**2), 1 + (x > 0) + 2 * (y > 0) + 4 * (z > 0)
    ring = np.hypot(np.hypot(x, y) - 6, z) < 3
    for mask, whole in ((radius < 8, 1), (ring, 0), ((radius < 9) & (radius > 5), 2)):
        terms = EulerTerms.of(octant * mask)
        assert terms.characteristics(np.zeros(8, int)).tolist() == [whole]
        assert terms.characteristics(np.arange(8)).tolist() == [1] * 8
        assert terms.merged(np.arange(8) % 4).characteristics(np.zeros(4, int)).tolist() == [whole]
    assert EulerTerms.of(octant * ring).characteristics(np.arange(8) // 4).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["C1", "C2", "C5", "C11", "D2", "D7", "T", "O", "I"])
def test_symmetry_is_found_on_any_axes(name):
    density, level, rotations = symmetric_map(name)
    group = find_symmetry(body_of(density, level), None, lambda order: True)
    assert group.family == name
    traces = group.rotations.reshape(-1, 9) @ rotations.reshape(-1, 9).T
    assert traces.max(axis=1).min() > 1 + 2 * np.cos(np.radians(2))
    assert np.abs((rotations - np.eye(3)) @ (group.centre_angstroms - 2 * CENTRE_VOXELS)).max() < 1


def test_the_count_or_the_user_chooses_a_subgroup():
    density, level, _ = symmetric_map("D7")
    body = body_of(density, level)
    assert find_symmetry(body, None, Knowledge(21).allows).name == "C7"
    assert find_symmetry(body, None, Knowledge(14, (50.0,) * 7 + (10.0,) * 7).allows).name == "C7"
    assert find_symmetry(body, "C2", Knowledge().allows).correlation > 0.9
    assert find_symmetry(body, "C3", Knowledge().allows).correlation < 0.5


@pytest.fixture(scope="module", params=["C1", "D3"])
def surveyed(request):
    density, level, _ = symmetric_map(request.param)
    return survey_map(density, level, request.param, Knowledge(12), load_scorer().tracer)


@pytest.fixture(scope="module")
def problem(surveyed):
    return problem_on(surveyed, surveyed.graph, Knowledge(12), None)


def test_a_contracted_graph_holds_what_the_voxels_do(problem, surveyed):
    graph, body, order = problem.graph, surveyed.body, len(problem.graph.turns)
    grouping = merged(graph, problem.pieces, scale_space_judge, problem.count)
    small, labels = graph.contracted(grouping), surveyed.painted(problem.labels(grouping))
    assert labels.max() == 12
    volumes = np.bincount(labels[body.inside])[1:].reshape(-1, order).mean(axis=1) * 8
    np.testing.assert_allclose(small.regions.sums[:, INSIDE], volumes)
    views = [np.moveaxis(labels, axis, 0) for axis in range(3)]
    faces = sum(((view[1:] != view[:-1]) & (view[1:] * view[:-1] > 0)).sum() for view in views)
    assert small.contacts.sums[:, SIZE].sum() * order == pytest.approx(4 * faces, rel=1e-5)
    centres = np.array(ndimage.center_of_mass(labels > 0, labels, np.arange(12) + 1))
    expected = np.einsum("gij,nj->ngi", surveyed.group.rotations, Shapes.of(small.moments).centres.T).reshape(-1, 3)
    np.testing.assert_allclose(2 * (centres - surveyed.group.centre_voxels(body)), expected, atol=1.0)


def test_turned_and_joined_shapes_are_those_of_their_points(rng):
    first, second = rng.normal(size=(2, 5, 300, 3)) * [3, 5, 9] + rng.normal(0, 30, (2, 5, 1, 3))
    second, turns, steps = second[:, :100], Rotation.random(5, rng=rng).as_matrix(), rng.normal(size=(5, 3))
    homogeneous = (np.dstack([points, np.ones(points.shape[:2])]) for points in (first, second))
    small, large = (Shapes.of(points.mT @ points) for points in homogeneous)
    union = small.joined(large.turned(turns, np.arange(5)))
    for row, points in enumerate(np.hstack([first, second @ turns.mT])):
        spread = np.cov(points.T, bias=True) + np.eye(3) / 3
        np.testing.assert_allclose(union.centres[:, row], points.mean(axis=0), atol=1e-4)
        assert union.spread_along(steps.T)[row] == pytest.approx(steps[row] @ spread @ steps[row], rel=1e-4)
        looseness = np.trace(spread) / 400 ** (2 / 3), np.sqrt(np.linalg.det(spread)) / 400
        np.testing.assert_allclose(union.log_looseness()[:, row], np.log(looseness), atol=1e-3)


def test_the_last_joins_among_many_segments_are_made_together_and_stop_at_the_count(rng):
    pairs, nothing = np.array([np.arange(559), np.arange(1, 560), np.zeros(559, int)]), np.zeros((560, 0))
    row = Graph(
        Turns.of(np.eye(3)[None]), Tally(nothing, nothing), np.zeros((560, 4, 4)), pairs, Tally(*[nothing[1:]] * 2)
    )
    stages = merge_rounds(row, Grouping.apart(560), lambda graph: rng.random(graph.pairs.shape[1]), 500)
    assert [stage.count for stage in stages] == [560, 545, 534, 524, 514, 504, 500]


@pytest.mark.parametrize("pixel_angstroms", [0.7, 1.4, 3.5])
def test_the_estimated_level_encloses_a_ball_or_the_mass_that_is_given(rng, pixel_angstroms):
    z, y, x = np.meshgrid(*(np.arange(-side, side, pixel_angstroms) for side in (45, 50, 57)), indexing="ij")
    radii = np.sqrt(z**2 + y**2 + x**2)
    values = 3 + special.expit((30 - radii) / 1.5) + rng.normal(0, 0.003, radii.shape)
    density = Map(values.astype(np.float32), pixel_angstroms)
    for kilodaltons, angstroms3 in ((None, 4 / 3 * np.pi * 30**3), (70, 70 * 1210)):
        enclosed = np.sum(values >= estimate_level(density, kilodaltons)) * pixel_angstroms**3
        assert enclosed == pytest.approx(angstroms3, rel=0.05 if kilodaltons else 0.1)


@pytest.mark.parametrize(("nucleic_angstroms3", "whole"), [(6e5, True), (2e5, False)])
def test_a_ribosomes_worth_of_nucleic_acid_is_kept_whole(problem, surveyed, nucleic_angstroms3, whole):
    graph, scorer = surveyed.graph, load_scorer()
    halves = merged(graph, problem.pieces, scale_space_judge, 2).segment
    rna, sums = halves == np.bincount(halves).argmax(), graph.regions.sums.copy()
    sums[:, NUCLEIC] = sums[:, SIZE] * rna
    regions = replace(graph.regions, sums=sums * nucleic_angstroms3 / sums[:, NUCLEIC].sum())
    cells = bonded(replace(surveyed, graph=replace(graph, regions=regions)), scorer.contact)
    posed = problem_on(surveyed, cells, Knowledge(6 * len(graph.turns)), scorer.merge)
    segments = merged(cells, posed.pieces, posed.judge, posed.count).segment[rna]
    assert (np.bincount(segments).max() > 0.9 * len(segments)) == whole


def test_evolution_climbs_keeps_segments_connected_and_stops_when_it_stalls(problem):
    volumes = problem.graph.regions.sums[:, INSIDE]

    def evenness(grouping):
        return -float(np.std(np.bincount(grouping.segment, volumes)) / volumes.sum())

    breeder = Breeder(problem, np.random.default_rng(0), scale_space_judge)
    generations = list(evolve(breeder, evenness, Effort(8, 300, patience=5, least_gain=1e-5)))
    best = [population[0].fitness for population in generations]
    assert best == sorted(best)
    assert best[-1] > best[0]
    assert len(best) < 300
    assert best[-1] - best[-6] <= 1e-5
    for individual in generations[-1]:
        assert problem.graph.joined(np.flatnonzero(problem.graph.within(individual.grouping))).count == problem.count


def test_the_papers_measures_on_a_small_example():
    truth = np.array([1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 0])
    labels = np.array([3, 3, 3, 3, 1, 1, 1, 2, 2, 0, 2])
    found = agreement(labels, truth)
    assert found.matching_iou == pytest.approx((4 / 6 + 2 / 4) / 2)
    assert found.homogeneity == pytest.approx((1 + 2 / 3 + 1) / 3)
    assert (found.proportion, found.consistency) == (1.5, 2)
    assert agreement(np.ones_like(truth), truth).matching_iou == pytest.approx(0.6 / 2)
