"""Which fit a table's RCNs came from. RCN1 of one fit has nothing to do with RCN1 of another.

``uns`` is lost when tables are joined, so each row says so itself, in ``obs[f"{key}_fit"]``. For a cell, that column
also keeps the RCN's number, whatever the user has named it since.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from nichelink._results.rcn import RcnRecord
from nichelink._results.reading import stored_record
from nichelink._results.tables import TableLike
from nichelink._utils.checks import listing
from nichelink._utils.groups import cross_counts
from nichelink._utils.types import Array

FIT_SUFFIX = "_fit"

_NUMBERED = re.compile(r"\bRCN\d+\b")
_FIT = re.compile(r"(?:(?P<rcn>RCN\d+) of )?(?P<fit>fit [0-9a-f]{8})")


def rcn_names(n: int) -> list[str]:
    """Name the RCNs by their numbers."""
    return [f"RCN{i + 1}" for i in range(n)]


def fit_of(record: RcnRecord) -> str:
    """Name a fit after its centroids."""
    centroids = np.ascontiguousarray(record.centroids, "<f8")
    return f"fit {hashlib.sha256(centroids.tobytes()).hexdigest()[:8]}"


def fit_column(codes: Array, record: RcnRecord) -> pd.Categorical:
    """Return each cell's RCN and fit, such as ``RCN2 of fit 3fa9c2d1``."""
    fit = fit_of(record)
    return pd.Categorical.from_codes(codes, [f"{name} of {fit}" for name in rcn_names(len(record.centroids))])


def _read_fit_column(table: TableLike, key: str) -> tuple[Array, list[re.Match[str]]] | None:
    """Return the codes of the column beside a key, and its parsed levels, or None if there is none of ours."""
    if key + FIT_SUFFIX not in table.obs:
        return None
    values = table.obs[key + FIT_SUFFIX]
    if pd.api.types.is_numeric_dtype(values):
        return None
    levels = pd.Categorical(values)
    parsed = [match for level in levels.categories if (match := _FIT.fullmatch(str(level)))]
    return (levels.codes, parsed) if 0 < len(parsed) == len(levels.categories) else None


def fits_under(table: TableLike, key: str) -> set[str]:
    """Return the fits behind a column of RCNs. Labels that are the user's own have none."""
    if (found := _read_fit_column(table, key)) is None:
        record = stored_record(table, key)
        return {fit_of(record)} if isinstance(record, RcnRecord) else set()
    codes, levels = found
    if len({level["fit"] for level in levels}) == 1:
        return {levels[0]["fit"]}
    return {levels[code]["fit"] for code in pd.unique(codes) if code >= 0}


def keys_with_fits(table: TableLike) -> list[str]:
    """Return the keys of the RCNs whose fit the rows record."""
    keys = [str(name).removesuffix(FIT_SUFFIX) for name in table.obs.columns if str(name).endswith(FIT_SUFFIX)]
    return [key for key in keys if _read_fit_column(table, key) is not None]


def fits_of_rows(table: TableLike, key: str, rows: Array) -> pd.Categorical:
    """Return the fit alone for some rows, to carry it over to their regions."""
    with_numbers = table.obs[key + FIT_SUFFIX].iloc[rows].astype(object)
    return pd.Categorical(with_numbers.map(lambda text: text.rpartition(" of ")[2], na_action="ignore"))


def has_numbered_rcn(names: Iterable[object]) -> bool:
    """Tell whether any name refers to an RCN by its number. Names that the user gave mean the same in every fit."""
    return any(_NUMBERED.search(str(name)) for name in names)


def require_one_fit(key: str, fits: Collection[str], names: Iterable[object]) -> None:
    """Refuse to match the RCNs of several fits by their numbers."""
    if len(fits) > 1 and has_numbered_rcn(names):
        raise ValueError(
            f"The RCNs in {key!r} were fitted separately ({listing(sorted(fits))}), so one number stands for "
            "different niches. Run nl.tl.rcn on all the cells together, or pass one fit to the others with "
            "nl.tl.transfer, and then make any features again."
        )


def current_names(table: TableLike, key: str, record: RcnRecord) -> list[str]:
    """Return what the user now calls each RCN. Several that were merged share a name."""
    numbered = rcn_names(len(record.centroids))
    if key not in table.obs:
        return numbered
    given = pd.Categorical(table.obs[key])
    names = [str(name) for name in given.categories]
    if (found := _read_fit_column(table, key)) is None:
        # Cells of format 1 don't record their number, so only renaming in place can be followed.
        is_renamed = len(names) == len(numbered) and set(names) != set(numbered)
        return names if is_renamed else numbered

    codes, levels = found
    known = (codes >= 0) & (given.codes >= 0)
    overlap = cross_counts(codes[known], len(levels), given.codes[known], max(1, len(names)))
    renamed = {
        level["rcn"]: names[counts.argmax()]
        for level, counts in zip(levels, overlap, strict=True)
        if counts.any() and level["fit"] == fit_of(record)
    }
    return [renamed.get(name, name) for name in numbered]


def distinct_names(table: TableLike, key: str, record: RcnRecord) -> list[str]:
    """Return the current names, with its number after each that is shared."""
    names = current_names(table, key, record)
    n_sharing = Counter(names)
    numbered = rcn_names(len(names))
    return [f"{name} ({number})" if n_sharing[name] > 1 else name for name, number in zip(names, numbered, strict=True)]
