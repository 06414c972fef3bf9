"""Nothing is lost when a job dies."""

import errno
import json
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import COMMAND

import frazil
from frazil.cli import main
from frazil.formats import archive
from frazil.jobs import checkpoints, rounds


def results(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.mrc*")} | {
        "rows": (folder / "particles.star").read_text().replace(str(folder), "").split("@")[-1]
    }


def test_a_job_killed_at_random_moments_ends_like_an_unbroken_one(truth, simulated, refined, tmp_path, rng):
    command, saved = (
        [COMMAND, "refine", simulated / "particles.star", "--ref", truth, "-o", tmp_path],
        tmp_path / "checkpoints",
    )
    for blow in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as job:
            next(line for line in job.stderr if "ound" in line)
            time.sleep(rng.uniform(0.02, 0.1))
            job.send_signal(blow)
            assert "Traceback" not in job.stderr.read()
        if job.returncode == 0:
            break
    for path in saved.glob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            assert all(arrays[name].dtype != object for name in arrays)
    if not (tmp_path / "summary.json").exists():
        subprocess.run(command, check=True, capture_output=True)
    assert results(tmp_path) == results(refined.folder)
    assert json.loads((tmp_path / "summary.json").read_text())["resumed_from_iteration"] > 0
    assert not saved.exists()


def die_at_round(monkeypatch, number):
    record, seen = rounds.Rounds._record, []

    def record_or_die(*arguments):
        seen.append(None)
        if len(seen) == number:
            raise KeyboardInterrupt
        record(*arguments)

    monkeypatch.setattr(rounds.Rounds, "_record", record_or_die)
    monkeypatch.setattr(checkpoints, "_TIME_SHARE", np.inf)


@pytest.mark.parametrize(
    ("name", "options", "fatal_round"),
    [("classify2d", {"k": 6}, 8), ("abinitio", {}, 24), ("classify3d", {"k": 2, "search": "local"}, 9)],
)
def test_every_kind_of_job_resumes(truth, brief, tmp_path, monkeypatch, name, options, fatal_round):
    star, job = frazil.simulate(truth, n=200, snr=1, out=tmp_path / "images") / "particles.star", getattr(frazil, name)
    unbroken = job(star, out=tmp_path / "unbroken", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        die_at_round(patch, fatal_round)
        job(star, out=tmp_path / "broken", **options)
    resumed = job(star, out=tmp_path / "broken", **options)
    assert results(resumed.folder) == results(unbroken.folder)
    assert resumed.summary["resumed_from_iteration"] >= fatal_round - 2


def test_changed_options_and_inputs_are_noticed(truth, simulated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    star, reference = simulated / "particles.star", Path(shutil.copy(truth, tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        die_at_round(patch, 3)
        frazil.refine(star, ref=reference)
    with pytest.raises(frazil.InputError, match="its sym was C1"):
        frazil.refine(star, ref=reference, sym="C2", out="refine_001")
    original = reference.read_bytes()
    reference.write_bytes(original[:-4] + bytes(4))
    with pytest.raises(frazil.InputError, match=r"truth.mrc has changed"):
        frazil.refine(star, ref=reference)
    reference.write_bytes(original)
    assert frazil.refine(star, ref=reference).summary["resumed_from_iteration"] == 2


def test_a_full_disk_loses_neither_old_results_nor_the_work(simulated, tmp_path, monkeypatch, capsys):
    arguments = ["reconstruct", str(simulated / "particles.star"), "-o", str(tmp_path)]
    main(arguments)
    before = (tmp_path / "half1.mrc").read_bytes()

    def full(path, **_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("frazil.jobs.folder.write_page", full)
        assert main([*arguments, "--seed", "1", "--overwrite"]) == 1
    assert "No space left" in capsys.readouterr().err
    assert (tmp_path / "half1.mrc").read_bytes() == before
    assert main([*arguments, "--seed", "1", "--overwrite"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["resumed_from_iteration"] == 1


def test_two_jobs_cannot_share_a_folder(simulated, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(frazil.InputError, match="Another job is running"):
        frazil.reconstruct(simulated / "particles.star", out=tmp_path)


def test_the_summary_records_a_command_that_repeats_the_job(simulated, tmp_path):
    job = frazil.reconstruct(simulated / "particles.star", sym="C2", seed=5, voltage=200, out=tmp_path / "it's here")
    first = (job / "map.mrc").read_bytes()
    assert main([*shlex.split(job.summary["command"])[1:], "--overwrite"]) == 0
    assert (job / "map.mrc").read_bytes() == first
    assert (job.summary["seed"], job.summary["format_version"], job.summary["frazil_version"]) == (
        5,
        1,
        frazil.__version__,
    )
    assert [Path(record["path"]).name for record in job.summary["inputs"]] == ["particles.star", "particles.mrcs"]


def test_an_archive_can_name_only_frazils_own_types(tmp_path):
    layout = json.dumps({"class": ["subprocess", "Popen"], "fields": {"dict": {"args": "true"}}}).encode()
    np.savez(tmp_path / "odd.npz", layout=np.frombuffer(layout, np.uint8))
    with pytest.raises(frazil.InputError, match="damaged"):
        archive.read_archive(tmp_path / "odd.npz")


def test_variability_resumes(simulated, brief, tmp_path, monkeypatch):
    unbroken = frazil.variability(simulated / "particles.star", out=tmp_path / "unbroken")

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("frazil.covariance.analysis.measure", interrupted)
        frazil.variability(simulated / "particles.star", out=tmp_path / "broken")
    resumed = frazil.variability(simulated / "particles.star", out=tmp_path / "broken")
    assert results(resumed.folder) == results(unbroken.folder)
    assert np.array_equal(np.load(resumed / "coordinates.npy"), np.load(unbroken / "coordinates.npy"))
    assert resumed.summary["resumed_from_iteration"] >= 7
