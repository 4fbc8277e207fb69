"""A cohort's regions: images, tiles, or the levels of any column."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column, plain_column
from nichelink._data.factors import Factor, cross, factor, nest
from nichelink._data.outlines import Drawn, Outlines, Window, outlines_of
from nichelink._data.rcn_fits import FIT_SUFFIX, fits_of_rows, keys_with_fits
from nichelink._results.frames import plain
from nichelink._results.preparation import TileRecord
from nichelink._results.reading import find
from nichelink._spatial.rasters import boxes_of, only_areas, rectangle
from nichelink._spatial.sums import tissue_areas
from nichelink._spatial.territories import cell_areas, territories
from nichelink._spatial.windows import bounding_boxes, tile_grid
from nichelink._utils.groups import first_rows, group_rows, is_constant_within, run_starts
from nichelink._utils.names import unique_names
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

WINDOW_COLUMNS = ["x_min", "x_max", "y_min", "y_max"]

_ROUNDING = 1e-6
_TILE_NAME = re.compile(r".*_x\d+_y\d+")
_ROWS_IN_A_GLANCE = 1_000


class Regions(NamedTuple):
    """Regions, and their parts: a region that pools images has one part in each."""

    cells: Factor
    """Each cell's region."""
    part: Array
    """Each cell's part."""
    region: Array
    """Each part's region, in ascending order."""
    windows: Array
    """The box of each part's window."""
    shapes: Array | None = None
    """Each part's window as a shapely geometry, if it was asked for and may be other than its box."""
    is_stray: Array | None = None
    """The cells that count towards their region's make-up, but lie outside its window."""
    outlines: Outlines | None = None
    """The windows of the whole images, if they were found in full on the way."""


def region_of_rows(cohort: Cohort, by: str | None) -> Factor:
    """Name each row's region. A level that recurs is split by patient if it holds whole images, and else by image."""
    if by is None:
        return cohort.images
    level = factor(column(cohort.adata, by)).used()
    known = level.codes >= 0
    whole_images = not known.any() or is_constant_within(level.codes[known], cohort.images.codes[known])
    return nest(cohort.patients if whole_images else cohort.images, level)[0]


def find_regions(
    cohort: Cohort, by: str | None, *, placed: bool = True, window: Window = "box", shaped: bool = True
) -> Regions:
    """Group the cells by image, or by a column. Cells outside a user's polygons are in no region.

    Unless they are `placed`, the windows are NaN, and need no unit. Unless they are `shaped`, only their boxes are.
    """
    cells, tiling = region_of_rows(cohort, by), find(cohort.adata, by, TileRecord)
    outlines = in_full = None
    if placed and window == "tissue" and tiling is not None and tiling.outlines is not None:
        # The tiles' cells are all inside, and others may have been dropped since.
        outlines = Outlines(_stored_outlines(cohort, tiling), np.ones(len(cells.codes), bool))
    elif (placed and window == "tissue") or isinstance(window, Drawn):
        outlines = outlines_of(cohort, window, needs_voids=shaped)
        in_full = outlines if shaped else None
        if isinstance(window, Drawn):
            cells = Factor(np.where(outlines.inside, cells.codes, -1), cells.names).used()
    part, region = (cells.codes, np.arange(len(cells.names))) if by is None else cross(cells, cohort.images)[:2]
    if not placed or not len(region):
        return Regions(cells, part, region, np.full((len(region), 4), np.nan))
    squares = None if tiling is None else _squares(cohort, str(by), tiling, part, len(region))
    if outlines is None:
        windows = bounding_boxes(cohort.coordinates, part, len(region)) if squares is None else squares
        return Regions(cells, part, region, windows)

    image = cohort.images.codes[first_rows(part, len(region))]
    is_stray = _strays(outlines.inside, part, len(region))
    shapes = outlines.shapes[image]
    if tiling is not None and squares is not None:
        if isinstance(window, Drawn) and tiling.outlines is not None:
            shapes = _common(shapes, _stored_outlines(cohort, tiling)[image])
        shapes = _common(shapes, rectangle(squares))
    elif by is not None and not shaped:
        placed_part = part if is_stray is None else np.where(is_stray, -1, part)
        return Regions(
            cells, part, region, bounding_boxes(cohort.coordinates, placed_part, len(region)), None, is_stray
        )
    elif by is not None:
        shapes = _divided(cohort, outlines, part, image)
    return Regions(cells, part, region, _boxes(cohort, shapes, part), shapes, is_stray, in_full)


