import numpy as np
import pytest
import shapely
from helpers import assert_same, cell_table, refused
from hypothesis import given
from hypothesis import strategies as st

import nichelink as nl
from nichelink._data.cohort import Cohort
from nichelink._data.outlines import disc_shares, outlines_of
from nichelink._spatial.discs import write_shares
from nichelink._spatial.index import build_index
from nichelink._spatial.outlines import find_outline, find_outlines


def disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius, 32)


FIELD = shapely.box(0, 0, 1000, 800)
CORE = disc(0, 0, 500) - disc(150, 100, 150) - disc(-200, -150, 100)


def scatter(shape, per_mm2, rng):
    low, high = np.reshape(shape.bounds, (2, 2))
    xy = rng.uniform(low, high, (int(per_mm2 * (high - low).prod() / 1e6), 2))
    return xy[shapely.contains_xy(shape, xy)]


def images_of(shape, per_mm2, n_images, labels="a"):
    rng = np.random.default_rng(0)
    images = [scatter(shape, per_mm2, rng) for _ in range(n_images)]
    image = np.repeat([f"i{number}" for number in range(n_images)], [len(xy) for xy in images])
    return cell_table(np.vstack(images), rng.choice(list(labels), len(image)), image, image)


@pytest.mark.parametrize("per_mm2", [500, 1500, 6000])
def test_random_cells_in_cores_with_holes_are_poisson(per_mm2):
    cells = images_of(CORE, per_mm2, 30_000 // per_mm2)
    for window, low, high in (("tissue", 98, 102), ("box", 108, np.inf)):
        nl.tl.ripley(cells, "label", radii=100, window=window)
        assert low < nl.get.ripley(cells)["L"].mean() < high


@given(seed=st.integers(0, 10_000), per_mm2=st.sampled_from([3, 20, 60, 400, 5000]))
def test_a_full_field_is_its_box(seed, per_mm2):
    xy = scatter(FIELD, per_mm2, np.random.default_rng(seed))
    outline, inside = find_outline(xy)
    assert inside.all()
    assert outline.equals(shapely.box(*xy.min(axis=0), *xy.max(axis=0)))


@given(seed=st.integers(0, 10_000), n=st.integers(1, 400), rounding=st.sampled_from([1, 40, 300]), flat=st.booleans())
def test_any_cells_get_a_valid_outline_that_holds_them(seed, n, rounding, flat):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 2000, (4, 2))[rng.integers(4, size=n)] + rng.standard_t(2, (n, 2)) * 40
    xy = (xy * [1, not flat] / rounding).round() * rounding
    outline, inside = find_outline(xy)
    assert inside.any()
    if outline.area:
        assert outline.is_valid
        assert shapely.dwithin(outline, shapely.points(xy[inside]), 1e-6).all()


def test_sparse_stroma_and_far_fragments_are_tissue():
    rng, nest, fragment = np.random.default_rng(0), disc(400, 400, 250), disc(1e6, 3e5, 100)
    xy = np.vstack([scatter(nest, 8000, rng), scatter(FIELD - nest, 500, rng), scatter(fragment, 3000, rng)])
    outline, inside = find_outline(xy)
    assert inside.all()
    assert outline.symmetric_difference(FIELD | fragment).area < 0.04 * FIELD.area


@pytest.mark.parametrize("shape", [CORE, FIELD])
@pytest.mark.parametrize(("shift", "height"), [(0, 1), (0.5, 0.75**0.5)])
def test_each_spot_has_its_place_on_the_grid(shape, shift, height):
    xy = 100 * np.array([(i + shift * (j % 2), height * j) for i in range(-20, 40) for j in range(-20, 40)])
    spots = cell_table(xy[shapely.contains_xy(shape, xy / 3)])
    assert nl.tl.region_features(spots, "label", families="density").X.item() == pytest.approx(100 / height, rel=0.03)


