import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pl import drawn

import nichelink as nl

pytestmark = drawn.on_one_worker


def test_importances_of_opls(rows):
    ax = nl.pl.importances(rows, "opls", n=4)
    table = nl.get.importances(rows, "opls").set_index("feature")
    bars, spans = drawn.by_row(ax, drawn.bars(ax.containers[-1])), drawn.by_row(ax, drawn.spans(ax))
    assert_allclose(bars["width"], table["importance"][bars.index])
    assert_allclose(spans["low"], (table["importance"] - table["sd"])[spans.index])
    assert_allclose(spans["high"], (table["importance"] + table["sd"])[spans.index])
    # The planted features, each in the colour of the group where it is higher.
    higher_in = {"f0": "responder", "f1": "non-responder", "f2": "responder", "f3": "responder"}
    assert bars["color"].to_dict() == {feature: drawn.COLORS[group] for feature, group in higher_in.items()}
    assert drawn.legend(ax) == drawn.COLORS
    assert drawn.verticals(ax) == [-1, 0, 1]


def test_importances_of_a_number(rows):
    ax = nl.pl.importances(rows, "size_opls")
    colors = drawn.by_row(ax, drawn.bars(ax.containers[-1]))["color"]
    assert drawn.legend(ax) == {"low": colors["f1"], "high": colors["f0"]}
    assert colors["f0"] != colors["f1"]


def test_importances_of_shap_values(rows):
    ax = nl.pl.importances(rows, "trees")
    sizes = nl.get.shap_values(rows, "trees").abs().mean()
    expected = sizes[sizes > 0].sort_values()
    bars = drawn.by_row(ax, drawn.bars(ax.containers[-1])).sort_values("y")
    assert list(bars.index) == list(expected.index)
    assert_allclose(bars["width"], expected)
    assert ax.get_xlabel() == "Mean |SHAP value|"


@pytest.mark.parametrize("n", [2, 9])
def test_importance_ranks(rows, n):
    keys = ["opls", "trees"]
    ax = nl.pl.importance_ranks(rows, keys, n=n)
    expected = {}
    for key in keys:
        sizes = nl.get.importances(rows, key).set_index("feature")["importance"].abs()
        expected[key] = {feature: (sizes >= size).sum() for feature, size in sizes.items()}
    expected = pd.DataFrame(expected)
    # The trees use neither constant feature, so neither ranks above the other.
    assert expected.loc[["f7", "f8"], "trees"].tolist() == [9, 9]
    expected = expected[expected.min(axis=1) <= n]

    assert sorted(drawn.ticks(ax.yaxis).values()) == sorted(expected.index)
    for i, key in enumerate(keys):
        dots = drawn.by_row(ax, drawn.dots(ax, i).dropna())
        assert dots["x"].to_dict() == expected[key].dropna().to_dict()
        assert set(dots["color"]) == {drawn.legend(ax)[key]}
    spans = drawn.by_row(ax, drawn.spans(ax))
    assert_allclose(spans[["low", "high"]], expected.agg(["min", "max"], axis=1).loc[spans.index])


def test_beeswarm(rows):
    ax = nl.pl.beeswarm(rows, "trees", n=3)
    shap = nl.get.shap_values(rows, "trees")
    names = drawn.ticks(ax.yaxis)
    assert [names[y] for y in (2, 1, 0)] == list(shap.abs().mean().nlargest(3).index)
    dots = drawn.dots(ax)
    dots["y"] = dots["y"].round()
    for y, feature in names.items():
        colors = drawn.shades(ax, rows.to_df()[feature].rank() / rows.n_obs)
        drawn.assert_dots(dots[dots["y"] == y], shap[feature], [y] * rows.n_obs, colors)
    assert ax.get_xlabel() == "SHAP value, towards responder"


