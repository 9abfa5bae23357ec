"""Both ends of the serial protocol, joined by a cable that does its worst."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.io import events
from appliance.records import Verdict
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.controller import ControllerSettings
from appliance.stations.line.outputs.controller_session import ControllerSession
from firmware_io.controller import Controller

BELT = BeltSettings(speed_mm_s=1000, part_mm=40, pitch_mm=85, gate_mm=300, lead_ms=0)
SETUP = ControllerSettings(type="controller", device="", counts_per_mm=1, debounce_ms=0).setup(BELT)
MISHAPS = ("lose", "repeat", "replay", "delay", "flip", "reboot", "restart")
CALM_PARTS = 22


class Cable:
    def __init__(self):
        self.held, self.history = b"", b""

    def carry(self, data, mishap):
        self.history += data
        if mishap == "delay":
            self.held += data
            return b""
        flipped = data[:9] + bytes(byte ^ 1 for byte in data[9:10]) + data[10:]
        harmed = {"lose": b"", "repeat": 2 * data, "replay": self.history[-900:], "flip": flipped}
        data, self.held = harmed.get(mishap, data) + self.held, b""
        return data


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), *[st.sampled_from((None, None, *MISHAPS))] * 2), max_size=15))
def test_the_gate_opens_only_for_parts_that_the_host_passed_and_the_link_heals(script):
    """A part comes every 100 ms, and each line of the script rules the cable for one part."""
    script = [(True, None, None), *script, *[(True, None, None)] * CALM_PARTS]
    sessions = itertools.count(1).__next__
    host, controller, booted = ControllerSession(SETUP, sessions, 0, BELT), Controller(), 0
    up, down, granted, through, slow = Cable(), Cable(), set(), set(), []
    for ms in range(0, 100 * len(script), 10):
        part, now = ms // 100, ms / 1000
        _, upward, downward = script[part]
        if ms % 100 == 50 and upward == "reboot":
            controller, booted = Controller(), ms
        if ms % 100 == 50 and upward == "restart":
            host, slow = ControllerSession(SETUP, sessions, now, BELT), []
        controller.receive(down.carry(host.take(), downward), ms - booted)
        controller.step(ms - booted, ms - booted, 20 <= ms % 100 < 60, False, False, False, False)
        if controller.gate and ms % 100 == 40:
            through.add(part - 3)
        for event in host.receive(up.carry(controller.take(), upward), now):
            if isinstance(event, events.Trigger):
                slow.append((ms + 150, event))
        while slow and slow[0][0] <= ms:
            trigger = slow.pop(0)[1]
            seen = round(trigger.earliest * 10 - 0.2)
            host.act(trigger.tag, Verdict.PASS if script[seen][0] else Verdict.REJECT)
            granted |= {seen} if script[seen][0] else set()
        host.show(events.LineStatus(fault_reason=""), now)
    assert through <= granted
    assert len(script) - 4 in through


def test_a_lost_trigger_is_reported_as_missed():
    host, controller, found = ControllerSession(SETUP, lambda: 5, 0, BELT), Controller(), []
    for ms in range(0, 300, 10):
        controller.receive(host.take(), ms)
        controller.step(ms, ms, 20 <= ms % 100 < 60, False, False, False, False)
        data = controller.take()
        found += host.receive(b"" if ms == 120 else data, ms / 1000)
    assert [type(event) for event in found] == [events.OutputState, events.Trigger, events.Missed, events.Trigger]
    assert found[2].count == 1 and found[2].since < 0.12


def test_a_pass_is_before_the_gate_until_the_encoder_says_otherwise():
    host, controller = ControllerSession(SETUP, itertools.count(1).__next__, 0, BELT), Controller()
    before_gate = {}
    for ms in range(0, 4000, 10):
        count = min(ms, 200) + max(ms - 3000, 0)  # The belt stands for 2.8 s, with the part short of the gate.
        controller.receive(host.take(), ms)
        controller.step(ms, count, 100 <= ms < 140, False, False, False, False)
        for event in host.receive(controller.take(), ms / 1000):
            if isinstance(event, events.Trigger):
                host.act(event.tag, Verdict.PASS)
        host.show(events.LineStatus(0, ""), ms / 1000)
        before_gate[ms] = host.before_gate(1, ms / 1000)
    assert [before_gate[ms] for ms in (150, 2900, 3100, 3300)] == [True, True, True, False]
