"""Ridge regression on blocks of features, averaged over its penalties by how well each explains the outcome.

The coefficients have a normal prior. Its variance λ, over that of the noise, is spread over the blocks in one of a few
ways. With K for XXᵀ, each feature scaled by its share of that variance:

- the fitted values are λK (I + λK)⁻¹ y;
- what they leave is q = yᵀ (I + λK)⁻¹ y;
- and the likelihood of λ, with the coefficients and the noise integrated out, is q^(−n/2) |I + λK|^(−1/2).

So no inner folds are needed, and with little evidence the fit stays near zero. Beside those models stand the ones in
which a single feature matters, since ridge regression would drown that feature in the others.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, MIT Press, chapters 2 and 5.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from nichelink._stats.tridiagonal import RidgeSystems
from nichelink._utils.groups import columns_where, ratio
from nichelink._utils.types import Array

_SIGNALS = np.geomspace(0.1, 10_000, 21)
"""The values of λ: the variance that the features explain, over that which they don't."""
_LOG_PRIOR = -np.log1p(_SIGNALS / 10)
"""Even on the log scale up to about ten, and then falling."""
_LOG_PRIOR -= logsumexp(_LOG_PRIOR)
_SINGLE_SIGNALS = slice(2, 15, 3)
_SINGLE_LOG_PRIOR = _LOG_PRIOR[_SINGLE_SIGNALS] - logsumexp(_LOG_PRIOR[_SINGLE_SIGNALS])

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


class _Outcomes(NamedTuple):
    """Versions of an outcome. Each array has a row for each target of the first version, then of the second, ..."""

    values: Array
    with_features: Array
    """The sums of products with each feature."""
    squares: Array
    """The sum of squares, as a column."""
    n_targets: int

    @classmethod
    def of(cls, versions: Array, X: Array) -> "_Outcomes":
        """Take versions × rows × targets."""
        values = versions.mT.reshape(-1, len(X))
        return cls(values, values @ X, np.vecdot(values, values)[:, None], versions.shape[2])

    def log_likelihood(self, share_left: Array, log_determinant: Array, df: int) -> Array:
        """Return each version's against that of no model, from the share of each row's squares that is left.

        This overwrites `share_left`, which is large.
        """
        logs = np.log(np.maximum(share_left, _NOTHING, out=share_left), out=share_left)
        if self.n_targets > 1:
            logs = logs.reshape(-1, self.n_targets, *logs.shape[1:]).mean(axis=1)
        per_unit = -max(1, self.n_targets - 1) / 2
        logs *= per_unit * df
        logs += per_unit * log_determinant
        return logs


class _Candidates(NamedTuple):
    """A grid of models, and how to average them."""

    log_evidence: Array
    """Versions × the grid, with each model's prior chance."""
    n_parameters: Array
    coefficients: Callable[[Array], Array]
    """Targets × features, from each model's weight, if there is one version."""


class Regression:
    """Rows × features, ready for any outcome. What is not to be shrunk has been taken out, leaving `df`."""

    def __init__(self, X: Array, block: Array, block_weights: Array, df: int) -> None:
        self._X, self._df = X, df
        squares = np.einsum("ij,ij->j", X, X)
        variances = np.bincount(block, squares, len(block_weights)) / len(X)
        self._can_fit = (variances > _NOTHING).any() and df >= 1
        self._kinds: list[_Ridges | _SingleFeatures] = [_SingleFeatures(squares, len(X))]
        # The features of a block without weight count only alone.
        varies = (variances > _NOTHING) & (block_weights > 0)
        if not (self._can_fit and varies.any()):
            return
        mixes = (block_weights * varies / block_weights[varies].sum())[None]
        chances = [_CHANCE_OF_ALL + _CHANCE_OF_A_BLOCK]
        if varies.sum() > 1:
            leaders = np.eye(len(varies))[varies]
            mixes = np.vstack([mixes, _LEADING_SHARE * leaders + (1 - _LEADING_SHARE) * mixes])
            chances = [_CHANCE_OF_ALL, *[_CHANCE_OF_A_BLOCK / len(leaders)] * len(leaders)]
        self._kinds.append(_Ridges(X, block, ratio(mixes, variances * varies, 0), chances))

    def fit(self, Y: Array) -> Shrunk:
        """Fit rows × targets. Several targets are the 0/1 columns of classes, of which one is redundant."""
        if not self._can_explain(Y):
            return Shrunk(np.zeros((self._X.shape[1], Y.shape[1])), 0.0)
        weighted, total, _ = self._weigh(Y[None])
        coefficients = sum(kind.coefficients(weights[0]) for kind, weights in weighted)
        n_parameters = sum((kind.n_parameters * weights).sum() for kind, weights in weighted)
        return Shrunk(np.transpose(coefficients / total), float(n_parameters / total[0]))

    def log_evidence(self, versions: Array) -> Array:
        """Return that of all the models together, for versions × rows × targets."""
        found, can_explain = np.zeros(len(versions)), self._can_explain(versions)
        if can_explain.any():
            _, total, log_unit = self._weigh(versions[can_explain])
            found[can_explain] = log_unit + np.log(total)
        return found

    def _can_explain(self, Y: Array) -> Array:
        return self._can_fit & (Y**2).sum(axis=-2).all(axis=-1)

    def _weigh(self, versions: Array) -> tuple[list[tuple[_Candidates, Array]], Array, Array]:
        """Return each kind of model with its weights, each version's sum of those, and the log of their unit."""
        outcomes = _Outcomes.of(versions, self._X)
        kinds = [kind.candidates(outcomes, self._df) for kind in self._kinds]
        highest = np.max([kind.log_evidence.max(axis=(1, 2)) for kind in kinds], axis=0)
        weights = [np.exp(kind.log_evidence - highest[:, None, None]) for kind in kinds]
        total = np.sum([each.sum(axis=(1, 2)) for each in weights], axis=0)
        return list(zip(kinds, weights, strict=True)), total, highest


