"""The `controller` output: the station says "pass item N", and a microcontroller opens the gate at N's count."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Literal

from pydantic import Field

from appliance.errors import InputError
from appliance.io.events import LineStatus, OutputEvent, OutputState
from appliance.io.module import Safeguards
from appliance.io.tower import TowerSettings
from appliance.records import Verdict
from appliance.settings import LocalPath
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.actuator import ActuatorSettings, require_lane_sensor
from appliance.stations.line.outputs.controller_session import BEAT_S, ControllerSession
from firmware_io import serial_protocol as wire
from firmware_io.controller import STALL_MS
from firmware_io.conveyor import MAX_PARTS
from firmware_io.serial_port import SerialPort

log = logging.getLogger(__name__)

MAX_COUNTS_PER_S = 10_000
LEAST_GAP_COUNTS = 8
SAFE_REPEATS = 3
BITS_PER_ITEM = 500
BITS_PER_S_IDLE = 14_000
ASK_S = 0.1
ANSWER_S = 2.5
"""Longer than the longest watchdog: the controller ignores tests until the last station has timed out."""


class ControllerTerminals:
    """The I/O controller's wires by name, for `linesift io`."""

    outputs: Collection[str] = wire.OUTPUTS

    def __init__(self, device: str, baud: int) -> None:
        self._device = device
        self._port = SerialPort(device, baud)
        self._decoder = wire.Decoder()
        self._count: int | None = None

    def exchange(self, on: str | None) -> dict[str, bool]:
        """The input `encoder` is on while pulses are coming."""
        deadline = time.monotonic() + ANSWER_S
        data = self._port.read(0)
        while data is not None and time.monotonic() < deadline:
            self._ask(on)
            again = time.monotonic() + ASK_S
            while (wait := again - time.monotonic()) > 0 and (data := self._port.read(wait)):
                for message in self._decoder.feed(data):
                    if message.kind == "PINS":
                        _, count, *levels = message.fields
                        moving = self._count not in (None, count)
                        self._count = count
                        return dict(zip(wire.INPUTS, map(bool, levels), strict=True)) | {"encoder": moving}
        fault_reason = self._port.fault_reason or "the I/O controller does not answer"
        raise InputError(f"{self._device}: {fault_reason}. Check its power, its cable and that no station is using it.")

    def close(self) -> None:
        self._ask(None)
        self._port.close()

    def _ask(self, on: str | None) -> None:
        self._port.write(wire.encode("TEST", 0, 0, (0 if on is None else wire.OUTPUTS.index(on) + 1,)))


class ControllerSettings(ActuatorSettings):
    measures_travel = True
    stall_s = STALL_MS / 1000

    type: Literal["controller"]
    device: LocalPath
    baud: int = Field(default=115_200, ge=9600, le=4_000_000)
    counts_per_mm: float = Field(gt=0, le=1000)
    debounce_ms: int = Field(default=1, ge=0, le=50)
    strobe_ms: int = Field(default=2, ge=0, le=10)
    energise_to: Literal["pass", "reject"] = "pass"
    stay_open: bool = False
    gate_max_ms: int = Field(default=2000, ge=10, le=10_000)
    watchdog_ms: int = Field(default=500, ge=150, le=2000)
    abandon_s: int = Field(default=30, ge=2, le=3600)

    def setup(self, belt: BeltSettings) -> tuple[int, ...]:
        """The fields of the SETUP message."""
        length = belt.part_mm + belt.dwell_mm
        millimetres = {
            "open_counts": belt.gate_mm - belt.margin_mm,
            "close_counts": belt.gate_mm + length,
            "lead_counts": belt.speed_mm_s * belt.lead_ms / 1000,
            "part_counts": length,
            "pitch_counts": belt.pitch_mm,
            "gap_counts": belt.pitch_mm - belt.part_mm,
            "bridge_counts": 2 * belt.pitch_mm if self.stay_open else 0,
            "lane_counts": belt.lane_mm or 0,
        }
        fields = {name: round(mm * self.counts_per_mm) for name, mm in millimetres.items()} | {
            "version": wire.VERSION,
            "lead_ms": round(belt.lead_ms),
            "debounce_ms": self.debounce_ms,
            "strobe_ms": self.strobe_ms,
            "gate_max_ms": self.gate_max_ms,
            "watchdog_ms": self.watchdog_ms,
            "abandon_ms": 1000 * self.abandon_s,
            "jet": int(self.energise_to == "reject"),
        }
        return tuple(fields[name] for name in wire.SETUP_FIELDS)

    def session(
        self, belt: BeltSettings, new_number: Callable[[], int], now: float, distances_mm: Collection[float] = ()
    ) -> ControllerSession:
        cameras = {mm: mm * self.counts_per_mm for mm in distances_mm}
        return ControllerSession(self.setup(belt), new_number, now, belt, cameras)

    def check(self, belt: BeltSettings, tower: TowerSettings | None) -> list[str]:
        counts_per_s = belt.speed_mm_s * self.counts_per_mm
        in_flight = ((belt.lane_mm or belt.gate_mm) + belt.pitch_mm) / belt.pitch_mm + 1
        open_ms = belt.lead_ms + 1000 * (belt.margin_mm + belt.part_mm + belt.dwell_mm) / belt.speed_mm_s
        bits_per_s = BITS_PER_S_IDLE + BITS_PER_ITEM / belt.period_s
        require_lane_sensor(belt, self.energise_to == "reject")
        if counts_per_s > MAX_COUNTS_PER_S:
            raise ValueError(
                f"the encoder gives {counts_per_s:.0f} counts a second, and the controller takes {MAX_COUNTS_PER_S}. "
                "Use a coarser encoder, and lower output.counts_per_mm to match."
            )
        if (belt.pitch_mm - belt.part_mm) * self.counts_per_mm < LEAST_GAP_COUNTS:
            raise ValueError(f"the gap between parts is under {LEAST_GAP_COUNTS} counts. Use a finer encoder.")
        if in_flight > MAX_PARTS:
            raise ValueError(f"the controller follows {MAX_PARTS} parts, not {in_flight:.0f}. Move the gate closer.")
        if open_ms >= self.gate_max_ms:
            raise ValueError(f"a part takes {open_ms:.0f} ms through the gate. Raise output.gate_max_ms above that.")
        if bits_per_s > self.baud:
            raise ValueError(f"the link must carry {bits_per_s:.0f} bits a second. Raise output.baud above that.")
        return [f"output: I/O controller on {self.device}, following up to {in_flight:.0f} parts"]

    def open(
        self, belt: BeltSettings, tower: TowerSettings | None, distances_mm: Collection[float] = ()
    ) -> "ControllerOutput":
        return ControllerOutput(self, belt, distances_mm)

    def safeguards(self, belt: BeltSettings, tower: TowerSettings | None) -> Safeguards:
        return {"the I/O controller": lambda: _release(self, belt)}

    def terminals(self, tower: TowerSettings | None) -> ControllerTerminals:
        return ControllerTerminals(str(self.device), self.baud)


