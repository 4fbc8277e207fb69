"""Pool a model's folds and repeats into predictions, metrics and explanations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import special

from nichelink._fitting.cross_validation import FoldResult
from nichelink._fitting.rows import spread_rows
from nichelink._results.frames import frame
from nichelink._stats.metrics import Predictions, auroc, curve, summarise
from nichelink._stats.resampling import PatientOutcome
from nichelink._utils.groups import group_means, group_rows, is_constant_within
from nichelink._utils.types import Array
from nichelink.models._base import Link

INTERVAL_RESAMPLES = 1_000
_LINKS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "identity": (np.asarray, np.asarray),
    "logit": (lambda p: special.logit(np.clip(p, 1e-15, 1 - 1e-15)), special.expit),
    "probit": (lambda p: special.ndtri(np.clip(p, 1e-15, 1 - 1e-15)), special.ndtr),
    "softmax": (lambda p: np.log(np.maximum(p, 1e-300)), lambda z: special.softmax(z, axis=1)),
}


class Pooled(NamedTuple):
    """Each predicted row, averaged over repeats."""

    rows: Array
    response: Array
    columns: dict[str, Array]
    shap: Array | None
    """Rows × features. For more than two classes, those of the called class."""


def pool(results: Sequence[FoldResult], link: Link, mixed: bool) -> Pooled:
    """Average on the scale of the link, so that the SHAP values still add up."""
    rows, first, position = np.unique(
        np.concatenate([each.rows for each in results]), return_index=True, return_inverse=True
    )

    def mean(parts: Sequence[Array]) -> Array:
        stacked = np.concatenate(parts)
        return group_means(stacked.reshape(len(stacked), -1), position, len(rows)).reshape(
            len(rows), *stacked.shape[1:]
        )

    forth, back = _LINKS["softmax" if results[0].response.ndim == 2 and link != "identity" else link]
    output = mean([forth(each.response) for each in results])
    columns = {"fold": np.concatenate([np.full(len(each.rows), each.number) for each in results])[first]}
    if intervals := [each.interval for each in results if each.interval is not None]:
        columns["low"], columns["high"] = mean(intervals).T
    explanations = [each.explanation for each in results if each.explanation is not None]
    if not explanations:
        return Pooled(rows, back(output), columns, None)
    shap, base = (mean(parts) for parts in zip(*explanations, strict=True))
    if output.ndim == 2:
        called = output.argmax(axis=1)
        shap, base = shap[np.arange(len(rows)), :, called], base[np.arange(len(rows)), called]
    columns["shap_base"] = base
    if mixed:
        columns["random_effects"] = output - base - shap.sum(axis=1)
    return Pooled(rows, back(output), columns, shap)


def as_predictions(y: Array, response: Array, n_classes: int) -> Predictions:
    """Call the likeliest class."""
    return Predictions(y, response, np.full(len(y), 0.5) if n_classes == 2 else None, n_classes > 0)


def score_predictions(
    predictions: Predictions,
    has_classes: bool,
    patient: Array,
    unit: Array,
    n_bootstraps: int,
    rng: np.random.Generator,
    *,
    row_intervals: bool = True,
) -> pd.DataFrame:
    """Score the rows and, when the outcome is theirs, the patients. Intervals resample `unit`."""

    def scored(values: Predictions, member: Array, prefix: str, n: int) -> pd.DataFrame:
        counts = PatientOutcome(values.y, member, has_classes).bootstrap(n, rng) if n and member.any() else None
        return summarise(values.metrics(), None if counts is None else values.resampled(counts, member), prefix)

    patient, unit = (np.unique(codes, return_inverse=True)[1] for codes in (patient, unit))
    tables = [scored(predictions, unit, "", n_bootstraps * row_intervals)]
    if is_constant_within(predictions.y, patient):
        each = np.arange(patient.max() + 1)
        tables.append(scored(predictions.by_patient(patient), each, "patient_", n_bootstraps))
        if predictions.is_probability:
            tables.append(scored(predictions.votes(patient), each, "patient_vote_", n_bootstraps))
    return pd.concat(tables, ignore_index=True)


def null_statistic(predictions: Predictions, patient: Array, is_patients: bool) -> tuple[str, float]:
    """Return the name and value of what a permutation test compares."""
    patient, name = np.unique(patient, return_inverse=True)[1], "auroc" if predictions.is_probability else "q2"
    if is_patients:
        return f"patient_{name}", float(predictions.by_patient(patient).metrics()[name])
    if not predictions.is_probability:
        return name, float(predictions.metrics()[name])
    # The null swaps classes within patients, so only the ranking within each patient is comparable.
    groups, scores = group_rows(patient, int(patient.max()) + 1), predictions.score.reshape(len(patient), -1)
    values = [
        float(auroc(curve((predictions.y[rows] == k + (scores.shape[1] == 1)) * 1.0, scores[rows, k])))
        for rows in map(groups.of, range(patient.max() + 1))
        for k in range(scores.shape[1])
    ]
    return "within_patient_auroc", float(pd.Series(values).mean())


def explain_features(names: list[str], pooled: Pooled, results: Sequence[FoldResult]) -> dict[str, Any]:
    """Rank the features and their pairs. The SD is across folds and repeats."""
    if pooled.shap is None:
        return {}
    sizes = [
        np.abs(each.explanation.values).reshape(len(each.rows), len(names), -1).mean(axis=(0, 2))
        for each in results
        if each.explanation
    ]
    n_rows = [len(each.rows) for each in results]
    importance = (
        np.abs(pooled.shap).mean(axis=0) if pooled.response.ndim == 1 else np.average(sizes, axis=0, weights=n_rows)
    )
    parts = {"features": pd.DataFrame({"feature": names, "importance": importance, "sd": pd.DataFrame(sizes).std()})}
    if pairs := [each.interactions * len(each.rows) for each in results if each.interactions is not None]:
        strength = (pd.concat(pairs).groupby(level=[0, 1]).sum() / sum(n_rows)).sort_values(
            ascending=False, kind="stable"
        )
        first, second = ([names[i] for i in strength.index.get_level_values(level)] for level in (0, 1))
        parts["interactions"] = pd.DataFrame(
            {"feature_1": first, "feature_2": second, "importance": strength.to_numpy(float)}
        )
    return parts


def per_row_slots(
    adata: AnnData,
    key: str,
    rows: Array,
    predictions: Predictions,
    columns: dict[str, Array],
    shap: Array | None = None,
) -> dict[str, Any]:
    """Return the ``obsm`` entries of a model's predictions for some rows. Those of an earlier result are removed."""
    scores = predictions.score
    named = (
        {"predicted": scores} if scores.ndim == 1 else {f"predicted_{k}": values for k, values in enumerate(scores.T)}
    )
    named = (
        {"observed": predictions.y}
        | named
        | ({} if predictions.threshold is None else {"threshold": predictions.threshold})
        | columns
    )
    table = spread_rows(np.column_stack(list(named.values())), rows, adata.n_obs)
    return {
        f"{key}_cv": frame(table, list(named), adata.obs_names),
        f"{key}_shap": None if shap is None else spread_rows(shap, rows, adata.n_obs),
    }
