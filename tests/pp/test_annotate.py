import gzip
import json

import anndata as ad
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import box
from shapely.geometry import mapping

import nichelink as nl
from nichelink._data.shape_names import match_images
from nichelink._results.design import reader_record

pytestmark = pytest.mark.filterwarnings("ignore:.*have no polygons")
TUMOR = box(200, 200, 600, 700)


def table(images=("a",), n=300, unit=1.0, offset=0):
    """Random cells in a square of 1 mm for each image."""
    xy = np.random.default_rng(0).uniform(0, 1000, (n * len(images), 2))
    xy[:, 0] += offset * np.repeat(np.arange(len(images)), n)
    obs = pd.DataFrame({"image": np.repeat(images, n), "label": np.resize(["T", "B"], len(xy))}).rename(index=str)
    cells = ad.AnnData(obs=obs.astype("category"), obsm={"spatial": xy / unit})
    nl.pp.setup(cells, library_key="image", patient_key=None, microns_per_unit=unit)
    return cells


def drawn(**shapes):
    return gpd.GeoDataFrame({"class": list(shapes)}, geometry=list(shapes.values()))


def feature(shape=TUMOR, **properties):
    known = {"objectType": "annotation", "classification": {"name": "Tumor", "color": [200, 0, 0]}}
    return {"type": "Feature", "geometry": mapping(shape), "properties": properties or known}


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def signed(shape, xy):
    distance = shapely.distance(shapely.points(xy), shape.boundary)
    return np.where(shapely.intersects_xy(shape, *xy.T), -distance, distance)


def assert_tumor(cells, name="Tumor", xy=None, atol=1e-6):
    expected = signed(TUMOR, cells.obsm["spatial"] if xy is None else xy)
    assert cells.obsm["annotation_distance"].shape[1] == 1
    np.testing.assert_allclose(cells.obsm["annotation_distance"].iloc[:, 0], expected, atol=atol)
    assert list(cells.obs["annotation"]) == list(np.where(expected <= 0, name, "outside"))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 12))
def test_classes_and_distances_equal_shapelys(seed, n):
    rng, cells = np.random.default_rng(seed), table(unit=0.5)
    discs = shapely.buffer(shapely.points(rng.uniform(300, 700, (n, 2))), rng.uniform(100, 300, n))
    shapes = shapely.difference(discs, shapely.buffer(shapely.centroid(discs), rng.uniform(1, 60, n)))
    classes = rng.choice(["x", "y", "z"], n)
    nl.pp.annotate(cells, gpd.GeoDataFrame({"class": classes}, geometry=shapes), microns_per_pixel=1)
    xy = cells.obsm["spatial"] * 0.5
    for name in set(classes):
        expected = signed(shapely.union_all(shapes[classes == name]), xy)
        np.testing.assert_allclose(cells.obsm["annotation_distance"][name], expected, atol=1e-8)
    areas = np.where(shapely.intersects_xy(shapes[:, None], *xy.T), shapely.area(shapes)[:, None], np.inf)
    assert list(cells.obs["annotation"]) == list(np.where(areas.min(0) < np.inf, classes[areas.argmin(0)], "outside"))


def test_each_image_has_its_own_bare_shape_and_pixel_size():
    cells = table(["a", "b", "c", "d"])
    shapes = {"d": shapely.Point(900, 800).buffer(500), "c": shapely.Point(1, 1), "b": None, "a": TUMOR}
    with pytest.warns(UserWarning, match="2 images have no polygons"):
        nl.pp.annotate(cells, shapes, microns_per_pixel={"a": 1, "d": 0.5})
    assert_tumor(cells[:300], "unclassified")
    found, halved = cells.obsm["annotation_distance"]["unclassified"], shapely.Point(450, 400).buffer(250)
    assert found[300:900].isna().all()
    np.testing.assert_allclose(found[900:], signed(halved, cells.obsm["spatial"][900:]), atol=1e-8)


def test_the_innermost_wins_and_rois_need_no_cells():
    rois = table(n=4)
    rois.obsm["spatial"] = np.array([[500.0, 500], [420, 500], [200, 500], [990, 500]])
    shapes = [box(480, 480, 520, 520), box(400, 400, 600, 600), box(100, 100, 900, 900)]
    nl.pp.annotate(rois, gpd.GeoDataFrame({"name": ["intra", "inter", "intra"]}, geometry=shapes))
    assert list(rois.obs["annotation"]) == ["intra", "inter", "intra", "outside"]
    assert list(rois.obsm["annotation_distance"]["intra"]) == [-400, -320, -100, 90]


