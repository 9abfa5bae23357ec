"""The shipped Structured Text against the station's own side of the handshake, with a belt of 1 mm a scan."""

from dataclasses import replace
from pathlib import Path

import pytest

import firmware_io
from appliance.io import events
from appliance.records import Verdict
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.plc import PlcSettings
from firmware_io.plc_map import Error
from tests.firmware_io.structured_text import FunctionBlock

SOURCE = (Path(firmware_io.__file__).parent / "plc/linesift_line.st").read_text()
SCAN_MS, SCANS_AN_EXCHANGE = 4, 3
PART_MM, GATE_MM, LANE_MM = 40, 750, 850
BELT = BeltSettings(speed_mm_s=250, part_mm=PART_MM, pitch_mm=85, gate_mm=GATE_MM)
PASS, REJECT, FAULT = Verdict


class Line:
    """Clock and encoder wrap soon after the start. The status that a scan sees is up to one exchange old."""

    def __init__(self):
        self.scans = self.mm = 0
        self.noses, self.good_lane, self.heard, self.verdicts, self.fired = [], [], [], [], []
        self.connected = self.alive = self.inspecting = True
        self.gate_stuck = False
        self.start_station(boot=1)
        self.start_plc()

    def start_station(self, boot):
        self.station, self.owed = PlcSettings(type="plc").handshake(boot, BELT, 0), []
        self.status = events.LineStatus(fault_reason="")

    def start_plc(self, **inputs):
        self.block = FunctionBlock(SOURCE)
        self.plc = self.block.vars
        for name, value in inputs.items():
            setattr(self.plc, name, value)
        self.press("ResetButton")

    def press(self, button):
        setattr(self.plc, button, True)
        self.run(1)
        setattr(self.plc, button, False)
        self.run(60)

    def feed(self, *verdicts, pitch_mm=100):
        noses = [self.mm + 10 + pitch_mm * index for index in range(len(verdicts))]
        self.noses += noses
        self.verdicts += verdicts
        return noses

    def run(self, scans):
        plc = self.plc
        for _ in range(scans):
            self.scans += 1
            self.mm += plc.BeltMayRun
            plc.NowMs, plc.EncoderMm = (SCAN_MS * self.scans - 1001) % 2**32, (self.mm - 300) % 2**32
            plc.PhotoEye = any(0 <= self.mm - nose < PART_MM for nose in self.noses)
            plc.LaneSensor = any(0 <= self.mm - nose - LANE_MM < PART_MM for nose in self.good_lane)
            self.block.scan(SCAN_MS * self.scans)
            self.fired += [SCAN_MS * self.scans / 1000] * plc.CameraTrigger
            if (plc.Gate or self.gate_stuck) and self.mm - GATE_MM in set(self.noses) - set(self.good_lane):
                self.good_lane.append(self.mm - GATE_MM)
            if self.scans % SCANS_AN_EXCHANGE == 0:
                self.exchange(SCAN_MS * self.scans / 1000)

    def exchange(self, now):
        while self.inspecting and self.owed and self.verdicts:
            self.station.act(self.owed.pop(0), self.verdicts.pop(0))
        if self.alive:
            self.station.show(self.status, now)
        self.plc.Connected = self.connected
        if self.connected:
            for event in self.station.write(0, self.plc.Control, now):
                self.heard.append(event)
                if isinstance(event, events.Trigger):
                    self.owed.append(event.tag)
                elif isinstance(event, events.JobChange):
                    self.status = replace(self.status, job=event.number)
            self.plc.Status = self.station.poll(now).words()

    def events(self, kind):
        return [event for event in self.heard if isinstance(event, kind)]


@pytest.fixture
def line():
    return Line()


def test_only_the_passed_parts_reach_the_good_lane(line):
    verdicts = [PASS, REJECT, PASS, PASS, FAULT] * 14
    noses = line.feed(*verdicts)
    line.run(8000)
    assert line.good_lane == [nose for nose, verdict in zip(noses, verdicts, strict=True) if verdict is PASS]
    assert line.plc.FeederMayRun and line.station.error == Error.NONE


