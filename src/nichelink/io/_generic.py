"""Tables with one named column per marker: MCMICRO's, and anyone's."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._tables.cells import Cells, Layout, NotCellsError, read_files
from nichelink._tables.joining import concatenate
from nichelink._tables.names import Paths
from nichelink._tables.table import Table
from nichelink._utils.checks import as_list, listing
from nichelink._utils.groups import is_constant_within
from nichelink._utils.names import is_id, loose, position
from nichelink.io._cells import to_anndata

_AXIS_NAMES = (
    "{} centroid",
    "{} position",
    "{}",
    "centroid {}",
    "cell {} position",
    "cell {}",
    "pos {}",
    "{} coord",
    "center {}",
)
_IMAGE_NAMES = (
    "image",
    "image id",
    "image name",
    "image number",
    "library id",
    "sample id",
    "sample",
    "slide",
    "roi",
    "fov",
)
_NOT_A_MARKER = re.compile(
    r"(cell|nucleus|object)?(id|label|type|cluster|size|area|perimeter|(major|minor)axis(length)?|eccentricity|solidity"
    r"|extent|orientation|circularity)|(row|column)centroid|z|phenotype|leiden|louvain|index|unnamed\d+"
)
_MASK = re.compile(r"(.+?)_(cell|nuclei|cyto)(?:ring)?(?:mask)?", re.IGNORECASE)
_MASK_PARTS = {"cell": "cell", "nuclei": "nucleus", "cyto": "cytoplasm"}


def read_cells(
    path: "Paths | pd.DataFrame",
    *,
    microns_per_pixel: float | None = None,
    x: str | None = None,
    y: str | None = None,
    z: str | Literal[False] | None = None,
    image: str | None = None,
    markers: str | Sequence[str] | None = None,
) -> AnnData:
    """Read any table that has a row per cell.

    Parameters
    ----------
    path
        A text, Parquet or workbook file, a list of files, a folder, or a DataFrame. Files may be compressed.
    microns_per_pixel
        The length in µm of one unit of the coordinates. It can be left out if their names end in µm.
    x, y
        The columns of the coordinates. By default, common names such as ``x`` and ``X_centroid``.
    z
        The column of the depth, in the same unit, or False to read a table that has one as flat.
    image
        The column that names the image. By default, a common name such as ``image_id``, or else the file's name.
    markers
        The columns of intensities. By default, the numbers that vary within an image, other than ids and shapes.

    Returns
    -------
    A cell table. Columns named like ``CD8_pos`` or ``CD8_positive`` become calls in ``layers["positive"]``.
    The rest go to ``obs``.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [1, 2], "y": [5, 5], "CD8": [0.1, 7.0], "patient": "007"})
    >>> cells = nl.io.read_cells(table, microns_per_pixel=0.5)
    >>> list(cells.var_names), cells.obs["patient"].iloc[0]
    (['CD8'], '007')
    """
    markers = None if markers is None else as_list(markers)
    describe = partial(_describe, axes=(x, y, z), image=image, markers=markers)
    parts = read_files(path, [x, y] if x and y else _axis_names("x") + _axis_names("y"), describe, microns_per_pixel)
    if markers is not None:
        return to_anndata(concatenate(parts, images_span_files=False))
    numbers = [_numeric_columns(part) for part in parts]
    for name in sorted(set().union(*numbers)):
        if lacking := [part.file for part, found in zip(parts, numbers, strict=True) if name not in found]:
            raise ValueError(
                f"The panels differ between files: {listing(lacking, 3)} has no numbers for {name!r}. "
                "Read each panel on its own, or list the shared columns in `markers`."
            )
    cells = concatenate(parts, images_span_files=False)
    images = cells.obs["image"].codes
    for name in [name for name in cells.obs if name.casefold() in numbers[0]]:
        values = np.nan_to_num(cells.obs[name])
        # A number that is fixed within each image, such as age, describes the patient. A dead channel is all zeros.
        if len(images) == images.max() + 1 or not values.any() or not is_constant_within(values, images):
            cells.measured.setdefault("cell", {})[name] = cells.obs.pop(name)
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
    A cell table with one image per file, and the cells' shapes in ``obs``.

    Examples
    --------
    >>> with open("slide1.csv", "w") as file:
    ...     print("CellID,CD45,X_centroid,Y_centroid,Area", "1,708.1,10,20,117", sep="\n", file=file)
    >>> list(nl.io.read_mcmicro("slide1.csv", microns_per_pixel=0.65).var_names)
    ['CD45']
    """
    parts = read_files(path, _axis_names("x") + _axis_names("y"), _describe_mcmicro, microns_per_pixel)
    return to_anndata(concatenate(parts, images_span_files=False))


def _axis_names(axis: str) -> list[str]:
    return [f"{name.format(axis)} {unit}" for unit in ("µm", "microns", "", "px") for name in _AXIS_NAMES]


def _numeric_columns(cells: Cells) -> set[str]:
    return {
        name.casefold()
        for name, values in cells.obs.items()
        if values.dtype.kind in "iuf" and not _NOT_A_MARKER.fullmatch(loose(name))
    }


def _describe(
    table: Table,
    axes: Sequence[str | Literal[False] | None] = (None,) * 3,
    image: str | None = None,
    markers: Sequence[str] | None = None,
) -> Layout:
    def named(name: str) -> int:
        return position(name, table.header, f"the columns of {table.name}")

    found = [named(name) if name else table.find(*_axis_names(axis)) for axis, name in zip("xyz", axes, strict=True)]
    if None in found[:2]:
        raise NotCellsError(
            f"{table.name} has no columns of coordinates that we know, such as X_centroid and Y_centroid. Its columns "
            f"are {listing(table.header)}. If it is a table of cells, name them in nl.io.read_cells with `x` and `y`."
        )
    if found[2] is not None and axes[2] is None and len(table.first_values(found[2])) > 1:
        raise ValueError(
            f"{table.name} has a column {table.header[found[2]]!r}, which may be a depth or a focal plane. "
            f"In nl.io.read_cells, pass z={table.header[found[2]]!r} if it is in the unit of x and y, or else z=False."
        )
    columns = [i for i in (found if axes[2] else found[:2]) if i is not None]
    in_microns = all(loose(table.header[i]).endswith(("um", "microns")) for i in columns)
    text = {"image": table.find(*_IMAGE_NAMES) if image is None else named(image)}
    text |= {name: i for i, name in enumerate(table.header) if is_id(name) and name.casefold() != "image"}
    layout = Layout([[i] for i in columns], in_microns, text, keeps_case=True)
    layout.calls = [(match[1], i) for i, match in table.matching(r"(.+)[ ._]pos(?:itive)?") if i not in columns]
    layout.intensities = [(table.header[named(name)], "cell", named(name)) for name in markers or ()]
    return layout


def _describe_mcmicro(table: Table) -> Layout:
    layout = _describe(table)
    taken = {*layout.text.values(), *(i for _, i in layout.calls), *(axis[0] for axis in layout.axes)}
    shapes = {table.find(name) for axis in "xyz" for name in _axis_names(axis)}
    for i, name in enumerate(table.header):
        is_text = any(value[0].isalpha() and value not in ("na", "nan", "inf") for value in table.first_values(i))
        if name and i not in taken | shapes and not is_text and not _NOT_A_MARKER.fullmatch(loose(name)):
            mask = _MASK.fullmatch(name)
            layout.intensities.append((mask[1], _MASK_PARTS[mask[2].lower()], i) if mask else (name, "cell", i))
    return layout
