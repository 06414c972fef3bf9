"""What the benchmarks share: made-up particles, and the time and memory of a command."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import frazil
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.imaging.symmetry import point_group
from frazil.maps.atoms import density_of, reach_angstroms
from frazil.maps.specimen import helix_bundles

PROGRAMS = Path(sys.executable).parent


def _simulate(folder, box, count, symmetry, snr, top_views):
    atoms = helix_bundles(point_group(symmetry), np.random.default_rng(0))
    diameter = 2.1 * reach_angstroms(atoms, np.zeros(3))
    pixel = diameter / (0.7 * box)
    folder.mkdir(parents=True)
    write_map(folder / "truth.mrc", Map(density_of(atoms, np.zeros(3), box, pixel, 40 + 40 * pixel**2), pixel))
    frazil.simulate(
        folder / "truth.mrc", n=count, snr=snr * (80 / box) ** 2, top_views=top_views, out=folder / "images"
    )
    return folder / "images" / "particles.star", folder / "truth.mrc", round(diameter)


def made_up(folder, box, count, symmetry="C3", snr=0.05, top_views=0.0):
    """A particle file, its true map and its diameter. `snr` is for box 80: an image holds that signal in any box."""
    # In a process of its own, because a child's peak memory starts from its parent's.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_simulate, (folder, box, count, symmetry, snr, top_views))


def command(*words, out, launcher=()):
    """The job's summary, with the whole process's `wall_seconds` and `peak_bytes`."""
    started = time.perf_counter()
    line = [*map(str, launcher), PROGRAMS / "frazil", *map(str, words), "-o", out, "--overwrite"]
    with Path(f"{out}.log").open("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(line, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    measured = {"wall_seconds": time.perf_counter() - started, "peak_bytes": 1024 * usage.ru_maxrss}
    return json.loads((out / "summary.json").read_text()) | measured


def figures(summary):
    return f"{summary['wall_seconds']:.1f} s, {summary['peak_bytes'] / 2**30:.2f} GiB. {summary['verdict']}"
