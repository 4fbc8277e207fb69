"""Tables with one named column per marker: MCMICRO's, and anyone's."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._tables.cells import Cells, Layout, NotCellsError, describes_cells, read_files, signed_marker
from nichelink._tables.joining import combine, concatenate
from nichelink._tables.names import Paths, name_files, repeated
from nichelink._tables.table import Table
from nichelink._utils.checks import as_list, listing, warn
from nichelink._utils.names import is_id, loose, position
from nichelink.io._cells import to_anndata
from nichelink.io._columns import axis_names, find_axes, marker_columns
from nichelink.io._images import PATIENTS, ImageColumns, find_image_columns, name_images
from nichelink.io._platforms import PLATFORMS, Platform, platform_of
from nichelink.io._qupath_means import add_means
from nichelink.io._steinbock import add_intensities, pair_files

_EXPECTED = [*axis_names("x"), *axis_names("y"), *(name for platform in PLATFORMS for name in platform.axes)]
_MASK = re.compile(r"(.+?)[_ ](cell|nuclei|cyto)(?: ?ring)?(?: ?mask)?", re.IGNORECASE)
_MASK_PARTS = {"cell": "cell", "nuclei": "nucleus", "cyto": "cytoplasm"}
_NUCLEAR = "_nuclear"
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")
_ROWS_PROBED = 20
_FLOAT32_PRECISION = 1e-6
_BINARY = {"0", "1", "0.0", "1.0", "0,0", "1,0", "true", "false"}


@dataclass
class _Layout(Layout):
    """A layout, and what is left to do once the cells are read."""

    platform: Platform = field(kw_only=True)
    outer: list[str] = field(default_factory=list)
    """The ``obs`` columns within which the image's name may recur."""
    images: ImageColumns = field(default_factory=ImageColumns)


def read_cells(
    path: "Paths | pd.DataFrame",
    *,
    microns_per_pixel: float | None = None,
    x: str | None = None,
    y: str | None = None,
    z: str | Literal[False] | None = None,
    image: str | Literal[False] | None = None,
    markers: str | Sequence[str] | None = None,
) -> AnnData:
    """Read any table that has a row per cell.

    Tables of steinbock, CellProfiler, ark, CODEX, CosMx, MERSCOPE and Xenium are known by their columns.
    See :doc:`/formats`.

    Parameters
    ----------
    path
        A text, Parquet or workbook file, a list of files, a folder, or a DataFrame. Files may be compressed.
    microns_per_pixel
        The length in µm of one unit of the coordinates. It can be left out if their names end in µm, and for
        MERSCOPE and Xenium.
    x, y
        The columns of the coordinates. By default, common names such as ``x`` and ``X_centroid``.
    z
        The column of the depth, in the same unit, or False to read a table that has one as flat.
    image
        The column that names the image, or False for one image per file. By default, common names such as
        ``image_id``, or ``sample`` with ``roi``, or else the file's name.
    markers
        The columns of intensities. By default, the numbers that vary within an image, other than ids, coordinates,
        shapes and clusters.

    Returns
    -------
    A cell table. Columns named like ``CD8_pos`` or ``CD8+``, or that hold ``CD8+`` and ``CD8-``, become calls in
    ``layers["positive"]``. The rest go to ``obs``.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [1, 2], "y": [5, 5], "CD8": [0.1, 7.0], "patient": "007"})
    >>> cells = nl.io.read_cells(table, microns_per_pixel=0.5)
    >>> list(cells.var_names), cells.obs["patient"].iloc[0]
    (['CD8'], '007')
    """
    markers = None if markers is None else as_list(markers)
    files, intensities = pair_files(name_files(path))
    # steinbock's folders have the markers in other files than the positions.
    describe = partial(_describe, axes=(x, y, z), image=image, markers=[] if intensities and markers else markers)
    parts = read_files(files, [x, y] if x and y else _EXPECTED, describe, microns_per_pixel, _finish)
    for part in parts:
        if part.file in intensities:
            add_intensities(part, intensities[part.file], markers)
    _require_same_numbers(parts)
    cells = concatenate(parts, images_span_files=False)
    _move_markers(cells)
    return to_anndata(cells)


