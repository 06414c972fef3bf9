"""Real MPI ranks against one process."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import correlation, pose_errors_degrees, rewrite

import frazil

PROGRAMS = Path(sys.executable).parent


def start(ranks, *words, program="frazil"):
    command = [PROGRAMS / "mpiexec", "-n", str(ranks), PROGRAMS / program, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        out, errors = process.communicate(timeout=300)
    finally:
        process.terminate()
    return process.returncode, out, errors


def test_an_interrupted_run_resumes_on_another_number_of_ranks(simulated, truth, refined, tmp_path):
    words = "refine", simulated / "particles.star", "--ref", truth, "-o", tmp_path
    first = start(3, *words)
    while not (tmp_path / "checkpoints" / "002.npz").exists():
        assert first.poll() is None, first.communicate()
        time.sleep(0.01)
    first.send_signal(signal.SIGINT)
    assert finish(first)[0] != 0

    status, out, errors = finish(start(2, *words))
    assert status == 0, errors
    assert out.count("Resolution") == errors.count("Final round") == 1
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["ranks"] == 2
    assert summary["resumed_from_iteration"] > 0
    assert summary["resolution_angstroms"] == pytest.approx(refined.resolution_angstroms, rel=0.03)
    assert correlation(tmp_path / "map.mrc", refined / "map.mrc") > 0.98
    assert np.median(pose_errors_degrees(tmp_path / "particles.star", refined / "particles.star")) < 1.5


EVERY_JOB = """
import sys, frazil
from frazil.formats.stacks import Stacks
from mpi4py import MPI

star, truth, out = sys.argv[1:]
rank, read, seen = MPI.COMM_WORLD.rank, Stacks.read, set()
Stacks.read = lambda self, rows: seen.update(self.sections[rows].tolist()) or read(self, rows)
jobs = [
    frazil.reconstruct(star, sym="C3", out=f"{out}/reconstruct"),
    frazil.refine(star, ref=truth, local=True, out=f"{out}/refine"),
    frazil.classify2d(star, k=3, out=f"{out}/classify2d"),
    frazil.classify3d(star, ref=truth, k=2, out=f"{out}/classify3d"),
    frazil.variability(star, components=1, out=f"{out}/variability"),
]
assert all(job.summary["ranks"] == 2 for job in jobs)
assert seen == set(range(150 * rank, 150 * rank + 150))
"""


def test_ranks_read_only_their_own_particles_and_give_the_results_of_one_process(simulated, truth, tmp_path):
    star = rewrite(simulated / "particles.star", tmp_path / "some.star", lambda rows, _: rows[:300])
    status, _, errors = finish(start(2, "-c", EVERY_JOB, star, truth, tmp_path, program="python"))
    assert status == 0, errors
    alone = frazil.reconstruct(star, sym="C3", out=tmp_path / "alone")
    assert correlation(alone / "half1.mrc", tmp_path / "reconstruct/half1.mrc") > 1 - 1e-6
    alone = frazil.refine(star, ref=truth, local=True, out=tmp_path / "alone", overwrite=True)
    assert correlation(alone / "map.mrc", tmp_path / "refine/map.mrc") > 0.99
    alone = frazil.variability(star, components=1, out=tmp_path / "alone", overwrite=True)
    assert correlation(alone / "eigen001.mrc", tmp_path / "variability/eigen001.mrc") > 0.999


FAILING = """
import sys
from mpi4py import MPI
from frazil.cli import main
from frazil.imaging.backprojection import Backprojection

def fail(*arguments):
    class Unpicklable(OSError):
        pass

    raise (OSError if MPI.COMM_WORLD.rank else Unpicklable)("the disk went away")

if MPI.COMM_WORLD.rank == int(sys.argv[1]):
    Backprojection.add = fail
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize("rank", [0, 1])
def test_an_error_on_one_rank_ends_all_with_its_message(rank, simulated, tmp_path):
    words = rank, "reconstruct", simulated / "particles.star", "-o", tmp_path
    status, _, errors = finish(start(2, "-c", FAILING, *words, program="python"))
    assert status == 1
    assert errors.count("the disk went away") == 1
    assert "Traceback" not in errors


def test_ranks_that_cannot_see_each_other_do_not_each_run_the_job(simulated, tmp_path):
    command = [shutil.which("env"), "OMPI_COMM_WORLD_SIZE=2", PROGRAMS / "frazil", "reconstruct"]
    done = subprocess.run(
        [*command, simulated / "particles.star", "-o", tmp_path / "job"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "cannot see each other" in done.stderr
    assert not (tmp_path / "job").exists()
