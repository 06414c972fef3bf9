"""What each part of the model gains, on particles that have the flaw which it is for and on ones that do not.

    python benchmarks/better_maps.py MODEL[:SYMMETRY]... [--flaws none,junk] [--without local-prior]

The figure is the mean over shells of the masked FSC between the sum of the half maps and the true map.
"""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import mrcfile
import numpy as np
import starfile

import frazil
from frazil.data import Map
from frazil.formats.mrc import read_map, write_map
from frazil.maps.fourier import low_pass
from frazil.maps.fsc import crossing, fsc
from frazil.maps.masks import envelope_mask, sphere_mask


def as_they_are(self, cross, power, outline_shell):
    return np.ones(len(cross)), np.ones(len(cross)), np.zeros(6)


PARTS = {
    "local-prior": lambda: mock.patch("frazil.bayes.gold_standard.with_local_prior", lambda maps, *_: maps),
    "weights": lambda: mock.patch("frazil.bayes.contrast.ContrastPrior.judge", as_they_are),
    "ctf": lambda: mock.patch("frazil.bayes.refinement.COARSEST_ANGSTROMS", 1e-3),
}
PART_FOR = {"none": "local-prior", "junk": "weights", "contrast": "weights", "defocus": "ctf", "tilt": "ctf"}


def particles_with(flaw, truth, options, folder):
    """Errors of the CTF are put in the file, which comes to the same as having them in the microscope."""
    rng, states, shares = np.random.default_rng(1), [truth], None
    density = read_map(truth)
    if flaw == "junk":
        lumps = np.maximum(low_pass(rng.standard_normal(density.values.shape, np.float32), 10), 0)
        lumps *= sphere_mask(lumps.shape, 0.55)
        write_map(folder / "junk.mrc", Map(lumps * density.values.std() / lumps.std(), density.pixel_angstroms))
        states, shares = [truth, folder / "junk.mrc"], [0.7, 0.3]
    settings = {"n": options.n, "shares": shares, "defocus": (6000, 14000), "overwrite": True}
    images = frazil.simulate(*states, snr=options.snr, out=folder / "images", **settings)
    if flaw == "contrast":
        clean = frazil.simulate(*states, snr=np.inf, out=folder / "clean", **settings) / "particles.mrcs"
        signal = mrcfile.read(clean)
        with mrcfile.open(images / "particles.mrcs", "r+") as stack:
            stack.data[:] += signal * np.sqrt(options.snr) / signal.std() * rng.normal(0, 0.25, (options.n, 1, 1))
    blocks = starfile.read(star := images / "particles.star")
    if flaw == "defocus":
        blocks["particles"][["rlnDefocusU", "rlnDefocusV"]] += rng.normal(0, 300, (options.n, 1))
    if flaw == "tilt":
        blocks["optics"][["rlnBeamTiltX", "rlnBeamTiltY"]] = 0.8, -0.6
    starfile.write(blocks, star)
    return star


def quality(job, truth):
    density = read_map(truth)
    mask, halves = envelope_mask(density, 10), [read_map(job / f"half{half}.mrc").values for half in (1, 2)]
    curve = fsc(sum(halves) * mask, density.values * mask)
    true = density.box_angstroms / crossing(curve, 0.5)
    return f"{curve[1:-1].mean():.3f} ({true:.2f} Å, claims {job.resolution_angstroms:.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--flaws", default=",".join(PART_FOR))
    parser.add_argument("--without", choices=PARTS, help="by default, the part that is for each flaw")
    parser.add_argument("-n", type=int, default=2000)
    parser.add_argument("--box", type=int, default=128)
    parser.add_argument("--snr", type=float, default=0.02)
    options = parser.parse_args()
    for model, _, symmetry in (entry.partition(":") for entry in options.models):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            natural = read_map(frazil.simulate(model, n=1, out=folder / "natural") / "state001.mrc")
            pixel = round(0.85 * natural.box_angstroms / options.box, 2)
            blur = {"box": options.box, "pixel_size": pixel, "bfactor": 40 * pixel**2}
            truth = frazil.simulate(model, n=1, out=folder / "truth", **blur) / "state001.mrc"
            for flaw in options.flaws.split(","):
                star, part, figures = (
                    particles_with(flaw, truth, options, folder),
                    options.without or PART_FOR[flaw],
                    [],
                )
                for switch in (PARTS[part], nullcontext):
                    with switch():
                        settings = {"sym": symmetry or "C1", "initial_resolution": 25, "overwrite": True}
                        figures.append(quality(frazil.refine(star, ref=truth, out=folder / "job", **settings), truth))
                print(
                    f"{Path(model).name}, {pixel} Å, flaw {flaw}: {figures[0]} without {part}, {figures[1]} with",
                    flush=True,
                )


if __name__ == "__main__":
    main()
