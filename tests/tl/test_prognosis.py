"""The default model of `predict`, survival as its outcome, and `added_value`."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, needs_shared, real_cohort, refused, row_table, threads
from numpy.testing import assert_allclose
from scipy.special import logit

import nichelink as nl

FOLLOW_UP = ("months", "death")


def predict(table, outcome="y", key="predict", **options):
    nl.tl.predict(table, outcome, key_added=key, **{"n_bootstraps": 0, "n_repeats": 2} | options)
    return nl.get.metrics(table, key)


def followed(seed=0, n=80, effect=1.2):
    """Two rows for each patient, whose hazard rises with f0 and with age."""
    rng, patient = np.random.default_rng(seed), np.repeat(np.arange(n), 2)
    X, age = rng.normal(size=(n, 12)), rng.normal(60, 10, n)
    time = rng.exponential(20 * np.exp(-effect * (X[:, 0] + (age - 60) / 20)))
    end = rng.uniform(5, 60, n)
    obs = {"months": np.minimum(time, end), "death": time < end, "age": age}
    rows = X[patient] + rng.normal(0, 0.2, (2 * n, 12))
    return row_table(rows, [f"{seed}.{each}" for each in patient], **{name: obs[name][patient] for name in obs})


@pytest.mark.parametrize("model", ["auto", "cox", "lightgbm"])
def test_survival_is_predicted_explained_saved_and_transferred(model, tmp_path):
    table = followed()
    found = predict(table, FOLLOW_UP, model=model, covariates=["age"], n_bootstraps=200)
    assert 0.5 < found["patient_c_index_low"] < found["patient_c_index"] < found["patient_c_index_high"]
    assert found["patient_auc_low"] > 0.5
    assert found["patient_brier"] < 0.25
    assert nl.get.importances(table, "predict")["feature"][0] == "f0"
    patients = nl.get.predictions(table, "predict", level="patient")
    time, event, risk = (patients[name].to_numpy(float) for name in ("time", "event", "predicted"))
    is_pair = (time[:, None] < time) & (event[:, None] == 1)
    assert found["patient_c_index"] == pytest.approx((np.sign(risk[:, None] - risk)[is_pair].mean() + 1) / 2)

    table.write_h5ad(tmp_path / "a.h5ad")
    other = followed(1)
    nl.tl.transfer(other, ad.read_h5ad(tmp_path / "a.h5ad"), "predict")
    assert nl.get.metrics(other, "predict")["patient_c_index_low"] > 0.5
    groups = nl.get.risk_groups(other).groupby("group", observed=True)["event"].mean()
    assert groups["high risk"] > groups["low risk"]


def test_survival_gets_a_pvalue_and_a_paired_difference():
    table = followed(n=300)
    assert predict(table, FOLLOW_UP, n_permutations=19)["pvalue"] == 1 / 20
    predict(table, FOLLOW_UP, "noise", mask_var=["f1", "f2"])
    assert nl.get.difference(table, "predict", "noise").loc["patient_c_index", "low"] > 0


def test_bad_follow_up_is_refused_with_its_cause():
    table = followed()
    for match, options in {"does not predict survival": {"model": "xgboost"}, "must lie": {"horizon": 1e4}}.items():
        with refused(table, match):
            predict(table, FOLLOW_UP, **options)
    table.obs["few"] = np.arange(table.n_obs) < 8
    with refused(table, "Too few events for 5 folds: 4 of the 80"):
        predict(table, ("months", "few"))
    table.obs.loc["0", "months"] += 1
    with refused(table, "differs within the patients '0.0'"):
        predict(table, FOLLOW_UP)


def test_risk_groups_need_a_model_of_survival():
    table = followed()
    predict(table, "death")
    with refused(table, "predicts no survival"):
        nl.get.risk_groups(table)


def test_shap_values_add_up_and_threads_change_nothing():
    table = followed()
    table.obs["y"] = table.obs["death"]
    predict(table)
    stored = table.obsm["predict_cv"]
    assert_allclose(table.obsm["predict_shap"].sum(axis=1) + stored["shap_base"], logit(stored["predicted"]), atol=1e-5)
    again = table.copy()
    with threads(1):
        predict(again)
    assert_same(again, table)


def test_the_default_takes_numbers_many_classes_and_outcomes_of_rows():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(45), 6)
    X = rng.normal(size=(270, 20))
    X[:, :3] += 2 * np.eye(3)[patient % 3]
    table = row_table(X, patient, three=pd.Categorical(patient % 3), number=(patient % 3) * 1.5, state=X[:, 9] > 0.5)
    assert predict(table, "three")["patient_accuracy"] > 0.9
    assert predict(table, "number")["patient_q2"] > 0.7
    assert predict(table, "state")["auroc"] > 0.95


def test_rows_that_resemble_each_other_do_not_make_the_model_sure(tmp_path):
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(60), 10)
    X = rng.normal(size=(60, 30))[sample] + rng.normal(0, 0.3, (600, 30))
    table = row_table(X[:400], sample[:400] // 2, y=sample[:400] % 2 == 0)
    assert predict(table)["log_loss"] < np.log(2) + 0.05
    table.write_h5ad(tmp_path / "a.h5ad")
    other = row_table(X[400:], sample[400:] // 2, y=sample[400:] % 2 == 0)
    nl.tl.transfer(other, ad.read_h5ad(tmp_path / "a.h5ad"), "predict")
    assert nl.get.metrics(other, "predict")["log_loss"] < np.log(2) + 0.05


def test_a_rare_class_is_called():
    rng, y = np.random.default_rng(0), np.arange(100) < 15
    table = row_table(rng.normal(size=(100, 30)) + 0.4 * y[:, None], np.arange(100), y=y)
    found = predict(table)
    assert min(found["patient_recall"], found["patient_specificity"]) > 0.6


def test_on_noise_scores_average_a_half_and_intervals_hold_it():
    rng, scores = np.random.default_rng(0), []
    for _ in range(80):
        table = row_table(rng.normal(size=(40, 30)), np.arange(40), y=np.arange(40) < 16)
        scores.append(predict(table, n_bootstraps=200, explain=False).filter(regex="^patient_auroc(_low|_high)?$"))
    value, low, high = np.array(scores).T
    assert value.mean() == pytest.approx(0.5, abs=0.04)
    assert np.mean((low > 0.5) | (high < 0.5)) <= 0.07


def in_batches(rng, effect=0.0):
    batch = np.arange(48) % 4
    y = (batch < 2) ^ (np.arange(48) >= 40)
    X = rng.normal(size=(48, 100)) + rng.normal(size=(4, 100))[batch] + effect * y[:, None]
    return row_table(X, np.arange(48), "batch", batch=batch, y=y)


@pytest.mark.parametrize("model", ["auto", "opls"])
def test_the_batch_earns_no_score(model):
    rng, options = np.random.default_rng(0), {"model": model, "n_folds": 5, "n_repeats": 1, "explain": False}
    with pytest.warns(UserWarning, match="The batch goes with 'y'"):
        scores = [predict(in_batches(rng), **options)["patient_auroc"] for _ in range(40)]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.07)
    with pytest.warns(UserWarning, match="compares only patients of the same batch"):
        assert predict(in_batches(rng, effect=1), **options)["patient_auroc"] > 0.85


@needs_shared
def test_a_real_cohort_is_predicted_whatever_the_seed():
    regions = nl.tl.region_features(real_cohort("crc_codex"), "phenotype")
    found = pd.DataFrame([predict(regions, "Group", n_repeats=None, explain=False, rng=seed) for seed in range(4)])
    assert found["patient_auroc"].mean() > 0.75
    assert found["patient_auroc"].std() < 0.02
    assert found["patient_log_loss"].max() < np.log(2)


def regions(rng, n=60):
    """Simulated patients, whose `near` features partly repeat their proportions."""
    shares = rng.dirichlet(np.full(6, 4), n)
    near = 0.3 * shares @ rng.normal(size=(6, 40)) + rng.normal(0, 0.03, (n, 40))
    table = row_table(np.hstack([shares, near]), np.arange(n), age=rng.normal(60, 10, n))
    table.var["family"] = ["proportion"] * 6 + ["near"] * 40
    return table


def added_value(table, outcome="y", **options):
    nl.tl.added_value(table, outcome, **{"n_repeats": 1, "n_permutations": 39, "n_bootstraps": 0} | options)
    return nl.get.added_value(table).set_index("step")


@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
def test_each_step_gains_what_was_planted_in_it(kind):
    rng = np.random.default_rng(0)
    table = regions(rng, 400)
    share, pair = table.X[:, 0], table.X[:, 10]
    beyond_shares = pair - table.X[:, :6] @ np.linalg.lstsq(table.X[:, :6], pair)[0]
    signal = sum((each - each.mean()) / each.std() for each in (table.obs["age"], share, beyond_shares))
    table.obs["y"] = signal > 0 if kind == "classes" else signal + rng.normal(0, 0.5, 400)
    table.obs["months"], table.obs["death"] = rng.exponential(np.exp(-signal)), rng.random(400) < 0.8
    steps = added_value(table, FOLLOW_UP if kind == "survival" else "y", covariates=["age"], n_bootstraps=200)
    assert (steps["pvalue"] == 1 / 40).all()
    assert (steps["gain"] > 0).all()
    assert steps["gain"].between(steps["low"], steps["high"], "neither").all()
    assert_allclose(steps["score"].diff()[1:], steps["gain"][1:])
    assert_allclose(steps["padj"], 3 / 40)
    assert steps["n_features"].tolist() == [1, 6, 40]


@pytest.mark.parametrize("weight_of_a_share", [0, 20])
def test_arrangement_gains_nothing_where_it_does_not_matter(weight_of_a_share):
    rng, pvalues = np.random.default_rng(1), []
    for _ in range(60):
        table = regions(rng, 40)
        signal = weight_of_a_share * table.X[:, 0] + rng.normal(size=40)
        table.obs["y"] = signal > np.median(signal)
        pvalues.append(added_value(table, n_permutations=19)["pvalue"])
    claimed = (pd.DataFrame(pvalues) <= 0.05).mean()
    assert claimed["arrangement"] <= 0.07
    assert claimed["composition"] > 0.7 if weight_of_a_share else claimed["composition"] <= 0.1


def test_added_value_refuses_what_it_cannot_split():
    table = regions(np.random.default_rng(0))
    table.obs["y"] = np.arange(60) % 2 == 0
    with refused(table, "no features of arrangement"):
        added_value(table, mask_var=table.var["family"] == "proportion")
    table.obs["patient"] = np.arange(60) // 2
    with warnings.catch_warnings(action="ignore"):
        nl.pp.setup(table, library_key=None, patient_key="patient")
    with refused(table, "varies within patients"):
        added_value(table)
