"""Which core of a tissue microarray each cell belongs to, if any."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nichelink._spatial.array_lines import Lines, find_lines
from nichelink._spatial.spacing import nearest_gaps, probe_rows
from nichelink._utils.groups import group_rows
from nichelink._utils.parallel import run, serial_blas
from nichelink._utils.types import Array

MAX_SLIDE_MICRONS = 200_000

_PROBES = 64
_GAPS_PER_SQUARE = 3
"""Cells in adjoining squares of this many gaps between cells are one fragment."""
_FEWEST_IN_TISSUE = 4
"""The cells of a smaller fragment may be strays, and have no say in where the grid lies."""
_MOST_POINTS = 300_000
_LEAST_SCATTER = 15.0
"""In µm: how far a core is always allowed to lie off its row."""
_MARGIN = 1.12
"""A core's footprint is this much wider than a usual core."""
_MOST_IN_CORNERS = 0.01
"""Round cores have at most this share of their cells outside the ellipse."""
_LARGE_FRAGMENT = 0.05
"""Of a core's cells. A torn piece of this size may drift mostly out of the footprint."""
_LEAST_SPREAD, _LEAST_SPREAD_ALONE = 0.1, 0.4
"""The box around a core, as a share of a usual one's area. More is asked of the only core in a row or column."""
_LEAST_IN_PLACE = 0.7
"""The share of a core's cells that lie where the grid expects them."""
_TIMES_THE_STRAYS = 3
_FEWEST_FOR_A_GRID = 4


class Cores(NamedTuple):
    """The cores of one slide. Rows and columns count only those that have a core."""

    of_cell: Array
    """-1 for debris."""
    row: Array
    column: Array
    row_places: Array
    column_places: Array
    """Where each lies across the array, in µm."""
    angle: float
    largest_debris: int
    """The cells of the largest piece of tissue that is in no core."""


class _Tissue(NamedTuple):
    """The cells, seen square to the grid."""

    places: Array
    fragment: Array
    is_solid: Array

    def places_of(self, cells: Array) -> Array:
        """Return some cells' places, laid out as `projected` does."""
        return self.places.T.take(cells, axis=1).T


def projected(points: Array, axes: Array) -> Array:
    """Return ``points @ axes`` with each column in one piece, where NumPy goes through it many times faster."""
    with serial_blas():
        return (axes.T @ points.T).T


def find_cores(points: Array, min_cells: int, diameter: float | None) -> Cores | None:
    """Split one slide's cells, at x and y in µm. Returns None if they form no array."""
    if len(points) < 2 * min_cells or not np.ptp(points, axis=0).all():
        return None
    fragment, crowding = _fragments(points)
    is_solid = np.bincount(fragment)[fragment] >= _FEWEST_IN_TISSUE
    solid = np.flatnonzero(is_solid)
    if not len(solid):
        return None
    if (extent := np.ptp(points.T.take(solid, axis=1), axis=1).max()) > MAX_SLIDE_MICRONS:
        raise ValueError(
            f"The tissue spans {extent / 1000:,.0f} mm, and no slide is over {MAX_SLIDE_MICRONS // 1000} mm long. "
            "Correct `microns_per_unit` in nl.pp.setup, or name the column of the slides with `slide_key`."
        )
    if len(solid) > _MOST_POINTS:
        solid = np.random.default_rng(0).choice(solid, _MOST_POINTS, replace=False)
    lines = find_lines(points[solid], 1 / crowding[solid], diameter)
    if not all(map(len, lines.bands)):
        return None
    tissue = _Tissue(projected(points, lines.axes), fragment, is_solid)
    return _keep_cores(tissue, lines, min_cells)


def _fragments(points: Array) -> tuple[Array, Array]:
    """Return each cell's connected piece of tissue, and the number of cells in its square."""
    everyone, first = group_rows(np.zeros(len(points), np.int32), 1), np.zeros(1, np.intp)
    gaps = nearest_gaps(np.ascontiguousarray(points), everyone, first, points[probe_rows(everyone, first, _PROBES)])
    x, y = ((points - points.min(axis=0)) / (_GAPS_PER_SQUARE * np.median(gaps))).astype(np.int64).T
    stride = y.max() + 2
    square, keys = pd.factorize(x * stride + y)
    # Only squares that hold a cell are listed, so a far stray costs nothing.
    adjoining = pd.Index(keys).get_indexer((keys + np.array([[1], [stride - 1], [stride], [stride + 1]])).ravel())
    linked = np.flatnonzero(adjoining >= 0)
    links = sparse.coo_array((np.ones(len(linked), bool), (linked % len(keys), adjoining[linked])), (len(keys),) * 2)
    return connected_components(links, directed=False)[1][square], np.bincount(square)[square]


