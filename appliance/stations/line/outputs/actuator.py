"""A way for a line to act: it hears triggers, and works the gate and the belt."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, Protocol

from appliance.errors import InputError
from appliance.io.events import LineStatus, OutputEvent
from appliance.io.module import Safeguards
from appliance.io.terminals import Terminals
from appliance.io.tower import Signal, TowerSettings
from appliance.records import Verdict
from appliance.settings import Settings
from appliance.stations.line.belt import BeltSettings
from firmware_io import serial_protocol as wire

VERDICT_CODES = {Verdict.PASS: wire.PASS, Verdict.REJECT: wire.REJECT, Verdict.FAULT: wire.FAULT}
"""The same on the serial link and in the PLC's registers."""
MAY_HAVE_PASSED = ". It was good, and if it was nearly at the gate it may have gone through"
"""Ends the reason of a pass that is withdrawn where the station could not follow its part."""


def signal_for(status: LineStatus) -> Signal:
    if status.alarms or status.stopped:
        return Signal.ALARM if status.buzzer else Signal.HELD
    return Signal.FAULT if status.fault_reason else Signal.READY


def require_lane_sensor(belt: BeltSettings, jet: bool) -> None:
    if jet and belt.lane_mm is None:
        raise ValueError(
            "a gate that is energised to reject passes everything when it fails. "
            "Fit a good-lane sensor and give belt.lane_mm."
        )


class Actuator(Protocol):
    """`serve` runs on a thread of its own. The rest is called from the inspection loop, and never blocks."""

    def serve(self, report: Callable[[OutputEvent], None]) -> None:
        """Talk to the device until `close`, reconnecting for ever. Triggers are reported in order."""

    def act(self, tag: int, verdict: Verdict, values_mm: Sequence[float] = ()) -> None:
        """Called once for each trigger, in trigger order. A part that gets no PASS in time must be rejected.

        `values_mm` are its dimensions in the order of the station file, for a device that can show them.
        """

    def before_gate(self, tag: int) -> bool:
        """Whether this part, which was passed, would lose its pass if the station ended now."""

    def show(self, status: LineStatus) -> None:
        """Called at least 20 times a second. Heartbeats depend on it, so that a hung loop looks like a dead host."""

    def close(self) -> None:
        """Leave the outputs safe, and make `serve` return."""


class ActuatorSettings(Settings):
    """A line's `output` section. Nothing but the subclass knows what its `type` means."""

    chooses_job: ClassVar[bool] = False
    """The device says which job runs, so no order may."""
    has_lamps: ClassVar[bool] = False
    """True if it drives a tower of type `coils`."""
    measures_travel: ClassVar[bool] = False
    """True if it reports when a part has `Reached` each of the distances that it is opened with."""
    stall_s: ClassVar[float] = 0
    """How long the device may keep a trigger, and then a verdict, waiting."""

    type: str

    @abstractmethod
    def check(self, belt: BeltSettings, tower: TowerSettings | None) -> list[str]:
        """Lines for `linesift check`. Raises ValueError for a line that cannot be safe this way."""

    @abstractmethod
    def open(
        self, belt: BeltSettings, tower: TowerSettings | None, distances_mm: Collection[float] = ()
    ) -> Actuator: ...

    def require_distance(self, belt: BeltSettings, distance_mm: float) -> None:
        """Raises ValueError if a camera this far from the photo-eye could be paired with the wrong part."""

    @abstractmethod
    def safeguards(self, belt: BeltSettings, tower: TowerSettings | None) -> Safeguards:
        """For `linesift safe`, once the station's process has gone."""

    def terminals(self, tower: TowerSettings | None) -> Terminals:
        """For `linesift io`."""
        raise InputError(f"with the '{self.type}' output the wires are not the station's. Test them from that device.")
