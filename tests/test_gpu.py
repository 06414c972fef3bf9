"""All that can be checked of the GPU path without a GPU. `frazil check-gpu` does the rest on one."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import pytest

import frazil
from frazil.compute import device
from frazil.compute.jit import PORTABLE_KERNELS
from frazil.imaging.self_check import check_against_cpu
from frazil.jobs import gpus


def test_kernels_in_the_simulator_agree_with_the_cpu(stand_in):
    program = Path(__file__).with_name("simulate_kernels.py")
    done = subprocess.run(
        [sys.executable, program], env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


def test_every_kernel_compiles_to_ptx(stand_in, monkeypatch):
    from numba import cuda
    from simulate_kernels import use_every_kernel

    from frazil.compute.cuda import for_gpu

    # Device functions ask which GPU they are for.
    h100 = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: h100)
    with device.using_gpu(stand_in):
        use_every_kernel()
    assert set(stand_in.launched) == set(PORTABLE_KERNELS)
    for function, arguments in stand_in.launched.items():
        signature = tuple(map(numba.typeof, arguments))
        ptx = cuda.compile_ptx(for_gpu(function), signature, device=False, abi="numba", fastmath=True, cc=(9, 0))[0]
        assert ".entry" in ptx
        assert "NRT_" not in ptx, f"{function.__name__} allocates"


def test_a_gpu_that_computes_wrongly_is_found_out(stand_in):
    check_against_cpu(stand_in)
    launch = stand_in.launch
    stand_in.launch = lambda function, arguments: function.__name__ == "_insert" or launch(function, arguments)
    with pytest.raises(ArithmeticError, match="map"):
        check_against_cpu(stand_in)


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    """The driver's program lists a GPU that CUDA does not have."""
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Made up (UUID: GPU-0000)'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-0000")
    gpus.visible_gpus.cache_clear()
    yield
    gpus.visible_gpus.cache_clear()
    gpus.open_gpu.cache_clear()


def test_a_visible_gpu_that_cannot_be_used_is_reported(unusable_gpu, refined, tmp_path):
    posed = refined / "particles.star"
    job = frazil.reconstruct(posed, out=tmp_path / "auto")
    assert job.summary["device"] == "cpu"
    assert any("There is a GPU" in warning for warning in job.summary["warnings"])
    assert "GPU" not in str(frazil.reconstruct(posed, device="cpu", out=tmp_path / "cpu").warnings)
    with pytest.raises(frazil.InputError, match="--device cuda cannot be used"):
        frazil.reconstruct(posed, device="cuda", out=tmp_path / "cuda")
    assert not (tmp_path / "cuda").exists()


def test_the_check_runs_every_job_on_both_devices(stand_in, brief, tmp_path):
    checked = frazil.check_gpu(n=400, box=32, out=tmp_path).summary["jobs"]
    assert len(checked) == 6
    assert all(row["passed"] for row in checked.values())
    assert set(stand_in.launched) == {kernel for kernel in PORTABLE_KERNELS if "segmentation" not in kernel.__module__}
