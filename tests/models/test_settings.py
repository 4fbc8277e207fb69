import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

import nichelink as nl
from nichelink._fitting.catalog import MODELS, build_model, name_of, settings_text
from nichelink._stats.outcomes import Classes, Number, Survival
from nichelink.models import BART, BGLMM, OPLS, OPLSDA, GPBoost, LightGBM, Linear, RandomForest, XGBoost

CLASSES = Classes(np.arange(2.0), np.arange(2), ("no", "yes"))
NUMBER = Number(np.arange(2.0), np.arange(2))
SURVIVAL = Survival(np.arange(2.0), np.arange(2), horizon=0.5)
X = np.random.default_rng(0).normal(size=(200, 4))
Y = X[:, 0] + np.random.default_rng(1).normal(size=200) > 0
GROUPS = np.arange(200) % 4


def response(model):
    return model.fit(X, Y, GROUPS).response(X, GROUPS)


@pytest.mark.parametrize(
    ("kind", "alias", "main", "value"),
    [
        (LightGBM, "min_child_samples", "min_data_in_leaf", 3),
        (LightGBM, "subsample", "bagging_fraction", 0.4),
        (LightGBM, "subsample_freq", "bagging_freq", 0),
        (LightGBM, "colsample_bytree", "feature_fraction", 0.25),
        (LightGBM, "eta", "learning_rate", 0.5),
        (GPBoost, "eta", "learning_rate", 0.1),
        (GPBoost, "min_child_samples", "min_data_in_leaf", 60),
        (GPBoost, "max_leaf_nodes", "num_leaves", 2),
        (GPBoost, "l2_regularization", "lambda_l2", 50),
        (XGBoost, "eta", "learning_rate", 0.5),
        (XGBoost, "lambda", "reg_lambda", 50),
        (XGBoost, "alpha", "reg_alpha", 5),
        (XGBoost, "min_split_loss", "gamma", 5),
    ],
)
def test_an_alias_acts_as_its_main_name(kind, alias, main, value):
    by_alias = response(kind(n_estimators=5, params={alias: value}))
    np.testing.assert_array_equal(by_alias, response(kind(n_estimators=5, params={main: value})))
    np.testing.assert_array_equal(by_alias, response(kind(n_estimators=5, params={main: value, alias: value})))
    assert np.abs(by_alias - response(kind(n_estimators=5))).max() > 1e-3


def test_lightgbm_really_samples_that_share_of_the_rows():
    trees = LightGBM(n_estimators=20, params={"subsample": 0.4}).fit(X, Y).booster_.dump_model()["tree_info"]
    assert np.mean([tree["tree_structure"]["internal_count"] for tree in trees]) == pytest.approx(80, abs=6)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (LightGBM, "num_iterations"),
        (GPBoost, "num_trees"),
        (XGBoost, "num_boost_round"),
        (RandomForest, "n_estimators"),
    ],
)
def test_the_number_of_trees_can_be_given_in_params(kind, name):
    np.testing.assert_array_equal(response(kind(params={name: 3})), response(kind(n_estimators=3)))
    assert build_model(kind(params={name: 3}), CLASSES).n_estimators == 3
    with pytest.raises(ValueError, match="twice"):
        build_model(kind(n_estimators=5, params={name: 3}), CLASSES)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LightGBM(params={"min_child_sample": 5}), "Did you mean 'min_child_samples'"),
        (XGBoost(params={"max_dept": 2}), "Did you mean 'max_depth'"),
        (RandomForest(params={"min_sample_leaf": 2}), "Did you mean 'min_samples_leaf'"),
        (GPBoost(params={"learningrate": 0.1}), "Did you mean 'learning_rate'"),
        (LightGBM(params={"subsample": 0.5, "sub_row": 0.6}), "twice. Keep only 'bagging_fraction'"),
        (XGBoost(params={"eta": 0.5, "learning_rate": 0.6}), "twice. Keep only 'learning_rate'"),
        (GPBoost(params={"eta": 0.5, "learning_rate": 0.6}), "twice"),
        (LightGBM(params={"subsample": 0.5, "subsample_freq": 0}), "samples no rows"),
        (GPBoost(params={"subsample": 0.5}), "every row in every tree"),
        (GPBoost(params={"scale_pos_weight": 5}), "does not use"),
        (LightGBM(params={"random_seed": 1}), "`random_state`"),
        (XGBoost(params={"early_stopping_rounds": 5}), "stopping early"),
        (LightGBM(n_estimators=2.5), "`n_estimators` must be a whole number"),
        (GPBoost(random_slopes=["CD8"]), "`random_slopes` must be a whole number"),
        (BGLMM(spatial="no"), "`spatial` must be one of"),
        (BART(n_draws=3), "`n_draws` must be a whole number of at least 4"),
        (Linear(penalty=-1), "`penalty` must be"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_fit(model, message):
    with pytest.raises(ValueError, match=message):
        build_model(model, CLASSES)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, GROUPS)