def read_mcmicro(path: Paths, *, microns_per_pixel: float | None = None) -> AnnData:
    r"""Read MCMICRO's quantification tables.

    Parameters
    ----------
    path
        A file, a list of files or a folder. Files may be compressed.
    microns_per_pixel
        The pixel size. MCMICRO exports pixels, so this is needed.

    Returns
    -------
    A cell table with one image per file, and the cells' shapes in ``obs``. Two masks' tables of one image are refused.

    Examples
    --------
    >>> with open("slide1.csv", "w") as file:
    ...     print("CellID,CD45,X_centroid,Y_centroid,Area", "1,708.1,10,20,117", sep="\n", file=file)
    >>> list(nl.io.read_mcmicro("slide1.csv", microns_per_pixel=0.65).var_names)
    ['CD45']
    """
    parts = read_files(path, _EXPECTED, _describe_mcmicro, microns_per_pixel, _finish)
    return to_anndata(concatenate(parts, images_span_files=False))


def _numbers(cells: Cells) -> list[str]:
    """Return the ``obs`` columns that are numbers and may be markers."""
    return [name for name in cells.obs if name in cells.undecided and cells.obs[name].dtype.kind in "iuf"]


def _require_same_numbers(parts: list[Cells]) -> None:
    numbers = [{name.casefold() for name in _numbers(part)} for part in parts]
    for name in sorted(set().union(*numbers)):
        if lacking := [part.file for part, found in zip(parts, numbers, strict=True) if name not in found]:
            raise ValueError(
                f"The panels differ between files: {listing(lacking, 3)} has no numbers for {name!r}. "
                "Read each panel on its own, or list the shared columns in `markers`."
            )


def _move_markers(cells: Cells) -> None:
    """Take the numbers that vary within an image, and within a patient, out of ``obs``."""
    numbers = _numbers(cells)
    if not numbers:
        return
    patients = [cells.obs[name] for name in cells.obs if loose(name).startswith(PATIENTS) and is_id(name)]
    images = combine([cells.obs["image"], *patients]).codes if patients else cells.obs["image"].codes
    for name in numbers:
        if describes_cells(cells.obs[name], images):
            marker = name.removesuffix(_NUCLEAR)
            part, marker = ("nucleus", marker) if marker != name and marker in numbers else ("cell", name)
            cells.measured.setdefault(part, {})[marker] = cells.obs.pop(name)


def _finish(cells: Cells, layout: _Layout) -> None:
    if layout.platform.mask and layout.platform.mask[0] in cells.obs:
        column, mask = layout.platform.mask
        keep = np.asarray(cells.obs[column] == mask)
        if keep.any() and not keep.all():
            warn(f"{cells.file}: {(~keep).sum():,} rows whose {column} is not {mask!r} were left out.")
            cells.keep(keep)
    outer = [cells.obs[name] for name in layout.outer if name in cells.obs]
    name_images(cells, outer, layout.images)


def _named(table: Table, name: str) -> int:
    return position(name, table.header, f"the columns of {table.name}")


def _describe(
    table: Table,
    axes: Sequence[str | Literal[False] | None] = (None,) * 3,
    image: str | Literal[False] | None = None,
    markers: Sequence[str] | None = None,
) -> _Layout:
    if table.find("transcript_id", "barcode_id") is not None and table.find("gene", "feature_name") is not None:
        raise NotCellsError(f"{table.name} has a row per transcript instead of per cell. Pass the table of cells.")
    platform = platform_of(table, _named(table, axes[0]) if axes[0] else None)
    columns = _coordinates(table, platform, axes)
    in_microns = platform.in_microns or all(loose(table.header[i]).endswith(("um", "microns")) for i in columns)

    if image is None:
        is_global = "global" in loose(table.header[columns[0]])
        images = find_image_columns(table, platform.image, False if is_global else platform.fields_are_images)
    else:
        images = ImageColumns(_named(table, image) if image else None)
    text = {"image": images.own}
    for i, name in enumerate(table.header):
        if is_id(name) or i == images.own or i in images.outer:
            if name.casefold() != "image":
                text[name] = i
            elif i != images.own:
                text["image_in_file"] = i

    layout = _Layout([[i] for i in columns], in_microns, text, keeps_case=True, platform=platform)
    layout.outer = [table.header[i] for i in images.outer]
    layout.images = images
    _add_calls(table, layout, taken={*columns, *text.values()})
    if markers is None:
        _add_markers(table, layout)
    else:
        layout.intensities = [(table.header[i], "cell", i) for i in map(partial(_named, table), markers)]
    return layout


