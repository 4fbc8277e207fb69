"""Observed against expected neighbour pairs."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.labeling import Labeling
from nichelink._data.outlines import WindowArgument, window_name
from nichelink._data.parents import Parents, ParentsArgument
from nichelink._results.keys import check_key
from nichelink._results.tissue import ColocalizationParams, ColocalizationRecord
from nichelink._results.writing import Edits
from nichelink._slides.parents import check_parents, choose_parents
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._slides.summaries import Summary, store_summary
from nichelink._spatial.chance import Chance, Dealing
from nichelink._spatial.shares import are_shares
from nichelink._spatial.sums import RegionSums
from nichelink._utils.checks import require_positive
from nichelink._utils.groups import ratio
from nichelink._utils.parallel import Client
from nichelink._utils.types import Array, Data

_RADIUS = 30


def colocalization(
    data: Source,
    cluster_key: str,
    *,
    radius: float | None = None,
    connectivity_key: str | None = None,
    parents: ParentsArgument = "auto",
    compartment_key: str | None = None,
    window: WindowArgument = "tissue",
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
        A column of labels in ``obs``, or a table in ``obsm``: boolean when cells carry several labels, or of
        :doc:`shares </methods/shares>`.
    radius
        The distance in µm. By default 30, or as far as the adjacent spots for their shares.
    connectivity_key
        A graph in ``obsp``, such as squidpy's ``"spatial_connectivities"``, to use instead of `radius`.
    parents
        Sets of labels, such as tumour and the rest, within which labels are dealt: ``"auto"``, a dict, or None for
        one set. See :func:`~nichelink.tl.region_features`. Labels that overlap always form one set.
    compartment_key
        An ``obs`` column, such as tumour and stroma. Each compartment of each image is then tested on its own.
    window
        ``"tissue"`` is each image's :doc:`outline </methods/outlines>`, without holes and stray cells. ``"box"`` is
        the rectangle around all its cells. Or pass any polygons that :func:`~nichelink.pp.annotate` takes, in the
        unit of the coordinates, to leave out the cells beyond them.
    for_squidpy
        Also write the z-scores of all images together where ``sq.pl.nhood_enrichment`` reads them.
        As in squidpy, those deal all labels as one set.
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
    if radius is not None:
        require_positive("radius", radius)
        if connectivity_key is not None:
            raise ValueError("Neighbours come from either `radius` or a graph's `connectivity_key`. Pass only one.")
    slides = Slides(data, table_key, client, cluster_key, states, connectivity_key=connectivity_key)
    if connectivity_key is None:
        radius = radius or slides.default_radius(_RADIUS)
        slides.spacing.require(radius, "radius")
    window = slides.window(window)
    names = slides.labeling.names
    if for_squidpy and (slides.cohort is None or cluster_key not in slides.cohort.adata.obs):
        raise ValueError("squidpy draws only exclusive labels of a table in memory. Leave `for_squidpy` out.")
    how_chosen = check_parents(parents)
    if any(slides.map(partial(_labels_overlap, labeling=slides.labeling), "Checking slides")):
        if how_chosen == "given":
            raise ValueError("Labels that share cells can't be dealt apart. Leave `parents` out.")
        parents = how_chosen = None
    sets = choose_parents(slides, parents)
    summary = Summary(
        "Colocalisation",
        partial(_moments, parents=sets, for_squidpy=for_squidpy),
        slides.labeling.of,
        np.array([radius or np.nan], float),
        (3 + 2 * for_squidpy + slides.labeling.are_shares) * len(names) ** 2,
        by=compartment_key,
        window=window,
        per_cell=partial(_parents_of_cells, labeling=slides.labeling, parents=sets),
        obs_keys=None if slides.cohort is None else [],
        connectivity_key=connectivity_key,
    )
    rows, (observed, expected, variance, *more) = summary.run(slides)
    worth = more.pop() if slides.labeling.are_shares else None
    params = ColocalizationParams(
        **vars(slides.label_params()),
        radius=radius,
        connectivity_key=connectivity_key,
        parents=how_chosen,
        compartment_key=compartment_key,
        window=window_name(window),
        for_squidpy=for_squidpy,
    )
    record = ColocalizationRecord(
        params=params,
        regions=list(rows.obs.index),
        compartments=None if compartment_key is None else list(rows.obs[compartment_key].astype(str)),
        labels=names,
        observed=observed,
        parents=sets.table(),
        expected=expected,
        variance=variance,
        worth=worth,
    )
    uns, edits = {}, Edits()
    if for_squidpy and slides.cohort is not None:
        mean, spread = (values.sum(axis=0) for values in more)
        z = ratio(observed.sum(axis=0) - mean, np.sqrt(spread), 0)
        uns[f"{cluster_key}_nhood_enrichment"] = {"zscore": z, "count": observed.sum(axis=0).astype(np.int64)}
        # squidpy reads the labels from the column's categories.
        edits = Edits(obs={cluster_key: pd.Categorical(slides.cohort.adata.obs[cluster_key])})
    return store_summary(data, table_key, key_added, record, rows, copy=copy, uns=uns, edits=edits)


def _labels_overlap(cohort: Cohort, labeling: Labeling) -> bool:
    return labeling.of(cohort).overlap


def _parents_of_cells(cohort: Cohort, labeling: Labeling, parents: Parents) -> dict[str, Array]:
    return {"parent": parents.of_cells(labeling.of(cohort).members)}


def _moments(sums: RegionSums, parents: Parents, for_squidpy: bool) -> list[Array]:
    """Return the pairs, their mean and variance, for squidpy those two again without parents, and any shares' worth."""
    sums = sums.in_tissue
    chance = Chance(sums, Dealing(len(parents.names)))
    moments = [chance.expected_pairs, chance.pair_variance(parents.of_label)]
    is_alone = np.bincount(parents.of_label)[parents.of_label] == 1
    as_one_set = moments
    if len(parents.names) > 1 and (for_squidpy or is_alone.any()):
        chance = Chance(replace(sums, per_cell={}), Dealing())
        as_one_set = [chance.expected_pairs, chance.pair_variance(np.zeros_like(parents.of_label))]

    # Dealing within parents moves no label that is a whole parent, so pairs of those are dealt over the image.
    is_fixed = np.outer(is_alone, is_alone)[..., None]
    moments = [np.where(is_fixed, *nulls) * sums.enough for nulls in zip(as_one_set, moments, strict=True)]
    more = [*(as_one_set if for_squidpy else ()), *([sums.pair_worth] if are_shares(sums.members) else ())]
    return [values[..., 0] for values in (sums.pairs, *moments, *more)]
