"""Fuzz targets for what comes over a wire. Each takes any bytes, and fails only on a crash or an unproven pass."""

import itertools
import math
import re
import socket
import struct
import time
from binascii import crc32
from contextlib import suppress
from functools import cache

import numpy as np

from appliance.imaging import reference
from appliance.io import events
from appliance.io.cameras.frame_socket import FrameSocket, SocketSettings
from appliance.records import Frame, InspectionResult, Verdict
from appliance.sim.rig import free_port
from appliance.stations.kiosk.array import ArraySession, ArraySettings, ScanError
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.logic import AlarmSettings, Inspect, Line, RecordGap, Settle
from appliance.stations.line.outputs.controller import ControllerSettings
from appliance.stations.line.outputs.controller_session import ControllerSession
from appliance.stations.line.outputs.plc import PlcOutput, PlcSettings
from appliance.vision.cage import metrics
from appliance.vision.frame_checks import Unusable, check_whole
from appliance.vision.settings import WholeViews
from firmware_io import array_protocol, plc_map, serial_protocol
from firmware_io.controller import Controller
from firmware_io.frame_protocol import HEADER, FrameError, Header
from firmware_io.modbus_server import Session, Table

BELT = BeltSettings(speed_mm_s=1000, part_mm=40, pitch_mm=85, gate_mm=100, lead_ms=0)
SETUP = ControllerSettings(type="controller", device="", counts_per_mm=1, debounce_ms=0).setup(BELT)
APERTURE = reference.rig("flat", 2, 2, 2).aperture


def signed(data):
    """Lines, with a checksum on those that have none, which no fuzzer would guess."""
    lines = data.split(b"\n")
    return [line + b"\n" if b"*" in line else b"$%s*%08X\n" % (line, crc32(line)) for line in lines]


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


class BlindLine:
    """A line whose camera never answers, so that nothing may pass. All that it records must fit the journal."""

    def __init__(self, act):
        self._act, self._line = act, Line(BELT, AlarmSettings(), [0], 0, lambda item: None)

    def hear(self, news, now):
        for event in news:
            self._line.handle(event, now)
        for action in self._line.advance(now):
            if isinstance(action, Settle):
                assert action.result.inspection.verdict is Verdict.FAULT
                assert 0 < action.result.item < 2**63 and abs(action.triggered - now) < 1e5
                self._act(action.tag, Verdict.FAULT)
            elif isinstance(action, RecordGap):
                assert action.items.stop < 2**63 and abs(action.since - now) < 1e5


def serial_station(data):
    session = ControllerSession(SETUP, itertools.count(1).__next__, 0, BELT)
    line = BlindLine(session.act)
    for turn, heard in enumerate([*signed(data), b"", b"", b""]):
        line.hear(session.receive(heard, turn / 20), turn / 20)
    said = serial_protocol.Decoder().feed(session.take())
    assert not any(each.kind == "VERDICT" and each.fields[1] == serial_protocol.PASS for each in said)


def serial_controller(data):
    controller, listener, passed = Controller(), serial_protocol.Decoder(), set()
    for turn, heard in enumerate(signed(data)[:20]):
        told = listener.feed(heard)
        passed |= {each.fields[0] for each in told if each.kind == "VERDICT" and each.fields[1] == serial_protocol.PASS}
        controller.receive(heard, 90 * turn)
        for now in range(90 * turn, 90 * turn + 90, 30):
            controller.step(now, now, now % 90 == 30, False, False, False, False)
        parts = controller.conveyor._parts if controller.conveyor else []
        assert {part.item for part in parts if part.granted or part.let_through} <= passed


class Pipe(socket.socket):
    def setsockopt(self, *option):
        """It is no TCP socket, which would leave thousands of ports waiting."""


@cache
def listening():
    return FrameSocket(SocketSettings(type="socket", port=free_port()))


def frame_socket(data):
    camera, station = socket.socketpair()
    heard = []
    with camera, Pipe(fileno=station.detach()) as station, suppress(FrameError, ConnectionError):
        camera.sendall(data)
        camera.shutdown(socket.SHUT_WR)
        listening()._receive(station, "127.0.0.1", heard.append)
    frames = [event for event in heard if isinstance(event, Frame | events.BadFrame)]
    for frame in frames:
        assert math.isfinite(frame.captured)
        if isinstance(frame, Frame):
            assert _was_sent_whole(frame.pixels, data)
            with suppress(Unusable):
                check_whole(frame.pixels, WholeViews())
            assert np.isfinite(list(metrics.of_whole(frame.pixels).values())).all()
    passed = _passed_by_a_lax_judge(heard, frames[0].captured) if frames else []
    assert len(passed) <= 1 and all(_was_sent_whole(pixels, data) for pixels in passed)


