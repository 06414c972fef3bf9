"""Fitting a network of log odds by gradient descent on the cross-entropy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from frazil.compute.progress import task
from frazil.compute.threads import parallel_map, runs
from frazil.data import Real
from frazil.data.scorer import Network, weight_shapes
from frazil.segmentation.autodiff import Value, gradients
from frazil.segmentation.network import WIDEST_INPUT, Rows, forward, inputs, scaled_to

_RATE, _MOMENTUM, _WARM_STEPS, _FEWEST_STEPS = 0.015, 0.9, 20, 100
_SCALING_EXERCISES, _ROWS_PER_EXERCISE = 300, 256
_INPUT_STEP = np.float32(WIDEST_INPUT / 126)
"""Scaled features are held as int8, which lets millions of rows fit in memory."""


@dataclass(frozen=True, eq=False)
class Exercise:
    """`targets` are (rows, outputs) chances, and `weights` say how much each row matters."""

    rows: Rows
    targets: Real
    weights: Real


@dataclass(frozen=True)
class Course:
    """A network's size, and how long and under how much weight decay it learns."""

    width: int
    rounds: int
    epochs: float
    decay: float
    rows_per_step: int = 4000


def _orthogonalised(matrices: Real) -> Real:
    """All singular values of each near 1, by Newton-Schulz steps, as the Muon optimiser has them."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.swapaxes(1, 2)).swapaxes(1, 2)
    matrices = matrices / (np.sqrt((matrices * matrices).sum(axis=2, keepdims=True).sum(axis=1, keepdims=True)) + 1e-12)
    for _ in range(4):
        gram = matrices @ matrices.swapaxes(1, 2)
        matrices = 3.4445 * matrices + (2.0315 * gram @ gram - 4.775 * gram) @ matrices
    return matrices


def first_weights(shapes: dict[str, tuple[int, int]], rng: np.random.Generator) -> dict[str, Value]:
    """Those that add to the running state start small, so that a deep network starts as a shallow one."""
    weights = {}
    for name, shape in shapes.items():
        gain = 0.3 if name.startswith(("update", "node", "output", "difference")) else 1.0
        weights[name] = Value(gain * (shape[0] > 1) / shape[0] ** 0.5 * rng.standard_normal(shape, np.float32))
        weights[name].learned = True
    return weights


def rates_over(steps: int, highest: float) -> dict[int, float]:
    """The learning rate of each step: it rises quickly, and falls to nothing over the last two thirds."""
    return {step: highest * min((step + 1) / _WARM_STEPS, 1, 1.5 * (1 - step / steps)) for step in range(steps)}


def descended(
    label: str,
    weights: dict[str, Value],
    slopes_at: Callable[[int], dict[str, Real]],
    rates: dict[int, float],
    decay: float,
) -> dict[str, Real]:
    """`weights` change in place, with a step for each of the `rates`.

    Matrices of one shape move as one stack, which spares a GPU many small calls.
    """
    names: dict[tuple[int, ...], list[str]] = {}
    for name, value in weights.items():
        names.setdefault(value.array.shape, []).append(name)
    stacks = {shape: np.stack([weights[name].array for name in alike]) for shape, alike in names.items()}
    velocities = {shape: np.zeros_like(stack) for shape, stack in stacks.items()}
    for shape, alike in names.items():
        for name, matrix in zip(alike, stacks[shape], strict=True):
            weights[name].array = matrix

    def move(rate: float, slopes: dict[str, Real], shape: tuple[int, ...]) -> None:
        slope = np.stack([slopes[name] for name in names[shape]])
        velocities[shape] = _MOMENTUM * velocities[shape] + slope
        stacks[shape] *= 1 - rate * decay
        stacks[shape] -= rate * 0.2 * max(shape) ** 0.5 * _orthogonalised(slope + _MOMENTUM * velocities[shape])

    with task(label, len(rates)) as advance:
        for step, rate in rates.items():
            parallel_map(partial(move, rate, slopes_at(step)), names)
            advance(1)
    return {name: value.array for name, value in weights.items()}


def _slopes(weights: dict[str, Value], batch: list[Exercise]) -> dict[str, Real]:
    rows = Rows.side_by_side([one.rows for one in batch])
    log_odds = forward(weights, replace(rows, features=rows.features * _INPUT_STEP))
    errors = special.expit(log_odds.array) - np.vstack([one.targets for one in batch])
    slope = errors * np.hstack([one.weights for one in batch])[:, None]
    return gradients(log_odds, slope.astype(np.float32), weights)


def fit_network[Item](
    exercise_of: Callable[[Item], Exercise], items: Sequence[Item], course: Course, rng: np.random.Generator
) -> Network:
    """Exercises are made one at a time, and kept only in their packed form."""
    some = (exercise_of(item).rows.features for item in items[:: 1 + len(items) // _SCALING_EXERCISES])
    network = scaled_to(np.vstack([features[:: 1 + len(features) // 100].copy() for features in some]))

    def packed(item: Item) -> Exercise:
        one = exercise_of(item)
        features = np.rint(inputs(network, one.rows.features) / _INPUT_STEP).astype(np.int8)
        return replace(one, rows=replace(one.rows, features=features))

    exercises = parallel_map(packed, items)
    shapes = weight_shapes(len(network.centres), exercises[0].targets.shape[1], course.width, course.rounds)
    weights = first_weights(shapes, rng)
    size = int(np.clip(round(course.rows_per_step / np.mean([len(one.weights) for one in exercises])), 1, len(items)))
    steps = max(int(course.epochs * len(items) / size), _FEWEST_STEPS)
    order = np.concatenate([rng.permutation(len(items)) for _ in range(steps * size // len(items) + 1)])

    def slopes_at(step: int) -> dict[str, Real]:
        return _slopes(weights, [exercises[row] for row in order[step * size : (step + 1) * size]])

    return replace(network, weights=descended("Fitting", weights, slopes_at, rates_over(steps, _RATE), course.decay))


def fit_rows(exercises: Sequence[Exercise], course: Course, rng: np.random.Generator) -> Network:
    """For a network that judges each row alone, so that rows can be shuffled freely."""
    features = np.vstack([one.rows.features for one in exercises])
    targets, weights = np.vstack([one.targets for one in exercises]), np.hstack([one.weights for one in exercises])
    order = rng.permutation(len(weights))
    parts = [order[run] for run in runs(len(order), _ROWS_PER_EXERCISE)]
    return fit_network(lambda part: Exercise(Rows(features[part]), targets[part], weights[part]), parts, course, rng)
