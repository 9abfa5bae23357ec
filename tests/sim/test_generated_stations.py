"""A short run of generated faults at the kiosk and the baggage station, and proof that its checker can fail."""

import pytest

from appliance.sim.generated.campaign import run_seeds
from appliance.stations.baggage.logic import Lane
from appliance.stations.kiosk.array import SeenRows
from appliance.stations.kiosk.logic import BeamWatch


@pytest.mark.parametrize("station", ["baggage", "kiosk"])
def test_no_promise_is_broken(station):
    report = run_seeds(station, range(10))
    assert not report.breaches
    assert report.passed > report.items / 2 and report.faults > 100


@pytest.mark.parametrize("seed", [1030, 1045, 1056, 1065, 1067, 1119, 1378, 1429, 2561, 30096, 50027, 50036])
def test_baggage_seeds_that_once_failed(seed):
    report = run_seeds("baggage", [seed])
    assert not report.breaches and not report.excused


def first_breach(station, words):
    return next(breach for seed in range(60) for breach in run_seeds(station, [seed]).breaches if words in breach)


def test_it_finds_an_acknowledgement_that_forgets_a_missing_file(monkeypatch):
    acknowledge = Lane.acknowledge
    monkeypatch.setattr(Lane, "acknowledge", lambda lane: (acknowledge(lane), lane.reset()))
    assert "Replay: python -m appliance.sim.generated baggage" in first_breach("baggage", "passed on the picture of")


def test_it_finds_a_kiosk_that_takes_old_rows(monkeypatch):
    monkeypatch.setattr(SeenRows, "is_repeat", lambda *_: False)
    assert first_breach("kiosk", "passed on a scan of")


def test_it_finds_a_kiosk_that_overlooks_a_stall(monkeypatch):
    monkeypatch.setattr(BeamWatch, "read", lambda watch, asked, *_: setattr(watch, "read_at", asked))
    assert first_breach("kiosk", "passed on a scan of")
