"""From a frame to a result: views, bundles, rules.

Invariants:
- PASS comes from one place, the rules, and only after every check of the frame and the part has held.
- An inspector never raises. Whatever goes wrong is a FAULT, so a bug cannot let an item through.
- A bundle judges only the sensor, subject and scale on its card, and a simulated one only a simulated sensor.
- A taught bundle beside a detector only adds findings. A defect that the rules accept is blanked before it
  looks, so that defect hides nothing beside it. A harmless class's box hides nothing.
"""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.images import read_pages
from appliance.records import Detection, Finding, InspectionResult, Verdict, severity
from appliance.vision.cage.bands import band
from appliance.vision.cage.surface import Surface
from appliance.vision.cage.testcard import card
from appliance.vision.detect.augmentation import detect_augmented
from appliance.vision.detect.detector import Detector, Prediction
from appliance.vision.detect.pair import joint_checksum, joint_name, load_pair
from appliance.vision.detect.second_stage import SecondStage
from appliance.vision.detect.taught import taught_in
from appliance.vision.frame_checks import Repeats, Unusable, check_size, check_whole, has_colour, inspected
from appliance.vision.gauging.gauge import Gauge
from appliance.vision.jobs import InspectionSettings, Job
from appliance.vision.settings import CageViews, WholeViews

_SLACK_CELLS = 2
"""An anomaly's box is made of the heat map's cells, and overhangs its cause by up to this many. On a part that
rejects anyway, an anomaly so near a named defect is that defect seen again."""
_FRINGE_PX = 3
log = logging.getLogger(__name__)


Watch = Callable[[np.ndarray, Surface | None, InspectionResult, bool], InspectionResult]
"""Sees each usable frame with its result and whether it is simulated, and gives the result to act on."""


