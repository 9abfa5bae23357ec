"""The device between the simulated belt and a station: an I/O controller, a PLC or an I/O module."""

from dataclasses import dataclass
from typing import Any, Protocol

from appliance.records import Verdict
from appliance.stations.line.belt import BeltSettings


@dataclass(frozen=True, slots=True)
class LineLayout:
    """The line as built. Distances run from the photo-eye; the first fields are the station file's `belt`."""

    speed_mm_s: float
    part_mm: float
    pitch_mm: float
    gate_mm: float
    lead_ms: float
    lane_mm: float | None
    bin_mm: float
    spacing_mm: float
    coast_mm: float
    unevenness: float = 0.25
    """A part lies up to this share of the spare room from its even place."""
    operator_s: float = 0.5
    """From a stop until the operator resets."""
    scan_mm: float = 5
    """The belt's travel between two of a device's scans, while its inputs are still."""

    @classmethod
    def for_rate(cls, per_min: float) -> "LineLayout":
        """40 mm parts about 100 mm apart, with a second of belt to the gate and another from the sensor to the bin."""
        speed = 100 * per_min / 60
        gate = max(speed, 150)
        return cls(speed, 40, 85, gate, 5, gate + 100, 2 * gate + 100, 100, 0.05 * speed)

    @classmethod
    def of(cls, belt: BeltSettings) -> "LineLayout":
        """A station file's line at its full rate, with a second of belt from the last sensor to the bin."""
        speed = belt.speed_mm_s
        last = belt.lane_mm or belt.gate_mm
        bin_mm = last + max(speed, 150, 2 * belt.part_mm)
        spacing = belt.pitch_mm / 0.85
        return cls(
            speed, belt.part_mm, belt.pitch_mm, belt.gate_mm, belt.lead_ms, belt.lane_mm, bin_mm, spacing, 0.05 * speed
        )

    @property
    def spacing_s(self) -> float:
        return self.spacing_mm / self.speed_mm_s

    @property
    def per_min(self) -> float:
        return 60 * self.speed_mm_s / self.spacing_mm

    def settings(self) -> dict[str, Any]:
        keys = ("speed_mm_s", "part_mm", "pitch_mm", "gate_mm", "lead_ms", "lane_mm")
        return {key: getattr(self, key) for key in keys} | {"without_lane_sensor": self.lane_mm is None}


class LineWires(Protocol):
    """The wires of the line, as they stand at the time of the current `step`."""

    eye: bool
    lane: bool
    bin_full: bool
    acknowledge: bool
    reset: bool
    travel_mm: float

    @property
    def at_speed(self) -> bool: ...

    def trigger(self, tag: int | None, fire: bool = True) -> None:
        """The device took the part at the eye for an item, with this id if it has one, and fired the camera."""

    def drive(self, gate: bool, run: bool) -> None:
        """Let parts through to the good lane, and let the belt run. Both start off."""

    def verdict(self, tag: int, verdict: Verdict, seen: float) -> None:
        """A verdict for this id was on the wire at `seen`. A device without ids leaves that to the journal."""


class LineDevice(Protocol):
    """All of it is called from the plant's one thread."""

    faults: tuple[str, ...]
    extra_faults: tuple[str, ...]
    """The names that `inject` takes. The extra ones are not part of `all`."""

    def settings(self) -> dict[str, Any]:
        """The station file's `output` section, pointed at this device."""

    def step(self, now: float, line: LineWires) -> float:
        """Read the inputs and drive the outputs. Gives the time by which to be called again.

        It is also called at each edge of an input. `now` is exact virtual time on the monotonic clock's scale: it
        never runs ahead of that clock, and trails it while the plant catches up after being descheduled.
        """

    def inject(self, fault: str, now: float) -> None: ...

    def close(self) -> None: ...


class Pacer:
    """Steps a device as its own scan loop would, without the idle turns: every few millimetres, and once an input
    has had time to settle."""

    LONGEST_S = 0.02

    def __init__(self, layout: LineLayout, debounce_ms: int) -> None:
        self._step_s = min(layout.scan_mm / layout.speed_mm_s, self.LONGEST_S)
        self._debounce_s = (debounce_ms + 0.01) / 1000
        self._inputs = (False, False)

    def next_step(self, now: float, line: LineWires) -> float:
        before = self._inputs
        self._inputs = (line.eye, line.lane)
        return now + (self._step_s if before == self._inputs else min(self._debounce_s, self._step_s))
