"""The families `near` and `mixing`, parents, and compartments."""

from itertools import permutations

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import adjacency, assert_same, cell_table, needs_shared, real_cohort, refused, threads
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

import nichelink as nl


def share_with_neighbor(xy, members, radius):
    """Centres × neighbours, for one or many versions of the cells' labels."""
    has_neighbor = (adjacency(xy, np.zeros(len(xy)), radius) * 1.0) @ members > 0
    return members.swapaxes(-1, -2) @ (has_neighbor * 1.0) / members.sum(axis=-2)[..., None]


@given(seed=st.integers(0, 10_000), n_axes=st.sampled_from([2, 3]), overlapping=st.booleans())
def test_near_equals_every_way_of_dealing_the_labels(seed, n_axes, overlapping):
    rng = np.random.default_rng(seed)
    xy = rng.integers(6, size=(9, n_axes)).astype(float)
    members = np.array([0, 0, 1, 1, 2, 2, 3, 3, -1])[:, None] == np.arange(4)
    if overlapping:
        members[0, 1] = members[1, 2] = members[4, 3] = True
    cells = cell_table(xy)
    cells.obsm["states"] = members
    regions = nl.tl.region_features(cells, "states", families="near", radii=[2, 3], parents={"one": ["0", "1"]})
    dealt = members[[[*a, *b] for a in permutations(range(4)) for b in permutations(range(4, 9))]] * 1.0
    shares = np.stack([share_with_neighbor(xy, dealt, radius) for radius in (2, 3)], axis=-1)
    np.testing.assert_allclose(regions.X[0], (shares[0] - shares.mean(axis=0)).ravel(), atol=1e-12)
    np.testing.assert_allclose(regions.layers["expected"][0], shares.mean(axis=0).ravel(), atol=1e-6)


def test_a_large_image_equals_scipy_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    xy, labels = rng.random((60_000, 2)) * 3000, rng.choice(3, 60_000, p=[0.8, 0.18, 0.02])
    tables = []
    for n in (1, 3):
        with threads(n):
            tables.append(nl.tl.region_features(cell_table(xy, labels), "label", families="near", radii=[20]))
    assert_same(*tables)
    nearest = [KDTree(xy[labels == b]).query(xy[labels == a], [1 + (a == b)])[0] for a in range(3) for b in range(3)]
    np.testing.assert_allclose(
        tables[0].X[0] + tables[0].layers["expected"][0], [(d <= 20).mean() for d in nearest], atol=1e-6
    )
    assert np.abs(tables[0].X).max() < 0.03


def tissue(n_patients=16, n_cells=1500, tumor=0.3, rng=0):
    """Two kinds of tumour cell on the left, and four other labels at random on the right."""
    rng = np.random.default_rng(rng)
    patient = np.repeat(np.arange(n_patients), n_cells)
    xy = rng.random((len(patient), 2)) * 550
    is_tumor = xy[:, 0] < 550 * np.broadcast_to(tumor, n_patients)[patient]
    labels = np.where(is_tumor, rng.choice(["T1", "T2"], len(xy), p=[0.7, 0.3]), rng.choice(list("abcd"), len(xy)))
    return cell_table(xy, labels, patient=patient, group=patient % 2)


def pair_hits(cells, **options):
    regions = nl.tl.region_features(cells, "label", **options)
    nl.tl.compare(regions, "group")
    hits = nl.get.tests(regions, "compare").query("padj <= 0.05").dropna(subset="neighbor")
    return set(zip(hits["center"], hits["neighbor"], strict=True))


def among_others(pairs):
    return {pair for pair in pairs if set(pair) <= set("abcd")}


@pytest.mark.parametrize("family", ["near", "enrichment"])
def test_a_larger_tumour_is_no_attraction(family):
    cells = tissue(tumor=[0.2, 0.6] * 8)
    gaps = {}
    for parents in (None, "auto"):
        values = nl.tl.region_features(cells, "label", families=family, radii=10, parents=parents).to_df()
        values = values.filter(regex=r"^[a-d] . [a-d]:")
        gaps[parents] = (values.iloc[1::2].mean() - values.iloc[::2].mean()).mean()
    assert gaps[None] > 0.05 > 2 * abs(gaps["auto"])
    assert not among_others(pair_hits(cells, families=family))


def test_parents_are_found_named_and_given():
    cells = tissue(4)
    found = nl.tl.region_features(cells, "label")
    assert nl.get.parents(found) == {"T1 etc.": ["T1", "T2"], "the rest": list("abcd")}
    for parents in (nl.get.parents(found), {"T1 etc.": ("T1", "T2")}, {"T1": "T1 etc.", "T2": "T1 etc."}):
        assert_same(nl.tl.region_features(cells, "label", parents=parents).to_df(), found.to_df())
    for parents, message in [
        ({"x": ["T3"]}, "'T3' is not in"),
        ({"x": ["a"], "y": ["a"]}, "two sets"),
        ("a", "must be"),
    ]:
        with refused(cells, message):
            nl.tl.region_features(cells, "label", parents=parents)
    assert nl.get.parents(nl.tl.region_features(tissue(4, tumor=0), "label")) == {"the rest": list("abcd")}


