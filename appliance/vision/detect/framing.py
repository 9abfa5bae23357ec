"""From a camera's picture to the one that a taught bundle judges: region, part, size and sharpness."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field

from appliance.settings import Settings
from appliance.vision.detect.preprocess import halved
from appliance.vision.frame_checks import Unusable, inspected
from appliance.vision.settings import Polygon, Region

# Finds one part on a plain background, and turns and crops the picture to the pose in which it was taught.

SMALL = 192
"""The longer side of the picture in which the part is found."""
RINGS, SPOKES = 16, 128
_BORDER = 3
_LEAST_LEVEL = 12
_FRAGMENT = 0.3
"""Of the usual area. Less than this is dirt on the background, or what is left when the part is missing."""
_DOUBLE = 1.7
"""Of the usual area. More than this is two parts that touch."""
_SPECK = 0.02
"""Of the largest blob. Smaller ones are dust."""


class Overview(NamedTuple):
    """A small copy of the picture. `contrast` is each pixel's distance from the background's colour."""

    contrast: np.ndarray
    scale: float


class Blob(NamedTuple):
    """`area` is a share of the picture, and `centre` is x and y in the scene's pixels."""

    mask: np.ndarray
    area: float
    centre: np.ndarray

    @property
    def cut_off(self) -> bool:
        return bool(self.mask[[0, -1]].any() or self.mask[:, [0, -1]].any())


def scene_of(pixels: np.ndarray) -> Overview:
    scale = min(1, SMALL / max(pixels.shape[:2]))
    small = np.atleast_3d(resized(pixels, np.rint(np.multiply(pixels.shape[1::-1], scale)).clip(1)))
    background = np.median(border(small), axis=0)
    return Overview(np.abs(small - background.astype(np.float32)).max(2), scale)


def border(pixels: np.ndarray) -> np.ndarray:
    inside = np.zeros(pixels.shape[:2], bool)
    inside[_BORDER:-_BORDER, _BORDER:-_BORDER] = True
    return pixels[~inside]


def resized(pixels: np.ndarray, size: np.ndarray | tuple[int, int]) -> np.ndarray:
    """`size` is width and height."""
    width, height = map(int, size)
    pixels = halved(pixels, width, height)
    larger = width > pixels.shape[1]
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC if larger else cv2.INTER_LINEAR)


def faintest_level(scenes: Sequence[Overview]) -> float:
    """The least contrast that stands out from the clutter of these backgrounds."""
    clutter = float(np.median([np.quantile(border(scene.contrast), 0.9) for scene in scenes]))
    return max(_LEAST_LEVEL, 2.5 * clutter)


