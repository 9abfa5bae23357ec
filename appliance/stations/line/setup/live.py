"""Each camera's newest frame, and all that the set-up page asks about it.

- `see` only keeps a reference. A frame is measured when a page asks, and measuring rests several times as long as it
  works, so a large frame makes the picture slower and the box no busier.
- Views come from the station file as it is saved, so an edit shows at once. On a running line that is before a reload.
- `take`, `see` and `picture_every_s` may be called from any thread. The rest is for one thread at a time.
"""

import itertools
import re
import time
from collections import deque
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.io.cameras.source import SourceSettings
from appliance.messages import ItemResult, Status
from appliance.records import MAIN_CAMERA
from appliance.runtime.overrides import in_force
from appliance.settings import load_yaml
from appliance.stations.line.settings import StationFile
from appliance.stations.line.setup import idle_thread
from appliance.stations.line.setup.captures import Capture, CaptureFolder, Shot, Sorting, area_text
from appliance.stations.line.setup.measure import FrameMeter, Measurement, brightest
from appliance.vision.detect.bundle import Origin
from appliance.vision.frame_checks import WHITE, Unusable, inspected
from appliance.vision.jobs import Job
from appliance.vision.settings import CageViews, Region, WholeViews

CAPTURES = "captures"
PICTURE_S = 0.2
WATCHED_S = 3.0
"""A page that has not asked for this long is taken to be closed."""
REST = 4
SHOWN_FRAMES = 4
LOSSLESS_PIXELS = 512 * 512
BURNT_COLOUR = (255, 0, 255)


class FrameGone(Exception):
    """The frame that was asked for is no longer in memory."""


@dataclass(frozen=True, slots=True)
class CameraJob:
    """One camera, as one job uses it."""

    source: SourceSettings
    job: Job


def cameras_of(config: StationFile, job: int) -> dict[str, CameraJob]:
    return {name: CameraJob(own.camera, own.all_jobs[config.job_number(job)]) for name, own in config.by_camera.items()}


class FollowedFile:
    """The station file as it was last saved without a mistake. `mistake` is that of any later edit."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_for: object = None
        self._config: StationFile | None = None
        self.mistake = ""

    def current(self, checksum: str = "") -> StationFile:
        """A new `checksum` means that other bundles are in force."""
        version = (self._path.stat().st_mtime_ns if self._path.exists() else None, checksum)
        if version != self._read_for:
            self._read_for = version
            try:
                self._config = in_force(load_yaml(self._path, StationFile))
                self.mistake = ""
            except InputError as error:
                self.mistake = str(error)
        if self._config is None:
            raise InputError(self.mistake)
        return self._config


@dataclass(frozen=True, slots=True)
class _Shown:
    number: int
    shot: Shot
    pixels: np.ndarray
    measurement: Measurement


@dataclass(slots=True)
class _Camera:
    """`measured_with` is the meter and the area of the last measurement. A change of either resets the peak."""

    newest: Shot | None = None
    shown: deque[_Shown] = field(default_factory=lambda: deque(maxlen=SHOWN_FRAMES))
    measured_with: object = None
    rests_until: float = 0.0
    peak: float = 0.0
    capture: Capture | None = None
    begun_with: tuple[Capture, ...] = ()
    """Every camera's capture of the same request. They are stopped and undone together."""


