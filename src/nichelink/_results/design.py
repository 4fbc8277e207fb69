"""The study design: which columns name the image, the patient and the batch, and the unit of length."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from anndata import AnnData

STUDY_KEY = "nichelink"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Design:
    """What `pp.setup` declared."""

    library_key: str | None = None
    patient_key: str | None = None
    batch_key: str | None = None
    microns_per_unit: float | None = None
    spatial_key: str = "spatial"
    coordinate_system: str | None = None

    def record(self) -> dict[str, Any]:
        """Return the entry for ``uns``."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {"format_version": FORMAT_VERSION, "declared": True, **given}

    def columns(self) -> list[str]:
        """Return the ``obs`` columns that the design names."""
        return [key for key in (self.library_key, self.patient_key, self.batch_key) if key is not None]


def reader_record() -> dict[str, Any]:
    """Return the ``uns`` entry of a table that a reader put in µm, and whose design is not yet declared."""
    return {"format_version": FORMAT_VERSION, "declared": False, "microns_per_unit": 1.0, "read_in_microns": True}


def recorded(adata: AnnData) -> dict[str, Any]:
    """Return whatever a reader or `pp.setup` has recorded."""
    record = adata.uns.get(STUDY_KEY, {})
    if record.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(
            f"This table was saved in format {record['format_version']} by a newer nichelink, and this one reads "
            f"formats up to {FORMAT_VERSION}. Upgrade nichelink."
        )
    return record


def design_of(adata: AnnData) -> Design:
    """Return the declared design."""
    record = recorded(adata)
    if not record.get("declared"):
        raise ValueError(
            "The study design is not declared. Name the `obs` columns of the image and the patient first: "
            'nl.pp.setup(data, library_key="image", patient_key="patient")'
        )
    return Design(**{field.name: record[field.name] for field in fields(Design) if field.name in record})
