"""Solve (I + λA) x = y for many λ at once.

Reflections turn a symmetric A into a tridiagonal T, and turn I + λA into I + λT whatever λ is. That factors as L D Lᵀ,
with one band in L, so each λ takes only a few steps for each row. Eigenvectors would serve too, but take up to ten
times as long to find. SciPy's `dsytrd` does the reflections as fast, but holds the GIL, so folds would take turns.

References
----------
Golub and Van Loan (2013), Matrix Computations, 4th edition, Johns Hopkins University Press, chapters 4 and 8.
"""

import numpy as np

from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_NEGLIGIBLE = 1e-200
"""A sum of squares that is too near the end of floating point to divide by."""
_SUMS_IN_ANY_ORDER = {"reassoc", "contract"}


class RidgeSystems:
    """I + λA for each of some matrices × each λ. The matrices have no negative eigenvalues, and are of about size 1.

    `log_determinants` and `inverse_traces` are matrices × λ. The methods take matrices × vectors × rows of y.
    """

    def __init__(self, matrices: Array, signals: Array) -> None:
        n_matrices, n_rows, _ = matrices.shape
        self._reflectors = np.array(matrices, np.float64, order="C")
        self._pivots, self._bands = np.empty((2, n_matrices, n_rows, len(signals)))
        self.inverse_traces = np.zeros((n_matrices, len(signals)))
        _factor(self._reflectors, signals, self._pivots, self._bands, self.inverse_traces)
        self.log_determinants = np.log(self._pivots).sum(axis=1)

    def quadratic_forms(self, Y: Array) -> Array:
        """Return matrices × vectors × λ of yᵀx."""
        forms = np.zeros((*Y.shape[:2], self._pivots.shape[2]))
        _quadratic_forms(self._reflectors, self._pivots, self._bands, np.array(Y, np.float64, order="C"), forms)
        return forms

    def summed_solutions(self, Y: Array, weights: Array) -> Array:
        """Return matrices × vectors × rows: the sum of each λ's x, given matrices × λ of weights."""
        X = np.array(Y, np.float64, order="C")
        _sum_solutions(self._reflectors, self._pivots, self._bands, np.ascontiguousarray(weights), X)
        return X


@kernel(error_model="numpy")
def _factor(matrices: Array, signals: Array, pivots: Array, bands: Array, inverse_traces: Array) -> None:
    """Replace each matrix by its reflectors. Fill in D, and in row i of `bands` what L has left of its diagonal."""
    n_matrices, n_rows, n_signals = pivots.shape
    beside, work, inverse = np.empty(n_rows), np.empty(n_rows), np.empty(n_signals)
    for m in range(n_matrices):
        _tridiagonalise(matrices[m], beside, work)
        for s in range(n_signals):
            bands[m, 0, s], pivots[m, 0, s] = 0, 1 + signals[s] * matrices[m, 0, 0]
        for i in range(1, n_rows):
            for s in range(n_signals):
                bands[m, i, s] = signals[s] * beside[i] / pivots[m, i - 1, s]
                pivots[m, i, s] = 1 + signals[s] * (matrices[m, i, i] - bands[m, i, s] * beside[i])

        # An entry on the inverse's diagonal is one over its pivot, and the next entry times the band's square.
        for s in range(n_signals):
            inverse[s] = 0
        for i in range(n_rows - 1, -1, -1):
            for s in range(n_signals):
                inverse[s] += 1 / pivots[m, i, s]
                inverse_traces[m, s] += inverse[s]
                inverse[s] *= bands[m, i, s] * bands[m, i, s]


@kernel(allocates=False, error_model="numpy", fastmath=_SUMS_IN_ANY_ORDER)
def _tridiagonalise(A: Array, beside: Array, work: Array) -> None:
    """Leave T's diagonal on that of A, and in `beside` what T has left of it.

    From the last row up, Householder's reflection I − v vᵀ moves all of the row that lies left of the diagonal into
    the one place beside it. That part of the row then keeps v.
    """
    for i in range(len(A) - 1, 0, -1):
        v = A[i, :i]
        squares = _dot(v, v)
        beside[i] = np.sqrt(squares) if v[i - 1] < 0 else -np.sqrt(squares)
        scale = 1 / np.sqrt(squares - v[i - 1] * beside[i]) if squares > _NEGLIGIBLE else 0.0
        v[i - 1] -= beside[i]
        for j in range(i):
            v[j] *= scale

        # The rows above become A − v wᵀ − w vᵀ, where w is A v less half its part along v.
        for row in range(i):
            work[row] = _dot(v, A[row])
        half = _dot(v, work) / 2
        for j in range(i):
            work[j] -= half * v[j]
        for row in range(i):
            of_v, of_work = v[row], work[row]
            for j in range(i):
                A[row, j] -= of_v * work[j] + of_work * v[j]


@kernel(allocates=False, fastmath=_SUMS_IN_ANY_ORDER)
def _dot(first: Array, second: Array) -> float:
    """Sum the products, as far as the first reaches."""
    total = 0.0
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@kernel(allocates=False)
def _reflect(v: Array, y: Array) -> None:
    along = _dot(v, y)
    for j in range(len(v)):
        y[j] -= along * v[j]


@kernel(allocates=False)
def _forward(reflectors: Array, bands: Array, y: Array, u: Array) -> None:
    """Turn y as A was turned, and fill rows × λ with the u of L u = y."""
    for i in range(len(y) - 1, 0, -1):
        _reflect(reflectors[i, :i], y)
    for s in range(u.shape[1]):
        u[0, s] = y[0]
    for i in range(1, len(y)):
        for s in range(u.shape[1]):
            u[i, s] = y[i] - bands[i, s] * u[i - 1, s]


@kernel(error_model="numpy")
def _quadratic_forms(reflectors: Array, pivots: Array, bands: Array, Y: Array, forms: Array) -> None:
    """Add up uᵀ D⁻¹ u. This overwrites Y."""
    n_matrices, n_rows, n_signals = pivots.shape
    u = np.empty((n_rows, n_signals))
    for m in range(n_matrices):
        for vector in range(Y.shape[1]):
            _forward(reflectors[m], bands[m], Y[m, vector], u)
            for i in range(n_rows):
                for s in range(n_signals):
                    forms[m, vector, s] += u[i, s] * u[i, s] / pivots[m, i, s]


@kernel(error_model="numpy")
def _sum_solutions(reflectors: Array, pivots: Array, bands: Array, weights: Array, Y: Array) -> None:
    """Solve Lᵀ x = D⁻¹ u from the last row up, and replace each y by the weighted sum of its x, turned back."""
    n_matrices, n_rows, n_signals = pivots.shape
    x = np.empty((n_rows, n_signals))
    for m in range(n_matrices):
        for vector in range(Y.shape[1]):
            y = Y[m, vector]
            _forward(reflectors[m], bands[m], y, x)
            for i in range(n_rows - 1, -1, -1):
                for s in range(n_signals):
                    x[i, s] /= pivots[m, i, s]
                    if i + 1 < n_rows:
                        x[i, s] -= bands[m, i + 1, s] * x[i + 1, s]
                y[i] = _dot(weights[m], x[i])
            for i in range(1, n_rows):
                _reflect(reflectors[m, i, :i], y)
