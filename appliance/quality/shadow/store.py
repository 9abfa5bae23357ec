"""What a candidate bundle made of the live one's items. It is kept beside the journal, whose writer it never holds up.

- Size is bounded whatever the candidate does: agreements are only counted, and only the newest disagreements are kept.
- Items are counted by their numbers, up to the journal's last, and not by what reached the candidate. So a candidate
  that is slow, hung or dead shows as items not judged.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from appliance.errors import InputError
from appliance.journal.disk import Beside
from appliance.journal.reader import JournalReader, Search
from appliance.journal.schema import read_only
from appliance.records import MAIN_CAMERA, InspectionResult, Verdict
from appliance.settings import ModelName, Settings

SHADOW_TEXT = """
# shadow:               # a candidate judges the same items and acts on none; `linesift shadow FILE` compares the two
#   model: models/next
"""
MAX_DISAGREEMENTS = 10_000
MAX_FINDINGS = 20
MAX_RUNS = 1_000
_TABLES = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
    CREATE TABLE IF NOT EXISTS runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, candidate TEXT, checksum TEXT, live TEXT, live_checksum TEXT, job INTEGER,
        epoch INTEGER, first INTEGER, last INTEGER, left_out INTEGER, since TEXT, until TEXT);
    CREATE TABLE IF NOT EXISTS pairs (
        run INTEGER REFERENCES runs ON DELETE CASCADE, live TEXT, shadow TEXT, items INTEGER,
        PRIMARY KEY (run, live, shadow));
    CREATE TABLE IF NOT EXISTS disagreements (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER, epoch INTEGER, item INTEGER, live TEXT, shadow TEXT);
"""


class ShadowSettings(Settings):
    """The candidate takes the place of the `model` of this `job` and `camera`. All else is as the job has it."""

    model: ModelName = Field(min_length=1)
    job: int = Field(0, ge=0)
    camera: str = MAIN_CAMERA
    keep: int = Field(200, ge=0, le=MAX_DISAGREEMENTS, description="pictures of the newest disagreements")


@dataclass(frozen=True, slots=True)
class BundlePair:
    """A candidate beside a live bundle. With no live bundle, its name is empty."""

    candidate: str
    checksum: str
    live: str
    live_checksum: str
    job: int


@dataclass(frozen=True, slots=True)
class Disagreement:
    """`live` and `shadow` are results as JSON objects."""

    epoch: int
    item: int
    live: dict[str, Any]
    shadow: dict[str, Any]
    picture: Path | None


@dataclass(frozen=True, slots=True)
class ShadowReport(BundlePair):
    """`pairs` counts the judged items by the live verdict, then by the candidate's."""

    since: str
    items: int
    judged: int
    not_judged: int
    disagreements: int
    pairs: dict[str, dict[str, int]]
    latest: tuple[Disagreement, ...]


def disagree(has_live: bool, live: str, shadow: str) -> bool:
    """With no live bundle to compare with, what is worth a look is what the candidate would not pass."""
    return shadow != (live if has_live else Verdict.PASS)


class ShadowStore:
    """The writer. Use it from one thread at a time."""

    def __init__(self, journal: Path, keep: int) -> None:
        self._folder = Beside.SHADOW.of(journal)
        self._keep = keep
        self._folder.mkdir(exist_ok=True)
        self._db = sqlite3.connect(self._folder / "shadow.db", check_same_thread=False)
        self._db.executescript(_TABLES)
        self._pairing: BundlePair | None = None
        self._run = 0
        self._pictures = sorted(self._folder.glob("*.jpg"))

    def see(self, pairing: BundlePair, epoch: int, item: int) -> None:
        """An item of the candidate's job has had its live verdict."""
        with self._db as db:
            if pairing != self._pairing:
                values = (*asdict(pairing).values(), epoch, item, item, _now())
                self._run = db.execute("INSERT INTO runs VALUES (NULL,?,?,?,?,?,?,?,?,0,?,NULL)", values).lastrowid or 0
                db.execute("DELETE FROM runs WHERE id <= ?", (self._run - MAX_RUNS,))
            db.execute("UPDATE runs SET first = min(first, ?1), last = max(last, ?1) WHERE id = ?2", (item, self._run))
        self._pairing = pairing

    def leave_out(self, item: int) -> None:
        """A challenge sample, or an item of another job."""
        with self._db as db:
            db.execute("UPDATE runs SET last = max(last, ?), left_out = left_out + 1 WHERE id = ?", (item, self._run))

    def compare(
        self,
        epoch: int,
        item: int,
        live: InspectionResult,
        shadow: InspectionResult,
        draw: Callable[[Path], object] | None = None,
    ) -> None:
        """Follows `see`. `draw` writes the item's picture."""
        assert self._pairing is not None
        with self._db as db:
            count = "INSERT INTO pairs VALUES (?,?,?,1) ON CONFLICT DO UPDATE SET items = items + 1"
            db.execute(count, (self._run, live.verdict, shadow.verdict))
            if not disagree(bool(self._pairing.live), live.verdict, shadow.verdict):
                return
            values = (self._run, epoch, item, _json(live), _json(shadow))
            number = db.execute("INSERT INTO disagreements VALUES (NULL,?,?,?,?,?)", values).lastrowid or 0
            db.execute("DELETE FROM disagreements WHERE id <= ?", (number - MAX_DISAGREEMENTS,))
        if draw is not None and self._keep:
            self._pictures.append(_picture(self._folder, number, epoch, item))
            draw(self._pictures[-1])
        while len(self._pictures) > self._keep:
            self._pictures.pop(0).unlink(missing_ok=True)

    def close(self) -> None:
        with closing(self._db), self._db as db:
            db.execute("UPDATE runs SET until = ? WHERE id = ?", (_now(), self._run))


