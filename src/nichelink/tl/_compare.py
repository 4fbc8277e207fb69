"""Which features differ with an outcome."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from nichelink._data.batches import batch_decides, batches_to_adjust_for
from nichelink._data.cohort import Cohort
from nichelink._data.comparisons import set_up_comparison, with_few_classes
from nichelink._data.covariates import independent_covariates
from nichelink._data.findings import findings_of, joined_pvalues, radius_sets
from nichelink._data.inputs import Inputs, Planned, Selection, plan_inputs
from nichelink._data.matrices import FEWEST_GENES
from nichelink._data.pseudobulks import is_pseudobulk
from nichelink._data.streamed import Streamed
from nichelink._fitting.rows import warn_if_underpowered
from nichelink._results.keys import check_key
from nichelink._results.tests import CompareParams, CompareRecord
from nichelink._results.writing import write
from nichelink._stats.comparison import Comparison, Method, add_intervals
from nichelink._stats.contrasts import Term, terms_of
from nichelink._stats.measurements import Measurements
from nichelink._stats.mixed_designs import FORMULAS, structure_of
from nichelink._stats.multiplicity import Adjustment
from nichelink._stats.outcomes import Classes, Outcome
from nichelink._stats.resampling import as_seed
from nichelink._stats.shuffles import summarise_shuffles
from nichelink._utils.checks import listing, require_choice, require_count, require_room, warn
from nichelink._utils.groups import is_constant_within, ratio
from nichelink._utils.parallel import serial_blas
from nichelink._utils.types import Array, Data, Mask, Seed, Transform, Unit


def compare(
    data: Data,
    outcome: str,
    *,
    method: Method = "robust",
    covariates: Sequence[str] = (),
    interaction: str | None = None,
    adjust_for_batch: bool = True,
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

    With several groups, each is compared with the reference. A pair of labels gets one test for all its radii,
    and a label one for all its bands of ``infiltration``. See :doc:`/methods/compare`.

    Parameters
    ----------
    data
        A region or cell table.
    outcome
        An ``obs`` column or a ``var`` name. Rows without it are dropped.
    method
        ``"robust"``: a regression on one value per patient, which weighs patients by their precision, and holds for
        unequal groups and variances. ``"mixed"``: a linear mixed model, as in lmerTest. ``"wilcoxon"``: a rank test.
        ``"permutation"``: a test that moves whole patients. All pair when the design does.
    covariates
        ``obs`` columns or features to adjust for, such as ``["age", "Tumor: proportion"]``.
    interaction
        An ``obs`` column, such as the time point. Test whether the outcome's effect differs between its levels.
    adjust_for_batch
        Adjust for the batch that :func:`~nichelink.pp.setup` declared.
    adjustment
        ``"bh"`` (Benjamini–Hochberg) or ``"bonferroni"``, across all features and contrasts.
    min_patients
        A feature seen in fewer patients of either group gets no p-value. For a number, it takes one more in all.
        By default three, or two if a group has only two.
    n_permutations
        For ``"permutation"``. When there are no more arrangements than this, all are tried and the test is exact.
    max_t
        For ``"permutation"``: join each pair's radii by their largest t, which allows for their correlation.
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
        ``"depth"``, ``"log1p"`` or ``"none"``. By default, raw counts of transcripts are normalised for depth and
        logged, and other features that nichelink recorded as counts get log(1 + x).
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
        for_tests=True,
    )
    check_key(data, table_key, key_added, CompareRecord, [outcome, interaction, *selection.named_entries()])
    require_choice("method", method, get_args(Method))
    require_choice("adjustment", adjustment, get_args(Adjustment))
    require_count("min_patients", 2 if min_patients is None else min_patients, 2)
    require_count("n_permutations", n_permutations)
    require_count("n_shuffles", n_shuffles)
    if max_t and method != "permutation":
        raise ValueError("`max_t` is a permutation test. Pass method='permutation'.")
    planned = plan_inputs(cohort, outcome, selection, reference, also_needed=interaction)
    target = with_few_classes(outcome, planned.outcome)
    if method == "permutation":
        require_room(8 * n_permutations * target.n_patients, "The permutations", "Lower `n_permutations`")
    if method in ("wilcoxon", "permutation"):
        warn_if_underpowered(target)
    if max_t and "radius" not in planned.chosen.described:
        raise ValueError("`max_t` needs features at several radii, from nl.tl.region_features or nl.tl.neighborhoods.")

    _point_to_spatial_de(cohort, planned)

    named = [outcome, interaction, *planned.params.covariates]
    batch = batches_to_adjust_for(cohort, planned.rows, named) if adjust_for_batch else None
    is_confounded = batch_decides(batch, planned.patients, target, outcome)
    adjusted_for = independent_covariates(planned.covariates, target.columns(), f"the outcome {outcome!r}")
    inputs, measurements, columns, terms = set_up_comparison(cohort, planned, adjusted_for, batch, interaction)
    target = inputs.outcome
    seed = as_seed(rng)
    rng = np.random.default_rng(seed)
    sets = radius_sets(inputs.features, without_center=max_t)
    comparison = Comparison(
        features=measurements,
        outcome_name=outcome,
        covariates=columns,
        interaction=terms,
        method=method,
        min_patients=min_patients or _default_min_patients(target),
        n_permutations=n_permutations,
        max_t_sets=sets if max_t else None,
        seed=int(rng.integers(2**63)),
        confounder="the batch" if is_confounded or not adjusted_for.shape[1] else "a covariate",
    )
    with serial_blas():
        tables = _with_effect_sizes(comparison.run(target), inputs, measurements, terms)
        shuffles = _shuffle(comparison, inputs, sets, adjustment, n_shuffles, rng)
    tests, by_radius = findings_of(tables, inputs.features, sets, adjustment, are_joint=max_t)
    if tests["pvalue"].isna().all():
        warn(f"No feature could be tested: {listing(tests['reason'].unique())}. Only effects are reported.")

    params = CompareParams(
        **vars(inputs.params),
        method=method,
        interaction=interaction,
        adjust_for_batch=batch is not None,
        model=FORMULAS[structure_of(target)] if method == "mixed" and interaction is None else None,
        adjustment=adjustment,
        min_patients=comparison.min_patients,
        n_permutations=n_permutations if method == "permutation" else None,
        max_t=max_t,
        n_shuffles=n_shuffles,
        rng=seed,
    )
    record = CompareRecord(params=params, tests=tests, by_radius=by_radius, **shuffles)
    return write(data, table_key, key_added, record, copy=copy)


def _default_min_patients(outcome: Outcome) -> int:
    smallest = outcome.patients_per_class().min() if isinstance(outcome, Classes) else outcome.n_patients - 1
    return int(np.clip(smallest, 2, 3))


def _point_to_spatial_de(cohort: Cohort, planned: Planned) -> None:
    """Warn when cells' own expression is set against where they lie, which leakage from their neighbours follows."""
    name, chosen = planned.params.outcome, planned.chosen
    is_expression = planned.params.use_rep in (None, "X") and "radius" not in chosen.described
    if not is_expression or name not in cohort.adata.obs or planned.outcome.classes or is_pseudobulk(cohort.adata):
        return
    are_genes = chosen.counts is not None or chosen.source.shape[1] >= FEWEST_GENES
    is_of_cells = not is_constant_within(planned.outcome.y, cohort.images.codes[planned.rows])
    if is_of_cells and (are_genes or "dist" in name.casefold()):
        warn(
            f"{name!r} differs between the cells of an image. If it is a distance or a number of neighbours, the hits "
            "will include other cell types' markers, which spill over between touching cells. "
            f"nl.tl.spatial_de(..., along={name!r}) allows for that."
        )


