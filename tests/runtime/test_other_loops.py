"""The real kiosk and baggage stations in this process, on simulated wires: orders, reload and the watchdog."""

import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml

from appliance.images import write_image
from appliance.journal import writer
from appliance.journal.reader import JournalReader
from appliance.messages import Command
from appliance.records import InspectionResult, Result, Verdict
from appliance.runtime.commands import Client
from appliance.runtime.service import Service
from appliance.runtime.sidecars import Sidecars
from appliance.runtime.station import Station as Loop
from appliance.sim.kiosk.controller import SimController
from appliance.sim.kiosk.subjects import Subjects
from appliance.sim.module import SimModule
from appliance.sim.people.panel import Panel
from appliance.stations.baggage import driver as baggage_loop
from appliance.stations.kiosk import driver as kiosk
from appliance.stations.kiosk import kind as kiosk_kind
from appliance.stations.kiosk.inspector import BodyInspector
from appliance.stations.table import kind_of, load_station, template
from appliance.vision.detect.bundle import Origin, load_bundle
from appliance.vision.inspector import ImageInspector
from tests.waiting import wait


class Station:
    def __init__(self, folder, monkeypatch, stack):
        self.folder, self.path, self.stack = folder, folder / "station.yaml", stack
        self.live, self.fed, self.unstuck, self.told = None, 0, threading.Event(), []
        self.unstuck.set()
        self.skipped_s = 0
        monkeypatch.setattr(Sidecars, "arrange", lambda *_: None)
        monkeypatch.setattr(Sidecars, "send", lambda _, message: self.hear(message))
        monkeypatch.setattr(Service, "alive", lambda _: setattr(self, "fed", self.fed + 1))
        for judge in (ImageInspector, BodyInspector):
            call = judge.__call__
            monkeypatch.setattr(judge, "__call__", lambda *given, call=call: self.unstuck.wait() and call(*given))

    def hear(self, news):
        self.told.append(news) if hasattr(news, "result") else setattr(self, "live", news)

    def bundle(self, name, shipped, **changes):
        bundle = load_bundle(shipped)
        replace(bundle, folder=self.folder / name, manifest=bundle.manifest.model_copy(update=changes)).save()
        return name

    def write(self, settings):
        self.path.write_text(yaml.safe_dump(settings | {"threads": 1, "journal": {"reserve_mb": 1}}))
        return load_station(self.path)

    def start(self, config, state="ready"):
        self.service = Service(config, self.path)
        self.thread = self.service.spawn("loop", lambda: self.run(config))
        self.stack.callback(self.stop)
        self.wait(lambda: self.live and self.live.state == state)

    def run(self, config):
        Loop(kind_of(config), config, self.service, load_station, lambda: time.monotonic() + self.skipped_s).run()

    def stop(self):
        self.unstuck.set()
        self.service.stopping.set()
        self.thread.join()
        self.service.make_safe()
        self.service.end()

    def wait(self, condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert time.monotonic() < deadline and self.thread.is_alive(), self.live
            time.sleep(0.02)

    def order(self, verb, **fields):
        return Client(self.service.journal.path)(Command(verb=verb, actor="tester", **fields))

    def starves_until_unstuck(self):
        self.wait(lambda: "stalled" in self.live.reason)
        fed, beat = self.fed, self.live.beat
        self.wait(lambda: self.live.beat > beat + 0.3)
        assert self.fed == fed
        self.unstuck.set()
        self.wait(lambda: self.fed > fed)

    def journal(self):
        self.stack.close()
        with JournalReader(self.service.journal.path) as reader:
            records = sorted(reader.records(), key=lambda record: record.item)
            orders = [event.kind for event in reader.events() if event.actor == "tester"]
        return [(record.verdict, record.model) for record in records], orders


@pytest.fixture
def station(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield Station(tmp_path, monkeypatch, stack)


def test_baggage(station, monkeypatch):
    def bag(number, light=1):
        noise = np.random.default_rng(number).normal(0, 2, (96, 128))
        picture = light * (np.linspace(60, 200, 128) + noise).astype(np.uint8)
        write_image(station.folder / "incoming" / f"{number}.png", picture)

    lax = {"origin": Origin(sensor="xray", subject="baggage")}
    lax["thresholds"] = dict.fromkeys(load_bundle("cartridge").classes, 0.99999)
    settings = yaml.safe_load(template("baggage"))
    module = station.stack.enter_context(closing(SimModule(settings["io"] | {"timeout_ms": 5000})))
    settings |= {"io": module.wiring, "inputs": {"acknowledge": 0}, "belt": {"deadline_s": 200, "exit_s": 300}}
    settings["without_bag_sensor"] = True
    (station.folder / "incoming").mkdir()
    station.start(config := station.write(settings | {"model": station.bundle("first", "cartridge", **lax)}))
    assert "no alarm" in station.order("acknowledge").text
    for number in (1, 2):
        bag(number, light=0)
        station.wait(lambda number=number: station.live.item == number)
    assert station.live.state == "alarm" and "also held: bag 2" in station.live.reason
    assert not station.order("acknowledge", item=1).done and not module.output(config.outputs.belt)
    assert station.order("acknowledge", item=2).done
    station.wait(lambda: module.output(config.outputs.belt))

    monkeypatch.setattr("appliance.runtime.station.HANG_S", -199.5)
    station.unstuck.clear()
    bag(3)
    station.starves_until_unstuck()
    station.write(settings | {"model": station.bundle("second", "cartridge", **lax)})
    assert station.order("reload").done
    bag(4)
    station.wait(lambda: station.live.counts["pass"] == 2)
    assert all(seen.pixels.shape == (96, 128) for seen in station.told)
    assert station.journal() == (
        [("fault", "first"), ("fault", "first"), ("pass", "first"), ("pass", "second")],
        ["refused", "refused", "acknowledge", "challenge skipped", "settings", "reload"],
    )


@pytest.mark.slow
def test_kiosk(station, monkeypatch):
    settings = yaml.safe_load(template("kiosk"))
    settings["scanner"] |= {"height": 112, "width": 72, "frequencies": 32, "floor_m": -0.85}
    settings["timing"] |= {"beam_gap_s": 0.05, "pose_s": 0, "scan_s": 0.3, "verdict_s": 200, "blind_s": 10}
    settings["timing"] |= {"enter_s": 120, "door_s": 120}
    scanner = station.write(settings).scanner
    subjects = Subjects(Panel(scanner), seed=1)
    module = SimModule(settings["booth"] | {"timeout_ms": 5000, "watchdog_ms": 3000})
    array = SimController(scanner.layout()[0], 0.05, subjects.make(3, True, None).sweep)
    for device in (module, array):
        station.stack.callback(device.close)
    settings |= {"booth": module.wiring, "array": {"host": "127.0.0.1", "port": array.port, "silence_s": 60}}
    station.start(config := station.write(settings | {"shadow": {"model": "body"}}))
    pins, door = config.booth.inputs, config.booth.outputs.door

    assert "nobody is held" in station.order("clear").text
    module.set_input(pins.entry_beam, True)
    station.wait(lambda: station.live.step == "entering")
    module.set_input(pins.mat, True)
    module.set_input(pins.entry_beam, False)
    station.wait(lambda: station.live.state == "alarm" and station.live.gauges.get("shadow_judged") == 1)
    assert station.live.shown.findings[0].zone

    station.write(settings | {"model": station.bundle("second", "body")})
    assert station.order("reload").done and not station.order("rescan", item=7).done
    assert station.order("rescan", item=1).done
    station.wait(lambda: station.live.item == 2 and station.live.shown)
    assert "frozen" in station.live.reason  # The same echo as before the reload.

    monkeypatch.setattr("appliance.runtime.station.HANG_S", -197)
    array.sweep = subjects.make(1, False, None).sweep
    station.unstuck.clear()
    assert station.order("rescan").done
    station.starves_until_unstuck()
    assert station.order("clear", item=3).done
    station.wait(lambda: station.live.step == "vacating")
    assert not any(on for _, channel, on in module.edges if channel == door.channel)
    assert all(seen.pixels is None for seen in station.told)
    assert station.journal() == (
        [("reject", "body"), ("fault", "second"), ("fault", "second")],
        ["refused", "challenge skipped", "settings", "reload", "refused", "rescan", "rescan", "clear"],
    )


@pytest.mark.parametrize("survivors", [0, 1])
def test_files_that_outlived_their_records_are_not_judged_again_and_a_crowded_folder_warns(
    station, monkeypatch, survivors
):
    def bag(name, days_ago):
        write_image(path := station.folder / "incoming" / name, np.zeros((96, 128), np.uint8))
        os.utime(path, ns=(0, stamp := round(1e9 * (datetime.now(UTC).timestamp() - days_ago * 86_400))))
        return name, time.monotonic() - days_ago * 86_400, stamp

    monkeypatch.setattr(baggage_loop, "MAX_FILES", 2)
    monkeypatch.setattr(writer, "PRUNE_EVERY_S", 0.01)
    settings = yaml.safe_load(template("baggage"))
    module = station.stack.enter_context(closing(SimModule(settings["io"] | {"timeout_ms": 5000})))
    model = station.bundle("first", "cartridge", origin=Origin(sensor="xray", subject="baggage"))
    config = station.write(settings | {"io": module.wiring, "model": model})
    with closing(writer.Journal(config.journal.model_copy(update={"keep_days": 7}), "", "baggage", "{}")) as journal:
        for item, earlier in enumerate([bag("old.png", 9), bag("kept.png", 5 if survivors else 8)], 1):
            journal.record(Result(item, InspectionResult(Verdict.PASS)), *earlier)
        with JournalReader(journal.path) as reader:
            wait(lambda: reader.pruned() == 2 - survivors)
    bag("unseen.png", 1)
    station.start(config)
    station.wait(lambda: station.told and any("holds 3 files" in notice.text for notice in station.live.notices))
    bag("misdated.png", 20)
    station.wait(lambda: any("holds 4 files" in notice.text for notice in station.live.notices) and station.told[1:])
    station.journal()
    with JournalReader(journal.path) as reader:
        assert {record.tag for record in reader.records() if record.epoch == 2} == {"unseen.png", "misdated.png"}


@pytest.mark.slow
def test_a_second_picture_withdraws_a_bags_pass_and_a_missing_one_takes_a_reset(station):
    def bag(*names):
        module.set_input(config.inputs.bag, True)
        heard = module.heard
        station.wait(lambda: module.heard > heard + 4)
        module.set_input(config.inputs.bag, False)
        for name in names:
            told, noise = len(station.told), np.random.default_rng(ord(name)).normal(0, 2, (2, 96, 128))
            pages = (np.linspace(60, 200, 128) + noise).astype(np.uint8)
            cv2.imwritemulti(str(station.folder / "incoming" / f"{name}.tif"), [pages[0], pages[1] * (name != "z")])
            station.wait(lambda told=told: len(station.told) > told)
        heard = module.heard
        station.wait(lambda: module.heard > heard + 4)

    lax = {"origin": Origin(sensor="xray", subject="baggage")}
    lax["thresholds"] = dict.fromkeys(load_bundle("cartridge").classes, 0.99999)
    settings = yaml.safe_load(template("baggage"))
    module = station.stack.enter_context(closing(SimModule(settings["io"] | {"timeout_ms": 5000})))
    settings |= {"io": module.wiring, "belt": {"deadline_s": 200, "exit_s": 300, "shortest_bag_s": 100}}
    (station.folder / "incoming").mkdir()
    station.start(config := station.write(settings | {"model": station.bundle("first", "cartridge", **lax)}))
    bag("a", "b")
    station.wait(lambda: station.live.counts == {"pass": 0, "reject": 0, "fault": 2})
    bag()
    bag("c")
    station.wait(lambda: station.live.counts["fault"] == 4)
    assert station.order("acknowledge").done
    station.wait(lambda: station.live.state == "fault" and "fewer pictures" in station.live.reason)
    assert station.order("reset").done and not station.order("reset").done
    bag("d")
    bag("z")
    station.wait(lambda: station.live.reason.endswith("(page 2)"))
    assert [verdict for verdict, _ in station.journal()[0]] == ["fault"] * 4 + ["pass", "fault"]


class StandInArray:
    """Both the array's link and the inspector, which passes everybody."""

    name = checksum = "stand-in"
    cautions = ()
    simulated = True
    problem = None
    aperture = SimpleNamespace(shape=(4, 3, 2))
    view = SimpleNamespace(unseen=())

    def start(self, now):
        return SimpleNamespace(simulated=True, scan=1, heard=now)

    def __call__(self, rows, simulated):
        return InspectionResult(Verdict.PASS)

    def nothing(self, *_):
        return None

    serve = close = abort = fault_reason = wipe = nothing


@pytest.fixture
def booth(station, monkeypatch):
    """A kiosk's module and its settings. The station is not started yet."""
    array = StandInArray()
    stand_ins = {"open_inspectors": lambda _: {0: array}, "warm_up": lambda *_: {}}
    monkeypatch.setattr(kiosk_kind, "KIND", replace(kiosk_kind.KIND, **stand_ins))
    link = StandInArray()
    link.fault_reason = None
    monkeypatch.setattr(kiosk, "ArrayLink", lambda *_: link)
    settings = yaml.safe_load(template("kiosk"))
    settings["timing"] |= {"beam_gap_s": 0, "pose_s": 8, "verdict_s": 200, "blind_s": 10, "enter_s": 120, "door_s": 120}
    module = station.stack.enter_context(
        closing(SimModule(settings["booth"] | {"timeout_ms": 5000, "watchdog_ms": 9000}))
    )
    return module, station.write(settings | {"booth": module.wiring})


def test_a_kiosk_keeps_the_given_clock_and_is_out_of_service_while_its_journal_is_unwritable(station, booth):
    module, config = booth
    pins, lamps = config.booth.inputs, config.booth.outputs
    station.start(config)
    module.set_input(pins.entry_beam, True)
    station.wait(lambda: station.live.step == "entering")
    module.set_input(pins.mat, True)
    module.set_input(pins.entry_beam, False)
    station.wait(lambda: station.live.step == "posing")
    station.skipped_s = 8
    station.wait(lambda: module.output(lamps.door))
    module.set_input(pins.mat, False)
    station.wait(lambda: module.output(lamps.enter))
    station.service.journal.fault_reason = lambda item: "the disk is full"
    station.wait(lambda: (station.live.state, station.live.reason) == ("fault", "the disk is full"))
    assert module.output(lamps.fault) and not module.output(lamps.enter)
    assert station.journal()[0] == [("pass", "stand-in")]


def test_a_kiosk_that_could_swap_uses_no_real_array(station, booth, monkeypatch):
    monkeypatch.setattr(kiosk, "swap_leak", lambda: "echoes could be swapped out")
    monkeypatch.setattr(StandInArray, "simulated", False)
    module, config = booth
    station.start(config, "fault")
    module.set_input(config.booth.inputs.entry_beam, True)
    station.wait(lambda: station.live.step == "held")
    assert "swapped out" in station.live.reason and station.journal()[0] == [("fault", "stand-in")]


def test_a_baggage_belt_waits_while_the_journal_is_unwritable(station):
    settings = yaml.safe_load(template("baggage"))
    module = station.stack.enter_context(closing(SimModule(settings["io"] | {"timeout_ms": 5000})))
    model = station.bundle("first", "cartridge", origin=Origin(sensor="xray", subject="baggage"))
    settings |= {"io": module.wiring, "model": model, "belt": {"deadline_s": 200, "exit_s": 300, "shortest_bag_s": 100}}
    (station.folder / "incoming").mkdir()
    station.start(config := station.write(settings))
    station.wait(lambda: module.output(config.outputs.belt))
    station.service.journal.fault_reason = lambda item: "the disk is full"
    station.wait(lambda: (station.live.state, station.live.reason) == ("fault", "the disk is full"))
    assert not module.output(config.outputs.belt)
