"""Times the status page's queries on a journal of ten million items, and a station's calls while it is pruned."""

import argparse
import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import numpy as np

from appliance.journal import schema
from appliance.journal.formats import csv_lines
from appliance.journal.reader import JournalReader, Search
from appliance.journal.schema import to_ms
from appliance.journal.settings import JournalSettings
from appliance.journal.writer import Journal
from appliance.learn.report import table
from appliance.records import InspectionResult, Result, Verdict

A_MINUTE = 1800
A_BOOT = 4_000_000
A_LOT = 300_000
FINDING = (
    '[{"label":"%s","score":0.9,"box":[410.5,220.5,452.5,260.5],"views":[0],"zone":"body",'
    '"height_mm":%d,"angle_deg":%d,"size_mm":0.8}]'
)
ITEMS = f"""
    WITH RECURSIVE count (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM count WHERE n + 1 < :items),
    parts AS (SELECT n, iif(n % 20 = 7, iif(n % 3, 'dent', 'stain'), NULL) AS label, n % 500 = 1 AS dark FROM count)
    INSERT INTO items SELECT
        n + 1, n / {A_BOOT} + 1, n % {A_BOOT} + 1, :start + n * 60000 / {A_MINUTE}, n % {A_BOOT}, n % 65535 + 1,
        'L' || (n / {A_LOT}), 1, iif(dark, 'fault', iif(label IS NULL, 'pass', 'reject')),
        iif(dark, 'the frame is dark', coalesce(label, '')), iif(label IS NULL, 0.02, 0.9), 20.5 + n % 17,
        iif(label IS NULL, NULL, printf('{FINDING}', label, n % 37, n % 359))
    FROM parts
"""


def build(path, items):
    """As version 1 wrote it: 5% rejects, 0.2% faults, and the last item now."""
    path.parent.mkdir(parents=True, exist_ok=True)
    start = to_ms(datetime.now(UTC)) - items * 60_000 // A_MINUTE
    draft = path.with_suffix(".part")
    draft.unlink(missing_ok=True)
    with closing(sqlite3.connect(draft)) as db:
        schema.upgrade(db, draft, schema.Schema(schema.JOURNAL.application_id, schema.VERSIONS[:1]))
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -400000")
        db.execute("INSERT INTO setups VALUES (1, '', 'cartridge', 'abc', '0', '{}')")
        db.execute(ITEMS, {"items": items, "start": start})
        db.executescript(
            "INSERT INTO labels SELECT reason, at, id FROM items WHERE verdict = 'reject' AND verdict != 'pass';"
            "INSERT INTO boots SELECT epoch, '', 'line', '0.1.0', 0, max(item), max(item), 1 FROM items GROUP BY epoch;"
            "PRAGMA journal_mode = WAL"
        )
    draft.rename(path)


def seconds(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def queries(path):
    with JournalReader(path) as reader:
        (newest,) = reader.records(last=1)
    shift = {"since": newest.at - timedelta(hours=8)}
    old = {"since": newest.at - timedelta(hours=56), "until": newest.at - timedelta(hours=48)}

    def summary(**terms):
        search = Search(**terms)
        return lambda reader: (reader.counts(search), reader.classes(search), reader.gaps(search))

    def rows(last, **terms):
        return lambda reader: list(reader.accounts(Search(**terms), last))

    page = (summary(**shift), rows(50), rows(2000, verdict=Verdict.REJECT, **shift), JournalReader.lots)
    for name, query in {
        "the page: a shift's counts, classes and gaps, 50 items, 2,000 rejects, the lots": lambda reader: [
            part(reader) for part in page
        ],
        "counts and classes of a shift two days ago": summary(**old),
        "every reject of that shift": rows(None, verdict=Verdict.REJECT, **old),
        "every stain of that shift": rows(None, label="stain", **old),
        "counts and classes of a lot": summary(lot="L3"),
        "the last 50 faults of a lot": rows(50, lot="L3", verdict=Verdict.FAULT),
        "counts and classes of a boot": summary(epoch=1),
        "counts and classes of everything": summary(),
        "an item by its tag": rows(None, tag="123456"),
        "100,000 items as CSV": lambda reader: list(islice(csv_lines(reader.accounts()), 100_000)),
    }.items():
        with JournalReader(path) as reader:
            yield name, f"{seconds(lambda: query(reader)):.3f} s"  # noqa: B023


def station(journal, duration_s, first):
    """An inspection loop's part: how late each verdict is, from when it was due to when the journal has let it go."""
    late, refused, began = [], 0, time.monotonic()
    for count in range(round(duration_s * A_MINUTE / 60)):
        due = began + count * 60 / A_MINUTE
        time.sleep(max(0, due - time.monotonic()))
        refused += journal.fault_reason(first + count) is not None
        journal.record(Result(first + count, InspectionResult(Verdict.PASS)))
        late.append(1000 * (time.monotonic() - due))
    return "p50 {:.2f}, p99 {:.2f}, max {:.2f} ms".format(*np.percentile(late, (50, 99, 100))) + f"; {refused} refused"


def pruning(path, duration_s):
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        settings = JournalSettings(path=shutil.copy(path, folder))
        with open(settings.path) as copy:
            os.fsync(copy)
        began = time.monotonic()
        journal = Journal(settings, "", "line", "{}")
        yield "opening it, with the upgrade from version 1", f"{time.monotonic() - began:.3f} s"
        yield "a verdict's delay, nothing to prune", station(journal, duration_s, 1)
        journal.retain(settings.model_copy(update={"max_mb": 100}))
        yield "a verdict's delay, while pruning", station(journal, duration_s, round(duration_s * A_MINUTE / 60) + 1)
        journal.close()
        with JournalReader(settings.path) as reader:
            yield "records pruned meanwhile", f"{reader.pruned():,}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="built if it is missing; 1.5 GB, and as much again for a copy")
    parser.add_argument("--items", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=25, help="of each run of the station; 0 only builds")
    options = parser.parse_args()
    if not options.journal.exists():
        build(options.journal, options.items)
    if options.seconds:
        print(table([("what", "time"), *queries(options.journal), *pruning(options.journal, options.seconds)]))


if __name__ == "__main__":
    main()
