"""One boot's writes to the journal file. Every call blocks on the disk, so only the writer's thread makes them."""

import hashlib
import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import astuple, dataclass, replace
from importlib.metadata import version
from pathlib import Path

from appliance.errors import InputError
from appliance.files import write_whole
from appliance.journal import audit, disk, pruner, schema
from appliance.journal.disk import Beside
from appliance.journal.schema import Span, pack_findings, to_json
from appliance.journal.settings import JournalSettings
from appliance.records import Result

AHEAD = 1024
"""Ids reserved past the highest seen. The reservation is renewed when half are used."""
SKIP = 1 << 16
"""Row numbers skipped after a crash. A power cut can lose rows that were read already, and theirs must not recur."""
LOST = "these ids were used, and their records never reached the disk"
RESTORED = "the journal was restored from a backup or replaced: it lacks what was recorded since, up to epoch {}"
COPIED = "the journal was restored from a backup or copied: it lacks whatever the original has recorded since"
LEAP = range(10**6, 10**9)
"""Epochs that a copy skips. The original may still be counting, and so may other copies, so the number is random."""


@dataclass(frozen=True, slots=True)
class BootSetup:
    model: str
    checksum: str
    job: str | None
    settings: str
    job_name: str | None = None


@dataclass(frozen=True, slots=True)
class ItemEntry:
    result: Result
    at: int
    tag: str | None
    frame: int | None
    lot: str | None
    setup: BootSetup
    sample: str | None = None


@dataclass(frozen=True, slots=True)
class NoteEntry:
    at: int
    kind: str
    text: str
    actor: str


@dataclass(frozen=True, slots=True)
class MemoEntry:
    """A row of `memos`."""

    kind: str
    key: str
    at: int
    data: str


@dataclass(frozen=True, slots=True)
class Configured:
    at: int
    settings: str
    actor: str


@dataclass(frozen=True, slots=True)
class Withdrawal:
    at: int
    epoch: int
    first: int
    reason: str


Entry = ItemEntry | NoteEntry | Span | MemoEntry | Configured | Withdrawal