class ImageInspector:
    """One job's bundles, loaded and warm. Call it from one thread at a time.

    `bundle` is the job's `model`, and `bundles` has the taught one beside it too.
    """

    def __init__(self, job: Job, views: CageViews | WholeViews, threads: int = 2, repeats: Repeats | None = None):
        self.job = job
        self.bundles = load_pair(job.model, job.taught)
        self.bundle = self.bundles[0]
        self.views = views
        for bundle in self.bundles:
            bundle.require("cage" if isinstance(views, CageViews) else views.sensor, job.subject, views.view_mm_per_px)
        _check_rules(job, views, {name for bundle in self.bundles for name in bundle.classes})
        self._rejecting = {name for bundle in self.bundles for name in bundle.rejecting}
        self._repeats = repeats or _repeats(views)
        self._detectors = [Detector(bundle, threads) for bundle in self.bundles]
        self._second_stage = SecondStage(self.bundle) if self.bundle.close_look else None
        self._taught = taught_in(self.bundles[-1])
        self._views = self._taught.views_for(views) if self._taught else views
        self._gauge = Gauge(job, self._views, self._taught.outline_for(views) if self._taught else None)
        self.seconds(runs=1)

    @property
    def name(self) -> str:
        return joint_name(self.bundles)

    @property
    def checksum(self) -> str:
        return joint_checksum(self.bundles)

    @property
    def checks_outline(self) -> bool:
        return self._gauge.outline is not None

    @property
    def simulated(self) -> bool:
        return any(bundle.origin.simulated for bundle in self.bundles)

    @property
    def needs_colour(self) -> bool:
        return isinstance(self._views, WholeViews) and any(bundle.needs_colour for bundle in self.bundles)

    @property
    def cautions(self) -> list[str]:
        return [caution for bundle in self.bundles for caution in bundle.cautions]

    def __call__(self, pixels: np.ndarray, simulated: bool = False, watch: Watch | None = None) -> InspectionResult:
        """`simulated` is what the sensor says of itself."""
        try:
            self.require_sensor(simulated)
            surface, inspection = self._inspect(pixels, self._views)
            self._repeats.check(pixels)
            return watch(pixels, surface, inspection, simulated) if watch else inspection
        except Exception as error:
            return _fault(error)

    def stored(self, pixels: np.ndarray) -> InspectionResult:
        """Inspects a frame that no sensor has just given: it may have come before, and is not watched."""
        try:
            return self._inspect(pixels, self._views)[1]
        except Exception as error:
            return _fault(error)

    def inspect_sample(self, files: Sequence[Path]) -> InspectionResult:
        """The worst page of its one file decides."""
        return max(map(self.stored, read_pages(files[0])), key=severity)

    def follow(self, previous: Self) -> None:
        self._repeats = previous._repeats

    def require_sensor(self, simulated: bool) -> None:
        for bundle in self.bundles:
            if bundle.origin.simulated and not simulated:
                raise InputError(
                    f"simulated bundle: '{bundle.name}' was trained on simulated data, and this sensor is real. "
                    "Capture frames with 'linesift record', and teach or train a bundle on them."
                )

    def seconds(self, runs: int = 5) -> float:
        """The median time that a made-up frame of the right size takes on this box."""
        pixels, views = self._card()
        framing = self._taught and self._taught.framing
        times = []
        for _ in range(runs):
            started = time.monotonic()
            with suppress(Unusable) if framing else nullcontext():  # It shows no taught part, but takes as long.
                self._inspect(pixels, views)
            times.append(time.monotonic() - started)
        return float(np.median(times))

    @property
    def frame_size(self) -> str:
        """Of the frame that `seconds` times."""
        return "{1} x {0}".format(*self._card()[0].shape)

    def _card(self) -> tuple[np.ndarray, CageViews | WholeViews]:
        framing = self._taught.framing if self._taught else None
        pixels, views = card(self._views, self._gauge.outline, framing.size if framing else None, self.needs_colour)
        if isinstance(views, WholeViews) and self._taught and self._taught.cage:  # its decoder cuts the views
            pixels = card(self._taught.cage, self._taught.outline)[0]
        return pixels, views

    def _inspect(self, pixels: np.ndarray, views: CageViews | WholeViews) -> tuple[Surface | None, InspectionResult]:
        if isinstance(views, CageViews):
            surface = Surface.of(pixels, views)
            return surface, self._inspect_part(surface)
        check_size(pixels, views.width, views.height)
        if self.needs_colour and not has_colour(pixels):
            raise Unusable(f"grey picture: '{self.name}' was made for colour; check the camera's pixel format")
        pixels = inspected(pixels, views.region, views.mask)
        check_whole(pixels, views)
        gauged = self._gauge.of_view(pixels)
        return None, gauged.added_to(self._apply_rules([pixels], None))

    def _inspect_part(self, surface: Surface) -> InspectionResult:
        inspection = self._apply_rules(list(surface.views), surface)
        reason = band(surface.profile, surface.cage)
        if not reason and inspection.verdict is Verdict.PASS:
            reason = surface.large_mark(inspection.findings)
        if reason:
            inspection = replace(inspection, verdict=Verdict.REJECT, reason=reason)
        return self._gauge.of_silhouette(surface.frame, surface.part).added_to(inspection)

    def _apply_rules(self, views: list[np.ndarray], surface: Surface | None) -> InspectionResult:
        """What the rules make of every bundle's detections."""
        found, score = self._detect(self._detectors[0], views, surface)
        inspection = self.job.rules.apply(self._findings(found, surface), self._rejecting, score)
        if len(self._detectors) == 1:
            return inspection
        defects = [[one for one in named if one.label in self._rejecting] for named in found]
        accepted = inspection.verdict is Verdict.PASS
        if accepted and any(defects):
            views = surface.without(defects) if surface else [_painted_out(views[0], defects[0])]
        for view, named, known, seen in zip(views, found, defects, _predict(self._detectors[1], views), strict=True):
            slack = 0 if accepted or seen.heat is None else _SLACK_CELLS * len(view) / len(seen.heat)
            named += [spot for spot in seen.detections if not any(_within(spot, one, slack) for one in known)]
            score = max(score, seen.score)
        return self.job.rules.apply(self._findings(found, surface), self._rejecting, score)

    def _detect(
        self, detector: Detector, views: list[np.ndarray], surface: Surface | None
    ) -> tuple[list[list[Detection]], float]:
        """Each view's detections, and the highest score."""
        if surface and detector.bundle.manifest.arch != "taught":
            return self._second_stage(detector, surface) if self._second_stage else detect_augmented(detector, views)
        predictions = _predict(detector, views)
        return [list(seen.detections) for seen in predictions], max(seen.score for seen in predictions)

    def _findings(self, detections: list[list[Detection]], surface: Surface | None) -> list[Finding]:
        if surface:
            return surface.findings(detections)
        findings = []
        scale = self._views.mm_per_px
        left, top, _, _ = (isinstance(self._views, WholeViews) and self._views.region) or (0, 0, 0, 0)
        for found in detections[0]:
            x0, y0, x1, y1 = found.box
            size = scale and round(max(x1 - x0, y1 - y0) * scale, 2)
            findings.append(Finding(found.label, found.score, (x0 + left, y0 + top, x1 + left, y1 + top), size_mm=size))
        return findings


