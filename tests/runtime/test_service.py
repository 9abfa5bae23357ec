import logging
import os
import signal
import socket
import subprocess
import sys

import pytest

from appliance.journal.reader import JournalReader
from appliance.process import logs

STATION = """
import contextlib, queue, resource, sys, time
from appliance.runtime.settings import Sections
from appliance.process import resources
from appliance.runtime import service

def run(config, shell):
    shell.on_stop(lambda: print("safe", resource.getrlimit(resource.RLIMIT_CORE), flush=True))
    shell.on_stop(lambda: 1 / (sys.argv[1] != "bad-safeguard"))
    shell.ready()
    match sys.argv[1]:
        case "thread":
            shell.spawn("worker", lambda: 1 / 0)
        case "loop":
            1 / 0
        case "hung":
            service.GRACE_S = 1
            time.sleep(1000)
    while not shell.stopping.is_set():
        with contextlib.suppress(queue.Empty):
            queue.SimpleQueue().get(timeout=1e-4)

resources.forbid_core_dumps()
sys.exit(service.serve(Sections(kind="line", journal={"reserve_mb": 1}), run, None))
"""


@pytest.mark.parametrize(
    ("how", "number", "status"),
    [
        ("calm", signal.SIGTERM, 0),
        ("calm", signal.SIGINT, 0),
        ("hung", signal.SIGTERM, 1),
        ("bad-safeguard", signal.SIGTERM, 1),
        ("thread", None, 1),
        ("loop", None, 1),
    ],
)
def test_however_a_station_ends_its_outputs_are_made_safe_once(tmp_path, how, number, status):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(120)
        env = os.environ | {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode()}
        station = subprocess.Popen([sys.executable, "-c", STATION, how], cwd=tmp_path, env=env, stdout=subprocess.PIPE)
        try:
            assert manager.recv(100) == b"READY=1"
            if number:
                station.send_signal(number)
            assert station.communicate(timeout=120)[0] == b"safe (0, 0)\n"
        finally:
            station.kill()
    assert station.returncode == status
    with JournalReader(tmp_path / "journal.db") as reader:
        assert len(reader.gaps()) == status


def test_a_repeating_fault_is_logged_once_and_then_counted():
    now = 0.0
    fold = logs.Fold(lambda: now)

    def shown(text, *values):
        record = logging.makeLogRecord({"msg": text, "args": values})
        return fold.filter(record) and record.getMessage()

    assert [shown("item %d is dark", item) for item in (8, 9, 10)] == ["item 8 is dark", False, False]
    assert shown("item 11 is torn")
    now += logs.QUIET_S
    assert shown("item %d is dark", 12) == "item 12 is dark (and 2 more like it)"


def test_one_budget_reaches_every_thread_pool(tmp_path, linesift):
    (tmp_path / "s.yaml").write_text(linesift("init", "baggage").stdout + "threads: 1\n")
    code = (
        "import pathlib; from appliance.stations.table import load_for_service;"
        "load_for_service(pathlib.Path('s.yaml')); import cv2, numba, os;"
        "print(cv2.getNumThreads(), numba.config.NUMBA_NUM_THREADS, len(os.listdir('/proc/self/task')))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() == [b"1"] * 3


def test_memory_that_a_backlog_took_is_given_back():
    code = (
        "from appliance.process.resources import return_free_memory as trim;"
        "held = lambda: int(open('/proc/self/statm').read().split()[1]);"
        "rows = [b'x' * (40_000 + n) for n in range(1600)]; del rows[:-1];"
        "before = held(); trim(); print(before - held())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) * os.sysconf("SC_PAGESIZE") > 32 << 20
