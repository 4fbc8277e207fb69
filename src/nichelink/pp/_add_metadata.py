"""Join a clinical table."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nichelink._data.factors import factor
from nichelink._results.frames import as_categorical, safe_name
from nichelink._results.tables import is_spatialdata, table_of
from nichelink._results.writing import Edits, edit
from nichelink._tables.sources import open_source
from nichelink._tables.table import Table
from nichelink._tables.values import Kind, one_spelling, plain_label, warn_if_nearly_numbers
from nichelink._utils.checks import as_list, listing, warn
from nichelink._utils.groups import first_rows, run_starts
from nichelink._utils.missing import is_missing
from nichelink._utils.names import is_id, position
from nichelink._utils.types import Array, Data

_IMAGE_SUFFIX = re.compile(r"(\.ome)?\.(tiff?|qptiff|im3|svs|czi|ndpi|vsi|scn|png|jpe?g|csv|txt|tsv)$")


def add_metadata(
    data: Data,
    source: "str | os.PathLike[str] | pd.DataFrame",
    *,
    on: str | Sequence[str] | Mapping[str, str],
    columns: str | Sequence[str] | None = None,
    sheet: str | int | None = None,
    overwrite: bool = False,
    table_key: str | None = None,
    copy: bool = False,
) -> "Data | None":
    """Add the columns of a clinical table to ``obs``, by image, patient or GeoMx region.

    Ids are text, so ``007`` is not ``7``. They match exactly or else, where that is unambiguous, apart from letter
    case and an image's file extension. Unmatched ids are reported, and their rows get missing values.

    Parameters
    ----------
    data
        A cell or region table.
    source
        A text file, workbook or DataFrame.
    on
        The column of ids, or several that together identify a row. Where the names differ, map those in ``obs`` to
        those in `source`: ``{"image": "Slide name"}``.
    columns
        The columns to add. By default, all.
    sheet
        The workbook's sheet. By default, the first that has the ids.
    overwrite
        Allow changing values that ``obs`` already has.
    table_key
        The table to use, when `data` is a SpatialData.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes to ``obs``. In names, a ``/`` becomes ``_``, and for a SpatialData so does anything else that it refuses.

    Examples
    --------
    >>> sheet = pd.DataFrame({"Patient": cells.obs["patient"].cat.categories, "stage": "III"})
    >>> nl.pp.add_metadata(cells, sheet, on="patient")
    >>> cells.obs["stage"].iloc[0]
    'III'
    """
    obs = table_of(data, table_key).obs
    pairs = dict(on) if isinstance(on, Mapping) else {key: key for key in as_list(on)}
    name = "The DataFrame" if isinstance(source, pd.DataFrame) else Path(source).name
    table = Table(open_source(source, pairs.values(), sheet), name)
    ours = [obs.columns[position(key, list(obs.columns), "`obs`")] for key in pairs]
    where = f"the columns of {name}; to pair different names, pass on={{'name in obs': 'name in the sheet'}}"
    if not table.header:
        raise ValueError(f"{name} is empty.")
    if not table.header[0]:
        where += ". Its first column has no name, so call that ''"
    theirs = [position(key, table.header, where) for key in pairs.values()]
    wanted = (
        range(len(table.header))
        if columns is None
        else [position(key, table.header, f"the columns of {name}") for key in as_list(columns)]
    )
    wanted = [i for i in wanted if i not in theirs and table.header[i]]
    kinds: dict[int, Kind] = {
        i: "text" if i in theirs or is_id(table.header[i]) else "auto" for i in [*theirs, *wanted]
    }
    rows = pd.DataFrame(table.read(kinds))
    if isinstance(source, pd.DataFrame):
        rows = _keep_category_order(rows, source, table.header)
    for i in wanted:
        if kinds[i] == "auto":
            rows[i] = one_spelling(rows[i])
            warn_if_nearly_numbers(rows[i], table.header[i])
    rows = _one_row_per_id(rows, theirs, table)

    # Each distinct combination of ids is matched once, however many cells have it. Most come in long runs of rows.
    starts = np.flatnonzero(run_starts(*(factor(obs[key]).codes for key in ours)))
    runs, lengths = obs[ours].iloc[starts], np.diff(starts, append=len(obs))
    group = runs.groupby(ours, observed=True, sort=False, dropna=False).ngroup().to_numpy()
    ids = runs.iloc[first_rows(group, group.max() + 1)]
    keys = [_match(ids[key], rows[i]) for key, i in zip(ours, theirs, strict=True)]
    row_of_id = {key: row for row, key in enumerate(zip(*(rows[i].tolist() for i in theirs), strict=True))}
    found = np.array([row_of_id.get(key, -1) for key in zip(*keys, strict=True)])
    if (found < 0).all():
        raise ValueError(
            f"No id matches: `obs` has {listing(_ids(ids), 3)}, and {name} has {listing(_ids(rows[theirs]), 3)}. "
            "Check `on`, and how the ids are spelled."
        )

    added: dict[str, Any] = {}
    for i in wanted:
        title = safe_name(table.header[i]) if is_spatialdata(data) else table.header[i].replace("/", "_")
        if title.casefold() in map(str.casefold, added):
            raise ValueError(f"{name} has two columns named {title!r}. Rename one, or choose with `columns`.")
        values = _spread(rows[i], found, group, lengths)
        twins = [key for key in obs.columns if key.casefold() == title.casefold()]
        added[twins[0] if twins else title] = _merge(obs[twins[0]], values, overwrite) if twins else values
    if (found < 0).any():
        warn(
            f"{(found < 0).sum():,} of {len(found):,} ids are not in {name}, and get missing values: "
            f"{listing(_ids(ids[found < 0]))}."
        )
    if len(unused := np.setdiff1d(np.arange(len(rows)), found)):
        warn(f"{len(unused):,} ids of {name} are not in the data: {listing(_ids(rows[theirs].iloc[unused]))}.")
    return edit(data, table_key, Edits(obs=added), copy=copy)


def _spread(column: pd.Series, row_of_id: Array, id_of_run: Array, lengths: Array) -> Any:
    """Give each cell the value of its id, or a missing one where the id has the row -1."""
    if column.dtype == bool and (row_of_id < 0).any():
        column = column.astype("boolean")
    values = pd.api.extensions.take(column.values, row_of_id, allow_fill=True)
    if isinstance(values, pd.Categorical):
        values = values.remove_unused_categories()
    return values.take(id_of_run).repeat(lengths)


def _ids(table: pd.DataFrame) -> list[str]:
    return [", ".join(map(str, row)) for row in table.to_numpy(object)]


def _keep_category_order(rows: pd.DataFrame, source: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Keep the order of the user's categories, since the first is a test's reference."""
    for key, values in source.select_dtypes("category").items():
        if (i := header.index(str(key).strip())) in rows:
            text = pd.Categorical(rows[i]).rename_categories(str)
            order = dict.fromkeys([plain_label(name).strip() for name in factor(values).names] + list(text.categories))
            rows[i] = text.set_categories(list(order), ordered=values.cat.ordered)
    return rows


