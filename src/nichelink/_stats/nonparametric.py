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


def rank_pvalues(x: Array | None, Y: Array, has_classes: bool) -> Array:
    """Run Wilcoxon's signed-rank or rank-sum test, or Spearman's, on each column."""
    if x is not None and not has_classes:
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


def permutation_pvalues(x: Array | None, Y: Array, test: Array, n_permutations: int, seed: int) -> tuple[Array, Array]:
    """Test each set of columns by its largest |t|, on the patients who have all of them.

    `test` numbers each column's set, in ascending order. Returns each column's set's p-value, and its own statistic.
    """
    if x is not None:
        x, Y = np.sort(x, kind="stable"), Y[np.argsort(x, kind="stable")]
    starts = np.flatnonzero(np.diff(test, prepend=-1))
    complete = np.repeat(np.logical_and.reduceat(~np.isnan(Y), starts, axis=1), np.diff([*starts, len(test)]), axis=1)
    pvalues, statistics = np.full((2, Y.shape[1]), np.nan)
    # Sets with as many patients of each outcome share their arrangements.
    outcomes = np.sort(np.where(complete, 0 if x is None else x[:, None], np.inf), axis=0)
    batches = list(_alike(outcomes.T))
    for columns in with_progress(batches, len(batches), "Permutations"):
        if (n := int(complete[:, columns[0]].sum())) < 2:
            continue
        values = Y[:, columns].T[complete[:, columns].T].reshape(-1, n).T
        real = np.ones(n) if x is None else outcomes[:n, columns[0]]
        versions, exact = _arrangements(None if x is None else real, n, n_permutations, seed)
        # The correlation ranks the versions as t does.
        values = values if x is None else values - values.mean(axis=0)
        values = values * ratio(1.0, np.linalg.norm(values, axis=0), 0)
        statistics[columns] = np.abs(real @ values)
        sets = np.flatnonzero(np.diff(test[columns], prepend=-1, append=-1))
        for run in chunks(len(sets) - 1, _VALUES_PER_CHUNK / len(versions) / np.diff(sets).max()):
            edges = sets[run.start : run.stop + 1]
            part = slice(edges[0], edges[-1])
            observed, null = (
                np.maximum.reduceat(np.abs(each @ values[:, part]), edges[:-1] - edges[0], axis=-1)
                for each in (real, versions)
            )
            found = permutation_pvalue(observed, null)
            # A full enumeration holds the real outcome already, so it is not added again.
            found = (found * (len(null) + 1) - 1) / len(null) if exact else found
            pvalues[columns[part]] = np.repeat(found, np.diff(edges))
    return pvalues, statistics
