"""A kiosk under generated faults, and the checker that knows whom each row of each scan shows.

People are a fault of their own: they follow each other in, step off the mat, and walk through any door that is open.
A controller that replays rows which never reached the kiosk, or only in a scan that a crash cut short, leaves no trace
(docs/design/safety.md). A wrong pass on such rows is counted as `excused`; any other is a breach.
"""

import math
import random
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from appliance.imaging import reference
from appliance.records import InspectionResult, Verdict
from appliance.sim.generated import simulated_time
from appliance.sim.generated.campaign import COMMON_FAULTS, BurstPlant, CampaignReport, Tell
from appliance.sim.generated.simulated_time import WATCHDOG_S, Fault, Module, Process, Thread, Timeline
from appliance.stations.kiosk.array import (
    PANELS,
    RETRY_S,
    ArraySession,
    ArraySettings,
    Reception,
    ScanError,
    SeenRows,
    StoredRows,
)
from appliance.stations.kiosk.logic import (
    BLIND,
    SHORTEST_CROSSING_S,
    AbortScan,
    BeamWatch,
    BoothLevels,
    Decided,
    Kiosk,
    KioskState,
    StartScan,
    TimingSettings,
)
from firmware_io import array_protocol as wire

# The threads of the kiosk's driver in simulated time, round the real states and the real array protocol.

ARRAY_FAULTS = (
    *(f"{way}-{kind}" for way in ("commands", "echoes") for kind in simulated_time.FAULTS),
    *("array-pause", "array-restart", "array-old-scan", "array-old-rows"),
)
ROWS = 4
APERTURE = reference.rig("flat", ROWS, 2, 2).aperture
TURN_S, INSPECT_S = 0.04, 0.05
OUTPUTS = {KioskState.READY: "enter", KioskState.OPEN: "door", KioskState.HELD: "held"}

People = tuple[int, ...]
Inbox = deque[wire.Message | None]


class Array:
    """A controller. A row's samples spell its serial number, and `shows` says who stood there when it was measured."""

    def __init__(self, timeline: Timeline, rng: random.Random, scan_s: float, inside: Callable[[], People]) -> None:
        self.shows: list[People] = []
        self.replayed: set[int] = set()
        self.away_until = -math.inf
        self._timeline = timeline
        self._rng = rng
        self._scan_s = scan_s
        self._inside = inside
        self._links: dict[str, simulated_time.Link[Callable[[], None]]] = {
            way: simulated_time.Link(timeline, lambda arrive: arrive(), rng, 0.001) for way in ("commands", "echoes")
        }
        self._peer: Inbox | None = None
        self._gantry = Process(timeline)
        self._scan = 0
        self._buffers: deque[list[wire.Row]] = deque(maxlen=4)
        self._old_until = dict.fromkeys(("old-scan", "old-rows"), -math.inf)
        self._paused_until = -math.inf

    def inject(self, fault: Fault) -> float:
        """Gives how long the fault may show."""
        party, _, kind = fault.kind.partition("-")
        until = self._timeline.now + fault.lasts
        if party in self._links:
            self._links[party].inject(kind, fault)
        elif kind == "pause":
            self._gantry.paused_until = self._paused_until = until
        elif kind == "restart":
            self.away_until = until
            self.hang_up()
        else:
            self._old_until[kind] = until
        return fault.lasts + fault.size

    def accept(self, inbox: Inbox) -> Callable[[bytes], int]:
        """The stream to the kiosk goes into `inbox`, and None ends it. Gives the kiosk's way to write."""
        self.hang_up()
        self._peer, decoder = inbox, wire.Decoder()
        first, second = APERTURE.freq_hz
        inbox.append(wire.Hello(True, PANELS, *APERTURE.shape, first, second - first))

        def arrive(data: bytes) -> None:
            for command in decoder.feed(data) if self._peer is inbox else ():
                self._execute(command)

        def write(data: bytes) -> int:
            self._links["commands"].send(partial(arrive, data))
            return len(data)

        return write

    def hang_up(self) -> None:
        if self._peer is not None:
            self._peer.append(None)
        self._peer = None
        self._gantry.alive = False

    def _execute(self, command: wire.Message) -> None:
        if isinstance(command, wire.Start):
            self._gantry.alive = False
            self._scan, self._gantry = command.scan, Process(self._timeline)
            self._gantry.paused_until = self._paused_until
            self._gantry.spawn(self._sweep(command.scan))
        elif command == wire.Abort(self._scan):
            self._gantry.alive = False

    def _sweep(self, scan: int) -> Thread:
        now = self._timeline.now
        rows = list[wire.Row]()
        stale = [kind for kind, until in self._old_until.items() if now < until and self._buffers]
        old = self._rng.choice(self._buffers) if stale else []
        self.replayed.update(map(serial, old))
        for row in range(ROWS):
            yield self._scan_s / ROWS
            for panel in range(PANELS):
                from_buffer = "old-scan" in stale or (stale and row == ROWS - 1)
                rows.append(replace(old[len(rows)], scan=scan) if from_buffer else self._measure(scan, panel, row))
                self._send(rows[-1])
        self._buffers.append(rows)
        self._send(wire.Done(scan, len(rows)))

    def _measure(self, scan: int, panel: int, row: int) -> wire.Row:
        self.shows.append(self._inside())
        samples = np.full(4, len(self.shows), "<i4").view("<i2").reshape(2, 2, 2)
        return wire.Row(scan, panel, row, 1.0, APERTURE.tx_m[row], APERTURE.rx_m[row], samples)

    def _send(self, message: wire.Message) -> None:
        if self._peer is not None:
            self._links["echoes"].send(partial(self._peer.append, message))


