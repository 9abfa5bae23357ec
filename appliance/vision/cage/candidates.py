"""What the second stage classifies: candidate spots in the views, and their close-ups at full resolution."""

import math

import cv2
import numpy as np

from appliance.vision.cage.surface import Surface
from appliance.vision.cage.unroll import NEUTRAL, corners, kernel, rays
from appliance.vision.settings import BINNING, VIEWS

# The places in the views that look most like the smallest dents: a light side next to a dark one.
#
# A detector whose scores must hold over a whole view misses a dent that is barely above the noise. A filter of
# the dent's own shape still ranks it among a frame's highest few dozen, which is enough for a second stage to decide.

F = np.float32
_CELL, _RUN = 8, 16
"""A cell of _CELL pixels a side gives one place at most. The noise is measured in runs of _RUN along a row."""
_AROUND, _ALONG_RING = (3, 25), (5, 3)
"""Runs and rows. A ring with a sharp edge is noisier than the wall beside it, so the higher of the two counts."""
_HALVED_SHARE = 0.8
"""A larger dent is seldom this faint, so a candidate at half the size counts for less."""
_APART = 4


def find_candidates(surface: Surface, count: int, explained: np.ndarray) -> np.ndarray:
    """Rows of view, x and y, strongest first, away from `explained`, which has rows of view and box.

    They are sought in the views and at half their size.
    """
    found = []
    for number, view in enumerate(surface.views[:, surface.rows]):
        halved = cv2.resize(view[: len(view) // 2 * 2], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        for size, pixels, share in ((1, view, 1), (2, halved, _HALVED_SHARE)):
            runs = _powers(pixels)
            noise = np.maximum(cv2.blur(runs, _AROUND), 0.8 * cv2.blur(runs, _ALONG_RING))
            found.append(_peaks(pixels, share / (noise + 1), number, size))
    every = np.vstack(found)
    every[:, 3] += surface.rows.start
    for number, x0, y0, x1, y1 in explained + _APART * np.array([0, -1, -1, 1, 1]):
        strength, view, x, y = every.T
        strength[(view == number) & (x0 < x) & (x < x1) & (y0 < y) & (y < y1)] = 0
    places = every[np.argsort(-every[:, 0])[: 2 * count], 1:]
    return places[_alone(places)][:count]


def _alone(places: np.ndarray) -> np.ndarray:
    """Which rows of view, x and y have no earlier row close by."""
    view, x, y = (np.abs(column[:, None] - column) for column in places.T)
    return ~np.tril((view == 0) & (x < _APART) & (y < _APART), -1).any(1)


@kernel
def _slopes(pixels: np.ndarray, row: int, across: np.ndarray, down: np.ndarray) -> None:
    """The squares of Sobel's two slopes along a row, but for its ends."""
    above = pixels[row - 1]
    here = pixels[row]
    below = pixels[row + 1]
    across = across[1:]
    down = down[1:]
    for i in range(len(here) - 2):
        falling, rising = F(below[i + 2]) - F(above[i]), F(above[i + 2]) - F(below[i])
        x = falling + rising + F(2) * (F(here[i + 2]) - F(here[i]))
        y = falling - rising + F(2) * (F(below[i + 1]) - F(above[i + 1]))
        across[i] = x * x
        down[i] = y * y


@kernel
def _powers(pixels: np.ndarray) -> np.ndarray:
    """The mean squared slopes, [row, run, across and down]."""
    rows, columns = pixels.shape
    powers = np.empty((rows, columns // _RUN, 2), F)
    across = np.zeros(columns, F)
    down = np.zeros(columns, F)
    for row in range(rows):
        _slopes(pixels, min(max(row, 1), rows - 2), across, down)
        for run in range(columns // _RUN):
            x = y = F(0)
            for i in range(_RUN):
                x, y = x + across[np.uint32(run * _RUN + i)], y + down[np.uint32(run * _RUN + i)]
            powers[row, run, 0], powers[row, run, 1] = x / F(_RUN), y / F(_RUN)
    return powers


@kernel
def _peaks(pixels: np.ndarray, weights: np.ndarray, view: int, size: int) -> np.ndarray:
    """For each cell a row of its highest strength, `view`, and where that is in pixels of `size`."""
    rows, columns = pixels.shape
    peaks = np.zeros((-(-rows // _CELL), columns // _CELL, 4), F)
    across, down, best, where = np.zeros(columns, F), np.zeros(columns, F), np.empty(columns, F), np.zeros(columns, F)
    for band in range(len(peaks)):
        best[:] = 0
        for row in range(max(band * _CELL, 1), min((band + 1) * _CELL, rows - 1)):
            _slopes(pixels, row, across, down)
            for run in range(columns // _RUN):
                by_across, by_down = weights[row, run, 0], weights[row, run, 1]
                for i in range(_RUN):
                    at = np.uint32(run * _RUN + i)
                    across[at] = across[at] * by_across + down[at] * by_down
            for i in range(columns):
                where[i] = F(row) if across[i] > best[i] else where[i]
                best[i] = max(across[i], best[i])
        for cell in range(columns // _CELL):
            top = cell * _CELL + best[cell * _CELL : (cell + 1) * _CELL].argmax()
            peak = peaks[band, cell]
            peak[0] = best[top]
            peak[1] = view
            peak[2] = (top + 0.5) * size
            peak[3] = (where[top] + 0.5) * size
    return peaks.reshape(-1, 4)


# Places of the views, cut again from the frame at the camera's full resolution.
#
# A close-up is SIDE pixels a side, one a pixel of the frame along the surface, and has these channels:
#
# 0. The grain: what is left once each row's shading and each column's drawing line are taken out, over the shot noise.
# 1. The same from the neighbouring view, where that sees the place too.
# 2. The grey level.
# 3. The angle from the view's own.
# 4. The view around the place, which spans twice as much.
# 5. The same over six times as much, in which a broad, faint mark shows whole.
# 6. The detector's score for the place, or zero.
#
# Close-ups left of a view's middle are mirrored, so that the neighbour always stands on the same side.

SIDE, CHANNELS = 24, 7
GRAINS, SURROUNDS = (0, 1), (4, 5)
_ROWS, _COLUMNS = 48, 64
"""The patch in which rows and columns are measured."""
_STEEPEST = 1.25
"""Radians from a view's own, past which it shows too little."""
_GAIN, _READ_NOISE = 128.0, 64.0
"""Read noise is as the shot noise of this many grey levels."""
_SHADING = np.linalg.qr(np.vander(np.linspace(-1, 1, _COLUMNS), 4, increasing=True))[0].T.astype(F, order="C")
"""An orthonormal basis of the cubics along a row."""
_UNLIKE = 12.0
"""A row keeps the bends of its own shading only where they differ from the usual by about this much, as on a shoulder.
Elsewhere, fitting them would take a third of a small dent's power with it."""


def senses(surface: Surface, places: np.ndarray) -> np.ndarray:
    """-1 for each place whose close-up is mirrored, else 1."""
    return np.where(2 * places[:, 1] < surface.views.shape[2], -1, 1)


def stretches(surface: Surface, places: np.ndarray) -> np.ndarray:
    """The view's pixels to one of a close-up, [place, across and down]. A neck is stretched in the views."""
    across = surface.views.shape[2] / (2 * surface.part.span) / _radii(surface, surface.height_px(places[:, 2]))
    return np.column_stack([across, np.full(len(places), 1 / BINNING)])


def close_ups(surface: Surface, places: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """uint8 [place, SIDE, SIDE, CHANNELS], for rows of view, x and y."""
    part = surface.part
    view = places[:, 0].astype(int)
    sense = senses(surface, places)
    middle = surface.height_px(places[:, 2])
    heights = np.clip(middle[:, None] - _centred(_ROWS), BINNING, part.length - BINNING)
    steps = (sense / _radii(surface, middle))[:, None] * _centred(_COLUMNS)
    angles = surface.angle(places[:, 1:2]) + steps
    inner = slice((_COLUMNS - SIDE) // 2, (_COLUMNS + SIDE) // 2)
    out = np.full((CHANNELS, len(places), SIDE, SIDE), NEUTRAL, np.uint8)
    radii = _radii(surface, heights).astype(F)
    for channel, (seen_by, turn) in enumerate([(view, 0), ((view + sense) % VIEWS, sense[:, None] * math.pi / 2)]):
        turned = angles - turn
        shown = np.flatnonzero(np.abs(turned[:, _COLUMNS // 2]) < _STEEPEST)
        axes, rims = rays(part, seen_by, heights, turned.clip(-_STEEPEST, _STEEPEST))
        level = out[2] if channel == 0 else np.empty_like(out[2])
        _cut(surface.frame, axes, rims, radii, _SHADING, shown, out[channel], level)
    out[3] = (NEUTRAL + 64 * (sense[:, None] * angles[:, inner]).clip(-1.9, 1.9))[:, None]
    for channel, step in zip(SURROUNDS, (1, 3), strict=True):
        _around(surface.views, places.astype(np.int64), sense, step, out[channel])
    out[6] = (NEUTRAL + 127 * scores)[:, None, None]
    return np.ascontiguousarray(out.transpose(1, 2, 3, 0))


def _centred(count: int) -> np.ndarray:
    return np.arange(count) - (count - 1) / 2


def _radii(surface: Surface, heights: np.ndarray) -> np.ndarray:
    return np.maximum(np.interp(heights, surface.part.heights, surface.part.radius), 1)


@kernel
def _sample(frame: np.ndarray, axis: np.ndarray, rim: np.ndarray, radii: np.ndarray, patch: np.ndarray) -> None:
    flat = frame.ravel()
    stride = np.uint32(frame.shape[1])
    one = np.uint32(1)
    corner = np.empty(_COLUMNS, np.uint32)
    right = np.empty(_COLUMNS, F)
    down = np.empty(_COLUMNS, F)
    for row in range(_ROWS):
        corners(frame, axis[0, row], axis[1, row], radii[row], rim, 1, (corner, right, down))
        line = patch[row]
        for i in range(_COLUMNS):
            a, u, v = corner[i], np.int32(right[i] * F(256)), np.int32(down[i] * F(256))
            upper = (256 - u) * flat[a] + u * flat[a + one]
            lower = (256 - u) * flat[a + stride] + u * flat[a + stride + one]
            line[i] = F((256 - v) * upper + v * lower) * F(1 / 65536)


@kernel
def _shade(patch: np.ndarray, shading: np.ndarray, smooth: np.ndarray) -> None:
    """The patch without its grain."""
    weights = np.empty(_ROWS, F)
    smooth[:] = 0
    for term in range(len(shading)):
        basis = shading[term]
        for row in range(_ROWS):
            weight = F(0)
            line = patch[row]
            for i in range(_COLUMNS):
                weight += line[i] * basis[i]
            weights[row] = weight
        usual = weights[_ROWS // 2 - 8 : _ROWS // 2 + 8].mean()
        for row in range(_ROWS):
            apart = weights[row] - usual
            line = smooth[row]
            weight = F(weights[row] - (apart / (1 + (apart / _UNLIKE) ** 4) if term else 0))
            for i in range(_COLUMNS):
                line[i] += weight * basis[i]


@kernel
def _cut(
    frame: np.ndarray,
    axes: np.ndarray,
    rims: np.ndarray,
    radii: np.ndarray,
    shading: np.ndarray,
    shown: np.ndarray,
    grains: np.ndarray,
    levels: np.ndarray,
) -> None:
    patch, smooth = np.empty((_ROWS, _COLUMNS), F), np.empty((_ROWS, _COLUMNS), F)
    lines = np.empty(SIDE, F)
    top = (_ROWS - SIDE) // 2
    left = (_COLUMNS - SIDE) // 2
    for place in shown:
        _sample(frame, axes[place], rims[place], radii[place], patch)
        _shade(patch, shading, smooth)
        lines[:] = 0
        for row in range(_ROWS):
            line, fit = patch[row, left:], smooth[row, left:]
            for i in range(SIDE):
                line[i] = (line[i] - fit[i]) * F(_GAIN) / math.sqrt(max(fit[i], F(0)) + F(_READ_NOISE))
                lines[i] += min(max(line[i], F(-60)), F(60)) * F(
                    1 / _ROWS
                )  # a speck must not be mistaken for a drawing line
        for row in range(SIDE):
            line = patch[top + row, left:]
            fit = smooth[top + row, left:]
            grain = grains[place, row]
            level = levels[place, row]
            for i in range(SIDE):
                grain[i] = np.int32(min(max(line[i] - lines[i] + F(NEUTRAL + 0.5), F(0)), F(255)))
                level[i] = np.int32(min(max(fit[i], F(0)), F(255)))


@kernel
def _around(views: np.ndarray, places: np.ndarray, sense: np.ndarray, step: int, out: np.ndarray) -> None:
    """Sums over squares of `step` pixels a side, scaled so that noise is as strong at any step."""
    span = SIDE * step
    sums = np.empty(span, np.int32)
    for place in range(len(places)):
        view = places[place, 0]
        left = places[place, 1] - span // 2
        top = places[place, 2] - span // 2
        first = max(-left, 0)
        last = min(views.shape[2] - left, span)
        for row in range(SIDE):
            sums[:] = 0
            for y in range(max(top + row * step, 0), min(top + (row + 1) * step, views.shape[1])):
                line = views[view, y, left + first :]
                total = sums[first:]
                for i in range(last - first):
                    total[i] += np.int32(line[i]) - np.int32(NEUTRAL)
            mirrored = out[place, row, :: sense[place]]
            for i in range(SIDE):
                square = 0
                for k in range(step):
                    square += sums[np.uint32(i * step + k)]
                mirrored[i] = np.int32(min(max(F(square) / F(step) + F(NEUTRAL + 0.5), F(0)), F(255)))
