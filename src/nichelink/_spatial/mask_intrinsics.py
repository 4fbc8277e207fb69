"""The steps of `masks`, as operations on vectors of `BLOCK` lanes in LLVM's own terms."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from nichelink._spatial.intrinsics import _broadcast, _pointer
from nichelink._spatial.lanes import BLOCK

_DOUBLES = ir.VectorType(ir.DoubleType(), BLOCK)
_COUNTS = ir.VectorType(ir.IntType(32), BLOCK)
_TOTALS = ir.VectorType(ir.IntType(64), BLOCK)
_FLAGS = ir.VectorType(ir.IntType(1), BLOCK)
_MASK = ir.IntType(BLOCK)
_COUNT_BITS = f"llvm.ctpop.v{BLOCK}i32"


@intrinsic
def lanes_within(typing: Any, axes: Any, start: Any, other: Any, limit: Any) -> Any:
    """Return the mask of the block's cells whose `squared_distance` to cell `other` is at most `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        axis_values, block_start, other_cell, squared_radius = args
        # Coordinates never change, so a loop over radii measures each distance only once.
        unchanging = builder.module.add_metadata([])
        squared = None
        for i, axis_type in enumerate(axes):
            axis = builder.extract_value(axis_values, i)
            block_pointer = _pointer(context, builder, axis_type, axis, block_start)
            block = builder.load(builder.bitcast(block_pointer, _DOUBLES.as_pointer()), align=8)
            coordinate = builder.load(_pointer(context, builder, axis_type, axis, other_cell))
            for load in (block, coordinate):
                load.set_metadata("invariant.load", unchanging)
            difference = builder.fsub(block, _broadcast(builder, coordinate))
            square = builder.fmul(difference, difference)
            squared = square if squared is None else builder.fadd(squared, square)
        is_within = builder.fcmp_ordered("<=", squared, _broadcast(builder, squared_radius))
        return builder.zext(builder.bitcast(is_within, _MASK), ir.IntType(64))

    return types.uint64(axes, types.uint64, types.uint64, types.float64), emit


@intrinsic
def add_to_lanes(typing: Any, counts: Any, at: Any, mask: Any) -> Any:
    """Add one to the int32 ``counts[at + lane]`` for each lane of a mask."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        count_values, first, lanes = args
        pointer = builder.bitcast(_pointer(context, builder, counts, count_values, first), _COUNTS.as_pointer())
        ones = builder.zext(builder.bitcast(builder.trunc(lanes, _MASK), _FLAGS), _COUNTS)
        builder.store(builder.add(builder.load(pointer, align=4), ones), pointer, align=4)

    return types.void(counts, types.uint64, types.uint64), emit


@intrinsic
def add_overlaps(typing: Any, counts: Any, at: Any, masks: Any, first: Any, mask: Any) -> Any:
    """Add to the int64 ``counts.flat[at + i]`` how many lanes the uint32 ``masks[first + i]`` shares with a mask."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        count_values, first_count, mask_values, first_mask, lanes = args
        mask_pointer = _pointer(context, builder, masks, mask_values, first_mask)
        others = builder.load(builder.bitcast(mask_pointer, _COUNTS.as_pointer()), align=4)
        count_bits = get_or_insert_function(builder.module, ir.FunctionType(_COUNTS, [_COUNTS]), _COUNT_BITS)
        shared = builder.call(count_bits, [builder.and_(others, _broadcast(builder, lanes))])
        pointer = builder.bitcast(_pointer(context, builder, counts, count_values, first_count), _TOTALS.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=8), builder.zext(shared, _TOTALS)), pointer, align=8)

    return types.void(counts, types.uint64, masks, types.uint64, types.uint32), emit
