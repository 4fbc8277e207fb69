"""Connected patches in which some cells, the members, make up the tissue."""

import numpy as np
import shapely
from scipy import special
from scipy.spatial import Delaunay, QhullError

from nichelink._spatial.counts import count_indexed
from nichelink._spatial.index import Index, index_in_order, visit_images
from nichelink._spatial.polygons import Polygons, one_run
from nichelink._utils.groups import Groups, group_rows, indicator, run_starts
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

_WIDER_DISCS = np.array([2.0, 4.0])
"""In radii. In sparse tissue, only these can show that a patch is no chance."""
_CHANCE = 1e-6
"""For one disc. It is so low because an image has thousands."""
_MAJORITY = 0.5
_WIDEST_FILLED_HOLE = 1.5
"""In radii, from its middle to its rim."""
_STEPS_IN_A_QUARTER_CIRCLE = 4


def find_patches(
    xy: Array, images: Groups, is_member: Array, radius: float, min_share: float, min_cells: int
) -> tuple[Array, Array, Array]:
    """Return the patches as polygons, each one's image, and each cell's patch or -1. An image's largest comes first."""
    in_patch, is_beyond_chance = np.empty((2, len(xy)), bool)

    def mark(batch: Groups) -> None:
        index, rows = index_in_order(xy, batch)
        marks = _crowded_members(index, batch.offsets, is_member[rows], radius, min_share)
        in_patch[rows], is_beyond_chance[rows] = marks

    def outline(image: int) -> Array:
        rows = images.of(image)
        return _enclose(xy[rows[in_patch[rows]]], radius)

    visit_images(mark, images, "Finding structures")
    promising = np.flatnonzero(np.logical_or.reduceat(is_beyond_chance[images.rows], images.offsets[:-1]))
    outlines = run(outline, promising.tolist(), "Outlining structures")
    patches = np.concatenate([np.empty(0, object), *outlines])
    home = np.repeat(promising, [len(each) for each in outlines])
    of_cell = patch_of(xy, images, patches, home)

    def count(cells: Array) -> Array:
        return np.bincount(of_cell[cells] + 1, minlength=len(patches) + 1)[1:]

    kept = np.flatnonzero((count(is_member) >= min_cells) & (count(is_beyond_chance) > 0))
    kept = kept[np.lexsort([-shapely.area(patches[kept]), home[kept]])]
    number = np.full(len(patches) + 1, -1, np.int32)
    number[kept] = np.arange(len(kept))
    return patches[kept], home[kept], number[of_cell]


def patch_of(xy: Array, images: Groups, patches: Array, home: Array) -> Array:
    """Return the patch in which each cell lies, or -1. `home` has each patch's image."""
    found = np.full(len(xy), -1, np.int32)
    polygons, boxes = Polygons(patches), shapely.bounds(patches)
    patches_of = group_rows(home, len(images.offsets) - 1)

    def place(image: int) -> None:
        rows = images.of(image)
        rows = rows[np.argsort(xy[rows, 0])]
        points = xy.take(rows, axis=0)
        x, y = points.T[:2].copy()
        for patch in patches_of.of(image).tolist():
            left, low, right, high = boxes[patch]
            start, stop = x.searchsorted(left), x.searchsorted(right, "right")
            in_box = start + np.flatnonzero((y[start:stop] >= low) & (y[start:stop] <= high))
            found[rows[in_box[polygons.contains(*one_run(points.take(in_box, axis=0), patch))]]] = patch

    run(place, np.flatnonzero(np.diff(patches_of.offsets)).tolist(), "Placing cells")
    return found


