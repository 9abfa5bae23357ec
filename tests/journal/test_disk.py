"""What people and failing disks do to a journal's files."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest

from appliance.errors import InputError
from appliance.journal import disk
from appliance.journal.disk import Beside
from appliance.journal.image_store import ImageStore
from appliance.journal.image_writer import ImageWriter
from appliance.journal.reader import JournalReader
from appliance.journal.settings import ImageSettings, JournalSettings
from appliance.journal.store import Store
from appliance.journal.writer import Journal
from appliance.messages import ItemResult
from appliance.records import InspectionResult, Result, Verdict
from appliance.vision.settings import WholeViews
from tests.waiting import wait

GOOD = InspectionResult(Verdict.PASS)


def record(journal, items):
    for item in items:
        journal.record(Result(item, GOOD))
    wait(lambda: journal.written)


def ids(path):
    with JournalReader(path) as reader:
        return [(each.epoch, each.item) for each in reader.records()]


def keep_image(journal):
    with closing(ImageWriter(JournalSettings(path=journal.path), "line", WholeViews(), {})) as writer:
        writer.take(ItemResult(journal.epoch, Result(1, GOOD), time.monotonic(), pixels=np.zeros((8, 8), np.uint8)))


def back_up(path, copy):
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)


DISPLACEMENTS = {
    "deleted": lambda path: path.unlink(),
    "moved": lambda path: path.rename(path.with_name("moved.db")),
    "its log deleted": lambda path: path.with_name(f"{path.name}-wal").unlink(),
    "its folder moved": lambda path: path.parent.rename(path.parent.with_name("elsewhere")),
    "all its files deleted": lambda path: [file.unlink() for file in list(path.parent.iterdir())],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state/journal.db"


@pytest.mark.parametrize("how", DISPLACEMENTS)
def test_a_displaced_journal_stops_passes_and_loses_no_record(path, start, how, monkeypatch):
    journal = start()
    record(journal, range(1, 24))
    assert journal.fault_reason(24) is None
    DISPLACEMENTS[how](path)
    wait(lambda: f"safe in {path}. Restart" in (journal.fault_reason(24) or ""))
    record(journal, [24])
    assert "deleted, moved or replaced" in journal.fault_reason(25)
    monkeypatch.setattr(disk, "LOCK_WAIT_S", 0.1)
    with pytest.raises(InputError, match="a running station writes"):
        start()
    journal.close()
    with closing(start()) as again:
        assert (again.epoch, again.fault_reason(1)) == (2, None)
    assert ids(path) == [(1, item) for item in range(1, 25)]
    with JournalReader(path) as reader:
        assert reader.gaps() == []
        assert "journal" in [event.kind for event in reader.events()]
    if how == "moved":
        assert len(ids(path.with_name("moved.db"))) == 23


def test_a_file_put_in_a_running_journals_place_is_left_whole(path, start):
    journal = start()
    record(journal, [1])
    back_up(path, path.with_name("backup"))
    record(journal, [2])
    path.with_name("backup").replace(path)
    wait(lambda: "-rescued-" in (journal.fault_reason(3) or ""))
    record(journal, [3])
    journal.close()
    assert ids(path) == [(1, 1)]
    assert ids(min(path.parent.glob("*-rescued-*"))) == [(1, 1), (1, 2), (1, 3)]


def test_a_rescue_that_fails_says_so_and_the_next_start_writes_a_gap(path, start, monkeypatch):
    def full(*_):
        raise OSError("no space")

    with closing(start()) as journal:
        record(journal, [1])
        monkeypatch.setattr(Store, "rescue", full)
        path.unlink()
        wait(lambda: "could not be copied back" in (journal.fault_reason(2) or ""))
    start().close()
    with JournalReader(path) as reader:
        assert ["up to epoch 1" in gap.reason for gap in reader.gaps()] == [True]


def test_a_second_station_is_refused_through_a_symlink(path, start, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "LOCK_WAIT_S", 0.1)
    link = tmp_path / "link.db"
    link.symlink_to(path)
    with closing(start()):
        with pytest.raises(InputError, match="a running station writes"):
            Journal(JournalSettings(path=link, reserve_mb=1), "other", "line", "{}")
        with JournalReader(link) as reader:
            assert reader.in_use() and reader.gaps() == []
    with closing(Journal(JournalSettings(path=link, reserve_mb=1), "other", "line", "{}")) as journal:
        record(journal, [1])
        assert journal.fault_reason(2) is None


@pytest.mark.parametrize("evidence", ["the epoch file", "images alone, as release 0.3.0 leaves"])
def test_ids_never_repeat_after_a_backup_is_restored(path, start, tmp_path, evidence):
    for boot in (1, 2, 3):
        with closing(start()) as journal:
            record(journal, [1])
            if evidence != "the epoch file":
                keep_image(journal)
                Beside.EPOCH.of(path).unlink()
        if evidence != "the epoch file":
            with closing(sqlite3.connect(path)) as db, db:
                db.execute("DELETE FROM memos WHERE kind = 'epoch'")
        if boot == 1:
            back_up(path, tmp_path / "backup")
    shutil.copyfile(tmp_path / "backup", path)
    for _ in range(2):
        with closing(start()) as journal:
            record(journal, [1])
    (_, (epoch, _), _) = ids(path)
    assert epoch > 3 and ids(path) == [(1, 1), (epoch, 1), (epoch + 1, 1)]
    with JournalReader(path) as reader, ImageStore(path) as images:
        assert ["up to epoch 3" in gap.reason for gap in reader.gaps()] == [True]
        assert images.get(epoch, 1) is None


def test_no_id_repeats_among_copies_of_a_whole_folder_and_their_original(tmp_path):
    def boot(folder):
        settings = JournalSettings(path=tmp_path / folder / "journal.db", reserve_mb=1)
        with closing(Journal(settings, "", "line", "{}")) as journal:
            record(journal, [1])
        with JournalReader(settings.path) as reader:
            return journal.epoch, reader.records_after(0, 100)[-1][0]

    booted = [boot("station")]
    shutil.copytree(tmp_path / "station", tmp_path / "backup")
    booted += [boot("station"), boot("station")]
    (tmp_path / "station").rename(tmp_path / "moved")
    booted += [boot("moved")]
    assert [epoch for epoch, _ in booted] == [1, 2, 3, 4]
    for folder in ("moved", "moved", "spare"):
        shutil.copytree(tmp_path / "backup", tmp_path / folder, dirs_exist_ok=True)
        booted += [boot(folder), boot(folder)]
        assert booted[-1][0] == booted[-2][0] + 1
    epochs, rows = zip(*booted, strict=True)
    assert len(set(epochs)) == len(set(rows)) == 10
    with JournalReader(tmp_path / "spare/journal.db") as reader:
        assert ["restored from a backup" in gap.reason for gap in reader.gaps()] == [True]


@pytest.fixture
def on_a_read_only_disk(tmp_path, tool, lacking):
    """Runs linesift with `tmp_path` mounted read-only."""
    private = [tool("unshare"), "-rm", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', tmp_path]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        lacking("this user cannot mount a folder in a namespace of its own")
    linesift = [*private, sys.executable, "-m", "appliance"]
    return lambda *words: subprocess.run([*linesift, *words], capture_output=True, text=True)


@pytest.mark.parametrize("left", [(), ("-wal",), ("-wal", "-shm")])
def test_a_journal_on_a_read_only_disk_is_read_whole(path, start, tmp_path, on_a_read_only_disk, left):
    copy = tmp_path / "copy/journal.db"
    with closing(start()) as journal:
        record(journal, [1, 2, 3])
        keep_image(journal)
        if left:  # As a crash leaves it: the records are in the log alone.
            ignored = () if "-shm" in left else ("*-shm",)
            shutil.copytree(path.parent, copy.parent, ignore=shutil.ignore_patterns(*ignored))
    if not left:
        shutil.copytree(path.parent, copy.parent)
    for words, kind, count in (((), "item", 3), (("--images",), "image", 1)):
        done = on_a_read_only_disk("journal", copy, "--json", *words)
        assert [json.loads(line)["type"] for line in done.stdout.splitlines()].count(kind) == count, done.stderr


def test_check_refuses_a_read_only_disk(tmp_path, on_a_read_only_disk, linesift):
    (tmp_path / "line.yaml").write_text(linesift("init", "line").stdout)
    done = on_a_read_only_disk("check", tmp_path / "line.yaml")
    assert done.returncode == 2 and "its disk is read-only" in done.stderr


def test_no_default_deletes_a_reviewed_image(path, start):
    with closing(start()) as journal:
        keep_image(journal)
    with ImageStore(path) as images:
        images.review(1, 1, Verdict.PASS, None, "page")
        with images.db:
            images.db.execute("UPDATE images SET bytes = 1 << 40")
        images.prune(ImageSettings(), datetime.now(UTC))
        assert images.get(1, 1).review.verdict is Verdict.PASS


def test_the_default_size_grows_when_a_full_disk_is_cleared_and_never_shrinks(path, monkeypatch):
    settings = JournalSettings(path=path, reserve_mb=1)
    usage = shutil.disk_usage("/")
    sizes = []
    with closing(Store(settings, "test", "line", 0)) as store, closing(sqlite3.connect(path)) as db:
        for free_mb in (100, 40_000, 100):
            monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free_mb << 20: usage._replace(free=free))
            store.prune(settings, 0)
            sizes += db.execute("SELECT default_bytes >> 20 FROM retention").fetchone()
    assert sizes == [64, 10_000, 10_000]


def test_a_journal_that_root_began_is_no_copy_once_the_service_owns_it(path, start, lacking):
    if os.geteuid():
        lacking("only root can give a file away")
    start().close()
    os.chown(Beside.EPOCH.of(path), 1234, 1234)
    with closing(start()) as journal:
        assert journal.epoch == 2
    Beside.EPOCH.of(path).touch()
    with closing(start()) as journal:
        assert journal.epoch > 1_000_000
