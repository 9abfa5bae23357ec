"""The simulated camera, and its end of the frame socket."""

import math
import queue
import random
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

import numpy as np

from appliance.records import MAIN_CAMERA
from appliance.sim.clocks import DeviceClock
from appliance.sim.line.belt import Belt, BeltPart
from appliance.stations.line.pairing import ID_PERIOD
from firmware_io.frame_protocol import COMMAND, FIRE, Header

# The simulated camera's counting, and its faults. The pixels and the cable are someone else's.

FAULTS = (
    "frame-drop",
    "frame-repeat",
    "frame-reorder",
    "frame-torn",
    "frame-late",
    "frame-frozen",
    "frame-id-wrap",
    "camera-unplug",
)
CLOCK_FAULTS = {
    "camera-clock-back": "step-back",
    "camera-clock-forward": "step-forward",
    "camera-clock-slew": "slew-back",
    "camera-clock-stall": "stall",
}
"""Each is by one period."""
EXTRA_FAULTS = (*CLOCK_FAULTS, "camera-clock-unit", "camera-delay", "frame-alternate")
FROZEN_FRAMES = 3
ODD_UNIT = 0.694
DELAY_S = 0.045
DRIFT_SHARE = 0.05
UNPLUGGED_S = 1.0
Damage = Literal["", "flagged", "cut", "frozen", "alternate"]


@dataclass(frozen=True, slots=True)
class Shot:
    """`flagged`: the camera knows that pixels are missing. `cut`: it stops in mid-frame and says nothing.
    `frozen`: it carries the pixels of the last live frame. `alternate`: of the last two, in turn."""

    id: int
    captured: float
    part: BeltPart
    damage: Damage = ""
    camera: str = MAIN_CAMERA

    def note_sent(self, at: float) -> None:
        self.part.frames_of(self.camera).setdefault(self.id, at)


class Buffers:
    """The last live pictures that reached the station, for a camera that freezes on them."""

    def __init__(self) -> None:
        self._pictures: deque[np.ndarray] = deque(maxlen=2)

    def keep(self, pixels: np.ndarray) -> None:
        if not any(pixels is kept for kept in self._pictures):
            self._pictures.append(pixels)

    def stale(self, shot: Shot) -> np.ndarray | None:
        """What this shot shows in place of its part, if anything."""
        if shot.damage not in ("frozen", "alternate") or not self._pictures:
            return None
        self._pictures.rotate(shot.damage == "alternate")
        return self._pictures[-1]


class CameraCable(Protocol):
    clock: DeviceClock

    def send(self, shot: Shot) -> None:
        """Deliver it, no sooner than its stamp, if the station is there. Note it as sent if undamaged."""

    def plug(self, plugged: bool) -> None: ...


class Camera:
    def __init__(
        self, cable: CameraCable, rng: random.Random, wrap_at: int | None = None, name: str = MAIN_CAMERA
    ) -> None:
        """With `wrap_at`, ids start so that they wrap at that exposure."""
        self._name = name
        self._cable = cable
        self._rng = rng
        self._next_id = rng.randrange(1, 30_000) if wrap_at is None else (1 - wrap_at) % ID_PERIOD + 1
        self._held: Shot | None = None
        self._frozen: list[Damage] = []
        self._unplugged = 0
        self._drifts: list[tuple[float, float]] = []
        self.delay_s = 0.0
        """From a trigger to the frame's stamp."""
        self.halted_until = -math.inf

    def unplug(self, belt: Belt, seconds: float) -> None:
        self._plug(False)
        belt.after(seconds, partial(self._plug, True))

    def drift(self, now: float, size: float) -> float:
        """The delay creeps up by `size`, and back again. Gives how long that takes."""
        self._drifts.append((now + size / DRIFT_SHARE, size))
        return 2 * size / DRIFT_SHARE

    def expose(self, part: BeltPart, belt: Belt, fault: str | None) -> None:
        if fault == "camera-unplug":
            self.unplug(belt, UNPLUGGED_S)
        elif fault in CLOCK_FAULTS:
            self._cable.clock.inject(CLOCK_FAULTS[fault], belt.now - belt.layout.spacing_s / 100, belt.layout.spacing_s)
        elif fault == "camera-clock-unit":
            self._cable.clock.run_at(ODD_UNIT, belt.now)
        elif fault == "camera-delay":
            self.delay_s = DELAY_S
        if self._unplugged or belt.now < self.halted_until or (fault == "frame-drop" and self._rng.random() < 0.5):
            return
        if fault == "frame-id-wrap" and self._next_id != 1:
            self._next_id = ID_PERIOD
        drifted_s = sum(max(size - DRIFT_SHARE * abs(belt.now - peak), 0) for peak, size in self._drifts)
        shot = Shot(self._next_id, belt.now + self.delay_s + drifted_s, part, camera=self._name)
        self._next_id = self._next_id % ID_PERIOD + 1
        if fault == "frame-frozen":
            self._frozen = ["frozen"] * FROZEN_FRAMES
        elif fault == "frame-alternate":
            self._frozen = ["alternate"] * (FROZEN_FRAMES + 1)
        if self._frozen:
            shot = replace(shot, damage=self._frozen.pop())
        self._dispatch(shot, fault, belt)

    def _dispatch(self, shot: Shot, fault: str | None, belt: Belt) -> None:
        travel_s = belt.layout.gate_mm / belt.layout.speed_mm_s
        held = self._held
        self._held = None
        match fault:
            case "frame-drop":
                pass
            case "frame-repeat":
                self._cable.send(shot)
                belt.after(self._rng.choice((0, travel_s / 4)), partial(self._cable.send, shot))
            case "frame-reorder":
                self._held = shot
            case "frame-torn":
                self._cable.send(replace(shot, damage=self._rng.choice(("flagged", "cut"))))
            case "frame-late":
                belt.after(self._rng.uniform(0.6, 1.5) * travel_s, partial(self._cable.send, shot))
            case _:
                self._cable.send(shot)
        if held is not None:
            self._cable.send(held)

    def _plug(self, plugged: bool) -> None:
        """A camera that has lost its power counts from 1 again."""
        self._unplugged += -1 if plugged else 1
        self._next_id = 1
        self._frozen = []
        self._held = None
        self._cable.plug(not self._unplugged)


