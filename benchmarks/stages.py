"""Where a refinement's time goes, and how near each hot kernel is to what the machine can do.

    python benchmarks/stages.py [--box 128] [-n 3000]

Kernels and the machine's own rates are measured on one core. Run it on a quiet machine.
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
from measuring import command

import frazil
from frazil.bayes.bank import Bank
from frazil.bayes.search_grid import orientations, shift_lattice
from frazil.compute import threads
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.imaging.backprojection import Backprojection
from frazil.imaging.ctf import ctf_terms, ctf_values
from frazil.imaging.observations import Observations
from frazil.imaging.plane import full_plane
from frazil.imaging.poses import pose_array, random_rotations
from frazil.imaging.projection import Projector
from frazil.imaging.symmetry import point_group
from frazil.maps.atoms import density_of
from frazil.maps.specimen import helix_bundles


def fastest(work):
    return min(timeit.repeat(work, number=1, repeat=4))


def kernels(values, rng):
    matrix, block = rng.random((1500, 1500), np.float32), np.ones(2**26, np.float32)
    gemm, copy = 2 * 1500**3 / fastest(lambda: matrix @ matrix), block.nbytes / fastest(block.sum)
    print(f"machine: {gemm / 1e9:.0f} GFLOP/s in float32 GEMM, {copy / 1e9:.1f} GB/s read from memory")

    plane, projector = full_plane(len(values)), Projector(values[None], 1.6)
    poses = pose_array(random_rotations(500, False, rng))
    images = Observations(plane, projector.slices(poses, plane), np.ones((len(poses), len(plane)), np.float32))
    sums, terms = Backprojection(projector.grid, plane.last_shell, 1, 1), ctf_terms(None, len(poses), 1)
    per_sample = {
        "CTF": (lambda: ctf_values(terms, plane), 4),
        "slice": (lambda: projector.slices(poses, plane), 64 + 8),
        "likelihood, gradient, curvature": (lambda: projector.compare(poses, images, plane), 64 + 12),
        "insertion": (lambda: sums.add([(0, images, poses)]), 2 * 128 + 12),
    }
    for name, (work, touched_bytes) in per_sample.items():
        seconds = fastest(work) / images.spectra.size
        print(f"{name:>32}: {seconds * 1e9:5.1f} ns a sample, {touched_bytes / seconds / 1e9:5.1f} GB/s touched")

    coarse, shifts = plane.up_to(16), shift_lattice(0.025, 0.051)
    bank = Bank(projector, orientations(0.14, point_group("C1"), False, rng), shifts, coarse, np.ones(17))
    chosen = np.tile(np.arange(len(shifts)), (20, 1))
    priors = np.zeros(chosen.shape, np.float32), np.zeros(len(bank.poses), np.float32)
    seconds = fastest(lambda: bank.scores(images, slice(20), chosen, *priors))
    seconds /= chosen.size * 4 * len(bank.poses)
    rates = f"{2 * bank.rank / seconds / 1e9:.0f} GFLOP/s done, {4 * len(coarse) / seconds / 1e9:.0f} as a plain GEMM"
    print(f"{'global search':>32}: {seconds * 1e9:5.1f} ns a pose, {rates}")


def stages(values, pixel, count, folder):
    write_map(truth := folder / "truth.mrc", Map(values, pixel))
    star = frazil.simulate(truth, n=count, snr=0.04 * (80 / len(values)) ** 2, out=folder / "images") / "particles.star"
    frazil.refine(star, ref=truth, sym="C3", out=folder / "warm-up")
    summary = frazil.refine(star, ref=truth, sym="C3", out=folder / "function").summary
    seconds = command("refine", star, "--ref", truth, "--sym", "C3", out=folder / "command")["wall_seconds"]
    print(f"refine, {count} particles, box {len(values)}, {threads.core_count()} cores: {summary['verdict']}")
    print(f"{summary['seconds']:.1f} s as a function, {seconds:.1f} s as a command")
    for name, seconds in sorted(summary["stage_seconds"].items(), key=lambda item: -item[1]):
        print(f"{name:>32}: {seconds:5.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--box", type=int, default=128)
    parser.add_argument("-n", type=int, default=3000)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    pixel = 200 / options.box
    values = density_of(helix_bundles(point_group("C3"), rng), np.zeros(3), options.box, pixel, 200)
    with tempfile.TemporaryDirectory() as folder:
        stages(values, pixel, options.n, Path(folder))
    with threads.using_threads(1):
        kernels(values, rng)


if __name__ == "__main__":
    main()
