"""What a user has drawn, as a table of classes and valid polygons in the drawing's own unit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nichelink._spatial.geometry import as_array, mended
from nichelink._tables.geojson import classification, is_region, read_geojson
from nichelink._utils.checks import listing
from nichelink._utils.names import is_id, loose, without_decimal
from nichelink._utils.types import Array

UNCLASSIFIED = "unclassified"
UNIT_ATTRIBUTE = "microns_per_unit"
"""The entry of a GeoDataFrame's ``attrs`` by which `get.shapes` says that it is in µm."""

_CLASS_COLUMNS = ("classification", "class", "classname", "annotation", "label", "category", "region", "name")
"""Where a shape's class may be. It takes the first that is filled in."""
_NOT_CLASSES = {"geometry", "objecttype", "id", "color", "colour", "metadata", "measurements"}
_CORNERS_PER_QUARTER_CIRCLE = 64


class ShapeRows(NamedTuple):
    """The columns of a drawing. They are arrays, since pandas takes longer over a few rows than they take to lay."""

    geometry: Array
    kind: Array
    """The class."""
    color: Array
    place: Array
    """The position among all the objects that were given."""
    image: Array | None = None
    z: Array | None = None
    t: Array | None = None
    """With `z`, the plane of a stack."""

    def take(self, rows: Array | slice) -> "ShapeRows":
        """Return some rows."""
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return ShapeRows(*columns)


@dataclass(frozen=True)
class Drawing:
    """The polygons of one file, table or element."""

    source: str
    """What to call it in a message."""
    shapes: ShapeRows
    n_others: int
    """How many objects are not regions: cells, lines or points."""
    is_in_pixels: bool = False
    """Whether it is known to be, as all that QuPath exports is."""
    microns_per_unit: float | None = None
    systems: dict[str, Array] = field(default_factory=dict)
    """For a SpatialData's element, the matrix that takes it to each coordinate system."""


def read_drawing(given: Any, image_key: str | None, name: str | None = None) -> Drawing:
    """Read a GeoJSON file, a GeoDataFrame, or shapely's shapes. An element's `name` is the class of those with none."""
    import shapely

    source = given.name if isinstance(given, Path) else repr(name) if name else "`shapes`"
    table = _columns(given)
    columns = {loose(column): column for column in table}
    n_objects = len(table["geometry"])
    is_drawn = [*map(is_region, table[columns["objecttype"]])] if "objecttype" in columns else [True] * n_objects
    drawn = np.flatnonzero(is_drawn)
    geometry = _areas(table, drawn, source)
    has_area = ~shapely.is_empty(geometry)
    rows = drawn[has_area]

    image_column = next((columns[key] for key in (loose(image_key), "image", "imagename") if key in columns), None)
    classes, colors = _classes(table, rows, image_column, source, name or UNCLASSIFIED)
    images = None
    if image_column is not None:
        images = as_array(without_decimal(str(image)) for image in table[image_column][rows])
    planes = (np.asarray(table[axis])[rows] if isinstance(given, Path) and axis in table else None for axis in "zt")
    shapes = ShapeRows(geometry[has_area], as_array(classes), as_array(colors), rows, images, *planes)
    attrs = getattr(given, "attrs", {})
    is_from_qupath = "objecttype" in columns or (isinstance(given, Path) and "classification" in columns)
    return Drawing(
        source,
        shapes,
        n_others=n_objects - len(rows),
        is_in_pixels=is_from_qupath and "transform" not in attrs,
        microns_per_unit=attrs.get(UNIT_ATTRIBUTE),
        systems={
            system: transformation.to_affine_matrix(("x", "y"), ("x", "y"))
            for system, transformation in attrs.get("transform", {}).items()
        },
    )


def _columns(given: Any) -> dict[Any, Any]:
    """Return the arrays of a drawing's columns, of which one is ``geometry``."""
    import shapely

    if isinstance(given, Path):
        return {column: values.array for column, values in read_geojson(given).items()}
    if isinstance(given, pd.DataFrame) and hasattr(given, "geometry"):
        table = {column: values.array for column, values in given.items()}
        table["geometry"] = table.pop(given.geometry.name)
        if given.index.name is not None and given.index.name not in table:  # as `dissolve` leaves the class
            table = {given.index.name: given.index.array} | table
        return table
    listed = list(given) if isinstance(given, list | tuple | pd.Series | np.ndarray) else [given]
    if not all(isinstance(each, shapely.Geometry) for each in listed):
        raise TypeError(
            "Shapes must be a GeoJSON file or a folder of them, a GeoDataFrame, the name of a SpatialData's "
            f"shapes, or a dict of those by image, not a {type(given).__name__}."
        )
    return {"geometry": as_array(listed)}


def _areas(table: Mapping[Any, Any], rows: Array, source: str) -> Array:
    """Return valid polygons. A point with a ``radius`` is a circle, as in SpatialData."""
    import shapely

    geometry = np.asarray(table["geometry"], object)[rows]
    geometry[~shapely.is_geometry(geometry)] = None
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError(f"Some corners in {source} are NaN or infinite. Correct or drop those shapes.")
    if "radius" in table:
        radius = table["radius"][rows].to_numpy(np.float64)
        is_circle = (shapely.get_type_id(geometry) == shapely.GeometryType.POINT) & (radius > 0)
        geometry[is_circle] = shapely.buffer(
            geometry[is_circle], radius[is_circle], quad_segs=_CORNERS_PER_QUARTER_CIRCLE
        )
    return mended(geometry)


def _classes(
    table: Mapping[Any, Any], rows: Array, image_column: Any, source: str, default: str
) -> tuple[list[str], list[str | None]]:
    """Return each shape's class and colour."""
    by_name = {loose(column): column for column in table if column != image_column}
    columns = [table[by_name[key]] for key in _CLASS_COLUMNS if key in by_name]
    if not columns:
        text = [
            column
            for key, column in by_name.items()
            if key not in _NOT_CLASSES and not is_id(key) and not pd.api.types.is_numeric_dtype(table[column])
        ]
        if len(text) > 1:
            raise ValueError(f"The classes in {source} could be {listing(text)}. Rename one of those to 'class'.")
        columns = [table[column] for column in text]
    named: list[tuple[str | None, str | None]] = [(None, None)] * len(rows)
    for values in columns:
        named = [known if known[0] else classification(value) for known, value in zip(named, values[rows], strict=True)]
    return [name or default for name, _ in named], [color for _, color in named]
