import numpy as np
import pytest
from helpers import cell_table, refused

import nichelink as nl


def test_distance_to_a_round_tumour():
    rng = np.random.default_rng(0)
    xy = rng.uniform(-500, 500, (8000, 2))
    truth = np.linalg.norm(xy, axis=1) - 300
    cells = cell_table(xy, np.where((truth < 0) ^ (rng.random(8000) < 0.05), "tumor", "other"))
    nl.tl.compartments(cells, "label")
    error = np.abs(cells.obs["compartments_distance"] - truth)
    assert error.mean() < 6
    assert error.max() < 40  # the radius over which labels are smoothed
    for name, rows in (("tumor", truth < -70), ("interface", np.abs(truth) < 25), ("stroma", truth > 70)):
        assert (cells.obs["compartments"][rows] == name).all()


def test_edges_and_holes_are_no_margin():
    xy = np.random.default_rng(0).uniform(0, 600, (3000, 2))
    xy = xy[np.abs(xy[:, 0] - 300) > 22]
    cells = cell_table(xy, np.where(xy[:, 0] < 300, "Tumor", "other"))
    nl.tl.compartments(cells, "label")
    np.testing.assert_array_equal(cells.obs["compartments"], np.where(xy[:, 0] < 300, "tumor", "stroma"))
    assert cells.obs["compartments_distance"].isna().all()
    with refused(cells, "Did you mean 'Tumor'"):
        nl.tl.compartments(cells, "label", "tumour")


def test_an_image_without_labels_gets_no_compartments():
    xy = np.random.default_rng(0).uniform(0, 200, (300, 2))
    cells = cell_table(xy, np.repeat(["Tumor", "other", None], 100), image=np.repeat(["a", "b", "c"], 100))
    with pytest.warns(UserWarning, match="in the images 'c'"):
        nl.tl.compartments(cells, "label")
    assert cells.obs["compartments"].cat.codes.tolist() == [0] * 100 + [2] * 100 + [-1] * 100
