"""How well `tl.rcn` counts niches: planted ones, none, and those of real cohorts.

python benchmarks/niches.py [seed]
"""

import sys
import warnings

import anndata as ad
import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score
from workloads import real_cohort

import nichelink as nl

MICRONS_PER_PIXEL = {"crc_codex": 0.37744, "tnbc_mibi": 0.390625, "breast_basel": 1, "melanoma_imc": 1}
LAYOUTS = ["images", "stripes", "squares", "Voronoi"]
WIDTHS = [200, 300, 500, 1000]
FIELD = 2000
"""The side of a simulated image, in µm."""


def cell_table(xy, image, labels):
    obs = pd.DataFrame({"image": pd.Categorical(image), "label": pd.Categorical(labels)}).rename(index=str)
    cells = ad.AnnData(obs=obs, obsm={"spatial": xy})
    nl.pp.setup(cells, library_key="image", patient_key="image", microns_per_unit=1)
    return cells


def count(cells, **options):
    """Return the number of RCNs, and whether a warning said that there are no niches."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        nl.tl.rcn(cells, "label", n_bootstraps=0, **options)
    return len(nl.get.rcn(cells)), any("no niches" in str(each.message) for each in caught)


def patches(xy, image, layout, width, rng):
    """Number each cell's patch of tissue."""
    if layout == "images":
        place = np.zeros(len(xy))
    elif layout == "Voronoi":
        side = xy.max() + width
        place = KDTree(side * rng.random((int((side / width) ** 2), 2))).query(xy)[1]
    else:
        place = (xy // width) @ [1, 1000 * (layout == "squares")]
    return pd.factorize(image * 10**7 + place)[0]


def plant(xy, image, patch, makeups, sizes, rng):
    """Deal the patches out to the niches, and draw each cell's label from its niche."""
    n_patches = patch.max() + 1
    niche = rng.permutation(np.searchsorted(np.cumsum(sizes), (np.arange(n_patches) + 0.5) / n_patches))[patch]
    labels = (rng.random((len(xy), 1)) > makeups.cumsum(axis=1)[niche, :-1]).sum(axis=1)
    return cell_table(xy, image, labels), niche


def planted_trials(cells, n_niches, n_trials, rng):
    """Plant a cohort's own k-means centroids in layouts drawn at random."""
    count(cells, n_clusters=n_niches)
    makeups = nl.get.rcn_centroids(cells).to_numpy()
    real_sizes = nl.get.rcn(cells)["n_cells"].to_numpy() / cells.n_obs
    for _ in range(n_trials):
        layout, width = rng.choice(LAYOUTS), rng.choice(WIDTHS)
        real_positions, equal = rng.random(2) < 0.5
        xy, image = cells.obsm["spatial"], cells.obs["image"].cat.codes.to_numpy(int)
        density = np.nan if real_positions else rng.choice([2000, 4000, 8000])
        if not real_positions:
            image = np.repeat(np.arange(15), int(density * (FIELD / 1000) ** 2))
            xy = FIELD * rng.random((len(image), 2))
        sizes = np.full(n_niches, 1 / n_niches) if equal else real_sizes
        planted, niche = plant(xy, image, patches(xy, image, layout, width, rng), makeups, sizes, rng)
        yield {
            "layout": layout,
            "width": np.nan if layout == "images" else width,
            "cells per mm²": density,
            "equal sizes": equal,
            "planted": len(np.unique(niche)),
            "found": count(planted, max_clusters=40)[0],
            "adjusted Rand": adjusted_rand_score(niche, planted.obs["rcn"]),
        }


def main(seed):
    rng, trials = np.random.default_rng(seed), []
    print("Simulated cohort:", count(simulated())[0])
    for name, scale in MICRONS_PER_PIXEL.items():
        if (real := real_cohort(name, scale)) is None:
            continue
        xy, image = np.asarray(real.obsm["spatial"], float), real.obs["image"].cat.codes.to_numpy(int)
        cells = cell_table(xy, image, real.obs["label"].to_numpy())
        print(name)
        print("  max_clusters 15, 20, 30, 40:", [count(cells, max_clusters=most)[0] for most in (15, 20, 30, 40)])
        print("  five more seeds:", [count(cells, max_clusters=40, rng=each)[0] for each in range(1, 6)])
        labels = cells.obs["label"].cat.codes
        nulls = {
            "shuffled over the cohort": rng.permutation(labels),
            "shuffled within images": labels.groupby(image).transform(rng.permutation).to_numpy(),
            "200 random labels": rng.integers(200, size=len(labels)),
        }
        for kind, null in nulls.items():
            print(f"  {kind} (RCNs, warned):", count(cell_table(xy, image, null), max_clusters=40))
        for n_niches in (3, 6, 10, 12):
            n_trials = 30 if (name, n_niches) == ("crc_codex", 10) else 4
            for trial in planted_trials(cells, n_niches, n_trials, rng):
                trials.append({"cohort": name, "make-ups": n_niches, **trial})
    if trials:
        report(pd.DataFrame(trials))


def simulated():
    cells = nl.datasets.simulate_cohort()
    cells.obs["label"] = cells.obs["phenotype"]
    return cells


def report(trials):
    error = trials["found"] - trials["planted"]
    trials = trials.assign(trials=1, exact=error == 0, within_one=error.abs() <= 1)
    totals = {"trials": "sum", "exact": "sum", "within_one": "sum", "adjusted Rand": "median"}
    print(trials.groupby(["cohort", "make-ups"]).agg(totals).round(2).to_string())
    print("Missed by more than one:")
    print(trials[~trials["within_one"]].drop(columns=list(totals)).to_string(index=False))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
