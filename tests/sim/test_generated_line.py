"""Faults drawn from a seed, against the line's real logic. A failure prints the command that replays it."""

import random
from dataclasses import replace

import pytest

from appliance.sim.generated import line, line_checker
from appliance.sim.generated.campaign import run_seeds
from appliance.sim.generated.simulated_time import Fault
from appliance.stations.line.pairing import Pairing


def seeds_for(output, count):
    drawn = (seed for seed in range(1000) if line.LinePlant.draw(random.Random(seed)).output == output)
    return [next(drawn) for _ in range(count)]


@pytest.mark.parametrize(("output", "count"), [("plc", 3), ("controller", 2), ("coils", 1)])
def test_no_promise_is_broken(output, count):
    report = run_seeds("line", seeds_for(output, count))
    assert not report.breaches, "\n".join(report.breaches)
    assert report.faults > 10 * count and report.passed > report.items / 4


FAILED_ONCE = (
    *(139, 149, 303, 329, 1090, 2037, 2077, 2078, 2085, 3028, 3030, 3036, 3042, 3054, 3089, 3110, 3141, 3195, 3224),
    *(3407, 3412, 3418, 3495, 3500, 3608, 3656, 3706, 3754, 3765, 3791, 3828),
    *(110002, 120301, 130215, 130300, 130306, 130388, 130527),
    *(3619, 130174, 200054, 200254, 200477, 200603, 200948, 200964, 301333, 302988),
    *(310516, 312563, 326438, 326652, 331458, 332097, 333470, 336218),
)
PLANT = line.LinePlant("controller", 300, 0, False, 1, True, 0, 0, 0, 1, True, False)
PLC = replace(PLANT, output="plc")
NO_TICKS = replace(PLANT, camera_ticks=False)
BURSTS = {
    "a link is slow when the station starts": (
        PLANT,
        ("to-station delay", 0, 4, 0.2),
        ("station restart", 0.1, 0.02, 0),
    ),
    "a clock gains what its link lost": (
        replace(PLANT, rate=600),
        ("to-station delay", 0, 3, 0.1),
        ("output-clock slew-forward", 0.1, 0, 0.1),
    ),
    "a camera's clock gains what its link lost": (
        PLANT,
        ("camera-link delay", 0, 5, 0.2),
        ("camera-clock slew-forward", 0.1, 0, 0.2),
    ),
    "a camera's clock leaps as its link slows": (
        NO_TICKS,
        ("camera-link delay", 0, 3, 0.2),
        ("camera-clock step-forward", 0, 0, 1.3),
    ),
    "a link slows between a tick and a frame": (replace(PLANT, rate=1200), ("camera-link delay", 0, 3, 0.142)),
    "a restarted camera's frames are reordered": (
        NO_TICKS,
        ("camera restart", 0, 0.2, 0),
        ("camera-link reorder", 0.4, 1.5, 0.2),
    ),
    "old triggers come again as the clock leaps": (
        replace(PLC, fired_by_station=True),
        ("to-station repeat", 0, 1, 0.4),
        ("output-clock step-forward", 0.5, 0, 0.1),
        ("to-output loss", 0.4, 1, 0),
    ),
    "a trigger with no time comes a part late": (
        replace(PLC, fired_by_station=True, plc_stamps=False),
        ("to-station reorder", 0, 5, 0.19),
    ),
    "old triggers come again in order": (replace(PLC, plc_stamps=False), ("to-station repeat", 0, 3, 1.1)),
    "a camera halts as a trigger is held up": (
        PLC,
        ("camera halt", 0, 0.2, 0),
        ("to-station delay", 0, 0.6, 0.2),
    ),
    "an output's clock leaps as its link slows": (
        PLANT,
        ("to-station delay", 0, 3, 0.4),
        ("output-clock step-forward", 0.1, 0, 2.3),
    ),
    "a frame from before a restart is still on its way": (
        replace(PLANT, rate=1200, camera_unit=0.001, send_s=0.15),
        ("station restart", 0, 0.09, 0),
    ),
    "a PLC halts with a trigger from before a restart": (
        replace(PLC, rate=100, plc_stamps=False),
        ("station restart", 0, 0.6, 0),
        ("plc halt", 0.6, 2.3, 0),
    ),
    "a PLC restarts just after the station": (PLC, ("station restart", 0, 0.05, 0), ("plc restart", 0.4, 0.5, 0)),
    "a camera's delay creeps by a part": (replace(PLC, rate=600, plc_stamps=False), ("camera delay", 0, 0, 0.15)),
    "a controller's clock leaps by what its link lost": (
        PLANT,
        ("to-station delay", 0, 1.2, 0.2),
        ("output-clock step-forward", 0.03, 0, 0.2),
    ),
    "an exposure is missed as a controller's link slows by a part": (
        replace(PLANT, rate=100),
        ("camera pause", 0, 0.6, 0),
        ("to-station delay", 0, 2, 0.6),
    ),
    "a module obeys old writes": (
        replace(PLANT, output="coils", rate=150),
        ("to-output repeat", 0, 3, 0.4),
    ),
}


