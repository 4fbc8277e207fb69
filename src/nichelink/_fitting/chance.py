"""How much of a model's score is chance: permutations of the outcome, and repeats of the folds."""

import numpy as np
import pandas as pd

from nichelink._data.factors import Factor
from nichelink._fitting.cross_validation import FoldResult, Problem
from nichelink._fitting.predictions import Pooled, plain_scores, pool
from nichelink._fitting.rows import warn_if_underpowered
from nichelink._results.models import Statistic
from nichelink._stats.metrics import Predictions, auroc, curve
from nichelink._utils.groups import group_rows
from nichelink._utils.parallel import Client
from nichelink._utils.types import Array


def _without_explanations(results: list[FoldResult], problem: Problem) -> Pooled:
    return pool(
        [result._replace(report=result.report._replace(explanation=None)) for result in results], problem.outcome
    )


def scores_of_repeats(problem: Problem, patient: Array, repeats: list[list[FoldResult]]) -> pd.DataFrame:
    """Return repeats × metrics."""
    scores = []
    for results in repeats:
        rows, predictions, *_ = _without_explanations(results, problem)
        scores.append(plain_scores(predictions, problem.outcome.take(rows), patient[rows]))
    return pd.DataFrame(scores)


def accuracy_of_patients(problem: Problem, patients: Factor, repeats: list[list[FoldResult]]) -> pd.DataFrame:
    """Return the share of each patient's rows that each repeat called right."""
    tables = []
    for repeat, results in enumerate(repeats, 1):
        rows, predictions, *_ = _without_explanations(results, problem)
        codes, patient, n_rows = np.unique(patients.codes[rows], return_inverse=True, return_counts=True)
        accuracy = np.bincount(patient, predictions.calls == predictions.y) / n_rows
        names = [patients.names[code] for code in codes]
        tables.append(pd.DataFrame({"n_rows": n_rows, "accuracy": accuracy, "repeat": repeat, "patient": names}, codes))
    return pd.concat(tables)


def permutation_test(
    problem: Problem, observed: list[list[FoldResult]], n_permutations: int, rng: np.random.Generator, client: Client
) -> tuple[Statistic, Array]:
    """Score a cross-validation on each permuted outcome, with folds stratified on that, against the repeats' mean."""
    warn_if_underpowered(problem.outcome)

    def permute(rng: np.random.Generator) -> float:
        version = problem.shuffled(rng)
        folds = version.folds(rng)
        if not all(version.can_learn(fold.train) for fold in folds):
            return np.nan  # counts against the real outcome
        results = [version.run_fold(fold, explain=False) for fold in folds]
        return _statistic(version, [result for result in results if result is not None]).value

    null = problem.run(permute, rng.spawn(n_permutations), "Permutations", client)
    each = [_statistic(problem, results) for results in observed]
    return Statistic(each[0].name, float(np.mean([statistic.value for statistic in each]))), np.array(null)


def _statistic(problem: Problem, results: list[FoldResult]) -> Statistic:
    rows, predictions, *_ = _without_explanations(results, problem)
    patient = problem.outcome.take(rows).patient
    name, _ = problem.outcome.headline
    if problem.outcome.is_per_patient:
        return Statistic(f"patient_{name}", float(predictions.by_patient(patient).metrics()[name]))
    if name == "q2":
        return Statistic(name, float(predictions.metrics()[name]))
    # The null swaps classes within patients, so only the ranking within each patient is comparable.
    return Statistic("within_patient_auroc", _within_patient_auroc(predictions, patient))


def _within_patient_auroc(predictions: Predictions, patient: Array) -> float:
    # Two classes have one score, that of the second.
    scores = {1: predictions.score} if predictions.score.ndim == 1 else dict(enumerate(predictions.score.T))
    n_patients = int(patient.max()) + 1
    values = []
    for rows in map(group_rows(patient, n_patients).of, range(n_patients)):
        for code, score in scores.items():
            is_class = (predictions.y[rows] == code).astype(np.float64)
            values.append(float(auroc(curve(is_class, score[rows]))))
    return float(pd.Series(values).mean())