def _crowded_members(
    index: Index, offsets: Array, is_member: Array, radius: float, min_share: float
) -> tuple[Array, Array]:
    """Mark the members that outline the patches, and those around which there are too many for chance.

    The cells are in search order, where image i has ``offsets[i]:offsets[i + 1]``.
    """

    def share_in_image(flag: Array, among: Array) -> Array:
        """Return for each cell the share of some cells of its image that have the flag."""
        n_flagged, n_all = (np.add.reduceat(each, offsets[:-1], dtype=np.int64) for each in (flag & among, among))
        return np.repeat(n_flagged / np.maximum(n_all, 1), np.diff(offsets))

    def count_around(flag: Array, radii: Array) -> tuple[Array, Array]:
        """Return cells × radii of the cells with the flag, and of all cells. Each counts itself too."""
        counts = np.zeros((len(flag), len(radii), 2), np.int32)
        count_indexed(index, indicator(flag.astype(np.int8), 2), radii, counts)
        return counts[..., 1] + flag[:, None], counts[..., 0] + counts[..., 1] + 1

    n_members, n_cells = count_around(is_member, np.array([radius]))
    share = (n_members / n_cells)[:, 0]
    is_core = is_member & (share >= min_share)
    if not is_core.any():
        return is_core, is_core

    # A disc on a patch's rim lies half outside it, and so has a share between the patch's and that of the rest.
    n_cores = count_around(is_core, np.array([radius]))[0][:, 0]
    share_on_rim = (min_share + share_in_image(is_member, among=n_cores == 0)) / 2
    is_rim = is_member & (n_cores > 0) & (share >= share_on_rim)

    # A scan of discs against members that are dealt at random. An image may lie wholly within one patch, so a clear
    # majority is never put down to chance.
    by_chance = np.minimum(share_in_image(is_member, among=np.ones_like(is_member))[is_core], _MAJORITY)
    wider = count_around(is_member, radius * _WIDER_DISCS)
    n_members, n_cells = (np.hstack([a[is_core], b[is_core]]) for a, b in zip((n_members, n_cells), wider, strict=True))
    tails = _binomial_tails(n_members - 1, n_cells - 1, by_chance)  # The centre is no evidence.
    is_beyond_chance = is_core.copy()
    is_beyond_chance[is_core] = ((tails < _CHANCE) & (n_members / n_cells >= min_share)).any(axis=1)
    return is_core | is_rim, is_beyond_chance


def _binomial_tails(n_hits: Array, n_trials: Array, chance: Array) -> Array:
    """Return cells × discs of the chance of at least as many hits. Few cases differ, and each is worked out once."""
    chances, which = np.unique(chance, return_inverse=True)
    sizes = (len(chances), *[int(n_trials.max()) + 1] * 2)
    cases, position = np.unique(np.ravel_multi_index((which[:, None], n_trials, n_hits), sizes), return_inverse=True)
    which, trials, hits = np.unravel_index(cases, sizes)
    return special.bdtrc(hits - 1, trials, chances[which])[position]


def _enclose(xy: Array, radius: float) -> Array:
    """Return the polygons that cells cover when those within the radius of each other are joined into triangles."""
    # Sorted, so that the order of the table's rows decides no tie. Complex numbers sort far faster than rows.
    points = np.sort(xy[:, 0] + 1j * xy[:, 1])
    points = points[run_starts(points)]
    xy = np.column_stack([points.real, points.imag])
    try:
        mesh = Delaunay(xy - xy.mean(axis=0))
    except QhullError:  # The cells lie on one line.
        return np.empty(0, object)
    corners = xy[mesh.simplices]
    # Side k of a triangle faces its corner k, as its neighbour k does.
    starts, ends = np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1)
    lengths = np.linalg.norm(ends - starts, axis=2)
    is_kept = (lengths <= radius).sum(axis=1) >= 2
    if not is_kept.any():
        return np.empty(0, object)

    has_kept_neighbor = np.append(is_kept, False)[mesh.neighbors]  # On the hull, the neighbour is -1.
    triangle, side = np.nonzero(is_kept[:, None] & ~has_kept_neighbor)
    borders = shapely.linestrings(np.stack([starts[triangle, side], ends[triangle, side]], axis=1))
    faces = shapely.get_parts(shapely.polygonize(borders))
    # The holes are faces too, but hold no kept triangle.
    middles = shapely.STRtree(shapely.points(corners[triangle].mean(axis=1)))
    covered = faces[np.unique(middles.query(faces, predicate="contains")[0])]

    # The outermost cells reach beyond their centres, by half the way to a neighbour.
    half_gap = np.median(lengths[is_kept].min(axis=1)) / 2
    # Growing further and shrinking back closes the notches between single cells.
    grown = shapely.buffer(covered, half_gap + radius / 2, quad_segs=_STEPS_IN_A_QUARTER_CIRCLE)
    padded = shapely.union_all(shapely.buffer(grown, -radius / 2, quad_segs=_STEPS_IN_A_QUARTER_CIRCLE))
    largest_filled = np.pi * (_WIDEST_FILLED_HOLE * radius) ** 2
    filled = [_without_small_holes(polygon, largest_filled) for polygon in shapely.get_parts(padded)]
    return shapely.get_parts(shapely.union_all(filled))  # A filled hole takes in any island.


def _without_small_holes(polygon: shapely.Polygon, largest: float) -> shapely.Polygon:
    holes = [ring for ring in polygon.interiors if shapely.Polygon(ring).area > largest]
    return shapely.Polygon(polygon.exterior, holes)
