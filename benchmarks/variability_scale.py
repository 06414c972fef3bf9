"""Time and memory of `frazil variability` on eleven states, and so ten components, at box 128.

uv run python benchmarks/variability_scale.py [PARTICLES]

100,000 particles, the default, need 7 GB in the temporary folder.
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import blob_phantoms
import numpy as np
import starfile
from measuring import command, figures

BOX, STATES, SNR = 128, 11, 0.05


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, because a child's peak memory starts from its parent's.
        with multiprocessing.Pool(1) as pool:
            star = pool.apply(blob_phantoms.particles, (blob_phantoms.states(STATES, BOX), count, SNR, folder))
        summary = command("variability", star, "--components", STATES - 1, out=folder / "found")
        truth, found = (
            starfile.read(path)["particles"]["rlnClassNumber"] for path in (star, folder / "found" / "particles.star")
        )
    right = sum(np.bincount(truth[found == number]).max() for number in set(found)) / count
    print(f"{count} particles, rank {summary['rank']}, {summary['passes']} passes, {right:.1%} in the right class")
    print(figures(summary))
    print("Stages:", summary["stage_seconds"])
    print("Eigenvolumes to", np.round(summary["eigenvolume_resolutions_angstroms"], 1), "Å")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