def test_what_was_not_drawn_is_missing():
    cells = table(["a", "b", "c"])
    with pytest.warns(UserWarning, match="1 images have no polygons.*'c'"):
        nl.pp.annotate(cells, {"a": drawn(Tumor=TUMOR), "b": drawn(outside=TUMOR)})
    assert list(cells.obs["annotation"].isna()) == list(cells.obs["image"] == "c")
    assert list(cells.obs["annotation"].cat.categories) == ["Tumor", "outside", "outside all"]
    assert list(cells.obsm["annotation_distance"]["Tumor"].notna()) == list(cells.obs["image"] == "a")


OTHERS = [
    feature(box(0, 0, 900, 900), objectType="tmaCore"),
    feature(box(0, 0, 90, 90), object_type="cell", classification={"name": "T"}),
    {**feature(box(0, 0, 90, 90), isLocked=False), "id": "PathDetectionObject"},
    feature(shapely.LineString([(0, 0), (9, 9)])),
    feature(shapely.Point(5, 5)),
]
HALVES = [feature(box(200, 200, 600, 333)), feature(box(200, 333, 600, 700))]
UNCLOSED = {"type": "Polygon", "coordinates": [[[200, 200], [600, 200], [600, 700], [200, 700]], [[1, 1], [2, 2]]]}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"type": "FeatureCollection", "features": [*OTHERS, *HALVES]}, "Tumor"),
        ([feature(classification={"names": ["Tumor", "Positive"], "color": [1, 2, 3]})], "Tumor: Positive"),
        (feature(classification={"name": "G3", "parentClass": {"name": "Tumor"}, "colorRGB": -3670016}), "Tumor: G3"),
        (feature(classification="Tumor", name="first"), "Tumor"),
        (feature(objectType="annotation", name="first"), "first"),
        (feature(box(0, 0, 900, 900), objectType="tmaCore", childObjects=[feature()]), "Tumor"),
        (UNCLOSED, "unclassified"),
    ],
)
def test_qupaths_forms(tmp_path, content, name):
    assert_tumor(nl.pp.annotate(table(), saved(tmp_path / "any.json", content), copy=True), name)


def test_a_folder_is_matched_to_the_images(tmp_path):
    cells = table(["S1.ome.tif", "S10.qptiff - resolution #1", "S2"])
    saved(tmp_path / "s01_annotations.GeoJSON", [feature()])
    (tmp_path / "S10.geojson.gz").write_bytes(gzip.compress(json.dumps(feature()).encode("utf-8-sig")))
    saved(tmp_path / "S2" / "annotations.json", feature())
    (tmp_path / "._S2.geojson").write_bytes(b"\0")
    nl.pp.annotate(cells, tmp_path)
    assert_tumor(cells)
    assert cells.uns["annotation_colors"][0] == "#c80000"
    saved(tmp_path / "S2.geojson", feature())
    with pytest.raises(ValueError, match=r"Both .* image 'S2'"):
        nl.pp.annotate(cells, tmp_path)


def test_the_only_file_in_a_folder_must_still_be_the_images(tmp_path):
    saved(tmp_path / "b.geojson", feature())
    with pytest.raises(ValueError, match="named 'b', but the images 'a'"):
        nl.pp.annotate(table(), tmp_path)


def test_a_geodataframe_as_geopandas_leaves_it(tmp_path):
    read = gpd.read_file(saved(tmp_path / "a.geojson", {"type": "FeatureCollection", "features": [OTHERS[0], *HALVES]}))
    for shapes in (read, drawn(Tumor=TUMOR).dissolve("class"), drawn(**{" Tumor\0": TUMOR})):
        assert_tumor(nl.pp.annotate(table(), shapes, copy=True))


def test_similar_names_are_not_confused():
    names = pd.DataFrame({"": ["P1_11", "P11_1", "P1"], "patient": ["7", "8", "9"]}, index=list("abc"))
    assert match_images([["p1-11"], ["P11 01"], ["P1_2"], ["7"]], names) == [["a"], ["b"], [], []]