def _stored_outlines(cohort: Cohort, tiling: TileRecord) -> Array:
    """Return the outline from which each image's tiles were cut."""
    assert tiling.outlines is not None
    by_image = Drawn.of(tiling.outlines.unpacked()).by_image
    # Images are named by their patient only while ids recur, so a subset may have renamed them. Tiles keep their names.
    tile = factor(column(cohort.adata, tiling.wrote[0].removeprefix("obs/")))
    image_of_tile = plain(tiling.tiles).set_index("tile")["image"].reindex(tile.names).to_numpy()
    known = np.full(len(cohort.images.names), None, object)
    rows = np.flatnonzero(run_starts(tile.codes) & (tile.codes >= 0))
    known[cohort.images.codes[rows]] = image_of_tile[tile.codes[rows]]
    return np.array([by_image.get(name, shapely.Polygon()) for name in known], object)


def _squares(cohort: Cohort, by: str, tiling: TileRecord, part: Array, n_parts: int) -> Array:
    """Return the stored square of each part."""
    tiles = column(cohort.adata, by).iloc[first_rows(part, n_parts)].astype(str)
    squares = plain(tiling.tiles).set_index("tile").reindex(tiles)[WINDOW_COLUMNS].to_numpy()
    inwards = (bounding_boxes(cohort.coordinates, part, n_parts) - squares) * [1, -1, 1, -1]
    if not (inwards > -_ROUNDING).all():
        raise ValueError(f"The cells no longer lie in their tiles, or obs[{by!r}] was changed. Run nl.pp.tile again.")
    return squares


def _strays(inside: Array, part: Array, n_parts: int) -> Array | None:
    """Mark the cells outside the outline. A part with no others keeps them, and its window is empty."""
    if inside.all():
        return None
    has_tissue = np.zeros(n_parts + 1, bool)
    has_tissue[part[run_starts(part, inside) & inside]] = True
    outside = np.flatnonzero(~inside)
    is_stray = np.zeros(len(inside), bool)
    is_stray[outside] = has_tissue[part[outside]]
    return is_stray


def _common(shapes: Array, others: Array) -> Array:
    """Return the area that each shape shares with another."""
    common = np.empty(len(shapes), object)
    common[:] = run(lambda i: only_areas(shapely.intersection(shapes[i], others[i])), range(len(shapes)), "Cutting")
    return common


def _boxes(cohort: Cohort, shapes: Array, part: Array) -> Array:
    """Return the shapes' boxes. That of an empty one is the point at its first cell."""
    boxes = boxes_of(shapes)
    if (is_empty := np.isnan(boxes[:, 0])).any():
        boxes[is_empty] = cohort.coordinates[first_rows(part, len(shapes))[is_empty]][:, [0, 0, 1, 1]]
    return boxes


def _divided(cohort: Cohort, outlines: Outlines, part: Array, image: Array) -> Array:
    """Give each part the places in its image's outline that are nearest to its own cells."""
    shapes = outlines.shapes[image]
    cells = group_rows(np.where(outlines.inside, cohort.images.codes, -1), len(outlines.shapes))

    def divide(code: int) -> None:
        rows, parts = cells.of(code), np.flatnonzero(image == code)
        if len(parts) > 1 or (part[rows] != parts[0]).any():
            own = np.where(part[rows] < 0, -1, np.searchsorted(parts, part[rows]))
            shapes[parts] = territories(outlines.shapes[code], cohort.coordinates[rows, :2], own, len(parts))

    run(divide, np.unique(image).tolist(), "Dividing outlines")
    return shapes


def areas_of_cells(cohort: Cohort, regions: Regions, *, by_place: bool) -> Array:
    """Share each window's µm² among its cells: evenly, or `by_place`, to the nearest. Strays get none."""
    if regions.shapes is None:
        return tissue_areas(cohort.coordinates, cohort.rows_by_image)
    part = regions.part if regions.is_stray is None else np.where(regions.is_stray, -1, regions.part)
    shapes, cells = regions.shapes, group_rows(part, len(regions.region))
    areas = np.append(shapely.area(shapes) / np.diff(cells.offsets), 0)[part]

    def divide(code: int) -> None:
        areas[cells.of(code)] = cell_areas(shapes[code], cohort.coordinates.take(cells.of(code), axis=0))

    if by_place:
        run(divide, range(len(shapes)), "Dividing outlines")
    return areas


