"""Split labels into the sets that keep to their own part of the tissue, such as tumour and the rest.

References
----------
Newman (2006), Modularity and community structure in networks, PNAS 103:8577.
"""

from typing import Any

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

_PSEUDO_CONTACTS = 100.0
"""Added to the contacts seen and expected, so that a few between two rare labels don't join them."""


def find_parents(contacts: Array) -> Array:
    """Return each label's set, from images × labels × labels of neighbour pairs. A label without any is in set 0."""
    total = contacts.sum()
    needed = max(_LEAST_GAIN * total, _LEAST_Z * np.sqrt(2 * total))
    has_contacts = contacts.any(axis=(0, 2))
    parent = np.zeros(contacts.shape[1], np.intp)
    unsplit = [0]
    while unsplit and parent.max() + 1 < _MAX_SETS:
        code = unsplit.pop(0)
        labels = np.flatnonzero((parent == code) & has_contacts)
        leaving = _split_off(contacts[:, *np.ix_(labels, labels)], needed)
        if leaving is not None:
            parent[labels[leaving]] = parent.max() + 1
            unsplit += [code, int(parent.max())]
    return parent


def _split_off(contacts: Array, needed: float) -> Array | None:
    """Mark the labels that keep most apart from the others, if they keep enough contacts from crossing to them."""
    if contacts.shape[1] < 2:
        return None
    per_label = contacts.sum(axis=2)
    # By chance, two labels of one image touch in proportion to each one's contacts there.
    by_chance = per_label.T @ ratio(per_label, per_label.sum(axis=1, keepdims=True), 0)
    seen = contacts.sum(axis=0)
    excess = seen - by_chance
    sizes = np.maximum(per_label.sum(axis=0), 1)
    most_gained = -2 * np.minimum(excess, 0).sum(axis=1)
    # The last to be joined are furthest apart. But they may be a rare label and all the others.
    for sides in reversed(_joins(seen, by_chance)):
        group = min(sides, key=lambda side: (side.sum(), -sizes[side].sum()))
        if most_gained[group].sum() < needed:
            continue
        leaving = group & _leans_strongly(excess[:, group].sum(axis=1), sizes)
        if -2 * excess[np.ix_(leaving, ~leaving)].sum() > needed:
            return leaving
    return None


def _joins(seen: Array, by_chance: Array) -> list[tuple[Array, Array]]:
    """Join the two groups of labels that touch most beyond chance, until one is left. Return the two of each step.

    Asking for the best two sets outright would put follicles with the tumour, since both keep apart from the stroma.
    """
    seen, by_chance = seen.copy(), by_chance.copy()
    groups = list(np.eye(len(seen), dtype=bool))
    is_left = np.ones(len(seen), bool)

    def closeness_at(place: Any) -> Array:
        return (seen[place] + _PSEUDO_CONTACTS) / (by_chance[place] + _PSEUDO_CONTACTS)

    # Each pair stands once, above the diagonal.
    closeness = np.where(np.tri(len(seen), dtype=bool), -np.inf, closeness_at(...))
    joins = []
    for _ in range(len(seen) - 1):
        kept, joined = divmod(int(closeness.argmax()), len(seen))
        joins.append((groups[kept], groups[joined]))
        groups[kept] = groups[kept] | groups[joined]
        for sums in (seen, by_chance):
            sums[kept] += sums[joined]
            sums[:, kept] += sums[:, joined]
        is_left[joined] = False
        closeness[joined] = closeness[:, joined] = -np.inf
        before, after = slice(kept), slice(kept + 1, None)
        np.copyto(closeness[kept, after], closeness_at((kept, after)), where=is_left[after])
        np.copyto(closeness[before, kept], closeness_at((before, kept)), where=is_left[before])
    return joins


def _leans_strongly(leaning: Array, sizes: Array) -> Array:
    """Mark the labels with the higher leanings per contact, cutting where two-means would.

    By its sign alone, a label that lies a little more often near the tumour would count as tumour.
    """
    order = np.argsort(leaning / sizes, kind="stable")
    size_below = np.cumsum(sizes[order])[:-1]
    size_above = sizes.sum() - size_below
    leaning_below = np.cumsum(leaning[order])[:-1]
    gap = leaning_below / size_below - (leaning.sum() - leaning_below) / size_above
    cut = 1 + int(np.argmax(size_below * size_above * gap**2))
    return np.argsort(order) >= cut