def open_inspectors(
    inspection: InspectionSettings, threads: int = 2, repeats: Repeats | None = None
) -> dict[int, ImageInspector]:
    """Every job ready at once, so that changing between them takes no time and cannot fail."""
    repeats = repeats or _repeats(inspection.views)
    jobs = {number: job for number, job in inspection.all_jobs.items() if job.model}
    return {number: ImageInspector(job, job.views, threads, repeats) for number, job in jobs.items()}


def _predict(detector: Detector, views: list[np.ndarray]) -> list[Prediction]:
    predictions = detector.detect(views)
    if fault := next((seen.fault for seen in predictions if seen.fault), None):
        raise Unusable(fault)
    return predictions


def _painted_out(pixels: np.ndarray, detections: list[Detection]) -> np.ndarray:
    """A whole picture with these boxes filled from their surroundings."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for x0, y0, x1, y1 in (np.rint(each.box).astype(int) for each in detections):
        mask[max(y0 - _FRINGE_PX, 0) : y1 + _FRINGE_PX, max(x0 - _FRINGE_PX, 0) : x1 + _FRINGE_PX] = 1
    return cv2.inpaint(pixels, mask, _FRINGE_PX, cv2.INPAINT_TELEA)


def _within(spot: Detection, other: Detection, slack: float) -> bool:
    outwards = np.subtract(spot.box, other.box) * (-1, -1, 1, 1)
    return bool(outwards.max() <= slack)


def _fault(error: Exception) -> InspectionResult:
    if isinstance(error, Unusable | InputError):
        return InspectionResult.fault(str(error))
    log.error("judging a frame failed", exc_info=error)
    return InspectionResult.fault(f"internal error: {error!r}; keep the frame and report it")


def _repeats(views: CageViews | WholeViews) -> Repeats:
    """A camera's ring of buffers can repeat an older frame. A folder of pictures may fairly come round again."""
    return Repeats(32 if isinstance(views, CageViews) else 1)


def _check_rules(job: Job, views: CageViews | WholeViews, classes: Collection[str]) -> None:
    mistakes = job.rules.mistakes(classes)
    if isinstance(views, WholeViews):
        if any(rule.zone for rule in job.rules.findings):
            mistakes.append("zones are heights on a part in the cage. Remove 'zone' from the rules.")
        if not views.mm_per_px and any(rule.under_mm or rule.over_mm for rule in job.rules.findings):
            mistakes.append("a rule by size needs the scale. Set 'mm_per_px' under 'views'.")
    if mistakes:
        raise InputError("\n".join(f"rules for {job.model}: {mistake}" for mistake in mistakes))
