"""Each tool's peers, timed on a part of the input and scaled up in proportion.

Each function returns, for each tool, the seconds of each peer.
"""

import anndata as ad
import numpy as np
import pandas as pd
import peers
from harness import seconds

_PART_CELLS, _PART_IMAGES = 25_000, 20


def _best(function, *arguments):
    return seconds(lambda: function(*arguments), budget=0.5, at_least=2)


def first_cells(cells, key):
    """Return the first few images, or a corner of a large one, as a table of their own."""
    image = cells.obs["image"].cat.codes.to_numpy()
    n_images = np.clip(np.searchsorted(np.bincount(image).cumsum(), _PART_CELLS), 1, _PART_IMAGES)
    rows = np.flatnonzero(image < n_images)
    xy = cells.obsm["spatial"][rows].astype(np.float64)
    corner = np.sort(np.argsort((xy - xy.min(axis=0)).max(axis=1))[: 2 * _PART_CELLS])
    obs = pd.DataFrame({"image": image[rows[corner]].astype(str), "label": np.array(cells.obs[key].iloc[rows[corner]])})
    return ad.AnnData(obs=obs.astype("category").rename(index=str), obsm={"spatial": xy[corner]})


def of_cells(cells, key, tumor, ripley_radii, tile_size=None):
    from sklearn.cluster import KMeans

    part = first_cells(cells, key)
    scale = cells.n_obs / part.n_obs

    def scaled(function, *arguments):
        return scale * _best(function, part, *arguments)

    def counting(radii):
        return min(scaled(peers.scipy_counts, radii), scaled(peers.scipy_counts_from_pairs, radii))

    counts = peers.scipy_counts(part, [60])[:, 0]
    shares = counts / counts.sum(axis=1, keepdims=True)
    assigning = counting([60]) + scale * _best(KMeans(8, random_state=0).fit(shares).predict, shares)
    # The peer, too, looks for the elbow in a sample.
    elbow = min(cells.n_obs, 100_000) / part.n_obs * seconds(lambda: peers.sklearn_elbow(shares), budget=0.5)
    times = {
        "tl.neighborhoods": {"SciPy": counting([30, 200])},
        "tl.compartments": {"SciPy": scaled(peers.scipy_margin_distances, tumor)},
        "tl.rcn": {"SciPy, scikit-learn": assigning + elbow},
        "tl.transfer": {"SciPy, scikit-learn": assigning},
        "tl.region_features": {"SciPy": scaled(peers.scipy_pair_tables, 30)},
        "tl.sample_cells": {"SciPy": scaled(peers.scipy_sampled_counts, 30, 100)},
    }
    if part.obsm["spatial"].shape[1] == 2:
        times["tl.ripley"] = {"spatstat": scale * peers.spatstat_seconds(part, ripley_radii, most_pairs=50)}
    # squidpy compiles a kernel in each call. That is not scaled up, and for 200 labels it takes over five minutes.
    if len(labels := part.obs["label"].cat.categories) < 50:
        few = part[part.obs.groupby("label", observed=True).head(500 // len(labels)).index].copy()
        few.obs["image"] = pd.Categorical(["0"] * few.n_obs)
        fixed, whole = (_best(peers.squidpy_enrichment, each, 30) for each in (few, part))
        times["tl.colocalization"] = {"squidpy": fixed + scale * (whole - fixed)}
    if tile_size:
        times["pp.tile"] = {"squidpy": scaled(peers.squidpy_tiles, tile_size)}
    return times


def _as_rows(X, obs):
    columns = {"patient": "patient", "response": "y", "months": "time", "death": "event"}
    return ad.AnnData(X, obs=obs[list(columns)].rename(columns=columns))


def of_neighborhoods(cells, mask):
    rows = np.flatnonzero(mask)
    some = rows[:: len(rows) // _PART_CELLS + 1]
    part = _as_rows(np.log1p(cells.obsm["neighborhoods"].iloc[some].to_numpy()), cells.obs.iloc[some])
    return {"tl.opls": {"pyopls": 1000 * len(rows) / len(some) * _best(peers.pyopls_permutations, part, 1)}}


def of_tiles(tiles):
    distinct = tiles[:, ~tiles.var["is_mirror"]]
    rows = _as_rows(np.nan_to_num(distinct.X), tiles.obs)
    means = rows.to_df().groupby(rows.obs["patient"], observed=True).mean()
    patients = tiles.obs.groupby("patient", observed=True, as_index=False).first()
    per_patient = _as_rows(means.to_numpy(), patients.rename(index=str))
    return {
        "tl.compare": {"statsmodels": rows.n_vars / 5 * _best(peers.statsmodels_mixed, rows, 5)},
        "tl.survival": {"statsmodels": rows.n_vars / 5 * _best(peers.statsmodels_cox, per_patient, 5)},
        "tl.balance": {"SciPy": _best(peers.scipy_balance, tiles)},
        "tl.correlations": {"SciPy": _best(peers.scipy_correlations, rows)},
        "tl.predict": {"LightGBM": seconds(lambda: peers.lightgbm_folds(rows, 5))},
    }


def of_plots(cells, tiles, predictions):
    image = first_cells(cells, "phenotype")
    image = image[image.obs["image"] == "0"].copy()
    truth, score = predictions["observed"] == "responder", predictions["predicted"]
    times = {
        f"pl.{name}": {"scikit-learn": _best(peers.sklearn_plot, name, truth, score)}
        for name in ("roc", "precision_recall", "confusion")
    }
    return times | {
        "pl.spatial": {"squidpy": _best(peers.squidpy_scatter, image)},
        "pl.kaplan_meier": {"statsmodels": _best(peers.statsmodels_survival_plot, tiles)},
    }
