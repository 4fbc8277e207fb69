"""Turn a column of text into numbers, calls or labels."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nichelink._utils.checks import listing, warn
from nichelink._utils.missing import MISSING
from nichelink._utils.types import Array

Kind = Literal["float32", "float64", "call", "text", "auto"]
"""``"auto"`` gives numbers or booleans where every value is one, and text otherwise."""

YES, NO = ["true", "yes", "positive", "pos", "+"], ["false", "no", "negative", "neg", "-"]

_DECIMAL = re.compile(r"-?[\d.,]*\d([.,])\d+(?:e[-+]?\d+)?\s*%?", re.IGNORECASE)
_GROUPED = r"^-?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?$"


class BadValueError(ValueError):
    """A value that its column can't hold."""


class NotANumberError(BadValueError):
    """Text where a number belongs."""


def decimal_mark(values: Iterable[str]) -> str | None:
    """Tell from some of a file's values whether it writes 0.5 or 0,5. None means that only 1,234 was seen."""
    votes, unclear = {".": 0, ",": 0}, set()
    for value in values:
        if max(votes.values()) >= 200:
            break
        if match := _DECIMAL.fullmatch(value.strip()):
            if re.match(_GROUPED.format(match[1], "?"), value.strip()):
                unclear.add(match[1])
            else:
                votes[match[1]] += 1
    if votes["."] == votes[","] == 0 and unclear == {","}:
        return None
    return "," if votes[","] > votes["."] else "."


def warn_if_nearly_numbers(values: Any, name: str) -> None:
    """Tell the user when a few words have made a column of numbers text."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = values.dtype.categories
        words = levels[~levels.str.fullmatch(r"[-+\d.,eE]+")]
        # A few codes, such as the stages 2, 3 and 4a, are rightly text.
        if 0 < 8 * len(words) <= len(levels):
            warn(f"{name!r} is read as text, because of {listing(words)}. If it holds numbers, correct those.")


def _tidy(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)


def _numbers(column: pa.Array, dtype: str, decimal: str | None) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column.cast(dtype, safe=False)
    if decimal != ",":
        try:
            return column.cast(dtype)
        except pa.ArrowInvalid:
            pass  # Some value needs the slower cleaning below.
    text = _tidy(column)
    clean = pc.replace_substring(pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), " *%$", ""), "−", "-")
    if decimal is None:
        unclear = pc.match_substring_regex(clean, _GROUPED.format(",", "?"))
        if pc.any(pc.and_not(pc.match_substring_regex(clean, r"^-?\d+,\d+$"), unclear)).as_py():
            clean = pc.replace_substring(clean, ",", ".")
        elif pc.any(unclear).as_py():
            raise BadValueError(
                f"the comma in {text.filter(unclear)[0].as_py()!r} could mark decimals or thousands. "
                "Save the file with decimal points and no thousands separator"
            )
    else:
        separators = " '" + ("," if decimal == "." else ".")
        grouped = pc.match_substring_regex(clean, _GROUPED.format(separators, decimal))
        clean = pc.if_else(grouped, pc.replace_substring_regex(clean, f"[{separators}]", ""), clean)
        clean = pc.replace_substring(clean, decimal, ".")
    try:
        return clean.cast(dtype)
    except pa.ArrowInvalid:
        bad = pd.to_numeric(clean.to_pandas(), errors="coerce").isna().to_numpy() & clean.is_valid().to_numpy(False)
        raise NotANumberError(f"{text[int(bad.argmax())].as_py()!r} is not a number. Correct it") from None


def _calls(column: pa.Array, decimal: str | None) -> pa.Array:
    if not pa.types.is_string(column.type):
        numbers = _numbers(column, "float32", decimal)
        return pc.if_else(pc.is_nan(numbers), None, pc.greater(numbers, 0))
    # A column of calls has few distinct values, so each is read once.
    encoded = column.dictionary_encode()
    words = pc.utf8_lower(_tidy(encoded.dictionary))
    for spellings, number in ((YES, "1"), (NO, "0")):
        words = pc.if_else(pc.is_in(words, pa.array(spellings)), number, words)
    return _calls(_numbers(words, "float32", decimal), decimal).take(encoded.indices)


def _auto(column: pa.Array, decimal: str | None) -> pa.Array:
    if not pa.types.is_string(column.type):
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        return column if numeric or column.type == pa.bool_() else convert(column, "text", decimal)
    # 007 and 1E5 are ids, and so is a number too long for a float.
    if not pc.any(pc.match_substring_regex(column, r"^\s*(0\d+|\d+[eE]\d+|\d{16,})\s*$")).as_py():
        try:
            return _numbers(column, "float64", decimal)
        except NotANumberError:
            pass
    words = pc.utf8_lower(_tidy(column))
    if set(words.unique().to_pylist()) <= {"true", "false", None}:
        return pc.equal(words, "true")
    return convert(column, "text", decimal)


def convert(column: pa.Array, kind: Kind, decimal: str | None) -> pa.Array:
    """Convert one batch of a column."""
    if kind == "text":
        encoded = column.cast(pa.string()).dictionary_encode()
        # A pasted label may have a no-break space, and look just like the typed one.
        tidy = _tidy(pc.replace_substring(encoded.dictionary, "\N{NO-BREAK SPACE}", " ")).dictionary_encode()
        return pa.DictionaryArray.from_arrays(tidy.indices.take(encoded.indices), tidy.dictionary)
    if kind == "call":
        return _calls(column, decimal)
    return _auto(column, decimal) if kind == "auto" else _numbers(column, kind, decimal)


def join(batches: Sequence[pa.Array], kind: Kind) -> "Array | pd.api.extensions.ExtensionArray":
    """Join converted batches into one NumPy or pandas array."""
    types = {batch.type for batch in batches if batch.null_count < len(batch)} or {batches[0].type}
    if len(types) > 1:
        numeric = all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in types)
        batches = [convert(batch, "float64" if numeric else "text", ".") for batch in batches]
        types = {batches[0].type}
    (dtype,) = types
    column = pa.chunked_array(
        [batch if batch.type == dtype else pa.nulls(len(batch), dtype) for batch in batches], dtype
    )
    if pa.types.is_dictionary(dtype):
        labels = column.to_pandas().array
        return labels.set_categories(sorted(labels.unique().dropna(), key=_natural))
    if dtype == pa.bool_() and column.null_count:
        return column.cast("float32").to_numpy() if kind == "call" else pd.array(column.to_pandas(), "boolean")
    values = np.require(column.to_numpy(), requirements="W")
    whole = (
        kind == "auto"
        and values.dtype.kind == "f"
        and (np.abs(values) < 2**53).all()
        and (values == values.round()).all()
    )
    return values.astype(np.int64) if whole else values


def _natural(name: str) -> list[object]:
    """Sort P2 before P10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]
