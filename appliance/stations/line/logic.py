"""A line station's decisions: events and a time in, actions out.

- An item is judged by the job that was in force at its trigger.
- A pass leaves only while no interlock withholds it, and only through the challenge, which keeps its samples back.
- Alarms latch, and hold the belt until they are reset. A fault reason only faults items, and clears by itself.
- The line is not ready while part after part faults. A gap in the feed ends that, since a PLC may feed only when ready.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from pydantic import Field

from appliance.io import events
from appliance.records import MAIN_CAMERA, Frame, InspectionResult, Result, Verdict, of_camera
from appliance.settings import Settings
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.cameras import Camera, Cameras, Part
from appliance.stations.line.pairing import STARTING, PairingState

PAUSE_S = 0.5
FAULTS_IN_A_ROW = 5
MAX_SPACING_S = 10
BIN_FULL = "the reject bin is full: empty it and press reset"
IN_A_ROW = "too many rejects in a row: look at the last verdicts' reasons, then press reset"
REAL_CAMERA = "the bundle was trained on simulated data, and this camera is real: train one on this camera's frames"
STALLED = "the detector has stalled: the box is overloaded, or the station must be restarted"


class AlarmSettings(Settings):
    rejects_in_a_row: int | None = Field(default=50, ge=1, description="faults count too; null turns the alarm off")


@dataclass(frozen=True, slots=True)
class Fire:
    camera: str = MAIN_CAMERA


@dataclass(frozen=True, slots=True)
class Expose:
    """Give the camera this job's exposure."""

    job: int
    camera: str = MAIN_CAMERA


@dataclass(frozen=True, slots=True)
class Inspect:
    """Judge these pixels, and answer with `Inspected`. One is outstanding at a time."""

    item: int
    job: int
    pixels: np.ndarray
    simulated: bool
    camera: str = MAIN_CAMERA


@dataclass(frozen=True, slots=True)
class Settle:
    """Act on a verdict, and record it. `by_camera` has each camera's own result."""

    result: Result
    tag: int
    job: int
    triggered: float
    frame: int | None
    sample: str = ""
    by_camera: Mapping[str, InspectionResult] = field(default_factory=dict)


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


@dataclass(frozen=True, slots=True)
class Remember:
    """Store this, and give it to the next line that starts."""

    camera: str
    memory: PairingState


Action = Fire | Expose | Inspect | Settle | Withdraw | RecordGap | Note | Remember


class SampleMarker(Protocol):
    """What a line asks of the challenge test."""

    def take(self, job: int, triggered: float, inspection: InspectionResult) -> tuple[str, InspectionResult]:
        """The sample that an item is, if any, and the result to act on."""


