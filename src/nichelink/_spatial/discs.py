"""The share of the disc around each cell that lies in its window.

The cells of a block lie close together and meet the same few sides, so they are measured side by side, in one lane
each. `circles` explains the geometry.
"""

import numpy as np
import shapely
from numpy import uint64

from nichelink._spatial.circles import cross, share_of_turn
from nichelink._spatial.index import Y_HIGH, Y_LOW, Index
from nichelink._spatial.lanes import BLOCK
from nichelink._spatial.rasters import sides_of_each
from nichelink._spatial.windows import Window
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

# Where each quantity starts among the lanes. Since they share one array, the compiler knows that they don't overlap.
_X, _Y, _TURN_REAL, _TURN_IMAG, _TRIANGLES, _SHARE, _N_LANES = range(0, 7 * BLOCK, BLOCK)

_STRETCH = 16 * BLOCK
"""The sides are narrowed down for a strip, then for this many of its cells, and then for a block."""
_SLACK = 1e-9
"""The share of a squared radius that covers rounding."""


def write_shares(shapes: Array, index: Index, radii: Array, shares: Array) -> None:
    """Fill the rows of `shares`, which is cells × ascending radii, for an index with one shape for each image.

    The share is one where a shape has no area, and means nothing for a cell outside its shape.
    """
    sides, side_offsets = sides_of_each(np.where(shapely.area(shapes) > 0, shapes, shapely.Polygon()))
    # Discs are flat, so 3D needs no kernel of its own.
    plane = index._replace(axes=index.axes[:2], rough_axes=index.rough_axes[:2])

    def measure(strips: slice) -> None:
        _measure_strips(plane, strips.start, strips.stop, sides, side_offsets, radii, shares)

    run(measure, index.tasks(len(radii)), "Measuring discs")


@kernel()
def _measure_strips(
    index: Index, first: int, last: int, sides: Array, side_offsets: Array, radii: Array, shares: Array
) -> None:
    x, y = index.axes
    lanes = np.zeros(_N_LANES)
    of_strip = np.zeros(len(sides), np.int64)
    of_stretch = np.zeros(len(sides), np.int64)
    of_block = np.zeros(len(sides), np.int64)
    for strip in range(first, last):
        strip_start, strip_stop = index.strip_offsets[strip], index.strip_offsets[strip + 1]
        y_low, y_high = index.strip_bounds[strip, Y_LOW], index.strip_bounds[strip, Y_HIGH]
        image = index.strip_image[strip]
        n_of_image = side_offsets[image + 1] - side_offsets[image]
        for place in range(n_of_image):
            of_strip[place] = side_offsets[image] + place
        box = (x[strip_start], x[strip_stop - 1], y_low, y_high)
        n_of_strip = _keep_near(sides, of_strip, n_of_image, box, radii[-1], of_strip)

        for stretch_start in range(strip_start, strip_stop, _STRETCH):
            stretch_stop = min(stretch_start + _STRETCH, strip_stop)
            box = (x[stretch_start], x[stretch_stop - 1], y_low, y_high)
            n_of_stretch = _keep_near(sides, of_strip, n_of_strip, box, radii[-1], of_stretch)

            for start in range(stretch_start, stretch_stop, BLOCK):
                stop = min(start + BLOCK, stretch_stop)
                box = (x[start], x[stop - 1], y_low, y_high)
                for lane in range(BLOCK):
                    lanes[_X + lane], lanes[_Y + lane] = x[uint64(start + lane)], y[uint64(start + lane)]
                # Each radius narrows down the sides of the next larger one.
                listed, n_listed = of_stretch, n_of_stretch
                for r in range(len(radii) - 1, -1, -1):
                    n_listed = _keep_near(sides, listed, n_listed, box, radii[r], of_block)
                    listed = of_block
                    _measure_block(sides, listed, n_listed, box, radii[r], lanes)
                    for lane in range(stop - start):
                        shares[uint64(index.row[uint64(start + lane)]), uint64(r)] = lanes[uint64(_SHARE + lane)]


@kernel(allocates=False, fastmath={"nnan", "nsz"})
def _keep_near(sides: Array, listed: Array, n: int, box: Window, radius: float, kept: Array) -> int:
    """List those of `n` sides whose own box comes within a radius of a box, and return their number."""
    n_kept = 0
    for place in range(n):
        side = uint64(listed[place])
        x0, y0, x1, y1 = sides[side, 0], sides[side, 1], sides[side, 2], sides[side, 3]
        dx = max(max(min(x0, x1) - box[1], box[0] - max(x0, x1)), 0.0)
        dy = max(max(min(y0, y1) - box[3], box[2] - max(y0, y1)), 0.0)
        # Every side is written, and the next overwrites it unless it counts. That needs no branch.
        kept[uint64(n_kept)] = side
        n_kept += dx * dx + dy * dy <= radius * radius * (1 + _SLACK)
    return n_kept


@kernel(allocates=False, error_model="numpy", fastmath={"nnan", "nsz", "contract"})
def _measure_block(sides: Array, listed: Array, n: int, box: Window, radius: float, lanes: Array) -> None:
    """Work out the share of each lane's disc from the `n` listed sides. `box` holds the block's cells."""
    for lane in range(BLOCK):
        lanes[_TURN_REAL + lane], lanes[_TURN_IMAG + lane], lanes[_TRIANGLES + lane] = 1, 0, 0
        lanes[_SHARE + lane] = 1
    if n == 0:
        return

    for place in range(n):
        side = uint64(listed[place])
        x0, y0, x1, y1 = sides[side, 0], sides[side, 1], sides[side, 2], sides[side, 3]
        far_x = max(max(x0, x1) - box[0], box[1] - min(x0, x1))
        far_y = max(max(y0, y1) - box[2], box[3] - min(y0, y1))
        if far_x * far_x + far_y * far_y < radius * radius * (1 - _SLACK):
            # The side lies in every disc, so it only adds its triangle.
            for lane in range(BLOCK):
                lanes[_TRIANGLES + lane] += (x0 - lanes[_X + lane]) * (y1 - y0) - (y0 - lanes[_Y + lane]) * (x1 - x0)
            continue
        for lane in range(BLOCK):
            x, y = lanes[_X + lane], lanes[_Y + lane]
            own_turn, triangle = cross(
                complex(x0 - x, y0 - y), complex(x1 - x, y1 - y), complex(x1 - x0, y1 - y0), radius
            )
            turn = complex(lanes[_TURN_REAL + lane], lanes[_TURN_IMAG + lane]) * own_turn
            lanes[_TURN_REAL + lane], lanes[_TURN_IMAG + lane] = turn.real, turn.imag
            lanes[_TRIANGLES + lane] += triangle

    # The sectors that lie inside, and the triangles under the sides. A disc that no side cuts comes to one.
    for lane in range(BLOCK):
        turn = complex(lanes[_TURN_REAL + lane], lanes[_TURN_IMAG + lane])
        lanes[_SHARE + lane] = share_of_turn(turn, lanes[_TRIANGLES + lane] / (radius * radius))
