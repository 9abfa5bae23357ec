"""Real child processes, whose sidecar notes in a file what it is given."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from appliance.messages import ItemResult, Status
from appliance.process import supervisor as module
from appliance.process.supervisor import ProcessSpec, Supervisor
from appliance.records import InspectionResult, Result, Verdict
from tests.waiting import wait

COMPANION = """
import os, signal
from appliance.messages import Report, ItemResult
from appliance.errors import InputError

class Noter:
    def __init__(self, path):
        if not path.parent.exists():
            raise InputError("no such folder")
        self.file = path.open("a", buffering=1)

    def take(self, news):
        if isinstance(news, ItemResult):
            print(news.result.item, None if news.pixels is None else news.pixels.sum(), file=self.file)

    def report(self):
        blocked = len(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
        return Report(gauges={"pid": os.getpid(), "nice": os.nice(0), "blocked": blocked})

    def close(self):
        print("closed", file=self.file)
"""
PARENT = """
import pathlib, signal, time, noter
from appliance.messages import Status
from appliance.process.supervisor import ProcessSpec, Supervisor
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
child = Supervisor("noter", ProcessSpec(10, noter.Noter, pathlib.Path("notes")))
child.start()
while not child.report.gauges:
    child.feed(Status("line"))
    time.sleep(0.05)
print(int(child.report.gauges["pid"]), int(child.report.gauges["blocked"]), flush=True)
time.sleep(600)
"""


def seen(item, pixels=None):
    return ItemResult(1, Result(item, InspectionResult(Verdict.PASS)), 0.0, pixels=pixels)


def pid_of(child):
    return int(wait(lambda: child.feed(Status("line")) or child.report.gauges.get("pid")))


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "noter.py").write_text(COMPANION)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    children = []

    def start(path):
        children.append(Supervisor("noter", ProcessSpec(7, __import__("noter").Noter, path)))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.close(0)


def test_a_stuck_child_loses_pixels_and_then_results_and_a_dead_one_is_replaced(start, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_RESULTS", 50)
    monkeypatch.setattr(module, "MAX_PIXEL_BYTES", 8 << 20)
    monkeypatch.setattr(module, "CLOSE_S", 60)
    child, frame = start(tmp_path / "notes"), np.ones((2048, 2048), np.uint8)
    first = pid_of(child)
    assert child.report.gauges["nice"] >= 7
    os.kill(first, signal.SIGSTOP)
    for item in range(100):
        child.feed(seen(item, frame))
    assert 97 <= child.dropped <= 98
    os.kill(first, signal.SIGKILL)
    wait(lambda: pid_of(child) != first)
    wait(lambda: "49 None" in (tmp_path / "notes").read_text())
    child.feed(seen(100, frame[::2]))
    child.close(time.monotonic() + 60)
    assert (tmp_path / "notes").read_text().splitlines()[-2:] == [f"100 {frame.size // 2}", "closed"]


def test_a_child_that_cannot_run_says_why(start, tmp_path):
    child = start(tmp_path / "missing" / "notes")
    (notice,) = wait(lambda: child.feed(Status("line")) or [n for n in child.report.notices if n.topic == "noter"])
    assert notice.text == "the noter process cannot run: no such folder"


def test_a_child_takes_signals_and_even_a_stuck_one_dies_with_its_station(start, tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        try:
            pid, blocked = map(int, parent.stdout.readline().split())
            os.kill(pid, signal.SIGSTOP)
        finally:
            parent.kill()

    def gone():
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    assert not blocked and wait(gone)
