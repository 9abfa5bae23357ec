"""The station's side of the PLC handshake: register reads and writes and a time in; events out.

- Every rising edge of Trigger is an item, and gets one result, even when the station is not ready for it.
- A result is shown with its item's id until it is acknowledged, so no PLC can take it for another item's.
- An id that is used again turns any pass still waiting under it into a fault. So does not being collected in time.
- A pass that the PLC must have withdrawn, or says that it has, is reported as spoiled, so that the record follows.
- Heartbeat and Online follow the inspection loop, not the server's threads.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from appliance.io import events
from appliance.records import Verdict
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.actuator import VERDICT_CODES
from appliance.stations.line.outputs.plc_timing import OLDEST_TRIGGER_S, PlcTiming, is_stamped, unwrapped
from firmware_io import plc_map
from firmware_io.plc_map import Command, ControlBlock, Error, Offline, State, StatusBlock

MAX_RESULTS = 32
MAX_RECENT = 256
HEARTBEAT_S = 0.1
HUNG_S = 0.5
RESTART_IDS = 3
"""So many ids in order after a fall show a restarted PLC, if it has had the time to count up to them."""
WATCHDOG_S = 0.5
"""A PLC withdraws its passes when it has seen no new Heartbeat for this long."""

UNHEARD = "the PLC's item id jumped, so its triggers did not reach the station: check the network and the PLC's program"
RESTARTED = "the PLC's item id did not rise: the PLC was restarted, or its counter has under 32 bits"
UNCOUNTED = "the PLC was silent, and its item id then began at 1: any parts that it saw before were not heard of"
SWAPPED = "the PLC's item id rose by 65536, so it sends its words the other way round: change output.word_order"
LANE_STOP = "the PLC has stopped the belt: clear the good lane, check the gate and the photo-eye, and press reset"
STALE = "the PLC sent an id that it has lately used or skipped: an old write came late, or the PLC was restarted"
REUSED = "the PLC used this id again before it had collected the result"
UNCOLLECTED = "the PLC did not collect the result before the gate: check the network, and ResultAck in its program"
UNWATCHED = "the PLC saw no heartbeat for 500 ms, and so withdrew its passes: the station, the link or the PLC stalled"
WITHDRAWN = "the PLC will not let this part through"
EDGES: dict[Command, events.OutputEvent] = {Command.RESET: events.Reset(), Command.ALARM_ACK: events.Acknowledge()}


@dataclass(slots=True)
class _Result:
    item: int
    triggered: float
    at_gate: float
    verdict: Verdict | None = None
    first_read: float | None = None
    values_mm: Sequence[float] = ()


@dataclass(frozen=True, slots=True)
class Habits:
    """How the PLC's program works. `delay_s` is the most that a trigger without a time can be late."""

    fire: bool = False
    delay_s: float = 0.0
    low_first: bool = False
    checks_job_zero: bool = True


