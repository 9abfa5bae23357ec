"""Finding the part in each strip: its axis, its ends and its radius at every height.

Everything here is in frame pixels, on a frame turned so that the base is at the bottom. x runs right and y down.
The part must stand clear of its strip's borders, on a background that is plain and either darker or lighter.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from appliance.cage.quality import CONTRAST, Unusable, check_exposure, check_focus
from appliance.cage.settings import BINNING, VIEWS, CageViews, Quality, Strip
from appliance.compiled import compiled

_REACH = 10
"""Pixels either side of an edge over which its sharpness is measured. The part must leave this much room."""
_LEAST_ROWS = 16


@dataclass(frozen=True, slots=True)
class Trace:
    """The part in one strip. Its axis is x = `axis` + `slant` * y, and meets its ends at y = `top` and `bottom`.

    `level` is its mean grey level, and `edges` the grey levels running into it across its sides, top and bottom.
    """

    rows: np.ndarray
    left: np.ndarray
    right: np.ndarray
    axis: float
    slant: float
    top: float
    bottom: float
    level: float
    edges: np.ndarray


@dataclass(frozen=True, slots=True)
class Silhouette:
    """The part in all views, in order of angle.

    `origins` [view, xy] is where the axis meets the base. `sense` is -1 for a mirrored view. Per pixel of height the
    axis moves `lean` pixels to the frame's right and `nod` pixels towards the lens. `radii` [side, height] holds the
    eight edges at `heights`, and `radius` their median.
    """

    origins: np.ndarray
    sense: np.ndarray
    lean: np.ndarray
    nod: np.ndarray
    length: float
    heights: np.ndarray
    radii: np.ndarray
    radius: np.ndarray
    traces: tuple[Trace, ...]


def upright(pixels: np.ndarray, base: str) -> np.ndarray:
    """The grey frame with the base at the bottom. A strip's bounds are columns of this."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    grey = cv2.transpose(grey) if base in ("left", "right") else grey
    return np.ascontiguousarray(cv2.flip(grey, 0) if base in ("top", "left") else grey)


