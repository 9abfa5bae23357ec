"""A plain Modbus I/O module or relay board.

- The host can die at any moment, so the module itself must drop what it holds. One with a timed pulse is never simply
  switched on: a held output is a pulse that the host keeps renewing. Otherwise its communication watchdog does it.
- `exchange` is the only traffic, and the caller's loop makes it. So a hung loop starves the module like a dead host.
- After a failure nothing is known of the outputs: the link is proven by a read, and then all are written again.
- A request that fails may still feed the watchdog, and retries could hold an output on that we cannot turn off. So
  after a failure the line is left silent until the watchdog has tripped.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from appliance.settings import Settings
from firmware_io.modbus import ModbusClient, ModbusError, frame_gap

Safeguards = dict[str, Callable[[], str]]
"""By name, what makes each device safe. It gives "" or the reason that it could not."""

log = logging.getLogger(__name__)

REFRESH_S = 0.25
SILENCE = 1.25
"""In watchdog times."""
TURNAROUND_S = 0.003
"""Allowed for a module to answer, beyond the time that the bytes take."""
PRESETS: dict[str, dict[str, int]] = {
    "generic": {},
    "waveshare-relay": {"pulse_address": 0x0200, "pulse_unit_ms": 100},
    "advantech-adam": {"first_output": 16, "watchdog_unit_ms": 100},
    "moxa-iologik": {"watchdog_unit_ms": 1000},
    "moxa-iothinx": {"watchdog_unit_ms": 1000},
}
ETHERNET_PRESETS: dict[tuple[str, str], dict[str, int]] = {
    ("waveshare-relay", "rtu"): {"port": 4196, "baud": 115_200},
    ("advantech-adam", "tcp"): {"watchdog_unit_ms": 1000},
}
"""By preset and framing, where a maker's Ethernet modules differ from its serial ones."""


class Pin(Settings):
    """A terminal, counted from 0. A bare number is its channel."""

    channel: int = Field(ge=0, le=255)
    invert: bool = False

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Pin) else {"channel": given}


class ModuleSettings(Settings):
    """A preset only supplies defaults. `watchdog_ms` states what the module was set to with its maker's tool."""

    preset: Literal["generic", "waveshare-relay", "advantech-adam", "moxa-iologik", "moxa-iothinx"] = "generic"
    host: str | None = None
    port: int = Field(502, ge=1, le=65535)
    framing: Literal["tcp", "rtu"] = Field("tcp", description="what is sent to `host`")
    device: str | None = None
    baud: int = Field(9600, ge=1200, le=4_000_000)
    parity: Literal["N", "E", "O"] = "N"
    unit: int = Field(1, ge=1, le=255)
    timeout_ms: int = Field(100, ge=5, le=5000)
    first_output: int = Field(0, ge=0, le=65_280)
    first_input: int = Field(0, ge=0, le=65_280)
    watchdog_ms: int | None = Field(None, ge=10, le=60_000)
    watchdog_unit_ms: int = Field(1, ge=1)
    pulse_address: int | None = Field(None, ge=0, le=65_280)
    pulse_unit_ms: int = Field(100, ge=1, le=1000)
    hold_ms: int = Field(1000, ge=100, le=10_000)

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        preset = str(given.get("preset"))
        framing = str(given.get("framing", "tcp"))
        ethernet = ETHERNET_PRESETS.get((preset, framing), {}) if given.get("host") else {}
        return PRESETS.get(preset, {}) | ethernet | given

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.host is None) == (self.device is None):
            raise ValueError("give 'host' for Modbus TCP, or 'device' for Modbus RTU on a serial port, and not both.")
        if self.watchdog_ms is not None and self.watchdog_ms % self.watchdog_unit_ms:
            raise ValueError(
                f"this module's watchdog counts in steps of {self.watchdog_unit_ms} ms. "
                "Set watchdog_ms to the time that it is really set to."
            )
        return self

    @property
    def transaction_s(self) -> float:
        """About how long one request and its reply take. RTU over TCP ends in a serial line too."""
        if self.device is None and self.framing == "tcp":
            return TURNAROUND_S
        return TURNAROUND_S + 18 * 11 / self.baud + 2 * frame_gap(self.baud)

    @property
    def release_s(self) -> float | None:
        """How long a held output outlives the host, or None if for ever."""
        ms = self.watchdog_ms if self.pulse_address is None else self.hold_ms
        return None if ms is None else ms / 1000

    def connect(self) -> ModbusClient:
        if self.device is not None:
            return ModbusClient.rtu(self.device, self.baud, self.parity, self.unit, self.timeout_ms / 1000)
        connect = ModbusClient.rtu_over_tcp if self.framing == "rtu" else ModbusClient.tcp
        return connect(str(self.host), self.port, self.unit, self.timeout_ms / 1000)


