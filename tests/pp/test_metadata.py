import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import SHARED, cell_table, needs_shared, refused, row_table

import nichelink as nl


@pytest.fixture
def cells():
    return cell_table(np.zeros((4, 2)), image=["007", "7", "Scan.tif", "007"])


@pytest.mark.parametrize("form", ["csv", "xlsx", "frame", "index"])
def test_ids_stay_text(cells, tmp_path, form):
    sheet = pd.DataFrame(
        {
            "Image ": ["7", "scan", "007"],
            "PFS/months": [1.5, 2, None],
            "arm": ["Drug", "Drug", "drug "],
            "code": ["01", "02", "03"],
        }
    )
    source = {"frame": sheet, "index": sheet.set_index("Image ")}.get(form, tmp_path / f"clinical.{form}")
    if form == "csv":
        source.write_text("Clinical data\n\n" + sheet.to_csv(index=False, sep=";", decimal=","))
    elif form == "xlsx":
        sheet.to_excel(source, index=False, startrow=2)
    nl.pp.add_metadata(cells, source, on="image")
    np.testing.assert_array_equal(cells.obs["PFS_months"], [np.nan, 1.5, 2, np.nan])
    assert cells.obs["code"].tolist() == ["03", "01", "02", "03"]
    assert list(cells.obs["arm"].cat.categories) == ["Drug"]


def test_unmatched_ids_are_reported(cells, tmp_path):
    sheet = pd.DataFrame({"slide": ["007", "8"], "dead": [True, False], "seen": pd.to_datetime(["2020-01-02"] * 2)})
    with (
        pytest.warns(UserWarning, match="2 of 3 ids.*'7', 'Scan.tif'"),
        pytest.warns(UserWarning, match="not in the data: '8'"),
    ):
        nl.pp.add_metadata(cells, sheet, on={"image": "slide"})
    assert cells.obs["dead"].isna().tolist() == [False, True, True, False]
    cells.write_h5ad(tmp_path / "saved.h5ad")


def test_several_keys_numbers_and_category_order():
    cells = cell_table(np.zeros((2, 2)), image=[1, 1], patient=["a", "b"])
    arm = pd.Categorical(["placebo", "drug"], ["placebo", "drug"])
    nl.pp.add_metadata(
        cells, pd.DataFrame({"patient": ["b", "a"], "image": "001", "arm": arm}), on=["patient", "image"]
    )
    assert cells.obs["arm"].cat.codes.tolist() == [1, 0]


def test_conflicts_are_refused(cells):
    sheet = pd.DataFrame({"image": ["007", "7", "Scan.tif", "7"], "age": [50, 60, 70, 61]})
    with refused(cells, "conflicting duplicates.*'7'.*'age'"):
        nl.pp.add_metadata(cells, sheet, on="image")
    with refused(cells, "No id matches"):
        nl.pp.add_metadata(cells, sheet[:1].assign(image="x"), on="image")
    for _ in range(2):
        nl.pp.add_metadata(cells, sheet.replace(61, 60), on="image")
    with refused(cells, "overwrite=True"):
        nl.pp.add_metadata(cells, sheet[:3].replace(60, 65), on="image")
    with pytest.warns(UserWarning, match="missing values"):
        nl.pp.add_metadata(cells, sheet[3:], on="image", overwrite=True)
    assert cells.obs["age"].tolist() == [50, 61, 70, 50]


def test_cells_merged_down_several_rows(cells, tmp_path):
    book = openpyxl.Workbook()
    for row in ([], [None, "image", "arm"], [None, "007", "drug"], [None, "7"], [None, "Scan.tif", "placebo"]):
        book.active.append(row)
    book.active.merge_cells("C3:C4")
    book.save(tmp_path / "clinical.xlsx")
    nl.pp.add_metadata(cells, tmp_path / "clinical.xlsx", on="image")
    assert cells.obs["arm"].tolist() == ["drug", "drug", "placebo", "drug"]


def added(tmp_path, content, on="patient"):
    """Join text, or the rows of a workbook, to three patients."""
    path = tmp_path / ("clinical.csv" if isinstance(content, str) else "clinical.xlsx")
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        pd.DataFrame(content).to_excel(path, header=False, index=False)
    cells = cell_table(np.zeros((3, 2)), patient=["P1", "P2", "P3"])
    nl.pp.add_metadata(cells, path, on=on)
    return cells.obs.drop(columns=["label", "image", "patient"]).to_dict("list")


