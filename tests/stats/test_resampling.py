import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nichelink._stats.outcomes import Classes, Number
from nichelink._stats.resampling import permutation_pvalue, sample_per_group


@given(n_zero=st.integers(2, 15), n_one=st.integers(2, 15), n_folds=st.integers(2, 6))
def test_each_permutation_gets_its_own_stratified_folds(n_zero, n_one, n_folds):
    rng = np.random.default_rng(0)
    outcome = Classes(np.repeat([0.0, 1], [n_zero, n_one]), np.arange(n_zero + n_one))
    levels = outcome.permuted(10, rng).level
    for level, fold in zip(levels, outcome.folds(n_folds, rng, levels), strict=True):
        assert level.sum() == n_one
        for members in (fold, fold[level == 0], fold[level == 1]):
            assert np.ptp(np.bincount(members, minlength=n_folds)) <= 1


def test_a_cell_outcome_is_flipped_whole_within_each_patient():
    outcome = Number(np.array([1.0, 2, 6, 10, 30]), np.array([0, 0, 0, 1, 1]))
    versions = outcome.rows(outcome.permuted(50, np.random.default_rng(0)))
    assert {tuple(row) for row in versions[:, :3]} == {(1, 2, 6), (5, 4, 0)}
    assert {tuple(row) for row in versions[:, 3:]} == {(10, 30), (30, 10)}


def test_pvalue_counts_ties_and_the_observation():
    assert permutation_pvalue(0.3, np.array([0.1, 0.1 + 0.2, 0.3 - 1e-16, 0.9])) == pytest.approx(4 / 5)


@pytest.mark.parametrize(("sizes", "expected"), [((3, 3), 0.1), ((2, 4), 1 / 15)])
def test_smallest_pvalue(sizes, expected):
    assert Classes(np.repeat([0.0, 1], sizes), np.arange(6)).smallest_pvalue() == pytest.approx(expected)


@given(group=st.lists(st.integers(0, 5), min_size=1), most=st.integers(1, 6))
def test_sampling_caps_each_group(group, most):
    group = np.array(group)
    kept = sample_per_group(group, most, np.random.default_rng(0))
    assert (np.diff(kept) > 0).all()
    np.testing.assert_array_equal(np.bincount(group[kept]), np.minimum(np.bincount(group), most))
