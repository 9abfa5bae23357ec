import logging
import os
import subprocess
import sys

from appliance.process import logs

WRITER = """
import logging, sys
from appliance.process import logs
with logs.logging_to_stderr():
    log = logging.getLogger("appliance")
    log.info("ready")
    log.error("two\\n<0>lines")
    for _ in range(int(sys.argv[1])):
        log.critical("x" * 1000)
    print("done", flush=True)
"""


class Log:
    def __init__(self):
        self.now, self.lines = 0.0, []
        self._fold = logs.Fold(lambda: self.now)

    def __call__(self, text, level=logging.WARNING):
        record = logging.makeLogRecord({"msg": text, "levelno": level})
        if self._fold.filter(record):
            self.lines.append(record.getMessage())


def test_a_fault_that_lasts_a_day_takes_about_a_hundred_lines_and_all_are_counted():
    log = Log()
    for log.now in range(0, 86_400, 2):
        log(f"item {log.now} is dark")
    assert len(log.lines) < 110
    assert log.lines[1] == "item 30 is dark (and 14 more like it)"
    assert log.lines[-1].endswith("(and 449 more like it)")
    log.lines.clear()
    for log.now in (100_000, 100_031):
        log("item 1 is dark")
    assert len(log.lines) == 2


def test_messages_that_all_differ_cannot_flood_it_or_hide_a_crash():
    log = Log()
    for number in range(36_000):
        log.now = number / 10
        log("cannot read " + "".join(chr(97 + int(digit)) for digit in str(number)))
    assert 400 < len(log.lines) < 500 and log.lines[-1].endswith("(99 other messages were left out)")
    log("the loop crashed", logging.CRITICAL)
    assert log.lines[-1] == "the loop crashed"


def test_lines_carry_priorities_only_on_the_stream_that_journald_named(tmp_path):
    def written(stream_of):
        with open(tmp_path / "log", "w") as file:
            stream = os.stat(stream_of)
            named = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
            subprocess.run([sys.executable, "-c", WRITER, "0"], stderr=file, env=named, check=True)
        return (tmp_path / "log").read_text().splitlines()

    assert written(tmp_path / "log") == ["<6>ready", "<3>two", "<3><0>lines"]
    assert written(tmp_path)[0].endswith(" INFO ready")


def test_a_reader_that_stalls_holds_nothing_up():
    with subprocess.Popen([sys.executable, "-c", WRITER, "5000"], stdout=-1, stderr=-1) as child:
        assert child.stdout.readline() == b"done\n"
        assert child.stderr.read().count(b"\n") < 2 * logs.QUEUED_LINES


def test_journald_takes_a_refused_start_for_trouble(tmp_path):
    (tmp_path / "station.yaml").write_text("kind: [broken")
    with open(tmp_path / "log", "w") as file:
        stream = os.fstat(file.fileno())
        named = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        run = [sys.executable, "-m", "appliance", "run", tmp_path / "station.yaml"]
        assert subprocess.run(run, stderr=file, env=named).returncode == 2
    assert (tmp_path / "log").read_text().startswith(f"<2>{tmp_path}/station.yaml:1: ")
