from itertools import pairwise

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import assert_same, cell_table, refused
from scipy import spatial, stats
from shapely import affinity

import nichelink as nl

EDGES = [-100, -50, -25, 0, 25, 50, 100, 200]
TUMOUR = shapely.box(-900, -900, 0, 900).union(shapely.Point(230, 150).buffer(110))
CORE = shapely.Point(0, 0).buffer(450).difference(shapely.Point(10, -200).buffer(110))
SQUARE = shapely.box(-300, -300, 300, 300)
AREAS = [
    TUMOUR.buffer(stop).difference(TUMOUR.buffer(start)).intersection(CORE).area for start, stop in pairwise(EDGES)
]


def distances(xy, shape=TUMOUR):
    distance = shapely.distance(shape.boundary, shapely.points(xy))
    return np.where(shapely.intersects_xy(shape, *xy.T), -distance, distance)


@pytest.fixture(scope="module")
def core():
    """A round core with a hole across the margin. A tenth of the cells inside are T, and 40% of those outside."""
    rng = np.random.default_rng(0)
    xy = rng.uniform(-450, 450, (6_500, 2))
    xy = xy[shapely.contains_xy(CORE, *xy.T)]
    distance = distances(xy)
    labels = np.where(rng.random(len(xy)) < np.where(distance < 0, 0.1, 0.4), "T", "other")
    return cell_table(xy, labels, depth=distance, half=xy[:, 1] > 100)


def profile(cells, **options):
    return nl.tl.region_features(cells, "label", families=["infiltration"], **options)


@pytest.mark.parametrize(("window", "slack"), [("tissue", 0.04), (CORE, 0.015)], ids=["estimated", "given"])
def test_each_band_has_its_own_area(core, window, slack):
    counts = np.histogram(core.obs.query("label == 'T'")["depth"], EDGES)[0]
    regions = profile(core, distance_to="depth", bands=EDGES, window=window)
    own = regions[:, regions.var["center"] == "T"]
    np.testing.assert_allclose(own.X[0], 1e6 * counts / AREAS, rtol=slack)
    assert own.var_names[2] == "T: infiltration (depth, -25 to 0 µm)"


def test_a_polygon_gives_exact_areas_among_sparse_cells_also_in_stores(core, tmp_path):
    cells = core[::10].copy()
    cells.write_h5ad(tmp_path / "slide.h5ad")
    slides = nl.pp.annotate([tmp_path / "slide.h5ad"], TUMOUR)
    nl.pp.annotate(cells, TUMOUR)
    regions = profile(cells, bands=EDGES, window=CORE)
    counts = np.histogram(cells.obs["depth"], EDGES)[0]
    np.testing.assert_allclose(regions.X.reshape(2, -1).sum(axis=0), 1e6 * counts / AREAS, rtol=0.01)
    assert_same(profile(slides, bands=EDGES, window=CORE).to_df(), regions.to_df())


