"""A PLC and a camera written from their pages in docs/protocols alone, against a real `linesift run`."""

import json
import socket
import struct
import subprocess
import sys
import time
from collections import namedtuple
from contextlib import ExitStack, contextmanager, suppress

import pytest

from appliance.journal.reader import JournalReader
from appliance.messages import Command
from appliance.runtime.commands import Client
from appliance.sim.cartridges.parts import Cartridges
from appliance.sim.rig import free_port
from tests.waiting import wait

pytestmark = pytest.mark.slow

ENABLE, TRIGGER, RESULT_ACK, RESET, JOB_EXECUTE = 1, 2, 4, 8, 32
ONLINE, TRIGGER_ACK, RESULT_VALID, PASS, JOB_DONE, JOB_FAILED = 1, 4, 16, 32, 512, 1024
PASSED, REJECTED, FAULT = 1, 2, 3
Status = namedtuple("Status", "bits heartbeat boot offline error job trigger_id result_id verdict queued")
STATION = """
kind: line
model: cartridge
subject: cartridge
without_outline: true
jobs: {2: {model: cartridge, subject: cartridge, outline: {points_mm: [[0, 8], [20, 8]]}}}
camera: {type: socket, port: %d}
output: {type: plc, port: %d, word_order: %s}
belt: {speed_mm_s: 20, part_mm: 40, pitch_mm: 85, gate_mm: 2000, lane_mm: 2100}
journal: {reserve_mb: 4}
web: {enabled: false}
"""


class Plant:
    def __init__(self, folder, word_order):
        self.file, self.ports = folder / "line.yaml", (free_port(), free_port())
        self.file.write_text(STATION % (*self.ports, word_order))
        self.order = {"high_first": ">", "low_first": "<"}[word_order]
        self.item, self.frame, self.job, self.fired = 70_000, 0, 0, 0
        self.parts = Cartridges(seed=1, defect_share=0)

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            station = stack.enter_context(subprocess.Popen([sys.executable, "-m", "appliance", "run", self.file]))
            stack.callback(station.terminate)

            def connect(port):
                assert station.poll() is None
                with suppress(ConnectionRefusedError):
                    return socket.create_connection(("127.0.0.1", port), timeout=60)

            self.camera, self.link = (stack.enter_context(wait(lambda p=p: connect(p), 600)) for p in self.ports)
            self.camera.sendall(self.header())
            yield self.until(ONLINE)

    def header(self, frame=0, width=0, height=0, captured=0):
        return struct.pack("<4sBBHHHIQQ", b"LSF1", 1, 1, 0, width, height, frame, captured, time.monotonic_ns())

    def scan(self, bits):
        """Function 23 writes the control block and reads the status block."""
        times = (nanoseconds // 10**6 % 2**32 for nanoseconds in (self.fired, time.monotonic_ns()))
        block = struct.pack(f"{self.order}HHIII", ENABLE | bits, self.job, self.item, *times)
        request = struct.pack(">BHHHHB8H", 23, 100, 12, 0, 8, 16, *struct.unpack(f"{self.order}8H", block))
        self.link.sendall(struct.pack(">HHHB", 1, 0, len(request) + 1, 255) + request)
        words = struct.unpack(">9x12H", self.link.makefile("rb").read(33))
        return Status(*struct.unpack(f"{self.order}6HIIHH", struct.pack(f"{self.order}12H", *words)))

    def until(self, wanted, bits=0):
        return wait(lambda: (status := self.scan(bits)).bits & wanted and status)

    def inspect(self):
        self.item, self.frame = self.item + 1, self.frame + 1
        pixels = self.parts.render(self.parts.part(self.frame))
        for _ in range(10):  # Each end learns the other's clock from its quickest message.
            self.camera.sendall(self.header())
            self.scan(0)
            time.sleep(0.02)
        self.fired = time.monotonic_ns()
        assert self.until(TRIGGER_ACK, TRIGGER).trigger_id == self.item
        head = self.header(self.frame, *pixels.shape[::-1], self.fired)
        self.camera.sendall(head + pixels.tobytes() + struct.pack("<4sI", b"LEND", self.frame))
        status = self.until(RESULT_VALID)
        assert status.result_id == self.item and bool(status.bits & PASS) == (status.verdict == PASSED)
        assert not self.scan(RESULT_ACK).bits & RESULT_VALID and not self.scan(0).queued
        return status.verdict

    def change_job(self, job):
        self.job = job
        return self.until(JOB_DONE | JOB_FAILED, JOB_EXECUTE).bits & JOB_DONE and self.scan(0).job == job


@pytest.mark.parametrize("word_order", ["high_first", "low_first"])
def test_parts_job_changes_and_restarts_of_either_end(tmp_path, word_order):
    plant = Plant(tmp_path, word_order)
    with plant.running() as first:
        assert PASSED in [plant.inspect(), plant.inspect()] and plant.scan(0).error == 0
        plant.item = 0
        assert plant.inspect() != FAULT and plant.scan(0).error == 3
        assert plant.scan(RESET).error == 0
        assert not plant.change_job(7) and plant.scan(0).offline == 3 and plant.inspect() == FAULT
        assert plant.change_job(2) and plant.inspect() == REJECTED
    with plant.running() as second:
        assert second.boot != first.boot and second.job == 0
        assert plant.inspect() == FAULT and plant.scan(0).error == 2
        assert plant.change_job(2) and plant.inspect() == REJECTED


def test_a_cut_link_and_a_deleted_journal_each_end_ready_and_lose_no_record(tmp_path):
    plant = Plant(tmp_path, "high_first")
    journal = tmp_path / "journal.db"

    def fault_reason():
        status = json.loads(Client(journal).send(Command(verb="status")).text)
        return status["reason"] if status["state"] == "fault" else ""

    with plant.running():
        assert PASSED in [plant.inspect(), plant.inspect()]
        assert "the link to the PLC is down" in wait(fault_reason)
        plant.until(ONLINE)
        assert PASSED in [plant.inspect(), plant.inspect()]
        for file in (journal, *tmp_path.glob("journal.db-wal"), *tmp_path.glob("journal.db-shm")):
            file.unlink()
        wait(lambda: not plant.scan(0).bits & ONLINE and "was deleted, moved or replaced" in fault_reason())
        assert plant.inspect() == FAULT
    with JournalReader(journal) as reader:
        assert [record.item for record in reader.records()] == [1, 2, 3, 4, 5]
