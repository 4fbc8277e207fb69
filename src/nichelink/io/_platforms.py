"""How each platform lays out its cell table. To add one, add it to `PLATFORMS`.

The names follow the makers' exports and the readers of spatialdata-io.
"""

from dataclasses import dataclass, replace

from nichelink._tables.table import Table


@dataclass(frozen=True)
class Platform:
    """A layout of columns. Letter case and punctuation don't matter in names."""

    name: str
    axes: tuple[str, ...]
    """The columns of x, y and perhaps z."""
    signature: tuple[str, ...] = ()
    """Further columns that a table must have."""
    in_microns: bool = False
    image: tuple[str, ...] = ()
    """Columns that name the image, tried before the common names."""
    fields_are_images: bool | None = None
    """Whether each ``fov`` has coordinates of its own. None leaves it to the positions."""
    markers: tuple[str, ...] = ()
    """Patterns of the intensities' columns, whose group is the marker. If none fits, the common rule holds."""
    not_markers: str = ""
    """A pattern of columns that the common rule would take for markers."""
    z_is_focus: bool = False
    """Whether ``z`` is only the plane that was in focus."""
    mask: tuple[str, str] | None = None
    """Where a cell has a row per mask: the column that names the mask, and the one to read."""


_CELLPROFILER = Platform(
    "CellProfiler",
    axes=("Location_Center_X", "Location_Center_Y", "Location_Center_Z"),
    # In the IMC segmentation pipeline, ProbabStack holds a pixel classifier's probabilities.
    markers=(r"Intensity[_ .]Mean ?Intensity[_ .](?!Probab|Edge )(.+)",),
)
_CODEX = Platform(
    "CODEX",
    axes=("x:x", "y:y"),
    image=("File Name", "region:region", "region"),
    markers=(r"cyc_?\d+_ch_?\d+[:.](.+)", r"(.+?)(?:(?: - |\.\.\.).*)?[:.]cyc_?\d+_ch_?\d+"),
    z_is_focus=True,
)
_COSMX = Platform(
    "CosMx", axes=("CenterX_global_px", "CenterY_global_px"), fields_are_images=False, markers=(r"(Mean[._ ].+)",)
)
_MERSCOPE = Platform(
    "MERSCOPE",
    axes=("center_x", "center_y"),
    signature=("EntityID",),
    in_microns=True,
    fields_are_images=False,
    not_markers=r".+_(raw|high_pass)",  # Stains for segmentation, summed over the cell.
)

PLATFORMS = (
    # steinbock and ark measure with scikit-image, which numbers the axes as an array does: x comes last.
    Platform("scikit-image, in 3D", axes=("centroid-2", "centroid-1", "centroid-0")),
    Platform(
        "ark",
        axes=("centroid-1", "centroid-0"),
        signature=("fov", "label"),
        fields_are_images=True,
        mask=("mask_type", "whole_cell"),
    ),
    Platform("steinbock", axes=("centroid-1", "centroid-0")),
    _CELLPROFILER,
    replace(_CELLPROFILER, axes=("AreaShape_Center_X", "AreaShape_Center_Y", "AreaShape_Center_Z")),
    _CODEX,
    replace(_CODEX, axes=("x", "y"), signature=("tile_num",)),
    replace(_CODEX, axes=("x", "y"), signature=("tile_nr",)),
    _COSMX,
    replace(_COSMX, axes=("CenterX_local_px", "CenterY_local_px"), fields_are_images=True),
    _MERSCOPE,
    replace(_MERSCOPE, signature=("fov", "volume")),
    Platform(
        "Xenium",
        axes=("x_centroid", "y_centroid"),
        signature=("transcript_counts",),
        in_microns=True,
        fields_are_images=False,
    ),
)
"""The first that fits a table is its platform."""

_UNKNOWN = Platform("any table", axes=())


def platform_of(table: Table, x: int | None) -> Platform:
    """Return a table's platform. `x` is the column that the user has named, if any."""
    fitting = [
        platform
        for platform in PLATFORMS
        if all(table.find(name) is not None for name in (*platform.axes[:2], *platform.signature))
    ]
    for platform in fitting:
        if x is None or x in [table.find(name) for name in platform.axes]:
            return platform
    # Other coordinates have a unit and an origin that we don't know.
    return replace(fitting[0], axes=(), in_microns=False, fields_are_images=None) if fitting else _UNKNOWN
