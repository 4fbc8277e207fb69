"""Work through a cohort one piece at a time, whether it is one table or a list of stores."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.calls import phenotypic_markers
from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import factor
from nichelink._data.labeling import Labeling
from nichelink._data.neighbors import graph_key, read_graph
from nichelink._data.outlines import Window, WindowArgument, read_window
from nichelink._data.rcn_fits import fits_under, require_one_fit
from nichelink._data.regions import region_of_rows
from nichelink._data.spacing import PROBES_IN_A_GLANCE, Gaps, Spacing, join_gaps, measure_gaps, spacing_of
from nichelink._data.states import States, call_patterns
from nichelink._results.design import STUDY_KEY, Design
from nichelink._results.preparation import StatesRecord
from nichelink._results.reading import read
from nichelink._results.record import encode
from nichelink._results.tissue import LabelParams
from nichelink._slides.joining import RegionRows, concat_rows, merge_orders
from nichelink._slides.shapes import shapes_on_slides
from nichelink._slides.sources import SlideList, Source, as_slide_list
from nichelink._slides.stores import attach_annotation, open_slide
from nichelink._spatial.shares import are_shares
from nichelink._utils.caching import cached_property
from nichelink._utils.groups import first_rows, group_rows
from nichelink._utils.parallel import Client, run, weighted_chunks
from nichelink._utils.types import Array, Data

Result = TypeVar("Result")

_CELLS_PER_PIECE = 1_000_000
_FEWEST_PIECES = 4
"""Even a small table is cut, so that it keeps a few workers busy."""


class _Levels(NamedTuple):
    """A column's levels in one piece, and the fits that they came from if they are RCNs."""

    names: list[str]
    fits: set[str]


class _Survey(NamedTuple):
    """What one store holds."""

    design: Design
    n_cells: int
    images: list[tuple[str, str]]
    """Each one's patient and id."""
    labels: _Levels
    are_shares: bool
    gaps: Gaps | None


