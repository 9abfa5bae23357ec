"""What one frame shows of the exposure, the focus and the part, before any bundle judges it.

Its warnings are advice to whoever sets the line up. No verdict depends on them.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.vision.cage.appearance import ANY_QUALITY, MUCH_SATURATED, cage_for
from appliance.vision.cage.silhouette import Trace, as_sent, find, trace, upright
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.detect.framing import Locator, blobs, border, faintest_level, scene_of
from appliance.vision.detect.taught import Taught, taught_in
from appliance.vision.frame_checks import (
    WHITE,
    Unusable,
    check_focus,
    check_levels,
    check_size,
    check_whole,
    inspected,
    mean_level,
    white_share,
)
from appliance.vision.jobs import Job
from appliance.vision.settings import CageViews, Quality, Strip, WholeViews

Point = tuple[float, float]

UNTAUGHT = Quality(min_level=30, max_saturated=MUCH_SATURATED)
"""For a cage part that no bundle describes. They leave room for polished metal."""
DARK_LEVEL, BRIGHTEST_SHARE = 48, 0.002
"""A whole frame is dark if fewer than this share of its pixels reach this level."""
BLURRED_PX, USUAL_SIDE = 8.5, 2048
"""The widest that a whole frame's steepest edges may be. Sharp ones measure 4 to 7. A larger frame is allowed more."""
_EDGE_REACH = 10
_LEAST_STEP = 16
"""Grey levels. A smaller step is noise or shading, and says nothing of the focus."""
_SOBEL_GAIN = 128
_CORNER_PX = 0.3
"""An outline is drawn this close to the traced edge."""


@dataclass(frozen=True, slots=True)
class StripReading:
    """A strip's corners in the frame. The figures are measured on the part, and are None if it was not found there."""

    corners: list[Point]
    angle_deg: int
    mirrored: bool
    level: float | None = None
    burnt_share: float | None = None
    edge_px: float | None = None


@dataclass(frozen=True, slots=True)
class Measurement:
    """Of the inspected area, in the brightest channel. `focus` has no unit: it only compares frames of one scene."""

    histogram: list[int]
    level: float
    burnt_share: float
    focus: float
    edges_px: list[float]
    """The width of the steepest edges across the frame and down it, as far as it has any."""
    warning: str = ""
    strips: tuple[StripReading, ...] = ()
    outlines: tuple[list[Point], ...] = ()


class FrameMeter:
    """For one job's frames. `views` are as its inspector has them, with whatever a taught bundle brings."""

    def __init__(self, job: Job) -> None:
        self.views = job.views
        self._taught: Taught | None = None
        with suppress(InputError):  # While a line is set up, its bundle may be missing or be for other views.
            if job.model and (taught := taught_in(load_bundle(job.taught or job.model))):
                self.views = taught.views_for(job.views)
                self._taught = taught

    def measure(self, pixels: np.ndarray, area: WholeViews | None = None) -> Measurement:
        """The region and mask of `area` replace those of a whole frame's views."""
        views = self.views
        if isinstance(views, WholeViews):
            if area is not None:
                views = views.model_copy(update={"region": area.region, "mask": area.mask})
            return _of_whole(pixels, views, self._locator(views))
        calibrated = "width" in views.model_fields_set or pixels.shape[:2] == (views.height, views.width)
        if not calibrated:
            return _of_whole(pixels, WholeViews(), None)
        return _of_cage(pixels, views, taught=bool(self._taught and self._taught.cage))

    def _locator(self, views: WholeViews) -> Locator | None:
        framing = self._taught.framing if self._taught else None
        return framing.locator if framing and (framing.region, framing.mask) == (views.region, views.mask) else None


def brightest(pixels: np.ndarray) -> np.ndarray:
    """A colour pixel is burnt out as soon as one channel is."""
    if pixels.ndim == 2:
        return pixels
    blue, green, red = cv2.split(pixels)
    return cv2.max(cv2.max(blue, green), red)


