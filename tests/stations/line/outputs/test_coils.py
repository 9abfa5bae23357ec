"""`check`'s rules, and the gate's logic against the simulated belt in simulated time."""

import math
import random
import re

import pytest

from appliance.io.events import OutputState, Trigger
from appliance.sim.line.belt import End
from appliance.sim.line.coils import SECTION
from appliance.sim.line.device import LineLayout
from appliance.sim.line.world import CameraPlace, World
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.coils import CoilsSettings, Levels, TimedGate

WATCHDOG = {"preset": "generic", "watchdog_ms": 100}
RTU = {"host": None, "device": "/dev/ttyUSB0"}


def belt(rate, **changes):
    return BeltSettings(**LineLayout.for_rate(rate).settings() | changes)


@pytest.mark.parametrize(
    ("section", "rate", "refusal"),
    [
        ({}, 400, "takes 100 ms to shut the gate"),
        ({"preset": "moxa-iologik", "watchdog_ms": 1000}, 200, "takes 1000 ms to shut the gate"),
        (RTU, 200, "Lower belt.speed_mm_s"),
        ({"preset": "generic"}, 10, "a dead host would leave the gate"),
        (WATCHDOG | RTU, 10, "would drop its outputs between them"),
        ({"outputs": {"belt": {"channel": 1, "invert": True}}}, 10, "a cut wire would work the belt"),
        ({"outputs": {"belt": 0}}, 10, "'gate' and 'belt' share channel 0"),
        ({"inputs": {}}, 10, "Give both or neither"),
        ({"inputs": {"lane": 2}}, 10, "as output.inputs.at_speed, or accept that with 'without_speed_signal"),
        ({"preset": "moxa-iothinx", "watchdog_ms": 100}, 10, "steps of 1000 ms"),
        ({"preset": "advantech-adam", "watchdog_ms": 100}, 10, "steps of 1000 ms"),
    ],
)
def test_check_refuses(section, rate, refusal):
    with pytest.raises(ValueError, match=refusal):
        CoilsSettings(**SECTION | section).check(belt(rate), None)


def test_an_air_jet_needs_the_good_lane_sensor():
    jet = SECTION | {"outputs": {"gate": {"channel": 0, "invert": True}}}
    assert CoilsSettings(**jet).check(belt(200), None)
    with pytest.raises(ValueError, match="Fit a good-lane sensor"):
        CoilsSettings(**jet | {"inputs": {}}).check(belt(200, lane_mm=None), None)


@pytest.mark.parametrize("section", [{}, WATCHDOG, RTU])
def test_the_speed_that_check_advises_is_accepted(section):
    settings = CoilsSettings(**SECTION | section)
    with pytest.raises(ValueError) as refusal:
        settings.check(belt(600), None)
    assert settings.check(belt(600, speed_mm_s=int(re.search(r"speed_mm_s to (\d+)", str(refusal.value))[1])), None)


class Bench:
    """The real TimedGate behind a module with a watchdog, as the plant's device, host and camera cable in one."""

    faults = ("modbus-drop", "modbus-late")
    extra_faults = ()

    def __init__(self, seed, watchdog_s, rate):
        self.permitted, self.stops = set(), []
        self._rng, self._watchdog_s = random.Random(seed), watchdog_s
        self._belt, self._link = belt(rate), CoilsSettings(**SECTION | WATCHDOG).link
        self._heard = self._asked = self._silent_until = 0.0
        self._outputs, self._eye, self._part, self._paused = (False, False), False, None, False
        self._boot()

    def _boot(self):
        self._gate = TimedGate(self._belt, self._link)

    def step(self, now, line):
        if line.eye and not self._eye:
            line.trigger(None)
        self._eye = line.eye
        if now >= self._asked and now >= self._silent_until and self._gate and not self._paused:
            self._poll(now, line)
            self._asked = now + (0.01 if self._rng.random() > 0.002 else self._rng.uniform(0.01, 0.15))
        line.drive(*(self._outputs if now < self._heard + self._watchdog_s else (False, False)))
        return now + 0.0101

    def _poll(self, now, line):
        gate = self._gate
        gate.sense(Levels(line.eye, line.lane, line.bin_full, line.acknowledge, line.reset, line.at_speed), now, now)
        while gate.events:
            match gate.events.pop(0):
                case Trigger(tag=tag, fault_reason="") if self._rng.random() < 0.7:
                    self.permitted.add(self._part.number)
                    gate.permit(tag)
                case OutputState(stopped=stopped) if stopped:
                    self.stops.append(stopped)
        until, run = gate.drive(now, True)
        self._outputs, self._heard = (until > now, run), now

    def inject(self, fault, now):
        self._silent_until = now + self._rng.uniform(0.02, 0.3 if fault == "modbus-late" else 2)

    def send(self, shot):
        self._part = shot.part

    @property
    def ready(self):
        return self._gate is not None

    def kill(self):
        self._gate = None

    def start(self, wait):
        self.world.belt.after(3, self._boot)

    def pause(self):
        self._paused = True

    def resume(self):
        self._paused = False


def run(items, faults, seed=0, watchdog_s=0.1, rate=200):
    bench = Bench(seed, watchdog_s, rate)
    world = bench.world = World(
        LineLayout.for_rate(rate), bench, {"main": CameraPlace(bench)}, bench, items, faults, seed, 0
    )
    while not world.done:
        world.belt.advance(world.belt.now + 1)
        world.require_progress()
    binned = {part.number for part in world.parts if part.end is End.GOOD_BIN}
    return binned - bench.permitted, len(binned) / max(len(bench.permitted), 1), bench.stops


@pytest.mark.parametrize("seed", range(3))
def test_no_part_escapes_under_random_faults(seed):
    rng = random.Random(seed)
    names = ("trigger-missed", "trigger-double", "parts-touching", "gate-stuck", "belt-slow")
    names += ("station-kill", "station-pause", *Bench.faults)
    escapes, delivered, _ = run(1000, {item: rng.choice(names) for item in range(2, 1000) if rng.random() < 0.04}, seed)
    assert not escapes and delivered > 0.5


def test_without_the_modules_watchdog_a_dead_host_lets_parts_through():
    """At this rate the gate is three parts from the eye, so a kill finds it open."""
    kills = dict.fromkeys(range(20, 200, 23), "station-kill")
    assert not run(200, kills, rate=180)[0]
    assert run(200, kills, watchdog_s=math.inf, rate=180)[0]


@pytest.mark.parametrize(("fault", "cause"), [("gate-stuck", "the gate is stuck"), ("belt-slow", "belt is slower")])
def test_a_stop_names_its_cause(fault, cause):
    escapes, _, stops = run(40, {10: fault})
    assert not escapes and any(cause in stop for stop in stops)
