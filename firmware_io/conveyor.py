"""Follows parts from the photo-eye to the good-lane sensor by encoder count. Runs under MicroPython too.

- The gate lets a part through only if it was granted a pass before its window began, and nothing spoiled it since.
- Parts that are too close or too long are spoiled, because the gate cannot take one of them without its neighbour.
  So is whatever blocks the photo-eye at the start, since its nose was not seen.
- The gate is never energised longer than `gate_max_ms` for one part, whatever the encoder says.
- Anything at the good-lane sensor that the gate did not let through sets `stop`, and only `reset` clears it.
"""

from firmware_io import serial_protocol as wire

MAX_PARTS = 256
MAX_LOST = 3
SPEED_WINDOW_MS = 20


class Setup:
    """The fields of a SETUP message, by name."""

    version: int
    open_counts: int
    close_counts: int
    lead_ms: int
    lead_counts: int
    part_counts: int
    pitch_counts: int
    gap_counts: int
    bridge_counts: int
    lane_counts: int
    debounce_ms: int
    strobe_ms: int
    gate_max_ms: int
    watchdog_ms: int
    abandon_ms: int
    jet: int

    def __init__(self, fields: tuple[int, ...]) -> None:
        for index, name in enumerate(wire.SETUP_FIELDS):
            setattr(self, name, fields[index])


class Debounced:
    """An input that changes only once it has held its new level.

    `count` is the encoder's when it first moved, and `settled_ms` is when the new level was accepted.
    """

    def __init__(self) -> None:
        self.level = False
        self.count = 0
        self.settled_ms = 0
        self._since: int | None = None

    def changed(self, raw: bool, now: int, hold_ms: int, count: int = 0) -> bool:
        if raw == self.level:
            self._since = None
            return False
        if self._since is None:
            self._since = now
            self._first = count
        if now - self._since < hold_ms:
            return False
        self.level, self.count, self._since = raw, self._first, None
        self.settled_ms = now
        return True

    def still_on(self, raw: bool) -> bool:
        """It has been on ever since its last change."""
        return self.level and raw


class Part:
    def __init__(self, item: int, nose: int) -> None:
        self.item = item
        self.nose = nose
        self.excess = 0  # how much longer than a part it is
        self.judged = False
        self.granted = False
        self.spoiled = False
        self.at_gate = False
        self.let_through = False
        self.owed = False  # to the good-lane sensor


def covers(windows: list[tuple[int, int]], count: int) -> bool:
    for opens, closes in windows:  # noqa: SIM110 - a generator is slower, and is garbage to collect
        if opens <= count < closes:
            return True
    return False


