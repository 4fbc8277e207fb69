"""Give cells the class of the polygon that they lie in, and their distance to each class."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._results.frames import frame
from nichelink._spatial.geometry import merged_by
from nichelink._spatial.polygons import Boundaries, distances_by_image
from nichelink._utils.groups import group_rows
from nichelink._utils.parallel import run
from nichelink._utils.types import Array


class Annotated(NamedTuple):
    """Each cell's class, of which the last is none, and its signed µm to each of the others."""

    classes: Factor
    distances: Array

    def entries(self, key: str, index: pd.Index) -> dict[str, dict[str, Any]]:
        """Return what goes to ``obs`` and to ``obsm``."""
        distances = frame(self.distances, self.classes.names[:-1], index)
        return {"obs": {key: self.classes.categorical()}, "obsm": {f"{key}_distance": distances}}


def annotate_cells(cohort: Cohort, shapes: pd.DataFrame, classes: list[str]) -> Annotated:
    """Measure each cell against its image's shapes. An image with none gets no class."""
    image, names = cohort.images
    coordinates, n_classes = cohort.coordinates, len(classes)
    geometry, class_of = shapes["geometry"].to_numpy(), pd.Index(classes).get_indexer(shapes["class"])
    image_of = pd.Index(names).get_indexer(shapes["image"])
    areas = merged_by(geometry, np.where(image_of < 0, -1, image_of * n_classes + class_of), len(names) * n_classes)
    places = np.arange(len(areas)).reshape(len(names), n_classes)
    distances = distances_by_image(coordinates, cohort.rows_by_image, Boundaries(areas), places)

    shapes_of = group_rows(image_of, len(names))
    codes = np.where(np.diff(shapes_of.offsets) > 0, n_classes, -1).astype(np.int32)[image]
    is_contested = np.zeros(len(image), bool)
    for code in range(n_classes):
        inside = distances[:, code] <= 0
        is_contested |= inside & (codes < n_classes)
        codes[inside & ~is_contested] = code
    contested = np.flatnonzero(is_contested)
    contested_of = group_rows(image[contested], len(names))

    def settle(code: int) -> None:
        rows, own = contested[contested_of.of(code)], shapes_of.of(code)
        codes[rows] = _innermost(coordinates[rows, :2], geometry[own], class_of[own], codes[rows])

    run(settle, np.flatnonzero(np.diff(contested_of.offsets)).tolist(), "Annotating")
    outside = "outside"
    while outside in classes:
        outside += " all"
    return Annotated(Factor(codes, [*classes, outside]), distances)


def _innermost(points: Array, shapes: Array, class_of: Array, codes: Array) -> Array:
    """Give each point the class of the smallest polygon around it. Of two as large, the first class wins."""
    import shapely

    parts, shape_of = shapely.get_parts(shapes, return_index=True)
    part_class = class_of[shape_of]
    order = points[:, 0].argsort()
    x, y = points[order].T.copy()
    for part in np.lexsort([part_class, shapely.area(parts)])[::-1]:
        x_min, y_min, x_max, y_max = parts[part].bounds
        start, stop = x.searchsorted(x_min), x.searchsorted(x_max, "right")
        near = start + np.flatnonzero((y[start:stop] >= y_min) & (y[start:stop] <= y_max))
        shapely.prepare(parts[part])
        codes[order[near[shapely.intersects_xy(parts[part], x[near], y[near])]]] = part_class[part]
    return codes
