"""Split a tissue microarray into its cores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.arrays import array_cohort
from nichelink._data.cohort import Cohort
from nichelink._data.spacing import spacing_of
from nichelink._results.arrays import DearrayParams, DearrayRecord
from nichelink._results.design import declared_design, recorded
from nichelink._results.frames import as_categorical, safe_name
from nichelink._results.keys import check_key
from nichelink._results.reading import find
from nichelink._results.tables import is_spatialdata, table_of
from nichelink._results.writing import Edits, write
from nichelink._slides.arrays import cells_of_stores
from nichelink._slides.sources import Source, as_slide_list
from nichelink._spatial.array_cores import Cores, find_cores, projected
from nichelink._spatial.array_fits import Grid, Turn, in_pitches, numbered, only_fit
from nichelink._tables.layout_grids import Layout, letters
from nichelink._tables.layouts import Sheet, read_layouts
from nichelink._tables.names import tidy_names
from nichelink._utils.checks import require_choice, require_count, require_key, require_positive, warn
from nichelink._utils.groups import group_means
from nichelink._utils.parallel import with_progress
from nichelink._utils.types import Array, Data

_USUAL_DIAMETER = 600
_MOST_DEBRIS = 0.3
"""Of a slide's cells."""
_NOTABLE_DEBRIS = 0.25
"""Of a usual core's cells."""


def dearray(
    data: Source,
    *,
    layout: "Sheet | Mapping[str, Sheet] | None" = None,
    sheet: str | None = None,
    slide_key: str | None = None,
    rotate: float | Mapping[str, float] | None = None,
    flip: bool | Mapping[str, bool] = False,
    diameter: float | None = None,
    min_cells: int = 30,
    drop_debris: bool = False,
    table_key: str | None = None,
    key_added: str = "core",
    copy: bool = False,
) -> "Data | None":
    """Split a tissue microarray into cores, named by row and column, and give each its patient from a layout.

    Only the unit must be known. With y pointing down, as in an image, ``A1`` is at the top left.
    Check the result with :func:`~nichelink.pl.dearray`. See :doc:`/methods/dearray`.

    Parameters
    ----------
    data
        A cell table with positions on the slide, or a list of per-slide stores.
    layout
        A text file, workbook or DataFrame: a grid of patients' ids, or a long table with ``core``, or ``row`` and
        ``column``. For several slides, a dict by slide, a sheet for each, or a column ``slide``.
    sheet
        The workbook's sheet.
    slide_key
        The ``obs`` column of the slide. By default, the declared images, or else those that the reader named.
    rotate
        The degrees by which to turn the image clockwise, so that it looks like the layout, or a dict by slide.
        A tilt of under 45° is found without it. Pass 0 to confirm that the slide lies as drawn.
    flip
        Swap the image's left and right before turning it, or a dict by slide.
    diameter
        A core's width in µm. By default it is measured, which can fail if most cores are in pieces.
    min_cells
        Fewer cells are debris.
    drop_debris
        Remove the cells that are in no core.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``obs[key_added]``, which is missing for debris, and starts with the slide if there are several. A grid
    gives ``obs["patient"]``, and a long table its other columns. :func:`~nichelink.get.cores` lists the cores.
    Stores are never changed, so for them it returns one cell table, with their ``obs`` and positions but no ``X``.

    Examples
    --------
    >>> slide = nl.datasets.simulate_array()
    >>> layout = pd.DataFrame([["P1", "P1", "P2", "P2"], ["P3", "P3", "P4", "P4"], ["P5", "P5", "P6", None]])
    >>> nl.pp.dearray(slide, layout=layout, drop_debris=True)
    >>> nl.pp.setup(slide, library_key="core", patient_key="patient")
    >>> slide.obs["core"].nunique(), slide.obs["patient"].nunique()
    (11, 6)
    """
    require_count("min_cells", min_cells, 1)
    if diameter is not None:
        require_positive("diameter", diameter)
    if files := as_slide_list(data):
        table = cells_of_stores(replace(files, table_key=table_key or files.table_key), slide_key)
        data, table_key, slide_key, copy = table, None, None, False
    adata = table_of(data, table_key)
    _require_not_declared(adata, key_added)
    cohort = array_cohort(data, table_key, slide_key)
    slide_key, slides = cohort.design.library_key, cohort.images.names
    check_key(data, table_key, key_added, DearrayRecord, [slide_key])
    turns = _turns(rotate, flip, slides)
    layouts = {} if layout is None else read_layouts(layout, slides, slide_key, sheet)
    points = cohort.coordinates[:, :2]
    spacing_of(cohort).require_unit(_USUAL_DIAMETER)

    of_cell, n_listed = np.full(adata.n_obs, -1, np.int32), 0
    tables, sheets, angles = [], [], []
    by_slide = cohort.rows_by_image
    for code, slide in with_progress(enumerate(slides), len(slides), "Finding cores"):
        rows = by_slide.of(code)
        where = f"the slide {slide!r}" if slide_key else "the slide"
        own = points.take(rows, axis=0)
        cores = _split(own, turns[slide], min_cells, diameter, where)
        table, values, position = _describe(cores, own, layouts.get(slide), turns[slide], where)
        of_cell[rows] = np.append(position + n_listed, -1)[cores.of_cell]
        n_listed += len(table)
        table.insert(1, "slide", slide)
        tables.append(table.assign(core=f"{slide}_" + table["core"]) if len(slides) > 1 else table)
        sheets.append(values)
        angles.append(cores.angle)

    table = pd.concat(tables, ignore_index=True)
    brought = _as_columns(sheets, data, cohort, key_added)
    obs = {key_added: as_categorical(table["core"]), **brought}
    obs = {name: _of_cells(values, of_cell) for name, values in obs.items()}
    params = DearrayParams(
        layout=[each.name for each in layouts.values()] or None,
        sheet=sheet,
        slide_key=slide_key,
        rotate=[turn.degrees for turn in turns.values()],
        flip=[turn.flip for turn in turns.values()],
        diameter=diameter,
        min_cells=min_cells,
        drop_debris=drop_debris,
    )
    table = table.assign(**{f"layout_{i}": values for i, values in enumerate(brought.values())})
    record = DearrayRecord(params=params, slides=slides, angles=angles, cores=table, layout_columns=list(brought))
    edits = Edits(keep=of_cell >= 0 if drop_debris else None)
    written = write(data, table_key, key_added, record, copy=copy, obs=obs, edits=edits)
    return adata if files else written


