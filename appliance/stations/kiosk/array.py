"""The link to a mmWave array controller, over TCP.

- A scan is whole only if every row of both panels came once, in order, from where the station file says that it is
  taken, and the controller then said so. Anything else ends it with a reason.
- Only rows that pass that check are kept, and only for the scan in hand, so memory is one scan at most.
- Every row that arrives is checked against earlier ones, even a row of a scan that was called off.
- Nothing that the kiosk's loop calls here waits for the network.
"""

import hashlib
import logging
import queue
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypedDict

import numpy as np
from pydantic import Field

from appliance.imaging.scan import Aperture
from appliance.settings import Settings
from firmware_io import array_protocol as wire

log = logging.getLogger(__name__)

PANELS = 2
RETRY_S = 0.2
BUFFER_BYTES = 4 << 20
FREQUENCY_TOLERANCE_HZ = 1e6
SLOTS = 65
"""The rows of 64 scans are remembered, and those of the scan in hand."""
FROZEN = "frozen: the controller sent the very same echo twice. Restart it"
CAUSES = {
    wire.Code.BUSY: "the array controller is busy",
    wire.Code.GANTRY: "the gantry stalled",
    wire.Code.PANEL: "a panel failed",
    wire.Code.DATA_LOST: "lost packets between the panels and their controller",
}


class ArraySettings(Settings):
    host: str
    port: int = Field(default=5700, ge=1, le=65535)
    silence_s: float = Field(default=2.0, gt=0, le=60)
    tolerance_mm: float = Field(default=0.5, gt=0, le=5)


class StoredRows(TypedDict):
    number: int
    digests: list[str]


class ScanError(Exception):
    """Why a scan proves nothing."""


class Reception:
    """One scan. The link's thread gives it messages, and one other thread iterates over its rows."""

    def __init__(self, scan: int, aperture: Aperture, tolerance_mm: float, simulated: bool, now: float) -> None:
        self.scan = scan
        self.simulated = simulated
        self.heard = now
        """When its latest message came, or it began."""
        self.over = False
        self._aperture = aperture
        self._tolerance_mm = tolerance_mm
        self._due = [0] * PANELS
        self._rows: queue.SimpleQueue[wire.Row | None] = queue.SimpleQueue()
        self._failure: str | None = None

    def __iter__(self) -> Iterator[wire.Row]:
        """Waits for each row. Ends when the scan is proven whole, and raises ScanError as soon as it cannot be."""
        while (row := self._rows.get()) is not None and self._failure is None:
            yield row
        if self._failure is not None:
            raise ScanError(self._failure)

    def fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self.over = True
        with suppress(queue.Empty):
            while True:
                self._rows.get_nowait()
        self._rows.put(None)

    def take(self, message: wire.Row | wire.Done | wire.Failure, now: float, repeated: bool = False) -> None:
        if message.scan != self.scan or self.over:
            return
        self.heard = now
        if reason := self._fault_reason(message) or (FROZEN if repeated else None):
            self.fail(reason)
        elif isinstance(message, wire.Row):
            self._due[message.panel] += 1
            self._rows.put(message)
        else:
            self.over = True
            self._rows.put(None)

    def _fault_reason(self, message: wire.Row | wire.Done | wire.Failure) -> str | None:
        rows, channels, frequencies = self._aperture.shape
        if isinstance(message, wire.Failure):
            cause = next((text for code, text in CAUSES.items() if code == message.code), "the scan failed")
            return f"{cause}: the controller says '{message.text}'"
        if isinstance(message, wire.Done):
            if self._due == [rows] * PANELS and message.rows_sent == rows * PANELS:
                return None
            return f"lost packets or a dead panel: of {rows} rows, front and back sent {self._due}"
        if message.panel >= PANELS or message.row >= rows or message.samples.shape[:2] != (channels, frequencies):
            return f"the controller sent {message}, which does not fit its own greeting"
        if message.row != self._due[message.panel]:
            return (
                f"lost packets: panel {message.panel} sent row {message.row} where {self._due[message.panel]} was due"
            )
        planned = self._aperture.tx_m[message.row], self._aperture.rx_m[message.row]
        off_mm = 1000 * np.abs(np.subtract((message.tx_m, message.rx_m), planned)).max()
        if not off_mm <= self._tolerance_mm:
            return (
                f"row {message.row} was taken {off_mm:.1f} mm from its place: the gantry stalled or slipped, "
                "or 'scanner' describes another machine"
            )
        return None


