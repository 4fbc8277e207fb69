"""Turn a column of text into numbers, calls or labels."""

import re
import string
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nichelink._tables.decimals import GROUPED, are_lists
from nichelink._utils.checks import listing, warn
from nichelink._utils.missing import MISSING
from nichelink._utils.types import Array

Kind = Literal["float32", "float64", "call", "text", "auto", "float32 or text"]
"""``"auto"`` gives numbers or booleans where every value is one, and text otherwise."""

PLAIN_TYPES: dict[Kind, pa.DataType] = {
    "float32": pa.float32(),
    "float64": pa.float64(),
    "call": pa.bool_(),
    "text": pa.dictionary(pa.int32(), pa.string()),
    "auto": pa.string(),  # Only the spelling tells the id 007 from a number.
    "float32 or text": pa.float32(),
}
"""What each kind may be parsed to before `convert` sees it."""

YES, NO = ["true", "yes", "positive", "pos", "+"], ["false", "no", "negative", "neg", "-"]

_MISSING = pa.array(MISSING)
_VALUES_SEEN_FOR_LISTS = 300
_SORTED_DIGITS = 12
_PROBED_VALUES = 20
# The other letters spell 1e5, NaN and infinity.
_NEVER_IN_A_NUMBER = re.compile(r"[b-dghj-mo-su-xz_:/]|\d-", re.IGNORECASE)
_PLAIN_NUMBER = r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?"
_CODE = r"^\s*(0\d+|\d+[eE]\d+|\d{16,}(\.0)?)\s*$"
_LEAST_OF_LENGTH = np.array([0, 0, *10.0 ** np.arange(1, 15), np.nan])
"""The least number that has 0, 1, 2... digits and no leading zero. None will do for 16, which is a code."""
_PLAIN_CALLS = {"0", "1", "true", "false", "True", "False", "TRUE", "FALSE", None}
_LEAST_SHARE_OF_IDS = 0.9
_LEVELS_PER_WORD = 8
_MOST_LEVELS_COMPARED = 10_000
_AS_USUALLY_TYPED = {ord("\N{NO-BREAK SPACE}"): " "} | {
    ord(letter) + ord("\N{FULLWIDTH DIGIT ZERO}") - ord("0"): letter for letter in string.ascii_letters + string.digits
}


class BadValueError(ValueError):
    """A value that its column can't hold."""


class NotANumberError(BadValueError):
    """Text where a number belongs."""


def is_text(values: Any) -> bool:
    """Tell whether a column that has been read holds labels or ids."""
    return values.dtype.kind == "O"


def warn_if_nearly_numbers(values: Any, name: str, *, may_be_marker: bool = False) -> None:
    """Tell the user when a few words have made a column of numbers text."""
    if not is_text(values):
        return
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    levels = pa.array(values.dtype.categories if is_categorical else values, pa.string(), from_pandas=True).drop_null()
    is_number = pc.match_substring_regex(levels, f"^{_PLAIN_NUMBER}$")
    numbers = levels.filter(is_number)
    if len(numbers) in (0, len(levels)):
        return
    words = levels.filter(pc.invert(is_number)).unique()
    # A few codes, such as the stages 2, 3 and 4a, are rightly text.
    has_fractions = pc.any(pc.match_substring(numbers, ".")).as_py()
    if may_be_marker or has_fractions or _LEVELS_PER_WORD * len(words) <= len(words) + len(numbers):
        words = words.take(_natural_order(words)).to_pylist()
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
        return column if column.type == dtype else column.cast(dtype, safe=False)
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
    if column.type == pa.bool_():
        return column
    if not pa.types.is_string(column.type):
        numbers = _numbers(column, "float32", decimal)
        return pc.if_else(pc.is_nan(numbers), None, pc.greater(numbers, 0))
    if _PLAIN_CALLS.issuperset(column[:_PROBED_VALUES].to_pylist()):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.bool_())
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
    if could_be_numbers and (numbers := _numbers_unless_codes(column, decimal)) is not None:
        return numbers
    if _are_true_or_false(column[:_PROBED_VALUES]) and _are_true_or_false(column):
        return pc.equal(pc.utf8_lower(_tidy(column)), "true")
    return convert(column, "text", decimal)


def _numbers_unless_codes(column: pa.Array, decimal: str | None) -> "pa.Array | None":
    """Return None for words, and for what only looks like numbers, such as the list 9,10."""
    if decimal != "." and (are_lists(column[:_VALUES_SEEN_FOR_LISTS].drop_null().to_pylist()) or _has_code(column)):
        return None
    try:
        numbers = _numbers(column, "float64", decimal)
    except NotANumberError:
        return None
    # The search for codes is slower than the parsing, so it skips fractions and plainly written integers.
    values = numbers.to_numpy(zero_copy_only=False)
    is_whole = values == np.floor(values)
    if not is_whole.any():
        return numbers
    whole = column if is_whole.all() else column.filter(is_whole)
    least = _LEAST_OF_LENGTH.take(pc.binary_length(whole).to_numpy(), mode="clip")
    is_plain = pc.ascii_is_decimal(whole).to_numpy(zero_copy_only=False) & (values[is_whole] >= least)
    return numbers if is_plain.all() or not _has_code(whole.filter(~is_plain)) else None


