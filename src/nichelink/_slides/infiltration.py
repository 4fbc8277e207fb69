"""The family `infiltration`: each label's density in bands of distance."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._data.feature_names import Columns, describe_infiltration
from nichelink._data.labeling import Labeling
from nichelink._data.outlines import Outlines, Window, outlines_of
from nichelink._slides.landmarks import Landmark, choose_landmark
from nichelink._slides.pieces import Slides
from nichelink._spatial.bands import agrees, band_areas, band_of, effort_of
from nichelink._spatial.families import UM2_PER_CELL, UM2_PER_MM2
from nichelink._spatial.index import in_batches
from nichelink._spatial.polygons import Boundaries
from nichelink._spatial.probes import Tissues
from nichelink._utils.groups import Groups, group_rows, indicator, ratio
from nichelink._utils.types import Array

_NARROWEST_BAND = 25.0
_EDGES = np.array([-8, -4, -2, -1, 0, 1, 2, 4, 8])
"""In widths of the narrowest band. Densities change the fastest next to a margin."""
_MOST_BANDS = 100
_LEAST_AREA = 1_000
"""In µm². In a sliver of a band, one cell would make a vast density."""


def as_edges(bands: ArrayLike) -> Array:
    """Check the argument `bands`."""
    edges = np.atleast_1d(bands)
    is_numbers = edges.ndim == 1 and edges.dtype.kind in "iuf" and np.isfinite(edges).all()
    if not is_numbers or not 2 <= len(edges) <= _MOST_BANDS + 1 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(
            f"`bands` must be the edges of 1 to {_MOST_BANDS} bands: finite µm in rising order, negative inside, such "
            f"as [-100, 0, 100]. It is {bands!r}."
        )
    return edges.astype(np.float64) + 0  # Adding zero turns -0 into 0.


@dataclass(frozen=True)
class Infiltration:
    """What the distances are measured from, and the bands' edges in µm."""

    landmark: Landmark
    edges: Array
    labeling: Labeling
    window: Window

    def describe(self) -> Columns:
        """List the features, by label and then by band."""
        return describe_infiltration(self.labeling.names, self.landmark.name, self.edges)

    def compute(self, cohort: Cohort, regions: Factor, known: Outlines | None) -> tuple[Array, Array]:
        """Return regions × features of the values, and of the cells that each is worth."""
        n_regions, n_bands = len(regions.names), len(self.edges) - 1
        outlines, is_inside = known or outlines_of(cohort, self.window)
        images = group_rows(np.where(is_inside, cohort.images.codes, -1), len(outlines))
        distance, areas = self._measure(cohort, regions, images, outlines)

        band = band_of(distance, self.edges)
        is_counted = is_inside & (regions.codes >= 0) & (band >= 0)
        place = np.where(is_counted, regions.codes.astype(np.int64) * n_bands + band, -1)
        members = self.labeling.of(cohort).members.astype(np.float64)
        counts = (indicator(place, n_regions * n_bands).T @ members).toarray()
        counts = counts.reshape(n_regions, n_bands, -1).swapaxes(1, 2)
        areas = np.broadcast_to(np.where(areas < _LEAST_AREA, 0, areas)[:, None], counts.shape)
        return UM2_PER_MM2 * ratio(counts, areas).reshape(n_regions, -1), areas.reshape(n_regions, -1) / UM2_PER_CELL

    def _measure(self, cohort: Cohort, regions: Factor, images: Groups, outlines: Array) -> tuple[Array, Array]:
        """Return each cell's distance, and regions × bands of µm²."""
        distance, shapes = self.landmark.distances(cohort).copy(), self.landmark.shapes(cohort)
        drawn, margins = Boundaries(shapes), Boundaries(shapes, self.landmark.cuts(cohort, outlines))
        tissues = Tissues(outlines)
        found: dict[int, tuple[Array, Array]] = {}

        def measure(batch: slice) -> None:
            for image in range(batch.start, batch.stop):
                rows = images.of(image)
                if np.isnan(distance[rows]).all() or not tissues.areas[image] > 0:
                    continue
                xy, own = cohort.coordinates.take(rows, axis=0), distance[rows]
                # The cells may have been moved, or joined to others, since the shape was stored.
                is_current = shapes[image] is not None and agrees(partial(drawn.distances_to, image), xy, own)
                exact = partial(margins.distances_to, image) if is_current else None
                if exact is not None and margins.is_cut[image]:
                    own = distance[rows] = exact(xy)
                local, codes = pd.factorize(regions.codes[rows])
                found[image] = codes, band_areas(xy, own, local, tissues, image, self.edges, exact)

        in_batches(measure, np.append(0, effort_of(np.diff(images.offsets)).cumsum()), "Measuring bands")
        areas = np.zeros((len(regions.names) + 1, len(self.edges) - 1))  # The last is for cells in no region.
        for image in sorted(found):
            codes, own = found[image]
            areas[codes] += own
        return distance, areas[:-1]


def plan_infiltration(slides: Slides, distance_to: str | None, edges: Array | None, window: Window) -> Infiltration:
    """Choose the landmark. For spots, the default bands widen, so that each holds a row of them."""
    landmark = choose_landmark(slides, distance_to)
    if edges is None:
        edges = _EDGES * slides.spacing.adjacent_reach(_NARROWEST_BAND)
    else:
        slides.spacing.require(np.diff(edges), "bands")
    return Infiltration(landmark, edges, slides.labeling, window)
