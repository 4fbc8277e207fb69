"""Bayesian additive regression trees with random intercepts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from nichelink._stats.posterior import summarise_draws, unseen_intercepts
from nichelink._stats.scaling import Scaling
from nichelink._utils.types import Array
from nichelink.models._base import Bayesian, Context, Explanation, Task, by_permutation

_KEEP_EVERY = 8


class BART(Bayesian):
    """BART from stochtree, with a random intercept for one grouping if `groups` is given. Needs the extra ``bayes``.

    Parameters
    ----------
    task
        ``"classification"``, of two classes through a probit link, or ``"regression"``.
    n_estimators
        The number of trees in each draw.
    n_chains
        The number of chains, whose draws are pooled.
    n_warmup
        The steps that each chain discards.
    n_draws
        The draws that each chain keeps, one from every eight steps.
    random_state
        The seed.

    Examples
    --------
    >>> model = nl.models.BART(n_warmup=50, n_draws=10).fit(rois.X, rois.obs["interface"], groups=rois.obs["batch"])
    >>> model.predict(rois.X[:3]).shape
    (3,)
    """

    holds_gil = True
    _needs = (("stochtree", "bayes"), ("numpyro", "bayes"))
    _class_link = "probit"

    def __init__(
        self,
        task: Task = "classification",
        n_estimators: int = 50,
        n_chains: int = 4,
        n_warmup: int = 300,
        n_draws: int = 50,
        random_state: int = 0,
    ) -> None:
        self.task, self.n_estimators, self.n_chains = task, n_estimators, n_chains
        self.n_warmup, self.n_draws, self.random_state = n_warmup, n_draws, random_state

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        import stochtree

        if context.groups.shape[1] > 1:
            raise ValueError("BART takes one grouping for its random intercepts. Name just one.")
        self.scaling_ = Scaling.of(X)
        self._training = self.scaling_.apply(X)
        # stochtree can't sample the intercept of a lone group, which the forest's own mean covers anyway.
        self._grouped = bool(context.groups.any())
        general = {
            "num_chains": self.n_chains,
            "keep_every": _KEEP_EVERY,
            "random_seed": self.random_state,
            "num_threads": 1,
        }
        if self._classifies():
            general |= {
                "outcome_model": stochtree.OutcomeModel(outcome="binary", link="probit"),
                "sample_sigma2_global": False,
            }
        intercepts = (
            {
                "rfx_group_ids_train": context.groups[:, 0].astype(np.int32),
                "random_effects_params": {"model_spec": "intercept_only"},
            }
            if self._grouped
            else {}
        )
        self.model_ = stochtree.BARTModel()
        self.model_.sample(
            self._training,
            y,
            num_gfr=2 * self.n_chains + 2,
            num_burnin=self.n_warmup,
            num_mcmc=self.n_draws,
            general_params=general,
            mean_forest_params={"num_trees": self.n_estimators},
            **intercepts,
        )
        self.intercepts_ = np.zeros((1, self.n_chains * self.n_draws))
        if self._grouped:
            # stochtree would give an unseen group the first group's intercept, so they are looked up here.
            levels = np.arange(len(self.levels_[0]), dtype=np.int32)
            known = self.model_.predict(
                self._training[:1].repeat(len(levels), axis=0), rfx_group_ids=levels, terms="rfx"
            )
            self.intercepts_ = np.vstack(
                [known, known.mean(axis=0) + unseen_intercepts(known.std(axis=0, ddof=1), self.random_state)]
            )

    def _forest(self, scaled: Array) -> Array:
        return self.model_.predict(
            scaled, rfx_group_ids=np.zeros(len(scaled), np.int32) if self._grouped else None, terms="mean_forest"
        ).reshape(len(scaled), -1)

    def _draws(self, X: Array, context: Context) -> Array:
        group = np.minimum(context.groups[:, 0], len(self.intercepts_) - 1) if self._grouped else 0
        latent = self._forest(self.scaling_.apply(X)) + self.intercepts_[group]
        return ndtr(latent) if self._classifies() else latent

    def _explain(self, X: Array) -> Explanation:
        typical = np.median(self._training, axis=0)
        return by_permutation(
            lambda rows: self._forest(rows).mean(axis=1), self.scaling_.apply(X), typical, self.random_state
        )

    def summary(self, feature_names: Sequence[str], group_names: Sequence[str] = ()) -> pd.DataFrame:
        """Return the posterior of each group's intercept from their mean, and of the SD of the forest's fit."""
        draws, names = [self._forest(self._training).std(axis=0)], ["SD of the fitted trees"]
        if self._grouped:
            draws += list(self.intercepts_[:-1] - self.intercepts_[:-1].mean(axis=0))
            names += [f"{next(iter(group_names), 'group')}: {level}" for level in self.levels_[0]]
        table = summarise_draws(np.transpose(draws).reshape(self.n_chains, self.n_draws, -1), names)
        return table.assign(kind=["spread"] + ["intercept"] * (len(names) - 1))