def require_watchdog(settings: ModuleSettings, what: str, pin: Pin | None = None) -> None:
    """For a validator: refuses a permit that a dead host or a cut wire would leave in force."""
    if settings.release_s is None:
        raise ValueError(
            f"a dead host would leave {what} as it was. Turn on the module's communication watchdog, with every safe "
            "value off, and state its time as watchdog_ms; or use a board with a timed pulse."
        )
    if pin is not None and pin.invert:
        raise ValueError(f"with 'invert', a cut wire would work {what}. Wire it so that on means go, and remove that.")


def require_distinct(**pins: Pin | None) -> None:
    """For a validator: refuses two outputs, or two inputs, on one terminal."""
    users: dict[int, str] = {}
    for name, pin in pins.items():
        if pin is not None and users.setdefault(pin.channel, name) != name:
            raise ValueError(f"'{users[pin.channel]}' and '{name}' share channel {pin.channel}. Give each its own.")


@dataclass(slots=True)
class _Output:
    invert: bool
    on: bool = False
    until: float = math.inf
    written: bool | None = None
    lapses: float = 0.0

    def level(self, now: float) -> bool:
        return (self.on and now < self.until) != self.invert


class IoModule:
    """Outputs start off. Connects at the first `exchange`, and again after any failure."""

    def __init__(self, settings: ModuleSettings, outputs: Iterable[Pin], inputs: Iterable[Pin]):
        self._settings = settings
        self._client = settings.connect()
        self._outputs = {pin.channel: _Output(pin.invert) for pin in outputs}
        channels = [pin.channel for pin in inputs]
        self._span = range(min(channels), max(channels) + 1) if channels else range(0)
        self._inputs: dict[int, bool] = {}
        self._proven = self._closed = False
        self._refreshed = self._heard = self._silent_until = -math.inf
        self._failure = ""
        self._insisted: _Output | None = None

    def set(self, pin: Pin, on: bool, until: float = math.inf) -> None:
        """What the next exchange writes. Past `until` it counts as off, so a host that was paused opens nothing."""
        output = self._outputs[pin.channel]
        output.on = on
        output.until = until
        if output is self._insisted:
            self._insisted = None

    def get(self, pin: Pin) -> bool:
        """As last read; False before the first read, and after a failure."""
        return pin.channel in self._inputs and self._inputs[pin.channel] != pin.invert

    def exchange(self) -> None:
        self.write()
        self.read()

    def write(self, most: int | None = None) -> None:
        """Pulses take a request each. With `most`, only that many go now, in the order that the outputs were given."""
        if not self._proven:
            self.read()
        try:
            if self._settings.pulse_address is None:
                self._write_levels()
            else:
                self._write_pulses(self._settings.pulse_address, most)
        except ModbusError as error:
            self._fail(error)
            raise

    def read(self) -> None:
        asked = time.monotonic()
        if asked < self._silent_until and not self._closed:
            raise ModbusError(self._failure)
        try:
            if self._span:
                levels = self._client.read_inputs(self._settings.first_input + self._span.start, len(self._span))
                self._inputs = dict(zip(self._span, levels, strict=True))
            else:
                self._client.read_coils(self._settings.first_output + next(iter(self._outputs), 0), 1)
        except ModbusError as error:
            self._fail(error)
            raise
        if time.monotonic() - self._heard > (self._settings.watchdog_ms or math.inf) / 1000:
            self._refreshed = -math.inf  # The watchdog may have dropped the outputs.
        self._proven = True
        self._heard = asked

    def read_back(self, pin: Pin) -> bool:
        """An output's state, as the module reports it."""
        return self._client.read_coils(self._settings.first_output + pin.channel, 1)[0] != pin.invert

    def read_input(self, pin: Pin) -> bool:
        """Any input, in a request of its own."""
        return self._client.read_inputs(self._settings.first_input + pin.channel, 1)[0] != pin.invert

    def insist(self, pin: Pin) -> None:
        """Until it is next set, write this output whenever no other is due: the module may obey an old write."""
        self._insisted = self._outputs[pin.channel]

    def renew(self, pin: Pin) -> None:
        """Writes this output now, changed or not."""
        self._outputs[pin.channel].written = None
        self.write()

    def close(self) -> str:
        """Turns every output off permanently. Gives "", or why it could not."""
        self._closed = True
        fault_reason = ""
        for _ in range(2):
            self._forget()
            try:
                self.write()
                fault_reason = ""
                break
            except ModbusError as error:
                fault_reason = str(error)
        if fault_reason:
            log.warning("could not turn the outputs off, which is left to the module: %s", fault_reason)
        self._client.close()
        return fault_reason

    def _fail(self, error: ModbusError) -> None:
        if self._proven and self._settings.pulse_address is None:
            self._failure = str(error)
            self._silent_until = time.monotonic() + SILENCE * (self._settings.watchdog_ms or 0) / 1000
        self._forget()

    def _forget(self) -> None:
        self._proven = False
        self._inputs = {}
        for output in self._outputs.values():
            output.written = None

    def _level(self, output: _Output) -> bool:
        return output.invert if self._closed else output.level(time.monotonic())

    def _write_levels(self) -> None:
        now = time.monotonic()
        refresh = now - self._refreshed > REFRESH_S
        for first in (channel for channel in self._outputs if channel - 1 not in self._outputs):
            run: list[_Output] = []
            while output := self._outputs.get(first + len(run)):
                run.append(output)
            levels = [self._level(output) for output in run]
            if (
                refresh
                or any(output is self._insisted for output in run)
                or levels != [output.written for output in run]
            ):
                self._client.write_coils(self._settings.first_output + first, levels)
                for output, level in zip(run, levels, strict=True):
                    output.written = level
        if refresh:
            self._refreshed = now

    def _write_pulses(self, address: int, most: int | None) -> None:
        """Changes go first, then one renewal at most: on a slow line each takes long enough to hold up a gate."""
        hold = self._settings.hold_ms / 1000
        unit = self._settings.pulse_unit_ms / 1000
        soon = time.monotonic() + hold / 2
        changed = [(c, o) for c, o in self._outputs.items() if self._level(o) != o.written]
        lapsing = [(c, o) for c, o in self._outputs.items() if o.written and o.lapses < soon]
        lapsing = [(c, o) for c, o in lapsing if o.invert or o.lapses < o.until]
        insisted = [(c, o) for c, o in self._outputs.items() if o is self._insisted]
        for channel, output in changed[:most] or sorted(lapsing, key=lambda pair: pair[1].lapses)[:1] or insisted:
            now = time.monotonic()
            level = self._level(output)
            if level:
                steps = max(1, math.ceil((hold if output.invert else min(hold, output.until - now)) / unit))
                self._client.write_coil_value(address + channel, steps)
                output.lapses = now + steps * unit
            else:
                self._client.write_coil(self._settings.first_output + channel, False)
            output.written = level