def find(frame: np.ndarray, cage: CageViews) -> Silhouette:
    traces = [trace(frame, strip, cage.quality) for strip in cage.layout]
    sense = np.array([-1.0 if strip.mirrored else 1.0 for strip in cage.layout])
    lean = -np.array([each.slant for each in traces])
    # One view's tilt towards the lens is its neighbours' tilt sideways.
    nod = (np.roll(lean * sense, 1) - np.roll(lean * sense, -1)) / 2
    # An end's near rim, which is what was measured, lies nod * radius below where the axis meets that end.
    end_radii = np.array([(each.right - each.left)[[4, -5]] / 2 for each in traces])
    ends = np.array([(each.top, each.bottom) for each in traces]) - nod[:, None] * end_radii
    spans = (ends[:, 1] - ends[:, 0]) * np.hypot(1, lean)
    length = float(np.median(spans))
    if np.ptp(spans) > max(8, 0.02 * length):
        raise Unusable("views disagree: the part's length differs between them; the frame is torn or a mirror is dirty")
    bases = ends.mean(1) + length / np.hypot(1, lean) / 2
    origins = np.array([(each.axis + each.slant * y, y) for each, y in zip(traces, bases, strict=True)])
    heights = (np.arange(int(length / BINNING)) + 0.5) * BINNING
    radii = np.empty((2 * VIEWS, len(heights)))
    for side in range(2 * VIEWS):
        each, (x0, y0), tilt = traces[side // 2], origins[side // 2], lean[side // 2]
        x, y = (each.right if side % 2 else each.left)[::-1] - x0, y0 - each.rows[::-1]
        along, across = (y + tilt * x) / np.hypot(1, tilt), np.abs(x - tilt * y) / np.hypot(1, tilt)
        # A tilted end cuts its last rows short, so they say nothing of the radius.
        cut = min(int(2 + np.hypot(tilt, nod[side // 2]) * across.max() / BINNING), _LEAST_ROWS // 2 - 1)
        radii[side] = (
            np.interp(heights, along[2 * cut : -2 * cut], across[2 * cut : -2 * cut])
            if len(x) > 8 * cut
            else np.median(across)
        )
    radius = np.sort(radii, axis=0)[VIEWS - 2 : VIEWS + 2].mean(0)
    return Silhouette(origins, sense, lean, nod, length, heights, radii, radius, tuple(traces))


def trace(frame: np.ndarray, strip: Strip, quality: Quality) -> Trace:
    view = strip.angle_deg // 90
    background = float(np.median(frame[::16, [strip.start + 1, strip.end - 2]]))
    level = check_exposure(frame[:, strip.start : strip.end], background, quality, view)
    edges = _edges(frame, strip.start, strip.end, background, CONTRAST)
    changes = np.flatnonzero(np.diff(edges[0] < edges[1], prepend=False, append=False)).reshape(-1, 2)
    runs = changes[changes[:, 1] - changes[:, 0] >= _LEAST_ROWS]
    if not len(runs):
        raise Unusable(f"empty: no part in view {view}; check the trigger's delay and that the lamp fires")
    if len(runs) > 1:
        raise Unusable(f"crowded: more than one thing in view {view}; parts are too close, or debris is in the cage")
    first, end = runs[0]
    rows, (left, right) = 2.0 * np.arange(first, end) + 1, edges[:, first:end]
    room = min(left.min() - strip.start, strip.end - right.max(), rows[0], len(frame) - rows[-1])
    if room < _REACH + 2:
        raise Unusable(f"cut off: the part reaches the border of view {view}; check the trigger's delay and the guides")
    axis, slant = fit_axis(rows, (left + right) / 2)
    sides, top, bottom = profiles = _profiles(frame, rows, left, right, axis, slant)
    check_focus(max(_width(profile) for profile in (sides, top, bottom)), quality, view)
    ends = (rows[0] - _REACH + crossing(top), rows[-1] + _REACH - crossing(bottom))
    return Trace(rows, left, right, axis, slant, *ends, level, profiles)


def fit_axis(y: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """The line through most of the points. Shoulders of a tilted part, and dust beside it, lie off that line."""
    half = len(y) // 2
    slant = float(np.median((x[-half:] - x[:half]) / (y[-half:] - y[:half])))
    return float(np.median(x - slant * y)), slant


def _width(profile: np.ndarray) -> float:
    """The step over the seven pixels round an edge, divided by its steepest slope. It is 2 when sharp, 7 at most."""
    slopes = np.abs(np.diff(profile))
    at = int(slopes.argmax())
    return float(slopes[max(at - 3, 0) : at + 4].sum() / max(slopes[at], 1e-3))


def crossing(profile: np.ndarray) -> float:
    """Where a profile that runs into the part is halfway up its step, in pixels from the profile's start."""
    rise = np.abs(profile - profile[:2].mean())
    start = max(int(np.argmax(rise > CONTRAST)), 1)
    half = rise[start : start + 3].max() / 2
    at = max(int(np.argmax(rise >= half)), 1)
    return at - 0.5 + float((half - rise[at - 1]) / max(rise[at] - rise[at - 1], 1e-3))


@compiled()
def _edges(frame: np.ndarray, start: int, end: int, background: float, contrast: int) -> np.ndarray:
    """Left and right edges for each pair of rows, or zeros. An edge has three pixels of part behind it."""
    edges = np.zeros((2, len(frame) // 2))
    rise, level, limit = np.empty(end - start, np.int16), np.int16(2 * background), 2 * contrast
    for pair in range(len(frame) // 2):
        upper, lower = frame[2 * pair, start:end], frame[2 * pair + 1, start:end]
        for x in range(len(rise)):
            rise[x] = abs(np.int16(upper[x]) + np.int16(lower[x]) - level)
        for side in range(2):
            line = rise[::-1] if side else rise[::1]
            x = 1
            while x < len(line) - 2 and (line[x + 2] <= limit or line[x + 1] <= limit or line[x] <= limit):
                x += 3 if line[x + 2] <= limit else 1
            if x >= len(line) - 2:
                break
            inset = x - 0.5 + max(limit - line[x - 1], 0) / max(line[x] - line[x - 1], 1)
            edges[side, pair] = end - inset if side else start + inset
    return edges


@compiled()
def _profiles(
    frame: np.ndarray, rows: np.ndarray, left: np.ndarray, right: np.ndarray, axis: float, slant: float
) -> np.ndarray:
    """Mean grey levels running into the part across its sides, its top and its bottom."""
    profiles, columns = np.zeros((3, 2 * _REACH)), frame.shape[1]
    for step in range(2 * _REACH):
        inset = step - _REACH
        for k in range(0, len(rows), 8):
            # The edge is taken from the next pair of rows, whose noise is not in the pixels being averaged.
            line, near = frame[int(rows[k])], min(k + 1, len(rows) - 1)
            profiles[0, step] += (float(line[int(left[near]) + inset]) + float(line[int(right[near]) - inset])) / 2
        profiles[0, step] /= (len(rows) + 7) // 8
        for end, y in ((1, int(rows[0]) + inset), (2, int(rows[-1]) - 1 - inset)):
            centre = min(max(int(axis + slant * y), 8), columns - 8)
            profiles[end, step] = frame[y, centre - 8 : centre + 8].mean()
    return profiles
