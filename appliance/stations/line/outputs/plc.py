"""The `plc` output: the station is a Modbus TCP server, and the PLC follows the parts and works the gate."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from appliance.errors import InputError
from appliance.io.events import LineStatus, OutputEvent, OutputState
from appliance.io.module import Safeguards
from appliance.io.tower import TowerSettings
from appliance.records import Verdict
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.actuator import ActuatorSettings
from appliance.stations.line.outputs.plc_handshake import Habits, PlcHandshake
from firmware_io import plc_map
from firmware_io.clients import require_clients
from firmware_io.modbus_server import Refusal, Table, TcpServer

log = logging.getLogger(__name__)

SILENCE_S = 0.5
UNACKNOWLEDGED_S = 0.5
ABSENT_S = 10
LINK_LOST_S = 2.0
"""With no request for this long the link is down. At the start, the PLC has ABSENT_S to connect."""
_CONTROL = range(plc_map.CONTROL_ADDRESS, plc_map.CONTROL_ADDRESS + plc_map.CONTROL_WORDS)
_WITHDRAW = range(plc_map.WITHDRAW_ADDRESS, plc_map.WITHDRAW_ADDRESS + plc_map.WITHDRAW_WORDS)
_STATUS = range(plc_map.STATUS_ADDRESS, plc_map.STATUS_ADDRESS + plc_map.STATUS_WORDS)
_DIMENSIONS = range(plc_map.DIMENSIONS_ADDRESS, plc_map.DIMENSIONS_ADDRESS + plc_map.DIMENSIONS_WORDS)


class PlcSettings(ActuatorSettings):
    chooses_job = True

    type: Literal["plc"]
    host: str = "127.0.0.1"
    port: int = Field(default=5020, ge=1, le=65535)
    allow: tuple[IPvAnyNetwork, ...] = ()
    camera_fired_by: Literal["plc", "station"] = "plc"
    trigger_delay_ms: float = Field(default=20, ge=0, le=5000)
    word_order: Literal["high_first", "low_first"] = "high_first"
    without_job_check: bool = Field(default=False, description="a trigger with Job at 0 is judged by any job")
    rejects_off_speed: bool = Field(
        default=False, description="the PLC rejects the parts on a belt that is not at speed"
    )

    @model_validator(mode="after")
    def _names_its_clients(self) -> Self:
        require_clients(self.host, self.allow)
        return self

    def handshake(self, boot: int, belt: BeltSettings, now: float) -> PlcHandshake:
        habits = Habits(
            fire=self.camera_fired_by == "station",
            delay_s=self.trigger_delay_ms / 1000,
            low_first=self.word_order == "low_first",
            checks_job_zero=not self.without_job_check,
        )
        return PlcHandshake(boot, belt, habits, now)

    def check(self, belt: BeltSettings, tower: TowerSettings | None) -> list[str]:
        lines = [f"output: Modbus TCP server on {self.host}:{self.port}; the PLC works the gate and the lane stop"]
        if self.trigger_delay_ms / 1000 >= belt.window_s:
            lines.append("output: at this rate the PLC must write TriggerTime and Clock, or every part will fault")
        return lines

    def open(
        self, belt: BeltSettings, tower: TowerSettings | None, distances_mm: Collection[float] = ()
    ) -> "PlcOutput":
        return PlcOutput(self, belt)

    def require_distance(self, belt: BeltSettings, distance_mm: float) -> None:
        if distance_mm > belt.pitch_mm and not self.rejects_off_speed:
            raise ValueError(
                "if the belt slows or stops, a camera further than belt.pitch_mm from the photo-eye sees another part "
                "when it is due. Move it nearer, or have the PLC reject each part that does not get there at "
                "belt.speed_mm_s, and state that with 'rejects_off_speed: true' under 'output'."
            )

    def safeguards(self, belt: BeltSettings, tower: TowerSettings | None) -> Safeguards:
        """A PLC owns its outputs, and sees the station go when its connection does."""
        return {}


class PlcOutput:
    """Also the device that the Modbus server serves. It listens from the start, so a port in use is refused at once."""

    def __init__(self, settings: PlcSettings, belt: BeltSettings) -> None:
        self._handshake = settings.handshake(1 + secrets.randbelow(0xFFFF), belt, time.monotonic())
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._early: list[OutputEvent] = [OutputState()]
        self._report: Callable[[OutputEvent], None] = self._early.append
        self._heard = -math.inf
        self._address = f"{settings.host}:{settings.port}"
        self._opened = time.monotonic()
        self._panel = OutputState()
        try:
            self._server = TcpServer(self, settings.host, settings.port, [str(entry) for entry in settings.allow])
        except OSError as error:
            raise InputError(
                f"cannot serve Modbus on {self._address}: {error.strerror}. Change output.host or output.port."
            ) from None

    def serve(self, report: Callable[[OutputEvent], None]) -> None:
        """The server has threads of its own. This one only tells the log when the PLC misbehaves."""
        with self._lock:
            for event in self._early:
                report(event)
            self._report = report
        waiting = 0
        polling = False
        patience = time.monotonic() + ABSENT_S
        while not self._closed.wait(UNACKNOWLEDGED_S):
            with self._lock:
                now = time.monotonic()
                status = self._handshake.status(now)
            was_polling = polling
            polling = now - self._heard <= SILENCE_S
            if polling != was_polling:
                patience = math.inf
                if polling:
                    log.info("the PLC is polling")
                else:
                    log.warning("the PLC has stopped polling: check the network and the PLC")
            elif now > patience:
                patience = math.inf
                log.warning("no PLC has polled %s: check output.host, output.port and the PLC", self._address)
            elif polling and waiting == status.result_item != 0:
                log.warning("the PLC has not acknowledged item %d: check ResultAck in its program", waiting)
            waiting = status.result_item

    def act(self, tag: int, verdict: Verdict, values_mm: Sequence[float] = ()) -> None:
        with self._lock:
            self._handshake.act(tag, verdict, values_mm)

    def before_gate(self, tag: int) -> bool:
        with self._lock:
            return self._handshake.before_gate(tag, time.monotonic())

    def show(self, status: LineStatus) -> None:
        with self._lock:
            if not self._closed.is_set():
                now = time.monotonic()
                self._watch_link(now)
                for event in self._handshake.show(status, now):
                    self._report(event)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._handshake.make_safe()
        self._server.close()

    def read(self, table: Table, address: int, count: int) -> Sequence[int]:
        block = next((block for block in (_STATUS, _DIMENSIONS) if address in block), _CONTROL)
        _require(table in (Table.HOLDING, Table.INPUT_REGISTERS), block, "read", address, count)
        with self._lock:
            self._heard, ours = time.monotonic(), self._handshake
            if block is _STATUS:
                words = ours.poll(self._heard).words(ours.low_first)
            else:
                words = ours.dimensions() if block is _DIMENSIONS else ours.control
            return words[address - block.start :][:count]

    def write(self, table: Table, address: int, values: Sequence[int]) -> None:
        withdrawal = address == plc_map.WITHDRAW_ADDRESS and len(values) == plc_map.WITHDRAW_WORDS
        _require(table is Table.HOLDING, _WITHDRAW if withdrawal else _CONTROL, "write", address, len(values))
        with self._lock:
            self._heard, ours = time.monotonic(), self._handshake
            for event in ours.withdraw(values) if withdrawal else ours.write(address, values, self._heard):
                if isinstance(event, OutputState):
                    self._panel = event
                self._report(event)

    def _watch_link(self, now: float) -> None:
        lost_at = self._opened + ABSENT_S if self._heard == -math.inf else self._heard + LINK_LOST_S
        lost = f"the link to the PLC is down: nothing polls {self._address}. Check the network and the PLC"
        panel = replace(self._panel, fault_reason=lost if now > lost_at else "")
        if panel != self._panel:
            self._panel = panel
            self._report(panel)


def _require(registers: bool, block: range, verb: str, address: int, count: int) -> None:
    """A PLC shows only an exception's number, so the log says what it asked for."""
    last = address + count - 1
    if not (registers and address in block and last in block):
        log.warning(
            "the PLC tried to %s %s %d to %d. It may write registers 0 to 7, and 20 with 21, and read 100 to 111 "
            "and 120 to 155, counted from 0",
            *(verb, "registers" if registers else "bits", address, last),
        )
        raise Refusal
