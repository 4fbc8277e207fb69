"""One Cox model, with a row for each of its columns, as a paper's table has it."""

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._stats.scaling import Scaling
from nichelink._stats.survival import CoxModels
from nichelink._stats.survival_tests import estimates, wald
from nichelink._utils.types import Array

PER_SD, PER_UNIT = "per SD", "per unit"
_DIVERGED = "diverged: this class or its reference has no events, or the term orders them perfectly or repeats another"


def cox_table(time: Array, event: Array, strata: Array, X: Array, terms: pd.DataFrame) -> pd.DataFrame:
    """Fit the columns of `X` together, leaving out the patients who have NaN.

    `terms` has the ``term`` and ``contrast`` of the first columns. Any further columns are only adjusted for.
    """
    seen = ~np.isnan(X).any(axis=1)
    time, event, strata, X = time[seen], event[seen], strata[seen], X[seen]
    scaling = Scaling.of(X)
    scores = scaling.apply(X)
    model = CoxModels(time, event, scores[None], strata)

    named = slice(len(terms))
    term_of_column, _ = pd.factorize(terms["term"])
    columns_of = [np.flatnonzero(term_of_column == term) for term in range(term_of_column.max() + 1)]
    *ph_pvalues, global_ph_pvalue = model.proportional_hazards([*columns_of, np.arange(X.shape[1])])[0]

    def likelihood_ratio_pvalue(columns: Array) -> float:
        """Compare the model with one that lacks a term. Unlike Wald's test, this holds for a class without events."""
        without = scores.copy()
        without[:, columns] = 0
        gain = model.log_likelihood[0] - CoxModels(time, event, without[None], strata).log_likelihood[0]
        df = scores[:, columns].any(axis=0).sum()
        return float(stats.chi2.sf(2 * gain, df))

    is_class = ~terms["contrast"].isin([PER_SD, PER_UNIT]).to_numpy()
    overall = [likelihood_ratio_pvalue(columns) if is_class[columns[0]] else np.nan for columns in columns_of]
    sd = np.where(terms["contrast"] == PER_SD, 1, scaling.scale[named])
    effect, se, diverged = model.effect[0, named] / sd, model.se[0, named] / sd, model.diverged[0, named]
    return terms.assign(
        **estimates(effect, se, wald(effect, se)),
        overall_pvalue=np.take(overall, term_of_column),
        ph_pvalue=np.where(diverged, np.nan, np.take(ph_pvalues, term_of_column)),
        global_ph_pvalue=global_ph_pvalue,
        concordance=model.concordance()[0],
        diverged=diverged,
        n_patients=len(time),
        n_events=int(event.sum()),
        reason=np.where(diverged, _DIVERGED, "").astype(object),
    )


def with_hazard_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """Put the hazard ratio and its interval after their logarithms."""
    with np.errstate(over="ignore"):  # One unit may be far more than a column's range.
        ratios = np.exp(table[["effect", "low", "high"]])
    ratios.columns = ["hazard_ratio", "hazard_ratio_low", "hazard_ratio_high"]
    others = table.drop(columns="hazard_ratio", errors="ignore")
    return pd.concat([others.loc[:, :"high"], ratios, others.loc[:, "high":].iloc[:, 1:]], axis=1)
