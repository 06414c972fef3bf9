"""Resuming by replay: a job runs again from its start, and each long piece of work finds its own saved state."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from frazil.compute.progress import stage
from frazil.formats.archive import read_archive, write_archive

# Saving takes at most about this share of the time.
_TIME_SHARE = 0.03


def publish(draft: Path, path: Path) -> None:
    """Give a finished file its name. Whatever happens, the name holds the old file or the whole new one."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(path)


class Checkpoints:
    """Pieces of work are numbered in the order in which they start, which is the same in every run."""

    def __init__(self, folder: Path, rng: np.random.Generator) -> None:
        self._folder, self._rng = folder, rng
        self._pieces, self._next_save = 0, 0.0
        self.resumed_iterations = 0

    def begin(self) -> tuple[Path, Any]:
        """The next piece's file, and what it holds or None. The random numbers go on from where they were."""
        self._pieces += 1
        path = self._folder / f"{self._pieces:03d}.npz"
        if not path.exists():
            return path, None
        saved = read_archive(path)
        self._rng.bit_generator.state = saved["random_state"]
        self._rng.spawn(saved["random_children"] - self._children())
        self.resumed_iterations += saved["iterations"]
        return path, saved["value"]

    def _children(self) -> int:
        seeds = self._rng.bit_generator.seed_seq
        assert isinstance(seeds, np.random.SeedSequence)
        return seeds.n_children_spawned

    @stage("checkpoints")
    def save(self, path: Path, value: Any, iterations: int, only_if_cheap: bool = False) -> None:
        started = time.monotonic()
        if only_if_cheap and started < self._next_save:
            return
        random = {"random_state": self._rng.bit_generator.state, "random_children": self._children()}
        write_archive(draft := path.with_suffix(".draft"), {"value": value, "iterations": iterations} | random)
        publish(draft, path)
        self._next_save = started + (time.monotonic() - started) / _TIME_SHARE

    def remember[Value](self, work: Callable[[], Value], iterations: int = 1) -> Value:
        """Do a piece of work that changes nothing but the random numbers, unless an earlier run has done it."""
        path, saved = self.begin()
        if saved is None:
            self.save(path, saved := [work()], iterations)
        return saved[0]
