"""Random numbers that belong to a particle, whatever batch, thread or rank it is in."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from frazil.compute.jit import kernel, per_sample


@per_sample
def _mixed(state: u64, word: int) -> u64:
    """Steele, Lea and Flood's SplitMix64, `word` + 1 steps on from a state."""
    z = state + u64(word + 1) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@kernel
def _roll(seed: int, purpose: int, rows: NDArray, images: NDArray, counts: NDArray, values: NDArray) -> None:
    key = _mixed(u64(seed), purpose)
    for place in range(len(images)):
        image = images[place]
        values[place] = ((_mixed(_mixed(key, rows[image]), counts[image]) >> u64(12)) + 0.5) / 2.0**52
        counts[image] += 1


@dataclass(frozen=True)
class Dice:
    """Image i of a batch is particle `rows[i]`."""

    seed: int
    rows: NDArray

    def uniform(self, purpose: str, images: NDArray) -> NDArray:
        """A number between 0 and 1 for each mention of an image. Each `purpose` has its own numbers."""
        values, rows, images = np.empty(len(images)), *(np.array(index, np.intp) for index in (self.rows, images))
        _roll(self.seed, zlib.crc32(purpose.encode()), rows, images, np.zeros(len(rows), np.intp), values)
        return values
