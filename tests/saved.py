"""Save tables with one version of pandas, and use them with another.

Run `python tests/saved.py write FOLDER` in one environment, and `python tests/saved.py check FOLDER` in the other.
"""

import json
import sys
import warnings
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import pytest
from everything import every_plot, every_result, every_table, small_cohort, sums

import nichelink as nl

FEATURE = "Tumor: proportion"


def region_table(rng):
    return nl.tl.region_features(small_cohort(rng), "phenotype", families=["count", "proportion", "proximity"])


def with_results(regions):
    nl.tl.compare(regions, "response", covariates=["sex"])
    nl.tl.survival(regions, "months", "death")
    nl.tl.correlations(regions, "response", mask_var=regions.var["family"] == "proportion")
    nl.tl.opls(regions, "response", n_permutations=0, n_bootstraps=0)
    nl.tl.predict(regions, "response", model="logistic", covariates=["sex"], n_folds=3, n_bootstraps=0)
    return regions


def used(regions):
    """Read, plot and transfer a region table's results."""
    tables = [nl.get.tests(regions, "compare"), nl.get.tests(regions, "survival"), nl.get.clustered(regions)]
    tables += [nl.get.kaplan_meier(regions, FEATURE), nl.get.correlations(regions)]
    for key in ("opls", "predict"):
        tables.append(nl.get.predictions(nl.tl.transfer(region_table(1), regions, key, copy=True), key))
    nl.pl.region_heatmap(regions, "response")
    nl.pl.dependence(regions, "predict", FEATURE)
    nl.pl.beeswarm(regions, "predict")
    nl.pl.feature(regions, FEATURE, "response")
    nl.pl.pair_effects(regions)
    plt.close("all")
    return list(map(sums, tables))


def write(folder):
    cells, regions = every_result(), with_results(region_table(0))
    for name, table in {"cells": cells, "regions": regions}.items():
        table.write_h5ad(folder / f"{name}.h5ad")
        table.write_zarr(folder / f"{name}.zarr")
    expected = {"cells": list(map(sums, every_table(cells))), "regions": used(regions)}
    (folder / "expected.json").write_text(json.dumps(expected))


def check(folder):
    expected = json.loads((folder / "expected.json").read_text())
    close = {name: [pytest.approx(each, rel=1e-3, abs=1e-6) for each in tables] for name, tables in expected.items()}
    for suffix, read in {"h5ad": ad.read_h5ad, "zarr": ad.read_zarr}.items():
        cells, regions = (read(folder / f"{name}.{suffix}") for name in ("cells", "regions"))
        assert list(map(sums, every_table(cells))) == close["cells"]
        assert used(regions) == close["regions"]
        assert used(with_results(regions)) == close["regions"]
        regions.write_h5ad(folder / "again.h5ad")
        # The tools that take a list of stores read the file in their own way.
        in_memory, on_disk = (
            nl.tl.region_features(data, "phenotype") for data in (cells, [folder / f"cells.{suffix}"])
        )
        assert sums(in_memory.to_df()) == sums(on_disk.to_df())
    for drawn in every_plot(cells):
        plt.close(drawn.figure)


if __name__ == "__main__":
    action, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(exist_ok=True)
    ad.settings.allow_write_nullable_strings = True
    with warnings.catch_warnings(action="ignore"):
        {"write": write, "check": check}[action](folder)
