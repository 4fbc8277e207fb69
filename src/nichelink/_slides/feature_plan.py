"""A region table's features, and how each piece of the cohort computes them."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink._data.calls import marker_columns, read_calls
from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.discs import EDGE_FACTOR
from nichelink._data.factors import Factor, Labels, factor
from nichelink._data.feature_names import as_var, describe_expression, describe_family
from nichelink._data.labeling import Labeling
from nichelink._data.niches import FittedRcns
from nichelink._data.parents import Parents
from nichelink._data.precision import BACKGROUND, EXPECTED, N_CELLS
from nichelink._data.regions import Regions
from nichelink._slides.expression import Expression
from nichelink._slides.infiltration import Infiltration
from nichelink._slides.structure_counts import StructureCounts
from nichelink._spatial.chance import Chance, Dealing, Null
from nichelink._spatial.edge_factors import FAMILIES_WITH_EDGES, edge_factors
from nichelink._spatial.families import CLUSTER_SCORE_RADII, FAMILIES
from nichelink._spatial.sums import RegionSums
from nichelink._utils.checks import require_room
from nichelink._utils.groups import indicator
from nichelink._utils.types import Array

_BYTES_PER_NAME = 400
_MISSING = np.full((1, 1, 1, 1), np.nan)
_TALLIES = ("count", "proportion", "subpopulation", "rcn")
"""The families that count stray cells too."""


@dataclass(frozen=True, kw_only=True)
class FeaturePlan:
    """The families, and all that must be the same in every piece."""

    radii: dict[str, Array]
    """Of each family that follows from the sums. A graph is one radius, which is NaN."""
    names: dict[str, list[str]]
    """Of each kind of label that a family is indexed by."""
    labeling: Labeling
    parents: Parents | None
    compartment_key: str | None
    compartments: list[str]
    rcn_key: str
    fitted: FittedRcns | None
    null: Null
    expression: Expression | None
    structures: StructureCounts | None
    infiltration: Infiltration | None

    @property
    def families(self) -> list[str]:
        """All of them, in the order of ``var``."""
        return [*self.radii, *self.beside_sums]

    @property
    def beside_sums(self) -> list[str]:
        """The families that `more_columns` computes."""
        plans = {"expression": self.expression, "structures": self.structures, "infiltration": self.infiltration}
        return [name for name, plan in plans.items() if plan is not None]

    @property
    def layers(self) -> list[str]:
        """The names of the arrays that `compute` returns after the values."""
        layers = [N_CELLS, EXPECTED, BACKGROUND] if "near" in self.radii else [N_CELLS]
        return [*layers, EDGE_FACTOR] if self._with_edges else layers

    @property
    def _with_edges(self) -> list[str]:
        """The families whose discs may reach outside the tissue. A graph has no discs."""
        return [name for name in FAMILIES_WITH_EDGES if name in self.radii and not np.isnan(self.radii[name]).any()]

    def _reach(self, name: str) -> Array:
        """Return the radii at which a family looks."""
        if name == "cluster_score":
            return CLUSTER_SCORE_RADII
        return self.radii[name] if FAMILIES[name].axes == "pair and radius" else np.empty(0)

    @property
    def measured_radii(self) -> Array:
        """The radii of all families together. The sums take at least one."""
        radii = np.unique(np.concatenate([[], *(self._reach(name) for name in self.radii)]))
        return radii if len(radii) else np.ones(1)

    @property
    def edge_radii(self) -> list[float]:
        """The radii that a window must have room for."""
        return [self._reach(name)[-1] for name in self.radii if FAMILIES[name].needs == "window"]

    @property
    def areas(self) -> Literal["none", "even", "by place"]:
        """How the families need a window's area to be shared among its cells."""
        if self.compartments and ("density" in self.radii or self.edge_radii):
            return "by place"
        return "even" if "density" in self.radii or self.structures is not None else "none"

    @property
    def needs_2d(self) -> str:
        """The first family that does."""
        return next((f"The family {name!r}" for name in self.families if FAMILIES[name].needs != "nothing"), "")

    def describe(self) -> pd.DataFrame:
        """Return ``var``, once it is clear that there is room for it."""
        most = 0 if self.expression is None else len(self.expression.markers) * len(self.names["cluster"])
        most += sum(prod(self._shape(name)) for name in self.radii)
        require_room(_BYTES_PER_NAME * most, "The feature table", "Use fewer labels, radii, markers or families")
        families = [
            describe_family(name, self.names[FAMILIES[name].labels], radii) for name, radii in self.radii.items()
        ]
        if self.expression is not None:
            families.append(describe_expression(self.names["cluster"], self.expression.markers, self.expression.scale))
        families += [plan.describe() for plan in (self.structures, self.infiltration) if plan is not None]
        return as_var(families)

    def labels(self, cohort: Cohort) -> Labels:
        """Return a piece's labels, split by any compartments."""
        labels = self.labeling.of(cohort)
        if self.compartment_key is None:
            return labels
        return labels.split(_in_levels(cohort, self.compartment_key, self.compartments))

    def per_cell(self, cohort: Cohort) -> dict[str, Any]:
        """Return what else the families need of a piece's cells."""
        values: dict[str, Any] = {}
        if self.parents is not None:
            values["parent"] = self.parents.of_cells(self.labeling.of(cohort).members)
        if self.compartment_key is not None:
            values["compartment"] = _in_levels(cohort, self.compartment_key, self.compartments).codes
        if "marker" in self.names:
            calls = read_calls(cohort.adata, marker_columns(cohort.adata, self.names["marker"]))
            values["marker"] = sparse.csr_array(calls)
        if "rcn" in self.names:
            if self.fitted is None:
                rcns = _in_levels(cohort, self.rcn_key, self.names["rcn"])
            else:
                rcns = self.fitted.named(self.fitted.assign(cohort, self.labeling.cluster_key, self.labeling.states))
            values["rcn"] = indicator(rcns.codes, len(rcns.names))
        return values

    def compute(self, sums: RegionSums) -> list[Array]:
        """Return regions × features of the values, and of each layer."""
        dealing = Dealing(1 if self.parents is None else len(self.parents.names), len(self.compartments), self.null)
        region, with_strays = Chance(sums.in_tissue, dealing), Chance(sums, dealing)
        # `near` takes a pass for each radius, so it is spared the hundred that `cluster_score` adds.
        dealt = [name for name in self.radii if FAMILIES[name].uses_parents or name == "contact"]
        at_own_radii = region
        if dealt and "cluster_score" in self.radii:
            radii = np.unique(np.concatenate([self.radii[name] for name in dealt]))
            at_own_radii = Chance(replace(sums.in_tissue, radii=radii, correction="none"), dealing)

        widths = [prod(self._shape(name)) for name in self.radii]
        dtypes = [np.float64] + [np.float32] * len(self.layers)
        tables = [np.empty((sums.n_regions, sum(widths)), dtype) for dtype in dtypes]
        for name, (start, stop) in zip(self.radii, pairwise(accumulate(widths, initial=0)), strict=True):
            family, source = FAMILIES[name], at_own_radii if name in dealt else region
            if name in _TALLIES:
                source = with_strays
            assert family.compute is not None and family.weigh is not None
            arrays = [family.compute(source), family.weigh(source)]
            if "near" in self.radii:
                arrays += [source.near.expected, source.near.background] if name == "near" else [_MISSING] * 2
            if self._with_edges:
                arrays.append(edge_factors(name, source, self.radii[name]) if name in self._with_edges else _MISSING)
            for table, values in zip(tables, arrays, strict=True):
                columns = table[:, start:stop].reshape(len(table), *self._shape(name))
                columns[...] = self._own_features(name, values, source.sums.radii)
        return tables

    def more_columns(self, cohort: Cohort, members: sparse.csr_array, regions: Regions) -> list[Array]:
        """Return what `compute` does, for the families that don't follow from the sums."""
        blocks = []
        if self.expression is not None:
            blocks.append(self.expression.compute(cohort, members, regions.cells))
        if self.structures is not None:
            blocks.append(self.structures.compute(cohort, regions))
        if self.infiltration is not None:
            blocks.append(self.infiltration.compute(cohort, regions.cells, regions.outlines))
        values, n_cells = blocks[0] if len(blocks) == 1 else map(np.hstack, zip(*blocks, strict=True))
        missing = np.broadcast_to(np.float32(np.nan), values.shape)
        return [values.astype(np.float64, copy=False), n_cells.astype(np.float32), *[missing] * (len(self.layers) - 1)]

    def _shape(self, name: str) -> tuple[int, int, int]:
        """Return the centres, neighbours and radii of a family's features, which ``var`` lists in that order."""
        family = FAMILIES[name]
        n_labels = len(self.names[family.labels])
        n_neighbors = 1 if family.axes == "label" else max(n_labels - (not family.has_self_pairs), 0)
        return n_labels, n_neighbors, len(self.radii[name]) if family.axes == "pair and radius" else 1

    def _own_features(self, name: str, values: Array, measured: Array) -> Array:
        """Keep a family's own features of what broadcasts to regions × centres × neighbours × radii."""
        n_labels, n_neighbors, n_radii = self._shape(name)
        values = values[:, :n_labels, :n_labels]
        if values.shape[-1] > n_radii:
            values = values[..., np.searchsorted(measured, self.radii[name])]
        if not FAMILIES[name].has_self_pairs and values.shape[2] > 1:
            values = values[:, ~np.eye(n_labels, dtype=bool)].reshape(len(values), n_labels, n_neighbors, -1)
        return values


def _in_levels(cohort: Cohort, key: str, names: list[str]) -> Factor:
    """Read a column with the levels of the whole cohort."""
    own = factor(column(cohort.adata, key))
    position = np.append(pd.Index(names).get_indexer(own.names), -1).astype(np.int32)
    return Factor(position[own.codes], names)
