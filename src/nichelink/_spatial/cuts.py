"""The sides of a polygon that only show where its image ends."""

import numpy as np

from nichelink._utils.types import Array

_MOST_SLOPE = 1e-3
_ROUNDING = 1.0
"""In µm: how far a cell's centre may lie beyond the border, which is given in whole pixels."""


def are_cuts(sides: Array, boxes: Array) -> Array:
    """Mark the sides that are upright or level, and have all of the image's cells on their inner side.

    Drawing programs clip a polygon to its image, and no real margin runs so. A polygon's inside is on the left of its
    sides, and `boxes` has for each side the x_min, x_max, y_min and y_max of the cells.
    """
    x, y, run, rise = *sides[:, :2].T, *(sides[:, 2:] - sides[:, :2]).T
    x_min, x_max, y_min, y_max = boxes.T
    is_level, is_upright = np.abs(rise) <= _MOST_SLOPE * np.abs(run), np.abs(run) <= _MOST_SLOPE * np.abs(rise)
    beyond_in_y = np.where(run > 0, y_min - y, y - y_max)
    beyond_in_x = np.where(rise > 0, x - x_max, x_min - x)
    return (is_level & (beyond_in_y >= -_ROUNDING)) | (is_upright & (beyond_in_x >= -_ROUNDING))
