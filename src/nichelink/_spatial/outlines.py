"""The outline of the tissue in one image, from its cells.

Stray cells are set aside. The rest get a convex envelope, which is their box if they fill its corners, and voids are
cut out of it. Every distance follows the spacing of the cells nearby.
"""

import numpy as np
import shapely

from nichelink._spatial.lattice import Lattice, affordable_step, box_of, nearest_cells, sort_into_lattice
from nichelink._spatial.rasters import contour, covered_nodes, only_areas, rectangle
from nichelink._spatial.strays import split_at_gulfs, with_jutting
from nichelink._spatial.surveys import FINEST_STEP, Survey, survey
from nichelink._spatial.voids import TISSUE, VOID, depth_in_tissue
from nichelink._spatial.windows import Window
from nichelink._utils.types import Array

_FEWEST_TO_OUTLINE = 12
"""Fewer cells show no shape, and get their box."""
_FRAGMENT_CELLS = 12
_FRAGMENT_SHARE = 0.2
"""A fragment of tissue has that many cells, or this share of a small image's."""

_STEPS_PER_GAP = 3
_MISSING_SPOT, _SPOT_MARGIN = 0.8, 0.54
"""In gaps: how far from any spot a void lies, and how far the tissue reaches beyond the spots."""

_OUTWARDS = np.array([-1, 1, -1, 1])


def find_outline(coordinates: Array, *, needs_voids: bool = True) -> tuple[shapely.Geometry, Array]:
    """Return the outline of an image's cells, seen from above, and whether each lies in it.

    A caller that only asks which cells are strays may spare the voids, which are much of the work.
    """
    xy = np.ascontiguousarray(coordinates[:, :2])
    if len(xy) < _FEWEST_TO_OUTLINE:
        return rectangle(box_of(xy)), np.ones(len(xy), bool)

    pieces = sorted(split_at_gulfs(xy), key=lambda piece: -len(piece[0]))
    fewest = min(_FRAGMENT_CELLS, int(_FRAGMENT_SHARE * len(xy)) + 1)
    inside, shapes, widest = np.zeros(len(xy), bool), [], 0.0
    for rows, own in pieces:
        if len(rows) < fewest:
            break
        # Whether a cell that was set aside is a stray depends on the voids.
        found = survey(own, widest, fewest, needs_voids or len(pieces) > 1)
        widest = found.widest  # The largest piece tells how sparse tissue can be.
        if not found.n_kept:
            continue
        inside[rows if len(pieces) > 1 else slice(None)] = found.is_kept
        shape = _around_spots(own[found.is_kept], found.box, found.spot_gap) if found.spot_gap else _around_cells(found)
        # Cells in one line have no area, and would vanish from a union.
        shapes.append(shape if len(pieces) == 1 or shape.area else rectangle(found.box + FINEST_STEP / 2 * _OUTWARDS))
    if not shapes:
        return rectangle(box_of(xy)), np.ones(len(xy), bool)

    outline = shapes[0] if len(shapes) == 1 else only_areas(shapely.union_all(shapes))
    if len(apart := (~inside).nonzero()[0]):
        # A lonely cell amid the tissue is no stray.
        inside[apart] = shapely.intersects_xy(outline, xy[apart])
    if coordinates.shape[1] == 3:
        inside = ~with_jutting(np.ascontiguousarray(coordinates[:, 2:]), ~inside)
    return outline, inside


def _around_cells(found: Survey) -> shapely.Geometry:
    """Return the cells' envelope less its voids."""
    x_min, x_max, y_min, y_max = found.box
    if len(found.hull):
        hull = shapely.polygons(found.hull[:, :2] * found.step + (x_min, y_min))
        envelope = shapely.clip_by_rect(hull, x_min, y_min, x_max, y_max)
    else:
        envelope = rectangle(found.box)
    if not len(found.depth):
        return envelope
    return only_areas(shapely.intersection(contour(found.depth, x_min, y_min, found.step), envelope))


def _around_spots(xy: Array, own_box: Window, gap: float) -> shapely.Geometry:
    """Give each spot its place on the grid. Even one that is missing leaves a hole."""
    outwards = gap * _OUTWARDS
    box = tuple(own_box + 1.5 * outwards)
    lattice = Lattice(*sort_into_lattice(xy, box, affordable_step(box, 4 * len(xy), gap / _STEPS_PER_GAP)))
    distance = np.sqrt(nearest_cells(lattice)[1])
    is_void = distance > _MISSING_SPOT * gap / lattice.step
    if not is_void[covered_nodes(rectangle(own_box), box, lattice.step, is_void.shape)].any():
        return rectangle(tuple(own_box + outwards / 2))
    state = np.where(is_void, VOID, TISSUE).astype(np.uint8)
    cleared = distance - np.float32(_SPOT_MARGIN * gap / lattice.step)
    return contour(depth_in_tissue(lattice, state, cleared), box[0], box[2], lattice.step)
