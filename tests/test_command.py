import os
import pty
import subprocess
from contextlib import suppress

import pytest
from helpers import COMMAND, rewrite

import frazil
from frazil.cli import display, main
from frazil.jobs import SYNOPSES


def refusal(capsys, *arguments):
    assert main([str(argument) for argument in arguments]) == 1
    message = capsys.readouterr().err
    assert "Round 1" not in message
    return message.splitlines()[-1]


def test_a_terminal_gets_a_bar_with_time_remaining(truth, tmp_path):
    terminal, its_other_end = pty.openpty()
    arguments = [COMMAND, "simulate", truth, "-n", "50", "-o", tmp_path]
    shown = b""
    with subprocess.Popen(arguments, stderr=its_other_end, env=os.environ | {"TERM": "xterm"}) as job:
        os.close(its_other_end)
        with suppress(OSError):  # So Linux says that the other end is closed.
            while part := os.read(terminal, 4096):
                shown += part
    assert job.returncode == 0
    assert all(text in shown.decode() for text in ("Simulating", "━", "0:00:00"))


def test_a_log_gets_lines_with_time_remaining(truth, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 0)
    assert main(["simulate", str(truth), "-n", "1300", "-o", str(tmp_path)]) == 0
    assert "Simulating: 50%, 0:00:0" in capsys.readouterr().err


@pytest.mark.parametrize("name", SYNOPSES)
def test_every_command_is_a_function_with_help(name, capsys):
    assert getattr(frazil, name).__doc__.startswith(SYNOPSES[name])
    assert main([name.replace("_", "-"), "--help"]) == 0
    assert f"frazil {name.replace('_', '-')}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--sym", "Q4"], "Unknown symmetry 'Q4'"),
        (["--diameter", "900"], "box's 160 Å"),
        (["--diameter", "nan"], "--diameter is nan"),
        (["--initial-resolution", "0"], "--initial-resolution"),
        (["--mask", "absent.mrc"], "absent.mrc: No such file"),
        (["--seed", "-1"], "--seed"),
    ],
)
def test_bad_options_are_refused_before_the_work(truth, simulated, tmp_path, capsys, options, said):
    assert said in refusal(
        capsys, "refine", simulated / "particles.star", "--ref", truth, "-o", tmp_path / "job", *options
    )
    assert not (tmp_path / "job").exists()


def with_value(label, value):
    def change(rows, _):
        rows[label] = rows[label].astype(object)
        rows.loc[2, label] = value(rows.loc[2, label]) if callable(value) else value

    return change


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (with_value("rlnDefocusU", "lots"), "row 3: rlnDefocusU is 'lots'"),
        (with_value("rlnDefocusV", -999), "row 3: rlnDefocusV -999.000000 means unset"),
        (with_value("rlnOpticsGroup", 4), "row 3: rlnOpticsGroup 4 is not in data_optics"),
        (with_value("rlnImageName", "1@gone.mrcs"), "row 3: the stack gone.mrcs was not found. Tried"),
        (with_value("rlnImageName", lambda name: name.replace("000003", "0")), "run from 1 to 600"),
        (with_value("rlnImageName", lambda name: name.replace("000003", "601")), "run from 1 to 600"),
        (lambda rows, _: rows.drop(columns="rlnDefocusU"), "no rlnDefocusU"),
        (lambda rows, _: rows.assign(rlnRandomSubset=1), "rlnRandomSubset is 1 in every row"),
        (lambda rows, _: rows[:5], "lists 5 particles"),
    ],
)
def test_bad_particles_are_refused_by_file_and_row(truth, simulated, tmp_path, capsys, change, said):
    star = rewrite(simulated / "particles.star", tmp_path / "bad.star", change)
    message = refusal(capsys, "refine", star, "--ref", truth, "-o", tmp_path / "job")
    assert said in message
    assert "bad.star" in message


def test_a_short_stack_is_refused_and_described(truth, simulated, tmp_path, capsys):
    (tmp_path / "particles.star").write_bytes((simulated / "particles.star").read_bytes())
    (tmp_path / "particles.mrcs").write_bytes((simulated / "particles.mrcs").read_bytes()[:-7000])
    assert "598 of its 600" in refusal(capsys, "reconstruct", tmp_path / "particles.star", "-o", tmp_path / "job")
    described = frazil.info(tmp_path / "particles.star")
    assert described.facts["particles"] == 600
    assert "598 of its 600" in described.problems[0]


def test_results_and_inputs_are_not_overwritten(truth, simulated, tmp_path, capsys):
    arguments = ["reconstruct", simulated / "particles.star", "-o", tmp_path]
    assert main(list(map(str, arguments))) == 0
    before = (tmp_path / "half1.mrc").read_bytes()
    assert "--overwrite" in refusal(capsys, *arguments, "--seed", 1)
    assert (tmp_path / "half1.mrc").read_bytes() == before
    assert main([*map(str, arguments), "--seed", "1", "--overwrite"]) == 0
    assert (tmp_path / "half1.mrc").read_bytes() != before
    beside_input = ["refine", simulated / "particles.star", "--ref", truth, "-o", simulated.folder, "--overwrite"]
    assert "would replace the input" in refusal(capsys, *beside_input)


def test_one_half_given_twice_is_refused(refined, tmp_path, capsys):
    assert "same map" in refusal(capsys, "postprocess", refined / "half1.mrc", refined / "half1.mrc", "-o", tmp_path)
