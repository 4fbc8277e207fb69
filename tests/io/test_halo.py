import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, assert_same, needs_shared

import nichelink as nl


def halo_frame(n=6, image=r"C:\scans\core 1, left.tif"):
    i = np.arange(n)
    return pd.DataFrame(
        {
            "Image Location": image,
            "Object Id": i,
            "XMin": 10 * i,
            "XMax": 10 * i + 5,
            "YMin": i,
            "YMax": i + 8,
            "CD3+ PD-1-": i % 2,
            "CD3 (Opal 570) Positive Classification": i % 4,
            "CD3 (Opal 570) Positive Nucleus Classification": 0,
            "CD3 (Opal 570) Nucleus Intensity": i + 0.25,
            "CD3 (Opal 570) Cytoplasm Intensity": i + 1000.5,
            "PD-1 Positive": 0,
            "PD-1 Cytoplasm Intensity": i / 8,
            "Cell Area (µm²)": 40.5,
            "Classifier Label": "Stroma",
        }
    )


def read(tmp_path, content, name="export.csv", reader=nl.io.read_halo, **options):
    content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return reader(tmp_path / name, **{"microns_per_pixel": 0.5} | options)


def test_halo(tmp_path):
    cells = read(tmp_path, halo_frame())
    assert list(cells.var_names) == ["CD3", "PD-1"]
    assert cells.obsm["spatial"][1].tolist() == [6.25, 2.5]
    assert cells.X[1].tolist() == [1.25, 0.125]
    assert cells.layers["positive"][:, 0].tolist() == [False, True, True, True, False, True]
    assert np.isnan(cells.layers["nucleus"][:, 1]).all()
    assert cells.obsm["phenotypes"]["CD3+ PD-1-"].sum() == 3
    assert cells.obs.iloc[0][["image", "compartment", "cell_area_um2"]].tolist() == ["core 1, left.tif", "Stroma", 40.5]
    assert read(tmp_path, halo_frame(), intensity={"cd3": "cytoplasm"}).X[1, 0] == 1001.5
    with pytest.raises(ValueError, match="second time"):
        nl.pp.setup(cells, library_key="image", patient_key=None, microns_per_unit=0.5)


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("export.csv", text)
    return buffer.getvalue()


def saved(method):
    getattr(halo_frame(), method)(buffer := io.BytesIO(), index=False)
    return buffer.getvalue()


CLEAN = halo_frame().to_csv(index=False)
FORMS = {
    "semicolons.csv": halo_frame().to_csv(index=False, sep=";", decimal=","),
    "quoted commas.csv": halo_frame().to_csv(index=False, decimal=","),
    "thousands.csv": CLEAN.replace("1001.5", '"1,001.5"'),
    "utf16.txt": halo_frame().to_csv(index=False, sep="\t").encode("utf-16"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title.csv": "Exported by HALO,,,\n\n" + CLEAN.replace("Stroma\n", "Stroma\n\n" + "," * 14 + "\n , \n"),
    "case.csv": CLEAN.replace("XMin", "xmin").replace("Intensity", "INTENSITY").replace("µ", "μ"),
    "row names.csv": halo_frame().to_csv(),
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.csv.xz": lzma.compress(CLEAN.encode()),
    "a.zip": zipped(CLEAN),
    "a.parquet": saved("to_parquet"),
    "a.xlsx": saved("to_excel"),
}


@pytest.mark.parametrize("name", FORMS)
def test_how_a_file_was_saved_changes_nothing(tmp_path, name):
    clean, other = read(tmp_path, CLEAN), read(tmp_path, FORMS[name], name)
    other.obs["file"] = clean.obs["file"]
    assert_same(clean, other)


def test_headers_that_r_has_dotted(tmp_path):
    frame = halo_frame()
    dotted = read(tmp_path, frame.set_axis(frame.columns.str.replace(r"\W", ".", regex=True), axis=1))
    assert list(dotted.var_names) == ["CD3", "PD.1"]
    assert_same(dotted.layers, read(tmp_path, frame).layers)
    assert dotted.obsm["phenotypes"].shape == (6, 1)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN[:-25], "cut.csv", "cut.csv.*truncated"),
        (gzip.compress(CLEAN.encode())[:-20], "cut.csv.gz", "cut.csv.gz.*truncated"),
        (saved("to_parquet")[:-20], "cut.parquet", "cut.parquet.*truncated"),
        (saved("to_excel")[:-200], "cut.xlsx", "cut.xlsx.*truncated"),
        ("", "empty.csv", "empty.csv is empty"),
        (CLEAN.partition("\n")[0], "header.csv", "no rows"),
        ("Image,Total Cells\na,5\n", "summary.csv", "summary.csv.*summary"),
        (CLEAN.replace(",20,25,", ",,25,"), "gap.csv", "1 of 6 rows have no position, first row 3"),
        (CLEAN.replace("2.25", "high"), "word.csv", "Nucleus Intensity.*'high' is not a number"),
        ('XMin,XMax,YMin,YMax\n"1,234",2,3,4\n', "comma.csv", "decimals or thousands"),
    ],
    ids=lambda value: value if str(value).endswith(("csv", "gz", "parquet", "xlsx")) else "",
)
def test_bad_files_are_named_with_the_cause(tmp_path, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content, name)


