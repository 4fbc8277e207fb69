"""Count a tissue's niches, by what a cell's neighbours tell about its own label.

The inertia can't count them, since it falls as well when k-means cuts up noise or a border. A cell's own label can:
within a niche, it owes nothing to which neighbours the cell happens to have.

Shares and features are counted in the same way. A cell's "label" is then its own values, and a "make-up" their mean.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from nichelink._stats import kmeans
from nichelink._stats.lloyd import Points
from nichelink._utils.groups import group_rows, renumber
from nichelink._utils.parallel import run, weighted_chunks
from nichelink._utils.types import Array

_SMALLEST_SHARE = 0.01
"""Of all cells, for a niche to count."""

_MOST_GROUPS = 48
_FEWEST_GROUPS = 4
_CELLS_PER_GROUP = 200
_LEAST_DIFFERENCE = 0.12
"""Between two make-ups, in SDs of a cell's label."""
_NOISE_ALLOWANCE = 3
"""How many times its expected sampling error is taken off a squared distance."""
_BORDER_SLOPE = 1.1
"""A cell's label follows its neighbours with a slope near 0 inside a niche, and of 1 or more across a border."""
_SLOPE_ERRORS = 3
"""By how many standard errors a niche's slope must lie below that of a border."""
_SUM_TO_ONE = 10
"""The weight of the equation that makes a mixture's parts sum to 1."""
_KIND_SPREAD = 0.25
"""How far an image may lie from its kind, as a part of the least difference between niches."""
_MOST_STRAYS = 1 / 3
_TEST_SIZE = 20_000
_CHANCE_Z = 4
_VALUES_PER_TASK = 1_000_000


class Surroundings(NamedTuple):
    """Cells in random order, with their own labels kept apart from their neighbours'."""

    own: sparse.csr_array | Array
    """Cells × labels."""
    others: Array
    """Each label's share of the cell's neighbours."""
    image: Array
    rows: Array
    """Their places in the sample."""
    origin: Array | float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, own: sparse.csr_array | Array, counts: Array, image: Array) -> Self:
        """Take each cell out of its counts, whose last column is all cells. Leave out cells without neighbours."""
        rows = np.flatnonzero(counts[:, -1] > 1)
        are_labels = own.dtype.kind != "f"
        if len(rows) < len(counts):
            own, counts = own[rows], counts.take(rows, axis=0)
        own = own if are_labels else _dense(own).astype(np.float64)
        others = counts[:, :-1].astype(np.float64)
        others -= _dense(own)
        others /= counts[:, -1:] - 1.0
        if are_labels or not len(rows):
            return cls(own, others, image[rows], rows)

        # Like labels, the values are to vary by about one in all, so that the count doesn't depend on their unit.
        origin, unit = own.mean(axis=0), float(np.sqrt(own.var(axis=0).sum())) or 1.0
        for values in (own, others):
            values -= origin
            values /= unit
        return cls(own, others, image[rows], rows, origin, unit)

    def as_measured(self, makeups: Array) -> Array:
        """Return make-ups in the unit of the sample."""
        return self.origin + self.unit * makeups


def resemble_neighbors(cells: Surroundings, *, within_images: bool) -> bool:
    """Tell whether cells are more like their neighbours than labels shuffled over the cohort, or each image, are."""
    own, others = _dense(cells.own[:_TEST_SIZE]), cells.others[:_TEST_SIZE]
    if not len(own):
        return False
    stratum = renumber(cells.image[:_TEST_SIZE]) if within_images else np.zeros(len(own), int)
    products = np.vecdot(own - _means(own, stratum)[stratum], others - _means(others, stratum)[stratum])
    # Two neighbours each count the other, which doubles the variance.
    return bool(products.sum() > _CHANCE_Z * np.sqrt(2 * np.vecdot(products, products)))


