"""An array controller made of DCA1000 cards, one a panel: their UDP streams in, the kiosk's protocol out.

The radars are set up and the gantry is moved by other means. The gantry triggers each frame, so the positions sent
are those of the rig file, and a missed trigger shows as a scan that never ends. Any loss ends the scan with FAILURE.
"""

import logging
import math
import select
import socket
import struct
import time
from contextlib import ExitStack, suppress
from enum import IntEnum
from ipaddress import IPv4Address, IPv4Network
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from appliance.errors import InputError
from appliance.imaging.captures.recording import PAYLOAD_BYTES, decode_row, merge_row
from appliance.imaging.captures.rig import CaptureRig, load_rig
from appliance.io import receive_buffer
from appliance.settings import LocalPath, Settings
from appliance.stations.kiosk.array import BUFFER_BYTES
from firmware_io import array_protocol as wire
from firmware_io.clients import Clients, require_clients

log = logging.getLogger(__name__)

# A DCA1000's two UDP streams. Bytes in, rows out; no socket, no clock.
#
# - Data packets count the bytes sent before them, so a gap is certain from the next packet on. A live scan with a gap
#   is given up: nothing is filled in, since a kiosk must not judge what it did not receive.
# - Frames and rows end in the middle of packets, and only the rig file says where.
# - The card sends only full packets, and holds a scan's last bytes, its tail, for 2 s. A scan is whole without the tail
#   if that lies within the last frame, since every trigger is then proven. The chirps that it cuts are left out.

_HEAD, _FOOT = b"\x5a\xa5", b"\xaa\xee"
_DATA_HEADER_BYTES = 10
_REPORT = 0x0A
_FAILURES = {
    1 << 0: "the card gave up after 10 s with no data from its radar: check the radar's set-up and its trigger",
    1 << 7: "the card's memory overflowed: the radar sends faster than the network carries",
}
TAIL_HELD_S = 2.0


class CardError(Exception):
    """The card's or the network's failure."""


class CardCommand(IntEnum):
    RESET = 0x01
    CONFIGURE = 0x03
    START = 0x05
    STOP = 0x06
    ALIVE = 0x09
    PACKETS = 0x0B


def request(command: CardCommand, rig: CaptureRig) -> bytes:
    body = b""
    if command == CardCommand.CONFIGURE:  # raw logging, lanes, capture, over Ethernet, 16 bits, a timeout of 30 s
        body = bytes([1, 1 if rig.file.format == "four-lane" else 2, 1, 2, 3, 30])
    elif command == CardCommand.PACKETS:  # the largest packet, and 25 microseconds between packets in ticks of 8 ns
        body = struct.pack("<HHH", 1470, 3125, 0)
    return _HEAD + struct.pack("<HH", command, len(body)) + body + _FOOT


def answers(command: CardCommand, packet: bytes) -> bool:
    """Whether `packet` is the reply to `command`. The card also sends reports that nobody asked for."""
    if packet[:4] != _HEAD + struct.pack("<H", command) or packet[6:8] != _FOOT:
        return False
    if status := int.from_bytes(packet[4:6], "little"):
        raise CardError(f"the card refused {command.name} with status {status}")
    return True


def check_report(packet: bytes) -> None:
    """Raises CardError if `packet` is the card's own report of a failure."""
    if packet[:4] == _HEAD + struct.pack("<H", _REPORT):
        for bit, failure in _FAILURES.items():
            if int.from_bytes(packet[4:6], "little") & bit:
                raise CardError(failure)


def needs_tail(rig: CaptureRig) -> bool:
    """Whether a whole frame can hide in the tail, so that only the tail shows a missed trigger."""
    return rig.file.rows * rig.row_bytes % PAYLOAD_BYTES >= _frame_bytes(rig)


def _frame_bytes(rig: CaptureRig) -> int:
    return rig.row_bytes // rig.file.positions


