import json
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from appliance.errors import InputError
from appliance.journal import disk, store, writer
from appliance.journal.auxiliary import AuxiliaryDatabase
from appliance.journal.disk import Beside
from appliance.journal.image_store import ImageStore
from appliance.journal.reader import JournalReader, Search
from appliance.journal.settings import JournalSettings
from appliance.journal.writer import Journal
from appliance.records import Finding, InspectionResult, Result, Verdict
from appliance.web.mqtt import Outbox
from tests.waiting import wait

GOOD = InspectionResult(Verdict.PASS, score=0.01)
DENT = InspectionResult(Verdict.REJECT, "dent", (Finding("dent", 0.75, (1, 2, 3, 4), (0, 1), size_mm=0.5),), 0.75)


def opened(path, lot=""):
    return Journal(JournalSettings(path=path, reserve_mb=1, lot=lot), "test", "line", '{"speed": 3}')


def test_a_record_keeps_its_findings_model_and_settings(path):
    journal = opened(path)
    journal.use("cartridge", "abc", job=2)
    journal.record(Result(1, DENT, np.float32(12.5)), tag=77, frame=np.uint16(9))
    journal.use("other", "def")
    journal.record(Result(2, InspectionResult(Verdict.REJECT, findings=(Finding("stain", np.float32(0.5)),))))
    journal.close()
    with JournalReader(path) as reader:
        first, second = reader.records()
        assert (first.epoch, first.item, first.tag, first.frame, first.latency_ms) == (1, 1, "77", 9, 12.5)
        assert (first.findings, first.model, first.checksum, first.job) == (DENT.findings, "cartridge", "abc", "2")
        assert (second.model, second.findings[0].score) == ("other", 0.5)
        assert reader.settings(first.setup) == {"speed": 3}
        assert reader.gaps() == []


def test_an_unclean_end_leaves_gaps_that_last_until_the_next_boot_is_ready(path):
    journal = opened(path)
    for item in (1, 2, 5):
        journal.record(Result(item, GOOD))
    journal.close(clean=False)
    spans = [(3, 4), (6, store.AHEAD)]
    with JournalReader(path) as reader:
        assert [(gap.first, gap.last) for gap in reader.gaps()] == spans
    journal = opened(path)
    with JournalReader(path) as reader:
        assert [gap.until is None for gap in reader.gaps()] == [False, True]
        journal.event("ready")
        journal.close()
        assert [(gap.first, gap.last) for gap in reader.gaps() if gap.until] == spans
    assert journal.epoch == 2


def test_ids_that_were_skipped_get_a_gap(path, covered):
    journal = opened(path)
    for item in range(1, 3000):
        if item % 700:
            journal.record(Result(item, GOOD))
    journal.gap(3000, 3009, "unheard")
    journal.fault_reason(3011)
    wait(lambda: journal.written)
    journal.close()
    assert covered(1) == list(range(1, 3010))


def test_a_stalled_disk_stops_passes_and_never_the_caller(path, monkeypatch):
    journal, moving, write = opened(path), threading.Event(), store.Store.write
    monkeypatch.setattr(store.Store, "write", lambda *given: moving.wait() and write(*given))
    assert "not reserved" in journal.fault_reason(store.AHEAD + 1)
    journal.record(Result(1, GOOD))
    with monkeypatch.context() as hasty:
        hasty.setattr(writer, "STALL_S", 0.01)
        wait(lambda: "stalled" in (journal.fault_reason(2) or ""))
    moving.set()
    wait(lambda: journal.fault_reason(store.AHEAD + 1) is None)
    journal.close()


FULL_DISK = """
import os, sys, time
from pathlib import Path
from appliance.journal.reader import JournalReader
from appliance.journal.settings import JournalSettings
from appliance.journal.writer import Journal
from appliance.records import InspectionResult, Result, Verdict
folder = Path(sys.argv[1])
journal = Journal(JournalSettings(path=folder / "j.db", reserve_mb=2), "", "line", "{}")
os.system(f"cat /dev/zero > {folder}/ballast 2> /dev/null")
item = 0
while (refusal := journal.fault_reason(item + 1)) is None:
    journal.record(Result(item := item + 1, InspectionResult(Verdict.PASS)))
    time.sleep(0.01)
journal.record(Result(item := item + 1, InspectionResult.fault(refusal)))
while not journal.written:
    time.sleep(0.01)
assert journal.fault_reason(item + 1)
(folder / "ballast").unlink()
while journal.fault_reason(item):
    time.sleep(0.01)
journal.close()
with JournalReader(folder / "j.db") as reader:
    assert [record.item for record in reader.records()] == list(range(1, item + 1))
print(refusal)
"""


def test_a_full_disk_stops_passes_loses_no_record_and_recovers(tmp_path, tool, lacking):
    private = [tool("unshare"), "-rm", "sh", "-c", 'mount -t tmpfs -o size=6m tmpfs "$0" && exec "$@"', tmp_path]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        lacking("this user cannot mount a small disk in a namespace of its own")
    done = subprocess.run([*private, sys.executable, "-c", FULL_DISK, tmp_path], capture_output=True, timeout=120)
    assert b"disk is full" in done.stdout, done.stderr.decode()


