"""A station's real decision and protocol code with no process, socket or clock, for runs in simulated time.

Two things are stand-ins. A frame's pixels are just its part's number, and the detector looks that part up, so it is
never wrong about the frame that it is shown. The journal is a list.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from appliance.io import events
from appliance.io.cameras.frame_socket import TORN, time_of
from appliance.io.clock import RemoteClock
from appliance.records import MAIN_CAMERA, Frame, InspectionResult, Verdict
from appliance.sim.clocks import DeviceClock
from appliance.sim.generated.simulated_time import Link
from appliance.sim.line.belt import Belt
from appliance.sim.line.camera import Buffers, Shot
from appliance.sim.line.scoring import Entry
from appliance.sim.line.world import CameraPlace
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.cameras import Camera
from appliance.stations.line.logic import AlarmSettings, Fire, Inspect, Line, RecordGap, Remember, Settle
from firmware_io.frame_protocol import Header

TURN_S = 0.05
BOOT_S = 2.0
TICK_S = 0.1
LATENCY_S = 0.001
JITTER_S = 0.06
JITTER_SHARE = 0.01


class Wires(Protocol):
    """An output's protocol code, and the link to its device."""

    measures_travel: bool

    def attach(self, station: "ModelStation") -> None: ...

    def boot(self, now: float) -> None: ...

    def act(self, tag: int, verdict: Verdict) -> None: ...

    def show(self, status: events.LineStatus, now: float) -> None: ...


class ModelStation:
    """The plant's `Host`. Its loop turns at each event and every 50 ms, and now and then it is descheduled."""

    belt: Belt

    def __init__(
        self,
        belt: BeltSettings,
        wires: Wires,
        defective: Callable[[int], bool],
        seed: int,
        cameras: Sequence[Camera] = (Camera(),),
    ) -> None:
        self.settings = belt
        self.rng = random.Random(seed)
        self.cables = {camera.name: ModelCable(self, camera.name) for camera in cameras}
        self.places = {camera.name: CameraPlace(self.cables[camera.name], camera.distance_mm) for camera in cameras}
        self.entries: list[Entry] = []
        self.gaps: list[tuple[float, float]] = []
        self.line: Line | None = None
        self.boot_s = BOOT_S
        self.jitter_s = min(JITTER_S, belt.period_s / 4)
        self.on_record: Callable[[Settle | RecordGap, Mapping[str, int]], None] = lambda action, shown: None
        """Told of each record, with the part that each camera's picture showed."""
        self._wires = wires
        self._defective = defective
        self._cameras = {camera.name: camera for camera in cameras}
        self._shown: dict[int, dict[str, int]] = {}
        self._pauses = 0
        self._backlog: list[Callable[[], None]] = []
        self._recorded_to = -math.inf

    def attach(self, belt: Belt) -> None:
        self.belt = belt
        self._wires.attach(self)
        for cable in self.cables.values():
            cable.attach(belt)
        self._boot()
        self._keep_turning()

    @property
    def ready(self) -> bool:
        return self.line is not None

    @property
    def running(self) -> bool:
        return self.line is not None and not self._pauses

    def kill(self) -> None:
        self.line = None
        self._backlog.clear()

    def start(self, wait: bool) -> None:
        self.belt.after(self.boot_s, self._boot)

    def pause(self) -> None:
        self._pauses += 1

    def resume(self) -> None:
        self._pauses -= 1
        while self._backlog and self.running:
            self._backlog.pop(0)()

    def run(self, work: Callable[[], None]) -> None:
        """Do this now, or when the station is next given the CPU. It is lost if the station is down."""
        if self.running:
            work()
        elif self.line is not None:
            self._backlog.append(work)

    def hear(self, *heard: events.Event, camera: str = MAIN_CAMERA) -> None:
        if heard and self.line is not None:
            for event in heard:
                self.line.handle(event, self.belt.now, camera)
            self._turn(self.line)

    def _boot(self) -> None:
        if self.line is not None:
            return
        now = self.belt.now
        cameras = list(self._cameras.values())
        self.line = Line(
            self.settings, AlarmSettings(), (0,), 0, lambda item: None, cameras, self._wires.measures_travel
        )
        self.gaps.append((self._recorded_to, now))
        self._shown.clear()
        self._wires.boot(now)
        for cable in self.cables.values():
            cable.boot()

    def _keep_turning(self) -> None:
        self.belt.after(TURN_S, self._keep_turning)
        if self.line is not None and not self._pauses:
            self._turn(self.line)
            if self.rng.random() < JITTER_SHARE:
                self.pause()
                self.belt.after(self.rng.uniform(0, self.jitter_s), self.resume)

    def _turn(self, line: Line) -> None:
        now = self.belt.now
        for action in line.advance(now):
            if isinstance(action, Inspect):
                self._inspect(line, action)
            elif isinstance(action, Settle):
                self._settle(action)
            elif isinstance(action, RecordGap):
                self.gaps.append((action.since, now))
                self.on_record(action, {})
            elif isinstance(action, Fire):
                self.cables[action.camera].commands.send(None)
            elif isinstance(action, Remember):
                self._cameras[action.camera] = replace(self._cameras[action.camera], memory=action.memory)
        self._wires.show(line.status, now)

    def _inspect(self, line: Line, work: Inspect) -> None:
        self._shown.setdefault(work.item, {})[work.camera] = shown = int(work.pixels[0, 0])
        inspected = events.Inspected(
            work.item, InspectionResult(Verdict.REJECT if self._defective(shown) else Verdict.PASS)
        )

        def answer() -> None:
            if line is self.line:
                self.hear(inspected, camera=work.camera)

        takes_s = self.rng.uniform(0.1, 0.5) * self.settings.period_s / len(self.cables)
        self.belt.after(takes_s, partial(self.run, answer))

    def _settle(self, action: Settle) -> None:
        inspection = action.result.inspection
        self._wires.act(action.tag, inspection.verdict)
        self.entries.append(
            Entry(action.triggered, action.tag, action.frame, inspection.verdict, inspection.reason, None)
        )
        if inspection.verdict is not Verdict.FAULT:  # Only its frame proves a trigger's time.
            self._recorded_to = action.triggered
        self.on_record(action, self._shown.pop(action.result.item, {}))


