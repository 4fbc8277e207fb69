import numpy as np
import pandas as pd
import pytest

import nichelink as nl


def test_mcmicro_keeps_files_with_one_image_id_apart(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(
            "CellID,CD45_cellMask,X_position,Y_position,Area,imageid\n1,7.5,1,2,90,1\n"
        )
    with pytest.warns(UserWarning, match="kept apart"):
        cells = nl.io.read_mcmicro(tmp_path, microns_per_pixel=2)
    assert cells.obs["image"].tolist() == ["a_1", "b_1"]
    assert cells.to_df().to_dict("list") == {"CD45": [7.5, 7.5]}


@pytest.mark.parametrize("other", ["s1--unmicst_nuclei.csv", "s1--mesmer_cell.csv"])
def test_two_masks_of_one_image_are_refused(save, other):
    header = "CellID,CD45,X_centroid,Y_centroid"
    save([header, "1,80.5,10,20.5", "2,2.5,40,25.5"], "s1--unmicst_cell.csv")
    folder = save([header, "1,80.9,10.4,20.5", "2,2.9,40.4,25.5"], other).parent
    with pytest.raises(ValueError, match=f"(?=.*{other})(?=.*unmicst_cell).*same cells"):
        nl.io.read_mcmicro(folder, microns_per_pixel=0.65)


@pytest.mark.filterwarnings("ignore:Several files")
@pytest.mark.parametrize("n_cells", [50, 5000])
def test_other_cells_under_one_image_name_are_no_twins(save, n_cells):
    rng = np.random.default_rng(0)
    for name in "abc":
        frame = pd.DataFrame(rng.uniform(0, 300, (n_cells, 2)), columns=["X_centroid", "Y_centroid"])
        folder = save(frame.assign(imageid=1), f"{name}.csv").parent
    assert nl.io.read_mcmicro(folder, microns_per_pixel=1).n_obs == 3 * n_cells


def test_clusters_are_not_markers(save):
    header = ",CD45_cellMask,PanCK_cellMask,X_centroid,Y_centroid,row_centroid,kmeans,phenograph,spatial_kmeans"
    cells = nl.io.read_mcmicro(save([header, "0,80.5,3.5,1,2,2,0,-1,0", "1,2.5,95.5,4,5,5,7,4,1"]), microns_per_pixel=1)
    assert cells.to_df().to_dict("list") == {"CD45": [80.5, 2.5], "PanCK": [3.5, 95.5]}
