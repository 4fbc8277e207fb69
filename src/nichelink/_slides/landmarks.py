"""Margins, polygons and structures, from which each cell has a signed distance."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._results.frames import column_names
from nichelink._results.reading import require_current, stored_record
from nichelink._results.shapes import AnnotationRecord, ShapesRecord
from nichelink._results.structures import StructuresRecord
from nichelink._slides.pieces import Slides
from nichelink._spatial.cuts import clipped_sides, sides_on_rim
from nichelink._spatial.geometry import merged_by
from nichelink._spatial.windows import bounding_boxes
from nichelink._utils.checks import listing, require_key
from nichelink._utils.types import Array

_SUFFIX = "_distance"


class Landmark(NamedTuple):
    """Something to measure from."""

    key: str
    entry: str
    """The column of ``obs``, or the table of ``obsm``, with the distances."""
    kind: str | None = None
    """The class, for an annotation."""

    @property
    def name(self) -> str:
        """What the features call it."""
        return self.key if self.kind is None else self.kind

    @property
    def full_name(self) -> str:
        """A name that no other landmark has."""
        return self.key if self.kind is None else f"{self.key}: {self.kind}"

    def shapes(self, cohort: Cohort) -> Array:
        """Return each image's polygons as one, or None where a piece has none."""
        record, names = stored_record(cohort.adata, self.key), cohort.images.names
        if not isinstance(record, ShapesRecord):
            return np.full(len(names), None, object)
        shapes = record.shapes.unpacked()
        if self.kind is not None:
            shapes = shapes[shapes["class"] == self.kind]
        return merged_by(shapes["geometry"].to_numpy(), pd.Index(names).get_indexer(shapes["image"]), len(names))

    def cuts(self, cohort: Cohort, tissues: Array) -> Callable[[Array, Array], Array]:
        """Return the function that marks those sides of its shapes that are no margin."""
        record = stored_record(cohort.adata, self.key)
        if isinstance(record, StructuresRecord):
            # An outline strays from the cells' edge by less than the widest gap that it spans.
            return partial(sides_on_rim, tissues=tissues, reach=record.params.radius)
        return partial(clipped_sides, boxes=bounding_boxes(cohort.coordinates, cohort.images.codes, len(tissues)))

    def distances(self, cohort: Cohort) -> Array:
        """Return a piece's distances in µm. A slide on which nobody drew the class has none."""
        if self.kind is None:
            values = column(cohort.adata, self.entry)
        else:
            require_current(cohort.adata, "obsm", self.entry)
            table = cohort.adata.obsm.get(self.entry, pd.DataFrame())
            if self.kind not in column_names(table):
                return np.full(cohort.adata.n_obs, np.nan)
            values = table.iloc[:, column_names(table).index(self.kind)]
        if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values):
            raise ValueError(
                f"{self.entry!r} holds no distances. Set `distance_to` to a column of µm, negative inside."
            )
        return values.to_numpy(np.float64, na_value=np.nan)


def _landmarks_of(cohort: Cohort) -> list[Landmark]:
    """List a piece's landmarks. They are known by their names too, since `anndata.concat` drops the records."""
    adata, found = cohort.adata, []
    for key in adata.obs.columns:
        entry = f"{key}{_SUFFIX}"
        if entry in adata.obs.columns:
            found.append(Landmark(key, entry))
        elif entry in adata.obsm and isinstance(record := stored_record(adata, key), AnnotationRecord):
            found += [Landmark(key, entry, kind) for kind in record.classes]
        elif entry in adata.obsm and isinstance(table := adata.obsm[entry], pd.DataFrame):
            found += [Landmark(key, entry, kind) for kind in column_names(table)]
    return found


def find_landmarks(slides: Slides) -> list[Landmark]:
    """Return all that any piece has distances to."""
    return list(dict.fromkeys(each for piece in slides.map(_landmarks_of, "Checking slides") for each in piece))


def choose_landmark(slides: Slides, wanted: str | None) -> Landmark:
    """Return the one that `distance_to` names, or the only one."""
    landmarks = find_landmarks(slides)
    names = [landmark.name for landmark in landmarks]
    choices = [each.name if names.count(each.name) == 1 else each.full_name for each in landmarks]
    matching = [each for each in landmarks if wanted in (None, each.name, each.key, each.entry)]
    matching = [each for each in landmarks if wanted == each.full_name] or matching
    if len(matching) == 1:
        return matching[0]
    if matching:
        raise ValueError(f"The cells have several distances. Set `distance_to` to one of {listing(choices, 20)}.")
    if wanted is None:
        raise ValueError(
            "'infiltration' needs a distance. Run nl.tl.compartments, nl.pp.annotate or nl.tl.structures first, and "
            "for a list of stores pass what it returns. Or name your own `obs` column of µm in `distance_to`."
        )
    if not all(slides.map(lambda cohort: wanted in cohort.adata.obs.columns, "Checking slides")):
        require_key(wanted, choices, "the cells' distances")
    return Landmark(wanted, wanted)