def _of_area(pixels: np.ndarray, seen: np.ndarray | None = None) -> Measurement:
    """`seen` is 0 where the picture is masked."""
    counts = cv2.calcHist([brightest(pixels)], [0], seen, [256], [0, 256]).ravel().astype(int)
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    focus, edges_px = _focus(grey, seen)
    return Measurement(counts.tolist(), round(mean_level(counts), 1), round(white_share(counts), 5), focus, edges_px)


def _focus(grey: np.ndarray, seen: np.ndarray | None) -> tuple[float, list[float]]:
    """The slope of the steepest edges as a percentage of the picture's contrast, and their widths.

    The measures that follow drift rise again when a picture is far out of focus, because only noise is left. That
    would give a false peak, so this one takes nothing but the few steepest pixels, across and down.
    """
    clear = None if seen is None else cv2.erode(seen, np.ones((7, 7), np.uint8))
    across = _steepest(grey, clear)
    down = _steepest(cv2.transpose(grey), None if clear is None else cv2.transpose(clear))
    edges = [each for each in (across, down) if each]
    if not edges:
        return 0.0, []
    contrast = cv2.meanStdDev(grey, mask=seen)[1].item()
    slopes, widths = zip(*edges, strict=True)
    return round(100 * float(np.mean(slopes)) / max(contrast, 1), 1), [round(width, 1) for width in widths]


