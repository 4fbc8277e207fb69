"""The family `expression`: each marker's level in each label of each region."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nichelink._data.calls import CALLS, has_calls
from nichelink._data.cohort import Cohort
from nichelink._data.counts import holds_transcripts
from nichelink._data.factors import Factor
from nichelink._data.feature_sources import flag
from nichelink._data.label_sums import label_sums, with_values
from nichelink._data.labeling import Labeling
from nichelink._data.matrices import row_blocks, stored_matrix
from nichelink._slides.pieces import Slides
from nichelink._spatial.families import Scale
from nichelink._spatial.parts import in_groups
from nichelink._utils.groups import ratio
from nichelink._utils.names import position
from nichelink._utils.types import Array

MIN_CELLS = 5
"""A label with fewer in a region has no expression there."""

MIN_EXPECTED_COUNTS = 5
"""Where a gene should have fewer, a zero tells of the depth and not of the gene."""

_PER_COUNTS = 10_000


@dataclass(frozen=True)
class Expression:
    """What is measured, which must be the same in every piece."""

    layer: str | None
    scale: Scale
    markers: list[str]
    panel: list[str]
    """The variables that every piece has, other than controls. Counts are set against their total."""
    usual: Array | None = None
    """Of counts, labels × markers: each gene's share of each label's counts in the whole cohort."""

    def sums(self, cohort: Cohort, groups: sparse.csr_array) -> tuple[Array, Array]:
        """Return groups × markers of the sums, and of the cells that have a value."""
        columns, place = np.unique(_columns(cohort, self.markers), return_inverse=True)
        sums, n_cells = label_sums(stored_matrix(cohort.adata, self.layer), groups, columns)
        return sums[:, place], n_cells[:, place]

    def depth(self, cohort: Cohort, groups: sparse.csr_array) -> Array:
        """Return groups × 1: the counts of all genes."""
        totals = _row_totals(stored_matrix(cohort.adata, self.layer), np.sort(_columns(cohort, self.panel)))
        return (groups.T @ totals)[:, None]

    def compute(self, cohort: Cohort, members: sparse.csr_array, regions: Factor) -> tuple[Array, Array]:
        """Return regions × (labels × markers) of the values, and of the cells on which each rests."""
        groups = in_groups(members, regions.codes, len(regions.names))
        sums, n_cells = self.sums(cohort, groups)
        has_enough = n_cells >= MIN_CELLS
        if self.usual is None:
            levels = ratio(sums, n_cells)
        else:
            # A ratio of sums has the same mean at any depth. A log with a pseudocount does not.
            depth = self.depth(cohort, groups)
            levels = _PER_COUNTS * ratio(sums, depth)
            # A weight must not follow the value itself, so it rests on the counts that this depth usually gives.
            usual = self.usual.repeat(members.shape[1] // len(self.usual), axis=0)  # for each compartment
            expected = depth * np.tile(usual, (len(regions.names), 1))
            has_enough &= expected >= MIN_EXPECTED_COUNTS
            # The noise of counting adds to that of the cells.
            n_cells = ratio(n_cells * expected, n_cells + expected, 0)
        shape = (len(regions.names), -1)
        return np.where(has_enough, levels, np.nan).reshape(shape), n_cells.reshape(shape)


def _columns(cohort: Cohort, names: list[str]) -> Array:
    return cohort.adata.var_names.get_indexer(names)


def _row_totals(values: Any, columns: Array) -> Array:
    totals = np.zeros(values.shape[0])
    for rows, block in row_blocks(values, np.arange(values.shape[0])):
        counted = block if len(columns) == values.shape[1] else block[:, columns]
        if sparse.issparse(counted):
            counted = with_values(counted, np.nan_to_num(counted.data))
            totals[rows] = counted @ np.ones(len(columns))
        else:
            totals[rows] = np.nansum(counted, axis=1, dtype=np.float64)
    return totals


class _Held(NamedTuple):
    """One piece's matrix."""

    scale: Scale
    variables: list[str]
    controls: list[str]


def has_expression(cohort: Cohort, layer: str | None) -> bool:
    """Tell whether a piece has anything to average."""
    return layer is not None or (len(cohort.adata.var_names) > 0 and cohort.adata.X is not None)


def _survey(cohort: Cohort, layer: str | None) -> _Held:
    adata = cohort.adata
    if not has_expression(cohort, layer):
        raise ValueError(
            f"'expression' needs markers or genes, and the table has no `X`. Name a `layer`, such as {CALLS!r}."
        )
    if not adata.var_names.is_unique:
        raise ValueError("Some variables share a name. Run `var_names_make_unique()` first.")
    values = stored_matrix(adata, layer)
    scale: Scale = "counts" if holds_transcripts(adata, layer) else "intensities"
    if layer == CALLS or values.dtype == bool:
        scale = "calls"
    return _Held(
        scale, list(adata.var_names[has_calls(adata, layer)]), list(adata.var_names[flag(adata.var, "is_control")])
    )


def plan_expression(slides: Slides, layer: str | None, markers: list[str] | None) -> Expression:
    """Find the scale, and the markers that all pieces have."""
    survey = partial(_survey, layer=layer)
    held = slides.map(survey, "Checking slides") if slides.cohort is None else [survey(slides.cohort)]
    if len(scales := {piece.scale for piece in held}) > 1:
        found = " and others ".join(sorted(scales))
        raise ValueError(f"Some slides hold {found}. Name a `layer` that is on one scale in all of them.")
    in_all = set.intersection(*(set(piece.variables) for piece in held))
    shared = [name for name in held[0].variables if name in in_all]
    controls = set().union(*(piece.controls for piece in held))
    panel = [name for name in shared if name not in controls]
    if markers is not None:
        where = "the markers" if len(held) == 1 else "the markers that every slide has"
        exact = (name if name in in_all else shared[position(name, shared, where)] for name in markers)
        chosen = list(dict.fromkeys(exact))
    elif layer == CALLS:
        chosen = [name for name in slides.called_markers() if name in in_all]
    else:
        chosen = panel
    if not chosen:
        raise ValueError("'expression' has no markers: `markers` is empty, or the slides share none. Name some.")
    expression = Expression(layer, scales.pop(), chosen, panel)
    if expression.scale != "counts":
        return expression
    totals = slides.map(partial(_label_totals, expression=expression, labeling=slides.labeling), "Summing counts")
    sums, depth = (np.sum(each, axis=0) for each in zip(*totals, strict=True))
    return replace(expression, usual=ratio(sums, depth, 0))


def _label_totals(cohort: Cohort, expression: Expression, labeling: Labeling) -> tuple[Array, Array]:
    members = labeling.of(cohort).members
    return expression.sums(cohort, members)[0], expression.depth(cohort, members)
