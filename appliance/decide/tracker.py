"""Ties each frame to its own trigger, and gives each trigger exactly one verdict.

- A frame belongs to an item only if its capture time fits that trigger and no other, and its id lies as far from the
  item's number as the last frame's did. Time alone trusts two clocks; count alone slips after one missed exposure.
- When the count slips, that item faults. The next one passes only if both agree again.
- Verdicts leave in trigger order, each by its deadline. A fault is final, and a pass can still become a fault until
  it has left.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from appliance.decide.events import BadFrame, Trigger
from appliance.records import Frame, Judgement, Verdict

ID_PERIOD = 65535
"""GigE Vision ids wrap from 65535 to 1. Modulo this they are consecutive, and so are ids that never wrap."""
MAX_HELD_FRAMES = 32
HISTORY = 64

NO_FRAME = "no frame came for this trigger: check the camera, its cable and its trigger wire"
SLIPPED = "the camera's count and the triggers disagree: an exposure or a trigger was missed or doubled"
AMBIGUOUS = "a frame fits more than one trigger: parts are too close, or the trigger was reported late"
TWO_FRAMES = "two frames came for one trigger: check the trigger wire for noise"
FROZEN = "the frame is identical to the one before: the camera has frozen"
IN_FLIGHT = "the part before is still waiting for its frame, and this camera gives no frame ids: lower the rate"
FIRED_LATE = "the trigger came too late to fire the camera: wire the camera's trigger, or lower the rate"
BACKLOG = "the detector has fallen behind: lower the rate, or see `linesift check`"
LATE = "the verdict was not ready before the gate: the box is overloaded or the detector has stalled"


@dataclass(slots=True)
class Item:
    number: int
    tag: int
    job: int
    triggered: float
    earliest: float
    latest: float
    frame_id: int | None = None
    received: float | None = None
    pixels: np.ndarray | None = None
    simulated: bool = False
    judgement: Judgement | None = None
    overdue: bool = False
    settled: bool = False

    def fault(self, reason: str) -> None:
        if not self.settled and (self.judgement is None or self.judgement.verdict is Verdict.PASS):
            self.judgement, self.pixels = Judgement.fault(reason), None


class Tracker:
    def __init__(self, period_s: float, tolerance_s: float, budget_s: float, has_identity: bool = True) -> None:
        self.last_number = 0
        self.remarks: list[str] = []
        """What was odd about frames, for the caller to take."""
        self._period, self._tolerance, self._budget = period_s, tolerance_s, budget_s
        self._has_identity = has_identity
        self._open: deque[Item] = deque()
        self._settled: deque[Item] = deque(maxlen=HISTORY)
        self._early: list[tuple[Frame | BadFrame, bool, float]] = []
        self._offset: int | None = None
        self._previous: Frame | None = None
        self._newest_framed = 0

    @property
    def newest_open(self) -> int | None:
        return self._open[-1].number if self._open else None

    def trigger(self, trigger: Trigger, job: int, now: float) -> bool:
        """Start an item. True if the caller must fire the camera for it."""
        self.last_number += 1
        item = Item(self.last_number, trigger.tag, job, trigger.earliest, trigger.earliest, trigger.latest)
        if trigger.flaw:
            item.fault(trigger.flaw)
        if not self._has_identity and any(other.frame_id is None and other.judgement is None for other in self._open):
            item.fault(IN_FLIGHT)
        if trigger.fire:
            self._fire(item, now)
        self._open.append(item)
        self._early = [held for held in self._early if not self._place(*held[:2])]
        return trigger.fire

    def skip(self, count: int) -> range:
        """Number triggers that were counted and never heard of."""
        self.last_number += count
        return range(self.last_number - count + 1, self.last_number + 1)

    def frame(self, frame: Frame | BadFrame, now: float, simulated: bool = False) -> None:
        if isinstance(frame, Frame):
            previous, self._previous = self._previous, frame
            if previous is not None and _identical(frame.pixels, previous.pixels):
                frame = BadFrame(frame.id, frame.captured, FROZEN)
        if not self._place(frame, simulated):
            self._early = [*self._early[-MAX_HELD_FRAMES:], (frame, simulated, now)]

    def spoil(self, tag: int, reason: str) -> Item | None:
        """Fault the newest item with this tag, unless its verdict has left."""
        item = next((item for item in reversed((*self._settled, *self._open)) if item.tag == tag), None)
        if item is not None:
            item.fault(reason)
        return item

    def spoil_all(self, reason: str) -> None:
        for item in self._open:
            item.fault(reason)

    def take_work(self, now: float, judge_s: float = 0) -> tuple[Item, np.ndarray] | None:
        """The oldest frame that can still be judged in time. Skipping the others lets an overloaded box catch up."""
        needed = min(max(2 * judge_s, self._budget / 4), 0.75 * self._budget)
        for item in self._open:
            if item.pixels is not None and now + needed > item.triggered + self._budget:
                item.fault(BACKLOG)
            if item.pixels is not None:
                pixels, item.pixels = item.pixels, None
                return item, pixels
        return None

    def judged(self, number: int, judgement: Judgement) -> None:
        for item in self._open:
            if item.number == number and item.judgement is None:
                item.judgement = judgement

    def settle(self, now: float, no_frame: str = NO_FRAME) -> list[Item]:
        """The items whose verdicts leave now."""
        while self._early and now - self._early[0][2] > self._budget:
            frame = self._early.pop(0)[0]
            self.remarks.append(
                f"frame {frame.id} fits no trigger: check the photo-eye, and the trigger wire for noise"
            )
        done = []
        while self._open:
            item = self._open[0]
            if item.frame_id is None and now > item.triggered + self._budget / 2:
                item.overdue = True
                item.fault(no_frame)
            if now > item.triggered + self._budget:
                item.fault(LATE)
            if item.judgement is None:
                break
            item.settled = True
            self._settled.append(self._open.popleft())
            done.append(item)
        return done

    def _fire(self, item: Item, now: float) -> None:
        """The picture must be taken after the command, and before the next part can be at the camera."""
        item.earliest, item.latest = now, item.triggered + self._period / 2
        if now > item.latest:
            item.latest = now
            item.fault(FIRED_LATE)

    def _place(self, frame: Frame | BadFrame, simulated: bool) -> bool:
        """False if the frame's trigger has not been heard of."""
        fits = self._candidates(frame)
        if len(fits) != 1:
            for item in fits:
                item.fault(AMBIGUOUS)
            return bool(fits)
        item = fits[0]
        if item.frame_id == frame.id:
            self.remarks.append(f"frame {frame.id} came twice: check the camera's link")
            return True
        agrees = self._counts_agree(frame, item)
        if item.frame_id is not None:
            item.fault(TWO_FRAMES)
            return True
        item.frame_id = frame.id
        if item.overdue or item.number < self._newest_framed:
            self.remarks.append(f"frame {frame.id} came late or out of order: check the camera's link")
        self._newest_framed = max(self._newest_framed, item.number)
        if not agrees:
            item.fault(SLIPPED)
        elif isinstance(frame, BadFrame):
            item.fault(frame.reason)
        elif sum(other.pixels is not None for other in self._open) >= MAX_HELD_FRAMES:
            item.fault(BACKLOG)
        elif item.judgement is None:
            item.pixels, item.received, item.simulated = frame.pixels, frame.received, simulated
        return True

    def _candidates(self, frame: Frame | BadFrame) -> list[Item]:
        earliest, latest = frame.captured - self._tolerance, frame.captured + self._tolerance
        return [item for item in (*self._settled, *self._open) if item.latest >= earliest and item.earliest <= latest]

    def _counts_agree(self, frame: Frame | BadFrame, item: Item) -> bool:
        """The very first item has no other to be mistaken for."""
        known, self._offset = self._offset, (frame.id - item.number) % ID_PERIOD
        return known == self._offset or (known is None and item.number == 1)


def _identical(one: np.ndarray, other: np.ndarray) -> bool:
    """Live frames differ somewhere in any one row, which spares comparing the rest."""
    row = len(one) // 2
    return one.shape == other.shape and one[row].tobytes() == other[row].tobytes() and np.array_equal(one, other)
