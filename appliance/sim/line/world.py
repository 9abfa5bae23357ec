"""The whole line but its wires: a feeder, the belt, the camera, an operator and the faults. No I/O and no clock.

The same model runs in real time against a station process, and in simulated time against its decision code.
"""

import random
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Protocol

from appliance.errors import InputError
from appliance.sim.line import camera
from appliance.sim.line.belt import Belt, BeltPart
from appliance.sim.line.camera import Camera, CameraCable
from appliance.sim.line.device import LineDevice, LineLayout

FAULTS = (*camera.FAULTS, "trigger-missed", "trigger-double", "parts-touching", "gate-stuck")
HOST_FAULTS = ("station-kill", "station-pause")
EXTRA_FAULTS = ("belt-slow", "bin-full", *camera.EXTRA_FAULTS)
"""They are had by name, and are not part of `all`."""

EYE = {"trigger-missed": (), "trigger-double": ((0, 0.3), (0.65, 1))}
PATROL_S = 0.125
PRESS_S = 0.15
RESTART_S = 0.2
PAUSE_S = 1.5
SLOW_S = 2.0
GIVE_UP_S = 90


class Host(Protocol):
    """The station's process."""

    @property
    def ready(self) -> bool: ...

    def kill(self) -> None: ...

    def start(self, wait: bool) -> object: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...


class CameraPlace(NamedTuple):
    """A camera at a distance from the photo-eye has a trigger sensor of its own."""

    cable: CameraCable
    distance_mm: float = 0


