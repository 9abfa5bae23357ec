"""Frames over TCP, from a camera's own program or from the simulator. The station listens, for one sender at a time.

Pixels go from the kernel straight into the array that the detector reads, in one call that does not hold the GIL.
Whoever sends frames decides what passes, so only the camera may: the addresses in `allow`, or without that list the
first one to speak the protocol. A connection from any other address does not interrupt it.
"""

import math
import select
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

import numpy as np
from pydantic import Field, IPvAnyNetwork, model_validator

from appliance.errors import InputError
from appliance.io.cameras.source import SourceSettings
from appliance.io.clock import Reading, RemoteClock
from appliance.io.events import BadFrame, CameraState, SourceEvent
from appliance.records import Frame
from firmware_io.clients import Clients, require_clients
from firmware_io.frame_protocol import COMMAND, EXPOSE, FIRE, HEADER, TRAILER, FrameError, Header

RECEIVE_BUFFER = 8 << 20
STALL_S = 2
NAME = "the frame socket"
TORN = "the frame arrived incomplete: check the camera's cable and its packet loss"
_Peer = tuple[socket.socket, str]


class SocketSettings(SourceSettings):
    type: Literal["socket"]
    host: str = "127.0.0.1"
    port: int = Field(default=5600, ge=1, le=65535)
    allow: tuple[IPvAnyNetwork, ...] = ()

    @model_validator(mode="after")
    def _allows_few(self) -> Self:
        if self.allow:
            require_clients(self.host, self.allow)
        return self

    def open(self) -> "FrameSocket":
        return FrameSocket(self)


class FrameSocket:
    has_identity = True

    def __init__(self, settings: SocketSettings) -> None:
        self._address = f"{settings.host}:{settings.port}"
        try:
            self._listener = socket.create_server((settings.host, settings.port))
        except OSError as error:
            raise InputError(
                f"cannot listen for frames on {self._address}: {error.strerror}. Change camera.host or camera.port."
            ) from None
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
        self._listener.setblocking(False)
        self._allowed = Clients(settings.allow, NAME) if settings.allow else None
        self._sender: socket.socket | None = None
        self._exposure = b""
        self._clock = RemoteClock()
        self._closed = threading.Event()

    def serve(self, report: Callable[[SourceEvent], None]) -> None:
        report(CameraState(f"no camera has connected to the frame socket at {self._address}"))
        with self._listener:
            waiting = None
            while not self._closed.is_set():
                if waiting is None:
                    waiting = self._accept() if select.select([self._listener], [], [], 0.1)[0] else None
                    continue
                sender, peer = waiting
                waiting = None
                try:
                    with sender:
                        waiting = self._receive(sender, peer, report)
                except FrameError as error:
                    report(CameraState(f"the camera's connection was dropped: {error}"))
                except OSError:
                    report(CameraState("the camera has disconnected: check its power and its cable"))
                self._sender = None

    def fire(self) -> None:
        self._send(COMMAND.pack(FIRE, 0, 0))

    def expose(self, exposure_us: float | None) -> None:
        self._exposure = COMMAND.pack(EXPOSE, math.nan if exposure_us is None else exposure_us, math.nan)
        self._send(self._exposure)

    def close(self) -> None:
        self._closed.set()

    def _send(self, command: bytes) -> None:
        if sender := self._sender:
            with suppress(OSError):
                sender.send(command, socket.MSG_DONTWAIT)

    def _accept(self) -> _Peer | None:
        with suppress(OSError):
            sender, (peer, _) = self._listener.accept()
            if self._allowed is None or self._allowed.admit(peer):
                return sender, peer
            sender.close()
        return None

    def _receive(self, sender: socket.socket, peer: str, report: Callable[[SourceEvent], None]) -> _Peer | None:
        """Until the sender fails, or falls idle while another is waiting: after a pulled cable it may never close."""
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", STALL_S, 0))
        self._sender = sender
        self._send(self._exposure)
        self._clock.reconnect()
        state = None
        head = bytearray(HEADER.size)
        while not self._closed.is_set():
            readable = select.select([sender, self._listener], [], [], 0.1)[0]
            if sender not in readable:
                if readable and (waiting := self._accept()):
                    return waiting
                continue
            _fill(sender, memoryview(head))
            header = Header.decode(head)
            self._allowed = self._allowed or Clients([peer], NAME)
            taken = time_of(header, self._clock, time.monotonic())
            reported = state
            state = CameraState(simulated=header.simulated)
            if state != reported:
                report(state)
            if not header.is_tick:
                self._receive_frame(sender, header, taken, report)
        return None

    def _receive_frame(
        self, sender: socket.socket, header: Header, taken: Reading, report: Callable[[SourceEvent], None]
    ) -> None:
        size = math.prod(header.shape)
        body = np.empty(size + TRAILER.size, np.uint8)
        event: SourceEvent = BadFrame(header.id, taken.at, TORN, taken.leeway, taken.slip)
        try:
            _fill(sender, body.data)
            if body[size:].tobytes() != header.trailer():
                raise FrameError(f"frame {header.id} does not end in its trailer, so it was torn")
            if not header.incomplete:
                pixels = body[:size].reshape(header.shape)
                event = Frame(header.id, taken.at, time.monotonic(), pixels, taken.leeway, taken.slip)
        finally:
            report(event)


def time_of(header: Header, clock: RemoteClock, now: float) -> Reading:
    """Feeds this header's arrival to the remote clock, and returns the capture time of its frame."""
    clock.observe(header.sent_ns / 1e9, now)
    return clock.read(header.captured_ns / 1e9)


def _fill(sender: socket.socket, view: memoryview) -> None:
    while view:
        try:
            count = sender.recv_into(view, len(view), socket.MSG_WAITALL)
        except BlockingIOError:
            raise FrameError(f"it stalled for {STALL_S} s in the middle of a frame") from None
        if count == 0:
            raise ConnectionResetError
        view = view[count:]
