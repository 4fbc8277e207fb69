"""Rank and permutation tests on one value per patient.

`x` is each patient's outcome. Where it is None, the values are each patient's own difference or slope, and the test
asks whether they centre on zero.
"""

from collections.abc import Iterator
from itertools import combinations, permutations, product
from math import comb, factorial

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._stats.correlation import spearman
from nichelink._stats.resampling import permutation_pvalue
from nichelink._stats.robust import Adjuster, regress
from nichelink._utils.groups import group_rows, ratio
from nichelink._utils.parallel import chunks, with_progress
from nichelink._utils.types import Array

_VALUES_PER_CHUNK = 4_000_000


def _alike(keys: Array) -> Iterator[Array]:
    """Yield the positions of each set of equal rows."""
    codes, distinct = pd.factorize(np.array([row.tobytes() for row in keys], object))
    return map(group_rows(codes, len(distinct)).of, range(len(distinct)))


def _has_ties(values: Array) -> Array:
    return (np.diff(np.sort(values, axis=0), axis=0) == 0).any(axis=0)


def rank_pvalues(x: Array | None, Y: Array) -> Array:
    """Run Wilcoxon's signed-rank or rank-sum test, or Spearman's, on each column."""
    if x is not None and not np.isin(x, (0, 1)).all():
        rho, df = spearman(x, Y), (~np.isnan(Y)).sum(axis=0) - 2
        return 2 * stats.t.sf(np.abs(rho) * np.sqrt(ratio(df, 1 - rho**2, np.inf)), df)
    # SciPy picks one method for a whole array, so it gets only columns that have the same sizes and ties.
    # Sorting moves each column's NaN to its end.
    samples = (
        [np.sort(np.where(Y == 0, np.nan, Y), axis=0)]
        if x is None
        else [np.sort(Y[x == side], axis=0) for side in (0, 1)]
    )
    sizes = np.column_stack([(~np.isnan(sample)).sum(axis=0) for sample in samples])
    tied = _has_ties(np.abs(samples[0]) if x is None else Y)
    pvalues = np.ones(Y.shape[1])
    for columns in _alike(np.column_stack([sizes, tied])):
        if sizes[columns[0]].all():
            given = [sample[:n, columns] for sample, n in zip(samples, sizes[columns[0]], strict=True)]
            if x is None and tied[columns[0]] and len(given[0]) <= 13:
                # SciPy would enumerate the signs too, but far more slowly.
                ranks = np.sign(given[0]) * stats.rankdata(np.abs(given[0]), axis=0)
                pvalues[columns] = permutation_pvalues(None, ranks, np.arange(len(columns)), 2**13, 0)[0]
            else:
                pvalues[columns] = (stats.wilcoxon if x is None else stats.mannwhitneyu)(*given, axis=0).pvalue
    return pvalues


def adjusted_rank_pvalues(target: Array, Y: Array, others: list[Array]) -> Array:
    """Take the other columns out, rank what is left, and regress those ranks (Hodges and Lehmann's aligned ranks)."""
    seen = ~np.isnan(Y.T)
    adjuster = Adjuster(seen.astype(np.float64), others)
    left = np.where(seen, adjuster.residuals(np.nan_to_num(Y.T)), np.nan)
    if np.ptp(target) == 0:  # a test of differences against zero
        ranks = np.sign(left) * stats.rankdata(np.abs(left), axis=1, nan_policy="omit")
    else:
        ranks = stats.rankdata(left, axis=1, nan_policy="omit")
    return regress(np.nan_to_num(ranks), stats.rankdata(target), adjuster).pvalue


def _arrangements(x: Array | None, n: int, n_permutations: int, seed: int) -> tuple[Array, bool]:
    """Return versions × patients of a sorted outcome or of signs, and whether those are all that there are."""
    rng = np.random.default_rng(seed)
    if x is None:
        if 2**n <= n_permutations:
            return np.array(list(product((1.0, -1.0), repeat=n))), True
        return rng.choice([-1.0, 1.0], (n_permutations, n)), False
    n_low = int((x == x[0]).sum())
    if len(np.unique(x)) == 2 and comb(n, n_low) <= n_permutations:
        lows = np.array(list(combinations(range(n), n_low)))
        versions = np.full((len(lows), n), x[-1])
        np.put_along_axis(versions, lows, x[0], axis=1)
        return versions, True
    if n < 20 and factorial(n) <= n_permutations:
        return np.array(list(permutations(x))), True
    return rng.permuted(np.tile(x, (n_permutations, 1)), axis=1), False


