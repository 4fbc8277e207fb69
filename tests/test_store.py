import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from everything import STORED, every_plot, every_result, every_table
from helpers import assert_same, threads
from hypothesis import given
from hypothesis import strategies as st

import nichelink as nl
from nichelink._results.design import FORMAT_VERSION
from nichelink._results.frames import column_names, frame


def test_every_result_survives_h5ad_and_zarr(tmp_path):
    with threads(1):
        cells = every_result()
    cells.write_h5ad(tmp_path / "a.h5ad")
    cells.write_zarr(tmp_path / "a.zarr")
    for again in (ad.read_h5ad(tmp_path / "a.h5ad"), ad.read_zarr(tmp_path / "a.zarr")):
        assert_same(again, cells)
        for before, after in zip(every_table(cells), every_table(again), strict=True):
            assert_same(pd.DataFrame(before).reset_index(), pd.DataFrame(after).reset_index())
    for drawn in every_plot(again):
        assert drawn.figure.axes
        plt.close(drawn.figure)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens_plots_and_transfers(version):
    cells = ad.read_h5ad(STORED / f"format_{version}.h5ad")
    before = cells.copy()
    assert len(every_table(cells)) == 34
    for drawn in every_plot(cells):
        drawn.figure.draw_without_rendering()  # A label that is read as a formula fails here.
        plt.close(drawn.figure)
    assert_same(cells, before)
    nl.tl.transfer(cells, before, "rcn", key_added="again")
    assert cells.obs["again"].tolist() == cells.obs["rcn"].tolist()
    nl.tl.transfer(cells, before, "predict", key_added="model")
    assert nl.get.metrics(cells, "model")["patient_auroc"] > 0.5


@given(st.lists(st.text("aA/\\%2Ff._ +µ", min_size=1, max_size=5), min_size=1, max_size=6, unique=True))
def test_column_names_are_safe_distinct_and_reversible(names):
    table = frame(np.zeros((1, len(names))), names, pd.Index(["0"]))
    assert column_names(table) == names
    assert len(set(table.columns.str.casefold())) == len(names)
    assert not table.columns.str.contains(r"[/\\]|^[._]").any()


def test_plots_follow_the_users_colours_and_axes(cohort):
    cohort.uns["response_colors"] = ["#000000", "#ff0000"]
    ax = plt.subplots()[1]
    regions = nl.tl.region_features(cohort, "phenotype")
    assert nl.pl.feature(regions, "B: proportion", "response", ax=ax) is ax
    assert [line.get_color() for line in ax.get_legend().legend_handles] == ["#000000", "#ff0000"]
