"""A cohort's tumour margins, and the compartments that follow from them."""

from typing import NamedTuple

import numpy as np

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor, Labels
from nichelink._results.tissue import CompartmentsParams
from nichelink._spatial.margins import margin_distances
from nichelink._spatial.shares import are_shares
from nichelink._utils.types import Array

COMPARTMENTS = ["tumor", "interface", "stroma"]


class Margins(NamedTuple):
    """Each cell's compartment, and its signed distance."""

    compartments: Factor
    distance: Array


def share_of(labels: Labels, chosen: list[str]) -> Array:
    """Return whether each cell has any of some labels or, for shares, their sum."""
    total = labels.members @ np.array([name in chosen for name in labels.names], np.int32)
    return total if are_shares(labels.members) else total > 0


def has_labels(cohort: Cohort, labels: Labels) -> Array:
    """Tell in which images any cell has a label."""
    image, images = cohort.images
    return np.bincount(image[np.diff(labels.members.indptr) > 0], minlength=len(images)) > 0


def find_margins(cohort: Cohort, labels: Labels, params: CompartmentsParams) -> Margins:
    """Draw the margin in each image. One without any label gets no compartments."""
    of_tumor = share_of(labels, params.tumor)
    inside, distance = margin_distances(
        cohort.coordinates, cohort.rows_by_image, of_tumor, params.radius, params.min_share
    )
    codes = np.where(inside, np.int8(0), np.int8(2))
    codes[np.abs(distance) <= params.width] = 1
    codes[~has_labels(cohort, labels)[cohort.images.codes]] = -1
    return Margins(Factor(codes, COMPARTMENTS), distance)
