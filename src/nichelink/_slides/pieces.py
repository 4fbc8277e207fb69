"""Work through a cohort one piece at a time, whether it is one table or a list of stores."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.cohort import Cohort
from nichelink._data.labeling import Labeling
from nichelink._data.regions import region_of_rows
from nichelink._data.states import States, call_patterns
from nichelink._results import store
from nichelink._results.design import STUDY_KEY, Design
from nichelink._slides.joining import concat_rows, merge_orders
from nichelink._slides.sources import SlideList, Source, as_slide_list
from nichelink._slides.stores import open_slide
from nichelink._utils.groups import first_rows, group_rows
from nichelink._utils.parallel import Client, run, weighted_chunks
from nichelink._utils.types import Array, Data

Result = TypeVar("Result")

_CELLS_PER_PIECE = 1_000_000


class _Survey(NamedTuple):
    design: Design
    n_cells: int
    images: list[tuple[str, str]]
    labels: list[str]


class Slides:
    """A cohort in pieces. Creating it checks every store, so that a bad one stops the work before it starts."""

    def __init__(
        self,
        data: Source,
        table_key: str | None,
        client: Client,
        cluster_key: str | None = None,
        states: "Data | None" = None,
    ) -> None:
        self._client, self._qualified = client, False
        self.rows: list[Any] = [slice(None)]
        """For a table in memory, the rows of each piece."""
        self._files = as_slide_list(data)
        self.states_entry = None if states is None else store.read(states, None, str(cluster_key), "pp.cell_states")
        known = None if self.states_entry is None else States.stored(self.states_entry)
        self._pieces: list[Any]
        if self._files is None:
            self.cohort: Cohort | None = Cohort(data, table_key)
            self.design, self.n_cells, self._pieces = self.cohort.design, self.cohort.adata.n_obs, [self.cohort]
            if not self.n_cells:
                raise ValueError("The table has no cells.")
            names = self.cohort.labels(cluster_key).names if cluster_key and not known else []
            if client is not None:
                self._split(self.cohort)
        else:
            self.cohort, self._pieces = None, list(self._files.paths)
            self._files = replace(self._files, table_key=table_key or self._files.table_key)
            names = self._check(self.map(partial(_survey, cluster_key=cluster_key, states=known), "Checking slides"))
        if cluster_key is not None and not (known or names):
            raise ValueError(f"{cluster_key!r} has no labels. Label the cells first, with nl.pp.phenotype for example.")
        self.labeling = Labeling(str(cluster_key), known.names if known else names, known)

    def _split(self, cohort: Cohort) -> None:
        """Cut a table into whole patients, to send to a cluster."""
        patients = group_rows(cohort.patients.codes, len(cohort.patients.names))
        pieces = weighted_chunks(patients.offsets, min(_CELLS_PER_PIECE, self.n_cells // 4 + 1))
        self.rows = [
            np.sort(patients.rows[patients.offsets[each.start] : patients.offsets[each.stop]]) for each in pieces
        ]
        self._pieces = [cohort.subset(rows) for rows in self.rows]

    def _check(self, surveys: list[_Survey]) -> list[str]:
        """Refuse slides that don't fit together, and return all their labels."""
        self.design, self.n_cells = surveys[0].design, sum(survey.n_cells for survey in surveys)
        owners: dict[tuple[str, str], Path] = {}
        for path, survey in zip(self._pieces, surveys, strict=True):
            if survey.design.columns() != self.design.columns():
                raise ValueError(
                    f"{path} and {self._pieces[0]} declare different designs. Pass nl.pp.setup(paths, ...)."
                )
            for patient, image in survey.images:
                if (patient, image) in owners:
                    raise ValueError(
                        f"Image {image!r} of patient {patient!r} is in both {owners[patient, image]} and {path}. "
                        "List each slide once, and give each image its own id."
                    )
                owners[patient, image] = path
        self._qualified = max(Counter(image for _, image in owners).values()) > 1
        return merge_orders([survey.labels for survey in surveys])

    def map(self, function: Callable[[Cohort], Result], description: str) -> list[Result]:
        """Apply a function to each piece."""
        return run(partial(_apply, function, self._files, self._qualified), self._pieces, description, self._client)

    def region_table(self, described: Sequence[pd.DataFrame], by: str | None) -> tuple[AnnData, Array]:
        """Join the pieces' regions into a table with no features. Return it, and the order that its rows came from."""
        described = [table for table in described if len(table)]
        if not described:
            raise ValueError(f"No cell is in a region: {by!r} is missing everywhere, or every tile has too few cells.")
        obs = concat_rows(described)
        keys = {
            name: key if key in obs else None
            for name, key in vars(self.design).items()
            if name in ("library_key", "batch_key")
        }
        design = replace(self.design, microns_per_unit=1.0, spatial_key="spatial", coordinate_system=None, **keys)
        table = AnnData(obs=obs.set_axis(obs.index.astype(str)), uns={STUDY_KEY: design.record()})
        codes, names = region_of_rows(Cohort(table), by)
        if len(names) < table.n_obs:
            raise ValueError(f"Some levels of {by!r} span several stores. Summarise by image, and average afterwards.")
        order = np.argsort(codes)
        table.obs = obs.iloc[order].set_axis(names)
        if self.states_entry is not None:
            table.uns[self.labeling.cluster_key] = self.states_entry
        return table, order


def _apply(function: Callable[[Cohort], Result], files: SlideList | None, qualified: bool, piece: Any) -> Result:
    with nullcontext(piece) if files is None else open_slide(piece, files.table_key, files.design) as cohort:
        cohort.names_images_by_patient |= qualified
        return function(cohort)


def _survey(cohort: Cohort, cluster_key: str | None, states: States | None) -> _Survey:
    first = first_rows(cohort.images.codes, len(cohort.images.names))
    ids = cohort.identifiers(cohort.design.library_key or cohort.design.patient_key)
    images = [(cohort.patients.names[cohort.patients.codes[row]], ids.names[ids.codes[row]]) for row in first]
    labels = cohort.labels(cluster_key).names if cluster_key and not states else []
    if states is not None:
        call_patterns(cohort.adata, states.markers)
    if cluster_key is not None:
        _ = cohort.coordinates
    return _Survey(cohort.design, cohort.adata.n_obs, images, labels)
