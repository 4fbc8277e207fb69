import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import row_table

import nichelink as nl
from nichelink._data.covariates import code_covariates, covariate_values
from nichelink._data.outcomes import as_outcome
from nichelink._stats.outcomes import Classes, Number

GAP = "[Not Available]"
AGES = [61, 48, 75]
AGES_WITH_A_GAP = [
    pd.Series([*AGES, GAP]),
    *(pd.Series([*map(str, AGES), GAP], dtype=dtype) for dtype in (object, "string", "category")),
]
CODES = [
    pd.Series(["1", "2", "3"]),
    pd.Series(["001", "020", "300"]),
    pd.Series(pd.Categorical(["1", "2", "3"], ["1", "2", "3", GAP])),
    pd.Series(AGES, dtype="category"),
]


def coded(values):
    table = AnnData(obs=pd.DataFrame({"c": values}).rename(str))
    return code_covariates({"c": covariate_values(table, "c", None, None)}, np.arange(len(values)))[1]


@pytest.mark.parametrize("values", AGES_WITH_A_GAP)
def test_numbers_beside_a_word_for_a_gap_are_numbers(values):
    assert isinstance(as_outcome("age", values[:-1], np.arange(3)), Number)
    with pytest.warns(UserWarning, match="1 of 4 rows"):
        assert coded(values).to_dict("list") == {"c": AGES}


@pytest.mark.parametrize("values", CODES)
def test_codes_stay_classes(values):
    assert isinstance(as_outcome("grade", values, np.arange(3)), Classes)
    assert coded(values).to_numpy().sum(axis=0).tolist() == [1, 1]


def test_balance_takes_numbers_beside_a_word_for_a_gap():
    ages = [str(40 + 3 * i) for i in range(11)]
    group, results = np.arange(12) % 2 == 0, []
    for age in ([*ages, "[Not Available]"], [*map(float, ages), np.nan]):
        rows = row_table(np.zeros((12, 1)), np.arange(12), group=group, age=age)
        nl.tl.balance(rows, "group", ["age"])
        results.append(nl.get.balance(rows))
    assert results[0].equals(results[1])
