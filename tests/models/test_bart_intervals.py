"""BART gives intervals only where its chains agree."""

import numpy as np
import pytest
from helpers import patient_rows, row_table, threads

import nichelink as nl

pytest.importorskip("stochtree")


def split_r_hat(chains):
    halves = np.vstack(np.split(chains, 2, axis=1))
    n, within = halves.shape[1], halves.var(axis=1, ddof=1).mean()
    return np.sqrt(((n - 1) / n * within + halves.mean(axis=1).var(ddof=1)) / within)


def rows(seed):
    rng = np.random.default_rng(seed)
    X, patient = patient_rows([10] * 8, 3, rng, offset_sd=0)
    return row_table(X, patient + 8 * seed, y=X[:, 0] + rng.normal(size=80))


def hurried():
    return nl.models.BART("regression", n_estimators=10, n_chains=2, n_warmup=5, n_draws=10)


def test_only_the_rows_with_a_high_r_hat_lose_their_interval():
    adata = rows(0)
    model = hurried().fit(adata.X, adata.obs["y"])
    draws = model.model_.predict(model.scaling_.apply(adata.X), terms="y_hat")
    disagree = np.array([split_r_hat(row.reshape(2, 10)) > 1.1 for row in draws])
    assert 0 < disagree.mean() < 1
    interval = model.interval(adata.X)
    assert np.isnan(interval[disagree]).all()
    np.testing.assert_allclose(interval[~disagree], np.quantile(draws[~disagree], [0.025, 0.975], axis=1).T)


def test_the_user_is_told_how_many_rows_have_none():
    source, other = rows(0), rows(1)
    with threads(1), pytest.warns(UserWarning, match="no interval") as of_source:
        nl.tl.predict(source, "y", model=hurried(), n_folds=2, n_repeats=2, n_bootstraps=0, explain=False)
    with pytest.warns(UserWarning, match="no interval") as of_other:
        nl.tl.transfer(other, source, "predict")
    for adata, caught in ((source, of_source), (other, of_other)):
        table = nl.get.predictions(adata, "predict")
        assert table["predicted"].notna().all()
        assert any(f"on {table['low'].isna().sum()} of the 80 rows" in str(each.message) for each in caught)
        nl.pl.residuals(adata, "predict")