def test_dependence(rows):
    ax = nl.pl.dependence(rows, "trees", "f0")
    shap = nl.get.shap_values(rows, "trees")["f0"]
    drawn.assert_dots(drawn.dots(ax), rows.to_df()["f0"], shap, [drawn.BLUE] * rows.n_obs)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("f0", "SHAP value, towards responder")


@pytest.mark.parametrize("color", [None, "f1", "f4"])
def test_dependence_coloured_by_a_second_feature(rows, color):
    ax = nl.pl.dependence(rows, "margin_boost", "f4", color=color)
    if color is None:
        pairs = nl.get.interactions(rows, "margin_boost").query("feature_1 == 'f4' or feature_2 == 'f4'")
        (color,) = set(pairs.loc[pairs["importance"].idxmax(), ["feature_1", "feature_2"]]) - {"f4"}
    values, shap = rows.to_df(), nl.get.shap_values(rows, "margin_boost")["f4"]
    assert ax.child_axes[0].get_ylabel() == color
    drawn.assert_dots(drawn.dots(ax), values["f4"], shap, drawn.shades(ax, values[color]))


@pytest.fixture(scope="module")
def bayesian(rows):
    rows = rows.copy()
    model = nl.models.BART(n_estimators=5, n_chains=1, n_warmup=5, n_draws=10)
    nl.tl.predict(rows, "margin", model=model, n_folds=2, n_bootstraps=0, explain=False, key_added="bart")
    return rows


def assert_intervals(ax, which, expected):
    dots, spans = drawn.by_row(ax, drawn.dots(ax, which).dropna()), drawn.by_row(ax, drawn.spans(ax, which))
    assert sorted(dots.index) == sorted(spans.index) == sorted(expected.index)
    assert_allclose(pd.concat([dots["x"], spans[["low", "high"]]], axis=1).loc[expected.index], expected)


def test_posterior_of_intercepts(bayesian):
    ax = nl.pl.posterior(bayesian, "bart", n=5)
    table = nl.get.posterior(bayesian, "bart").query("kind == 'intercept'").set_index("term")
    assert_intervals(ax, 0, table.loc[table["mean"].abs().nlargest(5).index, ["mean", "low", "high"]])
    assert ax.get_xlabel() == "Intercept (probit)"


def test_posterior_of_coefficients(bayesian, monkeypatch):
    # The linear models' sampler takes long to compile, so this table stands in for theirs.
    table = pd.DataFrame(
        [
            ("a", "feature", 1.0, 0.5, 1.5, True, 1.2, 0.6, 1.8),
            ("b", "feature", 0.1, -0.2, 0.4, False, np.nan, np.nan, np.nan),
            ("c", "feature", -2.0, -3.0, -0.9, True, -2.3, -3.1, -1.4),
            ("SD of patients", "spread", 5.0, 4.0, 6.0, False, np.nan, np.nan, np.nan),
        ],
        columns=["term", "kind", "mean", "low", "high", "selected", "refit_mean", "refit_low", "refit_high"],
    )
    monkeypatch.setattr(nl.get, "posterior", lambda *args, **kwargs: table)
    ax = nl.pl.posterior(bayesian, "bart")
    terms = table.set_index("term")
    assert_intervals(ax, 0, terms.loc[["a", "b", "c"], ["mean", "low", "high"]])
    assert_intervals(ax, 1, terms.loc[["a", "c"], ["refit_mean", "refit_low", "refit_high"]])
    assert set(drawn.dots(ax, 1)["color"]) == {drawn.legend(ax)["unpenalised refit"]}
    assert ax.get_xlabel() == "Coefficient per SD (probit)"


def test_posterior_of_a_spread_alone(bayesian, monkeypatch):
    spread = nl.get.posterior(bayesian, "bart").query("kind == 'spread'")
    monkeypatch.setattr(nl.get, "posterior", lambda *args, **kwargs: spread)
    ax = nl.pl.posterior(bayesian, "bart")
    assert_intervals(ax, 0, spread.set_index("term")[["mean", "low", "high"]])
    assert ax.get_xlabel() == "Spread (probit)"
