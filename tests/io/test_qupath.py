import pandas as pd
import pytest

import nichelink as nl


@pytest.mark.parametrize("measurement", ["Cell: {} mean", "{}: Cell: Mean", "Cell: {}: Mean"])
@pytest.mark.parametrize(("unit", "x"), [("µm", 10), ("px", 5), ("Âµm", 10)])
def test_qupath(save, measurement, unit, x):
    frame = pd.DataFrame(
        {"Image": ["007"], "Class": "CD3: CD8", "Parent": "Tumor", f"Centroid X {unit}": 10, f"Centroid Y {unit}": 4}
    )
    frame[[measurement.format("PD-1"), measurement.format("PD-1")[:-4] + "Max", "Cell: Area"]] = [1.5, 9, 50]
    cells = nl.io.read_qupath(save(frame), microns_per_pixel=0.5)
    assert cells.to_df().to_dict("list") == {"PD-1": [1.5]}
    assert cells.obsm["spatial"][0, 0] == x
    assert cells.obs.iloc[0][["image", "phenotype", "parent", "cell_area"]].tolist() == ["007", "CD3: CD8", "Tumor", 50]


CENTROID = "Centroid X µm,Centroid Y µm"


@pytest.mark.parametrize("has_types", [True, False])
def test_spots_are_not_cells(save, has_types):
    frame = pd.DataFrame(
        {
            "Image": ["a", "a", "a", "b"],
            "Object type": ["Cell", "Detection", "Cell", "Detection"],
            "Classification": ["T", "Subcellular spot: Channel 2 object", "Tumor", "T"],
            "Centroid X µm": [10, 11, 90, 5],
            "Centroid Y µm": 20,
        }
    )
    with pytest.warns(UserWarning, match="left out 1 of 4 objects"):
        cells = nl.io.read_qupath(save(frame if has_types else frame.drop(columns="Object type")))
    assert cells.obsm["spatial"][:, 0].tolist() == [10, 90, 5]
    assert list(cells.obs["phenotype"].cat.categories) == ["T", "Tumor"]


def test_annotations_among_cells_are_left_out(save):
    with pytest.warns(UserWarning, match="'Annotation'"):
        cells = nl.io.read_qupath(save([f"Object type,{CENTROID},Num Detections", "Annotation,1,1,1", "Cell,5,6,"]))
    assert cells.obsm["spatial"].tolist() == [[5, 6]]


@pytest.mark.parametrize(("column", "letter"), [("Z index", "z"), ("Time index", "t")])
def test_each_plane_is_an_image(save, column, letter):
    with pytest.warns(UserWarning, match="each is read as an image"):
        cells = nl.io.read_qupath(save([f"Image,{CENTROID},{column}", "a,1,2,0", "a,1,2,1"]))
    assert cells.obs["image"].tolist() == [f"a_{letter}0", f"a_{letter}1"]


def test_headers_that_r_has_dotted(save):
    header = "Centroid.X.µm,Centroid.Y.µm,Cell..CD8.mean,Cell..CD8.std.dev,Cell..CK..Cy5..mean,FOXP3..Nucleus..Mean"
    cells = nl.io.read_qupath(save([header, "1,2,31.5,9,0.5,8.5"]))
    assert cells.to_df().to_dict("list") == {"CD8": [31.5], "CK": [0.5], "FOXP3": [8.5]}


def test_added_intensities_only_fill_gaps(save):
    scale = "2.00 µm per pixel"
    added = [f"ROI: {scale}: CD8", f"Nucleus: {scale}: Ki67", f"Circle: Diameter 25.0 µm: {scale}: CD3"]
    header = ",".join([CENTROID, *(f"{name}: Mean" for name in added), "Cell: CD8 mean"])
    assert nl.io.read_qupath(save([header, "1,2,3,4,5,6"])).to_df().to_dict("list") == {"Ki67": [4], "CD8": [6]}


def test_centroids_without_a_unit(save):
    path = save(["Centroid X,Centroid Y", "10,20"])
    assert nl.io.read_qupath(path, microns_per_pixel=0.5).obsm["spatial"].tolist() == [[5, 10]]
    with pytest.raises(ValueError, match="names no unit"):
        nl.io.read_qupath(path)
