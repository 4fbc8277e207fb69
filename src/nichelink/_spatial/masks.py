"""Sets of a block's cells as masks, in which bit i stands for lane i.

Kernels take these steps from `mask_intrinsics` where they can, and else in this plain form with equal results.
"""

from contextlib import suppress
from typing import Any

from numpy import uint64

from nichelink._spatial.lanes import BLOCK
from nichelink._spatial.runs import squared_distance
from nichelink._utils.kernels import PLAIN, kernel
from nichelink._utils.types import Array


@kernel(allocates=False)
def lanes_within(axes: tuple[Array, ...], start: Any, other: Any, limit: float) -> Any:
    """Return the mask of the block's cells whose `squared_distance` to cell `other` is at most `limit`."""
    mask = uint64(0)
    for lane in range(BLOCK):
        mask |= uint64(squared_distance(axes, start + lane, other) <= limit) << uint64(lane)
    return mask


@kernel(allocates=False)
def add_to_lanes(counts: Array, at: Any, mask: Any) -> None:
    """Add one to ``counts[at + lane]`` for each lane of a mask."""
    for lane in range(BLOCK):
        if (mask >> uint64(lane)) & uint64(1):
            counts[at + lane] += 1


@kernel(allocates=False)
def add_overlaps(counts: Array, at: Any, masks: Array, first: Any, mask: Any) -> None:
    """Add to ``counts.flat[at + i]`` how many lanes ``masks[first + i]`` shares with a mask, `BLOCK` times."""
    for i in range(BLOCK):
        shared = uint64(masks[first + i]) & uint64(mask)
        while shared:
            shared &= shared - uint64(1)  # This clears the lowest bit.
            counts.flat[at + i] += 1


if not PLAIN:
    with suppress(ImportError, AttributeError):  # Any release of numba may move what they are built on.
        from nichelink._spatial.mask_intrinsics import add_overlaps, add_to_lanes, lanes_within  # noqa: F401
