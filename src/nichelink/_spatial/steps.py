"""The three steps that kernels take from `intrinsics` where they can, and else in a plain form with equal results."""

from contextlib import suppress
from typing import Any

from numpy import uint64

from nichelink._utils.kernels import PLAIN, kernel
from nichelink._utils.types import Array


@kernel(allocates=False)
def add_sure_hits(axes: tuple[Array, ...], start: int, other: int, band: Any, hits: Array, at: int) -> bool:
    """Be sure of no candidate, which leaves each to the exact test of the caller."""
    return False


@kernel(allocates=False)
def prefetch(array: Array, position: int) -> None:
    """Do nothing, since fetching ahead only saves time."""


@kernel(allocates=False)
def trailing_zeros(mask: Any) -> Any:
    """Return the position of the lowest set bit. There must be one."""
    position = uint64(0)
    while not (mask >> position) & uint64(1):
        position += uint64(1)
    return position


if not PLAIN:
    with suppress(ImportError, AttributeError):  # Any release of numba may move what they are built on.
        from nichelink._spatial.intrinsics import add_sure_hits, prefetch, trailing_zeros  # noqa: F401
