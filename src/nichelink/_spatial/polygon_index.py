"""The sides of many polygons, arranged so that a point meets few of them.

Sides are rows of x0, y0, x1 and y1, shape after shape, as `sides_of_each` gives them with their offsets.
"""

from typing import NamedTuple

import numpy as np

from nichelink._utils.groups import group_rows, run_starts
from nichelink._utils.types import Array

SIDES_PER_LEAF = 8
_NO_BOX = [np.inf, np.inf, -np.inf, -np.inf]


class Bands(NamedTuple):
    """Sides by the horizontal bands that they cross. Band b has ``sides[offsets[b]:offsets[b + 1]]``."""

    sides: Array
    offsets: Array
    first: Array
    """Shape s has the bands ``first[s]:first[s + 1]``."""
    top: Array
    """The y at which each shape's bands start."""
    height: Array


class Trees(NamedTuple):
    """For each shape, nested boxes around runs of sides.

    In a tree, node i has the children 2i and 2i + 1, and the last half are the leaves.
    """

    boxes: Array
    leaves: Array
    """Leaves × sides × (x0, y0, x1, y1)."""
    first: Array
    """Shape s has the leaves ``first[s]:first[s + 1]``, and the boxes between twice those numbers."""


def bands_of(sides: Array, offsets: Array) -> Bands:
    """Cut each shape into bands."""
    n_sides = np.diff(offsets)
    shape = np.repeat(np.arange(len(n_sides)), n_sides)
    low, high = np.minimum(sides[:, 1], sides[:, 3]), np.maximum(sides[:, 1], sides[:, 3])
    top, span = np.full(len(n_sides), np.inf), np.zeros(len(n_sides))
    np.minimum.at(top, shape, low)
    np.maximum.at(span, shape, high - top[shape])
    # With bands as high as the mean side, a side is in about two of them.
    height = np.maximum(np.bincount(shape, high - low, len(n_sides)), span) / np.maximum(n_sides, 1)
    height[height == 0] = 1

    first = _offsets((span / height).astype(np.int64) + 1)
    lowest, highest = (((y - top[shape]) / height[shape]).astype(np.int64) for y in (low, high))
    n_crossed = highest - lowest + 1
    entries = group_rows(np.repeat(first[shape] + lowest, n_crossed) + _counting_up(n_crossed), first[-1])
    side = np.repeat(np.arange(len(sides)), n_crossed)[entries.rows]
    return Bands(sides.take(side, axis=0), entries.offsets, first, top, height)


def trees_of(sides: Array, offsets: Array) -> Trees:
    """Build each shape's tree. The sides need not form closed rings."""
    leaves, n_leaves = _leaves(sides, offsets)
    # A tree has room for a power of two of leaves.
    widths = np.where(n_leaves > 0, 2 ** np.ceil(np.log2(np.maximum(n_leaves, 1))), 0).astype(np.int64)
    first = _offsets(widths)
    places = np.repeat(first[:-1], n_leaves) + _counting_up(n_leaves)
    leaf_at = np.zeros(first[-1], np.int64)
    leaf_at[places] = np.arange(len(leaves))
    # NumPy reduces a first axis far faster than a short middle one.
    corners = np.ascontiguousarray(leaves.reshape(len(leaves), 2 * SIDES_PER_LEAF, 2).swapaxes(0, 1))
    leaf_boxes = np.tile(_NO_BOX, (first[-1], 1))
    leaf_boxes[places] = np.hstack([corners.min(axis=0), corners.max(axis=0)])

    boxes = np.empty((2 * first[-1], 4))
    for width in np.unique(widths[widths > 0]).tolist():
        starts = first[:-1][widths == width, None]
        own = starts + np.arange(width)
        order, boxes[2 * starts + np.arange(2 * width)] = _halve(leaf_boxes, own)
        leaf_at[own] = leaf_at[order]
    return Trees(boxes, leaves.take(leaf_at, axis=0), first)


def _leaves(sides: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the leaves, and each shape's number of them."""
    shape = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    # A leaf holds sides of one unbroken chain, since one that spanned two would have a wide box.
    is_start = run_starts(shape)
    is_start[1:] |= (sides[1:, 2] != sides[:-1, 0]) | (sides[1:, 3] != sides[:-1, 1])
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(sides))
    n_leaves = -(-lengths // SIDES_PER_LEAF)
    # A chain repeats its last side to fill its last leaf.
    padded = n_leaves * SIDES_PER_LEAF
    places = np.repeat(starts, padded) + np.minimum(_counting_up(padded), np.repeat(lengths - 1, padded))
    leaves = sides.take(places, axis=0).reshape(-1, SIDES_PER_LEAF, 4)
    return leaves, np.bincount(np.repeat(shape[starts], n_leaves), minlength=len(offsets) - 1)


def _halve(leaf_boxes: Array, order: Array) -> tuple[Array, Array]:
    """Sort trees × leaves by halving each node across its longer side. Return them, and the boxes of trees × nodes."""
    n_trees, width = order.shape
    boxes = np.empty((n_trees, 2 * width, 4))
    for level in range(width.bit_length()):
        n_nodes = 2**level
        order = order.reshape(n_trees * n_nodes, -1)
        members = leaf_boxes.take(order, axis=0)
        low, high = members[..., :2].min(axis=1), members[..., 2:].max(axis=1)
        boxes[:, n_nodes : 2 * n_nodes] = np.hstack([low, high]).reshape(n_trees, n_nodes, 4)
        # The unused leaves sort last, and no search enters them.
        along = members[np.arange(len(order)), :, (high - low).argmax(axis=1)]
        order = np.take_along_axis(order, along.argsort(axis=1), axis=1)
    return order.reshape(n_trees, width), boxes


def _offsets(sizes: Array) -> Array:
    return np.append(0, sizes.cumsum())


def _counting_up(sizes: Array) -> Array:
    """Return 0 to n − 1 for each size n, end to end."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
