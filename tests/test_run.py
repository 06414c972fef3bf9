"""`run` and `demo`, and the tutorial that shows them."""

import json
import re
import shlex
import shutil

import mrcfile
import numpy as np
import pytest
from helpers import BOX, PIXEL, gaussians, rewrite, rows_of, specimen, tutorial_blocks, tutorial_commands

import frazil
from frazil.cli import main
from frazil.jobs import pipeline

JUNK = 3


def by_image(path, label):
    rows = rows_of(path)
    return rows[label].set_axis(rows["rlnImageName"].str.split("@").str[0].astype(int))


def test_the_demo_drops_the_junk_and_finds_both_states_and_their_subunits(demo):
    steps = demo.steps
    truth = by_image(steps["simulate"] / "particles.star", "rlnClassNumber")
    used = truth[by_image(steps["refine"] / "particles.star", "rlnClassNumber").index]
    assert np.sum(used == JUNK) < 0.1 * np.sum(truth == JUNK)
    assert np.sum(used != JUNK) > 0.97 * np.sum(truth != JUNK)
    halves = by_image(steps["refine"] / "particles.star", "rlnRandomSubset")
    for state in (1, 2):
        own = by_image(steps[f"refine_state{state}"] / "particles.star", "rlnRandomSubset")
        assert own.index.is_unique and np.mean(truth[own.index] == state) > 0.95
        assert own.equals(halves[own.index])
        assert steps[f"refine_state{state}"].summary["options"]["initial_resolution"] == 40
    assert [(state["subunits"], state["symmetry"]) for state in demo.summary["states"]] == [(6, "C3")] * 2
    assert 6.4 < demo.resolution_angstroms < 9
    assert mrcfile.validate(demo / "map.mrc")
    printed = (demo.folder.parent / "printed.txt").read_text("utf-8")
    assert printed.endswith("Map: demo/map.mrc\nReport: demo/report.html\n") and "\x1b" not in printed


def test_a_killed_run_keeps_its_finished_steps_and_resumes_inside_the_next(demo):
    before, after = (folder / "01_classify2d/summary.json" for folder in (demo.folder.parent / "killed", demo.folder))
    assert before.stat().st_mtime_ns == after.stat().st_mtime_ns
    assert demo.steps["abinitio"].summary["resumed_from_iteration"] >= 20
    assert not list(demo.folder.glob("**/checkpoints"))


def test_a_killed_run_refuses_other_options(demo):
    with pytest.raises(frazil.InputError, match="its seed was 0"):
        frazil.demo(seed=1, out=demo.folder.parent / "killed")


def test_a_run_does_not_replace_a_step_that_is_its_input(demo):
    with pytest.raises(frazil.InputError, match="could replace the input"):
        frazil.run(demo.steps["select"] / "particles.star", out=demo.folder, overwrite=True)


def test_a_class_of_low_quality_comes_back_only_if_it_fits_the_map(demo, tmp_path):
    sorted_picks = shutil.copytree(demo.steps["classify2d"], tmp_path / "classes")
    summary, truth = demo.steps["classify2d"].summary, demo.steps["simulate"].class_numbers
    junk = np.bincount(demo.steps["classify2d"].class_numbers[truth == JUNK]).argmax()
    real = summary["class_table"][9]["number"]
    for number in (junk, real):
        summary["class_table"][number - 1]["quality"] = 0.3
    (sorted_picks / "summary.json").write_text(json.dumps(summary))
    job = frazil.select(sorted_picks, ref=demo.steps["abinitio"].map, sym="C3", out=tmp_path / "chosen")
    assert real in job.summary["rescued_classes"] and junk not in job.summary["selected_classes"]


def test_a_steps_command_repeats_it_in_a_new_folder(demo, monkeypatch):
    monkeypatch.chdir(demo.folder.parent)
    step = next(step for step in demo.summary["steps"] if step["title"] == "Postprocessing")
    assert main(shlex.split(step["command"])[1:]) == 0
    assert frazil.read_result("postprocess_001").map.values.tobytes() == demo.map.values.tobytes()


def test_the_tutorial_does_what_it_says(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo.folder.parent)
    for program, *arguments in tutorial_commands()[1:]:
        assert (program, main(arguments)) == ("frazil", 0)
    assert demo.resolution_angstroms < frazil.read_result("final").resolution_angstroms < 12
    plain = frazil.read_result("plain")
    assert "one state" in plain.verdict
    assert "frazil run picks/particles.star --sym C3\n" in capsys.readouterr().out
    for block in tutorial_blocks("python"):
        exec(block, {})
    assert re.fullmatch(r"[0-9.]+ \(60, 60, 60\)\n", capsys.readouterr().out)

    # With other options, only the steps that they reach are done again, and none of the old ones is left.
    stamp = (plain.steps["refine"] / "summary.json").stat().st_mtime_ns
    monkeypatch.setattr(pipeline, "FEWEST_PARTICLES", 1000)
    again = frazil.run("picks/particles.star", subunits=3, out="plain", overwrite=True)
    assert (again.steps["refine"] / "summary.json").stat().st_mtime_ns == stamp
    assert again.summary["subunits"] == 3
    assert sorted(path for path in again.folder.iterdir() if path.is_dir()) == [s.folder for s in again.steps.values()]


def test_a_state_that_breaks_the_symmetry_is_refined_once_and_without_it(brief, tmp_path):
    ring = specimen("C2")
    bound = ring + 0.12 * ring.sum() * gaussians(np.array([[11.0, -7, 2]]), 1.8, BOX)
    images = frazil.simulate(frazil.Map(ring, PIXEL), frazil.Map(bound, PIXEL), n=700, snr=0.5, out=tmp_path / "images")
    job = frazil.run(images.particles, sym="C2", ref=frazil.Map(ring, PIXEL), k=1, out=tmp_path / "run")
    truth = by_image(images / "particles.star", "rlnClassNumber")
    assert sorted(state["symmetry"] for state in job.summary["states"]) == ["C1", "C2"]
    for state in job.summary["states"]:
        members = by_image(job.steps[f"refine_state{state['state']}"] / "particles.star", "rlnClassNumber").index
        assert np.mean(truth[members] == {"C2": 1, "C1": 2}[state["symmetry"]]) > 0.9
    assert "a mixture of 2 states." in job.verdict


def test_noise_is_not_passed_off_as_a_map(truth, tmp_path):
    noise = frazil.simulate(truth, n=150, snr=1e-9, out=tmp_path / "noise")
    job = frazil.run(noise / "particles.star", ref=truth, k=1, out=tmp_path / "run")
    assert job.verdict.startswith("Do not trust this map")
    assert job.resolution_angstroms >= 40
    assert "segment" not in job.steps


@pytest.mark.parametrize(
    ("options", "change", "said"),
    [
        ({"sym": "C0"}, None, "Unknown symmetry"),
        ({"subunits": 0}, None, "--subunits is 0"),
        ({"k": 100}, None, "at least 1000"),
        ({"ref": "absent.mrc"}, None, "absent.mrc"),
        ({"diameter": 900}, None, "--diameter"),
        ({}, lambda rows, _: rows.assign(rlnRandomSubset=2), "rlnRandomSubset is 2 in every row"),
    ],
)
def test_what_a_late_step_would_refuse_is_refused_at_once(simulated, tmp_path, options, change, said):
    star = rewrite(simulated / "particles.star", tmp_path / "picks.star", change or (lambda *_: None))
    with pytest.raises(frazil.InputError, match=said):
        frazil.run(star, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
