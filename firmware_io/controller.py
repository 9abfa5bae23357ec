"""The I/O controller's whole logic: bytes, inputs and time in; bytes and outputs out. Runs under MicroPython too.

- Every output is off until a host has sent its setup or a wiring test, and off is each output's safe level.
- A host that falls silent loses its passes after `watchdog_ms`, and the belt's run permit after `abandon_ms`.
- A stop is latched here and not in the host, so restarting the host does not restart the belt.
- The host may shorten an on-time, but never lengthen it beyond the limits below.
- `step` may be called as late as `STALL_MS`. So a board latches the two sensors' edges in hardware, fires camera and
  strobe from the photo-eye, and works the gate from `gate_windows`. A simulator steps exactly, and reads the levels.
"""

from firmware_io import serial_protocol as wire
from firmware_io.conveyor import Conveyor, Debounced, Setup

STALL_MS = 20  # a garbage collection stops the loop for up to 13 ms on an RP2040
PLANNED_PARTS = 6  # enough for a stall at the most parts a second that the serial link can carry
STATUS_MS = 50
BUTTON_MS = 30
CAMERA_MS = 1
TEST_MS = 300
STROBE_MAX_MS, GATE_MAX_MS = 10, 10_000
LIMITS = (("strobe_ms", STROBE_MAX_MS), ("gate_max_ms", GATE_MAX_MS), ("watchdog_ms", 2000))