@pytest.mark.parametrize("shape", [CORE, FIELD])
@pytest.mark.parametrize("strays", [[(-70, 300)], [(-1e7, 1e6)], [(-300, -200), (-310, -205), (-90, 20), (5e3, 0)]])
def test_stray_cells_change_nothing_but_tallies(shape, strays):
    clean = images_of(shape, 3000, 1, "abc")
    xy = np.vstack([clean.obsm["spatial"], np.add(strays, shape.bounds[:2])])
    littered = cell_table(xy, [*clean.obs["label"], *"a" * len(strays)], "i0", "i0")

    def statistics(cells):
        cells.obs["side"] = np.where(cells.obsm["spatial"][:, 0] < 200, "left", "right")
        nl.pp.tile(cells, size=400)
        nl.tl.ripley(cells, "label", radii=[20, 100])
        nl.tl.colocalization(cells, "label")
        ways = ({}, {"by": "tile"}, {"by": "side"}, {"compartment_key": "side"})
        tables = [nl.tl.region_features(cells, "label", families="all", **way) for way in ways]
        assert tables[0][:, tables[0].var["family"] == "count"].X.sum() == cells.n_obs
        features = [table.X[:, ~table.var["family"].isin(["count", "proportion"])] for table in tables]
        return [*features, nl.get.tiles(cells), nl.get.ripley(cells), nl.get.colocalization(cells)]

    for before, after in zip(statistics(clean), statistics(littered), strict=True):
        assert_same(before, after)


@pytest.mark.parametrize("distance", [15, 30, 60, 100])
def test_a_cell_just_off_the_edge_hardly_changes_the_area(distance):
    for shape, place in ((FIELD, (-distance, 300)), (CORE, np.array([0.6, -0.8]) * (500 + distance))):
        xy = scatter(shape, 2000, np.random.default_rng(distance))
        assert find_outline(np.vstack([xy, place]))[0].area == pytest.approx(find_outline(xy)[0].area, rel=0.02)


def test_tiles_compartments_and_regions_divide_the_one_outline():
    cells = images_of(CORE, 4000, 1)
    cells.obs["side"] = np.where(cells.obsm["spatial"][:, 0] < 0, "left", "right")
    outline = outlines_of(Cohort(cells)).shapes[0]
    nl.pp.tile(cells, size=350, min_cells=1)

    def areas(**way):
        count, density = np.split(nl.tl.region_features(cells, "label", families=["count", "density"], **way).X, 2, 1)
        return (1e6 * count / density).ravel()

    assert areas() == pytest.approx([outline.area])
    squares = shapely.box(*nl.get.tiles(cells)[["x_min", "y_min", "x_max", "y_max"]].to_numpy().T)
    for found in (areas(by="tile"), nl.get.tiles(cells)["area"].to_numpy()):
        assert found == pytest.approx(shapely.area(outline & squares))
    halves = [shapely.clip_by_rect(outline, x, -600, x + 600, 600).area for x in (-600, 0)]
    assert areas(by="side") == pytest.approx(halves, rel=0.01)
    assert areas(compartment_key="side") == pytest.approx(halves, rel=0.01)
    for by in ("tile", "side"):
        nl.tl.ripley(cells, "label", radii=50, by=by)
        assert nl.get.ripley(cells)["L"].median() == pytest.approx(50, abs=1)


def test_polygons_leave_out_cells_and_images_also_in_stores(tmp_path):
    cells, windows = images_of(FIELD, 2000, 3, "ab"), {"i0": disc(400, 400, 300), "i2": disc(500, 400, 350)}
    paths = [tmp_path / f"{image}.h5ad" for image in ("i0", "i1", "i2")]
    for path in paths:
        cells[cells.obs["image"] == path.stem].copy().write_h5ad(path)
    with pytest.warns(UserWarning, match="no polygons for 1 of the images"):
        whole, cut = (nl.tl.region_features(data, "label", families="all", window=windows) for data in (cells, paths))
    np.testing.assert_allclose(whole.X, cut.X)
    for image, window in windows.items():
        n_inside = shapely.contains_xy(window, cells[cells.obs["image"] == image].obsm["spatial"]).sum()
        assert whole.obs.loc[image, "n_cells"] == n_inside
        assert whole[image, whole.var["family"] == "density"].X.sum() == pytest.approx(1e6 * n_inside / window.area)
    assert list(whole.obs_names) == list(windows)


def test_tiles_keep_the_polygon_that_they_were_cut_from(tmp_path):
    cells, window = images_of(FIELD, 3000, 1), disc(500, 400, 350)
    direct = nl.tl.region_features(cells, "label", families=["density", "ripley_l"], tile_size=350, window=window)
    nl.pp.tile(cells, size=350, window=window)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    stored = nl.tl.region_features([tmp_path / "cells.h5ad"], "label", families=["density", "ripley_l"], by="tile")
    np.testing.assert_allclose(stored.X, direct.X)
    assert nl.get.tiles(cells)["area"].sum() == pytest.approx(window.area)


