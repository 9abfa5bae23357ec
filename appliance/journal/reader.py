"""Searches a journal, beside a running station or after it. Nothing here writes, or holds the writer up.

Long answers are read a page at a time. One long read would keep the station's write-ahead log growing until it ended.
"""

import heapq
import json
import sqlite3
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import astuple, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from appliance.errors import InputError
from appliance.journal import disk, schema
from appliance.journal.audit import storable, without_secrets
from appliance.journal.disk import Beside
from appliance.journal.schema import Event, Gap, Limits, Memo, Record, Setup, time_of, to_date, to_ms, unpack_findings
from appliance.journal.search import EVERYTHING, Search, count_query, plan, when, where
from appliance.records import OTHER, Verdict, cause_classes

__all__ = ["EVERYTHING", "Event", "Gap", "JournalReader", "Limits", "Memo", "Record", "Search", "Setup"]

PAGE = 5000
_VERDICTS = {verdict.value: verdict for verdict in Verdict}
_RECORD = (
    "epoch, item, items.at, verdict, findings, reason, score, latency_ms, tag, frame, lot, "
    "model, checksum, job, setup, samples.name"
)
_NO_SAMPLE = "items.id NOT IN (SELECT id FROM samples)"
_SINCE_VERSION = {"job_name": 3, "dimensions": 3, "frames": 4}
_JOINS = " CROSS JOIN setups ON setups.id = setup LEFT JOIN samples ON samples.id = items.id"
_GAP = "epoch, first, last, since, until, reason"


