"""The same cells give the same distances, however they are held."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import spatialdata as sd
from helpers import adjacency, assert_same, cell_table, refused
from scipy import sparse
from spatialdata.models import Labels2DModel, ShapesModel, TableModel
from spatialdata.transformations import Scale

import nichelink as nl
from nichelink._data.cohort import Cohort

DESIGN = {"library_key": None, "patient_key": None}
PIXEL, RADIUS = 0.25, 20.1
PIXELS = 30 + 50 * np.indices((6, 6)).reshape(2, -1).T + np.random.default_rng(0).integers(-15, 15, (36, 2))
MICRONS = PIXEL * PIXELS
EXPECTED = adjacency(MICRONS, np.zeros(36), RADIUS).sum(axis=1).tolist()


def annotating(table, kind):
    """Lay out a table as spatialdata-io does, with a mask in pixels or shapes in µm, and `global` in pixels."""
    ids = 1 + np.arange(len(PIXELS))
    if kind == "labels":
        mask = np.zeros((320, 320), np.int32)
        for (x, y), label in zip(PIXELS, ids, strict=True):
            mask[y - 2 : y + 2, x - 2 : x + 2] = label
        element = Labels2DModel.parse(mask, dims=("y", "x"))
    else:
        scale = {"global": Scale([1 / PIXEL] * 2, ("x", "y"))}
        element = ShapesModel.parse(MICRONS, geometry=0, radius=1, index=ids, transformations=scale)
    table.obs["region"], table.obs["id"] = pd.Categorical(["cells"] * len(ids)), ids
    table = TableModel.parse(table, region="cells", region_key="region", instance_key="id")
    return sd.SpatialData(**{kind: {"cells": element}}, tables={"table": table})


def bare_table(xy):
    return ad.AnnData(obs=pd.DataFrame({"label": "a"}, np.arange(len(xy)).astype(str)), obsm={"spatial": xy})


def read_table(folder):
    pd.DataFrame({"x": PIXELS[:, 0], "y": PIXELS[:, 1], "CD8": np.arange(36.0)}).to_csv(folder / "a.csv", index=False)
    table = nl.io.read_cells(folder / "a.csv", x="x", y="y", microns_per_pixel=PIXEL)
    table.obs["label"] = "a"
    return table


def counts(data, **options):
    declared = nl.pp.setup(data, **DESIGN, **options, copy=True)
    return nl.tl.sample_cells(declared, "label", radii=RADIUS).obsm["neighborhoods"].iloc[:, 0].tolist()


def holders(sdata, folder):
    sdata.write(folder / "slide.zarr")
    return sdata, [folder / "slide.zarr"]


@pytest.mark.parametrize("kind", ["labels", "shapes"])
def test_a_table_in_microns_with_elements_in_pixels(kind, tmp_path):
    sdata = annotating(bare_table(MICRONS), kind)
    assert counts(sdata["table"], microns_per_unit=1) == EXPECTED
    for data in holders(sdata, tmp_path):
        with pytest.raises(ValueError, match=r"disagree.* 3\d\.\d+ units apart by obsm.* 1\d\d\.\d+ by the elements"):
            counts(data, microns_per_unit=1)
        assert counts(data, spatial_key="spatial", microns_per_unit=1) == EXPECTED
        assert counts(data, coordinate_system="global", microns_per_unit=PIXEL) == EXPECTED


def test_a_readers_table_that_annotates_its_mask(tmp_path):
    for data in holders(annotating(read_table(tmp_path), "labels"), tmp_path):
        assert counts(data) == EXPECTED
        assert counts(data, coordinate_system="global", microns_per_unit=PIXEL) == EXPECTED
        with pytest.raises(ValueError, match="second time"):
            nl.pp.setup(data, **DESIGN, microns_per_unit=PIXEL)


def test_positions_that_agree_need_no_choice(tmp_path):
    # spatialdata-io gives steinbock's positions as y and x.
    sdata = annotating(bare_table(PIXELS[:, ::-1] - 0.5), "labels")
    for data in (sdata["table"], *holders(sdata, tmp_path)):
        assert counts(data, microns_per_unit=PIXEL) == EXPECTED


def test_cells_without_an_outline_keep_their_own_positions():
    sdata = annotating(bare_table(PIXELS), "shapes")
    sdata.shapes["cells"] = sdata["cells"].iloc[3:]
    assert counts(sdata, microns_per_unit=PIXEL) == EXPECTED


def test_a_unit_belongs_to_the_positions_that_it_was_declared_for():
    sdata = annotating(bare_table(MICRONS), "shapes")
    nl.pp.setup(sdata, **DESIGN, coordinate_system="global", microns_per_unit=PIXEL)
    with pytest.raises(ValueError, match="declared for the coordinate system"):
        counts(sdata["table"])
    with pytest.raises(ValueError, match="not declared"):
        counts(sdata, spatial_key="spatial")
    with refused(sdata["table"], "only one of them"):
        nl.pp.setup(sdata, **DESIGN, spatial_key="spatial", coordinate_system="global")
    np.testing.assert_allclose(Cohort(sdata).subset(np.arange(36)).coordinates, MICRONS)


def test_positions_that_restart_in_each_field():
    table = bare_table(PIXELS % [155, 1000])
    table.obsm["global"], table.obs["fov"] = PIXELS, PIXELS[:, 0] // 155
    with pytest.raises(ValueError, match='spatial_key="global"'):
        counts(table, microns_per_unit=PIXEL)
    assert counts(table, spatial_key="global", microns_per_unit=PIXEL) == EXPECTED
    nl.pp.setup(table, library_key="fov", patient_key=None, microns_per_unit=PIXEL)
    nl.tl.neighborhoods(table, "label", radii=RADIUS)


def test_each_store_keeps_its_own_unit(tmp_path):
    tables = [read_table(tmp_path), cell_table(PIXELS, microns_per_unit=PIXEL), cell_table(MICRONS)]
    paths = [tmp_path / f"{i}.h5ad" for i in range(3)]
    for table, path in zip(tables, paths, strict=True):
        table.obs["slide"] = path.stem
        table.write_h5ad(path)
    slides = nl.pp.setup(paths, library_key="slide", patient_key=None)
    assert nl.tl.sample_cells(slides, "label", radii=RADIUS).obsm["neighborhoods"].iloc[:, 0].tolist() == 3 * EXPECTED
    with pytest.raises(ValueError, match=r"0\.h5ad.*second time"):
        nl.pp.setup(paths, library_key="slide", patient_key=None, microns_per_unit=PIXEL)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", ["0.6", "0.7"])
def test_older_files_keep_their_labels(version, tmp_path):
    codes, names = (np.arange(36) % 3 - 1).astype(np.int8), np.array(["T", "B"], h5py.string_dtype())
    cells = np.arange(36).astype("S2")
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"], file["obsm/spatial"] = np.ones((36, 1)), MICRONS
        file["var"] = np.rec.fromarrays([[b"CD8"]], names="index")
        if version == "0.6":
            file["obs"], file["uns/label_categories"] = np.rec.fromarrays([cells, codes], names="index,label"), names
        else:
            file["obs/_index"], file["obs/label"] = cells.astype(h5py.string_dtype()), codes
            file["obs/__categories/label"] = names
            file["obs/label"].attrs["categories"] = file["obs/__categories/label"].ref
            layout = {"encoding-type": "dataframe", "encoding-version": "0.1.0"}
            file["obs"].attrs.update({**layout, "_index": "_index", "column-order": ["label"]})
    slides = nl.pp.setup([tmp_path / "old.h5ad"], **DESIGN, microns_per_unit=1)
    found = nl.tl.region_features(slides, "label", families="count").to_df().iloc[0]
    assert found.to_dict() == {"T: count": 12, "B: count": 12}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_tables_that_are_still_on_disk(form, tmp_path):
    cells = nl.datasets.simulate_cohort(n_patients=2, n_images=1, n_cells=200)
    cells.X = form(cells.X)
    cells.write_h5ad(tmp_path / "cells.h5ad")

    def drawn(data):
        return nl.tl.sample_cells(data, "phenotype", radii=30, markers="IFNg")

    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_same(drawn(Cohort(backed).subset(np.arange(cells.n_obs)).adata).X, drawn(cells).X)
    assert_same(drawn(backed), drawn(cells))
    cells.write_zarr(tmp_path / "cells.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    with pytest.raises(ValueError, match="read lazily"):
        drawn(lazy)
    with_dask = cells.copy()
    with_dask.X = lazy.X
    assert_same(drawn(with_dask), drawn(cells))


def test_arrow_booleans():
    flags = pd.DataFrame({"x": np.arange(36) % 2 == 0, "y": np.arange(36) % 3 == 0}).rename(index=str)
    results = []
    for dtype in (bool, "bool[pyarrow]"):
        cells = cell_table(MICRONS)
        cells.obsm["flags"], cells.obs["flag"] = flags.astype(dtype), flags["x"].astype(dtype)
        results.append([nl.tl.neighborhoods(cells, key, radii=RADIUS, copy=True) for key in ("flags", "flag")])
    for plain, arrow in zip(*results, strict=True):
        assert_same(arrow.obsm["neighborhoods"], plain.obsm["neighborhoods"])
