"""How much of a circle or a disc around a cell lies in a polygon.

Both follow from where the sides cross the circle. With the inside on the left of every side, the circle runs inside
from where one leaves it to where the next enters. So the angle inside is the sum of the angles of the entries, less
those of the exits, up to whole turns. Points are complex numbers here, whose angles add up when they are multiplied.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from nichelink._spatial.lattice import span
from nichelink._spatial.windows import Window
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

KNOT_SCALE = 0.3
"""A circle's share is worked out at k² times this many µm beyond its centre's gap. It falls as the root of that
distance at first, and so is nearly linear in k."""

_POINTS_PER_BUCKET = 8
_GRAZING = 1e-6
"""A smaller share is a whole turn that was lost in rounding."""
_ARCTANGENT = tuple((-1) ** k / (2 * k + 1) for k in reversed(range(12)))
"""The terms of atan(t) / t in powers of t², highest first. For angles within π/8, the rest is under 1e-10."""


class Boundary(NamedTuple):
    """A polygon's sides, listed under every square bucket from which they are within reach."""

    start: Array
    end: Array
    reach: float
    corner: complex
    per_micron: float
    """Buckets."""
    n_rows: int
    n_columns: int
    offsets: Array
    """Bucket i has the sides ``listed[offsets[i]:offsets[i + 1]]``."""
    listed: Array


def boundary_of(sides: Array, reach: float, n_points: int) -> Boundary:
    """Prepare to find which of the rows of `sides_of` are within reach of about `n_points` points."""
    start, end = np.ascontiguousarray(sides.view(np.complex128).T)
    return Boundary(*list_sides(start, end, float(reach), n_points))


@kernel(allocates=False, fastmath={"nnan", "nsz"})
def box_around(points: Array, margin: float) -> Window:
    """Return the box that holds some points with a margin."""
    x_min = x_max = points[0].real
    y_min = y_max = points[0].imag
    for i in range(len(points)):
        x_min, x_max = min(x_min, points[i].real), max(x_max, points[i].real)
        y_min, y_max = min(y_min, points[i].imag), max(y_max, points[i].imag)
    return x_min - margin, x_max + margin, y_min - margin, y_max + margin


@kernel(error_model="numpy")
def list_sides(start: Array, end: Array, reach: float, n_points: int) -> tuple[Any, ...]:
    """Return the fields of the `Boundary` of sides, of which there must be some."""
    box, most_buckets = box_around(start, reach), n_points // _POINTS_PER_BUCKET + 1
    corner, width, height = complex(box[0], box[2]), box[1] - box[0], box[3] - box[2]
    step = max(reach / 2, np.sqrt(width * height / most_buckets), max(width, height) / most_buckets)
    n_rows, n_columns = int(height / step) + 1, int(width / step) + 1
    from_middle = reach / step + 0.5**0.5
    offsets, listed = np.zeros(n_rows * n_columns + 2, np.int64), np.zeros(0, np.int64)
    # The first pass counts, two places on, so that the second leaves the offsets behind as it fills the buckets.
    for is_filling in (False, True):
        for side in range(len(start)):
            a, b = (start[side] - corner) * (1 / step), (end[side] - corner) * (1 / step)
            first_row, row_stop = span((a.imag + b.imag) / 2, abs(a.imag - b.imag) / 2 + reach / step, n_rows)
            left, right = span((a.real + b.real) / 2, abs(a.real - b.real) / 2 + reach / step, n_columns)
            for row in range(first_row, row_stop):
                for column in range(left, right):
                    middle, bucket = complex(column + 0.5, row + 0.5), row * n_columns + column
                    if _squared_gap(a - middle, b - middle) <= from_middle * from_middle:
                        if is_filling:
                            listed[offsets[bucket + 1]] = side
                        offsets[bucket + 2 - is_filling] += 1
        if not is_filling:
            for bucket in range(1, len(offsets)):
                offsets[bucket] += offsets[bucket - 1]
            listed = np.zeros(offsets[-1], np.int64)
    return start, end, reach, corner, 1 / step, n_rows, n_columns, offsets, listed


@kernel(allocates=False, error_model="numpy", forceinline=True)
def places_near(boundary: Boundary, point: complex) -> tuple[int, int]:
    """Return the start and the stop of the listed sides that may be within reach of a point."""
    column = (point.real - boundary.corner.real) * boundary.per_micron
    row = (point.imag - boundary.corner.imag) * boundary.per_micron
    if not (0 <= row < boundary.n_rows and 0 <= column < boundary.n_columns):
        return 0, 0
    bucket = int(row) * boundary.n_columns + int(column)
    return boundary.offsets[uint64(bucket)], boundary.offsets[uint64(bucket + 1)]


@kernel(allocates=False, forceinline=True)
def _dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@kernel(allocates=False, forceinline=True)
def _times(a: complex, factor: float) -> complex:
    """Scale a point. numba would make the factor complex too, and do thrice the work."""
    return complex(a.real * factor, a.imag * factor)


@kernel(allocates=False, forceinline=True)
def _either(is_first: bool, first: complex, second: complex) -> complex:
    return complex(first.real if is_first else second.real, first.imag if is_first else second.imag)