def test_pixels_need_a_size(tmp_path):
    with pytest.raises(ValueError, match=r"export\.csv.*microns_per_pixel"):
        read(tmp_path, CLEAN, microns_per_pixel=None)


def test_a_missing_call_is_not_negative(tmp_path):
    frame = halo_frame().astype({"PD-1 Positive": float})
    frame.loc[2, "PD-1 Positive"] = np.nan
    cells = read(tmp_path, frame)
    assert np.isnan(cells.layers["positive"][:, 1]).tolist() == [False, False, True, False, False, False]
    with pytest.raises(ValueError, match="1 cells have no call for 'PD-1'"):
        nl.pp.phenotype(cells, {"T": "CD3+ PD-1-"})


def test_folders(tmp_path):
    halo_frame(3, r"D:\P1\scan.tif").to_csv(tmp_path / "a.csv", index=False)
    shuffled = halo_frame(4, "/data/P2/scan.tif")
    shuffled[[*shuffled.columns[:7], *shuffled.columns[:6:-1]]].to_csv(tmp_path / "b.csv.gz", index=False)
    (tmp_path / "summary.csv").write_text("Image,Total Cells\na,5\n")
    with pytest.warns(UserWarning, match="summary.csv"):
        cells = nl.io.read_halo(tmp_path, microns_per_pixel=1)
    assert cells.obs["image"].tolist() == ["P1/scan.tif"] * 3 + ["P2/scan.tif"] * 4
    np.testing.assert_array_equal(cells.X[:3], cells.X[3:6])
    halo_frame().drop(columns="PD-1 Positive").to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(ValueError, match=r"panels differ.*c\.csv lacks 'PD-1"):
        nl.io.read_halo([tmp_path / "a.csv", tmp_path / "c.csv"], microns_per_pixel=1)


def test_a_long_file_whose_column_turns_to_text(tmp_path):
    frame = halo_frame(250_000).assign(Note=["1"] * 249_999 + ["blurred"])
    cells = read(tmp_path, frame)
    assert cells.obs["note"].value_counts().to_dict() == {"1": 249_999, "blurred": 1}
    np.testing.assert_array_equal(cells.X[:, 0], frame["CD3 (Opal 570) Nucleus Intensity"])


