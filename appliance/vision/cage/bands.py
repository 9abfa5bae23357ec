"""What runs evenly all round the part, and so is in no view: its brightness and its lit width at each height.

A taught part is held to the profiles of the good ones. Any other is held to itself: a dark band is darker than the
wall both above and below it.
"""

import cv2
import numpy as np

from appliance.vision.cage.silhouette import Silhouette, runs_of
from appliance.vision.settings import BINNING, CageViews, Envelope

_ROWS = 2
STEP_PX = _ROWS * BINNING
"""Frame pixels of height to one value of a profile."""
MAX_BAND = 0.12
"""The share by which an untaught part's band may be darker than its wall."""
_BAND_SUSTAINED_MM, _SLACK_MM, _MOST_SHIFT_MM = 0.5, 0.3, 0.6
"""A band is at least this wide. A step may sit this far from its place, and a dim base be found this far from its."""
_WALL_SLOPE, _EVEN_SLOPE = 0.08, 0.1
_END_MM, _END_SHARE = 8.0, 0.92
"""This near an end a band may have wall on one side only. Annealing darkens a mouth, so the other counts for less."""


def profiles(levels: np.ndarray, part: Silhouette, faded: bool) -> np.ndarray:
    """From `unroll`'s levels, three rows from the base up: the mean level, the radius, and a measure of the width.

    That is the radius, or where the flanks are `faded` the spread of the light, which the lamp does not change.
    """
    count = levels.shape[1] // _ROWS
    columns = levels.shape[2]
    radius = np.maximum(np.interp((np.arange(count) + 1) * STEP_PX, part.heights, part.radius), 1)
    level = np.maximum(_middle(levels @ np.full(columns, 1 / columns, np.float32), count), 1)
    if not faded:
        return np.array([level, radius, radius])
    across = np.sin(part.span * np.linspace(-1, 1, columns, dtype=np.float32))
    total, first, second = ((levels + 1) ** 2 @ np.vander(across, 3, increasing=True)).transpose(2, 0, 1)
    spread = np.sqrt(np.maximum(second / total - (first / total) ** 2, 1e-6))
    return np.array([level, radius, _middle(spread, count) * radius])


def _middle(values: np.ndarray, count: int) -> np.ndarray:
    """From [view, row], the median of the views for each step from the base, so a mark on one side changes none."""
    return np.sort(values, axis=0)[1:3, ::-1][:, : count * _ROWS].reshape(2, count, _ROWS).mean((0, 2))


def logarithms(profile: np.ndarray) -> np.ndarray:
    """The light and the width, as an Appearance holds them. Light is summed across, so a dim edge hardly counts."""
    level, radius, width = profile
    return np.log([level * radius, width])


def departures(measured: np.ndarray, usual: np.ndarray, mm_per_px: float) -> np.ndarray:
    """How far the `logarithms` of a part lie over or under the `usual` ones, whatever the lamp's brightness."""
    reach = _steps(_MOST_SHIFT_MM, mm_per_px)
    padded = np.pad(measured, ((0, 0), (reach, reach + usual.shape[1])), "edge")
    shifted = np.lib.stride_tricks.sliding_window_view(padded, usual.shape[1], axis=1)[:, : 2 * reach + 1]
    changes = shifted[0] - usual[0]
    gains = np.median(changes, axis=1)
    best = np.abs(changes - gains[:, None]).mean(1).argmin()
    placed = shifted[:, best] - [[gains[best]], [0]]
    slack = window(_SLACK_MM * 2, mm_per_px)
    outside = placed - np.clip(placed, cv2.erode(usual, slack), cv2.dilate(usual, slack))
    sustained = window(_BAND_SUSTAINED_MM, mm_per_px)
    return np.maximum(cv2.erode(outside, sustained), 0) + np.minimum(cv2.dilate(outside, sustained), 0)


def window(mm: float, mm_per_px: float) -> np.ndarray:
    """For eroding or dilating a profile over this length."""
    return np.ones((1, 2 * _steps(mm / 2, mm_per_px) + 1), np.uint8)


def band(profile: np.ndarray, cage: CageViews) -> str | None:
    """Why a part with this profile rejects, or None."""
    light = cage.look.light
    width = cage.look.width
    if light is None:
        return _dark_band(profile, cage)
    reason = _unlike_taught(profile, light, width, cage)
    if reason and not _unlike_taught(profile[:, ::-1], light, width, cage):
        return "upside-down part"
    return reason


def _unlike_taught(profile: np.ndarray, light: Envelope, width: Envelope | None, cage: CageViews) -> str | None:
    brighter, wider = departures(logarithms(profile), np.array([light.usual, (width or light).usual]), cage.mm_per_px)
    by_light = np.abs(np.expm1(brighter)) / cage.max_band if cage.max_band else np.abs(brighter) / light.tolerance
    by_width = np.abs(wider) / width.tolerance if width else np.zeros(1)
    if max(by_light.max(), by_width.max()) <= 1:
        return None
    if by_width.max() > by_light.max():
        at = int(by_width.argmax())
        return f"wrong part: its width differs by {np.expm1(wider[at]):+.0%} at height {_height(at, cage):.1f}"
    at = int(by_light.argmax())
    return _reason(float(np.expm1(brighter[at])), at, cage)


def _dark_band(profile: np.ndarray, cage: CageViews) -> str | None:
    level, radius, _ = profile
    slope = cv2.Sobel(radius[None], -1, 1, 0, ksize=5, borderType=cv2.BORDER_REPLICATE)[0] / (128 * STEP_PX)
    sustained = window(_BAND_SUSTAINED_MM / 2, cage.mm_per_px)
    low, high = cv2.erode(slope[None], sustained)[0], cv2.dilate(slope[None], sustained)[0]
    steepest = np.maximum(-low, high)
    wall = steepest < _WALL_SLOPE
    if not wall.any():
        return None
    held = cv2.erode(level[None], sustained)[0]
    expected = _between(np.where(wall, held, 0), float(np.median(level[wall])), _steps(_END_MM, cage.mm_per_px))
    # A slope may turn from the lamps, and darken by the fourth power of its cosine.
    expected /= (1 + steepest**2) ** 2
    for start, end in runs_of(~wall & (high - low < _EVEN_SLOPE), 1):
        if np.ptp(slope[start:end]) < _EVEN_SLOPE:  # A cone is as bright all along.
            expected[start:end] = np.maximum(expected[start:end], held[start:end].max())
    shares = cv2.dilate((level / np.maximum(expected, 1))[None], window(_BAND_SUSTAINED_MM, cage.mm_per_px))[0]
    at = int(shares.argmin())
    return _reason(shares[at] - 1, at, cage) if 1 - shares[at] > (cage.max_band or MAX_BAND) else None


def _between(wall: np.ndarray, usual: float, end: int) -> np.ndarray:
    """At each height, the lower of the wall's brightest level below and its brightest above, up to the `usual` one."""
    below = np.maximum.accumulate(wall)
    above = np.maximum.accumulate(wall[::-1])
    for side in (below, above):
        side[:end] = np.maximum(side[:end], _END_SHARE * usual)
    return np.minimum(np.minimum(below, above[::-1]), usual)


def _reason(change: float, at: int, cage: CageViews) -> str:
    way = "darker" if change < 0 else "brighter"
    return f"band: the part is {abs(change):.0%} {way} all round at height {_height(at, cage):.1f}"


def _height(at: int, cage: CageViews) -> float:
    return (at + 1) * STEP_PX * cage.mm_per_px


def _steps(mm: float, mm_per_px: float) -> int:
    return max(round(mm / mm_per_px / STEP_PX), 1)
