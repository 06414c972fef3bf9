"""The cores and the memory that the system lets this process have."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, each of which may set a limit. Version 2 names no controller."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / folder for folder in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Those in whichever of the files exist. No limit is written as max or as -1, and is left out."""
    words = [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]
    return [int(word) for word in words if word.isdecimal()]


def allowed_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def core_limit() -> int:
    """The cores that this process may run on, or fewer if its cgroup rations their time."""
    quotas = (_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _cgroup_folders("cpu"))
    return min([len(allowed_cores()), *(math.ceil(pair[0] / pair[1]) for pair in quotas if len(pair) == 2)])


def bytes_in_use() -> int:
    return psutil.Process().memory_info().rss


def byte_limit() -> int:
    """What this process has and could still get without swapping or being killed."""
    limits = [_numbers(folder, "memory.max", "memory.limit_in_bytes") for folder in _cgroup_folders("memory")]
    return min([psutil.virtual_memory().available + bytes_in_use(), *(limit[0] for limit in limits if limit)])
