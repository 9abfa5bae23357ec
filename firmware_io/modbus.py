"""A client for Modbus TCP, RTU and RTU over TCP that is fit to work an actuator.

- A request is sent once. A retried write would act twice and be reported as one success.
- A reply counts only if it answers this very request: same transaction, function, size and echo.
- RTU has no transaction id, so a late reply looks like the answer to the next request of its function. A device answers
  in order: after a timeout, that function is not used again until a request of another has been answered.
- An RTU reply may begin at any byte: an RS-485 line without bias resistors puts a stray one in front.
- A TCP connection that times out is reset, so that the kernel cannot deliver a stale write later.
- Whatever the wire or the device does wrong is a ModbusError, and the next call reconnects.

pymodbus supplies the connections, framing and messages. Its transaction layer keeps none of these rules.
"""

import logging
import os
import select
import socket
import struct
import termios
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import serial
from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ModbusException
from pymodbus.framer import FramerRTU, FramerType
from pymodbus.pdu import ModbusPDU, bit_message, register_message

from firmware_io.serial_port import set_low_latency

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # It logs every failure that we raise, with a hex dump.

MAX_HEARD = 1024
_WIRE_ERRORS = (ModbusException, OSError, termios.error)
_REFUSALS = {
    1: "it does not know that function; check the preset",
    2: "it has no such address; check the preset and the channel numbers",
    3: "it does not accept that value",
    4: "it has an internal fault, or its watchdog has tripped",
    6: "it is busy",
    10: "the gateway has no path to that unit",
    11: "the device behind the gateway did not answer; check the unit number",
}


class ModbusError(Exception):
    """The wire or the device failed. A write that ends this way may or may not have acted."""


class CoilValue(ModbusPDU):
    """Function 5 and its echo with the whole 16-bit value, which relay boards use for a pulse's length."""

    function_code = 5

    @classmethod
    def x_calculateRtuFrameSize(cls, data: bytes) -> int:
        return 8

    def x_encode(self) -> bytes:
        return struct.pack(">HH", self.address, self.registers[0])

    def x_decode(self, data: bytes) -> None:
        self.address, *self.registers = struct.unpack(">HH", data)


