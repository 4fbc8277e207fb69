"""Plots of predicted survival and of added value."""

import numpy as np
import pytest
from helpers import row_table
from numpy.testing import assert_allclose

import nichelink as nl


@pytest.fixture
def patients():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6))
    table = row_table(X, np.arange(40), months=rng.exponential(np.exp(-2 * X[:, 0])), death=True, age=rng.random(40))
    table.var["family"] = ["density"] * 2 + ["near"] * 4
    return table


def test_risk_groups(patients):
    nl.tl.predict(patients, ("months", "death"), n_repeats=1, n_permutations=9)
    ax = nl.pl.risk_groups(patients)
    held_out = nl.get.predictions(patients, "predict", level="patient").sort_values("predicted")
    curves = [line for line in ax.lines if line.get_drawstyle() == "steps-post"]
    for curve, times in zip(curves, np.split(held_out["time"].to_numpy(), 2), strict=True):
        assert_allclose(curve.get_xdata()[1:], np.sort(times))
        assert_allclose(curve.get_ydata(), np.linspace(1, 0, 21), atol=1e-12)
    assert f"C-index {nl.get.metrics(patients, 'predict')['patient_c_index']:.2f}" in ax.get_title()
    assert "Permutation p = 0.1" in ax.get_title()
    with pytest.raises(ValueError, match="risk_groups for survival"):
        nl.pl.residuals(patients, "predict")


def test_added_value(patients):
    nl.tl.added_value(patients, ("months", "death"), covariates=["age"], n_repeats=1, n_permutations=9)
    ax = nl.pl.added_value(patients)
    steps = nl.get.added_value(patients)[::-1]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["+ arrangement", "+ composition", "Clinical"]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], steps[["low", "high"]])
    assert all(any(text.get_text().startswith(f"{score:.2f}") for text in ax.texts) for score in steps["score"])