@kernel(error_model="numpy", forceinline=True)
def _squared_gap(a: complex, b: complex) -> float:
    """Return the squared distance from zero to the side from a to b."""
    along = -_dot(a, b - a)
    if along <= 0:
        return _dot(a, a)
    if along >= _dot(b - a, b - a):
        return _dot(b, b)
    closest = a + _times(b - a, along / _dot(b - a, b - a))
    return min(_dot(closest, closest), _dot(a, a), _dot(b, b))


@kernel(allocates=False, error_model="numpy", forceinline=True, fastmath={"nnan", "nsz"})
def cross(a: complex, b: complex, side: complex, radius: float) -> tuple[complex, float]:
    """Cut the side from a to b by the circle around zero. `side` is b − a, which is the same for every circle.

    Return its entry over its exit, each as a unit number if there is one, and twice the signed area of the triangle
    between zero and the part of the side that is in the disc. With no branch, the processor takes several at once.
    """
    length = np.sqrt(_dot(side, side))
    direction = _times(side, 1 / length)
    # Seen along the side, it runs from `start` to `stop`, and passes zero at the height `offset`.
    start, offset = _dot(a, direction), a.imag * direction.real - a.real * direction.imag
    stop = start + length
    squared_half_chord = radius * radius - offset * offset
    half_chord = np.sqrt(max(squared_half_chord, 0.0))

    # Both sides that meet at a corner must agree on whether it is inside, so the corners themselves decide.
    is_a_inside, is_b_inside = _dot(a, a) < radius * radius, _dot(b, b) < radius * radius
    is_cut = is_a_inside | is_b_inside | ((squared_half_chord > 0) & (start < 0) & (stop > 0))
    # The entry is `direction` × `to_entry`, and one over the exit is −`to_entry` / `direction`.
    to_entry = _times(complex(-half_chord, offset), 1 / radius)
    turn = _either(is_b_inside, direction, -to_entry) * _either(is_a_inside, direction.conjugate(), to_entry)
    inner_length = min(stop, half_chord) - max(start, -half_chord)
    return _either(is_cut, turn, complex(1, 0)), -offset * max(inner_length, 0.0)


@kernel()
def edge_gaps(boundary: Boundary, x: Array, y: Array) -> Array:
    """Return each point's distance to the boundary, or the reach if that is less."""
    gaps = np.full(len(x), boundary.reach)
    for i in range(len(x)):
        point, least = complex(x[i], y[i]), np.inf
        first, stop = places_near(boundary, point)
        for place in range(first, stop):
            side = boundary.listed[place]
            least = min(least, _squared_gap(boundary.start[side] - point, boundary.end[side] - point))
        gaps[i] = min(np.sqrt(least), boundary.reach)
    return gaps


@kernel()
def circle_shares(boundary: Boundary, x: Array, y: Array, gaps: Array, radius: float) -> tuple[Array, Array]:
    """Return the number of each point's knots, which go just past a radius, and the shares of all their circles.

    The boundary must reach as far as `last_knot`.
    """
    n_knots = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        if gaps[i] < radius:
            n_knots[i] = int(np.sqrt((radius - gaps[i]) / KNOT_SCALE)) + 2
    shares = np.ones(n_knots.sum(), np.float32)
    turns = np.empty(int(np.sqrt(radius / KNOT_SCALE)) + 2, np.complex128)
    filled = 0
    for i in range(len(x)):
        if not n_knots[i]:
            continue
        point, gap, n = complex(x[i], y[i]), gaps[i], n_knots[i]
        turns[:n] = 1
        first, stop = places_near(boundary, point)
        for place in range(first, stop):
            a, b = boundary.start[boundary.listed[place]] - point, boundary.end[boundary.listed[place]] - point
            nearest, furthest = _squared_gap(a, b), max(_dot(a, a), _dot(b, b))
            for knot in range(max(int(np.sqrt(max(np.sqrt(nearest) - gap, 0.0) / KNOT_SCALE)), 1), n):
                distance = gap + KNOT_SCALE * knot * knot
                if distance * distance > furthest:
                    break
                if distance * distance > nearest:
                    turns[knot] *= cross(a, b, b - a, distance)[0]
        for knot in range(1, n):
            # A circle that crosses nothing has passed a hole, or an island. Only in the first case can it hold a cell.
            shares[filled + knot] = share_of_turn(turns[knot], 0.0)
        filled += n
    return n_knots, shares


def last_knot(radius: float) -> float:
    """Return the furthest that a knot can lie, for pairs within a radius."""
    return float(KNOT_SCALE * (np.sqrt(radius / KNOT_SCALE) + 1) ** 2)


@kernel(allocates=False, error_model="numpy", forceinline=True)
def share_of_turn(turn: complex, more: float) -> float:
    """Return the angle of a unit number plus `more`, up to whole turns, as a share above zero and at most one.

    The library's arctangent takes one number at a time, and would be most of the work near straight sides.
    """
    is_behind = turn.real < 0
    ahead = _either(is_behind, -turn, turn)
    # Adding a number's length to it halves its angle. Twice brings it within π/8, where the series is short.
    halved = ahead.real + 1
    tangent = ahead.imag / (halved + np.sqrt(halved * halved + ahead.imag * ahead.imag))
    series = 0.0
    for coefficient in _ARCTANGENT:
        series = series * tangent * tangent + coefficient
    share = (4 * series * tangent + more) * (0.5 / np.pi) + 0.5 * is_behind
    share -= np.floor(share)
    return share if share > _GRAZING else 1.0
