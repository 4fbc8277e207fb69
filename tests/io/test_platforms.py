import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared

import nichelink as nl

EXPORTS = SHARED / "exports"


# Each has two cells, at (10, 20) and (30, 40) in its own unit. Then come µm per unit, the markers, and the images.
LAYOUTS = {
    "steinbock": (
        ["Image,Object,CD3,area,centroid-0,centroid-1,axis_major_length", "a,1,4.5,11,20,10,4", "a,2,0.5,17,40,30,5"],
        (0.5, ["CD3"], 1),
    ),
    "ark": (
        ["cell_size,CD3,label,centroid-0,centroid-1,nc_ratio,fov", "9,4.5,1,20,10,0.1,f1", "8,0.5,1,40,30,0.2,f2"],
        (0.5, ["CD3"], 2),
    ),
    "CellProfiler": (
        [
            "ImageNumber,ObjectNumber,Intensity_MeanIntensity_CD3,Intensity_MaxIntensity_CD3,Location_Center_X,Location_Center_Y",
            "1,1,4.5,7,10,20",
            "1,2,0.5,8,30,40",
        ],
        (0.5, ["CD3"], 1),
    ),
    "CODEX Processor": (
        ["region:region,tile_num:tile_num,x:x,y:y,z:z,cyc002_ch003:CD3", "1,1,10,20,3,4.5", "1,2,30,40,5,0.5"],
        (0.5, ["CD3"], 1),
    ),
    "CODEX Uploader": (
        ["File Name,X:X,Y:Y,Z:Z,size:size,CD3 - T cells:Cyc_2_ch_3", "r1,10,20,3,9,4.5", "r2,30,40,5,8,0.5"],
        (0.5, ["CD3"], 2),
    ),
    "CosMx": (
        [
            "fov,cell_ID,CenterX_local_px,CenterY_local_px,CenterX_global_px,CenterY_global_px,Mean.CD3,Max.CD3",
            "1,1,1,2,10,20,4.5,7",
            "2,1,3,4,30,40,0.5,8",
        ],
        (0.5, ["Mean.CD3"], 1),
    ),
    "MERSCOPE": (
        ["EntityID,fov,volume,center_x,center_y,min_x,DAPI_raw", "1,7,210,10,20,9,5", "2,8,330,30,40,29,6"],
        (1, [], 1),
    ),
    "Xenium": (
        ["cell_id,x_centroid,y_centroid,transcript_counts,control_probe_counts", "a-1,10,20,9,0", "b-1,30,40,8,1"],
        (1, [], 1),
    ),
}


@pytest.mark.parametrize("platform", LAYOUTS)
def test_no_column_needs_naming(save, platform):
    lines, (microns, markers, n_images) = LAYOUTS[platform]
    cells = nl.io.read_cells(save(lines), microns_per_pixel=0.5)
    np.testing.assert_array_equal(cells.obsm["spatial"], microns * np.array([[10, 20], [30, 40]]))
    assert cells.to_df().to_dict("list") == {marker: [4.5, 0.5] for marker in markers}
    assert cells.obs["image"].nunique() == n_images
    if microns == 1:
        assert nl.io.read_cells(save(lines)).n_obs == 2
    else:
        with pytest.raises(ValueError, match="microns_per_pixel"):
            nl.io.read_cells(save(lines))


@pytest.mark.parametrize(("origin", "n_images"), [("global", 1), ("local", 2)])
def test_cosmx_fields_are_images_only_in_their_own_coordinates(save, origin, n_images):
    axes = {"x": f"CenterX_{origin}_px", "y": f"CenterY_{origin}_px"}
    cells = nl.io.read_cells(save(LAYOUTS["CosMx"][0]), microns_per_pixel=0.12, **axes)
    assert cells.obs["image"].nunique() == n_images
    assert list(cells.var_names) == ["Mean.CD3"]


