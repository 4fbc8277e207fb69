"""Which keys a tool may write."""

import re

from anndata import AnnData

from nichelink._results.design import STUDY_KEY, recorded
from nichelink._results.tables import is_spatialdata, table_of
from nichelink._utils.types import Data

_KEY = re.compile(r"(?!__)\w[\w.-]*")


def check_key(data: Data, table_key: str | None, key: str) -> None:
    """Refuse a `key_added` that could not be saved, or that would overwrite the design or the coordinates."""
    if not isinstance(key, str) or not _KEY.fullmatch(key) or key == "_index":
        raise ValueError(f"`key_added` can't be saved as {key!r}. Use only letters, digits, '_', '-' and '.'.")
    if not isinstance(data, AnnData) and not is_spatialdata(data):
        return  # a list of stores, which is never written to
    adata = table_of(data, table_key)
    design = [value for name, value in recorded(adata).items() if name.endswith("_key")]
    annotation = [value for name, value in adata.uns.get("spatialdata_attrs", {}).items() if name.endswith("_key")]
    if key in (STUDY_KEY, "spatial", "spatialdata_attrs", *design, *annotation):
        raise ValueError(f"{key!r} is part of the study's design or coordinates. Choose another `key_added`.")
    if is_spatialdata(data):
        for other in (*adata.obs.columns, *adata.obsm, *adata.uns):
            if other != key and other.casefold() == key.casefold():
                raise ValueError(f"SpatialData can't save {key!r} beside {other!r}. Choose another `key_added`.")
