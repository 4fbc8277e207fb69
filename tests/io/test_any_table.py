import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nichelink as nl


def test_any_table():
    frame = pd.DataFrame(
        {
            "across": [1, 2, 3],
            "down": 0,
            "z": [1, 2, 3],
            "slide": ["007", "007", "7"],
            "age": [60, 60, 71],
            "CD3/CD28": [1, 5, 2],
            "CD8_pos": True,
        }
    )
    options = {"microns_per_pixel": 2, "x": "across", "y": "down"}
    with pytest.raises(ValueError, match="z=False"):
        nl.io.read_cells(frame, **options)
    cells = nl.io.read_cells(frame, z="z", **options)
    assert cells.obsm["spatial"][2].tolist() == [6, 0, 6]
    assert cells.obs[["image", "age"]].to_dict("list") == {"image": ["007", "007", "7"], "age": [60, 60, 71]}
    assert set(cells.var_names) == {"CD3/CD28", "CD8"}
    assert "age" in nl.io.read_cells(frame, z=False, markers=["age"], **options).var_names


@pytest.mark.parametrize("markers", ["AB", ["AB"], pd.Index(["AB"])])
def test_one_marker_is_not_read_letter_by_letter(markers):
    frame = pd.DataFrame({"x": [1, 2], "y": [5, 5], "A": [1.0, 2.0], "B": [3.0, 4.0], "AB": [5.0, 6.0]})
    cells = nl.io.read_cells(frame, microns_per_pixel=1, markers=markers)
    assert cells.to_df().to_dict("list") == {"AB": [5, 6]}


def test_a_no_break_space_is_a_space():
    table = pd.DataFrame({"x": [1, 2], "y": [5, 5], "image": ["slide\xa0A", "slide A"]})
    cells = nl.io.read_cells(table, microns_per_pixel=1)
    assert list(cells.obs["image"].cat.categories) == ["slide A"]
    cells.obs["image"] = "slide\xa0A"
    nl.pp.add_metadata(cells, pd.DataFrame({"image": ["slide\xa0A"], "age": [61]}), on="image")
    assert cells.obs["age"].tolist() == [61, 61]


def test_a_call_joins_its_marker_in_any_letter_case():
    table = pd.DataFrame({"x": [1, 2], "y": [5, 5], "CD8": [0.5, 7.0], "cd8_pos": [0, 1]})
    cells = nl.io.read_cells(table, microns_per_pixel=1)
    assert list(cells.var_names) == ["CD8"]
    assert cells.layers["positive"].ravel().tolist() == [False, True]


@pytest.mark.parametrize("reader", [nl.io.read_cells, nl.io.read_mcmicro])
def test_a_stray_value_never_drops_a_marker_silently(reader, tmp_path):
    def read(first):
        table = pd.DataFrame({"X_centroid": range(9), "Y_centroid": 5, "CD8": [first, *np.arange(8) + 0.5]})
        table.to_csv(tmp_path / "slide.csv", index=False)
        return reader(tmp_path / "slide.csv", microns_per_pixel=1)

    np.testing.assert_array_equal(read("n/a").X.ravel(), [np.nan, *np.arange(8) + 0.5])
    with pytest.warns(UserWarning, match="'CD8' is read as text, because of 'about 3'"):
        read("about 3")


def read(columns, **options):
    return nl.io.read_cells(pd.DataFrame(columns), microns_per_pixel=1, **options)


@pytest.mark.parametrize("axis", ["center_{}", "Pos_{}", "Centroid.{}", "Cell.{}.Position", "{}"])
def test_rs_row_index_is_no_coordinate(axis):
    cells = read({"X": [70001, 312], "CD8": [1, 2], axis.format("x"): [500.5, 510.5], axis.format("y"): [4, 5]})
    assert cells.obsm["spatial"].tolist() == [[500.5, 4], [510.5, 5]]
    assert list(cells.var_names) == ["CD8"]


def test_only_markers_are_in_x():
    markers = ["CD3", "IDO", "ID2", "H2A.X", "Clusterin", "Collagen IV", "HLA Class I", "Na/K ATPase", "CD8_mean"]
    markers += ["Ir191_DNA1", "PCNA", "pS6", "CD4_counts", "Ki-67", "SOX10", "PD-L1", "XBP1", "Type I collagen"]
    others = ["ObjectNumber", "cellLabelInImage", "cellSize", "Unnamed: 0", "X.1", "x_local_px", "min_y", "CD8_max"]
    others += ["axis_major_length", "FlowSOM_ID", "UMAP_1", "leiden_0.5", "nCount_RNA", "total_counts", "CELLID"]
    others += ["cell_area_mean"]
    cells = read({"x": [1, 2], "y": [3, 4]} | dict.fromkeys(others + markers, (5, 6)))
    assert list(cells.var_names) == markers


@pytest.mark.parametrize(
    ("columns", "images"),
    [
        ({"sample_id": "S1", "roi": [1, 1, 2, 2]}, ["S1_1", "S1_1", "S1_2", "S1_2"]),
        ({"sample_id": list("AABB"), "roi": 1}, list("AABB")),
        ({"sample_id": list("AABB"), "core": ["yes", "no"] * 2}, list("AABB")),
        ({"image": list("aabb"), "roi": [1, 2, 1, 2]}, list("aabb")),
        ({"patient": list("PPQQ"), "image": 1}, ["P_1", "P_1", "Q_1", "Q_1"]),
        ({"patient": list("PPQQ")}, list("PPQQ")),
    ],
)
def test_images(columns, images):
    assert read({"x": [1, 2, 3, 4], "y": 0} | columns).obs["image"].tolist() == images


