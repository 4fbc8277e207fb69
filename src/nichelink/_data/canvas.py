"""What must be known of a cohort's images to lay shapes on them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.factors import factor
from nichelink._data.systems import Frames
from nichelink._results.design import recorded
from nichelink._spatial.windows import bounding_boxes
from nichelink._utils.groups import first_rows, is_constant_within
from nichelink._utils.names import is_id, loose, without_decimal

BOX = ["x_min", "y_min", "x_max", "y_max"]
PLANES = {"z": "z_index", "t": "time_index"}
_SLIDE_COLUMNS = ("scan", "scanname", "file", "filename")


@dataclass(frozen=True)
class Canvas:
    """A cohort, as far as shapes need it. The tables have a row per image."""

    images: pd.DataFrame
    """The box around the cells, their number, their unit and their plane."""
    names: pd.DataFrame
    """The names that a file may go by: the image's, its slide's, its patient's."""
    image_key: str | None
    frames: Callable[[Collection[str]], Frames]
    elements: Mapping[str, Any]
    """A SpatialData's shapes."""

    @cached_property
    def rows(self) -> dict[str, dict[str, Any]]:
        """Return the rows of `images` by name, since pandas takes longer to pick one than its shapes take to lay."""
        return self.images.to_dict("index")


def describe_images(cohort: Cohort) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the two tables of a `Canvas`."""
    codes, names = cohort.images
    obs, first = cohort.adata.obs, first_rows(codes, len(names))

    def per_image(key: str) -> list[str | None]:
        levels = factor(obs[key]) if key in obs.columns else None
        if levels is None or not is_constant_within(levels.codes, codes):
            return [None] * len(names)
        return [None if code < 0 else without_decimal(levels.names[code]) for code in levels.codes[first]]

    boxes = bounding_boxes(cohort.coordinates, codes, len(names))
    images = pd.DataFrame(boxes, index=names, columns=["x_min", "x_max", "y_min", "y_max"])
    images["n_cells"] = np.bincount(codes)
    images["microns_per_unit"] = cohort.design.microns_per_unit
    is_own = cohort.design.spatial_key == "spatial" and cohort.design.coordinate_system is None
    images["read_in_microns"] = is_own and bool(recorded(cohort.adata).get("read_in_microns"))
    for axis, key in PLANES.items():
        images[axis] = pd.to_numeric(pd.Series(per_image(key), names), errors="coerce")

    keys = [key for key in (cohort.design.library_key, cohort.design.patient_key) if key is not None]
    keys += [key for key in obs.columns if is_id(key) or loose(key) in _SLIDE_COLUMNS]
    others = {key: per_image(key) for key in keys if key != cohort.design.batch_key and "batch" not in loose(key)}
    return images, pd.DataFrame({"": names, **others}, index=names, dtype=object)
