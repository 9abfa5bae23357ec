"""The host's end of the serial protocol: bytes and a time in; bytes and events out.

- A session starts with a fresh random number, so nothing said in an earlier one can be taken for part of this one.
- Every STATUS carries the controller's item count, so a lost TRIGGER is noticed and becomes a gap in the journal.
- Each SETUP names a new session, so its answer times the link. When the controller's clock has lost time and the line
  cannot pair its frames, a new session is begun to show whether the link was to blame.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from appliance.io import events
from appliance.io.clock import RemoteClock
from appliance.records import Verdict
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.actuator import MAY_HAVE_PASSED, VERDICT_CODES
from appliance.stations.line.outputs.encoder import Encoder
from firmware_io import serial_protocol as wire
from firmware_io.controller import STALL_MS, STATUS_MS
from firmware_io.conveyor import MAX_PARTS

BEAT_S = 0.05
SETUP_S = 0.2
SILENCE_S = 1.0

STOPS = {
    0: "",
    wire.STOP_POWER_UP: "the controller has been restarted: clear the good lane and press reset",
    wire.STOP_STRAY: "a part that was not passed is in the good lane: the gate is stuck or the photo-eye is blind. "
    "Clear the lane and press reset",
    wire.STOP_LANE_SILENT: "passed parts do not reach the good-lane sensor: the gate is stuck shut or the sensor is "
    "dead. Check both and press reset",
    wire.STOP_ENCODER: "a part went by and the encoder did not count: check the encoder and press reset",
    wire.STOP_HOST: "the station stopped the belt for an alarm: press reset",
}
CAUSES = {
    wire.CROWDED: "too close to its neighbour: the feeder is crowding parts, or the photo-eye triggered twice",
    wire.TOO_LONG: "the photo-eye was blocked too long: parts are touching, or belt.part_mm is too small",
    wire.UNJUDGED: "no verdict reached the controller before the gate: the station was late, or the link is noisy",
    wire.CANCELLED: "the controller lost the station's heartbeat or the encoder's count",
    wire.HELD: "the gate was open for longer than gate_max_ms: the belt stood still under it",
    wire.LOST: "it never reached the good-lane sensor: check the gate and the sensor",
    wire.UNMEASURED: "it was already at the photo-eye when the controller started, so its place and length are unknown",
}
UNHEARD = "the controller's triggers did not reach the station: check the serial cable and the controller's power"
NEW_SESSION = f"the link to the I/O controller failed or was set up again before the gate{MAY_HAVE_PASSED}"
SILENT = "the I/O controller does not answer: check its power, its cable and its firmware's version"


class _Part(NamedTuple):
    session: int
    item: int
    at_gate: float
    """The encoder's count."""


