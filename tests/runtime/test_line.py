"""The station's real loop, threads and journal, with a stand-in camera, output and detector."""

import sqlite3
import time
from contextlib import nullcontext
from datetime import datetime, timedelta

import pytest
import yaml

from appliance.errors import InputError
from appliance.io.events import Spoiled, Trigger
from appliance.journal.store import Store
from appliance.records import Verdict
from appliance.stations.line import kind as line
from appliance.stations.line import transit
from appliance.stations.line.driver import LineDriver
from appliance.stations.line.logic import FAULTS_IN_A_ROW, STALLED
from appliance.stations.line.settings import TEMPLATE
from appliance.stations.table import load_station
from tests.waiting import wait

COILS = {"type": "coils", "preset": "waveshare-relay", "host": "127.0.0.1", "inputs": {"lane": 2}}
ARAVIS = {"type": "aravis", "host": "127.0.0.1"}


def station_file(folder, **sections):
    content = yaml.safe_load(TEMPLATE)
    for key, changes in sections.items():
        content[key] = content.get(key, {}) | changes
    (folder / "line.yaml").write_text(yaml.safe_dump(content))
    return load_station(folder / "line.yaml")


@pytest.fixture
def station(stand_in_line):
    return stand_in_line.start()


def test_a_stalled_detector_faults_its_item_starves_the_watchdog_and_is_recovered_from(stand_in_line, monkeypatch):
    stand_in_line.edit(belt={"gate_mm": 750, "lane_mm": 850})
    station = stand_in_line.start()
    monkeypatch.setattr("appliance.runtime.station.HANG_S", 1)
    fed = []
    monkeypatch.setattr(station.service, "alive", lambda: fed.append(1))
    station.unstuck.clear()
    assert station.part() is Verdict.FAULT
    wait(lambda: station.output.status.fault_reason == STALLED)
    fed.clear()
    time.sleep(0.1)
    assert not fed
    station.unstuck.set()
    assert station.part() is Verdict.PASS
    assert [record.verdict for record in station.stop()] == [Verdict.FAULT, Verdict.PASS]


def test_a_withdrawn_pass_becomes_a_fault_on_record_under_its_own_lot(station):
    station.order("lot", "first")
    assert station.part() is Verdict.PASS
    station.order("lot", "second")
    assert station.part() is Verdict.PASS
    station.output.report(Spoiled(1, "crowded"))
    wait(lambda: station.live.counts == {"pass": 1, "reject": 0, "fault": 1})
    records = [(record.verdict, record.reason, record.lot) for record in station.stop()]
    assert records == [(Verdict.FAULT, "withdrawn: crowded", "first"), (Verdict.PASS, "", "second")]


def test_a_stop_withdraws_the_passes_that_have_not_reached_the_gate(station):
    station.output.first_before_gate = 2
    assert [station.part(), station.part()] == [Verdict.PASS] * 2
    station.stop()
    through, waiting = station.start().stop()
    assert (through.verdict, waiting.verdict) == (Verdict.PASS, Verdict.FAULT)
    assert waiting.reason.startswith("withdrawn: the station was stopped")


def test_the_start_after_a_crash_withdraws_the_passes_that_had_not_reached_the_gate(station, monkeypatch):
    monkeypatch.setattr(transit, "SAVE_EVERY_S", 0)
    station.output.first_before_gate = 2
    assert [station.part(), station.part(), station.part()] == [Verdict.PASS] * 3
    with monkeypatch.context() as crash:
        crash.setattr(LineDriver, "finish", lambda self: None)
        assert [record.verdict for record in station.stop()] == [Verdict.PASS] * 3
    records = station.start().stop()
    assert [record.reason for record in records] == ["", transit.CRASHED, transit.CRASHED]
    assert [record.verdict for record in records] == [Verdict.PASS, Verdict.FAULT, Verdict.FAULT]
    assert len(station.audited("withdrawn")) == 2


def test_the_station_is_not_ready_while_part_after_part_faults(station):
    for item in range(1, FAULTS_IN_A_ROW + 1):
        now = time.monotonic()
        station.output.report(Trigger(item, now, now, fault_reason="the lamp is out"))
    wait(lambda: (station.live.state, station.live.reason) == ("fault", "the lamp is out"))
    wait(lambda: station.live.state == "ready")  # Once the feed has paused.


