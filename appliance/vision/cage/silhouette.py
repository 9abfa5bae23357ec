"""The part as a solid: the four strips' traces joined into one pose, one length and a radius at every height.

Everything here is in frame pixels, on a frame turned so that the base is at the bottom. x runs right and y down.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from appliance.kernels import compiled
from appliance.vision.frame_checks import Unusable, check_exposure, check_focus, check_levels, no_part
from appliance.vision.settings import BINNING, CONTRAST, Appearance, CageViews, Quality, Strip

# Tracing the part in one strip: its edges, its axis and its ends, and whether it was seen well enough.
#
# Everything here is in frame pixels, on a frame turned so that the base is at the bottom. x runs right and y down.
# The part must stand clear of its strip's borders, on a plain background.

REACH = 10
"""Pixels either side of an edge over which its sharpness is measured. The part must leave this much room."""
LEAST_ROWS = 16
MEDIAN = 0.0
"""The share of a window with which `running_middle` gives medians."""
BACKLIT_LEVEL, _SPECK_ROWS = 80, 9


@dataclass(frozen=True, slots=True)
class Trace:
    """The part in one strip. Its axis is x = `axis` + `slant` * y, and meets its ends at y = `top` and `bottom`.

    `counts` is its histogram. `edges` has the grey levels running across the edges that show its focus, and `edge_px`
    is the widest of them. Only a polished part has the last two measured: its fine detail, and the longest stretch of
    it that was too dark to trace.
    """

    rows: np.ndarray
    left: np.ndarray
    right: np.ndarray
    axis: float
    slant: float
    top: float
    bottom: float
    counts: np.ndarray = field(default_factory=lambda: np.zeros(256, int))
    edges: np.ndarray = field(default_factory=lambda: np.zeros((0, 2 * REACH)))
    edge_px: float = 0.0
    grain: float = 0.0
    dark_px: float = 0.0


def trace(frame: np.ndarray, strip: Strip, quality: Quality) -> Trace:
    """For a part that is darker or lighter than the background all over."""
    view = strip.angle_deg // 90
    background = float(np.median(frame[::16, [strip.start + 1, strip.end - 2]]))
    counts = check_exposure(frame[:, strip.start : strip.end], background, quality, view)
    edges = _edges(frame, strip.start, strip.end, background, CONTRAST)
    runs = runs_of(edges[0] < edges[1], LEAST_ROWS)
    if not len(runs):
        raise no_part(background, view)
    if len(runs) > 1:
        raise crowded(view)
    first, end = runs[0]
    rows = 2.0 * np.arange(first, end) + 1
    left, right = edges[:, first:end]
    check_room(frame, strip, rows, left, right)
    axis, slant = fit_axis(rows, (left + right) / 2)
    _, top, bottom = profiles = edge_profiles(frame, rows, left, right, axis, slant)
    edge_px = max(map(edge_width, profiles))
    check_focus(edge_px, quality, view)
    inside = REACH - 3  # A step further beyond the traced rows is a speck of dust.
    ends = (rows[0] - REACH + max(crossing(top), inside), rows[-1] + REACH - max(crossing(bottom), inside))
    return Trace(rows, left, right, axis, slant, *ends, counts, profiles, edge_px)


def _edges(frame: np.ndarray, start: int, end: int, background: float, contrast: int) -> np.ndarray:
    """As `row_edges`. A backlight is seldom even, and every speck on its glass shows, so both are allowed for."""
    if background < BACKLIT_LEVEL:
        return row_edges(frame, start, end, background, contrast)
    borders = np.concatenate([frame[:, start + 1], frame[:, end - 2], frame[1, start:end], frame[-2, start:end]])
    levels = np.sort(borders[: len(borders) // 16 * 16].reshape(-1, 16))[:, 8]
    unevenness = np.sort(np.abs(levels - background))[-len(levels) // 20]
    allowed = min(2 * unevenness, background / 3)  # More than that is a part on the border.
    edges = row_edges(frame, start, end, background, max(contrast, int(allowed)))
    outward = np.where(edges[0] < edges[1], edges * [[-1], [1]], np.nan)
    usual = running_middle(outward, 2 * _SPECK_ROWS + 1, MEDIAN)
    juts = outward - usual > REACH / 2
    return np.where(juts & ~juts[::-1], np.abs(usual), edges)


def runs_of(shown: np.ndarray, least: int) -> np.ndarray:
    """Rows of start and end, for each run of `least` or more that are true."""
    changes = np.flatnonzero(np.diff(shown, prepend=False, append=False)).reshape(-1, 2)
    return changes[changes[:, 1] - changes[:, 0] >= least]


@compiled()
def running_middle(values: np.ndarray, window: int, share: float) -> np.ndarray:
    """Along each row, the mean of this `share` of a window's values about their median. NaN if most are NaN."""
    middles = np.full(values.shape, np.nan)
    ordered = np.empty(window + 1)
    half = window // 2
    length = values.shape[1]
    for row in range(len(values)):
        count = 0
        for at in range(-half, length):
            new = values[row, at + half] if at + half < length else np.nan
            old = values[row, at - half - 1] if at > half else np.nan
            if np.isfinite(new):
                place = count
                while place and ordered[place - 1] > new:
                    ordered[place] = ordered[place - 1]
                    place -= 1
                ordered[place] = new
                count += 1
            if np.isfinite(old):
                count -= 1
                place = 0
                while ordered[place] != old:
                    place += 1
                for later in range(place, count):
                    ordered[later] = ordered[later + 1]
            if at >= 0 and 2 * count > min(at + half + 1, length) - max(at - half, 0):
                dropped = min(round(count * (1 - share) / 2), (count - 1) // 2)
                total = 0.0
                for place in range(dropped, count - dropped):
                    total += ordered[place]
                middles[row, at] = total / (count - 2 * dropped)
    return middles


def crowded(view: int) -> Unusable:
    return Unusable(f"crowded: more than one thing in view {view}; parts are too close, or debris is in the cage")


def check_room(frame: np.ndarray, strip: Strip, rows: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    if min(left.min() - strip.start, strip.end - right.max(), rows[0], len(frame) - rows[-1]) < REACH + 2:
        view = strip.angle_deg // 90
        raise Unusable(f"cut off: the part reaches the border of view {view}; check the trigger's delay and the guides")


def fit_axis(y: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """The line through most of the points. Shoulders of a tilted part, and dust beside it, lie off that line."""
    half = len(y) // 2
    slant = float(np.median((x[-half:] - x[:half]) / (y[-half:] - y[:half])))
    return float(np.median(x - slant * y)), slant


def edge_width(profile: np.ndarray) -> float:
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
    return at - 0.5 + float(np.clip((half - rise[at - 1]) / max(rise[at] - rise[at - 1], 1e-3), -1, 1))


@compiled()
def row_edges(frame: np.ndarray, start: int, end: int, background: float, contrast: int) -> np.ndarray:
    """Left and right edges for each pair of rows, or zeros. An edge has three pixels of part behind it."""
    edges = np.zeros((2, len(frame) // 2))
    rise = np.empty(end - start, np.int16)
    level = np.int16(2 * background)
    limit = 2 * contrast
    for pair in range(len(frame) // 2):
        upper = frame[2 * pair, start:end]
        lower = frame[2 * pair + 1, start:end]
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
def edge_profiles(
    frame: np.ndarray, rows: np.ndarray, left: np.ndarray, right: np.ndarray, axis: float, slant: float
) -> np.ndarray:
    """Mean grey levels running into the part across its sides, its top and its bottom."""
    profiles = np.zeros((3, 2 * REACH))
    columns = frame.shape[1]
    for step in range(2 * REACH):
        inset = step - REACH
        for k in range(0, len(rows), 8):
            # The edge is taken from the next pair of rows, whose noise is not in the pixels being averaged.
            line = frame[int(rows[k])]
            near = min(k + 1, len(rows) - 1)
            profiles[0, step] += (float(line[int(left[near]) + inset]) + float(line[int(right[near]) - inset])) / 2
        profiles[0, step] /= (len(rows) + 7) // 8
        for end, y in ((1, int(rows[0]) + inset), (2, int(rows[-1]) - 1 - inset)):
            centre = min(max(int(axis + slant * y), 8), columns - 8)
            profiles[end, step] = frame[y, centre - 8 : centre + 8].mean()
    return profiles


# Tracing a polished part, of which only some shows.
#
# Metal has no diffuse reflection, so its flanks, tip and chamfers can be as dark as the background. What is traced is
# then the lit region: it may come in pieces, its sides are soft though the lens is sharp, and its ends differ from view
# to view. So the pieces are joined, focus is measured on the sharpest ring or end, and the views are brought to one
# height by matching those rings.

_LEAST_PIECE, _LEAST_WIDTH = 3, 16
"""Pairs of rows, and pixels. Anything smaller that stands apart is dust."""
_LINES = np.array([-0.6, -0.3, 0, 0.3, 0.6])
"""Where lines run along the part, in radii from its axis."""
_LINE_PX = 8
_MOST_SHIFT = 96
_GRAIN_LEVELS = (48, 250)


def trace_polished(frame: np.ndarray, cage: CageViews) -> list[Trace]:
    """A trace for each view, with ends that agree."""
    traces, lines = zip(*(_trace(frame, strip, cage) for strip in cage.layout), strict=True)
    ends = np.array([(each.top, each.bottom) for each in traces])
    middles = ends.mean(1)
    shifts = np.array([_shift(lines[0], each, round(at - middles[0])) for each, at in zip(lines, middles, strict=True)])
    ends -= shifts[:, None]
    common = np.median(ends, axis=0)
    strays = np.abs(ends - common).max(1)
    if strays.max() > cage.look.dark_px:
        raise Unusable("views disagree: the part's length differs between them; the frame is torn or a mirror is dirty")
    return [
        replace(each, top=common[0] + shift, bottom=common[1] + shift, dark_px=max(each.dark_px, stray))
        for each, shift, stray in zip(traces, shifts, strays, strict=True)
    ]


def _trace(frame: np.ndarray, strip: Strip, cage: CageViews) -> tuple[Trace, np.ndarray]:
    """The trace, and the steps in grey level down each of _LINES, as [row, line]."""
    view = strip.angle_deg // 90
    look = cage.look
    smooth = cv2.blur(frame[:, strip.start : strip.end], (3, 3))
    borders = np.sort(smooth[::4, [1, -2]], axis=None)
    background = float(borders[len(borders) // 4 : -len(borders) // 4].mean())
    edges = _edges(smooth, 0, smooth.shape[1], background + 0.25, look.contrast)
    pieces = _pieces(edges[1] - edges[0], look.dark_px, view)
    if not len(pieces):
        raise no_part(background, view)
    pairs = np.concatenate([np.arange(*piece) for piece in pieces])
    rows = 2.0 * pairs + 1
    left, right = edges[:, pairs] + strip.start
    check_room(frame, strip, rows, left, right)
    counts, grain = _measure(frame, rows, left, right, *_GRAIN_LEVELS)
    check_levels(counts, cage.quality, view)
    wide = right - left >= np.median(right - left) / 2
    axis, slant = fit_axis(rows[wide], (left + right)[wide] / 2)
    sense = -1 if strip.mirrored else 1
    steps = np.diff(_lines(frame, axis, slant, sense * _LINES * np.median(right - left) / 2), axis=0)
    steps[: max(int(rows[0]) - 2 * REACH, 0)] = steps[int(rows[-1]) + 2 * REACH :] = 0
    profiles = [_steepest(steps)]
    if not look.faded:
        profiles.append(edge_profiles(frame, rows, left, right, axis, slant)[0])
    edge_px = max(map(edge_width, profiles))
    check_focus(edge_px, cage.quality, view)
    if grain < look.min_grain:
        raise Unusable(f"blurred: the metal's grain is lost in view {view}; check focus, glass and strobe length")
    gap = 2.0 * (pieces[1:, 0] - pieces[:-1, 1]).max(initial=0)
    ends = (rows[0], rows[-1])
    return Trace(rows, left, right, axis, slant, *ends, counts, np.array(profiles), edge_px, grain, gap), steps


def _pieces(widths: np.ndarray, dark_px: float, view: int) -> np.ndarray:
    """Rows of start and end, in pairs of rows, for the lit pieces of the one part that there may be."""
    runs = runs_of(widths > 0, _LEAST_PIECE)
    runs = runs[[widths[start:end].max() >= _LEAST_WIDTH for start, end in runs]]
    groups = np.split(runs, np.flatnonzero(2 * (runs[1:, 0] - runs[:-1, 1]) > dark_px) + 1)
    things = [group for group in groups if (group[:, 1] - group[:, 0]).sum() >= LEAST_ROWS]
    if len(things) > 1:
        raise crowded(view)
    return things[0] if things else runs[:0]


def _steepest(steps: np.ndarray) -> np.ndarray:
    """The grey levels across the steepest step of any line. Falls are left out, so a thin ring is one edge."""
    row, line = np.unravel_index(np.abs(steps).argmax(), steps.shape)
    rises = np.pad(steps[:, line], REACH)[row + 1 : row + 2 * REACH] * np.sign(steps[row, line])
    levels = np.cumsum([0, *rises])
    before = np.minimum.accumulate(levels[REACH - 1 :: -1])[::-1]
    return np.concatenate([before, np.maximum.accumulate(levels[REACH:])])


def _shift(first: np.ndarray, other: np.ndarray, guess: int) -> float:
    """How many rows lower the steps of `other` lie than those of `first`."""
    room = _MOST_SHIFT + abs(guess)
    padded = cv2.copyMakeBorder(other, room, room, 0, 0, cv2.BORDER_CONSTANT, value=0)
    start = room + guess - _MOST_SHIFT
    searched = padded[start : start + len(first) + 2 * _MOST_SHIFT]
    match = cv2.matchTemplate(cv2.GaussianBlur(searched, (1, 9), 1.5), first, cv2.TM_CCORR)[:, 0]
    best = int(match[1:-1].argmax()) + 1
    before, peak, after = match[best - 1 : best + 2]
    fraction = np.clip((after - before) / max(2 * (2 * peak - before - after), 1e-6), -1, 1)
    return guess - _MOST_SHIFT + best + float(fraction)


@compiled()
def _lines(frame: np.ndarray, axis: float, slant: float, offsets: np.ndarray) -> np.ndarray:
    """Grey levels by [row, line], along lines that lie `offsets` from the axis. A row is square to the axis."""
    lines = np.empty((len(frame), len(offsets)), np.float32)
    for line, offset in enumerate(offsets):
        drop = round(-slant * offset)
        for row in range(len(frame)):
            y = min(max(row + drop, 0), len(frame) - 1)
            x = min(max(int(axis + slant * y + offset) - _LINE_PX // 2, 0), frame.shape[1] - _LINE_PX)
            total = 0
            for i in range(_LINE_PX):
                total += frame[y, x + i]
            lines[row, line] = total / _LINE_PX
    return lines


@compiled()
def _measure(
    frame: np.ndarray, rows: np.ndarray, left: np.ndarray, right: np.ndarray, dim: int, white: int
) -> tuple[np.ndarray, float]:
    """The part's histogram, and its grain: the fine detail along a row, over the shot noise, where it is well lit."""
    counts = np.zeros(256, np.int64)
    detail = 0.0
    noise = 1.0
    for k in range(0, len(rows), 4):
        line = frame[int(rows[k])]
        for x in range(int(left[k]), int(right[k]) + 1):
            counts[line[x]] += 1
            before = float(line[x - 2])
            here = float(line[x])
            after = float(line[x + 2])
            if dim < here and max(before, here, after) < white and left[k] + REACH < x < right[k] - REACH:
                detail += abs(before + after - 2 * here)
                noise += np.sqrt(here)
    return counts, detail / noise


# The part as a solid: the four strips' traces joined into one pose, one length and a radius at every height.

_SPAN, _POLISHED_SPAN = 1.0, 1.3
"""Radians. On polished metal a dent may show only on a flank, and a faded flank is wider than it shows."""


@dataclass(frozen=True, slots=True)
class Silhouette:
    """The part in all views, in order of angle.

    `origins` [view, xy] is where the axis meets the base. `sense` is -1 for a mirrored view. Per pixel of height the
    axis moves `lean` pixels to the frame's right and `nod` pixels towards the lens. `radii` [side, height] holds the
    eight edges at `heights`, and `radius` their median. A view reaches `span` radians either side of its middle.
    """

    origins: np.ndarray
    sense: np.ndarray
    lean: np.ndarray
    nod: np.ndarray
    length: float
    heights: np.ndarray
    radii: np.ndarray
    radius: np.ndarray
    span: float
    traces: tuple[Trace, ...]


def upright(pixels: np.ndarray, base: str) -> np.ndarray:
    """The grey frame with the base at the bottom. A strip's bounds are columns of this."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    grey = cv2.transpose(grey) if base in ("left", "right") else grey
    return np.ascontiguousarray(cv2.flip(grey, 0) if base in ("top", "left") else grey)


def as_sent(x: np.ndarray, y: np.ndarray, cage: CageViews) -> tuple[np.ndarray, np.ndarray]:
    """Where points of the upright frame lie in the frame as the camera sent it."""
    if cage.base in ("top", "left"):
        y = (cage.height if cage.base == "top" else cage.width) - y
    return (y, x) if cage.base in ("left", "right") else (x, y)


def find(frame: np.ndarray, cage: CageViews) -> Silhouette:
    look = cage.look
    traces = (
        trace_polished(frame, cage) if look.polished else [trace(frame, each, cage.quality) for each in cage.layout]
    )
    return solid(traces, np.array([-1.0 if strip.mirrored else 1.0 for strip in cage.layout]), look)


def solid(traces: Sequence[Trace], sense: np.ndarray, look: Appearance) -> Silhouette:
    """From the cage's four traces, or from one."""
    views = len(traces)
    lean = -np.array([each.slant for each in traces])
    # One view's tilt towards the lens is its neighbours' tilt sideways.
    nod = (np.roll(lean * sense, 1) - np.roll(lean * sense, -1)) / 2
    # An end's near rim, which is what was measured, lies nod * radius below where the axis meets that end.
    end_radii = np.array([(each.right - each.left)[[4, -5]] / 2 for each in traces])
    if look.polished:  # Its ends were matched between the views by what lies on its wall.
        end_radii[:] = np.median([np.median(each.right - each.left) for each in traces]) / 2
    ends = np.array([(each.top, each.bottom) for each in traces]) - nod[:, None] * end_radii
    spans = (ends[:, 1] - ends[:, 0]) * np.hypot(1, lean)
    length = float(np.median(spans))
    far_rims = np.abs(nod).max() * end_radii.sum(1).max()  # A backlight shows these too.
    if np.ptp(spans) > max(8, 0.02 * length) + far_rims:
        raise Unusable("views disagree: the part's length differs between them; the frame is torn or a mirror is dirty")
    bases = ends.mean(1) + length / np.hypot(1, lean) / 2
    origins = np.array([(each.axis + each.slant * y, y) for each, y in zip(traces, bases, strict=True)])
    heights = (np.arange(int(length / BINNING)) + 0.5) * BINNING
    radii = np.empty((2 * views, len(heights)))
    for side in range(2 * views):
        each = traces[side // 2]
        x0, y0 = origins[side // 2]
        tilt = lean[side // 2]
        x, y = (each.right if side % 2 else each.left)[::-1] - x0, y0 - each.rows[::-1]
        along = (y + tilt * x) / np.hypot(1, tilt)
        across = np.abs(x - tilt * y) / np.hypot(1, tilt)
        # A tilted end cuts its last rows short, so they say nothing of the radius.
        cut = min(int(2 + np.hypot(tilt, nod[side // 2]) * across.max() / BINNING), LEAST_ROWS // 2 - 1)
        radii[side] = (
            np.interp(heights, along[2 * cut : -2 * cut], across[2 * cut : -2 * cut])
            if len(x) > 8 * cut
            else np.median(across)
        )
    radius = np.sort(radii, axis=0)[views // 2 : views + views // 2].mean(0)
    if look.faded:
        radius = cv2.medianBlur(radius.astype(np.float32)[:, None], 5)[:, 0].astype(float)
    span = _POLISHED_SPAN if look.polished else _SPAN
    return Silhouette(origins, sense, lean, nod, length, heights, radii, radius, span, tuple(traces))