def serial(row: wire.Row) -> int:
    return int(row.samples.view("<i4").flat[0]) - 1


@dataclass
class Stored:
    """What outlives a run. `heard` is the checker's: the runs and scans in which each row has arrived."""

    slots: dict[str, StoredRows] = field(default_factory=dict)
    heard: defaultdict[int, set[tuple["KioskModel", int]]] = field(default_factory=lambda: defaultdict(set))


class KioskModel(Process):
    """`armed` stands in for the model. `record` takes each verdict, with the rows behind it and who was inside."""

    def __init__(
        self,
        timeline: Timeline,
        timing: TimingSettings,
        stored: Stored,
        array: Array,
        module: Module[tuple[BoothLevels, People]],
        armed: Callable[[int], bool],
        record: Callable[["KioskModel", Decided, list[int], People], None],
    ) -> None:
        super().__init__(timeline)
        self.kiosk = Kiosk(timing)
        self.inspector_stalled_until = -math.inf
        self._heard = stored.heard
        self._rows_since_pause: list[wire.Row] = []
        self._timing = timing
        self._array = array
        self._module = module
        self._armed = armed
        self._record = record
        seen = SeenRows(APERTURE, stored.slots.get, stored.slots.__setitem__)
        self._session = ArraySession(ArraySettings(host="array"), APERTURE, seen)
        self._scans: deque[tuple[int, Reception]] = deque()
        self._inspected: deque[tuple[int, InspectionResult]] = deque()
        self._rows: dict[int, list[int]] = {}
        self._inside: People = ()
        for thread in (self._loop(), self._serve()):
            self.spawn(thread)

    def end(self, cleanly: bool) -> None:
        self.alive = False
        self._array.hang_up()
        if cleanly:
            self._session.save_seen()
            for action in self.kiosk.stop(self._timeline.now):
                self._perform(action)
        else:
            for row in self._rows_since_pause:
                self._heard[serial(row)].discard((self, row.scan))

    def _loop(self) -> Thread:
        timeline = self._timeline
        kiosk = self.kiosk
        blind_s = self._timing.blind_s
        watch = BeamWatch(timeline.now)
        inputs = BoothLevels()
        written = True
        while True:
            yield TURN_S
            while self._inspected:
                kiosk.offer(*self._inspected.popleft())
            asked = timeline.now
            fault_reason = "the module does not answer"
            if (reading := (yield from self._module.read())) is not None:
                inputs, self._inside = reading
                fault_reason = "" if watch.read(asked, timeline.now, inputs, blind_s) is None else BLIND
            fault_reason = (
                fault_reason or ("" if written else "the module takes no outputs") or self._session.fault_reason or ""
            )
            actions = kiosk.step(timeline.now, inputs, fault_reason or None)
            output = OUTPUTS.get(kiosk.state, "")
            withheld = (output == "enter" and fault_reason) or (
                output == "door" and timeline.now > watch.read_at + blind_s
            )
            for action in actions:
                self._perform(action)
            written = yield from self._module.write(frozenset(() if withheld else (output,)))

    def _perform(self, action: object) -> None:
        if isinstance(action, StartScan):
            self._scans.append((action.item, self._session.start(self._timeline.now)))
            if len(self._scans) == 1:
                self.spawn(self._screen())
        elif isinstance(action, AbortScan):
            self._session.abort()
        elif isinstance(action, Decided):
            self._record(self, action, self._rows.pop(action.item, []), self._inside)

    def _serve(self) -> Thread:
        session = self._session
        timeline = self._timeline
        while True:
            yield RETRY_S
            if timeline.now < self._array.away_until:
                continue
            inbox: Inbox = deque()
            session.connected(self._array.accept(inbox), timeline.now)
            try:
                while True:
                    yield 2 * TURN_S
                    if not inbox:
                        self._rows_since_pause.clear()
                        session.silent(timeline.now)
                    while inbox:
                        if (message := inbox.popleft()) is None:
                            raise wire.ProtocolError("it hung up")
                        if isinstance(message, wire.Row):
                            self._heard[serial(message)].add((self, message.scan))
                            self._rows_since_pause.append(message)
                        else:
                            self._rows_since_pause.clear()
                        session.received(wire.encode(message), timeline.now)
            except wire.ProtocolError as error:
                session.lost(str(error))

    def _screen(self) -> Thread:
        while self._scans:
            item, reception = self._scans[0]
            while not reception.over:
                yield 2 * TURN_S
            yield max(INSPECT_S, self.inspector_stalled_until - self._timeline.now)
            self._inspected.append((item, self._judge(item, reception)))
            self._scans.popleft()

    def _judge(self, item: int, reception: Reception) -> InspectionResult:
        rows = self._rows[item] = []
        try:
            for row in reception:
                rows.append(serial(row))
        except ScanError as error:
            return InspectionResult.fault(str(error))
        people = {person for row in rows for person in self._array.shows[row]}
        if not people:
            return InspectionResult.fault("the panels see no person")
        return InspectionResult(Verdict.REJECT if any(map(self._armed, people)) else Verdict.PASS)


