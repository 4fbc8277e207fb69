"""Plots of held-out predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pl import drawn
from sklearn import metrics

import nichelink as nl

pytestmark = drawn.on_one_worker


def held_out(rows, key, level):
    """Whether each row or patient is of the second class, and its score."""
    table = nl.get.predictions(rows, key, level=level)
    return table["observed"].cat.codes, table["predicted"]


def entry_of(rows, key, metric, value):
    stored = nl.get.metrics(rows, key)
    if f"{metric}_low" not in stored:
        return f"{key}: {value:.2f}"
    return f"{key}: {value:.2f} ({stored[f'{metric}_low']:.2f}–{stored[f'{metric}_high']:.2f})"


@pytest.mark.parametrize(("asked", "level", "prefix"), [(None, "patient", "patient_"), ("row", "row", "")])
def test_roc(rows, asked, level, prefix):
    ax = nl.pl.roc(rows, ["opls", "trees"], level=asked)
    for key, (entry, color) in zip(["opls", "trees"], drawn.legend(ax).items(), strict=True):
        truth, score = held_out(rows, key, level)
        false, true, _ = metrics.roc_curve(truth, score, drop_intermediate=False)
        assert_allclose(drawn.lines(ax, color=color), [np.column_stack([false, true])])
        assert entry == entry_of(rows, key, f"{prefix}auroc", metrics.roc_auc_score(truth, score))
    assert_allclose(drawn.lines(ax, "--"), [[(0, 0), (1, 1)]])
    assert ax.get_title() == f"Held-out {level}s"


@pytest.mark.parametrize(
    ("keys", "level", "prefix"), [("trees", "patient", "patient_"), (["trees", "margin_boost"], "row", "")]
)
def test_precision_recall(rows, keys, level, prefix):
    ax = nl.pl.precision_recall(rows, keys)
    chances = []
    for key, (entry, color) in zip(np.atleast_1d(keys).tolist(), drawn.legend(ax).items(), strict=True):
        truth, score = held_out(rows, key, level)
        precision, recall, _ = metrics.precision_recall_curve(truth, score)
        assert_allclose(drawn.lines(ax, color=color), [np.column_stack([recall, precision])[::-1]])
        assert entry == entry_of(rows, key, f"{prefix}auprc", metrics.average_precision_score(truth, score))
        chances.append(truth.mean())
    assert {line.get_drawstyle() for line in ax.lines if line.get_linestyle() == "-"} == {"steps-pre"}
    assert_allclose(sorted(line[0, 1] for line in drawn.lines(ax, "--")), sorted(chances))
    assert ax.get_title() == f"Held-out {level}s"


def test_calibration(rows):
    ax = nl.pl.calibration(rows, ["trees", "margin_boost"], n_bins=4)
    assert list(drawn.legend(ax)) == ["trees", "margin_boost"]
    for key, color in drawn.legend(ax).items():
        truth, score = held_out(rows, key, "row")
        bins = pd.concat([score, truth], axis=1).groupby(pd.qcut(score, 4), observed=True).mean()
        assert_allclose(drawn.lines(ax, color=color), [bins])
    assert_allclose(drawn.lines(ax, "--"), [[(0, 0), (1, 1)]])


@pytest.mark.parametrize(
    ("key", "asked", "level"),
    [("opls", None, "patient"), ("grade_trees", "row", "row"), ("margin_boost", None, "row")],
)
def test_confusion(rows, key, asked, level):
    ax = nl.pl.confusion(rows, key, level=asked)
    table = nl.get.predictions(rows, key, level=level)
    observed_at, called_at = drawn.ticks(ax.yaxis), drawn.ticks(ax.xaxis)
    assert len(ax.texts) == table["observed"].nunique() ** 2
    for text in ax.texts:
        x, y = text.get_position()
        is_called = table["call"][table["observed"] == observed_at[y]] == called_at[x]
        assert text.get_text() == f"{is_called.sum()}\n({is_called.mean():.0%})"
        assert ax.images[0].get_array()[y, x] == pytest.approx(is_called.mean())
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("Called", "Observed", f"Held-out {level}s")


def test_metrics(rows):
    ax = nl.pl.metrics(rows, ["opls", "trees"])
    dots, spans = drawn.by_row(ax, drawn.dots(ax)), drawn.by_row(ax, drawn.spans(ax))
    assert dots["y"]["opls"] > dots["y"]["trees"]
    for key in ("opls", "trees"):
        auroc = metrics.roc_auc_score(*held_out(rows, key, "patient"))
        assert dots["x"][key] == pytest.approx(auroc)
        assert drawn.notes(ax)[key] == f"{auroc:.2f}"
        interval = nl.get.metrics(rows, key)[["patient_auroc_low", "patient_auroc_high"]]
        assert_allclose(spans.loc[key, ["low", "high"]], interval)
    assert drawn.verticals(ax) == [0.5]
    assert ax.get_xlabel() == "Held-out patient AUROC"


def test_metrics_of_a_number(rows):
    ax = nl.pl.metrics(rows, "size_opls")
    table = nl.get.predictions(rows, "size_opls", level="row")
    assert_allclose(drawn.dots(ax)["x"], [metrics.r2_score(table["observed"], table["predicted"])])
    assert drawn.verticals(ax) == [0]
    assert ax.get_xlabel() == "Held-out Q²"


@pytest.mark.parametrize(
    ("key", "chance"), [("trees", [1 / 2]), ("grade_trees", [1 / 3]), (["trees", "grade_trees"], [])]
)
def test_metrics_mark_the_balanced_accuracy_of_a_guess(rows, key, chance):
    ax = nl.pl.metrics(rows, key, metric="patient_balanced_accuracy")
    assert drawn.verticals(ax) == chance


@pytest.mark.parametrize("plot", ["roc", "precision_recall", "calibration", "metrics", "importance_ranks"])
def test_plots_of_several_models_take_one_but_not_none(rows, plot):
    ax = getattr(nl.pl, plot)(rows, "trees")
    names = drawn.ticks(ax.yaxis).values() if plot == "metrics" else drawn.legend(ax)
    assert [name.split(":")[0] for name in names] == ["trees"]
    with pytest.raises(ValueError, match="`key` is empty"):
        getattr(nl.pl, plot)(rows, [])


def test_permutations(rows):
    ax = nl.pl.permutations(rows, "opls")
    (observed,), pvalue = drawn.verticals(ax), nl.get.metrics(rows, "opls")["pvalue"]
    assert ax.get_xlabel() == "Held-out patient AUROC"
    assert observed == pytest.approx(metrics.roc_auc_score(*held_out(rows, "opls", "patient")))
    assert ax.get_title() == f"Observed {observed:.2f}, p = {pvalue:.2g}"
    # The p-value counts the permutations to the right of the line. A bar that the line cuts may lie on either side.
    heights, edges = drawn.bars(ax.containers[0])["height"], drawn.bar_edges(ax.containers[0])
    assert heights.sum() == 30
    assert heights[edges[:-1] >= observed].sum() <= round(31 * pvalue - 1) <= heights[edges[1:] >= observed].sum()


def test_residuals_of_classes(rows):
    ax = nl.pl.residuals(rows, "trees")
    truth, score = held_out(rows, "trees", "row")
    assert drawn.legend(ax) == drawn.COLORS
    for (name, color), histogram in zip(drawn.COLORS.items(), ax.containers, strict=True):
        drawn.assert_histogram(histogram, (truth - score)[rows.obs["response"] == name])
        assert set(drawn.bars(histogram)["color"]) == {color}


def test_residuals_of_a_number(rows):
    ax = nl.pl.residuals(rows, "size_opls")
    predicted = nl.get.predictions(rows, "size_opls", level="row")["predicted"]
    drawn.assert_histogram(ax.containers[0], rows.obs["size"][predicted.index] - predicted)


@pytest.mark.parametrize(("key", "outcome"), [("trees", "response"), ("margin_boost", "margin")])
def test_patient_accuracy(rows, key, outcome):
    ax = nl.pl.patient_accuracy(rows, key)
    is_right = nl.get.predictions(rows, key, level="row")["call"].astype(str) == rows.obs[outcome].astype(str)
    patient = rows.obs["patient"].astype(str)
    bars = drawn.bars(ax.containers[0])
    names = bars["x"].round().map(drawn.ticks(ax.xaxis))
    assert sorted(names) == sorted(set(patient))
    assert_allclose(bars["height"], is_right.groupby(patient).mean()[names])
    assert drawn.horizontals(ax) == [0.5]
    if outcome == "response":
        assert bars["color"].tolist() == rows.obs[outcome].groupby(patient).first()[names].map(drawn.COLORS).tolist()
        assert drawn.legend(ax) == drawn.COLORS
    else:  # A patient has both classes, so a bar has none.
        assert bars["color"].nunique() == 1
        assert ax.get_legend() is None
