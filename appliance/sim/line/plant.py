"""Plays the line in real time against a station process.

The physics keeps exact virtual time. This loop only sleeps until the next thing is due and lets it catch up with the
clock, so being descheduled delays what the station hears, and changes nothing on the belt.
"""

import queue
import time
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from appliance.errors import InputError
from appliance.images import draw_boxes, read_image, write_image
from appliance.journal.reader import Record
from appliance.quality.challenge.sample_sets import StoredSample
from appliance.records import MAIN_CAMERA, Detection, Verdict
from appliance.sim.cartridges import heads, parts
from appliance.sim.cartridges.catalogue import Product, ShapeName
from appliance.sim.challenger import Challenger
from appliance.sim.line import wiring, world
from appliance.sim.line.belt import BeltPart, End
from appliance.sim.line.camera import FrameSender
from appliance.sim.line.changeover import Changeover, TwoProducts
from appliance.sim.line.scene import FolderScene, HeadScene, Prefetcher, RenderedScene, Scene
from appliance.sim.line.scoring import Entry, ground_truths
from appliance.sim.line.simulated_time import DEVICE_FAULTS, EXTRA_FAULTS, random_faults, simulate
from appliance.sim.line.world import CameraPlace, World
from appliance.sim.rig import Rig
from appliance.sim.scenario import Scenario, schedule
from appliance.sim.scorecard import Outcome
from appliance.vision.detect.bundle import load_bundle

# A challenge test on the simulated line: the feeder waits, samples go down the belt, and the bin is counted.

WALK_S = 1.0
"""From the last sample being due past the good-lane sensor until the operator has counted the bin."""
RESTART_S = 3.0


class ChallengeFeeder:
    """Samples have the numbers -1, -2 and so on, which leaves the product's as they were. `fault` strikes the first.

    A sample's stored frame goes to its own camera. Each of the others gets one of its good samples.
    """

    def __init__(self, challenger: Challenger, seed: int, cameras: Collection[str], fault: str | None = None) -> None:
        self.parts: list[BeltPart] = []
        self._challenger = challenger
        self._fault = fault
        rng = np.random.default_rng(seed)
        self._pictures = {
            camera: [
                _seen_again(read_image(_file_for(camera, cameras, sample, challenger)), rng)
                for _, sample in challenger.samples
            ]
            for camera in cameras
        }

    def picture(self, camera: str, number: int) -> np.ndarray:
        return self._pictures[camera][-1 - number]

    def defective(self, number: int) -> bool:
        return self._challenger.samples[-1 - number][1].kind == "bad"

    def steps(self, line: World, rig: Rig) -> Generator[None, None, None]:
        """Take a step at each turn of the plant."""
        challenger = self._challenger
        belt = line.belt
        layout = line.belt.layout
        if not challenger.before:
            return
        while not line.held or belt.parts_on_belt or not rig.ready:
            yield
        yield from challenger.order("start")
        if challenger.passed and challenger.samples:
            for place in range(1, len(challenger.samples) + 1):
                nose_mm = belt.travel_mm + (place + 1) * layout.spacing_mm
                self.parts.append(BeltPart(-place, nose_mm, self._fault if place == 1 else None))
                line.lay(self.parts[-1])
            while belt.parts_on_belt:
                yield
            beyond_mm = (layout.lane_mm or 0) + layout.part_mm - layout.gate_mm
            yield from _idle(line, beyond_mm / layout.speed_mm_s + WALK_S)
            counted = sum(part.end is End.REJECT_BIN for part in self.parts)
            yield from challenger.order("confirm", "--in-bin", str(counted))
        if not challenger.passed:
            yield from _idle(line, RESTART_S)
            if belt.stopped is not None:  # A PLC does not run its belt for a station that is offline.
                line.feed_no_more()
        line.release()


def _file_for(camera: str, cameras: Collection[str], sample: StoredSample, challenger: Challenger) -> Path:
    files = [each.files[0] for each in (sample, *challenger.stored) if each is sample or each.kind == "good"]
    return next(file for file in files if (file.parent.name if file.parent.name in cameras else MAIN_CAMERA) == camera)


