"""Which keys a tool may write."""

import re
from collections.abc import Iterable

from anndata import AnnData

from nichelink._results.design import STUDY_KEY, recorded
from nichelink._results.reading import stored_records
from nichelink._results.record import Record
from nichelink._results.tables import is_spatialdata, table_of
from nichelink._utils.types import Data

_KEY = re.compile(r"(?!__)\w[\w.-]*")


def check_key(data: Data, table_key: str | None, key: str, kind: type[Record], reads: Iterable[object] = ()) -> None:
    """Refuse a `key_added` that could not be saved, or under which the tool would replace something that is needed.

    `reads` holds the call's arguments that may name one of the table's entries.
    """
    if not isinstance(key, str) or not _KEY.fullmatch(key) or key == "_index":
        raise ValueError(f"`key_added` can't be saved as {key!r}. Use only letters, digits, '_', '-' and '.'.")
    names = {key, *(key + suffix for suffix in kind.suffixes)}
    inputs = {name for name in reads if isinstance(name, str)}
    _refuse(names & inputs, "is an input of this call, which its result would replace")
    if not isinstance(data, AnnData) and not is_spatialdata(data):
        return  # a list of stores, which is never written to

    adata = table_of(data, table_key)
    settings = {**recorded(adata), **adata.uns.get("spatialdata_attrs", {})}
    reserved = {STUDY_KEY, "spatial", "spatialdata_attrs"}
    reserved |= {value for name, value in settings.items() if name.endswith("_key")}
    _refuse(names & reserved, "is part of the study's design or coordinates")
    for other, record in stored_records(adata).items():
        owned = {path.partition("/")[2] for path in record.wrote}
        if other == key:
            _refuse(owned & (inputs | reserved), f"is in use, and would go with the earlier result {key!r}")
        else:
            _refuse(names & owned, f"belongs to the result {other!r}")
    if is_spatialdata(data):
        for other in (*adata.obs.columns, *adata.obsm, *adata.uns):
            if other != key and other.casefold() == key.casefold():
                raise ValueError(f"SpatialData can't save {key!r} beside {other!r}. Choose another `key_added`.")


def _refuse(names: set[str], cause: str) -> None:
    if names:
        raise ValueError(f"{min(names)!r} {cause}. Choose another `key_added`.")