@pytest.mark.parametrize("name", nl.models.__all__)
def test_a_misspelt_argument_gets_the_nearest_name(name):
    kind = getattr(nl.models, name)
    for setting, value in kind().get_params().items():
        with pytest.raises(TypeError, match=f"Did you mean '{setting}'"):
            kind(**{setting[:-1]: value})
        with pytest.raises(ValueError, match=f"Did you mean '{setting}'"):
            kind().set_params(**{setting[:-1]: value})
    assert pickle.loads(pickle.dumps(kind())).get_params() == kind().get_params()


def test_a_librarys_setting_is_pointed_to_params():
    with pytest.raises(TypeError, match="go in `params`"):
        LightGBM(subsample=0.5)


def test_class_weights_go_by_the_label():
    labels = Y + 1
    found = RandomForest(n_estimators=5, params={"class_weight": {1: 9}}).fit(X, labels).predict_proba(X)
    forest = RandomForestClassifier(5, min_samples_leaf=3, class_weight={1: 9, 2: 1}, random_state=0)
    np.testing.assert_allclose(found, forest.fit(X, labels).predict_proba(X))


@pytest.mark.parametrize(
    "model",
    [
        LightGBM(
            n_estimators=np.int64(5),
            params={"eta": np.float32(0.3), "extra_trees": np.True_, "mc": np.array([1, 0, 0, -1])},
        ),
        XGBoost(
            n_estimators=np.int32(5),
            params={"monotone_constraints": (np.int8(1), 0, 0, -1), "interaction_constraints": [[0, 1], [2, 3]]},
        ),
        RandomForest(n_estimators=np.uint8(5), params={"class_weight": {np.int64(0): 1, np.True_: np.float64(5)}}),
        GPBoost(n_estimators=np.int64(5), spatial=np.False_, random_slopes=np.array([1])),
        BART(n_estimators=np.int64(5), n_chains=np.int64(1), n_warmup=np.int64(2), n_draws=np.int64(4)),
        Linear(penalty=np.float32(0.1)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_numpy_settings_are_stored_and_give_the_same_model_again(model):
    built = build_model(model, CLASSES)
    again = build_model(name_of(built), CLASSES, settings_text(built))
    assert again.get_params() == built.get_params()
    np.testing.assert_array_equal(response(again), response(model))


@given(arrays.arrays(st.sampled_from(["?", "i1", "i8", "f4", "f8"]), st.sampled_from([(), (3,), (2, 2)])))
def test_any_numpy_value_survives_as_text(values):
    text = settings_text(LightGBM(params={"feature_contri": values[()]}))
    np.testing.assert_array_equal(build_model("lightgbm", CLASSES, text).params["feature_contri"], values)


@pytest.mark.parametrize("name", MODELS)
def test_every_named_model_is_built_again(name):
    outcome = SURVIVAL if name == "cox" else NUMBER
    built = build_model(name, outcome)
    again = build_model(name_of(built), outcome, settings_text(built))
    assert (type(again), again.get_params()) == (type(built), built.get_params())


def test_what_text_cannot_hold_is_refused_by_name():
    with pytest.raises(TypeError, match=r"'objective' is <.*can't be stored"):
        settings_text(build_model(LightGBM(params={"objective": len}), CLASSES))
    assert settings_text(build_model(SVC(), CLASSES)) is None


def test_format_1_is_rebuilt_as_it_was_validated():
    params = {"subsample": 0.3, "lerning_rate": 1, "reg_lambda": 9, "num_trees": 7, "min_data_in_leaf": 4}
    text = json.dumps({"n_estimators": 20, "params": params, "random_state": 0, "task": "classification"})
    with pytest.warns(UserWarning, match="without 'subsample', 'lerning_rate'"):
        model = build_model("lightgbm", CLASSES, text)
    assert (model.n_estimators, model.params) == (7, {"lambda_l2": 9, "min_data_in_leaf": 4})


def test_the_users_model_is_left_as_it_was():
    model = LightGBM(params={"eta": 0.5})
    build_model(model, NUMBER)
    assert (model.task, model.params) == ("classification", {"eta": 0.5})


def test_opls_takes_either_outcome_and_oplsda_only_classes():
    for model, classes in [(OPLS(1), CLASSES), (OPLS(1), NUMBER), (OPLSDA(1), CLASSES)]:
        assert json.loads(settings_text(build_model(model, classes)))["n_orthogonal"] == 1
    with pytest.raises(ValueError, match="Pass a regressor"):
        build_model(OPLSDA(), NUMBER)
