"""The three ways in which frazil compiles Python, and the primitives that its kernels are written with.

`cuda.py` has the GPU's version of each primitive, under the same name.
"""

import zlib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, is_jitted

from frazil.compute import device

# Reordering lets sums vectorise. The flags that assume finite values stay off: log weights can be -inf.
# Kernels allocate nothing, so reference counting is off: threads would fight over the counts of shared arrays.
_FLAGS = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy", "_nrt": False}
_PRIMITIVES = {str(Path(__file__).with_name(name)) for name in ("jit.py", "lanes.py", "cuda.py")}

PORTABLE_KERNELS: dict[Callable[..., None], Callable[..., None]] = {}
"""The source of each, and its CPU version."""

# The loops whose turns a GPU runs side by side: `tasks(first, stop)`, and within one either `samples(count)` or
# `blocks(first, stop, BLOCK)` of samples. `singles(count)` are tasks with no such loop inside.
tasks = samples = blocks = singles = range


def callees(function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """The Python source of the compiled functions that it calls, by name."""
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return {name: callee.py_func for name, callee in named.items() if callee is not None and is_jitted(callee)}


def _source_files(function: Callable[..., Any]) -> set[str]:
    return {function.__code__.co_filename}.union(*map(_source_files, callees(function).values()))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A loop that Python calls: cached on disk, and free of the GIL so that threads run it side by side."""
    # Numba's cache notices changes in the kernel's own file only. The name carries those of what it inlines.
    sources = b"".join(Path(file).read_bytes() for file in sorted(_source_files(function) | _PRIMITIVES))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    return numba.njit(function, cache=True, nogil=True, **_FLAGS)


def portable[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` that runs on the GPU if any of its arrays is there. Those that it writes to must then all be."""
    on_cpu = PORTABLE_KERNELS[function] = kernel(function)

    @wraps(function)
    def run(*arguments: Any) -> None:
        if device.gpu and device.on_gpu(arguments):
            device.gpu.launch(function, arguments)
        else:
            on_cpu(*arguments)

    return cast(Function, run)


def per_sample[Function: Callable[..., Any]](function: Function) -> Function:
    """Arithmetic on one sample, inlined into the kernels. It knows nothing of the loop around it."""
    return numba.njit(function, forceinline=True, **_FLAGS)


@per_sample
def accumulate(array: np.ndarray, index: int | np.integer, value: float | np.floating) -> None:
    """Add to an element that other samples of the task add to as well."""
    array[index] += value


@per_sample
def task_total(value: np.float32) -> np.float32:
    """A sum over the task's samples, made whole: on a GPU each thread has added up only some."""
    return value


@per_sample
def nearest_integer(value: np.float32) -> np.float32:
    return np.rint(value)


@intrinsic(prefer_literal=True)
def stack_array(typing_context: Any, sizes: Any, dtype: Any) -> Any:
    """An uninitialised array of constant shape (rows, columns) on the calling kernel's stack.

    The compiler knows that nothing else overlaps it. It will not vectorise loops over many heap arrays.
    """
    array_type = numba.types.Array(dtype.instance_type, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = [size.literal_value for size in sizes]
        element = context.get_data_type(array_type.dtype)
        with builder.goto_entry_block():
            memory = builder.alloca(element, size=shape[0] * shape[1])
        memory.align = 64
        item_bytes = context.get_abi_sizeof(element)
        steps = [context.get_constant(numba.intp, size) for size in (*shape, shape[1] * item_bytes, item_bytes)]
        array = context.make_array(array_type)(context, builder)
        context.populate_array(array, data=memory, shape=steps[:2], strides=steps[2:], itemsize=steps[3], meminfo=None)
        return array._getvalue()

    return array_type(sizes, dtype), generate


@intrinsic
def add_scaled(typing_context: Any, array: Any, start: Any, scale: Any, values: Any) -> Any:
    """`array[start : start + len(values)] += scale * values`, for a tuple of float32, as one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array_value, start_value, scale_value, tuple_value = arguments
        lanes = ir.VectorType(ir.FloatType(), values.count)
        scales = addends = ir.Constant(lanes, None)
        for lane in range(values.count):
            position = ir.IntType(32)(lane)
            scales = builder.insert_element(scales, scale_value, position)
            addends = builder.insert_element(addends, builder.extract_value(tuple_value, lane), position)
        data = context.make_array(array)(context, builder, array_value).data
        pointer = builder.bitcast(builder.gep(data, [start_value]), lanes.as_pointer())
        product = builder.fmul(scales, addends, flags=["contract"])
        builder.store(builder.fadd(builder.load(pointer, align=4), product, flags=["contract"]), pointer, align=4)

    return numba.void(array, numba.intp, numba.float32, numba.types.UniTuple(numba.float32, values.count)), generate
