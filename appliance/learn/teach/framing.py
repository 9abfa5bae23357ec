"""Learns from good whole pictures how to frame them, and the limits past which such a picture proves nothing."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import cv2
import numpy as np

from appliance.vision.detect.framing import (
    SPOKES,
    Blob,
    Framing,
    Locator,
    Overview,
    blobs,
    edges,
    faintest_level,
    rings,
    scene_of,
    turn_from,
)
from appliance.vision.frame_checks import Unusable, check_measures, inspected, whole_measures
from appliance.vision.settings import WholeViews

# Learns from good pictures whether their part can be found, and whether turning and cropping it helps.

_LEVELS = 5
_LEAST_AREA, _MOST_AREA = 0.01, 0.85
_MOST_AREA_CHANGE = 1.35
_NEARLY_AS_STEADY = 1.5
_MOST_CUT_OFF = 0.25
_MOST_STRAYS = 0.04
"""The share of good pictures in which the part may not be found. They are named, and are not learnt."""
_ALIKE = 0.6
"""Parts are turned if that leaves less than this share of the differences between them."""
_LEAST_TURN = math.radians(8)
"""Parts that lie closer than this to one angle are guided, and one that lies otherwise is misplaced."""
_MARGIN = 0.03
"""Of the part's length, on each side of the crop."""
_WORTH_CROPPING = 0.6
"""Of the picture. A larger crop gains little detail, and hides where the part lies."""


def learn_locator(scenes: Sequence[Overview]) -> Locator | None:
    """None unless nearly every picture shows one part, of one size, on a plain background."""
    if len({scene.contrast.shape for scene in scenes}) != 1:
        return None
    faintest = faintest_level(scenes)
    level, area = _level(scenes, faintest)
    if not _LEAST_AREA < area < _MOST_AREA:
        return None
    locator = Locator(level=level, area=area, whole=False)
    seen = [(scene, part) for scene in scenes if (part := _usual_part(locator, scene))]
    if len(seen) < (1 - _MOST_STRAYS) * len(scenes):
        return None
    clear = all(not Blob(cv2.dilate(part.mask, None, iterations=3), 0, part.centre).cut_off for _, part in seen)
    locator = locator.model_copy(update={"whole": clear})
    if np.mean([part.cut_off for _, part in seen]) > _MOST_CUT_OFF:
        return locator
    locator = _turning(locator, seen) or locator
    crop = _crop(locator, seen, faintest)
    share = (crop[2] - crop[0]) * (crop[3] - crop[1]) / scenes[0].contrast.size
    return locator.model_copy(update={"crop": crop}) if locator.template or share < _WORTH_CROPPING else locator


def _level(scenes: Sequence[Overview], faintest: float) -> tuple[float, float]:
    """The highest level at which the part's area is steady, and that area. A lower one takes in the part's shadow."""
    strongest = float(np.median([np.quantile(scene.contrast, 1 - _LEAST_AREA) for scene in scenes]))
    trials = []
    for level in np.geomspace(faintest, max(faintest, strongest / 2), _LEVELS).round().tolist():
        areas = [found[0].area if (found := blobs(scene, level)) else 0 for scene in scenes]
        low, usual, high = np.quantile(areas, (0.05, 0.5, 0.95)).tolist()
        trials.append(((high - low) / max(usual, _LEAST_AREA), level, usual))
    steadiest = min(trials)[0]
    return [(level, area) for change, level, area in trials if change <= _NEARLY_AS_STEADY * steadiest][-1]


def _usual_part(locator: Locator, scene: Overview) -> Blob | None:
    try:
        part = locator.find(scene)
    except Unusable:
        return None
    return part if 1 / _MOST_AREA_CHANGE < part.area / locator.area < _MOST_AREA_CHANGE else None


def _points(part: Blob) -> np.ndarray:
    return np.argwhere(part.mask)[:, ::-1] - part.centre


def _turning(locator: Locator, seen: list[tuple[Overview, Blob]]) -> Locator | None:
    radius = float(np.median([np.hypot(*_points(part).T).max() for _, part in seen]))
    unturned = np.array([rings(scene, part, radius) for scene, part in seen])
    # The first part, laid along the x axis, gives the pose. The smallest box round the parts then has straight sides.
    x, y = _points(seen[0][1]).T
    template = _turned_back(unturned[0], math.atan2(2 * x @ y, x @ x - y @ y) / 2)
    for _ in range(3):
        angles = np.array([turn_from(template, each) for each in unturned])
        turned = np.array([_turned_back(each, angle) for each, angle in zip(unturned, angles, strict=True)])
        template = turned.mean(0)
    turns = np.exp(1j * angles)
    scatter = np.quantile(np.abs(np.angle(turns / turns.mean())), 0.9)
    if scatter < _LEAST_TURN or turned.var(0).sum() > _ALIKE * unturned.var(0).sum():
        return None
    rows = tuple(map(tuple, template.round().astype(int).tolist()))
    return locator.model_copy(update={"radius": radius, "template": rows})


