"""Nested models in the same folds, and what each adds to the one before."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth

from nichelink._fitting.cross_validation import Problem
from nichelink._fitting.predictions import pool
from nichelink._fitting.samples import Preparation
from nichelink._stats.metrics import allow_for_refitting
from nichelink._stats.multiplicity import adjust
from nichelink._stats.outcomes import Outcome
from nichelink._stats.resampling import permutation_pvalue
from nichelink._stats.scaling import Scaling
from nichelink._stats.shrinkage import Regression
from nichelink._utils.groups import ratio
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array
from nichelink.models._base import Blocks, Model
from nichelink.models._blocks import UNSHRUNK

_COMPOSITION_WEIGHT = 10.0
"""Arrangement leads only if it earns that. Its thousands of features would otherwise drown what composition says."""

_WEAK_DIRECTIONS = 0.05
"""As a share of the composition's mean eigenvalue. Directions far weaker than this are noise, and are not taken out."""

_VALUES_PER_BATCH = 50_000


class Step(NamedTuple):
    """One model's columns, as patients × columns."""

    name: str
    X: Array
    blocks: Blocks
    is_new: Array
    """Which columns the step before lacks."""


def nested_steps(X: Array, blocks: Blocks, is_composition: Array, is_arrangement: Array) -> list[Step]:
    """Return the three steps. Each kind of feature keeps only what the earlier columns don't tell of it.

    Niches follow the proportions. As they are, they could seem to add something by saying the same more clearly.
    """
    block = blocks.blocks
    is_clinical = block == UNSHRUNK
    mean, sd = Scaling.of(X)
    X = Scaling(mean, np.where(np.isin(block, blocks.unscaled_blocks), 1, sd)).apply(X)
    clinical = X[:, is_clinical]
    X[:, ~is_clinical] -= clinical @ (np.linalg.pinv(clinical) @ X[:, ~is_clinical])

    directions, lengths, _ = np.linalg.svd(X[:, is_composition], full_matrices=False)
    explained = ratio(lengths**2, lengths**2 + _WEAK_DIRECTIONS * np.mean(lengths**2), 0)
    X[:, is_arrangement] -= (directions * explained) @ (directions.T @ X[:, is_arrangement])

    weights = np.sign(np.array(blocks.block_weights))  # A block of weight zero stays out of the ridge.
    weights[block[is_composition]] = _COMPOSITION_WEIGHT
    steps, used = [], np.zeros(len(block), bool)
    for name, new in {"clinical": is_clinical, "composition": is_composition, "arrangement": is_arrangement}.items():
        used = used | new
        # All are scaled already, and a feature that the others nearly tell must stay small.
        n_blocks = block[used].max(initial=0) + 1
        own = Blocks(block[used], weights[:n_blocks].tolist(), list(range(n_blocks)))
        steps.append(Step(name, X[:, used], own, new[used]))
    return steps


def score_steps(
    steps: list[Step],
    model: Model,
    outcome: Outcome,
    n_folds: int,
    n_repeats: int,
    n_permutations: int,
    n_bootstraps: int,
    seed: int,
) -> pd.DataFrame:
    """Tabulate each step's held-out score and its gain. The outcome has one row for each patient."""
    folding, resampling, permuting = np.random.SeedSequence(seed).spawn(3)
    metric, chance = outcome.headline
    counts = outcome.bootstrap(n_bootstraps, np.random.default_rng(resampling))
    before, resampled_before = chance, np.full(n_bootstraps, chance)
    rows = []
    for step in steps:
        row = {"step": step.name, "score": chance, "gain": 0.0, "low": np.nan, "high": np.nan, "pvalue": np.nan}
        if step.X.shape[1]:
            problem = Problem(
                model=model.with_blocks(step.blocks),
                preparation=Preparation(X=step.X, batch=outcome.strata),
                outcome=outcome,
                trainable=np.ones(len(step.X), bool),
                n_folds=n_folds,
            )
            # The same seed deals the same folds for every step.
            repeats = problem.cross_validate(n_repeats, np.random.default_rng(folding), None, explain=False)
            predictions = pool([result for repeat in repeats for result in repeat], outcome, model.link).predictions
            score = float(predictions.metrics()[metric])
            gain = score - before
            row.update(score=score, gain=gain)
            if n_bootstraps:
                resampled = predictions.resampled(counts, outcome.patient)[metric]
                gains = allow_for_refitting(resampled - resampled_before, gain)
                row["low"], row["high"] = np.nanquantile(gains, [0.025, 0.975]) if np.isfinite(gain) else (np.nan,) * 2
                resampled_before = resampled
            if n_permutations:
                pvalue = _pvalue(step, outcome, n_permutations, np.random.default_rng(permuting))
                # Evidence that does not carry over to held-out patients is no gain.
                row["pvalue"] = pvalue if gain > 0 else max(pvalue, 0.5)
            before = score
        rows.append(row | {"metric": metric, "n_features": int(step.is_new.sum())})
    table = pd.DataFrame(rows)
    table.insert(table.columns.get_loc("pvalue") + 1, "padj", adjust(table["pvalue"].to_numpy(), "bonferroni"))
    return table


def _pvalue(step: Step, outcome: Outcome, n_permutations: int, rng: np.random.Generator) -> float:
    """Deal what the earlier columns leave of the outcome to other patients, as Freedman and Lane do.

    The statistic is how much likelier the outcome is with the new columns than without them.
    """
    block, weights = step.blocks.blocks, np.array(step.blocks.block_weights)
    if step.name == "clinical":  # These are shrunk here, or they would leave no trace in the likelihood.
        block = np.zeros_like(block)
    is_fixed = block == UNSHRUNK
    batch = np.zeros(outcome.n_patients, np.intp) if outcome.strata is None else outcome.strata
    fixed = orth(np.hstack([step.X[:, is_fixed], batch[:, None] == np.unique(batch)]))

    def beyond_fixed(values: Array) -> Array:
        return values - fixed @ (fixed.T @ values)

    def regression(columns: Array) -> Regression:
        return Regression(beyond_fixed(step.X[:, columns]), block[columns], weights, len(fixed) - fixed.shape[1])

    is_earlier = ~is_fixed & ~step.is_new
    earlier, whole = regression(is_earlier), regression(~is_fixed)
    # Of two classes, the first only mirrors the second.
    Y = beyond_fixed(outcome.columns() if len(outcome.classes) == 2 else outcome.ideal_predictions())
    explained = beyond_fixed(step.X[:, is_earlier]) @ earlier.fit(Y).coefficients

    def evidence(versions: Array) -> Array:
        versions = beyond_fixed(versions)
        return whole.log_evidence(versions) - earlier.log_evidence(versions)

    # What the earlier features explain may be chance, so the whole outcome is dealt too, and the larger p-value counts.
    orders = outcome.orders(n_permutations, rng)
    batches = chunks(n_permutations, _VALUES_PER_BATCH / max(step.X.shape) / Y.shape[1])
    observed, pvalues = evidence(Y[None]), []
    for kept in (explained, np.zeros_like(Y)) if is_earlier.any() else (explained,):
        null = run(evidence, [kept + (Y - kept)[orders[batch]] for batch in batches], "Permutations")
        pvalues.append(permutation_pvalue(observed, np.concatenate(null)))
    return float(np.max(pvalues))
