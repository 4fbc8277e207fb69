"""Which cells of anyone's table lie in one image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nichelink._tables.cells import Cells
from nichelink._tables.joining import combine, splits
from nichelink._tables.table import Table
from nichelink._utils.checks import warn

_SUFFIXES = ("", "id", "name", "number", "no")
PATIENTS = ("patient", "patients", "case", "subject", "donor")
_MIN_CELLS_PER_FIELD = 10
_ANSWERS = {"true", "false", "yes", "no"}


@dataclass
class ImageColumns:
    """The columns that together name an image."""

    own: int | None = None
    """The one that names it where its values never recur."""
    outer: Sequence[int] = ()
    """Those within which its values may start again, such as the patient."""
    may_be_field: bool = False
    """Whether `own` may only cut one slide into fields."""
    is_part: bool = False
    """Whether `own` only numbers the parts of the last of `outer`, as ``roi`` does for ``sample``."""


def find_image_columns(table: Table, preferred: Sequence[str], fields_are_images: bool | None) -> ImageColumns:
    """Find the finest column that names images, and those above it."""

    def find(*kinds: str) -> int | None:
        column = table.find(*(f"{kind} {suffix}" for kind in kinds for suffix in _SUFFIXES))
        # A column `roi` or `core` of yes and no says where a cell lies within its image.
        return None if column is None or table.first_values(column) & _ANSWERS else column

    image = find("image", "library")
    if image is None:
        image = table.find(*preferred)
    field = None if fields_are_images is False else find("fov")
    parts = [find("core"), find("roi"), field] if image is None else [image]
    found = [i for i in (find("slide"), find("sample"), *parts) if i is not None]
    patient = find(*PATIENTS)
    above = [] if patient is None else [patient]
    if not found:
        return ImageColumns(outer=above)
    *outer, own = found
    return ImageColumns(
        own,
        above + outer,
        may_be_field=own == field and fields_are_images is None,
        is_part=bool(outer) and image is None and not fields_are_images,
    )


def name_images(cells: Cells, outer: list[pd.Categorical], columns: ImageColumns) -> None:
    """Complete ``obs["image"]`` with those `outer` labels, coarsest first, in which its names recur."""
    is_field = columns.may_be_field and "image" in cells.obs and _fields_share_slide(cells, outer)
    own = image = cells.obs.pop("image", None)
    if is_field:
        image = None
        warn(
            f"The fields of {cells.file} lie side by side, so they are read as parts of one image. "
            "To keep them apart, name their column in `image`."
        )

    if columns.is_part and outer:
        *outer, whole = outer
        is_split = image is not None and (splits(image, whole) or pd.isna(whole).any())
        image = combine([whole, image] if is_split else [whole])
    for labels in reversed(outer):
        if image is None and len(labels.categories) > 1:
            image = combine([labels])
        elif image is not None and splits(labels, image):
            image = combine([labels, image])

    if image is not own and own is not None and not any(own is column for column in cells.obs.values()):
        cells.obs.setdefault("image_id", own)
    if image is not None:
        cells.obs["image"] = image


def _fields_share_slide(cells: Cells, outer: list[pd.Categorical]) -> bool:
    """Tell whether the fields lie side by side. Fields with coordinates of their own lie on top of each other."""
    slides = combine(outer).codes if outer else np.zeros(len(cells.position), int)
    fields = pd.DataFrame(cells.position[:, :2]).groupby([slides, cells.obs["image"].codes])
    lows, highs = fields.min(), fields.max()
    if fields.size().median() < _MIN_CELLS_PER_FIELD or len(lows) == len(lows.index.unique(0)):
        return False
    for slide in lows.index.unique(0):
        low, high = lows.loc[slide].to_numpy(), highs.loc[slide].to_numpy()
        for middle in (low + high) / 2:
            if ((low <= middle) & (middle <= high)).all(axis=1).sum() > 1:
                return False
    return True
