"""The proof of coverage, on a full-size flat scanner. It has no model, so a scan that proves sound says only that."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from appliance.imaging.motion import Steadiness
from appliance.imaging.scanner import ScannerSettings
from appliance.inspector import NO_BUNDLE
from appliance.sim.kiosk.subjects import Electronics
from appliance.sim.people.body import make_body
from appliance.sim.people.panel import Panel
from appliance.sim.people.person import make_person
from appliance.sim.people.solids import PITCH_M, complex_normal
from appliance.stations.kiosk.coverage import FieldOfView
from appliance.stations.kiosk.inspector import ScanInspector
from appliance.stations.kiosk.settings import TEMPLATE, StationFile
from firmware_io.array_protocol import Row


class Kiosk:
    def __init__(self):
        config = StationFile.model_validate(yaml.safe_load(TEMPLATE) | {"model": "", "scanner": {"frequencies": 32}})
        self.panel = Panel(config.scanner)
        self.inspector = ScanInspector(config, 1)
        rng = np.random.default_rng(5)
        self.person = make_person(rng, body=make_body(rng, 1.75, arms_raised=True))
        self.clean = [self.panel.clean_echo(self.person, side) for side in range(2)]

    def reason(self, echoes, noise=1.5):
        at, rng = self.panel.aperture, np.random.default_rng(0)
        echoes = [echo + noise * complex_normal(rng, echo.shape) for echo in echoes]
        rows = (
            Row.of_echo(0, side, row, at.tx_m[row], at.rx_m[row], echo[row])
            for row in range(at.shape[0])
            for side, echo in enumerate(echoes)
        )
        reason = self.inspector(rows, simulated=True).reason
        self.inspector.wipe()
        return reason

    def reason_for(self, person):
        return self.reason([self.panel.clean_echo(person, side) for side in range(2)])


@pytest.fixture(scope="module")
def kiosk():
    return Kiosk()


def test_a_still_person_with_raised_arms_is_proven_even_in_strong_noise(kiosk):
    assert kiosk.reason(kiosk.clean, noise=10) == NO_BUNDLE


def without(echo, rows, channels=slice(None)):
    echo[rows, channels] = 0
    return echo


def turned(echo, rng, shape):
    return echo * np.exp(1j * np.radians(rng.normal(0, 30, shape))).astype(np.complex64)


SPOILT = {
    "blank rows on the back panel, between rows 150 and 309": lambda echo, *_: without(echo, slice(150, 310)),
    "blank rows on the back": lambda echo, *_: without(echo, slice(200, 260), slice(40, 100)),
    "out of focus: the back panel's channels": lambda echo, rng, at: Electronics(rng, at)(echo),
    "out of focus: the back panel's channels differ by 28": lambda echo, rng, _: turned(echo, rng, (144, 1)),
    "out of focus: the back panel's rows": lambda echo, rng, _: turned(echo, rng, (400, 1, 1)),
    "too noisy": lambda echo, *_: echo / 25,
}


@pytest.mark.parametrize("reason", SPOILT)
def test_one_panels_spoilt_echo_is_named(kiosk, reason):
    back = SPOILT[reason](kiosk.clean[1].copy(), np.random.default_rng(1), kiosk.panel.aperture)
    assert kiosk.reason([kiosk.clean[0], back]).startswith(reason)


@pytest.mark.parametrize("first", range(20, 36, 3))
@pytest.mark.parametrize("noise", [0, 1])
def test_a_blank_run_of_32_channels_is_found_wherever_it_starts(kiosk, first, noise):
    rng = np.random.default_rng(first)
    echo = kiosk.panel.received(rng, kiosk.clean[1])
    patch = np.s_[200:212, first : first + 32]
    echo[patch] = noise * kiosk.panel.noise(rng)[patch]
    steadiness = Steadiness(kiosk.panel.aperture)
    for row, values in enumerate(echo):
        steadiness.add(row, values)
    assert len(steadiness.blank()) and set(steadiness.blank()) <= set(range(200, 212))


def absorbing(person, low, high, left, right, behind=-1):
    surface = person.surface
    heights = surface.row * PITCH_M
    covered = (heights > low) & (heights < high) & (surface.y > left) & (surface.y < right) & (surface.z > behind)
    through = np.where(covered, 0.03, 1)
    return replace(person, surface=surface.having(mirror=surface.mirror * through, rough=surface.rough * through))


PEOPLE = {
    "off the marks: the person is 2": lambda person: person.moved(0.3, 0),
    "off the marks": lambda person: person.moved(0, 0.22),
    "outside the picture": lambda person: replace(person, surface=person.surface.having(y=1.5 * person.surface.y)),
    "partly hidden: the front panel sees a hole in the trunk": lambda person: absorbing(person, 1, 1.35, -0.2, 0.2),
    "partly hidden: the front panel sees a gap in a leg": lambda person: absorbing(person, 0.2, 0.4, 0, 0.4),
    "partly hidden: the front panel sees no head": lambda person: absorbing(person, 1.38, 3, -1, 1),
    "partly hidden: the front panel sees nothing where": lambda person: absorbing(person, 1.45, 2, -0.1, 0.1, -0.01),
}


@pytest.mark.parametrize("reason", PEOPLE)
def test_a_person_who_is_not_wholly_seen_is_named(kiosk, reason):
    assert kiosk.reason_for(PEOPLE[reason](kiosk.person)).startswith(reason)


@pytest.mark.parametrize(
    ("keys", "unseen"),
    [
        *(({"geometry": geometry}, ("soles",)) for geometry in ("flat", "ramped", "mimo", "cylinder")),
        ({"height": 160, "floor_m": -0.75}, ("head", "thigh", "shin", "soles")),
        ({"width": 100}, ("arm", "soles")),
    ],
)
def test_the_parts_that_a_scanner_does_not_cover(keys, unseen):
    scanner = ScannerSettings(**keys)
    assert FieldOfView.of(*scanner.layout(), scanner.floor_m).unseen == unseen
