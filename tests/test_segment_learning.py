"""The networks, and the truth that they are taught."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from frazil.compute import device
from frazil.compute.threads import using_threads
from frazil.data import Atoms, InputError
from frazil.data.scorer import Network, weight_shapes
from frazil.jobs.checkpoints import Checkpoints
from frazil.jobs.segment import load_scorer
from frazil.segmentation import tracer_training
from frazil.segmentation.autodiff import Value, gradients
from frazil.segmentation.examples import simulated_map, symmetry_of, varied_map
from frazil.segmentation.fitting import Course, Exercise, first_weights, fit_network, fit_rows
from frazil.segmentation.lattice import LINKS, SCENE_FEATURES, TAPS, Scene, lattice_on
from frazil.segmentation.lessons import lesson_of, togetherness
from frazil.segmentation.network import Rows, forward, inputs, predict
from frazil.segmentation.rewiring import rewired
from frazil.segmentation.sharing import ANSWER_COUNT, tracer_sharing
from frazil.segmentation.tracer import spread_weights, traced
from frazil.segmentation.tracer_training import TracingCourse, train_tracer
from frazil.segmentation.tracing_lessons import TracingLesson, tracing_lesson
from frazil.segmentation.truth import is_nucleic, subunit_of_atoms


def contact_network(rng):
    ends = np.array([[0, 1, 2, 3, 0, 2, 4], [1, 2, 3, 4, 2, 2, 0]])
    rows = Rows(rng.normal(size=(7, 4)), ends, rng.uniform(1, 3, 7))
    return weight_shapes(3, 2, 5, 2), lambda weights: forward(weights, rows)


def ragged_scene(rng, size):
    field = rng.normal(size=(size, size + 1, size + 2)).astype(np.float16)
    return Scene.around(field, np.argwhere(rng.random(field.shape) < 0.8), np.ones(4))


def tracer_network(rng):
    lattice = lattice_on(ragged_scene(rng, 10), 1, rng)
    features = np.pad(lattice.features, ((0, 0), (0, 1))).astype(float) / 4
    shapes = {name: shared.sources.shape for name, shared in tracer_sharing(4, 6).items()}
    return shapes, lambda weights: traced(weights, features, lattice)


@pytest.mark.parametrize("network", [contact_network, tracer_network])
def test_gradients_agree_with_finite_differences(network):
    shapes, run = network(rng := np.random.default_rng(0))
    weights = first_weights(shapes, rng)
    for value in weights.values():
        value.array = rng.normal(0, 0.5, value.array.shape)
    slope = rng.normal(size=run(weights).array.shape)
    for name, gradient in gradients(run(weights), slope, weights).items():
        start, step, losses = weights[name].array, 1e-7 * rng.normal(size=gradient.shape), []
        for sign in (1, -1, 0):
            weights[name].array = start + sign * step
            losses.append(np.sum(run(weights).array * slope))
        assert (losses[0] - losses[1]) / 2 == pytest.approx(np.sum(gradient * step), rel=1e-4, abs=1e-12), name


def test_the_four_lattices_hold_each_voxel_once_and_convolve_as_a_grid_does():
    scene = ragged_scene(rng := np.random.default_rng(0), 12)
    lattices = [lattice_on(scene, coset, rng) for coset in range(4)]
    assert sorted(np.concatenate([lattice.points for lattice in lattices])) == list(range(len(scene.voxels)))
    near = (np.indices((5, 5, 5)) - 2) ** 2
    for lattice in lattices:
        values, grid, places = rng.normal(size=len(lattice.points)), np.zeros(scene.field.shape), scene.voxels
        grid[tuple(places[lattice.points].T)] = values
        expected = ndimage.correlate(grid, 1.0 * (near.sum(axis=0) <= 4), mode="constant")
        found = Value(values[:, None]).convolved(lattice.neighbours, Value(np.ones((15, 1)))).array
        np.testing.assert_allclose(found[:, 0], expected[tuple(places[lattice.points].T)], atol=1e-9)


def test_stacked_scenes_keep_their_own_neighbours_and_textures():
    rng, voxels = np.random.default_rng(0), np.argwhere(np.ones((9, 9, 9)))
    scene = Scene.stacked([Scene.around(np.full((9, 9, 9), n), voxels, np.full(4, n), 9) for n in (1, 2, 3)])
    for coset in range(4):
        lattice = lattice_on(scene, coset, rng)
        np.testing.assert_array_equal(lattice.features.T - 1, [lattice.points // len(voxels)] * SCENE_FEATURES)
        places = scene.voxels[lattice.points].astype(float)
        hubs = lattice.spokes.to_nodes(Value(places)).array[len(TAPS) // 2 :: len(TAPS)]
        for points, neighbours, far in zip(
            (places, hubs, hubs), (lattice.neighbours, *lattice.hub_neighbours), (1, 2, 4), strict=True
        ):
            rows = {tuple(point): row for row, point in enumerate(points)}
            expected = [[rows.get(tuple(place), len(points)) for place in point + far * TAPS] for point in points]
            np.testing.assert_array_equal(neighbours, expected)
            row, tap = np.nonzero(neighbours < len(points))
            np.testing.assert_array_equal(points[neighbours[row, tap], 0] // 17, points[row, 0] // 17)


def test_each_hub_gathers_the_points_around_it_by_their_direction():
    scene = ragged_scene(rng := np.random.default_rng(0), 12)
    lattice = lattice_on(scene, 2, rng)
    places = scene.voxels[lattice.points].astype(float)
    gathered = lattice.spokes.to_nodes(Value(places)).array.reshape(-1, len(TAPS), 3)
    hubs, present = gathered[:, len(TAPS) // 2], set(map(tuple, places))
    expected = [[place * (tuple(place) in present) for place in hub + TAPS] for hub in hubs]
    np.testing.assert_array_equal(gathered, expected)
    assert len(hubs) == pytest.approx(len(places) / 8, rel=0.3)


@pytest.mark.parametrize(("axes", "mirrored"), [((1, 0, 2), 2), ((1, 2, 0), 0), ((0, 1, 2), 1)])
def test_the_tracers_answers_turn_and_mirror_with_the_map(axes, mirrored):
    rng, sharing = np.random.default_rng(0), tracer_sharing(48, 6)
    stored = {name: rng.normal(0, 0.2, shared.stored_shape) for name, shared in sharing.items()}
    stored["width"] = np.array(48)
    tracer, field = Network(np.zeros(SCENE_FEATURES), np.ones(SCENE_FEATURES), stored), rng.normal(size=(13,) * 3)
    voxels = np.argwhere(rng.random(field.shape) < 0.8)
    turn = np.eye(3, dtype=int)[:, axes] * np.where(np.arange(3) == mirrored, -1, 1)

    def answers(field, voxels):
        lattice = lattice_on(Scene.around(field, voxels, np.ones(4)), 0, np.random.default_rng(1))
        return traced(spread_weights(tracer), inputs(tracer, lattice.features), lattice).array

    before, after = answers(field, voxels), answers(np.flip(field.transpose(axes), mirrored), (voxels - 6) @ turn + 6)
    links = np.array([LINKS.tolist().index(link) for link in (LINKS @ turn).tolist()])
    columns = np.append(links[:, None] * ANSWER_COUNT + np.arange(ANSWER_COUNT), -1)
    np.testing.assert_allclose(after[:, columns], before, atol=1e-6 * before.std())
    assert np.abs(after - before).mean() > 1e-3 * before.std()


def test_a_tall_product_is_right_and_the_same_on_any_threads(rng):
    rows, matrix = rng.standard_normal((20_000, 7), np.float32), rng.standard_normal((7, 5), np.float32)
    products = []
    for threads in (1, 3):
        with using_threads(threads):
            products.append((Value(rows) @ Value(matrix)).array)
    np.testing.assert_array_equal(*products)
    np.testing.assert_allclose(products[0], rows.astype(float) @ matrix, atol=1e-5)


def test_a_network_learns_a_known_chance():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (9000, 3)).astype(np.float32)
    chances = 0.1 + 0.4 * features[:, 0] ** 2 + 0.3 * np.abs(features[:, 2] - 0.3)
    drawn = Exercise(Rows(features[:8000]), rng.random((8000, 1)) < chances[:8000, None], np.ones(8000))
    (log_odds,) = predict(fit_rows([drawn], Course(16, 0, 20, 0.05, 1000), rng), Rows(features[8000:]))
    assert np.abs(1 / (1 + np.exp(-log_odds)) - chances[8000:]).mean() < 0.04


def test_messages_tell_a_contact_about_its_neighbours():
    rng, ring = np.random.default_rng(0), np.arange(200)

    def exercise(marks):
        """A contact on a ring is to say whether one beside it is marked."""
        rows = Rows(marks[:, None].astype(np.float32), np.array([ring, np.roll(ring, 1)]), np.ones(200))
        return Exercise(rows, (np.roll(marks, 1) | np.roll(marks, -1))[:, None], np.ones(200))

    unseen, *seen = rng.random((41, 200)) < 0.3
    for rounds, (least, most) in ((0, (0, 0.65)), (1, (0.98, 1))):
        (log_odds,) = predict(fit_network(exercise, seen, Course(8, rounds, 6, 0.05, 400), rng), exercise(unseen).rows)
        assert least <= np.mean((log_odds > 0) == exercise(unseen).targets[:, 0]) <= most


def hairpins():
    """Three copies, about an oblique axis, of a chain that runs up one helix and down the next."""
    steps = np.linspace(0, 1, 400)
    turns = np.column_stack([2.3 * np.cos(100 * steps), 2.3 * np.sin(100 * steps), 50 * steps])
    link = np.linspace(turns[-1], turns[-1] + [11, 4, 0], 30)
    chain = np.vstack([turns, link, turns[::-1][:280] + np.array([11, 4, 0])]) + np.array([7, 0, 0])
    copies = np.vstack([Rotation.from_euler("z", 120 * n, degrees=True).apply(chain) for n in range(3)])
    positions = Rotation.from_rotvec([0.4, -0.7, 0.2]).apply(copies) + np.array([30, -8, 5])
    return Atoms(positions, np.full(len(positions), 6.0), np.repeat(np.arange(3), len(chain)))


def test_a_simulated_map_keeps_the_symmetry_of_its_model():
    atoms = hairpins()
    known = simulated_map(atoms, 7.0, np.random.default_rng(0), symmetry_of(atoms))
    offsets = (known.atoms.positions_angstroms - known.density.origin_angstroms)[:, ::-1] - known.group.centre_angstroms
    chains = offsets.reshape(3, -1, 3)
    assert known.group.name == "C3"
    for rotation in known.group.rotations:
        assert np.abs(chains - chains[0] @ rotation.T).max(axis=(1, 2)).min() < 1


def test_some_maps_keep_all_nucleic_acid_and_only_unbroken_stretches_of_protein():
    atoms, rng = hairpins(), np.random.default_rng(0)
    atoms.weights[:710:20] = 15
    np.testing.assert_array_equal(is_nucleic(atoms), atoms.chains == 0)
    group = symmetry_of(atoms)
    parts = [varied_map(atoms, group, 15.0, rng).atoms for _ in range(12)]
    cut = [part for part in parts if len(part.weights) % 710]
    assert len(cut) >= 2
    for part in cut:
        assert is_nucleic(part).sum() == 710 and subunit_of_atoms(part).max() > 1
        steps = np.linalg.norm(np.diff(part.positions_angstroms, axis=0), axis=1)
        assert steps[np.diff(part.chains) == 0].max() < 1


def test_the_contacts_that_chains_cross_join_each_subunit_and_no_two():
    atoms = hairpins()
    known = simulated_map(atoms, 6.0, np.random.default_rng(1))
    lesson = lesson_of(replace(known, group=replace(symmetry_of(atoms), name="C1")), load_scorer().tracer)
    graph, crossed = lesson.evidence.graph, np.flatnonzero(lesson.crossings > 0.2)
    assert togetherness(graph, lesson.overlaps)[0][crossed].min() > 0.5
    held = lesson.overlaps_of(graph.joined(crossed))
    assert (held.max(axis=0) > 0.7 * held.sum(axis=0)).all()
    assert len(set(held.argmax(axis=0))) == 3


def test_the_tracer_learns_where_a_backbone_runs_in_a_map_that_it_has_not_seen():
    rng, make = np.random.default_rng(0), partial(simulated_map, hairpins(), 5.0)
    unseen = tracing_lesson(make(rng), 40, rng)
    tracer = train_tracer([make], rng, TracingCourse(16, 4, 16, 4, repeats=6, uses=150, rate=0.03, decay=0.05))
    lattice = lattice_on(unseen.scene, 0, rng)
    log_odds = traced(spread_weights(tracer), inputs(tracer, lattice.features), lattice).array
    found, answers, matter = (array[:, :-1:ANSWER_COUNT] for array in (log_odds, *unseen.answers(lattice)))
    assert np.corrcoef(1 / (1 + np.exp(-found[matter > 0])), answers[matter > 0])[0, 1] > 0.7


def test_a_gpu_takes_the_same_steps_as_the_cpu(stand_in):
    """With one lesson a step, as a GPU draws several in another way."""
    tracers, make = [], partial(simulated_map, hairpins(), 9.0)
    for gpu in (None, stand_in):
        with device.using_gpu(gpu), using_threads(1):
            tracers.append(train_tracer([make], np.random.default_rng(0), TracingCourse(16, 4, 16, 1, 2, uses=10)))
    for name, weights in tracers[0].weights.items():
        np.testing.assert_allclose(tracers[1].weights[name], weights, atol=1e-3)


def test_stacked_lessons_teach_what_they_teach_alone(rng):
    def taught(lesson):
        lattice = lattice_on(lesson.scene, 0, rng)
        answers, matter = lesson.answers(lattice)
        return np.hstack([lattice.features, matter, answers * matter])

    lessons = [tracing_lesson(simulated_map(hairpins(), 9.0, rng), 16, rng) for _ in range(3)]
    np.testing.assert_array_equal(taught(TracingLesson.stacked(lessons)), np.vstack([*map(taught, lessons)]))


def test_a_gpu_whose_gradients_are_wrong_is_found_out(stand_in):
    launch, make = stand_in.launch, partial(simulated_map, hairpins(), 9.0)
    stand_in.launch = lambda function, arguments: (
        function.__name__ == "_add_to_neighbours" or launch(function, arguments)
    )
    with device.using_gpu(stand_in), using_threads(1), pytest.raises(InputError, match="--device cpu"):
        train_tracer([make], np.random.default_rng(0), TracingCourse(16, 4, 16, 1, repeats=1, uses=1))


def test_the_tracer_does_not_depend_on_the_threads_or_on_the_processes_that_make_its_maps():
    tracers, make = [], partial(simulated_map, hairpins(), 9.0)
    for threads in (1, 3):
        with using_threads(threads):
            tracers.append(
                train_tracer([make], np.random.default_rng(0), TracingCourse(8, 4, 12, 2, repeats=20, uses=1))
            )
    for name, weights in tracers[0].weights.items():
        np.testing.assert_array_equal(tracers[1].weights[name], weights)


@pytest.mark.parametrize("kept", [1, 3])
def test_a_tracer_that_was_stopped_goes_on_to_the_same_weights_without_its_old_maps(kept, monkeypatch, tmp_path):
    monkeypatch.setattr(tracer_training, "_FIRST_LESSONS", 2)
    monkeypatch.setattr(tracer_training, "_KEPT_LESSONS", 4)
    atoms, made, course = hairpins(), [], TracingCourse(8, 4, 12, 2, repeats=20, uses=2, steps_per_term=5)

    def make(rng):
        made.append(rng)
        return simulated_map(atoms, 9.0, rng)

    def trained():
        made.clear()
        with using_threads(1):
            rng = np.random.default_rng(0)
            return train_tracer([make], rng.spawn(1)[0], course, Checkpoints(tmp_path, rng).remember)

    whole = trained()
    assert len(made) == 20
    for path in sorted(tmp_path.iterdir())[kept:]:
        path.unlink()
    for name, weights in trained().weights.items():
        np.testing.assert_array_equal(weights, whole.weights[name])
    assert len(made) == {1: 20, 3: 13}[kept]


def test_rewired_chains_are_unbroken_and_keep_their_symmetry():
    atoms, rng = hairpins(), np.random.default_rng(0)
    # Each chain goes on as a second hairpin, so that it is long enough to be cut.
    copies = atoms.positions_angstroms.reshape(3, -1, 3)
    outer = copies[:, ::-1] + 0.9 * (copies[:, -1:] - copies[:, -1:].mean(axis=0))
    link = np.linspace(copies[:, -1], outer[:, 0], 40, axis=1)
    positions = np.concatenate([copies, link, outer], axis=1)
    atoms = Atoms(
        positions.reshape(-1, 3), np.full(positions[..., 0].size, 6.0), np.arange(3).repeat(positions.shape[1])
    )
    group, counts, new_atoms = symmetry_of(atoms), set(), 0
    for _ in range(20):
        made, kept = rewired(atoms, group, rng)
        steps = np.linalg.norm(np.diff(made.positions_angstroms, axis=0), axis=1)
        assert kept.name == "C3" and steps[np.diff(made.chains) == 0].max() < 3
        offsets = made.positions_angstroms[:, ::-1] - group.centre_angstroms
        assert KDTree(offsets).query(offsets @ group.rotations)[0].max() < 1e-6
        counts.add(subunit_of_atoms(made).max())
        new_atoms += (KDTree(atoms.positions_angstroms).query(made.positions_angstroms)[0] > 3).sum()
    assert counts >= {3, 6} and new_atoms > 0
