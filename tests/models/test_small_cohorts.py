"""The default model and the Cox model, on arrays."""

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCES
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax

import nichelink as nl
from nichelink._stats import shrinkage
from nichelink._stats.hazards import signed_times
from nichelink._stats.metrics import survival_metrics


@pytest.fixture
def cohort():
    patients = pd.read_csv(REFERENCES / "patients.csv")
    time = patients["time"] + np.arange(1, len(patients) + 1) % 3 / 4
    return patients.assign(y=signed_times(time.to_numpy(), patients["event"].to_numpy(bool)))


def test_survival_scores_match_r(cohort):
    risk = cohort["f0"].round(1).to_numpy()
    found = survival_metrics(cohort["y"].to_numpy(), risk, expit(-risk), 3.1, np.ones(len(risk)))
    expected = pd.read_csv(REFERENCES / "prognosis.csv").iloc[0]
    assert {name: float(value) for name, value in found.items()} == pytest.approx(expected[list(found)].to_dict())


def test_the_penalised_cox_model_matches_r(cohort):
    model = nl.models.Cox(penalty=7).fit(cohort[["f0", "age"]].to_numpy(), cohort["y"])
    assert_allclose(model.coef_[0], pd.read_csv(REFERENCES / "prognosis.csv").loc[0, ["f0", "age"]], rtol=1e-4)


@pytest.mark.parametrize("n_features", [4, 40])
@pytest.mark.parametrize("seed", range(3))
def test_the_average_equals_that_of_each_model_fitted_alone(seed, n_features):
    rng, n = np.random.default_rng(seed), 15
    X, block, weights = rng.normal(size=(n, n_features)), np.arange(n_features) % 2, np.array([3.0, 1.0])
    y = X[:, 0] + rng.normal(size=n)
    variances = np.array([(X[:, block == number] ** 2).sum() / n for number in range(2)])
    mixes = [weights / 4, *(0.8 * np.eye(2) + 0.2 * weights / 4)]
    models = [
        (np.log(chance) + log_prior, signal * (mix / variances)[block])
        for mix, chance in zip(mixes, [0.6, 0.1, 0.1], strict=True)
        for signal, log_prior in zip(shrinkage._SIGNALS, shrinkage._LOG_PRIOR, strict=True)
    ]
    models += [
        (np.log(0.2 / n_features) + log_prior, signal * alone / (X**2).mean(axis=0))
        for alone in np.eye(n_features)
        for signal, log_prior in zip(shrinkage._SIGNALS[2:15:3], shrinkage._SINGLE_LOG_PRIOR, strict=True)
    ]
    evidence, coefficients = [], []
    for log_prior, prior in models:
        covariance = np.eye(n) + (X * prior) @ X.T
        solved = np.linalg.solve(covariance, y)
        evidence.append(log_prior - (np.linalg.slogdet(covariance)[1] + n * np.log(y @ solved / (y @ y))) / 2)
        coefficients.append(prior * (X.T @ solved))
    regression = shrinkage.Regression(X, block, weights, n)
    fit = regression.fit(y[:, None])
    versions = np.array([y[::-1], 0 * y, y])[..., None]
    assert regression.log_evidence(versions)[1:] == pytest.approx([0, logsumexp(evidence)])
    assert_allclose(fit.coefficients[:, 0], softmax(evidence) @ coefficients, atol=1e-8)


def test_covariates_are_not_shrunk():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 301))
    y = 0.5 * X[:, -1] + rng.normal(size=60)
    model = nl.models.Auto("regression", blocks=[0] * 300 + [-1]).fit(X, y)
    assert model.coef_[0, -1] / X[:, -1].std(ddof=1) == pytest.approx(np.polyfit(X[:, -1], y, 1)[0], rel=0.05)


@pytest.mark.parametrize("share", [0.5, 0.2])
def test_probabilities_are_calibrated_in_new_rows(share):
    rng, predicted, observed = np.random.default_rng(0), [], []
    for _ in range(30):
        y = rng.random(400) < share
        X = rng.normal(size=(400, 60)) + y[:, None] * rng.normal(0, 0.25, 60)
        predicted.append(nl.models.Auto().fit(X[:100], y[:100]).response(X[100:]))
        observed.append(y[100:])
    table = pd.DataFrame({"predicted": np.concatenate(predicted), "observed": np.concatenate(observed)})
    bins = table.groupby(pd.qcut(table["predicted"], 5), observed=True).mean()
    assert np.ptp(bins["predicted"]) > 0.3
    assert_allclose(bins["observed"], bins["predicted"], atol=0.07)
