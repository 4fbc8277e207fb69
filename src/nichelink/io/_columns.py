"""Tell from their names which columns of anyone's table hold coordinates and markers."""

import re
from collections.abc import Sequence

from nichelink._tables.table import Table
from nichelink._utils.names import is_id, loose

_AXES = (
    *("{} global", "global {}", "{} centroid", "{} position", "{}", "centroid {}", "cell {} position", "cell {}"),
    *("pos {}", "{} pos", "position {}", "{} coord", "{} coordinate", "center {}", "{} center", "centre {}"),
)
_AXIS_NAMES = [f"{name} {unit}" for unit in ("µm", "microns", "", "px") for name in _AXES]

# These are in no marker's name, so they count wherever they stand.
_TELLTALE = re.compile(
    "area|perim|volume|diam(eter|ratio)|radius|length|width|height|axis|eccentric|solidity|extent|orientation|circular"
    "|roundness|compactness|convex|concav|elongation|anisotropy|formfactor|euler|feret|aspectratio|homogeneity"
    "|centroid|bbox|boundingbox|withintile|distance|neighbo|cluster(?!in)|leiden|louvain|kmeans|phenograph|flowsom"
    "|umap|tsne|phenotype|celltype|probability|confidence|codeword|transcript(?!ion)|highpass"
)
# These are short, so they count only as whole words.
_WORDS = re.compile(
    "id|uid|label|labels|index|idx|number|num|nr|size|ratio|angle|tile|row|col|column|frame|plane|slice"
    r"|dist|score|prob|som|pca\d*|pc\d+|qc|fov|roi|region|niche|community|ncount|nfeature"
)
_WHOLE_NAMES = re.compile(
    r"(cell|nucleus|nuclei|nuclear|object|entity|event|parent)(id|label|number|size|count|class)?|type|class|obj|unnamed\d*|x\d+|v1"
    r"|(n|total|log1ptotal|pct|control|genomiccontrol)(probe|genes|genesby)?(counts?|genes).*|n(count|feature).*"
    r"|((cell|nucleus|center|centre|pos|position|location|loc|coord|coordinate|global|local|slide|spatial|min|max)*"
    r"[xyz]{1,2}(cell|center|centre|pos|position|location|loc|coord|coordinate|global|local|slide|fov|min|max)*"
    r"(um|microns|px|pixels?|mm)?)"
)
_MEAN_WORDS = {"mean", "intensity"}
_OTHER_STATISTICS = {"median", "min", "max", "sum", "total", "std", "dev", "stdev", "sd", "var", "variance"}


def axis_names(axis: str) -> list[str]:
    """Return the common names of a coordinate, best first."""
    return [name.format(axis) for name in _AXIS_NAMES]


def find_axes(table: Table) -> tuple[int, int] | None:
    """Return the columns of x and y. They must be named alike, since R calls a table's row names ``X``."""
    for x_name, y_name in zip(axis_names("x"), axis_names("y"), strict=True):
        y = table.find(y_name)
        if y is None:
            continue
        xs = [i for i, name in enumerate(table.header) if loose(name) == loose(x_name)]
        if xs:
            in_same_case = [i for i in xs if table.header[i].islower() == table.header[y].islower()]
            return min(in_same_case or xs, key=lambda x: abs(x - y)), y
    return None


def may_be_marker(name: str) -> bool:
    """Tell whether a name is other than that of an id, a coordinate, a shape, a cluster or a total."""
    letters = loose(name)
    if not letters or is_id(name) or _TELLTALE.search(letters) or _WHOLE_NAMES.fullmatch(letters):
        return False
    return not any(map(_WORDS.fullmatch, _words(name)))


def marker_columns(header: Sequence[str]) -> set[int]:
    """Return the columns whose names may be markers'. ``CD8_max`` is none beside ``CD8`` or ``CD8_mean``."""
    words = {i: _words(name) for i, name in enumerate(header) if may_be_marker(name)}
    subject = {i: tuple(word for word in words[i] if word not in _MEAN_WORDS | _OTHER_STATISTICS) for i in words}
    means = {i for i in words if _OTHER_STATISTICS.isdisjoint(words[i])}
    with_mean = {subject[i] for i in means}
    return {i for i in words if i in means or subject[i] not in with_mean}


def _words(name: str) -> list[str]:
    """Split a name at punctuation and at the capitals of ``cellLabel``."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())
