"""A line station's decisions: events and a time in, actions out.

- An item is judged by the job that was in force at its trigger.
- A pass leaves only while no interlock withholds it, and only through the challenge, which keeps its samples back.
- Alarms latch, and hold the belt until they are reset. A fault reason only faults items, and clears by itself.
- The line is not ready while part after part faults. A gap in the feed ends that, since a PLC may feed only when ready.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from pydantic import Field

from appliance.io import events
from appliance.records import Frame, InspectionResult, Result, Verdict
from appliance.settings import Settings
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.item import Item
from appliance.stations.line.pairing import PairingState
from appliance.stations.line.tracker import Tracker

PAUSE_S = 0.5
FAULTS_IN_A_ROW = 5
MAX_SPACING_S = 10
BIN_FULL = "the reject bin is full: empty it and press reset"
IN_A_ROW = "too many rejects in a row: look at the last verdicts' reasons, then press reset"
STARTING = "the camera or the output is not connected yet"
REAL_CAMERA = "the bundle was trained on simulated data, and this camera is real: train one on this camera's frames"
STALLED = "the detector has stalled: the box is overloaded, or the station must be restarted"


class AlarmSettings(Settings):
    rejects_in_a_row: int | None = Field(default=50, ge=1, description="faults count too; null turns the alarm off")


@dataclass(frozen=True, slots=True)
class Fire:
    """Fire the camera."""


@dataclass(frozen=True, slots=True)
class Expose:
    """Give the camera this job's exposure."""

    job: int


@dataclass(frozen=True, slots=True)
class Inspect:
    """Judge these pixels, and answer with `Judged`. One is outstanding at a time."""

    item: int
    job: int
    pixels: np.ndarray
    simulated: bool


@dataclass(frozen=True, slots=True)
class Settle:
    """Act on a verdict, and record it."""

    result: Result
    tag: int
    job: int
    triggered: float
    frame: int | None
    sample: str = ""


@dataclass(frozen=True, slots=True)
class Withdraw:
    """This item's pass has been recorded, and its part goes to the reject bin after all."""

    item: int
    reason: str


@dataclass(frozen=True, slots=True)
class RecordGap:
    """Record that these items, or an unknown number if there are none, went by unheard."""

    items: range
    since: float
    reason: str


@dataclass(frozen=True, slots=True)
class Note:
    """Something for the log and the audit trail."""

    kind: str
    text: str


Action = Fire | Expose | Inspect | Settle | Withdraw | RecordGap | Note | PairingState
"""A `PairingState` is to be stored, and given to the next line that starts."""


class SampleMarker(Protocol):
    """What a line asks of the challenge test."""

    def take(self, job: int, triggered: float, inspection: InspectionResult) -> tuple[str, InspectionResult]:
        """The sample that an item is, if any, and the result to act on."""


