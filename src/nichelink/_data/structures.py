"""A cohort's structures: finding and describing them, and placing cells among them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Labels
from nichelink._data.margins import has_labels, share_of
from nichelink._results.structures import StructuresParams, StructuresRecord
from nichelink._spatial.patches import find_patches, patch_of
from nichelink._spatial.polygons import Boundaries, distances_by_image
from nichelink._utils.checks import listing
from nichelink._utils.groups import group_rows, indicator
from nichelink._utils.types import Array


class Found(NamedTuple):
    """The structures of some images."""

    images: pd.DataFrame
    structures: pd.DataFrame
    make_up: Array
    shapes: pd.DataFrame
    of_cell: Array
    """Each cell's structure, or -1."""


def find_structures(cohort: Cohort, labels: Labels, params: StructuresParams) -> Found:
    """Find the structures of each image, and name them after it, from the largest down."""
    xy, image_names = cohort.coordinates, cohort.images.names
    if xy.shape[1] != 2:
        raise ValueError("Structures are outlined in 2D, but the coordinates are 3D. Drop z, or take one section.")
    is_member = share_of(labels, params.labels) >= params.min_share
    polygons, home, of_cell = find_patches(
        xy, cohort.rows_by_image, is_member, params.radius, params.min_share, params.min_cells
    )
    rank = np.arange(len(home)) - np.searchsorted(home, home) + 1
    homes = np.array(image_names, object)[home]
    names = np.array([f"{name}_s{number}" for name, number in zip(homes, rank, strict=True)], object)
    shapes = pd.DataFrame({"image": homes, "class": " + ".join(params.labels), "name": names, "geometry": polygons})
    holds = indicator(of_cell, len(polygons)).T.astype(np.float64)
    n_cells = holds.sum(axis=1)
    structures = pd.DataFrame(
        {
            "structure": names,
            "image": homes,
            "patient": np.array(cohort.patient_of(cohort.images), object)[home],
            "n_cells": n_cells.astype(np.int64),
            "share": holds @ share_of(labels, params.labels) / n_cells,
            **_size_and_shape(polygons),
        }
    )
    searched = pd.DataFrame({"image": image_names, "has_labels": has_labels(cohort, labels)})
    return Found(searched, structures, (holds @ labels.members).toarray(), shapes, of_cell)


def _size_and_shape(polygons: Array) -> dict[str, Array]:
    area, perimeter = shapely.area(polygons), shapely.length(polygons)
    middles = shapely.centroid(polygons)
    return {
        "area": area,
        "perimeter": perimeter,
        "diameter": 2 * shapely.minimum_bounding_radius(polygons),
        "circularity": 4 * np.pi * area / perimeter**2,
        "solidity": area / shapely.area(shapely.convex_hull(polygons)),
        "x": shapely.get_x(middles),
        "y": shapely.get_y(middles),
    }


def labelled_images(record: StructuresRecord, cohort: Cohort) -> Array:
    """Tell which of a cohort's images had labels when its structures were sought."""
    sought, names = pd.Index(record.images["image"], dtype=object), cohort.images.names
    # Where ids recur, images are named by their patient too, which a subset may no longer need.
    in_full = [f"{patient}_{name}" for patient, name in zip(cohort.patient_of(cohort.images), names, strict=True)]
    place = np.where(pd.Index(names).isin(sought), sought.get_indexer(names), sought.get_indexer(in_full))
    if (place < 0).any():
        unknown = listing(np.array(names, object)[place < 0])
        raise ValueError(f"Structures were not sought in the images {unknown}. Run nl.tl.structures on these cells.")
    return record.images["has_labels"].to_numpy(bool)[place]


def _homes(cohort: Cohort, shapes: pd.DataFrame) -> Array:
    """Return each shape's image, or -1 if the cohort lacks it."""
    return pd.Index(cohort.images.names).get_indexer(shapes["image"])


def structure_of_cells(cohort: Cohort, shapes: pd.DataFrame) -> Array:
    """Return the shape in which each cell lies, or -1."""
    polygons = shapes["geometry"].to_numpy(object)
    return patch_of(cohort.coordinates, cohort.rows_by_image, polygons, _homes(cohort, shapes))


def distance_to_structures(cohort: Cohort, shapes: pd.DataFrame) -> Array:
    """Return each cell's µm to the nearest outline, negative inside. It is NaN in an image that has none."""
    n_images = len(cohort.images.names)
    home, together = _homes(cohort, shapes), np.full(n_images, None, object)
    if len(rows := group_rows(home, n_images).rows):
        shapely.multipolygons(shapes["geometry"].to_numpy(object)[rows], indices=home[rows], out=together)
    places = np.arange(n_images)[:, None]
    return distances_by_image(cohort.coordinates, cohort.rows_by_image, Boundaries(together), places)[:, 0]