class ModbusClient:
    """One device. Calls block for about `timeout` at most, and threads take turns."""

    def __init__(self, wire: ModbusTcpClient | ModbusSerialClient, name: str, unit: int, timeout: float, gap: float):
        self.name = name
        self._wire = wire
        self._unit = unit
        self._timeout = timeout
        self._gap = gap
        self._rtu = isinstance(wire.framer, FramerRTU)
        self._heard = b""
        self._lock = threading.Lock()
        self._transaction = 0
        self._owed: int | None = None
        self._quiet_at = 0.0
        wire.register(CoilValue)

    @classmethod
    def tcp(cls, host: str, port: int = 502, unit: int = 1, timeout: float = 0.1) -> "ModbusClient":
        return cls(ModbusTcpClient(host, port=port, timeout=timeout, retries=0), f"{host}:{port}", unit, timeout, 0)

    @classmethod
    def rtu_over_tcp(cls, host: str, port: int, unit: int = 1, timeout: float = 0.1) -> "ModbusClient":
        wire = ModbusTcpClient(host, port=port, framer=FramerType.RTU, timeout=timeout, retries=0)
        return cls(wire, f"{host}:{port}", unit, timeout, 0)

    @classmethod
    def rtu(cls, device: str, baud: int, parity: str = "N", unit: int = 1, timeout: float = 0.1) -> "ModbusClient":
        wire = ModbusSerialClient(device, baudrate=baud, parity=parity, timeout=timeout, retries=0)
        return cls(wire, device, unit, timeout, frame_gap(baud))

    def read_coils(self, address: int, count: int) -> list[bool]:
        return list(self._ask(bit_message.ReadCoilsRequest(address=address, count=count)).bits[:count])

    def read_inputs(self, address: int, count: int) -> list[bool]:
        return list(self._ask(bit_message.ReadDiscreteInputsRequest(address=address, count=count)).bits[:count])

    def read_registers(self, address: int, count: int) -> list[int]:
        return list(self._ask(register_message.ReadHoldingRegistersRequest(address=address, count=count)).registers)

    def write_coil(self, address: int, on: bool) -> None:
        self.write_coil_value(address, 0xFF00 if on else 0)

    def write_coil_value(self, address: int, value: int) -> None:
        self._ask(CoilValue(address=address, registers=[value]))

    def write_coils(self, address: int, bits: Sequence[bool]) -> None:
        self._ask(bit_message.WriteMultipleCoilsRequest(address=address, bits=list(bits)))

    def write_registers(self, address: int, values: Sequence[int]) -> None:
        self._ask(register_message.WriteMultipleRegistersRequest(address=address, registers=list(values)))

    def close(self) -> None:
        with self._lock:
            self._hang_up()

    def _ask(self, request: ModbusPDU) -> ModbusPDU:
        with self._lock:
            try:
                self._connect()
                if self._owed == request.function_code:
                    other = bit_message.ReadDiscreteInputsRequest if self._owed == 1 else bit_message.ReadCoilsRequest
                    self._transact(other(count=1))
                reply = self._transact(request)
            except TimeoutError:
                if isinstance(self._wire, ModbusTcpClient):
                    self._hang_up()
                raise ModbusError(self._unanswered()) from None
            except _WIRE_ERRORS:
                self._hang_up()
                raise ModbusError(f"the link to {self.name} broke. Check its power and its cable.") from None
        if reply.isError():
            cause = _REFUSALS.get(reply.exception_code, "see its manual")
            raise ModbusError(
                f"{self.name} refused function {request.function_code} at address {request.address} "
                f"with exception {reply.exception_code}: {cause}."
            )
        return reply

    def _unanswered(self) -> str:
        link = "the framing" if isinstance(self._wire, ModbusTcpClient) else "the baud rate and parity"
        if self._heard:
            return (
                f"{self.name} sent bytes that are not the reply ({self._heard[:12].hex(' ')}). "
                f"Check {link}, the wiring, and that nothing else talks to it."
            )
        return (
            f"{self.name} did not answer within {self._timeout * 1000:.0f} ms. "
            f"Check its power, its cable, the unit number and {link}."
        )

    def _connect(self) -> None:
        if self._wire.socket:
            return
        if not self._wire.connect():
            raise ModbusError(f"cannot reach {self.name}. Check its address and cable, and that nothing else holds it.")
        if isinstance(self._wire.socket, socket.socket):
            self._wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif isinstance(self._wire.socket, serial.Serial):
            set_low_latency(self._wire.socket)

    def _hang_up(self) -> None:
        with suppress(*_WIRE_ERRORS):
            self._wire.close()
        self._wire.socket = None

    def _transact(self, request: ModbusPDU) -> ModbusPDU:
        framer = self._wire.framer
        self._transaction = framer.next_transaction_id(self._transaction)
        request.dev_id = self._unit
        request.transaction_id = self._transaction
        if self._rtu:
            time.sleep(max(0.0, self._quiet_at - time.monotonic()))
            self._owed = self._owed or request.function_code
            self._read(0)  # Whatever came before the request is not its reply.
        self._heard = b""
        self._wire.send(framer.buildFrame(request))
        deadline = time.monotonic() + self._timeout
        while data := self._read(max(0.0, deadline - time.monotonic())):
            self._heard = (self._heard + data)[-MAX_HEARD:]
            for reply in self._replies():
                if _answers(reply, request):
                    self._owed, self._quiet_at = None, time.monotonic() + self._gap
                    return reply
            if time.monotonic() > deadline:
                break
        raise TimeoutError

    def _read(self, timeout: float) -> bytes:
        port = self._wire.socket
        assert port is not None
        if not select.select([port], [], [], timeout)[0]:
            return b""
        data = os.read(port.fileno(), MAX_HEARD)
        if not data:
            raise ConnectionResetError
        return data

    def _replies(self) -> Iterator[ModbusPDU]:
        """The whole frames from this unit in what was heard."""
        heard = self._heard
        starts = [start for start, byte in enumerate(heard) if byte == self._unit] if self._rtu else [0]
        for start in starts:
            _, reply = self._wire.framer.handleFrame(heard[start:], self._unit, self._transaction)
            if reply is not None:
                yield reply


def frame_gap(baud: int) -> float:
    """The silence that ends an RTU frame, in seconds: 3.5 characters, and 1.75 ms at least."""
    return max(3.5 * 11 / baud, 0.00175)


def _answers(reply: ModbusPDU, request: ModbusPDU) -> bool:
    if (reply.function_code & 0x7F, reply.transaction_id) != (request.function_code, request.transaction_id):
        return False
    if reply.isError():
        return True
    match request.function_code:
        case 1 | 2:
            return len(reply.bits) == -(-request.count // 8) * 8
        case 3:
            return len(reply.registers) == request.count
        case 5:
            return (reply.address, reply.registers) == (request.address, request.registers)
        case _:
            return (reply.address, reply.count) == (request.address, request.count)
