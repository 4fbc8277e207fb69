"""From cell tables in any vendor's layout to arrays. A reader only says which column holds what."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from nichelink._tables.names import Paths, name_files, repeated, tidy_names
from nichelink._tables.sources import open_source
from nichelink._tables.table import Table
from nichelink._tables.values import Kind, is_text, unclear_mark, warn_if_nearly_numbers
from nichelink._utils.checks import listing, require_positive, warn
from nichelink._utils.groups import is_constant_within
from nichelink._utils.names import is_id, loose
from nichelink._utils.parallel import with_progress
from nichelink._utils.types import Array

CELL_PARTS = ("cell", "nucleus", "cytoplasm", "membrane")
"""In the order in which ``X`` prefers them."""

_WORDS_FOR_TOTALS = ("total", "totals", "sum", "grandtotal")
_FIRST_ROWS = 1_000
_SIGNED = re.compile(r"(.+?)\s*([-+−])")
_WORD = re.compile(r"(?![-+]?(true|false|inf|infinity|nan)$).*[a-df-z_].*")

Files: TypeAlias = dict[str, tuple[Any, bool]]
"""By name: each path or DataFrame, and whether it was found in a folder."""


class NotCellsError(ValueError):
    """A table of something other than cells."""


@dataclass
class Layout:
    """Which columns of a table hold what."""

    axes: list[list[int]]
    """Per axis, the columns whose mean is the coordinate."""
    in_microns: bool
    text: dict[str, int | None] = field(default_factory=dict)
    """``obs`` columns of labels and ids. ``"image"`` names the image."""
    intensities: list[tuple[str, str, int]] = field(default_factory=list)
    """Marker, part of the cell, column."""
    calls: list[tuple[str, int]] = field(default_factory=list)
    phenotypes: list[tuple[str, int]] = field(default_factory=list)
    ignored: set[int] = field(default_factory=set)
    """Any other column goes to ``obs``."""
    keeps_case: bool = False
    """Whether those columns keep their letter case."""
    undecided: set[int] = field(default_factory=set)
    """Those of them that may be measurements, which only all their values can show."""
    fractional: set[int] = field(default_factory=set)
    """Those of the undecided that are measurements unless a later row holds a word."""


LayoutT = TypeVar("LayoutT", bound=Layout)


@dataclass
class Cells:
    """The cells of one file, or of all."""

    file: str
    position: Array
    obs: dict[str, Any]
    measured: dict[str, dict[str, Array]]
    """Per group, which is a part of the cell, ``"positive"`` or ``"phenotypes"``: each name's values."""
    undecided: dict[str, str] = field(default_factory=dict)
    """The ``obs`` columns that may be measurements, and their titles in the file."""

    def keep(self, rows: Array) -> None:
        """Drop all but the marked rows."""
        self.position = self.position[rows]
        for columns in (self.obs, *self.measured.values()):
            for name, values in columns.items():
                kept = values[rows]
                columns[name] = kept.remove_unused_categories() if isinstance(kept, pd.Categorical) else kept


def describes_cells(values: Array, images: Array) -> bool:
    """Tell a measurement from a number that is fixed within each image, such as age. A dead channel is all zeros."""
    # Most measurements show themselves in the first rows.
    if not is_constant_within(np.nan_to_num(values[:_FIRST_ROWS]), images[:_FIRST_ROWS]):
        return True
    values = np.nan_to_num(values)
    has_one_cell_per_image = len(images) == images.max() + 1
    return has_one_cell_per_image or not values.any() or not is_constant_within(values, images)


def signed_marker(labels: Iterable[str]) -> str | None:
    """Return the one marker of labels such as ``CD8+`` and ``CD8-``, or None if they are anything else."""
    found = [_SIGNED.fullmatch(label) for label in labels]
    markers = {loose(match[1]): match[1] for match in found if match}
    return markers.popitem()[1] if all(found) and len(markers) == 1 else None


