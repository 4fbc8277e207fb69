"""Sums of a large matrix's columns over groups of its rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from scipy import sparse

from nichelink._data.matrices import Block, positions_within, stored_blocks
from nichelink._utils.groups import take_rows
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import with_progress
from nichelink._utils.types import Array

_ROUNDING = 1e-9


class LabelSums(NamedTuple):
    """Groups × columns, in float64. A mean is their ratio."""

    sums: Array
    weights: Array
    """The sum of the memberships of the rows that have a value. It may be a read-only view."""


def label_sums(
    values: Any,
    members: sparse.sparray,
    columns: Array | None = None,
    *,
    prepare: Callable[[Block], Any] | None = None,
) -> LabelSums:
    """Sum each column over each group, leaving out NaN.

    `values` comes from `stored_matrix`. `members` is rows × groups, and may overlap or hold fractions. `columns` are
    ascending positions, by default all. `prepare` returns what is to be summed in place of a block's values.
    """
    members = sparse.csr_array(members)
    columns = np.arange(values.shape[1]) if columns is None else np.asarray(columns)
    sums = np.zeros((members.shape[1], len(columns)))
    missing, has_gaps = np.zeros(sums.shape), False  # Zeros take no memory until they are written.
    rows = np.flatnonzero(np.diff(members.indptr))
    run, own = None, members
    for block in with_progress(stored_blocks(values, rows, columns), None, "Summing"):
        if block.rows != run:  # Blocks of columns all have the same rows.
            run, own = block.rows, take_rows(members, block.rows).astype(np.float64, copy=False)
        across = positions_within(columns, block.columns)
        part = block.values if prepare is None else prepare(block)
        if across.stop - across.start < part.shape[1]:
            part = part[:, columns[across] - block.columns.start]

        if not sparse.issparse(part):
            # Whole numbers may be too large for float32.
            part = np.ascontiguousarray(part, np.float32 if np.can_cast(part.dtype, np.float32) else np.float64)
            has_gaps |= _add_dense_rows(sums, missing, across.start, own.indptr, own.indices, own.data, part)
            continue
        is_gap = np.isnan(part.data)
        if is_gap.any():
            has_gaps = True
            _add_product(missing[:, across], own, with_values(part, is_gap))
            part = with_values(part, np.where(is_gap, 0, part.data))
        _add_product(sums[:, across], own, part)

    totals = np.bincount(members.indices, members.data, members.shape[1]).astype(np.float64)[:, None]
    if not has_gaps:
        return LabelSums(sums, np.broadcast_to(totals, sums.shape))
    weights = totals - missing
    return LabelSums(sums, np.where(weights > _ROUNDING * totals, weights, 0))


def with_values(block: Any, stored: Array) -> Any:
    """Return a block with other values in place of its stored ones."""
    if not sparse.issparse(block):
        return stored
    kind = sparse.csr_array if block.format == "csr" else sparse.csc_array
    return kind((stored, block.indices, block.indptr), shape=block.shape)


def _add_product(total: Array, members: Any, part: Any) -> None:
    """Add ``members.T @ part`` for a sparse block. It is the larger, so it is the one that is never converted."""
    if part.format == "csr":
        _add_rows(total, members.indptr, members.indices, members.data, part.indptr, part.indices, part.data)
        return
    product = (part.T @ members).T.tocoo()
    total[product.row, product.col] += product.data


@kernel(allocates=False)
def _add_rows(
    total: Array, member_starts: Array, groups: Array, weights: Array, starts: Array, columns: Array, values: Array
) -> None:
    """Add each sparse row to its groups' totals. SciPy's product would first count its own entries, and list them."""
    for row in range(len(starts) - 1):
        for membership in range(member_starts[row], member_starts[row + 1]):
            group, weight = groups[membership], weights[membership]
            for entry in range(starts[row], starts[row + 1]):
                total[group, columns[entry]] += weight * values[entry]


@kernel(allocates=False)
def _add_dense_rows(
    total: Array, missing: Array, first_column: int, member_starts: Array, groups: Array, weights: Array, values: Array
) -> bool:
    """Add each row to its groups' totals, or for NaN its weight to `missing`. Tell whether there was any NaN."""
    has_gaps = False
    first, columns = uint64(first_column), range(uint64(values.shape[1]))
    for row in range(uint64(len(values))):
        for membership in range(uint64(member_starts[row]), uint64(member_starts[row + uint64(1)])):
            group, weight, n_gaps = uint64(groups[membership]), weights[membership], 0
            for column in columns:
                value = values[row, column]
                total[group, first + column] += 0.0 if np.isnan(value) else weight * value
                n_gaps += np.isnan(value)
            if n_gaps:
                has_gaps = True
                for column in columns:
                    missing[group, first + column] += weight if np.isnan(values[row, column]) else 0.0
    return has_gaps
