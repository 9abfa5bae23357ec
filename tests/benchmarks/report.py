"""Times `linesift report` on a lot of a million gauged parts, of which 5% are rejects."""

import argparse
import json
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from appliance.journal import schema

LIMITS = {"body": (9.55, 9.70), "length": (27.9, 28.1), "rim": (9.50, 9.60), "ovality": (None, 0.03)}
MEANS, SIGMAS = (9.64, 28.0, 9.55, 0.012), (0.008, 0.02, 0.01, 0.003)
DEFECTS = ("dent", "stain", "scratch")


def rows(items, start):
    rng = np.random.default_rng(0)
    values = rng.normal(MEANS, SIGMAS, (items, len(MEANS)))
    values[:, 0] += np.linspace(0, 0.04, items)  # The tool wears.
    for n, (measured, chance) in enumerate(zip(values.round(4).tolist(), rng.random(items).tolist(), strict=True)):
        verdict, reason, label, score = "pass", "", None, 0.4 * chance**8
        if chance < 0.002:
            verdict, reason, score = "fault", f"the verdict came {round(chance * 1e5)} ms late", None
        elif chance < 0.05:
            label = DEFECTS[(chance > 0.03) + (chance > 0.045)]
            verdict, reason, score = "reject", f"{label} at {n % 2800 / 100} mm", 1 - 9 * chance
        elif measured[0] > LIMITS["body"][1]:
            verdict, reason, label = "reject", f"body at {measured[0]} mm", "body"
        findings = label and json.dumps([{"label": label, "score": score}])
        dimensions = json.dumps(dict(zip(LIMITS, measured, strict=True)))
        yield n + 1, start + n * 33, verdict, reason, score, findings, dimensions


def build(path, items):
    start = schema.to_ms(datetime.now(UTC)) - 33 * items
    settings = {"dimensions": {name: {"min_mm": low, "max_mm": high} for name, (low, high) in LIMITS.items()}}
    with closing(sqlite3.connect(path)) as db, db:
        schema.upgrade(db, path)
        db.execute("INSERT INTO boots VALUES (1, 'cell-1', 'line', '', ?, ?, ?, 1)", (start, items, items))
        db.execute("INSERT INTO setups VALUES (1, '', 'cartridge', 'c0ffee', '0', ?, NULL)", (json.dumps(settings),))
        db.executemany(
            "INSERT INTO items (item, at, verdict, reason, score, findings, dimensions, epoch, lot, setup) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, 1, 'A', 1)",
            rows(items, start),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="built if it is missing; 250 MB")
    parser.add_argument("--items", type=int, default=1_000_000)
    options = parser.parse_args()
    if not options.journal.exists():
        build(options.journal, options.items)
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        report = ["report", options.journal, "--lot", "A", "--out", f"{folder}/report.html"]
        subprocess.run([sys.executable, "-m", "appliance", *report], check=True)
        seconds = time.monotonic() - began
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss >> 10} MB")


if __name__ == "__main__":
    main()