def fine_groups(cells: Surroundings, rng: np.random.Generator) -> Array:
    """Sort the cells by their neighbours alone, into many more groups than there are niches."""
    n_groups = int(np.clip(len(cells.others) // _CELLS_PER_GROUP, _FEWEST_GROUPS, _MOST_GROUPS))
    return renumber(kmeans.rough_clusters(cells.others, n_groups, rng))


def find_niches(cells: Surroundings, group: Array) -> Array:
    """Return niches × labels: the make-ups of the groups that are neither alike, nor borders, nor tiny."""
    moments, sizes = _moments(cells.own, group), np.bincount(group)
    least_squared = _least_squared_difference(moments, sizes)
    moments, joined = _join_alike(moments, sizes, least_squared)
    return _without_tiny(cells.others, _without_borders(cells, joined[group], moments, least_squared))


def images_form_kinds(cells: Surroundings, niches: Array) -> bool:
    """Tell whether most images that share their nearest niche with another have just that niche's make-up.

    If not, the images vary by degrees, and any number of kinds would be arbitrary.
    """
    image = renumber(cells.image)
    moments, sizes = _moments(cells.own, image), np.bincount(image)
    makeups = moments[:, :-1]
    kind = renumber(kmeans.assign(makeups, niches)[0])
    spread = makeups - _means(cells.own, kind[image])[kind]
    allowed = _KIND_SPREAD**2 * _least_squared_difference(moments, sizes) + _noise(moments, sizes)
    has_company = np.bincount(kind)[kind] > 1
    is_stray = np.vecdot(spread, spread) > allowed
    return bool(is_stray[has_company].sum() <= _MOST_STRAYS * has_company.sum())


def _least_squared_difference(moments: Array, sizes: Array) -> float:
    of_all = np.average(moments, axis=0, weights=sizes, keepdims=True)
    return _LEAST_DIFFERENCE**2 * _variances(of_all)[0]


def _means(values: Array | sparse.csr_array, group: Array) -> Array:
    return _dense(kmeans.averaging(group) @ values)


def _dense(values: Any) -> Array:
    return values.toarray() if sparse.issparse(values) else values


def _moments(own: Array | sparse.csr_array, group: Array) -> Array:
    """Return each group's make-up, and last its cells' mean sum of squares. Both average when groups are joined."""
    return np.column_stack([_means(own, group), _means((own * own).sum(axis=1), group)])


def _variances(moments: Array) -> Array:
    """Return how much each group's cells vary, over all labels together."""
    return moments[:, -1] - np.vecdot(moments[:, :-1], moments[:, :-1])


def _noise(moments: Array, sizes: Array) -> Array:
    """Return how much of a make-up's squared distance from others may be chance."""
    # The second term keeps a few cells that happen to share a label from seeming free of error.
    return _NOISE_ALLOWANCE * (_variances(moments) + 1 / sizes) / sizes


def _join_alike(moments: Array, sizes: Array, least_squared: float) -> tuple[Array, Array]:
    """Join groups whose own labels are alike, the closest first. Only noise in their neighbours had parted them.

    Returns the moments of the joined groups, and each former group's new number.
    """
    joined = np.arange(len(sizes))
    while len(sizes) > 1:
        makeups, noise = moments[:, :-1], _noise(moments, sizes)
        squared = cdist(makeups, makeups, "sqeuclidean") - np.add.outer(noise, noise)
        pair, smallest = kmeans.closest_pair(squared)
        if smallest >= least_squared:
            break
        moments, sizes, new_numbers = kmeans.join_pair(moments, sizes, pair)
        joined = new_numbers[joined]
    return moments, joined


def _without_borders(cells: Surroundings, group: Array, moments: Array, least_squared: float) -> Array:
    """Drop each group that is a mixture of others, and whose cells side with the part that they have more of nearby.

    A mixture whose cells don't is evenly mixed tissue, and so a niche. The steepest border goes first.
    """
    sizes = np.bincount(group)
    makeups, reach = moments[:, :-1], least_squared + _noise(moments, sizes)
    # All directions between make-ups lie in their span, which for many labels has far fewer dimensions.
    basis = np.linalg.qr(makeups.T).Q if makeups.shape[1] > len(makeups) else None
    places = makeups if basis is None else makeups @ basis
    covariances = _covariances(cells, group, basis)
    is_kept = np.ones(len(sizes), bool)
    slopes = np.zeros(len(sizes))
    # Groups × parts: each group's nearest mixture. Until one of its parts is dropped, it stays the nearest.
    weights = np.zeros((len(sizes), len(sizes)))

    def judge(candidate: int) -> None:
        parts = np.flatnonzero(is_kept & (np.arange(len(sizes)) != candidate))
        mixture, squared_distance = _nearest_mixture(makeups[parts], makeups[candidate])
        weights[candidate] = slopes[candidate] = 0
        if squared_distance < reach[candidate]:
            weights[candidate, parts] = mixture
            towards_parts = places[parts] - places[candidate]
            products = np.vecdot(towards_parts @ covariances[candidate], towards_parts) @ mixture
            slopes[candidate] = _highest_slope(*products, n_cells=sizes[candidate])

    outdated = np.flatnonzero(is_kept)
    while is_kept.sum() > 2:
        for candidate in outdated.tolist():
            judge(candidate)
        steepest = slopes.argmax()
        if slopes[steepest] <= _BORDER_SLOPE:
            break
        is_kept[steepest], slopes[steepest] = False, 0
        outdated = np.flatnonzero(is_kept & (weights[:, steepest] > 0))
    return makeups[is_kept]


def _covariances(cells: Surroundings, group: Array, basis: Array | None) -> Array:
    """Return each group's sums of products along any basis: of neighbours with own labels, and of each with itself."""
    members, all_own = group_rows(group, int(group.max()) + 1), _dense(cells.own)

    def of_group(code: int) -> Array:
        rows = members.of(code)
        others, own = cells.others.take(rows, axis=0), all_own.take(rows, axis=0).astype(np.float64)
        if basis is not None:
            others, own = others @ basis, own @ basis
        for values in (others, own):
            values -= np.full(len(rows), 1 / len(rows)) @ values
        return np.array([others.T @ own, others.T @ others, own.T @ own])

    def of_groups(codes: slice) -> list[Array]:
        return [of_group(code) for code in range(codes.start, codes.stop)]

    tasks = weighted_chunks(members.offsets, _VALUES_PER_TASK // cells.others.shape[1])
    return np.concatenate(run(of_groups, tasks, "Finding borders"))


def _highest_slope(both: float, in_others: float, in_own: float, *, n_cells: int) -> float:
    """Return the highest slope that some sums of products allow: a mixture has to show that it is no border."""
    if in_others <= 0:
        return np.inf
    return both / in_others + _SLOPE_ERRORS * np.sqrt(max(0, in_own) / in_others / n_cells)


def _nearest_mixture(parts: Array, makeup: Array) -> tuple[Array, float]:
    """Return the weights of the mixture that comes closest to a make-up, and its squared distance."""
    equations = np.vstack([parts.T, np.full(len(parts), _SUM_TO_ONE)])
    weights, distance = nnls(equations, np.append(makeup, _SUM_TO_ONE), maxiter=100 * len(parts))
    return weights, distance**2


def _without_tiny(others: Array, makeups: Array) -> Array:
    """Drop the niches that too few cells are nearest to, the smallest first."""
    nearest = Points.of(others).nearest(makeups)
    while (sizes := np.bincount(nearest, minlength=len(makeups))).min() < _SMALLEST_SHARE * len(others):
        smallest = sizes.argmin()
        makeups = np.delete(makeups, smallest, axis=0)
        moved = nearest == smallest
        nearest[nearest > smallest] -= 1
        nearest[moved] = kmeans.assign(others[moved], makeups)[0]
    return makeups
