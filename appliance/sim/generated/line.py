"""A line drawn from a seed: its output, rate, spacing and steady oddities, and then bursts of faults."""

import bisect
import math
import random
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from appliance.records import MAIN_CAMERA, Verdict, of_camera
from appliance.sim import clocks
from appliance.sim.generated import simulated_time
from appliance.sim.generated.campaign import CampaignReport, Tell
from appliance.sim.generated.simulated_time import Fault, draw_burst
from appliance.sim.line import world
from appliance.sim.line.belt import BeltPart, End
from appliance.sim.line.camera import UNPLUGGED_S
from appliance.sim.line.device import LineLayout
from appliance.sim.line.model_station import ModelStation
from appliance.sim.line.simulated_time import WIRES, PlcWires, SerialWires
from appliance.sim.line.wiring import SECTIONS
from appliance.sim.line.world import World
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.cameras import Camera
from appliance.stations.line.logic import FAULTS_IN_A_ROW, Line, RecordGap, Settle
from appliance.stations.line.outputs.plc_handshake import STALE
from firmware_io.frame_protocol import Header

# Holds a simulated line to its promises, from what really happened to each part.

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

    def __init__(self, line: World, station: ModelStation, plant: "LinePlant", tell: Tell) -> None:
        self.bursts: list[Burst] = []
        self.recovery_s = max(RECOVERY_S, RECOVERY_PARTS * 60 / line.belt.layout.per_min)
        self._line = line
        self._station = station
        self._tell = tell
        self._workable = abs(plant.delay_s - plant.stated_s) < station.settings.window_s / 2
        self._hidden = {name: HiddenDelays(line.belt, station.settings, plant.camera_unit) for name in station.cables}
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


# A line drawn from a seed: its output, rate, spacing and steady oddities, and then bursts of faults.

ITEMS = 600
OUTPUTS = {"plc": 10, "controller": 9, "coils": 1}
RATES = {"plc": (100, 300, 600, 600), "controller": (100, 300, 600, 1200), "coils": (60, 150)}
UNITS = (1, 1, 1, 1, 0.999, 1.001, 0.001, 0.1, 0.694, 8)
FURTHER_CAMERAS = (*[0] * 15, 1, 1, 1, 2, 3)
LANE_CLEARING_S = 2.5
DEFECT_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class LinePlant:
    """`delay_s` is how long after its trigger the camera stamps a frame, and `stated_s` what the station is told.

    `further` has each further camera's distance from the photo-eye, as a share of the furthest that the line allows.
    """

    output: str
    rate: int
    unevenness: float
    fired_by_station: bool
    camera_unit: float
    camera_ticks: bool
    delay_s: float
    stated_s: float
    send_s: float
    output_unit: float
    plc_stamps: bool
    plc_late: bool
    further: tuple[float, ...] = ()

    @classmethod
    def draw(cls, rng: random.Random) -> "LinePlant":
        (output,) = rng.choices(list(OUTPUTS), list(OUTPUTS.values()))
        rate = rng.choice(RATES[output])
        spacing_s = 60 / rate
        fired = output == "plc" and rng.random() < 0.15
        delay_s = 0 if fired else rng.choice((*[0] * 12, *[0.075] * 5, 1, 1, rng.uniform(0, 2))) * spacing_s
        ticks = rng.random() < 0.7
        return cls(
            output,
            rate,
            unevenness=rng.choice((0, 0, 0.25, 0.45)),
            fired_by_station=fired,
            camera_unit=rng.choice(UNITS),
            camera_ticks=ticks,
            delay_s=delay_s,
            stated_s=delay_s if delay_s < 0.2 and rng.random() < 0.4 else 0,
            send_s=rng.choice((0, 0, rng.uniform(0, 0.2))) if ticks else 0,
            output_unit=rng.choice((1, 1, 0.999, 1.001, 0.98)),
            plc_stamps=rng.random() < 0.7,
            plc_late=output == "plc" and not fired and rng.random() < 0.25,
        )

    def with_cameras(self, rng: random.Random) -> "LinePlant":
        count = rng.choice(FURTHER_CAMERAS)
        return replace(self, further=tuple(0 if rng.random() < 0.25 else rng.uniform(0.1, 1) for _ in range(count)))

    @property
    def section(self) -> dict[str, Any]:
        section = SECTIONS[self.output]
        if self.output == "plc":
            fired_by = "station" if self.fired_by_station else "plc"
            return section | {"camera_fired_by": fired_by, "trigger_delay_ms": 5}
        return section | {"poll_ms": 12} if self.output == "coils" else section


