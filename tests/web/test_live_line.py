"""The line's pages in a real browser, against a real `run` process that sorts simulated parts."""

import itertools
import json
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress

import httpx
import pytest
import yaml

from appliance.journal.reader import JournalReader
from appliance.learn.datasets.folder import read_origin
from appliance.sim.running import Running, write_station
from appliance.web.tokens import served_address
from firmware_io.frame_protocol import COMMAND, EXPOSE, Header
from tests.stations.line.setup.test_measure import disc, taken

pytestmark = pytest.mark.slow


def test_watch_order_review_and_lose_a_running_line(browser, linesift, tmp_path):
    with Running("line", tmp_path, {"web": {"port": 0}}, rate=60, defect_share=0.5, seed=2) as plant:
        address = plant.page
        token = json.loads(linesift("page", plant.file, "--json").stdout)["operator_token"]
        browser.open(f"{address}/#token={token}")
        browser.shows("#state", "Running")
        browser.find("#large .boxed rect")
        browser.find("#map .hit")
        browser.click("#lot")
        browser.find("dialog input").send_keys("<i>7</i>\n")
        browser.shows("dialog", "Begin a new lot?")
        browser.click("dialog .primary")
        browser.shows(".facts", "<i>7</i>")
        assert 'lot="<i>7</i>"' in httpx.get(f"{address}/metrics", trust_env=False).text

        plant.wait(lambda: httpx.get(f"{address}/api/kept?verdict=reject", trust_env=False).json()["kept"])
        browser.click("a[href='/review']")
        browser.wait(lambda: browser.each(".views img", "node.naturalWidth > 0") == [True] * 4)
        browser.click("#bad")
        browser.shows("#answer", "is saved")

        browser.click("a[href='/']")
        browser.wait(lambda: browser.green() > 0.05)
        plant.rig.pause()  # Only the inspection process: the server goes on answering.
        try:
            browser.shows("#reason", "the inspection loop has stopped answering")
            assert browser.green() == 0
        finally:
            plant.rig.resume()
    browser.shows("#reason", "The station does not answer")
    with JournalReader(plant.journal) as reader:
        assert {event.kind for event in reader.events() if event.actor == "page 127.0.0.1"} >= {"lot", "review"}
    holders = [file.name for file in tmp_path.rglob("*") if file.is_file() and token.encode() in file.read_bytes()]
    assert holders == ["journal.db-token"]


def test_a_line_with_no_model_passes_nothing_and_captures_its_parts(browser, linesift, tmp_path):
    sections = {"web": {"port": 0}, "model": "", "without_model": True, "alarms": {"rejects_in_a_row": 3}}
    file = write_station("line", tmp_path / "station.yaml", sections, rate=60)
    with subprocess.Popen([sys.executable, "-m", "appliance", "run", file]) as station:
        try:
            with Running.attached(file, rate=60, defect_share=0) as plant:
                plant.wait(lambda: served_address(plant.journal) and plant.counts()["fault"] > 3, 300)
                page = json.loads(linesift("page", file, "--screen", "setup", "--json").stdout)
                browser.open(f"{page['address']}#token={page['operator_token']}")
                browser.shows("#reason", "no live bundle")
                browser.wait(lambda: len(browser.each("#marks .outline")) == 4)
                browser.find("#parts").clear()
                browser.find("#parts").send_keys("3")
                browser.click("#good")
                browser.shows("#progress", "Captured")
                counts = plant.counts()
        finally:
            station.terminate()
    assert counts["pass"] == 0 and read_origin(tmp_path / "captures/cartridge").simulated
    assert list(tmp_path.glob("captures/cartridge/good/*.bmp"))


def test_the_camera_alone_is_fired_follows_the_files_exposure_and_keeps_the_station_off(browser, linesift, tmp_path):
    file = write_station("line", tmp_path / "station.yaml", {"web": {"port": 0}, "views": "whole", "exposure_us": 50})
    keys = {key: value for key, value in yaml.safe_load(file.read_text()).items() if key not in ("model", "outline")}
    file.write_text(yaml.safe_dump(keys))

    def camera():
        exposure_us = 0
        with socket.create_connection(("127.0.0.1", keys["camera"]["port"])) as link, suppress(struct.error, OSError):
            for number in itertools.count(1):
                command, value, _ = COMMAND.unpack(link.recv(COMMAND.size, socket.MSG_WAITALL))
                if command == EXPOSE:
                    exposure_us = value
                    continue
                header = Header(time.monotonic_ns(), False, number, 0, 400, 300)
                link.sendall(header.encode() + taken(disc(), gain=exposure_us / 25).tobytes() + header.trailer())

    words = [sys.executable, "-m", "appliance", "setup", file, "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as setup:
        try:
            page = json.loads(setup.stdout.readline())
            browser.open(f"{page['address']}#token={page['operator_token']}")
            browser.shows("#reason", "out of service for set-up, so nothing passes; no camera has connected")
            threading.Thread(target=camera, daemon=True).start()
            browser.shows("#warning", "blown out")
            file.write_text(yaml.safe_dump(keys | {"exposure_us": 25}))
            browser.wait(lambda: browser.each("#warning", "node.hidden") == [True])
            browser.click("#bad")
            browser.shows("#captured", "0 good and 1 bad")
            assert "a running station writes this journal" in linesift("io", file).stderr
        finally:
            setup.terminate()
    assert setup.returncode == 0 and not read_origin(tmp_path / "captures/cartridge").simulated