def _has_code(column: pa.Array) -> bool:
    """Find ids such as 007 and 1E5, or one too long for a float."""
    return bool(pc.any(pc.match_substring_regex(column, _CODE)).as_py())


def _are_true_or_false(column: pa.Array) -> bool:
    return set(pc.utf8_lower(_tidy(column.unique())).to_pylist()) <= {"true", "false", None}


def _text(column: pa.Array) -> pa.Array:
    encoded = column if column.type == PLAIN_TYPES["text"] else column.cast(pa.string()).dictionary_encode()
    labels = encoded.dictionary
    if not pc.all(pc.string_is_ascii(labels), min_count=0).as_py():
        labels = pa.array(list(map(plain_label, labels.to_pylist())), pa.string())
    tidy = _tidy(labels)
    if tidy.equals(encoded.dictionary):
        return encoded
    tidy = tidy.dictionary_encode()
    return pa.DictionaryArray.from_arrays(tidy.indices.take(encoded.indices), tidy.dictionary)


def convert(column: pa.Array, kind: Kind, decimal: str | None) -> pa.Array:
    """Convert one batch of a column."""
    if kind == "text":
        return _text(column)
    if kind == "call":
        return _calls(column, decimal)
    if kind == "auto":
        return _auto(column, decimal)
    if kind == "float32 or text":
        try:
            return _numbers(column, "float32", decimal)
        except NotANumberError:
            return _text(column)
    return _measurements(column, kind, decimal)


def _types(batches: Sequence[pa.Array]) -> set[pa.DataType]:
    return {batch.type for batch in batches if batch.null_count < len(batch)}


def is_partly_text(batches: Sequence[pa.Array]) -> bool:
    """Tell whether a column's batches were converted to types that only text can hold together."""
    types = _types(batches)
    return len(types) > 1 and not all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in types)


def join(
    batches: Sequence[pa.Array], kind: Kind, *, may_be_ids: bool = False
) -> "Array | pd.api.extensions.ExtensionArray":
    """Join converted batches into one NumPy or pandas array."""
    types = _types(batches) or {batches[0].type}
    if len(types) > 1:
        common: Kind = "text" if is_partly_text(batches) else "float64"
        batches = [convert(batch, common, ".") for batch in batches]
        types = {batches[0].type}
    (dtype,) = types
    column = pa.chunked_array(
        [batch if batch.type == dtype else pa.nulls(len(batch), dtype) for batch in batches], dtype
    )
    if pa.types.is_dictionary(dtype):
        if may_be_ids and _names_each_row(column):
            return column.cast(pa.string()).to_pandas(deduplicate_objects=False).values
        return _labels(column.unify_dictionaries().combine_chunks())
    if dtype == pa.bool_() and column.null_count:
        return column.cast("float32").to_numpy() if kind == "call" else pd.array(column.to_pandas(), "boolean")
    values = np.require(column.to_numpy(), requirements="W")
    is_whole = (
        kind == "auto" and values.dtype.kind == "f" and _are_whole(values[:_PROBED_VALUES]) and _are_whole(values)
    )
    return values.astype(np.int64) if is_whole else values


def _are_whole(values: Array) -> bool:
    return bool((np.abs(values) < 2**53).all() and (values == values.round()).all())


def _names_each_row(column: pa.ChunkedArray) -> bool:
    """Tell whether there are so many labels that sorting them into categories would take long and save nothing."""
    n_labels = sum(len(batch.dictionary) for batch in column.chunks)
    return n_labels > max(_MOST_LEVELS_COMPARED, _LEAST_SHARE_OF_IDS * len(column))


def _natural_order(names: pa.Array) -> pa.Array:
    """Return the order that puts P2 before P10."""
    # Each run of digits is padded to one length, behind a character that sorts before any other.
    padded = pc.replace_substring_regex(names, "[0-9]+", "\x01" + "0" * _SORTED_DIGITS + r"\0")
    keys = pc.replace_substring_regex(padded, f"\x010*([0-9]{{{_SORTED_DIGITS}}})", "\x01" + r"\1")
    return pc.sort_indices(keys)


def _labels(column: pa.DictionaryArray) -> pd.Categorical:
    """Return the labels that occur, in their natural order."""
    used = column.indices.unique().drop_null()
    names = column.dictionary.take(used)
    order = _natural_order(names) if len(names) > 1 else np.arange(len(names))
    new_code = np.full(len(column.dictionary) + 1, -1, np.int32)
    new_code[used.take(order).to_numpy()] = np.arange(len(used))
    codes = new_code[column.indices.fill_null(-1).to_numpy()]
    return pd.Categorical.from_codes(codes, pd.Index(names.take(order).to_pandas()), validate=False)
