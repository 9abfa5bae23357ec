"""The scale, the strips and how edges show, from pictures of plain pins of known diameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from appliance.vision.cage.silhouette import BACKLIT_LEVEL, MEDIAN, crossing, fit_axis, running_middle, runs_of, upright
from appliance.vision.frame_checks import Unusable
from appliance.vision.gauging.edges import Calipers, Lines
from appliance.vision.settings import (
    CONTRAST,
    MAX_EDGE_OFFSET_PX,
    MAX_SIDE,
    MIN_STRIP,
    VIEWS,
    CageViews,
    Strip,
    WholeViews,
)

_REACH, _ROWS = 8, 384
_MOST_SPREAD = 0.02
"""Share by which a pin's width may vary along it and between views. A telecentric lens holds a tenth of that."""
_LEAST_LEAN = 0.003
_SHARP_STEP = 10
"""Grey levels in one pixel. A side with less is a polished flank, which fades before the pin ends."""
_FAINT, _FAINT_STEP, _FAINT_PX = 0.4, 0.9, 5
"""Averaged along the pin, its true edge is where it first differs from the background by _FAINT grey levels, if it
differs by _FAINT_STEP within _FAINT_PX."""
_FADED_SPREAD = 0.1
_BACKLIT_SHARE = 0.8
"""On a backlight, the pin is darker than this share of the way from the darkest level to the dimmest corner's."""
_LEAST_RATIO = 1.3
"""Of two pins' diameters. Pins that are more alike cannot tell an error of scale from one of the edges."""
BURNT = "the backlight is burnt out, which makes dimensions less exact. Lower the exposure until it is near level 230."


@dataclass(frozen=True, slots=True)
class Pin:
    """One picture of a pin, measured. The arrays go by view, across the upright frame, in pixels."""

    diameter_mm: float
    size: tuple[int, int]
    base: str
    centres: np.ndarray
    widths: np.ndarray
    leans: np.ndarray
    gamma: float
    burnt: bool


@dataclass(frozen=True, slots=True)
class Calibration:
    """`views` has only the keys set that the pins gave."""

    views: CageViews | WholeViews
    warnings: tuple[str, ...]


class _Traced(NamedTuple):
    """A pin in one view. `edges` has its left and right one on each of `rows`, or is None if its flanks fade."""

    rows: np.ndarray
    edges: np.ndarray | None
    centre: float
    width: float
    lean: float


def measure_pin(
    pixels: np.ndarray, diameter_mm: float, base: str | None, gamma: float | None, one_view: bool = False
) -> Pin:
    """In the cage's four views, or in one. With no `base` or `gamma`, the picture tells.

    `one_view` is needed only where highlights split the pin into pieces.
    """
    if not 2 * MIN_STRIP <= min(pixels.shape[:2]) <= max(pixels.shape[:2]) <= MAX_SIDE:
        raise Unusable(f"a frame has {2 * MIN_STRIP} to {MAX_SIDE} pixels a side. Give a whole frame.")
    base = base or _likely_base(_pins(upright(pixels, "bottom"), one_view))
    frame = upright(pixels, base)
    boxes = _pins(frame, one_view)
    if any(left[0] + left[2] > right[0] for left, right in pairwise(boxes)):
        raise Unusable(f"the four pins do not stand side by side on a base at the {base}. Give the right --base.")
    room = int(np.diff(boxes[:, 0]).min(initial=2 * boxes[0, 2])) // 2
    traced = [_trace(frame, room, *box) for box in boxes]
    centres, widths, leans = np.array([(each.centre, each.width, each.lean) for each in traced]).T
    burnt = False
    if all(each.edges is not None for each in traced):
        rows = np.repeat([each.rows for each in traced], 2, axis=0)
        lines = Lines(rows, np.vstack([np.asarray(each.edges) for each in traced]), np.tile([1, -1], len(traced)))
        gamma = gamma or Calipers(frame, lines, None).any_gamma()
        calipers = Calipers(frame, lines, gamma)
        places = calipers.locate(lines)[0]
        widths = np.array([_middle_half(row) for row in places[1::2] - places[::2]]) / np.hypot(1, leans)
        burnt = calipers.burnt
    if np.ptp(widths) > _MOST_SPREAD * widths.mean():
        listed = ", ".join(f"{width:.1f}" for width in widths)
        raise Unusable(f"the views differ in scale: the pin is {listed} pixels wide. Align the cage's mirrors.")
    size = (pixels.shape[1], pixels.shape[0])
    return Pin(diameter_mm, size, base, centres, widths, leans, gamma or 1.0, burnt)