@pytest.mark.parametrize("image", [None, "image_id"])
def test_age_is_no_marker_where_image_ids_restart(image):
    columns = {"patient": list("PPQQ"), "image_id": 1, "age": [60, 60, 71, 71], "CD8": [1, 2, 3, 4]}
    cells = read({"x": [1, 2, 3, 4], "y": 0} | columns, image=image)
    assert list(cells.var_names) == ["CD8"]
    assert cells.obs["age"].tolist() == columns["age"]


@pytest.mark.filterwarnings("ignore:The fields")
@given(seed=st.integers(0, 1000), n_fields=st.integers(2, 6), on_slide=st.booleans())
def test_fields_are_one_image_only_if_they_lie_side_by_side(seed, n_fields, on_slide):
    fov = np.repeat(np.arange(n_fields), 30)
    x, y = np.random.default_rng(seed).uniform(0, 200, (2, len(fov)))
    table = {"fov": fov, "x": x + 190 * fov * on_slide, "y": y}
    assert read(table).obs["image"].nunique() == (1 if on_slide else n_fields)
    assert read(table, image=False).obs["image"].nunique() == 1


def test_calls_written_with_signs():
    calls = {"CD8": ["CD8+", "CD8-"], "PD-1 status": ["PD1-", "PD1+"], "CD4_pos": ["CD4+", "CD4+"], "CK+": [0, 1]}
    cells = read({"x": [1, 2], "y": 0, "type": ["CD3+", "CD3-"], "CD4+ICOS+": [1, 0]} | calls)
    expected = {"CD8": [True, False], "PD-1": [False, True], "CD4": [True, True], "CK": [False, True]}
    assert cells.to_df("positive").to_dict("list") == expected
    assert cells.obs["type"].tolist() == ["CD3+", "CD3-"]
    assert cells.obsm["phenotypes"].to_dict("list") == {"CD4+ICOS+": [True, False]}
    with pytest.raises(ValueError, match="not one marker's calls"):
        read({"x": range(400), "y": 0, "CD8": ["CD8+"] * 399 + ["unsure"]})


@pytest.mark.parametrize("reader", [nl.io.read_cells, nl.io.read_mcmicro])
@pytest.mark.parametrize("values", [["0", "1", "high"], ["1,5", "2,5", "high"], ["0.5", "low", "high"]])
def test_a_stray_word_among_few_values_is_reported(save, reader, values):
    path = save(["x;y;CD8", *(f"{i};5;{value}" for i, value in enumerate(values))])
    with pytest.warns(UserWarning, match="'CD8' is read as text"):
        reader(path, microns_per_pixel=1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_patients_stage_is_rightly_text():
    cells = read({"x": range(4), "y": 0, "image": list("aabb"), "stage": ["3", "3", "4a", "4a"]})
    assert cells.obs["stage"].tolist() == ["3", "3", "4a", "4a"]


@pytest.mark.parametrize("rows", [["14.240;350", "15.100;20"], ["14.240;1.350", "950;2.020"]])
def test_points_that_may_mark_thousands_are_refused(save, rows):
    with pytest.raises(ValueError, match=r"'x': the point in '14\.240' could mark decimals or thousands"):
        nl.io.read_cells(save(["x;y", *rows]), microns_per_pixel=1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_other_columns_show_what_a_point_marks(save):
    def positions(marker):
        return nl.io.read_cells(save(["x;y;CD8", f"14.240;1.350;{marker}"]), microns_per_pixel=1).obsm["spatial"]

    assert positions("0,5").tolist() == [[14240, 1350]]
    assert positions("0.5").tolist() == [[14.24, 1.35]]
    with pytest.warns(UserWarning, match=r"'14\.240' is read as a decimal point, in 'x', 'y'"):
        assert positions("5").tolist() == [[14.24, 1.35]]


def test_full_width_digits_do_not_split_an_image():
    wide = "\N{FULLWIDTH LATIN CAPITAL LETTER S}\N{FULLWIDTH DIGIT ONE}"
    cells = read({"x": [1, 2], "y": 0, "image": [wide, "S1"]})
    assert cells.obs["image"].tolist() == ["S1", "S1"]
    cells.obs["patient"] = wide
    nl.pp.add_metadata(cells, pd.DataFrame({"patient": [wide], "age": [61]}), on="patient")
    assert cells.obs["age"].tolist() == [61, 61]


def test_two_spellings_of_a_label_are_reported():
    with pytest.warns(UserWarning, match="'type' has both 'TUMOR' and 'Tumor'"):
        assert read({"x": [1, 2], "y": 0, "type": ["Tumor", "TUMOR"]}).obs["type"].tolist() == ["Tumor", "TUMOR"]


def test_long_ids_keep_their_digits(save):
    ids = ["3000000000000000001.0", "3000000000000000002.0"]
    cells = nl.io.read_cells(save(["EntityID,x,y", *(f"{each},1,2" for each in ids)]), microns_per_pixel=1)
    assert cells.obs["EntityID"].tolist() == ids
