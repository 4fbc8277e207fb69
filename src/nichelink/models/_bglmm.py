"""Bayesian generalised linear mixed models."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from nichelink._stats.posterior import summarise_draws, unseen_intercepts
from nichelink._stats.scaling import Scaling
from nichelink._utils.checks import require_count
from nichelink._utils.groups import group_means
from nichelink._utils.types import Array
from nichelink.models._base import Task
from nichelink.models._bayesian import Bayesian
from nichelink.models._context import Context
from nichelink.models._explanations import Explanation
from nichelink.models._gpboost import GPBoost

_EXPECTED_TERMS = 5
"""The prior guess at how many terms matter."""
_LOGISTIC_NOISE_SD = 2
"""What stands for the residual SD in a logistic model of equally common classes."""
_SELECTION_ENDS = (0.05, 0.95)


class BGLMM(Bayesian):
    """A logistic or linear mixed model with a regularised horseshoe prior, from numpyro. Needs the extra ``bayes``.

    Each column of `groups` gets random intercepts. Coefficients are per SD of a feature.

    Parameters
    ----------
    task
        ``"classification"``, of two classes, or ``"regression"``.
    n_interactions
        Add the products of this many pairs: the strongest SHAP interactions of :class:`GPBoost` on the training rows.
    spatial
        Add a Gaussian process with an exponential kernel within each image, approximated by 25 basis functions.
    n_chains
        The number of chains.
    n_warmup
        The steps that each chain discards.
    n_draws
        The draws that each chain keeps.
    random_state
        The seed. In :func:`~nichelink.tl.predict`, `rng` sets it.

    References
    ----------
    Piironen and Vehtari (2017), Sparsity information and regularization in the horseshoe and other shrinkage priors,
    Electronic Journal of Statistics 11:5018.

    Solin and Särkkä (2020), Hilbert space methods for reduced-rank Gaussian process regression, Statistics and
    Computing 30:419.

    Examples
    --------
    >>> nl.models.BGLMM(n_interactions=10).get_params()["n_chains"]
    2
    """

    _needs: ClassVar[Mapping[str, str]] = {"numpyro": "bayes"}

    def __init__(
        self,
        task: Task = "classification",
        n_interactions: int = 0,
        spatial: bool = False,
        n_chains: int = 2,
        n_warmup: int = 300,
        n_draws: int = 300,
        random_state: int = 0,
    ) -> None:
        self.task = task
        self.n_interactions = n_interactions
        self.spatial = spatial
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_interactions", self.n_interactions)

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
        """Fit on the rows where `train` is True. The others only keep the shapes fixed, so folds compile once."""
        self._fit(*self._prepare(X, y, groups, coordinates, images), train)
        return self

    def _fit(self, X: Array, y: Array, context: Context, train: Array | None = None) -> None:
        from nichelink._stats import horseshoe

        if train is None:
            train = np.ones(len(X), bool)
        self._learn_terms(X[train], y[train], context.groups[train])
        self._learn_layout(context, train)

        # Columns of zeros stand in for pairs that this fold did not find, again to keep the shapes fixed.
        n_missing_pairs = self.n_interactions - len(self.pairs_)
        terms = np.pad(self._terms(X), ((0, 0), (0, n_missing_pairs)))
        n_terms = terms.shape[1]
        self._inputs = horseshoe.Inputs(
            X=terms * train[:, None],
            y=self._y_scaling.apply(y[:, None])[:, 0] * train,
            weight=train.astype(np.float64),
            groups=context.groups,
            image=context.image,
            waves=self._waves(context),
            unpenalised=np.zeros(n_terms),
            expected_share=np.asarray(self._global_scale(n_terms, train.sum())),
        )
        *n_levels, n_images = map(len, self.levels_)
        self._shape = horseshoe.Shape(
            binary=self._classifies(),
            n_levels=tuple(n_levels),
            n_images=n_images if self.spatial else 0,
            n_warmup=int(self.n_warmup),
            n_draws=int(self.n_draws),
        )
        self.draws_ = horseshoe.sample(self._shape, self._inputs, self.n_chains, self.random_state)
        self.n_divergences_ = int(self.draws_["diverging"].sum())

    def _learn_terms(self, X: Array, y: Array, groups: Array) -> None:
        """Learn from the training rows how to scale them, and which pairs of features to multiply."""
        self.scaling_ = Scaling.of(X)
        self._y_scaling = Scaling(np.zeros(1), np.ones(1)) if self._classifies() else Scaling.of(y[:, None])
        pairs = []
        if self.n_interactions:
            booster = GPBoost(self.task, random_state=self.random_state).fit(X, y, groups)
            pairs = booster.interactions(X).index[: self.n_interactions].tolist()
        self.pairs_ = np.array(pairs, np.intp).reshape(-1, 2)
        self._product_means = self._products(self.scaling_.apply(X)).mean(axis=0)

    def _learn_layout(self, context: Context, train: Array) -> None:
        """Note which levels have training rows, and where each image lies."""
        columns = [*context.groups.T, context.image]
        # The extra last entry stands for every new level.
        self._seen = [
            np.bincount(codes[train], minlength=len(levels) + 1) > 0
            for codes, levels in zip(columns, self.levels_, strict=True)
        ]
        self._middles = group_means(context.coordinates, context.image, len(self.levels_[-1]))
        self._reach = float(np.abs(context.offsets()).max()) or 1.0

    def _global_scale(self, n_terms: int, n_rows: int) -> float:
        """Return Piironen and Vehtari's τ₀ = p₀ / (D − p₀) × σ / √n, for p₀ of D terms expected to matter."""
        expected = min(_EXPECTED_TERMS, n_terms / 2)
        noise_sd = _LOGISTIC_NOISE_SD if self._classifies() else 1
        return expected / (n_terms - expected) * noise_sd / np.sqrt(n_rows)

    def _products(self, scaled: Array) -> Array:
        return scaled[:, self.pairs_].prod(axis=2)

    def _terms(self, X: Array) -> Array:
        """Return the standardised features, and then the centred products of their pairs."""
        scaled = self.scaling_.apply(X)
        return np.hstack([scaled, self._products(scaled) - self._product_means])

    def _waves(self, context: Context) -> Array:
        """Return rows × the basis functions of the Gaussian process."""
        from nichelink._stats import horseshoe

        if not self.spatial:
            return np.empty((len(context.image), 0))
        # A known image keeps the middle that it had in the fit, whichever of its rows are asked about.
        offsets = context.offsets()
        known = context.image < len(self._middles)
        offsets[known] = context.coordinates[known] - self._middles[context.image[known]]
        return horseshoe.waves(offsets / self._reach)

    def _pooled(self, name: str) -> Array:
        """Return a parameter's draws, chain after chain."""
        by_chain = self.draws_[name]
        return by_chain.reshape(-1, *by_chain.shape[2:]).astype(np.float64)

    def _was_seen(self, column: int, codes: Array) -> Array:
        """Tell which levels of a grouping, or of the images for column -1, had training rows."""
        return self._seen[column].take(codes, mode="clip")

    def _draws(self, X: Array, context: Context) -> Array:
        terms = self._terms(X)
        coefficients = self._pooled("beta")[:, : terms.shape[1]]
        latent = terms @ coefficients.T + self._pooled("intercept")
        for k in range(context.n_groupings):
            latent += self._intercept_draws(k, context.groups[:, k])
        if self.spatial:
            latent += self._spatial_draws(context)
        return expit(latent) if self._classifies() else latent * self._y_scaling.scale + self._y_scaling.mean

    def _intercept_draws(self, k: int, codes: Array) -> Array:
        """Return rows × draws of one grouping's intercepts. A level with no training rows draws from their prior."""
        new = unseen_intercepts(self._pooled(f"sd_{k}"), self.random_state + k)
        effects = np.vstack([self._pooled(f"effects_{k}").T, new])
        return effects[np.where(self._was_seen(k, codes), codes, -1)]

    def _spatial_draws(self, context: Context) -> Array:
        """Return rows × draws of the Gaussian process. An image with no training rows draws from its prior."""
        waves = self._waves(context)
        heights, scales = self._pooled("gp_heights"), self._pooled("gp_scales")
        standard_normal = unseen_intercepts(np.ones(len(scales)), self.random_state + len(self._seen))
        draws = np.empty((len(waves), len(scales)))
        for image in np.unique(context.image):
            rows = context.image == image
            if self._was_seen(-1, image):
                draws[rows] = waves[rows] @ heights[:, image].T
            else:
                # The heights are independent, so their variances add.
                sd = np.sqrt(waves[rows] ** 2 @ scales.T**2)
                draws[rows] = sd * standard_normal
        return draws

    def _explain(self, X: Array) -> Explanation:
        n_features, terms = X.shape[1], self._terms(X)
        coefficients = self._pooled("beta").mean(axis=0)[: terms.shape[1]]
        values = terms * coefficients * self._y_scaling.scale
        # A pair's two features share its product equally.
        for column, pair in enumerate(self.pairs_, n_features):
            values[:, pair] += values[:, [column]] / 2
        base = self._pooled("intercept").mean() * self._y_scaling.scale + self._y_scaling.mean
        return Explanation(values[:, :n_features], np.repeat(base, len(X)))

    def summary(self, feature_names: Sequence[str], group_names: Sequence[str] = ()) -> pd.DataFrame:
        """Return the posterior of each coefficient and SD.

        A term is ``selected`` when its 90% interval excludes zero. As in the colon paper, those terms are sampled
        again without the horseshoe. That refit ignores the selection, so its intervals are too sure.
        """
        table = self._summarise_terms(feature_names)
        labels = list(group_names) or [f"grouping {k}" for k in range(1, len(self.levels_))]
        spreads = {f"SD of {label}": self.draws_[f"sd_{k}"] for k, label in enumerate(labels)}
        if self.spatial:
            spreads["SD in space"] = self.draws_["gp_sd"]
        if not spreads:
            return table
        draws = np.stack(list(spreads.values()), axis=-1) * self._y_scaling.scale
        of_spreads = summarise_draws(draws, list(spreads)).assign(kind="spread", selected=False)
        return pd.concat([table, of_spreads], ignore_index=True)

    def _summarise_terms(self, feature_names: Sequence[str]) -> pd.DataFrame:
        from nichelink._stats import horseshoe

        pairs = [(feature_names[i], feature_names[j]) for i, j in self.pairs_]
        names = [*feature_names, *(f"{first} × {second}" for first, second in pairs)]

        def summarise(draws: dict[str, Array]) -> pd.DataFrame:
            return summarise_draws(draws["beta"][..., : len(names)] * self._y_scaling.scale, names)

        table = summarise(self.draws_)
        table["kind"] = ["feature"] * len(feature_names) + ["interaction"] * len(pairs)
        if pairs:
            blanks = [None] * len(feature_names)
            table["feature_1"] = blanks + [first for first, _ in pairs]
            table["feature_2"] = blanks + [second for _, second in pairs]

        low, high = np.quantile(self._pooled("beta"), _SELECTION_ENDS, axis=0)
        selected = low * high > 0
        table["selected"] = selected[: len(names)]
        refit_columns = ["refit_mean", "refit_low", "refit_high"]
        table[refit_columns] = np.nan
        if selected.any():
            unpenalised = self._inputs._replace(unpenalised=selected.astype(np.float64))
            refit = summarise(horseshoe.sample(self._shape, unpenalised, self.n_chains, self.random_state))
            table[refit_columns] = refit[["mean", "low", "high"]].where(table["selected"]).to_numpy()
        return table
