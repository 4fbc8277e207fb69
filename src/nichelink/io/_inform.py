"""inForm cell segmentation tables."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._tables.cells import Cells, Layout, NotCellsError, read_files
from nichelink._tables.joining import concatenate, relabel
from nichelink._tables.names import Paths
from nichelink._tables.repeats import merge_repeats, refuse_merged_twice, rows_by_label
from nichelink._tables.table import Table
from nichelink._utils.names import loose
from nichelink._utils.types import Array
from nichelink.io._cells import Intensity, split_dye, to_anndata

_POSITION = ("Cell X Position", "Cell Y Position")
_MEASUREMENT = (
    r"(nucleus|cytoplasm|membrane|entire[ ._]cell)[ ._](.+?)[ ._](mean|min|max|std[ ._]dev|total)(?:[ ._][(.].*)?"
)
_FIELD = re.compile(r"(.*)_\[(\d+),(\d+)\]")


def read_inform(path: Paths, *, microns_per_pixel: float | None = None, intensity: Intensity = None) -> AnnData:
    r"""Read inForm cell segmentation data: single, merged or consolidated files.

    Fields that carry their slide's coordinates form one image, so cells stay neighbours across their borders.
    Otherwise each field is an image. A cell that is in several files, as from a project per marker, is read once
    with all its phenotypes. See :doc:`/formats`.

    Parameters
    ----------
    path
        A file, a list of files or a folder. Files may be compressed.
    microns_per_pixel
        The pixel size, for files in pixels.
    intensity
        The part of the cell whose mean intensity goes to ``X``, for all markers or as ``{"CD8": "membrane"}``.
        By default, the first that a marker has of ``"cell"``, ``"nucleus"``, ``"cytoplasm"`` and ``"membrane"``.

    Returns
    -------
    A cell table with ``obs["phenotype"]``, ``obs["field"]`` and ``Tissue Category`` as ``obs["compartment"]``.
    Phenotype columns of single markers become calls in ``layers["positive"]``.

    Examples
    --------
    >>> with open("field_cell_seg_data.txt", "w") as file:
    ...     print("Phenotype\tCell X Position\tCell Y Position\tNucleus Area (pixels)", file=file)
    ...     print("CD8+\t10\t20\t150", file=file)
    >>> nl.io.read_inform("field_cell_seg_data.txt", microns_per_pixel=0.5).obsm["spatial"].tolist()
    [[5.0, 10.0]]
    """
    cells = concatenate(read_files(path, _POSITION, _describe, microns_per_pixel, _name_images), images_span_files=True)
    merge_repeats(cells, same=["cell_id"], across=[] if "cell_id" in cells.obs else ["file"])
    refuse_merged_twice(cells, "field" if "field" in cells.obs else "image")
    _move_calls(cells)
    return to_anndata(cells, intensity)


def _describe(table: Table) -> Layout:
    x, y = (table.find(*(f"{name} {unit}" for unit in ("", "pixels", "microns"))) for name in _POSITION)
    cell_id = table.find("Cell ID")
    if x is None or y is None or (cell_id is not None and "all" in table.first_values(cell_id)):
        raise NotCellsError(
            f"{table.name} has no Cell X Position and Cell Y Position, so it is a summary or another table "
            "instead of cells. Pass the file that ends in cell_seg_data.txt."
        )
    # The positions rarely name their unit, but areas and distances do.
    units = {bool(m[1]) for _, m in table.matching(r".*[(.](?:square[ .])?(?:(microns?)|pixels?)[).]")}
    text = {
        "image": table.find("Sample Name"),
        "field": table.find("Annotation ID"),
        "slide_id": table.find("Slide ID"),
        "phenotype": table.find("Phenotype"),
        "inform_phenotype": table.find("Phenotype"),  # still there after `pp.phenotype` has replaced the first
        "compartment": table.find("Tissue Category"),
    }
    text |= {f"phenotype_{m[1]}": i for i, m in table.matching(r"phenotype[ ._-]+(.+)")}
    layout = Layout([[x], [y]], in_microns=units == {True}, text=text)
    layout.ignored = {i for i, _ in table.matching("path|tag|inform .*")}
    for i, match in table.matching(_MEASUREMENT):
        layout.ignored.add(i)
        if match[3].lower() == "mean":
            layout.intensities.append((match[2], re.sub("entire.", "", match[1].lower()), i))
    return layout


def _name_images(cells: Cells, layout: Layout) -> None:
    """Name each field's image: its slide if it has the slide's coordinates, and otherwise itself."""
    field = cells.obs.get("field", cells.obs.get("image"))
    if field is None:
        return
    sample = cells.obs.get("image", field)
    if pd.isna(field).any():
        field = pd.Categorical(np.where(pd.isna(field), sample, field))
    slides = {}
    for name, rows in rows_by_label(field) if layout.in_microns else ():
        if (match := _FIELD.match(name)) and _lie_near(cells.position[rows], np.array(match.groups()[1:], float)):
            # A core of a tissue microarray is named in the field, and not in the sample.
            sample_name = sample[rows[0]]
            slides[name] = sample_name if sample_name.rpartition(".")[0] == match[1] else match[1]
    cells.obs |= {"image": relabel(field, (slides.get(name, name) for name in field.categories)), "field": field}


def _lie_near(position: Array, stage: Array) -> bool:
    """Tell whether a field's cells lie at its place on the slide, instead of near its own corner."""
    return bool(np.linalg.norm(np.median(position, axis=0) - stage) < np.linalg.norm(stage) / 2)


def _move_calls(cells: Cells) -> None:
    """Turn each column such as ``Phenotype CD8``, of CD8+ and CD8-, into that marker's calls."""
    measured = {loose(split_dye(name)[0]): name for columns in cells.measured.values() for name in columns}
    for key in [key for key in cells.obs if key.startswith("phenotype_")]:
        marker, labels = key.removeprefix("phenotype_").rstrip("+"), cells.obs.pop(key)
        negative = np.array([name.endswith("-") or loose(name) in ("other", "negative") for name in labels.categories])
        if (negative | [loose(name) == loose(marker) for name in labels.categories]).all():
            calls = np.append(~negative, np.nan).astype(np.float32)[labels.codes]
            name = measured.get(loose(marker), marker)
            cells.measured.setdefault("positive", {})[name] = calls if np.isnan(calls).any() else calls > 0
        else:
            cells.obs[key] = labels
