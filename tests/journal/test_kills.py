"""SIGKILL at random moments: while the journal is created, upgraded, opened, written and pruned."""

import random
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from appliance.journal.reader import JournalReader
from appliance.journal.schema import PRUNED

# A warm parent forks each writer. Half are killed so many ms after the fork, and half after so many items.
WRITERS = """
import itertools, os, signal, sys, time
from importlib.metadata import version
from appliance.journal import writer
from appliance.journal.settings import JournalSettings
from appliance.records import Finding, InspectionResult, Result, Verdict
version("linesift")
writer.PRUNE_EVERY_S, writer.PRUNE_SHARE = 0.002, 0.5
settings = JournalSettings(path=sys.argv[1], reserve_mb=1, max_mb=1)
dent = InspectionResult(Verdict.REJECT, "dent " * 40, (Finding("dent", 0.9),))
for line in sys.stdin.read().splitlines():
    items, delay = line.split()
    heard, told = os.pipe()
    if not (child := os.fork()):
        journal = writer.Journal(settings, "", "line", "{}")
        for item in itertools.count(1):
            while journal.fault_reason(item):
                time.sleep(0.001)
            os.write(told, b"%7d %7d\\n" % (journal.epoch, item))
            journal.record(Result(item, InspectionResult(Verdict.PASS) if item % 3 else dent))
            time.sleep(0.001 * (item % 16 == 0))
    os.close(told)
    with open(heard) as passed:
        lines = list(itertools.islice(passed, int(items)))
        time.sleep(float(delay))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        print(*(lines + passed.readlines())[-1:], end="")
"""


@pytest.mark.parametrize(("kills", "upgraded"), [(6, True), pytest.param(200, False, marks=pytest.mark.slow)])
def test_every_id_has_a_record_or_a_gap_whenever_the_writer_dies(path, start, covered, kills, upgraded):
    if upgraded:
        sqlite3.connect(path).executescript((Path(__file__).parent / "version-1.sql").read_text()).connection.close()
    chance = random.Random(0)
    plan = "".join(f"{kill % 2 * chance.randint(1, 700)} {chance.uniform(0, 0.03)}\n" for kill in range(kills))
    done = subprocess.run([sys.executable, "-c", WRITERS, path], input=plan, capture_output=True, text=True)
    assert not done.stderr and not done.returncode
    highest = dict(map(int, line.split()) for line in done.stdout.splitlines())
    assert len(highest) >= kills // 2
    start().close()
    assert sqlite3.connect(path).execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    for epoch, item in highest.items():
        assert covered(epoch)[:item] == list(range(1, item + 1))
    with JournalReader(path) as reader:
        assert kills < 200 or any(gap.reason == PRUNED for gap in reader.gaps())
