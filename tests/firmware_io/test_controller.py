"""The firmware on a bench: one encoder count a millisecond, and parts 40 counts long."""

from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.controller import ControllerSettings
from firmware_io import serial_protocol as wire
from firmware_io.controller import Controller

BELT = {"speed_mm_s": 1000, "part_mm": 40, "pitch_mm": 85, "gate_mm": 300, "lead_ms": 5}


class Bench:
    def __init__(self, lane_mm=None, **output):
        self.controller, self.decoder = Controller(), wire.Decoder()
        self.now = self.count = self.sequence = 0
        self.heard, self.open_at = [], set()
        self.beating = True
        settings = ControllerSettings(type="controller", device="", counts_per_mm=1, **output)
        self.setup = settings.setup(BeltSettings(**BELT, lane_mm=lane_mm))
        self.say("SETUP", *self.setup)
        self.run(50, speed=0, reset=True)

    def say(self, kind, *fields, session=7):
        self.sequence += 1
        self.controller.receive(wire.encode(kind, session, self.sequence, fields), self.now)

    def run(self, ms, speed=1, eye=False, lane=False, reset=False):
        for _ in range(ms):
            if self.beating and self.now % 50 == 0:
                self.say("BEAT", 1, 1, 0)
            self.controller.step(self.now, self.count, eye, lane, False, False, reset)
            self.heard += self.decoder.feed(self.controller.take())
            if self.controller.gate:
                self.open_at.add(self.count)
            self.now += 1
            self.count += speed

    def part(self, verdict=wire.PASS, length=40, gap=60):
        self.run(length, eye=True)
        if verdict:
            self.say("VERDICT", self.controller.conveyor.last_item, verdict)
        self.run(gap)

    def said(self, kind):
        return [message.fields[1:] for message in self.heard if message.kind == kind]


def test_nothing_is_energised_before_a_setup():
    controller = Controller()
    for now in range(100):
        controller.step(now, now, 20 < now < 60, False, False, False, now > 50)
        assert not any((controller.gate, controller.run, controller.camera, controller.strobe))


def test_the_gate_opens_early_by_its_lead_and_only_for_the_passed_part():
    bench = Bench()
    for verdict in (wire.REJECT, wire.PASS, wire.FAULT, None):
        bench.part(verdict)
    bench.run(400)
    assert bench.open_at == set(range(100 + 300 - 10 - 5, 100 + 300 + 45))
    assert bench.said("SPOILED") == [(4, wire.UNJUDGED)]


def test_the_gate_follows_the_encoder_through_a_stop():
    bench = Bench()
    bench.part()
    bench.run(3000, speed=0)
    assert not bench.open_at
    bench.run(400)
    assert bench.open_at == set(range(285, 345))


def test_the_gate_stays_open_between_passed_neighbours_but_not_over_an_empty_place():
    bench = Bench(stay_open=True)
    bench.part()
    bench.part(gap=160)
    bench.part()
    bench.run(400)
    assert bench.open_at == {*range(285, 445), *range(585, 645)}


def test_a_bounce_is_no_trigger():
    bench = Bench(debounce_ms=3)
    bench.run(2, eye=True)
    bench.run(20)
    bench.run(20, eye=True)
    bench.run(2)
    bench.run(18, eye=True)
    assert bench.said("TRIGGER") == [(1,)]


def test_touching_and_crowded_parts_lose_their_passes():
    bench = Bench()
    bench.part(length=80)
    bench.part(gap=30)
    bench.part()
    bench.run(400)
    assert not bench.open_at
    assert bench.said("SPOILED") == [(1, wire.TOO_LONG), (2, wire.CROWDED), (3, wire.CROWDED)]


def test_what_blocks_the_eye_at_power_up_is_not_let_through():
    bench = Bench()
    bench.controller = Controller()
    bench.say("SETUP", *bench.setup)
    bench.part()
    bench.part()
    bench.run(400)
    assert bench.said("SPOILED") == [(1, wire.UNMEASURED)]
    assert bench.open_at == set(range(100 + 285, 100 + 345))


def test_a_pass_that_is_second_late_stale_or_from_another_session_opens_nothing():
    bench = Bench()
    bench.part(wire.REJECT)
    bench.say("VERDICT", 1, wire.PASS)
    bench.part(None)
    bench.say("VERDICT", 2, wire.PASS, session=8)
    bench.controller.receive(wire.encode("VERDICT", 7, 1, (2, wire.PASS)), bench.now)
    bench.say("VERDICT", 3, wire.PASS)
    bench.part(None, gap=260)
    bench.say("VERDICT", 3, wire.PASS)
    bench.run(400)
    assert not bench.open_at


def test_a_silent_host_loses_its_passes_and_later_the_belt():
    bench = Bench(watchdog_ms=150, abandon_s=2)
    bench.part()
    bench.beating = False
    bench.run(400)
    assert not bench.open_at
    assert bench.controller.run and not bench.controller.ready
    bench.run(2000)
    assert not bench.controller.run


def test_a_new_session_and_a_safe_message_withdraw_passes():
    stopped, restarted = Bench(), Bench()
    for bench, message, session in ((stopped, ("SAFE",), 7), (restarted, ("SETUP", *restarted.setup), 9)):
        bench.part()
        bench.say(*message, session=session)
        bench.run(400)
        assert not bench.open_at


def test_the_gate_has_a_longest_on_time():
    bench = Bench(gate_max_ms=200)
    bench.part(gap=260)
    assert bench.controller.gate
    bench.run(200, speed=0)
    assert not bench.controller.gate


def test_a_part_that_passes_without_encoder_counts_stops_the_belt():
    bench = Bench()
    bench.run(40, speed=0, eye=True)
    bench.run(10, speed=0)
    assert bench.controller.conveyor.stop == wire.STOP_ENCODER and not bench.controller.run


def test_a_stray_stops_the_belt_until_a_reset_with_the_sensor_clear():
    bench = Bench(lane_mm=400)
    assert bench.controller.run
    bench.run(10, lane=True)
    bench.say("SETUP", *bench.setup, session=9)
    bench.say("BEAT", 1, 1, 0, session=9)
    bench.run(50, speed=0, lane=True, reset=True)
    assert not bench.controller.run
    bench.run(50, speed=0)
    bench.run(50, speed=0, reset=True)
    assert bench.controller.run


def test_a_good_lane_sensor_that_sees_nothing_stops_the_belt():
    bench = Bench(lane_mm=400)
    for _ in range(3):
        bench.part()
    bench.run(500)
    assert bench.controller.conveyor.stop == wire.STOP_LANE_SILENT


def test_a_jet_fires_at_all_but_the_passed_part():
    bench = Bench(lane_mm=400, energise_to="reject")
    for verdict in (None, wire.PASS, wire.REJECT):
        bench.part(verdict)
    bench.run(300)
    assert bench.open_at == {*range(285, 345), *range(485, 545)}


def test_a_wiring_test_waits_for_the_station_to_go_keeps_on_times_and_lapses():
    bench = Bench()
    bench.say("TEST", 1, session=0)
    bench.run(1)
    assert not bench.controller.gate
    bench.beating = False
    bench.say("SAFE")
    for name, ms in (("strobe", 10), ("gate", 300)):
        bench.say("TEST", wire.OUTPUTS.index(name) + 1, session=0)
        bench.run(ms, speed=0, lane=True)
        assert [output for output in wire.OUTPUTS if getattr(bench.controller, output)] == [name]
        bench.run(1, speed=0)
        assert not getattr(bench.controller, name)
    assert bench.said("PINS")[-1] == (bench.count, 0, 1, 0, 0, 0)
