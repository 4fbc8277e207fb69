"""Steps that are written in LLVM's own terms, through numba's private API. `steps` has their plain forms.

Left to itself, the compiler spends more on checking that arrays don't overlap than on a loop as short as a block. So
the test of a block is spelled as operations on vectors of `BLOCK` lanes, which LLVM maps to whatever the processor has.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function, voidptr_t
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from nichelink._spatial.lanes import BLOCK

__all__ = ["add_sure_hits", "prefetch", "trailing_zeros"]

_SIGN_BIT = 31
_LANES_PER_REGISTER = 8

# The options of LLVM's prefetch.
_FOR_WRITING, _KEEP_CLOSE, _DATA_CACHE = 1, 3, 1

_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, BLOCK)
_FLOATS = ir.VectorType(ir.FloatType(), BLOCK)


@intrinsic
def add_sure_hits(typing: Any, axes: Any, start: Any, other: Any, band: Any, hits: Any, at: Any) -> Any:
    """Add one to ``hits[at + lane]`` where cell ``start + lane`` is within the radius of cell `other`.

    `axes` is a tuple of float32 coordinate arrays. If any lane is in doubt, add nothing and return False. In NumPy::

        excess = sum((axis[start : start + BLOCK] - axis[other]) ** 2 for axis in axes) - band_start
        sure = not ((0 <= excess) & (excess <= band_width)).any()
        if sure:
            hits[at : at + BLOCK] += excess < 0
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        axis_values, block_start, other_cell, band_values, hit_values, hit_start = args
        band_start = builder.extract_value(band_values, 0)
        band_width = builder.extract_value(band_values, 1)
        pointer = partial(_pointer, context, builder)
        multiply_add_type = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        multiply_add = get_or_insert_function(builder.module, multiply_add_type, f"llvm.fmuladd.v{BLOCK}f32")

        excess = _broadcast(builder, builder.fneg(band_start))
        for i, axis_type in enumerate(axes):
            axis = builder.extract_value(axis_values, i)
            block_pointer = builder.bitcast(pointer(axis_type, axis, block_start), _FLOATS.as_pointer())
            block = builder.load(block_pointer, align=4)
            block.set_metadata("invariant.load", builder.module.add_metadata([]))  # It can stay in registers.
            coordinate = builder.load(pointer(axis_type, axis, other_cell))
            difference = builder.fsub(block, _broadcast(builder, coordinate))
            excess = builder.call(multiply_add, [difference, difference, excess])

        # Read as unsigned integers, negative floats are the largest, so one comparison finds an excess in the band.
        excess_bits = builder.bitcast(excess, _INTS)
        sure = _all_above(builder, excess_bits, builder.bitcast(band_width, _INT))
        with builder.if_then(sure, likely=True):
            is_negative = builder.lshr(excess_bits, _broadcast(builder, _INT(_SIGN_BIT)))
            counts_pointer = builder.bitcast(pointer(hits, hit_values, hit_start), _INTS.as_pointer())
            counts = builder.load(counts_pointer, align=4)
            builder.store(builder.add(counts, is_negative), counts_pointer, align=4)
        return sure

    return types.boolean(axes, types.uint64, types.uint64, band, hits, types.uint64), emit


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start to fetch ``array.flat[position]`` into the cache, to be written soon."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, array, *args), voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [voidptr_t, _INT, _INT, _INT])
        function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(_FOR_WRITING), _INT(_KEEP_CLOSE), _INT(_DATA_CACHE)])

    return types.void(array, types.intp), emit


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    """Emit the address of ``array.flat[position]``."""
    fields = context.make_array(array_type)(context, builder, array)
    return builder.gep(fields.data, [position])


def _broadcast(builder: Any, value: Any, n_lanes: int = BLOCK) -> Any:
    """Emit a vector with `value` in every lane."""
    zeros = ir.Constant(ir.VectorType(value.type, n_lanes), None)
    in_first_lane = builder.insert_element(zeros, value, _INT(0))
    always_first_lane = ir.Constant(ir.VectorType(_INT, n_lanes), None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, always_first_lane)


def _all_above(builder: Any, vector: Any, limit: Any) -> Any:
    """Emit whether every lane exceeds `limit`, as unsigned integers."""

    def register(first_lane: int) -> Any:
        lanes = list(range(first_lane, first_lane + _LANES_PER_REGISTER))
        return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))

    # Minima fold the vector into one register, and only that is compared.
    least, *others = map(register, range(0, BLOCK, _LANES_PER_REGISTER))
    for other in others:
        least = builder.select(builder.icmp_unsigned("<", least, other), least, other)
    not_above = builder.icmp_unsigned("<=", least, _broadcast(builder, limit, _LANES_PER_REGISTER))
    mask = builder.bitcast(not_above, ir.IntType(_LANES_PER_REGISTER))
    return builder.icmp_unsigned("==", mask, mask.type(0))
