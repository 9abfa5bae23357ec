"""Gives each trigger exactly one verdict.

- Verdicts leave in trigger order, each by its deadline. Only a fault leaves before its frame is proven the item's own.
- A fault is final, and a pass can still become a fault until it has left.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from appliance.io.events import BadFrame, Missed, Reached, Trigger
from appliance.records import Frame, InspectionResult, Verdict
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.item import FIRED_LATE, Exposure, Item
from appliance.stations.line.pairing import HISTORY, TWO_FRAMES, Pairing, PairingState
from appliance.vision.frame_checks import Repeats, Unusable

MAX_HELD_FRAMES = 32
REMEMBERED_FRAMES = 32
STAMP_S = 0.001
"""The coarsest resolution of a frame's stamp."""
STOPPING_S = 0.5
"""How long before the station hears of it a belt may have been stopped."""
PROOF_SHARE = 0.8
"""How much of the budget a verdict may wait for its frame to be proven."""

IN_FLIGHT = "the part before is still waiting for its frame, and this camera gives no frame ids: lower the rate"
BACKLOG = "the detector has fallen behind: lower the rate, or see `linesift check`"
NOT_REACHED = "the part did not reach the camera in time: the belt stopped, or it is far below belt.speed_mm_s"
LATE = "the verdict was not ready before the gate: the box is overloaded or the detector has stalled"


