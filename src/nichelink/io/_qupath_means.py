"""QuPath's names for measurements, which also turn up in tables that scripts have written."""

from nichelink._tables.cells import Layout
from nichelink._tables.table import Table

_COLON = r"(?:: ?|\.\.)"  # As QuPath and R write it.
_ANY_GAP = r"[:._ ]+"
_PART = "(?P<part>cell|nucleus|cytoplasm|membrane)"
_STATISTIC = r"(?P<statistic>mean|median|min|max|sum|range|variance|std[ ._]{0,2}dev\.?)"
# These describe a cell's surroundings.
_NOT_OWN = r"(smoothed|cluster[ ._]mean|circle|square|circular[ ._]tile)[:._ ].*"
_ADDED = rf"(?:roi|{_PART}){_ANY_GAP}[^:]*?per[ ._]pixel{_ANY_GAP}(?P<marker>.+?){_ANY_GAP}{_STATISTIC}"
# Detections without a cell boundary.
_WITHOUT_PART = rf"(?P<marker>[^:]+?){_ANY_GAP}(?P<part>){_STATISTIC}"


def add_means(table: Table, layout: Layout, *, strict: bool) -> None:
    """Add the columns of mean intensities to a layout, and have it ignore the other statistics.

    A table that may not be QuPath's needs `strict`, which asks for a part of the cell and a colon.
    """
    colon = _COLON if strict else _ANY_GAP
    patterns = [
        _ADDED,
        rf"(?P<marker>.+?){colon}{_PART}{colon}{_STATISTIC}",
        rf"{_PART}{colon}(?P<marker>.+?){_ANY_GAP}{_STATISTIC}",
    ]
    if not strict:
        patterns.append(_WITHOUT_PART)
    layout.ignored |= {i for i, _ in table.matching(_NOT_OWN)}
    own: list[tuple[str, str, int]] = []
    added: list[tuple[str, str, int]] = []
    for pattern in patterns:
        for i, match in table.matching(pattern):
            if i not in layout.ignored and match["statistic"].lower() == "mean":
                marker = match["marker"]
                if ".." in marker and not marker.endswith("."):
                    marker += "."  # R's dot for the bracket after a dye was taken for part of the gap.
                (added if pattern == _ADDED else own).append((marker, (match["part"] or "cell").lower(), i))
            layout.ignored.add(i)

    # Intensities that were added afterwards, often at a lower resolution, only fill gaps.
    for marker, part, i in added:
        if not any(other[:2] == (marker, part) for other in own):
            own.append((marker, part, i))
    layout.intensities += sorted(own, key=lambda column: column[2])
