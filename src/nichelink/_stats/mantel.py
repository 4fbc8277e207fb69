"""The exact mean and variance of a pair count, when labels are dealt to the cells at random (Mantel, 1967)."""

import numpy as np

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array


def expected_pairs(n: Array, all_pairs: Array, possible: Array) -> Array:
    """Return the mean, from the numbers of cells, of ordered neighbour pairs, and of ordered pairs from A to B."""
    return all_pairs * ratio(possible, n * (n - 1), 0)


def pair_variance(n: Array, all_pairs: Array, squared_degrees: Array, n_a: Array, n_b: Array, both: Array) -> Array:
    """Return the variance. `squared_degrees` sums each cell's number of neighbours, squared, and `both` is n_A∩B."""
    only_a, only_b = n_a - both, n_b - both
    # The same three sums as for the neighbours, over the symmetric matrix (a_i b_j + a_j b_i) / 2.
    mixed = both * (only_a + only_b) + only_a * only_b
    total, squares = both * (both - 1) + mixed, both * (both - 1) + mixed / 2
    rows = both * (both - 1 + (only_a + only_b) / 2) ** 2 + (only_a * n_b**2 + only_b * n_a**2) / 4

    # Two pairs share both cells, one, or none.
    two, three = n * (n - 1), n * (n - 1) * (n - 2)
    second_moment = (
        ratio(2 * all_pairs * squares, two, 0)
        + ratio(4 * (squared_degrees - all_pairs) * (rows - squares), three, 0)
        + ratio(
            (all_pairs**2 + 2 * all_pairs - 4 * squared_degrees) * (total**2 + 2 * squares - 4 * rows),
            three * (n - 3),
            0,
        )
    )
    variance = second_moment - expected_pairs(n, all_pairs, total) ** 2
    return np.where(variance > 1e-13 * second_moment, variance, 0)


def enrichment(observed: Array, expected: Array) -> Array:
    """Return log2 of observed over expected pairs. No pair counts as half of one, and under 10 expected is NaN."""
    return np.log2(ratio(np.maximum(observed, 0.5), np.where(expected >= 10, expected, 0)))
