"""From one scan's rows to a result.

- PASS comes from one place, the detector, and only once the scan has proved to show a whole person, sharply.
- An inspector never raises. Whatever goes wrong is a FAULT, so a bug cannot let anybody through.
- A result names body zones and nothing finer, and the echoes are wiped before the next scan.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from appliance.errors import InputError
from appliance.imaging import Stream, load_scan
from appliance.imaging.body import OBJECT, SENSOR, SUBJECT, BodyPicture, body_pictures, echo_weights, viewpoints
from appliance.imaging.motion import Steadiness
from appliance.inspector import NO_BUNDLE
from appliance.records import Detection, Finding, InspectionResult, Verdict
from appliance.stations.kiosk.array import ScanError
from appliance.stations.kiosk.channels import Channels
from appliance.stations.kiosk.coverage import FieldOfView, Silhouette, require_whole_person
from appliance.stations.kiosk.settings import StationFile
from appliance.vision.detect.bundle import Bundle
from appliance.vision.detect.detector import Detector, Prediction
from appliance.vision.detect.pair import joint_checksum, joint_name, load_pair
from appliance.vision.zones import SIDES, USUAL_STATURE_M, zone_of
from appliance.workers import share
from firmware_io.array_protocol import Row

log = logging.getLogger(__name__)

SAME_PLACE_M = 1e-4


@dataclass(frozen=True, repr=False)
class Side:
    """What one panel saw: a picture from each viewpoint, and the silhouette in the first."""

    pictures: list[BodyPicture]
    silhouette: Silhouette


class BodyInspector:
    """From the two panels' pictures to zones."""

    def __init__(self, config: StationFile, threads: int) -> None:
        aperture, grid = config.scanner.layout()
        self._view = FieldOfView.of(aperture, grid, config.scanner.floor_m)
        self._viewpoints = viewpoints(aperture, grid)
        self.bundles = load_pair(config.model, config.taught)
        self.name = joint_name(self.bundles)
        self.checksum = joint_checksum(self.bundles)
        for bundle in self.bundles:
            bundle.require(SENSOR, SUBJECT, 1000 * grid.y.step)
        self._detectors = [Detector(bundle, threads) for bundle in self.bundles]

    @property
    def finds(self) -> list[str]:
        return list(dict.fromkeys(_label(bundle, name) for bundle in self.bundles for name in bundle.rejecting))

    def __call__(self, sides: Sequence[Side]) -> InspectionResult:
        places = [(side, view) for side in range(len(sides)) for view in range(len(self._viewpoints))]
        pictures = [sides[side].pictures[view].pixels for side, view in places]
        found: list[Finding] = []
        predictions: list[Prediction] = []
        for detector in self._detectors:
            its = detector.detect(pictures)
            predictions += its
            for (side, view), prediction in zip(places, its, strict=True):
                for seen in prediction.detections:
                    if seen.label in detector.bundle.rejecting:
                        zone = self._zone(sides, side, view, seen)
                        found.append(Finding(_label(detector.bundle, seen.label), seen.score, views=(side,), zone=zone))
        if fault := next((prediction.fault for prediction in predictions if prediction.fault), None):
            return InspectionResult.fault(fault)
        findings = _merged(found)
        clear = all(prediction.verdict is Verdict.PASS for prediction in predictions)
        reason = ", ".join(f"{finding.label} at {finding.zone}" for finding in findings)
        score = max(prediction.score for prediction in predictions)
        return InspectionResult(Verdict.PASS if clear else Verdict.REJECT, reason, findings, score)

    def stored(self, sides: Sequence[Side]) -> InspectionResult:
        return self(sides)

    def _zone(self, sides: Sequence[Side], side: int, view: int, seen: Detection) -> str:
        picture = sides[side].pictures[view]
        silhouette = sides[side].silhouette
        x0, y0, x1, y1 = seen.box
        within = np.s_[max(int(y0) - 1, 0) : int(y1) + 1, max(int(x0) - 1, 0) : int(x1) + 1]
        depth_m = np.average(picture.depth_m[within], weights=np.maximum(picture.power[within], 1e-12))
        across = self._viewpoints[view].y_of((x0 + x1) / 2, float(depth_m)) - self._view.middle - silhouette.middle
        height = self._view.heights[0] - (y0 + y1) / 2 * self._view.grid.x.step
        return zone_of(side, height / (silhouette.stature or max(self._view.high, USUAL_STATURE_M)), across)


def _label(bundle: Bundle, name: str) -> str:
    return OBJECT if bundle.manifest.arch == "taught" else name


