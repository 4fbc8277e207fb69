"""QuPath's names for measurements, which also turn up in tables that scripts have written."""

from nichelink._tables.cells import Layout
from nichelink._tables.table import Table

_COLON = r"(?:: ?|\.\.|__?)"  # As QuPath, R and tidied names write it.
_PART = "(?P<part>cell|nucleus|cytoplasm|membrane)"
_STATISTIC = r"(?P<statistic>mean|median|min|max|sum|range|variance|std[ ._]{0,2}dev\.?)"
_SCALE = rf"[^:]*?per[ ._]pixel{_COLON}"
# These describe a cell's surroundings.
_NOT_OWN = rf"(smoothed|cluster[ ._]mean|circle|square|circular[ ._]tile|square[ ._]tile){_COLON}.*"
_ADDED = rf"(?:roi|{_PART}){_COLON}{_SCALE}(?P<marker>.+?){_COLON}{_STATISTIC}"
_WITH_PART = (
    rf"(?P<marker>.+?){_COLON}{_PART}{_COLON}{_STATISTIC}",
    rf"{_PART}{_COLON}(?P<marker>.+?)(?:{_COLON}|[ .]){_STATISTIC}",
)
# Detections without a cell boundary.
_WITHOUT_PART = rf"(?P<marker>[^:]+?){_COLON}(?P<part>){_STATISTIC}"


def add_means(table: Table, layout: Layout, *, needs_part: bool) -> None:
    """Add the columns of mean intensities to a layout, and have it ignore the other statistics."""
    layout.ignored |= {i for i, _ in table.matching(_NOT_OWN)}
    own: list[tuple[str, str, int]] = []
    added: list[tuple[str, str, int]] = []
    for pattern in (_ADDED, *_WITH_PART) if needs_part else (_ADDED, *_WITH_PART, _WITHOUT_PART):
        for i, match in table.matching(pattern):
            if i not in layout.ignored and match["statistic"].lower() == "mean":
                marker = match["marker"]
                if ".." in marker and not marker.endswith("."):
                    marker += "."  # R's dot for the bracket after a dye was taken for part of a colon.
                (added if pattern == _ADDED else own).append((marker, (match["part"] or "cell").lower(), i))
            layout.ignored.add(i)

    # Intensities that were added afterwards, often at a lower resolution, only fill gaps.
    for marker, part, i in added:
        if not any(other[:2] == (marker, part) for other in own):
            own.append((marker, part, i))
    layout.intensities += sorted(own, key=lambda column: column[2])