def test_ids_and_times_arrive_whole(line):
    line.run(300)
    line.plc.LastId = 0xFFFFFFFE
    noses = line.feed(PASS, PASS, PASS)
    line.run(1200)
    triggers = line.events(events.Trigger)
    assert [trigger.tag for trigger in triggers] == [0xFFFFFFFF, 1, 2]
    assert [trigger.earliest for trigger in triggers] == pytest.approx(line.fired, abs=0.002)
    assert line.good_lane == noses


def test_a_press_of_one_scan_reaches_the_station(line):
    for button in ("AckButton", "ResetButton", "AckButton"):
        line.press(button)
    assert (len(line.events(events.Reset)), len(line.events(events.Acknowledge))) == (2, 2)


def test_an_alarm_and_a_full_bin_stop_the_belt(line):
    line.plc.BinFull = True
    line.run(10)
    assert not line.plc.BeltMayRun and line.events(events.OutputState)[-1].bin_full
    line.plc.BinFull = False
    line.status = replace(line.status, alarms=("too many rejects",), buzzer=True)
    line.run(10)
    assert not line.plc.BeltMayRun and line.plc.Buzzer


def test_what_blocks_the_eye_when_the_plc_starts_is_not_let_through(line):
    line.noses, line.verdicts = [line.mm - 5], [PASS]
    line.start_plc(Connected=True, Status=line.plc.Status)
    line.run(100)
    following = line.feed(PASS)
    line.run(1200)
    assert len(line.events(events.Trigger)) == 2 and line.good_lane == following


@pytest.mark.parametrize("pitch_mm", [PART_MM, 80])
def test_parts_that_touch_or_crowd_lose_their_passes(line, pitch_mm):
    line.feed(PASS, PASS, pitch_mm=pitch_mm)
    line.run(1100)
    assert line.events(events.Trigger) and not line.good_lane


def test_a_pass_that_comes_in_its_window_opens_nothing(line):
    line.inspecting = False
    line.feed(PASS)
    line.run(748)
    line.inspecting = True
    line.run(200)
    assert not line.verdicts and not line.good_lane


@pytest.mark.parametrize("failure", ["alive", "connected", "boot"])
def test_passes_are_withdrawn_and_the_line_recovers(line, failure):
    line.plc.WantedJob = 3
    line.run(30)
    line.feed(PASS)
    line.run(200)
    if failure == "boot":
        line.start_station(boot=2)
    setattr(line, failure, False)
    line.run(150)
    assert line.plc.BeltMayRun == (failure == "boot")
    line.alive = line.connected = True
    line.run(60)
    later = line.feed(PASS)
    line.run(1000)
    assert line.good_lane == later and line.status.job == 3


def test_a_restarted_plc_takes_no_old_pass_for_a_new_part_with_the_same_id(line):
    line.inspecting = False
    line.feed(PASS)
    line.run(100)
    line.start_plc()
    line.feed(REJECT)
    line.run(9)
    line.inspecting = True
    line.run(1000)
    assert [trigger.tag for trigger in line.events(events.Trigger)] == [1, 1] and not line.good_lane


def test_a_stuck_gate_stops_the_belt_until_the_lane_is_cleared(line):
    line.gate_stuck = True
    (nose,) = line.feed(REJECT)
    line.run(1000)
    line.press("ResetButton")
    assert line.mm == nose + LANE_MM and line.events(events.OutputState)[-1].stopped
    line.good_lane.clear()
    line.press("ResetButton")
    assert line.plc.BeltMayRun


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("Bits := WORD#0", "Bits := ItemId", "UDINT meets WORD"),
        ("Gate := FALSE", "Door := FALSE", "not declared"),
        ("END_FOR;", "END_FOR", "should"),
    ],
)
def test_the_translator_refuses_what_a_compiler_would(right, wrong, words):
    with pytest.raises(AssertionError, match=words):
        FunctionBlock(SOURCE.replace(right, wrong))


def test_a_pass_that_it_does_not_honour_is_named(line):
    line.feed(PASS, PASS, pitch_mm=60)
    withdrawn = set()
    for _ in range(1000):
        line.run(1)
        withdrawn.add(line.plc.WithdrawId)
    assert withdrawn == {0, 1, 2} and not line.good_lane
