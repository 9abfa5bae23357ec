"""A simulated PLC: the program that docs/protocols/plc.md asks of a real one. No I/O and no clock.

It follows parts with the I/O controller's own conveyor logic, since a PLC's shift register does the same job.
"""

import math
from collections import deque
from typing import Any, NamedTuple

from appliance.records import Verdict
from appliance.sim.clocks import DeviceClock
from appliance.sim.line.controller import VERDICTS
from appliance.sim.line.device import LineLayout, LineWires, Pacer
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.controller import ControllerSettings
from firmware_io.conveyor import Conveyor, Setup
from firmware_io.plc_map import Command, ControlBlock, State, StatusBlock

COUNTS_PER_MM = 4
WATCHDOG_S = 0.5
DROP_S = 1.2
NO_ACK_S = 2.0
MAX_UNSENT = 4
STALL_S = 0.75
LATE_S = 0.05
SLOW_CLOCK = 0.999
STOP_S = 5.0


class _Trigger(NamedTuple):
    item: int
    ms: int
    job: int


class PlcProgram:
    """`step` is the scan. Whoever holds the connection sends its `requests`, then calls `reply` or `lost`."""

    faults: tuple[str, ...] = ("modbus-drop", "plc-no-ack")
    extra_faults: tuple[str, ...] = (
        *("plc-pause", "plc-stop", "plc-clock-back", "plc-clock-slow"),
        *("plc-stale-write", "plc-stall", "plc-late-block", "plc-no-times"),
    )

    def __init__(self, layout: LineLayout, section: dict[str, Any], now: float) -> None:
        self.dropped_until = self.halted_until = -math.inf
        self.halts: list[tuple[float, float]] = []
        """From when until when it scanned nothing."""
        self.low_first = section.get("word_order") == "low_first"
        self.clock = DeviceClock(now, start=1)
        self.stamps = True
        """It writes TriggerTime and Clock."""
        self.job = 0
        """The job that it wants for the parts that reach the photo-eye from now on."""
        self.late_s = 0.0
        """How old a control block is when it is sent."""
        self.withdrawn: deque[int] = deque(maxlen=MAX_UNSENT)
        """Ids to be written to WithdrawId."""
        self._section = section
        self._zero = now - 1
        self._spacing_s = layout.spacing_s
        self._rejects_off_speed = section.get("rejects_off_speed", False)
        self._fires = section.get("camera_fired_by", "plc") == "plc"
        tuning = ControllerSettings(type="controller", device="", counts_per_mm=COUNTS_PER_MM, stay_open=True)
        self._setup = tuning.setup(BeltSettings(**layout.settings()))
        self._pacer = Pacer(layout, tuning.debounce_ms)
        self._hold_next = ""
        self._held: tuple[float, ControlBlock] | None = None
        self._silent_until = -math.inf
        self._power_up()

    def _power_up(self) -> None:
        self._conveyor = Conveyor(Setup(self._setup))
        self._unsent: deque[_Trigger] = deque(maxlen=MAX_UNSENT if self._fires else 1)
        self._trigger: _Trigger | None = None
        self._verdicts: deque[tuple[int, Verdict, float]] = deque()
        self._made: deque[tuple[float, ControlBlock]] = deque()
        self._status: StatusBlock | None = None
        self._beat_at = math.inf
        self._no_ack_until = -math.inf
        self._acknowledging = self._may_run = self._running = self._reset = False
        self._panel = 0
        self.withdrawn.clear()

    @property
    def busy(self) -> bool:
        """A handshake is half done, so the next exchange should not wait."""
        return bool(self._unsent or self._trigger or self._acknowledging or self._bit(State.TRIGGER_ACK))

    def settings(self) -> dict[str, Any]:
        return self._section

    def step(self, now: float, line: LineWires) -> float:
        conveyor = self._conveyor
        ms = int(1000 * (now - self._zero))
        if now < self.halted_until:
            line.drive(False, self._running)
            return self.halted_until
        while self._verdicts and self._verdicts[0][2] <= now:
            item, verdict, seen = self._verdicts.popleft()
            conveyor.judge(item, verdict is Verdict.PASS)
            line.verdict(item, verdict, seen)
        if now - self._beat_at > WATCHDOG_S:
            self._beat_at = math.inf
            conveyor.cancel()
        if self._rejects_off_speed and not line.at_speed:
            conveyor.cancel()
        if line.reset and not self._reset:
            conveyor.reset()
        self._reset = line.reset
        if conveyor.step(ms, int(line.travel_mm * COUNTS_PER_MM), line.eye, line.lane):
            self._unsent.append(_Trigger(conveyor.last_item, self._stamp(now), self.job))
            line.trigger(conveyor.last_item, self._fires)
        while conveyor.spoiled:
            self.withdrawn.append(conveyor.spoiled.pop(0)[0])
        self._running = self._may_run and not conveyor.stop and not line.bin_full
        line.drive(conveyor.energise, self._running)
        self._panel = 0
        if line.reset or line.acknowledge or line.bin_full or conveyor.stop:
            self._panel = (
                Command.RESET * line.reset
                + Command.ALARM_ACK * line.acknowledge
                + Command.BIN_FULL * line.bin_full
                + Command.LANE_STOP * bool(conveyor.stop)
            )
        return self._pacer.next_step(now, line)

    def requests(self, now: float) -> list[ControlBlock]:
        """The blocks to write now. It is one, unless the PLC is silent or an old write is let go."""
        if now < max(self.halted_until, self._silent_until):
            return []
        block = self._control(now)
        if self._hold_next and self._trigger:
            return self._hold(block, now)
        self._made.append((now, block))
        while len(self._made) > 1 and self._made[1][0] <= now - self.late_s:
            self._made.popleft()
        blocks = [self._made[0][1]]
        if self._held and now >= self._held[0]:
            blocks.insert(0, self._held[1])
            self._held = None
        return blocks

    def reply(self, status: StatusBlock, now: float) -> None:
        before = self._status
        self._status = status
        if before is None or status.heartbeat != before.heartbeat:
            self._beat_at = now
        self._may_run = self._bit(State.RUN) and (self._may_run or self._bit(State.ONLINE))
        if self._trigger and self._bit(State.TRIGGER_ACK):
            self._trigger = None
        if not self._bit(State.RESULT_VALID):
            self._acknowledging = False
        elif not self._acknowledging and now >= self._no_ack_until:
            self._verdicts.append((status.result_item, VERDICTS[status.verdict], now))
            self._acknowledging = True

    def lost(self) -> None:
        """Both handshakes start again. A trigger that may not have arrived is not sent twice."""
        self._status = None
        self._trigger = None
        self._acknowledging = False

    def stop(self, now: float, seconds: float, with_clock: bool = True, restart: bool = False) -> None:
        """It scans nothing and shuts the gate, while the belt runs on."""
        since = self.halts.pop()[0] if now < self.halted_until else now
        self.halted_until = max(self.halted_until, now + seconds)
        self.halts.append((since, self.halted_until))
        if restart:
            self._power_up()
            self.clock = DeviceClock(self.halted_until, start=1)
        elif with_clock:
            self.clock.inject("stall", now, seconds)

    def inject(self, fault: str, now: float) -> None:
        match fault:
            case "modbus-drop":
                self.dropped_until = now + DROP_S
            case "plc-no-ack":
                self._no_ack_until = now + NO_ACK_S
            case "plc-pause" | "plc-stop":
                self.stop(now, self._spacing_s if fault == "plc-pause" else STOP_S)
            case "plc-clock-back":
                self.clock.inject("step-back", now, self._spacing_s)
            case "plc-clock-slow":
                self.clock.run_at(SLOW_CLOCK, now)
            case "plc-stale-write" | "plc-stall":
                self._hold_next = fault
            case "plc-late-block":
                self.late_s = LATE_S
            case "plc-no-times":
                self.stamps = False

    def close(self) -> None:
        """It holds nothing."""

    def _control(self, now: float) -> ControlBlock:
        if self._trigger is None and self._unsent and self._status is not None and not self._bit(State.TRIGGER_ACK):
            self._trigger = self._unsent.popleft()
        item, at, job = self._trigger or (0, 0, self._unsent[0].job if self._unsent else self.job)
        bits = Command.TRIGGER_ENABLE + Command.TRIGGER * bool(self._trigger) + Command.RESULT_ACK * self._acknowledging
        if self._status is not None and self._status.job != job and not self._bit(State.JOB_DONE):
            bits += Command.JOB_EXECUTE
        return ControlBlock(bits + self._panel, job, item, at, self._stamp(now))

    def _hold(self, block: ControlBlock, now: float) -> list[ControlBlock]:
        """The network keeps this trigger back. Either the PLC waits for it, or it gives up and connects again."""
        if self._hold_next == "plc-stall":
            self._silent_until = now + STALL_S
        else:
            self._held = (now + 2 * self._spacing_s - LATE_S, block)
            self.lost()
        self._hold_next = ""
        return []

    def _bit(self, bit: State) -> bool:
        return self._status is not None and bool(self._status.bits & bit)

    def _stamp(self, now: float) -> int:
        return int(1000 * self.clock.read(now)) % 2**32 if self.stamps else 0
