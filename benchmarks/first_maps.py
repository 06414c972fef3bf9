"""How often `abinitio` finds the right structure, over seeds.

    python benchmarks/first_maps.py MODEL[:SYMMETRY]... [--top-views 0.6] [--seeds 10]

A run succeeds when, after one turn or mirror of the whole map, 80% of the poses are within 15° of the truth.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import frazil
from frazil.formats.models import read_atoms
from frazil.formats.particles import read_particles
from frazil.imaging.symmetry import point_group
from frazil.maps.atoms import natural_centre, reach_angstroms


def share_right(found, true, symmetry):
    mirror = np.diag([1, 1, -1])
    return max(
        np.mean(symmetry.angles_between(true, true[anchor] @ poses[anchor].T @ poses) < np.radians(15))
        for poses in (found, mirror @ found @ mirror)
        for anchor in range(30)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--top-views", type=float, default=0)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--snr", type=float, default=0.1)
    options = parser.parse_args()
    for entry in options.models:
        model, _, sym = entry.partition(":")
        atoms = read_atoms(Path(model))
        pixel = 1.25 * 2 * reach_angstroms(atoms, natural_centre(atoms)) / 64
        with tempfile.TemporaryDirectory() as folder:
            settings = {"n": 1500, "snr": options.snr, "box": 64, "pixel_size": pixel, "bfactor": 400, "shift": 5}
            star = (
                frazil.simulate(model, top_views=options.top_views, out=f"{folder}/images", **settings)
                / "particles.star"
            )
            true, shares, starts = read_particles(star).poses.rotations, [], []
            for seed in range(options.seeds):
                job = frazil.abinitio(star, sym=sym or "C1", seed=seed, out=f"{folder}/{seed}")
                shares.append(
                    share_right(read_particles(job / "particles.star").poses.rotations, true, point_group(sym or "C1"))
                )
                starts.append(job.summary["starts"])
        right = sum(share >= 0.8 for share in shares)
        print(
            f"{Path(entry).name}: {right} of {options.seeds}; poses right {np.round(shares, 2)}; starts {starts}",
            flush=True,
        )


if __name__ == "__main__":
    main()
