"""The one way from a picture to what the network sees, shared by training and inference.

Pixels stay uint8 throughout; the network reads a byte as (byte - GREY) * UNIT. Padding is GREY, which is therefore
the same zero that the convolutions pad with, and goes only on the right and below, so it never shifts a box.
"""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from appliance.settings import Settings

GREY = 128
UNIT = 1 / 64
MULTIPLE = 32
_SPREAD = 32  # grey levels a standard deviation, after levelling
_QUIET = 8  # added to a picture's own deviation, so that a blank one is not blown up into noise


class Preprocess(Settings):
    """`size` fixes the longer side, for pictures that show a whole scene. Without it they shrink by `scale`."""

    channels: Literal[1, 3]
    size: int | None = Field(None, ge=MULTIPLE, le=8192)
    scale: float = Field(1.0, gt=0, le=4)
    level: bool = False

    def target(self, height: int, width: int) -> tuple[int, int]:
        """The width and height to which a picture of this shape is resized."""
        factor = self.size / max(height, width) if self.size else self.scale
        return max(1, round(width * factor)), max(1, round(height * factor))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """The picture as uint8 [h, w, channels], not yet padded."""
        target = self.target(*pixels.shape[:2])
        if pixels.shape[2:] == (1,):
            pixels = pixels[:, :, 0]
        if pixels.ndim == 3 and self.channels == 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        pixels = halved(pixels, *target)
        if pixels.shape[1::-1] != target:
            pixels = cv2.resize(pixels, target, interpolation=cv2.INTER_LINEAR)
        if pixels.ndim == 2 and self.channels == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
        if self.level:
            mean, deviation = (value.item() for value in cv2.meanStdDev(pixels.reshape(target[1], -1)))
            gain = _SPREAD / (deviation + _QUIET)
            pixels = cv2.addWeighted(pixels, gain, pixels, 0, GREY - gain * mean)
        return pixels.reshape(target[1], target[0], self.channels)


def halved(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """As often as that leaves this size or more.

    Halving averages every pixel, and is many times faster than an area resize by an odd factor.
    """
    while pixels.shape[1] >= 2 * width and pixels.shape[0] >= 2 * height:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return pixels


def padded(side: int) -> int:
    return -(-side // MULTIPLE) * MULTIPLE


def stack(prepared: Sequence[np.ndarray]) -> np.ndarray:
    """Prepared pictures of one padded size, as the network's input [n, h, w, channels]."""
    height, width, channels = prepared[0].shape
    batch = np.full((len(prepared), padded(height), padded(width), channels), GREY, np.uint8)
    for slot, pixels in zip(batch, prepared, strict=True):
        slot[: pixels.shape[0], : pixels.shape[1]] = pixels
    return batch
