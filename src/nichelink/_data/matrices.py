"""Read a large matrix a block at a time, whether it is dense or sparse, in memory, in a file or in Dask.

A block may share memory with the user's matrix, so never write to it. A sparse block is sized by its stored values,
so it may be far too large to make dense.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from nichelink._results.tables import TableLike
from nichelink._utils.checks import require_key
from nichelink._utils.parallel import chunks, weighted_chunks
from nichelink._utils.types import Array

_VALUES_PER_BLOCK = 2**22
_MOST_PASSES = 8
"""Rows of a matrix that is stored by column cost a pass over all of it, so an eighth of them is gathered at once."""

_PLACES_SAMPLED = 16
_VALUES_PER_PLACE = 2**15
FEWEST_GENES = 100
_BRIGHT = 30
"""Whole numbers in a panel smaller than a gene panel, with a median this high, are rounded intensities."""


class Block(NamedTuple):
    """A run of whole rows, or of whole columns."""

    rows: slice
    columns: slice
    values: Any


def stored_matrix(adata: TableLike, layer: str | None) -> Any:
    """Return ``X`` or a layer without reading it. It has a shape and a dtype, and the functions here read the rest."""
    if layer is not None:
        require_key(layer, [name for name in adata.layers if name is not None], "`layers`")
    values = adata.X if layer is None else adata.layers[layer]
    if values is None:
        raise ValueError("The table has no `X`. Say where the features are with `use_rep` or `layer`.")
    return values.tocsr() if sparse.issparse(values) and values.format not in ("csr", "csc") else values


def is_dask(values: Any) -> bool:
    """Tell whether Dask has yet to compute a matrix, without importing Dask."""
    return hasattr(type(values), "__dask_graph__")


def is_sparse(values: Any) -> bool:
    """Tell whether a matrix's blocks are sparse."""
    if is_dask(values):
        return bool(sparse.issparse(values._meta))  # Dask's documented stand-in for a chunk
    return sparse.issparse(values) or isinstance(values, CSRDataset | CSCDataset)


def has_rows_at_hand(values: Any) -> bool:
    """Tell whether reading a few scattered rows costs no more than those rows."""
    return isinstance(values, np.ndarray) or (sparse.issparse(values) and values.format == "csr")


def stored_blocks(values: Any, rows: Array | None = None, columns: Array | None = None) -> Iterator[Block]:
    """Yield a matrix in the order in which it is stored, which is the cheapest way to see it all.

    A block that holds none of some ascending `rows` or `columns` is skipped. The others come whole.
    """
    n_rows, n_columns = values.shape
    by_column = _is_by_column(values)
    wanted = columns if by_column else rows
    for run in _runs(values):
        within = slice(0, 1) if wanted is None else positions_within(wanted, run)
        if within.start == within.stop:
            continue
        read = _read_run(values, run, by_column)
        whole = Block(slice(0, n_rows), run, read) if by_column else Block(run, slice(0, n_columns), read)
        if not is_dask(values):
            yield whole
            continue
        # A chunk may be much larger than a block.
        computed = read.compute()
        if sparse.issparse(computed):
            computed = computed.asformat("csc" if by_column else "csr")
        for part in stored_blocks(computed):
            yield Block(_moved(part.rows, whole.rows.start), _moved(part.columns, whole.columns.start), part.values)


def _read_run(values: Any, run: slice, by_column: bool) -> Any:
    """Return some of the rows, or of the columns, in which a matrix is stored."""
    if not sparse.issparse(values) or values.format not in ("csr", "csc"):
        return values[:, run] if by_column else values[run]
    # Copying the stored stretch is several times faster than SciPy's slicing, which tests each entry twice.
    starts = values.indptr[run.start : run.stop + 1]
    stored = slice(starts[0], starts[-1])
    shape = (values.shape[0], len(starts) - 1) if by_column else (len(starts) - 1, values.shape[1])
    return type(values)((values.data[stored].copy(), values.indices[stored].copy(), starts - starts[0]), shape=shape)


def positions_within(ascending: Array, run: slice) -> slice:
    """Return the part of some ascending positions that lies in a run."""
    return slice(*np.searchsorted(ascending, [run.start, run.stop]).tolist())


def read_rows(values: Any, rows: Array, columns: Array | None = None) -> sparse.csr_array | Array:
    """Return some rows, and perhaps only some columns, in the stored dtype. Sparse values stay sparse.

    The positions of both ascend.
    """
    columns = np.arange(values.shape[1]) if columns is None else columns
    if isinstance(values, np.ndarray):
        return _cut(np.asarray(values), rows, columns)
    if sparse.issparse(values) and values.format == "csr" and len(columns) == values.shape[1]:
        return sparse.csr_array(values[rows])

    shape = (len(rows), len(columns))
    parts = read_parts(values, rows, columns)
    if not is_sparse(values):
        found = np.empty(shape, values.dtype)
        for part in parts:
            found[part.rows, part.columns] = part.values
        return found
    if 0 in shape:
        return sparse.csr_array(shape, dtype=values.dtype)
    stack = sparse.hstack if _is_by_column(values) else sparse.vstack
    return sparse.csr_array(stack([part.values for part in parts]))


