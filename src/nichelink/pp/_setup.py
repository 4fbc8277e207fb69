"""Declare the study."""

from nichelink._data.cohort import Cohort
from nichelink._results import store
from nichelink._results.design import STUDY_KEY, Design, recorded
from nichelink._results.tables import table_of
from nichelink._slides.sources import SlideList, Source, as_slide_list
from nichelink._utils.checks import require_positive
from nichelink._utils.types import Data


def setup(
    data: Source,
    *,
    library_key: str | None,
    patient_key: str | None,
    batch_key: str | None = None,
    microns_per_unit: float | None = None,
    spatial_key: str = "spatial",
    coordinate_system: str | None = None,
    table_key: str | None = None,
    copy: bool = False,
) -> "Data | SlideList | None":
    """Declare which rows share an image and a patient, once for all tools.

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
    microns_per_unit
        The length in µm of one unit of the coordinates, which stay as they are. The readers record it for you.
    spatial_key
        The ``obsm`` key of the coordinates.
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
    known = {} if files else recorded(table_of(data, table_key))
    if microns_per_unit is not None:
        require_positive("microns_per_unit", microns_per_unit)
        microns_per_unit = float(microns_per_unit)
    elif (known.get("spatial_key", "spatial"), known.get("coordinate_system")) == (spatial_key, coordinate_system):
        microns_per_unit = known.get("microns_per_unit")
    if known.get("read_in_microns") and spatial_key == "spatial" and microns_per_unit not in (1, None):
        raise ValueError(
            f"The reader has already put obsm['spatial'] in µm, so `microns_per_unit={microns_per_unit:g}` would "
            "scale it a second time. Leave it out."
        )
    design = Design(library_key, patient_key, batch_key, microns_per_unit, spatial_key, coordinate_system)
    if files:
        return SlideList(files.paths, design, table_key)
    cohort = Cohort(data, table_key, design)
    for key in design.columns():
        cohort.identifiers(key)
    record = design.record() | {name: known[name] for name in ("read_in_microns",) if name in known}
    return store.write(data, table_key, copy=copy, uns={STUDY_KEY: record})