class Store:
    """Opening it covers what earlier boots lost, starts a new epoch and reserves its first ids."""

    def __init__(self, settings: JournalSettings, station: str, kind: str, now: int):
        self._path = path = settings.path
        self._file = path.resolve()
        self._reserve_bytes = settings.reserve_mb << 20
        self._setups: dict[BootSetup, int] = {}
        self.reserved = AHEAD
        self._settled = self._recorded = 0
        disk.nearest_folder(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._reserve = disk.lock(path)
        try:
            self.release_space()
            self._db = _connect(path)
            last_epoch = _last_epoch_used(path)
            if not schema.version_of(self._db, path) and (auxiliary := Beside.ANNEX.of(path)).exists():
                auxiliary.rename(f"{auxiliary}-{now}")  # Its images belong to a journal that was moved away.
            schema.upgrade(self._db, path)
            self.epoch = self._open_epoch(last_epoch, station, kind, now)
            self._write_epoch_file(now)
            self._inodes = disk.inodes(path)
        except BaseException as error:
            os.close(self._reserve)
            if isinstance(error, sqlite3.Error):
                cure = "Check journal.path and the free space; move a damaged journal aside."
                raise InputError(f"{path}: {error}. {cure}") from None
            raise

    def displaced(self) -> bool:
        """Whether the file was deleted, moved or replaced. SQLite would go on writing to it, where nobody can read."""
        return disk.inodes(self._path) != self._inodes

    def rescue(self, now: int) -> Path:
        """Copies a displaced journal back to its place, or beside the file that took it, and writes there from now."""
        opened = self._inodes
        self._inodes = disk.inodes(self._path)  # A copy that fails is not tried again: it may be what fills the disk.
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # Completes a file that was moved without its log.
        self._file.parent.mkdir(parents=True, exist_ok=True)
        copy = Path(f"{self._file}-rescued-{now}")
        try:
            with closing(_connect(copy)) as target:
                self._db.backup(target)
        except sqlite3.Error:
            copy.unlink(missing_ok=True)
            raise
        self._db.close()
        database, log = disk.inodes(self._file)
        vacant = database in (None, opened[0])
        if vacant or log == opened[1]:  # SQLite would apply the old log to whatever file now has the name.
            for suffix in ("-wal", "-shm"):
                Path(f"{self._file}{suffix}").unlink(missing_ok=True)
        if vacant:
            copy = copy.replace(self._file)
        self._db = _connect(copy)
        schema.upgrade(self._db, copy)
        if vacant and self._path.exists():
            self._write_epoch_file(now)
        self._path = self._file = copy
        self._inodes = disk.inodes(copy)
        if not disk.is_locked(copy):
            reserve = disk.lock(copy)
            os.close(self._reserve)
            self._reserve = reserve
        return copy

    def hold_space(self) -> None:
        """Raises OSError unless the reserve fits, with a little over for the journal to grow."""
        try:
            os.posix_fallocate(self._reserve, 0, self._reserve_bytes + (1 << 20))
        except OSError:
            self.release_space()
            raise
        os.ftruncate(self._reserve, self._reserve_bytes)

    def release_space(self) -> None:
        os.ftruncate(self._reserve, 0)

    def write(self, entries: Sequence[Entry], highest: int) -> None:
        """One transaction, synced to the disk only if it holds a reservation or a boot's `ready`. A reservation covers
        whatever a power cut loses. Without `ready`, the next start would assume that a baggage lane is clear.
        """
        renew = highest > self.reserved - AHEAD // 2
        reserved = highest + AHEAD if renew else self.reserved
        settled = max(self._settled, highest - AHEAD) if renew else self._settled
        ready = any(isinstance(entry, NoteEntry) and (entry.kind, entry.text) == ("ready", "") for entry in entries)
        self._db.execute(f"PRAGMA synchronous = {'FULL' if renew or ready else 'NORMAL'}")
        try:
            with self._db:
                for entry in entries:
                    self._add(entry)
                if renew:
                    self._settle(settled, reserved)
        except sqlite3.Error:
            self._setups.clear()
            raise
        self.reserved = reserved
        self._settled = settled

    def prune(self, settings: JournalSettings, now: int) -> bool:
        """One short step. Says whether there may be more."""
        self._db.execute("PRAGMA synchronous = NORMAL")
        return pruner.step(self._db, settings, now)

    def close_epoch(self, highest: int, now: int) -> None:
        """Gives back the ids that were never used, so that a clean stop leaves no gap."""
        self._db.execute("PRAGMA synchronous = FULL")
        with self._db:
            self._settle(highest, highest)
            self._db.execute("UPDATE gaps SET until = ? WHERE until IS NULL AND epoch = ?", (now, self.epoch))
            self._db.execute("UPDATE boots SET closed = 1 WHERE epoch = ?", (self.epoch,))

    def close(self) -> None:
        self._db.close()
        os.close(self._reserve)

    def _open_epoch(self, last_epoch: int, station: str, kind: str, now: int) -> int:
        """Starts after `last_epoch` even if the journal ends before it, so that no id is used twice."""
        self._db.execute("PRAGMA synchronous = FULL")
        with self._db:
            self._cover_crashes()
            known, started = self._db.execute("SELECT coalesce(max(epoch), 0), max(started) FROM boots").fetchone()
            leap = secrets.choice(LEAP) if self._is_copy() else 0
            epoch = max(known, last_epoch) + leap + 1
            boot = (epoch, station, kind, version("linesift"), now, self.reserved)
            self._db.execute("INSERT INTO boots VALUES (?, ?, ?, ?, ?, ?, 0, 0)", boot)
            if leap or known < last_epoch:
                (recorded,) = self._db.execute("SELECT max(at) FROM items").fetchone()
                since = min(recorded or started or now, now)
                reason = RESTORED.format(last_epoch) if known < last_epoch else COPIED
                self._skip_rows(leap)
                self._add_gaps([Span(epoch, 1, 0, since, now, reason)], leap + 1)
        return epoch

    def _write_epoch_file(self, now: int) -> None:
        file = Beside.EPOCH.of(self._path)
        write_whole(file, b"%d\n" % self.epoch, 0o644)
        with self._db:
            _note_epoch_file(self._db, _changed_ns(file), now, _identity(file) if file.stat().st_uid == 0 else None)

    def _is_copy(self) -> bool:
        """Whether the journal or its epoch file is not the one that the last start left.

        Any copy can have the same contents and dates, but the kernel alone sets the time of a file's last change.
        That time also changes when the service is given a file that root wrote, as after `setup` or `io`.
        """
        noted = self._db.execute("SELECT data FROM memos WHERE kind = 'epoch' AND key = ''").fetchone()
        if noted is None:
            return False
        note = json.loads(noted[0])
        file = Beside.EPOCH.of(self._path)
        handed_over = file.exists() and file.stat().st_uid != 0 and note.get("written_by_root") == _identity(file)
        return note["changed_ns"] != _changed_ns(file) and not handed_over

    def _skip_rows(self, rows: int) -> None:
        """MQTT's subscribers know records by their row numbers, so those must not recur either."""
        if not self._db.execute("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'items'", (rows,)).rowcount:
            self._db.execute("INSERT INTO sqlite_sequence VALUES ('items', ?)", (rows,))

    def _cover_crashes(self) -> None:
        holes = schema.crash_holes(self._db)
        if self._db.execute("UPDATE boots SET closed = 1, settled = reserved WHERE NOT closed").rowcount:
            self._skip_rows(SKIP)
            self._add_gaps(holes, SKIP)

    def _settle(self, settled: int, reserved: int) -> None:
        self._add_gaps(list(schema.holes(self._db, self.epoch, settled, LOST)))
        self._db.execute("UPDATE boots SET settled = ?, reserved = ? WHERE epoch = ?", (settled, reserved, self.epoch))

    def _add(self, entry: Entry) -> None:
        match entry:
            case ItemEntry():
                self._add_item(entry)
            case Span():
                self._add_gaps([entry])
            case NoteEntry():
                fields = (self.epoch, entry.at, entry.kind, audit.masked(entry.text), audit.masked(entry.actor))
                self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", fields)
                if entry.kind == "ready":
                    self._db.execute("UPDATE gaps SET until = ? WHERE until IS NULL", (entry.at,))
            case MemoEntry():
                self._db.execute("INSERT OR REPLACE INTO memos VALUES (?, ?, ?, ?)", astuple(entry))
            case Configured():
                self._configure(entry)
            case Withdrawal():
                self._withdraw(entry)

    def _withdraw(self, entry: Withdrawal) -> None:
        query = "UPDATE items SET verdict = 'fault', reason = ? WHERE epoch = ? AND item >= ? AND verdict = 'pass'"
        rows = self._db.execute(f"{query} RETURNING item", (entry.reason, entry.epoch, entry.first)).fetchall()
        for (item,) in sorted(rows):
            self._add(NoteEntry(entry.at, "withdrawn", f"item {entry.epoch}-{item}: {entry.reason}", ""))

    def _add_gaps(self, spans: Iterable[Span], step: int = 1) -> None:
        self._db.executemany(
            f"INSERT INTO gaps SELECT max(coalesce(max(id), 0), 0) + {step}, ?, ?, ?, ?, ?, ? FROM gaps",
            (astuple(replace(span, reason=audit.masked(span.reason))) for span in spans),
        )

    def _add_item(self, entry: ItemEntry) -> None:
        item = int(entry.result.item)
        inspection = entry.result.inspection
        if item <= self._recorded:
            pruner.forget_item(self._db, self.epoch, item)
        self._recorded = max(self._recorded, item)
        (row,) = self._db.execute(
            "INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
            (
                *(self.epoch, item, entry.at, entry.tag, entry.frame, entry.lot and audit.storable(entry.lot)),
                *(self._setup(entry.setup), inspection.verdict.value, audit.masked(inspection.reason)),
                *(_real(inspection.score), _real(entry.result.latency_ms), pack_findings(inspection.findings)),
                to_json(inspection.dimensions) if inspection.dimensions else None,
                to_json(entry.result.frames) if entry.result.frames else None,
            ),
        ).fetchone()
        labels = {finding.label for finding in inspection.findings}
        self._db.executemany("INSERT INTO labels VALUES (?, ?, ?)", [(label, entry.at, row) for label in labels])
        if entry.sample:
            self._db.execute("INSERT INTO samples VALUES (?, ?)", (row, audit.storable(entry.sample)))

    def _configure(self, entry: Configured) -> None:
        """The settings last in force are remembered, so an edit made while the station was off is audited too."""
        new = audit.without_secrets(json.loads(entry.settings))
        old = self._db.execute("SELECT data FROM memos WHERE kind = 'settings' AND key = ''").fetchone()
        if old and (changes := "; ".join(audit.changes(json.loads(old[0]), new))):
            self._add(NoteEntry(entry.at, "settings", changes, entry.actor))
        self._add(MemoEntry("settings", "", entry.at, to_json(new)))

    def _setup(self, setup: BootSetup) -> int:
        if setup not in self._setups:
            fields = astuple(replace(setup, settings=to_json(audit.without_secrets(json.loads(setup.settings)))))
            digest = hashlib.sha256(json.dumps(fields).encode()).hexdigest()
            self._db.execute("INSERT OR IGNORE INTO setups VALUES (NULL, ?, ?, ?, ?, ?, ?)", (digest, *fields))
            (self._setups[setup],) = self._db.execute("SELECT id FROM setups WHERE digest = ?", (digest,)).fetchone()
        return self._setups[setup]


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=1.0, check_same_thread=False)


