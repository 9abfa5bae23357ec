"""The belt and the parts on it, in exact virtual time. No I/O and no clock.

- Where a part ends depends only on the physical gate and on the operator, never on what anyone meant.
- The belt does not wait. It moves while the device's run output is on, and coasts a little when that goes off.
- Nothing is polled: time jumps from one edge, timer or step of the device to the next.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from appliance.records import MAIN_CAMERA, Verdict
from appliance.sim.line.device import LineDevice, LineLayout

EPSILON_MM = 1e-6
Action = Callable[[], None]


class End(StrEnum):
    GOOD_BIN = "good bin"
    REJECT_BIN = "reject bin"
    REMOVED = "removed by the operator"


@dataclass(slots=True)
class BeltPart:
    """Ground truth. `nose_mm` is the belt's travel when the part reaches the photo-eye."""

    number: int
    nose_mm: float
    fault: str | None = None
    triggered: float | None = None
    tags: list[int] = field(default_factory=list)
    frames: dict[int, float] = field(default_factory=dict)
    """The ids of its own whole pictures that were sent, and when."""
    further_frames: dict[str, dict[int, float]] = field(default_factory=dict)
    """The same for each further camera."""
    verdict: Verdict | None = None
    verdict_seen: float | None = None
    gate_commanded: bool = False
    nose_through: bool = False
    at_lane_sensor: list[float] = field(default_factory=list)
    """When its nose, and then its tail, came to the good-lane sensor."""
    end: End | None = None
    ended: float | None = None

    def frames_of(self, camera: str) -> dict[int, float]:
        return self.frames if camera == MAIN_CAMERA else self.further_frames.setdefault(camera, {})


Expose = Callable[[BeltPart, str | None], None]
"""Fires one camera, or with no name the trigger wire from the photo-eye."""


