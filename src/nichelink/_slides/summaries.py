"""What the tools that summarise regions share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Labels
from nichelink._data.neighbors import read_graph
from nichelink._data.outlines import Window, outlines_of
from nichelink._data.region_sizes import SIZE_COLUMN
from nichelink._data.regions import (
    Regions,
    areas_of_cells,
    describe_regions,
    find_regions,
    make_tiles,
    require_tile_windows,
)
from nichelink._results.record import Record
from nichelink._results.writing import write
from nichelink._slides.joining import RegionRows
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source, as_slide_list
from nichelink._spatial.edges import Correction
from nichelink._spatial.rasters import fills_box
from nichelink._spatial.sums import RegionSums
from nichelink._spatial.windows import sides
from nichelink._utils.checks import require_room
from nichelink._utils.groups import group_means
from nichelink._utils.types import Array

TILE = "tile"
_MIN_TILE_CELLS = 100


class _Piece(NamedTuple):
    regions: pd.DataFrame
    centers: Array
    reach: float
    values: list[Array]


@dataclass(frozen=True)
class Summary:
    """A statistic of regions, and how to feed it."""

    description: str
    statistic: Callable[[RegionSums], Sequence[Array]] | None
    """Returns arrays with the regions on axis 0. Without one, `more_columns` gives them all."""
    labels: Callable[[Cohort], Labels]
    radii: Array
    n_values: int
    """Per region, to refuse a result that is too large."""
    by: str | None = None
    tile_size: float | None = None
    correction: Correction = "none"
    window: Window = "box"
    areas: Literal["none", "even", "by place"] = "none"
    """How a window's area is shared among its cells, as the value "area" of each."""
    needs_2d: str = ""
    """The statistic that does."""
    edge_radii: Sequence[float] = ()
    """Radii that some window must have room for."""
    per_cell: Callable[[Cohort], dict[str, Any]] | None = None
    obs_keys: Sequence[str] | None = None
    connectivity_key: str | None = None
    more_columns: Callable[[Cohort, sparse.csr_array, Regions], Sequence[Array]] | None = None
    """From a piece's labels and regions, columns to add to each of the statistic's arrays."""
    keeps_sizes: bool = False
    """Whether the table tells each region's size, for tests and models to allow for."""

    def _regions(self, cohort: Cohort) -> Regions:
        if self.needs_2d and cohort.coordinates.shape[1] != 2:
            raise ValueError(f"{self.needs_2d} is defined in 2D, but the coordinates are 3D. Drop z, or leave it out.")
        if self.tile_size is not None:
            tiles = make_tiles(cohort, self.tile_size, _MIN_TILE_CELLS, outlines_of(cohort, self.window))[0]
            return tiles._replace(shapes=None) if self.window == "box" else tiles
        if self.edge_radii:
            require_tile_windows(cohort, self.by)
        placed, shaped = not _is_unplaced(cohort, self.connectivity_key), bool(self.edge_radii) or self.areas != "none"
        return find_regions(cohort, self.by, placed=placed, window=self.window, shaped=shaped)

    def _require_room(self, n_regions: int) -> None:
        require_room(
            8 * n_regions * self.n_values,
            f"{self.n_values:,} values for each of {n_regions:,} regions",
            "Use fewer labels, radii, families or regions",
        )

    def _require_reach(self, reach: float) -> None:
        if max(self.edge_radii, default=0) > reach:
            raise ValueError(
                f"A radius of {max(self.edge_radii):g} µm is too large for every window: K is defined up to half the "
                f"shorter side, which is at most {reach:.4g} µm here. Use smaller radii or larger regions."
            )

    def _of_piece(self, cohort: Cohort, whole: bool) -> _Piece:
        regions = self._regions(cohort)
        if not len(regions.region):
            return _Piece(pd.DataFrame(), np.empty((0, 2)), 0, [])
        reach = sides(regions.windows).min(axis=1).max() / 2
        self._require_room(len(regions.cells.names))
        if whole:
            self._require_reach(reach)
        keys = (
            None if self.obs_keys is None else [*self.obs_keys, *([self.by] if self.by and not self.tile_size else [])]
        )
        described = describe_regions(cohort, regions.cells, keys)
        if self.tile_size is not None:
            described[TILE] = pd.Categorical(described.index, described.index)
        middles = (regions.windows[:, ::2] + regions.windows[:, 1::2]) / 2
        of_windows = np.column_stack([sides(regions.windows).prod(axis=1), middles])
        if len(of_windows) > len(described):
            of_windows = group_means(of_windows, regions.region, len(described))
        if self.keeps_sizes:
            described[SIZE_COLUMN] = of_windows[:, 0]
        return _Piece(described, of_windows[:, 1:], reach, self._values(cohort, regions))

    def _values(self, cohort: Cohort, regions: Regions) -> list[Array]:
        members = self.labels(cohort).members
        more = [] if self.more_columns is None else list(self.more_columns(cohort, members, regions))
        if self.statistic is None:
            return more
        per_cell = self.per_cell(cohort) if self.per_cell else {}
        if self.areas != "none":
            per_cell["area"] = areas_of_cells(cohort, regions, by_place=self.areas == "by place")
        sums = region_sums(cohort, members, regions, self.radii, self.connectivity_key)
        values = replace(sums, correction=self.correction, per_cell=per_cell).map(self.statistic, self.description)
        for i, columns in enumerate(more):
            values[i] = np.hstack([values[i], columns])
        return values

    def run(self, slides: Slides) -> tuple[RegionRows, list[Array]]:
        """Return the regions, and each of the statistic's arrays for all of them."""
        self._require_room(1)
        whole = slides.cohort is not None and len(slides.rows) == 1
        pieces = slides.map(lambda cohort: self._of_piece(cohort, whole), self.description)
        table, order = slides.region_rows([piece.regions for piece in pieces], TILE if self.tile_size else self.by)
        self._require_reach(max(piece.reach for piece in pieces))
        self._require_room(table.n_obs)
        if not np.isnan(centers := np.vstack([piece.centers for piece in pieces])).all():
            table.obsm["spatial"] = centers[order]
        by_piece = [piece.values for piece in pieces if piece.values]
        return table, [_in_order([values.pop(0) for values in by_piece], order) for _ in range(len(by_piece[0]))]


