"""Cell labels from rules on marker calls."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nichelink._data.calls import read_calls
from nichelink._results.frames import frame
from nichelink._results.keys import check_key
from nichelink._results.preparation import PhenotypeParams, PhenotypeRecord
from nichelink._results.tables import table_of
from nichelink._results.writing import write
from nichelink._utils.checks import as_list, listing, warn
from nichelink._utils.names import matches, position
from nichelink._utils.types import Data

_SIGNS = {"+": True, "⁺": True, "-": False, "−": False, "–": False, "⁻": False}


def phenotype(
    data: Data,
    rules: Mapping[str, str | Sequence[str]],
    *,
    exclusive: bool = True,
    table_key: str | None = None,
    key_added: str = "phenotype",
    copy: bool = False,
) -> "Data | None":
    """Label cells by rules on their marker calls.

    Parameters
    ----------
    data
        A cell table with calls in ``layers["positive"]``.
    rules
        Per label, the markers that must be positive and negative, such as ``"CD3+ CD8+ PD-1-"``, or a list of such
        rules of which any may hold. The letter case and punctuation of a marker's name don't matter.
    exclusive
        Give each cell the first label that fits, or none. If False, give it all that fit.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``obs[key_added]`` or, if not `exclusive`, a boolean table to ``obsm[key_added]``.
    The rules go to ``uns[key_added]``.

    Examples
    --------
    >>> nl.pp.phenotype(cells, {"CD8 T": "CD3+ CD8+", "Other T": "CD3+", "Tumor": "PanCK+ PD-L1-"})
    >>> list(cells.obs["phenotype"].cat.categories)
    ['CD8 T', 'Other T', 'Tumor']
    """
    adata = table_of(data, table_key)
    check_key(data, table_key, key_added, PhenotypeRecord)
    if not isinstance(rules, Mapping) or not rules:
        raise ValueError('`rules` must give a rule for each label, such as {"CD8 T": "CD3+ CD8+"}.')
    names = list(map(str, rules))
    listed = [(i, rule) for i, given in enumerate(rules.values()) for rule in as_list(given)]
    parsed = [(i, parse_rule(rule, list(adata.var_names))) for i, rule in listed]
    columns = sorted({column for _, terms in parsed for column in terms})
    calls = dict(zip(columns, read_calls(adata, columns).T.copy(), strict=True))
    fits = np.zeros((len(names), adata.n_obs), bool)
    for i, terms in parsed:
        fits[i] |= np.logical_and.reduce([calls[column] == wanted for column, wanted in terms.items()])

    labels, obsm = None, {}
    if exclusive:
        codes = np.full(adata.n_obs, -1, np.int32)
        for i in reversed(range(len(names))):
            codes[fits[i]] = i
        labels = pd.Categorical.from_codes(codes, names)
        if hidden := [
            name for name, fit, n in zip(names, fits, labels.value_counts(), strict=True) if fit.any() and not n
        ]:
            warn(f"Earlier rules take every cell that fits {listing(hidden)}. Put the more specific rules first.")
    else:
        obsm[key_added] = frame(fits.T, names, adata.obs_names)
    table = pd.DataFrame([(names[i], rule) for i, rule in listed], columns=["label", "rule"])
    record = PhenotypeRecord(params=PhenotypeParams(exclusive=exclusive), rules=table)
    # A column of `obs` would hide overlapping labels of the same name, so that name is freed either way.
    return write(data, table_key, key_added, record, copy=copy, obs={key_added: labels}, obsm=obsm)


def parse_rule(rule: str, markers: list[str]) -> dict[int, bool]:
    """Return what a rule demands of each marker, by the marker's position.

    A hyphen may be part of a name or a sign, so the longest name that is a marker wins: ``PD-1-`` is PD-1, negative.
    So may a plus, as in the cocktail ``CK+SOX10``, but only where the name is spelled as the marker's is.
    """
    spelled = {marker.casefold() for marker in markers}
    terms: dict[int, bool] = {}
    rest = rule.strip()
    while rest or not terms:
        ends = [i for i, character in enumerate(rest) if i and character in _SIGNS]
        # A sign before a space or another marker's name ends the term, so a loosely spelled name can't reach past it.
        last = next((i for i in ends if _SIGNS[rest[i]] or not rest[i + 1 : i + 2].isalnum()), None)
        names = {i: rest[:i].strip() for i in ends}
        fitting = [
            i
            for i, name in names.items()
            if name.casefold() in spelled or ((last is None or i <= last) and matches(name, markers))
        ]
        end = max(fitting, default=last)
        if end is None:
            raise ValueError(f"In the rule {rule!r}, each marker must end in + or -, as in 'CD3+ CD8- PD-1+'.")
        marker = position(rest[:end].strip(), markers, f"the markers, for the rule {rule!r}")
        if terms.setdefault(marker, _SIGNS[rest[end]]) != _SIGNS[rest[end]]:
            raise ValueError(f"The rule {rule!r} wants {markers[marker]!r} both positive and negative. Remove one.")
        rest = re.sub(r"^[\s,&/]+", "", rest[end + 1 :])
    return terms
