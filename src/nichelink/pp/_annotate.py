"""A pathologist's polygons."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nichelink._data.annotations import annotate_cells
from nichelink._data.canvas import BOX, describe_images
from nichelink._data.cohort import Cohort
from nichelink._data.shape_sources import Shapes
from nichelink._data.shape_units import Overlay, refuse_misses
from nichelink._results.frames import check_width
from nichelink._results.keys import check_key
from nichelink._results.shapes import AnnotationParams, AnnotationRecord, StoredShapes
from nichelink._results.writing import write
from nichelink._slides.pieces import Slides
from nichelink._slides.shapes import shapes_on_slides
from nichelink._slides.sources import SlideList, Source, as_slide_list
from nichelink._spatial.geometry import merged
from nichelink._spatial.polygons import contains
from nichelink._tables.values import warn_if_spelled_twice
from nichelink._utils.checks import listing, require_room, warn
from nichelink._utils.groups import group_rows
from nichelink._utils.types import Data

_FEWER_CLASSES = "Give the shapes a few classes, instead of a name each"


def annotate(
    data: Source,
    shapes: Shapes,
    *,
    microns_per_pixel: float | Mapping[str, float] | None = None,
    table_key: str | None = None,
    key_added: str = "annotation",
    copy: bool = False,
) -> "Data | SlideList | None":
    """Give each cell or GeoMx region the class of the polygon that it lies in, and its distance to each class.

    Where classes overlap, the smallest polygon wins, so necrosis that was drawn inside a tumour is necrosis. A
    distance is to the edge of all of a class's polygons together, as they were drawn. See :doc:`/methods/annotate`.

    Parameters
    ----------
    data
        A cell table, a table of GeoMx ROIs, or a list of per-slide stores. One in 3D is seen from above.
    shapes
        QuPath's GeoJSON: a file, or a folder or list of files that are named after the images. Or a GeoDataFrame
        with a column ``class``, and ``image`` if there are several. Or a SpatialData's shapes, as the element or by
        name. Or a dict from each image to any of these.
    microns_per_pixel
        The µm in one unit of the shapes, or a dict of that by image. By default, they are in the unit of the cells'
        coordinates, or where a SpatialData's transformations put them.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes the class, or ``"outside"``, to ``obs[key_added]``; the µm to each class, negative inside, to
    ``obsm[f"{key_added}_distance"]``; and the polygons to ``uns[key_added]``. In an image without polygons the class
    is missing, and so is the distance to a class that an image lacks.
    Stores are never changed, so for them it returns the list with the polygons attached. Other tools then find
    these entries in each slide.

    Examples
    --------
    >>> from shapely import box
    >>> import geopandas
    >>> drawn = geopandas.GeoDataFrame({"class": ["Tumor"]}, geometry=[box(150, 150, 500, 500)])
    >>> nl.pp.annotate(cells, dict.fromkeys(cells.obs["image"].cat.categories, drawn))
    >>> list(cells.obs["annotation"].cat.categories)
    ['Tumor', 'outside']
    """
    check_key(data, table_key, key_added, AnnotationRecord)
    slides = Slides(data, table_key, None)
    table = shapes_on_slides(shapes, slides, microns_per_pixel)
    classes = sorted(set(table["class"]))
    check_width(len(classes), _FEWER_CLASSES)
    _check_images(slides, table)
    warn_if_spelled_twice(pd.Categorical(classes), key_added)
    one_size = None if microns_per_pixel is None or isinstance(microns_per_pixel, Mapping) else float(microns_per_pixel)
    params = AnnotationParams(microns_per_pixel=one_size)
    record = AnnotationRecord(params=params, shapes=StoredShapes.of(table), classes=classes)
    if files := as_slide_list(data):
        annotations = {**files.annotations, key_added: record}
        return replace(files, table_key=table_key or files.table_key, annotations=annotations)

    cohort = slides.cohort
    assert cohort is not None
    require_room(8 * slides.n_cells * len(classes), "The distances", _FEWER_CLASSES)
    entries = annotate_cells(cohort, table, classes).entries(key_added, cohort.adata.obs_names)
    colors = table.groupby("class")["color"].first().reindex(classes)
    uns = {f"{key_added}_colors": np.array([*colors, "#bbbbbb"], object)} if colors.notna().all() else {}
    return write(data, table_key, key_added, record, copy=copy, obs=entries["obs"], obsm=entries["obsm"], uns=uns)


def _check_images(slides: Slides, table: pd.DataFrame) -> None:
    """Refuse shapes that hold no cell at all, and name the images that have none."""
    pieces = slides.map(partial(_check_piece, table), "Checking shapes")
    misses = [overlays for _, overlays in pieces]
    if None not in misses:
        refuse_misses([overlay for overlays in misses for overlay in overlays or []])
    if bare := [image for images, _ in pieces for image in images]:
        warn(f"{len(bare):,} images have no polygons, so their cells' class is missing: {listing(bare, 3)}.")


def _check_piece(table: pd.DataFrame, cohort: Cohort) -> tuple[list[str], list[Overlay] | None]:
    """Return the images without shapes and, unless a shape holds a cell, the others."""
    names, geometry = cohort.images.names, table["geometry"].to_numpy()
    shapes_of = group_rows(pd.Index(names).get_indexer(table["image"]), len(names))
    n_shapes = np.diff(shapes_of.offsets)
    bare = [names[code] for code in np.flatnonzero(n_shapes == 0).tolist()]
    drawn = sorted(np.flatnonzero(n_shapes).tolist(), key=names.__getitem__)
    for code in drawn:
        points, own = cohort.coordinates.take(cohort.rows_by_image.of(code), axis=0), geometry[shapes_of.of(code)]
        if contains(points, own[0]).any() or contains(points, merged(own)).any():
            return bare, None
    images = describe_images(cohort)[0]
    overlays = []
    for code in drawn:
        image, own = names[code], table.iloc[shapes_of.of(code)]
        unit = own["microns_per_pixel"].fillna(images.at[image, "microns_per_unit"]).iloc[0]
        box = images.loc[image, BOX].to_numpy(np.float64)
        overlays.append(Overlay(image, own["geometry"].to_numpy(), box, images.at[image, "n_cells"], unit))
    return bare, overlays
