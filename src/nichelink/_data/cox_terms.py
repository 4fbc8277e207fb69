"""The terms of a Cox model, with one value per patient: a predictor, covariates, the batch and strata."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.batches import with_batches
from nichelink._data.columns import column
from nichelink._data.covariates import covariate_values, independent_covariates, level_column_name
from nichelink._data.factors import Factor, factor
from nichelink._data.inputs import Selection
from nichelink._data.outcomes import as_outcome
from nichelink._stats.cox_table import PER_SD, PER_UNIT
from nichelink._stats.outcomes import Outcome
from nichelink._stats.scaling import Scaling
from nichelink._utils.checks import as_list, listing
from nichelink._utils.groups import cross_counts, first_rows, group_means, is_constant_within
from nichelink._utils.types import Array

_MAX_CLASSES = 30
_MAX_STRATA = 100
_LEAST_UNEXPLAINED = 1e-9


class Units(NamedTuple):
    """The rows in use, and what they are pooled into: patients, or with ``unit="row"`` themselves."""

    rows: Array
    codes: Array
    patients: Factor

    @property
    def first(self) -> Array:
        """Each unit's first position among the rows."""
        return first_rows(self.codes, int(self.codes.max()) + 1)

    def means(self, values: Array) -> Array:
        """Average the rows of each unit."""
        return group_means(values, self.codes, int(self.codes.max()) + 1)

    def commonest(self, codes: Array) -> Array:
        """Return the code that most of each unit's rows have."""
        return cross_counts(self.codes, int(self.codes.max()) + 1, codes, int(codes.max()) + 1).argmax(axis=1)

    def require_one_class(self, key: str, codes: Array, cure: str) -> None:
        """Refuse classes that differ within a unit."""
        if not is_constant_within(codes, self.codes):
            differs = pd.Series(codes).groupby(self.patients.categorical(), observed=True).nunique() > 1
            raise ValueError(f"{key!r} differs within the patients {listing(differs.index[differs])}. {cure}")


def read_strata(adata: AnnData, keys: Sequence[str], units: Units) -> Array:
    """Give each unit a code for its combination of the columns' values."""
    strata = np.zeros(len(units.rows), np.intp)
    for key in keys:
        codes, levels = factor(column(adata, key).iloc[units.rows])
        units.require_one_class(key, codes, "A patient must be in one stratum: give each one value, or use `mask_obs`.")
        strata = np.unique(strata * len(levels) + codes, return_inverse=True)[1]
    strata = strata[units.first]
    n_strata = strata.max() + 1
    if keys and (n_strata > _MAX_STRATA or n_strata == len(strata)):
        raise ValueError(
            f"{listing(keys)} gives {n_strata:,} strata for {len(strata):,} patients. Patients are compared within "
            f"their stratum, and the limit is {_MAX_STRATA}. Use fewer classes, or pass a number as a covariate."
        )
    return strata


def read_predictor(adata: AnnData, key: str, reference: object, units: Units) -> Outcome:
    """Read an ``obs`` column as a number, or as classes of patients with the reference first."""
    values = column(adata, key).iloc[units.rows]
    if values.nunique() < 2:
        raise ValueError(f"The predictor {key!r} has only one value, {listing(values.unique())}, in the selected rows.")
    predictor = as_outcome(key, values, units.codes, reference)
    if len(predictor.classes) > _MAX_CLASSES:
        raise ValueError(
            f"The predictor {key!r} has {len(predictor.classes):,} classes, over {_MAX_CLASSES}. Merge some, or make "
            "it numeric and pass no `reference`."
        )
    if predictor.classes:
        cure = "Give each patient one class. To test the shares of a label, use nl.tl.region_features."
        units.require_one_class(key, predictor.y, cure)
    return predictor


def predictor_terms(key: str, classes: Sequence[str], values: Array) -> tuple[Array, pd.DataFrame]:
    """Return a predictor's columns and their names, from each unit's number or position among the classes."""
    if not classes:
        return values[:, None], pd.DataFrame({"term": key, "contrast": [PER_UNIT]})
    columns = (values[:, None] == np.arange(1, len(classes))).astype(np.float64)
    return columns, pd.DataFrame({"term": key, "contrast": [f"{name} vs {classes[0]}" for name in classes[1:]]})


def covariate_terms(adata: AnnData, selection: Selection, rows: Array) -> pd.DataFrame:
    """Return the ``term`` and ``contrast`` of each column that the covariates are coded as, by its name."""
    terms = {}
    for key in as_list(selection.covariates):
        values = covariate_values(adata, key, selection.layer, selection.use_rep).iloc[rows]
        if pd.api.types.is_bool_dtype(values):
            terms[key] = (key, "True vs False")
        elif pd.api.types.is_numeric_dtype(values):
            terms[key] = (key, PER_UNIT if key in adata.obs else PER_SD)
        else:
            reference, *others = factor(values).used().names
            terms |= {level_column_name(key, level): (key, f"{level} vs {reference}") for level in others}
    return pd.DataFrame(list(terms.values()), index=list(terms), columns=["term", "contrast"])


def columns_to_adjust_for(covariates: pd.DataFrame, batch: Array | None, strata: Array, units: Units) -> Array:
    """Return each unit's covariates, and then the batches that those and the strata don't already tell."""
    in_stratum = _stratum_columns(strata)
    known = covariates.to_numpy(np.float64)
    if in_stratum.size:
        independent_covariates(pd.DataFrame(units.means(known), columns=covariates.columns), in_stratum, "the strata")
    with_strata = with_batches(np.hstack([in_stratum[units.codes], known]), batch)
    return units.means(with_strata[:, in_stratum.shape[1] :])


def require_distinct(key: str, columns: Array, adjusted_for: Array, strata: Array) -> None:
    """Refuse a predictor of which some contrast follows from what the model adjusts for."""
    others = np.hstack([_stratum_columns(strata), adjusted_for])
    others, scores = (Scaling.of(each).apply(each) for each in (others, columns))
    unexplained = scores - others @ np.linalg.lstsq(others, scores)[0]
    if np.linalg.eigvalsh(unexplained.T @ unexplained).min() < _LEAST_UNEXPLAINED * len(scores):
        raise ValueError(
            f"The predictor {key!r} is the same for all patients, or follows from the covariates, the strata or the "
            "declared batch, so its effect can't be told from theirs. Leave out the column that duplicates it."
        )


def _stratum_columns(strata: Array) -> Array:
    return (strata[:, None] == np.arange(1, strata.max() + 1)).astype(np.float64)
