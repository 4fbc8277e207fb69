"""Turn a column of text into numbers, calls or labels."""

import re
import string
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nichelink._tables.decimals import GROUPED, are_lists
from nichelink._utils.checks import listing, warn
from nichelink._utils.missing import MISSING
from nichelink._utils.types import Array

Kind = Literal["float32", "float64", "call", "text", "auto"]
"""``"auto"`` gives numbers or booleans where every value is one, and text otherwise."""

YES, NO = ["true", "yes", "positive", "pos", "+"], ["false", "no", "negative", "neg", "-"]

_MISSING = pa.array(MISSING)
_VALUES_SEEN_FOR_LISTS = 300
_SORTED_DIGITS = 12
_PROBED_VALUES = 20
# The other letters spell 1e5, NaN and infinity.
_NEVER_IN_A_NUMBER = re.compile(r"[b-dghj-mo-su-xz_:/]|\d-", re.IGNORECASE)
_PLAIN_NUMBER = r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?"
_LEVELS_PER_WORD = 8
_MOST_LEVELS_COMPARED = 10_000
_AS_USUALLY_TYPED = {ord("\N{NO-BREAK SPACE}"): " "} | {
    ord(letter) + ord("\N{FULLWIDTH DIGIT ZERO}") - ord("0"): letter for letter in string.ascii_letters + string.digits
}


class BadValueError(ValueError):
    """A value that its column can't hold."""


class NotANumberError(BadValueError):
    """Text where a number belongs."""


def warn_if_nearly_numbers(values: Any, name: str, *, may_be_marker: bool = False) -> None:
    """Tell the user when a few words have made a column of numbers text."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = values.dtype.categories
        is_number = levels.str.fullmatch(_PLAIN_NUMBER)
        words, numbers = levels[~is_number], levels[is_number]
        if words.empty or numbers.empty:
            return
        # A few codes, such as the stages 2, 3 and 4a, are rightly text.
        has_fractions = numbers.str.contains(".", regex=False).any()
        if may_be_marker or has_fractions or _LEVELS_PER_WORD * len(words) <= len(levels):
            warn(f"{name!r} is read as text, because of {listing(words)}. If it holds numbers, correct those.")


def unclear_mark(value: str) -> str:
    """Say that a number such as 1,234 can be read in two ways."""
    return (
        f"the {'comma' if ',' in value else 'point'} in {value!r} could mark decimals or thousands. "
        "Save the file with decimal points and no thousands separator"
    )


def plain_label(label: str) -> str:
    """Drop what can hardly be seen: no-break spaces, full-width letters and digits, and macOS's separate accents."""
    return unicodedata.normalize("NFC", label).translate(_AS_USUALLY_TYPED)


def warn_if_spelled_twice(labels: pd.Categorical, name: str) -> None:
    """Tell the user of labels such as "Tumor" and "TUMOR", which stay apart since ids may differ in just that."""
    if len(labels.categories) > _MOST_LEVELS_COMPARED:
        return
    first: dict[str, str] = {}
    for label in map(str, labels.categories):
        if (other := first.setdefault(_as_typed(label), label)) != label:
            warn(f"{name!r} has both {other!r} and {label!r}, which are kept apart. If they are one, correct them.")
            return


def _as_typed(label: str) -> str:
    """Drop what differs between two typings of one label: letter case and width, and a full stop."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def one_spelling(values: pd.Series) -> pd.Series:
    """Make one class of "Responder" and "responder"."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return values
    usual: dict[str, str] = {}
    for text in values.value_counts().index:
        usual.setdefault(_as_typed(text), text)
    respelled = {text: usual[_as_typed(text)] for text in values.cat.categories}
    if all(old == new for old, new in respelled.items()):
        return values
    return values.astype(object).map(respelled).astype(values.dtype).cat.remove_unused_categories()


def _tidy(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.is_in(text, _MISSING), None, text)


def _numbers(column: pa.Array, dtype: str, decimal: str | None) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column.cast(dtype, safe=False)
    if decimal == ".":
        try:
            return column.cast(dtype)
        except pa.ArrowInvalid:
            pass  # Some value needs the slower cleaning below.
    text = _tidy(column)
    clean = pc.replace_substring(pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), " *%$", ""), "−", "-")
    mark = decimal or _own_mark(clean)
    separators = " '" + ("," if mark == "." else ".")
    grouped = pc.match_substring_regex(clean, GROUPED.format(separators, mark))
    clean = pc.if_else(grouped, pc.replace_substring_regex(clean, f"[{separators}]", ""), clean)
    clean = pc.replace_substring(clean, mark, ".")
    try:
        return clean.cast(dtype)
    except pa.ArrowInvalid:
        bad = pd.to_numeric(clean.to_pandas(), errors="coerce").isna().to_numpy() & clean.is_valid().to_numpy(False)
        raise NotANumberError(f"{text[int(bad.argmax())].as_py()!r} is not a number. Correct it") from None


