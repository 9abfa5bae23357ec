"""The lane's and the kiosk's pages in a real browser, against their real loops, across a restart."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
import yaml

from appliance.images import write_image
from appliance.journal.image_writer import ImageWriter
from appliance.records import Finding, InspectionResult, Verdict
from appliance.runtime.commands import Client
from appliance.sim.kiosk.controller import SimController
from appliance.sim.kiosk.subjects import Subjects
from appliance.sim.module import SimModule
from appliance.sim.people.panel import Panel
from appliance.stations.table import template
from appliance.vision.detect.bundle import Origin
from appliance.vision.inspector import ImageInspector
from appliance.web.server import Server
from appliance.web.settings import WebSettings
from appliance.web.tokens import read_tokens, token_path
from tests.runtime.test_other_loops import Station

pytestmark = pytest.mark.slow

GUN = InspectionResult(Verdict.REJECT, "gun", (Finding("gun", 0.9, (10, 10, 60, 40)),), 0.9)


class Served(Station):
    """Its server and its image writer run in this process too."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.sidecars = []

    def hear(self, news):
        super().hear(news)
        for sidecar in self.sidecars:
            sidecar.take(news)

    def serve(self, config, browser, state="ready"):
        self.start(config, state)
        web, journal = WebSettings(port=0), config.journal
        server = Server(web, config.kind, "", journal, Client(journal.path))
        image_writers = [] if config.kind == "kiosk" else [ImageWriter(journal, config.kind, config.views, {})]
        self.sidecars = [self.stack.enter_context(closing(sidecar)) for sidecar in (server, *image_writers)]
        self.stack.callback(self.sidecars.clear)
        browser.open(f"{server.address}/#token={read_tokens(token_path(web, journal.path)).operator}")

    def restart(self, config, browser):
        self.stack.close()
        self.live = None
        self.serve(config, browser, "alarm")


@pytest.fixture
def served(tmp_path, monkeypatch):
    with ExitStack() as devices, ExitStack() as stack:
        station = Served(tmp_path, monkeypatch, stack)
        station.devices = devices
        yield station


def test_a_late_picture_is_shown_and_reviewable_and_its_bag_is_held_across_a_restart(served, browser, monkeypatch):
    monkeypatch.setattr(ImageInspector, "__call__", lambda *_: served.unstuck.wait() and GUN)
    settings = yaml.safe_load(template("baggage"))
    module = served.devices.enter_context(closing(SimModule(settings["io"] | {"timeout_ms": 5000})))
    settings |= {"io": module.wiring, "inputs": {"acknowledge": 0}, "belt": {"deadline_s": 3, "exit_s": 300}}
    model = served.bundle("first", "cartridge", origin=Origin(sensor="xray", subject="baggage"))
    (served.folder / "incoming").mkdir()
    config = served.write(settings | {"without_bag_sensor": True, "model": model})
    served.serve(config, browser)
    served.unstuck.clear()
    write_image(served.folder / "incoming" / "1.png", np.full((96, 128), 120, np.uint8))
    browser.shows("#large", "No picture")
    served.unstuck.set()
    browser.shows("#large text", "gun 0.90")
    assert browser.each("#large .chip") == ["fault"] and served.live.counts == {"pass": 0, "reject": 0, "fault": 1}

    served.restart(config, browser)
    browser.shows("#large text", "gun 0.90")
    assert browser.each(".thumb b") == ["1-1"]
    assert "restarted" in served.order("acknowledge", epoch=1).text
    browser.click("#acknowledge")
    browser.shows("#answer", "the alarm is over. Released: bag 1-1")
    browser.shows("#state", "Running")
    browser.click("a[href='/review']")
    browser.find("#which").send_keys("Faults")
    browser.shows("#open", "1-1")


def test_the_reset_button_is_there_only_while_a_picture_is_missing(served, browser, monkeypatch):
    def bag(picture=None):
        for blocked in (True, False):
            module.set_input(config.inputs.bag, blocked)
            heard = module.heard
            served.wait(lambda heard=heard: module.heard > heard + 4)
        if picture:
            write_image(served.folder / "incoming" / f"{picture}.png", np.full((96, 128), picture, np.uint8))

    monkeypatch.setattr(ImageInspector, "__call__", lambda *_: InspectionResult(Verdict.PASS))
    settings = yaml.safe_load(template("baggage"))
    module = served.devices.enter_context(closing(SimModule(settings["io"] | {"timeout_ms": 5000})))
    settings |= {"io": module.wiring, "belt": {"deadline_s": 200, "exit_s": 300, "shortest_bag_s": 100}}
    model = served.bundle("first", "cartridge", origin=Origin(sensor="xray", subject="baggage"))
    (served.folder / "incoming").mkdir()
    config = served.write(settings | {"model": model})
    served.serve(config, browser)
    browser.shows("#state", "Running")
    assert browser.each("#reset", "node.hidden") == [True]
    bag()
    bag(picture=1)
    browser.shows("#held", "2 bags are held")
    browser.click("#acknowledge")
    browser.shows("#state", "Fault")
    browser.shows("#notices", "fewer pictures than there were bags")
    browser.click("#reset")
    browser.shows("#answer", "the missing pictures are given up")
    browser.shows("#state", "Running")
    assert browser.each("#reset", "node.hidden") == [True]
    bag(picture=2)
    served.wait(lambda: served.live.counts["pass"] == 1)


def test_a_zone_outlives_a_restart_and_a_clear_from_before_it_is_refused(served, browser, linesift):
    settings = yaml.safe_load(template("kiosk"))
    settings["scanner"] |= {"height": 112, "width": 72, "frequencies": 32, "floor_m": -0.85}
    settings["timing"] |= {"beam_gap_s": 0.05, "pose_s": 0, "scan_s": 0.3, "verdict_s": 200}
    settings["timing"] |= {"blind_s": 10, "enter_s": 120}
    scanner = served.write(settings).scanner
    module = SimModule(settings["booth"] | {"timeout_ms": 5000, "watchdog_ms": 3000})
    array = SimController(scanner.layout()[0], 0.05, Subjects(Panel(scanner), seed=1).make(3, True, None).sweep)
    for device in (module, array):
        served.devices.callback(device.close)
    settings |= {"booth": module.wiring, "array": {"host": "127.0.0.1", "port": array.port, "silence_s": 60}}
    config = served.write(settings)
    pins = config.booth.inputs
    served.serve(config, browser)
    module.set_input(pins.entry_beam, True)
    served.wait(lambda: served.live.step == "entering")
    module.set_input(pins.mat, True)
    module.set_input(pins.entry_beam, False)
    served.wait(lambda: served.live.state == "alarm")
    zones = browser.wait(lambda: browser.each(".marked", "node.dataset.zone"))

    served.restart(config, browser)
    browser.shows("#state", "Search")
    assert browser.each(".marked", "node.dataset.zone") == zones
    module.set_input(pins.entry_beam, True)
    browser.shows("#found", "crossed once")
    assert "--item 2-0" in linesift("status", served.path).stdout
    assert "restarted" in linesift("order", served.path, "clear", "--item", "1-0").stderr
    browser.click("#clear")
    browser.shows("#found", "Nothing to check")