def require_tile_windows(cohort: Cohort, by: str | None) -> None:
    """Refuse tiles whose squares were lost. The boxes around their cells are smaller, and would change K."""
    if by is None or find(cohort.adata, by, TileRecord) is not None:
        return
    if all(map(_TILE_NAME.fullmatch, factor(column(cohort.adata, by)).names)):
        raise ValueError(
            f"The squares of the tiles in {by!r} were in uns[{by!r}], which anndata.concat drops. Run nl.pp.tile again."
        )


def make_tiles(cohort: Cohort, size: float, min_cells: int, outlines: Outlines) -> tuple[Regions, pd.DataFrame]:
    """Cut each image's window into squares, and describe those with enough cells. Cells outside it are in none."""
    image, names = cohort.images
    rows = slice(None) if outlines.inside.all() else outlines.inside
    codes = np.full(len(image), -1, np.int32)
    boxes = boxes_of(outlines.shapes)
    codes[rows], places, windows = tile_grid(cohort.coordinates[rows], image[rows], boxes, size, min_cells)
    shapes = _common(outlines.shapes[places[:, 0]], rectangle(windows))
    table = pd.DataFrame(windows, columns=WINDOW_COLUMNS)
    table.insert(0, "image", [names[i] for i in places[:, 0]])
    table.insert(0, "tile", unique_names(f"{names[i]}_x{across}_y{down}" for i, across, down in places.tolist()))
    table["n_cells"] = np.bincount(codes[codes >= 0], minlength=len(table))
    table["area"] = shapely.area(shapes)
    tiles = Factor(codes, list(table["tile"]))
    return Regions(tiles, codes, np.arange(len(table)), _boxes(cohort, shapes, codes), shapes), table


def _stored_values(values: pd.Series) -> Any:
    """Return a column as it is stored, which for most is a NumPy array."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.codes
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _is_constant(values: Any, first: Array, region: Array, is_start: Array) -> bool:
    """Tell whether each row has the value of its region's `first`, counting missing values as alike.

    `is_start` marks the rows whose region is not that of the row before.
    """

    def agree(rows: Array) -> bool:
        rows = rows[region[rows] >= 0]
        own, model = values[rows], values[first[region[rows]]]
        if is_plain:
            return bool(((own == model) | ((own != own) & (model != model))).all())
        return pd.Series(own, copy=False).equals(pd.Series(model, copy=False))

    is_plain = isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.itemsize <= 8
    # Most columns describe cells, which a glance at a few of them shows.
    if not agree(np.arange(0, len(region), max(1, len(region) // _ROWS_IN_A_GLANCE))):
        return False
    # A row that repeats the one before it needs no look.
    if is_plain:
        may_differ = run_starts(values.view(f"u{values.itemsize}"))
    elif isinstance(values.dtype, pd.StringDtype):
        may_differ = np.append(True, pd.array(values[1:] != values[:-1], "boolean").to_numpy(bool, na_value=True))
    else:
        may_differ = np.ones(len(region), bool)
    return agree(np.flatnonzero(is_start | may_differ))


def describe_regions(cohort: Cohort, cells: Factor, keys: Sequence[str] | None = None) -> pd.DataFrame:
    """Return a row per region, with its number of cells and each ``obs`` column that is the same for all of them."""
    first = first_rows(cells.codes, len(cells.names))
    is_start = run_starts(cells.codes)
    known = (cohort.design.patient_key, cohort.design.library_key if cells is cohort.images else None)
    columns = {}
    for key in cohort.adata.obs.columns if keys is None else dict.fromkeys([*cohort.design.columns(), *keys]):
        values = plain_column(cohort.adata, key)
        if key in known or _is_constant(_stored_values(values), first, cells.codes, is_start):
            columns[key] = values.array[first]
    for key in keys_with_fits(cohort.adata):
        columns[key + FIT_SUFFIX] = fits_of_rows(cohort.adata, key, first)
    starts = np.flatnonzero(is_start)
    run_lengths = np.diff(starts, append=len(is_start))
    sizes = np.bincount(cells.codes[starts].astype(np.int64) + 1, run_lengths, len(first) + 1)
    columns["n_cells"] = sizes[1:].astype(np.int64)
    return pd.DataFrame(columns, index=pd.Index(cells.names, dtype=object))