def pairings(journal: Path) -> list[BundlePair]:
    """Every candidate that has run, with the live bundle that it ran beside. The newest is last."""
    with _reading(journal) as db:
        columns = "candidate, checksum, live, live_checksum, job"
        rows = db.execute(f"SELECT {columns} FROM runs GROUP BY {columns} ORDER BY max(id)") if db else ()
        return [BundlePair(*row) for row in rows]


def report(journal: Path, pairing: BundlePair | None = None, last: int = 20) -> ShadowReport | None:
    """Of the newest pairing unless one is given, over all its runs, with its `last` disagreements."""
    pairing = pairing or next(reversed(pairings(journal)), None)
    with _reading(journal) as db:
        if pairing is None or db is None:
            return None
        names = asdict(pairing)
        its = "(SELECT id FROM runs WHERE " + " AND ".join(f"{name} = :{name}" for name in names) + ")"
        runs = db.execute(
            "SELECT epoch, first, last, left_out, since, until, "
            f"(SELECT min(first) FROM runs WHERE epoch = r.epoch AND id > r.id) FROM runs r WHERE id IN {its}",
            names,
        ).fetchall()
        pairs = {str(live): dict.fromkeys(map(str, Verdict), 0) for live in Verdict}
        for live, shadow, count in db.execute(f"SELECT live, shadow, items FROM pairs WHERE run IN {its}", names):
            pairs[live][shadow] += count
        query = f"SELECT id, epoch, item, live, shadow FROM disagreements WHERE run IN {its} ORDER BY id DESC"
        rows = db.execute(query + " LIMIT :last", names | {"last": last}).fetchall()
    items = 0
    with JournalReader(journal) as reader:
        for epoch, first, seen, left_out, _, until, taken_over in runs:
            end = _last_item(reader, epoch, until)
            end = end if taken_over is None else min(end, taken_over - 1)
            items += max(seen, end) - first + 1 - left_out
    latest = []
    for number, epoch, item, live, shadow in reversed(rows):
        picture = _picture(Beside.SHADOW.of(journal), number, epoch, item)
        kept = picture if picture.exists() else None
        latest.append(Disagreement(epoch, item, json.loads(live), json.loads(shadow), kept))
    counts = [(live, shadow, count) for live, row in pairs.items() for shadow, count in row.items()]
    judged = sum(count for *_, count in counts)
    return ShadowReport(
        **names,
        since=runs[0][4],
        items=max(items, judged),
        judged=judged,
        not_judged=max(items - judged, 0),
        disagreements=sum(count for live, shadow, count in counts if disagree(bool(pairing.live), live, shadow)),
        pairs=pairs,
        latest=tuple(latest),
    )


@contextmanager
def _reading(journal: Path) -> Iterator[sqlite3.Connection | None]:
    path = Beside.SHADOW.of(journal).resolve() / "shadow.db"
    if not path.exists():
        yield None
        return
    try:
        with closing(read_only(path)) as db:
            db.execute("BEGIN")
            yield db if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'disagreements'").fetchone() else None
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}. Check its permissions, or delete its folder to start afresh.") from None


def _last_item(reader: JournalReader, epoch: int, until: str | None) -> int:
    search = Search(epoch=epoch, until=datetime.fromisoformat(until) if until else None)
    return max((record.item for record in reader.records(search, last=1)), default=0)


def _picture(folder: Path, number: int, epoch: int, item: int) -> Path:
    return folder / f"{number:09}-item-{epoch}-{item}.jpg"


def _json(inspection: InspectionResult) -> str:
    fields = asdict(inspection)
    return json.dumps(fields | {"findings": fields["findings"][:MAX_FINDINGS]}, default=float)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
