"""From one scan's rows to a result.

- PASS comes from one place, the detector, and only after the scan has proved whole, fresh, steady and of a person.
- An inspector never raises. Whatever goes wrong is a FAULT, so a bug cannot let anybody through.
- A result names body zones and nothing finer, and the echoes are wiped before the next scan.
"""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from appliance.errors import InputError
from appliance.imaging import Stream, load_scan
from appliance.imaging.body import SENSOR, SUBJECT, BodyPicture, body_picture
from appliance.imaging.motion import Steadiness, motion
from appliance.inspector import NO_BUNDLE
from appliance.records import Detection, Finding, InspectionResult, Verdict
from appliance.stations.kiosk.array import ScanError
from appliance.stations.kiosk.channels import Channels
from appliance.stations.kiosk.settings import StationFile
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.detect.detector import Detector
from appliance.vision.zones import SIDES, zone_of
from appliance.workers import share
from firmware_io.array_protocol import Row

log = logging.getLogger(__name__)

USUAL_STATURE_M = 1.72
SAME_PLACE_M = 1e-4


class BodyInspector:
    """From the two panels' pictures to zones."""

    def __init__(self, config: StationFile, model: str, threads: int) -> None:
        self._floor = config.scanner.floor_m
        self._grid = config.scanner.layout()[1]
        self.bundle = load_bundle(model)
        self.name, self.checksum = self.bundle.name, self.bundle.checksum
        self.bundle.require(SENSOR, SUBJECT, 1000 * self._grid.y.step)
        self._detector = Detector(self.bundle, threads)

    def __call__(self, pictures: Sequence[BodyPicture]) -> InspectionResult:
        predictions = self._detector.detect([picture.pixels for picture in pictures])
        if fault := next((prediction.fault for prediction in predictions if prediction.fault), None):
            return InspectionResult.fault(fault)
        findings = tuple(
            Finding(seen.label, seen.score, views=(side,), zone=self._zone(side, pictures[side], seen))
            for side, prediction in enumerate(predictions)
            for seen in prediction.detections
            if seen.label in self.bundle.rejecting
        )
        clear = all(prediction.verdict is Verdict.PASS for prediction in predictions)
        reason = ", ".join(dict.fromkeys(f"{finding.label} at {finding.zone}" for finding in findings))
        score = max(prediction.score for prediction in predictions)
        return InspectionResult(Verdict.PASS if clear else Verdict.REJECT, reason, findings, score)

    def stored(self, pictures: Sequence[BodyPicture]) -> InspectionResult:
        return self(pictures)

    def _zone(self, side: int, picture: BodyPicture, seen: Detection) -> str:
        def height(pixel_row: float) -> float:
            return self._grid.x.stop - pixel_row * self._grid.x.step - self._floor

        filled = np.flatnonzero(picture.body.sum(1) * self._grid.y.step > 0.05)
        stature = height(filled[0]) if len(filled) and filled[0] > 0 else max(height(0), USUAL_STATURE_M)
        middle = np.average(np.arange(picture.body.shape[1]) + 0.5, weights=picture.body.sum(0) + 1e-9)
        x0, y0, x1, y1 = seen.box
        return zone_of(side, height((y0 + y1) / 2) / max(stature, 0.5), ((x0 + x1) / 2 - middle) * self._grid.y.step)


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
        self.body = body = BodyInspector(config, config.model, threads) if config.model else None
        self.name, self.checksum = (body.name, body.checksum) if body else ("", "")
        self.simulated = body is not None and body.bundle.origin.simulated
        self.cautions = body.bundle.cautions if body else []
        self.channels = Channels(config.calibration, self.aperture)
        front = Stream(self.aperture, self.grid, scanner.method, scanner.window, threads)
        self.streams = (front, front.twin())
        self.taken: list[BodyPicture] | None = None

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
            pictures = self.pictures()
            self._require_person(pictures, watches)
            self.taken = pictures
            return self.inspect_pictures(pictures)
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

    def pictures(self) -> list[BodyPicture]:
        made: dict[int, BodyPicture] = {}

        def make(side: int) -> None:
            made[side] = body_picture(volumes[side], self.grid)

        volumes = [stream.finish() for stream in self.streams]
        share(make, range(len(volumes)), self._threads)
        return [made[side] for side in range(len(volumes))]

    def inspect_pictures(self, pictures: list[BodyPicture]) -> InspectionResult:
        return self.body(pictures) if self.body else InspectionResult.fault(NO_BUNDLE)

    def _take(self, rows: Iterable[Row]) -> list[Steadiness]:
        watches = [Steadiness(self.aperture) for _ in SIDES]
        for row in rows:
            echo = self.channels.correct(row.panel, row.echo)
            watches[row.panel].add(row.row, echo)
            self.streams[row.panel].add(row.row, echo[None])
        self.channels.require_unchanged()
        return watches

    def _require_person(self, pictures: list[BodyPicture], watches: list[Steadiness]) -> None:
        for side, picture in zip(SIDES, pictures, strict=True):
            if picture.body.mean() < self._limits.min_body_share:
                raise ScanError(f"the {side} panel sees no person: the booth is empty, or the panel is dead")
        for panel, watch in enumerate(watches):
            silent = np.setdiff1d(watch.silent(), self.channels.known_dead(panel))
            if len(silent) > self._limits.max_silent_channels:
                raise ScanError(f"dead channels on the {SIDES[panel]} panel, at {silent[:12].tolist()}")
        if (moved := motion(*watches)) > self._limits.max_lurch:
            raise ScanError(f"the person moved during the scan (lurch {moved:.2f})")
