"""A line's real loop, commands and journal in this process, with a stand-in camera, output and detector."""

import queue
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import yaml

from appliance.errors import InputError
from appliance.images import read_image
from appliance.io import events
from appliance.journal.reader import JournalReader
from appliance.messages import Command
from appliance.records import Frame, InspectionResult, Verdict
from appliance.runtime.commands import Client
from appliance.runtime.last_good import starting
from appliance.runtime.service import Service
from appliance.runtime.sidecars import Sidecars
from appliance.runtime.station import Station
from appliance.stations.line import kind as line
from appliance.stations.line.driver import LineDriver
from appliance.stations.line.inspector import LineInspector
from appliance.stations.line.settings import TEMPLATE
from appliance.stations.table import load_station
from appliance.vision.detect.bundle import load_bundle
from tests.waiting import wait


class Wire:
    """Both a source and an output."""

    has_identity = True
    report = status = None
    first_before_gate = 10**9

    def __init__(self, greeting):
        self.greeting, self.verdicts, self.exposures = greeting, queue.Queue(), []

    def serve(self, report):
        report(self.greeting)
        self.report = report

    def act(self, tag, verdict, values_mm):
        self.values_mm = values_mm
        self.verdicts.put(verdict)

    def before_gate(self, tag):
        return tag >= self.first_before_gate

    def show(self, status):
        self.status = status

    def expose(self, exposure_us):
        self.exposures.append(exposure_us)


class StandIn:
    """Its bundle's name says what it does. Of stored samples, a black one is good."""

    views = None
    checks_outline = True
    cautions = ()
    frame_size = "8 x 8"

    def __init__(self, job, station):
        self.bundle = bundle = load_bundle(job.model)
        self.job, self.name, self.checksum, self._station = job, bundle.name, bundle.checksum, station
        self.simulated = self.name == "simulated"

    def __call__(self, pixels, simulated, watch):
        self._station.inspecting.set()
        self._station.unstuck.wait()
        return InspectionResult(
            Verdict.REJECT if self.name == "strict" else Verdict.PASS,
            dimensions={name: float(len(name)) for name in self.job.dimensions},
        )

    def follow(self, previous):
        pass

    def inspect_sample(self, files):
        pixels = read_image(files[0])
        return InspectionResult(Verdict.REJECT if pixels.any() and self.name != "blind" else Verdict.PASS)

    def seconds(self, runs=5):
        return 60.0 if self.name == "slow" else 0.001

    def require_sensor(self, simulated):
        if self.simulated and not simulated:
            raise InputError("simulated bundle")


class StandInLine:
    def __init__(self, folder):
        self.folder, self.path, self.thread = folder, folder / "line.yaml", None
        self.unstuck, self.inspecting = threading.Event(), threading.Event()
        self.unstuck.set()
        self.content = yaml.safe_load(TEMPLATE)
        self.edit(journal={"reserve_mb": 1}, belt={"gate_mm": 5000, "lane_mm": 5100, "pitch_mm": 400})

    def edit(self, **keys):
        for key, value in keys.items():
            self.content[key] = self.content.get(key, {}) | value if isinstance(value, dict) and value else value
        self.path.write_text(yaml.safe_dump(self.content))

    def bundle(self, name):
        """The shipped network under another name and checksum."""
        bundle = load_bundle("cartridge")
        manifest = bundle.manifest.model_copy(update={"origin": bundle.origin.model_copy(update={"terms": name})})
        replace(bundle, folder=self.folder / name, manifest=manifest).save()
        return str(self.folder / name)

    def open_inspectors(self, config):
        jobs = {name: own.all_jobs for name, own in config.by_camera.items()}
        return {
            number: LineInspector({name: StandIn(own[number], self) for name, own in jobs.items()})
            for number in config.all_jobs
            if all(own[number].model for own in jobs.values())
        }

    def open_driver(self, station):
        self.cameras = {name: Wire(events.CameraState()) for name in self.config.camera_names}
        self.camera, self.output = self.cameras["main"], Wire(events.OutputState())
        return LineDriver(station, self.cameras, self.output)

    def start(self):
        with starting(self.path) as source:
            self.config, self.items = load_station(source), 0
        self.service = Service(self.config, self.path)
        try:
            self.station = Station(line.KIND, self.config, self.service, load_station)
        except InputError:
            self.service.end()
            raise
        self.thread = self.service.spawn("loop", self.station.run)
        wait(
            lambda: (
                all(each.report for each in self.cameras.values())
                and self.output.report
                and self.live.state != "starting"
            )
        )
        return self

    @property
    def live(self):
        return self.station.publisher.status

    @property
    def ready(self):
        return self.output.status is not None and self.output.status.ready

    def order(self, verb, value="", **fields):
        return Client(self.config.journal.path)(Command(verb=verb, value=value, actor="tester", **fields))

    def send(self):
        time.sleep(2.1 * self.config.belt.tolerance_s)
        self.items, now = self.items + 1, time.monotonic()
        self.output.report(events.Trigger(self.items, now, now))
        for place, camera in enumerate(self.cameras.values()):
            camera.report(Frame(self.items + 100 * place, now, now, np.array([[self.items]])))

    def verdict(self):
        return self.output.verdicts.get(timeout=60)

    def part(self):
        self.send()
        return self.verdict()

    def stop(self):
        """Gives the records."""
        if self.thread is not None:
            self.unstuck.set()
            self.service.stopping.set()
            self.thread.join()
            self.service.end()
            self.thread = None
        with JournalReader(self.folder / "journal.db") as reader:
            return sorted(reader.records(), key=lambda record: (record.epoch, record.item))

    def audited(self, *kinds):
        self.stop()
        with JournalReader(self.folder / "journal.db") as reader:
            return [(event.kind, event.actor, event.text) for event in reader.events() if event.kind in kinds]


@pytest.fixture
def stand_in_line(tmp_path, monkeypatch):
    """Not yet started, and with no sidecars."""
    station = StandInLine(tmp_path)
    monkeypatch.setattr(line, "open_inspectors", station.open_inspectors)
    stand_ins = {"open_inspectors": station.open_inspectors, "driver": station.open_driver}
    monkeypatch.setattr(line, "KIND", replace(line.KIND, **stand_ins))
    monkeypatch.setattr(Sidecars, "arrange", lambda *_: None)
    yield station
    if station.thread is not None:
        station.stop()
