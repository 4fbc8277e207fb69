"""Boosting with random effects and a Gaussian process."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nichelink._stats.scaling import Scaling
from nichelink._utils.groups import is_constant_within
from nichelink._utils.types import Array
from nichelink.models._base import Context, Explanation, Model, Task, from_contributions

_MAX_SPATIAL_ROWS = 2_000
_IMAGES_APART = 1e4
"""In units of a typical image's width."""


class GPBoost(Model):
    """GPBoost: boosted trees, plus a random intercept for each column of `groups`.

    Nested and crossed groupings are both given as columns, with a distinct label for each nested level.

    Parameters
    ----------
    task
        ``"classification"``, of two classes, or ``"regression"``.
    n_estimators
        The number of trees.
    spatial
        Add a Gaussian process with an exponential kernel over the coordinates, within each image.
    random_slopes
        The positions of features whose slope varies with the first grouping.
    params
        Any other parameters of the boosting.
    random_state
        The seed.

    Examples
    --------
    >>> model = nl.models.GPBoost().fit(rois.X, rois.obs["interface"], groups=rois.obs["batch"])
    >>> model.predict_proba(rois.X[:3], groups=["batch1", "batch2", "new"]).shape
    (3, 2)
    """

    many_classes = False
    has_random_effects = True

    def __init__(
        self,
        task: Task = "classification",
        n_estimators: int = 400,
        spatial: bool = False,
        random_slopes: Sequence[int] = (),
        params: Mapping[str, Any] | None = None,
        random_state: int = 0,
    ) -> None:
        self.task, self.n_estimators, self.spatial = task, n_estimators, spatial
        self.random_slopes, self.params, self.random_state = random_slopes, params, random_state

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        import gpboost

        if not context.groups.shape[1] and (not self.spatial or len(self.random_slopes)):
            raise ValueError("A mixed model needs a grouping. Pass `groups`.")
        self.scaling_, self._y_scaling = Scaling.of(X), Scaling.of(y[:, None])
        if self.spatial:
            self._plan_space(context)
        effects = self._effects(X, context)
        if len(self.random_slopes):
            effects["ind_effect_group_rand_coef"] = [1] * len(self.random_slopes)
        self.gp_model_ = gpboost.GPModel(
            likelihood="bernoulli_logit" if self._classifies() else "gaussian",
            cov_function="exponential",
            matrix_inversion_method="cholesky",
            num_parallel_threads=1,
            **effects,
        )
        if self.spatial:
            # Its own first guess at the range would come from the gaps that we put between images.
            variances = [0.5] * (context.groups.shape[1] + len(self.random_slopes) + 1 + (not self._classifies()))
            self.gp_model_.set_optim_params({"init_cov_pars": np.array([*variances, 0.2])})
        # Random cut points and large leaves find pairs that matter only together, which greedy splits pass over.
        params = {"learning_rate": 0.4 if self._classifies() else 0.03, "max_depth": 4, "num_leaves": 12}
        params |= {
            "extra_trees": True,
            "min_data_in_leaf": int(np.clip(len(X) // 16, 2, 40)),
            "feature_pre_filter": False,
        }
        params |= {"seed": self.random_state, "num_threads": 1, "force_col_wise": True, "verbose": -1}
        target = y if self._classifies() else self._y_scaling.apply(y[:, None])[:, 0]
        self.booster_ = gpboost.train(
            params | dict(self.params or {}), gpboost.Dataset(X, target), self.n_estimators, self.gp_model_
        )

    def _plan_space(self, context: Context) -> None:
        """Find the unit of length, and the sets of rows that share no random effect and so can be solved apart."""
        self._width = 4 * float(context.offsets().std()) or 1.0
        nested = (
            all(is_constant_within(context.groups[:, 0], inner) for inner in (*context.groups.T, context.image))
            if context.groups.shape[1]
            else False
        )
        self._solved_by = "group" if nested else "all" if context.groups.shape[1] else "image"
        if (largest := np.bincount(self._clusters(context)).max()) > _MAX_SPATIAL_ROWS:
            raise ValueError(
                f"The Gaussian process would link {largest:,} rows, over the limit of {_MAX_SPATIAL_ROWS:,}. "
                "Use larger tiles, or fewer rows per patient."
            )

    def _clusters(self, context: Context) -> Array:
        if self._solved_by == "group":
            return context.groups[:, 0]
        return context.image * (self._solved_by == "image")

    def _effects(self, X: Array, context: Context) -> dict[str, Any]:
        effects: dict[str, Any] = {"group_data": context.groups} if context.groups.shape[1] else {}
        if len(self.random_slopes):
            effects["group_rand_coef_data"] = self.scaling_.apply(X)[:, list(self.random_slopes)]
        if self.spatial:
            # `cluster_ids` would split the batch's intercept too, so images are parted by distance instead.
            effects["gp_coords"] = context.coordinates / self._width + _IMAGES_APART * context.image[:, None]
            effects["cluster_ids"] = self._clusters(context)
        return effects

    def _respond(self, X: Array, context: Context) -> Array:
        effects = {f"{name}_pred": values for name, values in self._effects(X, context).items()}
        mean = np.asarray(self.booster_.predict(X, pred_latent=False, num_threads=1, **effects)["response_mean"])
        return mean if self._classifies() else mean * self._y_scaling.scale + self._y_scaling.mean

    def _explain(self, X: Array) -> Explanation:
        values, base = from_contributions(
            self.booster_.predict(X, pred_contrib=True, ignore_gp_model=True, num_threads=1), X.shape[1]
        )
        if self._classifies():
            return Explanation(values, base)
        return Explanation(values * self._y_scaling.scale, base * self._y_scaling.scale + self._y_scaling.mean)

    def interactions(self, X: ArrayLike) -> pd.Series:
        """Return each pair's mean absolute SHAP interaction, strongest first, indexed by the features' positions."""
        import shap

        values = self._features(X)
        trees = [_tree_arrays(tree["tree_structure"]) for tree in self.booster_.dump_model()["tree_info"]]
        trees = [tree for tree in trees if len(tree["features"]) > 3]  # It takes two splits to interact.
        # shap's cost grows with the square of the features, so it sees one tree, with only its own few, at a time.
        by_pair: defaultdict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(len(values)))
        for tree in trees:
            used = np.unique(tree["features"][tree["features"] >= 0])
            tree["features"] = np.where(tree["features"] < 0, -1, np.searchsorted(used, tree["features"]))
            pairs = shap.TreeExplainer({"trees": [tree]}).shap_interaction_values(values[:, used])
            for i, j in combinations(range(len(used)), 2):
                by_pair[used[i], used[j]] += 2 * pairs[:, i, j]
        scale = 1 if self._classifies() else self._y_scaling.scale[0]
        index = pd.MultiIndex.from_tuples(list(by_pair), names=["first", "second"])
        strength = pd.Series([scale * np.abs(each).mean() for each in by_pair.values()], index, float)
        return strength[strength > 1e-12].sort_values(ascending=False, kind="stable")


def _tree_arrays(root: dict[str, Any]) -> dict[str, Array]:
    """Flatten a dumped tree into the arrays that shap takes."""
    nodes, rows = [root], []
    for node in nodes:
        if "split_feature" not in node:
            rows.append((-1, -1, -1, -1, 0.0, node["leaf_value"], node.get("leaf_count", 1)))
            continue
        left, right = len(nodes), len(nodes) + 1
        nodes += [node["left_child"], node["right_child"]]
        # A feature that had no gaps in training reads a gap as zero.
        gap_goes_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        rows.append(
            (
                left,
                right,
                left if gap_goes_left else right,
                node["split_feature"],
                node["threshold"],
                0.0,
                node["internal_count"],
            )
        )
    names = (
        "children_left",
        "children_right",
        "children_default",
        "features",
        "thresholds",
        "values",
        "node_sample_weight",
    )
    tree = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return tree | {"values": tree["values"][:, None] * 1.0, "node_sample_weight": tree["node_sample_weight"] * 1.0}
