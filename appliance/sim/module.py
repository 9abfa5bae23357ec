"""A simulated Modbus I/O module, on a loopback port or a pseudo-terminal.

It has what its settings claim and no more: without `watchdog_ms` or `pulse_address` it holds an output for ever. Time
is worked out when it is asked for, so a pulse ends, and a watchdog trips, at its exact moment however late we look.
"""

import math
import os
import select
import threading
import time
import tty
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from appliance.errors import InputError
from appliance.io.module import ModuleSettings, Pin
from appliance.sim.scenario import ITS_NAMES, LOOPBACK
from firmware_io.modbus import frame_gap
from firmware_io.modbus_server import DEVICE_FAILURE, ILLEGAL_VALUE, Refusal, Session, Table, TcpServer

CHANNELS = 256


class SimModule:
    """`section` is a station file's module section. Keys that are not the module's own are passed through.

    To `attach` is to listen on the section's own port, where a running station already calls.
    """

    FAULTS = ("modbus-drop", "modbus-late", "modbus-exception")

    def __init__(self, section: Mapping[str, Any], attach: bool = False):
        self.settings = ModuleSettings.model_validate(
            {k: v for k, v in section.items() if k in ModuleSettings.model_fields}
        )
        self.edges: list[tuple[float, int, bool]] = []
        """Every change of an output: when, the channel, and its electrical level."""
        self.watchdog_s = (self.settings.watchdog_ms or math.inf) / 1000
        self.heard = -math.inf
        """When the last request arrived."""
        self.wires: dict[int, int] = {}
        """The output that is wired to each of these inputs."""
        self.restarts_pulses = True
        """If not, a pulse for an output that is on does nothing."""
        self.clears_safe_mode = True
        """If not, writes do nothing once the watchdog has tripped, as on a Moxa without Auto Clear Safe Mode."""
        self.hangs_up = False
        """If so, it closes a connection that was idle for the watchdog's time."""
        self._safe_mode = False
        self._lock = threading.RLock()
        self._inputs = [False] * CHANNELS
        self._on: dict[int, float] = {}
        self._dropped_until = self._refusing_until = self._late_by = 0.0
        self._server: TcpServer | _RtuLine
        if attach and self.settings.host not in ITS_NAMES:
            raise InputError("--attach stands in for the I/O module on loopback. Set its host to 127.0.0.1.")
        if self.settings.device is None:
            self._server = TcpServer(self, port=self.settings.port if attach else 0, rtu=self.settings.framing == "rtu")
            self.wiring = {**section, "host": LOOPBACK, "port": self._server.port}
        else:
            self._server = _RtuLine(self, self.settings)
            self.wiring = {**section, "device": self._server.name, "parity": "N"}

    def output(self, pin: Pin, at: float | None = None) -> bool:
        """Its state now, or at an earlier moment."""
        with self._lock:
            self._advance(time.monotonic())
            if at is None or not self.edges or self.edges[-1][0] <= at:
                return (pin.channel in self._on) != pin.invert
            level = next((on for when, c, on in reversed(self.edges) if c == pin.channel and when <= at), False)
            return level != pin.invert

    def set_input(self, pin: Pin, on: bool) -> None:
        self._inputs[pin.channel] = on != pin.invert

    def drop(self, seconds: float) -> None:
        """The cable is out."""
        self._dropped_until = time.monotonic() + seconds

    def delay(self, seconds: float) -> None:
        """The next request acts at once, and its reply and all behind it come this late."""
        self._late_by = seconds

    def refuse(self, seconds: float) -> None:
        """Every request gets an exception reply, and does nothing."""
        self._refusing_until = time.monotonic() + seconds

    def inject(self, fault: str, outage_s: float) -> None:
        """One of FAULTS. A late reply takes three of the client's timeouts."""
        if fault == "modbus-late":
            self.delay(3 * self.settings.timeout_ms / 1000)
        else:
            (self.drop if fault == "modbus-drop" else self.refuse)(outage_s)

    def close(self) -> None:
        self._server.close()

    def read(self, table: Table, address: int, count: int) -> Sequence[int]:
        with self._lock:
            self._hear()
            if table is Table.INPUTS:
                levels = [
                    self._inputs[c] or self.wires.get(c) in self._on
                    for c in _channels(address - self.settings.first_input, count)
                ]
            else:
                levels = [c in self._on for c in self._coils(table, address, count)]
        self._linger()
        return levels

    def write(self, table: Table, address: int, values: Sequence[int]) -> None:
        with self._lock:
            now = self._hear()
            for channel, value in zip(self._coils(table, address, len(values)), values, strict=True):
                self._switch(channel, now, math.inf if value and not self._safe_mode else None)
        self._linger()

    def write_coil_value(self, address: int, value: int) -> None:
        first = self.settings.pulse_address
        if first is not None and 0 <= address - first < CHANNELS and 1 <= value <= 0x7FFF:
            with self._lock:
                now = self._hear()
                if self.restarts_pulses or address - first not in self._on:
                    self._switch(address - first, now, now + value * self.settings.pulse_unit_ms / 1000)
            self._linger()
        elif value in (0, 0xFF00):
            self.write(Table.COILS, address, [value])
        else:
            raise Refusal(ILLEGAL_VALUE)

    def _coils(self, table: Table, address: int, count: int) -> range:
        if table is not Table.COILS:
            raise Refusal
        return _channels(address - self.settings.first_output, count)

    def _hear(self) -> float:
        now = time.monotonic()
        if now < self._dropped_until:
            raise ConnectionResetError
        self._advance(now)
        tripped = self.watchdog_s < now - self.heard < math.inf
        self.heard = now
        self._safe_mode = (self._safe_mode or tripped) and not self.clears_safe_mode
        if tripped and self.hangs_up:
            raise ConnectionResetError
        if now < self._refusing_until:
            raise Refusal(DEVICE_FAILURE)
        return now

    def _linger(self) -> None:
        late = self._late_by
        self._late_by = 0.0
        if late:
            time.sleep(late)

    def _advance(self, now: float) -> None:
        ends = sorted((min(end, self.heard + self.watchdog_s), channel) for channel, end in self._on.items())
        for end, channel in ends:
            if end <= now:
                self._switch(channel, end, None)

    def _switch(self, channel: int, when: float, until: float | None) -> None:
        if (channel in self._on) != (until is not None):
            self.edges.append((when, channel, until is not None))
        if until is None:
            self._on.pop(channel, None)
        else:
            self._on[channel] = until


def _channels(first: int, count: int) -> range:
    if first < 0 or first + count > CHANNELS:
        raise Refusal
    return range(first, first + count)


class _RtuLine:
    """A pseudo-terminal is instant, so this waits as long as the bytes would take at the stated baud rate.

    It is an RS-485 line without bias resistors, on which a 0x00 comes before each reply.
    """

    def __init__(self, module: SimModule, settings: ModuleSettings):
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.name = os.ttyname(self._slave)
        self._open = True
        self._thread = threading.Thread(target=self._serve, args=(module, settings), name="rtu-module", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._open = False
        self._thread.join()
        os.close(self._master)
        os.close(self._slave)

    def _serve(self, module: SimModule, settings: ModuleSettings) -> None:
        session = Session(module, rtu=True, unit=settings.unit)
        byte_s = 11 / settings.baud
        while self._open:
            if select.select([self._master], [], [], 0.05)[0]:
                request = os.read(self._master, 512)
                time.sleep(len(request) * byte_s + frame_gap(settings.baud))
                with suppress(ConnectionResetError):
                    reply = session.receive(request)
                    time.sleep(len(reply) * byte_s)
                    os.write(self._master, reply and b"\0" + reply)
                    continue
                session = Session(module, rtu=True, unit=settings.unit)
