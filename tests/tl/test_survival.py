import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCES, refused, row_table
from statsmodels.duration.survfunc import SurvfuncRight

import nichelink as nl


@pytest.fixture
def rows():
    """Two rows per patient, around the mean that R was given."""
    patients = pd.read_csv(REFERENCES / "patients.csv")
    both = pd.concat([patients] * 2).reset_index(names="patient")
    X = both[["f0", "f1", "f2"]].to_numpy() + np.repeat([1, -1], 40)[:, None]
    return row_table(X, **both[["patient", "time", "event", "age", "site"]])


@pytest.mark.parametrize("covariates", ["1", "age + site"])
def test_matches_coxph(rows, covariates):
    expected = pd.read_csv(REFERENCES / "coxph.csv").query("covariates == @covariates")
    nl.tl.survival(rows, "time", "event", covariates=[] if covariates == "1" else ["age", "site"])
    columns = ["effect", "se", "pvalue", "concordance"]
    np.testing.assert_allclose(
        nl.get.tests(rows, "survival").sort_values("feature")[columns], expected[columns], rtol=1e-5
    )


def test_curves_match_statsmodels(rows):
    rows.obs["event"] = np.where(rows.obs["event"], "Yes", "no")
    nl.tl.survival(rows, "time", "event")
    low = rows.obs[:40][rows.X[:40, 0] <= np.median(rows.X[:40, 0])]
    expected = SurvfuncRight(low["time"], low["event"] == "Yes")
    curve = nl.get.kaplan_meier(rows, "f0").query("group == 'low' and events > 0")
    np.testing.assert_allclose(
        curve[["time", "at_risk", "survival"]].T, [expected.surv_times, expected.n_risk, expected.surv_prob]
    )


def test_a_feature_that_no_patient_has_keeps_its_row_and_is_not_counted(rows):
    nl.tl.survival(rows, "time", "event")
    with_gap = row_table(np.column_stack([rows.X, np.full(80, np.nan)]), **rows.obs[["patient", "time", "event"]])
    nl.tl.survival(with_gap, "time", "event")
    found = nl.get.tests(with_gap, "survival")
    assert found.iloc[-1][["n_patients", "reason"]].tolist() == [0, "too few patients"]
    np.testing.assert_allclose(found["padj"], [*nl.get.tests(rows, "survival")["padj"], np.nan])


def test_a_fit_that_diverges_is_flagged():
    time = np.arange(1.0, 13)
    X = np.column_stack([-time, time > 8, np.ones(12), np.sin(time)])
    adata = row_table(X, np.arange(12), time=time, event=time <= 8)
    nl.tl.survival(adata, "time", "event")
    found = nl.get.tests(adata, "survival").sort_values("feature")
    assert found["diverged"].tolist() == [True, True, False, False]
    assert found["pvalue"].isna().tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("time", lambda values: values + np.arange(80) // 79, "differs within the patients '39'"),
        ("time", lambda values: values - 1, "negative"),
        ("time", lambda values: "soon", "must hold numbers"),
        ("event", lambda values: values + 1, "yes or no"),
        ("event", lambda values: values * 0, "no events"),
    ],
)
def test_bad_follow_up(rows, key, change, message):
    rows.obs[key] = change(rows.obs[key])
    with refused(rows, message):
        nl.tl.survival(rows, "time", "event")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_error_is_not_modelled(dtype):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(7), 40).astype(dtype)
    X = np.column_stack([shares.sum(axis=1), 1e-17 * rng.normal(size=40), 1e-6 * shares[:, 0]]).astype(dtype)
    assert np.ptp(X[:, 0]) > 0
    adata = row_table(X, np.arange(40), time=rng.exponential(size=40), event=True, y=np.arange(40) % 2)
    nl.tl.survival(adata, "time", "event")
    nl.tl.compare(adata, "y")
    for key in ("survival", "compare"):
        assert nl.get.tests(adata, key).sort_values("feature")["reason"].tolist() == ["constant", "constant", ""]


def test_skewed_features_give_no_more_tiny_pvalues_than_chance():
    rng = np.random.default_rng(0)
    adata = row_table(rng.lognormal(sigma=2, size=(60, 3000)), np.arange(60), time=np.arange(60.0), event=True)
    shares = {}
    for method in ("robust", "cox"):
        nl.tl.survival(adata, "time", "event", method=method)
        shares[method] = (nl.get.tests(adata, "survival")["pvalue"] < 0.005).mean()
    assert shares["robust"] < 0.0075 < shares["cox"]


def test_the_batch_is_adjusted_for(rows):
    expected = pd.read_csv(REFERENCES / "coxph.csv").query("covariates == 'age + site'")
    nl.pp.setup(rows, library_key=None, patient_key="patient", batch_key="site")
    nl.tl.survival(rows, "time", "event", covariates="age")
    np.testing.assert_allclose(
        nl.get.tests(rows, "survival").sort_values("feature")["effect"], expected["effect"], rtol=1e-5
    )


def test_a_pair_has_one_test_and_every_radius_a_curve():
    regions = nl.tl.region_features(nl.datasets.simulate_cohort(n_patients=30, n_cells=600), "phenotype")
    nl.tl.survival(regions, "months", "death")
    pairs = nl.get.tests(regions, "survival").query("family == 'near'").set_index(["center", "neighbor"])
    assert len(pairs) == 49
    assert pairs.loc[("CD8 T", "Tumor"), "hazard_ratio"] < 1
    for radius in (10, 50):
        assert "Cox p" in nl.pl.kaplan_meier(regions, f"CD8 T → Tumor: near ({radius} µm)").get_title()
