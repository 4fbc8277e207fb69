"""The area of the tissue in bands of a signed distance.

The tissue is covered with evenly spread probes. Where there is no polygon to measure from, as for a margin or a user's
own distance, each probe's distance is worked out from those of the cells around it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import shapely
from scipy.spatial import KDTree

from nichelink._spatial.polygons import Polygons, one_run
from nichelink._spatial.rasters import fills_box
from nichelink._spatial.targets import Targets
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

_PROBES_PER_CELL = 3
_FEWEST_PROBES = 20_000
_PROBES_AT_ONCE = 50_000
_CELLS_AROUND = 10
_STEEPNESS = 4
_CELLS_TO_JUDGE = 200
_ROUNDING = 1.0
"""In µm. A user's distances may be whole numbers."""
_GOLDEN_RATIO = (1 + np.sqrt(5)) / 2
_RIDGE = 1e-6
"""In µm². It lets a plane be fitted to cells that lie on one line."""


Measure: TypeAlias = Callable[[Array], Array]
"""Gives the signed distances of points."""
_Refine: TypeAlias = Callable[[Array, Array, Array], Array]
"""The same for probes, given also the distance that each one's nearest cell has, and the gap to that cell."""


class _Lattice(NamedTuple):
    """A run of the probes over the box of one piece of tissue. They ascend in x."""

    piece: int
    length: float
    """The number of probes in the whole box."""
    steps: slice


class Tissues:
    """The tissue of each image, to be covered with probes."""

    def __init__(self, shapes: Array) -> None:
        self.areas = shapely.area(shapes)
        pieces, image = shapely.get_parts(shapes, return_index=True)
        self._first_piece = np.searchsorted(image, np.arange(len(shapes) + 1))
        self._boxes, self._is_box = shapely.bounds(pieces), fills_box(pieces)
        self._polygons = Polygons(pieces)

    def lattices(self, image: int, area_per_probe: float) -> list[_Lattice]:
        """Cut the probing of an image into tasks."""
        tasks = []
        for piece in range(self._first_piece[image], self._first_piece[image + 1]):
            left, low, right, high = self._boxes[piece]
            length = (right - left) * (high - low) / area_per_probe
            tasks += [_Lattice(piece, length, some) for some in chunks(round(length), _PROBES_AT_ONCE)]
        return tasks

    def probes(self, lattice: _Lattice) -> Array:
        """Return points of a golden lattice, whose rows, unlike a grid's, never run along a straight margin."""
        left, low, right, high = self._boxes[lattice.piece]
        step = np.arange(lattice.steps.start + 0.5, lattice.steps.stop)
        turns = step * _GOLDEN_RATIO
        points = np.empty((len(step), 2))
        points[:, 0] = left + (right - left) * step / lattice.length
        points[:, 1] = low + (high - low) * (turns - np.floor(turns))
        if self._is_box[lattice.piece]:
            return points
        return points.compress(self._polygons.contains(*one_run(points, lattice.piece)), axis=0)


def band_of(distance: Array, edges: Array) -> Array:
    """Return the band of each distance, or -1. A band includes its lower edge."""
    band = np.searchsorted(edges, distance, side="right") - 1  # NaN sorts last.
    return np.where(band < len(edges) - 1, band, -1)


