"""A belt through an X-ray machine, a photo-eye at its beam, and an operator.

Places are in seconds of belt travel. The belt moves only while the module's belt output is on. A bag that gets
`exit_s` past the eye has passed, whatever the station thought of it. At an alarm the operator takes off every bag
between the eye and the exit that the journal does not show as passed, and acknowledges. Nothing else removes a bag.
If the station asks for a reset, the operator gives it once the machine has no file left to write.
"""

import itertools
import math
import os
import time
from bisect import bisect
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from appliance.errors import InputError
from appliance.images import draw_boxes, read_image, write_image
from appliance.journal.reader import JournalReader, Record, Search
from appliance.learn.datasets.sample import Sample
from appliance.records import Detection, Verdict
from appliance.sim.challenger import Challenger, wait_for
from appliance.sim.module import SimModule
from appliance.sim.rig import Rig
from appliance.sim.samples import deal, fresh_copy
from appliance.sim.scenario import Scenario, schedule
from appliance.sim.scorecard import GroundTruth, Outcome
from appliance.stations.baggage.inputs import RESET_PRESS_S
from appliance.stations.baggage.logic import BeltTimes
from appliance.stations.baggage.pairing import BEHIND
from appliance.stations.baggage.settings import Inputs, Outputs
from appliance.vision.detect.bundle import Bundle, load_bundle

FAULTS = (
    *("file-missing", "file-torn", "file-stalled", "file-late", "file-behind", "file-extra", "file-patched"),
    *("file-pages", "file-old", "clock-step", "trigger-missed", "trigger-extra"),
    *SimModule.FAULTS,
    *("station-kill", "station-pause"),
)
NEED_SENSOR = ("file-behind", "trigger-missed", "trigger-extra")
BEHIND_BAGS = 3
"""How many bags a machine stays one file behind for."""
CLOCK_STEP_S = -3600
RATE = 100.0
TICK_S = 0.005
BAG_SHARE, WRITE_SHARE = 0.6, 0.3
"""Of the time between bags: how long one blocks the eye, and when the machine starts to write its file."""
OPERATOR_S, PRESS_S = 0.5, 0.15
EDGE_S = 0.1
"""A record this soon after a bag came is of that bag."""
OUTAGE_S = 1.5
STUCK_S = 120.0


@dataclass(slots=True)
class _Bag:
    item: int
    sample: Sample
    defective: bool
    fault: str | None
    name: str
    place: float
    came: float = 0.0
    played_before: bool = False
    written: float | None = None
    passed: bool = False


def short_lane(bundle: Bundle, rate: float | None) -> dict[str, Any]:
    """The simulator's own lane, as keys of a station file."""
    belt = {"deadline_s": 2.0, "exit_s": 3.5, "shortest_bag_s": BAG_SHARE * 60 / (rate or RATE)}
    return {"subject": bundle.origin.subject, "belt": belt}


def play(scenario: Scenario, rig: Rig) -> Outcome:
    settings = rig.settings
    period = 60 / (scenario.rate or RATE)
    if scenario.frames is None or (scenario.model is None and scenario.station is None):
        raise InputError("a baggage lane plays real pictures. Give --frames LABELLED_FOLDER and --model BUNDLE.")
    challenger = Challenger(scenario, rig)
    if set(scenario.options) - {"challenge"} or challenger.before > 1:
        raise InputError("--set: the baggage plant takes only challenge=0 or challenge=1. Leave out the rest.")
    bundle = load_bundle(settings["model"])
    if scenario.station is None:
        settings |= short_lane(bundle, scenario.rate)
    if not scenario.attach:
        settings["source"]["folder"] = str(rig.folder / "incoming")
        (rig.folder / "incoming").mkdir()
    if "alarm" not in settings["outputs"]:
        raise InputError(f"{scenario.station}: the simulated operator answers the alarm output. Add 'outputs.alarm'.")
    known = [name for name in FAULTS if settings["inputs"].get("bag") is not None or name not in NEED_SENSOR]
    faults = schedule(scenario.faults, known, scenario.items, scenario.seed, spacing=3)
    pictures = itertools.cycle(deal(scenario.frames, bundle.manifest, scenario))
    run = rig.folder.name[-8:]
    bags = [
        _Bag(n, sample, bad, faults.get(n), f"{run}-{n:06}{sample.path.suffix}", (n - 0.5) * period)
        for n, (sample, bad) in enumerate(itertools.islice(pictures, scenario.items), 1)
    ]
    played = set()
    for bag in bags:
        bag.played_before = scenario.attach or bag.sample.path in played
        played.add(bag.sample.path)
    with closing(SimModule(settings["io"], attach=scenario.attach)) as module:
        settings["io"] = module.wiring
        rig.start(wait=False)
        rig.wait_ready()
        if challenger.before:
            wait_for(challenger.order("start"), rig)
            bags = bags if challenger.passed else []
        lane = _Lane(rig, module, period)
        seconds = lane.run(bags)
        rig.stop()
    records = rig.records()
    bags = [bag for bag in bags if bag.came]
    if scenario.pictures is not None:
        _save_pictures(scenario.pictures, bags, records)
    return Outcome(_ground_truths(rig, bags, records), lane.injected, seconds, challenger.outcome)


