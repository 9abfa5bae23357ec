"""Serves a device over Modbus TCP, on pymodbus's framing and messages.

- One request is one call to the device, and calls never overlap, so a block of registers is read or written whole.
- `Session` is bytes in and bytes out. It holds no socket, so it serves an RTU line as well.
- A client can hold up only its own thread. Past MAX_CLIENTS the one that was silent longest is dropped: a PLC that lost
  power never closes its connection, and must be able to come back.
"""

import socket
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, Protocol

from pymodbus.exceptions import ModbusIOException
from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU, ExceptionResponse, ModbusPDU, bit_message, register_message

from firmware_io.clients import Clients
from firmware_io.modbus import CoilValue

MAX_CLIENTS = 8
MAX_FRAME = 260
ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE, DEVICE_FAILURE = 1, 2, 3, 4


class Table(Enum):
    COILS = 1
    INPUTS = 2
    HOLDING = 3
    INPUT_REGISTERS = 4


class Refusal(Exception):
    """Raised by a device to send an exception reply."""

    def __init__(self, code: int = ILLEGAL_ADDRESS):
        super().__init__(code)
        self.code = code


class Device(Protocol):
    """Bits are 0 and 1. A device that also has `write_coil_value(address, value)` gets function 5's raw value."""

    def read(self, table: Table, address: int, count: int) -> Sequence[int]: ...

    def write(self, table: Table, address: int, values: Sequence[int]) -> None: ...


class Session:
    """One client's stream of requests. With no `unit`, any unit number is answered."""

    def __init__(self, device: Device, rtu: bool = False, unit: int = 0):
        decoder = DecodePDU(is_server=True)
        decoder.register(CoilValue)
        self._framer = (FramerRTU if rtu else FramerSocket)(decoder)
        self._device = device
        self._unit = unit
        self._heard = b""

    def receive(self, data: bytes) -> bytes:
        """The replies to the requests that `data` completes."""
        self._heard += data
        replies = b""
        used = 1
        while used:
            reply: ModbusPDU | None = None
            try:
                used, request = self._framer.handleFrame(self._heard, self._unit, 0)
            except ModbusIOException as error:
                used = error.used_len
                reply = ExceptionResponse(error.fcode or 0, ILLEGAL_FUNCTION, error.dev_id, error.transaction_id)
            else:
                if request is not None:
                    reply = self._answer(request)
                    reply.dev_id = request.dev_id
                    reply.transaction_id = request.transaction_id
            self._heard = self._heard[used:]
            if reply is not None:
                replies += self._framer.buildFrame(reply)
        if len(self._heard) > MAX_FRAME:
            self._heard = b""
        return replies

    def _answer(self, request: Any) -> ModbusPDU:
        try:
            return self._act(request, request.address, request.count)
        except Refusal as refusal:
            return ExceptionResponse(request.function_code, refusal.code)

    def _act(self, request: Any, address: int, count: int) -> ModbusPDU:
        match request.function_code:
            case 1:
                return bit_message.ReadCoilsResponse(bits=self._bits(Table.COILS, address, count))
            case 2:
                return bit_message.ReadDiscreteInputsResponse(bits=self._bits(Table.INPUTS, address, count))
            case 3:
                words = self._words(Table.HOLDING, address, count)
                return register_message.ReadHoldingRegistersResponse(registers=words)
            case 4:
                words = self._words(Table.INPUT_REGISTERS, address, count)
                return register_message.ReadInputRegistersResponse(registers=words)
            case 5 if hasattr(self._device, "write_coil_value"):
                self._device.write_coil_value(address, request.registers[0])
                return request
            case 5:
                _require(request.registers[0] in (0, 0xFF00))
                self._device.write(Table.COILS, address, [int(request.registers[0] != 0)])
                return request
            case 6:
                self._write(Table.HOLDING, address, 1, request.registers)
                return request
            case 15:
                self._write(Table.COILS, address, count, request.bits)
                return bit_message.WriteMultipleCoilsResponse(address=address, count=count)
            case 16:
                self._write(Table.HOLDING, address, count, request.registers)
                return register_message.WriteMultipleRegistersResponse(address=address, count=count)
            case 23:
                _require(1 <= request.read_count <= 125)
                self._write(Table.HOLDING, request.write_address, request.write_count, request.write_registers)
                words = self._words(Table.HOLDING, request.read_address, request.read_count)
                return register_message.ReadWriteMultipleRegistersResponse(registers=words)
        raise Refusal(ILLEGAL_FUNCTION)

    def _bits(self, table: Table, address: int, count: int) -> list[bool]:
        _require(1 <= count <= 2000)
        return [bool(bit) for bit in self._read(table, address, count)]

    def _words(self, table: Table, address: int, count: int) -> list[int]:
        _require(1 <= count <= 125)
        return [int(word) for word in self._read(table, address, count)]

    def _read(self, table: Table, address: int, count: int) -> Sequence[int]:
        values = self._device.read(table, address, count)
        _require(len(values) == count, ILLEGAL_ADDRESS)
        return values

    def _write(self, table: Table, address: int, count: int, values: Sequence[int]) -> None:
        _require(1 <= count == len(values))
        self._device.write(table, address, [int(value) for value in values])


def _require(condition: bool, code: int = ILLEGAL_VALUE) -> None:
    if not condition:
        raise Refusal(code)


class TcpServer:
    """Listens at once. `allow` lists the addresses or networks that may connect; empty, only this box may."""

    def __init__(
        self, device: Device, host: str = "127.0.0.1", port: int = 0, allow: Collection[str] = (), rtu: bool = False
    ):
        self._device = device
        self._rtu = rtu
        self._allowed = Clients(allow, "the Modbus server")
        self._turn = threading.Lock()
        self._clients: dict[socket.socket, float] = {}
        self._closed = False
        self._listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        self.port: int = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, name="modbus-accept", daemon=True)
        self._acceptor.start()

    def drop_clients(self) -> None:
        for client in list(self._clients):
            _shut(client)

    def close(self) -> None:
        self._closed = True
        _shut(self._listener)
        self._acceptor.join()
        self._listener.close()
        self.drop_clients()

    def _accept(self) -> None:
        while not self._closed:
            try:
                client, (host, *_) = self._listener.accept()
            except OSError:
                time.sleep(0.01)
                continue
            if not self._allowed.admit(host):
                client.close()
                continue
            heard = self._clients.copy()
            for idle in sorted(heard, key=heard.__getitem__, reverse=True)[MAX_CLIENTS - 1 :]:
                _shut(idle)
            self._clients[client] = time.monotonic()
            threading.Thread(target=self._serve, args=(client,), name="modbus-client", daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        session = Session(self._device, self._rtu)
        try:
            with suppress(OSError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := client.recv(4096):
                    self._clients[client] = time.monotonic()
                    with self._turn:
                        replies = session.receive(data)
                    client.sendall(replies)
        finally:
            del self._clients[client]
            client.close()


def _shut(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
