"""A baggage lane under generated faults, and the checker that knows which bag each file shows.

The operator acknowledges every alarm at once, and searches just the bags that the station does not show as passed,
or all of them if the alarm says so. Three faults leave no trace if a file is late or lost at the same time
(docs/design/safety.md). A wrong pass that follows such a pair is counted as `excused`; any other is a breach.
"""

import math
import random
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

from appliance.errors import InputError
from appliance.records import InspectionResult, Verdict
from appliance.sim.generated import xray
from appliance.sim.generated.campaign import COMMON_FAULTS, BurstPlant, CampaignReport, Tell
from appliance.sim.generated.simulated_time import WATCHDOG_S, Fault, Module, Process, Thread, Timeline
from appliance.sim.generated.xray import CLEAN, GUN, Machine
from appliance.stations.baggage.folder import (
    LOOK_LAG_S,
    USUAL,
    Appeared,
    FolderMemory,
    FolderSettings,
    FolderWatch,
    Picture,
)
from appliance.stations.baggage.inputs import Button
from appliance.stations.baggage.logic import SECOND_PICTURE, UNSEEN_WAIT_S, Bag, BeltTimes, Lane
from appliance.stations.baggage.pairing import BagPairing

# The threads of the baggage driver in simulated time, round the real lane, pairing, folder watch and decoders.

TURN_S, INSPECT_S = 0.05, 0.05
OVERRUN_S = 2 * WATCHDOG_S


@dataclass(frozen=True, slots=True)
class SensorLevels:
    """`bag` is the one that blocks the sensor, which only the checker may know. 0 is something that is no bag."""

    bag: int | None
    acknowledge: bool


@dataclass
class Stored:
    """What outlives a run."""

    source: FolderSettings
    clear: bool = True
    pairing: BagPairing = field(default_factory=BagPairing)
    folder: FolderMemory = field(default_factory=FolderMemory)
    files: set[tuple[str, int]] = field(default_factory=set)


class BaggageModel(Process):
    """`sensed` says which bag each item began with. `record` takes what the journal would."""

    def __init__(
        self,
        timeline: Timeline,
        belt: BeltTimes,
        stored: Stored,
        machine: Machine,
        module: Module[SensorLevels],
        record: Callable[["BaggageModel", Bag], None],
    ) -> None:
        super().__init__(timeline)
        self.sensed: dict[int, int] = {}
        self.inspector_stalled_until = self.share_hung_until = -math.inf
        self._stored = stored
        self._module = module
        self.lane = Lane(
            belt, stored.pairing, lambda _: None, lambda bag: record(self, bag), stored.source.lost_after_s, OVERRUN_S
        )
        if not stored.clear:
            self.lane.ended_unclean(timeline.now)
        stored.clear = False
        self._watch = FolderWatch(
            stored.source, machine, belt.deadline_s, lambda *file: file in stored.files, stored.folder
        )
        self._news: deque[Appeared | tuple[Picture, InspectionResult]] = deque()
        self._pictures: deque[Picture] = deque()
        self._looked_at = -math.inf
        for thread in (self._loop(), self._look()):
            self.spawn(thread)

    def end(self, cleanly: bool) -> None:
        self.alive = False
        if cleanly:
            self._take_news(finishing=True)
            self.lane.finish()
            self._stored.clear = not self.lane.alarm
        self._stored.folder = self._watch.memory
        self._stored.pairing = deepcopy(self.lane.lasting_pairing())

    def _fault_reason(self) -> str:
        return "the folder is not being read" if self._timeline.now - self._looked_at > LOOK_LAG_S else ""

    def _loop(self) -> Thread:
        lane = self.lane
        timeline = self._timeline
        button = Button()
        at_sensor: int | None = None
        while True:
            yield TURN_S
            asked = timeline.now
            if (inputs := (yield from self._module.read())) is None:
                button.unread()
                lane.sensor_unread()
            else:
                if press := button.read(timeline.now, inputs.acknowledge):
                    lane.acknowledge() if press == "acknowledge" else lane.reset()
                items = lane.items
                lane.sensor_read(asked, timeline.now, inputs.bag is not None, self._fault_reason())
                if lane.items > items and inputs.bag is not None:
                    self.sensed[lane.items] = inputs.bag
                    at_sensor = lane.items
                elif inputs.bag is None:
                    at_sensor = None
                elif at_sensor is not None and self.sensed[at_sensor] == 0:
                    self.sensed[at_sensor] = inputs.bag  # The strap led this bag with no gap.
            self._take_news()
            running = lane.advance(timeline.now, self._fault_reason())
            if inputs is not None:
                yield from self._module.write(frozenset(["belt"] if running else ["alarm"] if lane.alarm else []))

    def _take_news(self, finishing: bool = False) -> None:
        while self._news and (finishing or self.lane.takes_pictures or isinstance(self._news[0], tuple)):
            news = self._news.popleft()
            if isinstance(news, Appeared):
                self.lane.picture_appeared(news.name, self._timeline.now, news.backlog, news.resumed)
            else:
                picture, inspection = news
                self.lane.inspected(picture.name, picture.stamp, picture.written, inspection, picture.repeated)

    def _look(self) -> Thread:
        while True:
            yield TURN_S
            now = self._timeline.now
            if now < self.share_hung_until:
                yield self.share_hung_until - now
            try:
                for news in self._watch.look(now):
                    if isinstance(news, Appeared):
                        self._news.append(news)
                        continue
                    self._pictures.append(news)
                    if len(self._pictures) == 1:
                        self.spawn(self._inspect())
                self._looked_at = now
            except InputError:
                self._looked_at = -math.inf

    def _inspect(self) -> Thread:
        while self._pictures:
            yield max(INSPECT_S, self.inspector_stalled_until - self._timeline.now)
            picture = self._pictures.popleft()
            gun = any(page.mean() > (CLEAN + GUN) / 2 for page in picture.pages)
            inspection = InspectionResult(Verdict.REJECT, "gun") if gun else InspectionResult(Verdict.PASS)
            self._news.append((picture, inspection if picture.pages else InspectionResult.fault(picture.fault_reason)))


