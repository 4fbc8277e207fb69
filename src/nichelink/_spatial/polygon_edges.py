"""Tables from which kernels read the edge weights of windows that are no rectangles."""

from typing import NamedTuple

import numpy as np
import shapely

from nichelink._spatial.circles import boundary_of, circle_shares, edge_gaps, last_knot
from nichelink._spatial.index import Index
from nichelink._spatial.rasters import boxes_of, clusters_of, covered_nodes, sides_of_each
from nichelink._utils.types import Array

_STEPS_ACROSS = 256
"""Of a square with the window's area."""
_MOST_STEPS = 2048
_SIDES_PER_CALL = 2**23
_SIDES_PER_CELL = 100
"""A cell's own knots take about as long as meeting this many sides."""


class Tables(NamedTuple):
    """What one correction needs of some windows. The rest is empty."""

    gap: Array
    """Each cell's distance to the edge, in search order. Beyond the largest radius, it is cut short."""
    first: Array
    """Where the shares start: of each cell for the isotropic correction, and of each window for translation."""
    shares: Array
    """Of a cell's circles at its knots, or of a window in its copy at a square lattice of shifts."""
    step: Array
    """Of each window's shifts."""


def tabulate(index: Index, shapes: Array | None, radius: float, correction: str) -> Tables:
    """Measure the windows that have a shape, for pairs within a radius."""
    if shapes is None or correction == "none":
        return Tables(np.empty(0), np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0))
    offsets = index.strip_offsets[index.image_offsets]
    gap, step = np.zeros(offsets[-1]), np.ones(len(shapes))
    sizes = np.zeros(len(shapes) if correction == "translation" else len(gap), np.int64)
    shares = [np.empty(0, np.float32)]
    sides, side_offsets = sides_of_each(shapes)
    for image in np.flatnonzero(shapely.is_geometry(shapes)):
        if correction == "translation":
            step[image], overlaps = _shifted_overlaps(shapes[image], radius)
            sizes[image] = overlaps.size
            shares.append(overlaps.ravel())
            continue
        first, stop = offsets[image], offsets[image + 1]
        boundary = boundary_of(sides[side_offsets[image] : side_offsets[image + 1]], last_knot(radius), stop - first)
        # Ctrl-C waits for a kernel to end, so each takes few cells if they can meet many sides.
        cells_per_call = _SIDES_PER_CALL // (len(boundary.start) + _SIDES_PER_CELL) + 1
        for start in range(first, stop, cells_per_call):
            cells = slice(start, min(start + cells_per_call, stop))
            x, y = index.axes[0][cells], index.axes[1][cells]
            gap[cells] = edge_gaps(boundary, x, y)
            if correction == "isotropic":
                sizes[cells], own = circle_shares(boundary, x, y, gap[cells], radius)
                shares.append(own)
    return Tables(gap, np.append(0, np.cumsum(sizes)), np.concatenate(shares, dtype=np.float32), step)


def _shifted_overlaps(shape: shapely.Geometry, radius: float) -> tuple[float, Array]:
    """Return a step, and the share of a shape that its copy covers at each shift by whole steps, past a radius."""
    from scipy.signal import fftconvolve

    clusters = clusters_of(shape, radius)
    boxes = boxes_of(np.array(clusters, object))
    lengths = boxes[:, 1::2] - boxes[:, ::2]
    step = max(np.sqrt(shape.area) / _STEPS_ACROSS, lengths.max() / _MOST_STEPS)
    reach = int(min(radius, lengths.max()) / step) + 2
    total = np.zeros((2 * reach + 1, 2 * reach + 1))
    for cluster, box, (width, height) in zip(clusters, boxes, lengths, strict=True):
        size = (int(height / step) + 1, int(width / step) + 1)
        covered = covered_nodes(cluster, box + step / 2, step, size).astype(float)
        overlaps = np.pad(fftconvolve(covered, covered[::-1, ::-1]), reach)
        # No shift at all is in the middle.
        total += overlaps[size[0] - 1 : size[0] + 2 * reach, size[1] - 1 : size[1] + 2 * reach]
    return step, total / max(total[reach, reach], 1)
