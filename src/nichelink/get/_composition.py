"""The labels' shares in each patient or image."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink._data.calls import marker_columns, read_calls
from nichelink._data.cohort import Cohort
from nichelink._spatial.shares import unlabelled_part
from nichelink._utils.checks import require_choice
from nichelink._utils.groups import group_rows, ratio
from nichelink._utils.types import Data

UNLABELLED = "unlabelled"


def composition(
    data: Data,
    cluster_key: str,
    *,
    by: Literal["patient", "image"] = "patient",
    marker: str | None = None,
    counts: bool = False,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return each label's share of the cells of each patient or image.

    Parameters
    ----------
    data
        A cell table.
    cluster_key
        The labels in ``obs``, or a table of labels or of their shares in ``obsm``.
    by
        Whether rows are patients or images.
    marker
        Count only the cells positive for this marker.
    counts
        Return numbers of cells instead of shares.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A column per label, and one for unlabelled cells if there are any.

    Examples
    --------
    >>> nl.get.composition(cells, "phenotype").shape
    (20, 7)
    """
    require_choice("by", by, ("patient", "image"))
    cohort = Cohort(data, table_key)
    codes, groups = cohort.patients if by == "patient" else cohort.images
    if marker is not None:
        codes = np.where(read_calls(cohort.adata, marker_columns(cohort.adata, [marker]))[:, 0], codes, -1)
    members, names = cohort.labels(cluster_key)
    # With the labels' own type of index, SciPy need not convert their matrix.
    rows, offsets = (each.astype(members.indices.dtype) for each in group_rows(codes, len(groups)))
    in_group = sparse.csr_array((np.ones(len(rows), np.int64), rows, offsets), shape=(len(groups), len(codes)))
    sizes = pd.DataFrame((in_group @ members).toarray(), pd.Index(groups, name=by), names)
    left_over = unlabelled_part(members)
    if left_over.any() and (unlabelled := in_group @ left_over).any():
        sizes[UNLABELLED] = sizes.get(UNLABELLED, 0) + unlabelled
    return sizes if counts else sizes.mul(ratio(1.0, np.diff(offsets)), axis=0)