def calibrate(pins: Sequence[Pin], angles: tuple[int, ...], mirrored: tuple[bool, ...]) -> Calibration:
    """One pin gives the scale. Two or more, of different diameters, also give the offset of an edge.

    `angles` and `mirrored` go by strip across the frame: a plain pin looks the same whichever they are.
    """
    first = pins[0]
    if any((pin.size, pin.base, len(pin.widths)) != (first.size, first.base, len(first.widths)) for pin in pins):
        raise Unusable("the pictures differ in size or layout. Take them all with one camera and set-up.")
    offset = _edge_offset(pins) if len(pins) > 1 else 0.0
    scales = sum(pin.diameter_mm for pin in pins) / np.sum([pin.widths + 2 * offset for pin in pins], axis=0)
    mm_per_px = float(f"{scales.mean():.6g}")
    keys = {"width": first.size[0], "height": first.size[1], "mm_per_px": mm_per_px, "base": first.base}
    keys |= {"gamma": first.gamma, "edge_offset_px": round(offset, 3)}
    warnings = [BURNT] if any(pin.burnt for pin in pins) else []
    if len(scales) == 1:
        return Calibration(WholeViews.model_validate({"kind": "whole", **keys}), tuple(warnings))
    strips = [
        Strip.model_validate({"start": start, "end": end, "angle_deg": angle, "mirrored": flipped, "scale": scale})
        for (start, end), angle, flipped, scale in zip(
            pairwise(_bounds(first)), angles, mirrored, (scales / mm_per_px).round(5).tolist(), strict=True
        )
    ]
    views = CageViews.model_validate({**keys, "strips": strips})
    return Calibration(views, (*warnings, *_mirror_warnings(strips, first.leans)))


def _edge_offset(pins: Sequence[Pin]) -> float:
    diameters = [pin.diameter_mm for pin in pins]
    if max(diameters) < _LEAST_RATIO * min(diameters):
        raise Unusable(f"the pins are too alike. Give one pin, or one that is {_LEAST_RATIO} times another or more.")
    px_per_mm, at_zero = np.polyfit(diameters, [pin.widths.mean() for pin in pins], 1)
    if px_per_mm <= 0 or abs(at_zero) > 2 * MAX_EDGE_OFFSET_PX:
        raise Unusable("the pins' widths do not fit their diameters. Give --diameter-mm in the order of the pictures.")
    return -float(at_zero) / 2


def _bounds(pin: Pin) -> list[int]:
    """Of the four strips."""
    between = (pin.centres[1:] + pin.centres[:-1]) / 2
    across = pin.size[pin.base in ("left", "right")]
    bounds = np.clip([2 * pin.centres[0] - between[0], *between, 2 * pin.centres[-1] - between[-1]], 0, across)
    if np.diff(bounds).min() < MIN_STRIP + 1:
        raise Unusable(f"the pins are under {MIN_STRIP} pixels apart. Give a frame at the camera's full size.")
    return np.rint(bounds).astype(int).tolist()


