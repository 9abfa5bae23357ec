"""The decoder of a taught bundle: an anomaly detector fitted to good parts.

Its model gives a map of anomaly scores, in which an ordinary spot is near 0. The reported score rises with them and
never levels off, so that two bad parts can still be ranked. It is THRESHOLD at the limit that teaching chose.

A bundle for the cage judges views. If it was taught on frames it takes those too, and cuts the views itself.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import onnxruntime

from appliance.errors import InputError
from appliance.records import Detection
from appliance.settings import Settings
from appliance.vision.cage.surface import Surface
from appliance.vision.cage.unroll import NEUTRAL
from appliance.vision.detect.anomaly import LEVELLED, GoodParts, Scoring, describe
from appliance.vision.detect.bundle import Bundle
from appliance.vision.detect.decoders import INPUT, Detections
from appliance.vision.detect.detector import open_session
from appliance.vision.detect.framing import PATCH, Framed, Framing
from appliance.vision.detect.preprocess import GREY
from appliance.vision.frame_checks import Unusable
from appliance.vision.gauging.outline import misfit
from appliance.vision.settings import CageViews, Outline, WholeViews

# The inputs of a bundle that release 0.3.0 taught on whole pictures. Nothing here may change its scores.

_CONTRAST_CELL = 16
_FINER, _AROUND, _DARK = 4, 41, 8


def inputs_v1(pixels: np.ndarray, patches: int) -> dict[str, np.ndarray]:
    """The feature network sees the picture levelled, in about this many `patches` or fewer."""
    return {
        INPUT: LEVELLED(_in_cells(pixels, patches, PATCH))[None],
        "contrast": _contrast(pixels, patches)[None, None],
    }


def _contrast(pixels: np.ndarray, patches: int) -> np.ndarray:
    """What the filters see: by how many hundredths each pixel is brighter than its surroundings, with GREY for none."""
    fitted = _in_cells(pixels, _FINER * patches, _CONTRAST_CELL)
    light = np.log((fitted if fitted.ndim == 2 else cv2.cvtColor(fitted, cv2.COLOR_BGR2GRAY)) + np.float32(_DARK))
    return np.clip(GREY + 0.5 + 100 * (light - cv2.blur(light, (_AROUND, _AROUND))), 0, 255).astype(np.uint8)


def _in_cells(pixels: np.ndarray, most: int, side: int) -> np.ndarray:
    """Resized to whole cells of `side`: one for each PATCH pixels, unless that would be more than `most` in all."""
    sides = np.array(pixels.shape[1::-1]) / PATCH
    shrink = min(1, math.sqrt(most / sides.prod()))
    size = side * np.rint(sides * shrink).clip(2, most // 2).astype(int)
    return cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA if shrink < 0.7 else cv2.INTER_CUBIC)


# The bundles of this release.

LABEL = "anomaly"
THRESHOLD = 0.5
METADATA, GOOD_PARTS, SCORING = "taught", "good_parts", "scoring"
_MOST_SPOTS = 16
_STEEPNESS = 3.0
_FRAME_CELL = 16


class Taught(Settings):
    """`usual` is the anomaly score of the median good part, and `limit` that from which a part rejects.

    A bundle for whole pictures has their `framing`, or if release 0.3.0 taught it, only the `patches` that they shrink
    to. One that was taught on cage frames has their layout, appearance and limits in `cage`, and their shape in
    `outline`.
    """

    usual: float
    limit: float
    framing: Framing | None = None
    patches: int | None = None
    cage: CageViews | None = None
    outline: Outline | None = None

    def views_for(self, views: CageViews | WholeViews) -> CageViews | WholeViews:
        """A station's views, with the appearance and the limits that were learnt."""
        if isinstance(views, CageViews):
            return views.with_limits_of(self.cage) if self.cage else views
        framing = self.framing or Framing(patches=0)
        if (views.region or views.mask) and (views.region, views.mask) != (framing.region, framing.mask):
            raise InputError(
                "the bundle was not taught with this 'region' and 'mask'. Teach it again with --station and this file."
            )
        limits = {key: limit for key, limit in framing.limits.items() if key not in views.model_fields_set}
        return views.model_copy(update={**limits, "region": framing.region, "mask": framing.mask})

    def outline_for(self, views: CageViews | WholeViews) -> Outline | None:
        """The outline at a station's scale, which teaching may only have assumed."""
        if not (self.outline and self.cage and isinstance(views, CageViews)):
            return None
        points = np.array(self.outline.points_mm) * views.mm_per_px / self.cage.mm_per_px
        return self.outline.model_copy(update={"points_mm": tuple(map(tuple, points.round(3).tolist()))})

    def score(self, anomaly: np.ndarray) -> np.ndarray:
        return THRESHOLD + np.arctan(_STEEPNESS * (anomaly - self.limit) / (self.limit - self.usual)) / math.pi