def play(monkeypatch, plant, faults, seed, items=70):
    """Each fault is its kind, its start, how long it lasts and its size. The seed sets their phase among the parts."""
    bursts = iter([faults])
    monkeypatch.setattr(line, "ITEMS", items)
    monkeypatch.setattr(line.LinePlant, "draw", lambda rng: plant)
    monkeypatch.setattr(line.LinePlant, "with_cameras", lambda self, rng: self)
    monkeypatch.setattr(
        line, "draw_burst", lambda rng, kinds, now, _: [Fault(f[0], now + f[1], *f[2:]) for f in next(bursts, ())]
    )
    return run_seeds("line", [seed])


@pytest.mark.parametrize("name", BURSTS)
def test_faults_that_once_broke_a_promise(monkeypatch, name):
    plant, *faults = BURSTS[name]
    for seed in range(2 if plant.output == "coils" else 5):
        report = play(monkeypatch, plant, faults, seed, 30 if plant.output == "coils" else 70)
        assert (report.breaches, report.excused, report.faults) == ([], 0, len(faults))


@pytest.mark.parametrize(("output", "rate"), [("controller", 600), ("plc", 300), ("coils", 150)])
def test_with_four_cameras_every_good_part_passes_and_a_slow_belt_passes_no_wrong_one(monkeypatch, output, rate):
    plant = replace(PLANT, output=output, rate=rate, further=(0, 0.4, 1))
    quiet = play(monkeypatch, plant, [], 1, 40)
    assert not quiet.breaches and quiet.passed == play(monkeypatch, replace(plant, further=()), [], 1, 40).passed > 20
    assert not play(monkeypatch, plant, [("part belt-slow", 0, 0, 0), ("camera pause", 0, 0.3, 0)], 1, 40).breaches


def test_a_delay_that_leaves_no_trace_is_counted(monkeypatch):
    faults = [("camera-link delay", 0, 3, 0.2), ("camera-clock step-forward", 0, 0, 0.2)]
    report = play(monkeypatch, NO_TICKS, faults, 0)
    assert not report.breaches and report.counts[line_checker.HIDDEN_DELAY] == report.excused > 0


def test_a_hidden_delay_and_a_missed_exposure_send_the_same_messages(monkeypatch):
    """So no station can fault the one and recover from the other. Pictures differ, and cannot say whose they are."""

    def heard(*faults):
        messages = []
        monkeypatch.setattr(
            line_checker.HiddenDelays,
            "arrived",
            lambda self, connection, sent, header: messages.extend(
                (self._timeline.now, header.id, header.captured_ns / 1e9)
            ),
        )
        play(monkeypatch, NO_TICKS, faults, 0, 40)
        return messages[:99]

    hidden = heard(("camera-link delay", 0, 9, 0.2), ("camera-clock step-forward", 0, 0, 0.2))
    assert hidden == pytest.approx(heard(("camera pause", 0, 0.2, 0)), abs=0.005, rel=0)
    assert hidden != pytest.approx(heard(), abs=0.005, rel=0)


@pytest.mark.slow
def test_the_seeds_that_once_broke_a_promise():
    report = run_seeds("line", FAILED_ONCE)
    assert not report.breaches, "\n".join(report.breaches)


@pytest.mark.slow
def test_no_promise_is_broken_in_forty_seeds():
    report = run_seeds("line", range(1000, 1040))
    assert not report.breaches, "\n".join(report.breaches)


def test_a_station_that_trusts_the_count_alone_is_caught(monkeypatch):
    monkeypatch.setattr(Pairing, "_singles_out", lambda *_: True)
    monkeypatch.setattr(Pairing, "_is_usual", lambda *_: True)
    monkeypatch.setattr("appliance.stations.line.pairing.least_apart", lambda *_: 0)
    (breach,) = run_seeds("line", seeds_for("plc", 1)).breaches
    assert breach.startswith("wrong pass") and "Replay: python -m appliance.sim.generated line " in breach