def _adjusted_arrangements(
    x: Array | None, covariates: Array, n_permutations: int, seed: int
) -> tuple[Array, Array, Array]:
    """Return the outcome's own part, its versions × patients, and the matrix that takes the covariates out.

    Only what the covariates leave of the outcome is moved between patients, and then they are taken out again
    (Smith's scheme; Winkler et al. 2014, NeuroImage 92:381).
    """
    rng = np.random.default_rng(seed)
    n = len(covariates)
    take_out = np.eye(n) - covariates @ np.linalg.pinv(covariates)
    own = take_out @ (np.ones(n) if x is None else x)
    versions = np.tile(own, (n_permutations, 1))
    versions = versions * rng.choice([-1.0, 1.0], versions.shape) if x is None else rng.permuted(versions, axis=1)
    return _at_length_one(own), _at_length_one(versions @ take_out), take_out


def _at_length_one(rows: Array) -> Array:
    return ratio(rows, np.linalg.norm(rows, axis=-1, keepdims=True), 0)


def permutation_pvalues(
    x: Array | None, Y: Array, test: Array, n_permutations: int, seed: int, covariates: Array | None = None
) -> tuple[Array, Array]:
    """Test each set of columns by its largest |t|, on the patients who have all of them.

    `test` numbers each column's set, in ascending order. Returns each column's set's p-value, and its own statistic.
    """
    if x is not None:
        order = np.argsort(x, kind="stable")
        x, Y = x[order], Y[order]
        covariates = None if covariates is None else covariates[order]
    starts = np.flatnonzero(np.diff(test, prepend=-1))
    complete_in_set = np.logical_and.reduceat(~np.isnan(Y), starts, axis=1)
    complete = np.repeat(complete_in_set, np.diff([*starts, len(test)]), axis=1)
    pvalues, statistics = np.full((2, Y.shape[1]), np.nan)
    # Sets with as many patients of each outcome share their arrangements. With covariates, it takes the same patients.
    outcomes = np.sort(np.where(complete, 0 if x is None else x[:, None], np.inf), axis=0)
    batches = list(_alike(outcomes.T if covariates is None else complete.T))
    for columns in with_progress(batches, len(batches), "Permutations"):
        patients = complete[:, columns[0]]
        if (n := int(patients.sum())) < 2:
            continue
        values = Y[:, columns].T[complete[:, columns].T].reshape(-1, n)
        outcome = None if x is None else outcomes[:n, columns[0]]
        if covariates is None:
            real = np.ones(n) if outcome is None else outcome
            versions, exact = _arrangements(outcome, n, n_permutations, seed)
            values = values if x is None else values - values.mean(axis=1, keepdims=True)
        else:
            real, versions, take_out = _adjusted_arrangements(outcome, covariates[patients], n_permutations, seed)
            values, exact = values @ take_out, False
        # The correlation ranks the versions as t does.
        values = _at_length_one(values).T
        statistics[columns] = np.abs(real @ values)
        pvalues[columns] = _max_t_pvalues(real, versions, values, test[columns], exact)
    return pvalues, statistics


def _max_t_pvalues(real: Array, versions: Array, values: Array, test: Array, exact: bool) -> Array:
    """Return, for each column, how often a version's largest statistic in its set reaches the real one."""
    pvalues = np.empty(values.shape[1])
    sets = np.flatnonzero(np.diff(test, prepend=-1, append=-1))
    for some in chunks(len(sets) - 1, _VALUES_PER_CHUNK / len(versions) / np.diff(sets).max()):
        edges = sets[some.start : some.stop + 1]
        part = slice(edges[0], edges[-1])
        observed, null = (
            np.maximum.reduceat(np.abs(each @ values[:, part]), edges[:-1] - edges[0], axis=-1)
            for each in (real, versions)
        )
        found = permutation_pvalue(observed, null)
        if exact:  # A full enumeration holds the real outcome already, so it is not added again.
            found = (found * (len(null) + 1) - 1) / len(null)
        pvalues[part] = np.repeat(found, np.diff(edges))
    return pvalues
