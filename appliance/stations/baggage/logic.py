"""Each bag's verdict, and whether the belt may run. No I/O; time is an argument.

- A bag is let go by doing nothing, so each has a deadline, and one that is not proven by then faults. Deadlines count
  the time that the belt has run: they stand for a distance, and a bag stopped in the machine has no picture yet.
- With a bag sensor, a bag passes only on a picture that `pairing` shows to be its own. Only one bag at a time may
  be waiting for its picture: a second faults both. A picture too many withdraws the pass of the bag before it.
- The belt waits early enough that a lost or late message to the module cannot carry an unproven bag to the exit.
- Anything but a pass latches the alarm, which stops the belt. Only an acknowledgement that comes after it ends it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import Field

from appliance.messages import MAX_HELD
from appliance.records import InspectionResult, Verdict
from appliance.settings import Settings
from appliance.stations.baggage.inputs import Straps
from appliance.stations.baggage.pairing import BEHIND, BagPairing

NO_PICTURE = "no picture came for this bag in time. Check the X-ray machine's export and its network share."
UNFINISHED = "this bag's picture was not complete and judged in time. Check the share, or raise belt.deadline_s."
LATE = "this picture came too late for its bag. Check the X-ray machine's export and its network share."
CROWDED = "a bag came before the picture of the one ahead. That picture is missing, or the bags are too close."
TWO_PICTURES = "two pictures came for this bag, and either may be its own. Check the export and the bag sensor."
SECOND_PICTURE = (
    "a second picture came for the last bag before the restart. Search every bag on the belt, passed or not."
)
OVERWRITTEN = "the next bag may have overwritten this bag's file. Have the machine give each file a name of its own."
REPEATED = "frozen: this picture came before. Check the X-ray machine's export."
STRAP = "something short, such as a loose strap, blocked the bag sensor just behind a bag. No picture is expected."
STOPPED = "the station stopped before this bag was judged."
BLIND = "the bag sensor went unread for longer than a bag takes. Check the I/O module's cable, and this box's load."
UNKNOWN_LANE = "the last run ended in an alarm or a crash. Search the bags on the belt."
UNSEEN = "a bag may have passed the sensor unseen, so the belt waits for its picture."
UNSEEN_WAIT_S = 3.0
"""How long it waits, where the station file does not say how late a file can be."""


class BeltTimes(Settings):
    """Seconds of belt travel. They start at the bag sensor, or without one when a bag's file appears."""

    exit_s: float = Field(gt=0, le=600)
    deadline_s: float = Field(gt=0, le=600)
    shortest_bag_s: float = Field(0.5, gt=0)


@dataclass(slots=True)
class Bag:
    """`stamp` tells apart files of one name. `travel` is how long the belt had run when the bag came."""

    item: int
    came: float
    travel: float
    count: int | None = None
    """Its place in the pairing's count, if the sensor saw it."""
    name: str | None = None
    reused_name: bool = False
    paired_by_order: bool = False
    came_unseen: bool = False
    """It came while the sensor was unread, so a file that seems to follow it may have come before it."""
    stamp: int | None = None
    written: float | None = None
    fault_reason: str = ""
    inspection: InspectionResult | None = None
    recorded: bool = False


