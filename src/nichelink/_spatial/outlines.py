"""The outline of the tissue in one image, from its cells.

Stray cells are set aside. The rest get a convex envelope, which is their box if they fill its corners, and voids are
cut out of it. Every distance follows the spacing of the cells nearby.
"""

from itertools import compress, islice, pairwise
from typing import NamedTuple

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


class _Piece(NamedTuple):
    """A piece of an image's tissue."""

    xy: Array
    found: Survey
    is_alone: bool
    """Whether the image has no other cells, not even strays beyond a gulf."""


def find_outline(coordinates: Array, *, needs_voids: bool = True) -> tuple[shapely.Geometry, Array]:
    """Do as `find_outlines`, for one image."""
    outlines, inside = find_outlines(coordinates, np.array([0, len(coordinates)]), needs_voids=needs_voids)
    return outlines[0], inside


def find_outlines(coordinates: Array, offsets: Array, *, needs_voids: bool = True) -> tuple[Array, Array]:
    """Return the outline of each image's cells, seen from above, and whether each cell lies in its own.

    Image i has the cells ``offsets[i]:offsets[i + 1]``. A caller that only asks which cells are strays may spare the
    voids, which are much of the work.
    """
    xy, inside = np.ascontiguousarray(coordinates[:, :2]), np.zeros(len(coordinates), bool)
    images = [slice(*ends) for ends in pairwise(offsets.tolist())]
    pieces = [_find_pieces(xy[cells], inside[cells], needs_voids) for cells in images]

    # shapely takes all the pieces at once, since each of its calls makes this thread queue for the GIL.
    shapes = iter(_around_pieces([piece for own in pieces for piece in own]))
    outlines = np.empty(len(images), object)
    for image, own in enumerate(pieces):
        if len(own) == 1:
            outlines[image] = next(shapes)
        elif own:
            outlines[image] = only_areas(shapely.union_all(list(islice(shapes, len(own)))))
        else:
            outlines[image], inside[images[image]] = rectangle(box_of(xy[images[image]])), True

    # A lonely cell amid the tissue is no stray.
    apart = np.flatnonzero(~inside)
    own_outlines = outlines[np.searchsorted(offsets, apart, side="right") - 1]
    shapely.prepare(own_outlines)
    inside[apart] = shapely.intersects_xy(own_outlines, xy[apart])
    if coordinates.shape[1] == 3:
        for cells in compress(images, pieces):
            inside[cells] = ~with_jutting(np.ascontiguousarray(coordinates[cells, 2:]), ~inside[cells])
    return outlines, inside


def _find_pieces(xy: Array, inside: Array, needs_voids: bool) -> list[_Piece]:
    """Survey one image, and mark the cells that it keeps in `inside`. Cells that show no shape give no pieces."""
    if len(xy) < _FEWEST_TO_OUTLINE:
        return []
    parts = sorted(split_at_gulfs(xy), key=lambda part: -len(part[1]))
    fewest = min(_FRAGMENT_CELLS, int(_FRAGMENT_SHARE * len(xy)) + 1)
    pieces, widest = [], 0.0
    for rows, own in parts:
        if len(own) < fewest:
            break
        # Whether a cell that was set aside is a stray depends on the voids.
        found = survey(own, widest, fewest, needs_voids or len(parts) > 1)
        widest = found.widest  # The largest piece tells how sparse tissue can be.
        if found.n_kept:
            inside[rows] = found.is_kept
            pieces.append(_Piece(own, found, is_alone=len(parts) == 1))
    return pieces


def _around_pieces(pieces: list[_Piece]) -> Array:
    """Return the shape of each."""
    shapes = _around_cells([piece.found for piece in pieces])
    for i, (xy, found, is_alone) in enumerate(pieces):
        if found.spot_gap:
            shapes[i] = _around_spots(xy[found.is_kept], found.box, found.spot_gap)
        # Cells in one line have no area, and would vanish from a union.
        if not is_alone and not shapes[i].area:
            shapes[i] = rectangle(found.box + FINEST_STEP / 2 * _OUTWARDS)
    return shapes


def _around_cells(surveys: list[Survey]) -> Array:
    """Return each one's envelope less its voids."""
    shapes = rectangle(np.array([found.box for found in surveys]).reshape(-1, 4))
    if with_hull := [i for i, found in enumerate(surveys) if len(found.hull)]:
        shapes[with_hull] = _hulls_in_boxes([surveys[i] for i in with_hull])
    if with_voids := [i for i, found in enumerate(surveys) if len(found.depth)]:
        tissues = [_without_voids(surveys[i]) for i in with_voids]
        for i, shape in zip(with_voids, shapely.intersection(tissues, shapes[with_voids]), strict=True):
            shapes[i] = only_areas(shape)
    return shapes


def _hulls_in_boxes(surveys: list[Survey]) -> list[shapely.Geometry]:
    boxes = [(x_min, y_min, x_max, y_max) for x_min, x_max, y_min, y_max in (found.box for found in surveys)]
    corners = [found.hull[:, :2] * found.step + box[:2] for found, box in zip(surveys, boxes, strict=True)]
    ring = np.repeat(np.arange(len(corners)), [len(own) for own in corners])
    hulls = shapely.polygons(shapely.linearrings(np.concatenate(corners), indices=ring))
    return [shapely.clip_by_rect(hull, *box) for hull, box in zip(hulls, boxes, strict=True)]


def _without_voids(found: Survey) -> shapely.Geometry:
    x_min, _, y_min, _ = found.box
    return contour(found.depth, x_min, y_min, found.step)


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
