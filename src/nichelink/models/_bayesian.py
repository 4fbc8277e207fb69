"""What the models that sample a posterior share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from nichelink._utils.checks import require_count
from nichelink._utils.types import Array
from nichelink.models._base import Model, Report
from nichelink.models._context import Context

_INTERVAL_ENDS = (0.025, 0.975)
_REPORTED_CHAINS = 4
"""The fewest chains behind a posterior that is reported, so that R-hat can tell when they disagree."""
_MIN_DRAWS = 4
"""R-hat splits each chain, and needs two draws in each half."""


class Bayesian(Model):
    """A model that predicts the mean of its posterior draws."""

    many_classes = False
    has_random_effects = True
    n_chains: int
    n_warmup: int
    n_draws: int
    n_divergences_: float = np.nan

    def interval(
        self,
        X: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        images: ArrayLike | None = None,
    ) -> Array:
        """Return rows × the ends of the 95% posterior interval of :meth:`response`."""
        values = self._features(X)
        return self._interval(values, self._context(len(values), groups, coordinates, images))

    def for_posterior(self) -> Self:
        """Return an unfitted copy with enough chains.

        :meta private:
        """
        return clone(self).set_params(n_chains=max(_REPORTED_CHAINS, self.n_chains))

    @abstractmethod
    def summary(self, feature_names: Sequence[str], group_names: Sequence[str] = ()) -> pd.DataFrame:
        """Return each term's posterior mean, 95% interval, R-hat and effective sample size."""

    @abstractmethod
    def _draws(self, X: Array, context: Context) -> Array:
        """Return rows × posterior draws of the response."""

    def _check_settings(self) -> None:
        require_count("n_chains", self.n_chains, 1)
        require_count("n_warmup", self.n_warmup)
        require_count("n_draws", self.n_draws, _MIN_DRAWS)

    def _respond(self, X: Array, context: Context) -> Array:
        return self._draws(X, context).mean(axis=1)

    def _interval(self, X: Array, context: Context) -> Array:
        return np.quantile(self._draws(X, context), _INTERVAL_ENDS, axis=1).T

    def _report(self, X: Array, context: Context, explain: bool) -> Report:
        report = super()._report(X, context, explain)
        return report._replace(interval=self._interval(X, context), n_divergences=self.n_divergences_)
