"""A line's gate, belt and sensors on a plain Modbus I/O module.

The host keeps the time here, and the host can die with the gate open. So the module must shut the gate by itself, by
its timed pulse or its watchdog, before the next part can reach it. `check` refuses any line where it could not.
"""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from appliance.io.events import Acknowledge, LineStatus, Missed, OutputEvent, OutputState, Reset, Spoiled, Trigger
from appliance.io.module import IoModule, ModuleSettings, Pin, Safeguards, require_distinct, require_watchdog
from appliance.io.terminals import ModuleTerminals
from appliance.io.tower import Signal, TowerSettings, open_tower
from appliance.records import Verdict
from appliance.settings import Settings
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.actuator import ActuatorSettings, require_lane_sensor, signal_for
from firmware_io.modbus import ModbusError

# Works a line's gate by the clock, from polled inputs. No I/O; time is an argument.
#
# - With no encoder, a part's place is its age times the belt's speed. So whenever the belt may have stopped, the parts
#   on it are forgotten, and the gate, at rest, rejects them. The at-speed signal tells when it is slowed from outside.
# - An edge happened some time between the poll that did not see it and the reply that did. The gate's opening is
#   widened by that doubt, and a part whose opening could touch a neighbour is rejected with it.
# - Only a passed part, at its own time, may cross the good-lane sensor. Anything else stops the belt until it is reset,
#   and so does a spell in which such a thing could have crossed unseen.

BLIND_SHARE = 0.6
"""A part may be missed if the polls are further apart than this share of its shadow."""
LONG_SHARE = 1.15

STARTED = "the station has started: clear the good lane and press reset"
STRAY = (
    "a part that was not passed is in the good lane: the gate is stuck or the photo-eye is blind. Clear it, and reset"
)
UNWATCHED = (
    "the good lane went unwatched: the link to the I/O module failed, or the station stalled. Clear it, and reset"
)
SLOW = "parts block the photo-eye for too long: the belt is slower than belt.speed_mm_s. Clear the good lane, and reset"
SLOWED = "the belt is slower than belt.speed_mm_s: its at-speed signal went off. Clear the good lane, and reset"
BLIND = "the photo-eye went unread: the link to the I/O module failed, or the station stalled"
CLOSE = "too close to another part for the gate to separate them, or the photo-eye flickers"
LONG = "it blocked the photo-eye for too long: two parts are touching"
UNSTEADY = "the belt was not at speed all the way from the photo-eye to the gate, or its at-speed signal is off"
LATE = "the verdict came too late to open the gate"


@dataclass(frozen=True, slots=True)
class Levels:
    eye: bool = False
    lane: bool = False
    bin_full: bool = False
    acknowledge: bool = False
    reset: bool = False
    at_speed: bool = True


@dataclass(frozen=True, slots=True)
class PollTiming:
    """`cycle_s`: the longest time between polls. `steady_s`: the longest silence that surely leaves the belt on."""

    cycle_s: float
    steady_s: float
    ramp_s: float = 0.0
    fire: bool = False


@dataclass(slots=True)
class _TimedPart:
    """With no `tag`, it represents any parts that went by unseen."""

    tag: int | None
    earliest: float
    latest: float
    tail: float
    spoiled: bool = False
    passed: bool = False
    opened: bool = False
    crossed: bool = False


