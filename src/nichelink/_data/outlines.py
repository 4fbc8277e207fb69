"""Each image's window: the outline of its tissue, the box around its cells, or a user's polygons."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd
import shapely

from nichelink._data.cohort import Cohort
from nichelink._data.shape_sources import Shapes
from nichelink._data.shapes import read_shapes
from nichelink._results.shapes import StoredShapes
from nichelink._spatial.discs import write_shares
from nichelink._spatial.index import Index, build_index
from nichelink._spatial.lattice import box_of
from nichelink._spatial.outlines import find_outlines
from nichelink._spatial.rasters import only_areas, rectangle
from nichelink._spatial.windows import bounding_boxes
from nichelink._utils.checks import listing, warn
from nichelink._utils.groups import Groups
from nichelink._utils.parallel import run, weighted_chunks
from nichelink._utils.types import Array

_CELLS_PER_TASK = 25_000
_NAMED = ("tissue", "box")


@dataclass(frozen=True)
class Drawn:
    """A user's polygons, as one geometry in µm for each image that has any."""

    by_image: dict[str, shapely.Geometry]

    @classmethod
    def of(cls, shapes: pd.DataFrame) -> "Drawn":
        """Join each image's shapes, whatever their class."""
        groups = shapes.groupby("image", observed=True, sort=False)["geometry"]
        return cls({str(image): only_areas(shapely.union_all(own.to_numpy())) for image, own in groups})

    def stored(self) -> StoredShapes:
        """Return the form that a record holds."""
        table = {"image": list(self.by_image), "class": "window", "geometry": list(self.by_image.values())}
        return StoredShapes.of(pd.DataFrame(table))


WindowArgument: TypeAlias = "Literal['tissue', 'box'] | Shapes"
"""What a user passes: a name, or any shapes that `pp.annotate` takes."""
Window: TypeAlias = Literal["tissue", "box"] | Drawn
"""The same, once any shapes have been read and laid on the images. It holds for every piece of a cohort."""


class Outlines(NamedTuple):
    """The windows of a cohort's images."""

    shapes: Array
    """A shapely geometry in µm for each of `Cohort.images`. It is empty for an image that was given no polygons."""
    inside: Array
    """Whether each cell lies in its image's."""


def as_window(window: WindowArgument, cohort: Cohort) -> Window:
    """Check the argument for a table in memory. `Slides.window` does so for stores too."""
    return read_window(window, lambda shapes: (read_shapes(shapes, cohort), cohort.images.names))


def read_window(window: WindowArgument, lay: Callable[[Shapes], tuple[pd.DataFrame, list[str]]]) -> Window:
    """Check the argument. For shapes, `lay` returns their table and the names of all the images."""
    if isinstance(window, Drawn) or (isinstance(window, str) and window in _NAMED):
        return cast(Window, window)
    choices = "`window` must be 'tissue', 'box' or polygons"
    if window is None or isinstance(window, int | float):
        raise ValueError(f"{choices}, not {window!r}.")
    try:
        shapes, images = lay(window)
    except FileNotFoundError as error:
        raise ValueError(f"{choices}. {error}") from None
    drawn = Drawn.of(shapes)
    if bare := [image for image in images if image not in drawn.by_image]:
        warn(f"`window` has no polygons for {len(bare):,} of the images ({listing(bare, 3)}), which are left out.")
    return drawn


def window_name(window: Window) -> str:
    """Return the window as a record's params hold it."""
    return "polygons" if isinstance(window, Drawn) else window


def outlines_of(cohort: Cohort, window: WindowArgument = "tissue", *, needs_voids: bool = True) -> Outlines:
    """Return each image's window. It rests on that image's cells alone. In 3D, it is their outline from above."""
    window, images = as_window(window, cohort), cohort.rows_by_image
    shapes, inside = np.empty(len(cohort.images.names), object), np.ones(len(cohort.coordinates), bool)

    def outline(batch: slice) -> None:
        shapes[batch] = _outline_images(cohort, window, images.cut(batch), inside, needs_voids)

    run(outline, weighted_chunks(images.offsets, _CELLS_PER_TASK), "Outlining tissue")
    return Outlines(shapes, inside)


def _outline_images(cohort: Cohort, window: Window, images: Groups, inside: Array, needs_voids: bool) -> Array:
    """Return some images' windows, and clear `inside` for their cells that lie outside."""
    points = cohort.coordinates.take(images.rows, axis=0)
    if window == "box":
        return rectangle(np.array([box_of(own) for own in np.split(points, images.offsets[1:-1])]))
    if isinstance(window, Drawn):
        names = [cohort.images.names[code] for code in cohort.images.codes[images.rows[images.offsets[:-1]]]]
        shapes = np.array([window.by_image.get(name, shapely.Polygon()) for name in names], object)
        shapely.prepare(shapes)
        is_inside = shapely.intersects_xy(np.repeat(shapes, np.diff(images.offsets)), points[:, :2])
    else:
        shapes, is_inside = find_outlines(points, images.offsets, needs_voids=needs_voids)
    inside[images.rows[~is_inside]] = False
    return shapes


class DiscShares:
    """The share of each cell's disc that lies in its window, measured for a few images at a time."""

    def __init__(self, cohort: Cohort, window: Window, radii: Array) -> None:
        self._cohort, self._window, self._radii = cohort, window, radii
        self._inside = np.ones(cohort.adata.n_obs, bool)
        self._shares = np.empty((cohort.adata.n_obs, len(radii)), np.float32)

    def outline(self, images: Groups) -> Callable[[Index], None]:
        """Outline some images, and return the step that measures their cells' discs."""
        shapes = _outline_images(self._cohort, self._window, images, self._inside, needs_voids=True)
        return partial(write_shares, shapes, radii=self._radii, shares=self._shares)

    def result(self) -> Array:
        """Return what `disc_shares` does, once every image has been measured."""
        return _finish_shares(self._cohort, self._inside, self._radii, slice(None), self._shares)


def disc_shares(cohort: Cohort, outlines: Outlines, radii: Array, rows: Array | slice = slice(None)) -> Array:
    """Return cells × ascending radii, in float32: the share of each one's disc that lies in its window.

    It is zero for a cell outside its window, and one where a window has no area. In 3D, the disc's share is multiplied
    by the share of the ball that lies between the image's lowest and highest cell.
    """
    radii, points = np.array(radii, np.float64, ndmin=1), cohort.coordinates[rows]
    shares = np.empty((len(points), len(radii)), np.float32)
    write_shares(outlines.shapes, build_index(points, cohort.images.codes[rows], len(outlines.shapes)), radii, shares)
    return _finish_shares(cohort, outlines.inside, radii, rows, shares)


def _finish_shares(cohort: Cohort, inside: Array, radii: Array, rows: Array | slice, shares: Array) -> Array:
    """Allow for the cells outside their window, and for the top and the bottom of a stack."""
    shares[np.flatnonzero(~inside[rows])] = 0
    if cohort.coordinates.shape[1] == 3:
        image, names = cohort.images
        y_and_z = np.ascontiguousarray(cohort.coordinates[:, 1:])
        limits = bounding_boxes(y_and_z, np.where(inside, image, -1), len(names))[image[rows], 2:]
        heights = ((limits - y_and_z[rows, 1:])[..., None] / radii).clip(-1, 1)
        below = (3 * heights - heights**3) / 4  # The share of a ball between its middle and a height.
        shares *= np.where(limits[:, 1:] > limits[:, :1], below[:, 1] - below[:, 0], 1)
    return shares
