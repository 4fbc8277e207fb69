"""The steps that build a region table, against pandas and plain loops."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import nichelink as nl
from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._data.regions import describe_regions
from nichelink._spatial import parts
from nichelink._stats.parents import _PSEUDO_CONTACTS, _joins
from nichelink._utils.groups import take_rows

N_CELLS, N_REGIONS = 5_000, 6

LEVELS = {
    "float": pd.array([0.5, np.nan, 2.0], np.float64),
    "float32": pd.array([0.5, np.nan, 2.0], np.float32),
    "int": pd.array([1, 2, 3], np.int16),
    "nullable": pd.array([1, None, 3], "Int64"),
    "category": pd.Categorical(["a", None, "b"]),
    "string": pd.array(["a", None, "b"], "string"),
    "text": pd.Series(["a", None, "b"]).array,
    "date": pd.to_datetime(["2020-01-01", None, "2021-01-01"]).array,
}


@pytest.mark.parametrize("is_sorted", [True, False])
def test_one_odd_cell_keeps_a_column_out(is_sorted):
    rng = np.random.default_rng(0)
    region = rng.integers(-1, N_REGIONS, N_CELLS)
    region = np.sort(region) if is_sorted else region
    level = np.where(region < 0, rng.integers(3, size=N_CELLS), region % 3)
    columns = {"image": pd.Categorical(["only"] * N_CELLS)}
    for name, levels in LEVELS.items():
        columns[name] = levels.take(level)
        for odd_region in range(3):
            odd = level.copy()
            odd[rng.choice(np.flatnonzero(region == odd_region))] = (odd_region + 1) % 3
            columns[f"odd_{name}_{odd_region}"] = levels.take(odd)
    columns["zero"] = rng.choice([0.0, -0.0], N_CELLS)
    cells = AnnData(obs=pd.DataFrame(columns).rename(index=str))
    nl.pp.setup(cells, library_key="image", patient_key="image")

    described = describe_regions(Cohort(cells), Factor(region, list(map(str, range(N_REGIONS)))))

    assert list(described) == ["image", *LEVELS, "zero", "n_cells"]
    assert described["n_cells"].tolist() == np.bincount(region[region >= 0]).tolist()
    for name, levels in LEVELS.items():
        expected = pd.Series(levels.take(np.arange(N_REGIONS) % 3), described.index, name=name)
        pd.testing.assert_series_equal(described[name], expected)


@pytest.mark.parametrize("density", [None, 0.2, 0.5])
def test_rows_and_groups_of_labels_match_dense_ones(density):
    rng = np.random.default_rng(0)
    dense = np.eye(5)[rng.integers(5, size=60)] if density is None else 1.0 * (rng.random((60, 5)) < density)
    members, group = sparse.csr_array(dense), rng.integers(-1, 3, 60)

    for rows in (slice(7, 31), rng.integers(60, size=40)):
        np.testing.assert_array_equal(take_rows(members, rows).toarray(), dense[rows])
    for codes in (group, np.abs(group)):
        by_group = np.hstack([dense * (codes == code)[:, None] for code in range(3)])
        np.testing.assert_array_equal(parts.in_groups(members, codes, 3).toarray(), by_group)


def test_features_are_the_same_in_any_batches_and_row_order(monkeypatch):
    cells = nl.datasets.simulate_cohort(n_patients=3, n_cells=500)
    whole = nl.tl.region_features(cells, "phenotype")
    monkeypatch.setattr(parts, "_FEWEST_CELLS_TO_SHARE", 0)
    monkeypatch.setattr(parts, "_CELLS_PER_BATCH", 1_000)

    for order in (np.arange(cells.n_obs), np.random.default_rng(0).permutation(cells.n_obs)):
        cut = nl.tl.region_features(cells[order].copy(), "phenotype")
        np.testing.assert_allclose(cut.X, whole.X, atol=1e-12)
        for name in ("n_cells", "expected", "background"):
            np.testing.assert_allclose(cut.layers[name], whole.layers[name], atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_each_join_is_of_the_closest_groups(seed):
    rng = np.random.default_rng(seed)
    seen, by_chance = (values + values.T for values in 500 * rng.random((2, 12, 12)))

    def closeness(pair):
        between = np.ix_(*pair)
        return (seen[between].sum() + _PSEUDO_CONTACTS) / (by_chance[between].sum() + _PSEUDO_CONTACTS)

    groups = [(label,) for label in range(12)]
    for sides in _joins(seen, by_chance):
        closest = max(((a, b) for a in groups for b in groups if a < b), key=closeness)
        assert {tuple(np.flatnonzero(side)) for side in sides} == set(closest)
        groups = [group for group in groups if group not in closest] + [tuple(sorted(sum(closest, ())))]
    assert len(groups) == 1