class _Ridges:
    """The models of each mix of the blocks × each λ, through the smaller of the two cross-products."""

    def __init__(self, X: Array, block: Array, block_variances: Array, chances: list[float]) -> None:
        self._block, self._block_variances = block, block_variances
        self._is_wide = X.shape[1] > len(X)
        if self._is_wide:
            self._blocks = [columns_where(X, block == number) for number in range(block_variances.shape[1])]
            products = np.tensordot(block_variances, [each @ each.T for each in self._blocks], 1)
        else:
            self._roots = np.sqrt(block_variances)[:, None, block]  # mixes × 1 × features
            products = self._roots.mT * (X.T @ X) * self._roots
        self._systems = RidgeSystems(products, _SIGNALS)
        self._n_parameters = min(X.shape) - self._systems.inverse_traces
        self._log_prior = np.log(chances)[:, None] + _LOG_PRIOR

    def candidates(self, outcomes: _Outcomes, df: int) -> _Candidates:
        """Judge the models."""
        if self._is_wide:
            targets = np.broadcast_to(outcomes.values, (len(self._block_variances), *outcomes.values.shape))
            share_left = self._systems.quadratic_forms(targets) / outcomes.squares
        else:
            targets = self._roots * outcomes.with_features
            share_left = 1 - _SIGNALS * self._systems.quadratic_forms(targets) / outcomes.squares
        log_likelihood = outcomes.log_likelihood(share_left.swapaxes(0, 1), self._systems.log_determinants, df)
        return _Candidates(log_likelihood + self._log_prior, self._n_parameters, partial(self._coefficients, targets))

    def _coefficients(self, targets: Array, weights: Array) -> Array:
        solutions = self._systems.summed_solutions(targets, weights * _SIGNALS)
        if not self._is_wide:
            return (self._roots * solutions).sum(axis=0)
        # The mixes are added up first, so that each block is read once.
        of_blocks = np.einsum("mb,mtr->btr", self._block_variances, solutions)
        coefficients = np.empty((solutions.shape[1], len(self._block)))
        for number, columns in enumerate(self._blocks):
            coefficients[:, self._block == number] = of_blocks[number] @ columns
        return coefficients


class _SingleFeatures:
    """The models of each λ × each feature alone, standardised. A constant feature has none."""

    def __init__(self, squares: Array, n_rows: int) -> None:
        varies = squares > _NOTHING * n_rows
        self._per_square = ratio(varies, squares, 0)
        scaled = n_rows * _SIGNALS[_SINGLE_SIGNALS, None]
        self._kept, self._log_determinants = scaled / (1 + scaled), np.log1p(scaled)
        log_prior = np.log(_CHANCE_OF_A_FEATURE / (np.count_nonzero(varies) or 1)) + _SINGLE_LOG_PRIOR
        self._log_prior = np.where(varies, log_prior[:, None], -np.inf)

    def candidates(self, outcomes: _Outcomes, df: int) -> _Candidates:
        """Judge the models."""
        slopes = outcomes.with_features * self._per_square
        explained = slopes * outcomes.with_features / outcomes.squares
        log_evidence = outcomes.log_likelihood(1 - self._kept * explained[:, None], self._log_determinants, df)
        log_evidence += self._log_prior
        return _Candidates(log_evidence, self._kept, lambda weights: self._kept.T @ weights * slopes)
