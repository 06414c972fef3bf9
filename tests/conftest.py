from pathlib import Path

import numpy as np
import pytest
from helpers import PIXEL, specimen

import frazil
from frazil.data import Map
from frazil.formats.mrc import write_map


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the sample files in ../shared")
    return folder


@pytest.fixture(scope="session")
def truth(tmp_path_factory):
    """An asymmetric map, 40 voxels of 4 Å."""
    path = tmp_path_factory.mktemp("truth") / "truth.mrc"
    write_map(path, Map(specimen(), PIXEL))
    return path


@pytest.fixture(scope="session")
def simulated(truth):
    return frazil.simulate(truth, n=600, snr=0.15, shift=5, out=truth.parent / "simulated", seed=1)


@pytest.fixture(scope="session")
def refined(truth, simulated):
    return frazil.refine(simulated / "particles.star", ref=truth, out=truth.parent / "refined")