class Slides:
    """A cohort in pieces. Creating it checks every store, so that a bad one stops the work before it starts."""

    design: Design
    n_cells: int

    def __init__(
        self,
        data: Source,
        table_key: str | None,
        client: Client,
        cluster_key: str | None = None,
        states: "Data | None" = None,
        *,
        connectivity_key: str | None = None,
    ) -> None:
        self.connectivity_key = connectivity_key
        """The graph that names the neighbours, if one does. The coordinates then need no unit."""
        self._are_shares = False
        self.cohort: Cohort | None = None
        """The whole table, if it is in memory."""
        self.rows: list[Any] = [slice(None)]
        """For a table in memory, the rows of each piece."""
        self._client = client
        self._files = as_slide_list(data)
        self._pieces: list[Any] = []
        self._image_ids_recur = False
        self._glances: list[Gaps] = []
        self._states = None if states is None else read(states, None, str(cluster_key), StatesRecord)

        applied = None if self._states is None else States.stored(self._states)
        if self._files is None:
            names = self._open_table(Cohort(data, table_key), cluster_key, applied)
        else:
            self._files = replace(self._files, table_key=table_key or self._files.table_key)
            names = self._open_stores(self._files, cluster_key, applied)
        if cluster_key is not None and not names:
            raise ValueError(f"{cluster_key!r} has no labels. Label the cells first, with nl.pp.phenotype for example.")
        self.labeling = Labeling(str(cluster_key), names, applied, self._are_shares)

    def _open_table(self, cohort: Cohort, cluster_key: str | None, states: States | None) -> list[str]:
        """Take a table in memory, and return its labels."""
        if not cohort.adata.n_obs:
            raise ValueError("The table has no cells.")
        self.cohort = cohort
        self.design = cohort.design
        self.n_cells = cohort.adata.n_obs
        names = _label_names(cohort, cluster_key, states)
        self._are_shares = _has_shares(cohort, cluster_key, states)
        if self.connectivity_key is not None and self._client is not None:
            read_graph(cohort, self.connectivity_key)  # Cutting would hide any edges between patients.
        if self._client is None:
            self._pieces = [cohort]
        else:
            self.rows = _rows_of_whole_patients(cohort)
            self._pieces = [cohort.subset(rows) for rows in self.rows]
        return names

    def _open_stores(self, files: SlideList, cluster_key: str | None, states: States | None) -> list[str]:
        """Refuse stores that don't fit together, and return all their labels."""
        self._pieces = list(files.paths)
        survey_of = partial(_survey, cluster_key=cluster_key, states=states, connectivity_key=self.connectivity_key)
        surveys = self.map(survey_of, "Checking slides")
        self._are_shares = any(survey.are_shares for survey in surveys)
        self.design = surveys[0].design
        self.n_cells = sum(survey.n_cells for survey in surveys)
        self._glances = [survey.gaps for survey in surveys if survey.gaps is not None]
        homes: dict[tuple[str, str], Path] = {}
        for path, survey in zip(files.paths, surveys, strict=True):
            if survey.design.columns() != self.design.columns():
                raise ValueError(
                    f"{path} and {files.paths[0]} declare different designs. Pass nl.pp.setup(paths, ...), with "
                    "`library_key`, `patient_key` and `batch_key`."
                )
            for patient, image in survey.images:
                if (patient, image) in homes:
                    raise ValueError(
                        f"Image {image!r} of patient {patient!r} is in both {homes[patient, image]} and {path}. "
                        "List each slide once, and give each image its own id."
                    )
                homes[patient, image] = path
        n_patients_with_id = Counter(image for _, image in homes)
        self._image_ids_recur = max(n_patients_with_id.values()) > 1
        return _line_up(str(cluster_key), [survey.labels for survey in surveys])

    def map(self, function: Callable[[Cohort], Result], description: str) -> list[Result]:
        """Apply a function to each piece."""
        if self._files is None:
            return run(function, self._pieces, description, self._client)
        on_store = partial(_apply_to_store, function, self._files, self._image_ids_recur)
        return run(on_store, self._pieces, description, self._client)

    @cached_property
    def spacing(self) -> Spacing:
        """The judge of the unit and the radii."""
        if self.cohort is not None:
            return spacing_of(self.cohort)

        def measure(n_probes: int) -> Gaps:
            return join_gaps(self.map(partial(measure_gaps, n_probes=n_probes), "Checking slides"))

        return Spacing(join_gaps(self._glances) if self._glances else measure(PROBES_IN_A_GLANCE), measure)

    def window(self, window: WindowArgument) -> Window:
        """Check the argument, and lay any shapes on the images of all pieces at once."""

        def images() -> list[str]:
            return [name for own in self.map(lambda cohort: cohort.images.names, "Checking slides") for name in own]

        return read_window(window, lambda shapes: (shapes_on_slides(shapes, self), images()))

    def default_radius(self, radius: float) -> float:
        """Return a tool's default radius. For the shares of spots, it grows to take in the adjacent ones."""
        return self.spacing.adjacent_reach(radius) if self.labeling.are_shares else radius

    def levels(self, key: str) -> list[str]:
        """Return the levels that an ``obs`` column has in any piece."""

        def levels_of(cohort: Cohort) -> _Levels:
            return _Levels(factor(column(cohort.adata, key)).names, fits_under(cohort.adata, key))

        return _line_up(key, self.map(levels_of, "Checking slides"))

    def called_markers(self) -> list[str]:
        """Return the markers that have calls in any piece, other than nuclear stains."""
        return merge_orders(self.map(lambda cohort: phenotypic_markers(cohort.adata), "Checking slides"))

    def label_params(self) -> LabelParams:
        """Return where the labels came from, as a record holds it."""
        states = None if self._states is None else self.labeling.names
        return LabelParams(cluster_key=self.labeling.cluster_key, states=states)

    def in_table_order(self, pieces: Sequence[Array]) -> Array:
        """Join the pieces' values for each cell of a table in memory."""
        return pieces[0] if self._client is None else np.concatenate(pieces)[np.argsort(np.concatenate(self.rows))]

    def region_rows(self, described: Sequence[pd.DataFrame], by: str | None) -> tuple[RegionRows, Array]:
        """Join the pieces' regions. Return them, and the order that they came from."""
        described = [table for table in described if len(table)]
        if not described:
            raise ValueError(f"No cell is in a region: {by!r} is missing everywhere, or every tile has too few cells.")
        obs = concat_rows(described)
        # A region that pools images, or batches, has no one image or batch.
        design = replace(
            self.design.in_microns(),
            library_key=self.design.library_key if self.design.library_key in obs else None,
            batch_key=self.design.batch_key if self.design.batch_key in obs else None,
        )
        table = RegionRows(obs, {STUDY_KEY: design.record()})
        # Naming the joined regions as one table would gives the same names and order, however the cohort was cut.
        stand_in = cast(AnnData, table)
        codes, names = region_of_rows(Cohort(stand_in, design=design, table=stand_in), by)
        if len(names) < table.n_obs:
            raise ValueError(f"Some levels of {by!r} span several stores. Summarise by image, and average afterwards.")
        order = np.argsort(codes)
        table.obs = (obs if (np.diff(order) > 0).all() else obs.iloc[order]).set_axis(names)
        if self._states is not None:
            table.uns[self.labeling.cluster_key] = encode(replace(self._states, design=None, wrote=[]))
        return table, order