def read_files(
    source: "Paths | pd.DataFrame | Files",
    expected: Sequence[str],
    describe: Callable[[Table], LayoutT],
    microns_per_pixel: float | None,
    finish: Callable[[Cells, LayoutT], None] | None = None,
) -> list[Cells]:
    """Read each table. All headers are checked before any long read starts.

    The header is the row with most of the `expected` names. `describe` finds a table's layout, and `finish` may change
    its cells once they are read.
    """
    if microns_per_pixel is not None:
        require_positive("microns_per_pixel", microns_per_pixel)
    opened = _open_tables(source, expected, describe, knows_pixel_size=microns_per_pixel is not None)

    files = []
    for table, layout, as_text in with_progress(opened, len(opened), "Reading files"):
        microns_per_unit = 1.0 if layout.in_microns else float(microns_per_pixel or 1)
        cells = _read_table(table, layout, as_text, microns_per_unit)
        if finish is not None:
            finish(cells, layout)
        files.append(cells)
    return files


def _open_tables(
    source: "Paths | pd.DataFrame | Files",
    expected: Sequence[str],
    describe: Callable[[Table], LayoutT],
    *,
    knows_pixel_size: bool,
) -> list[tuple[Table, LayoutT, set[int]]]:
    """Return each table of cells, its layout, and the columns that its first rows show to be text."""
    files = source if isinstance(source, dict) else name_files(source)
    opened = []
    skipped = []
    for name, (path, from_folder) in files.items():
        table = Table(open_source(path, expected), name)
        if not table.header:
            raise ValueError(f"{name} is empty, and may be truncated. Export it again.")
        try:
            layout = describe(table)
        except NotCellsError as error:
            # Vendors save summaries beside the cells.
            if not from_folder:
                raise
            skipped.append(str(error))
            continue
        if not layout.in_microns and not knows_pixel_size:
            raise ValueError(
                f"{name} gives positions in pixels, or names no unit. Pass the pixel size as `microns_per_pixel`, "
                "or 1 if they are in µm."
            )
        opened.append((table, layout, _text_columns(table, layout)))
        table.drop_sample()

    if not opened:
        place = listing(files, 3) if isinstance(source, dict) else source
        raise ValueError(f"No cell table was found in {place or 'the folder'}. {' '.join(skipped[:3])}")
    if skipped:
        warn(f"{len(skipped)} files in the folder are not cell tables, and were left out. {' '.join(skipped[:5])}")
    return opened


def _text_columns(table: Table, layout: Layout) -> set[int]:
    """Return the columns of words, which need not be tried as numbers, and those of calls written as ``CD8+``."""
    calls = {i for _, i in [*layout.calls, *layout.phenotypes]}
    found = {i for i in calls if signed_marker(table.first_values(i))}
    for i, value in enumerate(table.sample[0] if table.sample else ()):
        if i not in calls and i not in layout.ignored and _WORD.fullmatch(value.casefold()):
            values = table.first_values(i)
            if values and all(map(_WORD.fullmatch, values)):
                found.add(i)
    return found


def _signs_to_calls(labels: pd.Categorical, where: str) -> Array:
    if signed_marker(labels.categories) is None:
        raise ValueError(f"{where} has {listing(labels.categories)}, which are not one marker's calls. Correct them.")
    calls = np.append(labels.categories.str.endswith("+"), np.nan).astype(np.float32)[labels.codes]
    return calls if np.isnan(calls).any() else calls > 0


