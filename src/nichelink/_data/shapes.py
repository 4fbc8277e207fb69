"""Lay a user's shapes on a cohort's images.

A table of shapes has a row per shape: its ``image`` as the cohort names it, its ``class``, and its ``geometry``, a
valid shapely polygon or multipolygon in µm. `read_shapes` adds ``color`` and ``microns_per_pixel``, which may be
missing. An image without shapes has no row.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import shapely

from nichelink._data.canvas import BOX, PLANES, Canvas, describe_images
from nichelink._data.cohort import Cohort
from nichelink._data.drawings import Drawing, ShapeRows
from nichelink._data.shape_names import match_images
from nichelink._data.shape_sources import Shapes, drawings_in
from nichelink._data.shape_units import Overlay, check_overlays
from nichelink._data.systems import Frames, image_frames
from nichelink._spatial.geometry import applied, moved, scaling, unit_of
from nichelink._utils.checks import listing, require_positive
from nichelink._utils.types import Array

PixelSize: TypeAlias = float | Mapping[str, float] | None

_AS_DRAWN = np.eye(3)


class _Sheet(NamedTuple):
    """A drawing's shapes in one plane, and the images under them: one, or several side by side."""

    name: str
    shapes: ShapeRows
    matrix: Array
    """To the µm of the first image."""
    box: list[float]
    """Around all the cells, in those µm."""
    n_cells: int
    parts: dict[str, ShapeRows] | None
    """Each image's shapes in its own µm, if there are several."""


def read_shapes(shapes: Shapes, cohort: Cohort, microns_per_pixel: PixelSize = None) -> pd.DataFrame:
    """Return the table of shapes. Without a pixel size, they are in the unit of the cells' coordinates."""
    sdata = cohort.spatialdata()
    elements = {} if sdata is None else sdata.shapes
    canvas = Canvas(*describe_images(cohort), cohort.design.library_key, partial(image_frames, cohort), elements)
    return lay_shapes(shapes, canvas, microns_per_pixel)


def lay_shapes(shapes: Shapes, canvas: Canvas, microns_per_pixel: PixelSize = None) -> pd.DataFrame:
    """Return the table of shapes, once they are seen to lie on the cells."""
    sizes = pixel_sizes(microns_per_pixel, canvas.names)
    sheets: list[_Sheet] = []
    n_others, unit_is_a_guess = 0, False
    for drawing, images in drawings_in(shapes, canvas):
        n_others += drawing.n_others
        if len(drawing.shapes.geometry):
            sheets += _sheets(drawing, _matrices(drawing, images, canvas, sizes), canvas)
            unit_is_a_guess |= drawing.is_in_pixels and not sizes

    laid: list[tuple[str, ShapeRows]] = []
    if sheets:
        overlays = _overlays(sheets)
        check_overlays(overlays, unit_is_a_guess=unit_is_a_guess)
        for sheet, overlay in zip(sheets, overlays, strict=True):
            whole = [(sheet.name, sheet.shapes._replace(geometry=overlay.shapes))]
            laid += whole if sheet.parts is None else sheet.parts.items()
    if not laid:
        others = f", only {n_others:,} other objects, such as cells, cores, lines or points" if n_others else ""
        raise ValueError(f"The shapes have no polygons for these images{others}. Export the annotations.")
    return _table(laid, sizes)


def _table(laid: list[tuple[str, ShapeRows]], sizes: dict[str, float]) -> pd.DataFrame:
    images, parts = zip(*laid, strict=True)
    counts = [len(part.geometry) for part in parts]
    return pd.DataFrame(
        {
            "image": np.repeat(images, counts),
            "class": pd.Series(np.concatenate([part.kind for part in parts]), dtype=object),
            "color": pd.Series(np.concatenate([part.color for part in parts]), dtype=object),
            "microns_per_pixel": np.repeat([sizes.get(image, np.nan) for image in images], counts),
            "geometry": np.concatenate([part.geometry for part in parts]),
        }
    )


def pixel_sizes(given: PixelSize, names: pd.DataFrame) -> dict[str, float]:
    """Return the pixel size of each image that was given one."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        require_positive("microns_per_pixel", given)
        return dict.fromkeys(names.index, float(given))
    sizes: dict[str, float] = {}
    for size, images in zip(given.values(), match_images([[str(key)] for key in given], names), strict=True):
        require_positive("microns_per_pixel", size)
        sizes |= dict.fromkeys(images, float(size))
    if not sizes:
        raise ValueError(f"`microns_per_pixel` names none of the images, which are {listing(names.index)}.")
    return sizes


def _matrices(drawing: Drawing, images: list[str], canvas: Canvas, sizes: dict[str, float]) -> dict[str, Array]:
    """Return the matrix that takes a drawing to each image's µm."""
    if drawing.systems and (frames := canvas.frames(drawing.systems)):
        return _matrices_by_system(drawing, {image: frames.get(image, {}) for image in images}, sizes)
    systems = drawing.systems or {"global": _AS_DRAWN}
    if len(systems) > 1 and "global" not in systems:
        raise ValueError(
            f"{drawing.source} is in the coordinate systems {listing(systems)}, and the cells are in none. Pass the "
            "SpatialData whose elements the table annotates, or keep only the cells' system on the shapes."
        )
    to_system = systems.get("global", next(iter(systems.values())))
    matrices = {}
    for image in images:
        if image not in sizes and (sizes or (drawing.is_in_pixels and canvas.rows[image]["read_in_microns"])):
            raise ValueError(
                f"{drawing.source} is in pixels, while the cells of {image!r} are in µm. Pass the image's pixel size "
                "as `microns_per_pixel`. QuPath shows it in the Image tab."
            )
        unit = sizes.get(image) or drawing.microns_per_unit or canvas.rows[image]["microns_per_unit"]
        matrices[image] = scaling(unit) @ to_system
    return matrices


