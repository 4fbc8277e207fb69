"""Bayesian generalised linear mixed models."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from nichelink._stats.posterior import summarise_draws, unseen_intercepts
from nichelink._stats.scaling import Scaling
from nichelink._utils.groups import group_means
from nichelink._utils.types import Array
from nichelink.models._base import Bayesian, Context, Explanation, Task
from nichelink.models._gpboost import GPBoost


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
        The seed.

    Examples
    --------
    >>> nl.models.BGLMM(n_interactions=10).get_params()["n_chains"]
    2
    """

    _needs = (("numpyro", "bayes"),)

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
        self.task, self.n_interactions, self.spatial, self.n_chains = task, n_interactions, spatial, n_chains
        self.n_warmup, self.n_draws, self.random_state = n_warmup, n_draws, random_state

    def fit_rows(self, train: Array, X: ArrayLike, y: ArrayLike, **where: Any) -> Self:
        """Fit on the rows where `train` is True. The others only keep the shapes fixed, so folds compile once."""
        self._fit(*self._prepare(X, y, where.get("groups"), where.get("coordinates"), where.get("images")), train)
        return self

    def _fit(self, X: Array, y: Array, context: Context, train: Array | None = None) -> None:
        from nichelink._stats import horseshoe

        train = np.ones(len(X), bool) if train is None else train
        self.scaling_ = Scaling.of(X[train])
        self._y_scaling = Scaling(np.zeros(1), np.ones(1)) if self._classifies() else Scaling.of(y[train, None])
        self.pairs_ = np.empty((0, 2), np.intp)
        if self.n_interactions:
            booster = GPBoost(self.task, random_state=self.random_state).fit(X[train], y[train], context.groups[train])
            self.pairs_ = np.array(
                booster.interactions(X[train]).index[: self.n_interactions].tolist(), np.intp
            ).reshape(-1, 2)
        self._product_means = np.zeros(len(self.pairs_))
        self._product_means = self._terms(X[train])[:, X.shape[1] :].mean(axis=0)
        # Which levels have training rows. The extra last entry stands for every new level.
        self._seen = [
            np.bincount(codes[train], minlength=len(levels) + 1) > 0
            for codes, levels in zip([*context.groups.T, context.image], self.levels_, strict=True)
        ]
        self._middles = group_means(context.coordinates, context.image, len(self.levels_[-1]))
        self._reach = float(np.abs(context.offsets()).max()) or 1.0

        terms = np.pad(self._terms(X), ((0, 0), (0, self.n_interactions - len(self.pairs_)))) * train[:, None]
        expected = min(5, terms.shape[1] / 2)
        self._inputs = horseshoe.Inputs(
            terms,
            self._y_scaling.apply(y[:, None])[:, 0] * train,
            train * 1.0,
            context.groups,
            context.image,
            self._waves(context),
            np.zeros(terms.shape[1]),
            np.asarray(expected / (terms.shape[1] - expected) * (1 + self._classifies()) / np.sqrt(train.sum())),
        )
        *n_levels, n_images = map(len, self.levels_)
        self._shape = horseshoe.Shape(
            self._classifies(), tuple(n_levels), n_images * self.spatial, self.n_warmup, self.n_draws
        )
        self.draws_ = horseshoe.sample(self._shape, self._inputs, self.n_chains, self.random_state)
        self.n_divergences_ = int(self.draws_["diverging"].sum())

    def _terms(self, X: Array) -> Array:
        scaled = self.scaling_.apply(X)
        return np.hstack([scaled, scaled[:, self.pairs_].prod(axis=2) - self._product_means])

    def _waves(self, context: Context) -> Array:
        from nichelink._stats import horseshoe

        if not self.spatial:
            return np.empty((len(context.image), 0))
        known = context.image < len(self._middles)
        offsets = np.where(
            known[:, None], context.coordinates - self._middles[context.image * known], context.offsets()
        )
        return horseshoe.waves(offsets / self._reach)

    def _pooled(self, name: str) -> Array:
        return self.draws_[name].reshape(-1, *self.draws_[name].shape[2:]).astype(np.float64)

    def _draws(self, X: Array, context: Context) -> Array:
        terms = self._terms(X)
        latent = terms @ self._pooled("beta").T[: terms.shape[1]] + self._pooled("intercept")
        for k, (codes, seen) in enumerate(zip(context.groups.T, self._seen, strict=False)):
            effects = np.vstack(
                [self._pooled(f"effects_{k}").T, unseen_intercepts(self._pooled(f"sd_{k}"), self.random_state + k)]
            )
            latent += effects[np.where(seen[np.minimum(codes, len(seen) - 1)], codes, -1)]
        if self.spatial:
            waves, seen = self._waves(context), self._seen[-1]
            for image in np.unique(context.image):
                rows = context.image == image
                if seen[min(image, len(seen) - 1)]:
                    latent[rows] += waves[rows] @ self._pooled("gp_heights")[:, image].T
                else:
                    sd = np.sqrt(waves[rows] ** 2 @ self._pooled("gp_scales").T ** 2)
                    latent[rows] += sd * unseen_intercepts(np.ones(sd.shape[1]), self.random_state + len(self._seen))
        return expit(latent) if self._classifies() else latent * self._y_scaling.scale + self._y_scaling.mean

    def _explain(self, X: Array) -> Explanation:
        terms = self._terms(X)
        values = terms * self._pooled("beta").mean(axis=0)[: terms.shape[1]] * self._y_scaling.scale
        for column, pair in enumerate(self.pairs_, X.shape[1]):
            values[:, pair] += values[:, [column]] / 2
        base = self._pooled("intercept").mean() * self._y_scaling.scale + self._y_scaling.mean
        return Explanation(values[:, : X.shape[1]], np.repeat(base, len(X)))

    def summary(self, feature_names: Sequence[str], group_names: Sequence[str] = ()) -> pd.DataFrame:
        """Return the posterior of each coefficient and SD.

        A term is ``selected`` when its 90% interval excludes zero. As in the colon paper, those terms are sampled
        again without the horseshoe. That refit ignores the selection, so its intervals are too sure.
        """
        from nichelink._stats import horseshoe

        names = [*feature_names, *(f"{feature_names[i]} × {feature_names[j]}" for i, j in self.pairs_)]
        scale = self._y_scaling.scale
        table = summarise_draws(self.draws_["beta"][..., : len(names)] * scale, names)
        table["kind"] = ["feature"] * len(feature_names) + ["interaction"] * len(self.pairs_)
        for side, features in enumerate(self.pairs_.T if len(self.pairs_) else (), 1):
            table[f"feature_{side}"] = [None] * len(feature_names) + [feature_names[i] for i in features]
        low, high = np.quantile(self._pooled("beta"), [0.05, 0.95], axis=0)
        selected = low * high > 0
        table["selected"] = selected[: len(names)]
        table[["refit_mean", "refit_low", "refit_high"]] = np.nan
        if selected.any():
            draws = horseshoe.sample(
                self._shape, self._inputs._replace(unpenalised=selected * 1.0), self.n_chains, self.random_state
            )
            refit = summarise_draws(draws["beta"][..., : len(names)] * scale, names)[["mean", "low", "high"]]
            table[["refit_mean", "refit_low", "refit_high"]] = refit.where(table["selected"]).to_numpy()
        labels = list(group_names) or [f"grouping {k + 1}" for k in range(len(self.levels_) - 1)]
        spreads = {f"SD of {label}": f"sd_{k}" for k, label in enumerate(labels)} | (
            {"SD in space": "gp_sd"} if self.spatial else {}
        )
        if not spreads:
            return table
        draws_of_spreads = np.stack([self.draws_[name] for name in spreads.values()], axis=-1) * scale
        return pd.concat(
            [table, summarise_draws(draws_of_spreads, list(spreads)).assign(kind="spread", selected=False)],
            ignore_index=True,
        )
