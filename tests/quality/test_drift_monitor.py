"""The numbers here are the simulator's own lamp, finishes and poses, without the cost of rendering them."""

import random

import numpy as np
import pytest
from pydantic import ValidationError

from appliance.quality.drift.monitor import LEARN, SETTLE, WINDOW, DriftSettings, Level, Monitor
from appliance.sim.cartridges.parts import Cartridges

SETTINGS = DriftSettings()
USUAL = {"brightness": 100.0, "focus": 0.9, "position along the part": 0.0, "score": 0.3}


def feed(monitor, count, passed=True, may_fault=True, **changed):
    for _ in range(count):
        monitor.observe(USUAL | changed, passed, SETTINGS, may_fault)
    return monitor.level


@pytest.fixture
def monitor():
    feed(monitor := Monitor(), LEARN)
    return monitor


@pytest.fixture(scope="module")
def steady():
    supply = Cartridges(seed=1, defect_share=0)
    return [
        {"brightness": 120 * part.lamp * part.finish.reflectance, "position across view 0": part.offset_mm[0] / 15.36}
        for part in map(supply.part, range(10_000))
    ]


def test_ten_thousand_steady_parts_give_no_warning(steady):
    monitor = Monitor()
    for measures in steady:
        monitor.observe(measures, True, SETTINGS, True, may_dim=True)
        assert monitor.level is Level.STEADY


@pytest.mark.parametrize("start", range(0, 730, 146))
def test_a_slow_fade_warns_early_and_faults_later_wherever_the_lamp_stood_at_commissioning(steady, start):
    monitor, reached = Monitor(), {}
    for number, measures in enumerate(steady[start:]):
        lamp = min(1, 1 - (number - 200) / 8000)
        monitor.observe({"brightness": lamp * measures["brightness"]}, True, SETTINGS, True)
        reached.setdefault(monitor.level, lamp)
        if monitor.level is Level.FAULT:
            break
    assert reached[Level.WARNING] > 0.78 > reached[Level.FAULT] - 0.05 > 0.53


@pytest.mark.parametrize("start", range(0, 730, 73))
def test_a_fast_fade_in_a_new_job_warns_while_three_quarters_of_the_light_is_left(steady, start):
    monitor, supply = Monitor(), Cartridges(seed=1, defect_share=0)
    for number, measures in enumerate(steady[start:]):
        lamp = min(1, 1 - 0.6 * (number - 100) / 1000)
        monitor.observe({"brightness": lamp * measures["brightness"]}, True, SETTINGS, True, may_dim=True)
        if monitor.level:
            break
    assert lamp * np.mean([supply.part(start + number - ago).lamp for ago in range(10)]) > 0.73


def test_a_product_that_was_dark_at_commissioning_is_no_dim_lamp():
    monitor, chance = Monitor(), random.Random(0)
    for _ in range(500):
        monitor.observe({"brightness": chance.uniform(70, 100)}, True, SETTINGS, True, may_dim=True)
        assert monitor.level is Level.STEADY


def test_a_steady_lamp_gets_a_tighter_limit_once_that_is_known(monitor):
    assert feed(monitor, WINDOW, brightness=88) is Level.STEADY
    feed(settled := Monitor(), LEARN + SETTLE)
    assert feed(settled, WINDOW, brightness=88) is Level.WARNING


@pytest.mark.parametrize(
    ("name", "value", "level", "words"),
    [
        ("brightness", 68, Level.WARNING, "brightness is 68% of"),
        ("brightness", 60, Level.FAULT, "check the lamp"),
        ("brightness", 160, Level.FAULT, "160%"),
        ("focus", 0.84, Level.WARNING, "focus is 93% of"),
        ("focus", 0.7, Level.FAULT, "clean the lens"),
        ("position along the part", -0.4, Level.WARNING, "along the part has moved by -40.0%"),
        ("score", 0.1, Level.WARNING, "-0.20"),
    ],
)
def test_each_measure_is_named_and_recovers_with_its_cause(monitor, name, value, level, words):
    assert feed(monitor, 5 * WINDOW, **{name: value}) is level
    assert words in monitor.explain(name.split()[0])
    assert feed(monitor, WINDOW) is Level.STEADY


def test_a_lamp_that_fails_at_once_faults_its_first_part(monitor):
    assert feed(monitor, 1, brightness=50) is Level.FAULT


def test_a_level_does_not_flicker_at_its_limit(monitor):
    feed(monitor, WINDOW, brightness=64)
    assert feed(monitor, WINDOW, brightness=66) is Level.FAULT


def test_a_station_that_may_not_fault_warns(monitor):
    assert feed(monitor, WINDOW, may_fault=False, brightness=20) is Level.WARNING


def test_only_passed_items_teach():
    feed(monitor := Monitor(), 2 * LEARN, passed=False, brightness=20)
    assert monitor.learning["brightness"] == 0
    assert feed(monitor, 2 * LEARN) is Level.STEADY and not monitor.learning


def test_a_new_bundle_renews_only_the_score(monitor):
    feed(monitor, WINDOW, focus=0.7, score=0.1)
    monitor.use("another")
    feed(monitor, LEARN + WINDOW, focus=0.7, score=0.1)
    assert monitor.levels["score"] is Level.STEADY and monitor.levels["focus"] is Level.FAULT


def test_a_varied_product_widens_its_own_limits():
    monitor, chance = Monitor(), random.Random(0)
    for _ in range(3000):
        varied = {
            "brightness": chance.lognormvariate(4, 0.4),
            "focus": chance.uniform(0.5, 1),
            "score": chance.random(),
        }
        assert feed(monitor, 1, **varied) is Level.STEADY


def test_a_fault_cannot_be_set_before_its_warning():
    assert DriftSettings(focus={"fault": 0.7}).focus.warn == SETTINGS.focus.warn
    with pytest.raises(ValidationError, match="warning must come first"):
        DriftSettings(focus={"fault": 0.99})