class TimedGate:
    """`events` is for the caller to take."""

    def __init__(self, belt: BeltSettings, link: PollTiming):
        self.events: list[OutputEvent] = []
        self.opened_for = 0
        """The tag of the last part that the gate was opened for."""
        self._link = link
        self._period = belt.period_s
        speed = belt.speed_mm_s
        self._lead = belt.lead_ms / 1000
        self._shadow = belt.part_mm / speed
        self._to_gate = belt.gate_mm / speed
        self._to_lane = None if belt.lane_mm is None else belt.lane_mm / speed
        self._early = belt.margin_mm / speed + self._lead + link.cycle_s
        self._dwell = belt.dwell_mm / speed
        self._lane_play = (belt.pitch_mm - belt.part_mm) / speed / 2
        self._parts: deque[_TimedPart] = deque()
        self._tags = self._long_in_a_row = 0
        self._levels = Levels(acknowledge=True, reset=True)
        self._asked: float | None = None
        self._at_eye: _TimedPart | None = None
        self._lane_since = math.inf
        self._at_speed = math.inf
        self._stopped = STARTED
        self._panel: OutputState | None = None

    def sense(self, levels: Levels, asked: float, heard: float) -> None:
        """One poll: the module read `levels` between `asked` and `heard`."""
        since = asked if self._asked is None else self._asked
        before = self._levels
        self._levels = levels
        self._asked = asked
        blind = heard - since > BLIND_SHARE * self._shadow
        if blind:
            self._was_blind(since, heard)
        if heard - since > self._link.steady_s and self._at_speed < math.inf:
            self._halt(UNWATCHED if self._to_lane else "")
        if not levels.at_speed and asked >= self._at_speed:
            self._halt(SLOWED)
        elif not levels.at_speed:
            self._at_speed = math.inf
        if levels.eye and not before.eye:
            self._trigger(since, heard, BLIND if blind else "")
        self._watch_eye(levels.eye, asked, heard)
        self._watch_lane(levels.lane, before.lane, since, asked, heard)
        if levels.acknowledge and not before.acknowledge:
            self.events.append(Acknowledge())
        if levels.reset and not before.reset and not (self._stopped and levels.lane):
            self._stopped = ""
            self._long_in_a_row = 0
            self.events.append(Reset())
        while self._parts and self._parts[0].tail + (self._to_lane or self._to_gate) + self._period < since:
            self._parts.popleft()
        self._report("")

    def fail(self, asked: float, reason: str) -> None:
        """A poll failed. If none has succeeded yet, the photo-eye has gone unread since the first was `asked`."""
        if self._asked is None:
            self._asked = asked
        self._report(reason)

    def _report(self, fault_reason: str) -> None:
        if (panel := OutputState(fault_reason, self._stopped, self._levels.bin_full)) != self._panel:
            self._panel = panel
            self.events.append(panel)

    def permit(self, tag: int) -> None:
        """This part was proven good."""
        for part in self._parts:
            part.passed = part.passed or part.tag == tag

    def drive(self, now: float, may_run: bool) -> tuple[float, bool]:
        """Until when the gate is to be open (the past, if shut), and whether the belt is to run."""
        if self._stopped or not may_run:
            self._halt("")
            return -math.inf, False
        self._at_speed = min(self._at_speed, now + self._link.cycle_s + self._link.ramp_s)
        for part in self._parts:
            if part.passed and not part.spoiled and now >= self._opens(part):
                if not part.opened and now > part.earliest + self._to_gate - self._lead:
                    self._spoil(part, LATE)
                elif now < self._shuts(part):
                    part.opened = True
                    self.opened_for = part.tag or 0
                    return self._shuts(part), True
        return -math.inf, True

    def _opens(self, part: _TimedPart) -> float:
        return part.earliest + self._to_gate - self._early

    def _shuts(self, part: _TimedPart) -> float:
        return part.latest + self._to_gate + self._shadow + self._dwell - self._lead

    def _trigger(self, earliest: float, latest: float, fault_reason: str) -> None:
        self._tags += 1
        part = _TimedPart(self._tags, earliest, latest, latest)
        ahead = next((other for other in reversed(self._parts) if other.tag is not None), None)
        if earliest < self._at_speed:
            fault_reason = UNSTEADY
        if ahead is not None and (
            latest - ahead.earliest < self._period
            or self._opens(part) + self._lead < ahead.tail + self._to_gate
            or self._shuts(ahead) + self._lead + self._link.cycle_s > earliest + self._to_gate
        ):
            self._spoil(ahead, fault_reason or CLOSE)
            fault_reason = fault_reason or CLOSE
        part.spoiled = bool(fault_reason)
        self._at_eye = part
        self._parts.append(part)
        self.events.append(Trigger(self._tags, earliest, latest, self._link.fire, fault_reason, stamped=False))

    def _watch_eye(self, blocked: bool, asked: float, heard: float) -> None:
        """One long sensor pulse is two parts that touch. Two in a row mean a slow belt, so all positions are wrong."""
        if (part := self._at_eye) is None:
            return
        part.tail = heard
        if not blocked:
            self._at_eye = None
            self._long_in_a_row = 0
        elif asked - part.latest > LONG_SHARE * self._shadow and part.earliest >= self._at_speed:
            part.tail = heard + self._shadow
            self._at_eye = None
            self._spoil(part, LONG)
            self._long_in_a_row += 1
            if self._long_in_a_row > 1:
                self._halt(SLOW)

    def _watch_lane(self, blocked: bool, was_blocked: bool, since: float, asked: float, heard: float) -> None:
        if self._to_lane is None or not blocked:
            return
        if not was_blocked:
            self._lane_since = heard
            due = self._due_at_lane(since, heard)
            if not (own := next((part for part in due if part.opened and not (part.crossed or part.spoiled)), None)):
                self._halt(STRAY)
            else:
                own.crossed = True
        elif asked - self._lane_since > LONG_SHARE * self._shadow and self._at_speed < math.inf:
            self._halt(STRAY)

    def _due_at_lane(self, since: float, until: float) -> list[_TimedPart]:
        first = since - (self._to_lane or 0) - self._lane_play
        last = until - (self._to_lane or 0) + self._lane_play
        return [part for part in self._parts if part.latest >= first and part.earliest <= last]

    def _was_blind(self, since: float, until: float) -> None:
        self.events.append(Missed(None, since, BLIND, unwatched=True))
        self._parts.append(_TimedPart(None, since, until, until, spoiled=True))
        if self._to_lane is not None and any(not part.opened for part in self._due_at_lane(since, until)):
            self._halt(UNWATCHED)

    def _spoil(self, part: _TimedPart, reason: str) -> None:
        if not part.spoiled and part.tag is not None:
            self.events.append(Spoiled(part.tag, reason))
        part.spoiled = True

    def _halt(self, latch: str) -> None:
        self._stopped = self._stopped or latch
        self._at_speed = math.inf
        for part in self._parts:
            if not part.opened and part.latest + self._to_gate > (self._asked or 0):
                self._spoil(part, UNSTEADY)
        self._parts.clear()


