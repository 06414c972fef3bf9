"""The three experiments of Scheres (2012), on simulated images of the same number, box and sampling.

    python benchmarks/scheres.py GROEL_MODEL RIBOSOME_MODEL [overfitting] [groel] [ribosome]

GroEL must lie on RELION's D7 axes. In the ribosome, the chains of the 30S subunit begin with A, and those of EF-G and
the tRNAs are AV, AW and AY, as in PDB 4V5A.
"""

import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import gemmi
import numpy as np
from scipy.spatial.transform import Rotation

import frazil
from frazil.bayes.em import iterate
from frazil.bayes.model import Problem, Step
from frazil.bayes.quality import resolution_shells
from frazil.bayes.start import blurred_reference, reconstruct_from, reference_start
from frazil.compute.threads import using_threads
from frazil.imaging.reading import read_spectra
from frazil.imaging.store import Allowance
from frazil.imaging.symmetry import point_group
from frazil.maps.fsc import crossing, fsc
from frazil.maps.masks import envelope_mask
from frazil.maps.resample import mirror, resize

START_ANGSTROMS, ROUNDS, GLOBAL_ROUNDS = 50, 15, 4


def true_angstroms(values, truth):
    """Where the masked FSC with the true map falls to 0.5, in the better hand."""
    mask, values = envelope_mask(truth, 10), resize(values, truth.box)
    radii = [crossing(fsc(hand * mask, truth.values * mask), 0.5) for hand in (values, mirror(values, (1,)))]
    return truth.box_angstroms / max(radii)


class AllParticlesEveryRound:
    def __init__(self):
        self.rounds = 0

    def next_step(self, state):
        self.rounds, rows = self.rounds + 1, np.arange(len(state.problem.spectra))
        last_shell = min(state.model.last_shell + 4, state.problem.nyquist_shell)
        return (
            Step("", rows, np.full(len(rows), self.rounds <= GLOBAL_ROUNDS), last_shell)
            if self.rounds <= ROUNDS
            else None
        )


def drive(state, schedule):
    list(iterate(state, schedule))


def overfitting(groel, folder):
    """One map from all particles, as in the paper. A huge T leaves the map without a prior."""
    images = frazil.simulate(groel, n=8403, box=120, pixel_size=2.8, bfactor=2500, snr=0.006, out=folder / "faint")
    truth, rng = images.maps[0], np.random.default_rng(0)
    spectra, radius = read_spectra(images.particles, Allowance()), truth.box_angstroms / START_ANGSTROMS
    for name, power_factor in (("no prior, FSC of random halves at 0.5", 1e6), ("the paper's prior, SSNR of 1", 1.0)):
        problem = Problem(
            spectra, np.zeros(8403, int), point_group("C7"), 210 / truth.box_angstroms, power_factor=power_factor
        )
        state = reference_start(problem, blurred_reference(truth.values, radius), radius, None, rng)
        drive(state, AllParticlesEveryRound())
        claimed = resolution_shells(state.model)[0]
        if power_factor > 1:
            split, poses = (
                replace(problem, halves=np.arange(8403) % 2, power_factor=None),
                state.posteriors.best_poses(truth.box_angstroms),
            )
            claimed = crossing(reconstruct_from(split, poses, rng, drive).model.signal_shares[0], 0.5)
        true = true_angstroms(state.model.maps[0, 0], truth)
        print(f"{name}: claims {truth.box_angstroms / claimed:.1f} Å, true {true:.1f} Å", flush=True)
    refinement("frazil refine", images, "C7", folder)


def refinement(name, images, symmetry, folder):
    settings = {"sym": symmetry, "diameter": 210, "initial_resolution": START_ANGSTROMS, "overwrite": True}
    job = frazil.refine(images / "particles.star", ref=images / "state001.mrc", out=folder / "refined", **settings)
    true = true_angstroms(sum(frazil.read_map(half).values for half in job.halves), images.maps[0])
    print(
        f"{name}: claims {job.resolution_angstroms:.1f} Å, true {true:.1f} Å, {job.summary['seconds']:.0f} s",
        flush=True,
    )


def groel_refinement(groel, folder):
    images = frazil.simulate(groel, n=39_922, box=128, pixel_size=2.26, bfactor=1100, snr=0.02, out=folder / "groel")
    refinement("GroEL", images, "D7", folder)


def ribosome_state(ribosome, path, without, degrees):
    structure = gemmi.read_structure(ribosome)
    for name in [chain.name for chain in structure[0] if re.fullmatch(without, chain.name)]:
        structure[0].remove_chain(name)
    atoms = [atom for chain in structure[0] if chain.name[0] == "A" for residue in chain for atom in residue]
    if degrees:
        places = np.array([atom.pos.tolist() for atom in atoms])
        turned = Rotation.from_euler("z", degrees, degrees=True).apply(places - places.mean(axis=0)) + places.mean(
            axis=0
        )
        for atom, place in zip(atoms, turned, strict=True):
            atom.pos = gemmi.Position(*place)
    structure.make_mmcif_document().write_file(str(path))
    return path


def ribosome_classes(ribosome, folder):
    kinds = {"ratcheted": ("", 0), "unratcheted": ("A[VWY]", 8), "50S": ("A.", 0)}
    models = [ribosome_state(ribosome, folder / f"{name}.cif", *kind) for name, kind in kinds.items()]
    settings = {"box": 130, "pixel_size": 2.8, "bfactor": 3000, "snr": 0.02, "shares": [47, 47, 6]}
    images, small = frazil.simulate(*models, n=10_000, out=folder / "ribosome", **settings), []
    for seed in (0, 1):
        settings = {"k": 4, "diameter": 310, "initial_resolution": 80, "seed": seed, "out": folder / f"classes{seed}"}
        job = frazil.classify3d(images / "particles.star", ref=images / "state001.mrc", **settings)
        table = np.zeros((4, 3), int)
        np.add.at(table, (job.class_numbers - 1, images.class_numbers - 1), 1)
        for row, entry in zip(table, job.summary["class_table"], strict=True):
            members = dict(zip(kinds, row.tolist(), strict=True))
            print(f"  class {entry['number']}: {members}, {entry['resolution_angstroms'] or 0:.0f} Å")
        print(
            f"ribosome, seed {seed}: {table.max(axis=1).sum() / table.sum():.1%} right, {job.summary['seconds']:.0f} s",
            flush=True,
        )
        small.append(job.class_numbers == 1 + table[:, 2].argmax())
    print(f"the two 50S classes overlap by {(small[0] & small[1]).sum() / max(map(np.sum, small)):.0%}")


def main(groel, ribosome, *parts):
    experiments = {
        "overfitting": (overfitting, groel),
        "groel": (groel_refinement, groel),
        "ribosome": (ribosome_classes, ribosome),
    }
    for experiment, model in (experiments[part] for part in parts or experiments):
        with tempfile.TemporaryDirectory() as folder, using_threads(None):
            experiment(model, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
