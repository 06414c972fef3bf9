"""Work on runs of eight floats, each as one vector operation. Numba would leave such short loops scalar."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FUSED = ["contract", "reassoc"]


def _run(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())


def _times(builder: Any, vector: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), number, ir.IntType(32)(0))
    repeated = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
    return builder.fmul(vector, repeated, flags=_FUSED)


def _between_runs(scatter: bool) -> Any:
    def typed(typing_context: Any, one: Any, at: Any, scale: Any, many: Any, starts: Any, weights: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            single, places = _run(context, builder, one, *arguments[:2]), range(weights.count)
            runs = [_run(context, builder, many, arguments[3], builder.extract_value(arguments[4], i)) for i in places]
            shares = [builder.extract_value(arguments[5], i) for i in places]
            if scatter:
                value = _times(builder, builder.load(single, align=4), arguments[2])
                for run, share in zip(runs, shares, strict=True):
                    total = builder.fadd(builder.load(run, align=4), _times(builder, value, share), flags=_FUSED)
                    builder.store(total, run, align=4)
            else:
                total = ir.Constant(_VECTOR, None)
                for run, share in zip(runs, shares, strict=True):
                    total = builder.fadd(total, _times(builder, builder.load(run, align=4), share), flags=_FUSED)
                builder.store(_times(builder, total, arguments[2]), single, align=4)

        tuples = (numba.types.UniTuple(kind, weights.count) for kind in (numba.intp, numba.float32))
        return numba.void(one, numba.intp, numba.float32, many, *tuples), generate

    return intrinsic(typed)


gather_lanes = _between_runs(scatter=False)
"""(one, at, scale, many, starts, weights): `one[at:][:8] = scale * Σ weights[i] * many[starts[i]:][:8]`."""

scatter_lanes = _between_runs(scatter=True)
"""Its adjoint: `many[starts[i]:][:8] += scale * weights[i] * one[at:][:8]` for each i."""


@intrinsic
def gather_columns(typing_context: Any, target: Any, column: Any, source: Any, cells: Any, stride: Any) -> Any:
    """`target[:4, i] = source[stride * cells[i] :][:4]`, for eight i from `column` on, transposed in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        integer = context.get_value_type(numba.intp)
        first_cell = builder.gep(context.make_array(cells)(context, builder, arguments[3]).data, [arguments[1]])

        def mixed(first: Any, second: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes))

        def four_floats(lane: int) -> Any:
            cell = builder.sext(builder.load(builder.gep(first_cell, [integer(lane)])), integer)
            run = _run(context, builder, source, arguments[2], builder.mul(cell, arguments[4]))
            return builder.load(builder.bitcast(run, ir.VectorType(ir.FloatType(), 4).as_pointer()), align=4)

        a, b, c, d = (mixed(four_floats(lane), four_floats(lane + 4), list(range(LANES))) for lane in range(4))
        width = builder.extract_value(context.make_array(target)(context, builder, arguments[0]).shape, 1)
        for row in range(4):
            alternating = [lane + (row & 2) for lane in (0, 8, 1, 9, 4, 12, 5, 13)]
            in_pairs = [lane + 2 * (row & 1) for lane in (0, 1, 8, 9, 4, 5, 12, 13)]
            start = builder.add(builder.mul(width, integer(row)), arguments[1])
            values = mixed(mixed(a, b, alternating), mixed(c, d, alternating), in_pairs)
            builder.store(values, _run(context, builder, target, arguments[0], start), align=4)

    return numba.void(target, numba.intp, source, cells, numba.intp), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, starts: Any) -> Any:
    """Ask for the cache lines of `array[starts[i]]`, without waiting for them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for place in range(starts.count):
            run = _run(context, builder, array, arguments[0], builder.extract_value(arguments[1], place))
            # For reading, into every level of the cache, as data.
            builder.call(function, [builder.bitcast(run, pointer), number(0), number(3), number(1)])

    return numba.void(array, numba.types.UniTuple(numba.intp, starts.count)), generate