class ControllerSession:
    _session: int
    _received: int
    _timed: int
    """The last line whose stamp was given to the clock."""
    _setup_due: float
    _beaten: float
    _linked: bool

    def __init__(
        self,
        setup: tuple[int, ...],
        new_session: Callable[[], int],
        now: float,
        belt: BeltSettings,
        cameras: Mapping[float, float] | None = None,
    ) -> None:
        """`cameras` gives the encoder counts from the photo-eye for each distance in mm."""
        self._asked = now
        self._setup = setup
        self._new_session = new_session
        self._belt = belt
        fields = dict(zip(wire.SETUP_FIELDS, setup, strict=True))
        close_mm = belt.gate_mm + belt.part_mm + belt.dwell_mm
        self._to_gate = fields["open_counts"]
        self._encoder = Encoder(fields["close_counts"] * belt.speed_mm_s / close_mm, cameras or {})
        self._watchdog_s = fields["watchdog_ms"] / 1000
        self._passed: deque[_Part] = deque(maxlen=MAX_PARTS)
        self._clock = RemoteClock(samples=4, two_way=True)
        self._decoder = wire.Decoder()
        self._outbox = bytearray()
        self._panel: events.OutputState | None = None
        self._beat: tuple[int, ...] = (1, 0, 0)
        self._last_item: int | None = None
        self._presses: tuple[int, int] | None = None
        self._owed: list[_Part] = []
        self._sent = 0
        self._faulting = False
        self._heard = self._counted = now
        self._begin(now)

    @property
    def damaged(self) -> int:
        return self._decoder.damaged

    @property
    def _needs_timing(self) -> bool:
        return self._faulting and self._clock.slip >= self._belt.window_s

    def receive(self, data: bytes, now: float, fault_reason: str = "") -> list[events.OutputEvent]:
        """Call it at least every 50 ms, with no data if there is none. `fault_reason` says why the port is closed."""
        found: list[events.OutputEvent] = []
        messages = self._decoder.feed(data)
        for message in messages:
            fresh = message.session == self._session and message.sequence > max(self._received, self._timed)
            if fresh and message.kind in ("STATUS", "TRIGGER"):
                lines = message.sequence - self._timed if self._timed else math.inf
                self._timed = message.sequence
                self._clock.observe(message.fields[0] / 1000, now, (lines * STATUS_MS + 2 * STALL_MS) / 1000)
        for message in messages:
            if message.session == self._session and message.sequence > self._received:
                if not self._linked:
                    self._clock.round_trip(now - self._asked - STALL_MS / 1000)
                self._received = message.sequence
                self._heard = now
                self._linked = True
                self._take(message, found)
            elif self._linked and message.session == 0:
                self._clock.restart()
                self._encoder.restart()
                self._lose("the I/O controller has been restarted: check its power supply", now, found)
        if fault_reason:
            self._lose(f"the I/O controller's port is closed ({fault_reason}): check its cable", now, found)
        elif now - self._heard > SILENCE_S:
            self._lose(SILENT, now, found)
        elif self._linked and self._needs_timing and now - self._asked > SILENCE_S:
            self._end_session(now, found)
        if not self._linked and now >= self._setup_due:
            self._session = self._new_session()
            self._asked = now
            self._setup_due = now + SETUP_S
            self._send("SETUP", self._setup)
        return found

    def act(self, tag: int, verdict: Verdict) -> None:
        """A verdict for a trigger of an earlier session is dropped: a restarted controller uses the same ids again."""
        owed = self._owed.pop(0) if self._owed else None
        if owed and (owed.session, owed.item) == (self._session, tag):
            self._send("VERDICT", (tag, VERDICT_CODES[verdict]))
            if verdict is Verdict.PASS:
                self._passed.append(owed)

    def show(self, status: events.LineStatus, now: float) -> None:
        self._faulting = bool(status.fault_reason)
        beat = (int(status.run), int(status.ready), int(status.buzzer))
        changed = beat != self._beat
        self._beat = beat
        if self._linked and (changed or now - self._beaten >= BEAT_S):
            self._beaten = now
            self._send("BEAT", beat)

    def before_gate(self, tag: int, now: float) -> bool:
        count = self._encoder.most_by(now)
        for part in reversed(self._passed):
            if part.at_gate <= count or part.session != self._session:
                break
            if part.item == tag:
                return True
        return False

    def make_safe(self) -> None:
        self._send("SAFE", ())

    def take(self) -> bytes:
        """The bytes to send to the controller."""
        data = bytes(self._outbox)
        self._outbox = bytearray()
        return data

    def _end_session(self, now: float, found: list[events.OutputEvent]) -> None:
        """The controller drops the passes of the parts before the gate, and takes no more verdicts for them."""
        count = self._encoder.most_by(min(now, self._heard + self._watchdog_s))
        lost = [*(part for part in self._passed if part.at_gate > count), *self._owed]
        found += [events.Spoiled(part.item, NEW_SESSION) for part in lost if part.session == self._session]
        self._begin(now)

    def _begin(self, now: float) -> None:
        self._session = self._new_session()
        self._clock.reconnect()
        self._linked = False
        self._received = self._timed = 0
        self._setup_due = now
        self._beaten = -math.inf

    def _lose(self, fault_reason: str, now: float, found: list[events.OutputEvent]) -> None:
        if self._linked:
            self._end_session(now, found)
        self._presses = None
        self._report(events.OutputState(fault_reason), found)

    def _take(self, message: wire.Message, found: list[events.OutputEvent]) -> None:
        if message.kind == "STATUS":
            self._status(message.fields, found)
        elif message.kind == "TRIGGER":
            at, leeway, slip = self._clock.read(message.fields[0] / 1000)
            item = message.fields[1]
            self._count_to(item - 1, found)
            self._last_item = item
            self._counted = at - slip
            self._encoder.trigger(item, message.fields[0])
            self._owed.append(_Part(self._session, item, self._encoder.most_by(at) + self._to_gate))
            found.append(events.Trigger(item, at, at + leeway, slip=slip))
        elif message.kind == "SPOILED":
            found.append(events.Spoiled(message.fields[1], CAUSES.get(message.fields[2], "the controller refused it")))

    def _status(self, fields: tuple[int, ...], found: list[events.OutputEvent]) -> None:
        ms, last_item, encoder, stop, bin_full, resets, acknowledgements = fields
        reading = self._clock.read(ms / 1000)
        found += self._encoder.status(encoder, ms, reading, self._heard)
        self._count_to(last_item, found)
        self._last_item = last_item
        self._counted = reading.at - reading.slip
        self._report(events.OutputState("", STOPS.get(stop, "the controller stopped the belt"), bool(bin_full)), found)
        before = self._presses
        self._presses = (resets, acknowledgements)
        if before is not None and acknowledgements != before[1]:
            found.append(events.Acknowledge())
        if before is not None and resets != before[0]:
            found.append(events.Reset())

    def _count_to(self, item: int, found: list[events.OutputEvent]) -> None:
        if item != (self._last_item or 0):
            found.append(events.Missed.between(self._last_item, item, self._counted - BEAT_S, UNHEARD))

    def _report(self, panel: events.OutputState, found: list[events.OutputEvent]) -> None:
        if panel != self._panel:
            self._panel = panel
            found.append(panel)

    def _send(self, kind: str, fields: tuple[int, ...]) -> None:
        self._sent += 1
        self._outbox += wire.encode(kind, self._session, self._sent, fields)
