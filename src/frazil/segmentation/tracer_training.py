"""Teaching the tracer, on a stream of new maps."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import batched, islice
from operator import call

import numpy as np

from frazil.compute import device
from frazil.compute.processes import streamed
from frazil.compute.progress import Remember, task
from frazil.compute.threads import core_count, parallel_map
from frazil.data import InputError, Real
from frazil.data.scorer import Network
from frazil.segmentation.autodiff import Value, gradients
from frazil.segmentation.examples import MapMaker
from frazil.segmentation.fitting import descended, first_weights, rates_over
from frazil.segmentation.lattice import lattice_on
from frazil.segmentation.network import inputs, scaled_to
from frazil.segmentation.sharing import Sharing, feature_moves, tracer_sharing
from frazil.segmentation.tracer import sharing_in, spread_weights, traced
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
    steps_per_term: int = 1000


_COURSE = TracingCourse(width=96, rounds=10, side_voxels=28, lessons_per_step=4, repeats=2, uses=12)


def _lesson(makers: Sequence[MapMaker], course: TracingCourse, drawn: tuple[int, np.random.Generator]) -> TracingLesson:
    row, rng = drawn
    return tracing_lesson(makers[row](rng), course.side_voxels, rng)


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


def _untaught(lessons: Sequence[TracingLesson], course: TracingCourse, rng: np.random.Generator) -> Network:
    sharing = tracer_sharing(course.width, course.rounds)
    weights = first_weights({name: shared.sources.shape for name, shared in sharing.items()}, rng)
    stored = {name: weights[name].array.take(shared.sharers[:1]) for name, shared in sharing.items()}
    return replace(_scaling(lessons, rng), weights=stored | {"width": np.full((1, 1), course.width, np.float32)})


def _on_device(tracer: Network) -> tuple[dict[str, Value], Network]:
    """Its weights, ready to learn, and its scaling."""
    weights = spread_weights(tracer)
    for value in weights.values():
        value.array, value.learned = device.put(value.array), True
    return weights, Network(device.put(tracer.centres), device.put(tracer.scales), {})


def _check_gpu(tracer: Network, lesson: TracingLesson) -> None:
    found = []
    for gpu in (None, device.gpu):
        with device.using_gpu(gpu), device.learning():
            slopes = _slopes(*_on_device(tracer), lesson.on_device(), np.random.default_rng(0))
            found.append(np.concatenate([device.to_host(slope).ravel() for slope in slopes.values()]))
    if not (error := np.linalg.norm(found[1] - found[0]) / np.linalg.norm(found[0])) < _GPU_TOLERANCE:
        raise InputError(
            f"In a test, the GPU's gradients were {error:.0%} from the CPU's. Use --device cpu, and report this."
        )


class _Pupil:
    """Lessons come in at an even pace, and each step draws among the latest. Only those are made again on resuming."""

    def __init__(
        self, makers: Sequence[MapMaker], course: TracingCourse, rng: np.random.Generator, stack: ExitStack
    ) -> None:
        rows = np.concatenate([rng.permutation(len(makers)) for _ in range(course.repeats)])
        self.steps = int(len(rows) * course.uses / course.lessons_per_step)
        self._makers, self._course, self._stack = makers, course, stack
        self._draws = list(zip(rows, rng.spawn(len(rows)), strict=True))
        self._latest: deque[TracingLesson] = deque(maxlen=_KEPT_LESSONS)
        self._coming: Iterator[TracingLesson] | None = None
        self._arrived = 0

    def _lessons_after(self, steps: int) -> Sequence[TracingLesson]:
        first = min(_FIRST_LESSONS, len(self._draws))
        due = first + (len(self._draws) - first) * steps // self.steps
        if self._coming is None:
            self._coming = self._stream_after(range(max(due - _KEPT_LESSONS, 0), due))
        else:
            self._latest.extend(islice(self._coming, due - self._arrived))
        self._arrived = due
        return self._latest

    def _stream_after(self, at_hand: range) -> Iterator[TracingLesson]:
        make, processes = partial(_lesson, self._makers, self._course), min(core_count() - 1, _MOST_PROCESSES)
        coming = self._stack.enter_context(closing(streamed(make, self._draws[at_hand.start :], processes)))
        with task("The tracer's first maps", len(at_hand)) as advance:
            for lesson in islice(coming, len(at_hand)):
                self._latest.append(lesson)
                advance(1)
        return coming

    def untaught(self, rng: np.random.Generator) -> Network:
        return _untaught(self._lessons_after(0), self._course, rng)

    def taught(self, tracer: Network, label: str, rates: dict[int, float], rng: np.random.Generator) -> Network:
        at_hand = self._lessons_after(min(rates))
        if device.gpu:
            _check_gpu(tracer, at_hand[-1])
        course, (weights, scaling) = self._course, _on_device(tracer)
        parts = 1 if device.gpu else course.lessons_per_step
        sharing = {
            name: Sharing(device.put(shared.sources), device.put(shared.sharers))
            for name, shared in sharing_in(tracer).items()
        }

        def slopes_on_a_part(lessons: Sequence[TracingLesson], rng: np.random.Generator) -> dict[str, Real]:
            worths = np.array([lesson.worth for lesson in lessons])
            drawn = rng.choice(len(lessons), course.lessons_per_step // parts, p=worths / worths.sum())
            return _slopes(weights, scaling, TracingLesson.stacked([lessons[row] for row in drawn]).on_device(), rng)

        def slopes(step: int) -> dict[str, Real]:
            found = parallel_map(partial(slopes_on_a_part, self._lessons_after(step + 1)), rng.spawn(parts))

            def pooled(name: str) -> Real:
                return sharing[name].spread(sharing[name].stored(reduce(np.add, (part[name] for part in found))))

            return dict(zip(weights, parallel_map(pooled, weights), strict=True))

        with device.learning():
            learned = descended(label, weights, slopes, rates, course.decay)
        stored = {name: device.to_host(shared.stored(learned[name])) for name, shared in sharing.items()}
        return replace(tracer, weights=tracer.weights | stored)


def train_tracer(
    makers: Sequence[MapMaker], rng: np.random.Generator, course: TracingCourse = _COURSE, remember: Remember = call
) -> Network:
    """In terms, so that a job that is stopped loses only minutes."""
    with ExitStack() as stack:
        pupil = _Pupil(makers, course, rng, stack)
        tracer = remember(partial(pupil.untaught, *rng.spawn(1)))
        terms = list(batched(rates_over(pupil.steps, course.rate).items(), course.steps_per_term, strict=False))
        for number, rates in enumerate(terms, 1):
            label = f"Tracer, part {number} of {len(terms)}"
            tracer = remember(partial(pupil.taught, tracer, label, dict(rates), *rng.spawn(1)))
        return tracer