class Conveyor:
    """`energise` is the gate's coil. `spoiled` gathers (item, cause) pairs for the caller to take."""

    def __init__(self, setup: Setup, eye: Debounced | None = None, lane: Debounced | None = None) -> None:
        self.setup = setup
        self.last_item = 0
        self.energise = False
        self.stop = wire.STOP_POWER_UP if setup.lane_counts else 0
        self.spoiled: list[tuple[int, int]] = []
        self._parts: list[Part] = []
        self._eye = eye or Debounced()
        self._lane = lane or Debounced()
        self._eye_was_clear = False
        self._clear_at = 0
        self._lost = 0
        self._window_ms = 0
        self._lead = 0
        self._mark = (0, 0)

    def step(self, now: int, count: int, eye: bool, lane: bool) -> bool:
        """True if a new part, `last_item`, is at the camera."""
        arrived = self._watch_eye(now, count, eye)
        self._watch_gate(now, count)
        self.energise = covers(self.windows(now, 1), count)
        self._watch_lane(now, count, lane)
        self._forget(count)
        self._measure_lead(now, count)
        return arrived

    def windows(self, now: int, coming: int) -> list[tuple[int, int]]:
        """The counts from which and up to which the gate is energised, unless something changes.

        They cover the parts that have reached the gate, and the next `coming` parts.
        """
        setup = self.setup
        windows: list[tuple[int, int]] = []
        ahead = None
        overdue = self._overdue(now)
        jet = bool(setup.jet)
        for part in self._parts:
            if not part.at_gate:
                if not coming:
                    break
                coming -= 1
            elif overdue:
                continue
            if part.granted != jet:
                if self._bridges(ahead, part):
                    opens = windows.pop()[0]
                elif part.at_gate:
                    opens = part.nose
                else:
                    opens = part.nose + setup.open_counts - self._lead
                windows.append((opens, part.nose + setup.close_counts + part.excess))
            ahead = part
        return windows

    def judge(self, item: int, passed: bool) -> None:
        """Only an item's first verdict counts."""
        index = item - self._parts[0].item if self._parts else -1
        if 0 <= index < len(self._parts) and not self._parts[index].judged:
            part = self._parts[index]
            part.judged = True
            part.granted = passed and not part.spoiled

    def cancel(self) -> None:
        """Withdraw every pass, and take no more verdicts for the parts now on the belt."""
        for part in self._parts:
            part.judged = True
            if part.granted and not part.at_gate:
                self._spoil(part, wire.CANCELLED)
            part.granted = part.owed = False

    def reset(self) -> None:
        """The operator has cleared the lane, so what was in it is no longer owed to the sensor."""
        for part in self._parts:
            part.owed = False
        self._lost = 0
        if not (self.setup.lane_counts and self._lane.level):
            self.stop = 0

    def halt(self, cause: int) -> None:
        self.stop = self.stop or cause

    def _spoil(self, part: Part, cause: int) -> None:
        if not part.spoiled:
            self.spoiled.append((part.item, cause))
        part.spoiled = True
        part.granted = part.owed = False

    def _measure_lead(self, now: int, count: int) -> None:
        """A window of twice the lead keeps the error from whole counts and whole milliseconds under half of each."""
        then, before = self._mark
        elapsed = now - then
        if elapsed >= max(SPEED_WINDOW_MS, 2 * self.setup.lead_ms):
            lead = ((count - before) * self.setup.lead_ms + elapsed // 2) // elapsed
            self._lead = min(lead, self.setup.lead_counts)
            self._mark = (now, count)

    def _watch_eye(self, now: int, count: int, raw: bool) -> bool:
        setup = self.setup
        eye = self._eye
        parts = self._parts
        changed = eye.changed(raw, now, setup.debounce_ms, count)
        if changed and eye.level:
            self._admit(eye.count)
            return True
        if not raw:
            self._eye_was_clear = True
        if parts and (changed or eye.still_on(raw)):
            part = parts[-1]
            tail = eye.count if changed else count
            self._clear_at = max(self._clear_at, tail + setup.gap_counts)
            if tail - part.nose > setup.part_counts:
                part.excess = tail - part.nose - setup.part_counts
                self._spoil(part, wire.TOO_LONG)
            elif changed and tail == part.nose:
                self.cancel()
                self.halt(wire.STOP_ENCODER)
        return False

    def _admit(self, nose: int) -> None:
        self.last_item += 1
        parts = self._parts
        parts.append(Part(self.last_item, nose))
        if not self._eye_was_clear:
            self._spoil(parts[-1], wire.UNMEASURED)
        if nose < self._clear_at:
            for part in parts[-2:]:
                self._spoil(part, wire.CROWDED)
        self._clear_at = nose + self.setup.pitch_counts
        if len(parts) > MAX_PARTS:
            parts.pop(0)

    def _watch_gate(self, now: int, count: int) -> None:
        setup = self.setup
        for part in self._parts:
            travelled = count - part.nose
            if not part.at_gate:
                if travelled + self._lead < setup.open_counts:
                    break
                self._reach_gate(part, now)
            in_gate = travelled < setup.close_counts + part.excess
            if in_gate and part.granted and not setup.jet and self._overdue(now):
                self._spoil(part, wire.HELD)

    def _bridges(self, ahead: Part | None, part: Part) -> bool:
        if ahead is None or self.setup.jet:
            return False
        return ahead.granted and part.granted and part.nose - ahead.nose < self.setup.bridge_counts

    def _reach_gate(self, part: Part, now: int) -> None:
        if not part.judged:
            self._spoil(part, wire.UNJUDGED)
        part.at_gate = part.judged = True
        part.let_through = part.owed = part.granted
        self._window_ms = now

    def _overdue(self, now: int) -> bool:
        return now - self._window_ms >= self.setup.gate_max_ms

    def _watch_lane(self, now: int, count: int, raw: bool) -> None:
        setup = self.setup
        lane = self._lane
        changed = lane.changed(raw, now, setup.debounce_ms, count)
        if not setup.lane_counts:
            return
        if changed and lane.level:
            for part in self._parts:
                if part.let_through and abs(lane.count - part.nose - setup.lane_counts) <= setup.gap_counts // 2:
                    part.let_through = part.owed = False
                    self._lost = 0
                    return
            self.halt(wire.STOP_STRAY)
        elif lane.still_on(raw) and count - lane.count > setup.part_counts:
            self.halt(wire.STOP_STRAY)

    def _forget(self, count: int) -> None:
        setup = self.setup
        parts = self._parts
        reach = max(setup.close_counts, setup.lane_counts) + setup.pitch_counts
        while parts and count - parts[0].nose - parts[0].excess > reach:
            part = parts.pop(0)
            if part.owed and setup.lane_counts:
                self._spoil(part, wire.LOST)
                self._lost += 1
                if self._lost >= MAX_LOST:
                    self.halt(wire.STOP_LANE_SILENT)
