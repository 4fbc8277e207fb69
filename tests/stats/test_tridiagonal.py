"""Ridge systems against NumPy's dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nichelink._stats.tridiagonal import RidgeSystems


@pytest.mark.parametrize("n_rows", [1, 2, 3, 9, 37])
def test_systems_match_dense_solutions_at_any_rank(n_rows):
    rng = np.random.default_rng(n_rows)
    full, single, gappy = (rng.normal(size=(n_rows, rank)) for rank in (2 * n_rows, 1, 4))
    gappy[::2] = 0
    factors = [full, single, gappy, np.ones((n_rows, 1)), np.eye(n_rows), np.zeros((n_rows, 1))]
    matrices = np.array([each @ each.T / each.shape[1] for each in factors])
    signals = np.geomspace(0.1, 10_000, 7)
    Y, weights = rng.normal(size=(len(matrices), 3, n_rows)), rng.random((len(matrices), len(signals)))

    systems = RidgeSystems(matrices, signals)
    dense = np.eye(n_rows) + signals[:, None, None] * matrices[:, None]
    inverses = np.linalg.inv(dense)
    assert_allclose(systems.log_determinants, np.linalg.slogdet(dense)[1], atol=1e-8)
    assert_allclose(systems.inverse_traces, np.trace(inverses, axis1=2, axis2=3), atol=1e-8)
    assert_allclose(systems.quadratic_forms(Y), np.einsum("mvi,msij,mvj->mvs", Y, inverses, Y), atol=1e-8)
    assert_allclose(
        systems.summed_solutions(Y, weights), np.einsum("ms,msij,mvj->mvi", weights, inverses, Y), atol=1e-8
    )
