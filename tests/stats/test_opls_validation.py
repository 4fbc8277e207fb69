import numpy as np
import pyopls
import pytest
from helpers import patient_rows
from scipy.stats import trim_mean
from sklearn.cross_decomposition import PLSRegression
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score

from nichelink._stats.opls_validation import Validation
from nichelink._stats.outcomes import Classes, Number
from nichelink._stats.pls import signed_vip
from nichelink.models import OPLS


def pyopls_held_out(X, y, row_fold, learned_from=None):
    prediction = np.empty(len(y))
    for fold in np.unique(row_fold):
        test = row_fold == fold
        train = ~test if learned_from is None else learned_from[fold]
        filled = SimpleImputer().fit(X[train]).transform(X)
        opls = pyopls.OPLS(2).fit(filled[train], y[train])
        pls = PLSRegression(1, scale=False).fit(opls.transform(filled[train]), y[train])
        prediction[test] = pls.predict(opls.transform(filled[test]))
    return prediction


@pytest.mark.parametrize("n_features", [6, 300], ids=["cross-products", "rows"])
@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize("kind", ["patient class", "patient number", "cell number"])
def test_fast_path_equals_pyopls(n_features, missing, kind):
    rng = np.random.default_rng(1)
    X, patient = patient_rows(rng.integers(5, 30, 11), n_features, rng)
    y = {
        "patient class": patient % 3 == 0,
        "patient number": 500 + np.sin(patient),
        "cell number": 500 + X[:, 0] + X[:, 1] ** 2,
    }
    X = 1e4 + X * rng.uniform(0.1, 50, n_features)
    X[rng.random(X.shape) < missing] = np.nan
    outcome = (Classes if kind == "patient class" else Number)(y[kind].astype(float), patient)
    validation, fold = Validation(X, outcome, 2, 4), outcome.folds(4, rng)
    held_out = validation.cross_validate(fold, np.random.default_rng(3))
    train = validation.learned_from(fold[None], outcome.level[None], np.random.default_rng(3))[0]
    expected = pyopls_held_out(X, outcome.y, fold[patient], train[:, patient])
    np.testing.assert_allclose(held_out.prediction, expected, rtol=0, atol=1e-8)

    model = OPLS().fit(X, outcome.y)
    whole = validation.fit(np.ones((1, 1, 11), bool), outcome.observed(), rng)
    np.testing.assert_allclose(signed_vip(whole.weights, whole.loadings)[0], model.vip_, atol=1e-8)


@pytest.mark.parametrize("patient_level", [True, False])
def test_each_permutation_equals_a_pyopls_loop(patient_level):
    rng = np.random.default_rng(2)
    X, patient = patient_rows(rng.integers(20, 40, 9), 5, rng)
    outcome = Number(np.sin(patient) + (0 if patient_level else X[:, 0]), patient)
    fold = outcome.folds(3, rng)
    null = Validation(X, outcome, 2, 3).null(fold, 6, np.random.default_rng(5))

    replay = np.random.default_rng(5).spawn(1)[0]
    versions = outcome.permuted(6, replay)
    folds = outcome.folds(3, replay, versions.level) if patient_level else [fold] * 6
    for value, y, level, each in zip(null, outcome.rows(versions), versions.level, folds, strict=True):
        prediction = pyopls_held_out(X, y, each[patient])
        by_patient = np.bincount(patient, prediction) / np.bincount(patient)
        assert value == pytest.approx(
            r2_score(level, by_patient) if patient_level else r2_score(y, prediction), abs=1e-8
        )


def test_repeats_give_each_patient_the_mean_of_the_middle_half():
    rng = np.random.default_rng(3)
    X, patient = patient_rows(rng.integers(3, 9, 9), 5, rng)
    outcome = Number(np.sin(patient), patient)
    validation = Validation(X, outcome, 2, 3)
    folds = validation.deal(8, rng)
    held_out = validation.cross_validate(folds, rng)

    def by_patient(values):
        return np.bincount(patient, values) / np.bincount(patient)

    each = [by_patient(pyopls_held_out(X, outcome.y, fold[patient])) for fold in folds]
    np.testing.assert_allclose(by_patient(held_out.prediction), trim_mean(each, 0.25), atol=1e-8)
    assert held_out.statistic == pytest.approx(np.mean([r2_score(outcome.level, scores) for scores in each]))


def test_every_fold_learns_from_the_same_number_of_each_class():
    rng = np.random.default_rng(4)
    outcome = Classes((np.arange(23) < 6) * 1.0, np.arange(23))
    validation = Validation(rng.normal(size=(23, 3)), outcome, 2, 5)
    level = outcome.permuted(30, rng).level
    folds = outcome.folds(5, rng, level)
    train = validation.learned_from(folds, level, rng)
    assert not np.take_along_axis(train, folds[:, None], axis=1).any()
    assert set(np.vecdot(train, level[:, None]).ravel()) == {4}
    assert set(np.vecdot(train, 1 - level[:, None]).ravel()) == {13}
