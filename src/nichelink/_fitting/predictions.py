"""Pool a model's folds and repeats into predictions, metrics and explanations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from nichelink._fitting.cross_validation import FoldResult
from nichelink._fitting.rows import spread_rows
from nichelink._results.frames import frame
from nichelink._stats.metrics import (
    Predictions,
    Scores,
    allow_for_refitting,
    patients_behind_scores,
    within_range,
)
from nichelink._stats.outcomes import Classes, Outcome, Survival
from nichelink._stats.scaling import observed_sd
from nichelink._utils.groups import first_rows, group_means, is_constant_within, renumber
from nichelink._utils.parallel import weighted_chunks
from nichelink._utils.types import Array
from nichelink.models._base import Link

INTERVAL_RESAMPLES = 1_000
_NEARLY_ZERO = 1e-15
_VALUES_JOINED = 1_000_000


class _Scale(NamedTuple):
    """The way to a link's scale, and back."""

    forth: Callable[[Array], Array]
    back: Callable[[Array], Array]


_SCALES = {
    "identity": _Scale(np.asarray, np.asarray),
    "logit": _Scale(lambda p: special.logit(np.clip(p, _NEARLY_ZERO, 1 - _NEARLY_ZERO)), special.expit),
    "probit": _Scale(lambda p: special.ndtri(np.clip(p, _NEARLY_ZERO, 1 - _NEARLY_ZERO)), special.ndtr),
    "softmax": _Scale(lambda p: np.log(np.maximum(p, 1e-300)), lambda z: special.softmax(z, axis=1)),
}


class Pooled(NamedTuple):
    """Each predicted row, averaged over repeats."""

    rows: Array
    predictions: Predictions
    columns: dict[str, Array]
    """What else is stored of each row."""
    shap: Array | None
    """Rows × features. For more than two classes, those of the called class."""


def pool(results: Sequence[FoldResult], outcome: Outcome, link: Link = "identity", *, mixed: bool = False) -> Pooled:
    """Average on the scale of the link, so that the SHAP values still add up."""
    reports = [result.report for result in results]
    all_rows = np.concatenate([result.rows for result in results])
    rows, first, position = np.unique(all_rows, return_index=True, return_inverse=True)

    def mean(parts: Sequence[Array]) -> Array:
        stacked = np.concatenate(parts)
        means = group_means(stacked.reshape(len(stacked), -1), position, len(rows))
        return means.reshape(len(rows), *stacked.shape[1:])

    has_many_classes = reports[0].response.ndim == 2
    scale = _SCALES["softmax" if has_many_classes and link != "identity" else link]
    output = mean([scale.forth(report.response) for report in reports])
    predictions = Predictions(outcome.y[rows], scale.back(output), is_probability=reports[0].has_probabilities)
    shares = [report.class_shares for report in reports if report.class_shares is not None]
    if len(outcome.classes) == 2:
        predictions = predictions._replace(threshold=mean(shares)[:, 1] if shares else np.full(len(rows), 0.5))
    elif shares:
        predictions = predictions._replace(class_shares=mean(shares))
    if isinstance(outcome, Survival):
        survival = mean([report.survival for report in reports if report.survival is not None])
        predictions = predictions._replace(survival=survival, horizon=outcome.horizon)
    if outcome.strata is not None:
        predictions = predictions._replace(strata=outcome.strata[outcome.patient[rows]])
    folds = np.concatenate([np.full(len(result.rows), result.number) for result in results])
    columns = {"fold": folds[first]}
    if intervals := [report.interval for report in reports if report.interval is not None]:
        columns["low"], columns["high"] = mean(intervals).T
    explanations = [report.explanation for report in reports if report.explanation is not None]
    if not explanations:
        return Pooled(rows, predictions, columns, None)

    places = [
        np.arange(len(report.response)) if report.explained_as is None else report.explained_as for report in reports
    ]
    shap, base = (_mean_of_shared(parts, places, position) for parts in zip(*explanations, strict=True))
    if has_many_classes:
        each_row, called = np.arange(len(rows)), predictions.calls
        shap, base = shap[each_row, :, called], base[each_row, called]
    columns["shap_base"] = base
    if mixed:
        columns["random_effects"] = output - base - shap.sum(axis=1)
    return Pooled(rows, predictions, columns, shap)