class _Slots:
    """The places where rows and columns cross, numbered along the rows, each with the cells that lie nearest."""

    def __init__(self, tissue: _Tissue, lines: Lines, column: Array, row: Array, min_cells: int) -> None:
        self.n_columns, self.n_rows = map(len, lines.bands)
        self.cells = group_rows(row * self.n_columns + column, self.n_rows * self.n_columns)
        self.filled = np.flatnonzero(np.diff(self.cells.offsets) >= min_cells)
        self.lines = np.column_stack([self.filled % self.n_columns, self.filled // self.n_columns])
        boxes = np.reshape(_of_each(lambda slot: _box(tissue, self.cells.of(slot)), self.filled.tolist()), (-1, 2, 2))
        self.middles, self.sizes = boxes.mean(axis=1), boxes[:, 1] - boxes[:, 0]
        self.expected = np.column_stack([lines.bands[axis].mean(axis=1)[self.lines[:, axis]] for axis in (0, 1)])

    def usual(self, values: Array) -> Array:
        """Return the median over the slots, in which those with few cells count little."""
        n_cells = np.diff(self.cells.offsets)[self.filled]
        return np.quantile(values, 0.5, axis=0, weights=n_cells, method="inverted_cdf")

    def scatter(self) -> Array:
        """Return about the SD, on each axis, by which cores lie off their lines."""
        return _LEAST_SCATTER + 1.5 * self.usual(np.abs(self.middles - self.expected))


def _of_each(function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    return run(function, tasks, "Finding cores")


def _box(tissue: _Tissue, cells: Array) -> Array:
    """Return the lowest and the highest corner of some cells, without strays."""
    solid = cells[tissue.is_solid[cells]]
    places = tissue.places_of(solid if 2 * len(solid) > len(cells) else cells)
    return np.quantile(np.sort(places, axis=0), [0.005, 0.995], axis=0)  # Sorting first makes it faster.


def _deal(tissue: _Tissue, lines: Lines, min_cells: int) -> _Slots:
    """Cut along the lanes, and then move each cut to the gap between its own two cores."""
    column, row = _of_each(lambda axis: np.searchsorted(lines.cuts[axis], tissue.places[:, axis]), (0, 1))
    slots = _Slots(tissue, lines, column, row, min_cells)
    if not len(slots.filled):
        return slots
    scatter = slots.scatter()
    for _ in range(2):
        column = _cut_each_line(tissue, 0, row, lines.cuts[0], scatter[0])
        row = _cut_each_line(tissue, 1, column, lines.cuts[1], scatter[1])
    return _Slots(tissue, lines, column, row, min_cells)


def _cut_each_line(tissue: _Tissue, axis: int, line: Array, cuts: Array, scatter: float) -> Array:
    """Return each cell's position along its line, which is cut at the widest gap near each lane."""
    lines = group_rows(line, int(line.max()) + 1)
    position = np.zeros(len(line), np.int32)

    def cut_line(cells: Array) -> None:
        places = tissue.places[:, axis].take(cells)
        ordered = np.sort(places[tissue.is_solid[cells]])
        own_cuts = np.sort([_widest_gap(ordered, cut, scatter) for cut in cuts])
        position[cells] = np.searchsorted(own_cuts, places)

    _of_each(cut_line, np.split(lines.rows, lines.offsets[1:-1]))
    return position


def _widest_gap(ordered: Array, lane: float, scatter: float) -> float:
    reach = lane + 4 * scatter * np.array([-1, 1])
    first, last = np.searchsorted(ordered, reach)
    edges = np.concatenate([reach[:1], ordered[first:last], reach[1:]])
    off_the_lane = np.abs(np.clip(lane, edges[:-1], edges[1:]) - lane)
    best = np.argmax(np.diff(edges) * np.exp(-((off_the_lane / scatter) ** 2) / 2))
    # Beside a sparse core the gap is wide, and its middle would give that core's lone cells away.
    start, stop = edges[best : best + 2]
    clearance = min((stop - start) / 2, _LEAST_SCATTER)
    return float(min(max(lane, start + clearance), stop - clearance))


def _keep_cores(tissue: _Tissue, lines: Lines, min_cells: int) -> Cores | None:
    """Tell the cores from the debris."""
    slots = _deal(tissue, lines, min_cells)
    if len(slots.filled) < 2:
        return None
    size, scatter = np.maximum(slots.usual(slots.sizes), _LEAST_SCATTER), slots.scatter()
    half = _MARGIN * size / 2 + _LEAST_SCATTER
    nearest = [slots.cells.of(slot) for slot in slots.filled.tolist()]

    def fit_footprint(i: int) -> tuple[Array, Array, Array]:
        places = tissue.places_of(nearest[i])
        middle = _best_middle(places, size, slots.expected[i])
        offsets = (places - middle) / half
        return middle, np.abs(offsets).max(axis=1) <= 1, (offsets**2).sum(axis=1) <= 1

    fitted, in_box, in_ellipse = zip(*_of_each(fit_footprint, range(len(nearest))), strict=True)
    middles = np.array(fitted)
    in_corners = np.array([(box & ~ellipse).mean() for box, ellipse in zip(in_box, in_ellipse, strict=True)])
    inside = in_ellipse if slots.usual(in_corners) <= _MOST_IN_CORNERS else in_box
    members = _of_each(
        lambda i: nearest[i][_with_fragments(tissue.fragment[nearest[i]], inside[i])], range(len(nearest))
    )

    fewest = max(min_cells, _TIMES_THE_STRAYS * _stray_density(tissue, members, size) * size.prod())

    def spread_of(i: int) -> float:
        cells = members[i]
        is_in_place = (np.abs(tissue.places_of(cells) - slots.expected[i]) <= half + 2 * scatter).all(axis=1)
        if len(cells) < fewest or is_in_place.mean() < _LEAST_IN_PLACE:
            return 0.0
        return float(np.diff(_box(tissue, cells), axis=0).prod() / size.prod())

    spread = np.array(_of_each(spread_of, range(len(members))))
    kept = np.flatnonzero(_are_cores(spread, slots.lines))
    if len(kept) < 2:
        return None

    of_cell = np.full(len(tissue.places), -1, np.int32)
    for core, i in enumerate(kept.tolist()):
        of_cell[members[i]] = core
    column, row = (np.unique(slots.lines[kept, axis], return_inverse=True)[1] for axis in (0, 1))
    row_places = pd.Series(middles[kept, 1]).groupby(row).median().to_numpy()
    column_places = pd.Series(middles[kept, 0]).groupby(column).median().to_numpy()
    largest_debris = int(np.bincount(tissue.fragment[of_cell < 0]).max(initial=0))
    return Cores(of_cell, row, column, row_places, column_places, lines.angle, largest_debris)


def _best_middle(places: Array, size: Array, expected: Array) -> Array:
    """Place a box of a core's size over the most cells. For a part of a core, that leaves room to follow the grid."""
    middle = expected.copy()
    for axis, ordered in enumerate(np.sort(places, axis=0).T):
        tried = expected[axis] + size[axis] * np.linspace(-0.5, 0.5, 201)
        # A wider box has a say too, for the lone cells at the edge of a core that is larger than usual.
        halves = size[axis] / 2 * np.array([[1], [_MARGIN]])
        held = (np.searchsorted(ordered, tried + halves) - np.searchsorted(ordered, tried - halves)).sum(axis=0)
        best = tried[held == held.max()]
        middle[axis] = best[np.argmin(np.abs(best - expected[axis]))]
    return middle


def _with_fragments(fragment: Array, is_inside: Array) -> Array:
    """Mark the cells of the fragments that lie mostly in a footprint, or are large and reach into it."""
    codes, _ = pd.factorize(fragment)
    n_cells, n_inside = np.bincount(codes), np.bincount(codes, is_inside)
    is_large = n_cells >= _LARGE_FRAGMENT * len(codes)
    return ((2 * n_inside >= n_cells) | (is_large & (4 * n_inside >= n_cells)))[codes]


def _stray_density(tissue: _Tissue, members: list[Array], size: Array) -> float:
    """Return the lone cells per µm² of the glass between the cores."""
    is_stray = ~tissue.is_solid
    is_stray[np.concatenate(members)] = False
    glass = np.ptp(tissue.places, axis=0).prod() - len(members) * size.prod()
    return is_stray.sum() / max(glass, len(members) * size.prod())


def _are_cores(spread: Array, lines: Array) -> Array:
    """Mark the slots whose tissue is spread like a core's, and shares a line with another."""
    is_core = spread >= _LEAST_SPREAD
    if is_core.sum() <= _FEWEST_FOR_A_GRID:
        return is_core
    is_alone = np.array([np.bincount(line, is_core)[line] <= 1 for line in lines.T])
    is_alone &= ~is_alone[:, is_core].all(axis=1, keepdims=True)  # In a single row, every core has its own column.
    return is_core & ~is_alone.all(axis=0) & (~is_alone.any(axis=0) | (spread >= _LEAST_SPREAD_ALONE))
