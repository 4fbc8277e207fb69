"""The one set of metrics.

Rows lie along the last axis, and any axes before it are scored in one go: permutations of `y`, or bootstraps as
`weights`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nichelink._stats.hazards import censoring_weights, concordance, times_and_events
from nichelink._stats.resampling import Z_95
from nichelink._utils.groups import centred_within, first_rows, group_means, ratio
from nichelink._utils.parallel import chunks
from nichelink._utils.types import Array

_VALUES_PER_CHUNK = 2_000_000
_REFITTING = 1.6
"""Resampling fixed predictions leaves out that other patients would have given other models. Intervals this much wider
miss chance in about 5% of small cohorts with nothing to find."""


class Curve(NamedTuple):
    """Weights of the rows, from the highest score down."""

    positive: Array
    negative: Array
    true_positives: Array
    """Among the rows that score at least as high."""
    false_positives: Array
    true_positives_above: Array
    """Among the rows that score higher."""


def curve(y: Array, score: Array, weights: Array | float = 1.0) -> Curve:
    """Sweep a threshold down the scores."""
    order = np.argsort(-score, axis=-1)

    def ranked(values: Array) -> Array:
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, order.shape))
        return values[..., order] if order.ndim == 1 else np.take_along_axis(values, order, axis=-1)

    positive, negative = ranked(weights * y), ranked(weights * (1 - y))
    true, false = positive.cumsum(axis=-1), negative.cumsum(axis=-1)
    above = true - positive
    differs = np.diff(ranked(score), axis=-1) != 0
    if not differs.all():
        edge = np.ones((*differs.shape[:-1], 1), bool)
        first, last = np.concatenate([edge, differs], axis=-1), np.concatenate([differs, edge], axis=-1)
        above = np.maximum.accumulate(np.where(first, above, 0), axis=-1)
        true, false = (
            np.minimum.accumulate(np.where(last, total, np.inf)[..., ::-1], axis=-1)[..., ::-1]
            for total in (true, false)
        )
    return Curve(positive, negative, true, false, above)


def auroc(sweep: Curve) -> Array:
    """Return the chance that a positive row outscores a negative one, with ties as halves."""
    wins = np.vecdot(sweep.negative, sweep.true_positives + sweep.true_positives_above) / 2
    return ratio(wins, sweep.true_positives[..., -1] * sweep.false_positives[..., -1])


def auprc(sweep: Curve) -> Array:
    """Return the average precision."""
    precision = ratio(sweep.true_positives, sweep.true_positives + sweep.false_positives, 0)
    return ratio(np.vecdot(sweep.positive, precision), sweep.true_positives[..., -1])


def class_metrics(y: Array, score: Array, call: Array, weights: Array) -> dict[str, Array]:
    """Score two classes. `score` ranks the rows, and `call` is the predicted class."""
    sweep = curve(y, score, weights)
    tp, fp, fn, tn = (
        np.vecdot(weights, (y == truth) & (call == said)) for truth, said in ((1, 1), (0, 1), (1, 0), (0, 0))
    )
    recall, specificity = ratio(tp, tp + fn), ratio(tn, tn + fp)
    return {
        "auroc": auroc(sweep),
        "auprc": auprc(sweep),
        "accuracy": ratio(tp + tn, tp + fp + fn + tn),
        "balanced_accuracy": (recall + specificity) / 2,
        "precision": ratio(tp, tp + fp, 0),
        "recall": recall,
        "specificity": specificity,
        "f1": ratio(2 * tp, 2 * tp + fp + fn, 0),
    }


def number_metrics(y: Array, prediction: Array, weights: Array) -> dict[str, Array]:
    """Score a number. Q² is one minus the squared error over that of the overall mean."""
    total = weights.sum(axis=-1)
    error = np.vecdot(weights, (y - prediction) ** 2)
    spread = np.vecdot(weights, (y - (np.vecdot(weights, y) / total)[..., None]) ** 2)
    return {"q2": 1 - ratio(error, spread), "mse": error / total}


def probability_metrics(y: Array, probability: Array, weights: Array) -> dict[str, Array]:
    """Score the probability of the second class, or rows × classes of them."""
    by_class = probability if probability.ndim == 2 else np.column_stack([1 - probability, probability])
    truth = np.eye(by_class.shape[1])[y.astype(np.intp)]
    losses = {
        "log_loss": -np.log(np.maximum(np.vecdot(truth, by_class), 1e-15)),
        "brier": ((truth - by_class) ** 2).sum(axis=1) / (3 - probability.ndim),
    }
    return {name: np.vecdot(weights, loss) / weights.sum(axis=-1) for name, loss in losses.items()}


def survival_metrics(y: Array, risk: Array, survival: Array, horizon: float, weights: Array) -> dict[str, Array]:
    """Score risks. The AUC and the Brier score are of the event by the horizon, and allow for censoring."""
    time, event = times_and_events(y)
    happened = (event & (time <= horizon)).astype(np.float64)
    known = weights * censoring_weights(y, horizon)
    return {
        "c_index": concordance(y, risk, weights),
        "auc": auroc(curve(happened, risk, known)),
        "brier": np.vecdot(known, (1 - happened - survival) ** 2) / weights.sum(axis=-1),
    }


class Predictions(NamedTuple):
    """Held-out predictions."""

    y: Array
    score: Array
    threshold: Array | None = None
    """For two classes, the score above which each row is called positive. For more, `score` has a column each."""
    is_probability: bool = False
    class_shares: Array | None = None
    """For more classes, rows × classes: what each probability is divided by, before the largest is called."""
    strata: Array | None = None
    """Each row's batch, if the headline compares only rows of one batch."""
    survival: Array | None = None
    """For survival, the chance of no event by the `horizon`. `y` is then a signed time, and `score` a log risk."""
    horizon: float = np.nan

    @property
    def calls(self) -> Array:
        """Each row's predicted class."""
        if self.threshold is not None:
            return (self.score > self.threshold).astype(np.intp)
        return (self.score if self.class_shares is None else self.score / self.class_shares).argmax(axis=1)

    def metrics(self, weights: Array | None = None) -> dict[str, Array]:
        """Score the predictions."""
        weights = np.ones(len(self.y)) if weights is None else weights
        found = self._across_batches(weights)
        if self.strata is None:
            return found
        name, value = self._within_batches(self.strata, weights)
        return found | {name: value, f"{name}_across_batches": found[name]}

    def _within_batches(self, strata: Array, weights: Array) -> tuple[str, Array]:
        """Return the headline metric when rows are set only against those of their own batch."""
        if self.survival is not None:
            return "c_index", concordance(self.y, self.score, weights, strata)
        if self.threshold is None and self.score.ndim == 1:
            y, score = (centred_within(values, strata) for values in (self.y, self.score))
            return "q2", number_metrics(y - self.y.mean(), score - self.score.mean(), weights)["q2"]
        scores = {1: self.score} if self.score.ndim == 1 else dict(enumerate(self.score.T))
        # A class is like an event at time one, and any other like being followed for longer.
        each = [
            concordance(np.where(self.y == code, 1.0, -2.0), score, weights, strata) for code, score in scores.items()
        ]
        return "auroc", np.mean(each, axis=0)

    def _across_batches(self, weights: Array) -> dict[str, Array]:
        if self.survival is not None:
            return survival_metrics(self.y, self.score, self.survival, self.horizon, weights)
        if self.threshold is not None:
            found = class_metrics(self.y, self.score, self.calls, weights)
        elif self.score.ndim == 2:
            # Each class against the rest, averaged.
            each = [
                class_metrics((self.y == k) * 1.0, score, self.calls == k, weights)
                for k, score in enumerate(self.score.T)
            ]
            found = {name: np.mean([values[name] for values in each], axis=0) for name in each[0]}
            found |= {
                "accuracy": np.vecdot(weights, self.calls == self.y) / weights.sum(axis=-1),
                "balanced_accuracy": found["recall"],
            }
        else:
            return number_metrics(self.y, self.score, weights)
        return found | (probability_metrics(self.y, self.score, weights) if self.is_probability else {})

    def take(self, rows: Array) -> "Predictions":
        """Keep some rows."""
        return self._replace(**{name: values[rows] for name, values in self._of_rows().items()})

    def _of_rows(self) -> dict[str, Any]:
        return {name: values for name, values in self._asdict().items() if isinstance(values, np.ndarray)}

    def votes(self, patient: Array) -> "Predictions":
        """Score each patient by the share of their rows that call each class. The mean score breaks a tie."""
        means = self.by_patient(patient)
        called = self.calls * 1.0 if self.score.ndim == 1 else np.eye(self.score.shape[1])[self.calls]
        shares = group_means(called, patient, len(means.y)) + 1e-9 * (means.score - 0.5)
        return Predictions(
            means.y, shares, None if self.threshold is None else np.full(len(shares), 0.5), strata=means.strata
        )

    def by_patient(self, patient: Array) -> "Predictions":
        """Average each patient's rows."""
        n = int(patient.max()) + 1
        first = first_rows(patient, n)
        of_rows = self._of_rows()
        firsts = {name: of_rows.pop(name)[first] for name in ("y", "strata") if name in of_rows}
        means: dict[str, Any] = {name: group_means(values, patient, n) for name, values in of_rows.items()}
        return self._replace(**firsts, **means)

    def resampled(self, counts: Array, patient: Array) -> dict[str, Array]:
        """Score resamples, given as resamples × patients of counts."""
        batches = chunks(len(counts), _VALUES_PER_CHUNK / len(patient))
        parts = [self.metrics(counts[batch][:, patient]) for batch in batches]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def allow_for_refitting(resampled: Any, estimate: Any) -> Any:
    """Spread the resamples of a cross-validated score further from it."""
    return estimate + _REFITTING * (resampled - estimate)


