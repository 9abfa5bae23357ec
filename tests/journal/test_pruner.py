import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from appliance.journal import pruner, schema, store, writer
from appliance.journal.reader import JournalReader
from appliance.journal.schema import to_ms
from appliance.journal.settings import JournalSettings
from appliance.records import Finding, InspectionResult, Result, Verdict
from tests.waiting import wait

GOOD = InspectionResult(Verdict.PASS)
BULKY = InspectionResult(Verdict.REJECT, "dent " * 200, (Finding("dent", 0.9),))
DAY = 86_400


@pytest.fixture
def prune(path):
    def to_the_end(days_later=0, **limits):
        db = sqlite3.connect(path)
        db.execute("PRAGMA synchronous = OFF")
        now = to_ms(datetime.now(UTC)) + days_later * schema.DAY_MS
        while pruner.step(db, JournalSettings(path=path, **limits), now):
            pass
        db.close()
        with JournalReader(path) as reader:
            return [(record.epoch, record.item) for record in reader.records()]

    return to_the_end


def fill(journal, items, inspection=BULKY, days_ago=0):
    for item in items:
        journal.record(Result(item, inspection), triggered=time.monotonic() - days_ago * DAY)
    wait(lambda: journal.written)
    return journal


def test_old_records_become_one_gap_and_take_their_labels_along(path, start, prune, covered, monkeypatch):
    monkeypatch.setattr(pruner, "STEP", 7)
    journal = fill(start(), [*range(30, 0, -1), *range(31, 60)], days_ago=10)
    journal.record(Result(60, BULKY), triggered=time.monotonic() - 9 * DAY, sample="dented")
    fill(journal, range(61, 71), GOOD, days_ago=6).close()
    assert prune(keep_days=7) == [(1, item) for item in range(61, 71)]
    assert covered(1) == list(range(1, 71))
    with JournalReader(path) as reader:
        assert [(gap.first, gap.last, gap.reason) for gap in reader.gaps()] == [(1, 60, schema.PRUNED)]
    assert sqlite3.connect(path).execute("SELECT id FROM labels UNION SELECT id FROM samples").fetchall() == []


def test_old_gaps_are_folded_in(path, start, prune, covered, monkeypatch):
    monkeypatch.setattr(pruner, "STEP", 50)
    journal = start()
    for item in range(1, 400, 2):
        journal.record(Result(item, GOOD))
        journal.gap(item + 1, item + 1, "unheard")
    time.sleep(0.01)
    fill(journal, [401])
    journal.close()
    assert prune(days_later=2, keep_days=1) == []
    assert covered(1) == list(range(1, 402))
    with JournalReader(path) as reader:
        assert [(gap.first, gap.last) for gap in reader.gaps() if gap.reason == schema.PRUNED] == [(1, 399), (401, 401)]


def test_a_link_that_flaps_on_an_idle_station_cannot_outgrow_the_size(path, start, prune, covered):
    journal = fill(start(), [1], GOOD)
    journal.gap(2, 3, "unheard")
    for _ in range(2000):
        journal.gap(4, 3, "the entry beam was not watched " * 25)
    fill(journal, []).close()
    assert prune(max_mb=1) == [(1, 1)] and path.stat().st_size <= 1.02 * (1 << 20)
    assert covered(1) == [1, 2, 3]


def test_the_file_shrinks_to_its_size_oldest_first(path, start, prune, covered):
    fill(start(), range(1, 3001)).close()
    left = prune(max_mb=2)
    assert left == [(1, item) for item in range(3001 - len(left), 3001)] and len(left) >= 1000
    assert path.stat().st_size <= 1.02 * (2 << 20)
    assert covered(1) == list(range(1, 3001))


def test_the_file_shrinks_while_a_quiet_station_has_it_open(path, start, prune):
    fill(start(), range(1, 2001)).close()
    with JournalReader(path):
        prune(max_mb=2)
        assert path.stat().st_size <= 1.02 * (2 << 20)


def test_defaults_bound_the_size_and_spare_what_the_first_version_stored(path, start, prune, monkeypatch):
    sqlite3.connect(path).executescript((Path(__file__).parent / "version-1.sql").read_text()).connection.close()
    monkeypatch.setattr(pruner, "DEFAULT_MB", range(1, 2))
    fill(start(), range(1, 2001)).close()
    left = prune(days_later=10_000)
    assert left[-1] == (2, 2000) and {(1, 1), (1, 2)} <= set(left) and (2, 1) not in left
    assert not {(1, 1), (1, 2)} & set(prune(max_mb=1))


def test_no_default_depends_on_the_clock(start, prune):
    fill(start(), range(1, 11), days_ago=9000).close()
    assert len(prune(days_later=9000)) == 10


def test_the_audit_trail_outlives_the_records_and_is_bounded(path, start, prune, monkeypatch):
    monkeypatch.setattr(pruner, "LEAST_EVENTS", 10)
    journal = start()
    for number in range(600):
        journal.event("note", str(number))
    journal.close()
    prune(days_later=9, keep_days=1, max_mb=1)
    with JournalReader(path) as reader:
        assert [int(event.text) for event in reader.events()] == list(range(600 - 409, 600))


def test_a_boot_is_still_known_to_have_been_ready_after_months_of_alarms(path, start, prune, monkeypatch):
    monkeypatch.setattr(pruner, "LEAST_EVENTS", 10)
    journal = start("baggage")
    for kind in ("ready", *["alarm"] * 600):
        journal.event(kind)
    journal.close()
    prune(max_mb=1)
    with JournalReader(path) as reader:
        assert reader.last_event("ready", "lane clear") == "ready" and len(list(reader.events())) == 410


def test_a_running_journal_prunes_to_new_limits_and_a_failure_stops_no_pass(path, start, monkeypatch):
    monkeypatch.setattr(writer, "PRUNE_EVERY_S", 0.01)
    tries = []

    def broken(*given):
        tries.append(given)
        raise sqlite3.OperationalError("disk I/O error")

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "prune", broken)
        journal = fill(start(), range(1, 11), days_ago=2)
        journal.retain(JournalSettings(keep_days=1))
        wait(lambda: journal.written and len(tries) > 2)
        assert journal.fault_reason(11) is None
    with JournalReader(path) as reader:
        wait(lambda: not sum(reader.counts().values()))
    journal.close()
