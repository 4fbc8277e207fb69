"""Tell what the points and commas in a file's numbers mean."""

import re
from collections.abc import Iterable, Sequence

GROUPED = r"^-?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?$"
"""A number with thousands separators, once it is given those and the decimal mark."""

_UNCLEAR = r"-?[1-9]\d{{0,2}}[{0}]\d{{3}}$"
_FRACTION = r"^(?!" + _UNCLEAR + r")-?(?:\d+|\d{{1,3}}(?:[{1}\s']\d{{3}})+)[{0}]\d+(?:[eE][-+]?\d+)? *%?$"
_SHOWS_MARK = {mark: re.compile(_FRACTION.format(mark, other), re.MULTILINE) for mark, other in (".,", ",.")}
_COULD_GROUP = {mark: re.compile("^" + _UNCLEAR.format(mark), re.MULTILINE) for mark in ".,"}
_HUNDREDS = re.compile(r"^\d{2,3}$", re.MULTILINE)
_DECISIVE_LEAD = 3


def decimal_mark(rows: Iterable[Sequence[str]]) -> str | None:
    """Tell from a file's first rows whether it writes 0.5 or 0,5. None means that only the likes of 1,234 were seen."""
    lead_of_points = 0
    has_evidence = is_unclear = False
    # Each column has one vote, so that a column of lists or versions can't outvote the measurements.
    for column in zip(*rows, strict=True):
        text = "\n".join(map(str.strip, column))
        shows_point = "." in text and bool(_SHOWS_MARK["."].search(text))
        shows_comma = "," in text and bool(_SHOWS_MARK[","].search(text)) and not are_lists(column)
        lead_of_points += shows_point - shows_comma
        has_evidence |= shows_point or shows_comma
        if abs(lead_of_points) >= _DECISIVE_LEAD:
            break
        is_unclear |= "," in text and bool(_COULD_GROUP[","].search(text))
        # Values rounded to three decimals are common, but not with a bare 99 among them.
        is_unclear |= "." in text and bool(_COULD_GROUP["."].search(text) and _HUNDREDS.search(text))
    if is_unclear and not has_evidence:
        return None
    return "," if lead_of_points < 0 else "."


def doubtful_points(rows: Iterable[Sequence[str]]) -> dict[int, str]:
    """Return each column of the likes of 14.240, with one of its values, if no number shows what the point means."""
    doubtful = {}
    for i, column in enumerate(zip(*rows, strict=True)):
        text = "\n".join(map(str.strip, column))
        if any(mark in text and _SHOWS_MARK[mark].search(text) for mark in ".,"):
            return {}
        if match := _COULD_GROUP["."].search(text):
            doubtful[i] = match[0]
    return doubtful


def are_lists(values: Iterable[str]) -> bool:
    """Tell lists of whole numbers, such as a patient's cores ``9,10``, from numbers with a decimal comma."""
    lists = {tuple(value.strip().split(",")) for value in values if "," in value}
    if not lists or not all(re.fullmatch(r"[1-9]\d*", item) for items in lists for item in items):
        return False
    if any(len(items) > 2 for items in lists):
        return True
    steps = {int(second) - int(first) for first, second in lists}
    # A program writes a fixed number of decimals, or else drops the last zero.
    has_idle_zero = any(second.endswith("0") for _, second in lists) and len({len(second) for _, second in lists}) > 1
    return (steps == {1} and len(lists) > 1) or (min(steps) > 0 and has_idle_zero)
