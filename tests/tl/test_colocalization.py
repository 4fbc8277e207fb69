from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import adjacency, cell_table

import nichelink as nl


@pytest.mark.parametrize("n", [3, 4, 8])
def test_moments_equal_full_enumeration(n):
    rng = np.random.default_rng(n)
    xy = rng.random((n, 2))
    members = np.array([[1, 1, 0], [1, 1, 1], [1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]], bool)[
        :n
    ]
    cells = cell_table(xy)
    cells.obsm["states"] = members
    nl.tl.colocalization(cells, "states", radius=0.5)
    dealt = members[list(permutations(range(n)))].astype(float)
    sums = (dealt.transpose(0, 2, 1) @ adjacency(xy, np.zeros(n), 0.5) @ dealt).reshape(len(dealt), -1)
    table = nl.get.colocalization(cells)
    np.testing.assert_allclose(
        table[["observed", "expected", "variance"]].T, [sums[0], sums.mean(0), sums.var(0)], atol=1e-10
    )


def test_compartments_explain_away_shared_territory(cohort):
    def mean_z(**options):
        nl.tl.colocalization(cohort, "phenotype", parents=None, **options)
        return nl.get.colocalization(cohort).query("center == 'Endothelial' and neighbor == 'Fibroblast'")["z"].mean()

    assert mean_z() > 1.5
    assert abs(mean_z(compartment_key="niche")) < 0.4
    assert set(nl.get.colocalization(cohort)["compartment"]) == {"tumor", "stroma", "follicle"}
    assert abs(nl.get.mean_enrichment(cohort, compartment="stroma").loc["Fibroblast", "Fibroblast"]) < 0.05


def test_labels_that_are_whole_parents_are_dealt_over_the_image():
    cells = nl.datasets.simulate_cohort(n_patients=4)
    nl.tl.colocalization(cells, "phenotype", parents={"tumour": ["Tumor"], "follicle": ["B"]})
    nl.tl.colocalization(cells, "phenotype", parents=None, key_added="one")
    within, whole = (nl.get.colocalization(cells, key) for key in ("colocalization", "one"))
    fixed = within["center"].isin(["Tumor", "B"]) & within["neighbor"].isin(["Tumor", "B"])
    assert within.loc[fixed, "z"].notna().any()
    assert within[fixed].equals(whole[fixed])
    assert not np.allclose(within.loc[~fixed, "expected"], whole.loc[~fixed, "expected"], equal_nan=True)


def test_moments_within_parents_equal_full_enumeration():
    xy = np.random.default_rng(0).random((9, 2))
    first, second = np.array([0, 0, 1, 1]), np.array([2, 2, 3, 3, -1])
    cells = cell_table(xy, pd.Categorical.from_codes([*first, *second], list("abcd")))
    nl.tl.colocalization(cells, "label", radius=0.5, parents={"one": ["a", "b"]})
    dealt = np.array([[*a, *b] for a in permutations(first) for b in permutations(second)])[..., None] == np.arange(4)
    sums = (dealt.transpose(0, 2, 1) @ (adjacency(xy, np.zeros(9), 0.5) * 1.0) @ dealt).reshape(len(dealt), -1)
    table = nl.get.colocalization(cells)
    np.testing.assert_allclose(table[["expected", "variance"]].T, [sums.mean(0), sums.var(0)], atol=1e-10)
    assert nl.get.parents(cells, "colocalization") == {"one": ["a", "b"], "the rest": ["c", "d"]}