def _mean_of_shared(parts: Sequence[Array], places: Sequence[Array], position: Array) -> Array:
    """Average each row's values over the folds, given its place in each fold's part."""
    starts = np.cumsum([0, *map(len, parts)])
    sources = np.concatenate([place + start for place, start in zip(places, starts[:-1], strict=True)])
    weights = 1 / np.bincount(position)[position]
    averaging = sparse.csc_array((weights, (position, sources)), (position.max() + 1, starts[-1]))
    shape = parts[0].shape[1:]
    means = np.zeros((averaging.shape[0], prod(shape)))
    # Many repeats hold many times the result, so only a few of their folds are joined at a time.
    for some in weighted_chunks(starts, max(len(means), _VALUES_JOINED // means.shape[1])):
        stacked = np.concatenate(parts[some])
        means += averaging[:, starts[some.start] : starts[some.stop]] @ stacked.reshape(len(stacked), -1)
    return means.reshape(-1, *shape)


def score_predictions(
    predictions: Predictions,
    outcome: Outcome,
    patient: Array,
    n_bootstraps: int,
    rng: np.random.Generator,
    *,
    row_intervals: bool = True,
    votes: bool = True,
    was_refitted: bool = True,
) -> pd.DataFrame:
    """Score the rows and, when the outcome is theirs, the patients. The rows' intervals resample those of `outcome`."""
    parts = []
    for level in _levels(predictions, outcome, patient, votes=votes):
        values, unit = level.predictions, level.unit
        found, resamples = values.metrics(), None
        if n_bootstraps and unit.any() and (row_intervals or level.prefix):
            counts = replace(outcome, y=values.y, patient=unit, strata=None).bootstrap(n_bootstraps, rng)
            resamples = values.resampled(counts, unit)
            if was_refitted:
                resamples = {
                    name: within_range(name, allow_for_refitting(each, found[name])) for name, each in resamples.items()
                }
        scores = Scores.of(found, resamples)
        if resamples is not None and is_constant_within(values.y, unit):
            scores = scores.at_least_wilson(_patients_behind(values.y[first_rows(unit, unit.max() + 1)], outcome))
        parts.append(pd.DataFrame(scores._replace(metric=[level.prefix + name for name in found])._asdict()))
    return pd.concat(parts, ignore_index=True)


def plain_scores(predictions: Predictions, outcome: Outcome, patient: Array) -> dict[str, float]:
    """Return just the values of `score_predictions`."""
    return {
        level.prefix + name: float(value)
        for level in _levels(predictions, outcome, patient, votes=True)
        for name, value in level.predictions.metrics().items()
    }


class _Level(NamedTuple):
    """Predictions of rows or of patients, and the unit of resampling that each belongs to."""

    prefix: str
    predictions: Predictions
    unit: Array


def _levels(predictions: Predictions, outcome: Outcome, patient: Array, *, votes: bool) -> Iterator[_Level]:
    patient = renumber(patient)
    # Survival, and the score within batches, go through all pairs. Those are of patients, and not of rows.
    if not isinstance(outcome, Survival):
        yield _Level("", predictions._replace(strata=None), outcome.patient)
    if is_constant_within(predictions.y, patient):
        each = np.arange(patient.max() + 1)
        yield _Level("patient_", predictions.by_patient(patient), each)
        if votes and isinstance(outcome, Classes):
            yield _Level("patient_vote_", predictions.votes(patient), each)


def _patients_behind(y: Array, outcome: Outcome) -> dict[str, float]:
    """Return how many patients each score between 0 and 1 rests on. `y` has a value for each patient."""
    if isinstance(outcome, Survival):
        return dict.fromkeys(["c_index", "c_index_across_batches", "auc"], len(y))
    if isinstance(outcome, Classes):
        return patients_behind_scores(np.unique(y, return_counts=True)[1])
    return {}


def rank_features(names: list[str], pooled: Pooled, results: Sequence[FoldResult]) -> pd.DataFrame | None:
    """Tabulate each feature's mean absolute SHAP value. The SD is across folds and repeats."""
    if pooled.shap is None:
        return None
    by_fold = []
    for result in results:
        if (explanation := result.report.explanation) is not None:
            by_class = np.abs(explanation.values).reshape(len(explanation.values), len(names), -1)
            by_fold.append(by_class.mean(axis=(0, 2)))
    if pooled.predictions.score.ndim == 1:
        importance = np.abs(pooled.shap).mean(axis=0)
    else:  # The pooled values are those of one class alone.
        importance = np.average(by_fold, axis=0, weights=[len(result.rows) for result in results])
    return pd.DataFrame({"feature": names, "importance": importance, "sd": observed_sd(np.array(by_fold))})


def rank_interactions(names: list[str], results: Sequence[FoldResult]) -> pd.DataFrame | None:
    """Tabulate the pairs of features that interact, strongest first, if the model reports any."""
    weighted = [each.report.interactions * len(each.rows) for each in results if each.report.interactions is not None]
    if not weighted:
        return None
    strength = pd.concat(weighted).groupby(level=[0, 1]).sum() / sum(len(each.rows) for each in results)
    strength = strength.sort_values(ascending=False, kind="stable")
    return pd.DataFrame(
        {
            "feature_1": [names[first] for first, _ in strength.index],
            "feature_2": [names[second] for _, second in strength.index],
            "importance": strength.to_numpy(float),
        }
    )


def prediction_tables(adata: AnnData, key: str, pooled: Pooled) -> dict[str, Any]:
    """Return the ``obsm`` entries of a model's predictions, for rows given by their positions in the table."""
    predictions = pooled.predictions
    columns = {"observed": predictions.y}
    if predictions.score.ndim == 1:
        columns["predicted"] = predictions.score
    else:
        columns |= {f"predicted_{code}": scores for code, scores in enumerate(predictions.score.T)}
    if predictions.threshold is not None:
        columns["threshold"] = predictions.threshold
    if predictions.class_shares is not None:
        columns |= {f"share_{code}": shares for code, shares in enumerate(predictions.class_shares.T)}
    if predictions.survival is not None:
        columns["survival"] = predictions.survival
    if predictions.strata is not None:
        columns["batch"] = predictions.strata
    columns |= pooled.columns
    table = spread_rows(np.column_stack(list(columns.values())), pooled.rows, adata.n_obs)
    entries = {f"{key}_cv": frame(table, list(columns), adata.obs_names)}
    if pooled.shap is not None:
        entries[f"{key}_shap"] = spread_rows(pooled.shap, pooled.rows, adata.n_obs)
    return entries
