import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, PIXEL, specimen, tutorial_commands

import frazil
from frazil.data import Map
from frazil.formats.mrc import write_map
from frazil.jobs import gpus

COSTLY_FIXTURES = {"sorted_2d", "surveyed", "result"}


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the marks.
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker, so that it is made once. The others fill the gaps."""
    for item in items:
        if "demo" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("demo"))
        elif COSTLY_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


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


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo, killed in its first map and started again. What it had written by then is in `killed`, beside it."""
    folder = tmp_path_factory.mktemp("tutorial")
    command = [COMMAND, *tutorial_commands()[0][1:]]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if line.startswith("Start 1"))
        job.kill()
    shutil.copytree(folder / "demo", folder / "killed")
    (folder / "printed.txt").write_bytes(subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT))
    return frazil.read_result(folder / "demo")


@pytest.fixture
def brief(monkeypatch):
    """For tests of easy data, or that compare two runs: less of the work that does not shrink with the particles."""
    monkeypatch.setattr("frazil.bayes.abinitio._EFFORTS", [(100, 16, 10)] * 2)
    monkeypatch.setattr("frazil.covariance.low_resolution._HIGHEST_DEGREE", 6)


@pytest.fixture
def stand_in(monkeypatch):
    pytest.importorskip("cupy", reason="needs the gpu-checks group")
    from stand_in_gpu import StandInGpu

    gpu = StandInGpu()
    monkeypatch.setattr(gpus, "visible_gpus", lambda: ["0"])
    monkeypatch.setattr(gpus, "open_gpu", lambda name: gpu)
    return gpu
