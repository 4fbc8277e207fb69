"""Shapes on a cohort in pieces."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from nichelink._data.canvas import Canvas, describe_images
from nichelink._data.cohort import Cohort
from nichelink._data.shape_sources import Shapes
from nichelink._data.shapes import PixelSize, lay_shapes, read_shapes
from nichelink._data.systems import Frames, image_frames

if TYPE_CHECKING:
    from nichelink._slides.pieces import Slides


def shapes_on_slides(shapes: Shapes, slides: "Slides", microns_per_pixel: PixelSize = None) -> pd.DataFrame:
    """Return the table of shapes. Files are matched to the images of all stores at once."""
    if slides.cohort is not None:
        return read_shapes(shapes, slides.cohort, microns_per_pixel)
    if isinstance(shapes, str) and not Path(shapes).expanduser().exists():
        found = slides.map(partial(_own_element, shapes, microns_per_pixel), "Reading shapes")
        if all(table is None for table in found):
            raise FileNotFoundError(f"{shapes!r} is neither a file or a folder, nor the shapes of any of the stores.")
        return pd.concat(found, ignore_index=True)

    def frames(systems: Collection[str]) -> Frames:
        pieces = slides.map(partial(image_frames, systems=list(systems)), "Locating cells")
        return {image: matrices for piece in pieces for image, matrices in piece.items()}

    images, names = (pd.concat(tables) for tables in zip(*slides.map(describe_images, "Checking slides"), strict=True))
    return lay_shapes(shapes, Canvas(images, names, slides.design.library_key, frames, {}), microns_per_pixel)


def _own_element(name: str, microns_per_pixel: PixelSize, cohort: Cohort) -> pd.DataFrame | None:
    sdata = cohort.spatialdata()
    return read_shapes(name, cohort, microns_per_pixel) if sdata is not None and name in sdata.shapes else None
