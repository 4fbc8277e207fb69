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

EXPORTS = SHARED / "exports"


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


@pytest.mark.parametrize(
    ("unit", "origin", "images"),
    [("square microns", 9000, ["S1"]), ("square microns", 0, None), ("pixels", 0, None)],
)
def test_inform_fields_are_one_image_only_if_they_share_coordinates(tmp_path, unit, origin, images):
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
    cells = read(tmp_path, frame, reader=nl.io.read_inform)
    assert list(cells.obs["image"].cat.categories) == (images or fields)
    assert np.ptp(cells.obsm["spatial"][:, 0]) == (5 if unit == "pixels" else 10)
    assert cells.to_df("positive").to_dict("list") == {"CD8": [True, False]}
    assert cells.obs["phenotype_Lineage"].tolist() == ["CK+", "Other"]


@pytest.mark.parametrize("measurement", ["Cell: {} mean", "{}: Cell: Mean", "Cell: {}: Mean"])
@pytest.mark.parametrize(("unit", "x"), [("µm", 10), ("px", 5), ("Âµm", 10)])
def test_qupath(tmp_path, measurement, unit, x):
    frame = pd.DataFrame(
        {"Image": ["007"], "Class": "CD3: CD8", "Parent": "Tumor", f"Centroid X {unit}": 10, f"Centroid Y {unit}": 4}
    )
    frame[[measurement.format("PD-1"), measurement.format("PD-1")[:-4] + "Max", "Cell: Area"]] = [1.5, 9, 50]
    cells = read(tmp_path, frame, reader=nl.io.read_qupath)
    assert cells.to_df().to_dict("list") == {"PD-1": [1.5]}
    assert cells.obsm["spatial"][0, 0] == x
    assert cells.obs.iloc[0][["image", "phenotype", "parent", "cell_area"]].tolist() == ["007", "CD3: CD8", "Tumor", 50]


def test_mcmicro_keeps_files_with_one_image_id_apart(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(
            "CellID,CD45_cellMask,X_position,Y_position,Area,imageid\n1,7.5,1,2,90,1\n"
        )
    with pytest.warns(UserWarning, match="kept apart"):
        cells = nl.io.read_mcmicro(tmp_path, microns_per_pixel=2)
    assert cells.obs["image"].tolist() == ["a_1", "b_1"]
    assert cells.to_df().to_dict("list") == {"CD45": [7.5, 7.5]}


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


@needs_shared
def test_real_geomx_annotations_join_in_any_order():
    rois = nl.io.read_geomx(EXPORTS / "geomx" / "InitialDataset.xlsx")
    assert list(rois.var_names[rois.var["class"] == "igg"]) == ["Rt IgG2a", "Rt IgG2b", "Rb IgG"]
    expected = rois.obs.pop("Treatment").tolist()
    nl.pp.add_metadata(rois, EXPORTS / "geomx" / "Annotation_template_file.xlsx", on=["Scan_ID", "ROI_ID"])
    assert rois.obs["Treatment"].tolist() == expected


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
