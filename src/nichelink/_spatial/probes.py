"""Evenly spread points in the tissue, and the cell and the band that each belongs to."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy import uint64

from nichelink._spatial.polygons import Polygons, one_run
from nichelink._spatial.rasters import fills_box
from nichelink._spatial.targets import Targets, n_below, nearest_to, start_sweep
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import chunks
from nichelink._utils.types import Array

_PROBES_AT_ONCE = 50_000
_GOLDEN_RATIO = (1 + np.sqrt(5)) / 2


class Stretch(NamedTuple):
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

    def stretches(self, image: int, area_per_probe: float) -> list[Stretch]:
        """Cut the probing of an image into tasks."""
        tasks = []
        for piece in range(self._first_piece[image], self._first_piece[image + 1]):
            left, low, right, high = self._boxes[piece]
            length = (right - left) * (high - low) / area_per_probe
            tasks += [Stretch(piece, length, some) for some in chunks(round(length), _PROBES_AT_ONCE)]
        return tasks

    def probes(self, stretch: Stretch) -> Array:
        """Return points of a golden lattice, whose rows, unlike a grid's, never run along a straight margin."""
        left, low, right, high = self._boxes[stretch.piece]
        step = np.arange(stretch.steps.start + 0.5, stretch.steps.stop)
        turns = step * _GOLDEN_RATIO
        points = np.empty((len(step), 2))
        points[:, 0] = left + (right - left) * step / stretch.length
        points[:, 1] = low + (high - low) * (turns - np.floor(turns))
        if self._is_box[stretch.piece]:
            return points
        return points.compress(self._polygons.contains(*one_run(points, stretch.piece)), axis=0)


class Cells(NamedTuple):
    """An image's cells, as probes meet them. The arrays are in the order of `all`."""

    all: Targets
    inner: Targets
    outer: Targets
    distance: Array
    first_slot: Array
    """Each region has a slot for each band, of which this is the first, and before them one for what lies in none."""
    slot: Array
    leeway: Array
    """From the distance to the nearest edge of a band."""


def place_probes(cells: Cells, probes: Array, edges: Array, at_margin: bool) -> tuple[Array, Array]:
    """Return each probe's slot, and whether it is still in doubt. If so, it has the first slot of its region.

    `at_margin`, the distances are to the nearest cell of the other side, and no doubt is left.
    """
    slots, in_doubt = np.empty(len(probes), np.int64), np.zeros(len(probes), bool)
    if len(probes):
        _place(cells, probes, edges, at_margin, np.empty((3, len(cells.all.bounds)), np.int64), slots, in_doubt)
    return slots, in_doubt


@kernel(allocates=False)
def _place(
    cells: Cells, probes: Array, edges: Array, at_margin: bool, cursors: Array, slots: Array, in_doubt: Array
) -> None:
    start_sweep(cells.all, cursors[0], probes[0, 0])
    start_sweep(cells.inner, cursors[1], probes[0, 0])
    start_sweep(cells.outer, cursors[2], probes[0, 0])
    for probe in range(len(probes)):
        x, y = probes[probe, 0], probes[probe, 1]
        gap, nearest = nearest_to(cells.all, cursors[0], x, y, np.inf)
        cell = uint64(nearest)
        # A distance changes by no more than the way moved, so the band is in doubt only near one of its edges.
        if not cells.leeway[cell] < gap:
            slots[probe] = cells.slot[cell]
        elif not at_margin:
            slots[probe], in_doubt[probe] = cells.first_slot[cell], True
        else:
            # The probe is on its nearest cell's side. A hole is no margin, so a cell beyond one may be nearer than the
            # distances around the probe allow.
            least, most = abs(cells.distance[cell]) - gap, abs(cells.distance[cell]) + gap
            if cells.distance[cell] < 0:
                distance = -max(nearest_to(cells.outer, cursors[2], x, y, most)[0], least)
            else:
                distance = max(nearest_to(cells.inner, cursors[1], x, y, most)[0], least)
            n_passed = n_below(edges, np.nextafter(distance, np.inf))  # A band includes its lower edge.
            slots[probe] = cells.first_slot[cell] + (n_passed - 1 if n_passed < len(edges) else -1)
