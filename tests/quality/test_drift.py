"""The watch with a real journal, through restarts. But for the last test, the inspectors are stand-ins."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from appliance.images import read_image
from appliance.journal.reader import JournalReader
from appliance.journal.settings import JournalSettings
from appliance.journal.writer import Journal
from appliance.quality.drift.interlock import Drift
from appliance.quality.drift.monitor import LEARN, WINDOW, DriftSettings
from appliance.records import InspectionResult, Verdict
from appliance.sim.line.scene import RenderedScene
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.inspector import open_inspectors
from appliance.vision.jobs import INSPECTION_TEXT, InspectionSettings

SCENE = np.pad(np.full((20, 20), 150.0), 20, constant_values=60)
GOOD = InspectionResult(Verdict.PASS, score=0.2)


class Station:
    def __init__(self, drift):
        self.drift = drift
        self.load("a")

    def load(self, checksum):
        fields = {"job": SimpleNamespace(subject="tile"), "bundle": load_bundle("cartridge"), "checksum": checksum}
        self.judges = {job: SimpleNamespace(**fields) for job in (0, 2)}
        self.drift.load(self.judges)

    def see(self, count, lamp=1.0, job=0, inspection=GOOD, simulated=False):
        pixels = np.minimum(SCENE * lamp, 255).astype(np.uint8)
        return [self.drift.watch(job, self.judges[job])(pixels, None, inspection, simulated) for _ in range(count)][-1]


@pytest.fixture
def running(tmp_path):
    @contextmanager
    def run(kind="line", **settings):
        journal = Journal(JournalSettings(path=tmp_path / "journal.db", reserve_mb=1), "test", kind, "{}")
        try:
            yield Station(Drift(DriftSettings(**settings), kind == "line", journal))
        finally:
            journal.close()

    return run


def test_a_degraded_station_stays_so_through_a_restart_and_a_new_bundle_until_it_is_recommissioned(running, tmp_path):
    with running() as station:
        assert station.see(10) == GOOD and not station.drift.report(0).notices[0].warning
        assert station.see(LEARN) == station.see(WINDOW, 0.68) == GOOD
        assert [notice.warning for notice in station.drift.report(0).notices] == [
            True
        ] and not station.drift.fault_reason(0)
        assert station.see(WINDOW, 0.6).reason.startswith("drift: brightness is 60%")
    with running() as station:
        assert station.drift.fault_reason(0) and station.drift.report(0).gauges["drift_level"] == 2
        station.load("b")
        assert station.see(1, 0.6).verdict is station.see(3 * LEARN, 0.6).verdict is Verdict.FAULT
        assert station.see(1, 0.6, job=2) == GOOD
        station.drift.recommission(0, "night shift")
    with running() as station:
        assert station.see(2 * LEARN, 0.6) == GOOD and station.drift.report(0).gauges["drift_brightness"] == 1
    with JournalReader(tmp_path / "journal.db") as reader:
        events = [event for event in reader.events() if event.kind == "drift"]
    assert [event.text.split(": ")[1] for event in events[1:3]] == ["warning", "fault"]
    assert ["brightness is 60%" in event.text for event in events if event.actor == "night shift"] == [True]


def test_a_lamp_that_failed_while_the_station_was_off_is_held_against_the_old_baseline(running):
    with running() as station:
        station.see(LEARN)
    with running() as station:
        assert station.see(1, 0.5).verdict is Verdict.FAULT
        assert station.see(8) == GOOD


def test_the_simulator_neither_teaches_nor_clears_the_real_baseline(running):
    with running() as station:
        station.see(LEARN)
        assert station.see(2 * LEARN, 0.5, simulated=True) == GOOD
        assert station.see(1, 0.5).verdict is Verdict.FAULT


def test_a_run_of_rejected_whole_frames_is_no_drift(running):
    with running() as station:
        station.see(LEARN)
        station.see(WINDOW, 0.3, inspection=InspectionResult(Verdict.REJECT, "stain", score=0.9))
        assert not station.drift.report(0).notices


def test_more_light_on_a_whole_frame_only_warns_until_the_part_burns_out(running):
    with running() as station:
        station.see(LEARN)
        assert station.see(WINDOW, 1.65) == GOOD and station.drift.report(0).notices[0].warning
        assert station.see(WINDOW, 1.8).verdict is Verdict.FAULT


def test_real_tiles_that_come_sorted_by_exposure_never_fault(running, real_data):
    with running() as station:
        for path in sorted(real_data.glob("magnetic-tile/train/images/*"))[::2]:
            assert station.drift.watch(0, station.judges[0])(read_image(path), None, GOOD, False) == GOOD
        assert station.drift.report(0).notices[0].warning


def test_baggage_only_warns_and_a_kiosk_follows_its_scores(running):
    with running("baggage") as station:
        station.see(LEARN)
        assert station.see(WINDOW, 0.3) == GOOD and station.drift.report(0).notices[0].warning
    with running("kiosk") as station:
        for score in [0.1] * LEARN + [0.3] * WINDOW:
            station.drift.scanned(InspectionResult(Verdict.PASS, score=score), "a")
        assert station.drift.report(0).gauges == {"drift_score": 0.2, "drift_level": 1}


def test_turning_it_off_and_on_forgets_nothing(running):
    with running() as station:
        station.see(LEARN)
        station.see(WINDOW, 0.6)
    with running(enabled=False) as station:
        assert station.see(2 * LEARN, 0.6) == GOOD and not station.drift.fault_reason(0)
        station.drift.configure(DriftSettings())
        assert station.see(1, 0.6).verdict is Verdict.FAULT


@pytest.mark.slow
def test_a_fogging_lens_warns_while_parts_still_pass_and_then_passes_none(running):
    scene, judges = (
        RenderedScene(4, 0, 0),
        open_inspectors(InspectionSettings(**yaml.safe_load(INSPECTION_TEXT)), threads=1),
    )
    scene.age({LEARN + 10: "lens-fog"}, LEARN + 210)
    seen = []
    with running() as station:
        watch = station.drift.watch(0, judges[0])
        while [level for level, _ in seen[-5:]] != [2] * 5:
            inspection = judges[0](scene.picture(len(seen) + 1), True, watch)
            seen.append((station.drift.report(0).gauges["drift_level"], inspection))
            assert len(seen) < LEARN + 130, "by now the fog is at 0.6"
    levels = [level for level, _ in seen]
    assert levels == sorted(levels) and levels.index(1) > LEARN + 10
    assert sum(inspection.verdict is Verdict.PASS for level, inspection in seen if level == 1) > 20
    assert all(inspection.reason.startswith("drift: focus") for level, inspection in seen if level == 2)


def test_each_camera_has_its_own_baseline(running):
    def see(station, camera, count, lamp):
        watch = station.drift.watch(0, station.judges[0], camera)
        return [watch((SCENE * lamp).astype(np.uint8), None, GOOD, False) for _ in range(count)][-1]

    with running() as station:
        station.drift.load([0], ["main", "head"])
        assert see(station, "main", LEARN + 10, 0.6) == see(station, "head", LEARN + 10, 1) == GOOD
        assert see(station, "head", 2 * WINDOW, 0.6).verdict is Verdict.FAULT and see(station, "main", 1, 0.6) == GOOD
    with running() as station:
        station.drift.load([0], ["main", "head"])
        assert station.drift.fault_reason(0).endswith("(camera head)")
        assert station.drift.report(0).gauges["drift_head_brightness"] == pytest.approx(0.6, abs=0.02)
        station.drift.recommission(0)
        assert not station.drift.fault_reason(0)