def mismatch(hello: wire.Hello, aperture: Aperture) -> str | None:
    """How a controller differs from the scanner that was planned for."""
    theirs = (hello.panels, hello.rows, hello.channels, hello.frequencies)
    ours = (PANELS, *aperture.shape)
    if theirs != ours:
        return f"its panels, rows, channels and frequencies are {theirs}, and 'scanner' has {ours}"
    band = hello.first_hz + hello.step_hz * np.array([0, hello.frequencies - 1])
    if not np.abs(band - aperture.freq_hz[[0, -1]]).max() <= FREQUENCY_TOLERANCE_HZ:
        return f"it sweeps {band / 1e9} GHz, and 'scanner' has {aperture.freq_hz[[0, -1]] / 1e9}"
    return None


class SeenRows:
    """Noise makes every row differ, so one that came before is an old buffer. Only an 8-byte digest of each is kept.

    The digests are in batches of one scan's size. `load` and `store` keep them through a restart, in a ring of slots.
    """

    def __init__(
        self,
        aperture: Aperture,
        load: Callable[[str], StoredRows | None],
        store: Callable[[str, StoredRows], None],
    ) -> None:
        self._batch_size = PANELS * aperture.shape[0]
        self._store = store
        stored = sorted(filter(None, (load(str(slot)) for slot in range(SLOTS))), key=lambda each: each["number"])
        self._batches = deque([set(each["digests"]) for each in stored] or [set()], maxlen=SLOTS)
        self._number = stored[-1]["number"] if stored else 0
        self._unsaved = False

    def is_repeat(self, row: wire.Row) -> bool:
        """Also remembers the row. A silent row is left to the checks that name a dead panel."""
        digest = hashlib.sha1(row.samples.tobytes(), usedforsecurity=False).hexdigest()[:16]
        if any(digest in batch for batch in self._batches):
            return bool(row.samples.any())
        if len(self._batches[-1]) >= self._batch_size:
            self.save()
            self._batches.append(set())
            self._number += 1
        self._batches[-1].add(digest)
        self._unsaved = True
        return False

    def save(self) -> None:
        if self._unsaved:
            self._unsaved = False
            self._store(str(self._number % SLOTS), {"number": self._number, "digests": list(self._batches[-1])})