class Controller:
    """Times are milliseconds since power-up, and counts are encoder pulses since then. Neither wraps."""

    def __init__(self, eye: Debounced | None = None, lane: Debounced | None = None) -> None:
        self.gate = self.run = self.camera = self.strobe = self.ready = self.alarm = self.buzzer = False
        self.conveyor: Conveyor | None = None
        self._eye = eye or Debounced()
        self._lane = lane or Debounced()
        self._decoder = wire.Decoder()
        self._outbox = b""
        self._session = self._sent = self._received = 0
        self._heard_ms = 0
        self._host_alive = self._host_present = False
        self._host = (True, False, False)
        self._fired_ms = self._status_ms = -STATUS_MS
        self._bin_full = Debounced()
        self._reset = Debounced()
        self._acknowledge = Debounced()
        self._resets = self._acknowledgements = 0
        self._tested: int | None = None
        self._test_began = self._test_heard = 0
        self._pins_owed = False

    def receive(self, data: bytes, now: int) -> None:
        for message in self._decoder.feed(data):
            if message.kind == "SETUP" and message.session not in (0, self._session):
                self._set_up(message, now)
            elif message.kind == "TEST":
                self._ask_test(message.fields[0], now)
            elif self.conveyor and message.session == self._session and message.sequence > self._received:
                self._received = message.sequence
                self._obey(self.conveyor, message, now)

    def step(self, now: int, count: int, eye: bool, lane: bool, bin_full: bool, acknowledge: bool, reset: bool) -> None:
        conveyor = self.conveyor
        self._bin_full.changed(bin_full, now, BUTTON_MS)
        if self._acknowledge.changed(acknowledge, now, BUTTON_MS) and acknowledge:
            self._acknowledgements += 1
        if self._reset.changed(reset, now, BUTTON_MS) and reset and conveyor:
            self._resets += 1
            conveyor.reset()
        if conveyor:
            self._watch_host(conveyor, now)
            if conveyor.step(now, count, eye, lane):
                self._fired_ms = self._eye.settled_ms
                self._send("TRIGGER", (self._fired_ms, conveyor.last_item))
            while conveyor.spoiled:
                item, cause = conveyor.spoiled.pop(0)
                self._send("SPOILED", (now, item, cause))
            self._drive(conveyor, now)
        if self._tested is not None:
            self._drive_test(now)
        if self._pins_owed:
            self._pins_owed = False
            self._send("PINS", (now, count, int(eye), int(lane), int(bin_full), int(acknowledge), int(reset)))
        if now - self._status_ms >= STATUS_MS:
            self._status_ms = now
            last, stop = (conveyor.last_item, conveyor.stop) if conveyor else (0, 0)
            self._send(
                "STATUS", (now, last, count, stop, int(self._bin_full.level), self._resets, self._acknowledgements)
            )

    @property
    def tested(self) -> str | None:
        """The output that a wiring test has asked for, which may be none of them (""). None if there is no test."""
        if self._tested is None:
            return None
        return wire.OUTPUTS[self._tested - 1] if 0 < self._tested <= len(wire.OUTPUTS) else ""

    def gate_windows(self, now: int) -> list[tuple[int, int]]:
        """The encoder counts from which and up to which the gate is on, unless a later call says otherwise."""
        return self.conveyor.windows(now, PLANNED_PARTS) if self.conveyor and self._tested is None else []

    def take(self) -> bytes:
        """The bytes to send to the host."""
        data = self._outbox
        self._outbox = b""
        return data

    def _set_up(self, message: wire.Message, now: int) -> None:
        setup = Setup(message.fields)
        if setup.version != wire.VERSION:
            return
        for name, limit in LIMITS:
            setattr(setup, name, min(getattr(setup, name), limit))
        if self.conveyor:
            self.conveyor.cancel()
            self.conveyor.setup = setup
        else:
            self.conveyor = Conveyor(setup, self._eye, self._lane)
        self._session = message.session
        self._received = message.sequence
        self._status_ms = now - STATUS_MS

    def _obey(self, conveyor: Conveyor, message: wire.Message, now: int) -> None:
        fields = message.fields
        if message.kind == "BEAT":
            if self._host[0] and not fields[0]:
                conveyor.halt(wire.STOP_HOST)
            self._host = (bool(fields[0]), bool(fields[1]), bool(fields[2]))
            self._heard_ms = now
            self._host_alive = self._host_present = True
        elif message.kind == "VERDICT":
            conveyor.judge(fields[0], fields[1] == wire.PASS and self._host_alive)
        elif message.kind == "SAFE":
            conveyor.cancel()
            self._host_alive = self._host_present = False

    def _watch_host(self, conveyor: Conveyor, now: int) -> None:
        silence = now - self._heard_ms
        if self._host_alive and silence >= conveyor.setup.watchdog_ms:
            self._host_alive = False
            conveyor.cancel()
        if silence >= conveyor.setup.abandon_ms:
            self._host_present = False

    def _drive(self, conveyor: Conveyor, now: int) -> None:
        run, ready, buzzer = self._host
        self.gate = conveyor.energise
        self.camera = now - self._fired_ms <= CAMERA_MS
        self.strobe = now - self._fired_ms < conveyor.setup.strobe_ms
        self.run = run and self._host_present and not conveyor.stop and not self._bin_full.level
        self.ready = ready and self._host_alive and self.run
        self.alarm = not self.ready
        self.buzzer = buzzer and self._host_alive

    def _ask_test(self, output: int, now: int) -> None:
        if not self._host_alive:
            if output != self._tested:
                self._test_began = now
            self._tested = output
            self._test_heard = now
            self._pins_owed = True
            self._host_present = False

    def _drive_test(self, now: int) -> None:
        """One output at most, within its longest on-time. A test cannot run the belt past a latched stop."""
        if self._host_alive or now - self._test_heard >= TEST_MS:
            self._tested = None
        for name in wire.OUTPUTS:
            longest = STROBE_MAX_MS if name in ("camera", "strobe") else GATE_MAX_MS
            setattr(self, name, name == self.tested and now - self._test_began < longest)
        if self.conveyor and self.conveyor.stop:
            self.run = False

    def _send(self, kind: str, fields: tuple[int, ...]) -> None:
        self._sent += 1
        self._outbox += wire.encode(kind, self._session, self._sent, fields)