def _one_row_per_id(rows: pd.DataFrame, keys: list[int], table: Table) -> pd.DataFrame:
    codes = np.column_stack([factor(rows[i]).codes for i in keys])
    if n_unnamed := (codes < 0).any(axis=1).sum():
        warn(f"{n_unnamed:,} rows of {table.name} have no id, and are left out.")
    elif len(np.unique(codes, axis=0)) == len(rows):
        return rows
    groups = rows.dropna(subset=keys).groupby(keys, observed=True, sort=False)
    conflicts = groups.nunique() > 1
    if conflicts.any(axis=None):
        raise ValueError(
            f"{table.name} has conflicting duplicates: the rows of {listing(conflicts.index[conflicts.any(axis=1)])} "
            f"differ in "
            f"{listing(table.header[i] for i in conflicts.columns[conflicts.any()])}. Correct them, or add a column "
            f"to `on`."
        )
    return groups.first().reset_index() if conflicts.shape[1] else rows.dropna().drop_duplicates(ignore_index=True)


def _match(ours: pd.Series, theirs: pd.Series) -> Array:
    """Return the sheet's spelling of each of our ids, or a value that matches nothing."""
    is_number = pd.api.types.is_numeric_dtype(np.asarray(ours.dropna()))

    def simplified(text: str) -> str:
        text = _IMAGE_SUFFIX.sub("", text.casefold())
        # A column of numbers has lost its leading zeros already.
        return re.sub(r"^0+(?=\d)|\.0$", "", text) if is_number else text

    def by_simple_spelling(texts: set[str]) -> dict[str, str]:
        """Leave out the ids that can't be told apart once simplified."""
        uses = Counter(map(simplified, texts))
        return {simple: text for text in texts if uses[simple := simplified(text)] == 1}

    codes, names = factor(ours)
    names = [plain_label(name).strip() for name in names]
    offered = set(theirs.tolist())
    our_rest, their_rest = by_simple_spelling(set(names) - offered), by_simple_spelling(offered - set(names))
    spelled = {text: their_rest[simple] for simple, text in our_rest.items() if simple in their_rest}
    return np.array([*(spelled.get(name, name) for name in names), ""], dtype=object)[codes]


def _merge(old: pd.Series, values: Any, overwrite: bool) -> Any:
    """Combine a column with its new values. Where the sheet is silent, the old ones stay."""
    new = pd.Series(values, old.index, copy=False)
    if old.equals(new):  # The same sheet was added before.
        return old.values
    old = old.mask(is_missing(old))
    both = (old.notna() & new.notna()).to_numpy()
    # Each distinct pair of values is compared once, however many cells have it.
    (old_codes, _), (new_codes, new_levels) = (pd.factorize(each.array[both]) for each in (old, new))
    pair, pairs = pd.factorize(old_codes * len(new_levels) + new_codes)
    rows = np.flatnonzero(both)[first_rows(pair, len(pairs))]
    before, after = (pd.Series(each.iloc[rows].to_numpy(object)) for each in (old, new))
    numbers = [pd.to_numeric(each, errors="coerce").to_numpy(float) for each in (before, after)]
    same = (before.astype(str) == after.astype(str)) | np.isclose(numbers[0], numbers[1], rtol=1e-9, atol=0)
    if not (overwrite or same.all()):
        n_rows = np.count_nonzero(~same.to_numpy()[pair])
        raise ValueError(
            f"obs[{old.name!r}] exists, with other values in {n_rows:,} rows. Pass overwrite=True, or leave "
            f"it out with `columns`."
        )
    if same.all() and not (old.isna() & new.notna()).any():
        return old.values
    if not (old.notna() & new.isna()).any():
        return new.values
    merged = pd.Series(np.where(new.notna(), new.to_numpy(object), old.to_numpy(object))).infer_objects()
    return (
        merged.values if pd.api.types.is_numeric_dtype(merged) else as_categorical(merged.map(str, na_action="ignore"))
    )
