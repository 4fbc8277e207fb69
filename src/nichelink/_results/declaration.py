"""A call of `pp.setup`, and how it changes what a table has recorded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

from nichelink._results.design import Design
from nichelink._utils.checks import require_positive


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The arguments of `pp.setup`. Those left out keep their recorded values."""

    library_key: str | None
    patient_key: str | None
    batch_key: str | EllipsisType | None
    microns_per_unit: float | None
    spatial_key: str | EllipsisType
    coordinate_system: str | EllipsisType | None

    def __post_init__(self) -> None:
        if self.microns_per_unit is not None:
            require_positive("microns_per_unit", self.microns_per_unit)
        if isinstance(self.spatial_key, str) and isinstance(self.coordinate_system, str):
            raise ValueError(
                "Positions come either from the table, by `spatial_key`, or from a SpatialData's elements, by "
                "`coordinate_system`. Pass only one of them."
            )

    def applied_to(self, known: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
        """Return the new ``uns`` entry of a table that has this entry and these ``obs`` columns."""
        known_batch = known.get("batch_key") if known.get("batch_key") in columns else None
        key, system = known.get("spatial_key", "spatial"), known.get("coordinate_system")
        is_chosen = known.get("spatial_key_is_chosen")
        # Choosing one source of positions gives up the other.
        if self.spatial_key is not ...:
            key, system, is_chosen = self.spatial_key, None, True
        elif self.coordinate_system is not ...:
            system = self.coordinate_system
        design = Design(
            library_key=self.library_key,
            patient_key=self.patient_key,
            batch_key=known_batch if self.batch_key is ... else self.batch_key,
            microns_per_unit=self._unit(known, key, system),
            spatial_key=key,
            coordinate_system=system,
            spatial_key_is_chosen=is_chosen,
        )
        return design.record() | {name: known[name] for name in ("read_in_microns",) if name in known}

    def _unit(self, known: Mapping[str, Any], key: str, system: str | None) -> float | None:
        """Return the µm per unit: the one given, or else the one known for the same coordinates."""
        given = self.microns_per_unit
        if known.get("read_in_microns") and key == "spatial" and system is None:
            if given not in (None, 1):
                raise ValueError(
                    f"The reader has already put obsm['spatial'] in µm, so `microns_per_unit={given:g}` would "
                    "scale it a second time. Leave it out."
                )
            return 1.0
        if given is not None:
            return float(given)
        are_same = (key, system) == (known.get("spatial_key", "spatial"), known.get("coordinate_system"))
        return known.get("microns_per_unit") if are_same else None
