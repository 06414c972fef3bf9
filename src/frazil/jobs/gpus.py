"""Finding a GPU, and saying why if one is there but cannot be used."""

import os
import re
import shutil
import subprocess
from functools import cache

from frazil.compute.device import Gpu

_VISIBLE = "CUDA_VISIBLE_DEVICES"


@cache
def visible_gpus() -> list[str]:
    """Names that CUDA knows them by. NVIDIA's driver brings the program that is asked, so no library is needed."""
    if not shutil.which("nvidia-smi"):
        return []
    present = re.findall(
        r"UUID: (GPU-[^)]+)", subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    )
    if present and _VISIBLE in os.environ:
        return [name for name in os.environ[_VISIBLE].split(",") if name and not name.startswith("-")]
    return present


@cache
def open_gpu(name: str | None) -> Gpu | str:
    """The named GPU or the first, once it has agreed with the CPU. Otherwise what is wrong."""
    if name:
        os.environ[_VISIBLE] = name
    try:
        from frazil.compute.cuda import CudaGpu
        from frazil.imaging.self_check import check_against_cpu

        check_against_cpu(gpu := CudaGpu())
    except ImportError as error:
        return f"{error}. Install frazil's gpu extra"
    except Exception as error:  # The driver, the compiler and CuPy each have their own kinds.
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
    return gpu