def _rows_of_whole_patients(cohort: Cohort) -> list[Array]:
    """Cut a table into pieces to send to a cluster."""
    patients = group_rows(cohort.patients.codes, len(cohort.patients.names))
    size = min(_CELLS_PER_PIECE, cohort.adata.n_obs // _FEWEST_PIECES + 1)
    pieces = []
    for some in weighted_chunks(patients.offsets, size):
        first, last = patients.offsets[some.start], patients.offsets[some.stop]
        pieces.append(np.sort(patients.rows[first:last]))
    return pieces


def _apply_to_store(function: Callable[[Cohort], Result], files: SlideList, ids_recur: bool, path: Path) -> Result:
    with open_slide(path, files.table_key, files.declarations) as cohort:
        cohort.names_images_by_patient = ids_recur
        for key, record in files.annotations.items():
            attach_annotation(cohort, key, record)
        for add in files.additions.values():
            add(cohort)
        return function(cohort)


def _label_names(cohort: Cohort, cluster_key: str | None, states: States | None) -> list[str]:
    if states is not None:
        return states.names
    return [] if cluster_key is None else cohort.labels(cluster_key).names


def _has_shares(cohort: Cohort, cluster_key: str | None, states: States | None) -> bool:
    return states is None and cluster_key is not None and are_shares(cohort.labels(cluster_key).members)


def _survey(cohort: Cohort, cluster_key: str | None, states: States | None, connectivity_key: str | None) -> _Survey:
    ids = cohort.identifiers(cohort.design.library_key or cohort.design.patient_key)
    first = first_rows(cohort.images.codes, len(cohort.images.names))
    image_ids = [ids.names[code] for code in ids.codes[first]]
    images = list(zip(cohort.patient_of(cohort.images), image_ids, strict=True))
    labels = _Levels(_label_names(cohort, cluster_key, states), fits_under(cohort.adata, str(cluster_key)))
    # Read what the work will need, only to see that it can be.
    if states is not None:
        call_patterns(cohort.adata, states.markers)
    if connectivity_key is not None:
        graph_key(cohort, connectivity_key)
    needs_places = cluster_key is not None and connectivity_key is None
    gaps = measure_gaps(cohort, PROBES_IN_A_GLANCE) if needs_places else None
    return _Survey(cohort.design, cohort.adata.n_obs, images, labels, _has_shares(cohort, cluster_key, states), gaps)


def _line_up(key: str, pieces: list[_Levels]) -> list[str]:
    """Join the pieces' levels by their names."""
    names = merge_orders([piece.names for piece in pieces])
    require_one_fit(key, set().union(*(piece.fits for piece in pieces)), names)
    return names