def within_range(metric: str, resamples: Array) -> Array:
    """Keep a metric's resamples to the values that it can have."""
    lowest = -np.inf if metric.startswith("q2") else 0
    highest = np.inf if metric in ("mse", "log_loss") else 1
    return np.clip(resamples, lowest, highest)


def patients_behind_scores(class_sizes: Array) -> dict[str, float]:
    """Return how many patients each score of classes rests on, given how many each class has."""
    # A mean over classes is as precise as a share of this many.
    balanced = len(class_sizes) ** 2 / (1 / class_sizes).sum()
    names = ["auroc", "auroc_across_batches", "auprc", "balanced_accuracy", "precision", "recall", "specificity", "f1"]
    behind = dict.fromkeys(names, balanced) | {"accuracy": class_sizes.sum()}
    if len(class_sizes) == 2:
        behind["specificity"], behind["recall"] = class_sizes
    return behind


class Scores(NamedTuple):
    """Metrics, with NaN where one has no interval."""

    metric: list[str]
    value: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, values: Mapping[str, Array | float], resamples: Mapping[str, Array] | None = None) -> "Scores":
        """Give 95% percentile intervals, if there are resamples."""
        low, high = np.full((2, len(values)), np.nan)
        if resamples is not None:
            by_metric = pd.DataFrame(np.column_stack([resamples[name] for name in values]))
            low, high = by_metric.quantile([0.025, 0.975]).to_numpy()
        return cls(list(values), np.array([*values.values()], float), low, high)

    def at_least_wilson(self, n_patients: Mapping[str, float]) -> "Scores":
        """Widen the named metrics' intervals to hold Wilson's (1927) for a share of that many patients.

        Every resample of a perfect score is perfect too, however few the patients are.
        """
        value = self.value
        weight = Z_95**2 / np.array([n_patients.get(name, np.nan) for name in self.metric])
        middle = (value + weight / 2) / (1 + weight)
        half = np.sqrt(weight * value * (1 - value) + weight**2 / 4) / (1 + weight)
        low, high = np.clip([middle - half, middle + half], 0, 1)
        return self._replace(
            low=np.where(low < self.low, low, self.low), high=np.where(high > self.high, high, self.high)
        )


def summarise(values: Mapping[str, Array | float], resamples: Mapping[str, Array] | None = None) -> pd.DataFrame:
    """Tabulate metrics, with 95% percentile intervals where there are resamples."""
    return pd.DataFrame(Scores.of(values, resamples)._asdict())