class World:
    """`faults` maps item numbers to names. One waits while the station is down, where it would test nothing.

    The feeder is `held` ahead of item `hold_at`, until it is released. Each of `cues` is called midway between its
    item and the one before. A fault of a camera strikes each of the `cameras` in turn, by the item's number.
    """

    def __init__(
        self,
        layout: LineLayout,
        device: LineDevice,
        cameras: Mapping[str, CameraPlace],
        host: Host,
        items: int,
        faults: Mapping[int, str],
        seed: int,
        now: float,
        hold_at: int = 0,
        cues: Mapping[int, Callable[[], None]] | None = None,
    ) -> None:
        self.held = False
        self._hold_at = hold_at
        self._cues = cues or {}
        self._skipped_mm = 0.0
        self.parts: list[BeltPart] = []
        self.injected: Counter[str] = Counter()
        self.belt = Belt(layout, device, self._expose, now)
        self._rng = random.Random(seed)
        wrap_at = min((item for item, name in faults.items() if name == "frame-id-wrap"), default=None)
        self.cameras = {name: Camera(place.cable, self._rng, wrap_at, name) for name, place in cameras.items()}
        self.distances_mm = {name: place.distance_mm for name, place in cameras.items()}
        self._device = device
        self._host = host
        self._items = items
        self._faults = faults
        self._waiting: deque[str] = deque()
        self._host_down = False
        self._feed()
        self._patrol()

    @property
    def done(self) -> bool:
        return len(self.parts) == self._items and not (self.belt.parts_on_belt or self._host_down or self.held)

    @property
    def seconds(self) -> float:
        """From the belt's first movement until the last part had ended, stops included."""
        return max(((part.ended or 0) - (self.belt.started or 0) for part in self.parts), default=0)

    def feed_no_more(self) -> None:
        self._items = len(self.parts)

    def release(self) -> None:
        self.held = False
        self._hold_at = 0
        self._skipped_mm = self.belt.travel_mm - (len(self.parts) - 1) * self.belt.layout.spacing_mm
        self._feed()

    def strike(self, fault: str) -> None:
        """The next part that is laid down has this fault."""
        self._waiting.append(fault)

    def leave_gap(self, seconds: float) -> None:
        self._skipped_mm += seconds * self.belt.layout.speed_mm_s

    def lay(self, part: BeltPart) -> None:
        self.belt.put(part, EYE.get(part.fault or "", ((0, 1),)))
        for name, distance_mm in self.distances_mm.items():
            if distance_mm:
                self.belt.at(part.nose_mm + distance_mm, partial(self._expose, part, name))
        if part.fault:
            self.belt.at(part.nose_mm, partial(self._inject, part.fault))

    def require_progress(self) -> None:
        if self.belt.stopped is not None and self.belt.now - self.belt.stopped > GIVE_UP_S:
            raise InputError(
                f"the belt has stood for {GIVE_UP_S} s at item {len(self.parts)}, and resets do not start it. "
                "The station's log says why it withholds the run output."
            )

    def _expose(self, part: BeltPart, only: str | None) -> None:
        for turn, (name, each) in enumerate(self.cameras.items()):
            if name == only or not (only or self.distances_mm[name]):
                each.expose(part, self.belt, part.fault if part.number % len(self.cameras) == turn else None)

    def _feed(self) -> None:
        """Each part is laid down as the one before it reaches the photo-eye."""
        layout = self.belt.layout
        number = len(self.parts) + 1
        self.held = number == self._hold_at <= self._items
        if self.held or number > self._items:
            return
        play = min(layout.spacing_mm - layout.pitch_mm, layout.part_mm) * layout.unevenness
        nose_mm = self._skipped_mm + number * layout.spacing_mm + self._rng.uniform(-play, play)
        part = BeltPart(number, nose_mm, self._next_fault(number))
        if part.fault == "parts-touching":
            part.nose_mm = self.parts[-1].nose_mm + layout.part_mm - 0.01
        if number in self._cues:
            before_mm = self.parts[-1].nose_mm if self.parts else 0
            self.belt.at(max((before_mm + part.nose_mm) / 2, self.belt.travel_mm), self._cues[number])
        self.parts.append(part)
        self.lay(part)
        self.belt.at(part.nose_mm, self._feed)

    def _next_fault(self, number: int) -> str | None:
        if number in self._faults:
            self._waiting.append(self._faults[number])
        if not self._waiting or (self._waiting[0] == "parts-touching" and (number == 1 or self.parts[-1].end)):
            return None
        running_out = self._items - number < 2 * len(self._waiting)
        return self._waiting.popleft() if running_out or (not self._host_down and self._host.ready) else None

    def _inject(self, fault: str) -> None:
        belt = self.belt
        if fault in HOST_FAULTS and self._host_down:
            belt.after(RESTART_S, partial(self._inject, fault))
            return
        self.injected[fault] += 1
        match fault:
            case "gate-stuck":
                belt.gate_stuck = True
            case "bin-full":
                belt.bin_full = True
            case "belt-slow":
                belt.pace = self._rng.uniform(0.3, 0.8)
                belt.after(SLOW_S, partial(setattr, belt, "pace", 1.0))
            case "station-kill":
                self._host_down = True
                self._host.kill()
                belt.after(RESTART_S, self._restart)
            case "station-pause":
                self._host_down = True
                self._host.pause()
                belt.after(PAUSE_S, self._resume)
            case _ if fault in (*self._device.faults, *self._device.extra_faults):
                self._device.inject(fault, belt.now)

    def _restart(self) -> None:
        self._host.start(wait=False)
        self._host_down = False

    def _resume(self) -> None:
        self._host.resume()
        self._host_down = False

    def _patrol(self) -> None:
        """The operator comes to any stop: clears the lane, frees the gate, empties the bin, acknowledges and resets."""
        belt = self.belt
        if belt.stopped is None or belt.now - belt.stopped < belt.layout.operator_s:
            belt.after(PATROL_S, self._patrol)
            return
        belt.clear_lane()
        belt.gate_stuck = belt.bin_full = False
        presses = (("acknowledge", True), ("acknowledge", False), ("reset", True), ("reset", False))
        for turn, (button, pressed) in enumerate(presses):
            belt.after(turn * PRESS_S, partial(setattr, belt, button, pressed))
        belt.after(len(presses) * PRESS_S, self._patrol)