class Lane:
    """`pairing` is None without a bag sensor. `withheld` says why an item may not pass.

    `record` takes each bag once it has a result, and again if that or its file changes. With `lost_after_s`, a file
    that has not come that long after its bag never will. The belt can run for `overrun_s` after it should have stopped.
    """

    def __init__(
        self,
        belt: BeltTimes,
        pairing: BagPairing | None,
        withheld: Callable[[int], str | None],
        record: Callable[[Bag], None],
        lost_after_s: float | None = None,
        overrun_s: float = 0.0,
    ):
        self.alarm = ""
        """Why the belt is latched off: the first cause since the last acknowledgement."""
        self.further_alarms: list[str] = []
        """Later causes that concern the whole lane."""
        self.held: list[Bag] = []
        """The bags that did not pass, since the last acknowledgement."""
        self.items = 0
        self._belt = belt
        self._pairing = pairing
        self._lost_after_s = lost_after_s
        self._withheld = withheld
        self._record = record
        self._hold_at_s = belt.exit_s - overrun_s
        self._straps = Straps(belt.shortest_bag_s)
        self._open: dict[int, Bag] = {}
        self._waiting: Bag | None = None
        self._pictured: list[Bag] = []
        self._last_paired: Bag | None = None
        self._backlog: set[str] = set()
        self._had_stray_backlog = False
        self._travel = 0.0
        self._travel_unsure = False
        """Since the last bag came, the module was out of reach, and may have stopped the belt."""
        self._now: float | None = None
        self._running = False
        self._blocked: bool | None = True if pairing is not None and pairing.blocked else None
        self._unread = False
        self._read_at: float | None = None
        self._ran_at = -math.inf
        self._lagged_when_read = False
        self._unseen_since: float | None = None
        """The belt waits from then for the picture of a bag that may have gone unseen."""
        self._found_at_start: Bag | None = None
        self._last_came: float | None = None
        self._counted_before = list(pairing.unjudged) if pairing else []
        if pairing is not None:
            pairing.restarted()

    @property
    def busy(self) -> bool:
        return bool(self._open)

    @property
    def in_doubt(self) -> bool:
        """A picture is owed for a bag that has faulted."""
        return self._pairing is not None and self._pairing.in_doubt(self._waiting.count if self._waiting else None)

    @property
    def takes_pictures(self) -> bool:
        """While the sensor is unread, a picture that no bag is owed must wait, or it could overtake its own bag."""
        return self._pairing is None or not self._unread or bool(self._pairing.owed)

    @property
    def unpaired(self) -> str:
        """Why the next bag cannot pass, even if the machine writes its picture in time."""
        if self._unseen_since is not None:
            return UNSEEN
        if self._pairing is None or not self.in_doubt:
            return ""
        return "" if self._pairing.has_counter and self._lost_after_s is None else BEHIND

    @property
    def _lagging(self) -> bool:
        return self._pairing is not None and (self._pairing.lagging or self.in_doubt)

    @property
    def _withdrawable(self) -> bool:
        """The last run's last bag may still be on the belt, and a second file would have withdrawn its pass."""
        return self._pairing is not None and self._pairing.withdrawable and self._travel < self._belt.deadline_s

    def lasting_pairing(self) -> BagPairing:
        """What the next run must start from, should this one end now. A running belt may bring bags unseen."""
        pairing = self._pairing or BagPairing()
        last = self._last_paired
        return replace(
            pairing,
            miscounted=pairing.miscounted or (self._lagging and not self.alarm),
            unjudged=self._counted_before + [bag.name for bag in self._pictured if bag.name],
            withdrawable=last.paired_by_order and not self._overdue(last) if last else self._withdrawable,
        )

    def advance(self, now: float, fault_reason: str = "") -> bool:
        """Whether the belt may run. Call it before and after each batch of events."""
        if self._running and self._now is not None:
            self._travel += now - self._now
            self._ran_at = now
        self._now = now
        for bag in list(self._open.values()):
            if not self._overdue(bag):
                break
            self._settle(bag, InspectionResult.fault(bag.fault_reason or (UNFINISHED if bag.name else NO_PICTURE)))
        if self._last_came is None or fault_reason:
            self._last_came = now
        awaiting_files = self._lost_after_s is not None and self.in_doubt
        if awaiting_files and now - self._last_came > (self._lost_after_s or 0):
            self.reset()
        if self._unseen_since is not None and now - self._unseen_since > (self._lost_after_s or UNSEEN_WAIT_S):
            self._unseen_since = None
        awaiting_files |= self._unseen_since is not None
        self._running = not (self.alarm or fault_reason or self._backlog or awaiting_files)
        # Travel goes on counting during this wait, so that the bag's deadline ends it.
        near_exit = any(self._travel - bag.travel >= self._hold_at_s for bag in self._open.values())
        return self._running and not near_exit

    def ended_unclean(self, now: float) -> None:
        """The last run ended in an alarm or a crash."""
        self.raise_alarm(UNKNOWN_LANE)
        if self._pairing is not None:
            self._unseen_since = now

    def sensor_read(self, asked: float, now: float, blocked: bool, fault_reason: str = "") -> float | None:
        """A reading that was made between `asked` and `now`. If a bag may have gone unseen, gives since when."""
        assert self._pairing is not None
        before = self._read_at
        self._read_at = asked
        blind = before is not None and now - before > self._belt.shortest_bag_s
        if blind:
            self.raise_alarm(BLIND)
            self.sensor_unread()
            if self._running or self._ran_at >= (before or 0):
                self._pairing.miscounted |= self._lagged_when_read
                self._unseen_since = now
            self._last_came = now
        if blocked and self._blocked is False:
            self.advance(now, fault_reason)
            self.bag_came(now)
        elif blocked and self._blocked is None and not self.in_doubt:
            self.bag_came(now)
            self._found_at_start = self._waiting
        self._unread = False
        if blind:
            self._doubt_waiting_bag()
        if self._straps.ended(asked, now, blocked):
            self._pairing.uncount()
            if self._waiting is not None:
                self._settle(self._waiting, InspectionResult.fault(STRAP))
        self._blocked = self._pairing.blocked = blocked
        self._lagged_when_read = self._lagging
        return before if blind else None

    def sensor_unread(self) -> None:
        self._unread = True
        self._travel_unsure = True
        self._doubt_waiting_bag()
        self._doubt_reused_names()

    def bag_came(self, now: float) -> None:
        assert self._pairing is not None
        self._doubt_reused_names()
        self._travel_unsure = self._unread
        ahead = self._waiting
        if ahead is not None:
            self._settle(ahead, InspectionResult.fault(CROWDED))
        bag = self._admit(now)
        bag.fault_reason = CROWDED if ahead is not None else BEHIND if self.in_doubt else ""
        bag.count = self._pairing.bag_came(now)
        bag.came_unseen = self._unread
        self._waiting = bag
        self._last_came = now

    def picture_appeared(self, name: str, now: float, backlog: bool = False, resumed: bool = False) -> None:
        """`backlog` is a picture from before the station started. The belt waits until all of those are judged."""
        if backlog:
            self._backlog.add(name)
            if name in self._counted_before:
                self._counted_before.remove(name)
            elif self._pairing is not None and self._pairing.picture_came(name, now, resumed).count is None:
                self._had_stray_backlog = True
                self._doubt_last_bag()
        else:
            self._counted_before = []
        bag = self._admit(now) if backlog or self._pairing is None else self._pair(self._pairing, name, now, resumed)
        bag.name = name
        self._pictured.append(bag)

    def inspected(
        self, name: str, stamp: int | None, written: float, inspection: InspectionResult, repeated: bool = False
    ) -> None:
        """`repeated` says that the same pixels came before."""
        self._backlog.discard(name)
        bag = self._pictured.pop(next(n for n, bag in enumerate(self._pictured) if bag.name == name))
        bag.stamp = stamp
        bag.written = written
        if repeated and inspection.verdict is not Verdict.FAULT:
            inspection = InspectionResult.fault(REPEATED)
            self._owe_again(bag)
        if bag.inspection is not None:
            bag.inspection = replace(bag.inspection, findings=inspection.findings, score=inspection.score)
            self._record(bag)  # It has faulted, and stays so. The stamp keeps a restart from judging the file again.
        elif inspection.verdict is Verdict.PASS and (reason := bag.fault_reason or self._withheld(bag.item)):
            self._settle(bag, replace(inspection, verdict=Verdict.FAULT, reason=reason))
        else:
            self._settle(bag, inspection)

    def raise_alarm(self, reason: str) -> None:
        self.alarm = self.alarm or reason
        if reason != self.alarm and reason not in self.further_alarms:
            self.further_alarms.append(reason)

    def acknowledge(self) -> None:
        self.alarm = ""
        self.further_alarms = []
        self.held = []

    def reset(self) -> None:
        """The machine has no late file left, so the count starts afresh. It does not end an alarm."""
        if self._pairing is not None:
            self._pairing.reset(self._waiting.count if self._waiting else None)

    def finish(self) -> None:
        for bag in list(self._open.values()):
            self._settle(bag, InspectionResult.fault(STOPPED))

    def _pair(self, pairing: BagPairing, name: str, now: float, resumed: bool) -> Bag:
        """The bag that waits for this picture, or else a new item that cannot pass."""
        reused_name = name in pairing.names or len(pairing.names) < 2
        claim = pairing.picture_came(name, now, resumed)
        bag = self._waiting
        if bag is not None and claim.count == bag.count:
            bag.fault_reason = bag.fault_reason if bag.fault_reason in (CROWDED, BLIND) else claim.fault_reason
            bag.paired_by_order = not claim.numbered
            if bag.came_unseen and bag.paired_by_order:
                self._doubt_last_bag()
            bag.reused_name = reused_name
            self._waiting = None
            self._last_paired = bag
            return bag
        if claim.count is None:
            self._doubt_last_bag()
        stray = self._admit(now)
        stray.fault_reason = claim.fault_reason if claim.count is None else LATE
        stray.count = claim.count
        stray.paired_by_order = claim.count is not None and not claim.numbered
        return stray

    def _owe_again(self, bag: Bag) -> None:
        """Its own picture may still come, and may be one of those that later bags have taken since."""
        if self._pairing is None or bag.count is None or not bag.paired_by_order:
            return
        self._pairing.owe_again(bag.count)
        for later in self._open.values():
            later.fault_reason = later.fault_reason or BEHIND

    def _doubt_reused_names(self) -> None:
        """Another bag has come, or may have, and the machine may write its file over one that is not judged yet."""
        for bag in self._pictured:
            if bag.reused_name:
                bag.fault_reason = bag.fault_reason or OVERWRITTEN

    def _doubt_waiting_bag(self) -> None:
        """While the sensor is unread, its picture may come unnoticed, or another bag's may."""
        if self._waiting is not None:
            self._waiting.fault_reason = BLIND

    def _doubt_last_bag(self) -> None:
        """A picture too many has come, which may be that bag's own."""
        bag = self._last_paired
        if bag is None and self._withdrawable:
            self.raise_alarm(SECOND_PICTURE)
        if bag is None or (self._overdue(bag) and not self._travel_unsure):
            return
        bag.fault_reason = bag.fault_reason or TWO_PICTURES
        if bag.inspection is not None and bag.inspection.verdict is Verdict.PASS:
            self._settle(bag, replace(bag.inspection, verdict=Verdict.FAULT, reason=TWO_PICTURES))

    def _overdue(self, bag: Bag) -> bool:
        return self._travel - bag.travel >= self._belt.deadline_s

    def _admit(self, now: float) -> Bag:
        self.items += 1
        bag = self._open[self.items] = Bag(self.items, now, self._travel)
        return bag

    def _settle(self, bag: Bag, inspection: InspectionResult) -> None:
        self._open.pop(bag.item, None)
        if bag is self._waiting:
            self._waiting = None
            if bag is self._found_at_start and self._had_stray_backlog and self._pairing is not None:
                self._pairing.write_off(bag.count or 0)  # Its picture may have come before the start.
        bag.inspection = inspection
        if inspection.verdict is not Verdict.PASS:
            self.held = [*self.held[: MAX_HELD - 1], bag]
            self.alarm = self.alarm or f"bag {bag.item}: {inspection.reason or inspection.verdict}"
        self._record(bag)
