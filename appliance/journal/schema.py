"""The journal's tables, the rows that a reader returns, and the rule that accounts for every id.

- A released entry of VERSIONS is never edited: a change is a new entry, so every older journal still opens.
- Times are milliseconds since 1970, UTC. They date a record and decide nothing. `items.id` gives the order of writing.
- In each boot, every id up to `settled` has a record or a gap, and no id above `reserved` has passed.
- An upgrade of the journal builds no index on an old table and rewrites no row, so it is quick however large that is.
- Only the station's writer thread writes the journal. Other processes write the auxiliary database, so none of them
  can ever hold the lock that a pass depends on.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from appliance.errors import InputError
from appliance.records import Finding, Verdict

VERSIONS = (
    """
    CREATE TABLE boots (
        epoch INTEGER PRIMARY KEY AUTOINCREMENT, station TEXT NOT NULL, kind TEXT NOT NULL, software TEXT NOT NULL,
        started INTEGER NOT NULL, reserved INTEGER NOT NULL, settled INTEGER NOT NULL, closed INTEGER NOT NULL);
    CREATE TABLE setups (
        id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE,
        model TEXT NOT NULL, checksum TEXT NOT NULL, job TEXT, settings TEXT NOT NULL);
    CREATE TABLE items (
        id INTEGER PRIMARY KEY AUTOINCREMENT, epoch INTEGER NOT NULL, item INTEGER NOT NULL, at INTEGER NOT NULL,
        tag TEXT, frame INTEGER, lot TEXT, setup INTEGER NOT NULL, verdict TEXT NOT NULL, reason TEXT NOT NULL,
        score REAL, latency_ms REAL, findings TEXT, UNIQUE (epoch, item));
    CREATE INDEX items_by_time ON items (at);
    CREATE INDEX items_by_verdict ON items (verdict, at) WHERE verdict != 'pass';
    CREATE INDEX items_by_lot ON items (lot, at) WHERE lot IS NOT NULL;
    CREATE INDEX items_by_tag ON items (tag) WHERE tag IS NOT NULL;
    CREATE TABLE labels (
        label TEXT NOT NULL, at INTEGER NOT NULL, id INTEGER NOT NULL, PRIMARY KEY (label, at, id)) WITHOUT ROWID;
    CREATE TABLE gaps (
        id INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        since INTEGER NOT NULL, until INTEGER, reason TEXT NOT NULL);
    CREATE INDEX gaps_by_id ON gaps (epoch, last);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, epoch INTEGER NOT NULL, at INTEGER NOT NULL,
        kind TEXT NOT NULL, text TEXT NOT NULL, actor TEXT NOT NULL);
    CREATE INDEX events_by_time ON events (at)
    """,
    """
    CREATE TABLE samples (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE memos (
        kind TEXT NOT NULL, key TEXT NOT NULL, at INTEGER NOT NULL, data TEXT NOT NULL, PRIMARY KEY (kind, key));
    CREATE TABLE retention (
        inherited_items INTEGER NOT NULL, inherited_gaps INTEGER NOT NULL, inherited_events INTEGER NOT NULL,
        inherited_bytes INTEGER NOT NULL, default_bytes INTEGER, pruned INTEGER NOT NULL);
    INSERT INTO retention SELECT
        (SELECT coalesce(max(id), 0) FROM items), (SELECT coalesce(max(id), 0) FROM gaps),
        (SELECT coalesce(max(id), 0) FROM events), page_count * page_size, NULL, 0
        FROM pragma_page_count, pragma_page_size
    """,
    """
    ALTER TABLE items ADD COLUMN dimensions TEXT;
    ALTER TABLE setups ADD COLUMN job_name TEXT
    """,
    "ALTER TABLE items ADD COLUMN frames TEXT",
)
STAND_INS = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE samples (id INTEGER PRIMARY KEY, name);
    CREATE TEMP TABLE memos (kind, key, at, data)
    """
"""What a reader needs of version 2, for a journal that no station has upgraded yet."""
AUXILIARY_VERSIONS = (
    """
    CREATE TABLE images (
        id INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, item INTEGER NOT NULL, at INTEGER NOT NULL,
        shelf TEXT NOT NULL, bytes INTEGER NOT NULL, verdict TEXT NOT NULL, reason TEXT NOT NULL, score REAL,
        findings TEXT, lot TEXT, job INTEGER NOT NULL, model TEXT NOT NULL, width INTEGER NOT NULL,
        height INTEGER NOT NULL, views INTEGER NOT NULL, optics TEXT NOT NULL, review TEXT, UNIQUE (epoch, item));
    CREATE INDEX images_by_shelf ON images (shelf, id, bytes, at);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, epoch INTEGER NOT NULL, at INTEGER NOT NULL,
        kind TEXT NOT NULL, text TEXT NOT NULL, actor TEXT NOT NULL);
    CREATE TABLE cursors (name TEXT PRIMARY KEY, position TEXT NOT NULL)
    """,
    """
    CREATE TABLE images_by_camera (
        id INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, item INTEGER NOT NULL, at INTEGER NOT NULL,
        shelf TEXT NOT NULL, bytes INTEGER NOT NULL, verdict TEXT NOT NULL, reason TEXT NOT NULL, score REAL,
        findings TEXT, lot TEXT, job INTEGER NOT NULL, model TEXT NOT NULL, width INTEGER NOT NULL,
        height INTEGER NOT NULL, views INTEGER NOT NULL, optics TEXT NOT NULL, review TEXT, camera TEXT NOT NULL,
        UNIQUE (epoch, item, camera));
    INSERT INTO images_by_camera SELECT *, 'main' FROM images;
    DROP TABLE images;
    ALTER TABLE images_by_camera RENAME TO images;
    CREATE INDEX images_by_shelf ON images (shelf, id, bytes, at)
    """,
)
AUXILIARY_STAND_INS = (
    "PRAGMA temp_store = MEMORY; CREATE TEMP VIEW images AS SELECT *, 'main' AS camera FROM main.images"
)
"""What a reader needs of version 2, where it may not upgrade the file."""
AUXILIARY_FILE = "annex.db"
DAY_MS = 86_400_000
PRUNED = "pruned: these records passed the journal's limit of age or size"
"""The reason of the gaps with a negative `id`."""
CRASHED = "the station ended without closing its journal; these ids were reserved, and some may have been used"


@dataclass(frozen=True, slots=True)
class Schema:
    application_id: int
    versions: tuple[str, ...]


JOURNAL = Schema(int.from_bytes(b"lsft"), VERSIONS)
AUXILIARY = Schema(int.from_bytes(b"lsfa"), AUXILIARY_VERSIONS)


@dataclass(frozen=True, slots=True)
class Span:
    """A row of `gaps`. With no `until`, it lasts until a station is next ready."""

    epoch: int
    first: int
    last: int
    since: int
    until: int | None
    reason: str


def is_id(*numbers: int) -> bool:
    """SQLite refuses a larger number, and none is stored."""
    return all(0 <= number < 1 << 63 for number in numbers)


def read_only(path: Path) -> sqlite3.Connection:
    """SQLite's readers share an index file, `-shm`. Where none exists or can be made, no station is writing either."""
    file = path.resolve()
    uri = f"{file.as_uri()}?mode=ro"
    if os.access(file.parent, os.W_OK) or Path(f"{file}-shm").exists():
        return sqlite3.connect(uri, uri=True)
    if not Path(f"{file}-wal").exists():
        return sqlite3.connect(f"{uri}&immutable=1", uri=True)
    db = sqlite3.connect(f"{uri}&vfs=unix-none", uri=True)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")  # Keeps the log's index in memory.
    return db


def version_of(db: sqlite3.Connection, path: Path, layout: Schema = JOURNAL) -> int:
    """0 for an empty file. Refuses another program's database, and a later release's."""
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != layout.application_id and tables:
        raise InputError(f"{path}: is another program's database, not a journal. Check the path.")
    if version > len(layout.versions):
        raise InputError(f"{path}: has schema version {version}, from a later release. Upgrade linesift.")
    return version


def upgrade(db: sqlite3.Connection, path: Path, layout: Schema = JOURNAL) -> None:
    version = version_of(db, path, layout)
    if not version:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # Only a new file can take it, and pruning needs it.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute(f"PRAGMA journal_size_limit = {16 << 20}")
    for number, script in enumerate(layout.versions[version:], version + 1):
        stamp = f"PRAGMA application_id = {layout.application_id}; PRAGMA user_version = {number}"
        db.executescript(f"BEGIN; {script}; {stamp}; COMMIT")


def holes(db: sqlite3.Connection, epoch: int, upto: int, reason: str) -> Iterator[Span]:
    """The runs of ids up to `upto` that have neither a record nor a gap, each timed by the records around it."""
    settled, started = db.execute("SELECT settled, started FROM boots WHERE epoch = ?", (epoch,)).fetchone()
    known = db.execute(
        "SELECT item, item FROM items WHERE epoch = :epoch AND item > :settled AND item <= :upto UNION ALL "
        "SELECT first, last FROM gaps WHERE epoch = :epoch AND last > :settled AND first <= min(last, :upto) "
        "ORDER BY 1",
        {"epoch": epoch, "settled": settled, "upto": upto},
    ).fetchall()
    for first, last in [*known, (upto + 1, upto)]:
        if first > settled + 1:
            time = "SELECT at FROM items WHERE epoch = ? AND item {} ? ORDER BY item {} LIMIT 1"
            (since,) = db.execute(time.format("<=", "DESC"), (epoch, settled)).fetchone() or (started,)
            (until,) = db.execute(time.format(">=", "ASC"), (epoch, first)).fetchone() or (None,)
            yield Span(epoch, settled + 1, first - 1, since, until, reason)
        settled = max(settled, last)


def crash_holes(db: sqlite3.Connection) -> list[Span]:
    """What the boots that were never closed may have lost."""
    boots = db.execute("SELECT epoch, reserved FROM boots WHERE NOT closed").fetchall()
    return [span for epoch, reserved in boots for span in holes(db, epoch, reserved, CRASHED)]


class Record(NamedTuple):
    """With a `sample`, the item was that part of a challenge, and no product.

    It is a tuple because an export makes millions, and a frozen dataclass takes five times as long to make.
    """

    epoch: int
    item: int
    at: datetime
    verdict: Verdict
    findings: tuple[Finding, ...]
    reason: str
    score: float | None
    latency_ms: float | None
    tag: str | None
    frame: int | None
    lot: str | None
    model: str
    checksum: str
    job: str | None
    setup: int
    sample: str | None
    job_name: str | None
    dimensions: dict[str, float]
    frames: dict[str, int] | None = None
    """The frame ids of a line's further cameras."""


class Setup(NamedTuple):
    """What a record's `setup` says of its model and job."""

    model: str
    checksum: str
    job: str | None
    job_name: str | None


class Limits(NamedTuple):
    """A dimension's tolerance. Either side may be open."""

    min_mm: float | None
    max_mm: float | None


@dataclass(frozen=True, slots=True)
class Gap:
    """Ids `first` to `last` (none, if nobody counted) and the time they went by. With no `until`, it still lasts."""

    epoch: int
    first: int
    last: int
    since: datetime
    until: datetime | None
    reason: str

    @property
    def is_pruned(self) -> bool:
        """Its items had records once."""
        return self.reason.startswith("pruned")


@dataclass(frozen=True, slots=True)
class Event:
    epoch: int
    at: datetime
    kind: str
    text: str
    actor: str


@dataclass(frozen=True, slots=True)
class Memo:
    at: datetime
    data: dict[str, Any]


def time_of(row: Any) -> datetime:
    return row.since if isinstance(row, Gap) else row.at


def to_date(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


def to_ms(date: datetime) -> int:
    return round(date.timestamp() * 1000)


def to_json(value: Any) -> str:
    """NumPy's numbers are taken too."""
    return json.dumps(value, separators=(",", ":"), default=lambda number: number.tolist())


def pack_findings(findings: Iterable[Finding]) -> str | None:
    packed = [{key: value for key, value in asdict(finding).items() if value is not None} for finding in findings]
    return to_json(packed) if packed else None


def unpack_findings(text: str | None) -> tuple[Finding, ...]:
    return tuple(_FINDINGS.raw_decode(text)[0]) if text else ()


def _finding(fields: dict[str, Any]) -> Finding:
    for key, value in fields.items():
        if type(value) is list:
            fields[key] = tuple(value)
    return Finding(**fields)


_FINDINGS = json.JSONDecoder(object_hook=_finding)
