"""GigE Vision and USB3 Vision cameras, through Aravis.

Invariants:
- A GigE camera is opened by its address and never by discovery, which would broadcast on every network of the box.
- One thread sends every command, as a camera's feature tree is not safe to share. Another takes the frames, so a
  command that waits for a dead camera holds none up.
- A trigger asked for while the camera was away is dropped: its picture would be of some other part.
- A setting that the camera refuses or changes takes it out of service: its frames would not be what the job needs.
"""

import ctypes
import logging
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, StrictBool, field_validator, model_validator

from appliance.errors import InputError
from appliance.io import receive_buffer
from appliance.io.cameras import pixel_formats
from appliance.io.cameras.frame_socket import TORN
from appliance.io.cameras.genicam import Aravis, AravisError, Features, SettingRefused, SignalHandler
from appliance.io.cameras.source import SourceSettings
from appliance.io.clock import Reading, RemoteClock
from appliance.io.events import BadFrame, CameraState, SourceEvent
from appliance.records import Frame

log = logging.getLogger(__name__)

SIMULATED = (b"Aravis", b"Fake")
"""The vendor and model by which Aravis's fake camera names itself."""
GVCP_PORT = 3956
ASSUMED_PIXELS = 5_000_000
"""For `check`, when the station file does not give the size of a frame."""
BUFFERS = 16
POLL_S, PING_S, RETRY_S = 0.1, 0.5, 1.0
Word = Annotated[str, Field(pattern=r"^[\w.+-]+$")]


class AravisSettings(SourceSettings):
    """`host` is a GigE camera's address, and `device` a USB camera's id. `features` are GenICam's, set in order."""

    type: Literal["aravis"]
    host: str | None = None
    device: str | None = None
    trigger: Word = "Line0"
    edge: Literal["rising", "falling"] = "rising"
    gain_db: float | None = None
    features: list[dict[Word, StrictBool | Word]] = Field(default_factory=list)

    @field_validator("features", mode="before")
    @classmethod
    def _one_group(cls, given: Any) -> Any:
        """A list of groups lets a selector come more than once. One group needs no list."""
        return [given] if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _names_one_camera(self) -> Self:
        if bool(self.host) == bool(self.device):
            raise ValueError("give 'host' for a GigE camera or 'device' for a USB camera, and not both.")
        return self

    @property
    def fired_by_software(self) -> bool:
        return self.trigger.lower() == "software"

    @property
    def trigger_delay_ms(self) -> float:
        given = dict(self.feature_values)
        microseconds = given.get("TriggerDelay") or given.get("TriggerDelayAbs") or "0"
        with suppress(ValueError):  # The camera refuses what is no number.
            return float(microseconds) / 1000
        return 0

    @property
    def feature_values(self) -> list[tuple[str, str]]:
        pairs = (pair for group in self.features for pair in group.items())
        return [(name, str(value).lower() if isinstance(value, bool) else value) for name, value in pairs]

    @property
    def grey_because(self) -> str:
        name = dict(self.feature_values).get("PixelFormat")
        if name is None:
            return "camera.features names no PixelFormat, so the camera gives grey. Add one, such as BayerRG8"
        return f"the camera gives {name}. Set a colour PixelFormat, such as BayerRG8" * name.lower().startswith("mono")

    def untriggered(self) -> Self:
        return self.model_copy(update={"trigger": "software", "edge": "rising"})

    def check(self, width: int | None, height: int | None) -> list[str]:
        if not self.host:
            return []
        given = dict(self.feature_values)
        sides = [given.get("Width", str(width)), given.get("Height", str(height))]
        layout = pixel_formats.named(given.get("PixelFormat", "Mono8"))
        if layout and all(side.isdecimal() for side in sides):
            if short := receive_buffer.shortfall(layout.bytes_for(int(sides[0]) * int(sides[1])), "a frame"):
                raise InputError(f"camera: {short}.")
            return ["camera: the kernel's receive buffer can hold a whole frame"]
        short = receive_buffer.shortfall(ASSUMED_PIXELS, "a grey frame of 5 megapixels")
        return [f"warning: {short}"] if short else []

    def open(self) -> "AravisCamera":
        return AravisCamera(self)


