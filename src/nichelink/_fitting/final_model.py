"""The model of all patients: what is stored of it, its posterior, and how it is fitted again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nichelink._fitting.catalog import build_model, name_of, settings_text
from nichelink._fitting.cross_validation import FoldResult, Placement, Problem
from nichelink._results.models import PredictRecord, Training
from nichelink._stats.outcomes import Outcome
from nichelink._stats.posterior import MAX_R_HAT
from nichelink._utils.checks import warn
from nichelink._utils.parallel import serial_blas
from nichelink.models._base import Model


class Posterior(NamedTuple):
    """A Bayesian model's terms, and how well they were sampled."""

    table: pd.DataFrame
    diagnostics: dict[str, float]

    def interactions(self) -> pd.DataFrame | None:
        """Rank the products of features by the size of their coefficient, if the model has any."""
        products = self.table[self.table["kind"] == "interaction"]
        if not len(products):
            return None
        pairs = products[["feature_1", "feature_2"]].assign(importance=products["mean"].abs())
        return pairs.sort_values("importance", ascending=False)


def training_of(problem: Problem, seed: int) -> tuple[Training, float]:
    """Return what gives the model of all patients, and the filter's threshold that they choose."""
    everyone = np.ones(len(problem.trainable), bool)
    with serial_blas():
        threshold = problem.choose_threshold(everyone, seed)
    passing = problem.passing(threshold)
    X, y, rows = problem.training_rows(passing, passing)
    placement = problem.placement.take(rows)
    training = Training(
        model=name_of(problem.model),
        settings=settings_text(problem.model),
        seed=seed,
        X=X[rows],
        y=y[rows],
        groups=placement.groups,
        coordinates=placement.coordinates,
        images=placement.images,
        is_prepared=problem.preparation.rooted is not None,
        is_pooled=problem.preparation.patient is not None,
    )
    return training, threshold


def _fit(model: Model, training: Training) -> None:
    placement = Placement(training.groups, training.coordinates, training.images)
    with serial_blas():
        placement.fit(
            model.set_params(random_state=training.seed), np.ones(len(training.y), bool), training.X, training.y
        )


def fit_again(record: PredictRecord, outcome: Outcome, own_model: Any) -> Model:
    """Rebuild a stored model. A user's own estimator must be given again."""
    training = record.training
    if training.model is None and own_model is None:
        raise ValueError(
            f"The source used your own {record.params.model}, and code is never stored. Pass it again as `model`."
        )
    model = build_model(training.model or own_model, outcome, training.settings)
    _fit(model, training)
    return model


def warn_of_missing_intervals(results: Sequence[FoldResult]) -> None:
    """Tell the user how many rows have no posterior interval, because the chains disagreed in every repeat."""
    predicted: set[int] = set()
    settled: set[int] = set()
    for result in results:
        if (interval := result.report.interval) is not None:
            predicted.update(result.rows)
            settled.update(result.rows[~np.isnan(interval[:, 0])])
    if n_missing := len(predicted - settled):
        warn(
            f"The chains disagree on {n_missing:,} of the {len(predicted):,} rows (R-hat over {MAX_R_HAT}), so those "
            "have a prediction but no interval. For fewer, fit model=nl.models.BART(n_draws=...) with more draws."
        )


def posterior_of(
    model: Model, training: Training, names: list[str], group_keys: list[str], results: Sequence[FoldResult]
) -> Posterior | None:
    """Sample the posterior of all patients, if the model has one."""
    bayesian = model.for_posterior()
    if bayesian is None:
        return None
    warn_of_missing_intervals(results)
    _fit(bayesian, training)
    with serial_blas():
        table = bayesian.summary(names, group_keys)
    diagnostics = {
        "max_r_hat": table["r_hat"].max(),
        "min_ess": table["ess"].min(),
        "divergences": bayesian.n_divergences_,
        "fold_divergences": sum(result.report.n_divergences for result in results),
    }
    # BART's trees are judged row by row, so only the terms that are read off count here.
    if (r_hat := table.query("kind != 'spread'")["r_hat"].max()) > MAX_R_HAT:
        warn(
            f"The chains disagree (R-hat {r_hat:.2f}), so the posterior intervals are unreliable. "
            f"Pass model=nl.models.{type(model).__name__}(n_warmup=..., n_draws=...) with more of both."
        )
    return Posterior(table, diagnostics)
