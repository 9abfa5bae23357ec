"""The signal tower. It informs and permits nothing, so one that fails is logged and never holds up a station."""

import logging
import termios
import threading
import time
from collections.abc import Callable
from enum import Enum
from typing import Literal, Protocol, Self

import serial
from pydantic import Field, model_validator

from appliance.io.module import IoModule, Pin, require_distinct
from appliance.settings import Settings
from firmware_io import towers
from firmware_io.modbus import ModbusClient, ModbusError
from firmware_io.towers import Light

log = logging.getLogger(__name__)

LAMPS = ("red", "amber", "green", "buzzer")
FLASH_S = 0.5
REFRESH_S = 2.0
TIMEOUT_S = 0.5


class Signal(Enum):
    """Each value is red, amber, green and the buzzer. HELD is an alarm that an operator has silenced."""

    OFF = (Light.OFF, Light.OFF, Light.OFF, Light.OFF)
    READY = (Light.OFF, Light.OFF, Light.ON, Light.OFF)
    BUSY = (Light.OFF, Light.ON, Light.OFF, Light.OFF)
    PASS = (Light.OFF, Light.OFF, Light.FLASH, Light.OFF)
    ALARM = (Light.FLASH, Light.OFF, Light.OFF, Light.ON)
    HELD = (Light.ON, Light.OFF, Light.OFF, Light.OFF)
    FAULT = (Light.ON, Light.FLASH, Light.OFF, Light.OFF)


class TowerSettings(Settings):
    """Lamps count from 0: outputs of the station's module (`coils`), tiers (`patlite`) or relays (`lcus`)."""

    type: Literal["coils", "patlite", "lcus"] = "coils"
    red: Pin | None = None
    amber: Pin | None = None
    green: Pin | None = None
    buzzer: Pin | None = None
    host: str | None = None
    port: int = Field(502, ge=1, le=65535)
    unit: int = Field(1, ge=1, le=255)
    device: str | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        for key, owner in (("host", "patlite"), ("device", "lcus")):
            if (getattr(self, key) is None) == (self.type == owner):
                raise ValueError(f"'{key}' goes with 'type: {owner}'. Give both or neither.")
        if self.type == "coils" and not self.lamps:
            raise ValueError("no lamp is wired. Give the channel of red, amber, green or buzzer, or remove the tower.")
        if self.type == "patlite" and any(pin.channel > towers.PATLITE_BUZZER for pin in self.lamps.values()):
            raise ValueError("a Patlite has tiers 0 to 4, and its buzzer is 5. Correct the numbers.")
        require_distinct(**self.lamps)
        return self

    @property
    def lamps(self) -> dict[str, Pin]:
        """A tower with a link of its own is wired in the usual order unless told otherwise."""
        given = {name: pin for name in LAMPS if (pin := getattr(self, name)) is not None}
        if given or self.type == "coils":
            return given
        channels = (0, 1, 2, towers.PATLITE_BUZZER if self.type == "patlite" else 3)
        return {name: Pin(channel=channel) for name, channel in zip(LAMPS, channels, strict=True)}

    @property
    def pins(self) -> tuple[Pin, ...]:
        """The outputs that it takes on the station's module."""
        return tuple(self.lamps.values()) if self.type == "coils" else ()


class Tower(Protocol):
    def show(self, signal: Signal) -> None:
        """Never blocks. Call it on each turn of the loop, so that lamps on a module flash."""

    def close(self) -> None: ...


def open_tower(settings: TowerSettings | None, module: IoModule | None) -> Tower:
    if settings is None or settings.type == "coils":
        return _OnModule(settings.lamps if settings else {}, module)
    return _with_link(settings)


def darken(settings: TowerSettings) -> str:
    """Turns off a tower that has a link of its own. Gives "", or why it could not."""
    tower = _with_link(settings)
    tower.close()
    return tower.fault_reason


def _with_link(settings: TowerSettings) -> "_OnItsOwn":
    if settings.type == "patlite":
        client = ModbusClient.tcp(str(settings.host), settings.port, settings.unit, TIMEOUT_S)

        def tiers(signal: Signal) -> list[int]:
            return towers.patlite_registers({pin.channel: light for pin, light in _lights(settings.lamps, signal)})

        return _OnItsOwn(tiers, lambda words: client.write_registers(0, words), client.close)
    return _lcus(settings)


def _lights(lamps: dict[str, Pin], signal: Signal) -> list[tuple[Pin, Light]]:
    return [(lamps[name], light) for name, light in zip(LAMPS, signal.value, strict=True) if name in lamps]


def _lit(light: Light) -> bool:
    return light is Light.ON or (light is Light.FLASH and time.monotonic() % (2 * FLASH_S) < FLASH_S)


class _OnModule:
    def __init__(self, lamps: dict[str, Pin], module: IoModule | None):
        self._lamps = lamps
        self._module = module

    def show(self, signal: Signal) -> None:
        if self._module is not None:
            for pin, light in _lights(self._lamps, signal):
                self._module.set(pin, _lit(light))

    def close(self) -> None:
        self.show(Signal.OFF)


class _OnItsOwn:
    """A thread keeps the device in step. These devices have no watchdog: after a kill they keep their signal."""

    def __init__(
        self, encode: Callable[[Signal], list[int]], send: Callable[[list[int]], None], hang_up: Callable[[], None]
    ):
        self._encode = encode
        self._send = send
        self._hang_up = hang_up
        self.fault_reason = "it has not answered"
        self._signal = Signal.OFF
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="tower", daemon=True)
        self._thread.start()

    def show(self, signal: Signal) -> None:
        self._signal = signal

    def close(self) -> None:
        self._closing.set()
        self._thread.join(4 * TIMEOUT_S)

    def _work(self) -> None:
        sent = None
        due = 0.0
        closing = False
        while not closing:
            closing = self._closing.wait(0.05)
            wanted = self._encode(Signal.OFF if closing else self._signal)
            if wanted != sent or time.monotonic() > due or closing:
                sent = wanted
                due = time.monotonic() + REFRESH_S
                try:
                    self._send(wanted)
                    self.fault_reason = ""
                except (ModbusError, OSError, termios.error) as error:
                    self.fault_reason = str(error)
                    log.warning("the tower shows nothing new: %s", error)
                    self._hang_up()
        self._hang_up()


def _lcus(settings: TowerSettings) -> _OnItsOwn:
    port = serial.Serial(None, towers.LCUS_BAUD, write_timeout=TIMEOUT_S, exclusive=True)
    port.port = settings.device

    def levels(signal: Signal) -> list[int]:
        return [_lit(light) != pin.invert for pin, light in _lights(settings.lamps, signal)]

    def send(wanted: list[int]) -> None:
        if not port.is_open:
            port.open()
        for pin, level in zip(settings.lamps.values(), wanted, strict=True):
            port.write(towers.lcus_command(pin.channel, bool(level)))
            time.sleep(towers.LCUS_GAP_S)

    return _OnItsOwn(levels, send, port.close)
