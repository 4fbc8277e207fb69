"""A fast first test of one cell against a block of cells.

It runs in float32, and gives up on any pair so close to the radius that rounding could matter.
Left to itself, the compiler spends more on checking that arrays don't overlap than on a loop this short. So the
test is spelled as operations on vectors of `BLOCK` lanes, which LLVM maps to whatever the processor has.
"""

from functools import partial, reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function, voidptr_t
from numba.extending import intrinsic

from nichelink._utils.types import Array

BLOCK = 32

_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, BLOCK)
_FLOATS = ir.VectorType(ir.FloatType(), BLOCK)


@numba.njit(cache=True, nogil=True, _nrt=False)
def doubt_band(axes: tuple[Array, ...], first: int, last: int, radius: float) -> tuple[np.float32, np.float32]:
    """Return the start and width of the squared distances that float32 can't decide, for a block of cells."""
    magnitude = 0.0
    for axis in axes:
        # Floats without their sign rank as their bits do, and a maximum over integers vectorises.
        most = np.int32(0)
        for i in range(np.uint64(first), np.uint64(last)):
            most = max(most, np.int32(np.float32(axis[i]).view(np.int32) & 0x7FFFFFFF))
        magnitude = max(magnitude, float(np.int32(most).view(np.float32)))
    # Twice the worst rounding error.
    slack = (magnitude + 2 * radius) * 2.0**-21 + 1e-15
    start = max(0.0, radius - slack) ** 2
    return np.float32(start), np.float32((radius + slack) ** 2 - start)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [position])


def _broadcast(builder: Any, value: Any, lanes: int = BLOCK) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, lanes), None))


@intrinsic
def add_sure_hits(typing: Any, axes: Any, start: Any, other: Any, band: Any, hits: Any, at: Any) -> Any:
    """Add one to ``hits[at + lane]`` where cell ``start + lane`` is within the radius of cell `other`.

    `axes` is a tuple of float32 coordinate arrays. If any lane is in doubt, add nothing and return False.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        axis_values, block_start, other_cell, band_values, hit_values, hit_start = args
        pointer = partial(_pointer, context, builder)
        multiply_add = get_or_insert_function(
            builder.module, ir.FunctionType(_FLOATS, [_FLOATS] * 3), f"llvm.fmuladd.v{BLOCK}f32"
        )
        excess = _broadcast(builder, builder.fneg(builder.extract_value(band_values, 0)))
        for i, axis_type in enumerate(axes):
            axis = builder.extract_value(axis_values, i)
            block = builder.load(builder.bitcast(pointer(axis_type, axis, block_start), _FLOATS.as_pointer()), align=4)
            block.set_metadata("invariant.load", builder.module.add_metadata([]))  # It can stay in registers.
            step = builder.fsub(block, _broadcast(builder, builder.load(pointer(axis_type, axis, other_cell))))
            excess = builder.call(multiply_add, [step, step, excess])

        # Read as unsigned integers, negative floats are the largest, so one comparison finds an excess in the band.
        bits = builder.bitcast(excess, _INTS)
        width = builder.bitcast(builder.extract_value(band_values, 1), _INT)
        quarters = [
            builder.shuffle_vector(bits, bits, ir.Constant(ir.VectorType(_INT, 8), list(range(lane, lane + 8))))
            for lane in range(0, BLOCK, 8)
        ]
        least = reduce(lambda a, b: builder.select(builder.icmp_unsigned("<", a, b), a, b), quarters)
        in_doubt = builder.bitcast(builder.icmp_unsigned("<=", least, _broadcast(builder, width, 8)), ir.IntType(8))
        sure = builder.icmp_unsigned("==", in_doubt, in_doubt.type(0))
        with builder.if_then(sure, likely=True):
            counts = builder.bitcast(pointer(hits, hit_values, hit_start), _INTS.as_pointer())
            negative = builder.lshr(bits, _broadcast(builder, _INT(31)))
            builder.store(builder.add(builder.load(counts, align=4), negative), counts, align=4)
        return sure

    return types.boolean(axes, types.uint64, types.uint64, band, hits, types.uint64), emit


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start to fetch ``array.flat[position]`` into the cache, to be written soon."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, array, *args), voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [voidptr_t, _INT, _INT, _INT])
        builder.call(get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *map(_INT, (1, 3, 1))])

    return types.void(array, types.intp), emit
