"""Small simulated tables with their results. They are shared, so a test that changes one copies it first."""

import numpy as np
import pytest
from helpers import patient_rows, row_table
from pl.drawn import COLORS

import nichelink as nl


@pytest.fixture(scope="session")
def cells():
    cells = nl.datasets.simulate_cohort(n_patients=12, n_cells=300)
    # Half a µm to the pixel, so that a plot in the wrong unit shows.
    cells.obsm["spatial"] = 2 * cells.obsm["spatial"]
    nl.pp.setup(cells, library_key="image", patient_key="patient", batch_key="batch", microns_per_unit=0.5)
    cells.uns["response_colors"] = [COLORS["non-responder"], COLORS["responder"]]
    nl.pp.tile(cells, size=120, min_cells=20)
    nl.tl.neighborhoods(cells, "phenotype", radii=[30, 100])
    nl.tl.rcn(cells, "phenotype", radius=40, max_clusters=5, n_bootstraps=2)
    nl.tl.ripley(cells, "phenotype", radii=[20, 40, 60])
    nl.tl.colocalization(cells, "phenotype", compartment_key="compartment")
    return cells


@pytest.fixture(scope="session")
def regions(cells):
    regions = nl.tl.region_features(
        cells, "phenotype", families=["proportion", "mean_neighbors", "proximity"], radii=[20, 40]
    )
    nl.tl.compare(regions, "response")
    nl.tl.survival(regions, "months", "death", mask_var=regions.var["family"] == "proportion")
    return regions


@pytest.fixture(scope="session")
def rows():
    """Patients with unequal numbers of rows, and models of four outcomes.

    f0 rises in responders and f1 falls. f2 follows f0, and f3 mirrors f1. f7 and f8 are constant.
    """
    rng = np.random.default_rng(0)
    X, patient = patient_rows(rng.integers(5, 12, 24), 9, rng, offset_sd=0.5)
    responds = patient % 3 == 0
    X[:, 0] += 1.2 * responds
    X[:, 1] -= 1.2 * responds
    X[:, 2] = X[:, 0] + 0.3 * X[:, 2]
    X[:, 3] = -X[:, 1] + 0.3 * X[:, 3]
    X[:, 7:] = 1
    rows = row_table(
        X,
        [f"P{code:02d}" for code in patient],
        response=np.where(responds, "responder", "non-responder"),
        grade=np.array(["I", "II", "III"])[patient // 2 % 3],
        margin=np.where(X[:, 4] * (1 + X[:, 5]) + 0.3 * rng.normal(size=len(X)) > 0, "yes", "no"),
        size=X[:, 0] - X[:, 1] + rng.normal(size=len(X)),
    )
    rows.uns["response_colors"] = [COLORS["non-responder"], COLORS["responder"]]
    rows.obs["odd"] = patient % 2 == 1
    varying = list(rows.var_names[:7])
    nl.tl.opls(rows, "response", n_repeats=1, n_permutations=30, n_bootstraps=6, mask_var=varying)
    nl.tl.opls(rows, "size", n_permutations=0, n_bootstraps=0, n_orthogonal=0, mask_obs="odd", key_added="size_opls")
    trees = nl.models.LightGBM(n_estimators=10)
    quick = {"n_folds": 2, "n_bootstraps": 30}
    nl.tl.predict(rows, "response", model=trees, key_added="trees", **quick)
    nl.tl.predict(rows, "grade", model=trees, key_added="grade_trees", **quick)
    nl.tl.predict(rows, "margin", model=nl.models.GPBoost(n_estimators=20), key_added="margin_boost", **quick)
    return rows