def taught_in(bundle: Bundle) -> Taught | None:
    return _settings(open_session(bundle.model, 1)) if bundle.manifest.arch == "taught" else None


def _settings(session: onnxruntime.InferenceSession) -> Taught:
    return Taught.model_validate_json(session.get_modelmeta().custom_metadata_map[METADATA])


def as_view(pixels: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, int]:
    """A view at the taught size, and the blank rows put above it. Heights count from the base, so they stay."""
    blank = max(rows - len(pixels), 0)
    tall = cv2.copyMakeBorder(pixels, blank, 0, 0, 0, cv2.BORDER_CONSTANT, value=NEUTRAL)
    return cv2.resize(tall, (columns, rows), interpolation=cv2.INTER_LINEAR)[:, :, None], blank


class TaughtDecoder:
    classes = 1
    tiles = False

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._taught = _settings(session)
        self._view_size = tuple(session.get_inputs()[0].shape[1:3])
        if self._taught.framing:
            metadata = session.get_modelmeta().custom_metadata_map
            self._good_parts = GoodParts.from_text(metadata[GOOD_PARTS])
            self._scoring = Scoring.from_text(metadata[SCORING])

    def __call__(self, prepared: Sequence[np.ndarray], thresholds: np.ndarray) -> list[Detections]:
        return [self._read(pixels, float(thresholds[0])) for pixels in prepared]

    def _read(self, pixels: np.ndarray, floor: float) -> Detections:
        cage = self._taught.cage
        if cage and pixels.shape[:2] == (cage.height, cage.width):
            return self._frame(pixels[:, :, 0], cage, floor)
        if self._taught.framing:
            return self._whole(self._taught.framing(pixels), pixels, floor)
        if self._taught.patches:
            inputs = inputs_v1(pixels, self._taught.patches)
            ((anomaly,),) = self._session.run(None, inputs)
            return self._found(anomaly, pixels, floor, inputs[INPUT].shape[1:3])
        if pixels.shape[1] >= 2 * self._view_size[1]:  # a frame, but of another cage
            return _unusable("wrong picture: the bundle was taught on another cage; check the key 'views'")
        return self._view(pixels, floor)

    def _whole(self, framed: Framed, pixels: np.ndarray, floor: float) -> Detections:
        (patches,) = self._session.run(None, {INPUT: LEVELLED(framed.pixels)[None]})
        seen = describe(framed.pixels, patches, self._good_parts.areas)
        score, heat = self._scoring(self._good_parts.maps(seen, self._scoring.directions))
        if framed.fault:
            return _unusable(framed.fault)
        heat = _on_picture(np.maximum(heat - np.quantile(heat, 0.25), 0) + 1e-6, framed.placing, pixels.shape[1::-1])
        return self._found(score * heat / heat.max(), pixels, floor, framed.pixels.shape[:2])

    def _view(self, pixels: np.ndarray, floor: float) -> Detections:
        fitted, blank = as_view(pixels, *self._view_size)
        ((anomaly,),) = self._session.run(None, {INPUT: fitted[None]})
        return self._found(anomaly[blank * len(anomaly) // len(fitted) :], pixels, floor, self._view_size)

    def _found(self, anomaly: np.ndarray, pixels: np.ndarray, floor: float, size: tuple[int, ...]) -> Detections:
        """`anomaly` spans `pixels`, and `size` is what the network saw."""
        anomaly = anomaly.astype(float)
        peaks, cells = self._spots(anomaly, floor)
        boxes = cells * np.array(pixels.shape[1::-1] * 2) / (anomaly.shape[::-1] * 2)
        heat = self._taught.score(anomaly)
        return Detections(
            heat.max()[None], np.zeros(len(peaks), int), self._taught.score(peaks), boxes, heat, (size[0], size[1])
        )

    def _spots(self, anomaly: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """Peaks, highest first, and boxes in cells. A box spans what is joined to its peak and half as high or more."""
        left = anomaly.copy()
        limit = self._taught.limit
        boxes = []
        peaks: list[float] = []
        while len(peaks) < _MOST_SPOTS and (peak := left.max()) > 0 and self._taught.score(peak) >= floor:
            regions = cv2.connectedComponents((left >= min(0.7 * peak, limit)).view(np.uint8))[1]
            spot = regions == regions.flat[left.argmax()]
            x, y, width, height = cv2.boundingRect((spot & (left >= min(peak / 2, 3 * limit))).view(np.uint8))
            left[cv2.dilate(spot.view(np.uint8), None) > 0] = 0
            peaks.append(peak)
            boxes.append((x, y, x + width, y + height))
        return np.array(peaks), np.reshape(boxes, (-1, 4))

    def _frame(self, pixels: np.ndarray, cage: CageViews, floor: float) -> Detections:
        try:
            surface = Surface.of(pixels, cage)
        except Unusable as error:
            return _unusable(str(error))
        views = [self._view(view, floor) for view in surface.views]
        spots = [
            [Detection(LABEL, score, tuple(box)) for score, box in zip(seen.scores, seen.boxes, strict=True)]
            for seen in views
        ]
        scored = [(finding.score, finding.box) for finding in surface.findings(spots)]
        outline = self._taught.outline
        peak = max(seen.peaks[0] for seen in views)
        if cage.look.light:
            unlike = surface.misfit(outline) or surface.large_mark(())
        else:  # Release 0.3.0 learnt no limits, and its bundles keep their scores.
            unlike = misfit(surface.part, outline, cage.mm_per_px) if outline else None
        if unlike:
            scored.append((1, (0, 0, cage.width, cage.height)))
        scored.sort(key=lambda pair: -pair[0])
        return Detections(
            np.array([max([peak, *(score for score, _ in scored)])]),
            np.zeros(len(scored), int),
            np.array([score for score, _ in scored]),
            np.array([box for _, box in scored]).reshape(-1, 4),
            _on_frame(surface, np.array([seen.heat for seen in views])),
            (self._view_size[0], self._view_size[1] * len(views)),
        )


def _unusable(fault: str) -> Detections:
    return Detections(np.ones(1), np.zeros(0, int), np.zeros(0), np.zeros((0, 4)), np.ones((1, 1)), fault=fault)


def _on_picture(heat: np.ndarray, placing: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A map on the patches' grid, laid over the camera's picture in cells of about a patch."""
    to_picture = placing * (PATCH, PATCH, 1)
    cells = np.rint(size / np.linalg.norm(to_picture[:, :2], axis=1)).clip(1)
    to_cells = to_picture * (cells / size)[:, None]
    to_cells[:, 2] += to_cells[:, :2].sum(1) / 2 - 0.5  # OpenCV counts from the middle of the first cell.
    return cv2.warpAffine(heat, to_cells, cells.astype(int).tolist()) + 1e-9


def _on_frame(surface: Surface, heats: np.ndarray) -> np.ndarray:
    """The views' heat maps, laid where the camera saw each spot."""
    cage = surface.cage
    rows, columns = surface.views.shape[1:]
    down, across = ((np.arange(count) + 0.5) / count for count in heats.shape[1:])
    sides = np.array([cage.height * cage.width // cage.across, cage.across])
    heat = np.zeros(sides // _FRAME_CELL)
    for view, cells in enumerate(heats):
        x, y = surface.in_upright_frame(view, across * columns, down[:, None] * rows)
        places = np.array([y, x]) / sides[:, None, None]
        np.maximum.at(heat, tuple((places.clip(0, 0.9999).T * heat.shape).T.astype(int)), cells)
    heat = heat[::-1] if cage.base in ("top", "left") else heat
    return np.ascontiguousarray(heat.T if cage.base in ("left", "right") else heat)
