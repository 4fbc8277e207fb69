import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, assert_same, needs_shared

import nichelink as nl

EXPORTS = SHARED / "exports"


@pytest.mark.parametrize(
    ("unit", "origin", "images"),
    [("square microns", 9000, ["S1"]), ("square microns", 0, None), ("pixels", 0, None)],
)
def test_inform_fields_are_one_image_only_if_they_share_coordinates(save, unit, origin, images):
    fields = ["S1_[9000,9000].im3", "S1_[9900,9000].im3"]
    frame = pd.DataFrame(
        {
            "Sample Name": fields,
            "Cell X Position": origin + np.array([445, 455]),
            "Cell Y Position": origin,
            f"Nucleus Area ({unit})": 30,
            "Entire Cell CD8 (Opal 520) Mean (Normalized Counts)": 2.5,
            "Phenotype CD8": ["CD8+", "CD8-"],
            "Phenotype-Lineage": ["CK+", "Other"],
        }
    )
    cells = nl.io.read_inform(save(frame), microns_per_pixel=0.5)
    assert list(cells.obs["image"].cat.categories) == (images or fields)
    assert np.ptp(cells.obsm["spatial"][:, 0]) == (5 if unit == "pixels" else 10)
    assert cells.to_df("positive").to_dict("list") == {"CD8": [True, False]}
    assert cells.obs["phenotype_Lineage"].tolist() == ["CK+", "Other"]


@needs_shared
def test_real_inform_files_agree_with_each_other_and_their_summary():
    def load(name):
        return nl.io.read_inform(EXPORTS / "inform" / f"FIHC4_{name}cell_seg_data.txt", microns_per_pixel=0.5)

    points, commas = load("_0929309_HP_IM3_2_"), load("_0929309_HP_IM3_2_comma_")
    assert_same(points.layers, commas.layers)
    summary = pd.read_csv(next(EXPORTS.glob("inform/*summary*")), sep="\t").query(
        "`Tissue Category` == 'All' and Phenotype != 'All'"
    )
    assert points.obs["phenotype"].value_counts().to_dict() == dict(
        zip(summary["Phenotype"], summary["Total Cells"], strict=True)
    )
    np.testing.assert_array_equal(load("merge_").obsm["spatial"], load("consolidated_merge_").obsm["spatial"])


def field(phenotypes="other", left=12000):
    return pd.DataFrame(
        {
            "Sample Name": f"s1_[{left},41000].im3",
            "Phenotype": phenotypes,
            "Cell ID": [1, 2, 3],
            "Cell X Position": left + np.array([0, 100, 200]),
            "Cell Y Position": 41010,
            "Nucleus Area (square microns)": 30.5,
            "Entire Cell CD8 (Opal 520) Mean": [0.5, 1.5, 2.5],
        }
    )


@pytest.mark.parametrize("in_one_file", [False, True])
def test_two_projects_on_the_same_cells(save, in_one_file):
    cd4, cd8 = field(["other", "CD4+", "CD4+"]), field(["CD8+", "other", "CD8+"])
    files = save(pd.concat([cd4, cd8])) if in_one_file else [save(cd4, "cd4.txt"), save(cd8, "cd8.txt")]
    with pytest.warns(UserWarning, match="3 rows.*repeat a cell"):
        cells = nl.io.read_inform(files)
    assert cells.obs["phenotype"].tolist() == ["CD8+", "CD4+", "CD4+/CD8+"]
    assert cells.X.ravel().tolist() == [0.5, 1.5, 2.5]


def test_projects_with_a_column_per_marker_give_all_calls(save):
    cd4 = field(["CD4-", "CD4+", "CD4+"]).rename(columns={"Phenotype": "Phenotype CD4"})
    cd8 = field(["CD8+", "CD8-", "CD8+"]).rename(columns={"Phenotype": "Phenotype CD8"})
    with pytest.warns(UserWarning, match="repeat a cell"):
        cells = nl.io.read_inform([save(cd4, "cd4.txt"), save(cd8[::-1], "cd8.txt")])
    assert cells.to_df("positive").to_dict("list") == {"CD8": [True, False, True], "CD4": [False, True, True]}


def test_a_merge_file_beside_its_fields(save):
    fields = [field(), field(left=13000)]
    for name, frame in zip(["a.txt", "b.txt", "Merge.txt"], [*fields, pd.concat(fields)], strict=True):
        folder = save(frame, name).parent
    with pytest.warns(UserWarning, match="6 rows.*repeat a cell"):
        cells = nl.io.read_inform(folder)
    assert cells.obsm["spatial"][:, 0].tolist() == [12000, 12100, 12200, 13000, 13100, 13200]


def test_two_segmentations_of_a_field_are_refused(save):
    shifted = field().assign(**{"Cell Y Position": 41011})
    with pytest.raises(ValueError, match=r"a\.txt and b\.txt hold the same cells"):
        nl.io.read_inform([save(field(), "a.txt"), save(shifted, "b.txt")])
