"""The default test, and what all methods share: batches, covariates, interactions and radii."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, refused, row_table
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.api import WLS

import nichelink as nl
from nichelink._stats.robust import Adjuster, Regressor, regress

METHODS = ["robust", "mixed", "wilcoxon", "permutation"]


def compare(adata, outcome="y", **options):
    nl.tl.compare(adata, outcome, **{"n_permutations": 499} | options)
    return nl.get.tests(adata, "compare").sort_values(["feature", "contrast"]).set_index("feature")


def pvalues(adata, outcome="y", **options):
    return compare(adata, outcome, **options)["pvalue"]


@given(seed=st.integers(0, 1000))
def test_the_regression_gives_one_of_the_two_errors_of_statsmodels(seed):
    rng = np.random.default_rng(seed)
    x, z, y, weights = np.arange(14) < 5, rng.normal(size=14), rng.normal(size=14), rng.uniform(0.2, 1, 14)
    y = y * np.where(x, rng.uniform(0.2, 4), 1)
    fit = regress(y[None], x * 1.0, Adjuster(weights[None], [np.ones(14), z, 2 * z]))
    root = np.sqrt(weights)
    expected = WLS(y * root, np.column_stack([x, np.ones(14), z]) * root[:, None]).fit()
    assert fit.effect[0] == pytest.approx(expected.params[0])
    assert fit.se[0] in (pytest.approx(expected.bse[0]), pytest.approx(expected.HC2_se[0]))
    assert fit.pvalue[0] >= expected.pvalues[0] - 1e-12


def test_patients_whose_covariates_tell_their_group_do_not_follow_the_rounding():
    rng = np.random.default_rng(0)
    in_second_centre = np.arange(24) < 6
    x = 1.0 * (in_second_centre | (np.arange(24) % 2 == 0))
    Y, weights = rng.standard_t(3, (40, 24)), rng.uniform(0.2, 1, (40, 24))

    def pvalues_in(order):
        others = Adjuster(weights[:, order], [np.ones(24), 1.0 * in_second_centre[order]])
        return Regressor(x[order], others).resistant_pvalue(Y[:, order])

    np.testing.assert_allclose(pvalues_in(rng.permutation(24)), pvalues_in(np.arange(24)), rtol=1e-9)


def test_small_plain_designs_are_welchs_and_the_paired_t_test():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8, 30)) * np.tile([1, 3], 4)[:, None], np.arange(8) % 2
    for patient, expected in (
        (np.arange(8), stats.ttest_ind(X[y == 1], X[y == 0], equal_var=False)),
        (np.arange(8) // 2, stats.ttest_rel(X[y == 1], X[y == 0])),
    ):
        found = compare(row_table(X, patient, y=y)).loc[[f"f{i}" for i in range(30)]]
        np.testing.assert_allclose(found[["low", "high"]].T, expected.confidence_interval())
        np.testing.assert_allclose(found["pvalue"], expected.pvalue, rtol=0.05)


@pytest.mark.parametrize(
    ("sizes", "sd"), [((4, 8), 1), ((4, 8), 3), ((5, 20), 3), ((8, 25), 3), ((16, 17), 1), ((16, 17), 3)]
)
def test_the_far_tail_holds_with_unequal_groups_and_variances(sizes, sd):
    y = np.repeat([1, 0], sizes)
    X = np.random.default_rng(0).normal(size=(len(y), 15_000)) * np.where(y, sd, 1)[:, None]
    found = pvalues(row_table(X, np.arange(len(y)), y=y))
    assert (found <= 0.05).mean() < 0.056
    assert (found <= 0.002).mean() < 0.003


def test_an_extreme_patient_hides_nothing_and_a_small_group_can_stand_out():
    rng = np.random.default_rng(0)
    y = np.arange(34) < 17
    X = rng.normal(size=(34, 200)) + 1.5 * y[:, None]
    X[-1] += 12
    assert (
        pvalues(row_table(X, np.arange(34), y=y)).median()
        < pvalues(row_table(X, np.arange(34), y=y), method="mixed").median() / 5
    )
    y = np.arange(34) < 6
    assert pvalues(row_table(rng.normal(size=(34, 50)) + 15 * y[:, None], np.arange(34), y=y)).max() < 1e-4


def test_a_small_image_weighs_little(cohort):
    regions = nl.tl.region_features(cohort, "phenotype", families="proportion")
    before = compare(regions, "response")["effect"]["B: proportion"]
    for rows in ([0], [0, 1]):  # one of a patient's images, and then both
        odd = regions.copy()
        odd.layers["n_cells"][rows], odd.X[rows] = 10, 0.9
        plain = compare(odd, "response", method="mixed")["effect"]["B: proportion"]
        assert abs(compare(odd, "response")["effect"]["B: proportion"] - before) < abs(plain - before) / 3


def confounded(rng, n_features=300):
    """Five in six outcomes follow the batch, which shifts every feature. The first has a real effect too."""
    batch = np.arange(36) < 18
    y = batch ^ (np.arange(36) % 6 == 0)
    X = rng.normal(size=(36, n_features)) + 2 * batch[:, None]
    X[:, 0] += 4 * y
    return X, y, batch


@pytest.mark.parametrize("method", METHODS)
def test_the_batch_or_a_covariate_is_adjusted_for(method):
    X, y, batch = confounded(np.random.default_rng(0))
    adata = row_table(X, np.arange(36), "batch", batch=batch, y=y)
    found = compare(adata, method=method)
    assert found["pvalue"]["f0"] < 0.005
    assert found["effect"]["f0"] == pytest.approx(4, abs=1)
    assert (found["pvalue"].drop("f0") <= 0.05).mean() < 0.08
    assert_same(compare(adata, method=method, covariates="batch"), found)
    assert (pvalues(adata, method=method, adjust_for_batch=False) <= 0.05).mean() > 0.6


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_that_is_the_outcome_is_named(method):
    X, _, batch = confounded(np.random.default_rng(0), 3)
    adata = row_table(X, np.arange(36), "batch", batch=np.arange(36) // 9, y=batch)
    with pytest.warns(UserWarning, match="can't be told apart"), pytest.warns(UserWarning, match="No feature could"):
        assert set(compare(adata, method=method)["reason"]) == {"confounded with the batch"}
    # A slide for each patient is no batch to adjust for.
    slides = row_table(X, np.arange(36), "batch", batch=np.arange(36), y=batch)
    assert_same(compare(slides, method=method), compare(row_table(X, np.arange(36), y=batch), method=method))


@pytest.mark.parametrize("method", METHODS)
def test_paired_biopsies_in_other_batches(method):
    rng = np.random.default_rng(0)
    patient, later = np.repeat(np.arange(30), 4), np.tile([0, 0, 1, 1], 30)
    batch = later * (patient % 3 > 0)
    X = rng.normal(size=(120, 300)) + rng.normal(size=(30, 300))[patient] + 2 * batch[:, None]
    X[:, 0] += 3 * later
    found = compare(row_table(X, patient, "batch", batch=batch, y=later), method=method)
    assert (found["effect"]["f0"], found["pvalue"]["f0"] < 0.005) == (pytest.approx(3, abs=0.8), True)
    assert (found["pvalue"].drop("f0") <= 0.05).mean() < 0.08


def test_each_patients_slope_allows_for_a_covariate_of_rows():
    rng = np.random.default_rng(0)
    patient, depth = np.repeat(np.arange(4), 30), rng.normal(size=120)
    dose = depth + rng.normal(size=120)
    frame = pd.DataFrame({"f": 2 * depth + 0.5 * dose + rng.normal(size=120), "dose": dose, "depth": depth})
    slopes = [smf.ols("f ~ dose + depth", rows).fit().params["dose"] for _, rows in frame.groupby(patient)]
    adata = row_table(frame[["f"]].to_numpy(), patient, dose=dose, depth=depth)
    with pytest.warns(UserWarning, match="Too few patients"):
        found = compare(adata, "dose", covariates="depth", method="wilcoxon")
    assert found["effect"].item() == pytest.approx(np.mean(slopes))


def test_a_feature_can_be_a_covariate(cohort):
    regions = nl.tl.region_features(cohort, "phenotype", families="proportion")
    by_name = compare(regions, "response", covariates=["Tumor: proportion"])
    regions.obs["tumor"] = regions.to_df()["Tumor: proportion"]
    assert_same(by_name, compare(regions, "response", covariates=["tumor"], mask_var=list(by_name.index)))
    assert len(by_name) == 6


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("design", ["between × within", "within × between", "between × between", "within × within"])
def test_interactions(method, design):
    rng = np.random.default_rng(0)
    patient, row = np.repeat(np.arange(24), 8), np.arange(192)
    first, second = design.split(" × ")
    y = patient % 2 if first == "between" else row % 2
    other = patient // 2 % 2 if second == "between" else row // 2 % 2
    X = rng.normal(size=(192, 300)) + rng.normal(size=(24, 300))[patient] + (2 * y + 3 * other)[:, None]
    X[:, 0] += 5 * y * other
    adata = row_table(X, patient, y=np.array(["no", "yes"])[y], time=np.array(["0h", "9h"])[other])
    if (method, design) == ("mixed", "within × within"):
        with refused(adata, "both vary within patients"):
            compare(adata, interaction="time", method=method)
        return
    found = compare(adata, interaction="time", method=method)
    means = pd.Series(X[:, 0]).groupby([y, other]).mean()
    assert found["effect"]["f0"] == pytest.approx(means[1, 1] - means[1, 0] - means[0, 1] + means[0, 0], rel=1e-4)
    assert (found["contrast"]["f0"], found["pvalue"]["f0"] < 0.005) == ("yes vs no × 9h vs 0h", True)
    assert (found["pvalue"].drop("f0") <= 0.05).mean() < 0.085


@pytest.mark.parametrize("options", [{}, {"method": "permutation", "max_t": True}])
def test_a_pair_gets_one_test_for_its_radii(options):
    rng = np.random.default_rng(0)
    X, y, batch = confounded(rng, 400)
    X = np.repeat(X, 3, axis=1) + rng.normal(size=(36, 1200)) / 2
    X[:, 1] += 4 * y
    adata = row_table(X, np.arange(36), y=y, site=batch)
    adata.var = adata.var.assign(center="a", neighbor=np.arange(1200) // 3, radius=[10, 20, 30] * 400)
    found = compare(adata, covariates="site", **options).set_index("neighbor")
    assert (len(found), found["radius"][0]) == (400, 20)
    assert 0.015 < (found["pvalue"].drop(0) <= 0.05).mean() < 0.08
    each = nl.get.tests(adata, "compare", by_radius=True)
    assert len(each) == 1200
    if not options:
        cauchy = stats.cauchy.isf(each["pvalue"].clip(upper=0.99))
        expected = stats.cauchy.sf(pd.Series(cauchy).groupby(each["neighbor"]).mean())
        np.testing.assert_allclose(found["pvalue"].sort_index(), expected, rtol=1e-6)