class Recording:
    """One scan from one card."""

    def __init__(self, rig: CaptureRig) -> None:
        self._rig = rig
        self._pending = bytearray()
        self._received = 0
        self._total = rig.file.rows * rig.row_bytes
        self.rows = 0

    @property
    def whole(self) -> bool:
        return self._received == self._total

    @property
    def lacks_only_tail(self) -> bool:
        return 0 < self._total - self._received < PAYLOAD_BYTES

    @property
    def can_finish(self) -> bool:
        return self._total - self._received < min(PAYLOAD_BYTES, _frame_bytes(self._rig))

    def feed(self, packet: bytes) -> list[tuple[int, np.ndarray]]:
        """The rows that this data packet completes, each as its number and `[channels, samples]`."""
        before = int.from_bytes(packet[4:_DATA_HEADER_BYTES], "little")
        data = packet[_DATA_HEADER_BYTES:]
        if before < self._received or not data:
            return []
        if before > self._received:
            if before + len(data) == self._total and len(data) < PAYLOAD_BYTES:
                return []  # The last scan's tail. If it is this scan's, the loss shows as silence.
            raise CardError(f"{before - self._received} bytes were lost after byte {self._received}")
        self._pending += data
        self._received += len(data)
        if self._received > self._total:
            raise CardError("the card sent more than the rig file describes")
        rows = []
        while len(self._pending) >= self._rig.row_bytes:
            rows.append(self._take_row())
        return rows

    def finish(self) -> list[tuple[int, np.ndarray]]:
        """The last row without its tail, if it is still due. Call it only once `can_finish`."""
        return [] if self.whole else [self._take_row()]

    def _take_row(self) -> tuple[int, np.ndarray]:
        size = self._rig.row_bytes
        row = self.rows
        data = bytes(self._pending[:size])
        del self._pending[:size]
        chirps = decode_row(data.ljust(size, b"\0"), self._rig)
        cut_chirps = 0
        if len(data) < size:
            missing = decode_row(bytes(len(data)).ljust(size, b"\1"), self._rig).any(axis=-1)
            chirps[missing] = 0
            cut_chirps = int(missing.sum())
        echo, gaps = merge_row(chirps, self._rig, row)
        if gaps > cut_chirps:
            raise CardError(f"{gaps - cut_chirps} chirps of row {row} are zeros")
        self.rows += 1
        return row, echo


# An array controller made of DCA1000 cards, one a panel: their UDP streams in, the kiosk's protocol out.

LOOPBACK = IPv4Address("127.0.0.1")
SETTLE_S = (0.05, 1.0)
"""The least and the most time for which a scan that lacks only its tail is watched for a frame too many."""
SLOW_TAIL = (
    "this rig's frames are so small that every scan must wait 2 s for the card's last packet. "
    "Set the kiosk's array.silence_s to 3, or make a frame at least 1,456 bytes"
)


class CardSettings(Settings):
    address: IPv4Address
    local_address: IPv4Address
    command_port: int = Field(4096, ge=1, le=65535)
    data_port: int = Field(4098, ge=1, le=65535)


class AdapterFile(Settings):
    rig: LocalPath
    cards: list[CardSettings] = Field(min_length=1, max_length=2)
    listen: IPv4Address = LOOPBACK
    port: int = Field(5700, ge=0, le=65535)
    allow: tuple[IPv4Network, ...] = ()
    silence_s: float = Field(2.0, gt=0, le=60)

    @model_validator(mode="after")
    def _names_its_clients(self) -> Self:
        require_clients(str(self.listen), self.allow)
        return self