def test_ark_nuclei_are_no_cells(save):
    header = "CD3,CD3_nuclear,label,centroid-0,centroid-1,fov,mask_type"
    rows = ["1,2,1,5,5,f,whole_cell", "3,4,2,9,9,f,whole_cell", "5,6,1,5,5,f,nuclear"]
    with pytest.warns(UserWarning, match="mask_type"):
        cells = nl.io.read_cells(save([header, *rows]), microns_per_pixel=1)
    assert cells.to_df().to_dict("list") == {"CD3": [1, 3]}
    assert cells.layers["nucleus"].ravel().tolist() == [2, 4]


def test_transcripts_are_no_cells(save):
    with pytest.raises(ValueError, match="row per transcript"):
        nl.io.read_cells(save(["barcode_id,x,y,gene", "1,2,3,CD8A"]), microns_per_pixel=1)


def test_a_steinbock_folder_is_joined_by_object(save, tmp_path):
    for image in "ab":
        save(["Object,centroid-0,centroid-1,moments-0", "1,20,10,1", "2,40,30,2"], f"regionprops/{image}.csv")
        save(["Object,CD3,CK", "2,0.5,1", "1,4.5,2"], f"intensities/{image}.csv")
        save(["Object,Neighbor", "1,2"], f"neighbors/{image}.csv")
    cells = nl.io.read_cells(tmp_path, microns_per_pixel=1)
    assert cells.obs["image"].tolist() == list("aabb")
    assert cells.obsm["spatial"][:2].tolist() == [[10, 20], [30, 40]]
    assert cells.to_df().to_dict("list") == {"CD3": [4.5, 0.5] * 2, "CK": [2, 1] * 2}
    assert list(nl.io.read_cells(tmp_path, microns_per_pixel=1, markers="CK").var_names) == ["CK"]

    save(["Object,CD3,CK", "3,0.5,1", "1,4.5,2"], "intensities/b.csv")
    with pytest.raises(ValueError, match="different objects"):
        nl.io.read_cells(tmp_path, microns_per_pixel=1)
    (tmp_path / "intensities/b.csv").unlink()
    with pytest.raises(ValueError, match="only one of the folders"):
        nl.io.read_cells(tmp_path, microns_per_pixel=1)


@needs_shared
@pytest.mark.parametrize(
    ("pattern", "axes", "microns", "markers", "image"),
    [
        ("steinbock/cells.csv", ["centroid-1", "centroid-0"], 0.5, "Ag107|Cytok|Laminin|YBX1|H3K", "Image"),
        ("cellprofiler/*", ["Location_Center_X", "Location_Center_Y"], 0.5, "_MeanIntensity_Full", "ImageNumber"),
        ("cosmx/*", ["CenterX_global_px", "CenterY_global_px"], 0.5, "^Mean", None),
        ("merscope/*", ["center_x", "center_y"], 1, "^$", None),
        ("xenium/*", ["x_centroid", "y_centroid"], 1, "^$", None),
        ("mcmicro/*", ["X_centroid", "Y_centroid"], 0.5, "^[A-Z0-9_]+$", None),
        ("qupath/cdqupath*", ["Cell.X", "Cell.Y"], 0.5, ": Cell: Mean", None),
    ],
)
def test_real_tables_equal_pandas(pattern, axes, microns, markers, image):
    (path,) = EXPORTS.glob(pattern)
    table = pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",")
    cells = nl.io.read_cells(path, microns_per_pixel=0.5)
    np.testing.assert_allclose(cells.obsm["spatial"], microns * table[axes])
    np.testing.assert_allclose(cells.X, table.filter(regex=markers).to_numpy(float), rtol=1e-6)
    assert cells.obs["image"].tolist() == (
        table[image].astype(str).tolist() if image else [cells.obs["image"].iloc[0]] * len(table)
    )


@needs_shared
def test_a_real_steinbock_folder_equals_pandas():
    folder = EXPORTS / "steinbock" / "folder"
    shapes, means = (
        pd.concat(map(pd.read_csv, sorted(folder.glob(f"{name}/*")))) for name in ("regionprops", "intensities")
    )
    cells = nl.io.read_cells(folder, microns_per_pixel=1)
    np.testing.assert_allclose(cells.obsm["spatial"], shapes[["centroid-1", "centroid-0"]])
    np.testing.assert_allclose(cells.X, means.drop(columns="Object"), rtol=1e-6)
