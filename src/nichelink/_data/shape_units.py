"""Notice shapes that are not in the unit of their cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from nichelink._utils.checks import listing, warn
from nichelink._utils.types import Array

_FEWEST_CELLS = 100
"""The box around fewer rows, such as a slide's ROIs, says little about where the tissue ends."""
_MOST_OVERHANG = 1.3
"""How many times as far from the origin as the cells the shapes may reach."""
_MOST_AREA_BEYOND = 1 / 3
_CORNER = 0.55
_FEWEST_SHAPES_IN_A_CORNER = 10


@dataclass
class Overlay:
    """Shapes in µm, over the cells of an image or a slide."""

    name: str
    shapes: Array
    box: Array
    """The cells' least x and y, and their greatest."""
    n_cells: int
    microns_per_pixel: float
    """What the shapes were multiplied by."""

    @cached_property
    def bounds(self) -> Array:
        """The same of the shapes."""
        import shapely

        each = shapely.bounds(self.shapes)
        return np.concatenate([np.fmin.reduce(each[:, :2]), np.fmax.reduce(each[:, 2:])])

    def reach(self) -> Array:
        """Return how far the shapes go in x and in y, as a multiple of how far the cells do."""
        return self.bounds[2:] / np.where(self.box[2:] > 0, self.box[2:], np.inf)

    def overhangs(self) -> bool:
        """Tell whether the shapes spill over the far sides, as they do when pixels are taken for µm."""
        import shapely

        # What was drawn generously around the cells spills over the near sides too.
        surrounds = (self.bounds[:2] < self.box[:2]).all() and self.reach().min() > 1 and len(self.shapes) == 1
        if surrounds or self.bounds.min() < 0 or self.reach().max() < _MOST_OVERHANG:
            return False
        within = shapely.area(shapely.intersection(self.shapes, shapely.box(0, 0, *self.box[2:]))).sum()
        return bool(within < (1 - _MOST_AREA_BEYOND) * shapely.area(self.shapes).sum())


def check_overlays(overlays: Sequence[Overlay], *, unit_is_a_guess: bool) -> None:
    """Refuse shapes that lie beside their cells, and doubt those that only just meet them."""
    missing = _missing(overlays)
    if missing and (len(missing) == len(overlays) or any(overlay.n_cells >= _FEWEST_CELLS for overlay in missing)):
        refuse_misses(missing)

    dense = [overlay for overlay in overlays if overlay.n_cells >= _FEWEST_CELLS]
    overhanging = [overlay for overlay in dense if overlay.overhangs()]
    if 2 * len(overhanging) >= len(dense) > 0:
        doubt = f"The shapes reach far beyond the cells. {_diagnosis(overhanging)}"
        if unit_is_a_guess:
            raise ValueError(f"{doubt} If they do lie right, pass {overhanging[0].microns_per_pixel:g} to say so.")
        warn(f"{doubt} Check with nl.pl.spatial.")
    elif sum(len(overlay.shapes) for overlay in dense) >= _FEWEST_SHAPES_IN_A_CORNER and all(map(_huddles, dense)):
        warn(f"All shapes lie in the corner by the origin. {_diagnosis(dense)} Check with nl.pl.spatial.")


def _missing(overlays: Sequence[Overlay]) -> list[Overlay]:
    """Return those in which no shape comes into the box."""
    import shapely

    boxes = shapely.envelope(shapely.linestrings(np.reshape([overlay.box for overlay in overlays], (-1, 2, 2))))
    owner = np.repeat(np.arange(len(overlays)), [len(overlay.shapes) for overlay in overlays])
    meets = shapely.intersects(np.concatenate([overlay.shapes for overlay in overlays]), boxes[owner])
    return [overlays[i] for i in np.setdiff1d(owner, owner[meets])]


def _huddles(overlay: Overlay) -> bool:
    return bool(overlay.reach().max() < _CORNER and (overlay.box[:2] >= -overlay.box[2:] / 10).all())


def refuse_misses(overlays: Sequence[Overlay]) -> NoReturn:
    """Raise for shapes that hold none of their cells."""
    raise ValueError(
        f"The shapes of {listing((overlay.name for overlay in overlays), 3)} miss all the cells. "
        f"{_diagnosis(overlays)} If the unit is right, they belong to another image, or to another crop of it."
    )


def _diagnosis(overlays: Sequence[Overlay]) -> str:
    """Say where shapes and cells lie, and which unit would bring their middles together."""

    def span(box: Array) -> str:
        return f"x {box[0]:,.6g} to {box[2]:,.6g} and y {box[1]:,.6g} to {box[3]:,.6g}"

    def middle(box: Array) -> float:
        return float(np.linalg.norm(box[:2] + box[2:])) or 1.0

    first = overlays[0]
    factor = np.median([middle(overlay.box) / middle(overlay.bounds) for overlay in overlays])
    size = factor * first.microns_per_pixel
    if 1 / _MOST_OVERHANG < factor < _MOST_OVERHANG:
        likely = "So the unit, which `microns_per_pixel` gives, looks about right."
    elif first.microns_per_pixel != 1 and abs(np.log(size)) < abs(np.log(factor)) / 2:
        likely = "They are likely in µm already: pass `microns_per_pixel=1`."
    elif size > 300:
        likely = "They are likely in mm: pass `microns_per_pixel=1000`."
    else:
        likely = f"They are likely in pixels, of very roughly {size:.2g} µm: pass the size as `microns_per_pixel`."
    return (
        f"In {first.name!r}, at {first.microns_per_pixel:g} µm per unit, they span {span(first.bounds.round(1))} µm, "
        f"and the cells {span(first.box.round(1))}. {likely}"
    )