class _Sent(NamedTuple):
    connection: int
    at: float
    header: Header
    pixels: np.ndarray | None


class ModelCable:
    """The plant's `CameraCable`, and the frame socket at its other end.

    Without `ticks` it is like a GigE camera, which sends only frames, each with one stamp.
    """

    link: Link[_Sent]
    commands: Link[None]

    def __init__(self, station: ModelStation, name: str) -> None:
        self._name = name
        self.clock = DeviceClock(0, start=1000)
        self.ticks = True
        self.send_s = 0.0
        """How long it keeps a frame before it sends it."""
        self.halted_until = -math.inf
        self.on_arrival: Callable[[int, float, Header], None] = lambda connection, sent, header: None
        self._station = station
        self._buffers = Buffers()
        self._remote = RemoteClock()
        self._plugged = True
        self._connection = self._exposures = 0

    def attach(self, belt: Belt) -> None:
        self._belt = belt
        rng = self._station.rng
        self.link = Link(belt, self._arrive, rng, LATENCY_S)
        self.commands = Link(belt, lambda _: belt.fire(self._name), rng, LATENCY_S)
        belt.after(TICK_S, self._tick)

    def boot(self) -> None:
        self._remote = RemoteClock()
        self._buffers = Buffers()
        self.plug(self._plugged)

    def send(self, shot: Shot) -> None:
        if self._station.ready and self._plugged and self._belt.now >= self.halted_until:
            self._exposures += 1
            pixels = self._buffers.stale(shot)
            if pixels is None:
                pixels = np.array([[shot.part.number, self._exposures]])
                if shot.damage not in ("flagged", "cut"):
                    shot.note_sent(self._belt.now)
            self._belt.after(max(shot.captured - self._belt.now, 0) + self.send_s, partial(self._send, shot, pixels))

    def plug(self, plugged: bool) -> None:
        self._plugged = plugged
        self._connection += 1
        self._remote.reconnect()
        self.link.reconnect()
        state = events.CameraState("" if plugged else "the camera has disconnected", simulated=True)
        self._station.run(partial(self._station.hear, state, camera=self._name))

    def _send(self, shot: Shot, pixels: np.ndarray) -> None:
        captured_ns = int(1e9 * self.clock.read(shot.captured))
        sent_ns = int(1e9 * self.clock.read(self._belt.now)) if self.ticks else captured_ns
        if captured_ns <= sent_ns:  # The frame socket takes no other.
            header = Header(sent_ns, True, shot.id, captured_ns, 2, 1, 1, shot.damage in ("flagged", "cut"))
            self.link.send(_Sent(self._connection, self._belt.now, header, pixels))

    def _tick(self) -> None:
        now = self._belt.now
        if self.ticks:
            self._belt.after(TICK_S, self._tick)
            if self._plugged and now >= self.halted_until:
                self.link.send(_Sent(self._connection, now, Header(int(1e9 * self.clock.read(now)), True), None))

    def _arrive(self, message: _Sent) -> None:
        if message.connection == self._connection:
            self._station.run(partial(self._read, message))

    def _read(self, message: _Sent) -> None:
        connection, sent, header, pixels = message
        now = self._belt.now
        self.on_arrival(connection, sent, header)
        at, leeway, slip = time_of(header, self._remote, now)
        if header.incomplete:
            self._station.hear(events.BadFrame(header.id, at, TORN, leeway, slip), camera=self._name)
        elif pixels is not None:
            self._buffers.keep(pixels)
            self._station.hear(Frame(header.id, at, now, pixels, leeway, slip), camera=self._name)