def _require_not_declared(adata: AnnData, key: str) -> None:
    design, earlier = declared_design(adata), find(adata, key, DearrayRecord)
    if design and earlier and not {key, *earlier.layout_columns}.isdisjoint(design.columns()):
        raise ValueError(
            f"The design rests on the earlier {key!r}. To find the cores anew, first run nl.pp.setup(data, "
            f"library_key={earlier.params.slide_key!r}, patient_key=None), and afterwards make all results again."
        )


def _turns(rotate: Any, flip: Any, slides: list[str]) -> dict[str, Turn]:
    def by_slide(given: Any, name: str, default: object) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            return dict.fromkeys(slides, given)
        for slide in given:
            require_key(str(slide), slides, f"the slides, as a key of `{name}`")
        return dict.fromkeys(slides, default) | {str(slide): value for slide, value in given.items()}

    degrees, flips, turns = by_slide(rotate, "rotate", None), by_slide(flip, "flip", False), {}
    for slide in slides:
        require_choice("flip", flips[slide], (True, False))
        angle = degrees[slide]
        if angle is not None and (isinstance(angle, bool | str) or not np.isfinite(angle)):
            raise ValueError(f"`rotate` must be a number of degrees, such as 90, not {angle!r}.")
        turns[slide] = Turn(bool(flips[slide]), float(angle or 0), angle is not None or bool(flips[slide]))
    return turns


def _split(points: Array, turn: Turn, min_cells: int, diameter: float | None, where: str) -> Cores:
    cosine, sine = np.cos(np.radians(turn.degrees)), np.sin(np.radians(turn.degrees))
    mirror = -1 if turn.flip else 1
    turned = projected(points, np.array([[mirror * cosine, mirror * sine], [-sine, cosine]]))
    cores = find_cores(turned, min_cells, diameter)
    if cores is None or (cores.of_cell < 0).mean() > _MOST_DEBRIS:
        raise ValueError(
            f"The cells of {where} don't lie in rows and columns of cores. Check that their positions are those on the "
            "whole slide, and that `slide_key` tells the slides apart. If most cores are in pieces, pass `diameter`."
        )
    if cores.largest_debris > _NOTABLE_DEBRIS * np.median(np.bincount(cores.of_cell + 1)[1:]):
        warn(
            f"On {where}, a piece of tissue with {cores.largest_debris:,} cells lies off the grid, and is in no core. "
            "See nl.pl.dearray."
        )
    return cores


