"""Survival, as `tl.predict` and `tl.transfer` predict it."""

from matplotlib.axes import Axes

from nichelink import get
from nichelink._utils.types import Data
from nichelink.pl._style import BLUE, GREY, ORANGE, finish, format_p
from nichelink.pl._survival_curves import draw_survival_curves, time_label

_COLORS = {
    "lowest risk": "#08306b",
    "low risk": BLUE,
    "middle risk": GREY,
    "high risk": ORANGE,
    "highest risk": "#a63603",
}


def risk_groups(
    data: Data, key: str = "predict", *, n_groups: int = 2, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw Kaplan–Meier curves of patients grouped by their held-out risk.

    The title has the C-index, and the permutation p-value if there is one. A log-rank test does not hold for these
    groups, since each patient's risk was learnt from the others.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of a model of survival.
    n_groups
        2, 3 or 4.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.risk_groups(tiles, "prognosis")
    """
    patients = get.risk_groups(data, key, n_groups=n_groups, table_key=table_key).dropna(subset="time")
    scores = get.metrics(data, key, table_key=table_key).dropna()
    params = get.settings(data, key, table_key=table_key)
    time, event = patients["time"].to_numpy(), patients["event"].to_numpy(bool)
    ax = draw_survival_curves(ax, time, event, patients["group"].array, _COLORS)

    title = f"Held-out C-index {scores.get('patient_c_index', float('nan')):.2f}"
    if "patient_c_index_low" in scores:
        title += f" ({scores['patient_c_index_low']:.2f}–{scores['patient_c_index_high']:.2f})"
    if "pvalue" in scores:
        title += f"\nPermutation {format_p(scores['pvalue'])}"
    ax.set_title(title, fontsize="medium")
    ax.set_xlabel(time_label(params["follow_up"][:-1]))
    return finish(ax, params)
