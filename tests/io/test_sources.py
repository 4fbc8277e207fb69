import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import nichelink as nl
from nichelink._tables import files
from nichelink._tables.sources import open_source
from nichelink._tables.table import Table

FROM_R = (
    '"Phenotype"\t"Cell X Position"\t"Cell Y Position"\t"Cell..CD8.mean"\n'
    '"1"\t"Tumor"\t110.5\t20.5\t0.5\n"3"\t"T cell"\t130.5\t25.5\t41.5\n'
)


def read(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = Table(open_source(tmp_path / name, ["x", "y"]), name)
    values = table.read(dict.fromkeys(range(len(table.header)), "auto"))
    return {table.header[i]: list(column) for i, column in values.items() if table.header[i]}


def zipped(*contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for i, content in enumerate(contents):
            archive.writestr(f"{i}.csv", content)
    return buffer.getvalue()


def workbook(**cells):
    book = openpyxl.Workbook()
    for address, value in ({"A1": "x", "B1": "y", "A2": 1, "B2": 2} | cells).items():
        book.active[address] = value
    book.active["XFD1048576"].number_format = "0.0"  # Formatting alone takes no room.
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zip": zipped,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("separator", "\t, ;")
def test_row_names_from_r(tmp_path, separator):
    (tmp_path / "cells.txt").write_text(FROM_R.replace("\t", separator))
    cells = nl.io.read_cells(tmp_path / "cells.txt", microns_per_pixel=1)
    assert cells.obsm["spatial"].tolist() == [[110.5, 20.5], [130.5, 25.5]]
    assert cells.X.tolist() == [[0.5], [41.5]]
    assert cells.obs.filter(regex="(?i)phenotype").iloc[:, 0].tolist() == ["Tumor", "T cell"]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("x,y\n1,2,\n", "a.csv"),
        ("x,y,\n1,2\n", "a.csv"),
        ("x,y\nµm,µm\n1,2\n", "a.csv"),
        ("x\ty\n1\t2\n", "text.xls"),
        (workbook(), "workbook.csv"),
        (zipped(workbook()), "workbook.zip"),
        *((pack(b"x,y\n1,2\n"), f"a.csv.{suffix}") for suffix, pack in PACKERS.items()),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_sound_files_are_read(tmp_path, content, name):
    assert read(tmp_path, content, name) == {"x": [1], "y": [2]}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("x,y\n1,2\nSee the notes\n", "a.csv", "2 columns, but 1 in the row 'See the notes'"),
        ('"x","y"\n"1",1,2\nNotes\n', "a.csv", "but 1 in the row 'Notes'"),
        ("x,y\n1,2,5\n2,3,5\n", "a.csv", "2 columns, but 3 in the row '1,2,5'"),
        (zipped("x,y", "x,y"), "a.zip", "^a.zip holds 2 files"),
        (workbook(XFC1000000="stray"), "a.xlsx", "1,000,000 rows by 16,383 columns, above the limit"),
    ],
    ids=["note", "note after row names", "commas", "archive", "stray"],
)
def test_messages_name_the_cause(tmp_path, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content, name)


@pytest.mark.parametrize("suffix", PACKERS)
def test_the_limit_on_expansion(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 2**16)
    (path := tmp_path / f"a.csv.{suffix}").write_bytes(PACKERS[suffix](b"x,y\n" + b"1,2\n" * 2**16))
    with pytest.raises(ValueError, match=r"expands to over .* 200 times its size"):
        open_source(path, ["x"])
    measured = pd.DataFrame(np.random.default_rng(0).random((5000, 2)), columns=["x", "y"])
    assert read(tmp_path, PACKERS[suffix](measured.to_csv().encode()), path.name) == measured.to_dict("list")


def test_the_limit_holds_past_an_ordinary_start(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 2**16)
    monkeypatch.setattr(files, "MAX_EXPANSION", 50)
    monkeypatch.setattr(files, "_SUSPECT_EXPANSION", 10**6)
    monkeypatch.setattr("nichelink._tables.sources._HEAD_BYTES", 2**12)
    with pytest.raises(ValueError, match="expands to over"):
        read(tmp_path, gzip.compress(b"x,y\n" + b"1,2\n" * 2**18), "a.csv.gz")


def test_the_limit_on_workbooks_and_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 2**16)
    padded = io.BytesIO(workbook())
    with zipfile.ZipFile(padded, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", b" " * 2**22)
    for name, content in {"a.xlsx": padded.getvalue(), "a.pq": pd.DataFrame({"x": [0] * 10**5}).to_parquet()}.items():
        with pytest.raises(ValueError, match="expands to over"):
            read(tmp_path, content, name)


def test_text_that_begins_late_in_a_column_keeps_it_text(tmp_path):
    found = read(tmp_path, "x,y\n" + "1,true\n" * 200 + "12_3,maybe\n")
    assert (found["x"][-2:], found["y"][-2:]) == (["1", "12_3"], ["true", "maybe"])


def test_labels_are_sorted_by_their_numbers():
    names = ["P1", "P1_2", "P1_10", "P2", "P010", "P100", "P a", "Q"]
    frame = pd.DataFrame({"x": pd.Categorical([None, *names[::-1]], ["unused", *sorted(names)]), "y": 1})
    labels = Table(open_source(frame, []), "frame").read({0: "text", 1: "auto"})[0]
    assert list(labels.categories) == names
    assert labels.codes.tolist() == [-1, 7, 6, 5, 4, 3, 2, 1, 0]