class LiveView:
    """An empty camera name means the first, and an empty folder name that of the job's subject."""

    def __init__(self, station_file: Path) -> None:
        self._file = FollowedFile(station_file)
        self._captures = station_file.resolve().parent / CAPTURES
        self._status = Status("line")
        self._cameras: dict[str, _Camera] = {}
        self._meters: dict[tuple[int, str], FrameMeter] = {}
        self._meters_for: StationFile | None = None
        self._numbers = itertools.count(1)
        self._watched_until = 0.0
        self._writer = idle_thread("captures")

    def take(self, message: Status | ItemResult) -> None:
        """What a running station sends. A challenge's known bad samples must not be captured among the product."""
        if isinstance(message, Status):
            self._status = message
        elif not (message.again or message.sample):
            for name, own in message.by_camera.items():
                self.see(name, Shot(own.pixels, own.at, own.job, own.simulated, own.result.item, own.result.inspection))

    def see(self, name: str, shot: Shot) -> None:
        camera = self._camera(name)
        if shot.pixels is not None:
            camera.newest = shot
        if capture := camera.capture:
            capture.offer(shot)

    @property
    def picture_every_s(self) -> float | None:
        if any(camera.capture and camera.capture.wants_frames for camera in list(self._cameras.values())):
            return 0.0
        return PICTURE_S if time.monotonic() < self._watched_until else None

    def close(self) -> None:
        for camera in list(self._cameras.values()):
            camera.capture = None
        self._writer.shutdown()

    def look(self, name: str, folder_name: str, hold: bool = False) -> dict[str, object]:
        """The reply of `GET /api/setup`. With `hold`, the frame that was last shown stays."""
        self._watched_until = time.monotonic() + WATCHED_S
        name = self._known(name)
        camera = self._camera(name)
        folder = self._folder(folder_name, name)
        area = self._area(folder, name)
        self._measure(name, area, hold)
        return {
            "camera": name,
            "cameras": list(self._jobs()),
            "file_mistake": self._file.mistake,
            "frame": _facts(camera.shown[-1]) if camera.shown else None,
            "peak": camera.peak,
            "area": area and {**area.model_dump(include={"region", "mask"}), "yaml": area_text(area)},
            "folder": {
                "name": folder_name or self._usual_folder(),
                "path": str(folder.path),
                "good": len(folder.frames("good")),
                "bad": len(folder.frames("bad")),
            },
            "capture": camera.capture and asdict(camera.capture.progress()),
        }

    def picture(self, name: str, number: int, window: Region | None, side: int, burnt: bool) -> tuple[bytes, str]:
        """The `window` of a frame, halved until it fits `side`, and its media type."""
        pixels = self._shown(name, number).pixels
        left, top, right, bottom = window or (0, 0, *pixels.shape[1::-1])
        if not (pixels := pixels[top:bottom, left:right]).size:
            raise InputError("window: lies outside the frame. Give left, top, right and bottom in its pixels.")
        return _encoded(pixels, side, burnt)

    def reset_peak(self, name: str) -> None:
        camera = self._camera(self._known(name))
        camera.peak = camera.shown[-1].measurement.focus if camera.shown else 0.0

    def save_area(self, name: str, folder_name: str, area: WholeViews) -> str:
        name = self._known(name)
        folder = self._folder(folder_name, name)
        if isinstance(self._meter(name).views, CageViews):
            raise InputError("the cage inspects all of its strips. A region and a mask need 'views: whole'.")
        newest = self._camera(name).newest
        try:
            if newest and newest.pixels is not None:
                inspected(newest.pixels, area.region, area.mask)
        except Unusable as error:
            raise InputError(f"{error}. Draw it again.") from None
        folder.save_area(area)
        return f"{folder.path} now has {'a' if area.region else 'no'} region and {len(area.mask)} masked areas"

    def capture(self, asked: str, folder_name: str, sorting: Sorting, parts: int, number: int | None) -> str:
        """Of the next parts, or of the frame that was shown with this `number`. No name means every camera."""
        names = [self._known(asked)] if asked else list(self._jobs())
        shot = None if number is None else self._shown(names[0], number).shot
        if shot and (len(names) > 1 or shot.job != self._status.job):
            raise InputError("a frame that was shown can be saved only for its own camera and job.")
        if any((capture := self._camera(name).capture) and capture.progress().running for name in names):
            raise InputError("a capture is running. Stop it, or wait for its end.")
        captures = {name: self._open_capture(name, folder_name, sorting, 1 if shot else parts) for name in names}
        for name, capture in captures.items():
            if shot:
                capture.add(shot)
            self._camera(name).capture = capture
            self._camera(name).begun_with = tuple(captures.values())
        what = "the frame on show is" if shot else "the next part is" if parts == 1 else f"the next {parts} parts are"
        return f"{what} saved as {sorting} in {', '.join(each.progress().folder for each in captures.values())}"

    def stop_captures(self, name: str) -> str:
        for capture in self._last_captures(name):
            capture.stop("it was stopped")
        return "the capture is stopped"

    def undo_captures(self, name: str) -> str:
        captures = self._last_captures(name)
        deleted = sum(capture.undo() for capture in captures)
        for camera in list(self._cameras.values()):
            if camera.capture in captures:
                camera.capture = None
        return f"the last capture is deleted: {deleted} frames"

    def _last_captures(self, name: str) -> tuple[Capture, ...]:
        camera = self._camera(self._known(name))
        if camera.capture is None:
            raise InputError("this camera has made no capture.")
        return camera.begun_with

    def _open_capture(self, name: str, folder_name: str, sorting: Sorting, parts: int) -> Capture:
        folder = self._folder(folder_name, name)
        meter = self._meter(name)
        views = meter.views
        sensor = "cage" if isinstance(views, CageViews) else views.sensor
        folder.claim(Origin(sensor=sensor, subject=self._jobs()[name].job.subject, mm_per_px=views.view_mm_per_px))
        area = self._area(folder, name)
        if area and (area.region or area.mask):
            folder.save_area(area)  # It may be the live bundle's. What the page shows is what will be taught.
        return Capture(
            folder, sorting, parts, self._status.job, self._writer, lambda pixels: meter.measure(pixels, area).warning
        )

    def _measure(self, name: str, area: WholeViews | None, hold: bool) -> None:
        camera = self._camera(name)
        meter = self._meter(name)
        last = camera.shown[-1].shot if camera.shown else None
        shot = last if last and (hold or time.monotonic() < camera.rests_until) else camera.newest
        changed = (meter, area) != camera.measured_with
        if shot is None or shot.pixels is None or (shot is last and not changed):
            return
        began = time.thread_time()
        measurement = meter.measure(shot.pixels, area)
        camera.rests_until = time.monotonic() + REST * (time.thread_time() - began)
        camera.measured_with = (meter, area)
        camera.peak = measurement.focus if changed else max(camera.peak, measurement.focus)
        camera.shown.append(_Shown(next(self._numbers), shot, shot.pixels, measurement))

    def _shown(self, name: str, number: int) -> _Shown:
        for shown in self._camera(self._known(name)).shown:
            if shown.number == number:
                return shown
        raise FrameGone(f"only the last {SHOWN_FRAMES} frames that were shown are here.")

    def _camera(self, name: str) -> _Camera:
        return self._cameras.setdefault(name, _Camera())

    def _jobs(self) -> dict[str, CameraJob]:
        return cameras_of(self._file.current(self._status.checksum), self._status.job)

    def _known(self, name: str) -> str:
        names = list(self._jobs())
        if name and name not in names:
            raise InputError(f"there is no camera '{name}'. Give one of: {', '.join(names)}.")
        return name or names[0]

    def _meter(self, name: str) -> FrameMeter:
        if (config := self._file.current(self._status.checksum)) is not self._meters_for:
            self._meters = {}
            self._meters_for = config
        key = (self._status.job, name)
        if key not in self._meters:
            self._meters[key] = FrameMeter(self._jobs()[name].job)
        return self._meters[key]

    def _usual_folder(self) -> str:
        subject = next(iter(self._jobs().values())).job.subject
        return re.sub(r"\W+", "-", subject).strip("-")[:48] or "parts"

    def _folder(self, folder_name: str, name: str) -> CaptureFolder:
        """A further camera's lies beside the first one's. Inside it, its frames would be taught with those."""
        suffix = "" if name == MAIN_CAMERA else f"-{name}"
        return CaptureFolder(self._captures / f"{folder_name or self._usual_folder()}{suffix}")

    def _area(self, folder: CaptureFolder, name: str) -> WholeViews | None:
        """The one drawn for this folder, or else the one that the station uses. The cage has none."""
        views = self._meter(name).views
        if isinstance(views, CageViews):
            return None
        return folder.area() or WholeViews(region=views.region, mask=views.mask)


