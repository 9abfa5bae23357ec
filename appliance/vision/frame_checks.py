"""Frames that prove nothing. Each check raises Unusable, whose message starts with the fault's name."""

import zlib
from collections import deque

import cv2
import numpy as np

from appliance.vision.settings import CONTRAST, Polygon, Quality, Region, WholeViews

_BLACK, WHITE = 4, 254
_LEAST_SHARE = 0.005


class Unusable(Exception):
    """The frame cannot be judged. The message names the likely cause."""


def check_size(pixels: np.ndarray, width: int | None, height: int | None) -> None:
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (3,)) or not pixels.size:
        raise Unusable(f"wrong size: {pixels.dtype} {list(pixels.shape)} is no 8-bit picture; check the pixel format")
    if (height or pixels.shape[0], width or pixels.shape[1]) != pixels.shape[:2]:
        raise Unusable(
            f"wrong size: {pixels.shape[1]} x {pixels.shape[0]} where {width or 'any'} x {height or 'any'} is set; "
            "check the camera's region and binning"
        )


def check_exposure(strip: np.ndarray, background: float, quality: Quality, view: int) -> np.ndarray:
    """Gives the part's histogram."""
    counts = np.bincount(strip[::16, ::4].ravel(), minlength=256)
    total = counts.sum()
    counts[np.abs(np.arange(256) - background) <= CONTRAST] = 0
    if counts.sum() < _LEAST_SHARE * total:
        raise no_part(background, view)
    check_levels(counts, quality, view)
    return counts


def no_part(background: float, view: int) -> Unusable:
    if background < _BLACK:
        return Unusable(f"dark: view {view} is black; check the lamp, the strobe and the lens cap")
    if background > WHITE - CONTRAST:
        return Unusable(f"blown out or empty: view {view} is white; check the exposure and the trigger")
    return Unusable(f"empty: no part in view {view}; check the trigger's delay and that the lamp fires")


def mean_level(counts: np.ndarray) -> float:
    return float(np.average(np.arange(256), weights=counts))


def white_share(counts: np.ndarray, gain: float = 1.0) -> float:
    """The share of a histogram that is white, or would be under `gain` times the light."""
    return float(counts[round(WHITE / gain) :].sum() / counts.sum())


def check_levels(counts: np.ndarray, quality: Quality, view: int) -> None:
    """`counts` is the part's histogram."""
    level, saturated = mean_level(counts), white_share(counts)
    if level < quality.min_level:
        raise Unusable(f"dark: the part is at level {level:.0f} in view {view}; check the lamp and the exposure")
    if saturated > quality.max_saturated:
        raise Unusable(f"blown out: {saturated:.0%} of the part is white in view {view}; lower the exposure or gain")


def check_focus(edge_px: float, quality: Quality, view: int) -> None:
    if edge_px > quality.max_edge_px:
        raise Unusable(f"blurred: edges are {edge_px:.1f} px wide in view {view}; check focus, glass and strobe length")


def whole_measures(pixels: np.ndarray, dark_level: int) -> dict[str, float]:
    """What can be measured of any scene, with no part to measure on. Each is named as its limit in WholeViews."""
    step = max(1, max(pixels.shape) // 1024)
    grey = pixels[::step, ::step] if pixels.ndim == 2 else cv2.cvtColor(pixels[::step, ::step], cv2.COLOR_BGR2GRAY)
    counts = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel() / grey.size
    return {
        "min_lit": counts[dark_level + 1 :].sum(),
        "max_saturated": counts[WHITE:].sum(),
        "min_contrast": cv2.meanStdDev(cv2.blur(grey.astype(np.float32), (5, 5)))[1].item(),
        "min_sharpness": cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_32F))[1].item(),
    }


def check_whole(pixels: np.ndarray, limits: WholeViews) -> None:
    check_measures(whole_measures(pixels, limits.dark_level), limits)


def check_measures(measures: dict[str, float], limits: WholeViews) -> None:
    if measures["min_lit"] < limits.min_lit:
        raise Unusable("dark: the frame is black; check the lamp, the exposure and the lens cap")
    if measures["max_saturated"] > limits.max_saturated:
        raise Unusable("blown out: the frame is white; lower the exposure or gain")
    if measures["min_contrast"] < limits.min_contrast:
        raise Unusable("empty: the frame shows nothing; check the trigger's delay, or lower views.min_contrast")
    if measures["min_sharpness"] < limits.min_sharpness:
        raise Unusable("blurred: the frame has no fine detail; check focus and strobe, or lower views.min_sharpness")


def has_colour(pixels: np.ndarray) -> bool:
    """A grey picture that was saved with three channels has none."""
    sample = np.atleast_3d(pixels)[::4, ::4]
    return bool((sample != sample[:, :, :1]).any())


class Repeats:
    """Sensor noise makes every exposure differ, so pixels that were seen before are an old frame.

    `repeated` has the digests of the last pictures that came twice. They may be given to a later instance.
    """

    def __init__(self, remembered: int, repeated: tuple[int, ...] = ()) -> None:
        self.repeated = repeated
        self._remembered = remembered
        self._seen: deque[int] = deque(repeated, maxlen=remembered)

    @property
    def seen(self) -> tuple[int, ...]:
        """The digests of the last pictures, which may be given to a later instance too."""
        return tuple(self._seen)

    def check(self, pixels: np.ndarray) -> None:
        if not self._remembered:
            return
        # The first row is left out, since some cameras stamp a counter on it.
        digest = zlib.crc32(np.ascontiguousarray(pixels[min(1, len(pixels) - 1) :]).data)
        if digest in self._seen:
            if digest not in self.repeated:
                self.repeated = (*self.repeated, digest)[-self._remembered :]
            raise Unusable("frozen: this picture came before; the camera or its driver is repeating a buffer")
        self._seen.append(digest)


# The share of a whole frame that is inspected.


def inspected(pixels: np.ndarray, region: Region | None, mask: tuple[Polygon, ...]) -> np.ndarray:
    """The `region` of a frame, with the areas of `mask` filled in with its usual colour.

    A picture that has the region's size has been cut already, so doing this twice changes nothing.
    """
    left, top, right, bottom = region or (0, 0, pixels.shape[1], pixels.shape[0])
    if pixels.shape[:2] != (bottom - top, right - left):
        if right > pixels.shape[1] or bottom > pixels.shape[0]:
            raise Unusable(f"wrong size: views.region ends outside this frame of {pixels.shape[1]} x {pixels.shape[0]}")
        pixels = pixels[top:bottom, left:right]
    if not mask:
        return pixels
    hidden = np.zeros(pixels.shape[:2], np.uint8)
    for polygon in mask:
        cv2.fillPoly(hidden, [np.array(polygon, np.int32)], 1, offset=(-left, -top))
    seen = pixels[::8, ::8][hidden[::8, ::8] == 0]
    if not len(seen):
        raise Unusable("empty: views.mask covers all of the frame")
    filled = pixels.copy()
    filled[hidden.view(bool)] = np.median(seen, axis=0)
    return filled
