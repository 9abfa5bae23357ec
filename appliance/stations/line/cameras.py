"""One verdict for a part from all of a line's cameras.

- Each camera has a tracker of its own, and every trigger is an item in each of them.
- A part's verdict leaves when every camera has one. It is a pass only if all of them are.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from appliance.io.events import Missed, Reached, Trigger
from appliance.records import MAIN_CAMERA, InspectionResult, of_camera, severity
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.item import Item
from appliance.stations.line.pairing import HISTORY, PairingState
from appliance.stations.line.tracker import Tracker


@dataclass(frozen=True, slots=True)
class Camera:
    """One that is not `wired` is fired for every part. It stamps each frame `delay_s` after its trigger."""

    name: str = MAIN_CAMERA
    has_identity: bool = True
    wired: bool = True
    delay_s: float = 0.0
    distance_mm: float = 0.0
    memory: PairingState | None = None


@dataclass(slots=True)
class Part:
    """`items` has its item in each camera's tracker, and `first` is the first camera's."""

    first: Item
    items: dict[str, Item]
    inspection: InspectionResult


class Cameras:
    """An output that `measures_travel` reports when a part has `Reached` a camera further down the belt."""

    def __init__(self, belt: BeltSettings, cameras: Sequence[Camera], measures_travel: bool) -> None:
        self._cameras = cameras
        self.trackers = {
            each.name: Tracker(belt, each.has_identity, each.delay_s, each.memory, each.distance_mm, measures_travel)
            for each in cameras
        }
        self.first = self.trackers[cameras[0].name]
        self._settled: deque[Part] = deque(maxlen=HISTORY)

    def trigger(self, trigger: Trigger, job: int, now: float) -> list[str]:
        """Gives the cameras that the caller must fire."""
        fired = []
        for camera in self._cameras:
            fire = not camera.distance_mm and (trigger.fire or not (camera.wired and camera.has_identity))
            own = trigger if fire == trigger.fire else replace(trigger, fire=fire)
            if self.trackers[camera.name].trigger(own, job, now):
                fired.append(camera.name)
        return fired

    def reached(self, event: Reached) -> None:
        for camera in self._cameras:
            if camera.distance_mm == event.distance_mm:
                self.trackers[camera.name].reached(event)

    def skip(self, missed: Missed, now: float) -> range:
        for tracker in self.trackers.values():
            numbers = tracker.skip(missed, now)
        return numbers

    def spoil(self, tag: int, reason: str) -> Part | None:
        """Fault the newest part with this tag. If its verdict has left already, give it instead."""
        items = [item for tracker in self.trackers.values() if (item := tracker.find(tag))]
        for item in items:
            item.fault(reason)
        return next((part for part in reversed(self._settled) if items and part.first is items[0]), None)

    def take_work(self, now: float, inspect_s: float) -> tuple[str, Item, np.ndarray] | None:
        """A frame of the oldest part that has one to judge."""
        waiting = [(number, name) for name, tracker in self.trackers.items() if (number := tracker.oldest_unjudged)]
        for _, name in sorted(waiting):
            if work := self.trackers[name].take_work(now, inspect_s):
                return name, *work
        return None

    def settle(self, now: float) -> list[Part]:
        """The parts whose verdicts leave now."""
        parts = []
        for _ in range(min([tracker.review(now) for tracker in self.trackers.values()])):
            items = {name: tracker.release() for name, tracker in self.trackers.items()}
            results = {name: item.inspection for name, item in items.items() if item.inspection}
            parts.append(Part(items[self._cameras[0].name], items, combined(results)))
        self._settled.extend(parts)
        return parts


def combined(results: Mapping[str, InspectionResult]) -> InspectionResult:
    """The worst verdict, with the reason of each camera that gave it, and all cameras' findings and dimensions."""
    if len(results) == 1:
        return next(iter(results.values()))
    verdict = max(results.values(), key=severity).verdict
    reasons: dict[str, str] = {}
    for name, result in results.items():
        if result.verdict is verdict and result.reason:
            reasons.setdefault(result.reason, of_camera(name, result.reason))
    findings = [
        finding if name == MAIN_CAMERA else replace(finding, camera=name)
        for name, result in results.items()
        for finding in result.findings
    ]
    score = max((result.score for result in results.values() if result.score is not None), default=None)
    dimensions = {name: mm for result in results.values() for name, mm in result.dimensions.items()}
    return InspectionResult(verdict, ", ".join(reasons.values()), tuple(findings), score, dimensions)