def _facts(shown: _Shown) -> dict[str, object]:
    inspection = shown.shot.inspection
    return {
        "number": shown.number,
        "age_s": round(time.monotonic() - shown.shot.at, 1),
        "width": shown.pixels.shape[1],
        "height": shown.pixels.shape[0],
        "item": shown.shot.item,
        "verdict": inspection and inspection.verdict,
        "reason": inspection and inspection.reason,
        **asdict(shown.measurement),
    }


def _encoded(pixels: np.ndarray, side: int, mark_burnt: bool) -> tuple[bytes, str]:
    """A single burnt-out pixel stays marked however small the picture is made."""
    burnt = cv2.threshold(brightest(pixels), WHITE - 1, 255 * mark_burnt, cv2.THRESH_BINARY)[1]
    while max(pixels.shape[:2]) > side:
        size = (max(pixels.shape[1] // 2, 1), max(pixels.shape[0] // 2, 1))
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        burnt = cv2.threshold(cv2.resize(burnt, size, interpolation=cv2.INTER_AREA), 0, 255, cv2.THRESH_BINARY)[1]
    if burnt.any():
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else pixels.copy()
        pixels[burnt > 0] = BURNT_COLOUR
    if burnt.size <= LOSSLESS_PIXELS:
        return cv2.imencode(".png", pixels)[1].tobytes(), "image/png"
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes(), "image/jpeg"