class _Lane:
    def __init__(self, rig: Rig, module: SimModule, period: float):
        settings = rig.settings
        self.injected: Counter[str] = Counter()
        self._rig = rig
        self._module = module
        self._period = period
        self._folder = Path(settings["source"]["folder"])
        self._belt = BeltTimes(**settings["belt"])
        self._outputs = Outputs(**settings["outputs"])
        self._inputs = Inputs(**settings["inputs"])
        self._stall_s = 2 * settings["source"].get("settle_ms", 200) / 1000
        self._timers: list[tuple[float, Callable[[], object]]] = []
        self._on_belt: list[_Bag] = []
        self._operator_busy = False
        self._written: deque[bytes] = deque(maxlen=2)
        self._held: _Bag | None = None
        self._behind_until = self._clock_ns = 0
        self._last_item = 0

    def run(self, bags: list[_Bag]) -> float:
        coming = bags[::-1]
        travel = 0.0
        self._last_item = len(bags)
        began = now = moved = time.monotonic()
        while coming or self._on_belt or self._timers or not self._rig.ready:
            time.sleep(TICK_S)
            self._rig.check()
            if self._rig.enough.is_set():
                coming.clear()
            before = now
            now = time.monotonic()
            if self._module.output(self._outputs.belt):
                # A plant that was descheduled must not jump a bag over the eye: no real belt does.
                travel = travel + min(now - before, BAG_SHARE * self._period / 4)
                moved = now
            elif now - moved > STUCK_S:
                raise InputError(f"the belt has stood for {STUCK_S:.0f} s. Run with --keep and read station.log.")
            if coming and coming[-1].place <= travel:
                self._arrive(coming.pop(), now)
            self._move(travel)
            if self._module.output(self._outputs.alarm or self._outputs.belt) and not self._operator_busy:
                self._operator_busy = True
                self._after(OPERATOR_S, self._clear_lane)
            due = [timer for timer in self._timers if timer[0] <= now]
            self._timers = [timer for timer in self._timers if timer[0] > now]
            for _, action in due:
                action()
        return now - began

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers.append((time.monotonic() + seconds, action))

    def _move(self, travel: float) -> None:
        for bag in self._on_belt:
            bag.passed = travel - bag.place >= self._belt.exit_s
        self._on_belt = [bag for bag in self._on_belt if not bag.passed]
        if self._inputs.bag is not None:
            blocked = any(_blocks(bag, (travel - bag.place) / self._period) for bag in self._on_belt)
            self._module.set_input(self._inputs.bag, blocked)

    def _arrive(self, bag: _Bag, now: float) -> None:
        bag.came = now
        self._on_belt.append(bag)
        self._after(WRITE_SHARE * self._period, partial(self._finish_scan, bag))
        match bag.fault:
            case None:
                return
            case fault if fault in SimModule.FAULTS:
                self._module.inject(fault, OUTAGE_S)
            case "file-behind":
                self._behind_until = min(bag.item + BEHIND_BAGS, self._last_item)
            case "clock-step":
                self._clock_ns += CLOCK_STEP_S * 10**9
            case "station-kill":
                self._rig.kill()
                self._after(OUTAGE_S, partial(self._rig.start, wait=False))
            case "station-pause":
                self._rig.pause()
                self._after(self._belt.exit_s + 0.5, self._rig.resume)
        self.injected[bag.fault] += 1

    def _finish_scan(self, bag: _Bag) -> None:
        if self._held is not None:
            self._export(self._held)
        self._held = bag if bag.item < self._behind_until else None
        if bag.fault == "file-extra":
            write_image(self._folder / f"extra-{bag.name}", read_image(bag.sample.path)[::-1])
            self._after(WRITE_SHARE * self._period, partial(self._export, bag))
        elif self._held is None:
            self._export(bag)

    def _export(self, bag: _Bag) -> None:
        """Files grow in place, in two writes, as they do on a share."""
        data = self._written[0] if bag.fault == "file-old" and self._written else _contents(bag)
        if bag.fault is None:
            self._written.append(data)
        elif bag.fault == "file-old" and not self._written:
            bag.fault = None
        start = self._belt.deadline_s + 1 if bag.fault == "file-late" else 0.0
        pause = self._stall_s if bag.fault == "file-stalled" else 2 * TICK_S

        def append(piece: bytes, last: bool) -> None:
            with (self._folder / bag.name).open("ab") as file:
                file.write(piece)
            stamp = (self._folder / bag.name).stat().st_mtime_ns + self._clock_ns
            os.utime(self._folder / bag.name, ns=(stamp, stamp))
            bag.written = time.monotonic() if last else None

        if bag.fault != "file-missing":
            self._after(start, partial(append, data[: len(data) // 2], False))
        if bag.fault not in ("file-missing", "file-torn"):
            self._after(start + pause, partial(append, data[len(data) // 2 :], True))

    def _clear_lane(self) -> None:
        with JournalReader(self._rig.journal) as journal:
            self._on_belt = [bag for bag in self._on_belt if journal.counts(Search(tag=bag.name))["pass"]]
        latest = sorted(self._rig.records(), key=lambda record: record.at)[-3:]
        reset = self._held is None and any(record.reason == BEHIND for record in latest)
        press_s = RESET_PRESS_S[0] + PRESS_S if reset else PRESS_S
        press = partial(self._module.set_input, self._inputs.acknowledge)
        press(True)
        self._after(press_s, partial(press, False))
        self._after(press_s + PRESS_S, partial(setattr, self, "_operator_busy", False))


def _blocks(bag: _Bag, periods_past: float) -> bool:
    """A loose strap blocks the eye again, after a gap."""
    strap = bag.fault == "trigger-extra" and 0.73 < periods_past < 0.86
    return strap or (periods_past < BAG_SHARE and bag.fault != "trigger-missed")


def _contents(bag: _Bag) -> bytes:
    """Readers go by a file's contents, so its name may stay."""
    if bag.fault == "file-patched":
        data = cv2.imencode(".jpg", read_image(bag.sample.path))[1].tobytes()
        return data[: len(data) * 3 // 4] + b"\xff\xd9"
    if bag.fault == "file-pages":
        pixels = read_image(bag.sample.path)
        return cv2.imencodemulti(".tif", [pixels, pixels * 0])[1].tobytes()
    if bag.played_before:
        return cv2.imencode(".png", fresh_copy(bag.sample.path, bag.item))[1].tobytes()
    return bag.sample.path.read_bytes()


def _ground_truths(rig: Rig, bags: list[_Bag], records: list[Record]) -> list[GroundTruth]:
    by_name = {record.tag: record for record in reversed(records)}
    times = [rig.monotonic(record.at) for record in records]
    truths = []
    for bag, following in zip(bags, [*(bag.came for bag in bags[1:]), math.inf], strict=False):
        record = by_name.get(bag.name)
        triggered = bisect(times, bag.came - 0.01) < bisect(times, following - 0.01)
        accounted = record is not None or triggered or rig.in_gap(bag.came)
        detail: dict[str, Any] = {"picture": bag.sample.path.name, "came": bag.came, "written": bag.written}
        verdict, latency_ms = (record.verdict, record.latency_ms) if record else (None, None)
        if verdict is Verdict.PASS and not _proves(rig, record, bag, bags):
            verdict = None
        detail["reason"] = record and record.reason
        truths.append(
            GroundTruth(bag.item, bag.defective, bag.passed, verdict, accounted, latency_ms, bag.fault, detail)
        )
    return truths


def _proves(rig: Rig, record: Any, bag: _Bag, bags: list[_Bag]) -> bool:
    """A spoilt file proves nothing, nor does one that the station took for another bag's."""
    at = rig.monotonic(record.at)
    taken_for_another = any(0 <= at - other.came < EDGE_S for other in bags if other is not bag)
    sensed = rig.settings["inputs"].get("bag") is not None
    return bag.fault not in ("file-patched", "file-pages", "file-old") and not (sensed and taken_for_another)


def _save_pictures(folder: Path, bags: list[_Bag], records: list[Record]) -> None:
    samples = {bag.name: bag.sample for bag in bags}
    for record in [record for record in records if record.findings and record.tag in samples][:4]:
        boxes = [Detection(found.label, found.score, found.box) for found in record.findings if found.box]
        pixels = read_image(samples[str(record.tag)].path)
        write_image(folder / f"bag-{record.epoch}-{record.item}.png", draw_boxes(pixels, boxes))