class Line:
    """`withheld(item)` gives the reason why an interlock withholds that item's pass, if there is one.

    The bundles of `simulated_jobs` have only seen simulated data. `shadowed_jobs` have no live bundle, so their faults
    raise no alarm.
    """

    def __init__(
        self,
        belt: BeltSettings,
        alarms: AlarmSettings,
        jobs: Collection[int],
        job: int,
        withheld: Callable[[int], str | None],
        cameras: Sequence[Camera] = (Camera(),),
        measures_travel: bool = False,
        simulated_jobs: Collection[int] = (),
        shadowed_jobs: Collection[int] = (),
        challenge: SampleMarker | None = None,
    ) -> None:
        self._cameras = Cameras(belt, cameras, measures_travel)
        self._memories = {camera.name: camera.memory for camera in cameras}
        self._has_run_before = any(self._memories.values())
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
        self._states = {camera.name: events.CameraState(STARTING) for camera in cameras}
        self._panel = events.OutputState(STARTING)
        self._alarms: list[str] = []
        self._buzzer = False
        self._in_a_row = 0
        self._inspecting_since: float | None = None
        self._inspect_s = 0.0
        self._actions: list[Action] = []
        self._exposed: dict[str, int] = {}
        self._turned: float | None = None
        self.status = events.LineStatus(job, STARTING)

    @property
    def job(self) -> int:
        return self._job

    @property
    def next_item(self) -> int:
        return self._cameras.first.last_number + 1

    @property
    def alarm_cause(self) -> str:
        """A cause that a reset cannot end."""
        return BIN_FULL if self._panel.bin_full else ""

    @property
    def newest_open(self) -> int | None:
        """The number of the newest item that has no verdict yet."""
        return self._cameras.first.newest_open

    def camera_is_real(self, camera: str) -> bool:
        state = self._states[camera]
        return not (state.fault_reason or state.simulated)

    def configure(
        self, alarms: AlarmSettings, jobs: Collection[int], simulated: Collection[int], shadowed: Collection[int]
    ) -> None:
        self._limit = alarms.rejects_in_a_row
        self._jobs = jobs
        self._simulated_jobs = simulated
        self._shadowed_jobs = shadowed

    @property
    def inspecting(self) -> bool:
        return self._inspecting_since is not None

    def inspecting_for(self, now: float) -> float:
        """How long the detector has been at its present frame."""
        return 0 if self._inspecting_since is None else now - self._inspecting_since

    def handle(self, event: events.Event, now: float, camera: str = MAIN_CAMERA) -> None:
        """`camera` is the one that a frame, a camera's state or a result is from."""
        tracker = self._cameras.trackers[camera]
        match event:
            case events.Trigger():
                self._trigger(event, now)
            case events.Reached():
                self._cameras.reached(event)
            case Frame() | events.BadFrame():
                tracker.frame(event, now, self._states[camera].simulated)
            case events.Inspected():
                self._inspect_s = self.inspecting_for(now)
                self._inspecting_since = None
                tracker.inspected(event.item, event.inspection)
            case events.Missed() if event.count != 0 or self._has_run_before:
                self._actions.append(RecordGap(self._cameras.skip(event, now), event.since, event.reason))
            case events.Spoiled():
                self._spoil(event)
            case events.CameraState():
                self._states[camera] = event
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
        return f"changed to job {number}"

    def latch(self, alarm: str) -> None:
        if alarm not in self._alarms:
            self._alarms.append(alarm)
            self._buzzer = True
            self._note("alarm", alarm)

    def advance(self, now: float) -> list[Action]:
        """What to do about the events handled so far, and about the time that has passed."""
        before = self._turned
        self._turned = now
        if before is not None and now - before > PAUSE_S:
            self._note("pause", f"the station did not run for {now - before:.1f} s: it was paused, or starved of CPU")
        for camera in self._states:
            self._expose(camera)
            self._cameras.trackers[camera].hold(bool(self._alarms or self._panel.stopped), now)
        if self._inspecting_since is None and (work := self._cameras.take_work(now, self._inspect_s)):
            camera, item, pixels = work
            self._inspecting_since = now
            self._actions.append(Inspect(item.number, item.job, pixels, item.simulated, camera))
        for part in self._cameras.settle(now):
            self._settle(part, now)
        for camera in self._states:
            self._collect(camera)
        self._update_status(now)
        actions = self._actions
        self._actions = []
        return actions

    def finish(self, now: float) -> list[Action]:
        """Fault whatever is still in flight, so that a clean stop leaves no item without a record."""
        for tracker in self._cameras.trackers.values():
            tracker.spoil_all("the station was stopped")
        return self.advance(now)

    def _expose(self, camera: str) -> None:
        """A camera further down the belt keeps a job's exposure until that job's last part has gone by."""
        next_job = self._cameras.trackers[camera].next_job
        job = self._job if next_job is None else next_job
        if self._exposed.get(camera) != job:
            self._exposed[camera] = job
            self._actions.append(Expose(job, camera))

    def _collect(self, camera: str) -> None:
        """What its tracker has to report and to store."""
        tracker = self._cameras.trackers[camera]
        while tracker.pairing.remarks:
            self._note("frame", of_camera(camera, tracker.pairing.remarks.pop(0)))
        memory = tracker.memory
        if memory is not None and memory != self._memories[camera]:
            self._memories[camera] = memory
            self._actions.append(Remember(camera, memory))

    def _trigger(self, trigger: events.Trigger, now: float) -> None:
        spacing = min(now - self._last_trigger, MAX_SPACING_S)
        self._last_trigger = now
        self._feed_ends = now + max(self._gap, 1.5 * spacing)
        if fault_reason := self._job_fault_reason():
            trigger = replace(trigger, fault_reason=trigger.fault_reason or fault_reason)
        for camera in self._cameras.trigger(trigger, self._job, now):
            self._expose(camera)
            self._actions.append(Fire(camera))

    def _spoil(self, event: events.Spoiled) -> None:
        part = self._cameras.spoil(event.tag, event.reason)
        if part is None or part.inspection.verdict is Verdict.FAULT:
            return
        item = part.first
        passed = part.inspection.verdict is Verdict.PASS
        text = f"item {item.number} (id {item.tag}) goes to the reject bin: {event.reason}"
        self._note("withdrawn" if passed else "spoiled", text)
        if passed:
            part.inspection = InspectionResult.fault(f"withdrawn: {event.reason}")
            self._actions.append(Withdraw(item.number, part.inspection.reason))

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

    def _settle(self, part: Part, now: float) -> None:
        item = part.first
        sample = ""
        if self._challenge is not None:
            sample, part.inspection = self._challenge.take(item.job, item.triggered, part.inspection)
        if part.inspection.verdict is Verdict.PASS and (withheld := self._withheld(item.number)):
            part.inspection = InspectionResult.fault(withheld)
        received = [each.received for each in part.items.values() if each.received is not None]
        frames = {
            name: each.frame_id for name, each in part.items.items() if each.frame_id is not None and each is not item
        }
        result = Result(item.number, part.inspection, 1000 * (now - max(received)) if received else None, frames)
        by_camera = {name: each.inspection for name, each in part.items.items() if each.inspection}
        self._actions.append(Settle(result, item.tag, item.job, item.triggered, item.frame_id, sample, by_camera))
        if sample or item.job in self._shadowed_jobs:
            return
        faulted = part.inspection.verdict is Verdict.FAULT
        self._faults_in_a_row = self._faults_in_a_row + 1 if faulted else 0
        if self._faults_in_a_row % FAULTS_IN_A_ROW == 0:  # Not at each, as a reason may hold a figure that varies.
            self._last_fault = part.inspection.reason
        self._in_a_row = 0 if part.inspection.verdict is Verdict.PASS else self._in_a_row + 1
        if self._limit is not None and self._in_a_row >= self._limit:
            self.latch(IN_A_ROW)

    def _camera_fault_reason(self) -> str:
        for camera, state in self._states.items():
            if state.fault_reason:
                return STARTING if state.fault_reason == STARTING else of_camera(camera, state.fault_reason)
        return ""

    def _pairing_fault_reason(self, now: float) -> str:
        for camera, tracker in self._cameras.trackers.items():
            if fault_reason := tracker.pairing.fault_reason(now):
                return STARTING if fault_reason == STARTING else of_camera(camera, fault_reason)
        return ""

    def _has_real_cameras(self) -> bool:
        return not any(state.simulated for state in self._states.values())

    def _update_status(self, now: float) -> None:
        fault_reason = (
            self._panel.fault_reason
            or self._camera_fault_reason()
            or self._job_fault_reason()
            or (REAL_CAMERA if self._job in self._simulated_jobs and self._has_real_cameras() else "")
            or (STALLED if self.inspecting_for(now) > self._budget else "")
            or self._withheld(self.next_item)
            or self._pairing_fault_reason(now)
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
