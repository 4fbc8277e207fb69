"""Models that hand their work to a scikit-learn estimator, which may be the user's own."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.utils import get_tags

from nichelink._stats.scaling import Scaling
from nichelink._utils.types import Array
from nichelink.models._base import Model, Report, Task
from nichelink.models._context import Context
from nichelink.models._explanations import MAX_PERMUTED_FEATURES, Explanation, by_permutation


class Wrapped(Model):
    """A model whose fit leaves a scikit-learn estimator in `estimator_`."""

    estimator_: Any

    def _inputs(self, X: Array) -> Array:
        """Return the features as the estimator takes them."""
        return X

    def _respond(self, X: Array, context: Context | None = None) -> Array:
        inputs = self._inputs(X)
        if not self._classifies():
            return np.asarray(self.estimator_.predict(inputs), np.float64).reshape(len(X))
        probabilities = np.asarray(self.estimator_.predict_proba(inputs), np.float64)
        return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


class Standardised(Wrapped):
    """A model of standardised features, in which a missing value takes the training mean."""

    scaling_: Scaling

    @abstractmethod
    def _build(self) -> Any:
        """Return the unfitted estimator."""

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        self.scaling_ = Scaling.of(X)
        target = y.astype(int) if self._classifies() else y
        self.estimator_ = self._build().fit(self._inputs(X), target)

    def _inputs(self, X: Array) -> Array:
        return self.scaling_.apply(X)


class AnyEstimator(Standardised):
    """A user's scikit-learn estimator behind the interface of the other models. It gets the features unscaled."""

    max_explained_features = MAX_PERMUTED_FEATURES
    _class_link = "identity"

    def __init__(self, estimator: Any, task: Task = "classification", random_state: int = 0) -> None:
        self.estimator = estimator
        self.task = task
        self.random_state = random_state

    def _check_settings(self) -> None:
        """Leave the estimator to check its own."""

    def _build(self) -> Any:
        estimator = clone(self.estimator)
        settings = estimator.get_params()
        unseeded = [name for name in settings if name.endswith("random_state") and settings[name] is None]
        return estimator.set_params(**dict.fromkeys(unseeded, self.random_state))

    def _inputs(self, X: Array) -> Array:
        if get_tags(self.estimator).input_tags.allow_nan:
            return X
        return np.where(np.isnan(X), self.scaling_.mean, X)

    def _only_ranks(self) -> bool:
        """Tell whether the fitted classifier lacks probabilities. Some, such as a stack, gain them only by fitting."""
        return self._classifies() and not hasattr(self.estimator_, "predict_proba")

    def _respond(self, X: Array, context: Context | None = None) -> Array:
        if not self._only_ranks():
            return super()._respond(X, context)
        # Squashing the margins puts the boundary at 0.5, where the other models have it. It makes no probabilities.
        scores = expit(self.estimator_.decision_function(self._inputs(X)))
        return scores if scores.ndim == 1 else scores / scores.sum(axis=1, keepdims=True)

    def _explain(self, X: Array) -> Explanation:
        return by_permutation(self._respond, X, self.scaling_.mean, self.random_state)

    def _report(self, X: Array, context: Context, explain: bool) -> Report:
        report = super()._report(X, context, explain)
        return report._replace(has_probabilities=False) if self._only_ranks() else report