class AravisCamera:
    has_identity = True

    def __init__(self, settings: AravisSettings) -> None:
        self._settings = settings
        self._arv = Aravis()
        self._exposure_us: float | None = None
        self._own_exposure = 0.0
        self._commands: queue.Queue[str] = queue.Queue()
        self._closed = threading.Event()

    def serve(self, report: Callable[[SourceEvent], None]) -> None:
        name = self._settings.host or self._settings.device
        report(state := CameraState(f"connecting to the camera {name}"))
        while not self._closed.is_set():
            with ExitStack() as held:
                try:
                    camera, stream = self._open(held)
                    identity = self._arv.arv_camera_get_vendor_name(camera), self._arv.arv_camera_get_model_name(camera)
                    self._commands = queue.Queue()
                    self._run(camera, stream, state := CameraState(simulated=identity == SIMULATED), report)
                except (SettingRefused, AravisError, OSError) as error:
                    failed = CameraState(_fault_reason(name, error))
                    if failed != state:
                        state = failed
                        report(state)
            self._closed.wait(RETRY_S)

    def fire(self) -> None:
        if self._settings.fired_by_software:
            self._commands.put("fire")

    def expose(self, exposure_us: float | None) -> None:
        self._exposure_us = exposure_us
        self._commands.put("expose")

    def close(self) -> None:
        self._closed.set()
        self._commands.put("close")

    def _own(self, handle: int | None, held: ExitStack) -> int:
        if not handle:
            raise AravisError("not found")
        held.callback(self._arv.g_object_unref, handle)
        return handle

    def _open(self, held: ExitStack) -> tuple[int, int]:
        arv = self._arv
        settings = self._settings
        if settings.host:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
                route.connect((settings.host, GVCP_PORT))  # sends nothing: it only asks which interface leads there
                ends = [end[0].encode() for end in (route.getsockname(), route.getpeername())]
            addresses = [self._own(arv.g_inet_address_new_from_string(end), held) for end in ends]
            camera = self._own(arv.arv_camera_new_with_device(self._own(arv.arv_gv_device_new(*addresses), held)), held)
        else:
            arv.arv_disable_interface(b"GigEVision")
            camera = self._own(arv.arv_camera_new(str(settings.device).encode()), held)
        self._configure(camera)
        stream = self._own(arv.arv_camera_create_stream(camera, None, None), held)
        frame_bytes = arv.arv_camera_get_payload(camera)
        if settings.host:
            arv.g_object_set(stream, b"socket-buffer", 1, None)  # 1 sizes it to a whole frame
            if short := receive_buffer.shortfall(frame_bytes, "a frame"):
                log.warning("%s", short)
        for _ in range(BUFFERS):
            arv.arv_stream_push_buffer(stream, arv.arv_buffer_new_allocate(frame_bytes))
        return camera, stream

    def _configure(self, camera: int) -> None:
        arv = self._arv
        settings = self._settings
        arv.arv_camera_stop_acquisition(camera)  # a station that was killed left it running, with its features locked
        features = Features(arv, camera)
        features.set_trigger("Software" if settings.fired_by_software else settings.trigger)
        trigger = features.get("TriggerSelector") if features.has("TriggerSelector") else None
        if settings.edge == "falling":
            features.set("TriggerActivation", "FallingEdge")
        if "PixelFormat" not in dict(settings.feature_values):
            features.choose_pixel_format()
        features.set("AcquisitionMode", "Continuous")
        for name in filter(features.has, ("ExposureAuto", "GainAuto")):
            features.set(name, "Off")
        if settings.gain_db is not None:
            features.set_gain(settings.gain_db)
        for name, value in settings.feature_values:
            features.set(name, value)
        if trigger:
            features.set("TriggerSelector", trigger)  # A software trigger fires whichever one is selected.
        features.require_known_pixel_format()

    def _run(self, camera: int, stream: int, state: CameraState, report: Callable[[SourceEvent], None]) -> None:
        arv = self._arv
        commands = self._commands
        # A camera that restarts between two pings answers both, and only this signal tells that it stopped streaming.
        self._on_lost = SignalHandler(lambda *_: commands.put("lost"))
        arv.g_signal_connect_data(arv.arv_camera_get_device(camera), b"control-lost", self._on_lost, None, None, 0)
        self._own_exposure = self._own_exposure or arv.arv_camera_get_exposure_time(camera)
        self._expose(camera)
        arv.arv_camera_start_acquisition(camera)
        report(state)
        receiver = _Receiver(arv, stream, report)
        receiver.start()
        try:
            while not self._closed.is_set():
                if not receiver.is_alive():
                    raise AravisError("its frames could not be read")
                self._execute(camera, commands)
        finally:
            receiver.finish()
        with suppress(AravisError):
            arv.arv_camera_stop_acquisition(camera)

    def _execute(self, camera: int, commands: "queue.Queue[str]") -> None:
        try:
            command = commands.get(timeout=PING_S)
        except queue.Empty:
            self._arv.arv_camera_get_payload(camera)
            return
        if command == "fire":
            self._arv.arv_camera_software_trigger(camera)
        elif command == "expose":
            self._expose(camera)
        elif command == "lost":
            raise AravisError("control of it was lost")

    def _expose(self, camera: int) -> None:
        """A job without an exposure gets the one that the camera was found with, and not the last job's."""
        Features(self._arv, camera).set_exposure(self._exposure_us or self._own_exposure)


