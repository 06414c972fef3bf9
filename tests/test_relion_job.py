"""Frazil as a RELION External job."""

import shutil
import subprocess
from pathlib import Path

import pytest
import starfile
from helpers import COMMAND

import frazil
from frazil.cli import main

JOB = Path("External/job001")


@pytest.fixture
def project(truth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frazil.simulate(truth, n=150, snr=0.3, out="Import")


def outcome(folder=JOB):
    return [path.name.removeprefix("RELION_JOB_EXIT_") for path in Path(folder).glob("RELION_JOB_EXIT_*")]


def nodes(folder=JOB):
    table = starfile.read(Path(folder, "RELION_OUTPUT_NODES.star"), always_dict=True)["output_nodes"]
    return dict(zip(table["rlnPipeLineNodeName"], table["rlnPipeLineNodeTypeLabel"], strict=True))


def test_a_refinement_can_be_aborted_continued_and_postprocessed(project, capsys):
    line = f"relion refine --o {JOB}/ --in_parts Import/particles.star --in_3dref Import/state001.mrc"
    line += " --local --initial_resolution 30 --j 2"
    JOB.mkdir(parents=True)
    (JOB / "RELION_JOB_ABORT_NOW").touch()
    assert (main(line.split()), outcome()) == (130, ["ABORTED"])
    (JOB / "RELION_JOB_ABORT_NOW").unlink()
    capsys.readouterr()
    assert (main(line.split()), outcome()) == (0, ["SUCCESS"])
    assert capsys.readouterr().err == ""
    options = frazil.read_result(JOB).summary["options"]
    assert (options["local"], options["initial_resolution"], options["threads"]) == (True, 30, 2)
    assert nodes() == {
        f"{JOB}/map.mrc": "DensityMap.mrc",
        f"{JOB}/half1.mrc": "DensityMap.mrc.halfmap",
        f"{JOB}/particles.star": "ParticleGroupMetadata.star.relion",
    }
    assert main(f"relion postprocess --o External/job002/ --in_3dref {JOB}/half1.mrc --bfactor -50 --j 1".split()) == 0
    assert nodes("External/job002")["External/job002/postprocess.star"] == "ProcessData.star.relion.postprocess"
    assert frazil.read_result("External/job002").summary["bfactor_angstroms2"] == -50


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("refine", "'Input particles'"),
        ("classify2d --in_parts Import/particles.star --k 900", "at least 9000"),
        ("classify2d --in_parts Import/particles.star --k 2 --in_mask Import/state001.mrc", "no use for"),
        ("refine --in_parts Import/particles.star --in_mics mics.star", "--in-mics"),
        ("postprocess --in_3dref Import/state001.mrc", "no half1"),
        ("polish", "not one of frazil's jobs"),
    ],
)
def test_a_failure_is_marked_and_explained(project, capsys, line, said):
    assert (main(["relion", *line.split(), "--o", f"{JOB}/", "--j", "1"]), outcome()) == (1, ["FAILURE"])
    assert said in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("relion_pipeliner"), reason="needs RELION")
def test_relions_own_pipeliner_runs_the_job_and_takes_its_nodes(project):
    Path("default_pipeline.star").write_text("data_pipeline_general\n\n_rlnPipeLineJobCounter 1\n")
    fields = {
        "fn_exe": f"{COMMAND} relion classify2d",
        "in_part": "Import/particles.star",
        "param1_label": "k",
        "param1_value": "2",
    }
    options = ";".join(f"{name} == {value}" for name, value in fields.items())
    for arguments in (
        ["--addJob", "External", "--addJobOptions", options],
        ["--RunJobs", f"{JOB}/", "--schedule", "test", "--sec_wait_after", "0"],
    ):
        subprocess.run(["relion_pipeliner", *arguments], check=True, capture_output=True, timeout=300)
    assert outcome() == ["SUCCESS"]
    assert "2 classes" in (JOB / "run.out").read_text()
    edges = starfile.read("default_pipeline.star")["pipeline_output_edges"]
    assert list(edges["rlnPipeLineEdgeToNode"]) == [f"{JOB}/particles.star"]
    assert list(Path(".Nodes").glob(f"*/{JOB}/particles.star"))
