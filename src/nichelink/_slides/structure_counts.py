"""The family `structures`: how many a region has, and how large they are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import factor
from nichelink._data.feature_names import Columns, describe_structures
from nichelink._data.regions import Regions, areas_of_cells
from nichelink._data.structures import labelled_images
from nichelink._results.reading import find, required, stored_record
from nichelink._results.structures import StructuresParams, StructuresRecord
from nichelink._slides.pieces import Slides
from nichelink._spatial.families import UM2_PER_CELL, UM2_PER_MM2
from nichelink._stats.robust import USUAL_HALF_CELLS
from nichelink._utils.groups import group_sums, ratio
from nichelink._utils.types import Array

_DEFAULT_KEY = "structure"


@dataclass(frozen=True)
class StructureCounts:
    """The results of `tl.structures` that a region table describes."""

    subjects: dict[str, str]
    """What the features of each key are called."""

    def describe(self) -> Columns:
        """List the features."""
        return describe_structures(list(self.subjects.values()))

    def compute(self, cohort: Cohort, regions: Regions) -> tuple[Array, Array]:
        """Return regions × features of the values, and of the cells that each is worth."""
        cell_areas = areas_of_cells(cohort, regions, by_place=False)

        def total(values: Array) -> Array:
            return group_sums(values, regions.cells.codes, len(regions.cells.names))

        values, weights = [], []
        for key in self.subjects:
            record, structure = _of_cells(cohort, key)
            is_searched = labelled_images(record, cohort)[cohort.images.codes]
            # A structure that lies in several regions, such as tiles, is shared among them as its cells are.
            is_inside = structure >= 0
            share = ratio(is_inside, np.bincount(structure + 1)[structure + 1])
            areas = np.append(record.structures["area"], 0)[structure]
            number, tissue = total(share), total(cell_areas * is_searched)
            values += [UM2_PER_MM2 * ratio(number, tissue), ratio(total(share * areas), number)]
            # Structures differ about as much within a patient as between patients, so a single one counts half.
            weights += [tissue / UM2_PER_CELL, number * USUAL_HALF_CELLS]
        return np.column_stack(values), np.column_stack(weights)


def _of_cells(cohort: Cohort, key: str) -> tuple[StructuresRecord, Array]:
    """Return the record, and each cell's row in its table, or -1."""
    codes, names = factor(column(cohort.adata, key)).used()
    record = required(find(cohort.adata, key, StructuresRecord), "structures", "Run nl.tl.structures again.")
    rows = pd.Index(record.structures["structure"], dtype=object).get_indexer(names)
    if (rows < 0).any():
        raise ValueError(f"obs[{key!r}] was changed, and no longer names the structures. Run nl.tl.structures again.")
    return record, np.append(rows, -1)[codes]


def plan_structure_counts(slides: Slides) -> StructureCounts | None:
    """Take the results that every piece has, if there are any."""

    def settings_of(cohort: Cohort) -> dict[str, StructuresParams]:
        records = {key: stored_record(cohort.adata, key) for key in cohort.adata.obs.columns}
        return {key: record.params for key, record in records.items() if isinstance(record, StructuresRecord)}

    first, *others = slides.map(settings_of, "Checking slides")
    subjects = {}
    for key in sorted(set(first).intersection(*others)):
        if any(piece[key] != first[key] for piece in others):
            raise ValueError(
                f"The slides' structures in {key!r} were found with different settings. Run nl.tl.structures on the "
                "list of slides, and pass its result as `structures`."
            )
        subjects[key] = " + ".join(first[key].labels) if key == _DEFAULT_KEY else key
    return StructureCounts(subjects) if subjects else None