def read_dense(values: Any, rows: Array | None, columns: Array, dtype: Any = None) -> Array:
    """Return some columns as a new array, for all rows or some. The positions may come in any order."""
    wanted = [np.arange(values.shape[0]) if rows is None else np.asarray(rows), np.asarray(columns, np.intp)]
    for axis, positions in enumerate(wanted):
        if (positions[1:] <= positions[:-1]).any():
            wanted[axis], places = np.unique(positions, return_inverse=True)
            return read_dense(values, wanted[0], wanted[1], dtype).take(places, axis=axis)

    found = np.empty((len(wanted[0]), len(wanted[1])), dtype or values.dtype)
    for part in read_parts(values, *wanted):
        found[part.rows, part.columns] = part.values.toarray() if sparse.issparse(part.values) else part.values
    return found


def row_blocks(values: Any, rows: Array) -> Iterator[tuple[slice, sparse.csr_array | Array]]:
    """Yield runs of `rows`, whose positions ascend, with their values. Each takes little memory."""
    columns = np.arange(values.shape[1])
    if has_rows_at_hand(values):
        per_row = values.nnz / max(1, values.shape[0]) if sparse.issparse(values) else values.shape[1]
        for some in chunks(len(rows), _VALUES_PER_BLOCK / max(1, per_row)):
            yield some, read_rows(values, rows[some])
        return
    if not _is_by_column(values):
        for part in read_parts(values, rows, columns):
            yield part.rows, sparse.csr_array(part.values) if sparse.issparse(part.values) else part.values
        return
    n_passes = min(_MOST_PASSES, len(_runs(values)))
    for some in chunks(len(rows), np.ceil(values.shape[0] / n_passes)):
        for block in stored_blocks(read_rows(values, rows[some])):
            yield _moved(block.rows, some.start), block.values


def each_column(values: Any, columns: Array) -> Iterator[tuple[int, Array]]:
    """Yield the position and all values of each of some ascending columns."""
    rows = np.arange(values.shape[0])
    # Each batch costs a pass over a matrix that is stored by row.
    size = values.shape[1] / _MOST_PASSES if is_sparse(values) else _MOST_PASSES * _VALUES_PER_BLOCK / max(1, len(rows))
    for part in chunks(len(columns), size):
        batch: Any = read_rows(values, rows, columns[part])
        batch = batch.tocsc() if sparse.issparse(batch) else batch
        for place, column in enumerate(columns[part].tolist()):
            yield column, batch[:, [place]].toarray()[:, 0] if sparse.issparse(batch) else batch[:, place]


def holds_counts(values: Any) -> bool:
    """Tell raw counts from intensities, calls and normalised values, by a sample from all over the matrix."""
    if values.dtype == bool or 0 in values.shape:
        return False
    sample = _sample(values)
    sample = sample[np.isfinite(sample) & (sample != 0)]
    if not len(sample) or sample.min() < 0 or sample.max() <= 1 or (sample != np.floor(sample)).any():
        return False
    return bool(values.shape[1] >= FEWEST_GENES or np.median(sample) < _BRIGHT)


def _sample(values: Any) -> Array:
    """Return some of the stored values."""
    if is_dask(values):
        by_column = _is_by_column(values)
        runs = _runs(values)
        ends_and_middle = [runs[i] for i in sorted({0, len(runs) // 2, len(runs) - 1})]
        return np.concatenate(
            [_sample((values[:, run] if by_column else values[run]).compute()) for run in ends_and_middle]
        )
    if is_sparse(values):
        stored = values.data if sparse.issparse(values) else values.group["data"]
        runs = chunks(stored.shape[0], _VALUES_PER_PLACE)
    else:
        stored = values
        runs = chunks(values.shape[0], _VALUES_PER_PLACE / values.shape[1])
    spread = runs[:: 1 + len(runs) // _PLACES_SAMPLED]
    return np.concatenate([np.zeros(0), *(np.asarray(stored[run]).ravel() for run in spread)])


def _is_by_column(values: Any) -> bool:
    if is_dask(values):
        return bool(values.numblocks[1] > 1 and values.numblocks[0] == 1)
    return getattr(values, "format", None) == "csc"


def _runs(values: Any) -> list[slice]:
    """Cut the axis along which a matrix is stored."""
    if is_dask(values):
        ends = np.cumsum([0, *values.chunks[_is_by_column(values)]])
        return [slice(start, stop) for start, stop in pairwise(np.unique(ends).tolist())]
    if is_sparse(values):
        offsets = values.indptr if sparse.issparse(values) else values.group["indptr"][...]
        return weighted_chunks(offsets, _VALUES_PER_BLOCK)
    return chunks(values.shape[0], _VALUES_PER_BLOCK / max(1, values.shape[1]))


def read_parts(values: Any, rows: Array, columns: Array) -> Iterator[Block]:
    """Yield what each block holds of some ascending rows and columns, with its place among those."""
    for block in stored_blocks(values, rows, columns):
        down, across = positions_within(rows, block.rows), positions_within(columns, block.columns)
        if down.start < down.stop and across.start < across.stop:
            own_rows, own_columns = rows[down] - block.rows.start, columns[across] - block.columns.start
            yield Block(down, across, _cut(block.values, own_rows, own_columns))


def _cut(values: Any, rows: Array, columns: Array) -> Any:
    """Take some ascending rows and columns of a matrix in memory, without a copy of an axis that is kept whole."""
    if len(columns) < values.shape[1]:
        if not sparse.issparse(values):
            return values[np.ix_(rows, columns)]
        values = values[:, columns]
    return values[rows] if len(rows) < values.shape[0] else values


def _moved(run: slice, by: int) -> slice:
    return slice(run.start + by, run.stop + by)
