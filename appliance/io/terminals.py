"""A station's wires by name, for testing them by hand while it is out of service."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from appliance.errors import InputError
from appliance.io.module import IoModule, ModuleSettings, Pin
from appliance.io.tower import TowerSettings
from firmware_io.modbus import ModbusError

# Measures what an I/O module really does when its host dies, through a wire from one of its outputs to an input.
#
# The station's safety rests on three things that a maker's manual does not always promise:
#
# - an output stays on while the host renews it;
# - it drops at the stated time once the host is silent;
# - it can be turned on again afterwards.
#
# Every request feeds a watchdog, so the drop cannot be watched. Each trial is silent for one length of time and then
# looks once, and the trials close in on the time of the drop.

TOLERANCE = 0.1
RELAY_S = 0.02
"""Allowed for a relay to open and an input to see that."""
SETTLE_S = 1.0
POLL_S = 0.002
HOLD_TIMES = 2.5
"""How long the output is held on, in stated drop-out times."""
LONGEST_S = 5.0
"""A module that is late is waited for until a trial is at least this long."""
HALVINGS = 6

NO_WIRE = (
    "the input does not follow the output. Wire that output to that input and to nothing else, "
    "and clear the module's safe mode."
)
NOT_HELD = "it went off while the station was holding it on. This module does not restart a pulse that is renewed"
HELD_ON = "the module HELD IT ON. Set its watchdog, with every safe value off"
NO_RECOVERY = "it did not come on again after the drop. Set the module to leave its safe mode by itself"


@dataclass(slots=True)
class DropOut:
    """The times are the longest silence after which the output was on, and the shortest after which it was off."""

    stated_ms: int
    on_at_ms: int = 0
    off_at_ms: int | None = None
    released: bool = False
    """It was off within the stated time and its tolerance."""
    fault: str = ""

    def __str__(self) -> str:
        if self.off_at_ms is None:
            return self.fault
        measured = f"it dropped between {self.on_at_ms} and {self.off_at_ms} ms after the last request"
        return f"{measured}; {self.fault or f'the station file says {self.stated_ms} ms'}"


def allowed_s(settings: ModuleSettings) -> float:
    return (1 + TOLERANCE) * (settings.release_s or 0) + RELAY_S


def after_silence(read: Callable[[], bool]) -> bool:
    """A module may close an idle connection, which costs the first request."""
    with suppress(ModbusError):
        return read()
    return read()


class _NoRecovery(Exception):
    pass


class Loopback:
    """The other outputs of `module` stay as they are. A link that fails raises ModbusError."""

    def __init__(self, module: IoModule, settings: ModuleSettings, output: Pin, wire: Pin) -> None:
        self._module = module
        self._settings = settings
        self._output = output
        self._wire = wire
        self._stated_s = settings.release_s or 0
        self._result = DropOut(round(1000 * self._stated_s))

    def measure(self) -> DropOut:
        if not (self._switch(False) and self._switch(True)):
            raise InputError(NO_WIRE)
        try:
            self._result.fault = self._time_the_drop() if self._holds() else NOT_HELD
        except _NoRecovery:
            self._result.fault = NO_RECOVERY
        return self._result

    def _holds(self) -> bool:
        end = time.monotonic() + HOLD_TIMES * self._stated_s
        while time.monotonic() < end:
            self._module.write()
            if not self._module.read_input(self._wire):
                return False
            time.sleep(POLL_S)
        return True

    def _time_the_drop(self) -> str:
        """Gives the fault, if there is one."""
        on_s = 0.0
        off_s = allowed_s(self._settings)
        while self._on_after(off_s):
            if off_s >= LONGEST_S:
                return HELD_ON
            on_s = off_s
            off_s *= 2
        self._result.released = on_s == 0
        for _ in range(HALVINGS):
            middle = (on_s + off_s) / 2
            if self._on_after(middle):
                on_s = middle
            else:
                off_s = middle
        by_watchdog = self._settings.pulse_address is None
        cure = "State its real watchdog_ms" if by_watchdog else "State its real pulse_unit_ms"
        if not self._result.released:
            return f"that is later than the {self._result.stated_ms} ms of the station file. {cure}"
        # A pulse is renewed halfway through, so the station relies on only that half.
        if off_s < (1 - TOLERANCE if by_watchdog else 0.5) * self._stated_s:
            return f"that is sooner than the {self._result.stated_ms} ms of the station file. {cure}"
        return ""

    def _on_after(self, silence_s: float) -> bool:
        try:
            came_on = self._switch(True)
        except ModbusError:
            self._module.read_input(self._wire)  # If the link is good, it was the write that the module refused.
            came_on = False
        if not came_on:
            raise _NoRecovery
        began = time.monotonic()
        self._module.renew(self._output)
        written = time.monotonic()
        time.sleep(silence_s)
        asked = time.monotonic()
        on = after_silence(lambda: self._module.read_input(self._wire))
        result = self._result
        if on:
            result.on_at_ms = max(result.on_at_ms, math.floor(1000 * (asked - written)))
        else:
            off_ms = math.ceil(1000 * (time.monotonic() - began))
            result.off_at_ms = min(result.off_at_ms or off_ms, off_ms)
        return on

    def _switch(self, on: bool) -> bool:
        """Whether the input followed."""
        self._module.set(self._output, on)
        self._module.renew(self._output)
        deadline = time.monotonic() + SETTLE_S
        while self._module.read_input(self._wire) != on:
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL_S)
        return True


# A station's wires by name, for testing them by hand while it is out of service.

WATCH_POLL_S = 0.02


class Terminals(Protocol):
    """A device that does not answer is an InputError."""

    @property
    def outputs(self) -> Collection[str]: ...

    def exchange(self, on: str | None) -> dict[str, bool]:
        """Holds this output on and the others off, for as long as calls keep coming. Gives the inputs."""

    def close(self) -> object: ...


class ModuleTerminals:
    """`outputs` and `inputs` are a station file's sections, in which a pin may be None."""

    def __init__(
        self,
        settings: ModuleSettings,
        outputs: Mapping[str, Pin | None],
        inputs: Mapping[str, Pin | None],
        tower: TowerSettings | None,
    ):
        self.outputs = {name: pin for name, pin in outputs.items() if pin} | (
            tower.lamps if tower and tower.pins else {}
        )
        self._settings = settings
        self._inputs = {name: pin for name, pin in inputs.items() if pin}
        self._module = IoModule(settings, self.outputs.values(), self._inputs.values())

    def exchange(self, on: str | None) -> dict[str, bool]:
        for name, pin in self.outputs.items():
            self._module.set(pin, name == on)
        try:
            self._module.exchange()
        except ModbusError as error:
            raise InputError(str(error)) from None
        return {name: self._module.get(pin) for name, pin in self._inputs.items()}

    def lets_go(self, name: str) -> bool:
        """Turns an output on, and falls silent as a hung host would: with the connection still open."""
        pin = self._plain_output(name)
        self.exchange(name)
        try:
            if not self._module.read_back(pin):
                raise InputError(f"'{name}' did not come on. Check its channel, and clear the module's safe mode.")
            time.sleep(allowed_s(self._settings))
            return not after_silence(lambda: self._module.read_back(pin))
        except ModbusError as error:
            raise InputError(str(error)) from None

    def measure_drop_out(self, name: str, wired_to: str) -> DropOut:
        """`wired_to` is an input's name or a channel number."""
        output = self._plain_output(name)
        channel = self._inputs[wired_to].channel if wired_to in self._inputs else wired_to
        try:
            wire = Pin.model_validate(channel)
        except ValueError:
            names = ", ".join(self._inputs)
            raise InputError(f"there is no input '{wired_to}'. Give a channel number, or one of: {names}.") from None
        self.exchange(None)
        try:
            return Loopback(self._module, self._settings, output, wire).measure()
        except ModbusError as error:
            raise InputError(str(error)) from None

    def _plain_output(self, name: str) -> Pin:
        if self.outputs[name].invert:
            raise InputError(f"'{name}' is inverted, so the module's safe value turns it on. Test another output.")
        return self.outputs[name]

    def close(self) -> str:
        """Turns every output off. Gives "", or why it could not."""
        return self._module.close()
