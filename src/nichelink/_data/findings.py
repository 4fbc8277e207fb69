"""From a test of each feature to the table that users read, in which a pair has one row for all its radii."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nichelink._data.features import Features
from nichelink._stats.multiplicity import Adjustment, adjust, join_pvalues
from nichelink._utils.types import Array


class Findings(NamedTuple):
    """The adjusted tests."""

    tests: pd.DataFrame
    by_radius: pd.DataFrame | None
    """A row for each feature, if any were joined."""


def radius_sets(features: Features, *, without_center: bool = False) -> Array:
    """Give one number to the features of a pair of labels that differ only in their radius.

    A cell's own counts of neighbours have no centre label. They are joined only `without_center`.
    """
    described = features.described
    alone = np.arange(len(described))
    needed = ["radius", "neighbor"] if without_center else ["radius", "neighbor", "center"]
    if not set(needed) <= set(described):
        return alone
    keys = [key for key in ("family", "center", "neighbor", "compartment") if key in described]
    apart = np.where(described[needed].isna().any(axis=1), alone, -1)
    return described.groupby([*keys, apart], observed=True, dropna=False, sort=False).ngroup().to_numpy()


def joined_pvalues(table: pd.DataFrame, sets: Array, *, are_joint: bool = False) -> Array:
    """Return each set's p-value. If the features' own `are_joint`, each already holds that of its set."""
    if are_joint:
        return table["pvalue"].groupby(sets).max().to_numpy()
    return join_pvalues(table["pvalue"].to_numpy(), sets)


def findings_of(
    tables: list[pd.DataFrame], features: Features, sets: Array, adjustment: Adjustment, *, are_joint: bool = False
) -> Findings:
    """Name the features of each contrast's table, keep each set's strongest, and adjust across all."""
    measures = features.described.filter(["family", "center", "neighbor", "radius"])
    named = [table.assign(feature=features.names).join(measures) for table in tables]
    strongest = []
    for table in named:
        strength = table["statistic"] if are_joint and "statistic" in table else -table["pvalue"]
        best = strength.fillna(-np.inf).groupby(sets).idxmax()
        strongest.append(table.loc[best].assign(pvalue=joined_pvalues(table, sets, are_joint=are_joint)))

    def adjusted(parts: list[pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat(parts).drop(columns="statistic", errors="ignore")
        return table.assign(padj=adjust(table["pvalue"].to_numpy(), adjustment))

    return Findings(adjusted(strongest), adjusted(named) if sets.max() + 1 < len(sets) else None)