def _fault_reason(name: str | None, error: Exception) -> str:
    if isinstance(error, SettingRefused):
        return f"the camera {name} {error}: correct that in the station file's settings"
    return f"the camera {name} failed ({error}): check its power and its cable, and that no other program holds it"


class _Receiver(threading.Thread):
    def __init__(self, arv: Aravis, stream: int, report: Callable[[SourceEvent], None]) -> None:
        super().__init__(name="camera frames", daemon=True)
        self._arv = arv
        self._stream = stream
        self._report = report
        self._done = threading.Event()
        self._clock = RemoteClock()
        self._skew = _skew()

    def finish(self) -> None:
        self._done.set()
        self.join()

    def run(self) -> None:
        while not self._done.is_set():
            if buffer := self._arv.arv_stream_timeout_pop_buffer(self._stream, int(POLL_S * 1e6)):
                event = self._read(buffer, time.monotonic())
                self._arv.arv_stream_push_buffer(self._stream, buffer)
                self._report(event)

    def _read(self, buffer: int, received: float) -> SourceEvent:
        arv = self._arv
        number = arv.arv_buffer_get_frame_id(buffer)
        stamp = arv.arv_buffer_get_timestamp(buffer) / 1e9
        began = self._began(arv.arv_buffer_get_system_timestamp(buffer) / 1e9, received)
        if arv.arv_buffer_get_status(buffer) != 0:
            return BadFrame(number, began, TORN)  # its own stamp may be the one left from the buffer's last use
        if stamp:
            self._clock.observe(stamp, began)
        captured, leeway, slip = self._clock.read(stamp) if stamp else Reading(began)
        try:
            return Frame(number, captured, received, self._pixels(buffer), leeway, slip)
        except ValueError as error:
            return BadFrame(number, captured, f"{error}: check PixelFormat under camera.features", leeway, slip)

    def _pixels(self, buffer: int) -> np.ndarray:
        arv = self._arv
        size, row_padding = ctypes.c_size_t(), ctypes.c_int()
        address = arv.arv_buffer_get_data(buffer, ctypes.byref(size))
        arv.arv_buffer_get_image_padding(buffer, ctypes.byref(row_padding), None)
        layout = pixel_formats.FORMATS.get(arv.arv_buffer_get_image_pixel_format(buffer))
        if layout is None or not address:
            raise ValueError(f"the frame is not {pixel_formats.SUPPORTED}")
        data = np.ctypeslib.as_array((ctypes.c_ubyte * size.value).from_address(address))
        width, height = arv.arv_buffer_get_image_width(buffer), arv.arv_buffer_get_image_height(buffer)
        return pixel_formats.decode(data, layout, width, height, row_padding.value)

    def _began(self, wall: float, received: float) -> float:
        """When the frame's first packet came. Aravis gives that on the wall clock, so it is ignored after a step."""
        before = self._skew
        self._skew = _skew()
        began = wall - self._skew
        return began if abs(self._skew - before) < 0.005 and received - 1 < began < received else received


def _skew() -> float:
    """Wall clock less monotonic clock. Being descheduled between the two readings only lowers it."""
    return max(time.clock_gettime(time.CLOCK_REALTIME) - time.monotonic() for _ in range(2))
