"""HALO object tables."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._tables.cells import Cells, Layout, NotCellsError, describes_cells, read_files
from nichelink._tables.joining import concatenate, relabel
from nichelink._tables.names import Paths, repeated, shortest_names
from nichelink._tables.repeats import merge_repeats, refuse_merged_twice
from nichelink._tables.table import Table
from nichelink._utils.checks import listing
from nichelink._utils.names import loose
from nichelink._utils.types import Array
from nichelink.io._cells import Intensity, to_anndata
from nichelink.io._columns import may_be_marker

_BOX = ("XMin", "XMax", "YMin", "YMax")
_PART = "(nucleus|cytoplasm|membrane|cell)"
# R writes a dot for each space, so every separator stands for either.
_INTENSITY = f"(.+?)(?:[ ._]{_PART})?(?:[ ._](?:avg|average|mean))?[ ._](?:intensity|od|optical[ ._]density)"
_NUMBERED = r"(?:dye|stain)[ ._]\d+"
_SETTINGS = "analysis_inputs"
_ANALYSIS = ("file", "analysis_region", "algorithm_name")


def read_halo(path: Paths, *, microns_per_pixel: float | None = None, intensity: Intensity = None) -> AnnData:
    r"""Read HALO object data.

    A cell's position is the middle of its bounding box. The image is named after the file in ``Image Location``,
    or else after the export. See :doc:`/formats`.

    Parameters
    ----------
    path
        A file, a list of files or a folder. Files may be compressed.
    microns_per_pixel
        The pixel size. HALO exports pixels, so this is needed.
    intensity
        The part of the cell whose intensity goes to ``X``, for all markers or as ``{"CD8": "cytoplasm"}``.
        By default, the first that a marker has of ``"cell"``, ``"nucleus"``, ``"cytoplasm"`` and ``"membrane"``.

    Returns
    -------
    A cell table with calls in ``layers["positive"]``, a layer per part of the cell, your HALO phenotypes in
    ``obsm["phenotypes"]``, and ``Classifier Label`` as ``obs["compartment"]``.

    Examples
    --------
    >>> with open("core1.csv", "w") as file:
    ...     print("XMin,XMax,YMin,YMax,CD8 (Opal 520) Positive", "10,20,40,60,1", sep="\n", file=file)
    >>> nl.io.read_halo("core1.csv", microns_per_pixel=0.5).obsm["spatial"].tolist()
    [[7.5, 25.0]]
    """
    cells = concatenate(read_files(path, _BOX, _describe, microns_per_pixel, _name_dyes), images_span_files=True)
    _move_phenotypes(cells)
    if any(len(cells.obs[name].categories) > 1 for name in _ANALYSIS if name in cells.obs):
        merge_repeats(cells, across=_ANALYSIS)
        refuse_merged_twice(cells, "image")
    image = cells.obs["image"]
    cells.obs["image"] = relabel(image, shortest_names([re.split(r"[\\/]+", name) for name in image.categories]))
    return to_anndata(cells, intensity)


def _describe(table: Table) -> Layout:
    box = [i for name in _BOX if (i := table.find(name)) is not None]
    if len(box) < len(_BOX):
        raise (ValueError if box else NotCellsError)(
            f"{table.name} lacks some of XMin, XMax, YMin and YMax, so it may be a summary instead of a cell "
            "table. Export HALO's object data."
        )
    text = {
        "image": table.find("Image Location", "Image File Name", "Image Tag", "Image ID", "Image"),
        "compartment": table.find("Classifier Label"),
        "analysis_region": table.find("Analysis Region"),
        "algorithm_name": table.find("Algorithm Name"),
    }
    layout = Layout([box[:2], box[2:]], in_microns=False, text=text)
    layout.calls = [(m[1], i) for i, m in table.matching("(.+)[ ._]positive(?:[ ._]classification)?")]
    layout.intensities = [(m[1], (m[2] or "cell").lower(), i) for i, m in table.matching(_INTENSITY)]
    if (settings := table.find("Analysis Inputs")) is not None:
        layout.ignored.add(settings)
        if any(table.matching(f"{_NUMBERED}[ ._].*")):
            text[_SETTINGS] = settings
    layout.ignored |= {i for i, _ in table.matching(f".+[ ._]positive[ ._]{_PART}(?:[ ._]classification)?")}

    # HALO puts the user's phenotypes between the box and the first marker.
    markers = {i for _, i in layout.calls} | {i for _, _, i in layout.intensities} | layout.ignored
    first_marker = min((i for i in markers if i > max(box)), default=0)
    layout.phenotypes = [
        (name, i)
        for i, name in enumerate(table.header)
        if i not in {*markers, *text.values(), table.find("Object Id")}
        and (max(box) < i < first_marker or re.search(r"[+-](\s|$)", name))
        and table.first_values(i) <= {"0", "1", "0.0", "1.0", "0,0", "1,0", "true", "false"}
    ]
    # Any other column of 0 and 1 may be one too, unless it is about a marker.
    names = [name for name, _ in layout.calls] + [name for name, _, _ in layout.intensities]
    about_marker = tuple(name.casefold() + separator for name in names for separator in " ._")
    layout.undecided = {
        i for i, name in enumerate(table.header) if may_be_marker(name) and not name.casefold().startswith(about_marker)
    }
    return layout


def _move_phenotypes(cells: Cells) -> None:
    """Take the phenotypes that are not in their usual place out of ``obs``."""
    for name, title in cells.undecided.items():
        values = cells.obs[name]
        is_binary = isinstance(values, np.ndarray) and np.isin(values, (0, 1)).all()
        if is_binary and describes_cells(values, cells.obs["image"].codes):
            cells.measured.setdefault("phenotypes", {})[title] = cells.obs.pop(name) > 0


def _name_dyes(cells: Cells, layout: Layout) -> None:
    """Name the channels that appear as "Dye 2". Only each row's settings say what they are."""
    settings = cells.obs.pop(_SETTINGS, None)
    if settings is None:
        return
    pattern = re.compile(f"(?:^|;)({_NUMBERED}):([^;]+)", re.IGNORECASE)
    orders = [{loose(dye): name.strip() for dye, name in pattern.findall(text)} for text in settings.categories]
    if all(order == orders[0] for order in orders):
        orders, order_of_row = orders[:1], np.zeros(len(settings), int)
    elif pd.isna(settings).any():
        raise ValueError(f"{cells.file} has several orders of dyes, and rows without Analysis Inputs. Export it again.")
    else:
        order_of_row = settings.codes

    for group, columns in cells.measured.items():
        named = [_by_marker(columns, order, cells.file) for order in orders]
        for i, other in enumerate(named[1:], start=1):
            if differing := sorted(other.keys() ^ named[0].keys()):
                raise ValueError(
                    f"The panels differ within {cells.file}: only some images have {listing(differing)} ({group}). "
                    "Export each panel on its own."
                )
            named[0] = {name: np.where(order_of_row == i, other[name], values) for name, values in named[0].items()}
        cells.measured[group] = named[0]


def _by_marker(columns: dict[str, Array], order: dict[str, str], file: str) -> dict[str, Array]:
    names = [order.get(loose(channel), channel) for channel in columns]
    if twice := repeated(names):
        raise ValueError(f"{file} has several dyes named {listing(twice)}. Rename them in HALO, and export it again.")
    return dict(zip(names, columns.values(), strict=True))
