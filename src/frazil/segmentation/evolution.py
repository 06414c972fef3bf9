"""The evolutionary search (the paper's section 2), on the graph of pieces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from frazil.data import Flags, Index, Real
from frazil.segmentation.evidence import SAME_SUMMIT, SIZE
from frazil.segmentation.graph import Graph, Grouping
from frazil.segmentation.merging import Judge, merge_rounds, merged, scale_space_start, wavering
from frazil.segmentation.problem import Problem

_CROSSOVER_CHANCE = 0.5


@dataclass(frozen=True)
class Effort:
    population: int = 30
    most_generations: int = 40
    patience: int = 6
    """The search stops after this many generations without a gain."""
    least_gain: float = 1e-3


@dataclass(frozen=True, eq=False)
class Individual:
    grouping: Grouping
    fitness: float


def scale_space_judge(graph: Graph) -> Real:
    """An unlearned judge, for comparison: regions belong together the sooner that blurring joins them."""
    sums = graph.contacts.sums
    return 10 * (sums[:, SAME_SUMMIT].mean(axis=1) / (sums[:, SIZE] + 10) - 0.5)


class Breeder:
    """Makes and varies segmentations. Each is a set of kept contacts, so its segments are always connected."""

    def __init__(self, problem: Problem, rng: np.random.Generator, judge: Judge | None = None) -> None:
        self.problem, self.graph, self.rng = problem, problem.graph, rng
        self.judge = judge or problem.judge
        self._surest_first = np.argsort(-self.judge(self.graph), kind="stable")
        self._smaller: list[Flags] = []
        """Partly merged stages of the founders: where a segment can be split."""

    def _keeping(self, kept: Flags) -> Grouping:
        return self.graph.joined(self._surest_first[kept[self._surest_first]])

    def _completed(self, kept: Flags) -> Grouping:
        judge = wavering(self.judge, 0.6, self.rng)
        return merged(self.graph, self._keeping(kept), judge, *self.problem.goal(self.rng))

    def founder(self, number: int) -> Grouping:
        """Founder 0 is the judge's greedy choice. Others merge with noise, half of them from a scale-space grouping."""
        start = Grouping.apart(len(self.graph))
        if number % 2:
            start = scale_space_start(self.graph, self.problem.count, self.rng)
        judge = wavering(self.judge, self.rng.uniform(0.2, 0.8) if number else 0, self.rng)
        stages = list(merge_rounds(self.graph, start, judge, *self.problem.goal(self.rng)))
        self._smaller += [self.graph.within(stage) for stage in stages[len(stages) // 4 :]]
        return stages[-1]

    def _touching(self, nodes: Flags) -> Flags:
        return nodes[self.graph.pairs[0]] | nodes[self.graph.pairs[1]]

    def _pick(self, choices: Index) -> int:
        return int(choices[self.rng.integers(len(choices))])

    def _some_stage(self) -> Flags:
        return self._smaller[self.rng.integers(len(self._smaller))]

    def crossover(self, mother: Grouping, father: Grouping) -> Flags:
        """Some of the father's segments, laid over the mother's. With one segment, only their common parts stay."""
        of_mother, of_father = self.graph.within(mother), self.graph.within(father)
        if father.count == 1:
            return of_mother & of_father
        taken = (self.rng.random(father.count) < self.rng.uniform(0.1, 0.6))[father.segment]
        return np.where(self._touching(taken), of_father, of_mother)

    def split(self, kept: Flags) -> Flags:
        """Cut one segment along the borders of another segmentation's regions."""
        grouping = self._keeping(kept)
        uncut = ~self._touching(grouping.segment == self.rng.integers(grouping.count))
        return kept & (uncut | self._some_stage())

    def merge(self, kept: Flags) -> Flags:
        """Join two neighbours."""
        first, second = self._keeping(kept).segment[self.graph.pairs[:2]]
        joined = kept.copy()
        if (first != second).any():
            joined[self._pick(np.flatnonzero(first != second))] = True
        return joined

    def shift(self, kept: Flags) -> Flags:
        """Split off a region at a border and merge it with the segment across it, which may be its own mate."""
        if kept.all():
            return kept
        border = self._surest_first[~kept[self._surest_first]]
        contact = border[int(len(border) * self.rng.random() ** 2)]
        region = self._keeping(kept & self._some_stage() & (self.rng.random() < 0.8)).segment
        moved = region == region[self.graph.pairs[self.rng.integers(2), contact]]
        kept = kept & (moved[self.graph.pairs[0]] == moved[self.graph.pairs[1]])
        kept[contact] = True
        return kept

    def child(self, mother: Grouping, father: Grouping) -> Grouping:
        if self.rng.random() < _CROSSOVER_CHANCE:
            kept = self.crossover(mother, father)
        else:
            mutations = [[self.shift], [self.shift], [self.split], [self.merge, self.split], [self.merge]]
            kept = self.graph.within(mother)
            # A bare merge would fall short of a known count.
            for mutate in mutations[self.rng.integers(len(mutations) - bool(self.problem.count))]:
                kept = mutate(kept)
        return self._completed(kept)


def evolve(breeder: Breeder, fitness: Callable[[Grouping], float], effort: Effort) -> Iterator[list[Individual]]:
    """Yield each generation, fittest first. Parents compete with their children, so the best is never lost."""
    seen: set[bytes] = set()

    def survivors(parents: list[Individual], groupings: list[Grouping]) -> list[Individual]:
        rivals = list(parents)
        for grouping in groupings:
            if (key := np.packbits(breeder.graph.within(grouping)).tobytes()) not in seen:
                seen.add(key)
                rivals.append(Individual(grouping, fitness(grouping)))
        # No fitness makes up for missing the count that the user gave.
        wanted = breeder.problem.count
        rivals.sort(key=lambda one: (abs(one.grouping.count - wanted) if wanted else 0, -one.fitness))
        return rivals[: effort.population]

    def parent() -> Grouping:
        return population[breeder.rng.integers(len(population), size=2).min()].grouping

    population = survivors([], [breeder.founder(number) for number in range(effort.population)])
    yield population
    record, stalled = population[0].fitness, 0
    for _ in range(effort.most_generations):
        population = survivors(population, [breeder.child(parent(), parent()) for _ in range(effort.population)])
        yield population
        gained = population[0].fitness > record + effort.least_gain
        record, stalled = (population[0].fitness, 0) if gained else (record, stalled + 1)
        if stalled == effort.patience:
            return
