"""Jobs on objects in memory."""

import inspect
import shlex
import subprocess
import sys
from dataclasses import replace

import mrcfile
import numpy as np
import pytest
from helpers import ANGLES, ORIGINS, PIXEL, correlation, rows_of

import frazil
from frazil.cli import main


@pytest.fixture
def in_memory(simulated):
    rows = rows_of(simulated / "particles.star")
    return frazil.particles_from_arrays(
        mrcfile.read(simulated / "particles.mrcs"),
        PIXEL,
        defocus_angstroms=rows[["rlnDefocusU", "rlnDefocusV", "rlnDefocusAngle"]],
        angles_degrees=rows[ANGLES],
        origins_angstroms=rows[ORIGINS],
        columns=rows[["rlnMicrographName"]],
    )


def test_arrays_give_the_map_that_their_files_give_and_a_command_that_repeats_it(in_memory, simulated, tmp_path):
    from_files = frazil.reconstruct(simulated / "particles.star", out=tmp_path / "files").map.values
    job = frazil.reconstruct(in_memory, out=tmp_path / "arrays")
    np.testing.assert_allclose(job.map.values, from_files, atol=1e-4 * from_files.max())
    assert main([*shlex.split(job.summary["command"])[1:], "--overwrite"]) == 0
    np.testing.assert_allclose(job.map.values, from_files, atol=1e-4 * from_files.max())


def test_changes_to_the_objects_count(in_memory, truth, tmp_path):
    few = in_memory.take(np.arange(600) % 3 == 0)
    negated = replace(few, ctf=replace(few.ctf, phase_shift_degrees=np.full(200, 180.0)))
    job = frazil.reconstruct(few, out=tmp_path / "few")
    assert job.summary["particles"] == 200
    mixed = replace(few, poses=replace(few.poses, rotations=few.poses.rotations[::-1]))
    assert correlation(frazil.reconstruct(mixed, out=tmp_path / "mixed").map.values, truth) < 0.8 * correlation(
        job.map.values, truth
    )
    stored = frazil.reconstruct(negated, out=tmp_path / "negated").summary["options"]["particles"]
    assert (rows_of(stored)["rlnPhaseShift"] == 180).all()


def test_a_job_on_objects_reports_progress_and_resumes(in_memory, truth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    few, heard = in_memory.take(np.arange(150)), []

    def stop_early(progress):
        heard.append(progress)
        if progress.label == "Round 3":
            raise TimeoutError

    with pytest.raises(TimeoutError):
        frazil.refine(few, ref=frazil.read_map(truth), local=True, progress=stop_early)
    assert ("refine", "Round 2", 150, 150) in heard
    job = frazil.refine(few, ref=frazil.read_map(truth), local=True)
    assert (job.folder.name, job.summary["resumed_from_iteration"] > 0) == ("refine_001", True)
    np.testing.assert_array_equal(job.particles.images.read(np.arange(150)), few.images.read(np.arange(150)))


def test_each_job_returns_the_type_that_it_declares_and_all_its_parts_can_be_read(demo):
    for result in (demo, *demo.steps.values()):
        assert type(result) is inspect.signature(getattr(frazil, result.summary["job"])).return_annotation
        parts = dict(inspect.getmembers(result))
        assert all(part.box == 60 for part in parts.values() if isinstance(part, frazil.Map | frazil.Particles))
    assert demo.steps["classify2d"].averages.shape[1:] == demo.steps["segment_state1"].labels.shape[1:] == (60, 60)
    assert len(demo.steps["variability"].coordinates) == len(demo.steps["variability"].class_numbers)


@pytest.mark.parametrize(
    ("shape", "options", "said"),
    [
        ((30, 16, 18), {}, r"\(n, box, box\)"),
        ((30, 16, 16), {"defocus_angstroms": np.ones(29)}, r"defocus_angstroms has the shape \(29,\)"),
        ((30, 16, 16), {"defocus_angstroms": np.where(np.arange(30) == 4, np.nan, 1e4)}, "row 5: rlnDefocusU is 'nan'"),
        ((30, 16, 16), {"kilovolts": 300_000}, "Give it in kV"),
    ],
)
def test_bad_arrays_are_refused(shape, options, said):
    with pytest.raises(frazil.InputError, match=said):
        frazil.particles_from_arrays(np.zeros(shape), 2.0, **{"defocus_angstroms": 1e4} | options)


def test_a_refused_job_leaves_no_copy_of_its_objects(in_memory, tmp_path):
    with pytest.raises(frazil.InputError, match=r"frazil\.Map"):
        frazil.refine(in_memory, ref=np.ones((8, 8, 8)), out=tmp_path / "job")
    with pytest.raises(frazil.InputError, match="one value everywhere"):
        frazil.refine(in_memory, ref=frazil.Map(np.ones((8, 8, 8)), 4), out=tmp_path / "job")
    assert not (tmp_path / "job").exists()


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import frazil.cli; frazil.cli.main(['--help'])", {"numpy", "numba"}),
        ("import frazil; frazil.run", {"plotly"}),
        ("import frazil; frazil.refine", {"scipy.optimize"}),
        ("import frazil; frazil.postprocess", {"numba"}),
    ],
)
def test_heavy_libraries_are_not_imported_before_they_are_needed(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "frazil" in loaded.split() and not unwanted & set(loaded.split())