def _matrices_by_system(drawing: Drawing, frames: Frames, sizes: dict[str, float]) -> dict[str, Array]:
    """Place an element on the images with which it shares a coordinate system."""
    matrices = {}
    for image, to_microns in frames.items():
        shared = [system for system in drawing.systems if system in to_microns]
        if not shared:
            continue
        options = [to_microns[system] @ drawing.systems[system] for system in shared]
        if not all(np.allclose(option, options[0], rtol=1e-3, atol=1e-3) for option in options):
            raise ValueError(
                f"{drawing.source} lies differently on the cells in {listing(shared)}. Choose with "
                "nl.pp.setup(..., coordinate_system=...)."
            )
        units = unit_of(np.array([options[0], to_microns[shared[0]]]))
        if image in sizes and not np.isclose(units, sizes[image], rtol=0.01).any():
            raise ValueError(
                f"The transformations of {drawing.source} already place it, at {units[0]:.4g} µm per unit. Leave out "
                "`microns_per_pixel`, or correct the transformations."
            )
        matrices[image] = options[0]
    if not matrices:
        raise ValueError(
            f"{drawing.source} is in the coordinate systems {listing(drawing.systems)}, none of which is that of the "
            "cells. Give it a transformation to theirs, with spatialdata.transformations.set_transformation."
        )
    return matrices


def _sheets(drawing: Drawing, matrices: dict[str, Array], canvas: Canvas) -> Iterator[_Sheet]:
    """Yield a drawing's planes. Images that share one, as the cores of a slide do, get the shapes that meet them."""
    for images in _by_plane(list(matrices), canvas):
        shapes, first = _in_plane(drawing, images[0], canvas), matrices[images[0]]
        if not len(shapes.geometry):
            continue
        n_cells = sum(canvas.rows[image]["n_cells"] for image in images)
        if len(images) == 1:
            yield _Sheet(images[0], shapes, first, [canvas.rows[images[0]][side] for side in BOX], n_cells, None)
            continue
        boxes = [_box_in_drawing(canvas.rows[image], matrices[image]) for image in images]
        _require_side_by_side(drawing, boxes, images)
        parts = {}
        for image, box in zip(images, boxes, strict=True):
            own = shapes.take(shapely.intersects(shapes.geometry, box))
            if len(own.geometry):
                parts[image] = own._replace(geometry=moved(own.geometry, matrices[image]))
        corners = applied(first, shapely.get_coordinates(boxes))
        yield _Sheet(drawing.source, shapes, first, [*corners.min(axis=0), *corners.max(axis=0)], n_cells, parts)


def _overlays(sheets: list[_Sheet]) -> list[Overlay]:
    """Take the shapes of all sheets to µm at once."""
    geometry = np.concatenate([sheet.shapes.geometry for sheet in sheets])
    matrices = np.array([sheet.matrix for sheet in sheets])
    counts = [len(sheet.shapes.geometry) for sheet in sheets]
    of_shape = np.repeat(matrices, counts, axis=0)
    moves = (of_shape != _AS_DRAWN).any(axis=(1, 2))
    geometry[moves] = moved(geometry[moves], of_shape[moves])
    offsets = np.cumsum([0, *counts]).tolist()
    return [
        Overlay(sheet.name, geometry[start:stop], np.array(sheet.box), sheet.n_cells, unit)
        for sheet, (start, stop), unit in zip(sheets, pairwise(offsets), unit_of(matrices).tolist(), strict=True)
    ]


def _by_plane(images: list[str], canvas: Canvas) -> list[list[str]]:
    """Group the images by their plane of a stack, in order. Those without one come last."""
    if len(images) == 1:
        return [images]
    groups: dict[tuple[float, ...], list[str]] = {}
    for image in images:
        plane = (canvas.rows[image][axis] for axis in PLANES)
        groups.setdefault(tuple(np.inf if pd.isna(index) else index for index in plane), []).append(image)
    return [groups[plane] for plane in sorted(groups)]


def _box_in_drawing(image: dict[str, Any], to_microns: Array) -> Any:
    """Return the box around an image's cells, in the drawing's own unit."""
    corners = np.array([[image[x], image[y]] for x in ("x_min", "x_max") for y in ("y_min", "y_max")])
    return shapely.convex_hull(shapely.multipoints(applied(np.linalg.inv(to_microns), corners)))


def _in_plane(drawing: Drawing, image: str, canvas: Canvas) -> ShapeRows:
    """Return the shapes in an image's plane of a stack."""
    shapes = drawing.shapes
    for axis, key in PLANES.items():
        plane, drawn = canvas.rows[image][axis], getattr(shapes, axis)
        if drawn is None:
            continue
        if pd.notna(plane):
            shapes = shapes.take(pd.isna(drawn) | (drawn == plane))
        elif len(set(drawn[pd.notna(drawn)])) > 1:
            raise ValueError(
                f"{drawing.source} has shapes in several planes of a stack, but obs[{key!r}] does not give the one "
                f"plane of image {image!r}. Add that column, or export one plane's annotations."
            )
    return shapes


def _require_side_by_side(drawing: Drawing, boxes: list[Any], images: list[str]) -> None:
    """Refuse one drawing for images that each have coordinates of their own, and so lie on top of each other."""
    middles, owners = shapely.STRtree(boxes).query(shapely.centroid(boxes), "intersects")
    if (middles != owners).any():
        stacked = [images[i] for i in np.unique([middles[middles != owners], owners[middles != owners]])]
        raise ValueError(
            f"{drawing.source} could belong to any of the images {listing(stacked, 3)}. Name each file after its "
            "image, give the shapes a column 'image', or pass a dict from each image to its shapes."
        )
