"""Tiny simulated inputs that between them reach every numba kernel."""

import numpy as np
import shapely
from scipy import sparse

import nichelink as nl
from nichelink._spatial.counts import count_neighbors
from nichelink._spatial.outlines import find_outline
from nichelink._stats.lasso import fit_lasso
from nichelink._utils.groups import group_rows


def numbers(table):
    return table.select_dtypes("number").to_numpy(float)


def results():
    cells = nl.datasets.simulate_cohort(n_patients=2, n_images=1, n_cells=170)
    cells.obsm["spatial"] = cells.obsm["spatial"].round() - 50  # Some pairs lie exactly at a radius.
    nl.pp.gate(cells, {"CD8": 3.5})
    nl.pp.cell_states(cells, n_combinations=3)
    nl.pp.tile(cells, size=90, min_cells=10)
    nl.tl.neighborhoods(cells, "phenotype", radii=[25, 80])
    nl.tl.compartments(cells, "phenotype")
    nl.tl.colocalization(cells, "phenotype")
    nl.tl.rcn(cells, "phenotype", radius=30, max_clusters=3, n_bootstraps=2)
    found = {
        "tile": cells.obs["tile"].cat.codes.to_numpy(),
        "neighborhoods": nl.get.neighborhoods(cells).X,
        "compartments": numbers(cells.obs),
        "colocalization": numbers(nl.get.colocalization(cells)),
        "rcn": numbers(nl.get.rcn_centroids(cells)),
        "region_features": nl.tl.region_features(cells, "phenotype", families="all", radii=[25]).X,
        "sample_cells": nl.tl.sample_cells(cells, "phenotype", radii=[25], n_per_image=10).obsm["neighborhoods"],
    }
    for correction, labels in (("isotropic", "cell_states"), ("translation", "phenotype"), ("border", "phenotype")):
        nl.tl.ripley(cells, labels, radii=[15, 25], correction=correction)
        found[correction] = numbers(nl.get.ripley(cells))

    nl.pp.annotate(cells, dict.fromkeys(cells.obs["image"], shapely.Point(40, 40).buffer(60)))
    found["annotate"] = numbers(cells.obsm["annotation_distance"])
    found["infiltration"] = nl.tl.region_features(
        cells, "phenotype", families="infiltration", distance_to="compartments"
    ).X

    cells.obsm["shares"] = np.random.default_rng(0).dirichlet(np.ones(3), cells.n_obs)
    found["shares"] = nl.tl.region_features(cells, "shares", families=["near", "delta_l"], radii=[15]).X

    # A ring of cells, and spots, have outlines that are no rectangles.
    ring = nl.datasets.simulate_cohort(n_patients=1, n_images=1, n_cells=300)
    radius, turn = np.random.default_rng(0).uniform([120, 0], [200, 2 * np.pi], (ring.n_obs, 2)).T
    ring.obsm["spatial"] = radius[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
    for correction in ("isotropic", "translation", "border"):
        nl.tl.ripley(ring, "phenotype", radii=[20], correction=correction)
        found[f"{correction} in a ring"] = numbers(nl.get.ripley(ring))
    spots, _ = find_outline(100.0 * np.argwhere(np.tri(6)))
    found["spots"] = np.array([spots.area])

    # A label's number times the lanes of a block is past 16 bits.
    rng = np.random.default_rng(0)
    labels = sparse.csr_array(np.arange(2100) == 2099 - np.arange(6)[:, None] % 2)
    found["many labels"] = count_neighbors(
        rng.uniform(0, 30, (6, 2)), group_rows(np.zeros(6, int), 1), labels, np.array([15.0])
    )

    cohort = nl.datasets.simulate_cohort(n_patients=10, n_images=1, n_cells=20)[:, :2].copy()
    nl.tl.compare(cohort, "response", method="mixed", adjust_for_batch=False)
    found["mixed"] = numbers(nl.get.tests(cohort, "compare"))

    nl.tl.compare(cohort, "response", adjust_for_batch=False)
    found["robust"] = numbers(nl.get.tests(cohort, "compare"))
    nl.tl.opls(cohort, "response", n_folds=2, n_repeats=1, n_permutations=0, n_bootstraps=0)
    found["opls"] = numbers(nl.get.predictions(cohort, "opls"))

    cohort.X = sparse.csr_matrix(cohort.X)
    found["pseudobulk"] = nl.tl.pseudobulk(cohort, [], min_cells=1).X

    columns = rng.normal(size=(4, 20))
    found["lasso"] = np.concatenate(fit_lasso(columns, columns[0] + rng.normal(size=20), np.arange(20) % 2))
    found["ridge"] = nl.models.Auto("regression").fit(columns, columns[:, 0]).coef_
    return found
