import numpy as np
import pandas as pd
import pytest
from helpers import cell_table
from scipy.spatial.distance import cdist

import nichelink as nl


@pytest.mark.parametrize("key", ["label", "shares"])
@pytest.mark.parametrize("n_axes", [2, 3])
def test_a_few_drawn_cells_have_all_their_neighbours(key, n_axes):
    """Positions are whole and partly negative, so some neighbours lie exactly at a radius. One image has no centre."""
    rng = np.random.default_rng(0)
    xy = rng.integers(-40, 40, (3_000, n_axes)) + np.where(rng.random((3_000, 1)) < 0.3, 5_125.0, 0)
    image = rng.choice(["large", "small", "bare"], len(xy), p=[0.9, 0.05, 0.05])
    is_a = (rng.random(len(xy)) < 0.5) & (image != "bare")
    cells = cell_table(xy, np.where(is_a, "a", "b"), image, row=np.arange(len(xy)))
    weights = np.column_stack([is_a, ~is_a]).astype(float)
    if key == "shares":
        weights[is_a] = [0.75, 0.25]
        cells.obsm[key] = pd.DataFrame(weights, cells.obs_names, ["a", "b"])

    drawn = nl.tl.sample_cells(cells, key, radii=[5, 10], n_per_image=12, centers="a", window=None)
    rows = drawn.obs["row"].to_numpy()
    gaps = np.where(image[rows, None] == image, cdist(xy[rows], xy), np.inf)
    gaps[np.arange(len(rows)), rows] = np.inf
    assert len(rows) == 24
    np.testing.assert_allclose(drawn.obsm["neighborhoods"], np.hstack([(gaps <= r) @ weights for r in (5, 10)]))
