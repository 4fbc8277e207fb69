"""What the predictive models share: scikit-learn's interface, and the hooks that cross-validation calls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nichelink._stats.hazards import concordance
from nichelink._utils.checks import require_choice
from nichelink._utils.types import Array
from nichelink.models._context import Context, code_rows, find_levels
from nichelink.models._explanations import Explanation
from nichelink.models._settings import Estimator, plain

if TYPE_CHECKING:
    from nichelink.models._bayesian import Bayesian

Task = Literal["classification", "regression", "survival"]
Link = Literal["identity", "logit", "probit"]


class Report(NamedTuple):
    """All that a fitted model can say of some rows."""

    response: Array
    has_probabilities: bool = False
    """False for a number, and for a score that only ranks classes, with 0.5 as the boundary between two."""
    explanation: Explanation | None = None
    interactions: pd.Series | None = None
    interval: Array | None = None
    n_divergences: float = np.nan
    class_shares: Array | None = None
    """Rows × classes. With these, a row is called by its probability over the class's share, so a rare class is too."""
    survival: Array | None = None
    explained_as: Array | None = None
    """Each row's place in the explanation, if rows share one."""

    def repeated(self, rows: Array) -> "Report":
        """Give several rows what was said of their patient. The explanation is large, and is not copied."""
        taken: dict[str, Any] = {
            name: each[rows] for name, each in self._asdict().items() if isinstance(each, np.ndarray)
        }
        return self._replace(**taken, explained_as=rows)


class Blocks(NamedTuple):
    """What a table's columns are, as the settings of :class:`Auto` say it."""

    blocks: Array
    block_weights: list[float] | None
    unscaled_blocks: list[int]


