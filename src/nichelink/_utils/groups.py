"""Rows grouped by integer codes: images, regions or patients."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array


class Groups(NamedTuple):
    """Group g holds ``rows[offsets[g]:offsets[g + 1]]``, in their first order."""

    rows: Array
    offsets: Array

    def of(self, group: int) -> Array:
        """Return one group's rows."""
        return self.rows[self.offsets[group] : self.offsets[group + 1]]

    def cut(self, groups: slice) -> "Groups":
        """Return a run of the groups."""
        offsets = self.offsets[groups.start : groups.stop + 1]
        return Groups(self.rows[offsets[0] : offsets[-1]], offsets - offsets[0])


def group_rows(codes: Array, n_groups: int) -> Groups:
    """Group rows by their code, leaving out those coded -1."""
    return Groups(*_counting_sort(codes.astype(np.int32, copy=False), n_groups))


@kernel()
def _counting_sort(codes: Array, n_groups: int) -> tuple[Array, Array]:
    offsets = np.zeros(n_groups + 1, np.int64)
    previous, length = -1, 0
    for code in codes:  # By runs, since adding to one counter over and over makes each step wait for the last.
        if code != previous:
            offsets[previous + 1] += length
            previous, length = code, 0
        length += 1
    offsets[previous + 1] += length
    offsets[0] = 0
    cursor = np.empty(n_groups, np.int64)
    for group in range(n_groups):
        cursor[group] = offsets[group]
        offsets[group + 1] += offsets[group]
    rows = np.empty(offsets[n_groups], np.int64)
    for row, code in enumerate(codes):
        if code >= 0:
            rows[cursor[code]] = row
            cursor[code] += 1
    return rows, offsets


def indicator(codes: Array, n_groups: int) -> sparse.csr_array:
    """Return the rows × groups matrix with a one at each row's code, and an empty row for -1."""
    coded = codes >= 0
    offsets = np.arange(len(codes) + 1, dtype=np.int32)
    if not coded.all():
        codes = codes[coded]
        np.cumsum(coded, out=offsets[1:])
    columns = codes.astype(np.int32)
    return sparse.csr_array((np.ones(len(columns), np.int8), columns, offsets), shape=(len(coded), n_groups))


def one_group(n_rows: int) -> sparse.csr_array:
    """Return the indicator matrix of a group that holds every row."""
    return indicator(np.zeros(n_rows, np.int8), 1)


def take_rows(values: Any, rows: Array | slice) -> Any:
    """Return some rows of an array or a sparse matrix. A run of them is not copied."""
    if not sparse.issparse(values):
        return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)
    if not isinstance(rows, slice):
        if values.nnz != values.shape[0] or np.diff(values.indptr).max(initial=1) > 1:
            return values[rows]
        # Each row has one entry, which SciPy would spend most of its time on finding out.
        entries = values.data.take(rows), values.indices.take(rows), np.arange(len(rows) + 1, dtype=values.indptr.dtype)
        return sparse.csr_array(entries, (len(rows), values.shape[1]))
    offsets = values.indptr[rows.start : rows.stop + 1]
    stored, shape = slice(offsets[0], offsets[-1]), (len(offsets) - 1, values.shape[1])
    return sparse.csr_array((values.data[stored], values.indices[stored], offsets - offsets[0]), shape)


def group_sums(values: Array, codes: Array, n_groups: int, weights: Array | None = None) -> Array:
    """Sum the rows of `values` within each group, in float64."""
    if values.ndim == 1 and weights is None and len(codes) and codes.min() >= 0:
        return np.bincount(codes, values, n_groups)
    members = indicator(codes, n_groups)
    if weights is not None:
        members.data = weights[codes >= 0]
    return members.T @ values.astype(np.float64, copy=False)


def group_means(values: Array, codes: Array, n_groups: int) -> Array:
    """Average the rows of `values` within each group, skipping NaN."""
    seen = ~np.isnan(values)
    return ratio(group_sums(np.where(seen, values, 0), codes, n_groups), group_sums(seen, codes, n_groups))


def cross_counts(rows: Array, n_rows: int, columns: Array, n_columns: int) -> Array:
    """Count each combination of two codes, of which none is -1."""
    return np.bincount(rows.astype(np.int64) * n_columns + columns, minlength=n_rows * n_columns).reshape(n_rows, -1)


def renumber(codes: Array) -> Array:
    """Count the codes that occur from 0, in their order. None may be -1."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def first_rows(codes: Array, n_groups: int) -> Array:
    """Return each group's first row. Every group must have one."""
    first, starts = np.zeros(n_groups + 1, np.int64), np.flatnonzero(run_starts(codes))[::-1]
    first[codes[starts]] = starts  # Of repeated assignments, the last holds.
    return first[:-1]


def is_constant_within(values: Array, codes: Array) -> bool:
    """Tell whether all rows of each group share one value."""
    one_value = np.zeros(int(codes.max()) + 1, values.dtype)
    one_value[codes] = values
    return bool((one_value[codes] == values).all())


def run_starts(*columns: Array) -> Array:
    """Mark each row that differs from the one before. In sorted rows, these few show every combination."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def columns_where(X: Array, mask: Array) -> Array:
    """Return some columns, without a copy if they lie side by side."""
    chosen = np.flatnonzero(mask)
    if len(chosen) and chosen[-1] - chosen[0] < len(chosen):
        return X[:, chosen[0] : chosen[-1] + 1]
    return X.take(chosen, axis=1)


def ratio(numerator: Array | float, denominator: Array | float, fill: float = np.nan) -> Array:
    """Divide, giving `fill` where the denominator is not positive."""
    out = np.full(np.broadcast(numerator, denominator).shape, fill, np.float64)
    return np.divide(numerator, denominator, out=out, where=np.greater(denominator, 0))


def weighted_mean(values: Array, weights: Array) -> Array:
    """Average along the last axis, giving NaN where all weights are zero."""
    return ratio(np.vecdot(values, weights), weights.sum(axis=-1))


def centred_within(values: Array, codes: Array) -> Array:
    """Move each group's mean of each column to that of all rows."""
    overall = group_means(values, np.zeros_like(codes), 1)
    return values - group_means(values, codes, int(codes.max()) + 1)[codes] + overall


def equal_bins(values: Array, n_bins: int) -> Array:
    """Code values in equally full bins, from 0 for the lowest. Equal values share a bin, and a gap gets -1."""
    ordered = np.sort(values[~np.isnan(values)])
    # Whole positions, so that rounding never moves a value that lies exactly on a cut.
    cuts = ordered[(len(ordered) - 1) * np.arange(1, n_bins) // n_bins] if len(ordered) else ordered
    return np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
