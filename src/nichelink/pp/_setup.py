"""Declare the study."""

from dataclasses import replace
from types import EllipsisType
from typing import Any

from nichelink._data.cohort import Cohort
from nichelink._results.design import STUDY_KEY, Design, declared_design, recorded
from nichelink._results.reading import stored_records
from nichelink._results.record import encode
from nichelink._results.tables import table_of
from nichelink._results.writing import Edits, edit
from nichelink._slides.sources import SlideList, Source, as_slide_list
from nichelink._utils.checks import listing, require_positive, warn
from nichelink._utils.groups import is_constant_within
from nichelink._utils.types import Data


def setup(
    data: Source,
    *,
    library_key: str | None,
    patient_key: str | None,
    batch_key: str | EllipsisType | None = ...,
    microns_per_unit: float | None = None,
    spatial_key: str | EllipsisType = ...,
    coordinate_system: str | EllipsisType | None = ...,
    table_key: str | None = None,
    copy: bool = False,
) -> "Data | SlideList | None":
    """Declare which rows share an image and a patient, once for all tools.

    Running it again changes only the arguments that are given. A result that rested on what has changed, such as
    neighbour counts under another unit, is refused from then on until its tool is run again.

    Parameters
    ----------
    data
        A cell or region table, or a list of per-slide stores.
    library_key
        The ``obs`` column of the image, or None for one image per patient.
        An id that recurs in several patients is several images.
    patient_key
        The ``obs`` column of the patient, or None for one patient per image.
    batch_key
        The ``obs`` column of the staining or scanning batch. Mixed-effects models give each batch an intercept.
        None removes one that was declared.
    microns_per_unit
        The length in µm of one unit of the coordinates, which stay as they are. The readers record it for you.
    spatial_key
        The ``obsm`` key of the coordinates, at first ``"spatial"``.
    coordinate_system
        For a SpatialData, the coordinate system in which to measure. Needed only when there are several.
    table_key
        The table to use, when `data` is a SpatialData.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``uns["nichelink"]``. Stores are never changed, so for them it returns the list with its design attached.

    Examples
    --------
    >>> cells = nl.datasets.simulate_cohort()
    >>> nl.pp.setup(cells, library_key="image", patient_key="patient", microns_per_unit=1)
    """
    files = as_slide_list(data)
    if files is None:
        adata = table_of(data, table_key)
        known = recorded(adata)
        if known.get("batch_key") not in adata.obs:
            known = {**known, "batch_key": None}
    else:
        known = {} if files.design is None else files.design.record()
    design = Design(
        library_key=library_key,
        patient_key=patient_key,
        batch_key=known.get("batch_key") if batch_key is ... else batch_key,
        spatial_key=known.get("spatial_key", "spatial") if spatial_key is ... else spatial_key,
        coordinate_system=known.get("coordinate_system") if coordinate_system is ... else coordinate_system,
    )
    design = replace(design, microns_per_unit=_unit(microns_per_unit, design, known))
    if files is not None:
        return SlideList(files.paths, design, table_key or files.table_key)

    cohort = Cohort(data, table_key, design)
    for key in design.columns():
        cohort.identifiers(key)
    entry = design.record() | {name: known[name] for name in ("read_in_microns",) if name in known}
    return edit(data, table_key, Edits(uns={STUDY_KEY: entry, **_carry_over_results(cohort)}), copy=copy)


def _unit(given: float | None, design: Design, known: dict[str, Any]) -> float | None:
    """Return the µm per unit: the one given, or else the one known for the same coordinates."""
    if given is None:
        same_key = known.get("spatial_key", "spatial") == design.spatial_key
        same_system = known.get("coordinate_system") == design.coordinate_system
        return known.get("microns_per_unit") if same_key and same_system else None
    require_positive("microns_per_unit", given)
    if known.get("read_in_microns") and design.spatial_key == "spatial" and given != 1:
        raise ValueError(
            f"The reader has already put obsm['spatial'] in µm, so `microns_per_unit={given:g}` would "
            "scale it a second time. Leave it out."
        )
    return float(given)


def _carry_over_results(cohort: Cohort) -> dict[str, Any]:
    """Return the entries of the results that rest on the design, and warn of those that no longer hold."""
    earlier = declared_design(cohort.adata)
    if earlier is None or earlier == cohort.design:
        return {}
    entries, void = {}, []
    for key, record in stored_records(cohort.adata).items():
        if not (record.needs_images or record.needs_patients):
            continue
        # Format 1 kept no design with a result, so it is the one that is now replaced.
        design = record.design or earlier
        if _groups_rows_alike(cohort, design, by_image=record.needs_images):
            design = replace(design, library_key=cohort.design.library_key, patient_key=cohort.design.patient_key)
        record = replace(record, design=design)
        entries[key] = encode(record)
        if record.changed_setting(cohort.design):
            void.append(key)
    if void:
        warn(f"The results {listing(void)} were made under the earlier design, and no longer hold. Make them again.")
    return entries


def _groups_rows_alike(cohort: Cohort, other: Design, *, by_image: bool) -> bool:
    """Tell whether another design's columns make the same images, or the same patients."""
    if any(key not in cohort.adata.obs for key in (other.library_key, other.patient_key) if key is not None):
        return False
    twin = Cohort(cohort.data, design=other, table=cohort.adata)
    try:
        ours, theirs = (cohort.images, twin.images) if by_image else (cohort.patients, twin.patients)
    except ValueError:  # The other columns have gaps by now.
        return False
    return len(ours.names) == len(theirs.names) and is_constant_within(ours.codes, theirs.codes)