def _steepest(grey: np.ndarray, clear: np.ndarray | None) -> tuple[float, float] | None:
    """The slope and the width of the steepest edges that the rows cross, or None if they cross none."""
    slopes = np.abs(cv2.Sobel(grey, cv2.CV_16S, 1, 0, ksize=5)[::2])
    if clear is not None:
        slopes *= clear[::2]
    columns = slopes.argmax(1)
    peaks = slopes[np.arange(len(slopes)), columns] / _SOBEL_GAIN
    rows = np.argsort(peaks)[-max(len(peaks) // 16, 1) :]
    reach = (columns[rows, None] + np.arange(-_EDGE_REACH, _EDGE_REACH + 1)).clip(0, grey.shape[1] - 1)
    steps = np.ptp(cv2.blur(grey[2 * rows[:, None], reach].astype(np.float32), (3, 1)), axis=1)
    if np.median(steps) < _LEAST_STEP or not peaks[rows].all():
        return None
    return float(peaks[rows].mean()), float(np.median(steps / peaks[rows]))


def _check_picture(measured: Measurement, pixels: np.ndarray) -> None:
    counts = np.array(measured.histogram)
    if counts[DARK_LEVEL:].sum() < BRIGHTEST_SHARE * counts.sum():
        raise Unusable(f"dark: the frame is at level {measured.level:.0f}; check the lamp and the exposure")
    if measured.edges_px:  # Blur greys a backlit part, which would then seem to be blown out.
        _check_sharp(measured, pixels)
    if measured.burnt_share > MUCH_SATURATED and not _is_backlit(pixels, counts):
        raise Unusable(f"blown out: {measured.burnt_share:.0%} of the frame is burnt out; lower the exposure or gain")
    if not measured.edges_px:
        raise Unusable("blurred: the frame shows no clear edge; check the focus, and that a part is in view")


def _check_sharp(measured: Measurement, pixels: np.ndarray, faded: bool = False) -> None:
    """A moving part is smeared only one way, so both must be sharp. But `faded` flanks are always soft."""
    edge_px = (min if faded else max)(measured.edges_px, default=0)
    if edge_px > BLURRED_PX * max(1, max(pixels.shape) / USUAL_SIDE):
        raise Unusable(f"blurred: the steepest edges are {edge_px} px wide; check focus, glass and strobe")


def _is_backlit(pixels: np.ndarray, counts: np.ndarray) -> bool:
    """A dark part on a white background. That white hides nothing."""
    edge = border(brightest(pixels[::8, ::8]))
    return bool(np.mean(edge >= WHITE) > 0.5 and counts[:128].sum() > 4 * counts[128:WHITE].sum())


def _of_whole(frame: np.ndarray, views: WholeViews, locator: Locator | None) -> Measurement:
    try:
        check_size(frame, views.width, views.height)
        pixels = inspected(frame, views.region, views.mask)
    except Unusable as error:
        return replace(_of_area(frame), warning=str(error))
    left, top = views.region[:2] if views.region else (0, 0)
    seen = None
    if views.mask:
        seen = np.ones(pixels.shape[:2], np.uint8)
        for polygon in views.mask:
            cv2.fillPoly(seen, [np.array(polygon, np.int32)], 0, offset=(-left, -top))
    measured = replace(_of_area(pixels, seen), outlines=_blob_outlines(pixels, locator, (left, top)))
    try:
        check_whole(pixels, views)
        _check_picture(measured, pixels)
    except Unusable as error:
        return replace(measured, warning=str(error))
    return measured


def _blob_outlines(pixels: np.ndarray, locator: Locator | None, corner: tuple[int, int]) -> tuple[list[Point], ...]:
    """What stands out from a plain background. Without a taught level, one is chosen that leaves shadows out."""
    scene = scene_of(pixels)
    level = locator.level if locator else max(faintest_level([scene]), np.quantile(scene.contrast, 0.99) / 3)
    contours = (
        cv2.findContours(blob.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0] for blob in blobs(scene, level)
    )
    return tuple(_points((contour[:, 0] + 0.5) / scene.scale + corner) for contour in contours)


def _of_cage(pixels: np.ndarray, cage: CageViews, taught: bool) -> Measurement:
    measured = _of_area(pixels)
    try:
        check_size(pixels, cage.width, cage.height)
    except Unusable as error:
        return replace(measured, warning=str(error))
    quality = cage.quality
    if not taught:
        quality = UNTAUGHT.model_copy(update=quality.model_dump(exclude_unset=True))
        cage = cage_for([pixels], cage, None) or cage
    traces, warning = _traces(upright(pixels, cage.base), cage)
    try:
        for view, found in traces.items():
            check_levels(found.counts, quality, view)
            check_focus(found.edge_px, quality, view)
        if traces and not taught:
            _check_sharp(measured, pixels, cage.look.faded)  # A part far out of focus can pass for a polished one.
    except Unusable as error:
        warning = str(error)
    strips = tuple(_reading(strip, traces.get(view), cage) for view, strip in enumerate(cage.layout))
    outlines = tuple(_outline(found, cage) for found in traces.values())
    return replace(measured, warning=warning, strips=strips, outlines=outlines)


def _traces(frame: np.ndarray, cage: CageViews) -> tuple[dict[int, Trace], str]:
    """By view, however dark or soft. If the part is not whole, the reason comes with the views that do show it."""
    try:
        return dict(enumerate(find(frame, cage.model_copy(update={"quality": ANY_QUALITY})).traces)), ""
    except Unusable as error:
        traces = {}
        for view, strip in enumerate(cage.layout):
            with suppress(Unusable):
                traces[view] = trace(frame, strip, ANY_QUALITY)
        return traces, str(error)


def _reading(strip: Strip, found: Trace | None, cage: CageViews) -> StripReading:
    along = cage.width * cage.height // cage.across
    corners = np.array([(strip.start, 0), (strip.end, 0), (strip.end, along), (strip.start, along)])
    reading = StripReading(_in_frame(corners, cage), strip.angle_deg, strip.mirrored)
    if found is None:
        return reading
    return replace(
        reading,
        level=round(mean_level(found.counts), 1),
        burnt_share=round(white_share(found.counts), 5),
        edge_px=round(found.edge_px, 2),
    )


def _outline(found: Trace, cage: CageViews) -> list[Point]:
    left = np.column_stack([found.left, found.rows])
    right = np.column_stack([found.right, found.rows])
    corners = cv2.approxPolyDP(np.concatenate([left, right[::-1]]).astype(np.float32), _CORNER_PX, closed=True)
    return _in_frame(corners[:, 0], cage)


def _in_frame(points: np.ndarray, cage: CageViews) -> list[Point]:
    return _points(np.column_stack(as_sent(points[:, 0], points[:, 1], cage)))


def _points(points: np.ndarray) -> list[Point]:
    return [(x, y) for x, y in points.astype(float).round(1).tolist()]
