from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import adjacency, assert_same, cell_table, needs_shared, real_cohort, refused, threads
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import nichelink as nl


def stripes(n_niches, seed=0):
    rng = np.random.default_rng(seed)
    xy = rng.random((24_000, 2)) * [500 * n_niches, 2000 / n_niches]
    niche = (xy[:, 0] // 500).astype(int)
    labels = np.where(rng.random(len(xy)) < 0.7, niche, rng.integers(n_niches, size=len(xy)))
    return cell_table(xy, labels, patient=np.arange(len(xy)) % 6, niche=niche)


@pytest.mark.parametrize("n_niches", [2, 3, 6])
def test_planted_niches_are_recovered(n_niches):
    cells = stripes(n_niches)
    nl.tl.rcn(cells, "label", n_bootstraps=3)
    assert cells.obs["rcn"].nunique() == n_niches
    assert adjusted_rand_score(cells.obs["niche"], cells.obs["rcn"]) > 0.8
    assert cells.obs["rcn"].value_counts(sort=False).is_monotonic_decreasing
    assert nl.get.rcn(cells)["stability"].iloc[0] > 0.9


def planted(makeups, width, seed=0, n_images=6, n_cells=6000):
    """Niches in squares that take turns, in images 1,200 µm wide."""
    rng = np.random.default_rng(seed)
    image = np.repeat(np.arange(n_images), n_cells)
    xy = 1200 * rng.random((len(image), 2))
    niche = (image + (xy // width).astype(int) @ [1, 3]) % len(makeups)
    labels = (rng.random((len(xy), 1)) > np.cumsum(makeups, axis=1)[niche, :-1]).sum(axis=1)
    return cell_table(xy, labels, image=image, patient=image % 6, niche=niche)


def one_label_each(n_niches):
    return 0.5 * np.eye(n_niches) + 0.5 / n_niches


def test_the_count_does_not_follow_max_clusters():
    cells = planted(one_label_each(10), 200)
    fits = [nl.tl.rcn(cells, "label", max_clusters=most, n_bootstraps=0, copy=True) for most in (12, 40)]
    assert sorted(nl.get.rcn(fits[0])["mostly"]) == list("0123456789")
    pd.testing.assert_series_equal(fits[0].obs["rcn"], fits[1].obs["rcn"])
    with pytest.warns(UserWarning, match="has 10 niches, but `max_clusters` allows only 4"):
        nl.tl.rcn(cells, "label", max_clusters=4, n_bootstraps=0)
    assert cells.obs["rcn"].nunique() == 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.9, 0.5, 0.1]])
def test_an_even_mixture_is_a_niche_and_a_border_is_not(shares, seed):
    cells = planted([[share, 1 - share] for share in shares], 400, seed)
    nl.tl.rcn(cells, "label", n_bootstraps=0)
    np.testing.assert_allclose(sorted(nl.get.rcn_centroids(cells)["1"]), 1 - np.array(shares), atol=0.07)


@pytest.mark.parametrize(("n_labels", "n_cells"), [(2, 30), (2, 300), (5, 3000), (200, 3000)])
def test_random_labels_make_one_rcn(n_labels, n_cells):
    for seed in range(3):
        cells = planted(np.full((1, n_labels), 1 / n_labels), 1200, seed, n_cells=n_cells)
        with pytest.warns(UserWarning, match="no niches beyond chance"):
            nl.tl.rcn(cells, "label")
        assert list(cells.obs["rcn"].cat.categories) == ["RCN1"]


def test_one_rcn_serves_the_later_steps(cohort, tmp_path):
    cohort.obs["phenotype"] = cohort.obs["phenotype"].sample(frac=1, random_state=0).array
    other = cohort.copy()
    with pytest.warns(UserWarning, match="no niches beyond chance"):
        nl.tl.rcn(cohort, "phenotype")
    cohort.write_h5ad(tmp_path / "cells.h5ad")
    cells = ad.read_h5ad(tmp_path / "cells.h5ad")
    assert nl.get.rcn(cells)["description"].tolist() == ["no label enriched"]
    assert nl.get.rcn(cells)["stability"].isna().all()
    assert (nl.tl.region_features(cells, "phenotype").to_df()["RCN1: share"] == 1).all()
    nl.tl.transfer(other, cells, "rcn")
    assert (other.obs["rcn"] == "RCN1").all()
    for plot in (nl.pl.elbow, nl.pl.rcn_composition, nl.pl.rcn_map, nl.pl.rcn_shares):
        assert plot(cells).has_data()
    plt.close("all")


def test_images_that_differ_by_degrees_make_one_rcn():
    cells = planted(np.random.default_rng(0).dirichlet([3] * 6, 60), 1200, n_images=60, n_cells=1500)
    with pytest.warns(UserWarning, match="Only whole images differ, and by degrees"):
        nl.tl.rcn(cells, "label")
    assert cells.obs["rcn"].nunique() == 1


def test_kinds_of_image_are_counted_and_called_so():
    cells = planted(one_label_each(5), 1200, n_images=15, n_cells=3000)
    with pytest.warns(UserWarning, match="kinds of image"):
        nl.tl.rcn(cells, "label", n_bootstraps=0)
    assert adjusted_rand_score(cells.obs["niche"], cells.obs["rcn"]) > 0.95