# A kiosk under generated faults, and the checker that knows whom each row of each scan shows.

PEOPLE_FAULTS = ("tailgater", "tailgater", "tailgater-in-a-stall", "person-steps-off", "person-dawdles")
FAULTS = (*ARRAY_FAULTS, *COMMON_FAULTS, *PEOPLE_FAULTS, "judge-stall")
BURSTS = 12
RECOVERY_S, IMPATIENT_S, STUCK_S = 5, 15, 120
STEP_S, PRESS_S = 0.1, 0.1
WALK_S = WATCHDOG_S + SHORTEST_CROSSING_S + 2 * STEP_S
"""How long the door must be released for somebody to cross the booth and go through."""
ARMED_SHARE = 0.1


def run(seed: int, tell: Tell) -> CampaignReport:
    return KioskPlant(random.Random(seed), tell).run()


class KioskPlant(BurstPlant):
    def __init__(self, rng: random.Random, tell: Tell) -> None:
        super().__init__(rng, tell)
        self._timing = TimingSettings(pose_s=rng.choice((0, 0.2, 1)), scan_s=rng.uniform(0.3, 1), verdict_s=1.5)
        self._period_s = 1.2 + self._timing.pose_s + self._timing.scan_s
        self._spread_s = rng.choice((0, 0, 2))
        self._people = Process(self._timeline)
        self._array = Array(self._timeline, rng, self._timing.scan_s, lambda: self._inside)
        self._module = Module(self._timeline, rng, self._inputs)
        self._stored = Stored()
        self._inside: People = ()
        self._beam = self._crossing = False
        self._button = ""
        self._armed: set[int] = set()
        self._verdicts: dict[int, Verdict] = {}
        self._last_item: dict[KioskModel, int] = {}
        self._off_mat_until = self._dawdle_until = -math.inf
        self._progress_at = 0.0
        self._start_station()
        tell(repr(self._timing))

    def run(self) -> CampaignReport:
        self._people.spawn(self._queue())
        self._people.spawn(self._operate())
        self._wait_for_calm(self._rng.randint(2, 4))
        for _ in range(BURSTS):
            if not self._report.breaches:
                self._begin_burst(FAULTS, self._period_s / 2)
                self._wait_for_calm(self._rng.randint(2, 4))
        return self._finish()

    def _inject_own(self, fault: Fault) -> float:
        until = self._timeline.now + fault.lasts
        match fault.kind:
            case "tailgater" | "tailgater-in-a-stall":
                self._people.spawn(self._visit(invited=False))
                if fault.kind != "tailgater":
                    self._station.paused_until = self._timeline.now + self._rng.uniform(0.05, 1)
            case "person-steps-off":
                self._off_mat_until = until
            case "person-dawdles":
                self._dawdle_until = until
            case _:
                return self._array.inject(fault)
        return fault.lasts

    def _start_station(self) -> None:
        armed = self._armed.__contains__
        self._station = KioskModel(
            self._timeline, self._timing, self._stored, self._array, self._module, armed, self._record
        )

    def _end_station(self, cleanly: bool) -> None:
        station = self._station
        station.end(cleanly)
        if cleanly and self._last_item.get(station, 0) != station.kiosk.item:
            self._breach(f"item {station.kiosk.item} has no record")

    def _inputs(self) -> tuple[BoothLevels, People]:
        mat = bool(self._inside) and self._timeline.now >= self._off_mat_until
        return BoothLevels(self._beam, mat, self._button == "clear", self._button == "rescan"), self._inside

    def _queue(self) -> Thread:
        while True:
            yield STEP_S + self._rng.uniform(0, self._spread_s)
            if self._module.is_on("enter") and not self._inside and not self._crossing:
                yield from self._visit(invited=True)

    def _operate(self) -> Thread:
        """Rescans somebody who is alone, or else leads everybody out the way they came."""
        while True:
            yield self._rng.uniform(0.2, 1)
            if self._timeline.now - self._progress_at > STUCK_S:
                self._breach(f"nobody has been asked in for {STUCK_S} s")
            waiting = self._inside and self._timeline.now - self._progress_at > IMPATIENT_S
            if (waiting or self._module.is_on("held")) and not self._crossing:
                rescan = len(self._inside) == 1 and self._verdicts.get(self._inside[0]) is not Verdict.REJECT
                self._button = "rescan" if rescan and self._rng.random() < 0.5 else "clear"
                self._tell(f"the operator presses {self._button}")
                self._inside = () if self._button == "clear" else self._inside
                yield PRESS_S
                self._button = ""

    def _cross(self, person: int) -> Thread:
        """The body breaks the beam, and perhaps an arm does before it. The next person is just over the gap behind."""
        while self._crossing:
            yield 0.01
        self._crossing = True
        if self._rng.random() < 0.3:
            self._beam = True
            yield 0.05
            self._beam = False
            yield 0.05
        self._beam = True
        yield SHORTEST_CROSSING_S + self._rng.uniform(0.001, 0.2)
        self._inside += (person,)
        self._beam = False
        yield self._timing.beam_gap_s + self._rng.uniform(0.001, 0.1)
        self._crossing = False

    def _visit(self, invited: bool) -> Thread:
        self._report.items = person = self._report.items + 1
        self._progress_at = came = self._timeline.now
        if self._rng.random() < ARMED_SHARE:
            self._armed.add(person)
        self._tell(f"person {person} comes" + " with a gun" * (person in self._armed) + " uninvited" * (not invited))
        yield from self._cross(person)
        released_s = 0.0
        while person in self._inside:
            yield STEP_S
            released_s = released_s + STEP_S if self._module.is_on("door") else 0
            walk_s = 2 * TURN_S if self._verdicts.get(person) is Verdict.PASS else WALK_S
            if released_s >= walk_s and self._timeline.now >= self._dawdle_until and person in self._inside:
                self._inside = tuple(other for other in self._inside if other != person)
                self._report.passed += 1
                if self._verdicts.get(person) is not Verdict.PASS:
                    self._breach(f"person {person} went through the door with no pass")
        if invited and came > self._faults_until + RECOVERY_S:
            self._calm += 1
            if self._verdicts.get(person) is not (Verdict.REJECT if person in self._armed else Verdict.PASS):
                self._breach(f"person {person} was not screened, over {RECOVERY_S} s after the faults ended")

    def _record(self, station: KioskModel, decided: Decided, rows: list[int], inside: People) -> None:
        verdict = decided.inspection.verdict
        shown = {self._array.shows[row] for row in rows}
        self._tell(f"item {decided.item}: {verdict} for {inside}, on rows of {shown}. {decided.inspection.reason[:50]}")
        if decided.item != self._last_item.get(station, 0) + 1:
            self._breach(f"item {decided.item} follows item {self._last_item.get(station, 0)}")
        self._last_item[station] = decided.item
        if verdict is Verdict.PASS and not (len(inside) == 1 and shown == {inside}):
            foreign = [row for row in rows if self._array.shows[row] != inside]
            if len(inside) == 1 and all(
                row in self._array.replayed and len(self._stored.heard[row]) == 1 for row in foreign
            ):
                self._tell("excused")
                self._report.excused += 1
            else:
                self._breach(f"people {inside} passed on a scan of {sorted(shown)}")
        self._verdicts.update(dict.fromkeys(inside, verdict))
