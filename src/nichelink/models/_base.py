"""What the predictive models share: scikit-learn's interface, groups, and explanations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nichelink._utils.checks import require_choice
from nichelink._utils.groups import group_means
from nichelink._utils.types import Array

Task = Literal["classification", "regression"]
Link = Literal["identity", "logit", "probit"]

MAX_PERMUTED_FEATURES = 300


def _require_module(module: str, extra: str) -> None:
    """Import a library that an extra installs."""
    try:
        import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This model needs {module}, from the extra `{extra}`. Run pip install "nichelink[{extra}]" or, in a '
            f'checkout, pip install ".[{extra}]".'
        ) from error


class Context(NamedTuple):
    """Where rows come from. Levels that the fit has not seen get codes above those that it has."""

    groups: Array
    """Rows × groupings."""
    image: Array
    coordinates: Array

    def offsets(self) -> Array:
        """Return each row's position from the middle of its image."""
        return self.coordinates - group_means(self.coordinates, self.image, self.image.max() + 1)[self.image]


class Explanation(NamedTuple):
    """SHAP values: with `base`, each row's add up to the fixed part of the model's output, on the scale of its link."""

    values: Array
    """Rows × features, and × classes if there are more than two."""
    base: Array


class Model(BaseEstimator, ABC):
    """A model of classes or of a number, chosen by `task`. Subclasses fit on codes and plain arrays."""

    task: Task
    random_state: int
    many_classes: ClassVar[bool] = True
    has_random_effects: ClassVar[bool] = False
    holds_gil: ClassVar[bool] = False
    """Whether fits need processes, instead of threads, to run side by side."""
    _needs: ClassVar[tuple[tuple[str, str], ...]] = ()
    _class_link: ClassVar[Link] = "logit"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=self.many_classes)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _classifies(self) -> bool:
        return self.task == "classification"

    @property
    def link(self) -> Link:
        """The scale of the SHAP values."""
        return self._class_link if self._classifies() else "identity"

    def check_installed(self) -> None:
        """Raise if the model's library is missing."""
        for module, extra in self._needs:
            _require_module(module, extra)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        images: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X
            Rows × features. Missing values are allowed.
        y
            Classes or numbers.
        groups
            For mixed models, each row's level of one grouping, or a column for each of several.
        coordinates
            For spatial models, each row's x and y.
        images
            For spatial models, each row's image. Coordinates are compared only within one.
        """
        self._fit(*self._prepare(X, y, groups, coordinates, images))
        return self

    def _prepare(self, X: Any, y: Any, groups: Any, coordinates: Any, images: Any) -> tuple[Array, Array, Context]:
        require_choice("task", self.task, ("classification", "regression"))
        self.check_installed()
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_samples=2)
        if self._classifies():
            check_classification_targets(y)
            self.classes_, y = np.unique(y, return_inverse=True)
            if len(self.classes_) < 2 or (len(self.classes_) > 2 and not self.many_classes):
                kinds = (
                    "Two or more classes are needed" if self.many_classes else "Only binary classification is supported"
                )
                raise ValueError(f"{kinds} by {type(self).__name__}, but y has {len(self.classes_)} class(es).")
        labels = _label_columns(len(X), groups, images)
        self.levels_ = [pd.Index(pd.unique(column)) for column in labels]
        return X, y.astype(np.float64), self._context(len(X), groups, coordinates, images)

    def _context(self, n: int, groups: Any, coordinates: Any, images: Any) -> Context:
        if groups is None:  # Rows of no known group.
            groups = np.full((n, len(self.levels_) - 1), object())
        labels = _label_columns(n, groups, images)
        if len(labels) != len(self.levels_):
            raise ValueError(f"The model was fitted with {len(self.levels_) - 1} groupings, not {len(labels) - 1}.")
        codes = np.empty((n, len(labels)), np.int64)
        for k, (column, levels) in enumerate(zip(labels, self.levels_, strict=True)):
            codes[:, k] = levels.get_indexer(column)
            unseen = codes[:, k] < 0
            codes[unseen, k] = len(levels) + pd.factorize(column[unseen])[0]
        if coordinates is None and getattr(self, "spatial", False):
            raise ValueError("A spatial model needs each row's `coordinates`.")
        return Context(
            codes[:, :-1],
            codes[:, -1],
            np.zeros((n, 2)) if coordinates is None else np.asarray(coordinates, np.float64)[:, :2],
        )

    def _features(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")

    def response(
        self,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        images: ArrayLike | None = None,
    ) -> Array:
        """Return the number, the probability of the second of two classes, or that of each of more classes.

        A group that the fit has seen gets its fitted effect, and any other gets none of theirs.
        """
        values = self._features(X)
        return self._respond(values, self._context(len(values), groups, coordinates, images))

    @available_if(_classifies)
    def predict_proba(self, X: ArrayLike, **where: ArrayLike) -> Array:
        """Return the probability of each class. Takes `groups`, `coordinates` and `images` as :meth:`fit` does."""
        response = self.response(X, **where)
        return response if response.ndim == 2 else np.column_stack([1 - response, response])

    def predict(self, X: ArrayLike, **where: ArrayLike) -> Array:
        """Return the class or the number. Takes `groups`, `coordinates` and `images` as :meth:`fit` does."""
        if not self._classifies():
            return self.response(X, **where)
        likeliest = self.predict_proba(X, **where).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy or R²."""
        return float(
            (accuracy_score if self._classifies() else r2_score)(y, self.predict(X), sample_weight=sample_weight)
        )

    def explain(self, X: ArrayLike) -> Explanation:
        """Return each row's SHAP values."""
        return self._explain(self._features(X))

    @abstractmethod
    def _fit(self, X: Array, y: Array, context: Context) -> None: ...

    @abstractmethod
    def _respond(self, X: Array, context: Context) -> Array: ...

    @abstractmethod
    def _explain(self, X: Array) -> Explanation: ...