class Belt:
    """The device's `Terminals`."""

    def __init__(self, layout: LineLayout, device: LineDevice, expose: Expose, now: float) -> None:
        self.layout = layout
        self.now = now
        self.eye = self.lane = self.bin_full = self.acknowledge = self.reset = False
        self.travel_mm = 0.0
        self.pace = 1.0
        """The share of its top speed at which the belt runs."""
        self.gate_stuck = False
        self.started: float | None = None
        self.stopped: float | None = now
        self.stops: list[tuple[float, float]] = []
        """Each time that the belt was stopped, and when it was started again."""
        self.parts_on_belt = 0
        self._device = device
        self._expose = expose
        self._device_due = now
        self._marks: list[tuple[float, int, Action]] = []
        self._timers: list[tuple[float, int, Action]] = []
        self._order = itertools.count()
        self._run = self._gate = self._gate_before = False
        self._gate_moved = -math.inf
        self._halt_mm = 0.0
        self._in_eye = 0
        self.at_eye: BeltPart | None = None
        self._in_lane: dict[int, BeltPart] = {}
        self._at_lane_sensor: set[int] = set()
        self._by_tag: dict[int, BeltPart] = {}

    @property
    def at_speed(self) -> bool:
        return self._run and self.pace == 1

    def trigger(self, tag: int | None, fire: bool = True) -> None:
        part = self.at_eye
        if part is None:
            return
        if part.triggered is None:
            part.triggered = self.now
        if tag is not None:
            part.tags.append(tag)
            self._by_tag[tag] = part
        if fire:
            self._expose(part, None)

    def fire(self, camera: str = MAIN_CAMERA) -> None:
        """The camera was fired by software, and sees whichever part came last."""
        if self.at_eye is not None:
            self._expose(self.at_eye, camera)

    def drive(self, gate: bool, run: bool) -> None:
        if gate != self._gate:
            self._gate_before = self._gate_position()
            self._gate = gate
            self._gate_moved = self.now
        if run != self._run:
            self._run = run
            if self.stopped is not None:
                self.stops.append((self.stopped, self.now))
            self._halt_mm = math.inf if run else self.travel_mm + self.layout.coast_mm
            self.stopped = None if run else self.now
            if self.started is None:
                self.started = self.now

    def verdict(self, tag: int, verdict: Verdict, seen: float) -> None:
        part = self._by_tag.pop(tag, None)
        if part is not None and part.verdict is None and part.end is None:
            part.verdict = verdict
            part.verdict_seen = seen

    def at(self, travel_mm: float, action: Action) -> None:
        heapq.heappush(self._marks, (travel_mm, next(self._order), action))

    def after(self, seconds: float, action: Action) -> None:
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), action))

    def put(self, part: BeltPart, seen: tuple[tuple[float, float], ...] = ((0, 1),)) -> None:
        """Lay a part on the belt. `seen` are the stretches of its length at which the photo-eye notices it."""
        nose = part.nose_mm
        length = self.layout.part_mm
        self.parts_on_belt += 1
        self.at(nose, partial(self._reach_eye, part))
        for start, end in seen:
            self.at(nose + start * length, partial(self._shade_eye, 1))
            self.at(nose + end * length, partial(self._shade_eye, -1))

    def clear_lane(self) -> None:
        """The operator takes out everything between the gate and the good bin."""
        for part in list(self._in_lane.values()):
            self._finish(part, End.REMOVED)
        self._at_lane_sensor.clear()
        self.lane = False

    def due(self) -> float:
        """When something next happens."""
        timer = self._timers[0][0] if self._timers else math.inf
        speed = self.layout.speed_mm_s * self.pace
        mark_mm = min(self._marks[0][0] if self._marks else math.inf, self._halt_mm)
        moving = self.travel_mm < self._halt_mm
        reached = self.now + max(mark_mm - self.travel_mm, 0) / speed if moving else math.inf
        return min(self._device_due, timer, reached)

    def advance(self, until: float) -> None:
        """This loop is most of a run in simulated time, so it calls as little as it can."""
        marks = self._marks
        timers = self._timers
        top_speed = self.layout.speed_mm_s
        inputs = (self.eye, self.lane, self.bin_full, self.acknowledge, self.reset)
        while True:
            due = timers[0][0] if timers and timers[0][0] < self._device_due else self._device_due
            travel_mm = self.travel_mm
            if travel_mm < self._halt_mm:
                speed = top_speed * self.pace
                mark_mm = marks[0][0] if marks and marks[0][0] < self._halt_mm else self._halt_mm
                reached = self.now + (mark_mm - travel_mm) / speed if mark_mm > travel_mm else self.now
                if reached <= due:
                    due = reached
                    travel_mm = mark_mm
                else:
                    travel_mm += speed * (due - self.now)
            if due > until:
                return
            self.travel_mm = travel_mm
            self.now = due
            while marks and marks[0][0] <= self.travel_mm + EPSILON_MM:
                heapq.heappop(marks)[2]()
            while timers and timers[0][0] <= due:
                heapq.heappop(timers)[2]()
            before = inputs
            inputs = (self.eye, self.lane, self.bin_full, self.acknowledge, self.reset)
            if due >= self._device_due or inputs != before:
                self._device_due = self._device.step(due, self)

    def _gate_position(self) -> bool:
        return self._gate if self.now - self._gate_moved >= self.layout.lead_ms / 1000 else self._gate_before

    def _shade_eye(self, change: int) -> None:
        self._in_eye += change
        self.eye = self._in_eye > 0

    def _reach_eye(self, part: BeltPart) -> None:
        self.at_eye = part
        self.at(part.nose_mm + self.layout.gate_mm, partial(self._nose_at_gate, part))

    def _nose_at_gate(self, part: BeltPart) -> None:
        part.gate_commanded = self._gate_position()
        part.nose_through = part.gate_commanded or self.gate_stuck
        self.at(self.travel_mm + self.layout.part_mm / 2, partial(self._middle_at_gate, part))

    def _middle_at_gate(self, part: BeltPart) -> None:
        """A gate that closes on the rear half of a part only pushes it on."""
        if not (part.nose_through and (self.gate_stuck or self._gate_position())):
            self._finish(part, End.REJECT_BIN)
            return
        layout = self.layout
        self._in_lane[part.number] = part
        if layout.lane_mm is not None:
            self.at(part.nose_mm + layout.lane_mm, partial(self._shade_lane, part, True))
            self.at(part.nose_mm + layout.lane_mm + layout.part_mm, partial(self._shade_lane, part, False))
        self.at(part.nose_mm + layout.bin_mm, partial(self._finish, part, End.GOOD_BIN))

    def _shade_lane(self, part: BeltPart, shading: bool) -> None:
        part.at_lane_sensor.append(self.now)
        if shading and part.end is None:
            self._at_lane_sensor.add(part.number)
        else:
            self._at_lane_sensor.discard(part.number)
        self.lane = bool(self._at_lane_sensor)

    def _finish(self, part: BeltPart, end: End) -> None:
        if part.end is None:
            part.end = end
            part.ended = self.now
            self.parts_on_belt -= 1
            self._in_lane.pop(part.number, None)