class ArraySession:
    """The kiosk's end of the protocol, with no socket and no clock. `fault_reason` says why no scan can start.

    Without `seen`, repeated echoes are accepted. That is for recording a phantom, which gets no verdict.
    """

    def __init__(self, settings: ArraySettings, aperture: Aperture, seen: SeenRows | None = None) -> None:
        self._settings = settings
        self._aperture = aperture
        self._seen = seen
        self.name = f"the array controller at {settings.host}:{settings.port}"
        self.fault_reason: str | None = f"{self.name} has not answered yet"
        self.simulated = False
        self._write: Callable[[bytes], int] | None = None
        self._decoder = wire.Decoder()
        self._connected_at = 0.0
        self._reception: Reception | None = None
        self._scans = 0

    def start(self, now: float) -> Reception:
        self.abort()
        self._scans += 1
        reception = Reception(self._scans, self._aperture, self._settings.tolerance_mm, self.simulated, now)
        self._reception = reception
        if (fault_reason := self.fault_reason) or not self._send(wire.Start(reception.scan)):
            reception.fail(fault_reason or f"{self.name} takes no commands")
        return reception

    def abort(self) -> None:
        """Forget the scan in hand. Telling a controller to stop a scan that it has finished does no harm."""
        reception = self._reception
        self._reception = None
        if reception is not None:
            reception.fail("the scan was called off")
            self._send(wire.Abort(reception.scan))

    def connected(self, write: Callable[[bytes], int], now: float) -> None:
        self._write, self._decoder, self._connected_at = write, wire.Decoder(), now

    def lost(self, fault_reason: str) -> None:
        self.fault_reason = fault_reason
        self._write = None
        self.save_seen()
        if (reception := self._reception) is not None and not reception.over:
            reception.fail(fault_reason)

    def received(self, data: bytes | memoryview, now: float) -> None:
        """Raises ProtocolError, after which the connection must be dropped. So does `silent`."""
        for message in self._decoder.feed(data):
            self._hear(message, now)

    def silent(self, now: float) -> None:
        """Nothing was there to be read at `now`."""
        self.save_seen()
        silence_s = self._settings.silence_s
        scan = self._reception
        if self.fault_reason is not None and now - self._connected_at > silence_s:
            raise wire.ProtocolError("it sends no greeting")
        if scan is not None and not scan.over and now - scan.heard > silence_s:
            scan.fail(f"no echo for {silence_s:g} s: the gantry stalled, or its controller hangs")

    def save_seen(self) -> None:
        """Called at a scan's end and whenever the rows stop, so that a crash loses only those of a scan in progress."""
        if self._seen is not None:
            self._seen.save()

    def _send(self, message: wire.Message) -> bool:
        write = self._write
        data = wire.encode(message)
        try:
            return write is not None and self.fault_reason is None and write(data) == len(data)
        except OSError:
            return False

    def _hear(self, message: wire.Message, now: float) -> None:
        greeted = self.fault_reason is None
        if isinstance(message, wire.Hello) and not greeted:
            if difference := mismatch(message, self._aperture):
                raise wire.ProtocolError(difference)
            self.simulated = message.simulated
            self.fault_reason = None
            log.info("%s is %s", self.name, "simulated" if message.simulated else "connected")
            return
        if not isinstance(message, wire.Row | wire.Done | wire.Failure) or not greeted:
            raise wire.ProtocolError(f"it sent {type(message).__name__} out of turn")
        repeated = False
        if not isinstance(message, wire.Row):
            self.save_seen()
        elif self._seen is not None:
            repeated = self._seen.is_repeat(message)
        if (reception := self._reception) is not None:
            reception.take(message, now, repeated)


class ArrayLink(ArraySession):
    """A session on a TCP connection. Run `serve` on a thread of its own."""

    def __init__(self, settings: ArraySettings, aperture: Aperture, seen: SeenRows | None = None) -> None:
        super().__init__(settings, aperture, seen)
        self._closed = threading.Event()

    def close(self) -> None:
        self.abort()
        self.save_seen()
        self._closed.set()

    def serve(self) -> None:
        while not self._closed.is_set():
            try:
                with socket.create_connection(
                    (self._settings.host, self._settings.port), self._settings.silence_s
                ) as link:
                    self._listen(link)
            except (OSError, UnicodeError) as error:
                self.lost(f"{self.name} is out of reach ({error}): check its power, cable and address")
            except wire.ProtocolError as error:
                self.lost(f"{self.name} is not understood: {error}")
            self._closed.wait(RETRY_S)

    def _listen(self, link: socket.socket) -> None:
        link.setblocking(False)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            link.setsockopt(socket.IPPROTO_TCP, option, 2)
        self.connected(link.send, time.monotonic())
        buffer = memoryview(bytearray(BUFFER_BYTES))
        while not self._closed.is_set():
            now = time.monotonic()  # Before the wait, so that a pause of our own is not taken for the peer's silence.
            if not select.select([link], [], [], 0.1)[0]:
                self.silent(now)
            elif size := link.recv_into(buffer):
                self.received(buffer[:size], time.monotonic())
            else:
                raise ConnectionResetError("it hung up")
