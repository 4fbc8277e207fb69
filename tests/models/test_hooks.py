import anndata as ad
import numpy as np
import pytest
from helpers import patient_rows, refused, row_table
from sklearn.ensemble import StackingClassifier
from sklearn.metrics import r2_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import nichelink as nl
from nichelink._fitting.catalog import build_model
from nichelink._stats.outcomes import Classes
from nichelink.models import BART, OPLS, OPLSDA, GPBoost, Linear

X = np.random.default_rng(0).normal(size=(120, 3))
Y = X[:, 0] * X[:, 1] + X[:, 0] > 0
GROUPS = np.arange(120) % 4


@pytest.fixture
def rows():
    values, patient = patient_rows([6] * 12, 5, np.random.default_rng(0), offset_sd=0.3)
    values[:, 0] += 2.0 * (patient % 2)
    return row_table(values, patient, y=patient % 2 > 0)


def test_score_uses_the_groups():
    y = 5.0 * GROUPS + X[:, 0]
    model = GPBoost("regression", 10).fit(X, y, GROUPS)
    assert model.score(X, y, groups=GROUPS) == r2_score(y, model.predict(X, groups=GROUPS)) > 0.95
    assert model.score(X, y) < 0.1


def test_a_misspelt_keyword_is_not_taken_for_no_groups():
    model = BART(n_chains=1, n_warmup=2, n_draws=4).fit(X, Y, GROUPS)
    for method in (model.predict, model.predict_proba, model.interval):
        with pytest.raises(TypeError, match="'group'"):
            method(X, group=GROUPS)


@pytest.mark.parametrize(
    ("model", "expected"),
    [(SVC(), False), (GaussianNB(), True), (StackingClassifier([("bayes", GaussianNB())]), True), ("opls", True)],
)
def test_only_real_probabilities_are_called_so(model, expected):
    assert (
        build_model(model, Classes(Y, np.arange(len(Y)))).fit(X, Y).report(X, explain=False).has_probabilities
        is expected
    )


def test_margins_keep_their_order_and_their_boundary():
    response, own = build_model(SVC(), Classes(Y, np.arange(len(Y)))).fit(X, Y).response(X), SVC().fit(X, Y)
    np.testing.assert_array_equal(response.argsort(), own.decision_function(X).argsort())
    np.testing.assert_array_equal(response > 0.5, own.predict(X))


def test_fit_rows_sees_only_those_rows():
    train = np.arange(120) < 90
    found = GPBoost(n_estimators=5).fit_rows(train, X, Y, groups=GROUPS)
    expected = GPBoost(n_estimators=5).fit(X[train], Y[train], GROUPS[train])
    np.testing.assert_array_equal(found.response(X, GROUPS), expected.response(X, GROUPS))


def test_a_report_holds_what_each_model_has():
    linear = Linear().fit(X, Y)
    report = linear.report(X, explain=True)
    np.testing.assert_array_equal(report.response, linear.response(X))
    np.testing.assert_array_equal(report.explanation.values, linear.explain(X).values)
    assert report.interval is report.interactions is None

    boosted = GPBoost(n_estimators=20).fit(X, Y, GROUPS)
    assert boosted.report(X, explain=True, groups=GROUPS).interactions.index[0] == (0, 1)
    assert boosted.report(X, explain=False, groups=GROUPS).interactions is None

    bart = BART(n_chains=1, n_warmup=2, n_draws=4).fit(X, Y, GROUPS)
    report = bart.report(X, explain=False, groups=GROUPS)
    np.testing.assert_array_equal(report.interval, bart.interval(X, groups=GROUPS))


def test_copies_for_slopes_and_for_the_posterior():
    model = GPBoost()
    assert (model.with_random_slopes([2]).random_slopes, model.random_slopes) == ([2], ())
    with pytest.raises(ValueError, match="take `random_slopes`"):
        Linear().with_random_slopes([2])
    assert model.for_posterior() is None
    assert [BART(n_chains=n).for_posterior().n_chains for n in (1, 6)] == [4, 6]


@pytest.mark.parametrize("n_orthogonal", [0, np.int64(3)])
def test_opls_predicts_classes_with_its_settings_and_transfers(rows, n_orthogonal, tmp_path):
    nl.tl.predict(rows, "y", model=OPLS(n_orthogonal), n_folds=3, n_bootstraps=0)
    assert nl.get.metrics(rows, "predict")["patient_auroc"] > 0.9
    rows.write_h5ad(tmp_path / "source.h5ad")
    values, patient = patient_rows([4] * 5, 5, np.random.default_rng(1), offset_sd=0.3)
    new = row_table(values, patient + 100)
    nl.tl.transfer(new, ad.read_h5ad(tmp_path / "source.h5ad"), "predict")
    expected = OPLSDA(n_orthogonal).fit(rows.X, rows.obs["y"]).predict_proba(new.X)[:, 1]
    np.testing.assert_allclose(new.obsm["predict_cv"]["predicted"], expected, rtol=1e-5)


def test_predict_checks_settings_before_the_folds(rows):
    with refused(rows, "Did you mean 'learning_rate'"):
        nl.tl.predict(rows, "y", model=nl.models.LightGBM(params={"lerning_rate": 0.1}))
    model = nl.models.LightGBM(n_estimators=np.int64(3), params={"eta": np.float32(0.5)})
    nl.tl.predict(rows, "y", model=model, n_folds=2, n_bootstraps=0)
    assert rows.obsm["predict_cv"]["predicted"].notna().all()
