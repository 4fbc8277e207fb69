"""Fit the centroids of RCNs whose number is not given, and tell the user if the tissue has no niches."""

import numpy as np

from nichelink._stats import kmeans, niche_count
from nichelink._stats.niche_count import Surroundings
from nichelink._utils.checks import warn
from nichelink._utils.types import Array

_NO_NICHES = "The tissue has no niches beyond chance: cells are no more like their neighbours than when shuffled"
_ONLY_IMAGES_DIFFER = "Within images, the tissue has no niches beyond chance. Only whole images differ"
_KINDS_OF_IMAGE = f"{_ONLY_IMAGES_DIFFER}, so these RCNs are kinds of image, and say nothing of where cells lie."


def fit_by_count(cells: Surroundings, shares: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a centroid for each niche, and the inertia of up to `most` clusters."""
    if not niche_count.resemble_neighbors(cells, within_images=False):
        warn(f"{_NO_NICHES}, so all cells are in one RCN. Check the labels, `radius` and the unit of the coordinates.")
        return _whole_tissue(shares), np.array([shares.var(axis=0).sum()])

    group = niche_count.fine_groups(cells, rng)
    curve = kmeans.joining_curve(shares.take(cells.rows, axis=0), group)[:most]
    niches = niche_count.find_niches(cells, group)
    if len(niches) == 1:
        warn(
            "The tissue has no niches that are distinct enough to count, so all cells are in one RCN. Try another "
            "`radius`, or set `n_clusters` to cut it up all the same."
        )
        return _whole_tissue(shares), curve

    if not niche_count.resemble_neighbors(cells, within_images=True):
        if not niche_count.images_form_kinds(cells, niches):
            warn(
                f"{_ONLY_IMAGES_DIFFER}, and by degrees, so all cells are in one RCN. To compare the images, use their "
                "labels' proportions from nl.tl.region_features."
            )
            return _whole_tissue(shares), curve
        warn(_KINDS_OF_IMAGE)
    if len(niches) > most:
        warn(f"The tissue has {len(niches)} niches, but `max_clusters` allows only {most} RCNs. Raise it to get all.")
        return kmeans.fit_centroids(shares, most, rng), curve
    return kmeans.refine(shares, cells.as_measured(niches)), curve


def _whole_tissue(shares: Array) -> Array:
    return shares.mean(axis=0, keepdims=True)


def fit_by_elbow(cells: Surroundings, shares: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return as many centroids as the elbow suggests, and the inertia of up to `most` clusters."""
    if not niche_count.resemble_neighbors(cells, within_images=False):
        warn(f"{_NO_NICHES}, so these RCNs only cut up noise.")
    elif not niche_count.resemble_neighbors(cells, within_images=True):
        warn(_KINDS_OF_IMAGE)
    curve = kmeans.inertia_curve(shares, most, rng)
    return kmeans.fit_centroids(shares, kmeans.elbow(curve), rng), curve
