"""A simulated PLC: the program that docs/plc.md asks of a real one. No I/O and no clock.

It follows parts with the I/O controller's own conveyor logic, since a PLC's shift register does the same job.
"""

import math
from collections import deque
from typing import Any

from appliance.decide.belt import BeltSettings
from appliance.outputs.controller import ControllerSettings
from appliance.records import Verdict
from appliance.sim.line.controller import VERDICTS
from appliance.sim.line.device import Layout, Pacer, Terminals
from firmware_io.conveyor import Conveyor, Setup
from firmware_io.plc_map import Command, ControlBlock, State, StatusBlock

COUNTS_PER_MM = 4
WATCHDOG_S = 0.5
DROP_S = 1.2
NO_ACK_S = 2.0
MAX_UNSENT = 4


class PlcProgram:
    """`step` is the scan. Whoever holds the connection calls `request`, then `reply` or `lost`, over and over."""

    faults: tuple[str, ...] = ("modbus-drop", "plc-no-ack")

    def __init__(self, layout: Layout, section: dict[str, Any], now: float) -> None:
        self.dropped_until = -math.inf
        self.low_first = section.get("word_order") == "low_first"
        self._section, self._zero = section, now - 1
        self._fires = section.get("camera_fired_by", "plc") == "plc"
        tuning = ControllerSettings(type="controller", device="", counts_per_mm=COUNTS_PER_MM, stay_open=True)
        self._conveyor = Conveyor(Setup(tuning.setup(BeltSettings(**layout.settings()))))
        self._pacer = Pacer(layout, tuning.debounce_ms)
        self._unsent: deque[tuple[int, int]] = deque(maxlen=MAX_UNSENT if self._fires else 1)
        self._trigger: tuple[int, int] | None = None
        self._verdicts: deque[tuple[int, Verdict, float]] = deque()
        self._status: StatusBlock | None = None
        self._beat_at = math.inf
        self._no_ack_until = -math.inf
        self._acknowledging = self._may_run = self._reset = False
        self._panel = 0

    @property
    def busy(self) -> bool:
        """A handshake is half done, so the next exchange should not wait."""
        return bool(self._unsent or self._trigger or self._acknowledging or self._bit(State.TRIGGER_ACK))

    def settings(self) -> dict[str, Any]:
        return self._section

    def step(self, now: float, line: Terminals) -> float:
        conveyor, ms = self._conveyor, self._ms(now)
        while self._verdicts and self._verdicts[0][2] <= now:
            item, verdict, seen = self._verdicts.popleft()
            conveyor.judge(item, verdict is Verdict.PASS)
            line.verdict(item, verdict, seen)
        if now - self._beat_at > WATCHDOG_S:
            self._beat_at = math.inf
            conveyor.cancel()
        if line.reset and not self._reset:
            conveyor.reset()
        self._reset = line.reset
        if conveyor.step(ms, int(line.travel_mm * COUNTS_PER_MM), line.eye, line.lane):
            self._unsent.append((conveyor.last_item, ms))
            line.trigger(conveyor.last_item, self._fires)
        conveyor.spoiled.clear()
        line.drive(conveyor.energise, self._may_run and not conveyor.stop and not line.bin_full)
        self._panel = (
            Command.RESET * line.reset
            + Command.ALARM_ACK * line.acknowledge
            + Command.BIN_FULL * line.bin_full
            + Command.LANE_STOP * bool(conveyor.stop)
        )
        return self._pacer.next_step(now, line)

    def request(self, now: float) -> ControlBlock:
        if self._trigger is None and self._unsent and self._status is not None and not self._bit(State.TRIGGER_ACK):
            self._trigger = self._unsent.popleft()
        item, at = self._trigger or (0, 0)
        bits = Command.TRIGGER_ENABLE + Command.TRIGGER * bool(self._trigger) + Command.RESULT_ACK * self._acknowledging
        return ControlBlock(bits + self._panel, 0, item, at, self._ms(now))

    def reply(self, status: StatusBlock, now: float) -> None:
        before, self._status = self._status, status
        if before is None or status.heartbeat != before.heartbeat:
            self._beat_at = now
        self._may_run = self._bit(State.RUN) and (self._may_run or self._bit(State.ONLINE))
        if self._trigger and self._bit(State.TRIGGER_ACK) and status.trigger_item == self._trigger[0]:
            self._trigger = None
        if not self._bit(State.RESULT_VALID):
            self._acknowledging = False
        elif not self._acknowledging and now >= self._no_ack_until:
            self._verdicts.append((status.result_item, VERDICTS[status.verdict], now))
            self._acknowledging = True

    def lost(self) -> None:
        """Both handshakes start again. A trigger that may not have arrived is not sent twice."""
        self._status, self._trigger, self._acknowledging = None, None, False

    def inject(self, fault: str, now: float) -> None:
        if fault == "modbus-drop":
            self.dropped_until = now + DROP_S
        else:
            self._no_ack_until = now + NO_ACK_S

    def close(self) -> None:
        """It holds nothing."""

    def _bit(self, bit: State) -> bool:
        return self._status is not None and bool(self._status.bits & bit.value)

    def _ms(self, now: float) -> int:
        return int(1000 * (now - self._zero))