class Bayesian(Model):
    """A model that predicts the mean of its posterior draws."""

    many_classes = False
    has_random_effects = True
    n_chains: int
    n_divergences_: float = np.nan

    def interval(self, X: ArrayLike, **where: ArrayLike) -> Array:
        """Return rows × the ends of the 95% posterior interval of :meth:`response`."""
        values = self._features(X)
        context = self._context(len(values), where.get("groups"), where.get("coordinates"), where.get("images"))
        return np.quantile(self._draws(values, context), [0.025, 0.975], axis=1).T

    def _respond(self, X: Array, context: Context) -> Array:
        return self._draws(X, context).mean(axis=1)

    @abstractmethod
    def _draws(self, X: Array, context: Context) -> Array:
        """Return rows × posterior draws of the response."""

    @abstractmethod
    def summary(self, feature_names: Sequence[str], group_names: Sequence[str] = ()) -> pd.DataFrame:
        """Return each term's posterior mean, 95% interval, R-hat and effective sample size."""


def _label_columns(n: int, groups: Any, images: Any) -> list[Array]:
    """Return each grouping, and last the images, as objects."""
    table = np.empty((n, 0)) if groups is None else np.asarray(groups, object).reshape(n, -1 if np.size(groups) else 0)
    return [*table.T, np.zeros(n, object) if images is None else np.asarray(images, object)]


def from_contributions(contributions: Array, n_features: int) -> Explanation:
    """Split the boosting libraries' layout: per row and class, each feature's value and then the base."""
    by_class = np.asarray(contributions, np.float64).reshape(len(contributions), -1, n_features + 1).transpose(0, 2, 1)
    by_class = by_class[..., 0] if by_class.shape[2] == 1 else by_class
    return Explanation(by_class[:, :-1], by_class[:, -1])


def by_permutation(function: Callable[[Array], Array], X: Array, typical: Array, seed: int) -> Explanation:
    """Explain any function, against one typical row, from two random orders of the features and their reverses."""
    n, p = X.shape
    if p > MAX_PERMUTED_FEATURES:
        raise ValueError(f"This model can be explained for up to {MAX_PERMUTED_FEATURES} features, not {p:,}.")
    # shap's own permutation explainer draws from NumPy's global generator, which threads would share.
    ranks = np.random.default_rng(seed).permuted(np.tile(np.arange(p), (2, 1)), axis=1)
    ranks = np.vstack([ranks, p - 1 - ranks])
    switched = ranks[:, None] < np.arange(p + 1)[:, None]
    values = []
    for rows in np.array_split(X, 1 + n * switched.size // 4_000_000):
        if len(rows):
            output = function(np.where(switched, rows[:, None, None], typical).reshape(-1, p))
            gains = np.diff(output.reshape(len(rows), 4, p + 1, *output.shape[1:]), axis=2)
            values.append(gains[:, np.arange(4)[:, None], ranks].mean(axis=1))
    return Explanation(np.concatenate(values), np.repeat(function(typical[None]), n, axis=0))
