"""Split labels into the sets that keep to their own part of the tissue, such as tumour and the rest.

References
----------
Newman (2006), Modularity and community structure in networks, PNAS 103:8577.
"""

from typing import NamedTuple

import numpy as np

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

CONTACT_RADIUS = 50.0
"""In µm. Compartments still show at this distance, and an attraction between touching cells hardly does."""

_MAX_SETS = 4
_LEAST_GAIN = 0.04
"""The share of all contacts that a split must keep from crossing it, beyond chance."""
_LEAST_Z = 5.0
"""In a small table, that must also be this many times the counting error."""


class _Split(NamedTuple):
    gain: float
    leaving: Array


def find_parents(contacts: Array) -> Array:
    """Return each label's set, from images × labels × labels of neighbour pairs. A label without any is in set 0."""
    total = contacts.sum()
    needed = max(_LEAST_GAIN * total, _LEAST_Z * np.sqrt(2 * total))
    has_contacts = contacts.any(axis=(0, 2))
    parent = np.zeros(contacts.shape[1], np.intp)
    for new_set in range(1, _MAX_SETS):
        splits = [_best_split(contacts, np.flatnonzero((parent == each) & has_contacts)) for each in range(new_set)]
        best = max(splits, key=lambda split: split.gain)
        if best.gain <= needed:
            break
        parent[best.leaving] = new_set
    return parent


def _best_split(contacts: Array, labels: Array) -> _Split:
    """Split some labels along the leading eigenvector of their contacts beyond chance."""
    if len(labels) < 2:
        return _Split(0.0, labels)
    among = contacts[:, *np.ix_(labels, labels)]
    per_label = among.sum(axis=2)
    # By chance, two labels of one image touch in proportion to each one's contacts there.
    by_chance = per_label.T @ ratio(per_label, per_label.sum(axis=1, keepdims=True), 0)
    excess = among.sum(axis=0) - by_chance
    loadings = np.linalg.eigh(excess)[1][:, -1]

    # A loading grows with the label's size. Per contact, it tells which side a rare label leans to as well.
    sizes = np.maximum(per_label.sum(axis=0), 1)
    order = np.argsort(loadings / sizes, kind="stable")
    size_below = np.cumsum(sizes[order])[:-1]
    size_above = sizes.sum() - size_below
    loading_below = np.cumsum(loadings[order])[:-1]
    gap = loading_below / size_below - (loadings.sum() - loading_below) / size_above
    # Cut where the two sides' leanings differ most, as two-means does.
    cut = 1 + int(np.argmax(size_below * size_above * gap**2))
    low, high = order[:cut], order[cut:]
    gain = -2 * excess[np.ix_(low, high)].sum()
    # An eigenvector's sign is arbitrary, so it must not decide who leaves.
    leaving = min(low, high, key=lambda side: (len(side), -sizes[side].sum()))
    return _Split(float(gain), labels[leaving])