class Adapter(ExitStack):
    """Opens its sockets at once, and closes them as a context manager."""

    def __init__(self, settings: AdapterFile) -> None:
        super().__init__()
        self._settings = settings
        self._rig = load_rig(settings.rig)
        conjugate = self._rig.file.conjugate
        offset = self._rig.file.range_offset_m
        if conjugate == "auto" or offset == "auto" or not self._rig.streams:
            raise InputError(
                f"{settings.rig}: a live stream needs a lane format with no headers, and values for 'conjugate' and "
                "'range_offset_m'. 'linesift import' finds both from one capture."
            )
        self._aperture = self._rig.aperture()
        self._correction = (conjugate, offset)
        self._commands = [self._bind(card.local_address, card.command_port) for card in settings.cards]
        self._data = [self._bind(card.local_address, card.data_port) for card in settings.cards]
        self.listener = self._bind(settings.listen, settings.port, socket.SOCK_STREAM)
        self.listener.listen(1)
        self._allowed = Clients(settings.allow, "the adapter")

    def warnings(self) -> list[str]:
        scan_bytes = self._rig.file.rows * self._rig.row_bytes
        short = receive_buffer.shortfall(min(BUFFER_BYTES, scan_bytes), "a card's stream")
        return [text for text in (short, SLOW_TAIL if needs_tail(self._rig) else "") if text]

    def _bind(self, address: IPv4Address, port: int, kind: int = socket.SOCK_DGRAM) -> socket.socket:
        end = self.enter_context(socket.socket(type=kind))
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
        try:
            end.bind((str(address), port))
        except OSError as error:
            self.close()
            raise InputError(
                f"{address}:{port}: {error.strerror}. Name a free port and an address of this box."
            ) from None
        return end

    def serve_one(self) -> None:
        """Wait for a kiosk, and serve it until it hangs up."""
        link, (peer, _) = self.listener.accept()
        if not self._allowed.admit(peer):
            link.close()
            return
        freq_hz = self._aperture.freq_hz
        decoder = wire.Decoder()
        step_hz = (freq_hz[-1] - freq_hz[0]) / max(len(freq_hz) - 1, 1)
        with link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                link.sendall(
                    wire.encode(wire.Hello(False, len(self._data), *self._aperture.shape, freq_hz[0], step_hz))
                )
                while data := link.recv(4096):
                    orders = decoder.feed(data)
                    if orders and isinstance(orders[-1], wire.Start):
                        self._scan(link, orders[-1].scan)
            except (OSError, wire.ProtocolError) as error:
                log.warning("lost the kiosk: %s", error)

    def _scan(self, link: socket.socket, scan: int) -> None:
        code = wire.Code.PANEL
        panels = range(len(self._data))
        try:
            for panel in panels:
                for command in (
                    CardCommand.ALIVE,
                    CardCommand.RESET,
                    CardCommand.CONFIGURE,
                    CardCommand.PACKETS,
                    CardCommand.START,
                ):
                    self._order(panel, command)
            code = wire.Code.DATA_LOST
            self._relay(link, scan)
        except CardError as error:
            log.warning("scan %d: %s", scan, error)
            link.sendall(wire.encode(wire.Failure(scan, code, str(error))))
        finally:
            for panel in panels:
                with suppress(CardError):
                    self._order(panel, CardCommand.STOP)

    def _relay(self, link: socket.socket, scan: int) -> None:
        """Until the scan is whole, or the kiosk speaks: whatever it says ends this scan."""
        recordings = [Recording(self._rig) for _ in self._data]
        heard: float | None = None
        began = time.monotonic()
        longest_pause_s = 0.0
        while not all(recording.whole for recording in recordings):
            wait_s = (heard or began) + self._patience_s(recordings, longest_pause_s) - time.monotonic()
            ready = select.select([link, *self._data, *self._commands], [], [], max(wait_s, 0))[0]
            if link in ready:
                return
            for panel, recording in enumerate(recordings):
                if self._commands[panel] in ready:
                    check_report(self._receive(self._commands[panel], panel))
                if self._data[panel] in ready and (packet := self._receive(self._data[panel], panel)):
                    now = time.monotonic()
                    longest_pause_s = max(longest_pause_s, now - (heard or now))
                    heard = now
                    self._send_rows(link, scan, panel, recording.feed(packet))
                    wait_s = math.inf
            if wait_s <= 0:
                break
        if not all(recording.can_finish for recording in recordings):
            raise CardError(f"no data after rows {[each.rows for each in recordings]}: a lost packet or trigger")
        for panel, recording in enumerate(recordings):
            self._send_rows(link, scan, panel, recording.finish())
        link.sendall(wire.encode(wire.Done(scan, sum(recording.rows for recording in recordings))))

    def _patience_s(self, recordings: list[Recording], longest_pause_s: float) -> float:
        """How long to wait after the last packet. A frame too many would come at the pace of those before it."""
        if all(recording.can_finish for recording in recordings):
            return min(max(2 * longest_pause_s, SETTLE_S[0]), SETTLE_S[1])
        held = all(recording.whole or recording.lacks_only_tail for recording in recordings)
        return self._settings.silence_s + (TAIL_HELD_S if held else 0)

    def _send_rows(self, link: socket.socket, scan: int, panel: int, rows: list[tuple[int, np.ndarray]]) -> None:
        for row, raw in rows:
            echo = self._rig.correct(raw, *self._correction)
            tx_m = self._aperture.tx_m[row]
            rx_m = self._aperture.rx_m[row]
            link.sendall(wire.encode(wire.Row.of_echo(scan, panel, row, tx_m, rx_m, echo)))

    def _order(self, panel: int, command: CardCommand) -> None:
        card = self._settings.cards[panel]
        end = self._commands[panel]
        while stale := select.select([end, self._data[panel]], [], [], 0)[0]:
            stale[0].recv(1)
        try:
            end.sendto(request(command, self._rig), (str(card.address), card.command_port))
        except OSError as error:
            raise CardError(f"the card at {card.address}: {error.strerror}") from None
        deadline = time.monotonic() + self._settings.silence_s / 2
        while select.select([end], [], [], max(deadline - time.monotonic(), 0))[0]:
            if answers(command, self._receive(end, panel)):
                return
        raise CardError(f"the card at {card.address} does not answer {command.name}")

    def _receive(self, end: socket.socket, panel: int) -> bytes:
        """Nothing, if the packet is not from that panel's card. A card sends from another port than it listens on."""
        packet, (sender, _) = end.recvfrom(2048)
        return packet if sender == str(self._settings.cards[panel].address) else b""