def test_one_drawing_serves_several_images_only_side_by_side(tmp_path):
    with pytest.raises(ValueError, match="could belong to any"):
        nl.pp.annotate(table(["a", "b"]), drawn(Tumor=TUMOR))
    cores = table(["a", "b"], offset=1500)
    nl.pp.annotate(cores, drawn(Tumor=TUMOR))
    assert_tumor(cores[:300])
    assert cores.obs["annotation"][300:].isna().all()


def test_planes_go_to_their_images(tmp_path):
    above = feature(box(10, 10, 150, 150))
    above["geometry"]["plane"] = {"c": -1, "z": 1, "t": 0}
    path = saved(tmp_path / "s.geojson", [feature(), above])
    cells = table(["s.tif_z0", "s.tif_z1"])
    with pytest.raises(ValueError, match="several planes"):
        nl.pp.annotate(cells, path)
    cells.obs["z_index"] = np.repeat(["0", "1"], 300)
    nl.pp.annotate(cells, tmp_path)
    assert_tumor(cells[:300])
    assert nl.get.shapes(cells).area.tolist() == [TUMOR.area, 140**2]


def test_the_wrong_unit_is_refused(tmp_path):
    cells = table()
    with pytest.raises(ValueError, match=r"miss all the cells.*pixels, of very roughly 0\.1"):
        nl.pp.annotate(cells, drawn(Tumor=box(2000, 2000, 6000, 7000)))
    with pytest.raises(ValueError, match=r"miss all the cells.*in mm"):
        nl.pp.annotate(cells, drawn(Tumor=box(0.2, 0.2, 0.6, 0.7)))
    in_pixels = saved(tmp_path / "a.geojson", feature(box(800, 800, 2400, 2800)))
    with pytest.raises(ValueError, match="reach far beyond"):  # They still hit a corner.
        nl.pp.annotate(cells, in_pixels)
    assert "annotation" not in cells.obs
    cells.uns["nichelink"] = reader_record()
    nl.pp.setup(cells, library_key="image", patient_key=None)
    with pytest.raises(ValueError, match="is in pixels"):
        nl.pp.annotate(cells, in_pixels)
    nl.pp.annotate(cells, in_pixels, microns_per_pixel={"a": 0.25})
    assert_tumor(cells)
    (again,) = nl.io.write_geojson(cells, tmp_path / "out")
    assert shapely.from_geojson(again.read_text()).bounds == (800, 800, 2400, 2800)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"features": [', "can't be read as GeoJSON"), ('{"a": 1}', "no features"), (json.dumps(OTHERS), "only 5 other")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(ValueError, match=message):
        nl.pp.annotate(table(), tmp_path)


def test_polygons_survive_saving_and_go_round_through_qupaths_form(tmp_path):
    images = ["../up", "a:b", "NUL", "x", "X", "50%25"]
    cells = table(images, n=50, unit=0.5)
    ring = {"CD8+ T/NK": TUMOR - box(300, 300, 400, 400)}
    nl.pp.annotate(cells, dict.fromkeys(images, drawn(**ring)), microns_per_pixel=1)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    files = nl.io.write_geojson(ad.read_h5ad(tmp_path / "cells.h5ad"), tmp_path / "out", microns_per_pixel=0.5)
    assert sorted(files) == sorted((tmp_path / "out").iterdir())
    assert len({file.name.casefold() for file in files}) == len(images)
    for source in (tmp_path / "out", nl.get.shapes(cells)):
        again = nl.pp.annotate(cells, source, copy=True)
        pd.testing.assert_frame_equal(again.obsm["annotation_distance"], cells.obsm["annotation_distance"])
    files[0].write_text("mine")
    with pytest.raises(FileExistsError):
        nl.io.write_geojson(cells, tmp_path / "out")
    assert files[0].read_text() == "mine"


def test_a_subset_keeps_its_own_shapes_when_its_images_are_renamed():
    cells = table(["1", "1"])
    cells.obs["patient"] = np.repeat(["p", "q"], 300)
    nl.pp.setup(cells, library_key="image", patient_key="patient")
    nl.pp.annotate(cells, {"p_1": drawn(x=TUMOR), "q_1": drawn(y=TUMOR)})
    assert nl.get.shapes(cells[300:])[["image", "class"]].to_numpy().tolist() == [["1", "y"]]


def test_stores_give_what_one_table_gives(tmp_path):
    cells = table(["a", "b", "c"])
    paths = [tmp_path / f"{image}.h5ad" for image in "abc"]
    for path in paths:
        cells[cells.obs["image"] == path.stem].copy().write_h5ad(path)
    before = [path.read_bytes() for path in paths]
    shapes = {"a": drawn(Tumor=TUMOR), "b": drawn(Tumor=box(0, 0, 500, 500), Fat=box(600, 0, 900, 900))}
    slides = nl.pp.annotate(paths, shapes)
    nl.pp.annotate(cells, shapes)
    ours, expected = (
        nl.tl.region_features(x, "label", by="annotation", families="proportion") for x in (slides, cells)
    )
    assert ours.n_obs == 5
    pd.testing.assert_frame_equal(ours.to_df(), expected.to_df())
    assert before == [path.read_bytes() for path in paths]


@pytest.mark.parametrize("positions", ["own", "system", "elements"])
def test_a_spatialdatas_transformations_are_followed_both_ways(tmp_path, positions):
    import spatialdata as sd
    from spatialdata.models import ShapesModel, TableModel
    from spatialdata.transformations import Scale, Translation

    cells = table(n=100)
    xy = cells.obsm["spatial"].copy()
    cells.obs["region"], cells.obs["id"] = pd.Categorical(["cells"] * 100), np.arange(100)
    # As from Xenium: the cells are in µm, and the system in pixels of a quarter of that.
    to_pixels = {"slide": Scale([4, 4], ("x", "y"))}
    circles = ShapesModel.parse(xy, geometry=0, radius=3, transformations=to_pixels)
    shift = {"slide": Translation([800, 800], ("x", "y"))}
    tumor = ShapesModel.parse(gpd.GeoDataFrame(geometry=[box(0, 0, 1600, 2000)]), transformations=shift)
    cells = TableModel.parse(cells, region="cells", region_key="region", instance_key="id")
    sdata = sd.SpatialData(shapes={"cells": circles, "Tumor": tumor}, tables={"table": cells})
    if positions == "elements":
        del cells.obsm["spatial"]
    choice = {"own": {"spatial_key": "spatial"}, "system": {"coordinate_system": "slide"}, "elements": {}}[positions]
    nl.pp.setup(
        sdata, library_key="image", patient_key=None, microns_per_unit=1 if positions == "own" else 0.25, **choice
    )
    for shapes in ("Tumor", tumor):
        nl.pp.annotate(sdata, shapes)
        assert_tumor(sdata["table"], xy=xy)

    sdata["out"] = nl.get.shapes(sdata, as_element=True)
    if positions == "own":
        sdata.write(tmp_path / "s.zarr")
        sdata = sd.read_zarr(tmp_path / "s.zarr")
        assert nl.get.shapes(sdata).area.tolist() == pytest.approx([TUMOR.area])
        slides = nl.pp.annotate([tmp_path / "s.zarr"], "out", key_added="again")
        regions = nl.tl.region_features(slides, "label", by="again", families="proportion")
        assert regions.obs["n_cells"].tolist() == sdata["table"].obs["annotation"].value_counts(sort=False).tolist()
    np.testing.assert_allclose(
        sd.transform(sdata["out"], to_coordinate_system="slide").total_bounds, [800, 800, 2400, 2800]
    )


def test_circles_and_their_plot():
    cells = table()
    nl.pp.annotate(cells, drawn(core=shapely.Point(500, 500)).assign(radius=200))
    expected = np.linalg.norm(cells.obsm["spatial"] - 500, axis=1) - 200
    np.testing.assert_allclose(cells.obsm["annotation_distance"]["core"], expected, atol=0.02)
    ax = nl.pl.spatial(cells, "label", shapes="annotation")
    (ring,) = ax.collections[-1].get_segments()
    np.testing.assert_allclose(np.linalg.norm(ring - 500, axis=1), 200)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["B", "T"]


def test_the_tissue_goes_out_as_the_window_that_the_tools_use(tmp_path):
    cells = table(["a", "b"], n=1500, unit=0.5)
    cells = cells[np.linalg.norm(cells.obsm["spatial"] - 1000, axis=1) < 900].copy()
    outlines = nl.get.shapes(cells, "tissue")
    np.testing.assert_allclose(outlines.area, np.pi * 450**2, rtol=0.05)
    assert nl.get.shapes(cells, "tissue", image="b").geometry[0] == outlines.geometry[1]
    nl.io.write_geojson(cells, tmp_path, "tissue")
    nl.pp.annotate(cells, tmp_path)
    assert nl.get.shapes(cells).geom_equals_exact(outlines, 1e-9).all()
