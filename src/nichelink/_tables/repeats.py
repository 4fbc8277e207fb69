"""Count each cell once, though several files or rows may hold it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from nichelink._tables.cells import Cells
from nichelink._utils.checks import listing, warn
from nichelink._utils.names import loose
from nichelink._utils.types import Array

_POSITION_DECIMALS = 2
_ROUNDING = 1e-3
_CELLS_COMPARED = 1_000
# Between unrelated images, about one cell in 17 is this much nearer to a cell of the other than to one of its own.
_TWIN_DISTANCE = 0.25
_NO_CLASS = ("other", "others", "negative")
# An image's format, or MCMICRO's suffix for a method of segmentation or a mask.
_IMAGE_SUFFIX = re.compile(r"(\.ome)?\.tiff?$|--.*|_(cell|nuclei|cyto)(ring)?(mask)?$", re.IGNORECASE)


def merge_repeats(cells: Cells, *, same: Sequence[str] = (), across: Sequence[str]) -> None:
    """Make one cell of the rows that share an image, a position and the ``obs`` columns `same`.

    Rows that also agree in the columns `across`, if there are any, come from one analysis and stay distinct cells.
    """
    repeats, firsts = _repeated_rows(cells, same, across)
    if not len(repeats):
        return
    files = listing(cells.obs["file"][np.concatenate([firsts, repeats])].unique(), 4)

    for columns in cells.measured.values():
        for name, values in columns.items():
            ours, theirs = values[firsts].astype(float), values[repeats].astype(float)
            if not np.isclose(ours, theirs, rtol=_ROUNDING, atol=_ROUNDING)[~np.isnan(ours + theirs)].all():
                raise ValueError(
                    f"The same cells occur more than once in {files}, with different values of {name!r}. "
                    "Read one analysis of each image."
                )
            _fill_gaps(values, firsts, repeats)
    for name, values in cells.obs.items():
        if not isinstance(values, pd.Categorical):
            _fill_gaps(values, firsts, repeats)
        elif name != "file":
            cells.obs[name] = _join_labels(values, firsts, repeats)
    is_first = np.ones(len(cells.position), bool)
    is_first[repeats] = False
    cells.keep(is_first)
    warn(f"{len(repeats):,} rows of {files} repeat a cell. Each cell is read once, with the labels of all its rows.")


def refuse_segmented_twice(files: Sequence[Cells]) -> None:
    """Refuse files that hold the same cells under the same image name, such as a table per mask."""
    by_image: dict[str, list[tuple[str, Array]]] = {}
    for cells in files:
        for name, rows in rows_by_label(cells.obs["image"]):
            by_image.setdefault(_IMAGE_SUFFIX.sub("", name), []).append((cells.file, cells.position[rows]))
    for name, parts in by_image.items():
        _refuse_twins(name, parts)


def refuse_merged_twice(cells: Cells, field: str) -> None:
    """Refuse two segmentations of one `field`, among cells whose exact repeats are merged."""
    files = cells.obs["file"]
    if len(files.categories) == 1:
        return
    for name, rows in rows_by_label(cells.obs[field]):
        parts = [(file, cells.position[rows[own]]) for file, own in rows_by_label(files[rows])]
        _refuse_twins(name, parts)


def rows_by_label(labels: pd.Categorical) -> Iterator[tuple[str, Array]]:
    """Yield each label that occurs, with its rows."""
    order = np.argsort(labels.codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels.codes[order])) + 1):
        yield str(labels[rows[0]]), rows


def _refuse_twins(image: str, parts: Sequence[tuple[str, Array]]) -> None:
    for (file, ours), (other_file, theirs) in pairwise(parts):
        if file != other_file and _are_twins(ours, theirs):
            raise ValueError(
                f"{file} and {other_file} hold the same cells of {image!r}, as from two masks or two analyses, "
                "so they would count twice. Pass a list with one of them."
            )


def _are_twins(ours: Array, theirs: Array) -> bool:
    """Tell whether most cells of the smaller table have a cell of the other almost on top of them."""
    ours, theirs = sorted((ours[:, :2], theirs[:, :2]), key=len)
    if len(ours) < 2:
        return False
    # One patch of tissue tells as much as the whole slide.
    middle = ours[len(ours) // 2]
    ours, theirs = _patch(ours, middle, _CELLS_COMPARED), _patch(theirs, middle, 2 * _CELLS_COMPARED)
    to_own = KDTree(ours).query(ours, k=2)[0][:, 1]
    to_other = KDTree(theirs).query(ours)[0]
    return bool(np.mean(to_other < _TWIN_DISTANCE * to_own) > 0.5)


def _patch(points: Array, middle: Array, size: int) -> Array:
    if len(points) <= size:
        return points
    distance = np.maximum(np.abs(points[:, 0] - middle[0]), np.abs(points[:, 1] - middle[1]))
    return points[np.argpartition(distance, size)[:size]]


def _repeated_rows(cells: Cells, same: Sequence[str], across: Sequence[str]) -> tuple[Array, Array]:
    """Return the rows that repeat a cell, and the first row of each one's cell."""
    x, y = cells.position[:, :2].round(_POSITION_DECIMALS).T
    # One number per image and position finds the few rows that are worth a closer look. Sorting it beats hashing.
    place = x + np.pi * y + np.e * cells.obs["image"].codes
    ordered = np.sort(place)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    rows = np.flatnonzero(pd.Index(place, copy=False).isin(shared))
    if not len(rows):
        return rows, rows
    same, across = ([name for name in names if name in cells.obs] for names in (["image", *same], across))
    table = pd.DataFrame({name: pd.factorize(cells.obs[name][rows])[0] for name in [*same, *across]})
    table = table.assign(x=x[rows], y=y[rows], row=rows)
    key = [*same, "x", "y"]
    table["occurrence"] = table.groupby([*key, *across]).cumcount() if across else 0
    firsts = table.groupby([*key, "occurrence"])["row"].transform("first").to_numpy()
    return rows[firsts != rows], firsts[firsts != rows]


def _fill_gaps(values: Any, firsts: Array, repeats: Array) -> None:
    fills = pd.isna(values[firsts]) & ~pd.isna(values[repeats])
    if fills.any():
        values[firsts[fills]] = values[repeats[fills]]


def _join_labels(labels: pd.Categorical, firsts: Array, repeats: Array) -> pd.Categorical:
    """Give a cell all its rows' labels, as in ``CD4+/CD8+``. "Other" gives way to any real class."""
    differs = labels.codes[firsts] != labels.codes[repeats]
    if not differs.any():
        return labels
    joined = np.array(labels, dtype=object)
    found: dict[int, set[Any]] = {}
    for first, repeat in zip(firsts[differs], repeats[differs], strict=True):
        found.setdefault(first, {joined[first]}).add(joined[repeat])
    for first, values in found.items():
        names = sorted(value for value in values if isinstance(value, str))
        classes = [name for name in names if loose(name) not in _NO_CLASS]
        joined[first] = "/".join(classes or names[:1])
    return pd.Categorical(joined)