# A line's gate, belt and sensors on a plain Modbus I/O module.

HUNG_S = 0.5
RETRY_S = 0.02


class CoilOutputs(Settings):
    """A `gate` with `invert` is energised to reject, as an air jet is."""

    gate: Pin = Pin(channel=0)
    belt: Pin = Pin(channel=1)


class CoilInputs(Settings):
    eye: Pin = Pin(channel=0)
    reset: Pin = Pin(channel=1)
    lane: Pin | None = None
    at_speed: Pin | None = None
    acknowledge: Pin | None = None
    bin_full: Pin | None = None


class CoilsSettings(ModuleSettings, ActuatorSettings):
    has_lamps = True

    type: Literal["coils"]
    outputs: CoilOutputs = CoilOutputs()
    inputs: CoilInputs = CoilInputs()
    hold_ms: int = Field(500, ge=100, le=10_000)
    poll_ms: float = Field(4, ge=0, le=1000)
    ramp_ms: float = Field(500, ge=0, le=60_000, description="the time that the belt takes to reach its speed")
    camera_fired_by: Literal["eye", "station"] = "eye"
    without_speed_signal: bool = Field(
        False, description="accept that a belt which slows opens the gate for another part"
    )

    @property
    def link(self) -> PollTiming:
        steady_s = (self.release_s or 0) / (1 if self.pulse_address is None else 2)
        cycle_s = self.poll_ms / 1000 + 2 * self.transaction_s
        return PollTiming(cycle_s, steady_s, self.ramp_ms / 1000, self.camera_fired_by == "station")

    def check(self, belt: BeltSettings, tower: TowerSettings | None) -> list[str]:
        require_watchdog(self, "the gate")
        require_watchdog(self, "the belt", self.outputs.belt)
        require_distinct(**dict(self.outputs), **(tower.lamps if tower and tower.pins else {}))
        require_distinct(**dict(self.inputs))
        if (belt.lane_mm is None) != (self.inputs.lane is None):
            raise ValueError("the good-lane sensor needs belt.lane_mm and output.inputs.lane. Give both or neither.")
        require_lane_sensor(belt, self.outputs.gate.invert)
        if self.inputs.at_speed is None and not self.without_speed_signal:
            raise ValueError(
                "if anything slows the belt, the gate opens for whichever part is there. Wire the drive's at-speed "
                "contact or a speed switch as output.inputs.at_speed, or accept that with 'without_speed_signal: true' "
                "under 'output'."
            )
        link = self.link
        release_s = self.release_s or 0
        doubt_s = link.cycle_s + self.transaction_s
        if link.steady_s < 2 * doubt_s:
            raise ValueError(
                f"polls may be {1000 * doubt_s:.0f} ms apart, and the module would drop its outputs between them. "
                "Raise the baud rate, or lower poll_ms, or raise watchdog_ms or hold_ms."
            )
        overrun_s = release_s if self.pulse_address is None else self.pulse_unit_ms / 1000
        clear_mm = belt.pitch_mm - belt.part_mm
        lead_s = belt.lead_ms / 1000
        limits = {
            f"if the host dies, the module takes {1000 * overrun_s:.0f} ms to shut the gate, and the next part is in": (
                (clear_mm - belt.dwell_mm) / (overrun_s + doubt_s + self.transaction_s)
            ),
            "the gate would open on the part ahead": (
                (clear_mm - belt.margin_mm) / (lead_s + link.cycle_s + 2 * doubt_s)
            ),
            "a part could cross the photo-eye between two polls": BLIND_SHARE * belt.part_mm / doubt_s,
        }
        danger = min(limits, key=limits.__getitem__)
        most = 60 * max(limits[danger], 0) / belt.pitch_mm
        if belt.speed_mm_s > limits[danger]:
            raise ValueError(
                f"at {60 / belt.period_s:.0f} parts a minute, {danger}. Lower belt.speed_mm_s to "
                f"{max(limits[danger], 0) // 1:.0f} ({most:.0f} a minute), space the parts out, or use a faster "
                "module, or the `controller` output."
            )
        lines = [f"coils: safe up to {most:.0f} parts a minute, and only at a constant {belt.speed_mm_s:g} mm/s"]
        if belt.lane_mm is not None:
            run_on_mm = belt.speed_mm_s * release_s
            lines.append(
                f"coils: keep the good bin {run_on_mm:.0f} mm, plus the belt's coasting, past the good-lane sensor"
            )
        return lines

    def open(
        self, belt: BeltSettings, tower: TowerSettings | None, distances_mm: Collection[float] = ()
    ) -> "CoilsOutput":
        return CoilsOutput(self, belt, tower)

    def safeguards(self, belt: BeltSettings, tower: TowerSettings | None) -> Safeguards:
        return {"the I/O module": self.terminals(tower).close}

    def terminals(self, tower: TowerSettings | None) -> ModuleTerminals:
        return ModuleTerminals(self, dict(self.outputs), dict(self.inputs), tower)


