"""Observed against expected neighbour pairs."""

import numpy as np
import pandas as pd

from nichelink._results.keys import check_key
from nichelink._results.tissue import ColocalizationParams, ColocalizationRecord
from nichelink._results.writing import Edits
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._slides.summaries import Summary, store_summary
from nichelink._utils.checks import require_positive
from nichelink._utils.groups import ratio
from nichelink._utils.parallel import Client
from nichelink._utils.types import Data


def colocalization(
    data: Source,
    cluster_key: str,
    *,
    radius: float = 30,
    compartment_key: str | None = None,
    for_squidpy: bool = False,
    states: "Data | None" = None,
    client: Client = None,
    table_key: str | None = None,
    key_added: str = "colocalization",
    copy: bool = False,
) -> "Data | None":
    """Compare each image's neighbour pairs with their number under random labelling.

    The mean and variance are exact, so this is a label permutation test without the shuffling.
    See :doc:`/methods/colocalization`.

    Parameters
    ----------
    data
        A cell table, or a list of per-slide stores.
    cluster_key
        A column of labels in ``obs``, or a boolean table in ``obsm`` when cells carry several labels.
    radius
        The distance in µm.
    compartment_key
        An ``obs`` column, such as tumour and stroma. Each compartment of each image is then tested on its own.
    for_squidpy
        Also write the z-scores of all images together where ``sq.pl.nhood_enrichment`` reads them.
    states
        A result of :func:`~nichelink.pp.cell_states`, to label cells that don't carry the states yet.
    client
        A ``dask.distributed.Client`` to run on. By default, threads.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``uns[key_added]``, which :func:`~nichelink.get.colocalization` reads.
    For a list of stores, returns a table of the regions that holds it.

    Examples
    --------
    >>> nl.tl.colocalization(cells, "phenotype", radius=30)
    >>> pairs = nl.get.colocalization(cells).query("center == 'B' and neighbor == 'B'")
    >>> bool((pairs["z"] > 3).all())
    True
    """
    check_key(data, table_key, key_added, ColocalizationRecord, [cluster_key, compartment_key])
    require_positive("radius", radius)
    slides = Slides(data, table_key, client, cluster_key, states)
    names = slides.labeling.names
    if for_squidpy and (slides.cohort is None or cluster_key not in slides.cohort.adata.obs):
        raise ValueError("squidpy draws only exclusive labels of a table in memory. Leave `for_squidpy` out.")
    summary = Summary(
        "Colocalisation",
        lambda sums: [values[..., 0] for values in (sums.pairs, sums.expected, sums.variance, sums.enough)],
        slides.labeling.of,
        np.array([radius], float),
        4 * len(names) ** 2,
        by=compartment_key,
        obs_keys=None if slides.cohort is None else [],
    )
    table, (observed, expected, variance, enough) = summary.run(slides)
    params = ColocalizationParams(
        **vars(slides.label_params()), radius=radius, compartment_key=compartment_key, for_squidpy=for_squidpy
    )
    record = ColocalizationRecord(
        params=params,
        regions=list(table.obs_names),
        compartments=None if compartment_key is None else list(table.obs[compartment_key].astype(str)),
        labels=names,
        observed=observed,
        expected=expected * enough,
        variance=variance * enough,
    )
    uns, edits = {}, Edits()
    if for_squidpy and slides.cohort is not None:
        z = ratio((observed - expected).sum(axis=0), np.sqrt(variance.sum(axis=0)), 0)
        uns[f"{cluster_key}_nhood_enrichment"] = {"zscore": z, "count": observed.sum(axis=0).astype(np.int64)}
        # squidpy reads the labels from the column's categories.
        edits = Edits(obs={cluster_key: pd.Categorical(slides.cohort.adata.obs[cluster_key])})
    return store_summary(data, table_key, key_added, record, table, copy=copy, uns=uns, edits=edits)
