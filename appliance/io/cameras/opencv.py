"""A free-running camera through OpenCV: a UVC camera, a frame grabber, or a video file.

It has no trigger, ids or timestamps. Frames are drained all the time so that none goes stale in the driver, and
`fire` takes the first one whose exposure cannot have begun before the call. It was taken between the call and its
arrival, and the line is told both times.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import cv2
from pydantic import Field, field_validator

from appliance.io.cameras.source import SourceSettings
from appliance.io.events import BadFrame, CameraState, SourceEvent
from appliance.records import Frame
from appliance.settings import LocalPath

RETRY_S = 1.0
STALL_S = 0.25
"""How much longer than its frame rate explains a camera may take."""
SLOWEST_FPS = 5
STALLED = (
    "the camera stalled for {:.1f} s, so its picture may be of another part: check its USB link and this box's load"
)
_V4L2_MANUAL, _V4L2_EXPOSURE_US = 1, 100


class OpenCvSettings(SourceSettings):
    """`skip` is how many frames after a trigger were already on their way."""

    may_be_simulated = False

    type: Literal["opencv"]
    device: LocalPath
    width: int | None = Field(None, gt=0)
    height: int | None = Field(None, gt=0)
    skip: int = Field(2, ge=1, le=30)
    format: str = Field("MJPG", pattern=r"^[ -~]{4}$", description="asked of the driver, which may keep another")

    @field_validator("device", mode="before")
    @classmethod
    def _by_number(cls, value: object) -> object:
        if isinstance(value, str) and "://" in value:
            raise ValueError("a network stream's delay is unknown, so no frame can be tied to a part. Name a device.")
        return Path(f"/dev/video{value}") if isinstance(value, int) else value

    def open(self) -> "OpenCvCamera":
        return OpenCvCamera(self)


class OpenCvCamera:
    has_identity = False

    def __init__(self, settings: OpenCvSettings) -> None:
        self._settings = settings
        self._exposure_us: float | None = None
        self._fired = threading.Event()
        self._closed = threading.Event()
        self._count = 0
        self._fired_at = 0.0

    def serve(self, report: Callable[[SourceEvent], None]) -> None:
        device = self._settings.device
        report(state := CameraState(f"connecting to the camera {device}"))
        while not self._closed.is_set():
            is_file = device.is_file()
            capture = (
                cv2.VideoCapture(str(device), cv2.CAP_ANY if is_file else cv2.CAP_V4L2) if device.exists() else None
            )
            fault_reason = "cannot be opened: check its cable, and that this user is in the group 'video'"
            if capture is not None and capture.isOpened():
                state = CameraState()
                fault_reason = self._stream(capture, is_file, report)
                capture.release()
            failed = CameraState(f"the camera {device} {fault_reason}")
            if not self._closed.is_set() and state != failed:
                state = failed
                report(state)
            self._closed.wait(None if is_file else RETRY_S)

    def fire(self) -> None:
        self._fired_at = time.monotonic()
        self._fired.set()

    def expose(self, exposure_us: float | None) -> None:
        self._exposure_us = exposure_us

    def close(self) -> None:
        self._closed.set()

    def _stream(self, capture: cv2.VideoCapture, is_file: bool, report: Callable[[SourceEvent], None]) -> str:
        """Why it stopped. A file plays once, at its own rate."""
        settings = self._settings
        if (
            not is_file
        ):  # Uncompressed, USB 2 carries about six frames a second of 1080p. The format goes before the size.
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*settings.format))
        for key, value in ((cv2.CAP_PROP_FRAME_WIDTH, settings.width), (cv2.CAP_PROP_FRAME_HEIGHT, settings.height)):
            if value:
                capture.set(key, value)
        capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        fps = capture.get(cv2.CAP_PROP_FPS)
        pause = 1 / max(fps, 1) if is_file else 0
        soonest = (settings.skip - 1) / fps if fps > 0 else 0
        longest = (settings.skip + 1) / (fps if fps > 0 else SLOWEST_FPS) + STALL_S
        applied = None
        wait = 0
        ready = False
        asked = 0.0
        while not self._closed.wait(pause) and capture.grab():
            previous = applied
            applied = self._exposure_us
            if applied != previous and applied and not is_file:
                capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, _V4L2_MANUAL)
                if not capture.set(cv2.CAP_PROP_EXPOSURE, max(applied / _V4L2_EXPOSURE_US, 1)):
                    return "refuses the exposure: remove exposure_us from the job"
            if not ready:
                ready = True
                self._fired.clear()
                report(CameraState())
            elif self._fired.is_set():  # the current frame is the first one skipped
                self._fired.clear()
                wait = settings.skip
                asked = self._fired_at
            elif wait > 1:
                wait -= 1
            elif (
                wait and time.monotonic() - asked >= soonest
            ):  # A frame that arrives sooner came from the driver's queue.
                wait = 0
                now = time.monotonic()
                whole, pixels = capture.retrieve()
                if not whole:
                    break
                self._count += 1
                took = now - asked
                if took > longest:
                    report(BadFrame(self._count, asked, STALLED.format(took), took))
                else:
                    report(Frame(self._count, asked, now, pixels, took))
        return "has come to the end of its file" if is_file else "stopped sending frames: check its cable"
