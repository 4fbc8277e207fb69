"""Ridge regression on blocks of features, averaged over its penalties by how well each explains the outcome.

The coefficients have a normal prior. Its variance λ, over that of the noise, is spread over the blocks in one of a few
ways. In the eigenvectors of XXᵀ, with eigenvalues v and the outcome's projections z, everything is a sum:

- the fit keeps the share λv / (1 + λv) of each z;
- what it leaves is q = yᵀy − Σ z² λv / (1 + λv);
- and the likelihood of λ, with the coefficients and the noise integrated out, is q^(−n/2) Π (1 + λv)^(−1/2).

So no inner folds are needed, and with little evidence the fit stays near zero. Beside those models stand the ones in
which a single feature matters, since ridge regression would drown that feature in the others.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, MIT Press, chapters 2 and 5.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

_SIGNALS = np.geomspace(0.1, 10_000, 21)
"""The values of λ: the variance that the features explain, over that which they don't."""
_LOG_PRIOR = -np.log1p(_SIGNALS / 10)
"""Even on the log scale up to about ten, and then falling."""
_LOG_PRIOR -= logsumexp(_LOG_PRIOR)
_SINGLE_SIGNALS = slice(2, 15, 3)

_LEADING_SHARE = 0.8
"""Of the prior variance, for the block that leads."""
# The prior chances of the kinds of model: the blocks as they are weighted, one leading block, and one feature.
_CHANCE_OF_ALL, _CHANCE_OF_A_BLOCK, _CHANCE_OF_A_FEATURE = 0.6, 0.2, 0.2

_NOTHING = 1e-12


class Shrunk(NamedTuple):
    """The average of all the models."""

    coefficients: Array
    """Features × targets."""
    n_parameters: float
    """The effective number."""
    log_evidence: float


class _Candidates(NamedTuple):
    """Some models, and how to average them."""

    log_evidence: Array
    n_parameters: Array
    coefficients: Callable[[Array], Array]
    """From each model's weight."""


def shrunk_regression(X: Array, Y: Array, block: Array, block_weights: Array, df: int) -> Shrunk:
    """Fit rows × targets on rows × features. What is not to be shrunk has been taken out of both, leaving `df`.

    Several targets are the 0/1 columns of classes, of which one is redundant.
    """
    variances = np.bincount(block, np.einsum("ij,ij->j", X, X), len(block_weights)) / len(X)
    varies = variances > _NOTHING
    if not varies.any() or df < 1 or not (Y**2).sum(axis=0).all():
        return Shrunk(np.zeros((X.shape[1], Y.shape[1])), 0.0, 0.0)

    mixes = [block_weights * varies / block_weights[varies].sum()]
    chances = [_CHANCE_OF_ALL + _CHANCE_OF_A_BLOCK]
    if varies.sum() > 1:
        mixes += [_LEADING_SHARE * leader + (1 - _LEADING_SHARE) * mixes[0] for leader in np.eye(len(varies))[varies]]
        chances = [_CHANCE_OF_ALL, *[_CHANCE_OF_A_BLOCK / varies.sum()] * varies.sum()]
    ridge = _Ridge(X, Y, block, len(varies), df)
    groups = [ridge.candidates(ratio(mix, variances * varies, 0)) for mix in mixes] + [_single_features(X, Y, df)]
    log_weights = [
        group.log_evidence + np.log(chance)
        for group, chance in zip(groups, [*chances, _CHANCE_OF_A_FEATURE], strict=True)
    ]
    log_evidence = logsumexp([logsumexp(each) for each in log_weights])
    weights = [np.exp(each - log_evidence) for each in log_weights]
    return Shrunk(
        coefficients=np.sum([group.coefficients(each) for group, each in zip(groups, weights, strict=True)], axis=0),
        n_parameters=sum((group.n_parameters * each).sum() for group, each in zip(groups, weights, strict=True)),
        log_evidence=float(log_evidence),
    )


def _log_likelihood(share_left: Array, log_determinant: Array, df: int) -> Array:
    """Return it against that of no model, from the share of each target's sum of squares that is left, on axis −1."""
    n_targets = share_left.shape[-1]
    of_targets = np.log(np.maximum(share_left, _NOTHING)).mean(axis=-1)
    return -max(1, n_targets - 1) * (log_determinant + df * of_targets) / 2


class _Ridge:
    """Works on the rows' cross-products or on the features', whichever are fewer."""

    def __init__(self, X: Array, Y: Array, block: Array, n_blocks: int, df: int) -> None:
        self._X, self._Y, self._block, self._df = X, Y, block, df
        self._squares = (Y**2).sum(axis=0)
        self._is_wide = X.shape[1] > len(X)
        if self._is_wide:
            columns = (X if n_blocks == 1 else X[:, block == number] for number in range(n_blocks))
            self._products = np.array([each @ each.T for each in columns])
        else:
            self._products, self._with_targets = X.T @ X, X.T @ Y

    def candidates(self, block_variances: Array) -> _Candidates:
        """Return the models of each λ, for one prior variance of each block's coefficients."""
        prior = block_variances[self._block, None]
        if self._is_wide:
            values, vectors = np.linalg.eigh(np.tensordot(block_variances, self._products, 1))
            projections = vectors.T @ self._Y
            explained = np.maximum(values, 0)[:, None] * projections**2
        else:
            values, vectors = np.linalg.eigh(np.sqrt(prior) * self._products * np.sqrt(prior).T)
            # These are the projections times √v, which spares dividing by eigenvalues of zero.
            projections = vectors.T @ (np.sqrt(prior) * self._with_targets)
            explained = projections**2
        scaled = _SIGNALS[:, None] * np.maximum(values, 0)
        gains = _SIGNALS[:, None] / (1 + scaled)
        share_left = 1 - gains @ explained / self._squares

        def coefficients(weights: Array) -> Array:
            combined = vectors @ ((weights @ gains)[:, None] * projections)
            return prior * (self._X.T @ combined) if self._is_wide else np.sqrt(prior) * combined

        log_likelihood = _log_likelihood(share_left, np.log1p(scaled).sum(axis=1), self._df)
        return _Candidates(log_likelihood + _LOG_PRIOR, (scaled / (1 + scaled)).sum(axis=1), coefficients)


def _single_features(X: Array, Y: Array, df: int) -> _Candidates:
    """Return the models of each λ × each feature alone, standardised."""
    squares = np.einsum("ij,ij->j", X, X)
    varies = squares > _NOTHING * len(X)
    with_targets = X.T @ Y
    slopes = with_targets * ratio(varies, squares, 0)[:, None]
    scaled = len(X) * _SIGNALS[_SINGLE_SIGNALS, None]
    kept = scaled / (1 + scaled)
    share_left = 1 - kept[..., None] * slopes * with_targets / (Y**2).sum(axis=0)
    log_prior = _LOG_PRIOR[_SINGLE_SIGNALS] - logsumexp(_LOG_PRIOR[_SINGLE_SIGNALS]) - np.log(varies.sum() or 1)
    log_evidence = np.where(varies, _log_likelihood(share_left, np.log1p(scaled), df) + log_prior[:, None], -np.inf)
    return _Candidates(log_evidence, kept, lambda weights: (weights * kept).sum(axis=0)[:, None] * slopes)
