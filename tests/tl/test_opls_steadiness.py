"""The score of OPLS owes nothing to the seed or to the batch."""

import numpy as np
import pandas as pd
import pytest
from helpers import patient_rows, refused, row_table
from sklearn.metrics import roc_auc_score

import nichelink as nl

pytestmark = pytest.mark.filterwarnings("ignore:The batch")


def metrics(adata, **options):
    nl.tl.opls(adata, "y", **{"n_permutations": 0, "n_bootstraps": 0} | options)
    return nl.get.metrics(adata, "opls")


def batched(rng, n_features, effect=0.0, *, is_number=False):
    """Forty patients in four batches, which shift every feature. One or two in ten differ from their batch."""
    X, patient = patient_rows([2] * 40, n_features, rng)
    batch, place = patient % 4, patient // 4
    y = (batch % 2 == 1) != (place < 1 + batch // 2)
    if is_number:
        y = y + rng.normal(0, 0.3, 40)[patient]
    X += 2 * rng.normal(size=(4, n_features))[batch]
    X[:, :5] += effect * y[:, None]
    return row_table(X, patient + 100 * int(rng.integers(10**6)), "batch", y=y, batch=batch.astype(str))


def test_the_seed_hardly_moves_the_auroc():
    rng = np.random.default_rng(0)
    X, patient = patient_rows([4] * 35, 100, rng)
    X[:, :5] += 0.8 * (patient % 2)[:, None]
    # Features that few rows have give wild scores in some folds.
    X[:, 50:] = np.where(rng.random((140, 50)) < 0.03, X[:, 50:], np.nan)
    adata = row_table(X, patient, y=patient % 2 == 1)
    once, repeated = (
        np.std([metrics(adata, n_repeats=n_repeats, rng=seed)["patient_auroc"] for seed in range(10)], ddof=1)
        for n_repeats in (1, None)
    )
    assert repeated < 0.02 < once
    assert nl.get.settings(adata, "opls")["n_repeats"] == 100


@pytest.mark.parametrize("n_features", [10, 300])
def test_the_batch_earns_no_score(n_features):
    rng = np.random.default_rng(0)
    found = pd.DataFrame([metrics(batched(rng, n_features), n_permutations=39, n_repeats=4) for _ in range(40)])
    assert found["patient_auroc"].mean() == pytest.approx(0.5, abs=0.07)
    assert found["auroc"].mean() == pytest.approx(0.5, abs=0.07)
    assert (found["pvalue"] <= 0.05).mean() <= 0.1
    assert 0.38 < found["pvalue"].mean() < 0.62


@pytest.mark.parametrize(("is_number", "name"), [(False, "patient_auroc"), (True, "patient_q2")])
def test_an_effect_within_batches_is_found_and_tested_on_the_same_score(is_number, name):
    adata = batched(np.random.default_rng(1), 10, effect=3, is_number=is_number)
    with pytest.warns(UserWarning, match="only patients of the same batch"):
        found = metrics(adata, n_permutations=99, n_bootstraps=5, n_repeats=1)
    assert found["pvalue"] == 0.01
    assert nl.get.permutations(adata, "opls")["observed"] == pytest.approx(found[name])
    assert set(nl.get.importances(adata, "opls")["feature"][:5]) == {f"f{i}" for i in range(5)}


def test_the_headline_counts_the_pairs_within_batches():
    adata = batched(np.random.default_rng(2), 10, effect=0.5)
    found = metrics(adata)
    patients = nl.get.predictions(adata, "opls", level="patient")
    batches = [each for _, each in patients.groupby(patients.index.astype(int) % 4)]
    each = [roc_auc_score(batch["observed"].cat.codes, batch["predicted"]) for batch in batches]
    n_pairs = [batch["observed"].value_counts().prod() for batch in batches]
    assert found["patient_auroc"] == pytest.approx(np.average(each, weights=n_pairs))


@pytest.mark.filterwarnings("ignore:.*have shifted")
def test_the_model_that_is_transferred_has_not_learned_the_batch():
    rng = np.random.default_rng(3)
    source, other = batched(rng, 10, effect=2), batched(rng, 10, effect=2)
    shifted = source.copy()
    offsets = rng.normal(0, 5, (4, 10))
    shifted.X += (offsets - offsets.mean(axis=0))[source.obs["batch"].astype(int)]
    predicted = []
    for each in (source, shifted):
        metrics(each)
        transferred = nl.tl.transfer(other, each, "opls", copy=True)
        predicted.append(nl.get.predictions(transferred, "opls")["predicted"])
    np.testing.assert_allclose(*predicted, atol=1e-8)
    np.testing.assert_allclose(source.obsm["opls"], shifted.obsm["opls"], atol=1e-8)


def test_an_outcome_that_is_the_batch_is_refused():
    adata = batched(np.random.default_rng(4), 10)
    adata.obs["y"] = adata.obs["batch"].isin(["0", "1"])
    with refused(adata, "no model can tell it from the batch"):
        metrics(adata)
