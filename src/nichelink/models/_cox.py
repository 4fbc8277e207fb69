"""A penalised Cox model."""

from collections.abc import Sequence

import numpy as np

from nichelink._stats.hazards import PenalisedFit, RiskSets, fit_penalised_cox
from nichelink._utils.checks import require_positive
from nichelink._utils.types import Array
from nichelink.models._base import Task
from nichelink.models._blocks import COVARIATE_PENALTY, BlockModel
from nichelink.models._context import Context

_LOG_RISK_VARIANCES = np.geomspace(0.02, 20, 7)
"""The penalties that are tried, as the variance that each expects of the log hazard ratio between patients."""
_SINGULAR_BELOW = 1e-9


class Cox(BlockModel):
    """A Cox model with a ridge penalty on standardised features, and Breslow's ties.

    It predicts the log hazard ratio against an average patient.

    Parameters
    ----------
    task
        Only ``"survival"``: `y` is the time, negative where it is censored.
    penalty
        The weight of half the squared coefficients. By default, the one of seven that explains the outcome best.
    blocks
        For each column, -1 if it is a covariate that is not shrunk, and otherwise any number from 0.
    random_state
        Unused: the fit has no randomness.

    References
    ----------
    Verweij and van Houwelingen (1994), Penalized likelihood in Cox regression, Statistics in Medicine 13:2427.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> bool(nl.models.Cox().fit(X, np.exp(-X[:, 0])).coef_[0, 0] > 1)
    True
    """

    def __init__(
        self,
        task: Task = "survival",
        penalty: float | None = None,
        blocks: Sequence[int] | None = None,
        random_state: int = 0,
    ) -> None:
        self.task = task
        self.penalty = penalty
        self.blocks = blocks
        self.random_state = random_state

    def _check_settings(self) -> None:
        if self.task != "survival":
            raise ValueError("A Cox model predicts survival. Pass the outcome as (time_key, event_key).")
        if self.penalty is not None:
            require_positive("penalty", self.penalty)

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        features, covariates, _ = self._learn_columns(X)
        # The penalty is the same in any rotation, so no more directions than rows need fitting.
        _, lengths, directions = np.linalg.svd(features, full_matrices=False)
        directions = directions[lengths > _SINGULAR_BELOW]
        design = np.hstack([features @ directions.T, covariates])
        total_variance = max((lengths**2).sum() / len(X), 1)

        sets = RiskSets(y)
        fits: list[PenalisedFit] = []
        for penalty in total_variance / _LOG_RISK_VARIANCES if self.penalty is None else [self.penalty]:
            penalties = np.repeat([penalty, COVARIATE_PENALTY], [len(directions), covariates.shape[1]])
            fits.append(fit_penalised_cox(design, sets, penalties, fits[-1].coefficients if fits else None))
        best = max(fits, key=lambda fit: fit.log_evidence).coefficients[:, None]
        self.coef_ = self._joined(directions.T @ best[: len(directions)], best[len(directions) :])
        self.intercept_ = np.zeros(1)

    def _respond(self, X: Array, context: Context) -> Array:
        return self._linear(X)
