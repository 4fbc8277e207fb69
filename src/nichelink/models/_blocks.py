"""What the linear models of small cohorts share: features in blocks, beside covariates that are not shrunk."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import clone

from nichelink._stats.hazards import RiskSets, fit_penalised_cox
from nichelink._stats.scaling import Centred, Scaling
from nichelink._utils.groups import columns_where
from nichelink._utils.types import Array
from nichelink.models._base import Blocks, Model
from nichelink.models._explanations import Explanation, from_coefficients

UNSHRUNK = -1
COVARIATE_PENALTY = 0.1
"""Per standardised covariate in a Cox model. It only keeps the effect of a level without events finite."""

_BEYOND_RANGE = 1.0
"""In SDs: how far a new value may lie outside those in training. A rare feature would otherwise decide a patient."""


class Columns(NamedTuple):
    """The training rows, centred."""

    features: Array
    covariates: Array
    block: Array
    """Each feature's."""


class BlockModel(Model):
    """A linear model. `coef_` and `intercept_` act on the centred columns, with a row for each output."""

    pools_patients = True
    takes_survival = True
    blocks: Sequence[int] | None
    coef_: Array
    intercept_: Array

    def with_blocks(self, blocks: Blocks) -> Self:
        """Return an unfitted copy that knows its columns, unless the user has described them.

        :meta private:
        """
        settings = {name: value for name, value in blocks._asdict().items() if name in self.get_params()}
        return self if self.blocks is not None else clone(self).set_params(**settings)

    def _learn_columns(self, X: Array, as_they_are: Sequence[int] = ()) -> Columns:
        """Learn how to centre the columns, and to standardise all but those of some blocks."""
        block = np.zeros(X.shape[1], np.intp) if self.blocks is None else np.asarray(self.blocks, np.intp)
        if block.shape != X.shape[1:] or block.min() < UNSHRUNK:
            raise ValueError(f"`blocks` must give each of the {X.shape[1]} columns a number from 0, or -1.")
        centred, mean, sd, (lowest, highest) = Centred.of(X)
        scale = np.where(np.equal.outer(as_they_are, block).any(axis=0), 1, sd)
        centred /= scale
        self._scaling = Scaling(mean, scale)
        slack = _BEYOND_RANGE * sd
        self._range = (lowest - slack) / scale, (highest + slack) / scale
        self._is_covariate = block == UNSHRUNK
        features, covariates = columns_where(centred, ~self._is_covariate), columns_where(centred, self._is_covariate)
        return Columns(features, covariates, block[~self._is_covariate])

    def _joined(self, of_features: Array, of_covariates: Array) -> Array:
        """Return outputs × columns of coefficients, from those of the two kinds of column, each × outputs."""
        coefficients = np.empty((len(self._is_covariate), of_features.shape[1]))
        coefficients[~self._is_covariate], coefficients[self._is_covariate] = of_features, of_covariates
        return coefficients.T

    def _centred(self, X: Array) -> Array:
        centred = self._scaling.apply(X)
        lowest, highest = self._range
        return np.minimum(np.maximum(centred, lowest, out=centred), highest, out=centred)  # Faster than np.clip.

    def _linear(self, X: Array) -> Array:
        output = self._centred(X) @ self.coef_.T + self.intercept_
        return output[:, 0] if output.shape[1] == 1 else output

    def _explain(self, X: Array) -> Explanation:
        return from_coefficients(self._centred(X), self.coef_, self.intercept_)


def cox_of_covariates(covariates: Array, sets: RiskSets) -> Array:
    """Return the coefficients of the covariates alone."""
    return fit_penalised_cox(covariates, sets, np.full(covariates.shape[1], COVARIATE_PENALTY)).coefficients
