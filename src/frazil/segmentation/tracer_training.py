"""Teaching the tracer, on a stream of new maps."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice

import numpy as np

from frazil.compute import device
from frazil.compute.processes import streamed
from frazil.compute.threads import core_count, parallel_map
from frazil.data import InputError, Real
from frazil.data.scorer import Network
from frazil.segmentation.autodiff import Value, gradients
from frazil.segmentation.examples import MapMaker
from frazil.segmentation.fitting import descended, first_weights
from frazil.segmentation.lattice import lattice_on
from frazil.segmentation.network import inputs, scaled_to
from frazil.segmentation.sharing import Sharing, feature_moves, tracer_sharing
from frazil.segmentation.tracer import traced
from frazil.segmentation.tracing_lessons import TracingLesson, tracing_lesson

_FIRST_LESSONS, _KEPT_LESSONS, _MOST_PROCESSES = 128, 1500, 15
_GPU_TOLERANCE = 0.05


@dataclass(frozen=True)
class TracingCourse:
    """A tracer's size, and that of a lesson's cube. Each map maker gives `repeats` lessons, and a lesson is used
    `uses` times on average."""

    width: int
    rounds: int
    side_voxels: int
    lessons_per_step: int
    repeats: int
    uses: float
    rate: float = 0.008
    decay: float = 0.1


_COURSE = TracingCourse(width=96, rounds=10, side_voxels=28, lessons_per_step=4, repeats=2, uses=12)


def _scaling(lessons: Sequence[TracingLesson], rng: np.random.Generator) -> Network:
    """Features that a turn exchanges are scaled alike."""
    features = np.vstack([rng.choice(lattice_on(lesson.scene, 0, rng).features, 200) for lesson in lessons])
    return scaled_to(features[:, feature_moves().min(axis=0)])


def _slopes(
    weights: dict[str, Value], scaling: Network, lesson: TracingLesson, rng: np.random.Generator
) -> dict[str, Real]:
    lattice = lattice_on(lesson.scene, int(rng.integers(4)), rng)
    log_odds = traced(weights, inputs(scaling, lattice.features), lattice)
    answers, matter = lesson.answers(lattice)
    return gradients(log_odds, (0.5 + 0.5 * np.tanh(0.5 * log_odds.array) - answers) * matter, weights)


def _untaught(
    scaling: Network, course: TracingCourse, rng: np.random.Generator
) -> tuple[dict[str, Value], Network, dict[str, Sharing]]:
    """The first weights, the scaling and the sharing, on the device."""
    sharing = {
        name: Sharing(device.put(shared.sources), device.put(shared.sharers))
        for name, shared in tracer_sharing(course.width, course.rounds).items()
    }
    weights = first_weights({name: shared.sources.shape for name, shared in sharing.items()}, rng)
    for name, shared in sharing.items():
        weights[name].array = shared.spread(device.put(weights[name].array).take(shared.sharers[0]))
    return weights, Network(device.put(scaling.centres), device.put(scaling.scales), {}), sharing


def _check_gpu(lesson: TracingLesson, network: Network, course: TracingCourse) -> None:
    found = []
    for gpu in (None, device.gpu):
        with device.using_gpu(gpu), device.learning():
            weights, scaling, _ = _untaught(network, course, rng := np.random.default_rng(0))
            slopes = _slopes(weights, scaling, lesson.on_device(), rng)
            found.append(np.concatenate([device.to_host(slope).ravel() for slope in slopes.values()]))
    if not (error := np.linalg.norm(found[1] - found[0]) / np.linalg.norm(found[0])) < _GPU_TOLERANCE:
        raise InputError(
            f"In a test, the GPU's gradients were {error:.0%} from the CPU's. Use --device cpu, and report this."
        )


def _taught(lessons: Iterator[TracingLesson], count: int, course: TracingCourse, rng: np.random.Generator) -> Network:
    """The `count` lessons come in at an even pace, and each step draws among the latest."""
    first = list(islice(lessons, _FIRST_LESSONS))
    latest, arrived = deque((lesson.on_device() for lesson in first), _KEPT_LESSONS), len(first)
    network, steps = _scaling(first, rng), int(count * course.uses / course.lessons_per_step)
    if device.gpu:
        _check_gpu(first[0], network, course)
    weights, scaling, sharing = _untaught(network, course, rng)
    parts = 1 if device.gpu else course.lessons_per_step

    def slopes_on_a_part(rng: np.random.Generator) -> dict[str, Real]:
        worths = np.array([lesson.worth for lesson in latest])
        drawn = rng.choice(len(latest), course.lessons_per_step // parts, p=worths / worths.sum())
        return _slopes(weights, scaling, TracingLesson.stacked([latest[row] for row in drawn]), rng)

    def slopes(step: int) -> dict[str, Real]:
        nonlocal arrived
        due = len(first) + int((count - len(first)) * (step + 1) // steps)
        latest.extend(lesson.on_device() for lesson in islice(lessons, due - arrived))
        arrived, found = due, parallel_map(slopes_on_a_part, rng.spawn(parts))

        def pooled(name: str) -> Real:
            return sharing[name].spread(sharing[name].stored(reduce(np.add, (part[name] for part in found))))

        return dict(zip(weights, parallel_map(pooled, weights), strict=True))

    with device.learning():
        learned = descended(weights, slopes, steps, course.rate, course.decay)
    stored = {name: device.to_host(shared.stored(learned[name])) for name, shared in sharing.items()}
    return replace(network, weights=stored | {"width": np.full((1, 1), course.width, np.float32)})


def train_tracer(makers: Sequence[MapMaker], rng: np.random.Generator, course: TracingCourse = _COURSE) -> Network:
    def lesson(drawn: tuple[int, np.random.Generator]) -> TracingLesson:
        row, rng = drawn
        return tracing_lesson(makers[row](rng), course.side_voxels, rng)

    simulating, learning = rng.spawn(2)
    draws = (
        (row, simulating.spawn(1)[0]) for _ in range(course.repeats) for row in simulating.permutation(len(makers))
    )
    with closing(streamed(lesson, draws, min(core_count() - 1, _MOST_PROCESSES))) as lessons:
        return _taught(lessons, course.repeats * len(makers), course, learning)
