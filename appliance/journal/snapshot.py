"""Copies of a journal's databases for a backup, taken while a station may be writing them."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple
from pathlib import Path

from appliance.errors import InputError
from appliance.journal import schema
from appliance.journal.disk import Beside
from appliance.journal.image_store import LOOSE, ImageStore
from appliance.journal.store import mark_as_copy

LEFT_OUT = "pruned: these records were left out of the backup that this station was restored from"


def bytes_needed(journal: Path) -> int:
    """For a backup with records: the kept images, and the journal twice, as it is copied before it is packed."""
    with ImageStore(journal) as store:
        (images,) = store.db.execute("SELECT coalesce(sum(bytes), 0) FROM images").fetchone()
    return images + (2 * journal.stat().st_size if journal.exists() else 0)


def copy_journal(journal: Path, copy: Path, records: bool) -> None:
    """Without `records` it has only what a start needs: the epochs, and memos such as alarms and drift baselines."""
    with _opened(copy, journal) as db:
        if records and journal.exists():
            with closing(schema.read_only(journal)) as source:
                source.backup(db)
        schema.upgrade(db, journal)
        with db:
            if not records and journal.exists():
                with closing(schema.read_only(journal)) as source:
                    _copy_state(source, db, schema.version_of(source, journal))
            mark_as_copy(db)


def copy_images(journal: Path, copy: Path, take: Callable[[Path], None]) -> None:
    """Copies the auxiliary database, and gives `take` each image's files. One that is pruned meanwhile is left out."""
    auxiliary = Beside.ANNEX.of(journal) / schema.AUXILIARY_FILE
    with ImageStore(journal) as store, _opened(copy, auxiliary) as db:
        store.db.backup(db)
        schema.upgrade(db, auxiliary, schema.AUXILIARY)
        kept = db.execute("SELECT id, epoch, item, views, camera FROM images WHERE shelf != ?", (LOOSE,)).fetchall()
        with db:
            for row, *which in kept:
                frame, views = store.files(*which)
                try:
                    for file in (frame, *views):
                        take(file)
                except FileNotFoundError:
                    db.execute("UPDATE images SET shelf = ? WHERE id = ?", (LOOSE, row))


def require_sound(journal: Path) -> None:
    """For a journal that came out of a backup."""
    if not journal.is_file():
        raise InputError(f"{journal}: is missing.")
    auxiliary = Beside.ANNEX.of(journal) / schema.AUXILIARY_FILE
    for path, layout in ((journal, schema.JOURNAL), (auxiliary, schema.AUXILIARY)):
        if path.exists():
            with _opened(path, path) as db:
                if not schema.version_of(db, path, layout) or db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    raise InputError(f"{path}: is damaged.")


@contextmanager
def _opened(path: Path, named: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as db:
            yield db
    except sqlite3.Error as error:
        raise InputError(f"{named}: {error}.") from None


def _copy_state(source: sqlite3.Connection, db: sqlite3.Connection, version: int) -> None:
    """The records count as pruned, so that a baggage station does not judge their files again."""
    if not version:
        return
    source.execute("BEGIN")
    boots = source.execute(
        "SELECT epoch, station, kind, software, started, reserved, reserved, 1 FROM boots"
    ).fetchall()
    db.executemany("INSERT INTO boots VALUES (?, ?, ?, ?, ?, ?, ?, ?)", boots)
    if version > 1:
        db.executemany("INSERT INTO memos VALUES (?, ?, ?, ?)", source.execute("SELECT * FROM memos"))
    lane = "SELECT * FROM events WHERE kind IN ('ready', 'lane clear') ORDER BY id DESC LIMIT 1"
    db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", source.execute(lane))
    (rows,) = source.execute("SELECT coalesce(max(id), 0) FROM items").fetchone()
    db.execute("INSERT INTO sqlite_sequence VALUES ('items', ?)", (rows,))
    db.execute("UPDATE retention SET pruned = ?", (rows,))
    for place, (epoch, _, _, _, started, *_) in enumerate(boots, 1):
        query = "SELECT item, at FROM items WHERE epoch = ? ORDER BY item DESC LIMIT 1"
        if last := source.execute(query, (epoch,)).fetchone():
            span = schema.Span(epoch, 1, last[0], started, last[1], LEFT_OUT)
            db.execute("INSERT INTO gaps VALUES (?, ?, ?, ?, ?, ?, ?)", (-place, *astuple(span)))