class JournalReader:
    """With `timeout_s`, a query that still runs that long after opening is ended, as an InputError."""

    def __init__(self, path: Path, timeout_s: float | None = None):
        self.path = path
        if not path.is_file():
            raise InputError(
                f"{path}: there is no such journal. Check the path; a station creates it when it first runs."
            )
        try:
            self._db = schema.read_only(path)
            if not (version := schema.version_of(self._db, path)):
                raise InputError(f"{path}: is empty. Check the path.")
            self._db.create_function("unexplained", 2, _unexplained, deterministic=True)
            if version == 1:
                self._db.executescript(schema.STAND_INS)
            self._version = version
            self._columns = ", ".join([_RECORD, *map(self._if_present, _SINCE_VERSION)])
        except sqlite3.Error as error:
            raise self._unreadable(error) from None
        if timeout_s is not None:
            deadline = time.monotonic() + timeout_s
            self._db.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.Error):
            raise self._unreadable(error) from None

    def records(self, search: Search = EVERYTHING, last: int | None = None) -> Iterator[Record]:
        """Oldest first; only the newest `last` of them, if that is given."""
        way = plan(self._narrowed(search))
        terms = way.terms | ({"samples.id IS NULL": ()} if search.of_product else {})
        rows = self._in_order(self._db, self._columns, way.source + _JOINS, terms, (way.key, way.id), last)
        return map(_record, rows)

    def accounts(self, search: Search = EVERYTHING, last: int | None = None) -> Iterator[Record | Gap]:
        """Records and gaps together. Nothing is known of a gap's items, so a search by what items were has none."""
        gaps = [] if search.of_product or search.tag or search.samples else self.gaps(search)
        rows: Any = self.records(search, last)
        if last is not None and len(rows := list(rows)) == last:
            gaps = [gap for gap in gaps if gap.until is None or gap.until >= rows[0].at]
        return heapq.merge(rows, gaps, key=time_of)

    def record(self, epoch: int, item: int) -> Record | None:
        query = f"SELECT {self._columns} FROM items{_JOINS} WHERE epoch = ? AND item = ?"
        row = self._db.execute(query, (epoch, item)).fetchone() if schema.is_id(epoch, item) else None
        return row and _record(row)

    def counts(self, search: Search = EVERYTHING) -> dict[str, int]:
        """Product by verdict, or a challenge's samples if the search asks for those."""
        search = self._narrowed(search)
        counts = dict.fromkeys((verdict.value for verdict in Verdict), 0)
        self._db.execute("SAVEPOINT one_moment")
        for verdict in (Verdict.REJECT, Verdict.FAULT):
            if search.verdict in (None, Verdict.PASS, verdict):
                counts[verdict] = self._count(replace(search, verdict=verdict))
        if search.verdict in (None, Verdict.PASS):
            counts[Verdict.PASS] = self._count(replace(search, verdict=None)) - sum(counts.values())
        self._db.execute("RELEASE one_moment")
        return {verdict: n if search.verdict in (None, verdict) else 0 for verdict, n in counts.items()}

    def classes(self, search: Search = EVERYTHING) -> dict[str, int]:
        """How much product had a finding of each class, the commonest first."""
        search = self._narrowed(search)
        labels = self._distinct("labels", "label") if search.label is None else [search.label]
        counts = {label: self._count(replace(search, label=label)) for label in labels}
        return {label: n for label, n in sorted(counts.items(), key=lambda pair: -pair[1]) if n}

    def causes(self, search: Search = EVERYTHING) -> Counter[str]:
        """How much product was rejected for each class. Rejects with the same reason have the same causes."""
        way = plan(replace(self._narrowed(search), verdict=Verdict.REJECT))
        clause, values = where(way.terms | {_NO_SAMPLE: ()})
        alike = "reason, CASE reason WHEN '' THEN findings END"
        query = f"SELECT reason, findings, count(*) FROM {way.source}{clause} GROUP BY {alike}"
        counts: Counter[str] = Counter()
        for reason, findings, items in self._db.execute(query, values).fetchall():
            counts.update(dict.fromkeys(cause_classes(reason, unpack_findings(findings)), items))
        return counts

    def fault_reasons(self, search: Search = EVERYTHING) -> Counter[str]:
        """How much product faulted for each reason."""
        way = plan(replace(self._narrowed(search), verdict=Verdict.FAULT))
        clause, values = where(way.terms | {_NO_SAMPLE: ()})
        return Counter(dict(self._db.execute(f"SELECT reason, count(*) FROM {way.source}{clause} GROUP BY 1", values)))

    def measurements(self, search: Search = EVERYTHING) -> Iterator[tuple[int, str, float | None, int, str | None]]:
        """The product's `at`, verdict, score, setup and dimensions as stored, which is much faster than `records`."""
        way = plan(self._narrowed(search))
        columns = f"items.at, verdict, score, setup, {self._if_present('dimensions')}"
        return self._in_order(self._db, columns, way.source, way.terms | {_NO_SAMPLE: ()}, (way.key, way.id), None)

    def lots(self) -> list[str]:
        """The one that ran last comes first."""
        ends = {lot: self.lot_times(lot)[1] or to_date(0) for lot in self._distinct("items", "lot")}
        return sorted(ends, key=ends.__getitem__, reverse=True)

    def lot_times(self, lot: str) -> tuple[datetime | None, datetime | None]:
        """The times of the lot's first and last records."""
        ends = "SELECT (SELECT min(at) FROM items WHERE lot = :lot), (SELECT max(at) FROM items WHERE lot = :lot)"
        first, last = self._db.execute(ends, {"lot": storable(lot)}).fetchone()
        return (None, None) if first is None else (to_date(first), to_date(last))

    def last_change(self, epoch: int) -> datetime | None:
        """When the lot or the job last changed in this epoch, or else when it began."""
        query = "SELECT epoch, at FROM events WHERE kind IN ('lot', 'job') OR epoch < ? ORDER BY id DESC LIMIT 1"
        changed = self._db.execute(query, (epoch,)).fetchone()
        if changed and changed[0] == epoch:
            return to_date(changed[1])
        started = self._db.execute("SELECT started FROM boots WHERE epoch = ?", (epoch,)).fetchone()
        return started and to_date(started[0])

    def progress(self) -> tuple[int, int]:
        """A value that changes with each record or event that is written."""
        return self._db.execute("SELECT (SELECT max(id) FROM items), (SELECT max(id) FROM events)").fetchone()

    def gaps(self, search: Search = EVERYTHING) -> list[Gap]:
        """Gaps that overlap the search's time, epoch and lot, with those of a crash that no restart has written yet."""
        since, until = (date and to_ms(date) for date in (search.since, search.until))
        clause, values = where({"since < ?": until, "coalesce(until >= ?, true)": since, "epoch = ?": search.epoch})
        rows = self._db.execute(f"SELECT {_GAP} FROM gaps{clause}", values).fetchall()
        for hole in [] if self.in_use() else schema.crash_holes(self._db):
            one = f"WITH hole ({_GAP}) AS (VALUES (?, ?, ?, ?, ?, ?)) SELECT * FROM hole{clause}"
            rows += self._db.execute(one, [*astuple(hole), *values]).fetchall()
        gaps = sorted(map(_gap, rows), key=lambda gap: gap.since)
        return [gap for gap in gaps if search.lot is None or self._lot_of(gap) == storable(search.lot)]

    def events(
        self, search: Search = EVERYTHING, last: int | None = None, text: str | None = None, kinds: tuple[str, ...] = ()
    ) -> Iterator[Event]:
        """From the journal and the auxiliary database. `text` must occur in the kind, text or actor."""
        terms = when(search, "+at") | {"instr(lower(kind || ' ' || text || ' ' || actor), lower(?))": text}
        terms[f"kind IN ({', '.join('?' * len(kinds))})"] = kinds or None

        def read(db: sqlite3.Connection) -> Iterator[Event]:
            rows = self._in_order(db, "epoch, at, kind, text, actor", "events", terms, ("id", "id"), last)
            return (Event(epoch, to_date(at), *rest) for epoch, at, *rest in rows)

        others = []
        if (auxiliary := Beside.ANNEX.of(self.path) / schema.AUXILIARY_FILE).exists():
            with closing(schema.read_only(auxiliary)) as db:
                others = list(read(db)) if schema.version_of(db, auxiliary, schema.AUXILIARY) else []
        events = heapq.merge(read(self._db), others, key=lambda event: event.at)
        return iter(events if last is None else list(events)[-last:])

    def memo(self, kind: str, key: str) -> Memo | None:
        row = self._db.execute("SELECT at, data FROM memos WHERE kind = ? AND key = ?", (kind, key)).fetchone()
        return row and Memo(to_date(row[0]), json.loads(row[1]))

    def has(self, tag: str, frame: int) -> bool:
        """Whether a record has this external id and frame."""
        return bool(self._db.execute("SELECT 1 FROM items WHERE tag = ? AND frame = ?", (tag, frame)).fetchone())

    def last_event(self, *kinds: str) -> str | None:
        """Which of these kinds of event came last."""
        query = f"SELECT kind FROM events WHERE kind IN ({', '.join('?' * len(kinds))}) ORDER BY id DESC LIMIT 1"
        return (self._db.execute(query, kinds).fetchone() or (None,))[0]

    def settings(self, setup: int) -> dict[str, Any]:
        """The station file that was in force for the records with this `setup`."""
        row = self._db.execute("SELECT settings FROM setups WHERE id = ?", (setup,)).fetchone()
        if row is None:
            raise InputError(f"{self.path}: has no setup {setup}. Take the number from a record's 'setup'.")
        return without_secrets(json.loads(row[0]))

    def setup(self, setup: int) -> Setup:
        query = f"SELECT model, checksum, job, {self._if_present('job_name')} FROM setups WHERE id = ?"
        return Setup._make(self._db.execute(query, (setup,)).fetchone())

    def limits(self, setup: int) -> dict[str, Limits]:
        """The dimensions that the records with this `setup` were held to, in the station file's order."""
        job, text = self._db.execute("SELECT job, settings FROM setups WHERE id = ?", (setup,)).fetchone()
        settings = json.loads(text)
        return {
            name: Limits(each.get("min_mm"), each.get("max_mm"))
            for camera in (settings, *settings.get("cameras", {}).values())
            for name, each in camera.get("jobs", {}).get(job, camera).get("dimensions", {}).items()
        }

    def dimension_names(self) -> list[str]:
        """Of every job that has a record, in the order in which they first came."""
        setups = self._db.execute("SELECT id FROM setups ORDER BY id").fetchall()
        return list(dict.fromkeys(name for (setup,) in setups for name in self.limits(setup)))

    def job_number(self, job: str) -> int:
        """From its number, or from the name under which it was last recorded."""
        if job.isdecimal() and len(job) < 10:
            return int(job)
        query = "SELECT job FROM setups WHERE job_name = ? ORDER BY id DESC LIMIT 1"
        named = self._db.execute(query, (storable(job),)).fetchone() if self._version >= 3 else None
        if not named:
            raise InputError(f"{self.path}: has no record of a job named '{job}'. Check the name, or give its number.")
        return int(named[0])

    def settings_ever_named(self, text: str) -> bool:
        """Whether `text` is in the settings of any record, or in an audited change of settings."""
        query = (
            "SELECT 1 FROM setups WHERE instr(settings, :text) UNION ALL "
            "SELECT 1 FROM events WHERE kind = 'settings' AND instr(text, :text) LIMIT 1"
        )
        return self._db.execute(query, {"text": text}).fetchone() is not None

    def kind(self) -> str:
        """The kind of the station that last ran."""
        return (self._db.execute("SELECT kind FROM boots ORDER BY epoch DESC LIMIT 1").fetchone() or ("",))[0]

    def station(self) -> str:
        """Its name, which may be blank."""
        return (self._db.execute("SELECT station FROM boots ORDER BY epoch DESC LIMIT 1").fetchone() or ("",))[0]

    def in_use(self) -> bool:
        """Whether a station has the journal open."""
        return disk.is_locked(self.path)

    def records_after(self, row: int, most: int) -> list[tuple[int, Record]]:
        """In the order of writing, each with its number in that order."""
        query = f"SELECT items.id, {self._columns} FROM items{_JOINS} WHERE items.id > ? ORDER BY items.id LIMIT ?"
        return [(row, _record(rest)) for row, *rest in self._db.execute(query, (row, most)).fetchall()]

    def gaps_after(self, row: int, most: int) -> list[tuple[int, Gap]]:
        """As `records_after`, without the gaps over pruned records."""
        query = f"SELECT id, {_GAP} FROM gaps WHERE id > max(?, 0) ORDER BY id LIMIT ?"
        return [(row, _gap(rest)) for row, *rest in self._db.execute(query, (row, most)).fetchall()]

    def pruned(self) -> int:
        """The highest number of any record that was pruned."""
        return self._db.execute("SELECT pruned FROM retention").fetchone()[0]

    def before_this_boot(self) -> tuple[int, int, int]:
        """The latest epoch, and the numbers that its records and its gaps come after."""
        (epoch,) = self._db.execute("SELECT max(epoch) FROM boots").fetchone()
        first = "(SELECT min(id) - 1 FROM {} WHERE epoch = :epoch AND +id > 0)"
        return self._db.execute(
            f"SELECT :epoch, coalesce({first.format('items')}, (SELECT seq FROM sqlite_sequence WHERE name = 'items'), "
            f"0), coalesce({first.format('gaps')}, (SELECT max(id) FROM gaps), 0)",
            {"epoch": epoch},
        ).fetchone()

    def _if_present(self, column: str) -> str:
        return column if self._version >= _SINCE_VERSION[column] else "NULL"

    def _count(self, search: Search) -> int:
        """Counting in an index and subtracting the samples beats reading each row."""
        boot = None if search.epoch is None else (self._first_id(search.epoch), self._first_id(search.epoch + 1))
        found, samples = (count_query(each, boot) for each in (search, replace(search, samples=True)))
        if search.samples:
            return self._db.execute(*found).fetchone()[0]
        return self._db.execute(f"SELECT ({found[0]}) - ({samples[0]})", found[1] + samples[1]).fetchone()[0]

    def _first_id(self, epoch: int) -> int:
        """The first row of this boot or a later one. Boots follow each other in the order of writing."""
        (last,) = self._db.execute("SELECT coalesce(max(id), 0) FROM items").fetchone()
        query = "SELECT coalesce((SELECT epoch FROM items WHERE id >= ? ORDER BY id LIMIT 1), 0)"
        return bisect_left(range(last + 1), epoch, key=lambda row: self._db.execute(query, (row,)).fetchone()[0])

    def _narrowed(self, search: Search) -> Search:
        """Limits a search to its lot's times, since the indexes of verdicts and classes hold times and no lot."""
        if search.lot is None:
            return search
        first, last = self.lot_times(search.lot)
        since = first or to_date(0)
        until = to_date(to_ms(last or since) + 1)
        return replace(search, since=max(since, search.since or since), until=min(until, search.until or until))

    def _lot_of(self, gap: Gap) -> str | None:
        """The lot of the record before the gap, or of the one after it if there is none or the lot has changed."""
        earlier = "SELECT lot, at FROM items WHERE epoch = ? AND item < ? ORDER BY item DESC LIMIT 1"
        later = "SELECT lot FROM items WHERE (epoch, item) > (?, ?) ORDER BY epoch, item LIMIT 1"
        change = "SELECT 1 FROM events WHERE kind = 'lot' AND at > ? AND at <= ?"
        before = self._db.execute(earlier, (gap.epoch, gap.first)).fetchone()
        if before and not self._db.execute(change, (before[1], to_ms(gap.since))).fetchone():
            return before[0]
        return (self._db.execute(later, (gap.epoch, gap.last)).fetchone() or (None,))[0]

    def _distinct(self, table: str, column: str) -> Iterator[str]:
        """One step down the column's index for each value, where DISTINCT would read it all."""
        query = f"SELECT min({column}) FROM {table} WHERE {column} > ?"
        value = ""
        while (value := self._db.execute(query, (value,)).fetchone()[0]) is not None:
            yield value

    @staticmethod
    def _in_order(
        db: sqlite3.Connection, columns: str, source: str, terms: dict[str, Any], by: tuple[str, str], last: int | None
    ) -> Iterator[Any]:
        key, row = by
        way = "ASC" if last is None else "DESC"
        while True:
            clause, values = where(terms)
            query = f"SELECT {key}, {row}, {columns} FROM {source}{clause} ORDER BY {key} {way}, {row} {way} LIMIT ?"
            rows = db.execute(query, [*values, PAGE if last is None else last]).fetchall()
            yield from (each[2:] for each in (rows if last is None else reversed(rows)))
            if last is not None or len(rows) < PAGE:
                return
            terms = terms | {f"{key} >= ?": rows[-1][0], f"({key} > ? OR {row} > ?)": rows[-1][:2]}

    def _unreadable(self, error: sqlite3.Error) -> InputError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            return InputError(f"{self.path}: the search took too long. Narrow it to a shorter time.")
        return InputError(f"{self.path}: {error}. Name a journal or its station file, and check that you may read it.")


def _unexplained(reason: str, findings: str | None) -> bool:
    return cause_classes(reason, unpack_findings(findings)) == {OTHER}


def _record(row: Any) -> Record:
    epoch, item, at, verdict, findings = row[:5]
    dimensions = json.loads(row[-2]) if row[-2] else {}
    head = (epoch, item, to_date(at), _VERDICTS[verdict], unpack_findings(findings))
    return Record._make((*head, *row[5:-2], dimensions, row[-1] and json.loads(row[-1])))


def _gap(row: Any) -> Gap:
    epoch, first, last, since, until, reason = row
    return Gap(epoch, first, last, to_date(since), until and to_date(until), reason)