class CoilsOutput:
    def __init__(self, settings: CoilsSettings, belt: BeltSettings, tower: TowerSettings | None = None):
        self._settings = settings
        self._gate = TimedGate(belt, settings.link)
        self._inputs = {name: pin for name, pin in settings.inputs if pin is not None}
        outputs = [settings.outputs.gate, settings.outputs.belt, *(tower.pins if tower else ())]
        self._module = IoModule(settings, outputs, self._inputs.values())
        self._tower = open_tower(tower if tower and tower.pins else None, self._module)
        self._passes: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._shown = (LineStatus(), -HUNG_S)
        self._closing = threading.Event()
        self._serving = threading.Lock()

    def serve(self, report: Callable[[OutputEvent], None]) -> None:
        nap = 0.0
        with self._serving:
            while not self._closing.wait(nap):
                nap = self.turn(report)

    def turn(self, report: Callable[[OutputEvent], None]) -> float:
        """Poll the inputs and work the outputs, once. Gives how long to rest."""
        nap = self._settings.poll_ms / 1000
        asked = time.monotonic()
        try:
            self._poll(asked, report)
            self._drive()
        except ModbusError as error:
            self._gate.fail(asked, str(error))
            nap = RETRY_S
        self._tell(report)
        return nap

    def act(self, tag: int, verdict: Verdict, values_mm: Sequence[float] = ()) -> None:
        if verdict is Verdict.PASS:
            self._passes.put(tag)

    def before_gate(self, tag: int) -> bool:
        return tag > self._gate.opened_for

    def show(self, status: LineStatus) -> None:
        self._shown = (status, time.monotonic())

    def close(self) -> None:
        self._closing.set()
        with self._serving:
            self._module.close()

    def _poll(self, asked: float, report: Callable[[OutputEvent], None]) -> None:
        self._module.read()
        levels = Levels(**{name: self._module.get(pin) for name, pin in self._inputs.items()})
        self._gate.sense(levels, asked, time.monotonic())
        self._tell(report)

    def _drive(self) -> None:
        while not self._passes.empty():
            self._gate.permit(self._passes.get())
        (status, shown) = self._shown
        now = time.monotonic()
        outputs = self._settings.outputs
        heard = now - shown < HUNG_S
        open_until, run = self._gate.drive(now, heard and status.run)
        self._module.set(outputs.gate, open_until > now, until=open_until)
        self._module.set(outputs.belt, run)
        if not run:
            self._module.insist(outputs.belt)
        self._tower.show(signal_for(status) if heard else Signal.FAULT)
        self._module.write(most=1)

    def _tell(self, report: Callable[[OutputEvent], None]) -> None:
        events = self._gate.events
        self._gate.events = []
        for event in events:
            report(event)
