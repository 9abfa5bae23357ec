"""What must happen on time, although the main loop stops for every garbage collection.

- PIO state machines debounce the two sensors, and make the pulses for strobe and camera.
- Hard interrupts count the encoder, note the count at each sensor edge, and switch the gate at planned counts.
- An interrupt handler may not allocate. So its counts wrap at `COUNT_MASK`, far below the 2**30 at which an integer
  moves to the heap, and its buffers are made beforehand. The main loop turns those counts into ones that never wrap.
"""

from time import ticks_diff, ticks_ms  # type: ignore[attr-defined]

from machine import Pin, disable_irq, enable_irq
from rp2 import StateMachine

from firmware_io.conveyor import Debounced, covers
from firmware_io.rp2040 import pio

COUNT_MASK = 0xFFFFFF
EDGES = 64  # a power of two


class Odometer:
    """Turns the board's wrapping ticks and counts into milliseconds and counts since power-up."""

    def __init__(self) -> None:
        self.now = self.count = 0
        self._tick = ticks_ms()

    def advance(self, tick: int, pulses: int) -> None:
        self.now = self.ms_at(tick)
        self.count = self.count_at(pulses)
        self._tick = tick

    def ms_at(self, tick: int) -> int:
        return self.now + ticks_diff(tick, self._tick)

    def count_at(self, pulses: int) -> int:
        half = COUNT_MASK // 2
        return self.count + ((pulses - self.count + half) & COUNT_MASK) - half


class Encoder:
    """Counts pulses, and switches the gate at the counts that `plan` gave it."""

    def __init__(self, pin: Pin, gate: Pin, odometer: Odometer) -> None:
        self.pulses = 0
        self._gate = gate
        self._odometer = odometer
        self._levels: dict[int, bool] = {}
        self._switched = False
        self._plan: tuple[list[tuple[int, int]], bool] = ([], False)
        pin.irq(self._on_pulse, Pin.IRQ_FALLING, hard=True)

    def plan(self, windows: list[tuple[int, int]], forced: bool = False) -> None:
        """Have the gate on within `windows`, from this moment. `forced` holds it on with no window."""
        if (windows, forced) == self._plan:
            return
        self._plan = (windows, forced)
        self._levels = {count & COUNT_MASK: covers(windows, count) for window in windows for count in window}
        self._switched = False
        level = forced or covers(windows, self._odometer.count_at(self.pulses))
        # If the handler has switched the gate since the count was read, its level is the newer one.
        state = disable_irq()
        if not self._switched:
            self._gate(level)
        enable_irq(state)

    def _on_pulse(self, _pin: Pin) -> None:
        pulses = (self.pulses + 1) & COUNT_MASK
        self.pulses = pulses
        if pulses in self._levels:
            self._gate(self._levels[pulses])
            self._switched = True


class Sensor(Debounced):
    """A beam that a state machine debounces. `changed` gives its edges in order, each with its own count and time."""

    def __init__(self, machine: int, pin: Pin, encoder: Encoder, odometer: Odometer) -> None:
        super().__init__()
        self._encoder = encoder
        self._odometer = odometer
        self._moved = self._written = self._read = 0
        self._levels = [False] * EDGES
        self._pulses = [0] * EDGES
        self._ticks = [0] * EDGES
        self._hold_ms: int | None = None
        self._machine = StateMachine(machine, pio.debounce, freq=pio.HZ, in_base=pin, jmp_pin=pin)
        self._machine.irq(self._on_report, hard=True)

    def start(self, hold_ms: int) -> None:
        """It sees nothing until the first call. A beam that is blocked by then counts as an edge."""
        if hold_ms != self._hold_ms:
            self._hold_ms = hold_ms
            pio.load(self._machine, hold_ms * pio.DEBOUNCE_TURNS_PER_MS)
            self._machine.active(1)

    def changed(self, raw: bool, now: int, hold_ms: int, count: int = 0) -> bool:
        waiting = (self._written - self._read) & COUNT_MASK
        if waiting >= EDGES:
            raise RuntimeError("a sensor changes faster than the loop can follow: check its wiring")
        if not waiting:
            return False
        slot = self._read % EDGES
        self.level = self._levels[slot]
        self.count = self._odometer.count_at(self._pulses[slot])
        self.settled_ms = self._odometer.ms_at(self._ticks[slot])
        self._read = (self._read + 1) & COUNT_MASK
        return True

    def still_on(self, raw: bool) -> bool:
        return self.level and raw and self._read == self._written

    def _on_report(self, machine: StateMachine) -> None:
        while machine.rx_fifo():
            report = machine.get()
            if report == pio.MOVED:
                self._moved = self._encoder.pulses
            else:
                slot = self._written % EDGES
                self._levels[slot] = report == pio.BLOCKED
                self._pulses[slot] = self._moved
                self._ticks[slot] = ticks_ms()
                self._written = (self._written + 1) & COUNT_MASK


class Pulse:
    """An output that the photo-eye's state machine fires."""

    def __init__(self, machine: int, pin: Pin) -> None:
        self._width_ms = 0
        self._machine = StateMachine(machine, pio.pulse, freq=pio.HZ, set_base=pin)
        pio.load(self._machine, 0)
        self._machine.active(1)

    def arm(self, width_ms: int) -> None:
        """A width of 0 gives no pulse."""
        if width_ms != self._width_ms:
            self._width_ms = width_ms
            pio.load(self._machine, max(width_ms * pio.HZ // 1000 - pio.PULSE_EXTRA_CYCLES, 0))

    def fire(self) -> None:
        self._machine.exec(pio.FIRE)