class Tracker:
    """One camera's. It stamps each frame `delay_s` after its trigger.

    A camera at a distance from the photo-eye is triggered as the part gets there. Unless that is `measured` and told
    to `reached`, the belt is taken to run at its top speed.
    """

    def __init__(
        self,
        belt: BeltSettings,
        has_identity: bool = True,
        delay_s: float = 0,
        memory: PairingState | None = None,
        distance_mm: float = 0,
        measured: bool = False,
    ) -> None:
        self._travel_s = distance_mm / belt.speed_mm_s
        self._measured = measured
        self._last_heard = -math.inf
        self._held = self._stranded = False
        self._approaching: deque[Item] = deque(maxlen=HISTORY)
        self.last_number = self._count = 0
        self.pairing = Pairing(belt, delay_s, memory if has_identity else None)
        self._belt = belt
        self._budget = belt.budget_s
        self._has_identity = has_identity
        self._delay = delay_s
        self._open: deque[Item] = deque()
        self._settled: deque[Item] = deque(maxlen=HISTORY)
        self._repeats = Repeats(REMEMBERED_FRAMES, memory.frozen if memory else ())

    @property
    def newest_open(self) -> int | None:
        return self._open[-1].number if self._open else None

    @property
    def oldest_unjudged(self) -> int | None:
        """The number of the oldest item whose frame is waiting for the detector."""
        for item in self._open:
            if item.pixels is not None:
                return item.number
        return None

    @property
    def next_job(self) -> int | None:
        """That of the next part to reach the camera, if one is on its way."""
        if not self._travel_s:
            return None
        return next((item.job for item in self._open if item.frame_id is None and item.inspection is None), None)

    @property
    def memory(self) -> PairingState | None:
        paired = self.pairing.memory
        frozen = self._repeats.repeated
        return replace(paired or PairingState(None), frozen=frozen) if frozen else paired

    def trigger(self, trigger: Trigger, job: int, now: float) -> bool:
        """Start an item. True if the caller must fire the camera for it."""
        self.last_number += 1
        self._count += not trigger.stale
        item = Item(
            self.last_number,
            self._count,
            trigger.tag,
            job,
            triggered=trigger.earliest,
            heard=now,
            earliest=trigger.earliest,
            latest=trigger.latest,
            slip=trigger.slip,
            stamped=trigger.stamped,
            queued=trigger.queued,
        )
        if trigger.fault_reason:
            item.fault(trigger.fault_reason)
        if not self._has_identity and any(other.frame_id is None and other.inspection is None for other in self._open):
            item.fault(IN_FLIGHT)
        self._open.append(item)
        if trigger.stale:
            return False
        if trigger.fire:
            self._fire(item, now)
        if self._travel_s:
            self._last_heard = now
            item.at_camera = False
            self._approaching.append(item)
        elif self._has_identity:
            self.pairing.trigger(item)
        return trigger.fire

    def reached(self, event: Reached) -> None:
        """Parts that are ahead of this one and still on their way were lost sight of."""
        item = next((item for item in reversed(self._approaching) if item.tag == event.tag), None)
        while item is not None and not item.at_camera:
            if self._approaching.popleft() is item:
                item.slip = event.slip
                self._arrive(item, event.earliest, event.latest, heard=event.latest)

    def hold(self, held: bool, now: float) -> None:
        """A stopped belt can leave a part short of the camera. The next frame is that part's, so it is no feed gap."""
        self._held = held
        if held and not self._measured and now - self._last_heard < self._travel_s + STOPPING_S:
            self._stranded = True

    def skip(self, missed: Missed, now: float) -> range:
        """Number triggers that were counted and never heard of."""
        count = missed.count or 0
        if count or missed.unwatched:
            self.pairing.missed(now + self._travel_s)
        self._count += count
        self.last_number += count
        return range(self.last_number - count + 1, self.last_number + 1)

    def frame(self, frame: Frame | BadFrame, now: float, simulated: bool = False) -> None:
        at = frame.captured - self._delay
        exposure = Exposure(frame.id, at, at + frame.leeway, frame.slip, now, simulated=simulated)
        exposure.fault_reason = frame.reason if isinstance(frame, BadFrame) else self._fault_reason(frame.pixels)
        if isinstance(frame, Frame) and not exposure.fault_reason:
            exposure.pixels = frame.pixels
            exposure.received = frame.received
        if self._has_identity:
            self.pairing.frame(exposure)
        else:
            self._answer_fire(exposure, frame.captured)

    def find(self, tag: int) -> Item | None:
        """The newest item with this tag."""
        return next((item for item in self._newest_first() if item.tag == tag), None)

    def spoil_all(self, reason: str) -> None:
        for item in self._open:
            item.fault(reason)

    def take_work(self, now: float, inspect_s: float = 0) -> tuple[Item, np.ndarray] | None:
        """The oldest frame that can still be judged in time. Skipping the others lets an overloaded box catch up."""
        needed = min(max(2 * inspect_s, self._budget / 4), 0.75 * self._budget)
        for item in self._open:
            if item.pixels is not None and now + needed > item.triggered + self._budget:
                item.fault(item.doubt or BACKLOG)
            if item.pixels is not None:
                pixels = item.pixels
                item.pixels = None
                return item, pixels
        return None

    def inspected(self, number: int, inspection: InspectionResult) -> None:
        for item in self._open:
            if item.number == number and item.inspection is None:
                item.inspection = inspection

    def review(self, now: float) -> int:
        """Apply the deadlines. Gives how many items, from the oldest, have a verdict that may leave."""
        while self._approaching and not self._measured and self._approaching[0].earliest + self._travel_s <= now:
            item = self._approaching.popleft()
            self._arrive(item, *(at + self._travel_s for at in (item.earliest, item.latest, item.heard)))
        decided = 0
        for item in self._open:
            item.decided = item.decided or self._is_decided(item, now)
            if not item.decided:
                break
            decided += 1
        self.pairing.forget(now - self._budget)
        return decided

    def release(self) -> Item:
        """The oldest item, whose verdict leaves now."""
        item = self._open.popleft()
        item.settled = True
        self._settled.append(item)
        return item

    def _is_decided(self, item: Item, now: float) -> bool:
        deadline = item.triggered + self._budget
        since = item.earliest if self._travel_s else item.triggered
        share = (now - since) / (deadline - since) if item.at_camera and since < deadline else 0
        if item.frame_id is None and share > 1 / 2:
            item.overdue = True
            item.fault(self.pairing.why_no_frame(item))
        if item.doubt and not item.proven and share > PROOF_SHARE:
            item.fault(item.doubt)
        if now > deadline:
            item.fault(LATE if item.at_camera else NOT_REACHED)
        return item.inspection is not None and (item.proven or item.inspection.verdict is Verdict.FAULT)

    def _arrive(self, item: Item, earliest: float, latest: float, heard: float) -> None:
        item.at_camera = True
        item.earliest = earliest
        item.latest = latest
        item.heard = heard
        if self._stranded and not self._held:
            self._stranded = False
            self.pairing.missed(earliest)
        self.pairing.trigger(item)

    def _newest_first(self) -> Iterator[Item]:
        yield from reversed(self._open)
        yield from reversed(self._settled)

    def _fire(self, item: Item, now: float) -> None:
        """The picture must be taken after the command, and before the next part can be at the camera."""
        last_chance = item.triggered - item.slip + self._belt.period_s / 2
        item.earliest = item.latest = now
        item.slip = 0.0
        item.stamped = True
        item.in_view_from = now - STAMP_S - self._delay
        item.in_view_until = last_chance + self._belt.tolerance_s
        if now > last_chance:
            item.fault(FIRED_LATE)

    def _fault_reason(self, pixels: np.ndarray) -> str:
        """Every frame is remembered, judged or not: a frozen camera may repeat any of them."""
        try:
            self._repeats.check(pixels)
        except Unusable as error:
            return str(error)
        return BACKLOG if sum(item.pixels is not None for item in self._open) >= MAX_HELD_FRAMES else ""

    def _answer_fire(self, frame: Exposure, asked: float) -> None:
        """A camera with no count of its own says which command to fire it is answering."""
        item = next((item for item in self._newest_first() if item.earliest <= asked), None)
        if item is not None and item.frame_id is None:
            item.take(frame)
            item.proven = True
        elif item is not None:
            item.fault(TWO_FRAMES)
