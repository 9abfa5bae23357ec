"""Views as the detector sees them: straightened, unrolled, and flattened against the part's own shading."""

import math

import cv2
import numpy as np

from appliance.kernels import compiled
from appliance.vision.cage.silhouette import Silhouette
from appliance.vision.settings import BINNING, VIEWS

# Taking the faint, long lines that drawing and turning leave out of a view.
#
# At the size of the smallest defects they are stronger than the sensor's noise. A line counts only up to DEPTH, so a
# scratch stays. So does a patch, because each line is measured against its neighbours.

F = np.float32
DEPTH = 28
"""In a view's levels: 3.6 of the frame's grey levels."""
_DRAWN, _TURNED, _NEIGHBOURS = np.array([20, 13, 7])  # Numba would compile a kernel anew for each plain int.
"""Pixels either side over which a drawing line and a turning mark are averaged, and compared."""

kernel = compiled(fastmath=True)


@kernel
def calm(view: np.ndarray, neutral: int) -> None:
    """In place, on uint8 [row, column]."""
    shape = view.shape
    pixels = view.ravel()
    change, lines, around = np.empty(shape, F), np.empty(shape, F), np.empty(shape, F)
    flat, own, others = change.ravel(), lines.ravel(), around.ravel()
    for i in range(len(flat)):
        flat[i] = F(pixels[i]) - F(neutral)
    for turned in (False, True):
        for i in range(len(flat)):
            others[i] = min(max(flat[i], F(-DEPTH)), F(DEPTH))
        if turned:
            _mean_across(around, _TURNED, lines)
            _mean_down(lines, _NEIGHBOURS, around)
        else:
            _mean_down(around, _DRAWN, lines)
            _mean_across(lines, _NEIGHBOURS, around)
        share = F(0.8) if turned else F(0.95)
        for i in range(len(flat)):
            flat[i] -= share * (own[i] - others[i])
    for i in range(len(flat)):
        pixels[i] = np.int32(min(max(flat[i] + F(neutral + 0.5), F(0)), F(255)))


@kernel
def _mean_down(values: np.ndarray, reach: int, out: np.ndarray) -> None:
    """A running mean, with zeros beyond the border."""
    rows, columns = values.shape
    total = np.zeros(columns, F)
    none = np.zeros(columns, F)
    weight = F(1 / (2 * reach + 1))
    for row in range(-reach, rows):
        entering = values[row + reach] if row + reach < rows else none
        leaving = values[row - reach - 1] if row > reach else none
        line = out[max(row, 0)]
        for i in range(columns):
            total[i] += entering[i] - leaving[i]
            line[i] = total[i] * weight


@kernel
def _mean_across(values: np.ndarray, reach: int, out: np.ndarray) -> None:
    rows, columns = values.shape
    sums = np.zeros(columns + 2 * reach + 1, F)
    weight = F(1 / (2 * reach + 1))
    inside = sums[reach + 1 :]
    beyond = sums[reach + 1 + columns :]
    ahead = sums[2 * reach + 1 :]
    for row in range(rows):
        total = F(0)
        line = values[row]
        means = out[row]
        for i in range(columns):
            total += line[i]
            inside[i] = total
        for i in range(reach):
            beyond[i] = total
        for i in range(columns):
            means[i] = (ahead[i] - sums[i]) * weight


# Views as the detector sees them: straightened, unrolled, and flattened against the part's own shading.
#
# A view's rows are heights, with the base MARGIN rows above the bottom, and its columns are angles, the part's
# span either side of the view's own. Angles rise to the right whether or not the strip was mirrored.
#
# A turned part looks the same from every side, so the middle of the four views is a picture of it without its defects.
# A view holds its difference from that, amplified before it is rounded to 8 bits, with NEUTRAL for none. What runs
# evenly all round the part is therefore not in any view.

MARGIN = 8
NEUTRAL = 128
KNEE = 16.0
"""Differences well under this many grey levels are amplified by 127 / KNEE, and larger ones are compressed."""
_END_ROWS = 1
_TILT_COLUMNS = 16
MOST_CORRECTION = 0.2


