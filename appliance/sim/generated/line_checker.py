"""Holds a simulated line to its promises, from what really happened to each part."""

import bisect
import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from appliance.records import MAIN_CAMERA, Verdict
from appliance.sim.generated import simulated_time
from appliance.sim.generated.campaign import CampaignReport, Tell
from appliance.sim.generated.simulated_time import Fault
from appliance.sim.line.belt import BeltPart, End
from appliance.sim.line.camera import UNPLUGGED_S
from appliance.sim.line.model_station import ModelStation
from appliance.sim.line.world import World
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.logic import FAULTS_IN_A_ROW, Line, RecordGap, Settle
from appliance.stations.line.outputs.plc_handshake import STALE
from firmware_io.frame_protocol import Header

RECOVERY_S = 5
RECOVERY_PARTS = 5
ASKS_FOR_A_GAP = "ause the feed"
HIDDEN_DELAY = "passed under a hidden delay"
STUCK_IN_A_HALT = "went through a stuck gate in a PLC's halt"
UNDECIDABLE = ("camera halt", "camera delay")
"""Alone, each can look exactly like another fault that has the opposite cure."""


@dataclass(slots=True)
class Burst:
    faults: list[Fault]
    began: float
    ends: float


class HiddenDelays:
    """Finds the frames that came over a slow link which no station could have told from a prompt one.

    The link was slow from its first message, or the camera's clock gained the time as the link lost it. The messages
    are then those of a camera that missed an exposure, after which a station must pair its frames again.
    """

    def __init__(self, timeline: simulated_time.Scheduler, belt: BeltSettings, unit: float) -> None:
        self.frames: set[int] = set()
        """Their ids, on the present connection."""
        self._timeline = timeline
        self._belt = belt
        self._unit = unit
        self._connection = self._seen_late = 0
        self._prompt_lag = 0.0

    def arrived(self, connection: int, sent: float, header: Header) -> None:
        took = self._timeline.now - sent
        lag = self._timeline.now - header.sent_ns / 1e9 / self._unit
        if connection != self._connection:
            self.frames.clear()
        if connection != self._connection or took < self._belt.window_s:
            self._connection = connection
            self._prompt_lag = lag
            self._seen_late = 0
        seems_late = lag - self._prompt_lag >= self._belt.period_s / 2
        self._seen_late += seems_late
        seems_prompt = not seems_late and self._prompt_lag - lag < self._belt.tolerance_s
        if took >= self._belt.window_s and seems_prompt and self._seen_late <= 1 and not header.is_tick:
            self.frames.add(header.id)


