"""QuPath detection measurements."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._tables.cells import Cells, Layout, NotCellsError, read_files
from nichelink._tables.joining import combine, concatenate, relabel, splits
from nichelink._tables.names import Paths
from nichelink._tables.table import Table
from nichelink._utils.checks import listing, warn
from nichelink._utils.names import loose
from nichelink._utils.types import Array
from nichelink.io._cells import Intensity, to_anndata
from nichelink.io._qupath_means import add_means

_PLANES = {"z_index": ("Z index", "Z slice", "Z"), "time_index": ("Time index", "Timepoint", "T")}


def read_qupath(path: Paths, *, microns_per_pixel: float | None = None, intensity: Intensity = None) -> AnnData:
    r"""Read QuPath's detection or cell measurements.

    Objects other than cells, such as subcellular spots, are left out and counted in a warning. Each plane and time
    point of a stack is an image. See :doc:`/formats`.

    Parameters
    ----------
    path
        A file, a list of files or a folder. Files may be compressed.
    microns_per_pixel
        The pixel size, for files whose centroids are in pixels.
    intensity
        The part of the cell whose mean intensity goes to ``X``, for all markers or as ``{"FOXP3": "nucleus"}``.
        By default, the first that a marker has of ``"cell"``, ``"nucleus"``, ``"cytoplasm"`` and ``"membrane"``.

    Returns
    -------
    A cell table with ``obs["classification"]``, also as ``obs["phenotype"]``, and ``obs["parent"]``.

    Examples
    --------
    >>> with open("measurements.csv", "w", encoding="utf-8") as file:
    ...     print("Image,Centroid X µm,Centroid Y µm,Cell: CD8 mean", "a.tif,1,2,7.5", sep="\n", file=file)
    >>> list(nl.io.read_qupath("measurements.csv").var_names)
    ['CD8']
    """
    expected = [f"Centroid {axis} {unit}" for axis in "XY" for unit in ("µm", "px", "")]
    files = read_files(path, expected, _describe, microns_per_pixel, _keep_cells)
    cells = concatenate(files, images_span_files=False)
    _split_planes(cells)
    return to_anndata(cells, intensity)


def _describe(table: Table) -> Layout:
    kind = table.find("Object type")
    kinds = set() if kind is None else set(map(loose, table.first_values(kind)))
    if kinds.isdisjoint({"cell", "detection"}) and (kinds or table.find("Num Detections") is not None):
        raise NotCellsError(
            f"{table.name} holds {' and '.join(sorted(kinds)) or 'annotation'} objects instead of cells. "
            "In QuPath's Export measurements, set the type to Cells or Detections."
        )
    # A µ that was saved in the wrong encoding has become some other sign, or none.
    centroids = {
        (m[1].lower(), bool(m[2])): i
        for i, m in table.matching(r"centroid[ ._]([xy])(?:[ ._(]+(?:(.{0,3}m|microns)|px|pixels)[).]?)?")
    }
    in_microns = ("x", True) in centroids
    if ("x", in_microns) not in centroids or ("y", in_microns) not in centroids:
        raise (NotCellsError if kind is None else ValueError)(
            f"{table.name} has no Centroid X and Centroid Y columns. Export it again with them or, if other columns "
            "hold the coordinates, name those in nl.io.read_cells."
        )
    label = table.find("Classification", "Class")
    text = {"image": table.find("Image"), "phenotype": label, "classification": label, "parent": table.find("Parent")}
    text |= {"object_type": kind, "name": table.find("Name")}
    text |= {key: table.find(*names) for key, names in _PLANES.items()}
    layout = Layout([[centroids[axis, in_microns]] for axis in "xy"], in_microns, text)
    layout.ignored = {i for i, _ in table.matching(r"object[ ._]id|roi")}
    add_means(table, layout, strict=False)
    return layout


def _keep_cells(cells: Cells, layout: Layout) -> None:
    """Leave out the objects that are not cells. Plain detections are cells only in an image that has no others."""

    def starts(column: str, pattern: str) -> Array:
        if column not in cells.obs:
            return np.zeros(len(cells.position), bool)
        labels = cells.obs[column]
        return np.array([*(bool(re.match(pattern, loose(name))) for name in labels.categories), False])[labels.codes]

    is_spot = starts("classification", "subcellular") | starts("name", "subcellular")
    keep = ~is_spot
    if "object_type" in cells.obs:
        is_cell = starts("object_type", "cell$")
        images = cells.obs["image"].codes if "image" in cells.obs else np.zeros(len(is_cell), int)
        keep &= is_cell | (starts("object_type", "detection$") & ~np.isin(images, images[is_cell]))
    kinds = cells.obs.pop("object_type", None)
    if keep.all():
        return
    if not keep.any():
        raise ValueError(f"{cells.file} holds no cells, only other objects. Export the measurements of the cells.")
    left_out = np.where(is_spot, "Subcellular", "" if kinds is None else np.asarray(kinds))[~keep]
    names = listing(pd.unique(left_out))
    warn(f"{cells.file}: left out {len(left_out):,} of {len(keep):,} objects, which are not cells: {names}.")
    cells.keep(keep)
    cells.obs = {name: column for name, column in cells.obs.items() if not pd.isna(column).all()}


def _split_planes(cells: Cells) -> None:
    """Make an image of each plane and time point, or a cell would be its own neighbour in the next."""
    for key in _PLANES:
        if key in cells.obs and splits(cells.obs[key], cells.obs["image"]):
            planes = relabel(cells.obs[key], (key[0] + name for name in cells.obs[key].categories))
            cells.obs["image"] = combine([cells.obs["image"], planes])
            warn(
                f"Some images have several values of obs[{key!r}], and each is read as an image. "
                "If they show the same cells, keep one."
            )