def test_two_stations_cannot_share_a_journal(path, monkeypatch):
    monkeypatch.setattr(disk, "LOCK_WAIT_S", 0.2)
    journal = opened(path)
    with pytest.raises(InputError, match="a running station"):
        opened(path)
    journal.close()


@pytest.mark.parametrize("opener", [opened, JournalReader])
def test_other_files_are_refused_and_left_alone(path, opener):
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="not a database"):
        opener(path)
    path.unlink()
    sqlite3.connect(path).execute("CREATE TABLE theirs (x)").connection.close()
    before = path.read_bytes()
    with pytest.raises(InputError, match="another program"):
        opener(path)
    assert path.read_bytes() == before
    path.unlink()
    opened(path).close()
    sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(InputError, match="later release"):
        opener(path)


def test_a_journal_of_the_first_version_still_opens(path):
    sqlite3.connect(path).executescript((Path(__file__).parent / "version-1.sql").read_text()).connection.close()
    opened(path).close()
    with JournalReader(path) as reader:
        assert [record.verdict for record in reader.records()] == ["pass", "reject"]
        assert [record.findings for record in reader.records(Search(label="dent", lot="A7"))] == [DENT.findings]
        assert [(gap.first, gap.last) for gap in reader.gaps()] == [(3, 1024)]


@pytest.fixture
def filled(path):
    for lot in ("A", "B'; --"):
        journal = opened(path, lot)
        journal.record(Result(1, GOOD), triggered=time.monotonic() - 7200)
        journal.record(Result(2, DENT), tag="x")
        journal.record(Result(3, InspectionResult.fault("dark")))
        journal.close(clean=lot != "A")
    return path


def test_searches(filled):
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    with JournalReader(filled) as reader:

        def found(last=None, **terms):
            return [(record.epoch, record.item) for record in reader.records(Search(**terms), last)]

        assert found(verdict=Verdict.FAULT) == [(1, 3), (2, 3)]
        assert found(label="dent", since=hour_ago) == found(tag="x") == [(1, 2), (2, 2)]
        assert found(lot="B'; --", until=hour_ago) == [(2, 1)]
        assert found(last=2) == [(2, 2), (2, 3)]
        assert reader.counts(Search(since=hour_ago)) == {"pass": 0, "reject": 2, "fault": 2}
        assert reader.counts(Search(epoch=1)) == {"pass": 1, "reject": 1, "fault": 1}


def test_the_command(filled, linesift):
    rows = [json.loads(line) for line in linesift("journal", filled, "--json", "--since", "1h").stdout.splitlines()]
    assert sorted(row["type"] for row in rows) == ["gap"] + ["item"] * 4
    assert rows[0]["findings"][0]["label"] == "dent"
    assert "1-2       reject [x] dent" in linesift("journal", filled, "--class", "dent").stdout
    assert linesift("journal", filled, "--summary").stdout == "6 items, 2 pass, 2 reject, 2 fault, 1 gaps\n"
    assert linesift("journal", filled, "--since", "yesterday").exit_code == 2
    assert linesift("journal", filled.parent / "none.db").exit_code == 2


