"""`frazil demo`."""

import numpy as np

from frazil.data import Map
from frazil.imaging.symmetry import point_group
from frazil.jobs.folder import running
from frazil.jobs.options import OnProgress, Out, Overwrite, Seed
from frazil.jobs.pipeline import Pipeline
from frazil.jobs.results import Run
from frazil.jobs.simulate import simulate
from frazil.jobs.steps import Steps, step_folders
from frazil.maps.atoms import density_of
from frazil.maps.specimen import lump, ring_with_arms

_SYMMETRY, _BOX, _PIXEL_ANGSTROMS, _BFACTOR = "C3", 60, 3.2, 550.0
_PICKS, _SNR, _SHARES = 1600, 0.1, [52.0, 38.0, 10.0]
_JUNK_BFACTOR = 8000.0


def demo(*, out: Out = None, seed: Seed = 0, overwrite: Overwrite = False, progress: OnProgress = None) -> Run:
    """Make up a specimen with two states, and run everything on its images."""
    with running("demo", locals()) as job:
        job.claim(["map.mrc", *step_folders(job)], [])
        # The seed changes the images, and not the molecule.
        rng = np.random.default_rng(0)
        kinds = [
            *((atoms, _BFACTOR) for atoms in ring_with_arms(point_group(_SYMMETRY), rng)),
            (lump(rng), _JUNK_BFACTOR),
        ]
        maps = [density_of(atoms, np.zeros(3), _BOX, _PIXEL_ANGSTROMS, bfactor) for atoms, bfactor in kinds]
        steps = Steps(job, first_number=0)
        images = steps.take(
            simulate,
            *(job.file(Map(values, _PIXEL_ANGSTROMS)) for values in maps),
            n=_PICKS,
            snr=_SNR,
            shares=_SHARES,
            title="Simulated picks",
            reason="The molecule is a ring of three subunits, each with an arm, which is a subunit too. The arms are "
            f"closed in {_SHARES[0]:.0f}% of the picks and open in {_SHARES[1]:.0f}%. The rest are junk. "
            "The later steps are told only the symmetry.",
            hint="A lower --snr or -n makes the task harder.",
        )
        return Pipeline(steps, _SYMMETRY).go(images / "particles.star", _PICKS, {}).finish(steps)
