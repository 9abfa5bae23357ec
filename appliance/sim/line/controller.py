"""A simulated RP2040 that runs the real firmware, and the faults of its cable and its power."""

import math
import random
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from appliance.sim.clocks import DeviceClock
from appliance.sim.line.device import LineLayout, LineWires, Pacer
from appliance.stations.line.outputs.actuator import VERDICT_CODES
from firmware_io.controller import Controller
from firmware_io.serial_protocol import Decoder

VERDICTS = {code: verdict for verdict, code in VERDICT_CODES.items()}
NOISE_S = 1.0
NOISE_SHARE = 0.01
UNPLUGGED_S = 1.2
BOOT_S = 0.3
STALL_S = (0.008, 0.013)
STALL_GAP_S = (0.05, 0.5)
"""A garbage collection. Camera and gate are timed in hardware and go on, but no line is read or written."""


class SerialCable(Protocol):
    device: str

    def send(self, data: bytes) -> None: ...

    def arrived(self, now: float) -> Iterable[tuple[float, bytes]]:
        """What the host has sent up to `now`, with when."""

    def plug(self, plugged: bool) -> None: ...


class _Firmware(Controller):
    """Each line that it sends begins with the time."""

    def __init__(self, stamp: Callable[[float], int]) -> None:
        super().__init__()
        self.now = 0.0
        self._stamp = stamp

    def _send(self, kind: str, fields: tuple[int, ...]) -> None:
        super()._send(kind, (self._stamp(self.now), *fields[1:]))


class ControllerDevice:
    faults: tuple[str, ...] = ("serial-noise", "serial-unplug", "controller-reset")
    extra_faults: tuple[str, ...] = ("controller-clock-back",)

    def __init__(self, layout: LineLayout, section: dict[str, Any], cable: SerialCable, seed: int, now: float) -> None:
        self._section = section
        self._cable = cable
        self._rng = random.Random(seed)
        self._counts_per_mm = section["counts_per_mm"]
        self._jet = section.get("energise_to") == "reject"
        self._pacer = Pacer(layout, section.get("debounce_ms", 1))
        self._tap = Decoder()
        self._spacing_s = layout.spacing_s
        self.clock = DeviceClock(now)
        """What stamps its lines. Its own timing does not follow this clock's faults."""
        self._noisy_until = -math.inf
        self._replug_at = math.inf
        self._stall_at = self._stall_ends = now
        self._stall_rng = random.Random(seed)
        self._last_item = 0
        self._boot(now)

    def settings(self) -> dict[str, Any]:
        return self._section | {"device": self._cable.device}

    def step(self, now: float, line: LineWires) -> float:
        if now >= self._replug_at:
            self._replug_at = math.inf
            self._cable.plug(True)
        stalled = self._stalled(now)
        arrived = () if stalled else self._cable.arrived(now)
        if now < self._booted:
            self._zero_mm = line.travel_mm
            line.drive(self._jet, False)
            return self._booted
        firmware = self._firmware
        ms = int(1000 * (now - self._booted))
        firmware.now = now
        for seen, sent in arrived:
            data = self._garble(sent, now)
            firmware.receive(data, ms)
            for message in self._tap.feed(data) if b"VERDICT" in data else ():
                if message.kind == "VERDICT":
                    line.verdict(message.fields[0], VERDICTS[message.fields[1]], seen)
        count = int((line.travel_mm - self._zero_mm) * self._counts_per_mm)
        firmware.step(ms, count, line.eye, line.lane, line.bin_full, line.acknowledge, line.reset)
        if firmware.camera and firmware.conveyor and firmware.conveyor.last_item != self._last_item:
            self._last_item = firmware.conveyor.last_item
            line.trigger(self._last_item)
        line.drive(firmware.gate != self._jet, firmware.run)
        if stalled:
            return min(self._pacer.next_step(now, line), self._stall_ends)
        if data := firmware.take():
            self._cable.send(self._garble(data, now))
        return self._pacer.next_step(now, line)

    def inject(self, fault: str, now: float) -> None:
        match fault:
            case "serial-noise":
                self._noisy_until = now + NOISE_S
            case "serial-unplug":
                self._replug_at = now + UNPLUGGED_S
                self._cable.plug(False)
            case "controller-reset":
                self._boot(now + BOOT_S)
            case "controller-clock-back":
                self.clock.inject("step-back", now, self._spacing_s)

    def close(self) -> None:
        self._cable.plug(False)

    def _stalled(self, now: float) -> bool:
        if now >= self._stall_at:
            self._stall_ends = now + self._stall_rng.uniform(*STALL_S)
            self._stall_at = self._stall_ends + self._stall_rng.uniform(*STALL_GAP_S)
        return now < self._stall_ends

    def _boot(self, at: float) -> None:
        self._firmware = _Firmware(self._stamp)
        self._booted = at
        self._zero_mm = 0.0
        self._last_item = 0

    def _stamp(self, now: float) -> int:
        return max(int(1000 * (self.clock.read(now) - self.clock.read(self._booted))), 0)

    def _garble(self, data: bytes, now: float) -> bytes:
        """Noise flips, drops and adds bytes."""
        if now >= self._noisy_until:
            return data
        rng = self._rng
        garbled = bytearray()
        for byte in data:
            if rng.random() < NOISE_SHARE:
                garbled.extend(rng.choice(([byte ^ 1 << rng.randrange(8)], [], [byte, rng.randrange(256)])))
            else:
                garbled.append(byte)
        return bytes(garbled)
