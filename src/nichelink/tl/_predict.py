"""Predict an outcome in held-out patients, and explain the predictions."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.columns import row_values
from nichelink._data.covariates import independent_covariates
from nichelink._data.inputs import Inputs, read_inputs
from nichelink._fitting.catalog import build_model, name_of
from nichelink._fitting.choice import (
    choose_groupings,
    grouping,
    groups_and_places,
    warn_if_batch_decides,
)
from nichelink._fitting.cross_validation import FoldResult, Problem
from nichelink._fitting.predictions import (
    as_predictions,
    explain_features,
    null_statistic,
    per_row_slots,
    pool,
    score_predictions,
)
from nichelink._fitting.rows import RowsPerPatient, patient_outcome, sample_rows, warn_if_underpowered
from nichelink._results import store
from nichelink._results.keys import check_key
from nichelink._stats.comparison import outcome_columns
from nichelink._stats.metrics import Predictions
from nichelink._stats.resampling import permutation_pvalue
from nichelink._utils.checks import as_list, listing, require_choice, require_count, warn
from nichelink._utils.names import position
from nichelink._utils.parallel import Client, run, serial_blas
from nichelink._utils.types import Array, Data, Mask, Seed, Transform, Unit
from nichelink.models._bart import BART
from nichelink.models._base import Model
from nichelink.models._bayesian import Bayesian
from nichelink.models._explanations import MAX_PERMUTED_FEATURES
from nichelink.models._gpboost import GPBoost
from nichelink.models._wrapped import AnyEstimator

_ROW_FOLDS = 10
_MAX_R_HAT = 1.1


def predict(
    data: Data,
    outcome: str,
    *,
    model: Any = "lightgbm",
    covariates: Sequence[str] = (),
    n_folds: int | None = None,
    n_repeats: int = 1,
    split: Literal["patient", "batch"] = "patient",
    explain: bool = True,
    random_effects: str | Sequence[str] | None = None,
    random_slopes: Sequence[str] = (),
    families: Sequence[str] | None = None,
    filter_by: str | None = None,
    filter_min: float | Sequence[float] = 0.02,
    n_permutations: int = 0,
    n_bootstraps: int = 1000,
    rows_per_patient: RowsPerPatient = None,
    layer: str | None = None,
    use_rep: str | None = None,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    reference: object = None,
    transform: Transform = "auto",
    unit: Unit = "patient",
    client: Client = None,
    rng: Seed = 0,
    table_key: str | None = None,
    key_added: str = "predict",
    copy: bool = False,
) -> "Data | None":
    """Predict classes or a number in patients that the model has not seen, and explain the predictions with SHAP.

    Everything that learns is fitted inside the training fold. See :doc:`/methods/predict`.

    Parameters
    ----------
    data
        A region or cell table.
    outcome
        An ``obs`` column or a ``var`` name. It is never also a feature. Rows without it are dropped.
    model
        Fixed effects only: ``"lightgbm"``, ``"random_forest"``, ``"xgboost"``, ``"logistic"``, ``"opls"`` or any
        scikit-learn estimator. Mixed: ``"gpboost"``, ``"gpboost_spatial"``, ``"bart"``, ``"bglmm"``,
        ``"bglmm_interactions"`` or ``"bglmm_spatial"``. To change settings, pass a model from ``nl.models``.
    covariates
        ``obs`` columns to add as features, such as age and sex.
    n_folds
        The number of folds. By default, one patient is left out at a time, or there are ten if rows are the unit.
    n_repeats
        How often to cross-validate, with new folds and seeds. The predictions are averaged.
    split
        ``"batch"`` leaves out one declared batch at a time.
    explain
        Compute held-out SHAP values and, for GPBoost, interactions.
    random_effects
        The ``obs`` columns that get random intercepts. Several are crossed, and ``"batch/patient"`` is nested.
        By default, the declared batch, and the patient too when the outcome varies within patients.
    random_slopes
        For GPBoost, the features whose slope varies with the first of those.
    families
        Use only these families of a region table, such as ``["proportion", "rcn"]``.
    filter_by
        A feature or ``obs`` column by which to keep rows, such as ``"CD8+: proportion"`` for immune-high tiles.
    filter_min
        The least value to keep. From several, each training fold chooses its own.
    n_permutations
        The number of cross-validations on a permuted outcome, for a p-value.
    n_bootstraps
        The number of patient resamples behind the 95% intervals, or 0 for none.
    rows_per_patient
        The most rows to draw from each patient: a number, ``"equal"`` for as many as the smallest patient has, or
        ``"all"``. By default, only a patient with over three times the median is sampled down for training.
    layer
        Read this layer instead of ``X``. With `use_rep`, it holds only the outcome.
    use_rep
        Read the features from this key of ``obsm``, such as ``"neighborhoods"``.
    mask_obs
        The rows to use: booleans, or the name of such a column.
    mask_var
        The features to use: booleans, the name of such a column, or a list of features.
        By default, all but control probes.
    reference
        The baseline class, by default the first. Probabilities and SHAP values point away from it.
    transform
        ``"log1p"`` or ``"none"``. By default, log(1 + x) for features that nichelink recorded as counts.
    unit
        ``"row"`` splits rows, as in the colon paper's within-sample setting. It says nothing of new patients.
    client
        A ``dask.distributed.Client`` on which to run the folds and permutations. By default, this machine's cores.
    rng
        The seed.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``uns[key_added]``, which :func:`~nichelink.get.metrics` and :func:`~nichelink.get.importances` read;
    ``obsm[f"{key_added}_cv"]``, the held-out predictions; and ``obsm[f"{key_added}_shap"]``.

    Examples
    --------
    >>> nl.tl.predict(tiles, "response", n_folds=5)
    >>> bool(nl.get.metrics(tiles, "predict")["patient_auroc"] > 0.9)
    True
    """
    cohort = Cohort(data, table_key)
    check_key(data, table_key, key_added)
    require_choice("split", split, ("patient", "batch"))
    require_count("n_folds", 2 if n_folds is None else n_folds, 2)
    require_count("n_repeats", n_repeats, 1)
    require_count("n_permutations", n_permutations)
    require_count("n_bootstraps", n_bootstraps)
    inputs = read_inputs(
        cohort,
        outcome,
        layer=layer,
        use_rep=use_rep,
        mask_obs=mask_obs,
        mask_var=mask_var,
        reference=reference,
        transform=transform,
        unit=unit,
        covariates=covariates,
        families=families,
    )
    classes, everyone = inputs.outcome.classes, inputs.patients.names
    for name in inputs.covariates:
        independent_covariates(
            inputs.covariates[[name]], outcome_columns(inputs.outcome.values, len(classes)), f"the outcome {outcome!r}"
        )
    sampling, folding, permuting, resampling = np.random.default_rng(rng).spawn(4)
    thresholds = [] if filter_by is None else sorted(np.atleast_1d(filter_min).astype(float).tolist())
    filter_values = None if filter_by is None else row_values(cohort.adata, filter_by, layer).to_numpy(np.float64)
    if filter_values is not None:
        if not thresholds or not (passing := filter_values[inputs.rows] >= thresholds[0]).any():
            raise ValueError(f"No row has a {filter_by!r} of at least {filter_min}. Lower `filter_min`.")
        inputs = inputs.take(np.flatnonzero(passing))
    if rows_per_patient is not None:
        inputs = inputs.take(sample_rows(cohort, inputs, None, rows_per_patient, sampling))

    names = [*inputs.features.names, *inputs.covariates.columns]
    estimator = _estimator(model, classes, names, random_slopes)
    if explain and isinstance(estimator, BART | AnyEstimator) and len(names) > MAX_PERMUTED_FEATURES:
        explain = False
        warn(
            f"This model is explained for up to {MAX_PERMUTED_FEATURES} features, and there are {len(names):,}. SHAP "
            f"is skipped."
        )
    keys = choose_groupings(cohort, inputs, estimator, random_effects)
    n_folds = min(_ROW_FOLDS, len(inputs.rows)) if n_folds is None and unit == "row" else n_folds
    problem = Problem(
        estimator,
        np.hstack([inputs.features.values, inputs.covariates.to_numpy(np.float64)]),
        patient_outcome(inputs, n_folds or 2),
        groups_and_places(cohort, inputs.rows, estimator, keys),
        np.isin(np.arange(len(inputs.rows)), sample_rows(cohort, inputs, None, rows_per_patient and "all", sampling)),
        n_folds,
        _batches(cohort, inputs) if split == "batch" else None,
        None if filter_values is None else filter_values[inputs.rows],
        thresholds,
    )
    warn_if_batch_decides(cohort, inputs)

    repeats = problem.cross_validate(n_repeats, explain, folding, client)
    results = [result for repeat in repeats for result in repeat]
    pooled = pool(results, estimator.link, estimator.has_random_effects)
    predictions = as_predictions(problem.outcome.y[pooled.rows], pooled.response, len(classes))
    patients = inputs.patients.take(pooled.rows)
    if left_out := [name for name in everyone if name not in patients.names]:
        warn(f"{len(left_out)} patients have no row left after the filter, and no prediction: {listing(left_out)}.")

    metrics = score_predictions(
        predictions, bool(classes), patients.codes, inputs.units[pooled.rows], n_bootstraps, resampling
    )
    if n_repeats > 1:
        metrics["sd"] = metrics["metric"].map(_spread_of_repeats(problem, inputs, repeats)).astype(float)
    parts, extra = explain_features(names, pooled, results), {"pvalue": np.nan}
    if n_permutations:
        parts |= _permutation_test(problem, len(classes), repeats[0], n_permutations, permuting, client)
        extra["pvalue"] = float(permutation_pvalue(parts["statistic"]["value"], parts["permutations"]))
    seed = int(folding.integers(2**30))
    with serial_blas():
        threshold = problem.choose_threshold(np.ones(len(inputs.rows), bool), seed)
        trained = problem.passing(threshold) & problem.trainable
        if isinstance(estimator, Bayesian):
            parts["posterior"], diagnostics = _posterior(problem, trained, seed, names, keys, results)
            extra |= diagnostics
            if len(products := parts["posterior"].query("kind == 'interaction'")):
                pairs = products[["feature_1", "feature_2"]].assign(importance=products["mean"].abs())
                parts["interactions"] = pairs.sort_values("importance", ascending=False)

    params = inputs.params | {
        "model": model if isinstance(model, str) else type(model).__name__,
        "link": estimator.link,
        "random_effects": keys,
        "split": split,
        "n_folds": n_folds,
        "n_repeats": n_repeats,
        "n_permutations": n_permutations,
        "n_bootstraps": n_bootstraps,
        "filter_by": filter_by,
        "filter_min": None if filter_by is None else threshold,
    }
    # A fitted model could be stored only as a pickle. Its inputs and seed give the same model again.
    training = {
        "model": name_of(estimator),
        "settings": json.dumps(estimator.get_params(), default=np.ndarray.tolist) if name_of(estimator) else None,
        "seed": seed,
        "X": problem.X[trained],
        "y": problem.outcome.y[trained],
        **problem.at(trained),
    }
    entry = store.result(
        "tl.predict",
        params,
        metrics=pd.concat([metrics, pd.DataFrame(extra.items(), columns=["metric", "value"])]),
        inputs=pd.DataFrame(
            {
                "feature": names,
                "logged": np.pad(inputs.features.logged, (0, inputs.covariates.shape[1])),
                "is_covariate": np.arange(len(names)) >= len(inputs.features.names),
            }
        ),
        training=training,
        patients_left_out=left_out,
        fold_thresholds=None if filter_by is None else [result.threshold for result in results],
        **parts,
    )
    obsm = per_row_slots(cohort.adata, key_added, inputs.rows[pooled.rows], predictions, pooled.columns, pooled.shap)
    return store.write(data, table_key, copy=copy, obsm=obsm, uns={key_added: entry})


def _estimator(model: Any, classes: list[str], names: list[str], random_slopes: Sequence[str]) -> Model:
    estimator = build_model(model, classes)
    if not len(random_slopes):
        return estimator
    if not isinstance(estimator, GPBoost):
        raise ValueError("Only 'gpboost' and 'gpboost_spatial' take `random_slopes`.")
    slopes = as_list(random_slopes)
    return estimator.set_params(random_slopes=[position(name, names, "the features") for name in slopes])


def _batches(cohort: Cohort, inputs: Inputs) -> Array:
    batches = None if cohort.design.batch_key is None else grouping(cohort, cohort.design.batch_key, inputs.rows)
    if batches is None or len(batches.names) < 2:
        raise ValueError("split='batch' needs two or more batches. Declare them with nl.pp.setup(..., batch_key=...).")
    return batches.codes


def _held_out(problem: Problem, results: list[FoldResult], n_classes: int) -> tuple[Array, Predictions]:
    """Return the rows that one round of folds predicted, and their predictions."""
    rows, response, *_ = pool([result._replace(explanation=None) for result in results], "identity", False)
    return rows, as_predictions(problem.outcome.y[rows], response, n_classes)


def _spread_of_repeats(problem: Problem, inputs: Inputs, repeats: list[list[FoldResult]]) -> pd.Series:
    tables = []
    for results in repeats:
        rows, predictions = _held_out(problem, results, len(inputs.outcome.classes))
        patient = inputs.patients.codes[rows]
        tables.append(
            score_predictions(predictions, problem.outcome.has_classes, patient, patient, 0, np.random.default_rng(0))
        )
    return pd.concat(tables).groupby("metric")["value"].std()


def _permutation_test(
    problem: Problem,
    n_classes: int,
    observed: list[FoldResult],
    n_permutations: int,
    rng: np.random.Generator,
    client: Client,
) -> dict[str, Any]:
    """Compare one cross-validation with as many on permuted outcomes, each with folds stratified on its own."""
    warn_if_underpowered(problem.outcome)

    def statistic(version: Problem, results: list[FoldResult]) -> tuple[str, float]:
        rows, predictions = _held_out(version, results, n_classes)
        return null_statistic(predictions, version.outcome.patient[rows], problem.outcome.is_patients)

    def permute(rng: np.random.Generator) -> float:
        version = problem.shuffled(rng)
        folds = version.folds(rng)
        if not all(version.can_learn(fold.train) for fold in folds):
            return np.nan  # counts against the real outcome
        return statistic(version, [result for fold in folds if (result := version.run_fold(fold, False))])[1]

    name, value = statistic(problem, observed)
    null = run(permute, rng.spawn(n_permutations), "Permutations", client, holds_gil=problem.model.holds_gil)
    return {"statistic": {"name": name, "value": value}, "permutations": np.array(null)}


def _posterior(
    problem: Problem, rows: Array, seed: int, names: list[str], keys: list[str], results: list[FoldResult]
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Fit on all patients, with at least four chains, and report how well the sampling went."""
    model: Any = problem.fit(rows, seed, n_chains=max(4, problem.model.get_params()["n_chains"]))
    table = model.summary(names, keys)
    diagnostics = {
        "max_r_hat": table["r_hat"].max(),
        "min_ess": table["ess"].min(),
        "divergences": model.n_divergences_,
        "fold_divergences": sum(result.n_divergences for result in results),
    }
    # BART's chains settle on different trees, however long they run, so only the terms that are read off count here.
    if (r_hat := table.query("kind != 'spread'")["r_hat"].max()) > _MAX_R_HAT:
        warn(
            f"The chains disagree (R-hat {r_hat:.2f}), so the posterior intervals are unreliable. "
            f"Pass model=nl.models.{type(model).__name__}(n_warmup=..., n_draws=...) with more of both."
        )
    return table, diagnostics