def _describe(
    cores: Cores, points: Array, layout: Layout | None, turn: Turn, where: str
) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    """Return a table of one slide's cores, what the layout says of each, and the row in both of each core found."""
    grid = Grid(cores.row, cores.column, in_pitches(cores.row_places), in_pitches(cores.column_places))
    if layout is None:
        row, column = numbered(grid.row_gaps)[grid.row], numbered(grid.column_gaps)[grid.column]
        rows, columns = list(map(letters, range(row.max() + 1))), [str(i + 1) for i in range(column.max() + 1)]
        layout = Layout("", rows, columns, pd.DataFrame(index=pd.MultiIndex.from_arrays([row, column])))
    else:
        row, column, *_ = only_fit(grid, layout.is_listed(), turn, f"{layout.name} and {where}")
        layout = layout.without_title(row.min())
        _warn_of_lost_lines(layout, row, column, where)
    listed = layout.cores.sort_index()
    position = listed.index.get_indexer(pd.MultiIndex.from_arrays([row, column]))
    table = pd.DataFrame(
        [(layout.core_name(i, j), layout.rows[i], layout.columns[j]) for i, j in listed.index],
        columns=["core", "row", "column"],
    )
    listed_of_cell = np.append(position, -1)[cores.of_cell]
    table[["x", "y"]] = group_means(points, listed_of_cell, len(table))
    table["n_cells"] = np.bincount(listed_of_cell + 1, minlength=len(table) + 1)[1:]
    return table, listed.reset_index(drop=True), position


def _warn_of_lost_lines(layout: Layout, row: Array, column: Array, where: str) -> None:
    listed = layout.is_listed()
    lost = [f"row {layout.rows[i]}" for i in np.setdiff1d(np.flatnonzero(listed.any(axis=1)), row)]
    lost += [f"column {layout.columns[j]}" for j in np.setdiff1d(np.flatnonzero(listed.any(axis=0)), column)]
    if lost:
        warn(f"{layout.name} has {', '.join(lost)}, of which {where} has no core. Check that with nl.pl.dearray.")


def _as_columns(sheets: list[pd.DataFrame], data: Data, cohort: Cohort, key: str) -> dict[str, Any]:
    """Join the slides' layouts, under names that the table can take."""
    titles = {}
    for title in dict.fromkeys(title for sheet in sheets for title in sheet):
        titles[title] = safe_name(title) if is_spatialdata(data) else title.replace("/", "_")
    titles = dict(zip(titles, tidy_names(titles.values(), [key]), strict=True))
    # A column that differs only in letter case is the same one, as SpatialData sees it.
    spelling = {str(name).casefold(): str(name) for name in cohort.adata.obs.columns}
    in_use = {cohort.design.library_key, *recorded(cohort.adata).values()}
    in_use |= {name for name in cohort.adata.uns.get("spatialdata_attrs", {}).values() if isinstance(name, str)}
    joined, columns = pd.concat(sheets, ignore_index=True), {}
    for title, tidy in titles.items():
        name = spelling.get(tidy.casefold()) or tidy
        if name in in_use:
            raise ValueError(
                f"The layout would replace obs[{name!r}], on which the table's design rests. Rename the layout's "
                "column, or leave that one out of nl.pp.setup until the cores are found."
            )
        values = joined[title]
        is_text = not pd.api.types.is_numeric_dtype(values) and not isinstance(values.dtype, pd.CategoricalDtype)
        columns[name] = as_categorical(values) if is_text else values.array
    return columns


def _of_cells(values: Any, of_cell: Array) -> Any:
    """Give each cell its core's value."""
    cores = pd.Series(values)
    cells = (cores.astype("boolean") if cores.dtype == bool else cores).reindex(of_cell).values
    return cells.remove_unused_categories() if isinstance(cells, pd.Categorical) else cells
