"""How long a STAR file of a million particles takes to read and check.

python benchmarks/large_star.py [-n 1000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from frazil.formats.mrc import new_stack
from frazil.formats.particles import read_particles
from frazil.formats.star import write_star

PER_STACK = 500
NUMBERS = "CoordinateX CoordinateY DefocusU DefocusV DefocusAngle AngleRot AngleTilt AnglePsi OriginXAngst OriginYAngst"
MORE_NUMBERS = "CtfMaxResolution CtfFigureOfMerit NormCorrection LogLikeliContribution MaxValueProbDistribution"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=1_000_000)
    count, rng = parser.parse_args().n, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with new_stack(folder / "stack.mrcs", PER_STACK, 16, 1.0):
            pass
        for stack in range(-(-count // PER_STACK)):
            (folder / f"{stack}.mrcs").hardlink_to(folder / "stack.mrcs")
        table = {
            "rlnImageName": np.array([f"{row % PER_STACK + 1:06d}@{row // PER_STACK}.mrcs" for row in range(count)]),
            "rlnMicrographName": np.array([f"MotionCorr/job002/Movies/{row // PER_STACK}.mrc" for row in range(count)]),
            "rlnOpticsGroup": np.ones(count, int),
            "rlnRandomSubset": rng.integers(1, 3, count),
        } | {
            f"rln{label}": rng.uniform(0, 180 if "Angle" in label else 4000, count)
            for label in f"{NUMBERS} {MORE_NUMBERS}".split()
        }
        optics = {
            "OpticsGroup": 1,
            "ImagePixelSize": 1.0,
            "Voltage": 300,
            "SphericalAberration": 2.7,
            "AmplitudeContrast": 0.1,
        }
        write_star(
            folder / "particles.star",
            {"optics": {f"rln{label}": [value] for label, value in optics.items()}, "particles": table},
        )
        started = time.perf_counter()
        particles = read_particles(folder / "particles.star")
        print(f"{len(particles)} rows of {len(table)} columns: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