def _in_order(pieces: list[Array], order: Array) -> Array:
    """Join the pieces' rows in some order. Each is let go once it has been moved, so the result is never held twice."""
    if len(pieces) == 1 and (np.diff(order) > 0).all():
        return pieces[0]
    joined = np.empty((len(order), *pieces[0].shape[1:]), pieces[0].dtype)
    place, stop = np.argsort(order), len(order)
    while pieces:
        values = pieces.pop()
        joined[place[stop - len(values) : stop]] = values
        stop -= len(values)
    return joined


def _is_unplaced(cohort: Cohort, connectivity_key: str | None) -> bool:
    """Tell whether a graph is all that is known of where the cells lie."""
    return connectivity_key is not None and cohort.design.microns_per_unit is None


def region_sums(
    cohort: Cohort, members: sparse.csr_array, regions: Regions, radii: Array, connectivity_key: str | None
) -> RegionSums:
    """Return a piece's cells in their regions, with neighbours within radii or along a graph."""
    graph = None if connectivity_key is None else read_graph(cohort, connectivity_key)
    coordinates = np.empty((len(regions.part), 0)) if _is_unplaced(cohort, connectivity_key) else cohort.coordinates
    shapes = None if regions.shapes is None else np.where(fills_box(regions.shapes), np.array(None), regions.shapes)
    sums = RegionSums(coordinates, members, regions.part, regions.region, regions.windows, radii, graph=graph)
    grouped = cohort.rows_by_image if regions.part is cohort.images.codes else None
    return replace(sums, shapes=shapes, is_stray=regions.is_stray, grouped=grouped)


def store_summary(
    data: Source,
    table_key: str | None,
    key: str,
    record: Record,
    regions: AnnData | RegionRows,
    *,
    copy: bool,
    **entries: Any,
) -> Any:
    """Write to a table in memory. Stores are never changed, so for them the table of regions is returned."""
    if as_slide_list(data):
        table = regions.table() if isinstance(regions, RegionRows) else regions
        return write(table, None, key, record, copy=True, **entries)
    return write(data, table_key, key, record, copy=copy, **entries)