# A baggage lane under generated faults, and the checker that knows which bag each file shows.

FAULTS = (*xray.FAULTS, *COMMON_FAULTS, "sensor-blind", "sensor-strap", "share-hang", "judge-stall")
MISCOUNTING = {"machine-restart", "sensor-blind"}
"""They lose a file together with the counter, or make two bags of one."""
BLINDING = set(COMMON_FAULTS)
DELAYING = {kind for kind in FAULTS if kind.startswith(("link-", "share-", "machine-"))}
BURSTS = 8
RECOVERY_BAGS = 5
STEP_S, PRESS_S, STRAP_S, STUCK_S = 0.05, 0.15, 0.15, 200
GUN_SHARE = 0.1


@dataclass(slots=True)
class _Bag:
    """`place` is the belt's travel when it reaches the sensor. `verdicts` are by the item that they are filed under."""

    number: int
    place: float
    gun: bool
    must_be_inspected: bool
    came: float
    scanned: bool = False
    hidden: bool = False
    """The sensor was blind for some of the time that this bag was in front of it."""
    sensed: bool = False
    searched: bool = False
    proven: bool = False
    verdicts: dict[tuple[BaggageModel, int], Verdict] = field(default_factory=dict)
    wrong: dict[tuple[BaggageModel, int], str] = field(default_factory=dict)


@dataclass(slots=True)
class _Burst:
    """What has happened since a burst of faults began. `counted` says that the names had a counter by then."""

    began: float
    kinds: list[str]
    counted: bool
    first_bag: int = 0
    file_missed: bool = False
    """A bag's file had not appeared when the next bag came."""
    false_edge: bool = False
    untraceable: str = ""


def run(seed: int, tell: Tell) -> CampaignReport:
    return BaggagePlant(random.Random(seed), tell).run()


