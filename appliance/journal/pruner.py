"""Retention of records, by age and size.

- It runs on the writer's thread, a small step at a time. From another process it would hold SQLite's one write lock,
  and a low-priority process that is descheduled with that lock would turn passes into faults.
- The transaction that deletes records also writes a gap over their ids. Such gaps join up, to about one a boot.
- What version 1 stored was promised to stay. Only a limit that the user wrote reaches it, never a default.
- A boot's `ready` stays, as its row in `boots` does. It tells the next start that bags may be on the belt.
- No default depends on the wall clock, so a wrong clock deletes nothing unless an age was asked for.
"""

import json
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from itertools import takewhile

from appliance.journal.schema import DAY_MS, PRUNED, Span
from appliance.journal.settings import JournalSettings

STEP = 500
DEFAULT_MB = range(64, 20_001)
"""The default size is a quarter of the most disk space that was ever seen free, within these bounds."""
NEWEST = 1000
"""Records that stay whatever the size, since their items may still be on the belt."""
LEAST_EVENTS = 10_000
BYTES_AN_EVENT = 2560
"""The audit trail outlives the records, and takes about a tenth of the size before its oldest lines go."""
_ROWS = "SELECT id, epoch, item, at, findings FROM items WHERE "
Row = tuple[int, int, int, int, str | None]


def step(db: sqlite3.Connection, settings: JournalSettings, now: int) -> bool:
    """Prunes a little, and says whether there may be more."""
    with db:
        limit, spared_items, spared_gaps, spared_events = _limit(db, settings)
        page, pages, free = (_pragma(db, name) for name in ("page_size", "page_count", "freelist_count"))
        rows: list[Row] = []
        if settings.keep_days:
            cutoff = now - round(settings.keep_days * DAY_MS)
            rows = db.execute(_ROWS + "at < ? ORDER BY at LIMIT ?", (cutoff, STEP)).fetchall()
        if over := not rows and (pages - free) * page > limit:
            query = _ROWS + "id > ? AND id <= (SELECT id FROM items ORDER BY id DESC LIMIT 1 OFFSET ?)"
            rows = db.execute(f"{query} ORDER BY id LIMIT ?", (spared_items, NEWEST, STEP)).fetchall()
        if rows:
            forget(db, rows)
            db.execute("UPDATE retention SET pruned = max(pruned, ?)", (max(row[0] for row in rows),))
            spans = [Span(epoch, item, item, at, at, PRUNED) for _, epoch, item, at, _ in rows]
            _cover(db, spans)
        gaps = _fold_gaps(db, spared_items, spared_gaps, crowded=over and not rows)
        events = db.execute(
            "DELETE FROM events WHERE id IN (SELECT id FROM events "
            "WHERE id > ? AND id <= (SELECT max(id) FROM events) - ? AND (kind, text) != ('ready', '') LIMIT ?)",
            (spared_events, max(LEAST_EVENTS, limit // BYTES_AN_EVENT), STEP),
        ).rowcount
    # New records reuse freed pages. The file gives them back only when it is well over its size, as after a new limit.
    if shrink := pages * page > limit * 1.02 and free > 0 and _pragma(db, "auto_vacuum") > 0:
        db.executescript("PRAGMA incremental_vacuum(64)")
        if _pragma(db, "page_count") * page <= limit * 1.02:  # A quiet station would reach no checkpoint for hours.
            _pragma(db, "wal_checkpoint(PASSIVE)")
    return bool(rows or gaps or events or shrink)


def forget(db: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """Deletes records with all that hangs on them."""
    labels = [(found["label"], at, row) for row, _, _, at, findings in rows for found in json.loads(findings or "[]")]
    db.executemany("DELETE FROM labels WHERE label = ? AND at = ? AND id = ?", labels)
    ids = json.dumps([row[0] for row in rows])
    for table in ("items", "samples"):
        db.execute(f"DELETE FROM {table} WHERE id IN (SELECT value FROM json_each(?))", (ids,))


def forget_item(db: sqlite3.Connection, epoch: int, item: int) -> None:
    if rows := db.execute(_ROWS + "epoch = ? AND item = ?", (epoch, item)).fetchall():
        forget(db, rows)


def _limit(db: sqlite3.Connection, settings: JournalSettings) -> tuple[int, int, int, int]:
    """The size in bytes, and the ids of items, gaps and events up to which it does not reach."""
    if settings.max_mb:
        return settings.max_mb << 20, 0, 0, 0
    query = "SELECT default_bytes, inherited_bytes, inherited_items, inherited_gaps, inherited_events FROM retention"
    default, inherited, items, gaps, events = db.execute(query).fetchone()
    quarter_mb = shutil.disk_usage(settings.path).free // 4 >> 20
    allowed = min(max(quarter_mb, DEFAULT_MB[0]), DEFAULT_MB[-1]) << 20
    if allowed > (default or 0):  # It never shrinks, or another program that fills the disk would cost us records.
        default = allowed
        db.execute("UPDATE retention SET default_bytes = ?", (default,))
    return default + inherited, items, gaps, events


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def _fold_gaps(db: sqlite3.Connection, spared_items: int, spared: int, crowded: bool) -> int:
    """Gaps as old as the pruned records are pruned too. The newest stays, so that its number is not used again.

    A link that flaps writes gaps and no records. So a journal that is `crowded` with no record to lose loses those.
    """
    (before,) = db.execute(
        "SELECT min(max(until), coalesce((SELECT at FROM items WHERE id > ? ORDER BY id LIMIT 1), max(until))) "
        "FROM gaps WHERE id < 0",
        (spared_items,),
    ).fetchone()
    if before is None and not crowded:
        return 0
    rows = db.execute(
        "SELECT id, epoch, first, last, since, until FROM gaps "
        "WHERE id > ? AND id <= (SELECT id FROM gaps ORDER BY id DESC LIMIT 1 OFFSET ?) ORDER BY id LIMIT ?",
        (spared, NEWEST if crowded else 1, STEP // 5),
    ).fetchall()
    old = list(takewhile(lambda row: row[5] is not None and (crowded or row[5] <= before), rows))
    db.executemany("DELETE FROM gaps WHERE id = ?", [row[:1] for row in old])
    _cover(db, [Span(epoch, first, last, since, until, PRUNED) for _, epoch, first, last, since, until in old])
    return len(old)


def _joined(spans: Iterable[Span]) -> Iterator[Span]:
    run = None
    for span in sorted((span for span in spans if span.first <= span.last), key=lambda span: (span.epoch, span.first)):
        if run and run.epoch == span.epoch and span.first <= run.last + 1:
            since = min(run.since, span.since)
            until = max(run.until or 0, span.until or 0)
            run = Span(run.epoch, run.first, max(run.last, span.last), since, until, PRUNED)
        else:
            yield from [run] if run else []
            run = span
    yield from [run] if run else []


def _cover(db: sqlite3.Connection, spans: Iterable[Span]) -> None:
    take = (
        "DELETE FROM gaps WHERE id < 0 AND +epoch = ? AND first <= ? AND last >= ? RETURNING first, last, since, until"
    )
    put = "INSERT INTO gaps VALUES (min(coalesce((SELECT min(id) FROM gaps), 0), 0) - 1, ?, ?, ?, ?, ?, ?)"
    for span in _joined(spans):
        touching = db.execute(take, (span.epoch, span.last + 1, span.first - 1)).fetchall()
        (whole,) = _joined([span, *(replace(span, first=a, last=b, since=c, until=d) for a, b, c, d in touching)])
        db.execute(put, astuple(whole))
