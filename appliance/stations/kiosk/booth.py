"""A kiosk's booth: door, lamps, beam, mat and buttons, all on one Modbus I/O module.

The door's output is a permit. It is off at start, on a stop and, by the module's own watchdog, when the host dies.
"""

from typing import Self

from pydantic import model_validator

from appliance.io.module import IoModule, ModuleSettings, Pin, require_distinct, require_watchdog
from appliance.io.tower import Signal, TowerSettings, open_tower
from appliance.records import Verdict
from appliance.settings import Settings
from appliance.stations.kiosk.logic import BoothLevels, Kiosk, KioskState

WATCHED = {
    "exit_release": "the exit release is pressed",
    "gantry_stop": "the gantry stop is pressed",
    "maintenance": "the maintenance switch is on",
    "second_person": "tailgating: the booth's sensor sees more than one person",
}
"""Only watched: each takes the kiosk out of service."""


class BoothInputs(Settings):
    entry_beam: Pin
    mat: Pin
    clear: Pin
    rescan: Pin | None = None
    exit_release: Pin | None = None
    gantry_stop: Pin | None = None
    maintenance: Pin | None = None
    second_person: Pin | None = None


class BoothOutputs(Settings):
    door: Pin
    enter: Pin
    pose: Pin
    alarm: Pin
    fault: Pin


class BoothSettings(ModuleSettings):
    inputs: BoothInputs
    outputs: BoothOutputs

    @model_validator(mode="after")
    def _safe(self) -> Self:
        require_watchdog(self, "the door", self.outputs.door)
        require_distinct(**dict(self.inputs))
        require_distinct(**dict(self.outputs))
        return self


class Booth:
    """`read` and `show` raise ModbusError."""

    def __init__(self, settings: BoothSettings, tower: TowerSettings | None = None) -> None:
        self._inputs = settings.inputs
        self._outputs = settings.outputs
        outputs = [*dict(settings.outputs).values(), *(tower.pins if tower else ())]
        self._module = IoModule(settings, outputs, [pin for _, pin in settings.inputs if pin])
        self._tower = open_tower(tower, self._module)

    def read(self) -> BoothLevels:
        self._module.read()
        return BoothLevels(*map(self.is_on, ("entry_beam", "mat", "clear", "rescan")))

    def is_on(self, name: str) -> bool:
        """An input as last read. One that is not wired is off."""
        pin = getattr(self._inputs, name)
        return pin is not None and self._module.get(pin)

    @property
    def stopped(self) -> str | None:
        return next((reason for name, reason in WATCHED.items() if self.is_on(name)), None)

    def show(self, kiosk: Kiosk, out_of_service: bool, faulted: bool, until: float) -> None:
        """Past `until`, the inputs behind this state are too old to release the door on."""
        state = kiosk.state
        pins = self._outputs
        alarm = kiosk.shown is not None and kiosk.shown.verdict is Verdict.REJECT
        fault = faulted or (state is KioskState.HELD and not alarm)
        self._module.set(pins.door, state is KioskState.OPEN, until)
        self._module.set(pins.enter, state is KioskState.READY and not out_of_service)
        self._module.set(pins.pose, state in (KioskState.POSING, KioskState.SCANNING))
        self._module.set(pins.alarm, alarm)
        self._module.set(pins.fault, fault)
        calm = {KioskState.READY: Signal.READY, KioskState.OPEN: Signal.PASS}.get(state, Signal.BUSY)
        self._tower.show(Signal.ALARM if alarm else Signal.FAULT if fault else calm)
        self._module.write()

    def close(self) -> None:
        self._module.close()
        self._tower.close()