@pytest.mark.parametrize(
    "content",
    [
        [["patient", "cores", "age"], ["P1", "1,2", 61.5], ["P2", "9,10", 48.25], ["P3", "11,12", 70.5]],
        [["patient", "cores"], ["P1", "1,2"], ["P2", "9,10"], ["P3", "11,12"]],
        'patient,cores\nP1,"1,2"\nP2,"9,10"\nP3,"11,12"\n',
        "patient;cores;age\nP1;1,2;61,5\nP2;9,10;48,25\nP3;11,12;70,5\n",
    ],
)
def test_lists_stay_text(tmp_path, content):
    found = added(tmp_path, content)
    assert found.pop("cores") == ["1,2", "9,10", "11,12"]
    assert found in ({}, {"age": [61.5, 48.25, 70.5]})


def test_thousands_points(tmp_path):
    rows = [["patient", "months", "days"], ["P1", "45,5", "1.385"], ["P2", "3,25", "99"], ["P3", "40,75", "1.240"]]
    assert added(tmp_path, rows) == {"months": [45.5, 3.25, 40.75], "days": [1385, 99, 1240]}
    with pytest.raises(ValueError, match=r"'days'.*'1\.385' could mark decimals or thousands"):
        added(tmp_path, [row[::2] for row in rows])
    assert added(tmp_path, [rows[0][::2], ["P1", 1.385], ["P2", 99], ["P3", 1.24]]) == {"days": [1.385, 99, 1.24]}


def test_dates_say_nothing_about_decimals(tmp_path):
    found = added(tmp_path, "patient;a;b;size\n" + "".join(f"P{i};31.01.2020;01.02.2021;{i},5\n" for i in (1, 2, 3)))
    assert found == {"a": ["31.01.2020"] * 3, "b": ["01.02.2021"] * 3, "size": [1.5, 2.5, 3.5]}


@pytest.mark.parametrize("units", [",years,months", "id,(years),[months]", ",y,mo", "barcode,a,b\nCDE_ID:1,CDE_ID:2,"])
def test_a_row_of_units_is_left_out(tmp_path, units):
    text = f"patient,age,os\n{units}\nP1,61,12.5\nP2,54,3.25\nP3,70,40.75\n"
    for content in (text, [line.split(",") for line in text.splitlines()]):
        assert added(tmp_path, content) == {"age": [61, 54, 70], "os": [12.5, 3.25, 40.75]}


def test_a_patient_with_words_is_no_row_of_units(tmp_path):
    assert added(tmp_path, "patient,age\nP1,old\nP2,54\nP3,70\n") == {"age": ["old", "54", "70"]}


@pytest.mark.parametrize("values", [("380", "1"), ("long", "yes")])
def test_a_blank_first_header(tmp_path, values):
    text = ",os_days,death\n" + "".join(f"P{i},{','.join(values)}\n" for i in (1, 2, 3))
    with pytest.raises(ValueError, match=r"first column has no name.*'', 'os_days', 'death'"):
        added(tmp_path, text)
    assert list(added(tmp_path, text, on={"patient": ""})) == ["os_days", "death"]


@pytest.mark.parametrize("word", ["[Not Available]", "[not available]", "#N/A", "#VALUE!", "'--", "n/a"])
def test_placeholders_are_missing_in_a_file_and_in_obs(tmp_path, word):
    found = added(tmp_path, f"patient,response,age\nP1,{word},{word}\nP2,Unknown,54\nP3,None,70\n")
    assert pd.isna([found["response"][0], found["age"][0]]).all()
    assert (found["response"][1:], found["age"][1:]) == (["Unknown", "None"], [54, 70])

    rows = row_table(np.random.default_rng(0).normal(size=(12, 2)), list("abcdefghijkl"), response=["R", "N", word] * 4)
    with pytest.warns(UserWarning, match="4 of 12 rows have no 'response'"):
        nl.tl.compare(rows, "response")
    assert set(nl.get.tests(rows, "compare")["contrast"]) == {"R vs N"}


def test_a_sheet_fills_in_placeholders(cells):
    cells.obs["arm"] = ["drug", "[Not Available]", "drug", "drug"]
    nl.pp.add_metadata(cells, pd.DataFrame({"image": ["007", "7", "Scan.tif"], "arm": "drug"}), on="image")
    assert cells.obs["arm"].tolist() == ["drug"] * 4


@needs_shared
def test_a_real_clinical_sheet():
    expected = pd.read_csv(path := SHARED / "downloads" / "clinical_data.csv")
    cells = cell_table(np.zeros((len(expected), 2)), patient=expected["ID"].astype(str).to_numpy())
    nl.pp.add_metadata(cells, path, on={"patient": "ID"})
    np.testing.assert_array_equal(cells.obs[expected.columns[1:]], expected.iloc[:, 1:])
