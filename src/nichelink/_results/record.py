"""What all records have in common, and their form in ``uns``."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from nichelink import __version__
from nichelink._results.design import FORMAT_VERSION, Design
from nichelink._results.frames import as_categorical

Stored = TypeVar("Stored")

_DISTANCE_SETTINGS = ("microns_per_unit", "spatial_key", "coordinate_system")


@dataclass(frozen=True, kw_only=True)
class Record:
    """A tool's result. Each tool has a subclass, whose `params` hold the arguments that shaped the result.

    An argument that an earlier format did not store is None.
    """

    tool: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings of the other names that the tool writes beside its key."""
    needs_images: ClassVar[bool] = False
    """Whether the result is void once other cells share an image, or distances change."""
    needs_patients: ClassVar[bool] = False
    """Whether it is void once other rows share a patient, or distances change."""

    version: str = __version__
    design: Design | None = None
    """The design under which the tool ran. Writing fills it in."""
    wrote: list[str] = field(default_factory=list)
    """The entries that belong to the result, such as ``"obs/rcn"``. Writing fills it in."""

    def changed_setting(self, design: Design | None) -> str | None:
        """Return the argument of `pp.setup` whose change has made this result void, if there is one."""
        if self.design is None or design is None:
            return None
        settings: list[str] = []
        if self.needs_images:
            settings += ["library_key", "patient_key"]
        if self.needs_patients:
            settings += ["patient_key"] if self.design.patient_key else ["patient_key", "library_key"]
        # A result made without a unit has measured no distance.
        if settings and self.design.microns_per_unit is not None:
            settings += _DISTANCE_SETTINGS
        return next((name for name in settings if getattr(self.design, name) != getattr(design, name)), None)


def encode(record: Record) -> dict[str, Any]:
    """Return a record's entry for ``uns``, in forms that survive h5ad, zarr and SpatialData."""
    return {"tool": record.tool, "format_version": FORMAT_VERSION, **_storable(record)}


def _storable(value: Any) -> Any:
    if is_dataclass(value):
        given = {each.name: getattr(value, each.name) for each in fields(value)}
        return {name: _storable(item) for name, item in given.items() if item is not None}
    if isinstance(value, pd.DataFrame):
        # Text becomes categorical, the one form that keeps missing values in every format and pandas version.
        columns = {
            name: as_categorical(values)
            if pd.api.types.is_string_dtype(values.dtype)
            else values.reset_index(drop=True)
            for name, values in value.items()
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(len(value)))
    if isinstance(value, list | tuple):
        is_text = len(value) > 0 and isinstance(value[0], str)
        return np.array(value, dtype=object if is_text else None)
    return value


def decode(kind: type[Stored], entry: Mapping[str, Any]) -> Stored:
    """Rebuild a record, or one of its parts, from an entry of the current format."""
    values = {}
    for name, (hint, may_be_none) in _field_types(cast(Any, kind)).items():
        if name in entry:
            values[name] = _restored(entry[name], hint)
        elif may_be_none:
            values[name] = None
    return kind(**values)


@cache
def _field_types(kind: Any) -> dict[str, tuple[Any, bool]]:
    """Return each field's first type, and whether it may be None instead."""
    hints = get_type_hints(kind)
    types = {}
    for each in fields(kind):
        hint = hints[each.name]
        options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        types[each.name] = (options[0], NoneType in options)
    return types


def _restored(value: Any, hint: Any) -> Any:
    """Undo what saving does: lists come back as arrays, and numbers as NumPy's."""
    if isinstance(hint, type) and is_dataclass(hint):
        return decode(hint, value)
    if get_origin(hint) is list:
        return np.asarray(value).tolist()
    if isinstance(value, np.generic):
        return value.item()
    return value