def blobs(scene: Overview, level: float) -> list[Blob]:
    """What stands out from the background by more than `level`, with its holes filled. The largest is first."""
    marked = cv2.morphologyEx((scene.contrast > level).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    contours = cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    contours = sorted(contours, key=cv2.contourArea, reverse=True)
    found = []
    for contour in contours[:8]:
        if cv2.contourArea(contour) <= _SPECK * cv2.contourArea(contours[0]):
            break
        mask = cv2.drawContours(np.zeros_like(marked), [contour], 0, 1, cv2.FILLED)
        moments = cv2.moments(mask, binaryImage=True)
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        found.append(Blob(mask, moments["m00"] / mask.size, centre))
    return found


def rings(scene: Overview, part: Blob, radius: float) -> np.ndarray:
    """The part's contrast on circles about its centre, [RINGS, SPOKES]."""
    smooth = cv2.GaussianBlur(scene.contrast * part.mask, (0, 0), 1)
    flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    return cv2.warpPolar(smooth, (RINGS, SPOKES), part.centre.tolist(), radius, flags).T


def turn_from(template: np.ndarray, seen: np.ndarray) -> float:
    """The angle in radians by which `seen` is turned from `template`. Both are `rings`."""
    spectrum = np.arange(RINGS) @ (np.fft.rfft(seen) * np.fft.rfft(template).conj())
    match = np.fft.irfft(spectrum, 8 * SPOKES)
    return float(2 * math.pi * match.argmax() / len(match))


class Locator(Settings):
    """How a taught part is found. Lengths are in pixels of the scene.

    The part stands out from the background by `level`, and usually covers `area` of the picture. With `whole`, no good
    part reached the picture's edge. `crop` is the box about its centre that is judged, after the part has been turned
    to match `template`, its `rings` out to `radius`. Without a crop the whole picture is judged.
    """

    level: float
    area: float
    whole: bool
    crop: tuple[float, float, float, float] | None = None
    radius: float = 0
    template: tuple[tuple[int, ...], ...] = ()

    @property
    def steps(self) -> str:
        return "found, turned and cropped" if self.template else "found and cropped" if self.crop else "found"

    def find(self, scene: Overview) -> Blob:
        parts = [blob for blob in blobs(scene, self.level) if blob.area >= _FRAGMENT * self.area]
        if not parts:
            raise Unusable("empty: no part was found; check the trigger's delay, and that the background is as taught")
        if len(parts) > 1 or parts[0].area > _DOUBLE * self.area:
            raise Unusable("crowded: more than one part is in the picture; check the spacing and the background")
        if self.whole and parts[0].cut_off:
            raise Unusable("cut off: the part reaches the picture's edge; check the trigger's delay and the guides")
        return parts[0]

    def pose(self, scene: Overview, part: Blob) -> np.ndarray:
        """The 2 x 3 map from the taught pose, with the part's centre at 0, to the scene."""
        angle = turn_from(np.array(self.template), rings(scene, part, self.radius)) if self.template else 0
        cos, sin = math.cos(angle), math.sin(angle)
        return np.column_stack([[[cos, -sin], [sin, cos]], part.centre])

    def cut(self, pixels: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """The picture to judge, with `wanted` pixels or more, and the 3 x 3 map from it to the one that was given."""
        scene = scene_of(pixels)
        part = self.find(scene)
        if not self.crop:
            return pixels, np.eye(3)
        left, top, right, bottom = self.crop
        pose = self.pose(scene, part)
        corner = pose @ (left, top, 1) + 0.5
        size = np.array([right - left, bottom - top]) / scene.scale
        shrink = min(1, 2 * math.sqrt(wanted / size.prod()))  # Turning softens a picture, so keep pixels to spare.
        source = resized(pixels, np.rint(np.multiply(pixels.shape[1::-1], shrink)))
        # OpenCV counts from the middle of the first pixel, and the result from its corner.
        turn = np.column_stack([pose[:, :2], corner * shrink / scene.scale + pose[:, :2] @ (0.5, 0.5) - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cropped = cv2.warpAffine(
            source, turn, np.rint(size * shrink).astype(int).tolist(), None, flags, cv2.BORDER_REPLICATE
        )
        return cropped, np.vstack([np.column_stack([pose[:, :2] / shrink, corner / scene.scale]), (0, 0, 1)])


PATCH = 14
"""Pixels a side of the feature network's patches."""
_MOST_ENLARGED = 2


class Framed(NamedTuple):
    """`placing` is the 2 x 3 map from `pixels` to the camera's picture. A `fault` says why it is unusable."""

    pixels: np.ndarray
    placing: np.ndarray
    fault: str = ""


class Framing(Settings):
    """A picture is cut to the `region` and to the part, and resized to about this many `patches`.

    `size` is the width and height of the median picture that was taught, and of all of them if it is `fixed`.
    `limits` replace those of a station's `views` that good pictures would break.
    A picture under `min_sharpness` is blurred, unless it has `plenty_of_detail`: then a strong defect has lowered it.
    """

    patches: int
    size: tuple[int, int] = (0, 0)
    fixed: bool = False
    region: Region | None = None
    mask: tuple[Polygon, ...] = ()
    locator: Locator | None = None
    limits: dict[str, float] = Field(default_factory=dict)
    min_sharpness: tuple[float, float] = (0, 0)
    plenty_of_detail: tuple[float, float] = (0, 0)

    def __call__(self, picture: np.ndarray) -> Framed:
        """An unusable picture is framed too, so that every picture takes the same time."""
        pixels = picture
        placing = np.eye(3)
        fault = ""
        try:
            pixels = inspected(picture, self.region, self.mask)
            if self.region and pixels.shape != picture.shape:
                placing[:2, 2] = self.region[:2]
            if self.locator:
                pixels, pose = self.locator.cut(pixels, self.patches * PATCH**2)
                placing = placing @ pose
        except Unusable as error:
            fault = str(error)
        sides = np.array(pixels.shape[1::-1])
        most = min(self.patches, sides.prod() * (_MOST_ENLARGED / PATCH) ** 2)
        size = PATCH * grid(sides, most).clip(2, self.patches // 2)
        pixels = np.atleast_3d(resized(pixels, size))
        return Framed(pixels, (placing @ np.diag([*(sides / size), 1]))[:2], fault or self.blur(pixels))

    def blur(self, pixels: np.ndarray) -> str:
        """The fault, if a framed picture is less sharp than those that were taught."""
        sharpness, detail = edges(pixels)
        if ((sharpness < self.min_sharpness) & (detail < self.plenty_of_detail)).any():
            return "blurred: edges are softer than when it was taught; check focus, glass and strobe"
        return ""


def grid(sides: np.ndarray, cells: float) -> np.ndarray:
    """How many nearly square cells lie along each of these sides, if there are to be about `cells` in all."""
    return np.rint(sides * math.sqrt(cells / sides.prod())).clip(1).astype(int)


def edges(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A picture's sharpness and its detail, each across and down.

    Sharpness is how much steeper the edges are than after a blur of 3 pixels, so contrast cancels. Detail is their
    steepness for the picture's brightness. A slight smoothing keeps a sensor's noise from passing for either.
    """
    grey = (pixels[:, :, 0] if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)).astype(np.float32)
    smoothed = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.8, 3))
    fine, coarse = np.array([[np.diff(each, axis=axis).std() + 0.01 for axis in (1, 0)] for each in smoothed])
    return fine / coarse, fine / (grey.mean() + 1)
