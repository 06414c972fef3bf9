"""The `portable` kernels on an NVIDIA GPU, with CuPy's arrays.

A kernel is compiled again from its own source, with a few names bound to the versions here. A block of threads takes
a task, and each thread takes samples one at a time, so its scratch arrays fit in registers.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from frazil.compute.jit import callees
from frazil.compute.lanes import LANES

# numba-cuda's compiler looks this name up, and NumPy 2.5 removed it. Its successor has no simulator to test kernels in.
vars(np).setdefault("row_stack", np.vstack)

# Every kernel strides over its tasks and samples, so one shape of launch suits them all.
BLOCKS, THREADS = 8192, 64
_FFT_PLANS = 2
_FIRST_WITH_TF32 = 80

_inlined = cuda.jit(device=True, fastmath=True)


@cuda.jit(device=True, inline="always")  # Before typing, so that the shape is still a constant.
def _stack_array(shape: tuple[int, int], dtype: Any) -> NDArray:
    return cuda.local.array(shape, dtype)


@_inlined
def _tasks(first: int, stop: int) -> range:
    return range(first + cuda.blockIdx.x, stop, cuda.gridDim.x)


@_inlined
def _samples(count: int) -> range:
    return range(cuda.threadIdx.x, count, cuda.blockDim.x)


@_inlined
def _blocks(first: int, stop: int, length: int) -> range:
    return range(first + cuda.threadIdx.x, stop, cuda.blockDim.x)


@_inlined
def _singles(count: int) -> range:
    return range(cuda.grid(1), count, cuda.gridsize(1))


@_inlined
def _accumulate(array: NDArray, index: int, value: float) -> None:
    cuda.atomic.add(array, index, value)


@_inlined
def _task_total(value: np.float32) -> np.float32:
    parts, total = cuda.shared.array(THREADS, np.float32), np.float32(0)
    parts[cuda.threadIdx.x] = value
    cuda.syncthreads()
    for thread in range(cuda.blockDim.x):
        total += parts[thread]
    cuda.syncthreads()
    return total


@_inlined
def _nearest_integer(value: np.float32) -> np.float32:
    return np.float32(math.floor(value + np.float32(0.5)))


@_inlined
def _gather_columns(target: NDArray, column: int, source: NDArray, cells: NDArray, stride: int) -> None:
    """A block has just the one column."""
    for row in range(4):
        target[row, column] = source[stride * np.intp(cells[column]) + row]


@_inlined
def _add_scaled(array: NDArray, start: int, scale: float, values: tuple[float, ...]) -> None:
    for lane in range(len(values)):
        if values[lane] != 0:
            cuda.atomic.add(array, start + lane, scale * values[lane])


@_inlined
def _gather_lanes(one: NDArray, at: int, scale: float, many: NDArray, starts: Any, weights: Any) -> None:
    for lane in range(LANES):
        total = np.float32(0)
        for run in range(len(starts)):
            total += weights[run] * many[starts[run] + lane]
        one[at + lane] = scale * total


@_inlined
def _scatter_lanes(one: NDArray, at: int, scale: float, many: NDArray, starts: Any, weights: Any) -> None:
    for run in range(len(starts)):
        for lane in range(LANES):
            cuda.atomic.add(many, starts[run] + lane, scale * weights[run] * one[at + lane])


@_inlined
def _prefetch(array: NDArray, starts: Any) -> None:
    """The other threads hide the wait."""


_REBOUND = {
    "BLOCK": 1,
    "tasks": _tasks,
    "samples": _samples,
    "blocks": _blocks,
    "singles": _singles,
    "stack_array": _stack_array,
    "accumulate": _accumulate,
    "task_total": _task_total,
    "nearest_integer": _nearest_integer,
    "gather_columns": _gather_columns,
    "add_scaled": _add_scaled,
    "gather_lanes": _gather_lanes,
    "scatter_lanes": _scatter_lanes,
    "prefetch": _prefetch,
}


@cache
def _device_function(function: Callable[..., Any]) -> Any:
    return _inlined(for_gpu(function))


def for_gpu(function: Callable[..., Any]) -> FunctionType:
    """The same code, with the GPU's versions of all that it calls."""
    called = {name: _device_function(callee) for name, callee in callees(function).items() if name not in _REBOUND}
    twin = FunctionType(function.__code__, function.__globals__ | called | _REBOUND, function.__name__)
    twin.__qualname__ = f"{function.__qualname__}_cuda"  # It names the cache file.
    return twin


@cache
def gpu_kernel(function: Callable[..., None]) -> Any:
    return cuda.jit(for_gpu(function), fastmath=True, cache=True)


class CudaGpu:
    """All threads compute on the default stream. Its order is what makes CuPy's reuse of freed memory safe."""

    def __init__(self) -> None:
        import cupy
        import cupyx.scipy.fft
        import scipy.fft

        self.arrays = cupy
        self.name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
        self.bus_address = cupy.cuda.Device().pci_bus_id
        scipy.fft.register_backend(cupyx.scipy.fft)

    def put_aside(self, array: NDArray) -> NDArray:
        streams = self.arrays.cuda.Stream
        target, stream = self.arrays.empty(array.shape, array.dtype), streams(non_blocking=True)
        # Work that is already queued may still be reading the memory that the target was given.
        stream.wait_event(streams.null.record())
        target.set(array, stream)
        stream.synchronize()
        return target

    def _placed(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._placed, value))
        return self.arrays.asarray(value, order="C") if isinstance(value, np.ndarray) else value

    def launch(self, function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        """Arguments on the host are copied over, and not back."""
        # Each thread would otherwise keep sixteen FFT plans, with work areas as large as their grids.
        self.arrays.fft.config.get_plan_cache().set_size(_FFT_PLANS)
        gpu_kernel(function)[BLOCKS, THREADS](*self._placed(arguments))

    @contextmanager
    def rough_products(self) -> Iterator[None]:
        """CuPy's public switch is a variable of the environment, which holds for the whole process."""
        from cupy._core import _routines_linalg as products

        before = products.get_compute_type(np.float32)
        if int(self.arrays.cuda.Device().compute_capability) >= _FIRST_WITH_TF32:
            products.set_compute_type(np.float32, products.COMPUTE_TYPE_TF32)
        try:
            yield
        finally:
            products.set_compute_type(np.float32, before)

    def free_bytes(self) -> int:
        return self.arrays.cuda.Device().mem_info[0] + self.arrays.get_default_memory_pool().free_bytes()