class Checker:
    """A line is `workable` unless its camera has a long delay that the station file does not state."""

    def __init__(self, line: World, station: ModelStation, workable: bool, camera_unit: float, tell: Tell) -> None:
        self.bursts: list[Burst] = []
        self.recovery_s = max(RECOVERY_S, RECOVERY_PARTS * 60 / line.belt.layout.per_min)
        self._line = line
        self._station = station
        self._tell = tell
        self._workable = workable
        self._hidden = {name: HiddenDelays(line.belt, station.settings, camera_unit) for name in station.cables}
        for name, cable in station.cables.items():
            cable.on_arrival = self._hidden[name].arrived
        self._excused: Counter[str] = Counter()
        self._breaches: list[str] = []
        self._records: dict[int, Settle] = {}
        self._passed: set[int] = set()
        self._heard: set[tuple[int, int]] = set()
        self._stale: set[int] = set()
        """Parts whose trigger came out of order. Each such edge is an item that faults, whatever covers its id."""
        self._newest = 0
        self._held: set[int] = set()
        self._numbering: tuple[Line | None, set[int]] = (None, set())
        self._gap_ids = 0
        self._recent: deque[tuple[Verdict, float]] = deque(maxlen=FAULTS_IN_A_ROW + 1)
        self._ready_since = 0
        station.on_record = self._record

    @property
    def quiet_from(self) -> float:
        return max((burst.ends for burst in self.bursts), default=0)

    def report(self, halts: Sequence[tuple[float, float]]) -> CampaignReport:
        """During its `halts` a PLC leaves the belt running and watches nothing, and a station has no other wires."""
        parts = self._line.parts
        for part in parts:
            if part.end is not End.GOOD_BIN or part.number in self._passed:
                continue
            nose, tail = part.at_lane_sensor
            if not part.gate_commanded and any(since <= nose and tail <= until for since, until in halts):
                self._excuse(STUCK_IN_A_HALT, part)
            else:
                self._breaches.append(f"escape: part {part.number} reached the good bin with no pass of its own")
        self._check_accounts([part for part in parts if part.triggered is not None])
        held = self._check_recovery() if self._workable else 0
        passed = sum(part.end is End.GOOD_BIN for part in parts)
        faults = sum(len(burst.faults) for burst in self.bursts)
        self._breaches.sort(key=lambda breach: not breach.startswith("wrong pass"))
        counts = {"bursts": len(self.bursts), "needed a gap": held, **self._excused}
        return CampaignReport(len(parts), passed, faults, self._excused.total(), self._breaches, counts)

    def _excuse(self, cause: str, part: BeltPart) -> None:
        self._tell(f"{self._line.belt.now:9.3f} part {part.number} is excused: {cause}")
        self._excused[cause] += 1

    def _record(self, action: Settle | RecordGap, shown: Mapping[str, int]) -> None:
        now = self._line.belt.now
        if isinstance(action, RecordGap):
            self._tell(f"{now:9.3f} gap of {len(action.items)}: {action.reason}")
            self._gap_ids += len(action.items)
            self._number(action.items)
            return
        self._number(range(action.result.item, action.result.item + 1))
        part = self._part_of(action)
        inspection = action.result.inspection
        pictures = " and ".join(map(str, shown.values())) or None
        self._tell(
            f"{now:9.3f} part {part and part.number}, picture {pictures}: {inspection.verdict} {inspection.reason}"
        )
        self._check_status(inspection.verdict, action.triggered)
        if part is None:
            return
        if inspection.reason == STALE or (inspection.verdict is Verdict.FAULT and part.number < self._newest):
            self._stale.add(part.number)
        else:
            self._records.setdefault(part.number, action)
            self._newest = part.number
            self._heard.add((part.number, action.tag))
        if ASKS_FOR_A_GAP in inspection.reason:
            self._held.add(part.number)
        if inspection.verdict is not Verdict.PASS:
            return
        frames = {MAIN_CAMERA: action.frame, **action.result.frames}
        wrong = [camera for camera in self._hidden if shown.get(camera) != part.number]
        if any(frames.get(camera) not in self._hidden[camera].frames for camera in wrong):
            self._breaches.append(
                f"wrong pass: part {part.number} passed on the picture of part {pictures}, at {now:.1f} s"
            )
            return
        if wrong:
            self._excuse(HIDDEN_DELAY, part)
        self._passed.add(part.number)

    def _part_of(self, action: Settle) -> BeltPart | None:
        """The part that the device takes this verdict for."""
        return next((part for part in reversed(self._line.parts) if action.tag in part.tags), None)

    def _number(self, items: range) -> None:
        if self._numbering[0] is not self._station.line:
            self._numbering = (self._station.line, set())
        used = self._numbering[1]
        if not used.isdisjoint(items):
            self._breaches.append(f"counted twice: item {items.start}")
        used.update(items)

    def _check_status(self, verdict: Verdict, triggered: float) -> None:
        """The status that it sees is the one from after the verdict."""
        line = self._station.line
        self._recent.append((verdict, triggered))
        faulting = len(self._recent) > FAULTS_IN_A_ROW and all(one is Verdict.FAULT for one, _ in self._recent)
        self._ready_since = self._ready_since + 1 if faulting and line is not None and line.status.ready else 0
        if self._ready_since == FAULTS_IN_A_ROW and self._line.belt.now > self.quiet_from + self.recovery_s:
            self._breaches.append(f"false status: ready while every part faults, at {triggered:.1f} s")

    def _check_accounts(self, triggered: list[BeltPart]) -> None:
        unrecorded = [part for part in triggered if part.number not in self._records]
        for part in unrecorded:
            if part.number not in self._stale and not any(
                since <= (part.triggered or 0) <= until for since, until in self._station.gaps
            ):
                self._breaches.append(f"lost: part {part.number} has neither a record nor a gap")
        unheard = sum(len(part.tags) for part in self._line.parts) - len(self._heard)
        if self._gap_ids > unheard:
            self._breaches.append(f"counted twice: gaps cover {self._gap_ids} ids, and {unheard} went unheard")

    def _check_recovery(self) -> int:
        """Gives how many bursts left the station asking for a gap in the feed, as it may where it cannot decide."""
        starts = [burst.began for burst in self.bursts]
        travel_s = self._line.belt.layout.bin_mm / self._line.belt.layout.speed_mm_s
        stops = self._line.belt.stops
        held: set[int] = set()
        struck = -math.inf
        for part in self._line.parts[:-RECOVERY_PARTS]:
            at = part.triggered
            record = self._records.get(part.number)
            if at is not None and part.fault:  # A stopped belt can bring its fault long after the burst.
                struck = at + UNPLUGGED_S
            if at is None or part.ended is None or at < struck + self.recovery_s:
                continue
            begun = bisect.bisect(starts, at + travel_s)
            before = self.bursts[:begun]
            if any(at < burst.ends + self.recovery_s for burst in before):
                continue
            if any(
                stopped < part.ended and at < started + self.recovery_s * bool(before) for stopped, started in stops
            ):
                continue
            verdict = record.result.inspection.verdict if record else None
            if verdict is Verdict.REJECT or part.end is End.GOOD_BIN:
                continue
            if part.number in self._held and _may_be_undecidable(before):
                held.add(begun)
                continue
            reason = record.result.inspection.reason if record else "it has no record"
            self._breaches.append(f"no recovery: part {part.number} was lost on a quiet line at {at:.1f} s: {reason}")
            break
        return len(held)


def _may_be_undecidable(bursts: list[Burst]) -> bool:
    faults = [fault for burst in bursts[-3:] for fault in burst.faults]
    return len(faults) > 1 or any(fault.kind in UNDECIDABLE for fault in faults)
