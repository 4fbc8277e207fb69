"""The melanoma paper's cell states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.calls import phenotypic_markers
from nichelink._data.states import States, call_patterns
from nichelink._results import store
from nichelink._results.frames import check_width, frame
from nichelink._results.keys import check_key
from nichelink._results.tables import table_of
from nichelink._slides.joining import merge_orders
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source, as_slide_list
from nichelink._utils.checks import require_count
from nichelink._utils.parallel import Client
from nichelink._utils.types import Data


def cell_states(
    data: Source,
    *,
    markers: Sequence[str] | None = None,
    n_combinations: int = 20,
    client: Client = None,
    table_key: str | None = None,
    key_added: str = "cell_states",
    copy: bool = False,
) -> "Data | None":
    """Define states as the commonest combinations of positive markers, plus each single marker.

    States are inclusive: a CD3+ CD8+ cell is also in the state CD3+. A cell with no positive marker is ``Stromal``.

    Parameters
    ----------
    data
        A cell table with calls in ``layers["positive"]``, or a list of per-slide stores.
    markers
        Up to 64 markers. By default, all that have calls, except nuclear stains such as DAPI.
    n_combinations
        The number of combinations to keep.
    client
        A ``dask.distributed.Client`` on which to read the stores. By default, threads.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes a boolean table to ``obsm[key_added]``, to pass as `cluster_key`; each cell's most specific state to
    ``obs[f"{key_added}_exclusive"]``, for plots; and the states to ``uns[key_added]``.
    For a list of stores, returns an AnnData that holds only that entry, to pass to other tools as `states`.

    Examples
    --------
    >>> nl.pp.cell_states(cells, markers=["CD3", "CD8", "PanCK"])
    >>> list(cells.obsm["cell_states"].columns)
    ['PanCK+', 'CD3+ CD8+', 'CD3+', 'CD8+', 'Stromal']
    """
    check_key(data, table_key, key_added)
    require_count("n_combinations", n_combinations)
    if as_slide_list(data):
        slides = Slides(data, table_key, client)
        found = (
            [list(markers)]
            if markers
            else slides.map(lambda cohort: phenotypic_markers(cohort.adata), "Checking slides")
        )
        chosen = merge_orders(found)
        tallies = slides.map(
            lambda cohort: pd.Series(call_patterns(cohort.adata, chosen)).value_counts(), "Counting states"
        )
        return AnnData(uns={key_added: _fit(chosen, pd.concat(tallies).groupby(level=0).sum(), n_combinations)})

    adata = table_of(data, table_key)
    chosen = phenotypic_markers(adata) if markers is None else list(dict.fromkeys(markers))
    codes, patterns = pd.factorize(call_patterns(adata, chosen))
    entry = _fit(chosen, pd.Series(np.bincount(codes), patterns), n_combinations)
    states = States.stored(entry)
    exclusive = pd.Categorical.from_codes(states.closest(patterns)[codes], states.names)
    return store.write(
        data,
        table_key,
        copy=copy,
        obs={key_added: None, f"{key_added}_exclusive": exclusive},
        obsm={key_added: frame(states.members(patterns).take(codes, axis=0), states.names, adata.obs_names)},
        uns={key_added: entry},
    )


def _fit(markers: list[str], counts: pd.Series, n_combinations: int) -> dict[str, Any]:
    """Choose the states from the number of cells with each pattern."""
    states = States.commonest(markers, counts, n_combinations)
    check_width(len(states.patterns), "Lower `n_combinations`")
    sizes = counts.to_numpy() @ states.members(counts.index.to_numpy(np.uint64))
    table = pd.DataFrame({"state": states.names, "pattern": states.patterns, "n_cells": sizes})
    return store.result("pp.cell_states", {"markers": markers, "n_combinations": n_combinations}, states=table)