@needs_shared
def test_rules_match_halos_own_counts():
    folder = SHARED / "cohorts" / "halo_tma"
    cells = nl.io.read_halo(folder / "cells.parquet", microns_per_pixel=0.5)
    samples = pd.read_csv(folder / "samples.csv", index_col="image_id")
    rules = [name.removesuffix(" Cells") for name in samples if name.endswith("+ Cells")]
    nl.pp.phenotype(cells, {rule: rule for rule in rules}, exclusive=False)
    counts = cells.obsm["phenotype"].groupby(cells.obs["image"], observed=True).sum()
    assert len(rules) == 7
    np.testing.assert_array_equal(counts, samples.loc[counts.index, [f"{rule} Cells" for rule in rules]])


BOX = "XMin,XMax,YMin,YMax"


def test_each_image_has_its_own_order_of_dyes(save):
    header = (
        f"Image Location,Analysis Inputs,{BOX},Dye 1 Positive,Dye 1 Cell Intensity,Dye 2 Positive,Dye 2 Cell Intensity"
    )
    rows = ["a.tif,Dye 1:CD8;Dye 2:PanCK,1,2,1,2,1,30.5,0,0.5", "b.tif,Dye 1:PanCK;Dye 2:CD8,1,2,1,2,0,0.25,1,28.5"]
    cells = nl.io.read_halo(save([header, *rows]), microns_per_pixel=1)
    assert cells.to_df().to_dict("list") == {"CD8": [30.5, 28.5], "PanCK": [0.5, 0.25]}
    assert cells.to_df("positive").to_dict("list") == {"CD8": [True, True], "PanCK": [False, False]}
    with pytest.raises(ValueError, match=r"panels differ within.*'CD4', 'CD8'"):
        nl.io.read_halo(save([header, rows[0], rows[1].replace("CD8", "CD4")]), microns_per_pixel=1)


@pytest.mark.parametrize("intensity", ["CD8_Intensity", "CD8 Nucleus OD", "CD8.Cytoplasm.Optical.Density"])
@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("CD8+", "CD8-")])
def test_other_spellings_of_intensities_and_calls(save, intensity, yes, no):
    lines = [f"{BOX},CD8_Positive,{intensity}", f"10,20,10,20,{yes},30.5", f"40,50,10,20,{no},0.5"]
    cells = nl.io.read_halo(save(lines), microns_per_pixel=1)
    assert cells.to_df().to_dict("list") == {"CD8": [30.5, 0.5]}
    assert cells.to_df("positive").to_dict("list") == {"CD8": [True, False]}


def test_a_phenotype_after_the_markers(save):
    header = f"{BOX},CD8 Positive,Cytotoxic T,Membrane Area,died"
    cells = nl.io.read_halo(save([header, "1,2,1,2,1,1,0,1", "4,5,1,2,0,0,1,1"]), microns_per_pixel=1)
    assert cells.obsm["phenotypes"].to_dict("list") == {"Cytotoxic T": [True, False]}
    assert {"membrane_area", "died"} <= set(cells.obs)


def test_a_cell_in_two_layers_or_files_is_one_cell(save):
    frame = halo_frame().assign(**{"Analysis Region": "All"})
    layers = pd.concat([frame, frame[:2].assign(**{"Analysis Region": "Margin"})])
    with pytest.warns(UserWarning, match="2 rows.*repeat a cell"):
        cells = nl.io.read_halo(save(layers), microns_per_pixel=1)
    assert cells.obs["analysis_region"].tolist() == ["All/Margin"] * 2 + ["All"] * 4
    other = frame.assign(**{"PD-1 Positive": 1})
    with pytest.raises(ValueError, match="different values of 'PD-1'"):
        nl.io.read_halo([save(frame, "a.csv"), save(other, "b.csv")], microns_per_pixel=1)


def test_two_cells_of_one_analysis_may_share_a_middle(save):
    first = halo_frame().assign(XMin=[0, 0, 20, 30, 40, 50], XMax=[5, 5, 25, 35, 45, 55], YMin=0, YMax=8)
    elsewhere = first.assign(YMin=500, YMax=508)
    assert nl.io.read_halo([save(first, "a.csv"), save(elsewhere, "b.csv")], microns_per_pixel=1).n_obs == 12
