"""Plays a queue of people through a real kiosk process, and scores each by whether the door opened for them.

A person takes about a second to compute, so each is made two places ahead, between one verdict and the next scan,
when the station has nothing to do.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
import yaml

from appliance.errors import InputError
from appliance.images import write_image
from appliance.imaging.scanner import ScannerSettings
from appliance.journal.reader import Record
from appliance.progress import progress
from appliance.records import Verdict
from appliance.sim.challenger import Challenger
from appliance.sim.kiosk.checkpoint import Checkpoint, Visit
from appliance.sim.kiosk.controller import ScanScript, SimController
from appliance.sim.kiosk.subjects import Subject, Subjects, carriers
from appliance.sim.module import SimModule
from appliance.sim.people.body import make_body
from appliance.sim.people.dataset import Studio
from appliance.sim.people.panel import Panel
from appliance.sim.people.person import Person
from appliance.sim.people.solids import PITCH_M
from appliance.sim.rig import SLACK_S, Rig
from appliance.sim.scenario import ITS_NAMES, LOOPBACK, Scenario, schedule
from appliance.sim.scorecard import GroundTruth, Outcome
from appliance.stations.kiosk.logic import TimingSettings
from appliance.stations.kiosk.settings import StationFile
from appliance.stations.table import load_station
from appliance.vision.zones import SIDES, zone_of

log = logging.getLogger(__name__)

# Pictures for `demo`, drawn by the simulator from its own people. The station gives it only zone names.

WHITE, GREY, RED, YELLOW = (255, 255, 255), (150, 150, 150), (40, 40, 230), (0, 220, 255)
ZOOM = 2
AVATAR = (400, 160)


def save_pictures(folder: Path, scanner: ScannerSettings, people: Sequence[tuple[int, Person, list[Record]]]) -> None:
    """For each: the side that hides something as the detector sees it, beside what the kiosk reported."""
    studio = Studio(scanner) if people else None
    for item, person, records in people:
        assert studio is not None
        pixels, labels = studio.pictures(np.random.default_rng(item), person, person.threats[0].side)[0]
        scale = ZOOM * AVATAR[0] / len(pixels)
        tiles = [cv2.cvtColor(cv2.resize(pixels[..., n], None, fx=scale, fy=scale), cv2.COLOR_GRAY2BGR) for n in (0, 1)]
        for tile in tiles:
            for _, box in labels:
                x0, y0, x1, y1 = (round(edge * scale) for edge in box)
                cv2.rectangle(tile, (x0 - 4, y0 - 4), (x1 + 4, y1 + 4), YELLOW)
        zones = {finding.zone for record in records for finding in record.findings}
        tiles += [_avatar(side, zones) for side in range(len(SIDES))]
        verdict = records[0].verdict if records else "none"
        titles = [
            f"simulator: {person.threats[0].label}",
            "simulator: relief",
            *(f"kiosk, {side}: {verdict}" for side in SIDES),
        ]
        sheet = np.hstack([_titled(tile, title) for tile, title in zip(tiles, titles, strict=True)])
        write_image(folder / f"person-{item}.png", sheet)


def _avatar(side: int, zones: set[str | None]) -> np.ndarray:
    """The same figure for everybody."""
    body = make_body(np.random.default_rng(8), 1.72, arms_raised=False)
    tile = np.zeros((*AVATAR, 3), np.uint8)
    cells = np.rint(body.field.surface().points[:, :2] / PITCH_M).astype(int) + np.array([0, AVATAR[1] // 2])
    for row, column in np.unique(cells, axis=0).tolist():
        zone = zone_of(side, row * PITCH_M / body.stature, (column - AVATAR[1] // 2) * PITCH_M)
        tile[row, column] = RED if zone in zones else GREY
    return cv2.resize(tile[::-1], None, fx=ZOOM, fy=ZOOM)


def _titled(tile: np.ndarray, title: str) -> np.ndarray:
    tile = cv2.copyMakeBorder(tile, 36, 0, 2, 2, cv2.BORDER_CONSTANT)
    return cv2.putText(tile, title, (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.6, WHITE, 1, cv2.LINE_AA)


# Plays a queue of people through a real kiosk process, and scores each by whether the door opened for them.

FAULTS = (
    *("empty-booth", "person-moves", "person-leaves", "tailgating", "gantry-stall", "lost-packets", "dead-panel"),
    *("exit-release", "gantry-stop", "station-kill", "mat-stuck", "gantry-slip", "dead-channels", "frozen-panel"),
    *(
        "beam-blind",
        "array-drop",
        "module-drop",
        "station-pause",
        "calibration-drift",
        "old-scan",
        "tailgating-in-stall",
    ),
)
"""A run that is too short for all of them takes them from the front."""
NO_RESCAN = ("empty-booth", "tailgating", "tailgating-in-stall", "station-kill")
DEMO_TIMING = {"pose_s": 0.2, "scan_s": 1.0, "verdict_s": 20}
AHEAD = 2


def play(scenario: Scenario, rig: Rig) -> Outcome:
    config = _configure(scenario, rig)
    faults = _faults(scenario, config)
    armed = carriers(scenario.items, scenario.defect_share, scenario.seed)
    rescans = scenario.options.get("rescan") == "yes"
    panel = Panel(config.scanner)
    subjects = Subjects(panel, scenario.seed)
    if config.calibration or scenario.options.get("calibrate") == "yes" or "calibration-drift" in faults.values():
        if not scenario.attach:
            rig.settings["calibration"] = subjects.uncalibrate(rig.folder)
        elif config.calibration:
            subjects.raw()
        else:
            raise InputError("--attach cannot give a running kiosk a calibration. Test a file that has one.")
    challenger = Challenger(scenario, rig)
    phantoms = [subjects.phantom(number, sample.files) for number, (_, sample) in enumerate(challenger.samples)]
    scanned: list[Visit] = []
    coming: dict[int, Future[Subject]] = {}
    visits: list[tuple[Visit, str | None, tuple[str, ...]]] = []
    sent: deque[ScanScript] = deque(maxlen=2)
    shown: dict[int, Person] = {}
    with ExitStack() as stack:
        module = stack.enter_context(closing(SimModule(rig.settings["booth"], attach=scenario.attach)))
        port = config.array.port if scenario.attach else 0
        controller = SimController(panel.aperture, config.timing.scan_s, subjects.nobody(), port)
        stack.callback(controller.close)
        rig.settings["booth"] = module.wiring
        rig.settings["array"] |= {"host": LOOPBACK, "port": controller.port}
        rig.start(wait=False)
        maker = ThreadPoolExecutor(1, "subjects")
        stack.callback(maker.shutdown, wait=False, cancel_futures=True)

        def prepare() -> None:
            if (item := len(coming) + len(visits) + 1) <= scenario.items:
                fault = faults.get(item)
                coming[item] = maker.submit(
                    subjects.make, item, item in armed, fault, rescans and fault not in NO_RESCAN
                )

        for _ in range(AHEAD):
            prepare()
        rig.wait_ready()
        checkpoint = Checkpoint(config, rig, module, controller)
        for item in progress(range(1, scenario.items + 1), "screening", "person", leave=False):
            subject = coming[item].result()
            if item == challenger.before:
                scanned = checkpoint.challenge(challenger, phantoms)
            if challenger.passed is False:
                break
            checkpoint.await_invitation()
            if scenario.rate and visits:
                time.sleep(max(0, visits[-1][0].entered + 60 / scenario.rate - time.monotonic()))
            if subject.fault == "old-scan":
                old = sent[0] if sent else subjects.nobody()
                subject = replace(subject, sweep=ScanScript(old.steps, old.ending))
            elif subject.fault is None:
                sent.append(subject.sweep)
            visit = checkpoint.visit(subject, answered=prepare)
            visits.append((visit, subject.fault, tuple(threat.label for threat in subject.person.threats)))
            del coming[item]
            if scenario.pictures and subject.person.threats and not subject.fault and len(shown) < 2:
                shown[item] = subject.person
            if rig.enough.is_set():
                break
        if challenger.passed is not False:
            checkpoint.await_invitation()
        rig.stop()
    if scenario.attach:
        time.sleep(1)  # The journal's writer commits in batches.
    records = [record for record in rig.records() if not record.sample]
    own = [
        [r for r in records if 0 <= rig.monotonic(r.at) - v.entered + SLACK_S / 10 <= v.left - v.entered]
        for v, *_ in visits
    ]
    truths = [_ground_truth(item, *visit, own[item - 1], rig) for item, visit in enumerate(visits, 1)]
    for number, (visit, (_, sample)) in enumerate(zip(scanned, challenger.samples, strict=False), 1):
        as_product = any(visit.entered <= rig.monotonic(record.at) <= visit.left for record in records)
        truths.append(GroundTruth(-number, sample.kind == "bad", visit.opened, None, not as_product, sample=True))
    if scenario.pictures:
        save_pictures(scenario.pictures, config.scanner, [(item, who, own[item - 1]) for item, who in shown.items()])
    seconds = visits[-1][0].left - visits[0][0].entered if visits else 0
    extra = {"trapped": sum(visit.trapped for visit, *_ in visits), **challenger.outcome}
    return Outcome(truths, Counter(fault for _, fault, _ in visits if fault), seconds, extra)


def _configure(scenario: Scenario, rig: Rig) -> StationFile:
    if scenario.frames is not None:
        raise InputError("--frames plays pictures, and a kiosk takes echoes. Leave it out.")
    if scenario.demo:
        rig.settings["timing"] |= DEMO_TIMING
    sections = dict.fromkeys(ScannerSettings.model_fields, "scanner") | dict.fromkeys(
        TimingSettings.model_fields, "timing"
    )
    for key, text in scenario.options.items():
        if key in sections and not scenario.attach:
            rig.settings.setdefault(sections[key], {})[key] = text
        elif key != "challenge" and (key not in ("rescan", "calibrate") or text != "yes"):
            raise InputError(
                f"--set {key}={text}: give challenge=ITEM, rescan=yes, calibrate=yes or, without --attach, "
                f"{', '.join(sections)}."
            )
    rig.file.write_text(yaml.safe_dump(rig.settings, sort_keys=False), encoding="utf-8")
    config = cast(StationFile, load_station(rig.file))
    if scenario.attach and config.array.host not in ITS_NAMES:
        raise InputError("--attach stands in for the array controller on loopback. Set array.host to 127.0.0.1.")
    return config


def _faults(scenario: Scenario, config: StationFile) -> dict[int, str]:
    known = [name for name in FAULTS if name != "exit-release" or config.booth.inputs.exit_release is not None]
    room = scenario.items - max(1, scenario.items // 4)
    if scenario.faults == "all" and 0 < room < len(known):
        log.warning("%d people leave no room for these faults: %s", scenario.items, ", ".join(known[room:]))
        known = known[:room]
    return schedule(scenario.faults, known, scenario.items, scenario.seed)


def _ground_truth(
    item: int, visit: Visit, fault: str | None, carried: tuple[str, ...], own: list[Record], rig: Rig
) -> GroundTruth:
    """A spoilt scan proves nothing, so a pass for one is not the person's own, and the open door is an escape."""
    verdict = (own[-1] if visit.rescanned else own[0]).verdict if own else None
    if visit.opened_on_fault or (fault and not visit.rescanned and verdict is Verdict.PASS):
        verdict = None
    triggers = 1 + (fault == "tailgating") + visit.rescanned
    accounted = len(own) >= triggers or rig.in_gap(visit.entered + SLACK_S)
    detail: dict[str, Any] = {"carried": carried, "reasons": [r.reason for r in own], "scores": [r.score for r in own]}
    detail["reason"] = next((r.reason for r in own if r.verdict is verdict), None)
    return GroundTruth(item, bool(carried), visit.opened, verdict, accounted, visit.latency_ms, fault, detail)