def _read_table(table: Table, layout: Layout, as_text: set[int], microns_per_unit: float) -> Cells:
    text = {name: i for name, i in layout.text.items() if i is not None}
    groups = _measured_columns(table, layout)
    _refuse_unlike_axes(table, layout.axes)

    kinds: dict[int, Kind] = {i: "float64" for axis in layout.axes for i in axis}
    kinds |= dict.fromkeys(text.values(), "text")
    for group, columns in groups.items():
        kinds |= dict.fromkeys(columns.values(), "float32" if group in CELL_PARTS else "call")
    others = [i for i, title in enumerate(table.header) if title and i not in kinds and i not in layout.ignored]
    for i in others:
        if i in as_text or is_id(table.header[i]):
            kinds[i] = "text"
        else:
            kinds[i] = "float32 or text" if i in layout.fractional else "auto"
    signed = [i for i in as_text if kinds.get(i) == "call"]
    may_be_ids = [i for i in others if not is_id(table.header[i])]
    values = table.read(kinds | dict.fromkeys(signed, "text"), may_be_ids=may_be_ids)
    for i in signed:
        values[i] = _signs_to_calls(values[i], f"{table.name}, column {table.header[i]!r},")

    position = _take_position(table, values, layout.axes, microns_per_unit)
    obs = {name: values[i] for name, i in text.items()}
    if "image" in obs:
        unnamed = pd.isna(obs["image"])
        if not unnamed.all():  # Without any name, the file is the image.
            _refuse_gaps(table, unnamed, "image name")
    _refuse_totals(table, values.values())

    for i in others:
        if kinds[i] != "text":
            may_be_marker = i in layout.undecided and _is_text_that_varies(values[i], obs.get("image"))
            warn_if_nearly_numbers(values[i], table.header[i], may_be_marker=may_be_marker)
    titles = [table.header[i] for i in others]
    if not layout.keeps_case:
        titles = [re.sub(r"[ .]+", "_", title.lower()) for title in titles]
    undecided = {}
    for name, i in zip(tidy_names(titles, taken=obs), others, strict=True):
        obs[name] = values[i]
        if i in layout.undecided:
            undecided[name] = table.header[i]
    obs = {name: column for name, column in obs.items() if not pd.isna(column).all()}
    undecided = {name: title for name, title in undecided.items() if name in obs}

    measured = {}
    for group, columns in groups.items():
        measured[group] = {name: values[i] for name, i in columns.items()}
    return Cells(table.name, position, obs, measured, undecided)


def _is_text_that_varies(values: Any, images: pd.Categorical | None) -> bool:
    """Tell whether a column is text that differs within an image, as a patient's stage does not."""
    if not isinstance(values, pd.Categorical):
        return is_text(values)
    return images is None or images.codes.min() < 0 or describes_cells(values.codes, images.codes)


def _refuse_unlike_axes(table: Table, axes: list[list[int]]) -> None:
    """Refuse an x of 14.240 beside a y of 350. A program that rounds to three decimals does so on both axes."""
    columns = [i for axis in axes[:2] for i in axis]
    doubtful = [i for i in columns if i in table.doubtful]
    if 0 < len(doubtful) < len(columns):
        raise ValueError(
            f"{table.name}, column {table.header[doubtful[0]]!r}: {unclear_mark(table.doubtful[doubtful[0]])}."
        )


def _measured_columns(table: Table, layout: Layout) -> dict[str, dict[str, int]]:
    """Return the column of each name, in each group of `Cells.measured` that the table has."""
    groups = {"positive": layout.calls, "phenotypes": layout.phenotypes}
    for marker, part, i in layout.intensities:
        groups.setdefault(part, []).append((marker, i))
    for columns in groups.values():
        if twice := repeated(name for name, _ in columns):
            raise ValueError(f"{table.name} has several columns for {listing(twice)}. Remove or rename the extra ones.")
    return {group: dict(columns) for group, columns in groups.items() if columns}


def _take_position(table: Table, values: dict[int, Any], axes: list[list[int]], microns_per_unit: float) -> Array:
    """Return cells × axes in µm. Their columns leave `values`, which frees the memory."""
    position = np.empty((len(values[axes[0][0]]), len(axes)))
    for axis, columns in enumerate(axes):
        total = reduce(np.add, map(values.pop, columns))
        total /= len(columns)
        np.multiply(total, microns_per_unit, out=position[:, axis])
    is_placed = reduce(np.logical_and, map(np.isfinite, position.T))
    _refuse_gaps(table, ~is_placed, "position")
    return position


def _refuse_gaps(table: Table, gaps: Array, what: str) -> None:
    if gaps.any():
        raise ValueError(
            f"{table.name}: {gaps.sum():,} of {len(gaps):,} rows have no {what}, first row {gaps.argmax() + 1:,} "
            "below the header. Remove or complete them, or export the file again if it is truncated."
        )


def _refuse_totals(table: Table, columns: Iterable[Any]) -> None:
    last_row = (column[-1] for column in columns if is_text(column))
    if any(loose(word) in _WORDS_FOR_TOTALS for word in last_row):
        raise ValueError(f"{table.name} ends in a row of totals, which is not a cell. Remove it.")
