"""What a paper reports of a survival analysis, against R's survival package."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCES, refused, row_table
from numpy.testing import assert_allclose
from scipy import stats

import nichelink as nl
from nichelink._stats.log_rank import log_rank

RATIOS = ["hazard_ratio", "hazard_ratio_low", "hazard_ratio_high"]
GRADE = {"predictor": "grade", "reference": "G2"}
MODELS = {
    "grade": (None, GRADE),
    "grade + age + site": (None, {**GRADE, "covariates": ["age", "site"]}),
    "grade + age + strata(site)": (None, {**GRADE, "covariates": ["age"], "strata": "site"}),
    "age + site": (None, {"predictor": "age", "covariates": ["site"]}),
    "scale(f0)": ("f0", {}),
    "scale(f1) + age + site": ("f1", {"covariates": ["age", "site"]}),
    "scale(f1) + age + strata(site, arm)": ("f1", {"covariates": ["age"], "strata": ["site", "arm"]}),
}


@pytest.fixture
def rows():
    """Two rows for each of the patients that R was given."""
    patients = pd.read_csv(REFERENCES / "patients.csv")
    patients["grade"] = np.array(["G1", "G2", "G3"])[(patients.index + 1) % 3]
    patients["arm"] = np.where(patients.index < 18, "a", "b")
    both = pd.concat([patients] * 2).reset_index(names="patient")
    return row_table(both[["f0", "f1", "f2"]].to_numpy(), **both.drop(columns=["f0", "f1", "f2"]))


def reference(name, terms):
    table = pd.read_csv(REFERENCES / name)
    return table[table["terms"] == terms].select_dtypes("number")


@pytest.mark.parametrize("terms", MODELS)
def test_models_match_coxph_and_cox_zph(rows, terms):
    feature, options = MODELS[terms]
    expected = reference("cox_models.csv", terms)
    nl.tl.survival(rows, "time", "event", **options)
    model = nl.get.cox_model(rows, feature)
    assert_allclose(model[expected.columns], expected, rtol=1e-5)

    tests = nl.get.tests(rows, "survival")
    tests = tests[tests["feature"] == model["term"][0]].sort_values("contrast")
    shared = [*RATIOS, "pvalue", "ph_pvalue", "concordance", *tests.filter(["overall_pvalue"])]
    assert_allclose(tests[shared], expected[shared][: len(tests)], rtol=1e-5)
    assert tests["contrast"].tolist() == model["contrast"][: len(tests)].tolist()


def test_each_ratio_says_what_it_compares(rows):
    rows.obs["old"] = rows.obs["age"] > 0
    nl.tl.survival(rows, "time", "event", **GRADE, covariates=["age", "f0", "site", "old"])
    contrasts = ["G1 vs G2", "G3 vs G2", "per unit", "per SD", "y vs x", "z vs x", "True vs False"]
    assert nl.get.cox_model(rows)["contrast"].tolist() == contrasts


@pytest.mark.parametrize(
    ("terms", "strata"),
    [("arm", []), ("grade", []), ("grade + strata(site)", ["site"]), ("grade + strata(site, arm)", ["site", "arm"])],
)
def test_log_rank_matches_survdiff(rows, terms, strata):
    nl.tl.survival(rows, "time", "event", strata=strata)
    found = nl.get.log_rank(rows, terms.split()[0])
    assert_allclose([[found["statistic"], found["pvalue"]]], reference("survdiff.csv", terms))
    assert found["stratified_by"] == strata


@pytest.mark.parametrize("seed", range(10))
def test_log_rank_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    time, event, group = rng.integers(0, 9, 30), rng.random(30) < 0.7, rng.integers(-1, 2, 30)
    samples = [stats.CensoredData.right_censored(time[group == code], ~event[group == code]) for code in (0, 1)]
    assert log_rank(time, event, group).pvalue == pytest.approx(stats.logrank(*samples).pvalue)
    assert np.isnan(log_rank(time, event, group, strata=group).pvalue)


def test_bands_match_survfit(rows):
    expected = pd.read_csv(REFERENCES / "survfit.csv").set_index("group")
    nl.tl.survival(rows, "time", "event", **GRADE)
    curves = nl.get.kaplan_meier(rows, "grade").query("events > 0").set_index("group")
    pd.testing.assert_frame_equal(curves[expected.columns], expected, check_dtype=False, check_index_type=False)


def test_the_batch_is_obeyed(rows):
    nl.pp.setup(rows, library_key=None, patient_key="patient", batch_key="site")
    nl.tl.survival(rows, "time", "event", **GRADE, covariates="age")
    assert_allclose(nl.get.cox_model(rows)[RATIOS], reference("cox_models.csv", "grade + age + site")[RATIOS][:3], 1e-5)
    by_site = reference("survdiff.csv", "grade + strata(site)")["pvalue"].item()
    assert nl.get.log_rank(rows, "grade")["pvalue"] == pytest.approx(by_site)
    assert nl.get.log_rank(rows, "site")["df"] == 2

    # Strata that are the batches under another name leave nothing to adjust for.
    rows.obs["hospital"] = rows.obs["site"]
    nl.tl.survival(rows, "time", "event", **GRADE, covariates="age", strata="hospital")
    expected = reference("cox_models.csv", "grade + age + strata(site)")
    assert_allclose(nl.get.cox_model(rows)[expected.columns], expected, rtol=1e-5)
    with refused(rows, "follows from the covariates, the strata or the declared batch"):
        nl.tl.survival(rows, "time", "event", predictor="hospital")


def test_a_predictor_needs_no_features_and_survives_saving(rows, tmp_path):
    cells = ad.AnnData(obs=rows.obs.assign(grade=rows.obs["grade"].str[1].astype(int)), uns=rows.uns)
    nl.tl.survival(cells, "time", "event", predictor="grade", reference=2, covariates="age", strata="site")
    with ad.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(tmp_path / "cells.h5ad")
    model = nl.get.cox_model(ad.read_h5ad(tmp_path / "cells.h5ad"))
    assert model["contrast"].tolist() == ["1 vs 2", "3 vs 2", "per unit"]
    assert_allclose(model[RATIOS], reference("cox_models.csv", "grade + age + strata(site)")[RATIOS], rtol=1e-5)


def test_a_class_without_events_has_no_ratio_but_counts_overall(rows):
    rows.obs.loc[rows.obs["grade"] == "G3", "event"] = 0
    nl.tl.survival(rows, "time", "event", **GRADE)
    tests = nl.get.tests(rows, "survival").set_index("contrast")
    assert tests["hazard_ratio"].isna().to_dict() == {"G1 vs G2": False, "G3 vs G2": True}
    assert "no events" in tests.loc["G3 vs G2", "reason"]
    assert (tests["overall_pvalue"] < 0.001).all()


def test_a_feature_that_repeats_a_covariate_or_the_strata_has_no_ratio(rows):
    rows.X[:, 1], rows.X[:, 2] = 3 * rows.obs["age"], rows.obs["arm"] == "a"
    nl.tl.survival(rows, "time", "event", covariates="age", strata="arm")
    assert nl.get.tests(rows, "survival").dropna(subset="hazard_ratio")["feature"].tolist() == ["f0"]
    with pytest.raises(ValueError, match="repeats a covariate"):
        nl.get.cox_model(rows, "f1")
    with pytest.raises(ValueError, match="Name one"):
        nl.get.cox_model(rows)


def test_patients_who_lack_the_predictor_or_a_stratum_are_dropped(rows):
    rows.obs.loc[rows.obs["patient"] == 0, "grade"] = "NA"
    rows.obs.loc[rows.obs["patient"] == 1, "site"] = None
    with pytest.warns(UserWarning, match="are dropped"):
        nl.tl.survival(rows, "time", "event", predictor="grade", strata="site")
    assert nl.get.tests(rows, "survival")["n_patients"].tolist() == [38, 38]


def test_a_number_in_obs_is_split_for_curves(rows):
    nl.tl.survival(rows, "time", "event")
    from_obs = nl.get.kaplan_meier(rows, "age", n_groups=3)
    nl.tl.survival(rows, "time", "event", predictor="age")
    pd.testing.assert_frame_equal(from_obs, nl.get.kaplan_meier(rows, "age", n_groups=3))
    assert from_obs.groupby("group", sort=False)["at_risk"].max().tolist() == [14, 13, 13]


def test_a_numeric_predictor_is_guarded_like_a_feature():
    values = np.r_[30, np.random.default_rng(0).normal(size=39)]
    adata = row_table(values[:, None], np.arange(40), time=np.r_[1.5, 1:40], event=True, score=values)
    found = {}
    for method in ("robust", "cox"):
        for predictor in (None, "score"):
            nl.tl.survival(adata, "time", "event", method=method, predictor=predictor)
            found[method, predictor] = nl.get.cox_model(adata)["pvalue"].item()
        assert found[method, "score"] == pytest.approx(found[method, None])
    assert found["robust", "score"] > found["cox", "score"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictor": "half"}, "'half' differs within the patients"),
        ({"strata": "half"}, "'half' differs within the patients"),
        ({"strata": "age"}, "40 strata for 40 patients"),
        ({"predictor": "patient", "reference": 0}, "40 classes"),
        ({"predictor": "grade", "reference": "G4"}, "`reference` must be one of them"),
        ({"reference": "G1"}, "Pass that column too"),
        ({"predictor": "grade", "mask_var": ["f0"]}, "instead of the features"),
        ({"predictor": "grade", "strata": "grade"}, "follows from"),
        ({"predictor": "age", "covariates": "age"}, "follows from"),
        ({"covariates": "site", "strata": "site"}, "duplicates the strata"),
        ({"predictor": "arm", "mask_obs": np.arange(80) < 10}, "only one value"),
        ({"predictor": "grade", "mask_obs": np.arange(80) < 3}, "too few"),
    ],
)
def test_refusals(rows, options, message):
    rows.obs["half"] = np.repeat(["first", "second"], 40)
    with refused(rows, message):
        nl.tl.survival(rows, "time", "event", **options)