def _coordinates(table: Table, platform: Platform, axes: Sequence[str | Literal[False] | None]) -> list[int]:
    """Return the columns of x, y and perhaps z: those that the user has named, or else the usual ones."""
    usual = [table.find(name) for name in platform.axes] or list(find_axes(table) or ())
    if not usual and (axes[0] or axes[1]):
        usual = [table.find(*axis_names(axis)) for axis in "xy"]
    x, y = (_named(table, name) if name else i for name, i in zip(axes, usual[:2] or [None] * 2, strict=False))
    if x is None or y is None:
        raise NotCellsError(
            f"{table.name} has no pair of coordinates that we know, such as X_centroid and Y_centroid. Its columns "
            f"are {listing(table.header)}. If it is a table of cells, name them in nl.io.read_cells with `x` and `y`."
        )
    if axes[2]:
        return [x, y, _named(table, axes[2])]
    z = usual[2] if len(usual) > 2 else table.find(*axis_names("z"))
    if axes[2] is None and z is not None and not platform.z_is_focus and len(table.first_values(z)) > 1:
        raise ValueError(
            f"{table.name} has a column {table.header[z]!r}, which may be a depth or a focal plane. "
            f"In nl.io.read_cells, pass z={table.header[z]!r} if it is in the unit of x and y, or else z=False."
        )
    return [x, y]


def _add_calls(table: Table, layout: Layout, taken: set[int | None]) -> None:
    """Find calls by a name such as ``CD8_pos`` or ``CD8+``, or by values such as ``CD8+`` under the marker's name."""
    for i, name in enumerate(table.header):
        if i in taken:
            continue
        if (match := re.fullmatch(r"(.+)[ ._]pos(?:itive)?", name, re.IGNORECASE)) and match[1] not in list("xyzXYZ"):
            layout.calls.append((match[1], i))
        elif name.endswith(("+", "-")) and table.first_values(i) <= _BINARY:
            if name.endswith("+") and not re.search(r"\+|-\s", name[:-1]):
                layout.calls.append((name[:-1].strip(), i))
            else:
                layout.phenotypes.append((name, i))
        elif not all(row[i][-1:].isdigit() for row in table.sample[:1]):
            marker = signed_marker(table.first_values(i))
            # A column of cell types may start with only CD8+ too, but is not named after the marker.
            pattern = r"[\W_]*".join(re.findall(r"[^\W_]", marker or ""))
            if pattern and (match := re.search(rf"(?<![^\W_]){pattern}(?![^\W_])", name, re.IGNORECASE)):
                layout.calls.append((match[0], i))


def _add_markers(table: Table, layout: _Layout) -> None:
    """Add the columns that a platform's names show to be markers or, without any, those that may be."""
    found = [(match[1], i) for pattern in layout.platform.markers for i, match in table.matching(pattern)]
    # CODEX images a nuclear stain and blanks in many cycles.
    twice = repeated(marker for marker, _ in found)
    layout.intensities = [(table.header[i] if marker in twice else marker, "cell", i) for marker, i in found]
    if not found:
        add_means(table, layout, strict=True)
    if not layout.intensities:
        layout.ignored.clear()
        excluded = {i for i, _ in table.matching(layout.platform.not_markers)}
        layout.undecided = marker_columns(table.header) - excluded
        if not layout.platform.mask:  # Otherwise the first rows may be among those that are left out.
            layout.fractional = _varying_fractions(table, layout)


def _varying_fractions(table: Table, layout: Layout) -> set[int]:
    """Return the undecided columns whose fractions differ among the first cells of the first image.

    These will go to ``X``, so they can be parsed straight to its type.
    """
    ids = [i for i in layout.text.values() if i is not None]
    first_rows = table.sample[:_ROWS_PROBED]
    rows = [row for row in first_rows if all(row[i] == first_rows[0][i] for i in ids)]
    found = set()
    for i in layout.undecided:
        fractions = [float(row[i]) for row in rows if _FRACTION.fullmatch(row[i])]
        if fractions and not math.isclose(min(fractions), max(fractions), rel_tol=_FLOAT32_PRECISION):
            found.add(i)
    return found


def _describe_mcmicro(table: Table) -> _Layout:
    """MCMICRO's markers are known before they are read, which is quicker."""
    layout = _describe(table)
    taken = {*layout.text.values(), *(i for _, i in [*layout.calls, *layout.phenotypes])}
    for i in sorted(layout.undecided - taken):
        name = table.header[i]
        if not any(value[0].isalpha() and value not in ("na", "nan", "inf") for value in table.first_values(i)):
            mask = _MASK.fullmatch(name)
            layout.intensities.append((mask[1], _MASK_PARTS[mask[2].lower()], i) if mask else (name, "cell", i))
    return layout
