"""The two ways in which frazil compiles Python, and two primitives that Numba lacks on the CPU."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.extending import intrinsic, is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums vectorise. The flags that assume finite values stay off: log weights can be -inf.
# Kernels allocate nothing, so reference counting is off: threads would fight over the counts of shared arrays.
_FLAGS = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy", "_nrt": False}


def _source_files(function: Callable[..., Any]) -> set[str]:
    called = [function.__globals__.get(name) for name in function.__code__.co_names]
    inlined = [_source_files(callee.py_func) for callee in called if callee is not None and is_jitted(callee)]
    return {__file__, function.__code__.co_filename}.union(*inlined)


def kernel(function: Function) -> Function:
    """A loop that Python calls: cached on disk, and free of the GIL so that threads run it side by side."""
    # Numba's cache notices changes in the kernel's own file only. The name carries those of what it inlines.
    sources = b"".join(Path(file).read_bytes() for file in sorted(_source_files(function)))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    return numba.njit(function, cache=True, nogil=True, **_FLAGS)


def per_sample(function: Function) -> Function:
    """Arithmetic on one sample, inlined into the kernels. It knows nothing of the loop around it."""
    return numba.njit(function, forceinline=True, **_FLAGS)


@intrinsic(prefer_literal=True)
def stack_array(typing_context: Any, rows: Any, columns: Any, dtype: Any) -> Any:
    """An uninitialised array of constant shape on the calling kernel's stack.

    The compiler knows that nothing else overlaps it. It will not vectorise loops over many heap arrays.
    """
    array_type = numba.types.Array(dtype.instance_type, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = rows.literal_value, columns.literal_value
        element = context.get_data_type(array_type.dtype)
        with builder.goto_entry_block():
            memory = builder.alloca(element, size=shape[0] * shape[1])
        memory.align = 64
        item_bytes = context.get_abi_sizeof(element)
        sizes = [context.get_constant(numba.intp, size) for size in (*shape, shape[1] * item_bytes, item_bytes)]
        array = context.make_array(array_type)(context, builder)
        context.populate_array(array, data=memory, shape=sizes[:2], strides=sizes[2:], itemsize=sizes[3], meminfo=None)
        return array._getvalue()

    return array_type(rows, columns, dtype), generate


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
