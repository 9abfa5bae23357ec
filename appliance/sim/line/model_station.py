"""A station's real decision and protocol code with no process, socket or clock, for runs in simulated time.

Two things are stand-ins. A frame's pixels are just its part's number, and the detector looks that part up, so it is
never wrong about the frame that it is shown. The journal is a list.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from appliance.decide import events
from appliance.decide.belt import BeltSettings
from appliance.decide.line import AlarmSettings, Fire, Gap, Inspect, Line, Settle
from appliance.outputs.controller import ControllerSettings
from appliance.outputs.controller_session import ControllerSession
from appliance.outputs.plc import PlcSettings
from appliance.records import Frame, Judgement, Verdict
from appliance.sim.line.belt import Belt
from appliance.sim.line.camera import Shot
from appliance.sim.line.plc import PlcProgram
from appliance.sim.line.scoring import Entry
from appliance.sources.frame_socket import TORN
from firmware_io.plc_map import CONTROL_ADDRESS

TURN_S = 0.02
BOOT_S = 2.0
JITTER_S, JITTER_SHARE = 0.06, 0.01


class ModelStation:
    """The plant's `Host` and its `CameraCable`. Its loop turns every 20 ms, and now and then much later."""

    belt: Belt
    plc: PlcProgram | None = None

    def __init__(
        self, belt: BeltSettings, output: ControllerSettings | PlcSettings, defective: Callable[[int], bool], seed: int
    ) -> None:
        self.entries: list[Entry] = []
        self.gaps: list[tuple[float, float]] = []
        self.serial = MemoryCable()
        self._settings, self._output, self._defective, self._rng = belt, output, defective, random.Random(seed)
        self._line: Line | None = None
        self._inbox: deque[events.Event] = deque()
        self._paused = False
        self._camera_plugged = True
        self._last_pixels: np.ndarray | None = None
        self._recorded_to = -math.inf

    def attach(self, belt: Belt) -> None:
        self.belt = belt
        self._boot()
        self._turn()

    @property
    def ready(self) -> bool:
        return self._line is not None

    def kill(self) -> None:
        self._line = None

    def start(self, wait: bool) -> None:
        self.belt.after(BOOT_S, self._boot)

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False

    def send(self, shot: Shot) -> None:
        if self._line is None or not self._camera_plugged:
            return
        if shot.damage in ("flagged", "cut"):
            self._inbox.append(events.BadFrame(shot.id, shot.captured, TORN))
            return
        if shot.damage != "frozen" or self._last_pixels is None:
            self._last_pixels = np.array([[shot.part.number, shot.id]])
            shot.part.frames.setdefault(shot.id, self.belt.now)
        self._inbox.append(Frame(shot.id, shot.captured, self.belt.now, self._last_pixels))

    def plug(self, plugged: bool) -> None:
        self._camera_plugged = plugged
        self._inbox.append(events.CameraState("" if plugged else "unplugged", simulated=True))

    def _boot(self) -> None:
        now, output = self.belt.now, self._output
        self._line = Line(self._settings, AlarmSettings(), (0,), 0, lambda item: None)
        self._inbox, self._last_pixels = deque(), None
        self.gaps.append((self._recorded_to, now))
        self.plug(self._camera_plugged)
        self.serial.to_host.clear()
        if isinstance(output, PlcSettings):
            self._handshake = output.handshake(self._rng.randrange(1, 1 << 16), now)
            self._inbox.append(events.Panel())
        else:
            self._session = ControllerSession(output.setup(self._settings), partial(self._rng.randrange, 1, 10**9), now)

    def _turn(self) -> None:
        now, line, plc = self.belt.now, self._line, self.plc
        self.belt.after(TURN_S + (self._rng.random() < JITTER_SHARE) * self._rng.uniform(0, JITTER_S), self._turn)
        if line is None or self._paused:
            if plc is not None:
                plc.lost()
            return
        self._inbox += self._poll(plc, now) if plc else self._read(now)
        while self._inbox:
            line.handle(self._inbox.popleft(), now)
        end = self._handshake if plc else self._session
        for action in line.advance(now):
            match action:
                case Inspect():
                    verdict = Verdict.REJECT if self._defective(int(action.pixels[0, 0])) else Verdict.PASS
                    answer = partial(self._inbox.append, events.Judged(action.item, Judgement(verdict)))
                    self.belt.after(self._rng.uniform(0.1, 0.5) * self._settings.period_s, answer)
                case Settle(result=result):
                    end.act(action.tag, result.judgement.verdict)
                    verdict, reason = result.judgement.verdict, result.judgement.reason
                    self.entries.append(Entry(action.triggered, action.tag, action.frame, verdict, reason, None))
                    self._recorded_to = action.triggered
                case Gap():
                    self.gaps.append((action.since, now))
                case Fire():
                    self.belt.fire()
        end.show(line.status, now)
        if not plc and (data := self._session.take()) and self.serial.plugged:
            self.serial.to_controller.append((now, data))

    def _read(self, now: float) -> list[events.OutputEvent]:
        data = bytes(self.serial.to_host)
        self.serial.to_host.clear()
        return self._session.receive(data, now, "" if self.serial.plugged else "unplugged")

    def _poll(self, plc: PlcProgram, now: float) -> Iterator[events.OutputEvent]:
        if now < plc.dropped_until:
            plc.lost()
            return
        while True:
            yield from self._handshake.write(CONTROL_ADDRESS, plc.request(now).words(plc.low_first), now)
            plc.reply(self._handshake.status(now), now)
            if not plc.busy:
                return


class MemoryCable:
    device = "memory"

    def __init__(self) -> None:
        self.plugged = True
        self.to_host = bytearray()
        self.to_controller: list[tuple[float, bytes]] = []

    def send(self, data: bytes) -> None:
        if self.plugged:
            self.to_host += data

    def arrived(self, now: float) -> list[tuple[float, bytes]]:
        arrived, self.to_controller = self.to_controller, []
        return arrived

    def plug(self, plugged: bool) -> None:
        self.plugged = plugged
