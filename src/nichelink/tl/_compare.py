"""Which features differ with an outcome."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.covariates import independent_covariates
from nichelink._data.features import Features, name_features
from nichelink._data.inputs import Inputs, Selection, read_inputs
from nichelink._fitting.rows import warn_if_underpowered
from nichelink._results.keys import check_key
from nichelink._results.tests import CompareParams, CompareRecord
from nichelink._results.writing import write
from nichelink._stats.comparison import FORMULAS, Adjustment, Comparison, Method, adjust, structure_of
from nichelink._stats.outcomes import Classes
from nichelink._stats.resampling import as_seed
from nichelink._utils.checks import listing, require_choice, require_count, require_room, warn
from nichelink._utils.groups import group_means, ratio
from nichelink._utils.parallel import serial_blas, with_progress
from nichelink._utils.types import Array, Data, Mask, Seed, Transform, Unit

_MAX_CLASSES = 30


def compare(
    data: Data,
    outcome: str,
    *,
    method: Method = "mixed",
    covariates: Sequence[str] = (),
    adjustment: Adjustment = "bh",
    min_patients: int | None = None,
    n_permutations: int = 10_000,
    max_t: bool = False,
    n_shuffles: int = 0,
    layer: str | None = None,
    use_rep: str | None = None,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    reference: object = None,
    transform: Transform = "auto",
    unit: Unit = "patient",
    rng: Seed = 0,
    table_key: str | None = None,
    key_added: str = "compare",
    copy: bool = False,
) -> "Data | None":
    """Test each feature for a difference between groups, or for a trend with a number.

    With several groups, each is compared with the reference. See :doc:`/methods/compare`.

    Parameters
    ----------
    data
        A region or cell table.
    outcome
        An ``obs`` column or a ``var`` name. Rows without it are dropped.
    method
        ``"mixed"``: a linear mixed model, by REML with Satterthwaite's degrees of freedom. ``"wilcoxon"``: a rank test
        on patient means. ``"permutation"``: a test that moves whole patients. All pair when the design does.
    covariates
        ``obs`` columns to adjust the mixed model for.
    adjustment
        ``"bh"`` (Benjamini–Hochberg) or ``"bonferroni"``, across all features and contrasts.
    min_patients
        A feature seen in fewer patients of either group gets no p-value. For a number, it takes one more in all.
        By default three, or two if a group has only two.
    n_permutations
        For ``"permutation"``. When there are no more arrangements than this, all are tried and the test is exact.
    max_t
        For ``"permutation"``: test each pair of labels once across its radii, and report its strongest radius.
    n_shuffles
        Check the calibration, by running the comparison this often on shuffled patient labels.
        See :func:`~nichelink.pl.calibration_check`.
    layer
        Read this layer instead of ``X``.
    use_rep
        Read the features from this key of ``obsm``, such as ``"neighborhoods"``.
    mask_obs
        The rows to use: booleans, or the name of such a column.
    mask_var
        The features to use: booleans, the name of such a column, or a list of features.
        By default, all but control probes.
    reference
        The baseline class, by default the first. Positive effects point away from it.
    transform
        ``"log1p"`` or ``"none"``. By default, log(1 + x) for features that nichelink recorded as counts.
    unit
        ``"row"`` treats rows as independent, as the papers do. That overstates the evidence: use it only to compare.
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
    Writes ``uns[key_added]``, which :func:`~nichelink.get.tests` reads.

    Examples
    --------
    >>> nl.tl.compare(tiles, "response", covariates=["age"])
    >>> nl.get.tests(tiles, "compare")["contrast"][0]
    'responder vs non-responder'
    """
    cohort = Cohort(data, table_key)
    selection = Selection(
        layer=layer,
        use_rep=use_rep,
        mask_obs=mask_obs,
        mask_var=mask_var,
        transform=transform,
        unit=unit,
        covariates=covariates,
    )
    check_key(data, table_key, key_added, CompareRecord, [outcome, *selection.named_entries()])
    require_choice("method", method, get_args(Method))
    require_choice("adjustment", adjustment, get_args(Adjustment))
    require_count("min_patients", 2 if min_patients is None else min_patients, 2)
    require_count("n_permutations", n_permutations)
    require_count("n_shuffles", n_shuffles)
    if len(covariates) and method != "mixed":
        raise ValueError(f"The {method} test can't adjust for covariates. Use method='mixed', or leave them out.")
    if max_t and method != "permutation":
        raise ValueError("`max_t` is a permutation test. Pass method='permutation'.")
    inputs = read_inputs(cohort, outcome, selection, reference)
    target, classes = inputs.outcome, inputs.outcome.classes
    if len(classes) > _MAX_CLASSES:
        raise ValueError(
            f"{outcome!r} has {len(classes):,} classes, over {_MAX_CLASSES}. If it is a number, convert it."
        )
    seed = as_seed(rng)
    rng = np.random.default_rng(seed)
    if method == "permutation":
        require_room(8 * n_permutations * target.n_patients, "The permutations", "Lower `n_permutations`")
    if method != "mixed":
        warn_if_underpowered(target)
    if min_patients is None:
        sizes = list(target.patients_per_class()) if isinstance(target, Classes) else [target.n_patients - 1]
        min_patients = int(np.clip(min(sizes), 2, 3))
    comparison = Comparison(
        inputs.features.values,
        independent_covariates(inputs.covariates, target.columns(), f"the outcome {outcome!r}"),
        method,
        min_patients,
        n_permutations,
        _radius_sets(inputs.features) if max_t else None,
        int(rng.integers(2**63)),
    )
    with serial_blas():
        tables = comparison.run(target)
        rates, histogram = _calibrate(comparison, inputs, n_shuffles, rng) if n_shuffles else (None, None)

    spread = pd.DataFrame(inputs.features.values).std().to_numpy()
    for level, table in enumerate(tables, 1):
        table["contrast"] = target.contrasts(outcome)[level - 1]
        table["standardized"] = table["effect"] * (1 if classes else target.y.std()) * ratio(1.0, spread)
        table["fold_change"] = _fold_change(inputs, level, table["effect"].to_numpy()) if classes else np.nan
    tests = pd.concat([_one_row_per_test(name_features(table, inputs.features), comparison) for table in tables])
    tests["padj"] = adjust(tests["pvalue"].to_numpy(), adjustment)
    if tests["pvalue"].isna().all():
        warn(f"No feature could be tested: {listing(tests['reason'].unique())}. Only effects are reported.")
    params = CompareParams(
        **vars(inputs.params),
        method=method,
        model=FORMULAS[structure_of(target)] if method == "mixed" else None,
        adjustment=adjustment,
        min_patients=min_patients,
        n_permutations=n_permutations if method == "permutation" else None,
        max_t=max_t,
        n_shuffles=n_shuffles,
        rng=seed,
    )
    record = CompareRecord(params=params, tests=tests, false_positive_rates=rates, null_pvalues=histogram)
    return write(data, table_key, key_added, record, copy=copy)


def _radius_sets(features: Features) -> Array:
    """Give the features that differ only in their radius one number."""
    described = features.described
    if "radius" not in described or "neighbor" not in described:
        raise ValueError("`max_t` needs features at several radii, from nl.tl.region_features or nl.tl.neighborhoods.")
    keys = [key for key in ("family", "center", "neighbor", "compartment") if key in described]
    alone = np.where(described["radius"].isna(), described.index, -1)
    return described.groupby([*keys, alone], observed=True, dropna=False, sort=False).ngroup().to_numpy()


def _one_row_per_test(table: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    if comparison.sets is not None:
        strength = table.get("statistic", table["pvalue"]).fillna(-1)
        table = table.loc[strength.groupby(comparison.sets).idxmax()]
    return table.drop(columns="statistic", errors="ignore")


def _fold_change(inputs: Inputs, level: int, effect: Array) -> Array:
    """Return 2^effect for log2 features, and the ratio of the groups' means for those known to be amounts."""
    features, n_units = inputs.features, inputs.outcome.n_patients
    amounts = np.flatnonzero(features.is_amount)
    raw = features.values[:, amounts]
    np.expm1(raw, out=raw, where=features.logged[amounts])
    reference, other = (
        pd.DataFrame(group_means(raw, np.where(inputs.outcome.y == side, inputs.outcome.patient, -1), n_units))
        .mean()
        .to_numpy()
        for side in (0, level)
    )
    change = np.exp2(np.where(features.is_log2, effect, np.nan))
    change[amounts] = ratio(other, reference)
    return change


def _calibrate(
    comparison: Comparison, inputs: Inputs, n_shuffles: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Shuffle whole patients even when rows are the unit, since the check is there to show what that costs."""
    real = replace(inputs.outcome, patient=inputs.patients.codes.astype(np.intp))
    rates, histogram = [], np.zeros(20, np.int64)
    for _ in with_progress(range(n_shuffles), n_shuffles, "Shuffles"):
        tables = comparison.run(replace(inputs.outcome, y=real.shuffled(rng).y))
        pvalues = pd.concat([_one_row_per_test(table, comparison)["pvalue"] for table in tables]).dropna()
        rates.append((pvalues <= 0.05).mean())
        histogram += np.bincount(np.searchsorted(np.arange(1, 20) / 20, pvalues), minlength=20)
    return np.array(rates), histogram
