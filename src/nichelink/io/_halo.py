"""HALO object tables."""

import re

from anndata import AnnData

from nichelink._tables.cells import Layout, NotCellsError, read_files
from nichelink._tables.joining import concatenate, relabel
from nichelink._tables.names import Paths, shortest_names
from nichelink._tables.table import Table
from nichelink.io._cells import Intensity, to_anndata

_BOX = ("XMin", "XMax", "YMin", "YMax")
_PART = "(nucleus|cytoplasm|membrane|cell)"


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
    cells = concatenate(read_files(path, _BOX, _describe, microns_per_pixel), images_span_files=True)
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
    }
    layout = Layout([box[:2], box[2:]], in_microns=False, text=text)
    # Unnamed channels appear as "Dye 2", and only the settings say what they are.
    dyes = {}
    if (settings := table.find("Analysis Inputs")) is not None:
        layout.ignored.add(settings)
        dyes = dict(
            re.findall(r"(?:^|;)Dye (\d+):([^;]+)", table.sample[0][settings] if table.sample else "", re.IGNORECASE)
        )

    def marker(name: str) -> str:
        numbered = re.fullmatch(r"dye[ ._](\d+)", name, re.IGNORECASE)
        return dyes.get(numbered[1], name) if numbered else name

    # R writes a dot for each space, so every separator below stands for either.
    layout.calls = [(marker(m[1]), i) for i, m in table.matching("(.+)[ ._]positive(?:[ ._]classification)?")]
    layout.intensities = [(marker(m[1]), m[2].lower(), i) for i, m in table.matching(f"(.+)[ ._]{_PART}[ ._]intensity")]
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
    return layout