def _idle(line: World, seconds: float) -> Iterator[None]:
    until = line.belt.now + seconds
    while line.belt.now < until:
        yield


def _seen_again(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return pixels ^ (rng.integers(0, 16, pixels.shape, np.uint8) == 0)


# Plays the line in real time against a station process.

NAP_S = 0.002
CONNECT_S = 20
LINGER_S = 2.5
"""After the last part, so that a device that is down comes back and the station can write its gap."""
PROBE_SUMS, PROBES_PER_PART = 1_000_000, 5
RATES = (60, 600)
DEMO_S = 5
PICTURES = 3


class Options(Product):
    """What `--set` can change."""

    misfit_share: float = Field(default=0, ge=0, le=1)
    clock: Literal["real", "simulated"] = "real"
    fault_share: float = Field(default=0, ge=0, le=1)
    challenge: int = 0
    challenge_fault: Literal["gate-stuck", "trigger-missed", "frame-drop", "frame-torn"] | None = None
    job: str = ""
    job_shape: ShapeName | None = None
    head_model: str = ""


def play(scenario: Scenario, rig: Rig) -> Outcome:
    output = wiring.output_of(scenario, rig)
    plant_options = _options(scenario)
    if plant_options.clock == "simulated":
        return _play_in_simulated_time(scenario, rig, output, plant_options.fault_share)
    scene = _scene(scenario, rig, plant_options)
    challenger = Challenger(scenario, rig)
    change = Changeover.parse(plant_options.job, scenario, output) if plant_options.job else None
    if change and plant_options.job_shape:
        after = _scene(scenario, rig, plant_options.model_copy(update={"shape": plant_options.job_shape}))
        scene = TwoProducts(scene, after, change.item)
    if plant_options.head_model:
        wiring.add_head_camera(rig, plant_options.head_model)
    cameras = wiring.camera_keys(rig)
    scenes = {
        name: scene if name == MAIN_CAMERA else _further_scene(name, keys, scenario, plant_options)
        for name, keys in cameras.items()
    }
    feeder = ChallengeFeeder(challenger, scenario.seed, cameras, plant_options.challenge_fault)
    layout = wiring.lay_out(scenario, rig, output, scenario.rate or _held_rate())
    items = min(scenario.items, max(10, round(DEMO_S * layout.per_min / 60))) if scenario.demo else scenario.items
    with ExitStack() as stack:
        device = stack.enter_context(closing(wiring.connect_output(scenario, rig, output, layout)))
        by_name = (*device.extra_faults, *parts.FAULTS)
        faults = _faults(scenario, (*world.FAULTS, *world.HOST_FAULTS, *device.faults), items, by_name)
        addresses = {name: wiring.connect_camera(scenario, keys) for name, keys in cameras.items()}
        rig.start(wait=False)
        pictures = {}
        for name, each in scenes.items():
            each.age(faults, items)
            pictures[name] = stack.enter_context(closing(Prefetcher(each, items)))
            pictures[name].follow(1)
        rig.wait_ready()
        fired: queue.Queue[str] = queue.Queue()

        def picture(camera: str, number: int) -> np.ndarray:
            return feeder.picture(camera, number) if number < 0 else pictures[camera].picture(number)

        senders = {}
        for name, address in addresses.items():
            sender = FrameSender(*address, partial(picture, name), partial(fired.put, name))
            senders[name] = stack.enter_context(closing(sender))
            _await_connection(sender, rig, address)
        places = {name: CameraPlace(senders[name], keys["camera"]["distance_mm"]) for name, keys in cameras.items()}
        cues = change.cues(device) if change else {}
        now = time.monotonic()
        line = World(layout, device, places, rig, items, faults, scenario.seed, now, challenger.before, cues)
        steps = stack.enter_context(closing(feeder.steps(line, rig)))

        def run_until(finished: Callable[[], bool]) -> None:
            while not finished():
                _turn(line, fired)
                next(steps, None)
                if rig.enough.is_set():
                    line.feed_no_more()
                rig.check()
                for name, sender in senders.items():
                    pictures[name].follow(len(line.parts))
                    if sender.error is not None:
                        raise sender.error

        run_until(lambda: line.done and rig.ready)
        end = time.monotonic() + (LINGER_S if faults or scenario.attach else 0)
        run_until(lambda: time.monotonic() >= end)
        rig.stop()
    records = rig.records()
    entries = [_entry(record, rig) for record in records]
    if scenario.pictures is not None:
        _save_pictures(scenario.pictures, scene, line, records)
    period_s = layout.spacing_mm / layout.speed_mm_s
    further = [name for name in cameras if name != MAIN_CAMERA]

    def defective(number: int) -> bool:
        return any(each.defective(number) for each in scenes.values())

    product = ground_truths(line.parts, defective, entries, rig.in_gap, period_s, further)
    samples = ground_truths(feeder.parts, feeder.defective, entries, rig.in_gap, period_s, further)
    binned = {"samples": len(samples), "samples_in_bin": sum(part.end is End.REJECT_BIN for part in feeder.parts)}
    extra = challenger.outcome | (binned if samples else {})
    if change:
        extra |= {"wrong_job": sum(map(change.is_misjudged, product))}
        product = change.scored(product)
    return Outcome(product + samples, line.injected, line.seconds, extra)


def _options(scenario: Scenario) -> Options:
    try:
        plant_options = Options.model_validate(dict(scenario.options))
    except ValidationError as error:
        slip = error.errors()[0]
        known = ", ".join(Options.model_fields)
        raise InputError(f"--set {slip['loc'][0]}: {slip['msg']}. A line has these settings: {known}.") from None
    if plant_options.fault_share and plant_options.clock == "real":
        raise InputError("--set fault_share goes with --set clock=simulated. Add that, or use --faults.")
    if plant_options.job_shape and not plant_options.job:
        raise InputError("--set job_shape goes with --set job=JOB@ITEM. Add that.")
    if (plant_options.challenge or plant_options.job) and plant_options.clock == "simulated":
        raise InputError("--set challenge and --set job need a real station process. Leave out clock=simulated.")
    if plant_options.head_model and (scenario.station or plant_options.clock == "simulated"):
        raise InputError("--set head_model needs the simulator's own line in real time. A file names its own cameras.")
    if plant_options.challenge_fault and not plant_options.challenge:
        raise InputError("--set challenge_fault goes with --set challenge=ITEM. Add that.")
    return plant_options


def _play_in_simulated_time(scenario: Scenario, rig: Rig, output: str, fault_share: float) -> Outcome:
    if (
        output not in DEVICE_FAULTS
        or scenario.real
        or scenario.attach
        or scenario.frames
        or rig.settings.get("cameras")
    ):
        raise InputError(
            "--set clock=simulated runs the controller and plc outputs, with one camera, no process and no pictures. "
            "Leave out --real, --attach, --frames and --output coils."
        )
    layout = wiring.lay_out(scenario, rig, output, scenario.rate or RATES[1])
    faults = random_faults(output, scenario.items, fault_share, scenario.seed)
    names = (*world.FAULTS, *world.HOST_FAULTS, *DEVICE_FAULTS[output])
    faults |= _faults(scenario, names, scenario.items, EXTRA_FAULTS[output])
    section = wiring.own_section(scenario, rig, output) or wiring.SECTIONS[output]
    return simulate(section, layout, scenario.items, faults, scenario.seed, scenario.defect_share)


def _turn(line: World, fired: queue.Queue[str]) -> None:
    belt = line.belt
    with suppress(queue.Empty):
        camera = fired.get(timeout=max(belt.due() - time.monotonic(), NAP_S))
        belt.after(time.monotonic() - belt.now, partial(belt.fire, camera))
    belt.advance(time.monotonic())
    line.require_progress()


def _scene(scenario: Scenario, rig: Rig, plant_options: Options) -> Scene:
    if scenario.frames is not None:
        inspecting = load_bundle(rig.settings["model"])
        if scenario.station is None or inspecting.origin.sensor != "cage":
            wiring.inspect_whole_frames(rig.settings, inspecting)
        return FolderScene(scenario.frames, inspecting, scenario)
    bundle = load_bundle(rig.settings["model"]) if rig.settings.get("model") and not scenario.attach else None
    if bundle and bundle.origin.sensor != "cage" and not (bundle.origin.simulated or scenario.real):
        raise InputError(
            f"'{bundle.name}' judges pictures of {bundle.origin.subject}, and the simulator renders only cartridges in "
            "the cage. Give --frames with a folder of such pictures."
        )
    if bundle and bundle.origin.sensor == "cage" and scenario.station is None:
        if plant_options.shape != Product().shape:
            rig.settings |= {"outline": {"points_mm": [list(point) for point in plant_options.outline]}, "rules": {}}
        wiring.suit_bundle(rig.settings, bundle)
    return RenderedScene(scenario.seed, scenario.defect_share, plant_options.misfit_share, plant_options)


def _further_scene(name: str, keys: dict[str, Any], scenario: Scenario, plant_options: Options) -> Scene:
    if keys["subject"] == heads.SUBJECT:
        return HeadScene(scenario.seed, scenario.defect_share, plant_options)
    if keys["subject"] == "cartridge":
        return RenderedScene(scenario.seed, scenario.defect_share, plant_options.misfit_share, plant_options)
    raise InputError(
        f"{scenario.station}: camera '{name}' shows {keys['subject']}, and the simulator renders only 'cartridge' and "
        f"'{heads.SUBJECT}' for a further camera. Run a copy of the file without it."
    )


def _held_rate() -> float:
    """A rate with room to spare on this machine as it is loaded now, from a probe that needs nothing compiled."""
    began = time.monotonic()
    sum(range(PROBE_SUMS))
    return min(max(60 / (PROBES_PER_PART * (time.monotonic() - began)), RATES[0]), RATES[1])


def _faults(scenario: Scenario, names: Sequence[str], items: int, by_name: Sequence[str] = ()) -> dict[int, str]:
    asked = ",".join(",".join(names) if word.strip() == "all" else word for word in scenario.faults.split(","))
    return schedule(asked, (*names, *world.EXTRA_FAULTS, *by_name), items, scenario.seed, spacing=2)


def _await_connection(sender: FrameSender, rig: Rig, address: tuple[str, int]) -> None:
    deadline = time.monotonic() + CONNECT_S
    while not sender.connected:
        rig.check()
        if time.monotonic() > deadline:
            raise InputError(f"no station takes frames on {address[0]}:{address[1]}. Start the service first.")
        time.sleep(0.02)


def _entry(record: Record, rig: Rig) -> Entry:
    tag = None if record.tag is None else int(record.tag)
    at = rig.monotonic(record.at)
    sample = bool(record.sample)
    job = int(record.job or 0)
    return Entry(at, tag, record.frame, record.verdict, record.reason, record.latency_ms, sample, job, record.frames)


def _save_pictures(folder: Path, scene: Scene, line: World, records: Sequence[Record]) -> None:
    """The first rejects, with the boxes that the station recorded, and one part that passed."""
    numbers = {frame: part.number for part in line.parts for frame in part.frames}
    for verdict, count in ((Verdict.REJECT, PICTURES), (Verdict.PASS, 1)):
        for record in [record for record in records if record.verdict is verdict and record.frame in numbers][:count]:
            number = numbers[record.frame or 0]
            boxes = [
                Detection(found.label, found.score, found.box)
                for found in record.findings
                if found.box and not found.camera
            ]
            write_image(folder / f"line-{number:04}-{verdict}.png", draw_boxes(scene.picture(number), boxes))