def _release(settings: ControllerSettings, belt: BeltSettings) -> str:
    """From outside a station. Gives "", or why it could not.

    A new session withdraws the last one's passes, and SAFE withdraws the run permit. SAFE has no answer, so it is sent
    several times over a link that has just been proven.
    """
    session = _new_session(settings, belt)
    with closing(SerialPort(str(settings.device), settings.baud)) as port:
        panels: list[OutputState] = []
        while not panels:
            events = session.receive(port.read(BEAT_S) or b"", time.monotonic(), port.fault_reason)
            port.write(session.take())
            panels = [event for event in events if isinstance(event, OutputState)]
        for _ in range(0 if panels[-1].fault_reason else SAFE_REPEATS):
            session.make_safe()
            port.write(session.take())
            time.sleep(BEAT_S)
    return panels[-1].fault_reason


def _new_session(
    settings: ControllerSettings, belt: BeltSettings, distances_mm: Collection[float] = ()
) -> ControllerSession:
    return settings.session(belt, lambda: 1 + secrets.randbelow(10**9), time.monotonic(), distances_mm)


class ControllerOutput:
    def __init__(self, settings: ControllerSettings, belt: BeltSettings, distances_mm: Collection[float] = ()) -> None:
        self._port = SerialPort(str(settings.device), settings.baud)
        self._session = _new_session(settings, belt, distances_mm)
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def serve(self, report: Callable[[OutputEvent], None]) -> None:
        damaged = 0
        while not self._closed.is_set():
            data = self._port.read(BEAT_S)
            with self._lock:
                found = self._session.receive(data or b"", time.monotonic(), self._port.fault_reason)
                self._flush()
            for event in found:
                report(event)
            if damaged != self._session.damaged:
                damaged = self._session.damaged
                log.warning("%d damaged lines from the I/O controller: check the cable's shield and the baud", damaged)
            if data is None:
                self._closed.wait(0.1)
        self._port.close()

    def act(self, tag: int, verdict: Verdict, values_mm: Sequence[float] = ()) -> None:
        with self._lock:
            self._session.act(tag, verdict)
            self._flush()

    def before_gate(self, tag: int) -> bool:
        with self._lock:
            return self._session.before_gate(tag, time.monotonic())

    def show(self, status: LineStatus) -> None:
        with self._lock:
            self._session.show(status, time.monotonic())
            self._flush()

    def close(self) -> None:
        with self._lock:
            self._session.make_safe()
            self._flush()
            self._closed.set()

    def _flush(self) -> None:
        data = self._session.take()
        if not self._closed.is_set():
            self._port.write(data)