def effort_of(n_cells: Array) -> Array:
    """Return the cells that images' probes are worth. A small image has more than its share."""
    return np.maximum(n_cells, _FEWEST_PROBES // _PROBES_PER_CELL)


def band_areas(
    xy: Array, distance: Array, region: Array, tissues: Tissues, image: int, edges: Array, exact: Measure | None
) -> Array:
    """Return regions × bands of µm² for one image's cells, whose regions count from 0.

    A place belongs to the region of its nearest cell, and is left out if that has no distance. `exact` measures as the
    cells were measured, if that is known.
    """
    n_regions, n_bands = region.max() + 1, len(edges) - 1
    cells = Targets.of(xy)
    refine = _way_to_refine(xy, distance, cells) if exact is None else lambda probes, *_: exact(probes)
    distance, region = distance[cells.row], region[cells.row]
    # Each region has a first slot for what lies in no band.
    first_slot = region * (n_bands + 1) + 1
    slot_of_cell, leeway = first_slot + band_of(distance, edges), _to_nearest_edge(distance, edges)

    def count(lattice: _Lattice) -> tuple[int, Array]:
        probes = tissues.probes(lattice)
        gap, nearest = cells.nearest(probes)
        slot = slot_of_cell.take(nearest)
        # A distance changes by no more than the way moved, so the band is in doubt only near one of its edges.
        in_doubt = np.flatnonzero(leeway.take(nearest) < gap)
        cell = nearest[in_doubt]
        at_probe = refine(probes.take(in_doubt, axis=0), distance[cell], gap[in_doubt])
        slot[in_doubt] = first_slot[cell] + band_of(at_probe, edges)
        lowest = slot.min(initial=len(n_probes))
        return lowest, np.bincount(slot - lowest)

    area_per_probe = tissues.areas[image] / max(_FEWEST_PROBES, _PROBES_PER_CELL * len(xy))
    n_probes = np.zeros(n_regions * (n_bands + 1), np.int64)
    for lowest, counts in run(count, tissues.lattices(image, area_per_probe), "Measuring bands"):
        n_probes[lowest : lowest + len(counts)] += counts
    return area_per_probe * n_probes.reshape(n_regions, -1)[:, 1:]


def _to_nearest_edge(distance: Array, edges: Array) -> Array:
    return np.abs(distance - edges[np.searchsorted((edges[1:] + edges[:-1]) / 2, distance)])


def agrees(measure: Measure, xy: Array, distance: Array) -> bool:
    """Tell whether an image's cells have the distances that `measure` gives."""
    some = slice(None, None, 1 + len(xy) // _CELLS_TO_JUDGE)
    return bool((np.abs(measure(xy[some]) - distance[some]) <= _ROUNDING).all())


def _way_to_refine(xy: Array, distance: Array, cells: Targets) -> _Refine:
    """Return what gives a probe the distance that a cell in its place would have."""
    ordered = distance[cells.row]
    inner, outer = cells.only(ordered < 0), cells.only(ordered >= 0)
    # The distance to the nearest cell across a margin jumps there, while that to a polygon passes through zero.
    closest = np.sort(np.argpartition(np.abs(distance), min(_CELLS_TO_JUDGE, len(xy) - 1))[:_CELLS_TO_JUDGE])
    closest = closest[np.argsort(xy[closest, 0])]
    for own, other in ((closest[distance[closest] < 0], outer), (closest[distance[closest] > 0], inner)):
        if len(other.row):
            gap, across = other.nearest(xy[own])
            if (np.abs(distance[other.row[across]] - distance[own]) > gap + _ROUNDING).any():
                return partial(_across_margin, inner, outer)
    tree, is_signed = KDTree(xy, balanced_tree=False), len(inner.row) > 0
    return lambda probes, *_: _interpolate(tree, distance, probes, is_signed)


def _across_margin(inner: Targets, outer: Targets, probes: Array, of_cell: Array, gap: Array) -> Array:
    """Put each probe on its nearest cell's side, and measure to the nearest cell of the other."""
    found = np.empty(len(probes))
    # A hole is no margin, so a cell beyond one may be nearer than the distances around the probe allow.
    least, most = np.abs(of_cell) - gap, np.abs(of_cell) + gap
    for sign, is_own, other in ((-1, of_cell < 0, outer), (1, of_cell >= 0, inner)):
        own = np.flatnonzero(is_own)
        found[own] = sign * np.maximum(other.nearest(probes.take(own, axis=0), most[own])[0], least[own])
    return found


def _interpolate(tree: KDTree, distance: Array, probes: Array, is_signed: bool) -> Array:
    """Fit a plane to the cells around each probe, and keep its value within what each of those cells allows."""
    gaps, cells = tree.query(probes, k=np.arange(1, min(_CELLS_AROUND, tree.n) + 1))
    is_known = np.isfinite(distance[cells])
    gaps, cells = np.where(is_known, gaps, gaps[:, :1]), np.where(is_known, cells, cells[:, :1])
    known = distance[cells]

    # The nearest cells count the most, since further off the distance may be to another edge.
    weights = is_known / (gaps + _ROUNDING) ** _STEEPNESS
    weights /= weights.sum(axis=1, keepdims=True)
    offsets = tree.data[cells] - probes[:, None]
    middle = (weights[..., None] * offsets).sum(axis=1)
    centred = offsets - middle[:, None]
    weighted = (weights[..., None] * centred).swapaxes(1, 2)
    slope = np.linalg.solve(weighted @ centred + _RIDGE * np.eye(2), weighted @ known[..., None])[..., 0]
    on_plane = np.vecdot(weights, known) - np.vecdot(slope, middle)
    found = np.clip(on_plane, (known - gaps).max(axis=1), (known + gaps).min(axis=1))
    return found if is_signed else np.maximum(found, 0)  # An unsigned distance has no inside.