@pytest.mark.parametrize(
    ("window", "cause"), [("Box", "'tissue', 'box' or"), (None, "'tissue', 'box' or"), (disc(9e4, 9e4, 5e3), "cells")]
)
def test_bad_windows_are_refused(window, cause):
    cells = images_of(FIELD, 500, 1)
    with refused(cells, cause):
        nl.tl.ripley(cells, "label", radii=20, window=window)


def test_shares_of_discs_equal_shapely():
    cohort, radii = Cohort(images_of(FIELD, 150, 1)), np.array([20, 75, 150, 400, 2000])
    window = (disc(400, 400, 350) - disc(450, 400, 60)) | shapely.box(800, 100, 950, 700)
    outlines = outlines_of(cohort, window)
    discs = shapely.buffer(shapely.points(cohort.coordinates)[:, None], radii, quad_segs=64)
    expected = outlines.inside[:, None] * shapely.area(discs & window) / shapely.area(discs)
    found = disc_shares(cohort, outlines, radii)
    np.testing.assert_allclose(found, expected, atol=3e-4)


@given(seed=st.integers(0, 10_000), origin=st.sampled_from([0, 1e5]), rounding=st.sampled_from([0.01, 10]))
def test_shares_of_discs_along_a_ragged_strip_equal_shapely(seed, origin, rounding):
    # Long strips of the index, sides wholly within discs, and on a grid also cells on sides and corners on circles.
    rng, radii = np.random.default_rng(seed), np.array([10.0, 50, 300])
    holes = shapely.buffer(shapely.points(rng.uniform(0, (3000, 100), (30, 2))), rng.uniform(5, 45, 30), quad_segs=3)
    window = shapely.set_precision(shapely.box(0, 0, 3000, 100) - shapely.union_all(holes), rounding)
    xy = (rng.uniform(0, (3000, 100), (3000, 2)) / rounding).round() * rounding
    xy = xy[shapely.intersects_xy(window, xy)]
    found = np.empty((len(xy), len(radii)), np.float32)
    index = build_index(xy + origin, np.zeros(len(xy), np.int32), 1)
    write_shares(np.array([shapely.transform(window, lambda points: points + origin)]), index, radii, found)
    discs = shapely.buffer(shapely.points(xy[:20])[:, None], radii, quad_segs=64)
    np.testing.assert_allclose(found[:20], shapely.area(discs & window) / shapely.area(discs), atol=3e-4)


def test_images_that_are_outlined_together_get_their_own_outlines():
    rng = np.random.default_rng(0)
    fragments = scatter(disc(0, 0, 200) | disc(2000, 0, 150), 4000, rng)
    with_strays = np.vstack([scatter(CORE, 2000, rng), [[700, 0], [9000, 9000]]])
    images = [fragments, fragments[:5], 100.0 * np.argwhere(np.tri(8)), with_strays, scatter(FIELD, 500, rng)]
    outlines, inside = find_outlines(np.vstack(images), np.cumsum([0, *map(len, images)]))
    alone, inside_alone = zip(*map(find_outline, images), strict=True)
    assert shapely.equals_exact(outlines, alone).all()
    np.testing.assert_array_equal(inside, np.concatenate(inside_alone))
    assert np.count_nonzero(~inside) == 2


@given(seed=st.integers(0, 10_000), rounding=st.sampled_from([0.01, 5]))
def test_a_round_core_gets_its_hull_grown_by_a_cell_for_each_vertex(seed, rounding):
    xy = (scatter(disc(0, 0, 300), 4000, np.random.default_rng(seed)) / rounding).round() * rounding
    outline, inside = find_outline(xy, needs_voids=False)
    hull = shapely.MultiPoint(xy[inside]).convex_hull
    assert outline.buffer(1e-6).covers(hull)
    assert hull.area < outline.area < hull.area / (1 - 2 * len(hull.exterior.coords) / len(xy))


def test_pausing_for_interrupts_changes_no_sum():
    """Each image has more pairs than one call of a kernel takes, which is 17 million at most."""
    cells = images_of(FIELD, 7_500, 1, "ab")
    cells.obsm["shares"] = np.full((cells.n_obs, 2), 0.5)
    nl.tl.neighborhoods(cells, "shares", radii=[2000], window=None)
    assert (cells.obsm["neighborhoods"].to_numpy() == (cells.n_obs - 1) / 2).all()
    regions = nl.tl.region_features(cells, "label", families="mean_neighbors", radii=[2000])
    assert regions.X.sum() == pytest.approx(2 * (cells.n_obs - 1))
