import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pl import drawn
from scipy import stats

import nichelink as nl

pytestmark = drawn.on_one_worker


def test_scores(rows):
    ax = nl.pl.scores(rows)
    scores = nl.get.scores(rows)
    colors = rows.obs["response"].map(drawn.COLORS)
    drawn.assert_dots(drawn.dots(ax), scores["predictive"], scores["orthogonal_1"], colors)
    assert drawn.legend(ax) == drawn.COLORS
    # A component's share of the variance is the mean, over the features, of its squared correlation with them.
    for label, name in ((ax.get_xlabel(), "predictive"), (ax.get_ylabel(), "orthogonal_1")):
        share = (rows.to_df().iloc[:, :7].corrwith(scores[name]) ** 2).mean()
        assert f"({share:.0%} of the variance)" in label


def test_scores_of_some_rows_without_an_orthogonal_component(rows):
    ax = nl.pl.scores(rows, "size_opls", color="f4")
    scores = nl.get.scores(rows, "size_opls")["predictive"]
    assert len(scores) == rows.obs["odd"].sum()
    colors = drawn.shades(ax, rows.to_df()["f4"][scores.index])
    drawn.assert_dots(drawn.dots(ax), scores, range(len(scores)), colors)
    assert ax.get_ylabel() == "Row"


def test_vip_convergence(rows):
    ax = nl.pl.vip_convergence(rows, n=3)
    strongest = nl.get.importances(rows, "opls").set_index("feature")["importance"].abs().nlargest(3).index
    assert list(drawn.legend(ax)) == list(strongest)
    for feature, color in drawn.legend(ax).items():
        assert_allclose(drawn.lines(ax, color=color), [nl.get.vip_convergence(rows)[feature].reset_index()])


@pytest.mark.parametrize("outcome", ["response", "size"])
def test_network(rows, outcome):
    rows = rows[:, :7].copy()
    reference = "responder" if outcome == "response" else None
    nl.tl.opls(rows, outcome, select="lasso", reference=reference, n_folds=2, n_permutations=0, n_bootstraps=0)
    ax = nl.pl.network(rows)
    left, right = (
        {text.get_position()[1]: text.get_text() for text in ax.texts if text.get_ha() == align}
        for align in ("right", "left")
    )
    links = pd.DataFrame(
        [
            (left[line[0, 1]], right[line[1, 1]], style, line)
            for style in ("-", "--")
            for line in drawn.lines(ax, style)
        ],
        columns=["selected", "dropped", "style", "line"],
    )
    expected = nl.get.network(rows)
    assert len(links) == len(expected) > 0
    assert len(links.merge(expected)) == len(expected)
    numbers = {text.get_position(): text.get_text() for text in ax.texts if text.get_ha() == "center"}
    for link in links.itertuples():
        rho = stats.spearmanr(rows.to_df()[[link.selected, link.dropped]]).statistic
        assert link.style == ("-" if rho > 0 else "--")
        on_link = [text for (x, y), text in numbers.items() if np.isclose(np.interp(x, *link.line.T), y)]
        assert on_link == [f"{rho:.2f}"]

    # f0 and f2 rise with both outcomes. With responders as the reference, that makes their VIP negative.
    vips = nl.get.importances(rows, "opls").query("selected").set_index("feature")["importance"]
    if outcome == "response":
        assert drawn.legend(ax) == {f"higher in {name}": color for name, color in drawn.COLORS.items()}
        negative, positive, planted = "responder", "non-responder", "responder"
    else:
        negative, positive, planted = "low size", "high size", "high size"
    side_of_color = {color: entry.removeprefix("higher in ") for entry, color in drawn.legend(ax).items()}
    dots = drawn.dots(ax)
    sides = dict(zip(dots["y"].map(left), dots["color"].map(side_of_color), strict=True))
    assert sides == {feature: positive if vip > 0 else negative for feature, vip in vips.items()}
    assert {sides[feature] for feature in ("f0", "f2") if feature in sides} == {planted}
