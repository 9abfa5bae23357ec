from contextlib import closing

import pytest

from appliance.journal.disk import Beside
from appliance.journal.settings import JournalSettings
from appliance.journal.writer import Journal
from appliance.quality.shadow import store as shadow
from appliance.quality.shadow.store import BundlePair, ShadowStore, pairings, report
from appliance.records import InspectionResult, Result, Verdict
from tests.waiting import wait

PASS, REJECT, FAULT = (InspectionResult(verdict) for verdict in Verdict)
PAIR = BundlePair("next", "n", "old", "o", 0)


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(JournalSettings(path=tmp_path / "j.db", reserve_mb=4), "", "line", "{}")) as journal:
        for item in range(1, 11):
            journal.record(Result(item, PASS))
        wait(lambda: journal.written)
        yield journal


def compare(shadow_store, item, live, candidate, pairing=PAIR):
    shadow_store.see(pairing, 1, item)
    shadow_store.compare(1, item, live, candidate, lambda path: path.write_text(str(item)))


def test_items_that_never_reached_the_candidate_are_counted(journal):
    assert report(journal.path) is None
    shadow_store = ShadowStore(journal.path, keep=5)
    compare(shadow_store, 1, PASS, PASS)
    shadow_store.leave_out(2)
    compare(shadow_store, 5, REJECT, PASS)
    found = report(journal.path)
    assert (found.items, found.judged, found.not_judged, found.disagreements) == (9, 2, 7, 1)
    assert found.pairs["reject"]["pass"] == 1 and found.latest[0].picture.read_text() == "5"
    shadow_store.close()


def test_what_is_kept_is_bounded_across_restarts_and_the_counts_are_not(journal, monkeypatch):
    monkeypatch.setattr(shadow, "MAX_DISAGREEMENTS", 4)
    for items in (range(1, 6), range(6, 11)):
        with closing(ShadowStore(journal.path, keep=2)) as shadow_store:
            for item in items:
                compare(shadow_store, item, PASS, REJECT)
    found = report(journal.path)
    assert (found.items, found.disagreements) == (10, 10)
    assert [(each.item, bool(each.picture)) for each in found.latest] == [(7, False), (8, False), (9, True), (10, True)]
    assert len(list(Beside.SHADOW.of(journal.path).glob("*.jpg"))) == 2


def test_each_pairing_has_its_own_report(journal):
    alone = BundlePair("next", "n", "", "", 0)
    with closing(ShadowStore(journal.path, keep=0)) as shadow_store:
        compare(shadow_store, 1, FAULT, PASS, alone)
        compare(shadow_store, 2, FAULT, REJECT, alone)
        compare(shadow_store, 4, PASS, PASS)
    assert pairings(journal.path) == [alone, PAIR]
    first, second = report(journal.path, alone), report(journal.path)
    assert (first.items, [each.item for each in first.latest], second.items, second.disagreements) == (3, [2], 7, 0)