@pytest.mark.parametrize("beyond", [0, 60], ids=["at the cells", "past the cells"])
@pytest.mark.parametrize("turns", range(4))
def test_the_cut_at_an_images_border_is_no_margin(turns, beyond):
    """T cells line the inside of the margin. The tumour of a second image fills it, and so shows none."""
    rng = np.random.default_rng(0)
    xy, border = rng.uniform(-300, 300, (4_000, 2)), shapely.box(*(300 + beyond) * np.array([-1, -1, 1, 1]))
    whole = affinity.rotate(shapely.Point(-900, 0).buffer(1000, 64), 90 * turns, (0, 0))
    depth = distances(xy, whole)
    labels = np.where(rng.random(len(xy)) < np.where((depth >= -50) & (depth < 0), 0.6, 0.05), "T", "other")
    cells = cell_table(np.vstack([xy, xy]), np.tile(labels, 2), image=np.repeat(["cut", "filled"], len(xy)))
    nl.pp.annotate(cells, {"cut": whole & border, "filled": border}, microns_per_pixel=1)
    found = profile(cells, bands=EDGES, window="box")[:, : len(EDGES) - 1].X

    areas = [((whole.buffer(stop) - whole.buffer(start)) & SQUARE).area for start, stop in pairwise(EDGES)]
    np.testing.assert_allclose(found[0], 1e6 * np.histogram(depth[labels == "T"], EDGES)[0] / areas, rtol=0.015)
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize("tissue", [shapely.box(-450, -450, 450, 450), CORE.convex_hull], ids=["field", "core"])
def test_a_nest_has_no_margin_where_the_tissue_ends(tissue):
    """T cells line the inside of a nest's margin. The nest of a second image fills it, and so shows none."""
    rng = np.random.default_rng(0)
    xy = rng.uniform(-450, 450, (9_000, 2))
    xy = xy[shapely.contains_xy(tissue, *xy.T)]
    is_t = rng.random(len(xy)) < np.where((xy[:, 0] >= -100) & (xy[:, 0] < 0), 0.25, 0.02)
    labels = np.where(is_t, "T", np.where(xy[:, 0] < 0, "Tumor", "Stroma"))
    images = np.repeat(["cut", "filled"], len(xy))
    cells = cell_table(np.vstack([xy, xy]), [*labels, *np.where(is_t, "T", "Tumor")], image=images)
    nl.tl.structures(cells, "label", "Tumor")
    regions = profile(cells, bands=[-400, -120, -90, -10])
    deep, _, lining = regions[:, regions.var["center"] == "T"].X.T
    per_mm2 = 9_000 / 0.9**2
    assert lining[0] == pytest.approx(0.25 * per_mm2, rel=0.15)
    assert deep[0] == pytest.approx(0.02 * per_mm2, rel=0.25)
    assert np.isnan([deep[1], lining[1]]).all()


def test_a_straight_edge_that_faces_the_cells_is_a_margin(core):
    cells = core[core.obsm["spatial"][:, 0] > 0].copy()
    beside, within = shapely.box(-900, -900, -1, 900), shapely.box(200, -100, 300, 100)
    nl.pp.annotate(cells, beside | within)
    cells.obs["depth"] = distances(cells.obsm["spatial"], beside | within)
    np.testing.assert_allclose(profile(cells).X, profile(cells, distance_to="depth").X, rtol=0.05)


def test_regions_add_up_to_their_image(core):
    whole, tiles = (profile(core, distance_to="depth", by=by) for by in (None, "half"))
    weights = tiles.layers["n_cells"]
    np.testing.assert_allclose(np.nansum(tiles.X * weights, axis=0) / weights.sum(axis=0), whole.X[0], rtol=1e-5)


def test_an_even_density_is_flat_across_a_margin_between_cells():
    """The sides are fixed here. In `tl.compartments`, a cell's own label moves the margin, and so its own distance."""
    xy = np.random.default_rng(1).random((60_000, 2)) * [250, 48_000]
    is_inside = xy[:, 0] < 125
    to_inside, to_outside = (spatial.KDTree(xy[side]).query(xy)[0] for side in (is_inside, ~is_inside))
    cells = cell_table(xy, depth=to_inside - to_outside)
    regions = profile(cells, distance_to="depth", bands=EDGES[:-1], window="box")
    np.testing.assert_allclose(regions.X, 5_000, rtol=0.04)


def test_the_distance_is_chosen_or_asked_for(core):
    cells = core.copy()
    with refused(cells, "needs a distance"):
        profile(cells)
    nl.pp.annotate(cells, pd.DataFrame({"class": ["Tumour"], "geometry": [TUMOUR]}), microns_per_pixel=1)
    np.testing.assert_allclose(profile(cells).X, profile(cells, distance_to="depth").X, rtol=0.02)
    assert "infiltration" not in set(nl.tl.region_features(cells, "label").var["family"])
    nl.tl.compartments(cells, "label", "other")
    for options, cause in [
        ({}, "one of 'Tumour', 'compartments'"),
        ({"distance_to": "Tumor"}, "Did you mean 'Tumour'"),
        ({"distance_to": "label"}, "holds no distances"),
        ({"distance_to": "Tumour", "bands": [50, 0]}, "rising order"),
        ({"distance_to": "Tumour", "bands": 50}, "edges"),
    ]:
        with refused(cells, cause):
            profile(cells, **options)
    with refused(cells, "Add it to `families`"):
        nl.tl.region_features(cells, "label", distance_to="Tumour")