def _turned_back(seen: np.ndarray, angle: float) -> np.ndarray:
    return np.roll(seen, -round(angle / (2 * math.pi) * SPOKES), axis=1)


def _crop(locator: Locator, seen: list[tuple[Overview, Blob]], faintest: float) -> tuple[float, float, float, float]:
    """The box round the part, with any pieces of it that are too faint to find it by. A shadow has no sharp edge."""
    lows = []
    highs = []
    for scene, part in seen:
        edges = cv2.morphologyEx(scene.contrast, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > faintest
        faint = next((blob for blob in blobs(scene, faintest) if (blob.mask & part.mask).any()), part)
        points = _points(part._replace(mask=part.mask | faint.mask & edges)) @ locator.pose(scene, part)[:, :2]
        lows.append(points.min(0))
        highs.append(points.max(0))
    low, high = np.quantile(lows, 0.1, axis=0), np.quantile(highs, 0.9, axis=0)
    margin = 1 + _MARGIN * (high - low).max()
    left, top, right, bottom = np.concatenate([low - margin, high + margin]).round(1).tolist()
    return left, top, right, bottom


# Learns from good whole pictures how to frame them, and the limits past which such a picture proves nothing.

_OF_USUAL_SHARPNESS, _OF_LEAST_SHARPNESS = 0.65, 0.85
"""A picture is blurred if it keeps less than both these shares of what sharpness adds to good pictures."""
_ROOM = 0.5
"""A limit that the good pictures come near moves to this share of the way from nothing to them."""


def first_framing(pictures: Iterable[np.ndarray], views: WholeViews, patches: int) -> Framing:
    """With the region and the locator. `FrameChecks` adds the rest."""
    scenes = []
    for pixels in pictures:
        with suppress(Unusable):  # It is named when all are read.
            scenes.append(scene_of(inspected(pixels, views.region, views.mask)))
    return Framing(patches=patches, region=views.region, mask=views.mask, locator=learn_locator(scenes))


class FrameChecks:
    """Measures each good picture as a station would. `views` is the station's, and a limit that it states holds."""

    def __init__(self, views: WholeViews) -> None:
        self._views = views
        self._sizes: list[tuple[int, ...]] = []
        self._edges: list[tuple[np.ndarray, np.ndarray]] = []
        self._measures: list[dict[str, float]] = []
        self._limits: dict[str, float] = {}

    def measure(self, picture: np.ndarray, framed: np.ndarray) -> None:
        self._sizes.append(picture.shape[1::-1])
        self._edges.append(edges(framed))
        pixels = inspected(picture, self._views.region, self._views.mask)
        self._measures.append(whole_measures(pixels, self._views.dark_level))

    def learnt(self, framing: Framing) -> Framing:
        for key in self._measures[0]:
            values = [measures[key] for measures in self._measures]
            if key == "max_saturated":
                limit = max(self._views.max_saturated, 1 - _ROOM * (1 - np.quantile(values, 0.9)))
            else:
                limit = min(getattr(self._views, key), _ROOM * np.quantile(values, 0.1))
            if limit != getattr(self._views, key) and key not in self._views.model_fields_set:
                self._limits[key] = float(limit)
        sharpness, detail = np.swapaxes(self._edges, 0, 1)
        least, usual = np.quantile(sharpness - 1, (0.02, 0.5), axis=0)
        learnt = {
            "size": tuple(np.median(self._sizes, axis=0).astype(int).tolist()),
            "fixed": len(set(self._sizes)) == 1,
            "limits": self._limits,
            "min_sharpness": tuple((1 + np.minimum(_OF_USUAL_SHARPNESS * usual, _OF_LEAST_SHARPNESS * least)).tolist()),
            "plenty_of_detail": tuple(np.quantile(detail, 0.75, axis=0).tolist()),
        }
        return framing.model_copy(update=learnt)

    def warnings(self) -> list[str]:
        """Call it after `learnt`."""
        faults: Counter[str] = Counter()
        for measures in self._measures:
            try:
                check_measures(measures, self._views.model_copy(update=self._limits))
            except Unusable as error:
                faults[str(error)] += 1
        return [f"a station would fault {count} of these as {why}." for why, count in faults.items()]