def test_tables_with_other_parents_are_not_put_side_by_side():
    tables = [
        nl.tl.region_features(tissue(6, rng=seed), "label", families="near", parents=each)
        for seed, each in enumerate(["auto", None])
    ]
    tables[1].obs["patient"] += 6
    nl.tl.opls(tables[0], "group", n_folds=3, n_permutations=0, n_bootstraps=0)
    with refused(tables[1], "different parents"):
        nl.tl.transfer(tables[1], tables[0], "opls")
    nl.pp.setup(both := ad.concat(tables, index_unique="-"), library_key="image", patient_key="patient")
    with refused(both, "different parents"):
        nl.tl.compare(both, "group")


def move_next_to(cells, mover, anchor, share, rng):
    """In the second group, put a share of one label's cells right beside cells of another."""
    xy, obs = cells.obsm["spatial"], cells.obs
    for rows in obs[obs["group"] == 1].groupby("patient").groups.values():
        rows = rows.astype(int).to_numpy()
        movers = rows[(obs["label"].iloc[rows] == mover) & (rng.random(len(rows)) < share)]
        anchors = rows[obs["label"].iloc[rows] == anchor]
        yield xy, movers, anchors


def test_a_planted_pair_is_found_and_does_not_become_a_parent():
    cells, rng = tissue(), np.random.default_rng(1)
    for xy, movers, anchors in move_next_to(cells, "a", "b", 0.25, rng):
        xy[movers] = xy[rng.choice(anchors, len(movers))] + rng.normal(0, 4, (len(movers), 2))
    assert {("a", "b"), ("b", "a")} <= pair_hits(cells)


def test_a_label_that_clumps_or_is_rarer_does_not_seem_to_avoid_the_others():
    cells, rng = tissue(), np.random.default_rng(1)
    for xy, movers, anchors in move_next_to(cells, "a", "a", 0.5, rng):
        xy[movers] = xy[rng.choice(np.setdiff1d(anchors, movers), len(movers))] + rng.normal(0, 3, (len(movers), 2))
    hits = pair_hits(cells)
    assert ("a", "a") in hits
    assert not hits & {(other, "a") for other in "bcd"}


def test_mixing_is_the_share_with_a_neighbour_of_the_other_parent():
    cells = tissue(1)
    is_tumor = cells.obs["label"].str.startswith("T").to_numpy()
    shares = share_with_neighbor(cells.obsm["spatial"], np.column_stack([is_tumor, ~is_tumor]) * 1.0, 30)
    found = nl.tl.region_features(cells, "label", families="mixing", radii=30).to_df().iloc[0]
    assert found.to_dict() == pytest.approx(
        {"T1 etc. → the rest: mixing (30 µm)": shares[0, 1], "the rest → T1 etc.: mixing (30 µm)": shares[1, 0]}
    )


def test_each_compartment_is_measured_against_itself():
    rng = np.random.default_rng(0)
    xy = rng.random((60_000, 2)) * 3000
    cells = cell_table(xy, rng.choice(["T", "x"], len(xy), p=[0.2, 0.8]), zone=np.where(xy[:, 0] < 750, "in", "out"))
    found = nl.tl.region_features(cells, "label", families="all", radii=20, compartment_key="zone").to_df().iloc[0]
    for zone in ("in", "out"):
        alone = (
            nl.tl.region_features(cells[cells.obs["zone"] == zone], "label", families="all", radii=20).to_df().iloc[0]
        )
        names = alone.index.str.replace(r"\b(T|x)\b", rf"\1 in {zone}", regex=True)
        here = pd.Series(found[names].to_numpy(), alone.index)
        is_score = alone.index.str.contains("cluster score")
        np.testing.assert_allclose(here[~is_score], alone[~is_score], rtol=0.03, atol=0.02)
        np.testing.assert_allclose(here[is_score], alone[is_score], atol=5)
        assert here["T: density"] == pytest.approx(12_000 / 9, rel=0.06)


@needs_shared
def test_the_real_findings():
    tests = {}
    for name, outcome in {"crc_codex": "Group", "tnbc_mibi": "architecture"}.items():
        regions = nl.tl.region_features(real_cohort(name), "phenotype")
        nl.tl.compare(regions, outcome)
        tests[name] = nl.get.tests(regions, "compare")
    b_cells = tests["crc_codex"].set_index("feature").loc["B cells: proportion"]
    assert (b_cells["contrast"], b_cells["effect"] < 0, b_cells["pvalue"] < 0.005) == ("DII vs CLR", True, True)
    best = tests["tnbc_mibi"].iloc[0]
    assert (best["family"], best["neighbor"], best["effect"] > 0, best["padj"] < 1e-4) == (
        "mixing",
        "Tumor",
        True,
        True,
    )
