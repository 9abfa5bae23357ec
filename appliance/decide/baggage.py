"""Which picture shows which bag, and whether the belt may run. No I/O; time is an argument.

- A bag is let go by doing nothing, so each has a deadline, and one that is not proven by then faults. Deadlines count
  the time that the belt has run: they stand for a distance, and a bag stopped in the machine has no picture yet.
- A file says nothing of its bag. So with a bag sensor, only one bag at a time may be waiting for its picture to appear:
  a second faults both, and so does a picture that no bag waits for.
- Anything but a pass latches the alarm, which stops the belt. Only an acknowledgement that comes after it ends it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from appliance.records import Judgement, Verdict

NO_PICTURE = "no picture came for this bag in time. Check the X-ray machine's export and its network share."
UNFINISHED = "this bag's picture was not complete and judged in time. Check the share, or raise belt.deadline_s."
CROWDED = "a bag came before the picture of the one ahead. That picture is missing, or the bags are too close."
STRAY = "no bag was waiting for this picture. It came late, or the bag sensor is blind."
STOPPED = "the station stopped before this bag was judged."
MAX_HELD = 100


@dataclass(slots=True)
class Bag:
    """`stamp` tells apart files of one name. `travel` is how long the belt had run when the bag came."""

    item: int
    came: float
    travel: float
    name: str | None = None
    stamp: int | None = None
    written: float | None = None
    flaw: str = ""
    judgement: Judgement | None = None
    recorded: bool = False


class Lane:
    """`refusal` says why an item may not pass, and `record` takes each bag once it has a judgement."""

    def __init__(
        self,
        deadline_s: float,
        sensed: bool,
        refusal: Callable[[int], str | None],
        record: Callable[[Bag], None],
        alarm: str = "",
    ):
        self.alarm = alarm
        """Why the belt is latched off: the first cause since the last acknowledgement."""
        self.held: list[Bag] = []
        """The bags that did not pass, since the last acknowledgement."""
        self.items = 0
        self._deadline_s, self._sensed, self._refusal, self._record = deadline_s, sensed, refusal, record
        self._open: dict[int, Bag] = {}
        self._pictured: list[Bag] = []
        self._backlog: set[str] = set()
        self._travel = 0.0
        self._now: float | None = None
        self._running = False

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def advance(self, now: float, trouble: str = "") -> bool:
        """Whether the belt may run. Call it before and after each batch of news."""
        if self._running and self._now is not None:
            self._travel += now - self._now
        self._now = now
        for bag in list(self._open.values()):
            if self._travel - bag.travel < self._deadline_s:
                break
            self._settle(bag, Judgement.fault(bag.flaw or (UNFINISHED if bag.name else NO_PICTURE)))
        self._running = not (self.alarm or trouble or self._backlog)
        return self._running

    def bag_came(self, now: float) -> None:
        ahead, bag = self._waiting(), self._admit(now)
        if ahead is not None:
            self._settle(ahead, Judgement.fault(CROWDED))
            bag.flaw = CROWDED

    def picture_appeared(self, name: str, now: float, backlog: bool = False) -> None:
        """`backlog` is a picture from before the station started. The belt waits until all of those are judged."""
        if backlog:
            self._backlog.add(name)
        if (bag := None if backlog else self._waiting()) is None:
            bag = self._admit(now)
            bag.flaw = STRAY if self._sensed and not backlog else ""
        bag.name = name
        self._pictured.append(bag)

    def judged(self, name: str, stamp: int | None, written: float, judgement: Judgement) -> None:
        self._backlog.discard(name)
        bag = self._pictured.pop(next(n for n, bag in enumerate(self._pictured) if bag.name == name))
        bag.stamp, bag.written = stamp, written
        if bag.judgement is not None:
            self._record(bag)  # It has faulted, and stays so. The stamp keeps a restart from judging the file again.
        elif judgement.verdict is Verdict.PASS and (reason := bag.flaw or self._refusal(bag.item)):
            self._settle(bag, replace(judgement, verdict=Verdict.FAULT, reason=reason))
        else:
            self._settle(bag, judgement)

    def raise_alarm(self, reason: str) -> None:
        self.alarm = self.alarm or reason

    def acknowledge(self) -> None:
        self.alarm, self.held = "", []

    def finish(self) -> None:
        for bag in list(self._open.values()):
            self._settle(bag, Judgement.fault(STOPPED))

    def _waiting(self) -> Bag | None:
        return next((bag for bag in self._open.values() if bag.name is None), None)

    def _admit(self, now: float) -> Bag:
        self.items += 1
        bag = self._open[self.items] = Bag(self.items, now, self._travel)
        return bag

    def _settle(self, bag: Bag, judgement: Judgement) -> None:
        del self._open[bag.item]
        bag.judgement = judgement
        if judgement.verdict is not Verdict.PASS:
            self.held = [*self.held[: MAX_HELD - 1], bag]
            self.raise_alarm(f"bag {bag.item}: {judgement.reason or judgement.verdict}")
        self._record(bag)
