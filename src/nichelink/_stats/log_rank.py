"""The log-rank test of whether groups differ in survival.

References
----------
Mantel (1966), Evaluation of survival data and two new rank order statistics arising in its consideration, Cancer
Chemotherapy Reports 50:163.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from nichelink._utils.groups import group_sums, ratio
from nichelink._utils.types import Array

_SINGULAR_BELOW = 1e-10


class LogRank(NamedTuple):
    """A χ² test. It is NaN if no two groups were at risk together at an event."""

    statistic: float
    df: int
    pvalue: float


def log_rank(time: Array, event: Array, group: Array, strata: Array | None = None) -> LogRank:
    """Compare each group's events with those expected of its share of the patients at risk, as R's ``survdiff`` does.

    `group` and `strata` are codes. Patients of group -1 are left out.
    """
    strata = np.zeros(len(time), int) if strata is None else strata
    member = group[:, None] == np.unique(group[group >= 0])
    n_groups = member.shape[1]
    excess, covariance = np.zeros(n_groups), np.zeros((n_groups, n_groups))
    for stratum in np.unique(strata):
        rows = strata == stratum
        times, position = np.unique(time[rows], return_inverse=True)
        # Times × groups.
        deaths = group_sums(member[rows] * event[rows, None], position, len(times))
        at_risk = np.cumsum(group_sums(member[rows], position, len(times))[::-1], axis=0)[::-1]
        all_deaths, all_at_risk = deaths.sum(axis=1), at_risk.sum(axis=1)
        share = ratio(at_risk, all_at_risk[:, None], 0)
        excess += deaths.sum(axis=0) - all_deaths @ share

        # The deaths at one time are a draw without replacement from those at risk.
        spread = all_deaths * ratio(all_at_risk - all_deaths, all_at_risk - 1, 0)
        covariance += np.diag(spread @ share) - (share.T * spread) @ share

    variances, directions = np.linalg.eigh(covariance)
    informative = variances > _SINGULAR_BELOW * variances.max(initial=1)
    df = int(informative.sum())
    if not df:
        return LogRank(np.nan, 0, np.nan)
    statistic = float(((excess @ directions[:, informative]) ** 2 / variances[informative]).sum())
    return LogRank(statistic, df, float(stats.chi2.sf(statistic, df)))
