"""What `tl.transfer` refuses, and the shift that it reports."""

import warnings

import numpy as np
import pytest
import scanpy as sc
from helpers import patient_rows, refused, row_table

import nichelink as nl

TOOLS = {
    "opls": lambda table, **options: nl.tl.opls(
        table, "response", n_permutations=0, n_bootstraps=0, n_folds=3, key_added="model", **options
    ),
    "predict": lambda table, **options: nl.tl.predict(
        table, "response", model="logistic", n_bootstraps=0, n_folds=3, key_added="model", **options
    ),
}


@pytest.fixture(params=TOOLS)
def fit(request):
    return TOOLS[request.param]


@pytest.fixture
def other():
    """Other people, whose ids and responses are those of `cohort`."""
    return nl.datasets.simulate_cohort(n_patients=12, n_cells=900, rng=1)


def counts(cells, **options):
    return nl.tl.region_features(cells, "phenotype", **{"families": "count"} | options)


def test_training_patients_are_refused_however_they_come(cohort, other, fit):
    regions = counts(cohort, families=["count", "proportion"])
    is_first = regions.obs["image"].str.endswith("1").to_numpy()
    fit(source := regions[is_first].copy())
    renamed, one_of_them = regions[is_first].copy(), counts(other, families=["count", "proportion"])
    renamed.obs["patient"] = renamed.obs["patient"].cat.rename_categories(str.lower)
    one_of_them.X[:2] = source.X[3]
    for new, n in ((source.copy(), 12), (renamed, 12), (regions[~is_first].copy(), 12), (one_of_them, 1)):
        with refused(new, f"{n} of these patients are training patients"):
            nl.tl.transfer(new, source, "model", key_added="outside")
    nl.tl.transfer(new := counts(other, families=["count", "proportion"]), source, "model")
    assert len(nl.get.predictions(new, "model", level="patient")) == 12


def test_patients_held_back_in_the_same_table_are_new(cohort, fit):
    nl.tl.neighborhoods(cohort, "phenotype", radii=[15])
    early = cohort.obs["patient"].cat.codes < 8
    is_tumor = cohort.obs["phenotype"] == "Tumor"
    fit(cohort, use_rep="neighborhoods", mask_obs=early & is_tumor)
    with refused(cohort, "8 of these patients"):
        nl.tl.transfer(cohort, cohort, "model", mask_obs=~is_tumor, key_added="outside")
    with refused(cohort, "'model' is an input"):
        nl.tl.transfer(cohort, cohort, "model", mask_obs=~early)
    nl.tl.transfer(cohort, cohort, "model", mask_obs=~early & is_tumor, key_added="outside")
    assert len(nl.get.predictions(cohort, "outside", level="patient")) == 4


def test_an_unseen_level_of_a_covariate_is_refused(cohort, other):
    TOOLS["predict"](source := counts(cohort), covariates=["sex", "age"])
    new = counts(other)
    new.obs["sex"] = new.obs["sex"].cat.rename_categories(str.title).cat.rename_categories(lambda name: f"{name}.")
    with refused(new, "'sex' has the levels"):
        nl.tl.transfer(new, source, "model")


@pytest.mark.parametrize("how", ["scanpy", "by hand", "no marks"])
def test_a_logged_table_is_not_logged_again(cohort, other, fit, how):
    source, new = counts(cohort), counts(other)
    if how == "no marks":
        for table in (source, new):
            table.var, table.var_names = table.var[[]], [f"gene{i}" for i in range(7)]
    fit(source, transform="log1p")
    if how == "scanpy":
        sc.pp.log1p(new)
    else:
        new.X = np.log1p(new.X)
    with refused(new, "raw counts"):
        nl.tl.transfer(new, source, "model")


def test_a_model_of_logs_does_not_take_raw_counts(cohort, other, fit):
    fit(source := sc.pp.log1p(counts(cohort), copy=True))
    with refused(new := counts(other), "Prepare both tables alike"):
        nl.tl.transfer(new, source, "model")


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ({}, {"tile_size": 250}, "learned from whole images"),
        ({"tile_size": 250}, {}, "rows are whole images"),
        ({"tile_size": 250}, {"tile_size": 300}, "tile_size=250"),
        ({"families": "delta_l"}, {"families": "delta_l", "null": "poisson"}, "null='random_labels'"),
    ],
)
def test_other_regions_are_refused(cohort, other, fit, theirs, ours, message):
    fit(source := counts(cohort, **theirs))
    with refused(new := counts(other, **ours), message):
        nl.tl.transfer(new, source, "model")


def test_rcns_must_be_those_of_the_source(cohort, other, fit):
    for cells in (cohort, other):
        nl.tl.rcn(cells, "phenotype", n_clusters=3, n_bootstraps=0)
    fit(source := counts(cohort, families="rcn"))
    with refused(new := counts(other, families="rcn"), "fitted separately"):
        nl.tl.transfer(new, source, "model")
    applied = counts(other, families="rcn", rcn=cohort)
    nl.tl.transfer(other, cohort, "rcn")
    tables = [nl.tl.transfer(each, source, "model", copy=True) for each in (applied, counts(other, families="rcn"))]
    np.testing.assert_array_equal(*(table.obsm["model_cv"] for table in tables))


def test_the_shift_is_in_sds_of_the_training_rows(fit):
    rng = np.random.default_rng(0)
    (X, patient), (new_X, _) = (patient_rows([5] * 12, 3, rng, offset_sd=0) for _ in range(2))
    fit(source := row_table(X, patient, response=patient % 2))
    with warnings.catch_warnings(action="error"):
        nl.tl.transfer(row_table(new_X, patient + 12), source, "model")
    new_X[:, 2] = 3 + 2 * new_X[:, 2]
    with pytest.warns(UserWarning, match="1 of the 3 features of 'model' have shifted.*'f2'"):
        nl.tl.transfer(new := row_table(new_X, patient + 12), source, "model")
    found = nl.get.shift(new, "model").iloc[0]
    assert found["feature"] == "f2"
    assert found["shift"] == pytest.approx((new_X[:, 2].mean() - X[:, 2].mean()) / X[:, 2].std(ddof=1))
    assert found["sd_ratio"] == pytest.approx(new_X[:, 2].std() / X[:, 2].std())