def _passed_by_a_lax_judge(heard, at):
    """The pixels of what passes, of one part that is triggered `at` this time, when the detector objects to nothing."""
    line, judged, passed = Line(BELT, AlarmSettings(), [0], 0, lambda item: None), {}, []
    for event in (events.OutputState(), events.Trigger(1, at, at), *heard, None, None):
        if event is not None:
            line.handle(event, at)
        for action in line.advance(at):
            if isinstance(action, Inspect):
                judged[action.item] = action.pixels
                line.handle(events.Inspected(action.item, InspectionResult(Verdict.PASS)), at)
            elif isinstance(action, Settle) and action.result.inspection.verdict is Verdict.PASS:
                passed.append(judged[action.result.item])
    return passed


def _was_sent_whole(pixels, data):
    """By the documented layout, without the decoder: an unflagged header, these pixels, and its own trailer."""
    for found in re.finditer(b"(?=LSF1)", data[: -HEADER.size]):
        _, flags, _, _, width, height, number, _, _ = HEADER.unpack_from(data, found.start())
        body = pixels.tobytes() + b"LEND" + struct.pack("<I", number)
        if not flags & 2 and (height, width) == pixels.shape[:2] and data.startswith(body, found.start() + HEADER.size):
            return True
    return False


def array_packets(data):
    session, scan = ArraySession(ArraySettings(host="127.0.0.1"), APERTURE), None
    session.connected(len, 0)
    with suppress(array_protocol.ProtocolError):
        for piece in pieces(data, 37):
            session.received(piece, 0)
            scan = scan or (None if session.fault_reason else session.start(0))
    if scan and scan.over:
        with suppress(ScanError):
            rows = list(scan)
            assert array_protocol.encode(array_protocol.Done(1, 4)) in data
            assert sorted((row.panel, row.row) for row in rows) == [(0, 0), (0, 1), (1, 0), (1, 1)]
            for row in rows:
                assert row.echo.shape == APERTURE.shape[1:] and np.isfinite(row.echo).all()
                assert np.abs(row.tx_m - APERTURE.tx_m[row.row]).max() < 1e-3


@cache
def _plc():
    settings = PlcSettings(type="plc", port=free_port())
    output = PlcOutput(settings, BELT)
    output._server.close()
    return settings, output


def modbus_requests(data):
    (settings, output), heard = _plc(), []
    output._handshake, output._report = settings.handshake(1, BELT, now := time.monotonic()), heard.append
    session, line = Session(output), BlindLine(output.act)
    for turn, piece in enumerate(pieces(data, 29)):
        session.receive(piece)
        line.hear(heard, now + turn / 20)
        heard.clear()
        assert not output.read(Table.HOLDING, plc_map.STATUS_ADDRESS, 1)[0] & plc_map.State.PASS


def _request(function, body):
    return struct.pack(">HHHBB", 1, 0, len(body) + 2, 1, function) + body


def _control(bits, item):
    words = struct.pack(">8H", *plc_map.ControlBlock(bits, 0, item, 90, 100).words())
    return _request(16, struct.pack(">HHB", 0, 8, 16) + words)


def _frame(header):
    return header.encode() + bytes(range(math.prod(header.shape))) + header.trailer()


_SCAN = [
    array_protocol.Hello(True, 2, *APERTURE.shape, APERTURE.freq_hz[0], np.diff(APERTURE.freq_hz)[0]),
    *(
        array_protocol.Row.of_echo(1, panel, row, APERTURE.tx_m[row], APERTURE.rx_m[row], np.ones((2, 2)))
        for row in (0, 1)
        for panel in (0, 1)
    ),
]
SEEDS = {
    serial_station: [
        b"STATUS 1 1 50 0 0 0 0 0 0\nTRIGGER 1 2 60 1\nSPOILED 1 3 70 1 2\nSTATUS 1 4 99 3 9 2 1 1 1\nTRIGGER 1 5 120 4"
    ],
    serial_controller: [
        b"SETUP 1 1 %s\nBEAT 1 2 1 1 0\nVERDICT 1 3 2 1\nVERDICT 1 4 3 2\nSAFE 1 5\nTEST 0 0 1\n"
        % " ".join(map(str, SETUP)).encode()
    ],
    frame_socket: [
        Header(5, True).encode() + _frame(Header(9, True, 1, 7, 4, 3)) + _frame(Header(20, False, 2, 15, 2, 2, 3))
    ],
    array_packets: [
        b"".join(map(array_protocol.encode, [*_SCAN, end]))
        for end in (array_protocol.Done(1, 4), array_protocol.Failure(1, 2, "stalled"))
    ],
    modbus_requests: [
        _control(3, 1) + _control(5, 1) + _control(35, 7) + _request(3, struct.pack(">HH", 100, 12)),
        _request(23, struct.pack(">HHHHBH", 100, 12, 0, 1, 2, 3)) + _request(6, bytes(4)) + _request(5, bytes(4)),
        _request(15, b"\0\0\0\x08\x01\xff") + _request(43, b"\x0e\x01\0") + _request(8, bytes(4)),
    ],
}
