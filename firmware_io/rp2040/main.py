"""The I/O controller on an RP2040, under MicroPython. docs/reference/line.md has the wiring and how to install it.

An input's optocoupler pulls its pin low while 24 V is present. The two sensors and the bin switch give 24 V while
all is clear, so a cut wire reads as blocked or full. The hardware watchdog restarts a hung loop, which releases
every output. The link is a UART, because a write to the USB console can block the loop.

This loop only decides. All that must be on time is in timed.py.
"""

from time import ticks_ms  # type: ignore[attr-defined]

from machine import UART, WDT, Pin

from firmware_io.controller import CAMERA_MS, STROBE_MAX_MS, Controller
from firmware_io.rp2040 import pio
from firmware_io.rp2040.timed import Encoder, Odometer, Pulse, Sensor

INPUTS = {"encoder": 2, "eye": 3, "lane": 4, "bin_full": 5, "acknowledge": 6, "reset": 7}
OUTPUTS = {"gate": 10, "run": 11, "camera": 12, "strobe": 13, "ready": 14, "alarm": 15, "buzzer": 16}
UNTIMED_OUTPUTS = ("run", "ready", "alarm", "buzzer")
UART_TX, UART_RX, BAUD = 0, 1, 115_200
WATCHDOG_MS = 100


class Board:
    def __init__(self, inputs: dict[str, Pin], outputs: dict[str, Pin]) -> None:
        self._inputs = inputs
        self._outputs = outputs
        self._odometer = Odometer()
        self._encoder = Encoder(inputs["encoder"], outputs["gate"], self._odometer)
        self._eye = Sensor(pio.EYE_MACHINE, inputs["eye"], self._encoder, self._odometer)
        self._lane = Sensor(pio.LANE_MACHINE, inputs["lane"], self._encoder, self._odometer)
        self._strobe = Pulse(pio.STROBE_MACHINE, outputs["strobe"])
        self._camera = Pulse(pio.CAMERA_MACHINE, outputs["camera"])
        self._uart = UART(0, BAUD, tx=Pin(UART_TX), rx=Pin(UART_RX), txbuf=1024, rxbuf=1024, timeout=0)
        self._controller = Controller(self._eye, self._lane)
        self._tested: str | None = None

    def turn(self) -> None:
        """The belt is followed before the host is heard, so a pass that waited through a stall cannot open late."""
        odometer = self._odometer
        controller = self._controller
        pins = self._inputs
        odometer.advance(ticks_ms(), self._encoder.pulses)
        controller.step(
            odometer.now,
            odometer.count,
            bool(pins["eye"]()),
            bool(pins["lane"]()),
            bool(pins["bin_full"]()),
            not pins["acknowledge"](),
            not pins["reset"](),
        )
        waiting = self._uart.any()
        if waiting:
            controller.receive(self._uart.read(waiting), odometer.now)
        self._drive()
        data = controller.take()
        if data:
            self._uart.write(data)

    def _drive(self) -> None:
        controller = self._controller
        tested = controller.tested
        self._encoder.plan(controller.gate_windows(self._odometer.now), tested == "gate" and controller.gate)
        for name in UNTIMED_OUTPUTS:
            self._outputs[name](getattr(controller, name))
        if tested is None and controller.conveyor:
            setup = controller.conveyor.setup
            self._strobe.arm(setup.strobe_ms)
            self._camera.arm(CAMERA_MS)
            self._eye.start(setup.debounce_ms)
            self._lane.start(setup.debounce_ms)
        elif tested != self._tested:
            for name, pulse in (("strobe", self._strobe), ("camera", self._camera)):
                pulse.arm(STROBE_MAX_MS if name == tested else 0)
                pulse.fire()
        self._tested = tested


def outputs_off() -> dict[str, Pin]:
    """This also takes camera and strobe back from their state machines."""
    return {name: Pin(number, Pin.OUT, value=0) for name, number in OUTPUTS.items()}


def main() -> None:
    inputs = {name: Pin(number, Pin.IN, Pin.PULL_UP) for name, number in INPUTS.items()}
    try:
        board = Board(inputs, outputs_off())
        watchdog = WDT(timeout=WATCHDOG_MS)
        while True:
            board.turn()
            watchdog.feed()
    finally:
        inputs["encoder"].irq(None)
        outputs_off()


if __name__ == "__main__":
    main()