def run(seed: int, tell: Tell) -> CampaignReport:
    rng = random.Random(seed)
    plant = LinePlant.draw(rng).with_cameras(random.Random(f"cameras {seed}"))
    tell(str(plant))
    return _Run(plant, rng, seed, tell).play()


class _Run:
    def __init__(self, plant: LinePlant, rng: random.Random, seed: int, tell: Tell) -> None:
        self._plant = plant
        self._rng = rng
        self._tell = tell
        self._spacing_s = 60 / plant.rate
        layout = LineLayout.for_rate(plant.rate)
        if plant.rate == 100:  # Three seconds to the gate, as in the file that `init` prints.
            layout = replace(layout, gate_mm=500, lane_mm=600, bin_mm=800)
        layout = replace(layout, unevenness=plant.unevenness, operator_s=LANE_CLEARING_S, scan_mm=8)
        belt = BeltSettings(**layout.settings())
        defective = [rng.random() < DEFECT_SHARE for _ in range(ITEMS + 1)].__getitem__
        self._wires = wires = WIRES[plant.output](layout, plant.section, seed)
        furthest_mm = min(layout.gate_mm / 3, layout.pitch_mm if plant.output == "plc" else math.inf)
        distances = {MAIN_CAMERA: 0.0} | {f"c{n}": share * furthest_mm for n, share in enumerate(plant.further, 2)}
        cameras = [Camera(name, delay_s=plant.stated_s, distance_mm=mm) for name, mm in distances.items()]
        self._station = station = ModelStation(belt, wires, defective, seed, cameras)
        # Lost triggers come to light only when a later one is heard, so the last parts wait for the faults to end.
        hold_at = ITEMS - RECOVERY_PARTS + 1
        self._world = world.World(layout, wires.device, station.places, station, ITEMS, {}, seed, 0, hold_at)
        self._belt = self._world.belt
        self._set_quirks()
        station.attach(self._belt)
        self._checker = Checker(self._world, station, plant, tell)
        self._kinds = self._fault_kinds()

    def play(self) -> CampaignReport:
        line = self._world
        belt = self._belt
        belt.after(self._rng.uniform(3, 20) * self._spacing_s + LANE_CLEARING_S, self._burst)
        with self._wires.running():
            while not line.done:
                self._wires.advance(belt.now + 1)
                line.require_progress()
                if line.held and belt.now > self._checker.quiet_from + 3 * self._spacing_s:
                    line.release()
            self._wires.advance(max(belt.now, self._checker.quiet_from) + 5)
        return self._checker.report(self._wires.device.halts if isinstance(self._wires, PlcWires) else ())

    def _set_quirks(self) -> None:
        plant = self._plant
        wires = self._wires
        for name, cable in self._station.cables.items():
            cable.clock = clocks.DeviceClock(0, self._rng.uniform(1e3, 1e6), plant.camera_unit)
            cable.ticks = plant.camera_ticks
            cable.send_s = plant.send_s
            self._world.cameras[name].delay_s = plant.delay_s
        if isinstance(wires, PlcWires | SerialWires):
            wrapping = 2**32 / 1000 - self._rng.uniform(0, 60)
            wires.device.clock = clocks.DeviceClock(0, self._rng.choice((1000, wrapping)), plant.output_unit)
        else:  # With `coils` the station times the gate itself, so being descheduled is a fault and no background.
            self._station.jitter_s = 0
        if isinstance(wires, PlcWires):
            wires.scan_s = self._spacing_s / (12 if plant.plc_late or plant.fired_by_station else 6)
            wires.device.stamps = plant.plc_stamps
            wires.device.late_s = 0.99 * wires.scan_s * plant.plc_late
            wires.timeout_s = self._rng.choice((0.2, 0.5, 1))

    def _fault_kinds(self) -> list[str]:
        """Each is a part of the plant and what befalls it."""
        output = self._plant.output
        kinds = [f"camera-clock {kind}" for kind in clocks.FAULTS]
        kinds += [
            f"{link} {kind}" for link in ("camera-link", "to-station", "to-output") for kind in simulated_time.FAULTS
        ]
        kinds += [f"{party} {kind}" for party in ("station", "camera") for kind in ("pause", "restart")]
        kinds += ["camera halt", "camera noise", "camera delay", "feed gap"]
        kinds += [f"part {name}" for name in (*world.FAULTS, "frame-alternate", "belt-slow", "bin-full")]
        kinds += [f"device {name}" for name in self._wires.device.faults]
        if output != "coils":
            kinds += [f"output-clock {kind}" for kind in clocks.FAULTS]
        if output == "plc":
            kinds += ["plc pause", "plc halt", "plc restart"]
        if self._plant.fired_by_station:
            kinds += [f"fire-link {kind}" for kind in simulated_time.FAULTS]
        return kinds

    def _burst(self) -> None:
        now = self._belt.now
        if len(self._world.parts) >= ITEMS - RECOVERY_PARTS:
            return
        burst = Burst(draw_burst(self._rng, self._kinds, now, self._spacing_s), now, now)
        self._checker.bursts.append(burst)
        if creep := [fault for fault in burst.faults if fault.kind == "camera delay"]:
            # A delay that grows by a whole period while nothing can be seen leaves no trace. The manual forbids it.
            calm = len(self._checker.bursts) == 1 or now > self._checker.bursts[-2].ends + self._checker.recovery_s
            burst.faults = creep[:1] if calm else []
        for fault in burst.faults:
            self._belt.after(fault.at - now, partial(self._begin, burst, fault))
        self._belt.after(3 * self._spacing_s + 0.01, partial(self._rest, burst))

    def _rest(self, burst: Burst) -> None:
        """Most bursts leave the line time to show that it has recovered."""
        rest_s = self._checker.recovery_s + self._rng.uniform(4, 10) * self._spacing_s
        self._belt.after(max(burst.ends - self._belt.now, 0) + self._rng.choice((rest_s, rest_s, 1)), self._burst)

    def _begin(self, burst: Burst, fault: Fault) -> None:
        names = list(self._station.cables)
        name = self._rng.choice(names) if self._plant.further else MAIN_CAMERA
        self._tell(f"{self._belt.now:9.3f} {of_camera(name, str(fault))}")
        burst.ends = max(burst.ends, self._belt.now + self._inject(fault, name))

    def _inject(self, fault: Fault, name: str) -> float:
        """Gives how long it lasts. A fault of a camera strikes the one with this name."""
        belt = self._belt
        station = self._station
        wires = self._wires
        now = self._belt.now
        cable = station.cables[name]
        camera = self._world.cameras[name]
        target, kind = fault.kind.split()
        joints: dict[str, simulated_time.Link[Any]] = {
            "camera-link": cable.link,
            "fire-link": cable.commands,
            "to-station": wires.back,
            "to-output": wires.out,
        }
        match target, kind:
            case "camera-clock", _:
                return cable.clock.inject(kind, now, fault.size)
            case "output-clock", _ if isinstance(wires, PlcWires | SerialWires):
                return wires.device.clock.inject(kind, now, fault.size)
            case _ if target in joints:
                joints[target].inject(kind, fault)
                return fault.lasts + (0 if kind in ("stall", "loss") else fault.size)
            case "station", "pause":
                station.pause()
                belt.after(fault.lasts, station.resume)
            case "station", "restart":
                station.kill()
                station.boot_s = fault.lasts
                station.start(wait=False)
            case "camera", "restart":
                camera.unplug(belt, fault.lasts)
                cable.clock = clocks.DeviceClock(now, 100 * self._plant.camera_unit, self._plant.camera_unit)
            case "camera", "pause" | "halt":  # A halt stops its clock too.
                cable.halted_until = camera.halted_until = max(camera.halted_until, now + fault.lasts)
                if kind == "halt":
                    cable.clock.inject("stall", now, fault.lasts)
            case "camera", "noise":  # It fires the camera, which sees the nearest part.
                in_view_mm = belt.travel_mm - self._world.distances_mm[name]
                nearest = min(self._world.parts[-12:], key=lambda part: abs(part.nose_mm - in_view_mm))
                camera.expose(nearest, belt, nearest.fault)
            case "camera", "delay":
                return camera.drift(now, min(fault.size, 1.5 * self._spacing_s))
            case "feed", "gap":
                self._world.leave_gap(fault.lasts)
            case "part", _:
                self._world.strike(kind)
                return 3 * self._spacing_s + world.SLOW_S + station.settings.budget_s
            case "device", _:
                wires.device.inject(kind, now)
                return 2
            case "plc", _ if isinstance(wires, PlcWires):
                wires.device.stop(now, fault.lasts, with_clock=kind == "halt", restart=kind == "restart")
        return fault.lasts
