"""Test each feature against an outcome, with the model that the design calls for."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._stats.mixed import Estimates, Structure, fit_models
from nichelink._stats.nonparametric import permutation_pvalues, rank_pvalues
from nichelink._stats.outcomes import Classes, Outcome
from nichelink._utils.groups import group_means, group_sums, is_constant_within, ratio
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

Method = Literal["mixed", "wilcoxon", "permutation"]
Adjustment = Literal["bh", "bonferroni"]

FORMULAS = {
    "ordinary": "ordinary regression",
    "paired": "paired regression",
    "intercept": "(1|patient)",
    "groups": "(1|patient) + (1|patient:outcome)",
    "slope": "(1 + outcome|patient)",
}
_VALUES_PER_CHUNK = 1_000_000


def adjust(pvalues: Array, method: Adjustment) -> Array:
    """Correct the p-values that there are for their number."""
    tested = ~np.isnan(pvalues)
    adjusted = np.full(len(pvalues), np.nan)
    if tested.any():
        given = pvalues[tested]
        adjusted[tested] = stats.false_discovery_control(given) if method == "bh" else np.minimum(given * len(given), 1)
    return adjusted


def structure_of(outcome: Outcome) -> Structure:
    """Choose the random effects."""
    if outcome.n_patients == len(outcome.y):
        return "ordinary"
    if outcome.is_per_patient:
        return "intercept"
    n_cells = len(np.unique(outcome.patient * len(outcome.y) + np.unique(outcome.y, return_inverse=True)[1]))
    if isinstance(outcome, Classes):
        return "paired" if n_cells == len(outcome.y) else "groups"
    # Two rows per patient can't tell a patient's slope from noise.
    return "slope" if np.bincount(outcome.patient).max() > 2 else "paired"


@dataclass(frozen=True)
class Comparison:
    """Features, and the way to test them."""

    Y: Array
    covariates: Array
    method: Method
    min_patients: int
    n_permutations: int = 0
    sets: Array | None = None
    """Numbers the features that share one max-T test."""
    seed: int = 0

    def run(self, outcome: Outcome) -> list[pd.DataFrame]:
        """Return a table per contrast, with a row per feature."""
        n_contrasts = outcome.columns().shape[1]
        fitted = self._mixed(outcome, n_contrasts) if self.method == "mixed" else None
        return [self._contrast(outcome, level, fitted) for level in range(1, n_contrasts + 1)]

    def _mixed(self, outcome: Outcome, n_contrasts: int) -> Estimates:
        structure, covariates = structure_of(outcome), self.covariates
        if structure == "paired":  # Each patient is their own control, which already adjusts for what is theirs.
            covariates = covariates[:, [not is_constant_within(values, outcome.patient) for values in covariates.T]]
        width = max(
            len(self.Y), outcome.n_patients * (covariates.shape[1] + n_contrasts + 2) ** 2 * (structure != "ordinary")
        )
        estimates = Estimates(*np.full((3, self.Y.shape[1], n_contrasts), np.nan))

        # A feature that one of several classes lacks still compares the others.
        present = np.ones((1, self.Y.shape[1]), bool)
        if n_contrasts > 1:
            present = group_sums(~np.isnan(self.Y), outcome.y.astype(np.intp), n_contrasts + 1)[1:] > 0
        patterns, pattern = np.unique(present, axis=1, return_inverse=True)
        columns = outcome.columns()
        for i, levels in enumerate(map(np.flatnonzero, patterns.T)):
            design, features = np.hstack([columns[:, levels], covariates]), np.flatnonzero(pattern.ravel() == i)

            def fit(part: Array, design: Array = design, levels: Array = levels) -> None:
                found = fit_models(design, self.Y.take(part, axis=1), outcome.patient, structure, len(levels))
                for whole, values in zip(estimates, found, strict=True):
                    whole[np.ix_(part, levels)] = values[:, : len(levels)]

            if len(levels):
                run(fit, [features[part] for part in chunks(len(features), _VALUES_PER_CHUNK / width)], "Mixed models")
        return estimates

    def _by_patient(self, outcome: Outcome, level: int) -> tuple[Array | None, Array, list[Array]]:
        """Reduce the rows to one value per patient: a mean beside their outcome, or else their own effect.

        Also return each side's patients × features of means.
        """
        n, patient, y = outcome.n_patients, outcome.patient, outcome.y
        if isinstance(outcome, Classes):
            sides = [group_means(self.Y, np.where(y == side, patient, -1), n) for side in (0, level)]
            in_reference, in_level = (np.bincount(patient[y == side], minlength=n) > 0 for side in (0, level))
            if 2 * (in_reference & in_level).sum() >= (in_reference | in_level).sum():
                return None, sides[1] - sides[0], sides
            single = in_reference ^ in_level
            return in_level[single] * 1.0, np.where(in_level[:, None], sides[1], sides[0])[single], sides
        means = group_means(self.Y, patient, n)
        if outcome.is_per_patient:
            return outcome.level, means, [means]
        x = np.where(np.isnan(self.Y), np.nan, outcome.residual[:, None])
        x -= group_means(x, patient, n)[patient]
        spread = group_means(x * x, patient, n)
        return None, ratio(group_means(x * self.Y, patient, n), np.where(spread > 1e-20 * y.var(), spread, 0)), [means]

    def _contrast(self, outcome: Outcome, level: int, fitted: Estimates | None) -> pd.DataFrame:
        x, values, sides = self._by_patient(outcome, level)
        seen = [~np.isnan(side) for side in sides]
        counts = [each.sum(axis=0) for each in seen]
        if fitted is not None:
            effect, se, df = (each[:, level - 1] for each in fitted)
        elif x is None:
            n = (~np.isnan(values)).sum(axis=0)
            effect, df, counts = ratio(np.nansum(values, axis=0), n), n - 1.0, [n] * len(sides)
            se = np.sqrt(ratio(np.nansum((values - effect) ** 2, axis=0), n * df))
        else:
            effect, se, df = (
                each[:, 0] for each in fit_models(x[:, None], values, np.zeros(len(x), np.intp), "ordinary", 1)
            )
        lowest, highest = np.fmin.reduce(self.Y, axis=0), np.fmax.reduce(self.Y, axis=0)
        too_few = np.min(counts, axis=0) < self.min_patients + (len(sides) == 1)
        reason = np.select(
            [
                too_few,
                ~(highest > lowest),
                np.isnan(effect),
                ~(df > 0),
                ~(se > 1e-7 * np.abs(effect)) & (fitted is not None),
            ],
            [
                "too few patients",
                "constant",
                "confounded with a covariate",
                "too few patients",
                "no residual variation",
            ],
            "",
        ).astype(object)
        effect[reason == "constant"] = 0
        tested = np.flatnonzero(reason == "")
        table = pd.DataFrame({"effect": effect, "se": se, "df": df, "pvalue": np.nan})
        if fitted is not None:
            table.loc[tested, "pvalue"] = 2 * stats.t.sf(np.abs(effect[tested] / se[tested]), df[tested])
        elif self.method == "wilcoxon":
            table.loc[tested, "pvalue"] = rank_pvalues(x, values[:, tested], isinstance(outcome, Classes))
        elif self.n_permutations and len(tested):
            sets = np.arange(len(table)) if self.sets is None else self.sets
            tested = tested[np.argsort(sets[tested], kind="stable")]
            found = permutation_pvalues(x, values[:, tested], sets[tested], self.n_permutations, self.seed)
            table.loc[tested, "pvalue"], table.loc[tested, "statistic"] = found
        skipped = self.method == "permutation" and not self.n_permutations
        reason[(reason == "") & table["pvalue"].isna()] = "no permutations" if skipped else "too few patients"
        table.loc[reason != "", ["se", "df"]] = np.nan
        margin = stats.t.ppf(0.975, table["df"]) * table["se"]
        table = table.assign(low=effect - margin, high=effect + margin, reason=reason)
        table["n_patients"] = np.logical_or.reduce(seen).sum(axis=0)
        if isinstance(outcome, Classes):
            table["n_reference"], table["n_other"] = (each.sum(axis=0) for each in seen)
        return table
