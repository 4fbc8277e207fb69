"""All that an outline needs of one piece of tissue.

It comes from just two kernels, so that threads seldom wait for the GIL. One would take too long to compile.
"""

from typing import Any, NamedTuple

import numpy as np

from nichelink._spatial.envelopes import grown_hull
from nichelink._spatial.lattice import (
    Lattice,
    affordable_step,
    box_of,
    distance_to_cells,
    insert,
    sort_into_lattice,
    spacings_of,
    typical_spacing,
)
from nichelink._spatial.rasters import nodes_within
from nichelink._spatial.strays import find_unlinked, with_jutting
from nichelink._spatial.voids import OUTSIDE, TISSUE, depth_in_tissue, find_voids
from nichelink._spatial.windows import Window
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

FINEST_STEP = 8.0
"""In µm."""

_WIDEST_SPACING = 100.0
"""In µm, which is 100 cells per mm². Sparser cells are no tissue, unless the whole image is sparse."""
_WIDEST_IN_TYPICAL = 3.0

_WIDEST_CELL = 25.0
"""In µm. Rows that lie evenly, and further apart, are spots."""
_N_PROBES = 64
_EVENNESS_OF_SPOTS = 0.75
"""The least ratio of the first decile of their gaps to the median. It is 0.4 for random cells."""

_NOTHING = np.zeros((0, 0))


class Survey(NamedTuple):
    """A piece of tissue without its strays."""

    is_kept: Array
    n_kept: int
    box: Window
    widest: float
    """The spacing of the sparsest tissue, in µm."""
    spot_gap: float
    """The distance between adjacent spots, or zero for cells. Spots have no hull and no depth."""
    step: float
    """Of a lattice from the lowest corner of the box, in µm."""
    hull: Array
    """Its sides in steps, or none if the envelope is the box."""
    depth: Array
    """Of each node in the tissue, or of none if there are no voids."""


def survey(xy: Array, widest: float, fewest: int, needs_voids: bool) -> Survey:
    """Set aside groups of under `fewest` cells, and survey the rest. If `widest` is zero, the cells set it."""
    is_kept, n_kept, box, spacing, widest, spot_gap, fields, known = _set_aside(xy, widest, fewest)
    lattice = Lattice(*fields)
    hull = depth = _NOTHING
    if n_kept and spot_gap == 0 and box[0] < box[1] and box[2] < box[3]:
        # Whether a cell that was set aside is a stray depends on the voids.
        hull, depth = _find_shape(box, spacing, widest, lattice, known, needs_voids or n_kept < len(xy), is_kept)
    return Survey(is_kept, n_kept, box, widest, spot_gap, lattice.step, hull, depth)


@kernel()
def _set_aside(xy: Array, widest: float, fewest: int) -> tuple[Any, ...]:
    """Find the cells to keep, and return them with their measures, their lattice and the spacings known so far."""
    box, spacing, fields = _measure(xy)
    lattice = Lattice(*fields)
    if widest == 0:
        widest = max(_WIDEST_SPACING, _WIDEST_IN_TYPICAL * spacing)
    spacings = spacings_of(lattice, widest, np.zeros(len(xy)))
    spot_gap = _gap_between_spots(lattice, spacing)
    is_apart = find_unlinked(lattice, spacings, fewest)
    if spot_gap == 0:
        is_apart = with_jutting(xy, is_apart)
    is_kept = np.zeros(len(xy), np.bool_)
    for cell in range(len(xy)):
        is_kept[cell] = not is_apart[cell]
    n_kept, known = _count(is_kept), spacings.known
    if 0 < n_kept < len(xy):
        # Starting afresh leaves no trace of the strays.
        box, spacing, fields = _measure(_only(xy, is_kept, n_kept))
        known = np.zeros(n_kept)
    return is_kept, n_kept, box, spacing, widest, spot_gap, fields, known


@kernel()
def _find_shape(
    box: Window, spacing: float, widest: float, lattice: Lattice, known: Array, needs_voids: bool, is_kept: Array
) -> tuple[Array, Array]:
    """Return the hull and the depth of the kept cells, and stop keeping those that make a peak of the hull."""
    spacings, is_peak = spacings_of(lattice, widest, known), np.zeros(len(known), np.bool_)
    hull = grown_hull(box, lattice, spacings, is_peak)
    has_peaks = _count(is_peak) > 0
    n_passed = 0
    for cell in range(len(is_kept) if has_peaks else 0):
        if is_kept[cell]:
            is_kept[cell] = not is_peak[np.uint64(n_passed)]
            n_passed += 1

    if needs_voids or has_peaks:
        state = _states_in_envelope(lattice, hull)
        cleared = find_voids(lattice, spacings, state, spacing)
        if len(cleared):
            return hull, depth_in_tissue(lattice, state, cleared)
    return hull, np.zeros((0, lattice.n_columns))


@kernel()
def _measure(xy: Array) -> tuple[Window, float, tuple[Any, ...]]:
    box = box_of(xy)
    spacing = typical_spacing(xy, box)
    step = affordable_step(box, len(xy), max(spacing, FINEST_STEP))
    return box, spacing, sort_into_lattice(xy, box, step)


@kernel(allocates=False)
def _count(flags: Array) -> int:
    total = 0
    for i in range(len(flags)):
        total += flags[i]
    return total


@kernel()
def _only(xy: Array, is_kept: Array, n_kept: int) -> Array:
    kept, filled = np.zeros((n_kept, xy.shape[1])), 0
    for cell in range(len(xy)):
        if is_kept[cell]:
            kept[filled, 0], kept[filled, 1] = xy[cell, 0], xy[cell, 1]
            filled += 1
    return kept


@kernel()
def _states_in_envelope(lattice: Lattice, hull: Array) -> Array:
    """Start the nodes as tissue, except those beyond the hull. The last row and column are beyond the box."""
    is_covered, is_box = nodes_within(hull, lattice.n_rows, lattice.n_columns), len(hull) == 0
    state = np.zeros(is_covered.shape, np.uint8)
    for row in range(lattice.n_rows - 1):
        for column in range(lattice.n_columns - 1):
            state[row, column] = TISSUE if is_box | is_covered[row, column] else OUTSIDE
    return state


@kernel()
def _gap_between_spots(lattice: Lattice, spacing: float) -> float:
    """Return the distance between adjacent spots, or zero if the rows are not spots on a grid."""
    if spacing < _EVENNESS_OF_SPOTS * _WIDEST_CELL:
        return 0.0
    n_cells, limit = len(lattice.x), float(lattice.n_rows + lattice.n_columns)
    gaps, closest = np.zeros(min(n_cells, _N_PROBES)), np.zeros(2)
    gaps.fill(np.inf)
    for probe in range(len(gaps)):
        cell = probe * n_cells // len(gaps)
        insert(gaps, lattice.step * distance_to_cells(lattice, lattice.x[cell], lattice.y[cell], limit, closest))
    low, median = gaps[len(gaps) // 10], gaps[len(gaps) // 2]
    return median if median > _WIDEST_CELL and low >= _EVENNESS_OF_SPOTS * median else 0.0
