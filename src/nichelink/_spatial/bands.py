"""The area of the tissue in bands of a signed distance.

The tissue is covered with evenly spread probes. Where there is no polygon to measure from, as for a margin or a user's
own distance, each probe's distance is worked out from those of the cells around it.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.spatial import KDTree

from nichelink._spatial.probes import Cells, Stretch, Tissues, place_probes
from nichelink._spatial.targets import Targets
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

_PROBES_PER_CELL = 3
_FEWEST_PROBES = 20_000
_CELLS_AROUND = 10
_STEEPNESS = 4
_CELLS_TO_JUDGE = 200
_ROUNDING = 1.0
"""In µm. A user's distances may be whole numbers."""
_RIDGE = 1e-6
"""In µm². It lets a plane be fitted to cells that lie on one line."""


Measure: TypeAlias = Callable[[Array], Array]
"""Gives the signed distances of points."""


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
    cells = _prepare(xy, distance, region, edges)
    measure = exact
    if measure is None and not _jumps_at_zero(xy, distance, cells):
        measure = partial(_interpolate, KDTree(xy, balanced_tree=False), distance, len(cells.inner.row) > 0)

    def count(stretch: Stretch) -> tuple[int, Array]:
        probes = tissues.probes(stretch)
        slot, in_doubt = place_probes(cells, probes, edges, at_margin=measure is None)
        if measure is not None:
            slot[in_doubt] += band_of(measure(probes.compress(in_doubt, axis=0)), edges)
        lowest = slot.min(initial=len(n_probes))
        return lowest, np.bincount(slot - lowest)

    area_per_probe = tissues.areas[image] / max(_FEWEST_PROBES, _PROBES_PER_CELL * len(xy))
    n_probes = np.zeros(n_regions * (n_bands + 1), np.int64)
    for lowest, counts in run(count, tissues.stretches(image, area_per_probe), "Measuring bands"):
        n_probes[lowest : lowest + len(counts)] += counts
    return area_per_probe * n_probes.reshape(n_regions, -1)[:, 1:]


def _prepare(xy: Array, distance: Array, region: Array, edges: Array) -> Cells:
    cells = Targets.of(xy)
    distance, first_slot = distance[cells.row], region[cells.row] * len(edges) + 1
    nearest_edge = edges[np.searchsorted((edges[1:] + edges[:-1]) / 2, distance)]
    return Cells(
        all=cells,
        inner=cells.only(distance < 0),
        outer=cells.only(distance >= 0),
        distance=distance,
        first_slot=first_slot,
        slot=first_slot + band_of(distance, edges),
        leeway=np.abs(distance - nearest_edge),
    )


def agrees(measure: Measure, xy: Array, distance: Array) -> bool:
    """Tell whether an image's cells have the distances that `measure` gives."""
    some = slice(None, None, 1 + len(xy) // _CELLS_TO_JUDGE)
    return bool((np.abs(measure(xy[some]) - distance[some]) <= _ROUNDING).all())


def _jumps_at_zero(xy: Array, distance: Array, cells: Cells) -> bool:
    """Tell the distance to the nearest cell across a margin from that to a polygon, which passes through zero."""
    closest = np.argpartition(np.abs(distance), min(_CELLS_TO_JUDGE, len(xy) - 1))[:_CELLS_TO_JUDGE]
    closest = closest[np.argsort(xy[closest, 0])]
    inner, outer = closest[distance[closest] < 0], closest[distance[closest] > 0]
    for own, other in ((inner, cells.outer), (outer, cells.inner)):
        if len(other.row):
            gap, across = other.nearest(xy[own])
            if (np.abs(distance[other.row[across]] - distance[own]) > gap + _ROUNDING).any():
                return True
    return False


def _interpolate(tree: KDTree, distance: Array, is_signed: bool, probes: Array) -> Array:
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