def study(core, rng, moved=0.0, factor=1.0, n_patients=30):
    """Counts in a real table's bands, for patients whose overall densities differ widely."""
    one = profile(core, distance_to="depth")
    regions = ad.concat([one] * n_patients, index_unique="-")
    regions.obs = pd.DataFrame(
        {"patient": regions.obs_names, "treated": np.arange(n_patients) % 2 == 1}, regions.obs_names
    )
    nl.pp.setup(regions, library_key=None, patient_key="patient")
    mm2 = regions.layers["n_cells"] * 200 / 1e6
    expected = 400 * np.exp(rng.normal(size=(n_patients, 2))).repeat(8, axis=1) * mm2
    treated = regions.obs["treated"].to_numpy()
    leaving = moved * expected[treated, :4]
    expected[treated, :4] -= leaving
    expected[treated, 4:6] += leaving.sum(axis=1, keepdims=True) / 2
    expected[treated, :8] *= factor
    regions.X = rng.poisson(expected) / mm2
    regions.X[treated, 8:] = regions.X[~treated, 8:]  # The other label is exactly alike in both groups.
    return regions


@pytest.mark.parametrize("planted", [{"moved": 0.5}, {"factor": 6}], ids=["exclusion", "more"])
def test_a_profile_has_one_test(core, planted):
    regions = study(core, np.random.default_rng(0), **planted)  # Joining has dropped the columns of `var`.
    nl.tl.compare(regions, "treated")
    tests, bands = (nl.get.tests(regions, "compare", by_radius=each) for each in (False, True))
    assert tests["center"].tolist() == ["T", "other"]
    assert tests["padj"][0] < 0.01 < tests["padj"][1]
    assert sorted(bands["feature"]) == sorted(regions.var_names)
    assert (tests["tilt_pvalue"][0] < 0.01) == ("moved" in planted)
    assert tests["tilt"][0] < -0.1 or "factor" in planted

    # The tilt weighs as much as all the bands.
    of_bands = stats.cauchy.isf(bands.query("center == 'T'")["pvalue"].clip(upper=0.99)).mean()
    joined = stats.cauchy.sf((of_bands + stats.cauchy.isf(tests["tilt_pvalue"][0])) / 2)
    assert tests["pvalue"][0] == pytest.approx(joined, rel=1e-3)


def test_other_methods_and_survival_take_a_profile(core):
    rng = np.random.default_rng(1)
    regions = study(core, rng, moved=0.7)
    for options in (
        {"n_shuffles": 3},
        {"method": "wilcoxon"},
        {"method": "permutation", "max_t": True},
        {"method": "mixed"},
    ):
        nl.tl.compare(regions, "treated", **options)
        assert (nl.get.tests(regions, "compare")["padj"] < 0.01).tolist() == [True, False]
    regions.obs["months"] = rng.exponential(np.where(regions.obs["treated"], 1, 12))
    regions.obs["death"] = True
    nl.tl.survival(regions, "months", "death")
    tests = nl.get.tests(regions, "survival")
    assert tests["center"].tolist() == ["T", "other"]
    assert tests["padj"][0] < 0.05
    assert len(nl.get.kaplan_meier(regions, tests["feature"][0]))


def test_a_profile_is_the_patients_mean_with_its_interval(core):
    regions = study(core, np.random.default_rng(0), moved=0.5)
    table = nl.get.infiltration(regions, "T", "treated").query("group == 'True'")
    values = regions.X[regions.obs["treated"].to_numpy(), :8]
    np.testing.assert_allclose(table["density"], values.mean(axis=0))
    np.testing.assert_allclose(table["high"], stats.ttest_1samp(values, 0).confidence_interval().high)