# The simulated camera's end of the frame socket. It sends on a thread of its own, and reconnects for ever.

TICK_S = 0.1
BUFFERED_FRAMES = 16
SEND_BUFFER = 4 << 20
CLOCK_START_S = 1000


class FrameSender:
    """`picture(number)` gives a part's pixels. `fired()` is called when the station fires the camera."""

    def __init__(self, host: str, port: int, picture: Callable[[int], np.ndarray], fired: Callable[[], None]) -> None:
        self.clock = DeviceClock(time.monotonic(), start=CLOCK_START_S)
        self.connected = False
        self.error: BaseException | None = None
        self._address = (host, port)
        self._picture = picture
        self._fired = fired
        self._shots: queue.Queue[Shot] = queue.Queue(BUFFERED_FRAMES)
        self._plugged = True
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="camera", daemon=True)
        self._thread.start()

    def send(self, shot: Shot) -> None:
        """Like a real camera, it loses what it cannot buffer."""
        if self.connected:
            with suppress(queue.Full):
                self._shots.put_nowait(shot)

    def plug(self, plugged: bool) -> None:
        if plugged and not self._plugged:
            self.clock = DeviceClock(time.monotonic(), start=CLOCK_START_S)
        self._plugged = plugged

    def close(self) -> None:
        self._closed = True
        self._plugged = False
        self._thread.join(1)

    def _serve(self) -> None:
        try:
            while not self._closed:
                if self._plugged:
                    with suppress(OSError), socket.create_connection(self._address, timeout=10) as station:
                        self._talk(station)
                self.connected = False
                while not self._shots.empty():
                    self._shots.get()
                time.sleep(TICK_S / 2)
        except Exception as error:
            self.error = error

    def _talk(self, station: socket.socket) -> None:
        station.settimeout(None)
        station.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        station.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
        threading.Thread(target=self._execute, args=(station,), name="camera commands", daemon=True).start()
        buffers = Buffers()
        self._tick(station)
        self.connected = True
        while self._plugged:
            try:
                shot = self._shots.get(timeout=TICK_S)
            except queue.Empty:
                self._tick(station)
                continue
            stale = buffers.stale(shot)
            pixels = self._picture(shot.part.number) if stale is None else stale
            time.sleep(max(shot.captured - time.monotonic(), 0))
            sent = _send_frame(station, shot, pixels, self.clock)
            if stale is None and shot.damage not in ("flagged", "cut"):
                buffers.keep(pixels)
                shot.note_sent(sent)

    def _tick(self, station: socket.socket) -> None:
        station.sendall(Header(int(1e9 * self.clock.read(time.monotonic())), True).encode())

    def _execute(self, station: socket.socket) -> None:
        with suppress(OSError, ValueError):
            while self._plugged:
                if select.select([station], [], [], TICK_S)[0]:
                    if not (command := station.recv(COMMAND.size, socket.MSG_WAITALL)):
                        return
                    if command.startswith(FIRE):
                        self._fired()


def _send_frame(station: socket.socket, shot: Shot, pixels: np.ndarray, clock: DeviceClock) -> float:
    """Gives the time at which the last bytes were handed to the kernel."""
    height, width = pixels.shape[:2]
    channels = pixels.size // (height * width)
    sent_ns = int(1e9 * clock.read(time.monotonic()))
    captured_ns = min(int(1e9 * clock.read(shot.captured)), sent_ns)
    header = Header(sent_ns, True, shot.id, captured_ns, width, height, channels, shot.damage == "flagged")
    body = np.ascontiguousarray(pixels).reshape(-1)
    station.sendall(header.encode())
    station.sendall(body[: len(body) // 2].data if shot.damage == "cut" else body.data)
    sent = time.monotonic()
    if shot.damage != "cut":
        station.sendall(header.trailer())
    return sent