def view_size(part: Silhouette) -> tuple[int, int]:
    """Rows and columns. Pixels are square where the part is widest, and sizes are rounded so that parts share one."""
    columns = max(round(2 * part.span * part.radius.max() / BINNING / 32), 1) * 32
    return -(-(len(part.heights) + 2 * MARGIN) // 32) * 32, columns


def project(part: Silhouette, view: int, height: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """x and y in the upright frame of the surface at `height` pixels and `angle` radians from the view's own."""
    radius = np.interp(height, part.heights, part.radius)
    x, y = part.origins[view]
    across = part.sense[view] * radius * np.sin(angle)
    along = height - part.nod[view] * radius * np.cos(angle)
    lean = part.lean[view]
    upright = 1 / math.hypot(1, part.lean[view])
    return x + (across + lean * along) * upright, y - (along - lean * across) * upright


def rays(part: Silhouette, views: np.ndarray, heights: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`project` for a grid in each of `views`, split into a point of the axis for each height and a direction for each
    angle. Both are [grid, xy, row or column], and the surface lies at the point plus its radius times the direction.
    """
    lean = part.lean[views, None]
    across = part.sense[views, None] * np.sin(angles)
    along = -part.nod[views, None] * np.cos(angles)
    upright = 1 / np.hypot(1, lean[:, None])
    axes = part.origins[views, :, None] + np.stack(np.broadcast_arrays(lean * heights, -heights), 1) * upright
    return axes.astype(F), (np.stack([across + lean * along, lean * across - along], 1) * upright).astype(F)


def used_rows(part: Silhouette) -> slice:
    end = view_size(part)[0] - MARGIN
    return slice(end - len(part.heights) + _END_ROWS, end - _END_ROWS)


def unroll(frame: np.ndarray, part: Silhouette) -> np.ndarray:
    """Grey levels by [view, row, column], for the rows that show the part."""
    columns = view_size(part)[1]
    used = slice(_END_ROWS, len(part.heights) - _END_ROWS)
    heights, radius = part.heights[used][::-1].astype(F), part.radius[used][::-1].astype(F)
    angles = (np.arange(columns) + 0.5 - columns / 2) * (2 * part.span / columns)
    surface = np.empty((VIEWS, len(heights), columns), F)
    for axis, rim, unrolled in zip(*rays(part, np.arange(VIEWS), heights, angles), surface, strict=True):
        _sample(frame, axis, rim, radius, unrolled)
    return surface


def flatten(surface: np.ndarray, part: Silhouette) -> np.ndarray:
    """The views, as uint8 [view, row, column]. It overwrites `surface`, which is from `unroll`."""
    rows, columns = view_size(part)
    views = np.full((VIEWS, rows, columns), NEUTRAL, np.uint8)
    by_row, by_column = _equalisers(surface)
    reference = cv2.blur(_equalise(surface, by_row, by_column), (7, 1), borderType=cv2.BORDER_REPLICATE)
    _contrast(surface, reference, _tilt_shading(surface, reference), views, used_rows(part).start)
    for flat in views:
        calm(flat, NEUTRAL)
    return views


def _equalisers(surface: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gains by [view, row] and [view, column] that undo each optical path's own loss and its lamps' imbalance.

    They are smooth and bounded, so that a long thin mark, or one whole side that differs, stays in the view.
    """
    sparse = surface[:, :: max(1, surface.shape[1] // 80)] + F(1)
    ratio = sparse.mean(0) / sparse
    half = ratio.shape[1] // 2
    low, high = (np.median(part, axis=1)[:, None] for part in np.split(ratio.mean(2), [half], axis=1))
    trend = 2 * (high - low) / (high + low) * 2
    ratio /= (1 + trend * np.linspace(-0.5, 0.5, ratio.shape[1], dtype=F))[:, :, None]
    ratio.sort(axis=1)
    by_column = cv2.blur(ratio[:, half // 2 : half + half // 2 + 1].mean(1), (5, 1), borderType=cv2.BORDER_REPLICATE)
    by_row = 1 + trend * np.linspace(-0.5, 0.5, surface.shape[1], dtype=F)
    bounds = (1 - MOST_CORRECTION, 1 + MOST_CORRECTION)
    return by_row.clip(*bounds).astype(F), by_column.clip(*bounds)


def _tilt_shading(surface: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """What tilt adds to the first two views, and takes from the two opposite them.

    It brightens a shoulder from one side as much as it darkens it from the other, which no defect does. So where
    opposite views depart from the reference in opposite ways, the smaller departure is tilt.
    """
    rows, columns = reference.shape
    coarse, middle = (
        cv2.resize(each.reshape(-1, columns), None, fx=1 / _TILT_COLUMNS, fy=1, interpolation=cv2.INTER_AREA)
        for each in (surface, reference)
    )
    front, back = (coarse.reshape(VIEWS, rows, -1) - middle).reshape(2, 2 * rows, -1)
    shared = np.clip(front, np.minimum(-back, 0), np.maximum(-back, 0))
    return cv2.resize(shared, (columns, 2 * rows), interpolation=cv2.INTER_LINEAR).reshape(2, rows, columns)


@compiled(fastmath=True, inline="always")
def corners(
    frame: np.ndarray,
    x0: np.float32,
    y0: np.float32,
    reach: np.float32,
    rim: np.ndarray,
    side: int,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """For squares of `side` pixels centred on (x0, y0) + reach * rim[:, i], and kept within the frame: the flat index
    of the first pixel that each touches, and how far right and down of that pixel it starts.
    """
    (corner, right, down), stride, rim_x, rim_y = out, np.int32(frame.shape[1]), rim[0], rim[1]
    last_x, last_y = F(frame.shape[1] - 1 - side), F(frame.shape[0] - 1 - side)
    left, top = x0 - F(side / 2), y0 - F(side / 2)
    for i in range(len(corner)):
        x, y = min(max(left + reach * rim_x[i], F(0)), last_x), min(max(top + reach * rim_y[i], F(0)), last_y)
        corner[i] = np.int32(y) * stride + np.int32(x)
        right[i], down[i] = x - F(np.int32(x)), y - F(np.int32(y))


@kernel
def _sample(frame: np.ndarray, axis: np.ndarray, rim: np.ndarray, radius: np.ndarray, out: np.ndarray) -> None:
    """out[row, column] is the mean of a 2 x 2 pixel square centred on axis[:, row] + radius[row] * rim[:, column]."""
    flat = frame.ravel()
    stride = np.uint32(frame.shape[1])
    columns = out.shape[1]
    one, two = np.uint32(1), np.uint32(2)
    corner = np.empty(columns, np.uint32)
    right = np.empty(columns, F)
    down = np.empty(columns, F)
    for row in range(len(out)):
        corners(frame, axis[0, row], axis[1, row], radius[row], rim, 2, (corner, right, down))
        line = out[row]
        for i in range(columns):
            a = corner[i]
            b = a + stride
            c = b + stride
            u, v = np.int32(right[i] * F(256)), np.int32(down[i] * F(256))
            top = (256 - u) * flat[a] + 256 * flat[a + one] + u * flat[a + two]
            middle = (256 - u) * flat[b] + 256 * flat[b + one] + u * flat[b + two]
            bottom = (256 - u) * flat[c] + 256 * flat[c + one] + u * flat[c + two]
            line[i] = F((256 - v) * top + 256 * middle + v * bottom) * F(0.25 / 65536)


@kernel
def _equalise(surface: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    """Apply the gains in place, and give the median of the four views."""
    middle = np.empty(surface.shape[1:], F)
    for row in range(surface.shape[1]):
        for view in range(VIEWS):
            line = surface[view, row]
            gains = by_column[view]
            gain = by_row[view, row]
            for i in range(len(line)):
                line[i] *= gain * gains[i]
        a = surface[0, row]
        b = surface[1, row]
        c = surface[2, row]
        d = surface[3, row]
        out = middle[row]
        for i in range(len(out)):
            out[i] = (max(min(a[i], b[i]), min(c[i], d[i])) + min(max(a[i], b[i]), max(c[i], d[i]))) * F(0.5)
    return middle


@kernel
def _contrast(surface: np.ndarray, reference: np.ndarray, tilt: np.ndarray, views: np.ndarray, first: int) -> None:
    """Write each view's difference from the reference, from row `first` on.

    Differences count for less on a sharp ring, where a fraction of a pixel between views is many grey levels.
    """
    rows, columns = reference.shape
    doubt = np.empty(columns, F)
    for row in range(rows):
        above = reference[max(row - 1, 0)]
        here = reference[row]
        below = reference[min(row + 1, rows - 1)]
        for i in range(columns):
            doubt[i] = F(KNEE * KNEE) * (F(1) + F(0.003) * (below[i] - above[i]) * (below[i] - above[i]))
        for view in range(VIEWS):
            line = surface[view, row]
            shift = tilt[view % 2, row]
            out = views[view, first + row]
            sign = F(1) if view < 2 else F(-1)
            for i in range(columns):
                change = line[i] - here[i] - sign * shift[i]
                out[i] = np.int32(F(NEUTRAL + 0.5) + F(127) * change / math.sqrt(change * change + doubt[i]))


# Flattening the views of a polished part.
#
# As on a satin part, a view keeps its difference from the median of the four. But slight waviness and tilt bend each
# view's highlights, which makes differences as strong as a dent's. They are much broader than a defect, so the
# highlights are first moved back into line, and what is then left that is broad and weak is taken off. Large marks
# are measured apart, by `broad_changes`.

_WHITE, _USUAL_LEVEL, _DARK = 254, 100, 10
_PATCH = (4, 6)
_BEND, _MOST_BEND = (25, 13), 4
"""Columns and rows of a view over which a highlight's shift is measured, twice over, and the largest shift."""
_BROAD = ((3, 33), (41, 3))
"""Columns and rows of what is too long for a small defect, along the part and round it."""
_WEAK, _WEAK_SHIFT = 12, 2
"""Of a broad difference, this many grey levels are taken off, and what a highlight makes by moving this many pixels."""
_DOUBT_ACROSS, _DOUBT_ALONG = 0.005, 0.003
"""A difference counts for less on the side of a highlight, and on a ring, by these times the square of their steps."""


def flatten_polished(surface: np.ndarray, part: Silhouette) -> np.ndarray:
    """As `unroll.flatten`."""
    surface = _straightened(_equalised(surface))
    reference = cv2.blur(_median(surface), (3, 1))
    smooth = cv2.blur(reference, (5, 1))
    rows = np.ones((3, 1), np.uint8)
    along = cv2.dilate(smooth, rows) - cv2.erode(smooth, rows)
    across = cv2.blur(np.abs(_slope(reference)), (5, 5))
    doubt = KNEE**2 * (1 + _DOUBT_ACROSS * across**2 + _DOUBT_ALONG * along**2)
    weak = _WEAK + _WEAK_SHIFT * across
    # A broad difference is a share of the light, so none of it is carried from a lit wall into a dark groove.
    shares = [(smooth + _WEAK) / cv2.blur(smooth + _WEAK, size) for size in _BROAD]
    views = np.full((len(surface), *view_size(part)), NEUTRAL, np.uint8)
    for levels, view in zip(surface, views, strict=True):
        change = levels - reference
        for size, share in zip(_BROAD, shares, strict=True):
            change -= share * cv2.blur(_within(change, weak), size)
        view[used_rows(part)] = NEUTRAL + 0.5 + 127 * change / np.sqrt(change**2 + doubt)
        calm(view, NEUTRAL)
    return views


def broad_changes(cells: np.ndarray) -> np.ndarray:
    """What the views leave out, from the mean levels of small cells as [view, row, column].

    It is how far each patch lies outside the range of the median's cells around it, so that a highlight may move by a
    cell. It is scaled to a part at _USUAL_LEVEL, and freed of the lamps' imbalance, which is the same all along.
    """
    cells = _equalised(cells)
    reference = _median(cells)
    around = np.ones((3, 3), np.uint8)
    outside = cells - np.clip(cells, cv2.erode(reference, around), cv2.dilate(reference, around))
    changes = np.array([cv2.blur(each, _PATCH) for each in outside])
    changes *= (_USUAL_LEVEL + _DARK) / (cv2.blur(reference, _PATCH) + changes / 2 + _DARK)
    return changes - np.median(changes, axis=1, keepdims=True).clip(-_WEAK, _WEAK)


def _equalised(surface: np.ndarray) -> np.ndarray:
    """Each optical path's own loss undone. What is burnt out stays one level in all four."""
    levels = surface.mean((1, 2)) + 1
    gains = (np.median(levels) / levels).clip(1 - MOST_CORRECTION, 1 + MOST_CORRECTION).astype(F)
    return np.minimum(surface * gains[:, None, None], _WHITE * gains.min())


def _straightened(surface: np.ndarray) -> np.ndarray:
    """Each view with its highlights where the median has them, by one step of Lucas and Kanade's method."""
    reference = _median(surface)
    usual_slope = _slope(reference)
    down, across = np.indices(reference.shape, F)
    moved = np.empty_like(surface)
    for view, levels in enumerate(surface):
        slope = (usual_slope + _slope(levels)) / 2
        shift = (_locally((reference - levels) * slope) / (_locally(slope * slope) + 1)).clip(-_MOST_BEND, _MOST_BEND)
        moved[view] = cv2.remap(levels, across + shift, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return moved


def _locally(values: np.ndarray) -> np.ndarray:
    return cv2.blur(cv2.blur(values, _BEND), _BEND)


def _slope(levels: np.ndarray) -> np.ndarray:
    return cv2.Sobel(levels, -1, 1, 0, scale=1 / 8)


def _within(values: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return np.maximum(np.minimum(values, limit), -limit)


def _median(surface: np.ndarray) -> np.ndarray:
    pairs = surface.reshape(2, 2, *surface.shape[1:])
    return (pairs.min(1).max(0) + pairs.max(1).min(0)) / 2
