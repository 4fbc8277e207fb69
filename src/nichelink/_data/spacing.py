"""Whether a unit and a radius make sense for how far apart the cells lie.

Each image is measured on its own, so the verdict is the same however a cohort is cut into stores.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nichelink._data.cohort import Cohort
from nichelink._spatial.spacing import nearest_gaps, probe_rows
from nichelink._utils.caching import cached_property
from nichelink._utils.types import Array

PROBES_IN_A_GLANCE = 5
"""Of each image. They clear most tables, and only a doubt is followed up with more."""
_PROBES_FOR_A_VERDICT = 200
"""Of all images together."""

_FEWEST_IN_AN_IMAGE = 50
_FEWEST_TO_JUDGE = 150
"""Fewer rows may be anything, such as a worked example or a slide's ROIs."""

_WIDEST_GAP = 2_000
"""In µm. Even the rarest cells lie closer, if 50 of them are to fit on a slide."""
_NARROWEST_GAP = 0.5
"""In µm. No cells lie this close, and spots of 200 µm that are given in mm lie closer."""
_GAPS_IN_A_VAST_RADIUS = 20
_LOWEST_SHARE, _LOW_SHARE = 0.05, 0.3
_EVENNESS_OF_A_GRID = 0.85
"""The least ratio of the gaps at those two quantiles. It is 1 on a grid, also with holes, and 0.4 for random points."""
_WIDEST_CELL = 25
"""In µm. A grid that is wider than this is one of spots or regions."""
_ROUNDING = 1e-6
_FIRST_RING = 1.25
"""In gaps between spots. It takes in the adjacent ones, and no more, on a square grid and on a hexagonal one."""

_CHECK_THE_UNIT = "Correct `microns_per_unit` in nl.pp.setup, or `microns_per_pixel` in the reader."


class Gaps(NamedTuple):
    """Distances in µm, in each image that has enough cells."""

    images: Array
    n_cells: Array
    nearest: Array
    """Images × probes: the distance to the nearest cell that lies elsewhere."""
    if_even: Array
    """How far apart the cells would lie if they were spread evenly. Clumps and doubled cells hardly lower it."""


def measure_gaps(cohort: Cohort, n_probes: int) -> Gaps:
    """Measure around some cells of each image."""
    images = cohort.rows_by_image
    sizes = np.diff(images.offsets)
    chosen = np.flatnonzero(sizes >= _FEWEST_IN_AN_IMAGE)
    probes = cohort.coordinates[probe_rows(images, chosen, n_probes)]
    nearest = nearest_gaps(cohort.coordinates, images, chosen, probes)
    from_middle = np.linalg.norm(probes - np.median(probes, axis=1, keepdims=True), axis=2)
    widths = 2 * np.sort(from_middle, axis=1)[:, int(0.75 * n_probes)]  # The farthest may be strays.
    names = np.array(cohort.images.names, object)[chosen]
    gaps = Gaps(names, sizes[chosen], nearest, widths / np.sqrt(sizes[chosen]))
    is_spread = ~np.isnan(nearest[:, 0])
    return Gaps(*(values[is_spread] for values in gaps))


def join_gaps(pieces: Sequence[Gaps]) -> Gaps:
    """Join the images of a cohort's pieces."""
    return Gaps(*map(np.concatenate, zip(*pieces, strict=True)))


class Spacing:
    """The judge of a cohort's radii. `measure` takes the number of probes in each image."""

    def __init__(self, glance: Gaps, measure: Callable[[int], Gaps]) -> None:
        self._glance = glance
        self._measure = measure
        self._can_judge = glance.n_cells.sum() >= _FEWEST_TO_JUDGE

    @cached_property
    def _gaps(self) -> Gaps:
        n_probes = _PROBES_FOR_A_VERDICT // len(self._glance.images)
        return self._measure(n_probes) if n_probes > PROBES_IN_A_GLANCE else self._glance

    @cached_property
    def _usual_gap(self) -> float:
        return float(np.median(self._glance.nearest))

    @cached_property
    def _small_gaps(self) -> Array:
        return np.quantile(self._gaps.nearest, [_LOWEST_SHARE, _LOW_SHARE])

    def require_unit(self, reach: float) -> None:
        """Refuse coordinates that are so far from µm that a distance of `reach` takes in no cell, or vastly many."""
        if self._can_judge and _unit_fault(self._glance, reach) and (fault := _unit_fault(self._gaps, reach)):
            raise ValueError(f"{fault} {_CHECK_THE_UNIT}")

    def is_too_small(self, radius: float) -> bool:
        """Tell whether the rows keep their distance, as spots do, and the radius falls short of it.

        Scattered cells, however rare, have some close neighbours, so no radius is too small for them.
        """
        if not self._can_judge or radius >= self._usual_gap:
            return False
        lowest, low = self._small_gaps
        return bool(lowest >= _EVENNESS_OF_A_GRID * low and radius < lowest * (1 - _ROUNDING))

    def adjacent_reach(self, default: float) -> float:
        """Return a default distance, or the one that takes in the adjacent spots if the default falls short of them.

        The spacing is rounded to two figures, so that cohorts from one platform get the same distance.
        """
        self.require_unit(default)
        if not self.is_too_small(default):
            return default
        return _FIRST_RING * float(f"{np.median(self._gaps.nearest):.2g}")

    def require(self, radii: ArrayLike, name: str, *, is_curve: bool = False) -> None:
        """Refuse a wrong unit, and radii that find no neighbours. A curve may start below the spacing."""
        values = np.asarray(radii, float)
        smallest, largest = values.min(), values.max()
        self.require_unit(largest)
        radius = largest if is_curve or self.is_too_small(largest) else smallest
        if not self.is_too_small(radius):
            return
        gap = np.median(self._gaps.nearest)
        if radius == largest or gap > _WIDEST_CELL:
            raise ValueError(
                f"The rows lie evenly, about {gap:,.4g} µm apart, so hardly any has a neighbour within {radius:g} µm. "
                f"If they are spots, set `{name}` above their spacing, such as {_FIRST_RING * gap:.0f}. If they should "
                f"lie closer, the unit is wrong. {_CHECK_THE_UNIT}"
            )


def spacing_of(cohort: Cohort) -> Spacing:
    """Return the judge of a table in memory."""
    return Spacing(measure_gaps(cohort, PROBES_IN_A_GLANCE), partial(measure_gaps, cohort))


def _unit_fault(gaps: Gaps, reach: float) -> str | None:
    """Describe a wrong unit, of the whole cohort or of one large image."""
    nearest = np.median(gaps.nearest, axis=1)
    widest = np.maximum(nearest, gaps.if_even)
    too_far = nearest > max(_WIDEST_GAP, reach)
    too_close = widest < min(_NARROWEST_GAP, reach / _GAPS_IN_A_VAST_RADIUS)
    for is_wrong, outcome, cause in (
        (too_far, "takes in none", "nm, or were scaled twice"),
        (too_close, "takes in vastly many", "mm, or were scaled to a range such as 0 to 1"),
    ):
        if is_wrong.mean() > 0.5 or (gaps.n_cells[is_wrong] >= _FEWEST_TO_JUDGE).any():
            return (
                f"In {is_wrong.sum():,} of the images, such as {min(gaps.images[is_wrong])!r}, neighbouring cells lie "
                f"about {np.median(nearest[is_wrong]):,.5g} µm apart, where 5 to 20 is usual, so a distance of "
                f"{reach:g} µm {outcome}. The unit is probably wrong: the coordinates may be in {cause}."
            )
    return None