def mark_as_copy(db: sqlite3.Connection) -> None:
    """For a backup. Its journal may be new or of release 0.3.0, and then has no note to tell it from the original."""
    _note_epoch_file(db, -1, 0)


def _note_epoch_file(
    db: sqlite3.Connection, changed_ns: int | None, now: int, by_root: list[int] | None = None
) -> None:
    note = to_json({"changed_ns": changed_ns, "written_by_root": by_root})
    db.execute("INSERT OR REPLACE INTO memos VALUES ('epoch', '', ?, ?)", (now, note))


def _identity(file: Path) -> list[int]:
    """What a change of owner leaves as it was."""
    return [file.stat().st_ino, file.stat().st_mtime_ns]


def _changed_ns(file: Path) -> int | None:
    return file.stat().st_ctime_ns if file.exists() else None


def _last_epoch_used(journal: Path) -> int:
    """According to the files beside the journal, which restoring the journal leaves as they were."""
    epochs = [0]
    with suppress(FileNotFoundError, ValueError):
        epochs.append(int(Beside.EPOCH.of(journal).read_bytes()))
    auxiliary = Beside.ANNEX.of(journal) / schema.AUXILIARY_FILE  # Releases up to 0.3.0 wrote no epoch file.
    with suppress(sqlite3.Error), closing(schema.read_only(auxiliary)) as db:
        epochs += db.execute("SELECT coalesce(max(epoch), 0) FROM images").fetchone()
    return max(epochs)


def _real(number: float | None) -> float | None:
    """SQLite would store a NumPy float32 as a blob."""
    return None if number is None else float(number)
