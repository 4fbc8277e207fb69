"""SHAP interactions of boosted trees, from the dump that GPBoost gives of them.

Lundberg et al. (2020), From local explanations to global understanding with explainable AI for trees, Nature Machine
Intelligence 2:56.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nichelink._utils.types import Array

_NONE = -1


class _Node(NamedTuple):
    """A node under shap's names. The defaults are those of a leaf."""

    node_sample_weight: float
    values: float = 0.0
    features: int = _NONE
    thresholds: float = 0.0
    children_left: int = _NONE
    children_right: int = _NONE
    children_default: int = _NONE


def mean_interactions(roots: Iterable[dict[str, Any]], X: Array) -> pd.Series:
    """Return each pair's mean absolute interaction over the rows, indexed by the features' positions."""
    import shap

    by_pair: defaultdict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(len(X)))
    # shap's cost grows with the square of the features, so it sees one tree, with only its own few, at a time.
    for root in roots:
        tree = _tree_arrays(root)
        is_split = tree["features"] != _NONE
        used = np.unique(tree["features"][is_split])
        if len(used) < 2:
            continue
        tree["features"][is_split] = np.searchsorted(used, tree["features"][is_split])
        halves = shap.TreeExplainer({"trees": [tree]}).shap_interaction_values(X[:, used])
        for i, j in combinations(range(len(used)), 2):
            # shap puts half of a pair's interaction on each side of the diagonal.
            by_pair[used[i], used[j]] += 2 * halves[:, i, j]
    index = pd.MultiIndex.from_tuples(list(by_pair), names=["first", "second"])
    return pd.Series([np.abs(rows).mean() for rows in by_pair.values()], index, float)


def _tree_arrays(root: dict[str, Any]) -> dict[str, Array]:
    """Flatten a dumped tree, level by level, into the arrays that shap takes."""
    queue, nodes = [root], []
    for dumped in queue:
        if "split_feature" not in dumped:
            nodes.append(_Node(float(dumped.get("leaf_count", 1)), values=float(dumped["leaf_value"])))
            continue
        left, right = len(queue), len(queue) + 1
        queue += [dumped["left_child"], dumped["right_child"]]
        # A feature that had no gaps in training reads a gap as zero.
        gap_goes_left = dumped["default_left"] if dumped["missing_type"] == "NaN" else dumped["threshold"] >= 0
        split = _Node(
            float(dumped["internal_count"]),
            features=dumped["split_feature"],
            thresholds=dumped["threshold"],
            children_left=left,
            children_right=right,
            children_default=left if gap_goes_left else right,
        )
        nodes.append(split)
    tree = {name: np.array([getattr(node, name) for node in nodes]) for name in _Node._fields}
    tree["values"] = tree["values"][:, None]
    return tree