def test_a_long_answer_is_read_in_pages_that_miss_and_repeat_nothing(path, monkeypatch):
    monkeypatch.setattr("appliance.journal.reader.PAGE", 7)
    monkeypatch.setattr(writer, "_date", lambda moment=None: 1000 * (moment or 0))
    journal = opened(path, "A")
    for item in range(1, 101):
        journal.record(Result(item, DENT), tag="x", triggered=item // 10 + 1)
        journal.event("note", str(item))
    journal.close()
    since = datetime.fromtimestamp(2, UTC)
    with JournalReader(path) as reader:
        for terms in ({}, {"epoch": 1}, {"label": "dent"}, {"lot": "A"}, {"tag": "x"}, {"verdict": Verdict.REJECT}):
            assert [record.item for record in reader.records(Search(since, **terms))] == list(range(10, 101))
        assert [event.text for event in reader.events()] == [str(item) for item in range(1, 101)]


def test_challenge_samples_are_accounted_for_and_never_counted(path, linesift, covered):
    journal = opened(path, "A")
    for item, (inspection, sample) in enumerate([(GOOD, None), (DENT, None), (GOOD, "good"), (DENT, "dented")], 1):
        journal.record(Result(item, inspection), sample=sample)
    journal.close()
    assert covered(1) == [1, 2, 3, 4]
    with JournalReader(path) as reader:
        for search in (Search(), Search(lot="A"), Search(epoch=1), Search(samples=True)):
            assert reader.counts(search) == {"pass": 1, "reject": 1, "fault": 0}
        assert reader.counts(Search(verdict=Verdict.PASS)) == {"pass": 1, "reject": 0, "fault": 0}
        assert reader.counts(Search(label="dent")) == {"pass": 0, "reject": 1, "fault": 0}
        assert reader.classes() == {"dent": 1}
        assert [record.item for record in reader.records(Search(label="dent"))] == [2]
        assert [record.sample for record in reader.records(Search(samples=True))] == ["good", "dented"]
    rows = map(json.loads, linesift("journal", path, "--json").stdout.splitlines())
    assert [row["type"] for row in rows] == ["item", "item", "challenge", "challenge"]
    assert "dented" not in linesift("journal", path, "--csv").stdout
    assert "dented" in linesift("journal", path, "--csv", "--samples").stdout


def test_a_second_record_replaces_the_first_with_its_classes(path):
    journal = opened(path)
    journal.record(Result(1, DENT), sample="dented")
    journal.record(Result(1, InspectionResult.fault("in the good lane")))
    journal.close()
    with JournalReader(path) as reader:
        assert (reader.record(1, 1).verdict, reader.record(1, 2), reader.record(1, 2**70)) == ("fault", None, None)
        assert reader.counts()["fault"] == 1
    assert sqlite3.connect(path).execute("SELECT id FROM labels UNION SELECT id FROM samples").fetchall() == []


def test_changes_of_settings_are_audited_and_secrets_never_stored(path, start):
    def station(speed, secret):
        camera = {"device": f"rtsp://admin:{secret}@127.0.0.1/a?token={secret}&x=1"}
        return json.dumps({"belt": {"speed": speed}, "camera": camera, "token": secret, "password_file": "p.txt"})

    start(station=station(300, "hunter/2@")).close()
    journal = start(station=station(350, "hunter3"))
    journal.configure(station(400, "hunter3"), "uid 7")
    journal.use("cartridge", "abc", settings=station(400, "hunter3"))
    journal.record(Result(1, InspectionResult.fault("cannot open rtsp://admin:hunter3@127.0.0.1/a")))
    journal.event("alarm", "rtsp://admin:hunter3@127.0.0.1/a is down \udcff")
    journal.memo("drift", "0", {"focus": np.float32(0.5)})
    journal.close()
    with AuxiliaryDatabase(path, create=True) as annex:
        annex.event("promote", "from http://a:hunter3@127.0.0.1/b", "uid 0")
    with JournalReader(path) as reader:
        events = [(event.kind, event.text, event.actor) for event in reader.events()]
        assert [event.kind for event in reader.events(last=2)] == ["alarm", "promote"]
        assert reader.settings(reader.record(2, 1).setup)["password_file"] == "p.txt"
        assert reader.memo("drift", "0").data == {"focus": 0.5}
    assert events[:3] == [
        ("settings", "belt.speed: 300 -> 350", "station file"),
        ("settings", "belt.speed: 350 -> 400", "uid 7"),
        ("model", "cartridge abc", ""),
    ]
    assert not any(b"hunter" in file.read_bytes() for file in path.parent.rglob("*") if file.is_file())


def test_a_first_version_is_read_before_any_station_upgrades_it(path, linesift):
    sqlite3.connect(path).executescript((Path(__file__).parent / "version-1.sql").read_text()).connection.close()
    assert linesift("journal", path, "--summary").stdout == "2 items, 1 pass, 1 reject, 0 fault, 1 gaps\n"
    assert linesift("journal", path, "--images").stdout == ""
    assert sqlite3.connect(path).execute("PRAGMA user_version").fetchone() == (1,)
    assert not Beside.ANNEX.of(path).exists()


@pytest.mark.parametrize(
    "words",
    [
        ("--summary", "--events"),
        ("--csv", "--json"),
        ("--review", "1-2"),
        ("--review", "1", "--as", "pass"),
        ("--review", "1-2", "--as", "pass"),
        ("--review", "1-2", "--as", "reject", "--box", "dent:1,2,3"),
        ("--export", "nothing-is-reviewed"),
    ],
)
def test_the_command_refuses(filled, linesift, words):
    assert linesift("journal", filled, *words).exit_code == 2


def test_a_stored_journal_of_the_second_version_still_opens(tmp_path, linesift):
    """The files are as that version left them after a crash. They are never to be made again."""
    path = shutil.copytree(Path(__file__).parent / "version-2", tmp_path / "old") / "journal.db"
    for _ in ("as it was stored", "after a station has opened it"):
        with JournalReader(path) as reader, ImageStore(path) as store:
            assert [(record.item, record.sample) for record in reader.records()] == [
                (1, None),
                (2, None),
                (3, "dented"),
            ]
            assert [record.findings for record in reader.records(Search(label="dent", lot="A7"))] == [DENT.findings]
            assert reader.counts() == {"pass": 1, "reject": 1, "fault": 0}
            assert [(gap.epoch, gap.first, gap.last) for gap in reader.gaps()] == [(1, 1, 3), (2, 4, 1024)]
            assert {"settings", "model", "ready", "review"} <= {event.kind for event in reader.events()}
            assert reader.memo("drift", "0").data == {"focus": 0.5}
            assert store.get(2, 2).review.boxes == (("stain", (2, 3, 9, 10)),)
            assert [message.body["item"] for message in Outbox(reader, store).waiting() if "item" in message.body] == [
                2,
                3,
            ]
        opened(path).close()
    assert linesift("journal", path, "--export", tmp_path / "out").exit_code == 0
    assert len(list((tmp_path / "out").rglob("*.png"))) == 1
