"""What a particle job may use of the machine, on each rank."""

import logging
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from cyclopts import Parameter

from frazil.compute import device, machine, ranks
from frazil.compute.threads import core_count, using_threads
from frazil.data import InputError
from frazil.jobs import gpus

MOST_THREADS = 1024
_DEFAULT_SHARE_OF_MEMORY = 0.85

log = logging.getLogger(__name__)


class Processors(TypedDict, total=False):
    threads: Annotated[int | None, Parameter(help="For each process. By default, the cores that it may use.")]
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, Parameter(help="By default, a GPU if there is one.")]


class Resources(Processors, total=False):
    """A job may resume with others."""

    memory: Annotated[
        str | float | None,
        Parameter(help="For each process, such as 16G or 500M. By default, what the machine or its cgroup has free."),
    ]
    scratch: Annotated[
        Path | str | None,
        Parameter(help="A folder on a fast disk for what does not fit in memory. By default, the job's."),
    ]


@dataclass(frozen=True)
class Room:
    """What every rank has: the least memory of any, and the most threads."""

    threads: int
    memory_bytes: int
    gpu_bytes: int | None
    device_name: str
    scratch: Path | None


room: ContextVar[Room] = ContextVar("room")
_entered: list[ExitStack] = []


def _bytes_of(memory: str | float) -> int:
    """Units are powers of 1024, as in Slurm. A bare number is in GiB."""
    if not (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*(?:([KMGT])I?B?)?\s*", str(memory).upper())) or not float(
        match[1]
    ):
        raise InputError(f"--memory is {memory}. It must be a size such as 16G or 500M.")
    return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2] or "G")))


def _find_gpu(choice: str, place: int, neighbours: int) -> tuple[device.Gpu | None, str | None]:
    """For one of several ranks on a node: its GPU, or what is wrong."""
    visible = [] if choice == "cpu" else gpus.visible_gpus()
    if not visible and choice != "cuda":
        return None, None
    found = gpus.open_gpu(visible[place % len(visible)] if visible and neighbours > 1 else None)
    if not isinstance(found, str):
        return found, None
    if choice == "cuda":
        raise InputError(f"--device cuda cannot be used: {found}. With --device cpu the job runs without it.")
    return None, found


@ranks.on_every_rank
def _enter(threads: int | None, memory_bytes: int | None, choice: str, scratch: Path | None) -> list[Any]:
    _entered.append(stack := ExitStack())
    if scratch and not scratch.is_dir():
        raise InputError(f"--scratch is {scratch}, which is not a folder on {socket.gethostname()}.")
    host, cores = socket.gethostname(), machine.allowed_cores()
    everyone = ranks.exchanged((host, cores))
    on_node = [number for number, (other, _) in enumerate(everyone) if other == host]
    rivals = sum(bool(everyone[number][1] & cores) for number in on_node)
    stack.enter_context(using_threads(threads or max(machine.core_limit() // rivals, 1)))
    gpu, trouble = _find_gpu(choice, on_node.index(ranks.rank()), len(on_node))
    card = host, gpu and gpu.bus_address
    sharing = ranks.exchanged(card).count(card)
    stack.enter_context(device.using_gpu(gpu))
    default_bytes = int(_DEFAULT_SHARE_OF_MEMORY * machine.byte_limit() / len(on_node))
    gpu_bytes = gpu and int(_DEFAULT_SHARE_OF_MEMORY * gpu.free_bytes() / sharing)
    if gpu and sharing > -(-len(on_node) // max(len(gpus.visible_gpus()), 1)):
        trouble = f"{sharing} ranks on {host} use one GPU of several, since CUDA was started before frazil could choose"
    elif trouble:
        trouble = f"There is a GPU, but the job runs on the CPU: {trouble}"
    return ranks.gathered((core_count(), memory_bytes or default_bytes, gpu_bytes, gpu.name if gpu else "cpu", trouble))


@ranks.on_every_rank
def _leave() -> None:
    _entered.pop().close()


@contextmanager
def using(options: Mapping[str, Any] | None) -> Iterator[None]:
    """A job with no such options has no `room` and no GPU. It keeps the threads of a job that it is a step of."""
    if options is None:
        with using_threads(None), device.using_gpu(None):
            yield
        return
    threads, memory, choice, scratch = (options.get(name) for name in ("threads", "memory", "device", "scratch"))
    if threads is not None and not 1 <= threads <= MOST_THREADS:
        raise InputError(f"--threads is {threads}. It must be from 1 to {MOST_THREADS}.")
    if choice not in (None, "auto", "cpu", "cuda"):
        raise InputError(f"--device is {choice}. It must be auto, cpu or cuda.")
    request = (
        threads,
        None if memory is None else _bytes_of(memory),
        choice or "auto",
        Path(scratch) if scratch else None,
    )
    try:
        counts, budgets, gpu_budgets, names, troubles = zip(*_enter(*request), strict=True)
        for trouble in sorted(set(troubles) - {None}):
            log.warning("%s.", trouble)
        gpu_bytes = min(filter(None, gpu_budgets), default=None)
        with room.set(Room(max(counts), min(budgets), gpu_bytes, ", ".join(sorted(set(names))), request[3])):
            yield
    finally:
        _leave()


def resource_figures() -> dict[str, Any]:
    """For a particle job's summary."""
    figures = {"ranks": ranks.rank_count(), "threads": room.get().threads, "device": room.get().device_name}
    return figures | ({"bytes_sent_per_rank": ranks.sent_bytes()} if ranks.rank_count() > 1 else {})