def _with_effect_sizes(
    tables: list[pd.DataFrame], inputs: Inputs, measured: Measurements | Streamed, interaction: list[Term]
) -> list[pd.DataFrame]:
    """Add each effect's interval, and the effect in SDs of its feature, and as a fold change."""
    features, outcome = inputs.features, inputs.outcome
    spread = measured.sd()
    # A number's effect is per unit, and becomes one per SD.
    steps = [1.0 if term.has_two_sides else term.column.std() for term in terms_of(outcome, "")]
    other_steps = [1.0 if term.has_two_sides else term.column.std() for term in interaction] or [1.0]
    for level, (table, step) in enumerate(zip(tables, np.outer(steps, other_steps).ravel(), strict=True), 1):
        add_intervals(table)
        table["standardized"] = table["effect"] * step * ratio(1.0, spread)
        table["fold_change"] = np.nan
        if isinstance(outcome, Classes):
            table["fold_change"] = np.exp2(table["effect"].where(features.is_log2))
            if not interaction and features.is_amount.any():
                table.loc[features.is_amount, "fold_change"] = _ratio_of_means(inputs, measured, level)
    return tables


def _ratio_of_means(inputs: Inputs, measured: Measurements | Streamed, level: int) -> Array:
    """Return the ratio of the groups' mean patient means, for the features known to be amounts."""
    amounts = np.flatnonzero(inputs.features.is_amount)
    if isinstance(measured, Streamed):
        raw: Measurements | Streamed = replace(
            measured, columns=measured.columns[amounts], logged=np.zeros(len(amounts), bool)
        )
    else:
        measured = measured.columns(amounts)
        values = np.expm1(measured.values, out=measured.values.copy(), where=inputs.features.logged[amounts])
        raw = replace(measured, values=values)
    outcome = inputs.outcome

    def mean(code: int) -> Array:
        patients = raw.pooled(np.where(outcome.y == code, outcome.patient, -1), outcome.n_patients)
        return pd.DataFrame(patients.with_gaps()).mean().to_numpy()

    return ratio(mean(level), mean(0))


def _shuffle(
    comparison: Comparison, inputs: Inputs, sets: Array, adjustment: Adjustment, n: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Run the comparison on shuffled outcomes, and return the record's fields."""
    # Whole patients are shuffled even when rows are the unit, since the check is there to show what that costs.
    real = replace(inputs.outcome, patient=inputs.patients.codes.astype(np.intp))
    are_joint = comparison.max_t_sets is not None

    def shuffled_pvalues() -> Array:
        tables = comparison.run(replace(inputs.outcome, y=real.shuffled(rng).y))
        return np.concatenate([joined_pvalues(table, inputs.features, sets, are_joint=are_joint) for table in tables])

    return summarise_shuffles(shuffled_pvalues, n, adjustment)
