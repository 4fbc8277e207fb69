"""Files that are read in several batches."""

import csv
import io

import anndata as ad
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nichelink as nl
from nichelink._tables import sources
from nichelink._tables.blocks import end_of_whole_rows
from nichelink._tables.values import convert

N_ROWS = 12_000


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sources, "_MOST_BATCH_BYTES", 2**15)


def read(folder, **columns):
    pd.DataFrame({"x": np.arange(N_ROWS) + 0.5, "y": 2.5} | columns).to_csv(folder / "cells.csv", index=False)
    return nl.io.read_cells(folder / "cells.csv", microns_per_pixel=1)


def test_numbers_keep_their_spelling_when_a_late_row_makes_them_text(tmp_path):
    stages = ["1.10", "1.1", "2.0"] * (N_ROWS // 3 - 1) + ["4a"] * 3
    table = pd.DataFrame({"x": np.arange(N_ROWS) + 0.5, "y": 2.5, "stage": stages})
    table.reindex([0, -1, *range(1, N_ROWS)]).to_csv(tmp_path / "cells.csv", index=False)  # with one empty row
    with pytest.warns(UserWarning, match="'stage' is read as text, because of '4a'"):
        cells = nl.io.read_cells(tmp_path / "cells.csv", microns_per_pixel=1)
    assert cells.obs["stage"].tolist() == stages


def test_an_id_for_each_cell_stays_plain_text(tmp_path):
    ids = [f"{i % 7}_{i}" for i in range(N_ROWS - 1)]
    cells = read(tmp_path, cell_id=[*ids, None], roi=[*ids, "last"])
    assert cells.obs["cell_id"].dtype != "category"
    assert cells.obs["roi"].dtype == "category"
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert ad.read_h5ad(tmp_path / "cells.h5ad").obs["cell_id"].dropna().tolist() == ids

    pd.DataFrame({"x": [1], "y": 1, "cell_id": 5, "roi": "A"}).to_csv(tmp_path / "more.csv", index=False)
    assert nl.io.read_cells(tmp_path, microns_per_pixel=1).obs["cell_id"].dropna().tolist() == [*ids, "5"]
    with pytest.raises(ValueError, match="row of totals"):
        read(tmp_path, cell_id=[*ids, "Total"])


def test_a_word_among_many_intensities_is_named(tmp_path):
    with pytest.warns(UserWarning, match="'CD8' is read as text, because of 'saturated'"):
        read(tmp_path, CD8=[*np.arange(N_ROWS - 1) / 8, "saturated"])


@pytest.mark.parametrize("n_threads", [1, 4])
def test_the_first_fault_is_the_one_reported(tmp_path, monkeypatch, n_threads):
    monkeypatch.setattr(nl.settings, "n_threads", n_threads)
    rows = ["1.5,2.5"] * N_ROWS
    rows[1_000], rows[9_000] = "left,2.5", "1,2,3"
    (tmp_path / "cells.csv").write_text("\n".join(["x,y", *rows]))
    with pytest.raises(ValueError, match="'left' is not a number"):
        nl.io.read_cells(tmp_path / "cells.csv", microns_per_pixel=1)


@given(
    st.lists(st.sampled_from(["0", "10", "-3", "0.25", "2.0", "1e-3", "999999999999999", " 7", None])),
    st.sampled_from(["007", "00", " 01", "1E2", "1e999", "1000000000000000", "1234567890123456.0"]),
)
def test_one_code_among_numbers_makes_them_text(numbers, code):
    expected = [None if text is None else float(text) for text in numbers]
    assert convert(pa.array(numbers, pa.string()), "auto", ".").to_pylist() == expected
    assert convert(pa.array([*numbers, code]), "auto", ".").to_pylist()[-1] == code.strip()


@given(st.text('a,"\n\r', max_size=25))
def test_blocks_end_where_pythons_reader_ends_a_row(text):
    def ends_a_row(end):
        # A line that is added becomes a row of its own only if no quoted value is open.
        return text[end - 1] in "\r\n" and list(csv.reader(io.StringIO(text[:end] + "z", newline="")))[-1] == ["z"]

    expected = max(filter(ends_a_row, range(1, len(text) + 1)), default=0)
    assert end_of_whole_rows(text.encode(), ",") == expected


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
def test_quoted_line_breaks_survive_the_cuts(tmp_path, encoding, line_end):
    notes = {'"two\nlines, é"': "two\nlines, é", '5" core': '5" core', '"a,"': "a,", '"""b""\nc"': '"b"\nc', '""': ""}
    written = np.random.default_rng(0).choice(list(notes), N_ROWS)
    rows = ["x,y,note", *(f"{i}.5,2.5,{note}" for i, note in enumerate(written)), *[""] * 40_000]
    (tmp_path / "cells.csv").write_bytes(line_end.join(rows).encode(encoding))
    cells = nl.io.read_cells(tmp_path / "cells.csv", microns_per_pixel=1)
    assert cells.obsm["spatial"][:, 0].tolist() == [i + 0.5 for i in range(N_ROWS)]
    assert cells.obs["note"].astype(object).fillna("").tolist() == [notes[note] for note in written]


def test_a_quote_that_never_closes_is_named(tmp_path):
    rows = ["1.5,2.5,a"] * N_ROWS
    rows[1_000] = '7.5,2.5,"b'
    (tmp_path / "cells.csv").write_text("\n".join(["x,y,note", *rows]))
    with pytest.raises(ValueError, match=r"does not end, which starts '7\.5,2\.5,\"b"):
        nl.io.read_cells(tmp_path / "cells.csv", microns_per_pixel=1)


def test_late_spellings_give_the_same_values_as_plain_ones(tmp_path):
    values, calls = np.arange(N_ROWS) / 8, np.arange(N_ROWS) % 2
    age = np.repeat([61.1, 70.3], N_ROWS // 2)
    cells = read(tmp_path, roi=age.round(), age=age, CD8=[*values[:-1], "−2.5"], CD8_pos=[*calls[:-1], "Positive"])
    assert cells.X[:, 0].tolist() == [*values[:-1], -2.5]
    assert cells.layers["positive"][:, 0].tolist() == [*calls[:-1], True]
    assert cells.obs["age"].tolist() == age.tolist()


def test_a_row_may_be_nearly_as_long_as_a_batch(tmp_path):
    notes = ["a"] * N_ROWS
    notes[1_000] = "b" * (sources._MOST_BATCH_BYTES - 100)
    assert read(tmp_path, note=notes).obs["note"].tolist() == notes
