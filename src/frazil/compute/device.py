"""Where the large arrays are: in the host's memory, or on one GPU.

NumPy's functions hand CuPy's arrays on to CuPy, so the same code serves both. It has only to say where a new array
goes, with `put`, `zeros`, `empty` or NumPy's `like=`. Whatever has a value for each pose stays on the host.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from frazil.compute.threads import free_cores, parallel_map, runs, using_threads

# A GPU needs about this many times more work in one call than a core does.
_GPU_APPETITE = 16


class Gpu(Protocol):
    name: str
    bus_address: str
    arrays: Any  # A module like NumPy.

    def put_aside(self, array: NDArray) -> NDArray: ...

    def launch(self, function: Callable[..., None], arguments: tuple[Any, ...]) -> None: ...

    def rough_products(self) -> AbstractContextManager[None]: ...

    def free_bytes(self) -> int: ...


gpu: Gpu | None = None


@contextmanager
def using_gpu(chosen: Gpu | None) -> Iterator[None]:
    global gpu
    before, gpu = gpu, chosen
    try:
        yield
    finally:
        gpu = before


@contextmanager
def learning() -> Iterator[None]:
    """A GPU is driven by one thread, and may round the factors of matrix products to three digits."""
    with ExitStack() as stack:
        if gpu:
            stack.enter_context(using_threads(1))
            stack.enter_context(gpu.rough_products())
        yield


def on_gpu(value: Any) -> bool:
    """Whether it is an array on the GPU, or a tuple that holds one."""
    if gpu is None:
        return False
    return any(map(on_gpu, value)) if isinstance(value, tuple) else isinstance(value, gpu.arrays.ndarray)


def put(array: NDArray) -> NDArray:
    return gpu.arrays.asarray(array) if gpu else array


def put_aside(array: NDArray) -> NDArray:
    """`put` for a thread that reads: the GPU goes on computing during the copy."""
    return gpu.put_aside(array) if gpu else array


def to_host(array: NDArray) -> NDArray:
    return gpu.arrays.asnumpy(array) if gpu else array


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    return (gpu.arrays if gpu else np).zeros(shape, dtype)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    return (gpu.arrays if gpu else np).empty(shape, dtype)


def enlarged(size: int) -> int:
    """A size of batch or tile that suits a core's cache, for the device in use."""
    return size * _GPU_APPETITE if gpu else size


def in_parts(count: int, work: Callable[[int, int], None]) -> None:
    """Call `work(first, stop)` for runs of a kernel's tasks: on several threads, or just once for the GPU."""
    pieces = 1 if gpu or free_cores() == 1 else 4 * free_cores()
    parallel_map(lambda run: work(run.start, run.stop), runs(count, -(-count // pieces)))
