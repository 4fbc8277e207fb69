"""Models with fixed effects only."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import get_tags

from nichelink._stats.scaling import Scaling
from nichelink._utils.types import Array
from nichelink.models._base import Context, Explanation, Model, Task, by_permutation, from_contributions
from nichelink.models._opls import OPLS, OPLSDA


def leaf_size(n_rows: int) -> int:
    """Return LightGBM's usual 20 rows per leaf, or fewer for a table so small that this would allow no split."""
    return int(np.clip(n_rows // 6, 1, 20))


class _Wrapped(Model):
    """A model that hands its work to another scikit-learn estimator."""

    estimator_: Any

    def _inputs(self, X: Array) -> Array:
        return X

    def _respond(self, X: Array, context: Context | None = None) -> Array:
        if not self._classifies():
            return np.asarray(self.estimator_.predict(self._inputs(X)), np.float64).reshape(len(X))
        if hasattr(self.estimator_, "predict_proba"):
            probabilities = np.asarray(self.estimator_.predict_proba(self._inputs(X)), np.float64)
            return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
        margins = expit(self.estimator_.decision_function(self._inputs(X)))
        return margins if margins.ndim == 1 else margins / margins.sum(axis=1, keepdims=True)


class LightGBM(Model):
    """Gradient-boosted trees from LightGBM, the melanoma paper's classifier.

    Parameters
    ----------
    task
        ``"classification"`` or ``"regression"``.
    n_estimators
        The number of trees.
    params
        Any other LightGBM parameters. By default each tree sees 80% of the rows and of the features.
    random_state
        The seed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> nl.models.LightGBM().fit(X, X[:, 0] > 0).explain(X).values.shape
    (200, 3)
    """

    def __init__(
        self,
        task: Task = "classification",
        n_estimators: int = 100,
        params: Mapping[str, Any] | None = None,
        random_state: int = 0,
    ) -> None:
        self.task, self.n_estimators, self.params, self.random_state = task, n_estimators, params, random_state

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        import lightgbm

        params: dict[str, Any] = {"objective": "binary" if self._classifies() else "regression"}
        if self._classifies() and len(self.classes_) > 2:
            params = {"objective": "multiclass", "num_class": len(self.classes_)}
        params |= {
            "min_data_in_leaf": leaf_size(len(X)),
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "feature_fraction": 0.8,
        }
        params |= {
            "seed": self.random_state,
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        self.booster_ = lightgbm.train(params | dict(self.params or {}), lightgbm.Dataset(X, y), self.n_estimators)

    def _respond(self, X: Array, context: Context) -> Array:
        return np.asarray(self.booster_.predict(X, num_threads=1))

    def _explain(self, X: Array) -> Explanation:
        return from_contributions(np.asarray(self.booster_.predict(X, pred_contrib=True, num_threads=1)), X.shape[1])


class XGBoost(_Wrapped):
    """Gradient-boosted trees from XGBoost. Needs the extra ``xgboost``.

    Parameters
    ----------
    task
        ``"classification"`` or ``"regression"``.
    n_estimators
        The number of trees.
    params
        Any other XGBoost parameters. By default, trees are four deep, and see 80% of the rows and of the features.
    random_state
        The seed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> nl.models.XGBoost().fit(X, X[:, 0] > 0).predict([[2, 0, 0]]).tolist()
    [True]
    """

    _needs = (("xgboost", "xgboost"),)

    def __init__(
        self,
        task: Task = "classification",
        n_estimators: int = 100,
        params: Mapping[str, Any] | None = None,
        random_state: int = 0,
    ) -> None:
        self.task, self.n_estimators, self.params, self.random_state = task, n_estimators, params, random_state

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        import xgboost

        params = {
            "learning_rate": 0.1,
            "max_depth": 4,
            "subsample": 0.8,
            "colsample_bytree": 0.8,
            "n_jobs": 1,
            **(self.params or {}),
        }
        kind = xgboost.XGBClassifier if self._classifies() else xgboost.XGBRegressor
        self.estimator_ = kind(n_estimators=self.n_estimators, random_state=self.random_state, **params).fit(X, y)

    def _explain(self, X: Array) -> Explanation:
        import xgboost

        return from_contributions(
            self.estimator_.get_booster().predict(xgboost.DMatrix(X, nthread=1), pred_contribs=True), X.shape[1]
        )


class _Standardised(_Wrapped):
    """Missing values take the training mean."""

    scaling_: Scaling

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        self.scaling_ = Scaling.of(X)
        self.estimator_ = self._build().fit(self._inputs(X), y.astype(int) if self._classifies() else y)

    @abstractmethod
    def _build(self) -> Any: ...

    def _inputs(self, X: Array) -> Array:
        return self.scaling_.apply(X)


class RandomForest(_Standardised):
    """A random forest from scikit-learn. Its SHAP values add up to the probability.

    Parameters
    ----------
    task
        ``"classification"`` or ``"regression"``.
    n_estimators
        The number of trees.
    params
        Any other parameters of the forest. By default a leaf has at least three rows.
    random_state
        The seed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> nl.models.RandomForest().fit(X, X[:, 0] > 0).predict([[2, 0, 0]]).tolist()
    [True]
    """

    _class_link = "identity"
    holds_gil = True

    def __init__(
        self,
        task: Task = "classification",
        n_estimators: int = 200,
        params: Mapping[str, Any] | None = None,
        random_state: int = 0,
    ) -> None:
        self.task, self.n_estimators, self.params, self.random_state = task, n_estimators, params, random_state

    def _build(self) -> Any:
        kind = RandomForestClassifier if self._classifies() else RandomForestRegressor
        params = {"min_samples_leaf": 3, "max_features": "sqrt" if self._classifies() else 1 / 3, **(self.params or {})}
        return kind(self.n_estimators, random_state=self.random_state, **params)

    def _explain(self, X: Array) -> Explanation:
        import shap

        explainer = shap.TreeExplainer(self.estimator_)
        values, base = (
            explainer.shap_values(self._inputs(X), check_additivity=False),
            np.ravel(explainer.expected_value),
        )
        if len(base) > 2:
            return Explanation(values, np.tile(base, (len(X), 1)))
        return Explanation(values[..., 1] if values.ndim == 3 else values, np.full(len(X), base[-1]))


class Linear(_Standardised):
    """Logistic regression with a ridge penalty on standardised features, or ridge regression for a number.

    Parameters
    ----------
    task
        ``"classification"`` or ``"regression"``.
    penalty
        The weight of the squared coefficients.
    random_state
        Unused: the fit has no randomness.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> nl.models.Linear().fit(X, X[:, 0] > 0).predict([[2, 0, 0]]).tolist()
    [True]
    """

    def __init__(self, task: Task = "classification", penalty: float = 1.0, random_state: int = 0) -> None:
        self.task, self.penalty, self.random_state = task, penalty, random_state

    def _build(self) -> Any:
        if not self._classifies():
            return Ridge(self.penalty)
        model = LogisticRegression(max_iter=2000)
        # scikit-learn 1.10 replaces C by its inverse, alpha.
        strength = {"alpha": self.penalty} if "alpha" in model.get_params() else {"C": 1 / self.penalty}
        return model.set_params(**strength)

    def _explain(self, X: Array) -> Explanation:
        return _explain_linear(self._inputs(X), self.estimator_.coef_, self.estimator_.intercept_)


def _explain_linear(centred: Array, coefficients: Array, intercept: Array) -> Explanation:
    terms = np.column_stack([np.atleast_2d(coefficients), np.ravel(intercept)])
    return from_contributions(np.column_stack([centred, np.ones(len(centred))])[:, None] * terms, centred.shape[1])


class OPLSModel(_Standardised):
    """OPLS behind the interface of the other models."""

    many_classes = False

    def __init__(self, task: Task = "classification", n_orthogonal: int = 2, random_state: int = 0) -> None:
        self.task, self.n_orthogonal, self.random_state = task, n_orthogonal, random_state

    def _build(self) -> Any:
        return (OPLSDA if self._classifies() else OPLS)(self.n_orthogonal)

    def _explain(self, X: Array) -> Explanation:
        output = self.estimator_.decision_function if self._classifies() else self.estimator_.predict
        at_zero = output(np.zeros((1, X.shape[1])))
        scale = self.estimator_.log_odds_scale_ if self._classifies() else 1
        return _explain_linear(self._inputs(X), self.estimator_.coef_ * scale, at_zero)


class AnyEstimator(_Standardised):
    """A user's scikit-learn estimator behind the interface of the other models. It gets the features unscaled."""

    _class_link = "identity"

    def __init__(self, estimator: Any, task: Task = "classification", random_state: int = 0) -> None:
        self.estimator, self.task, self.random_state = estimator, task, random_state

    def _build(self) -> Any:
        estimator = clone(self.estimator)
        unseeded = [
            name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, self.random_state))

    def _inputs(self, X: Array) -> Array:
        return X if get_tags(self.estimator).input_tags.allow_nan else np.where(np.isnan(X), self.scaling_.mean, X)

    def _explain(self, X: Array) -> Explanation:
        return by_permutation(self._respond, X, self.scaling_.mean, self.random_state)
