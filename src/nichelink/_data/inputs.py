"""The rows, features and outcome that a model or test reads from a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column, row_values
from nichelink._data.covariates import read_covariates
from nichelink._data.factors import Factor
from nichelink._data.features import Features, feature_source, flag, read_features
from nichelink._data.masks import drop_missing, select_rows
from nichelink._data.outcomes import Outcome, as_outcome
from nichelink._utils.checks import as_list, listing, require_choice, require_key
from nichelink._utils.types import Array, Mask, Transform, Unit


@dataclass(frozen=True)
class Inputs:
    """The selected rows of a table."""

    rows: Array
    features: Features
    outcome: Outcome
    patients: Factor
    covariates: pd.DataFrame
    """Numbers, and 0/1 columns for each level after the first."""
    units: Array
    """Codes of what folds, permutations and bootstraps move whole: patients, or single rows."""
    params: dict[str, Any]

    def take(self, kept: Array) -> "Inputs":
        """Keep some of the rows."""
        if len(kept) == len(self.rows):
            return self
        return replace(
            self,
            rows=self.rows[kept],
            features=replace(self.features, values=self.features.values[kept]),
            outcome=replace(self.outcome, values=self.outcome.values[kept]),
            patients=self.patients.take(kept),
            covariates=self.covariates.iloc[kept],
            units=np.unique(self.units[kept], return_inverse=True)[1],
        )


def read_inputs(
    cohort: Cohort,
    outcome: str,
    *,
    layer: str | None,
    use_rep: str | None,
    mask_obs: Mask,
    mask_var: Mask,
    reference: object,
    transform: Transform,
    unit: Unit,
    covariates: str | Sequence[str] = (),
    families: Sequence[str] | None = None,
) -> Inputs:
    """Read the arguments that all models and tests share."""
    require_choice("unit", unit, ("patient", "row"))
    adata = cohort.adata
    require_key(outcome, [*adata.obs.columns, *adata.var_names], "`obs` or `var_names`")
    if layer is not None and use_rep is not None and outcome in adata.obs:
        raise ValueError("Features come from either `layer` or `use_rep`. Pass only one of them.")
    rows = select_rows(adata, mask_obs)
    values = row_values(adata, outcome, layer).iloc[rows]
    known = drop_missing(values, outcome)
    covariates = as_list(covariates)
    if outcome in covariates:
        raise ValueError(f"The covariate {outcome!r} duplicates the outcome. Leave it out.")
    rows, adjust = read_covariates(adata, rows[known], covariates)
    target = as_outcome(outcome, row_values(adata, outcome, layer).iloc[rows], reference)
    features = read_features(adata, rows, layer, use_rep, mask_var, transform, outcome, families)
    patients = cohort.patients.take(rows)
    params = {
        "outcome": outcome,
        "classes": target.classes,
        "layer": layer,
        "use_rep": use_rep,
        "unit": unit,
        "covariates": covariates,
        "n_missing_outcome": int((~known).sum()),
    }
    units = np.arange(len(rows)) if unit == "row" else patients.codes.astype(np.intp)
    return Inputs(rows, features, target, patients, adjust, units, params)


def reread_inputs(adata: AnnData, rows: Array, entry: Mapping[str, Any], wanted: pd.DataFrame) -> Array:
    """Read a stored model's features and covariates, listed in `wanted`, from this table or another."""
    params, names = entry["params"], wanted["feature"].to_numpy(object)
    is_covariate = flag(wanted, "is_covariate")
    offered = feature_source(adata, params.get("layer"), params.get("use_rep"))[1].index
    if missing := [name for name in names[~is_covariate] if name not in offered]:
        raise ValueError(
            f"{len(missing):,} of the model's features are missing from this table: {listing(missing)}. "
            "Make them with the same labels, radii and families."
        )
    found = read_features(adata, rows, params.get("layer"), params.get("use_rep"), list(names[~is_covariate]), "none")
    X = np.full((len(rows), len(names)), np.nan)
    X[:, ~is_covariate] = found.values[:, pd.Index(found.names).get_indexer(names[~is_covariate])]
    for j in np.flatnonzero(is_covariate):
        key = (
            names[j]
            if names[j] in params["covariates"]
            else next(key for key in params["covariates"] if names[j].startswith(f"{key}: "))
        )
        values = column(adata, key).iloc[rows]
        X[:, j] = (
            values if key == names[j] else np.where(values.isna(), np.nan, f"{key}: " + values.astype(str) == names[j])
        )
    logged = flag(wanted, "logged")
    if (X[:, logged] < 0).any():
        raise ValueError("The model was fitted on counts, but this table has negative values there. Pass raw counts.")
    return np.log1p(X, out=X, where=logged)
