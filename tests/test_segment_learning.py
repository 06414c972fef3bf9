"""The networks, and the truth that they are taught."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from frazil.data import Atoms
from frazil.data.scorer import weight_shapes
from frazil.segmentation.autodiff import gradients
from frazil.segmentation.examples import simulated_map, symmetry_of
from frazil.segmentation.fitting import Course, Exercise, first_weights, fit_network, fit_rows
from frazil.segmentation.lessons import lesson_of, togetherness
from frazil.segmentation.network import Rows, forward, predict


def test_gradients_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    ends = np.array([[0, 1, 2, 3, 0, 2, 4], [1, 2, 3, 4, 2, 2, 0]])
    rows, slope = Rows(rng.normal(size=(7, 4)), ends, rng.uniform(1, 3, 7)), rng.normal(size=(7, 2))
    weights = first_weights(weight_shapes(3, 2, 5, 2), rng)
    for value in weights.values():
        value.array = rng.normal(0, 0.5, value.array.shape)
    for name, gradient in gradients(forward(weights, rows), slope, weights).items():
        start, step, losses = weights[name].array, 1e-6 * rng.normal(size=gradient.shape), []
        for sign in (1, -1, 0):
            weights[name].array = start + sign * step
            losses.append(np.sum(forward(weights, rows).array * slope))
        assert (losses[0] - losses[1]) / 2 == pytest.approx(np.sum(gradient * step), rel=1e-4, abs=1e-12), name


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


def test_the_contacts_that_chains_cross_join_each_subunit_and_no_two():
    atoms = hairpins()
    known = simulated_map(atoms, 6.0, np.random.default_rng(1))
    lesson = lesson_of(replace(known, group=replace(symmetry_of(atoms), name="C1")))
    graph, crossed = lesson.evidence.graph, np.flatnonzero(lesson.crossings > 0.2)
    assert togetherness(graph, lesson.overlaps)[0][crossed].min() > 0.5
    held = lesson.overlaps_of(graph.joined(crossed))
    assert (held.max(axis=0) > 0.7 * held.sum(axis=0)).all()
    assert len(set(held.argmax(axis=0))) == 3