class Model(Estimator, ABC):
    """A model of classes or of a number, chosen by `task`. Subclasses fit on codes and plain arrays."""

    task: Task
    random_state: int

    # Whether it takes more than two classes.
    many_classes: ClassVar[bool] = True
    takes_survival: ClassVar[bool] = False
    # Whether it is made for one row per patient, and for the roots of shares.
    pools_patients: ClassVar[bool] = False
    # Whether it takes the features of a block without weight one at a time, and never adds them up.
    judges_features_alone: ClassVar[bool] = False
    # Its usual number of folds, where None goes by the cohort's size, and whether those are cheap enough to repeat.
    n_folds: ClassVar[int | None] = None
    is_cheap: ClassVar[bool] = False
    # Whether it uses `groups`, and at most how many columns of them.
    has_random_effects: ClassVar[bool] = False
    max_groupings: ClassVar[int | None] = None
    # Whether a mixed model is still worth comparing when it is asked to have no random effect.
    fits_without_groups: ClassVar[bool] = False
    # Whether it needs `coordinates` and `images`.
    spatial: bool = False
    max_explained_features: ClassVar[int | None] = None
    # Whether fits need processes, instead of threads, to run side by side.
    holds_gil: ClassVar[bool] = False
    # Each optional module that it imports, and the extra that installs it.
    _needs: ClassVar[Mapping[str, str]] = {}
    _class_link: ClassVar[Link] = "logit"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        if self._classifies():
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=self.many_classes)
        else:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags

    def _classifies(self) -> bool:
        return self.task == "classification"

    @property
    def link(self) -> Link:
        """The scale of the SHAP values."""
        return self._class_link if self._classifies() else "identity"

    # scikit-learn's interface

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
            Classes or numbers. For survival, the time, negative where it is censored.
        groups
            For mixed models, each row's level of one grouping, or a column for each of several.
        coordinates
            For spatial models, each row's x and y.
        images
            For spatial models, each row's image. Coordinates are compared only within one.
        """
        self.check()
        values, outcome = validate_data(
            self, X, y, dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_samples=2
        )
        if self._classifies():
            check_classification_targets(outcome)
        self._fit(*self._prepare(values, outcome, groups, coordinates, images))
        return self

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
    def predict_proba(
        self,
        X: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        images: ArrayLike | None = None,
    ) -> Array:
        """Return the probability of each class. The arguments are those of :meth:`fit`."""
        response = self.response(X, groups, coordinates, images)
        return response if response.ndim == 2 else np.column_stack([1 - response, response])

    def predict(
        self,
        X: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        images: ArrayLike | None = None,
    ) -> Array:
        """Return the class or the number. The arguments are those of :meth:`fit`."""
        if not self._classifies():
            return self.response(X, groups, coordinates, images)
        probabilities = self.predict_proba(X, groups=groups, coordinates=coordinates, images=images)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        images: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy, R² or C-index of :meth:`predict`. Without `groups`, every row is of a new group."""
        predicted = self.predict(X, groups=groups, coordinates=coordinates, images=images)
        if self.task == "survival":
            weights = np.ones(len(predicted)) if sample_weight is None else np.asarray(sample_weight)
            return float(concordance(np.asarray(y, np.float64), predicted, weights))
        metric = accuracy_score if self._classifies() else r2_score
        return float(metric(y, predicted, sample_weight=sample_weight))

    def explain(self, X: ArrayLike) -> Explanation:
        """Return each row's SHAP values."""
        return self._explain(self._features(X))

    # Hooks for cross-validation. `:meta private:` keeps them out of the manual.
    # They take settings and arrays that are checked already. Checking again would take longer than a small fit.

    def check(self) -> None:
        """Raise if the model's library is missing, or a setting is wrong.

        :meta private:
        """
        require_choice("task", self.task, get_args(Task) if self.takes_survival else ("classification", "regression"))
        require_choice("spatial", self.spatial, (False, True))
        self._require_libraries()
        self._check_settings()

    def settings(self) -> dict[str, Any]:
        """Return the settings as plain Python values, each under its main name.

        :meta private:
        """
        return plain(self.get_params(deep=False))

    def restore(self, stored: Mapping[str, Any]) -> Self:
        """Take the settings that were stored with a result.

        :meta private:
        """
        return self.set_params(**stored)

    def with_random_slopes(self, positions: Sequence[int]) -> Self:
        """Return an unfitted copy in which the slopes of these features vary with the first grouping.

        :meta private:
        """
        raise ValueError("Only 'gpboost' and 'gpboost_spatial' take `random_slopes`.")

    def with_blocks(self, blocks: Blocks) -> Self:
        """Return an unfitted model that knows which columns belong together, if it has a use for that.

        :meta private:
        """
        return self

    def fits_lightly(self, n_rows: int, n_columns: int) -> bool:
        """Tell whether a fit is mostly short calls of NumPy, which are faster on one thread.

        :meta private:
        """
        return False

    def for_posterior(self) -> "Bayesian | None":
        """Return an unfitted copy whose posterior is fit to report, or None if the model has no posterior.

        :meta private:
        """
        return None

    def fit_rows(
        self,
        train: Array,
        X: Array,
        y: Array,
        *,
        groups: Array | None = None,
        coordinates: Array | None = None,
        images: Array | None = None,
    ) -> Self:
        """Fit on the rows of a whole table where `train` is True.

        :meta private:
        """

        def taken(values: Array | None) -> Array | None:
            return None if values is None else values[train]

        self._fit(*self._prepare(X[train], y[train], taken(groups), taken(coordinates), taken(images)))
        return self

    def report(
        self,
        X: Array,
        *,
        explain: bool,
        groups: Array | None = None,
        coordinates: Array | None = None,
        images: Array | None = None,
    ) -> Report:
        """Return all that the fitted model can say of some rows.

        :meta private:
        """
        values = np.asarray(X, np.float64)
        return self._report(values, self._context(len(values), groups, coordinates, images), explain)

    # What a subclass writes

    @abstractmethod
    def _check_settings(self) -> None: ...

    @abstractmethod
    def _fit(self, X: Array, y: Array, context: Context) -> None: ...

    @abstractmethod
    def _respond(self, X: Array, context: Context) -> Array: ...

    @abstractmethod
    def _explain(self, X: Array) -> Explanation: ...

    def _report(self, X: Array, context: Context, explain: bool) -> Report:
        return Report(
            response=self._respond(X, context),
            has_probabilities=self._classifies(),
            explanation=self._explain(X) if explain else None,
        )

    # From a user's arguments to codes and plain arrays

    def _prepare(
        self, X: Array, y: Array, groups: ArrayLike | None, coordinates: ArrayLike | None, images: ArrayLike | None
    ) -> tuple[Array, Array, Context]:
        values = np.asarray(X, np.float64)
        self.n_features_in_ = values.shape[1]
        outcome = self._code_classes(y) if self._classifies() else y
        self.levels_ = find_levels(len(values), groups, images)
        return values, outcome.astype(np.float64), self._context(len(values), groups, coordinates, images)

    def _code_classes(self, y: Array) -> Array:
        self.classes_, codes = np.unique(y, return_inverse=True)
        n_classes = len(self.classes_)
        if n_classes < 2 or (n_classes > 2 and not self.many_classes):
            rule = "Two or more classes are needed" if self.many_classes else "Only binary classification is supported"
            raise ValueError(f"{rule} by {type(self).__name__}, but y has {n_classes} class(es).")
        return codes

    def _context(
        self, n_rows: int, groups: ArrayLike | None, coordinates: ArrayLike | None, images: ArrayLike | None
    ) -> Context:
        if self.spatial and coordinates is None:
            raise ValueError("A spatial model needs each row's `coordinates`.")
        return code_rows(self.levels_, n_rows, groups, coordinates, images)

    def _features(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")

    def _require_libraries(self) -> None:
        for module, extra in self._needs.items():
            try:
                import_module(module)
            except ImportError as error:
                raise ImportError(
                    f'This model needs {module}, from the extra `{extra}`. Run pip install "nichelink[{extra}]" or, '
                    f'in a checkout, pip install ".[{extra}]".'
                ) from error
