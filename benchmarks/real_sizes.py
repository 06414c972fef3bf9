"""Refinement out of core, on more particles, on two ranks, and in a large box.

    python benchmarks/real_sizes.py [out-of-core] [particles] [ranks] [faint-ranks] [large-box]

It needs 20 GB in the temporary folder, and a quiet machine.
"""

import os
import sys
import tempfile
from pathlib import Path

import mrcfile
import numpy as np
from measuring import PROGRAMS, command, figures, made_up

BOX, FEW, MANY, MOST = 128, 5000, 50_000, 72_000


def refine(data, out, *options, launcher=()):
    star, truth, diameter = data
    words = "refine", star, "--ref", truth, "--sym", "C3", "--diameter", diameter, *options
    summary = command(*words, out=out, launcher=launcher)
    each = 1e3 * summary["wall_seconds"] / summary["particles"]
    print(f"{out.name}: {len(summary['rounds'])} rounds, {each:.2f} ms a particle, {figures(summary)}", flush=True)
    return summary | {"map": mrcfile.read(out / "map.mrc")}


def compare(first, second):
    alike = np.corrcoef(first["map"].ravel(), second["map"].ravel())[0, 1]
    print(f"  {second['wall_seconds'] / first['wall_seconds']:.2f} times the time; the maps correlate at {alike:.6f}")


def on_two_ranks(data, folder):
    one_core = "taskset", "-c", min(os.sched_getaffinity(0))
    two = refine(data, folder / "two ranks", "--threads", 1, launcher=(PROGRAMS / "mpiexec", "-n", 2))
    compare(two, one := refine(data, folder / "one thread", "--threads", 1, launcher=one_core))
    print(f"  {two['bytes_sent_per_rank'] / len(two['rounds']) / 1e6:.0f} MB a round for each rank")
    print("  stages on one thread:", one["stage_seconds"], "\n  on the first of two ranks:", two["stage_seconds"])


def main(parts):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        refine(made_up(folder / "tiny", 48, 500), folder / "compiling")
        many = made_up(folder / "many", BOX, MANY) if {"particles", "ranks"} & set(parts) else None
        if "particles" in parts:
            refine(made_up(folder / "few", BOX, FEW), folder / "few particles")
            refine(many, folder / "many particles")
        if "out-of-core" in parts:
            most = made_up(folder / "most", BOX, MOST)
            budget = most[0].with_suffix(".mrcs").stat().st_size / 4 / 2**30
            streamed = refine(most, folder / f"budget of {budget:.2f} GiB", "--memory", budget)
            compare(refine(most, folder / "in memory"), streamed)
        if "ranks" in parts:
            on_two_ranks(many, folder)
        if "faint-ranks" in parts:
            on_two_ranks(made_up(folder / "faint", 64, 100_000, snr=0.012), folder)
        if "large-box" in parts:
            print(
                "  stages:",
                refine(made_up(folder / "large", 256, 20_000, snr=0.15), folder / "box 256", "--memory", "8G")[
                    "stage_seconds"
                ],
            )


if __name__ == "__main__":
    main(sys.argv[1:] or ["particles", "out-of-core", "ranks", "faint-ranks", "large-box"])
