"""A table's meaning travels with it: through joins, casts, renaming and a second set-up."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cell_table, refused
from hypothesis import given
from hypothesis import strategies as st

import nichelink as nl
from nichelink._data.feature_names import (
    as_var,
    describe_by_name,
    describe_expression,
    describe_family,
    describe_infiltration,
    describe_structures,
)
from nichelink._results.frames import plain
from nichelink._spatial.families import EXPRESSION_TITLES, FAMILIES

DESIGN = {"library_key": "image", "patient_key": "patient", "batch_key": "batch"}


def halves(table):
    first = table.obs["patient"].cat.codes < table.obs["patient"].nunique() // 2
    return table[first].copy(), table[~first].copy()


def joined(tables, **options):
    table = ad.concat(tables, **options)
    nl.pp.setup(table, microns_per_unit=1, **DESIGN)
    return table


def compared(table, outcome="response", **options):
    nl.tl.compare(table, outcome, reference=min(table.obs[outcome].unique()), **options)
    return nl.get.tests(table, "compare")


@pytest.mark.parametrize("merge", [None, "same"])
def test_joined_region_tables_give_the_same_tests(cohort, merge):
    nl.tl.rcn(cohort, "phenotype", n_clusters=3, n_bootstraps=0)
    regions = nl.tl.region_features(cohort, "phenotype", families="all", radii=[20, 32.5])
    assert_same(compared(joined(halves(regions), merge=merge)), compared(regions))


@given(st.lists(st.text("aB+ (µm):/-1", min_size=1, max_size=6), min_size=2, max_size=3, unique=True))
def test_a_name_holds_its_description(labels):
    measured = [name for name, family in FAMILIES.items() if family.compute]
    tables = [describe_family(name, labels, np.array(radii)) for name in measured for radii in ([7.5, 30], [np.nan])]
    tables += [describe_expression([f"{labels[0]} in stroma", *labels], labels, scale) for scale in EXPRESSION_TITLES]
    tables += [describe_structures(labels), describe_infiltration(labels, "Tumor, core (1)", np.array([-12.5, 0, 1e3]))]
    for table in tables:
        described = plain(as_var([table]))
        found = describe_by_name(table["name"])
        assert_same(found[described.columns].fillna(-1), described.fillna(-1))


@pytest.mark.parametrize("change", ["concat", "float", "array", "table"])
def test_neighbour_counts_stay_counts(cohort, change):
    nl.tl.neighborhoods(cohort, "phenotype", radii=[30, 60])
    expected, options = compared(cohort, use_rep="neighborhoods"), {"use_rep": "neighborhoods"}
    if change == "concat":
        cohort = joined(halves(cohort))
    elif change == "table":
        cohort, options = joined(halves(nl.get.neighborhoods(cohort))), {}
    else:
        counts = cohort.obsm["neighborhoods"].astype(float)
        cohort.obsm["neighborhoods"] = counts if change == "float" else counts.to_numpy()
    assert_same(compared(cohort, **options), expected)


def test_counts_that_the_user_logged_are_not_logged_again(cohort):
    nl.tl.neighborhoods(cohort, "phenotype", radii=[30], window=None)
    regions = nl.tl.region_features(cohort, "phenotype", families="count")
    expected = compared(cohort, use_rep="neighborhoods")["effect"], compared(regions)["effect"]
    nl.tl.neighborhoods(cohort, "phenotype", radii=[30])  # Logs are not divided by the discs' shares either.
    cohort.obsm["neighborhoods"], regions.X = np.log1p(cohort.obsm["neighborhoods"].astype(float)), np.log1p(regions.X)
    np.testing.assert_allclose(compared(cohort, use_rep="neighborhoods")["effect"], expected[0])
    np.testing.assert_allclose(compared(regions)["effect"], expected[1])


def test_joined_geomx_tables_keep_their_controls_or_are_refused():
    rois = nl.datasets.simulate_geomx(n_patients=8, n_rois=6)
    first, second = halves(rois)
    assert_same(compared(joined([first, second], merge="same"), "interface"), compared(rois, "interface"))
    with refused(bare := joined([first, second]), "merge='same'"):
        compared(bare, "interface")
    nl.pp.normalize_controls(second, log=False)
    with refused(mixed := joined([first, second], merge="first"), "different scales"):
        compared(mixed, "interface")


def test_tiles_that_lost_their_squares_have_no_k(cohort):
    nl.pp.tile(cohort, size=200, min_cells=20)
    again = joined(halves(cohort))
    counts = [nl.tl.region_features(each, "phenotype", by="tile", families="count").to_df() for each in (again, cohort)]
    assert_same(*(table.sort_index() for table in counts))
    with refused(again, "nl.pp.tile again"):
        nl.tl.ripley(again, "phenotype", radii=[20], by="tile")


@pytest.mark.parametrize("uns_merge", [None, "same", "first"])
def test_rcns_fitted_apart_are_not_matched_by_number(cohort, uns_merge):
    parts = halves(cohort)
    for part in parts:
        nl.tl.rcn(part, "phenotype", n_clusters=3, n_bootstraps=0)
    cells = joined(parts, uns_merge=uns_merge)
    with refused(cells, "fitted separately"):
        nl.tl.region_features(cells, "phenotype")
    with refused(cells, "fitted separately"):
        nl.tl.neighborhoods(cells, "rcn", radii=[30])
    regions = joined([nl.tl.region_features(part, "phenotype") for part in parts], uns_merge=uns_merge)
    with refused(regions, "fitted separately"):
        compared(regions)
    assert len(compared(regions, mask_var=["B: proportion"])) == 1

    for part in parts:  # Names are the user's word that the niches match.
        part.obs["rcn"] = part.obs["rcn"].map(nl.get.rcn(part)["mostly"]).astype("category")
    assert "Tumor: share" in nl.tl.region_features(joined(parts), "phenotype").var_names


def test_renamed_reordered_and_merged_rcns_keep_their_centroids(cohort):
    nl.tl.rcn(cohort, "phenotype", n_clusters=4, n_bootstraps=0)
    other, centroids = cohort.copy(), nl.get.rcn_centroids(cohort).to_numpy()
    names = {"RCN1": "nest", "RCN2": "RCN4", "RCN3": "edge", "RCN4": "edge"}
    cohort.obs["rcn"] = cohort.obs["rcn"].astype(str).map(names).astype("category")
    expected = ["nest", "RCN4", "edge (RCN3)", "edge (RCN4)"]
    assert nl.get.rcn(cohort).index.tolist() == expected
    assert_same(nl.get.rcn_centroids(cohort), pd.DataFrame(centroids, expected, cohort.obs["phenotype"].cat.categories))
    assert [
        label.get_text().rpartition(" (")[0] for label in nl.pl.rcn_composition(cohort).get_yticklabels()
    ] == expected
    applied = nl.tl.region_features(other, "phenotype", families="rcn", rcn=cohort).to_df()
    assert_same(applied, nl.tl.region_features(cohort, "phenotype", families="rcn").to_df()[applied.columns])
    nl.tl.transfer(other, cohort, "rcn")
    assert other.obs["rcn"].tolist() == cohort.obs["rcn"].tolist()


WRITERS = {
    "phenotype": lambda cells, key: nl.pp.phenotype(cells, {"T": "CD3+"}, key_added=key),
    "overlapping": lambda cells, key: nl.pp.phenotype(cells, {"T": "CD3+"}, exclusive=False, key_added=key),
    "cell_states": lambda cells, key: nl.pp.cell_states(cells, key_added=key),
    "tile": lambda cells, key: nl.pp.tile(cells, size=200, min_cells=1, key_added=key),
    "compartments": lambda cells, key: nl.tl.compartments(cells, "phenotype", key_added=key),
    "rcn": lambda cells, key: nl.tl.rcn(cells, "phenotype", n_clusters=2, n_bootstraps=0, key_added=key),
}


@pytest.mark.parametrize("tool", WRITERS)
def test_a_users_column_is_kept_under_another_name(cohort, tool):
    response = cohort.obs["response"].copy()
    cohort.uns["response_colors"], cohort.uns["response"] = ["red", "blue"], {"notes": "mine"}
    with pytest.warns(UserWarning, match=r"obs\['response'\] is kept as 'response_original'"):
        WRITERS[tool](cohort, "response")
    pd.testing.assert_series_equal(cohort.obs["response_original"], response, check_names=False)
    assert cohort.uns["response_original"] == {"notes": "mine"}
    assert cohort.uns["response_original_colors"] == ["red", "blue"]
    before = cohort.copy()
    with warnings.catch_warnings(action="error"):
        WRITERS[tool](cohort, "response")
    assert_same(cohort, before)


@pytest.mark.parametrize("tool", WRITERS)
def test_reusing_a_key_leaves_nothing_of_the_earlier_result(cohort, tool):
    expected = nl.tl.ripley(cohort, "phenotype", radii=[20], key_added="k", copy=True)
    nl.tl.opls(cohort, "response", n_permutations=0, n_bootstraps=0, key_added="k")
    WRITERS[tool](cohort, "k")
    nl.tl.ripley(cohort, "phenotype", radii=[20], key_added="k")
    assert_same(cohort, expected)


def test_a_key_that_is_in_use_is_refused(cohort):
    nl.tl.neighborhoods(cohort, "phenotype", radii=[30])
    nl.tl.compartments(cohort, "phenotype", key_added="margin")
    with refused(cohort, "'phenotype' is an input"):
        nl.tl.rcn(cohort, "phenotype", key_added="phenotype")
    with refused(cohort, "'neighborhoods' is an input"):
        nl.tl.opls(cohort, "response", use_rep="neighborhoods", key_added="neighborhoods")
    with refused(cohort, "'margin_distance' is in use"):
        nl.tl.compare(cohort, "margin_distance", key_added="margin")
    with refused(cohort, "belongs to the result 'margin'"):
        nl.pp.tile(cohort, key_added="margin_distance")


def test_a_second_setup_changes_only_what_it_is_given(cohort):
    cohort.obsm["xy"] = cohort.obsm["spatial"]
    nl.pp.setup(cohort, microns_per_unit=2, spatial_key="xy", **DESIGN)
    declared = dict(cohort.uns["nichelink"])
    nl.pp.setup(cohort, library_key="image", patient_key="patient")
    assert cohort.uns["nichelink"] == declared
    nl.pp.setup(cohort, library_key="image", patient_key="patient", batch_key=None)
    assert "batch_key" not in cohort.uns["nichelink"]


def test_results_of_an_earlier_unit_are_not_used(cohort):
    nl.tl.neighborhoods(cohort, "phenotype", radii=[30])
    for tool in ("rcn", "tile", "compartments"):
        WRITERS[tool](cohort, tool)
    with pytest.warns(UserWarning, match="'neighborhoods', 'rcn', 'tile', 'compartments' were made under the earlier"):
        nl.pp.setup(cohort, microns_per_unit=0.5, **DESIGN)
    for use in (
        lambda: nl.tl.compare(cohort, "response", use_rep="neighborhoods"),
        lambda: nl.tl.compare(cohort, "compartments_distance"),
        lambda: nl.tl.region_features(cohort, "phenotype"),
        lambda: nl.tl.ripley(cohort, "phenotype", radii=[20], by="tile"),
        lambda: nl.get.rcn(cohort),
    ):
        with refused(cohort, "made with microns_per_unit=1.0, but .* declared 0.5"):
            use()
    nl.tl.neighborhoods(cohort, "phenotype", radii=[30])
    assert len(compared(cohort, use_rep="neighborhoods")) == 7


def test_declaring_patients_voids_tests_but_not_counts(cohort):
    nl.pp.setup(cohort, library_key="image", patient_key=None)
    nl.tl.neighborhoods(cohort, "phenotype", radii=[30])
    compared(cohort, use_rep="neighborhoods")
    with pytest.warns(UserWarning, match="The results 'compare' were"):
        nl.pp.setup(cohort, **DESIGN)
    with refused(cohort, "made with patient_key=None"):
        nl.get.tests(cohort, "compare")
    assert compared(cohort, use_rep="neighborhoods")["n_patients"].max() == 12


@pytest.mark.parametrize("word", ["nan", "", " ", "NA", "None", "<NA>", "NAN"])
def test_a_word_for_missing_is_no_patient(word):
    with pytest.raises(ValueError, match="missing for 2 rows, where it reads"):
        cell_table(np.zeros((3, 2)), patient=["a", word, word])


def test_filtering_names_the_patients_that_it_removes(cohort, tmp_path):
    cells = cohort[(cohort.obs["patient"] != "P03") | (np.arange(cohort.n_obs) % 10 == 0)].copy()
    cells.write_h5ad(tmp_path / "a.h5ad")
    backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    with pytest.warns(UserWarning, match="removes 1 of the patients altogether: 'P03'"):
        nl.pp.filter_images(cells, min_cells=300)
    assert set(nl.get.dropped(cells)["patient"]) == {"P03"}
    with warnings.catch_warnings(action="ignore"):
        with pytest.raises(ValueError, match="backed by its file"):
            nl.pp.filter_images(backed, min_cells=300)
        assert "filter_images" not in backed.uns
        assert_same(nl.pp.filter_images(backed, min_cells=300, copy=True), cells)


def test_one_name_is_one_name(cohort):
    sheet = pd.DataFrame({"patient": cohort.obs["patient"].unique(), "stage": 2, "site": "a"})
    for call in (
        lambda one: nl.pp.cell_states(cohort, markers=one("CD3"), copy=True),
        lambda one: nl.pp.add_metadata(cohort, sheet, on="patient", columns=one("stage"), copy=True),
        lambda one: nl.tl.region_features(cohort, "phenotype", families=one("count"), obs_keys=one("age")),
        lambda one: nl.tl.region_features(cohort, "phenotype", families=["count", "subpopulation"], markers=one("CD3")),
        lambda one: nl.tl.sample_cells(cohort, "phenotype", radii=30, markers=one("CD3"), obs_keys=one("age")),
        lambda one: compared(cohort.copy(), mask_var=one("CD3"), covariates=one("age")),
    ):
        assert_same(call(lambda name: name), call(lambda name: [name]))


def test_the_comparison_of_tables_sees_reversed_categories():
    table = pd.DataFrame({"group": pd.Categorical(["a", "b"])})
    with pytest.raises(AssertionError):
        assert_same(table, table.assign(group=table["group"].cat.reorder_categories(["b", "a"])))
