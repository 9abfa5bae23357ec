"""A sidecar's process, as the station sees it.

- `feed` only appends to a bounded queue. A thread does the sending, so a slow, stuck or dead child delays nobody.
- Of the statuses only the newest is kept. A result that finds no room loses its pixels, or is dropped, and is counted.
- A child that ends, or stops reading, is started again. None outlives the station.
"""

import logging
import os
import pickle
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import ParamSpec

from pydantic import TypeAdapter

from appliance.messages import ItemResult, Notice, Report, Sidecar, Status
from appliance.process.resources import POOLS

log = logging.getLogger(__name__)

MAX_RESULTS = 4096
MAX_PIXEL_BYTES = 64 << 20
DEAF_S = 120
RESTART_S = (0.5, 30.0)
"""The first wait before a restart, and the longest."""
CLOSE_S = 2.0
P = ParamSpec("P")
REPORT = TypeAdapter(Report)


@dataclass(init=False)
class ProcessSpec:
    """`make` is called with the arguments in the child, so all of them must pickle."""

    nice: int
    make: Callable[..., Sidecar]
    arguments: tuple[object, ...]
    keywords: Mapping[str, object]

    def __init__(self, nice: int, make: Callable[P, Sidecar], *arguments: P.args, **keywords: P.kwargs) -> None:
        self.nice = nice
        self.make = make
        self.arguments = arguments
        self.keywords = keywords


class Supervisor:
    def __init__(self, name: str, spec: ProcessSpec) -> None:
        self.name = name
        self.spec = spec
        self.dropped = 0
        self.report = Report()
        self._changed = threading.Condition()
        self._status: Status | None = None
        self._results: deque[ItemResult] = deque()
        self._pixel_bytes = 0
        self._closing = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._supervise, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def feed(self, message: Status | ItemResult) -> None:
        with self._changed:
            if isinstance(message, Status):
                self._status = message
            elif len(self._results) >= MAX_RESULTS:
                self.dropped += 1
            else:
                if message.pixel_bytes and self._pixel_bytes >= MAX_PIXEL_BYTES:
                    message = message.without_pixels()
                    self.dropped = self.dropped + 1
                self._results.append(message)
                self._pixel_bytes += message.pixel_bytes
            self._changed.notify()

    def ask_to_close(self) -> None:
        """The child is given what is queued, and then ends."""
        with self._changed:
            self._closing.set()
            self._changed.notify()

    def close(self, by: float) -> None:
        self.ask_to_close()
        if self._thread.is_alive():
            self._thread.join(max(by - time.monotonic(), 0))
        if process := self._process:
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(CLOSE_S)

    def _supervise(self) -> None:
        wait_s = RESTART_S[0]
        while not self._closing.is_set():
            began = time.monotonic()
            ending = self._run()
            if self._closing.is_set():
                return
            log.warning("the %s process %s", self.name, ending)
            self.report = Report((Notice(self.name, f"the {self.name} process {ending}"),))
            wait_s = RESTART_S[0] if time.monotonic() - began > RESTART_S[1] else min(2 * wait_s, RESTART_S[1])
            self._closing.wait(wait_s)

    def _run(self) -> str:
        """One life of the child. Says how it ended."""
        try:
            process, link = self._launch()
        except OSError as error:
            return f"cannot be started: {error}"
        self._process, self.report = process, Report()
        with link:
            with suppress(OSError, EOFError, ValueError):
                link.send(self.spec)
                while (message := self._next()) is not None:
                    _send(link, message)
                    self._hear(link)
                link.send(None)
            with suppress(subprocess.TimeoutExpired):
                process.wait(CLOSE_S)
            process.kill()
            status = process.wait()
            with suppress(OSError, EOFError, ValueError):
                self._hear(link)
        if status == 2 and self.report.notices:
            return f"cannot run: {self.report.notices[0].text}"
        return f"ended with status {status}, and is started again"

    def _launch(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", DEAF_S, 0))
            env = {key: value for key, value in os.environ.items() if not key.startswith(("NOTIFY_", "WATCHDOG_"))}
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "appliance.process.sidecar_main", self.name, str(os.getpid())],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=env | dict.fromkeys(POOLS, "1"),
            )
            return process, Connection(ours.detach())

    def _next(self) -> Status | ItemResult | None:
        with self._changed:
            self._changed.wait_for(lambda: self._status or self._results or self._closing.is_set())
            if status := self._status:
                self._status = None
                return status
            if not self._results:
                return None
            self._pixel_bytes -= self._results[0].pixel_bytes
            return self._results.popleft()

    def _hear(self, link: Connection) -> None:
        """JSON and no pickle, so that a child which faces the network cannot run code beside a kiosk's images."""
        while link.poll():
            self.report = REPORT.validate_json(link.recv_bytes(1 << 16))


def _send(link: Connection, message: Status | ItemResult) -> None:
    """Pixels go out of band: straight from their array to the socket, with the GIL released."""
    buffers: list[pickle.PickleBuffer] = []
    link.send((pickle.dumps(message, 5, buffer_callback=buffers.append), len(buffers)))
    for buffer in buffers:
        link.send_bytes(buffer.raw())
