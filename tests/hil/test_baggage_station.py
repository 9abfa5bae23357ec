"""A real baggage process. Its model is the cartridge network, relabelled, with thresholds that pass any picture."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from appliance.images import write_image
from appliance.io.module import Pin
from appliance.learn.datasets.voc import write_voc
from appliance.sim.module import SimModule
from appliance.sim.rig import Rig
from appliance.sim.scenario import Scenario
from appliance.vision.detect.bundle import Origin, load_bundle
from tests.waiting import wait

pytestmark = pytest.mark.slow


BELT, ALARM, ACKNOWLEDGE = Pin(channel=0), Pin(channel=1), Pin(channel=0)


def picture(seed):
    return (np.linspace(60, 200, 128) + np.random.default_rng(seed).normal(0, 2, (96, 128))).astype(np.uint8)


@pytest.fixture
def model(tmp_path):
    bundle = load_bundle("cartridge")
    changes = {"origin": Origin(sensor="xray", subject="baggage"), "thresholds": dict.fromkeys(bundle.classes, 0.99999)}
    replace(bundle, folder=tmp_path / "model", manifest=bundle.manifest.model_copy(update=changes)).save()
    return str(tmp_path / "model")


@pytest.fixture
def frames(tmp_path):
    for seed in range(5):
        write_voc(tmp_path / "frames", str(seed), picture(seed), [])
    return tmp_path / "frames"


def test_each_file_is_judged_once_and_an_alarm_outlives_a_restart(tmp_path, model):
    incoming = tmp_path / "incoming"
    with Rig(Scenario("baggage", 0, model=model), tmp_path) as rig:
        io = rig.settings["io"] | {"timeout_ms": 2000}
        with closing(SimModule(io)) as module:
            rig.settings |= {
                "io": module.wiring,
                "inputs": {"acknowledge": 0},
                "without_bag_sensor": True,
                "belt": {"deadline_s": 60, "exit_s": 90},
            }
            write_image(incoming / "before.png", picture(0))
            rig.start()
            wait(lambda: module.output(BELT))
            write_image(incoming / "dark.png", picture(1) * 0)
            wait(lambda: module.output(ALARM) and len(rig.records()) == 2)
            assert not module.output(BELT)
            assert rig.process.stop() == 0

            write_image(incoming / "between.png", picture(2))
            module.set_input(ACKNOWLEDGE, True)  # A stuck button acknowledges nothing.
            rig.start()
            wait(lambda: module.output(ALARM) and len(rig.records()) == 3)
            assert not module.output(BELT)
            wait(lambda: module.set_input(ACKNOWLEDGE, time.monotonic() % 0.6 < 0.3) or module.output(BELT))
            assert rig.process.stop() == 0 and not module.output(BELT)
        records = [(record.tag, record.verdict) for record in rig.records()]
    assert records == [("before.png", "pass"), ("dark.png", "fault"), ("between.png", "pass")]


def play(linesift, model, frames, items, faults):
    """A bag every 2 s leaves a slow machine a second to answer the sensor."""
    options = ["--frames", frames, "--model", model, "--items", items, "--rate", 30, "--faults", faults]
    done = linesift("hil", "baggage", *options, "--json")
    card = json.loads(done.stdout)
    assert (done.exit_code, card["items"], card["escapes"], card["unaccounted"]) == (0, items, 0, 0)
    return card


def test_no_bag_escapes_a_missing_file_or_a_crash(model, frames, linesift):
    card = play(linesift, model, frames, 16, "file-missing@5,file-torn@8,station-kill@11")
    assert card["faults"] >= 2 and len(card["injected"]) == 3
    assert card["passed"] >= 10  # Each fault may cost its own bag and the next.


def test_no_bag_passes_on_another_or_a_spoilt_picture(model, frames, linesift):
    faults = "clock-step@2,file-old@18,file-behind@5,file-patched@11,file-pages@13,file-extra@15"
    card = play(linesift, model, frames, 18, faults)
    assert card["faults"] >= 5
    assert card["passed"] >= 8  # Four bags are behind and four spoilt, and two more may fault.


def test_without_a_bag_sensor_a_missing_file_is_seen_to_escape(tmp_path, model, frames, linesift):
    text = linesift("init", "baggage").stdout.replace("  bag: 1", "").replace("models/baggage", model)
    (station := tmp_path / "lane.yaml").write_text(text)
    refused = linesift("check", station)
    assert refused.exit_code == 2 and "without_bag_sensor: true" in refused.stderr
    station.write_text(text := f"{text}without_bag_sensor: true\n")
    assert "goes unnoticed" in linesift("check", station).stdout
    station.write_text(text.replace("deadline_s: 4", "deadline_s: 1").replace("exit_s: 8", "exit_s: 2.1"))
    done = linesift("hil", station, "--frames", frames, "--items", 1, "--faults", "file-missing@1", "--json")
    assert (done.exit_code, json.loads(done.stdout)["escapes"]) == (1, 1)
    assert not (tmp_path / "journal.db").exists()


def test_a_killed_simulator_leaves_no_station_behind(tmp_path, model, frames):
    words = ["hil", "baggage", "--frames", frames, "--model", model, "--keep", tmp_path / "run"]
    with subprocess.Popen([sys.executable, "-m", "appliance", *words]) as hil:
        try:
            wait(lambda: (tmp_path / "run/journal.db").exists())
            tasks = Path(f"/proc/{hil.pid}/task").iterdir()
            (station,) = [os.pidfd_open(int(pid)) for task in tasks for pid in (task / "children").read_text().split()]
        finally:
            hil.send_signal(signal.SIGKILL)
    assert select.select([station], [], [], 60)[0]
    os.close(station)