def _middle_half(widths: np.ndarray) -> float:
    """Its mean, which dust does not change."""
    shown = np.sort(widths[np.isfinite(widths)])
    if 2 * len(shown) < len(widths):
        raise Unusable("the pin's edges do not show clearly. Check the focus, and use a backlight.")
    return float(shown[len(shown) // 4 : -len(shown) // 4].mean())


def _likely_base(boxes: np.ndarray) -> str:
    standing = boxes[0, 3] > boxes[0, 2] if len(boxes) == 1 else np.ptp(boxes[:, 0]) > np.ptp(boxes[:, 1])
    return "bottom" if standing else "left"


def _pins(frame: np.ndarray, one_view: bool) -> np.ndarray:
    """Rows of x, y, width, height, from left to right."""
    ends = (slice(8), slice(-8, None))
    corners = [np.median(frame[rows, columns]) for rows in ends for columns in ends]
    background = np.median(corners)
    smooth = cv2.blur(frame, (3, 3))
    if background >= BACKLIT_LEVEL and smooth.min() < background / 2:
        mask = smooth < _BACKLIT_SHARE * min(corners) + (1 - _BACKLIT_SHARE) * smooth.min()
    else:
        mask = cv2.absdiff(smooth, np.full_like(frame, background)) > CONTRAST
    stats = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]
    large = stats[stats[:, cv2.CC_STAT_AREA] > frame.size / 1000]
    if one_view and len(large):
        large = _joined(large, 1)
    elif len(large) > VIEWS:
        large = _joined(large, VIEWS)
    if len(large) not in (1, VIEWS):
        raise Unusable(
            f"shows {len(large)} things where four views of a pin should be. "
            "Stand one lit pin in the cage, against a plain background. With no cage, give --one-view."
        )
    return large[np.argsort(large[:, 0]), :4]


def _joined(boxes: np.ndarray, views: int) -> np.ndarray:
    """A polished pin may show as several highlights side by side. The widest gaps lie between the views."""
    across = int(np.ptp(boxes[:, 1]) > np.ptp(boxes[:, 0]))
    boxes = boxes[np.argsort(boxes[:, across])]
    starts = boxes[:, :2]
    ends = boxes[:, :2] + boxes[:, 2:4]
    cuts = np.sort(np.argsort(starts[1:, across] - ends[:-1, across])[len(boxes) - views :]) + 1
    starts, ends = np.minimum.reduceat(starts, [0, *cuts]), np.maximum.reduceat(ends, [0, *cuts])
    return np.hstack([starts, ends - starts])


def _trace(frame: np.ndarray, room: int, x: int, y: int, width: int, height: int) -> _Traced:
    """Over the pin's middle three fifths, which leaves out chamfers and a holder.

    Its view reaches about `room` pixels either side of it.
    """
    start = x - _REACH
    end = x + width + _REACH
    if start < 0 or end > frame.shape[1]:
        raise Unusable("the pin reaches the frame's border. Centre it in the cage.")
    rows = np.linspace(y + 0.2 * height, y + 0.8 * height, _ROWS).astype(int)
    lines = cv2.blur(frame[:, start:end].astype(np.float32), (1, 5))[rows]
    left = start + np.array([crossing(line) for line in lines])
    right = end - np.array([crossing(line[::-1]) for line in lines])
    left, right = running_middle(np.array([left, right]), _ROWS // 8 + 1, MEDIAN)  # leaves out dust
    axis, slant = fit_axis(rows, (left + right) / 2)
    low, middle, high = np.percentile(right - left, (5, 50, 95))
    steepest = cv2.dilate(np.abs(np.diff(lines)), np.ones((1, 7), np.uint8))
    places = (np.array([left, right]) - start).astype(int).clip(0, steepest.shape[1] - 1)
    sharp = np.median(steepest[np.arange(len(rows)), places], axis=1).min() >= _SHARP_STEP
    if high - low > max((_MOST_SPREAD if sharp else _FADED_SPREAD) * middle, 1.5):
        raise Unusable(f"the pin is {low:.0f} to {high:.0f} pixels wide along its length. Use a plain, clean cylinder.")
    centre = axis + slant * rows.mean()
    if not sharp:
        before, after = _faint_edges(frame, np.arange(rows[0], rows[-1]), axis, slant, room)
        centre = centre + (after - before) / 2
        middle = before + after
    return _Traced(rows, np.array([left, right]) if sharp else None, centre, middle / np.hypot(1, slant), slant)


def _faint_edges(frame: np.ndarray, rows: np.ndarray, axis: float, slant: float, room: int) -> list[float]:
    """How far the pin reaches to the left and the right of this axis."""
    columns = np.rint(axis + slant * rows)[:, None].astype(int) + np.arange(-room, room)
    profile = frame[rows[:, None], columns.clip(0, frame.shape[1] - 1)].mean(0)
    reaches = []
    for line in (profile[:room], profile[room:][::-1]):
        rise = np.abs(line - np.median(line[: room // 4]))
        plain = runs_of(rise < _FAINT, 2 * _FAINT_PX)
        start = int(plain[-1, 1]) if len(plain) else 0
        if not start or rise[start : start + _FAINT_PX].max(initial=0) < _FAINT_STEP:
            raise Unusable(
                "the pin's flanks fade into the background, so its width does not show. Use a matt pin, or a backlight."
            )
        reaches.append(room - start - 1.0)
    return reaches


def _mirror_warnings(strips: list[Strip], leans: np.ndarray) -> tuple[str, ...]:
    """Seen from opposite sides, a pin leans opposite ways."""
    lean: dict[int, float] = {
        strip.angle_deg: -each if strip.mirrored else each for strip, each in zip(strips, leans, strict=True)
    }
    return tuple(
        f"the pin's lean at {one} and {other} degrees does not fit these angles and mirrorings. "
        "Check --angles and --mirrored."
        for one, other in ((0, 180), (90, 270))
        if abs(lean[one] + lean[other]) > 2 * _LEAST_LEAN
    )
