"""The strips and the scale, from one picture of a plain pin of known diameter."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from appliance.vision.cage.silhouette import crossing, fit_axis, runs_of, upright
from appliance.vision.frame_checks import Unusable
from appliance.vision.settings import CONTRAST, MAX_SIDE, MIN_STRIP, VIEWS, CageViews, Strip

_REACH = 8
_MOST_SPREAD = 0.02
"""Share by which a pin's width may vary along it and between views. A telecentric lens holds a tenth of that."""
_LEAST_LEAN = 0.003
_SHARP_STEP = 10
"""Grey levels in one pixel. A side with less is a polished flank, which fades before the pin ends."""
_FAINT, _FAINT_STEP, _FAINT_PX = 0.4, 0.9, 5
"""Averaged along the pin, its true edge is where it first differs from the background by _FAINT grey levels, if it
differs by _FAINT_STEP within _FAINT_PX."""
_FADED_SPREAD = 0.1


@dataclass(frozen=True, slots=True)
class CageCalibration:
    views: CageViews
    widths_px: tuple[float, ...]
    warnings: tuple[str, ...]


def calibrate(
    pixels: np.ndarray, diameter_mm: float, base: str | None, angles: tuple[int, ...], mirrored: tuple[bool, ...]
) -> CageCalibration:
    """`angles` and `mirrored` go by strip across the frame: a plain pin looks the same whichever they are."""
    if not VIEWS * MIN_STRIP <= min(pixels.shape[:2]) <= max(pixels.shape[:2]) <= MAX_SIDE:
        raise Unusable(f"a cage frame has {VIEWS * MIN_STRIP} to {MAX_SIDE} pixels a side. Give a whole frame.")
    if base is None:
        boxes = _pins(upright(pixels, "bottom"))
        base = "bottom" if np.ptp(boxes[:, 0]) > np.ptp(boxes[:, 1]) else "left"
    frame = upright(pixels, base)
    boxes = _pins(frame)
    if any(left[0] + left[2] > right[0] for left, right in pairwise(boxes)):
        raise Unusable(f"the four pins do not stand side by side on a base at the {base}. Give the right --base.")
    room = int(np.diff(boxes[:, 0]).min()) // 2
    centres, widths, leans = np.array([_measure(frame, room, *box) for box in boxes]).T
    if np.ptp(widths) > _MOST_SPREAD * widths.mean():
        listed = ", ".join(f"{width:.1f}" for width in widths)
        raise Unusable(f"the views differ in scale: the pin is {listed} pixels wide. Align the cage's mirrors.")
    between = (centres[1:] + centres[:-1]) / 2
    bounds = np.clip([2 * centres[0] - between[0], *between, 2 * centres[-1] - between[-1]], 0, frame.shape[1])
    if np.diff(bounds).min() < MIN_STRIP + 1:
        raise Unusable(f"the pins are under {MIN_STRIP} pixels apart. Give a frame at the camera's full size.")
    strips = [
        Strip.model_validate({"start": round(start), "end": round(end), "angle_deg": angle, "mirrored": flipped})
        for (start, end), angle, flipped in zip(pairwise(bounds), angles, mirrored, strict=True)
    ]
    scale = float(f"{diameter_mm / widths.mean():.5g}")
    size = {"width": pixels.shape[1], "height": pixels.shape[0]}
    views = CageViews.model_validate({**size, "mm_per_px": scale, "base": base, "strips": strips})
    return CageCalibration(views, tuple(widths.round(2).tolist()), _mirror_warnings(strips, leans))


def _pins(frame: np.ndarray) -> np.ndarray:
    """Rows of x, y, width, height, from left to right."""
    background = np.median(frame[[0, 1, -2, -1]].T[[0, 1, -2, -1]])
    mask = cv2.absdiff(cv2.blur(frame, (3, 3)), np.full_like(frame, background)) > CONTRAST
    stats = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]
    large = stats[stats[:, cv2.CC_STAT_AREA] > frame.size / 1000]
    if len(large) > VIEWS and len(large) % VIEWS == 0:
        large = _joined(large)
    if len(large) != VIEWS:
        raise Unusable(
            f"shows {len(large)} things where four views of a pin should be. "
            "Stand one lit pin in the cage, against a plain background."
        )
    return large[np.argsort(large[:, 0]), :4]


def _joined(boxes: np.ndarray) -> np.ndarray:
    """A polished pin may show as several highlights side by side. The widest gaps lie between the views."""
    across = int(np.ptp(boxes[:, 1]) > np.ptp(boxes[:, 0]))
    boxes = boxes[np.argsort(boxes[:, across])]
    starts = boxes[:, :2]
    ends = boxes[:, :2] + boxes[:, 2:4]
    cuts = np.sort(np.argsort(starts[1:, across] - ends[:-1, across])[1 - VIEWS :]) + 1
    starts, ends = np.minimum.reduceat(starts, [0, *cuts]), np.maximum.reduceat(ends, [0, *cuts])
    return np.hstack([starts, ends - starts])


def _measure(frame: np.ndarray, room: int, x: int, y: int, width: int, height: int) -> tuple[float, float, float]:
    """The pin's centre, width and lean, over its middle three fifths, which leaves out chamfers and a holder.

    Its view reaches about `room` pixels either side of it.
    """
    start = x - _REACH
    end = x + width + _REACH
    if start < 0 or end > frame.shape[1]:
        raise Unusable("the pin reaches the frame's border. Centre it in the cage.")
    rows = np.unique(np.linspace(y + 0.2 * height, y + 0.8 * height, 128).astype(int))
    lines = cv2.blur(frame[:, start:end].astype(np.float32), (1, 5))[rows]
    left = start + np.array([crossing(line) for line in lines])
    right = end - np.array([crossing(line[::-1]) for line in lines])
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
    return centre, middle / np.hypot(1, slant), slant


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