def _own_mark(column: pa.Array) -> str:
    """Return the decimal mark that a column shows, in a file whose first rows show none."""
    unclear = pc.match_substring_regex(column, r"^-?[1-9]\d{0,2}[.,]\d{3}$")
    for mark in ",.":
        if pc.any(pc.and_not(pc.match_substring_regex(column, rf"^-?\d+[{mark}]\d+$"), unclear)).as_py():
            return mark
    if pc.any(unclear).as_py() and not pc.any(pc.match_substring_regex(column, r"\pL")).as_py():
        raise BadValueError(unclear_mark(column.filter(unclear)[0].as_py()))
    return "."


def _measurements(column: pa.Array, dtype: str, decimal: str | None) -> pa.Array:
    """Read a column that must hold numbers. Its commas can't be lists, even if the other columns have points."""
    try:
        return _numbers(column, dtype, decimal)
    except NotANumberError:
        if pc.any(pc.match_substring(column, ".")).as_py():
            raise
        return _numbers(column, dtype, None)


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
    # Failing to parse is slow, so the first values decide whether the whole column is tried.
    first = (column.drop_null() if column.null_count else column)[:_PROBED_VALUES].to_pylist()
    could_be_numbers = not any(
        _NEVER_IN_A_NUMBER.search(value) and value.strip() not in MISSING for value in set(first)
    )
    if could_be_numbers and not _are_codes(column, decimal):
        try:
            return _numbers(column, "float64", decimal)
        except NotANumberError:
            pass
    if _are_true_or_false(column[:_PROBED_VALUES]) and _are_true_or_false(column):
        return pc.equal(pc.utf8_lower(_tidy(column)), "true")
    return convert(column, "text", decimal)


def _are_codes(column: pa.Array, decimal: str | None) -> bool:
    """Tell whether values only look like numbers: the list 9,10, the ids 007 and 1E5, or one too long for a float."""
    if decimal != "." and are_lists(column[:_VALUES_SEEN_FOR_LISTS].drop_null().to_pylist()):
        return True
    return bool(pc.any(pc.match_substring_regex(column, r"^\s*(0\d+|\d+[eE]\d+|\d{16,}(\.0)?)\s*$")).as_py())


def _are_true_or_false(column: pa.Array) -> bool:
    return set(pc.utf8_lower(_tidy(column.unique())).to_pylist()) <= {"true", "false", None}


def convert(column: pa.Array, kind: Kind, decimal: str | None) -> pa.Array:
    """Convert one batch of a column."""
    if kind == "text":
        encoded = column.cast(pa.string()).dictionary_encode()
        labels = encoded.dictionary
        if not pc.all(pc.string_is_ascii(labels), min_count=0).as_py():
            labels = pa.array(list(map(plain_label, labels.to_pylist())), pa.string())
        tidy = _tidy(labels).dictionary_encode()
        return pa.DictionaryArray.from_arrays(tidy.indices.take(encoded.indices), tidy.dictionary)
    if kind == "call":
        return _calls(column, decimal)
    return _auto(column, decimal) if kind == "auto" else _measurements(column, kind, decimal)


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
        return _labels(column.unify_dictionaries().combine_chunks())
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


def _labels(column: pa.DictionaryArray) -> pd.Categorical:
    """Return the labels that occur, in an order that puts P2 before P10."""
    used = column.indices.unique().drop_null()
    names = column.dictionary.take(used)
    # Each run of digits is padded to one length, behind a character that sorts before any other.
    padded = pc.replace_substring_regex(names, "[0-9]+", "\x01" + "0" * _SORTED_DIGITS + r"\0")
    keys = pc.replace_substring_regex(padded, f"\x010*([0-9]{{{_SORTED_DIGITS}}})", "\x01" + r"\1")
    order = pc.sort_indices(keys)
    new_code = np.full(len(column.dictionary) + 1, -1, np.int32)
    new_code[used.take(order).to_numpy()] = np.arange(len(used))
    codes = new_code[column.indices.fill_null(-1).to_numpy()]
    return pd.Categorical.from_codes(codes, pd.Index(names.take(order).to_pandas()))
