import numpy as np
import pandas as pd
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from nichelink._results.shapes import StoredShapes
from nichelink._spatial.geometry import as_array, mended, merged
from nichelink._spatial.polygons import Boundaries, contains, distances_by_image
from nichelink._spatial.targets import Targets
from nichelink._utils.groups import group_rows


def signed_distances(points, shape):
    return Boundaries(as_array([shape])).distances_to(0, points)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(3, 40), st.booleans())
def test_inside_and_distance_equal_shapelys(seed, n_corners, on_a_grid):
    rng = np.random.default_rng(seed)
    corners, points = rng.uniform(0, 20, (n_corners, 2)), rng.uniform(-5, 25, (300, 2))
    if on_a_grid:  # Points then lie on edges, and level with corners.
        shape = shapely.union_all(shapely.box(*corners.round().T, *(corners.round() + 3).T))
        points = points.round()
    else:
        shape = shapely.make_valid(shapely.Polygon(corners))
    inside = shapely.intersects_xy(shape, *points.T)
    distances = shapely.distance(shapely.points(points), shape.boundary)
    np.testing.assert_array_equal(contains(points, shape), inside)
    np.testing.assert_allclose(signed_distances(points, shape), np.where(inside, -distances, distances), atol=1e-9)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_each_image_meets_only_its_own_shapes(seed):
    rng = np.random.default_rng(seed)
    points, image = rng.uniform(0, 20, (900, 2)), rng.choice(5, 900, p=[0.6, 0.1, 0.1, 0.1, 0.1])
    shapes = as_array(shapely.Point(rng.uniform(0, 20, 2)).buffer(6, n) for n in rng.integers(1, 30, 10))
    shapes[rng.choice(10, 3)] = None
    places = np.arange(10).reshape(5, 2)
    own = shapes[places[image]]
    expected = shapely.distance(shapely.points(points)[:, None], shapely.boundary(own))
    expected[shapely.intersects_xy(own, points[:, :1], points[:, 1:])] *= -1
    found = distances_by_image(points, group_rows(image, 5), Boundaries(shapes), places)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 600), st.sampled_from([0, 3]), st.floats(0, 1))
def test_the_nearest_cell_to_any_point_equals_brute_force(seed, n_cells, decimals, share):
    rng = np.random.default_rng(seed)
    xy, points = (5 * rng.standard_t(2, (n, 2)).round(decimals) for n in (n_cells, 200))
    points = points[points[:, 0].argsort()]
    cells, distances = Targets.of(xy), cdist(points, xy)
    gap, nearest = cells.nearest(points)
    np.testing.assert_allclose(gap, distances.min(axis=1))
    np.testing.assert_allclose(gap, distances[np.arange(200), cells.row[nearest]])

    is_kept = rng.random(n_cells) < share
    expected = distances[:, is_kept].min(axis=1, initial=np.inf)
    np.testing.assert_allclose(cells.only(is_kept[cells.row]).nearest(points)[0], expected)


def test_a_shared_edge_is_no_edge_even_after_rounding():
    below = shapely.Polygon([(0, 0), (100, 0), (100, 70), (0, 30)])
    x = np.array([7.77, 33.33, 61.17, 90.01])
    above = shapely.Polygon([*np.column_stack([x, 30 + 0.4 * x + 0.004]), (90, 200), (8, 200)])
    point = np.array([[50.0, 50.5]])
    assert signed_distances(point, shapely.union(below, above)) > -1
    assert signed_distances(point, merged([below, above])) < -40


def test_mending_keeps_all_that_a_ring_encloses():
    bow_tie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    overlapping = shapely.MultiPolygon([shapely.box(0, 0, 2, 2), shapely.box(1, 0, 3, 2)])
    line = shapely.LineString([(0, 0), (1, 1)])
    mixed = shapely.GeometryCollection([line, shapely.box(0, 0, 1, 1)])
    shapes = mended(as_array([bow_tie, overlapping, line, mixed, None]))
    assert shapely.area(shapes).tolist() == [2, 6, 0, 1, 0]
    assert shapely.is_valid(shapes).all()


def test_shapes_are_packed_without_loss():
    ring = shapely.Point(0.1, 0.2).buffer(3) - shapely.box(0, 0, 1, 1)
    table = pd.DataFrame({"image": ["a", "b"], "class": ["x/y", "z"], "geometry": [ring, shapely.box(0, 0, 1, 1)]})
    assert StoredShapes.of(table).unpacked().to_dict() == table.to_dict()
    assert StoredShapes.of(table[:0]).unpacked().empty