class PlcHandshake:
    """`boot` differs from one start to the next."""

    def __init__(self, boot: int, belt: BeltSettings, habits: Habits, now: float) -> None:
        self.low_first = habits.low_first
        self.error = Error.NONE
        self.control = [0] * plc_map.CONTROL_WORDS
        self._boot = boot
        self._habits = habits
        self._budget = belt.budget_s
        self._tolerance = belt.tolerance_s
        self._period = belt.period_s
        self._on_belt = math.ceil(belt.gate_mm / belt.pitch_mm)
        self._oldest_write = max(self._on_belt, OLDEST_TRIGGER_S / belt.period_s)
        """In ids."""
        self._block = ControlBlock()
        self._timing = PlcTiming(belt.period_s, habits.delay_s, habits.fire, now)
        self._status = events.LineStatus()
        self._shown = -math.inf
        self._owed: deque[_Result] = deque()
        self._results: deque[_Result] = deque()
        self._collected: deque[_Result] = deque(maxlen=self._on_belt + 1)
        self._spoiled: list[events.OutputEvent] = []
        self._heartbeat = 0
        self._heartbeat_read = math.inf
        self._completed = False
        self._last_item: int | None = None
        self._highest = self._in_order = 0
        """The highest recent id. If lower ones came after it and were old writes, the count goes on from it."""
        self._highest_heard = now
        self._recent: deque[tuple[int, int]] = deque(maxlen=math.ceil(min(self._oldest_write, MAX_RECENT)))
        """The id and the TriggerTime of each."""
        self._hidden: dict[int, float] = {}
        """The last id that came while Trigger was already on, and when."""
        self._last_judged = now
        """The trigger time of the last part that was judged. Only its frame proves such a time."""
        self._job_asked: int | None = None

    def write(self, address: int, values: Sequence[int], now: float) -> list[events.OutputEvent]:
        self.control[address : address + len(values)] = values
        before = self._block.bits
        block = ControlBlock.of(self.control, self.low_first)
        self._block = block
        rising = block.bits & ~before
        self._timing.writes.hear(now, *self._activity())
        if address <= plc_map.CLOCK_ADDRESS and address + len(values) == plc_map.CONTROL_WORDS and block.clock_ms:
            self._timing.hear_clock(block.clock_ms, now)
        if before & block.bits & Command.TRIGGER and block.item not in (0, self._last_item):
            self._hidden = {block.item: self._hidden.get(block.item, now)}
        if before == block.bits:
            return []
        found: list[events.OutputEvent] = []
        if (before ^ block.bits) & (Command.BIN_FULL | Command.LANE_STOP):
            stopped = LANE_STOP if block.bits & Command.LANE_STOP else ""
            found.append(events.OutputState("", stopped, bool(block.bits & Command.BIN_FULL)))
        if rising:
            found += [event for bit, event in EDGES.items() if rising & bit]
            if rising & Command.RESET:
                self.error = Error.NONE
            if rising & Command.RESULT_ACK and self._results:
                self._collect(now)
            if rising & Command.JOB_EXECUTE:
                self._job_asked = block.job
                found.append(events.JobChange(block.job))
            if rising & Command.TRIGGER:
                found += self._trigger(block, now)
        return found

    def withdraw(self, words: Sequence[int]) -> list[events.OutputEvent]:
        """The PLC wrote WithdrawId."""
        item = plc_map.id_of(words, self.low_first)
        return [events.Spoiled(item, WITHDRAWN)] if item else []

    def poll(self, now: float) -> StatusBlock:
        """The PLC reads the status block."""
        reads = self._timing.reads
        reads.hear(now, *self._activity())
        status = self.status(now)
        if status.verdict and self._results[0].first_read is None:
            self._results[0].first_read = now
        if reads.cyclic and now - self._heartbeat_read > WATCHDOG_S + HEARTBEAT_S:
            for result in self._collected:
                if result.at_gate > self._heartbeat_read + WATCHDOG_S:
                    self._spoil(result, UNWATCHED)
        if status.heartbeat != self._heartbeat:
            self._heartbeat = status.heartbeat
            self._heartbeat_read = now
        return status

    def dimensions(self) -> list[int]:
        """The dimensions block. A fault has no values, since its picture may be another part's."""
        result = self._current
        if result is None:
            return plc_map.dimension_words(0, (), self.low_first)
        values_mm = () if result.verdict is Verdict.FAULT else result.values_mm
        return plc_map.dimension_words(result.item, values_mm, self.low_first)

    def status(self, now: float) -> StatusBlock:
        asked = self._block.bits
        status = self._status
        offline = self._offline(now)
        result = self._current
        executing = bool(asked & Command.JOB_EXECUTE)
        triggered = bool(asked & Command.TRIGGER)
        flags = (
            State.ONLINE * (not offline),
            State.TRIGGER_READY * (not offline and bool(asked & Command.TRIGGER_ENABLE) and not triggered),
            State.TRIGGER_ACK * triggered,
            State.BUSY * bool(self._owed),
            State.RESULT_VALID * (result is not None),
            State.PASS * (result is not None and result.verdict is Verdict.PASS),
            State.COMPLETED * self._completed,
            State.RUN * (status.run and self._shown > -math.inf),  # Until the first `show`, an alarm may be latched.
            State.BUZZER * status.buzzer,
            State.JOB_DONE * (executing and status.refused_job is None and status.job == self._job_asked),
            State.JOB_FAILED * (executing and status.refused_job == self._job_asked),
        )
        return StatusBlock(
            bits=sum(flags),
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

    def act(self, tag: int, verdict: Verdict, values_mm: Sequence[float] = ()) -> None:
        """On an overrun the oldest result that is not yet shown is dropped: its part is the most likely to be gone."""
        result = self._owed.popleft()
        result.verdict = result.verdict or (verdict if result.item == tag else Verdict.FAULT)
        if verdict is not Verdict.FAULT:
            self._last_judged = result.triggered
        result.values_mm = values_mm
        self._results.append(result)
        self._completed = not self._completed
        if len(self._results) > MAX_RESULTS:
            self._spoil(self._results[1], UNCOLLECTED)
            del self._results[1]
            self.error = Error.OVERRUN

    def show(self, status: events.LineStatus, now: float) -> list[events.OutputEvent]:
        """Gives the passes that have been lost since the last call."""
        if self._shown > -math.inf and (not status.run or self._block.bits & Command.LANE_STOP):
            for result in self._collected:
                if result.at_gate > self._shown:  # It waits on a stopped belt.
                    result.at_gate += now - self._shown
        self._status = status
        self._shown = now
        for result in self._results:
            if now > result.at_gate:
                self._spoil(result, UNCOLLECTED)
        return self._take_spoiled()

    def before_gate(self, tag: int, now: float) -> bool:
        """A PLC keeps its passes until its watchdog trips, and is taken to run its belt at top speed."""
        held = not self._status.run or self._block.bits & Command.LANE_STOP
        lost_from = now if held else now + WATCHDOG_S - HEARTBEAT_S
        waiting = any(result.item == tag for result in self._results)
        return waiting or any(result.item == tag and result.at_gate > lost_from for result in self._collected)

    def make_safe(self) -> None:
        self._status = events.LineStatus(self._status.job, "stopping", ("the station has stopped",))
        for result in (*self._owed, *self._results):
            result.verdict = Verdict.FAULT

    @property
    def _current(self) -> _Result | None:
        return self._results[0] if self._results and not self._block.bits & Command.RESULT_ACK else None

    def _offline(self, now: float) -> Offline:
        if self._block.bits & Command.SET_OFFLINE:
            return Offline.BY_PLC
        if self._status.refused_job is not None:
            return Offline.NO_SUCH_JOB
        if self._status.fault_reason:
            return Offline.TROUBLE
        return Offline.HUNG if now - self._shown > HUNG_S else Offline.NO

    def _activity(self) -> tuple[bool, bool]:
        """Whether Trigger is on, and whether nothing at all is under way."""
        triggered = bool(self._block.bits & Command.TRIGGER)
        return triggered, not (triggered or self._owed or self._results)

    def _collect(self, now: float) -> None:
        """ResultAck answers the read that showed the result, so it times the link both ways."""
        result = self._results.popleft()
        self._collected.append(result)
        if result.first_read is None:
            self._spoil(result, UNCOLLECTED)
        else:
            self._timing.round_trip(now - result.first_read)

    def _spoil(self, result: _Result, reason: str) -> None:
        if result.verdict in (Verdict.PASS, None):
            result.verdict = Verdict.FAULT
            self._spoiled.append(events.Spoiled(result.item, reason))

    def _take_spoiled(self) -> list[events.OutputEvent]:
        spoiled = self._spoiled
        self._spoiled = []
        return spoiled

    def _trigger(self, block: ControlBlock, now: float) -> list[events.OutputEvent]:
        last = self._last_item
        item = block.item or (last or 0) % 0xFFFFFFFF + 1
        at, leeway, slip = self._timing.trigger(block, now, self._hidden.pop(block.item, now))
        stamped = is_stamped(block)
        fresh = stamped and leeway < self._tolerance and self._is_newest(block)
        highest = self._highest
        restarted = item == 1 and highest - item > self._on_belt
        stale = not (fresh or restarted) and 0 <= highest - item <= self._oldest_write
        for result in (*self._owed, *self._results):
            if result.item == item:
                self._spoil(result, REUSED)
        found = self._take_spoiled()
        swapped = last is not None and item - last == 1 << 16
        if swapped:
            found.append(events.Missed(None, self._last_judged, SWAPPED))
        elif item != (last or 0) % 0xFFFFFFFF + 1:
            found += self._missed(item)
        elif last is None and self._timing.reads.interrupted:
            found.append(events.Missed(0, self._last_judged, UNCOUNTED))
        if fault_reason := SWAPPED if swapped else self._fault_reason(block):
            self.error = Error.TRIGGER_REFUSED
        self._in_order = self._in_order + 1 if item - 1 == last else 0
        counted_anew = self._in_order >= RESTART_IDS and (not stale or item <= self._most_since_restart(now))
        if item > highest or restarted or counted_anew:
            self._highest = item
            self._highest_heard = now
        self._last_item = item
        self._recent.append((item, block.trigger_ms))
        self._owed.append(_Result(item, at - slip, at + leeway + self._budget))
        reason = STALE if stale else fault_reason
        queued = last is None and not self._timing.reads.cyclic  # A PLC that has been seen idle has none waiting.
        return [*found, events.Trigger(item, at, at + leeway, self._habits.fire, reason, slip, stale, stamped, queued)]

    def _most_since_restart(self, now: float) -> float:
        """The id that a PLC can have reached if it restarted after the highest. Old writes come in order too."""
        return (now - self._highest_heard) / self._period + self._on_belt + RESTART_IDS

    def _is_newest(self, block: ControlBlock) -> bool:
        """An old write is stamped no later than the triggers that overtook it, or than its own first copy."""
        return all(unwrapped(block.trigger_ms - stamp) > 0 for _, stamp in self._recent)

    def _missed(self, item: int) -> list[events.OutputEvent]:
        """This id does not follow the last. Only ids above all recent ones are surely not on record yet."""
        last = self._last_item
        if last is None:
            return [events.Missed.between(None, item - 1, self._last_judged, UNHEARD)]
        heard = max((one for one, _ in self._recent if one - item <= self._oldest_write), default=last)
        if item == self._highest + 1 == heard + 1:
            return []
        self.error = Error.TRIGGERS_LOST
        return [events.Missed.between(heard, item - 1, self._last_judged, UNHEARD if item > last else RESTARTED)]

    def _fault_reason(self, block: ControlBlock) -> str:
        job = self._status.job if self._job_asked is None else self._job_asked
        if block.bits & Command.SET_OFFLINE or not block.bits & Command.TRIGGER_ENABLE:
            return "the PLC triggered with TriggerEnable off or SetOffline on"
        if block.job == job or not (block.job or self._habits.checks_job_zero):
            return ""
        cure = "raise JobExecute" if block.job else "keep Job set, or see output.without_job_check"
        return f"the PLC wants job {block.job}, and job {job} is in force: {cure}"
