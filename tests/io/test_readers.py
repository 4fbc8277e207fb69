import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, assert_same, needs_shared

import nichelink as nl

EXPORTS = SHARED / "exports"


def test_geomx_layouts_agree(tmp_path):
    rois = pd.DataFrame(
        {
            "ScanLabel": "s",
            "ROILabel": ["001", "002"],
            "SegmentLabel": "Full",
            "AOISurfaceArea": [5.5, 6],
            "AOINucleiCount": [30, 40],
            "ROICoordinateX": [1, 2],
            "ROICoordinateY": [3, 4],
        }
    )
    names = ["s | 001 | Full", "s | 002 | Full"]
    targets = pd.DataFrame(
        {
            "CodeClass": ["Endogenous", "Negative", "Negative", "Negative"],
            "TargetName": ["CD8", "Rb IgG", "HYB-NEG", "HYB-NEG"],
        }
    )
    counts = pd.DataFrame([[10, 0], [3, 4], [2, 3], [8, 27]], columns=names)
    with pd.ExcelWriter(tmp_path / "sheets.xlsx") as book:
        rois.assign(SegmentDisplayName=names).to_excel(book, sheet_name="SegmentProperties", index=False)
        targets.join(counts[names[::-1]]).to_excel(book, sheet_name="BioProbeCountMatrix", index=False)
    rows = [[name, None, *values] for name, values in rois.items()]
    rows += [["#CodeClass", "Target name (display name)", None, None], *targets.join(counts).to_numpy().tolist()]
    pd.DataFrame(rows).to_excel(tmp_path / "one.xlsx", header=False, index=False)
    sheets, one = (nl.io.read_geomx(tmp_path / name, microns_per_pixel=0.4) for name in ("sheets.xlsx", "one.xlsx"))
    assert_same(sheets, one)
    np.testing.assert_allclose(one.X, [[10, 3, 4], [0, 4, 9]])
    assert one.var["class"].tolist() == ["target", "igg", "negative"]
    assert one.obs["roi"].tolist() == ["001", "002"]


@needs_shared
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("halo/itime*", (14, 6)),
        ("halo/spiat*", (10, 8)),
        ("inform/27*", (1883, 2)),
        ("inform/FIHC4_merge*", (619, 5)),
        ("inform/FIHC4_consolidated*", (619, 9)),
        ("inform/spiat*", (9, 8)),
        ("inform/*summary*", "summary"),
        ("mcmicro/*", (3000, 12)),
        ("qupath/fs2k*", "annotation"),
        ("qupath/cuisto*", "no Centroid"),
        ("qupath/cdqupath*", "read_cells"),
        ("geomx/Initial*", (288, 65)),
        ("geomx/stgeomx*", (4, 5)),
        ("geomx/Annotation*", "add_metadata"),
    ],
)
def test_real_exports_are_read_or_refused(pattern, expected):
    reader, (path,) = getattr(nl.io, f"read_{pattern.partition('/')[0]}"), EXPORTS.glob(pattern)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            reader(path, microns_per_pixel=0.5)
    else:
        assert reader(path, microns_per_pixel=0.5).shape == expected


@needs_shared
@pytest.mark.parametrize("pattern", ["halo/itime*", "halo/spiat*"])
def test_real_halo_files_equal_pandas(pattern):
    (path,) = EXPORTS.glob(pattern)
    table, cells = pd.read_csv(path), nl.io.read_halo(path, microns_per_pixel=0.5)
    middles = (table[["XMin", "YMin"]].to_numpy() + table[["XMax", "YMax"]].to_numpy()) / 2
    np.testing.assert_allclose(cells.obsm["spatial"], 0.5 * middles)
    np.testing.assert_array_equal(cells.layers["positive"], table.filter(regex=" Positive$"))
    for part in ("Nucleus", "Cytoplasm"):
        np.testing.assert_allclose(cells.layers[part.lower()], table.filter(like=f"{part} Intensity"), rtol=1e-6)


@needs_shared
@pytest.mark.parametrize(
    ("pattern", "microns"),
    [("27*", 1), ("spiat*", 0.5), ("*2_cell_seg_data.txt", 0.5), ("*4_merge*", 0.5), ("*cons*", 1)],
)
def test_real_inform_files_equal_pandas(pattern, microns):
    (path,) = (EXPORTS / "inform").glob(pattern)
    table, cells = pd.read_csv(path, sep="\t"), nl.io.read_inform(path, microns_per_pixel=0.5)
    np.testing.assert_allclose(cells.obsm["spatial"], microns * table[["Cell X Position", "Cell Y Position"]])
    means = table.filter(regex="^Nucleus .* Mean")
    assert means.shape[1] > 1
    np.testing.assert_allclose(cells.layers.get("nucleus", cells.X)[:, : means.shape[1]], means, rtol=1e-6)


@needs_shared
def test_real_qupath_detections_equal_pandas():
    path = EXPORTS / "qupath" / "detections_with_centroids.txt"
    table, cells = pd.read_csv(path, sep="\t"), nl.io.read_qupath(path)
    np.testing.assert_allclose(cells.obsm["spatial"], table[["Centroid X µm", "Centroid Y µm"]])
    np.testing.assert_allclose(cells.X, table[["Hematoxylin: Mean", "DAB: Mean"]], rtol=1e-6)


@needs_shared
def test_real_geomx_annotations_join_in_any_order():
    rois = nl.io.read_geomx(EXPORTS / "geomx" / "InitialDataset.xlsx")
    assert list(rois.var_names[rois.var["class"] == "igg"]) == ["Rt IgG2a", "Rt IgG2b", "Rb IgG"]
    expected = rois.obs.pop("Treatment").tolist()
    nl.pp.add_metadata(rois, EXPORTS / "geomx" / "Annotation_template_file.xlsx", on=["Scan_ID", "ROI_ID"])
    assert rois.obs["Treatment"].tolist() == expected