class BaggagePlant(BurstPlant):
    def __init__(self, rng: random.Random, tell: Tell) -> None:
        super().__init__(rng, tell)
        self._period_s = rng.uniform(1, 2.5)
        self._spread = rng.choice((1, 1, 2))
        self._length_s = self._period_s * rng.uniform(0.3, 0.6)
        scan_s = rng.uniform(0.15, self._period_s - 0.6)
        deadline_s = self._period_s * rng.uniform(0.7, 2.5) + 0.6
        self._belt = BeltTimes(
            deadline_s=deadline_s, exit_s=deadline_s + rng.uniform(1.2, 3), shortest_bag_s=0.9 * self._length_s
        )
        self._scan_s = min(scan_s, self._belt.exit_s - OVERRUN_S - 2 * STEP_S)  # As `check` asks.
        self._machine = xray.Machine(self._timeline, rng, self._period_s)
        self._module = Module(self._timeline, rng, self._inputs)
        keys = {"lost_after_s": rng.choice((None, None, None, 60)), "pages": rng.choice((None, self._machine.pages))}
        self._stored = Stored(FolderSettings.model_validate({"folder": "share", "settle_ms": 100} | keys))
        self._bags: dict[int, _Bag] = {}
        self._records: dict[tuple[BaggageModel, int], Verdict] = {}
        self._travel = self._moved_at = 0.0
        self._pressed = False
        self._blind_until = self._strap_until = -math.inf
        self._burst = _Burst(-math.inf, [], counted=False)
        self._lagged = False
        """When the last bag that was sensed came, the file of the one ahead had not."""
        self._start_station()
        tell(f"a bag every {self._period_s:.2f} s, {self._belt!r}, {self._machine}, {keys}")

    def run(self) -> CampaignReport:
        plant = Process(self._timeline)
        plant.spawn(self._convey())
        plant.spawn(self._operate())
        first = 0 if self._stored.source.pages else USUAL + 1  # Unless they are stated, pages must first be counted.
        self._wait_for_calm(self._rng.randint(first, 12))
        for _ in range(BURSTS):
            if not self._report.breaches:
                self._disturb()
                self._wait_for_calm(self._rng.randint(RECOVERY_BAGS + 6, 20))
        return self._finish()

    def _disturb(self) -> None:
        counted = "counter" in self._machine.naming and self._calm >= RECOVERY_BAGS + 3
        kinds = [fault.kind for fault in self._begin_burst(FAULTS, self._period_s)]
        self._burst = _Burst(self._timeline.now, kinds, counted, first_bag=self._report.items)
        for bag in self._bags.values():
            bag.must_be_inspected = False

    def _inject_own(self, fault: Fault) -> float:
        until = self._timeline.now + fault.lasts
        match fault.kind:
            case "sensor-blind":
                self._blind_until = until
            case "sensor-strap":
                self._strap_until = self._timeline.now + STRAP_S
            case "share-hang":
                self._station.share_hung_until = until
            case _:
                return self._machine.inject(fault)
        return fault.lasts

    def _start_station(self) -> None:
        self._station = BaggageModel(
            self._timeline, self._belt, self._stored, self._machine, self._module, self._record
        )

    def _end_station(self, cleanly: bool) -> None:
        station = self._station
        station.end(cleanly)
        lost = [item for item in range(1, station.lane.items + 1) if (station, item) not in self._records]
        if cleanly and lost:
            self._breach(f"item {lost[0]} has no record")

    def _inputs(self) -> SensorLevels:
        now = self._timeline.now
        newest = self._bags.get(self._report.items)
        blind = now < self._blind_until
        if newest is not None and self._travel - newest.place < self._length_s:
            newest.hidden |= blind
            return SensorLevels(None if blind else newest.number, self._pressed)
        return SensorLevels(0 if now < self._strap_until and not blind else None, self._pressed)

    def _convey(self) -> Thread:
        next_place = 0.5
        while True:
            yield STEP_S
            if not self._module.is_on("belt"):
                if self._timeline.now - self._moved_at > STUCK_S:
                    self._breach(f"the belt has been stopped for {STUCK_S} s")
                continue
            self._travel = self._travel + STEP_S
            self._moved_at = self._timeline.now
            if self._travel >= next_place:
                next_place = self._travel + self._period_s * self._rng.uniform(1, self._spread)
                self._arrive()
            for bag in list(self._bags.values()):
                if not bag.scanned and self._travel - bag.place >= self._scan_s:
                    bag.scanned = True
                    self._machine.scanned(bag.number, bag.gun)
                if self._travel - bag.place >= self._belt.exit_s:
                    self._leave(self._bags.pop(bag.number))

    def _arrive(self) -> None:
        now = self._timeline.now
        ahead = self._bags.get(self._report.items)
        if ahead is not None:
            self._note_count(ahead)
        self._calm += now > self._faults_until and self._machine.idle
        self._report.items = number = self._report.items + 1
        gun = self._rng.random() < GUN_SHARE
        self._bags[number] = _Bag(number, self._travel, gun, must_be_inspected=self._calm > RECOVERY_BAGS, came=now)
        self._tell(f"bag {number} comes" + " with a gun" * gun)

    def _note_count(self, bag: _Bag) -> None:
        """Called when the next bag comes, or the last one leaves."""
        burst = self._burst
        delivered = self._machine.delivered
        burst.file_missed |= bag.number not in delivered
        if bag.sensed or bag.number in self._station.sensed.values():
            burst.false_edge |= bag.hidden  # Its edge came late, or twice.
            self._lagged = bag.number > 1 and delivered.get(bag.number - 1, math.inf) > bag.came
        elif bag.hidden:
            burst.untraceable = "by a blind sensor"
        elif not self._lagged or delivered.get(bag.number - 1, math.inf) < bag.came:
            waited_s = self._stored.source.lost_after_s or UNSEEN_WAIT_S
            if delivered.get(bag.number, math.inf) > bag.came + waited_s:
                burst.untraceable = "by a lag that began unseen"

    def _operate(self) -> Thread:
        """Resets only when the machine truly has nothing left to write, and bags have faulted since."""
        while True:
            yield self._rng.uniform(0.2, 2)
            station = self._station
            if not self._module.is_on("alarm") or not station.alive:
                continue
            if station.lane.in_doubt and self._machine.idle and self._calm >= 3:
                if not self._may_need_reset():
                    self._breach("the station needs a reset, though it had the evidence to recover")
                self._tell("the operator resets")
                self._count("resets")
                station.lane.reset()
            self._pressed = True
            for _ in range(round(PRESS_S / 0.01)):
                self._search()
                yield 0.01
            self._pressed = False

    def _may_need_reset(self) -> bool:
        """True if a machine that stays a file behind would have looked the same to the station."""
        burst = self._burst
        lost = any(bag not in self._machine.delivered for bag in range(max(1, burst.first_bag), self._report.items))
        lost |= self._machine.lost_at > burst.began or self._machine.naming in ("ring", "fixed")
        if MISCOUNTING.intersection(burst.kinds) or burst.false_edge:
            return True
        blind_spells = sum(kind in BLINDING for kind in burst.kinds)
        if blind_spells > 1 or (blind_spells and DELAYING.intersection(burst.kinds)):
            return True  # A file may be owed while the sensor is unread.
        return lost and not burst.counted

    def _count(self, what: str) -> None:
        self._report.counts[what] = self._report.counts.get(what, 0) + 1

    def _search(self) -> None:
        lane = self._station.lane
        for bag in self._bags.values():
            if SECOND_PICTURE in (lane.alarm, *lane.further_alarms):
                bag.searched = True
                bag.wrong.clear()
            bag.searched |= lane.alarm != "" and Verdict.PASS not in bag.verdicts.values()

    def _record(self, station: BaggageModel, item: Bag) -> None:
        assert item.inspection is not None
        key = (station, item.item)
        verdict = item.inspection.verdict
        file = self._machine.last_read.get((item.name or "", item.stamp or 0))
        shows = file.bag if file else None
        self._tell(f"item {item.item}: {verdict} on {item.name}, of bag {shows}. {item.inspection.reason[:50]}")
        if verdict is Verdict.PASS and key in self._records:
            self._breach(f"item {item.item} is recorded twice")
        self._records[key] = verdict
        if item.name is not None and item.stamp is not None:
            self._stored.files.add((item.name, item.stamp))
        sensed = station.sensed.get(item.item)
        if sensed == 0:
            self._burst.false_edge = True
        if (bag := self._bags.get((shows if sensed is None else sensed) or 0)) is None:
            return
        bag.sensed |= sensed is not None
        bag.verdicts[key] = verdict
        bag.wrong.pop(key, None)
        if verdict is Verdict.PASS and (file is None or shows != bag.number):
            bag.wrong[key] = f"bag {bag.number} passed on the picture of bag {shows}"
        elif verdict is Verdict.PASS and file is not None and (bag.gun or not file.whole):
            bag.wrong[key] = f"bag {bag.number} passed on a part of its picture"
        bag.proven |= verdict is Verdict.PASS and key not in bag.wrong

    def _leave(self, bag: _Bag) -> None:
        if (newest := self._bags.get(self._report.items)) is not None and newest.scanned:
            self._note_count(newest)
        verdicts = list(bag.verdicts.values())
        self._report.passed += Verdict.PASS in verdicts
        wrong = next(iter(bag.wrong.values()), "")
        if not (wrong or bag.searched or bag.proven):
            wrong = f"bag {bag.number} left with no pass and no alarm"
        burst = self._burst
        machine = self._machine
        too_few = burst.file_missed or burst.false_edge or machine.lost_at > burst.began
        excuse = "by a file of no bag" if machine.disguised_at > burst.began else burst.untraceable
        if wrong and too_few and excuse:
            self._tell(f"excused {excuse}: {wrong}")
            self._report.excused += 1
            self._count(f"excused {excuse}")
        elif wrong:
            self._breach(wrong)
        elif bag.must_be_inspected and verdicts != [Verdict.REJECT if bag.gun else Verdict.PASS]:
            self._breach(
                f"bag {bag.number} got {', '.join(verdicts)}, over {RECOVERY_BAGS} bags after the faults ended"
            )