class Line:
    """`withheld(item)` gives the reason why an interlock withholds that item's pass, if there is one.

    A camera that is not `wired` to the trigger is fired for every part, whatever the output says. The bundles of
    `simulated_jobs` have only seen simulated data. `shadowed_jobs` have no live bundle, so their faults raise no alarm.
    """

    def __init__(
        self,
        belt: BeltSettings,
        alarms: AlarmSettings,
        jobs: Collection[int],
        job: int,
        withheld: Callable[[int], str | None],
        has_identity: bool = True,
        wired: bool = True,
        simulated_jobs: Collection[int] = (),
        shadowed_jobs: Collection[int] = (),
        challenge: SampleMarker | None = None,
        camera_delay_s: float = 0,
        memory: PairingState | None = None,
    ) -> None:
        self._tracker = Tracker(belt, has_identity, camera_delay_s, memory)
        self._memory = memory
        self._gap = belt.gap_s
        self._faults_in_a_row = 0
        self._last_fault = ""
        self._last_trigger = self._feed_ends = -math.inf
        self._budget = belt.budget_s
        self._job = job
        self._challenge = challenge
        self.configure(alarms, jobs, simulated_jobs, shadowed_jobs)
        self._refused_job: int | None = None
        self._withheld = withheld
        self._wired = wired and has_identity
        self._camera = events.CameraState(STARTING)
        self._panel = events.OutputState(STARTING)
        self._alarms: list[str] = []
        self._buzzer = False
        self._in_a_row = 0
        self._inspecting_since: float | None = None
        self._inspect_s = 0.0
        self._actions: list[Action] = [Expose(job)]
        self._turned: float | None = None
        self.status = events.LineStatus(job, STARTING)

    @property
    def job(self) -> int:
        return self._job

    @property
    def next_item(self) -> int:
        return self._tracker.last_number + 1

    @property
    def alarm_cause(self) -> str:
        """A cause that a reset cannot end."""
        return BIN_FULL if self._panel.bin_full else ""

    @property
    def newest_open(self) -> int | None:
        """The number of the newest item that has no verdict yet."""
        return self._tracker.newest_open

    @property
    def camera_is_real(self) -> bool:
        return not (self._camera.fault_reason or self._camera.simulated)

    def configure(
        self, alarms: AlarmSettings, jobs: Collection[int], simulated: Collection[int], shadowed: Collection[int]
    ) -> None:
        self._limit = alarms.rejects_in_a_row
        self._jobs = jobs
        self._simulated_jobs = simulated
        self._shadowed_jobs = shadowed

    def inspecting_for(self, now: float) -> float:
        """How long the detector has been at its present frame."""
        return 0 if self._inspecting_since is None else now - self._inspecting_since

    def handle(self, event: events.Event, now: float) -> None:
        tracker = self._tracker
        match event:
            case events.Trigger():
                self._trigger(event, now)
            case Frame() | events.BadFrame():
                tracker.frame(event, now, self._camera.simulated)
            case events.Inspected():
                self._inspect_s = self.inspecting_for(now)
                self._inspecting_since = None
                tracker.inspected(event.item, event.inspection)
            case events.Missed():
                self._actions.append(RecordGap(tracker.skip(event, now), event.since, event.reason))
            case events.Spoiled():
                self._spoil(event)
            case events.CameraState():
                self._camera = event
                tracker.pairing.camera(event.fault_reason, now)
            case events.OutputState():
                self._watch(event)
            case events.JobChange():
                self._change_job(event)
            case events.Acknowledge():
                self._note("acknowledge", self.acknowledge())
            case events.Reset():
                self._note("reset", self.reset())

    def acknowledge(self) -> str:
        self._buzzer = False
        return "the alarms were acknowledged"

    def reset(self) -> str:
        self._alarms = [BIN_FULL] if self._panel.bin_full else []
        self._buzzer = False
        self._in_a_row = 0
        return "the line was reset"

    def take_job(self, number: int) -> str:
        self._job = number
        self._refused_job = None
        self._actions.append(Expose(number))
        return f"changed to job {number}"

    def latch(self, alarm: str) -> None:
        if alarm not in self._alarms:
            self._alarms.append(alarm)
            self._buzzer = True
            self._note("alarm", alarm)

    def advance(self, now: float) -> list[Action]:
        """What to do about the events handled so far, and about the time that has passed."""
        tracker = self._tracker
        before = self._turned
        self._turned = now
        if before is not None and now - before > PAUSE_S:
            self._note("pause", f"the station did not run for {now - before:.1f} s: it was paused, or starved of CPU")
        if self._inspecting_since is None and (work := tracker.take_work(now, self._inspect_s)):
            item, pixels = work
            self._inspecting_since = now
            self._actions.append(Inspect(item.number, item.job, pixels, item.simulated))
        for item in tracker.settle(now):
            self._settle(item, now)
        pairing = tracker.pairing
        while pairing.remarks:
            self._note("frame", pairing.remarks.pop(0))
        memory = tracker.memory
        if memory is not None and memory is not self._memory and memory != self._memory:
            self._memory = memory
            self._actions.append(memory)
        self._update_status(now)
        actions = self._actions
        self._actions = []
        return actions

    def finish(self, now: float) -> list[Action]:
        """Fault whatever is still in flight, so that a clean stop leaves no item without a record."""
        self._tracker.spoil_all("the station was stopped")
        return self.advance(now)

    def _trigger(self, trigger: events.Trigger, now: float) -> None:
        spacing = min(now - self._last_trigger, MAX_SPACING_S)
        self._last_trigger = now
        self._feed_ends = now + max(self._gap, 1.5 * spacing)
        if fault_reason := self._job_fault_reason():
            trigger = replace(trigger, fault_reason=trigger.fault_reason or fault_reason)
        if self._tracker.trigger(trigger if self._wired else replace(trigger, fire=True), self._job, now):
            self._actions.append(Fire())

    def _spoil(self, event: events.Spoiled) -> None:
        item = self._tracker.find(event.tag)
        if item is None:
            return
        item.fault(event.reason)
        if item.inspection is None or item.inspection.verdict is Verdict.FAULT:
            return
        passed = item.inspection.verdict is Verdict.PASS
        text = f"item {item.number} (id {item.tag}) goes to the reject bin: {event.reason}"
        self._note("withdrawn" if passed else "spoiled", text)
        if passed:
            item.inspection = InspectionResult.fault(f"withdrawn: {event.reason}")
            self._actions.append(Withdraw(item.number, item.inspection.reason))

    def _watch(self, panel: events.OutputState) -> None:
        if panel.stopped and panel.stopped != self._panel.stopped:
            self._buzzer = True
            self._note("alarm", panel.stopped)
        self._panel = panel
        if panel.bin_full:
            self.latch(BIN_FULL)

    def _change_job(self, change: events.JobChange) -> None:
        """After a refusal nothing passes: the old job would judge the new product."""
        if change.number in self._jobs:
            self._note("job", self.take_job(change.number))
        else:
            self._refused_job = change.number

    def _job_fault_reason(self) -> str:
        if self._refused_job is None:
            return ""
        return f"job {self._refused_job} was asked for, and the station file has no such job: add it under `jobs`"

    def _settle(self, item: Item, now: float) -> None:
        assert item.inspection is not None
        sample = ""
        if self._challenge is not None:
            sample, item.inspection = self._challenge.take(item.job, item.triggered, item.inspection)
        if item.inspection.verdict is Verdict.PASS and (reason := self._withheld(item.number)):
            item.inspection = InspectionResult.fault(reason)
        latency_ms = None if item.received is None else 1000 * (now - item.received)
        result = Result(item.number, item.inspection, latency_ms)
        self._actions.append(Settle(result, item.tag, item.job, item.triggered, item.frame_id, sample))
        if sample or item.job in self._shadowed_jobs:
            return
        faulted = item.inspection.verdict is Verdict.FAULT
        self._faults_in_a_row = self._faults_in_a_row + 1 if faulted else 0
        if self._faults_in_a_row % FAULTS_IN_A_ROW == 0:  # Not at each, as a reason may hold a figure that varies.
            self._last_fault = item.inspection.reason
        self._in_a_row = 0 if item.inspection.verdict is Verdict.PASS else self._in_a_row + 1
        if self._limit is not None and self._in_a_row >= self._limit:
            self.latch(IN_A_ROW)

    def _update_status(self, now: float) -> None:
        fault_reason = (
            self._panel.fault_reason
            or self._camera.fault_reason
            or self._job_fault_reason()
            or (REAL_CAMERA if self._job in self._simulated_jobs and not self._camera.simulated else "")
            or (STALLED if self.inspecting_for(now) > self._budget else "")
            or self._withheld(self.next_item)
            or self._tracker.pairing.fault_reason(now)
            or (self._last_fault if self._faults_in_a_row >= FAULTS_IN_A_ROW and now < self._feed_ends else "")
        )
        if fault_reason not in (self.status.fault_reason, STARTING):
            self._note("trouble" if fault_reason else "ready", fault_reason or "the station can pass parts")
        alarms = tuple(self._alarms)
        stopped = self._panel.stopped
        buzzer = self._buzzer and bool(alarms or stopped)
        self.status = events.LineStatus(self._job, fault_reason, alarms, stopped, buzzer, self._refused_job)

    def _note(self, kind: str, text: str) -> None:
        self._actions.append(Note(kind, text))
