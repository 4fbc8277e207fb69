import numpy as np
import pytest
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks

import nichelink as nl
from nichelink.models._explanations import by_permutation


@parametrize_with_checks(
    [
        nl.models.LightGBM(n_estimators=20),
        nl.models.Linear(),
        nl.models.Linear("regression"),
        nl.models.RandomForest(n_estimators=5),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model", [nl.models.GPBoost(n_estimators=30), nl.models.BART(n_warmup=60, n_draws=12)], ids=["gpboost", "bart"]
)
def test_seen_groups_get_their_effect_and_new_ones_borrow_none(model):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(6), 80)
    X = rng.normal(size=(480, 2))
    y = rng.random(480) < expit(X[:, 0] + np.array([3, -3, 2, -2, 1, -1])[group])
    model.fit(X, y, groups=[f"batch {i}" for i in group])
    first, second, new, other_new = model.predict_proba(np.zeros((4, 2)), groups=["batch 0", "batch 1", "x", "y"])[:, 1]
    assert first > 0.85
    assert second < 0.15
    assert new == pytest.approx(0.5, abs=0.12)
    assert new == pytest.approx(other_new) == model.predict_proba(np.zeros((1, 2)))[0, 1]
    values, base = model.explain(np.array([[2.0, 0], [-2, 0]]))
    assert values[0, 0] > 0 > values[1, 0]
    if model.link == "probit":
        np.testing.assert_allclose(
            base + values.sum(axis=1), model._forest(model.scaling_.apply(np.array([[2.0, 0], [-2, 0]]))).mean(axis=1)
        )
    else:
        fixed = model.booster_.predict(np.array([[2.0, 0], [-2, 0]]), ignore_gp_model=True, pred_latent=True)
        np.testing.assert_allclose(base + values.sum(axis=1), fixed)


def test_random_slopes_and_a_gaussian_process_within_images():
    rng = np.random.default_rng(0)
    group, image = np.repeat(np.arange(4), 120), np.repeat(np.arange(8), 60)
    X, xy, train = rng.normal(size=(480, 2)), rng.random((480, 2)) * 1000, np.arange(480) % 4 > 0
    cases = {
        "slopes": ({"random_slopes": [0]}, 2 * (-1) ** group * X[:, 0]),
        "space": ({"spatial": True}, 2 * (-1) ** image * np.sin(xy[:, 0] / 200)),
    }
    for options, signal in cases.values():
        y, errors = 50 + signal + rng.normal(0, 0.3, 480), []
        for settings in (options, {}):
            model = nl.models.GPBoost("regression", 20, **settings).fit(
                X[train], y[train], group[train], xy[train], image[train]
            )
            errors.append(
                np.mean(
                    (
                        model.predict(X[~train], groups=group[~train], coordinates=xy[~train], images=image[~train])
                        - y[~train]
                    )
                    ** 2
                )
            )
        assert errors[0] < errors[1] / 3


def test_bglmm_learns_a_number_in_space_and_ignores_held_out_rows():
    rng = np.random.default_rng(0)
    image, X, xy = np.repeat(np.arange(4), 60), rng.normal(size=(240, 3)), rng.random((240, 2)) * 1000
    y, train = (
        50 + 3 * X[:, 0] + 2 * (-1) ** image * np.sin(xy[:, 0] / 200) + rng.normal(0, 0.3, 240),
        np.arange(240) % 4 > 0,
    )
    where = {"coordinates": xy, "images": image}
    model = nl.models.BGLMM("regression", spatial=True, n_chains=1, n_warmup=150, n_draws=100)
    predicted = model.fit_rows(train, X, y, **where).predict(X, **where)
    assert np.mean((predicted - y)[~train] ** 2) < 0.3
    leaky = model.fit_rows(train, np.where(train[:, None], X, 99), np.where(train, y, -99), **where).predict(X, **where)
    np.testing.assert_array_equal(leaky, predicted)
    assert model.predict(np.zeros((1, 3)), coordinates=[[300, 0]], images=["new"]) == pytest.approx(50, abs=1.5)


def test_permutation_shap_is_exact_for_pairwise_terms():
    X = np.random.default_rng(0).normal(size=(5, 4))
    values, base = by_permutation(lambda rows: 7 + 2 * rows[:, 0] + rows[:, 1] * rows[:, 2], X, np.zeros(4), 0)
    half = X[:, 1] * X[:, 2] / 2
    np.testing.assert_allclose(values, np.column_stack([2 * X[:, 0], half, half, 0 * half]), atol=1e-12)
    np.testing.assert_allclose(base, 7)


def test_interactions_equal_shaps_own():
    import shap

    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = X[:, 0] * X[:, 1] + rng.normal(size=300) > 0
    X[:20, 0] = np.nan
    model = nl.models.GPBoost(n_estimators=25).fit(X, y, np.arange(300) % 3)
    expected = 2 * np.abs(shap.TreeExplainer(model.booster_).shap_interaction_values(X)).mean(axis=0)
    found = model.interactions(X)
    np.testing.assert_allclose(found, expected[*np.transpose(found.index.tolist())], rtol=1e-6)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_the_logistic_penalty_is_a_ridge_of_that_strength():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = X[:, 0] + rng.normal(size=60) > 0
    model = nl.models.Linear(penalty=5).fit(X, y)
    # At the optimum, the likelihood's gradient balances the penalty's.
    gradient = (y - model.response(X)) @ ((X - X.mean(axis=0)) / X.std(axis=0, ddof=1))
    np.testing.assert_allclose(gradient, 5 * model.estimator_.coef_[0], atol=0.01)