@pytest.mark.parametrize(
    ("changes", "refusal", "waiver"),
    [
        ({"belt": {"lane_mm": None}}, "give its distance as belt.lane_mm", {"without_lane_sensor": True}),
        ({"output": COILS}, "output.inputs.at_speed", {"without_speed_signal": True}),
    ],
)
def test_running_without_a_guard_takes_a_key(tmp_path, changes, refusal, waiver):
    ((section, keys),) = changes.items()
    content = yaml.safe_load(TEMPLATE)
    content[section] = keys if section == "output" else content[section] | keys
    path = tmp_path / "line.yaml"
    path.write_text(yaml.safe_dump(content))
    with pytest.raises(InputError, match=refusal):
        load_station(path)
    path.write_text(yaml.safe_dump(content | {section: content[section] | waiver}))
    assert load_station(path)


def test_a_job_in_the_cage_needs_an_outline_or_a_key(tmp_path):
    config = station_file(tmp_path).model_copy(update={"outline": None})
    with pytest.raises(InputError, match="job 0: with no outline"):
        line.open_inspectors(config)
    assert line.open_inspectors(config.model_copy(update={"without_outline": True}))


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"camera": ARAVIS | {"features": {"TriggerDelay": 600_000}}}, "waits 600 ms"),
        ({"camera": ARAVIS | {"features": {"TriggerDelay": 45_000}}}, None),
        ({"exposure_us": 300_000}, "state that time as camera.delay_ms"),
        ({"exposure_us": 300_000, "camera": ARAVIS | {"delay_ms": 300}}, None),
    ],
)
def test_a_camera_that_is_set_to_be_late_is_refused(tmp_path, keys, refusal):
    (tmp_path / "line.yaml").write_text(yaml.safe_dump(yaml.safe_load(TEMPLATE) | keys))
    with pytest.raises(InputError, match=refusal) if refusal else nullcontext():
        assert load_station(tmp_path / "line.yaml")


def test_nothing_passes_while_the_disk_is_full_and_no_item_goes_unrecorded(station, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", full)
        patch.setattr(Store, "hold_space", full)
        station.part()
        wait(lambda: not station.ready)
        assert station.part() is Verdict.FAULT
    wait(lambda: station.ready)
    assert station.part() is Verdict.PASS
    records = station.stop()
    assert [record.item for record in records] == [1, 2, 3] and "disk is full" in records[1].reason


def test_a_step_of_the_wall_clock_changes_no_verdict(station, monkeypatch):
    step = timedelta()

    class Stepped(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + step

    monkeypatch.setattr("appliance.journal.writer.datetime", Stepped)
    monkeypatch.setattr("time.time", lambda: Stepped.now().timestamp())
    for hours in (0, -5, 48):
        step = timedelta(hours=hours)
        assert station.part() is Verdict.PASS
    first, back, forward = (record.at for record in station.stop())
    assert back < first < forward


@pytest.mark.parametrize(
    ("belt", "inspect_s", "key"),
    [
        ({}, 0.5, "speed_mm_s"),
        ({}, 0.5, "pitch_mm"),
        ({"gate_mm": 60}, 0.1, "gate_mm"),
        ({"gate_mm": 60}, 0.1, "speed_mm_s"),
    ],
)
def test_check_refuses_late_verdicts_and_its_advice_works(tmp_path, belt, inspect_s, key):
    with pytest.raises(InputError) as refusal:
        line.timing_budget(station_file(tmp_path, belt=belt), inspect_s)
    advised = int(str(refusal.value).split(f"belt.{key} ")[1].removeprefix("to ").split()[0].rstrip(",."))
    assert line.timing_budget(station_file(tmp_path, belt=belt | {key: advised}), inspect_s)


def test_check_allows_for_the_controllers_stalls(tmp_path):
    config = station_file(tmp_path)
    expected_ms = 1000 * (line.HEADROOM * 0.01 + line.TRANSFER_S) + 40
    assert f"a verdict takes {expected_ms:.0f} ms" in line.timing_budget(config, 0.01)[1]


@pytest.mark.parametrize(
    ("sections", "cure"),
    [
        ({"output": {"energise_to": "reject"}, "belt": {"lane_mm": None}}, "good-lane sensor"),
        ({"output": {"counts_per_mm": 100}}, "coarser encoder"),
        ({"output": {"counts_per_mm": 0.1}}, "finer encoder"),
        ({"output": {"gate_max_ms": 100}}, "gate_max_ms"),
        ({"output": {"baud": 9600}}, "baud"),
        ({"belt": {"pitch_mm": 45}}, "Raise pitch_mm"),
        ({"belt": {"lane_mm": 100}}, "beyond gate_mm"),
        ({"belt": {"gate_mm": 5}}, "Raise gate_mm"),
        ({"tower": {"red": 3}}, "patlite"),
    ],
)
def test_an_unsafe_line_is_refused_with_its_cure(tmp_path, sections, cure):
    with pytest.raises(InputError, match=cure):
        station_file(tmp_path, **sections)