def test_the_elbow_is_there_by_name():
    cells = stripes(3)
    nl.tl.rcn(cells, "label", n_clusters="elbow", max_clusters=8, n_bootstraps=0)
    assert cells.obs["rcn"].nunique() == 3
    assert nl.get.elbow(cells).loc[3, "inertia"] == pytest.approx(cells.uns["rcn"]["inertia"] / cells.n_obs, rel=0.05)
    with refused(cells, '"elbow" or None'):
        nl.tl.rcn(cells, "label", n_clusters="knee")


def test_the_count_is_the_same_on_any_threads_and_from_stores(cohort, tmp_path):
    paths = []
    for patient, rows in cohort.obs.groupby("patient", observed=True).indices.items():
        paths.append(tmp_path / f"{patient}.h5ad")
        cohort[rows].copy().write_h5ad(paths[-1])
    with threads(1):
        nl.tl.rcn(cohort, "phenotype", n_bootstraps=0)
    with threads(3):
        from_stores = nl.tl.rcn(paths[::-1], "phenotype", n_bootstraps=0)
    assert len(nl.get.rcn(cohort)) > 1
    pd.testing.assert_frame_equal(nl.get.rcn_centroids(from_stores), nl.get.rcn_centroids(cohort))


def test_descriptions_name_enriched_labels_and_survive_transfer():
    # Label 0 is the commonest in both niches, and so tells nothing.
    makeups = [[0.5, 0.3, 0.2, 0.0], [0.5, 0.1, 0.0, 0.4]]
    cells = planted(makeups, 600)
    nl.tl.rcn(cells, "label", n_bootstraps=0)
    shares = nl.get.rcn_centroids(cells)
    for name, description in nl.get.rcn(cells)["description"].items():
        labels = "3" if shares.loc[name, "3"] > 0.2 else "12"
        assert set(description.split(", ")) == {f"{label} {shares.loc[name, label]:.0%}" for label in labels}
    lopsided = cells[cells.obs["niche"] == 0].copy()
    lopsided.obs["label"] = pd.Categorical(lopsided.obs["label"], range(4))
    nl.tl.transfer(lopsided, cells, "rcn")
    assert nl.get.rcn(lopsided)["description"].equals(nl.get.rcn(cells)["description"])


def test_format_1_results_are_described():
    table = nl.get.rcn(ad.read_h5ad(Path(__file__).parents[1] / "stored" / "format_1.h5ad"))
    assert table.loc[table["mostly"] == "Tumor", "description"].str.startswith("Tumor ").any()


@pytest.mark.parametrize("within", [None, "tile"])
def test_inertia_matches_scikit_learn_on_brute_force_shares(cohort, within):
    cells = cohort[cohort.obs["patient"].isin(["P01", "P02"])].copy()
    nl.pp.cell_states(cells)
    nl.pp.tile(cells, size=200, min_cells=1)
    near = adjacency(cells.obsm["spatial"], cells.obs[within or "image"].cat.codes, 60) + np.eye(cells.n_obs)
    shares = near @ cells.obsm["cell_states"].to_numpy() / near.sum(axis=1, keepdims=True)
    nl.tl.rcn(cells, "cell_states", n_clusters=5, within=within, n_bootstraps=0)
    inertia = ((shares - nl.get.rcn_centroids(cells).loc[cells.obs["rcn"]].to_numpy()) ** 2).sum()
    assert cells.uns["rcn"]["inertia"] == pytest.approx(inertia)
    assert inertia < 1.02 * KMeans(5, n_init=10, random_state=0).fit(shares).inertia_


def test_threads_change_nothing(cohort):
    results = []
    for n in (1, 3):
        with threads(n):
            results.append(nl.tl.rcn(cohort, "phenotype", n_clusters=4, n_bootstraps=2, copy=True))
    assert_same(*results)


def test_one_patients_rcn_is_flagged():
    cells = stripes(2)
    cells.obs.loc[cells.obs["patient"] == 4, "label"] = 9
    with pytest.warns(UserWarning, match="'RCN3' come from one patient"):
        nl.tl.rcn(cells, "label", n_clusters=3, n_bootstraps=0)
    assert nl.get.rcn(cells).loc["RCN3", ["top_patient", "one_patient"]].tolist() == ["4", True]


def test_transfer_matches_labels_by_name():
    source, target = stripes(3), stripes(3)
    nl.tl.rcn(source, "label", n_clusters=3, n_bootstraps=0)
    target.obs["label"] = pd.Categorical(target.obs["label"], [2, 0, 1])
    nl.tl.transfer(target, source, "rcn")
    pd.testing.assert_series_equal(target.obs["rcn"], source.obs["rcn"])
    target.obs["label"] = target.obs["label"].cat.rename_categories({2: 7})
    with refused(target, "lacks.*'2'"):
        nl.tl.transfer(target, source, "rcn")


def test_more_clusters_than_neighbourhoods():
    cells = cell_table(np.arange(40.0).reshape(20, 2) * 100, ["a", "b"] * 10)
    with refused(cells, "only 2 distinct"):
        nl.tl.rcn(cells, "label", n_clusters=3)


@needs_shared
def test_a_follicle_appears_in_the_colorectal_cohort():
    cells = real_cohort("crc_codex")
    nl.tl.rcn(cells, "phenotype", n_bootstraps=0)
    assert "B cells" in set(nl.get.rcn(cells)["mostly"])