def _merged(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The best of each label in each zone. An `object` in the zone of a named thing is taken to be that thing."""
    named = {finding.zone for finding in findings if finding.label != OBJECT}
    best: dict[tuple[str, str | None], Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.score):
        if finding.label != OBJECT or finding.zone not in named:
            best.setdefault((finding.label, finding.zone), finding)
    return tuple(best.values())


class ScanInspector:
    """Everything that depends on geometry alone is done here, once. Use it from one thread.

    With no live bundle it has no `name`, and every scan is a fault. `taken` is the pictures of a scan that proved
    sound, until `wipe`.
    """

    def __init__(self, config: StationFile, threads: int) -> None:
        scanner = config.scanner
        self._limits = config.limits
        self._threads = threads
        self.aperture, self.grid = scanner.layout()
        self.view = FieldOfView.of(self.aperture, self.grid, scanner.floor_m)
        self._viewpoints = viewpoints(self.aperture, self.grid)
        self._weights = echo_weights(self.aperture)
        self.body = body = BodyInspector(config, threads) if config.model else None
        self.name, self.checksum = (body.name, body.checksum) if body else ("", "")
        bundles = body.bundles if body else []
        self.simulated = any(bundle.origin.simulated for bundle in bundles)
        self.cautions = [caution for bundle in bundles for caution in bundle.cautions]
        if body and OBJECT not in body.finds:
            self.cautions.append(
                f"'{body.name}' has no class '{OBJECT}', so it passes whatever is not {' or '.join(body.finds)}. "
                "Train it on other things too, or name a 'taught' bundle beside it"
            )
        self.channels = Channels(config.calibration, self.aperture)
        front = Stream(self.aperture, self.grid, scanner.method, scanner.window, threads)
        self.streams = (front, front.twin())
        self.taken: list[Side] | None = None

    def fault_reason(self, simulated: bool) -> str | None:
        """Why no scan can be judged just now. `simulated` is what the controller says of itself."""
        if self.simulated and not simulated:
            return (
                f"simulated bundle: '{self.name}' was trained on simulated people, and this array is real. "
                "Scan phantoms with 'linesift record --phantom', and train a bundle on them."
            )
        return self.channels.stale()

    def __call__(self, rows: Iterable[Row], simulated: bool) -> InspectionResult:
        """Works on each row as it comes. Call `wipe` afterwards."""
        try:
            if reason := self.fault_reason(simulated):
                return InspectionResult.fault(reason)
            watches = self._take(rows)
            sides = self.pictures()
            known_dead = [self.channels.known_dead(side) for side in range(len(sides))]
            require_whole_person([side.silhouette for side in sides], watches, known_dead, self.view, self._limits)
            self.taken = sides
            return self.inspect_pictures(sides)
        except ScanError as error:
            return InspectionResult.fault(str(error))
        except Exception as error:
            log.exception("judging a scan failed")
            return InspectionResult.fault(f"internal error: {type(error).__name__}; see the log, and report it")

    def inspect_sample(self, files: Sequence[Path]) -> InspectionResult:
        """A phantom's saved scans, front and back, through all that a live scan goes through."""
        scans = [load_scan(file) for file in files]
        ours = self.aperture
        for file, scan in zip(files, scans, strict=True):
            its = scan.aperture
            if not (
                its.shape == ours.shape
                and np.allclose(its.freq_hz, ours.freq_hz)
                and np.allclose((its.tx_m, its.rx_m), (ours.tx_m, ours.rx_m), atol=SAME_PLACE_M)
            ):
                raise InputError(
                    f"{file}: was not taken by the scanner in this station file. Record the phantom again."
                )
        rows = (
            Row.of_echo(0, side, row, ours.tx_m[row], ours.rx_m[row], scan.echo[row])
            for row in range(ours.shape[0])
            for side, scan in enumerate(scans)
        )
        try:
            return self(rows, simulated=True)
        finally:
            self.wipe()

    def follow(self, previous: Self) -> None:
        """The link to the array keeps the history of rows."""

    def wipe(self) -> None:
        self.taken = None
        self.channels.wipe()
        for stream in self.streams:
            stream.reset()

    def pictures(self) -> list[Side]:
        made: dict[int, Side] = {}

        def make(side: int) -> None:
            pictures = body_pictures(volumes[side], self._viewpoints)
            made[side] = Side(pictures, Silhouette(pictures[0], self.view))

        volumes = [stream.finish() for stream in self.streams]
        share(make, range(len(volumes)), self._threads)
        return [made[side] for side in range(len(volumes))]

    def inspect_pictures(self, sides: list[Side]) -> InspectionResult:
        return self.body(sides) if self.body else InspectionResult.fault(NO_BUNDLE)

    def _take(self, rows: Iterable[Row]) -> list[Steadiness]:
        watches = [Steadiness(self.aperture) for _ in SIDES]
        for row in rows:
            echo = self.channels.correct(row.panel, row.echo)
            watches[row.panel].add(row.row, echo)
            self.streams[row.panel].add(row.row, (echo * self._weights[row.row])[None])
        self.channels.require_unchanged()
        return watches
