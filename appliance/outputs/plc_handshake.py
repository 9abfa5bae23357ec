"""The station's side of the PLC handshake: register reads and writes and a time in; events out.

- Every rising edge of Trigger is an item, and gets one result, even when the station is not ready for it.
- A result is shown with its item's id until it is acknowledged, so no PLC can take it for another item's.
- An id that is used again turns any pass still waiting under it into a fault.
- Heartbeat and Online follow the inspection loop, not the server's threads.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from appliance.decide import events
from appliance.decide.clock import RemoteClock
from appliance.outputs.actuator import VERDICT_CODES
from appliance.records import Verdict
from firmware_io import plc_map
from firmware_io.plc_map import Command, ControlBlock, Error, Offline, State, StatusBlock

MAX_RESULTS = 32
HEARTBEAT_S = 0.1
HUNG_S = 0.5
OLDEST_TRIGGER_S = 60

UNHEARD = "the PLC's item id jumped, so its triggers did not reach the station: check the network and the PLC's program"
RESTARTED = "the PLC's item id did not rise: the PLC was restarted, or its counter has under 32 bits"
SWAPPED = "the PLC's item id rose by 65536, so it sends its words the other way round: change output.word_order"
LANE_STOP = "the PLC has stopped the belt: clear the good lane, check the gate and the photo-eye, and press reset"
EDGES: dict[Command, events.OutputEvent] = {Command.RESET: events.Reset(), Command.ALARM_ACK: events.Acknowledge()}


@dataclass(slots=True)
class _Result:
    item: int
    verdict: Verdict | None = None


class PlcHandshake:
    """`boot` differs from one start to the next. `delay_s` is the most that a trigger without a time can be late."""

    def __init__(self, boot: int, fire: bool, delay_s: float, now: float, low_first: bool = False) -> None:
        self.low_first = low_first
        self.error = Error.NONE
        self.control = [0] * plc_map.CONTROL_WORDS
        self._boot, self._fire, self._delay = boot, fire, delay_s
        self._block = ControlBlock()
        self._clock = RemoteClock()
        self._status, self._shown = events.Status(), -math.inf
        self._owed: deque[_Result] = deque()
        self._results: deque[_Result] = deque()
        self._completed = False
        self._last_item: int | None = None
        self._last_trigger = now
        self._job_asked: int | None = None

    def write(self, address: int, values: Sequence[int], now: float) -> list[events.OutputEvent]:
        self.control[address : address + len(values)] = values
        before, block = self._block.bits, ControlBlock.of(self.control, self.low_first)
        self._block, rising = block, block.bits & ~before
        if address <= plc_map.CLOCK_ADDRESS and address + len(values) == plc_map.CONTROL_WORDS and block.clock_ms:
            self._clock.observe(block.clock_ms / 1000, now)
        found: list[events.OutputEvent] = []
        if (before ^ block.bits) & (Command.BIN_FULL | Command.LANE_STOP):
            stopped = LANE_STOP if block.bits & Command.LANE_STOP else ""
            found.append(events.Panel("", stopped, bool(block.bits & Command.BIN_FULL)))
        if rising:
            found += [event for bit, event in EDGES.items() if rising & bit]
            if rising & Command.RESET:
                self.error = Error.NONE
            if rising & Command.RESULT_ACK and self._results:
                self._results.popleft()
            if rising & Command.JOB_EXECUTE:
                self._job_asked = block.job
                found.append(events.JobChange(block.job))
            if rising & Command.TRIGGER:
                found += self._trigger(block, now)
        return found

    def status(self, now: float) -> StatusBlock:
        asked, status, offline = self._block.bits, self._status, self._offline(now)
        result = self._results[0] if self._results and not asked & Command.RESULT_ACK else None
        executing = asked & Command.JOB_EXECUTE
        flags = {
            State.ONLINE: not offline,
            State.TRIGGER_READY: not offline and asked & Command.TRIGGER_ENABLE and not asked & Command.TRIGGER,
            State.TRIGGER_ACK: asked & Command.TRIGGER,
            State.BUSY: self._owed,
            State.RESULT_VALID: result,
            State.PASS: result and result.verdict is Verdict.PASS,
            State.COMPLETED: self._completed,
            State.RUN: status.run,
            State.BUZZER: status.buzzer,
            State.JOB_DONE: executing and status.refused_job is None and status.job == self._job_asked,
            State.JOB_FAILED: executing and status.refused_job == self._job_asked,
        }
        return StatusBlock(
            bits=sum(bit for bit, on in flags.items() if on),
            heartbeat=int(max(self._shown, 0) / HEARTBEAT_S) & 0xFFFF,
            boot=self._boot,
            offline=offline,
            error=self.error,
            job=status.job,
            trigger_item=self._last_item or 0,
            result_item=result.item if result else 0,
            verdict=VERDICT_CODES[result.verdict] if result and result.verdict else 0,
            queued=len(self._results),
        )

    def act(self, tag: int, verdict: Verdict) -> None:
        """On an overrun the oldest result that is not yet on show is lost: its part is the likeliest to be gone."""
        result = self._owed.popleft()
        result.verdict = result.verdict or (verdict if result.item == tag else Verdict.FAULT)
        self._results.append(result)
        self._completed = not self._completed
        if len(self._results) > MAX_RESULTS:
            del self._results[1]
            self.error = Error.OVERRUN

    def show(self, status: events.Status, now: float) -> None:
        self._status, self._shown = status, now

    def make_safe(self) -> None:
        self._status = events.Status(self._status.job, "stopping", ("the station has stopped",))
        for result in (*self._owed, *self._results):
            result.verdict = Verdict.FAULT

    def _offline(self, now: float) -> Offline:
        if self._block.bits & Command.SET_OFFLINE:
            return Offline.BY_PLC
        if self._status.refused_job is not None:
            return Offline.NO_SUCH_JOB
        if self._status.trouble:
            return Offline.TROUBLE
        return Offline.HUNG if now - self._shown > HUNG_S else Offline.NO

    def _trigger(self, block: ControlBlock, now: float) -> list[events.OutputEvent]:
        found: list[events.OutputEvent] = []
        expected = (self._last_item or 0) % 0xFFFFFFFF + 1
        item = block.item or expected
        step = item - (self._last_item or 0)
        swapped = self._last_item is not None and step == 1 << 16
        if swapped:
            found.append(events.Missed(None, self._last_trigger, SWAPPED))
        elif item != expected:
            why = UNHEARD if step > 0 else RESTARTED
            found.append(events.Missed.between(self._last_item, item - 1, self._last_trigger, why))
            if self._last_item is not None:
                self.error = Error.TRIGGERS_LOST
        for result in (*self._owed, *self._results):
            if result.item == item:
                result.verdict = Verdict.FAULT
        if flaw := SWAPPED if swapped else self._flaw(block):
            self.error = Error.TRIGGER_REFUSED
        earliest, latest = self._window(block, now)
        self._last_item, self._last_trigger = item, earliest
        self._owed.append(_Result(item))
        return [*found, events.Trigger(item, earliest, latest, self._fire, flaw)]

    def _flaw(self, block: ControlBlock) -> str:
        job = self._status.job if self._job_asked is None else self._job_asked
        if block.bits & Command.SET_OFFLINE or not block.bits & Command.TRIGGER_ENABLE:
            return "the PLC triggered with TriggerEnable off or SetOffline on"
        if block.job not in (0, job):
            return f"the PLC wants job {block.job}, and job {job} is in force: raise JobExecute"
        return ""

    def _window(self, block: ControlBlock, now: float) -> tuple[float, float]:
        age = (block.clock_ms - block.trigger_ms) % (1 << 32) / 1000
        at = self._clock.local(block.clock_ms / 1000) - age
        if block.clock_ms and block.trigger_ms and math.isfinite(at):
            at = min(max(at, now - OLDEST_TRIGGER_S), now)
            return at, at
        return (now if self._fire else now - self._delay), now
